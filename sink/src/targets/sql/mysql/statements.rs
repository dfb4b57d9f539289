//! A step as a few statements of bounded size. No I/O.

use super::pass::Pass;
use crate::routing::Binding;
use foldhash::HashSet;
use std::borrow::Cow;
use strait_databases::mysql::{literal, quote_name};
use strait_schemas::{Cell, Kind, Row, Value};

const STATEMENT_BYTES: usize = 1 << 20;
/// From 1000 on, MariaDB turns a list into a subquery, and a DELETE then scans the table.
const KEYS_IN_A_LIST: usize = 900;

pub struct Statements<'a> {
    binding: &'a Binding,
    table: String,
    /// The quoted target name of each source column.
    names: Vec<String>,
    most_bytes: usize,
}

fn put(out: &mut Vec<u8>, parts: &[&str]) {
    parts.iter().for_each(|part| out.extend_from_slice(part.as_bytes()));
}

impl<'a> Statements<'a> {
    pub fn new(binding: &'a Binding, table: String, longest_statement: usize) -> Self {
        let names = (0..binding.source.columns.len()).map(|column| quote_name(&binding.column(column).name)).collect();
        Self { binding, table, names, most_bytes: longest_statement.min(STATEMENT_BYTES) }
    }

    fn value(&self, out: &mut Vec<u8>, row: &Row, column: usize) {
        literal::write(out, &row[column], self.binding.column(column).ty.kind);
    }

    /// `start item separator item ... end`, as often as it takes. An item that is too long has one to itself.
    fn batched<T>(
        &self,
        [start, separator, end]: [&str; 3],
        most_items: usize,
        items: impl Iterator<Item = T>,
        write: impl Fn(&mut Vec<u8>, T),
    ) -> Vec<String> {
        let mut statements = Vec::<Vec<u8>>::new();
        let mut item = Vec::new();
        let mut count = 0;
        for next in items {
            item.clear();
            write(&mut item, next);
            let room = self.most_bytes.saturating_sub(separator.len() + item.len() + end.len());
            match statements.last_mut().filter(|open| count < most_items && open.len() <= room) {
                Some(open) => {
                    put(open, &[separator]);
                    open.extend_from_slice(&item);
                    count += 1;
                }
                None => {
                    statements.push([start.as_bytes(), &item].concat());
                    count = 1;
                }
            }
        }
        statements.iter().map(|sql| [Value::checked_text(sql), end].concat()).collect()
    }

    /// The condition that finds a row. With no key, text is also compared byte by byte, whatever its collation.
    fn identify(&self, out: &mut Vec<u8>, row: &Row) {
        self.identify_exactly(out, row, !self.binding.shape.is_keyed);
    }

    fn identify_exactly(&self, out: &mut Vec<u8>, row: &Row, by_bytes: bool) {
        put(out, &["TRUE"]);
        for column in &self.binding.shape.identity {
            let name = &self.names[*column];
            let kind = self.binding.column(*column).ty.kind;
            if row[*column] == Cell::Null {
                put(out, &[" AND ", name, " IS NULL"]);
                continue;
            }
            put(out, &[" AND ", name, if kind == Kind::Json { " = CAST(" } else { " = " }]);
            self.value(out, row, *column);
            put(out, &[if kind == Kind::Json { " AS JSON)" } else { "" }]);
            if by_bytes && matches!(kind, Kind::Char { .. } | Kind::Text { .. }) {
                put(out, &[" AND CAST(CONVERT(", name, " USING utf8mb4) AS BINARY) = "]);
                self.value(out, row, *column);
            }
        }
    }

