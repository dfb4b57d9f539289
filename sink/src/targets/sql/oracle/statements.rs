//! A step as statements with arrays of binds. No I/O.

use crate::plan::Step;
use crate::routing::Binding;
use std::fmt::Write;
use strait_databases::oracle::bind::{Binder, check};
use strait_databases::oracle::types::DataType;
use strait_databases::oracle::{Bind, quote_name, quote_table};
use strait_schemas::{Cell, Row};

const ROWS_AT_ONCE: usize = 2000;
/// A driver may give every row of an array the room of its longest.
const BYTES_AT_ONCE: usize = 8 << 20;

/// One statement, to be run for each of its rows.
pub struct Batch {
    pub sql: String,
    pub rows: Vec<Vec<Bind>>,
    longest_row: usize,
}

/// A statement for one row.
#[derive(Default)]
struct Single {
    sql: String,
    binds: Vec<Bind>,
}

pub struct Statements<'a> {
    binding: &'a Binding,
    table: String,
    /// For each source column: its quoted name on the target, how it is bound, and the SQL before and after its bind.
    columns: Vec<(String, Binder, String, String)>,
}

impl<'a> Statements<'a> {
    pub fn new(binding: &'a Binding, is_unicode: bool) -> Self {
        let column = |at| {
            let binder = Binder::new(&binding.column(at).ty, is_unicode);
            let sql = binder.sql("?");
            let (before, after) = sql.split_once('?').unwrap_or_default();
            (quote_name(&binding.column(at).name), binder, before.into(), after.into())
        };
        let columns = (0..binding.source.columns.len()).map(column).collect();
        Self { binding, table: quote_table(&binding.target.info.def.name), columns }
    }

    fn value(&self, out: &mut Single, at: usize, cell: &Cell) {
        let (_, binder, before, after) = &self.columns[at];
        if let Some(empty) = binder.empty_lob_sql(cell) {
            return out.sql.push_str(empty);
        }
        out.binds.push(binder.bind(cell));
        let _ = write!(out.sql, "{before}:{}{after}", out.binds.len());
    }

    fn identify(&self, out: &mut Single, row: &Row, count: u64) {
        // A value that its column could not hold finds no row. Converted, it might find another.
        let fits = |at: &usize| match (&row[*at], &self.binding.source) {
            (Cell::Value(value), source) => {
                check(value, source.engine, &source.columns[*at].ty, &self.binding.column(*at).ty).is_ok()
            }
            _ => true,
        };
        if !self.binding.shape.identity.iter().all(fits) {
            return out.sql.push_str(" WHERE 1 = 0");
        }
        out.sql += " WHERE 1 = 1";
        for at in &self.binding.shape.identity {
            let (name, binder, ..) = &self.columns[*at];
            let start = out.sql.len();
            self.value(out, *at, &row[*at]);
            let value = out.sql.split_off(start);
            let is_null = |bind: &mut Bind| value.contains(':') && matches!(bind, Bind::Text(None) | Bind::Bytes(None));
            let _ = match out.binds.pop_if(is_null) {
                Some(_) => write!(out.sql, " AND {name} IS NULL"),
                None => write!(out.sql, " AND {}", binder.equal_sql(name, &value)),
            };
        }
        if !self.binding.shape.is_keyed {
            let _ = write!(out.sql, " AND ROWNUM <= {count}");
        }
    }

    /// Oracle wants the binds of large objects after the others.
    fn in_order(&self, columns: &[usize]) -> Vec<usize> {
        let mut columns = columns.to_vec();
        columns.sort_by_key(|at| self.columns[*at].1.ty.is_some_and(DataType::is_large));
        columns
    }

    /// Rows that follow each other share a statement where they can. A NULL to look for takes another.
    fn batched<T>(rows: &[T], write: impl Fn(&mut Single, &T)) -> Vec<Batch> {
        let mut batches = Vec::<Batch>::new();
        let mut single = Single::default();
        for row in rows {
            single.sql.clear();
            write(&mut single, row);
            let size = single.binds.iter().map(Bind::size).sum::<usize>();
            let binds = std::mem::take(&mut single.binds);
            let has_room = |open: &&mut Batch| {
                let is_full =
                    open.rows.len() >= ROWS_AT_ONCE || open.longest_row.max(size) * open.rows.len() > BYTES_AT_ONCE;
                open.sql == single.sql && !is_full && !binds.is_empty()
            };
            match batches.last_mut().filter(has_room) {
                Some(open) => {
                    open.rows.push(binds);
                    open.longest_row = open.longest_row.max(size);
                }
                None => {
                    let rows = if binds.is_empty() { Vec::new() } else { vec![binds] };
                    batches.push(Batch { sql: single.sql.clone(), rows, longest_row: size });
                }
            }
        }
        batches
    }

    pub fn of_step(&self, step: &Step<'_>) -> Vec<Batch> {
        match step {
            Step::Delete(rows) => Self::batched(rows, |out, (row, count)| {
                let _ = write!(out.sql, "DELETE FROM {}", self.table);
                self.identify(out, row, *count);
            }),
            Step::Update { columns, rows } => {
                let columns = self.in_order(columns);
                Self::batched(rows, |out, (old, new)| {
                    let _ = write!(out.sql, "UPDATE {}", self.table);
                    for (index, at) in columns.iter().enumerate() {
                        let _ = write!(out.sql, "{} {} = ", if index == 0 { " SET" } else { "," }, self.columns[*at].0);
                        self.value(out, *at, &new[*at]);
                    }
                    self.identify(out, old, 1);
                })
            }
            Step::Insert { columns, rows } => {
                let columns = self.in_order(columns);
                let names = columns.iter().map(|at| self.columns[*at].0.as_str()).collect::<Vec<_>>().join(", ");
                Self::batched(rows, |out, row| {
                    let _ = write!(out.sql, "INSERT INTO {} ({names}) VALUES (", self.table);
                    for (index, at) in columns.iter().enumerate() {
                        out.sql += if index == 0 { "" } else { ", " };
                        self.value(out, *at, &row[*at]);
                    }
                    out.sql.push(')');
                })
            }
        }
    }

    /// Gives a row if the table has one with this identity.
    pub fn find(&self, row: &Row) -> (String, Vec<Bind>) {
        let mut out = Single { sql: format!("SELECT 1 FROM {}", self.table), binds: Vec::new() };
        self.identify(&mut out, row, 1);
        (out.sql, out.binds)
    }
}