    /// `start WHERE` a row has one of these keys.
    fn with_keys<'r>(&self, start: &str, rows: impl Iterator<Item = &'r Row> + Clone) -> Vec<String> {
        match self.binding.shape.identity[..] {
            [key] if rows.clone().all(|row| row[key] != Cell::Null) => {
                let start = format!("{start} WHERE {} IN (", self.names[key]);
                self.batched([&start, ",", ")"], KEYS_IN_A_LIST, rows, |out, row| self.value(out, row, key))
            }
            _ => self.batched([&format!("{start} WHERE "), " OR ", ""], KEYS_IN_A_LIST / 4, rows, |out, row| {
                self.identify(out, row)
            }),
        }
    }

    /// Each gives a 1 or a 0 for each of its rows.
    pub fn find(&self, rows: &[&Row], is_exact: bool) -> Vec<String> {
        self.batched(["SELECT CONCAT(", ",", ")"], KEYS_IN_A_LIST / 8, rows.iter(), |out, row| {
            put(out, &["EXISTS (SELECT 1 FROM ", &self.table, " WHERE "]);
            self.identify_exactly(out, row, is_exact || !self.binding.shape.is_keyed);
            out.push(b')');
        })
    }

    pub fn count<'r>(&self, rows: impl Iterator<Item = &'r Row> + Clone) -> Vec<String> {
        self.with_keys(&format!("SELECT COUNT(*) FROM {}", self.table), rows)
    }

    pub fn delete(&self, rows: &[(&Row, u64)]) -> Vec<String> {
        if self.binding.shape.is_keyed {
            return self.with_keys(&format!("DELETE FROM {}", self.table), rows.iter().map(|(row, _)| *row));
        }
        self.batched(["", ";", ""], usize::MAX, rows.iter(), |out, (row, count)| {
            put(out, &["DELETE FROM ", &self.table, " WHERE "]);
            self.identify(out, row);
            put(out, &[" LIMIT ", &count.to_string()]);
        })
    }

    /// For a table with no key. It gives none if no column could sift the table's rows.
    pub fn passes<'r>(&self, rows: &[(&'r Row, u64)]) -> Option<Vec<Pass<'r>>> {
        let can_sift = |column: &&usize| {
            self.binding.column(**column).ty.kind != Kind::Json
                && rows.iter().all(|(row, _)| row[**column] != Cell::Null)
        };
        let variety = |column: &&usize| {
            rows.iter().take(KEYS_IN_A_LIST).map(|(row, _)| &row[**column]).collect::<HashSet<_>>().len()
        };
        let sieve = *self.binding.shape.identity.iter().filter(can_sift).max_by_key(variety)?;
        let empty = || Pass::new(format!("FROM {} WHERE {} IN", self.table, self.names[sieve]));
        let mut passes = Vec::new();
        let mut pass = empty();
        for &(row, count) in rows {
            let [mut value, mut condition] = [Vec::new(), Vec::new()];
            self.value(&mut value, row, sieve);
            self.identify(&mut condition, row);
            if pass.len() == KEYS_IN_A_LIST
                || (pass.len() > 0 && pass.bytes + value.len() + condition.len() > self.most_bytes / 2)
            {
                passes.push(std::mem::replace(&mut pass, empty()));
            }
            pass.add((row, count), Value::checked_text(&value), Value::checked_text(&condition));
        }
        passes.push(pass);
        Some(passes)
    }

    pub fn update(&self, columns: &[usize], rows: &[(&Row, Cow<'_, Row>)]) -> Vec<String> {
        self.batched(["", ";", ""], usize::MAX, rows.iter(), |out, (old, new)| {
            put(out, &["UPDATE ", &self.table]);
            for (index, column) in columns.iter().enumerate() {
                put(out, &[if index == 0 { " SET " } else { ", " }, &self.names[*column], " = "]);
                self.value(out, new, *column);
            }
            put(out, &[" WHERE "]);
            self.identify(out, old);
            put(out, &[if self.binding.shape.is_keyed { "" } else { " LIMIT 1" }]);
        })
    }

    /// An upsert changes the row that the first unique key finds. That is the right one only if our key is the primary.
    pub fn can_upsert(&self, columns: &[usize], rows: &[(&Row, Cow<'_, Row>)]) -> bool {
        let shape = &self.binding.shape;
        let target = &self.binding.target.info;
        let is_primary = shape.identity.len() == target.def.key.len()
            && shape
                .identity
                .iter()
                .all(|column| target.def.key.contains(&self.binding.place(*column)) && shape.writable.contains(column));
        let sets_all_but_the_key = shape.writable.iter().filter(|column| !shape.identity.contains(column)).eq(columns);
        rows.len() > 2 && shape.is_keyed && shape.may_replace && is_primary && sets_all_but_the_key
    }

    pub fn insert<'r>(&self, columns: &[usize], rows: impl Iterator<Item = &'r Row>, upsert: bool) -> Vec<String> {
        let names = columns.iter().map(|column| self.names[*column].as_str());
        let start = format!("INSERT INTO {} ({}) VALUES ", self.table, names.clone().collect::<Vec<_>>().join(", "));
        let set: Vec<_> = names.map(|name| format!("{name} = VALUES({name})")).collect();
        let end = if upsert { format!(" ON DUPLICATE KEY UPDATE {}", set.join(", ")) } else { String::new() };
        self.batched([&start, ",", &end], usize::MAX, rows, |out, row| {
            out.push(b'(');
            for (index, column) in columns.iter().enumerate() {
                out.extend((index > 0).then_some(b','));
                self.value(out, row, *column);
            }
            out.push(b')');
        })
    }
}
