//! Generated columns, which the log leaves out before version 18 and when they are virtual.
//!
//! Their expressions are immutable, so the source computes from a logged row the very value that it stored. An input
//! that the log leaves out, as large and unchanged, is read from the table, but only while the row there is still the
//! one that this transaction wrote. Otherwise nothing can say what the value was, and the table gets a reload marker.
//!
//! An expression may call functions that any role has written. Those run with the rights of the table's owner, inside
//! a SECURITY DEFINER function, where no SET ROLE can get back to the capture's.

use crate::source::Entry;
use bytes::Bytes;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use strait_databases::postgres::{Postgres, quote_name, quote_table, quote_text};
use strait_databases::{Database, TextRow};
use strait_runtime::{Code, Error, Result};
use strait_schemas::{Cell, Column, Event, Op, Row, TableDef, TableId, Value};

/// May also name a column that is no input, which only costs a little work.
fn is_input(column: &Column, expression: &str) -> bool {
    column.generated.is_none() && (expression.contains(&column.name) || expression.contains(&quote_name(&column.name)))
}

/// Whether the row lacks this generated column although it may have changed.
fn is_wanted(def: &TableDef, row: &Row, index: usize) -> bool {
    def.columns[index].generated.as_ref().is_some_and(|expression| {
        let mut inputs = def.columns.iter().zip(row).filter(|(column, _)| is_input(column, expression)).peekable();
        row[index].is_absent() && (inputs.peek().is_none() || inputs.any(|(_, cell)| !cell.is_absent()))
    })
}

/// Whether SQL that the catalog has printed may name anything that is not built in. Such a name has its schema.
fn has_qualified_name(sql: &str) -> bool {
    sql.split('.').skip(1).any(|rest| !rest.starts_with(|first: char| first.is_ascii_digit()))
}

/// A row that lacks generated values, with the id of its transaction.
type IncompleteRow<'a> = (&'a mut Row, Arc<str>);

#[derive(Default)]
pub struct Generator {
    /// The roles for which this session has a function that runs a query as them.
    owners: BTreeSet<String>,
}

impl Generator {
    /// Fills in the rows of `entries`, which begin inside the transaction `open` unless they begin another. Returns the
    /// tables for which that is impossible, as when an expression is newer than the rows, with the reason.
    pub async fn fill(
        &mut self,
        postgres: &mut Postgres,
        open: String,
        entries: &mut [Entry],
    ) -> Result<Vec<(TableId, String)>> {
        let mut tables = BTreeMap::<_, (Arc<TableDef>, Vec<IncompleteRow<'_>>)>::new();
        let mut xid = Arc::<str>::from(open);
        let has_any = |entry: &Entry| matches!(entry, Entry::Event(Event::Row(change)) if change.table.columns.iter().any(|column| column.generated.is_some()));
        if !entries.iter().any(has_any) {
            return Ok(Vec::new());
        }
        for entry in entries {
            if let Entry::Event(Event::Begin(transaction)) = entry {
                xid = transaction.id.as_str().into();
            }
            let Entry::Event(Event::Row(change)) = entry else { continue };
            let def = &change.table;
            if def.columns.iter().all(|column| column.generated.is_none()) {
                continue;
            }
            let (before, after) = match &mut change.op {
                Op::Insert { after } | Op::Read { after } => (None, Some(after)),
                Op::Update { before, after } => (before.as_mut(), Some(after)),
                Op::Delete { before } => (Some(before), None),
            };
            let is_whole = |row: &&mut Row| {
                def.columns.iter().zip(row.iter()).all(|(c, cell)| c.generated.is_some() || !cell.is_absent())
            };
            let rows = before.filter(is_whole).into_iter().chain(after);
            let rows = rows.filter(|row| (0..row.len()).any(|index| is_wanted(def, row, index)));
            tables
                .entry((def.id, def.version))
                .or_insert_with(|| (def.clone(), Vec::new()))
                .1
                .extend(rows.map(|row| (row, xid.clone())));
        }
        let mut failed = Vec::new();
        for (def, rows) in tables.into_values().filter(|(_, rows)| !rows.is_empty()) {
            let computed = self.compute(postgres, &def, rows).await;
            // It also undoes whatever the expressions have set.
            postgres.execute("ROLLBACK".into()).await?;
            let why = match computed {
                Ok(true) => continue,
                Ok(false) => format!(
                    "a large value that they need has changed again since. To avoid that, run: {}",
                    def.whole_rows_sql()
                ),
                // The server's own words may quote a value, also that of an excluded column.
                Err(error) if matches!(error.code, Code::ValueDoesNotFit | Code::Database | Code::Rejected) => {
                    format!("the source answered with error {}", error.native.unwrap_or_default())
                }
                Err(error) => {
                    return Err(error.context(format_args!("cannot compute the generated columns of {}", def.name)));
                }
            };
            failed.push((def.id, format!("its generated columns could not be computed: {why}")));
        }
        Ok(failed)
    }

    /// A function that runs a query as the table's owner, unless that is this login or a superuser.
    async fn runner(&mut self, postgres: &mut Postgres, def: &TableDef) -> Result<Option<String>> {
        let sql = format!(
            "SELECT r.oid, r.oid::regrole, r.rolsuper OR r.rolname = current_user, current_user FROM pg_class c
         JOIN pg_roles r ON r.oid = c.relowner WHERE c.oid = {}",
            def.id.0
        );
        let owner = postgres.query_one(sql).await?;
        let function = format!("pg_temp.strait_as_{}", owner.text(0));
        let role = owner.text(1);
        if !owner.flag(2) && !self.owners.contains(role) {
            let sql = format!(
                "CREATE OR REPLACE FUNCTION {function}(text) RETURNS SETOF text[] LANGUAGE plpgsql SECURITY DEFINER
             AS 'BEGIN RETURN QUERY EXECUTE $1; END'; ALTER FUNCTION {function}(text) OWNER TO {role}"
            );
            let fix = format!(
                "they call functions that must not run with this login's rights. Let it run them as the table's owner:\n\
             GRANT {role} TO {};\nBoth roles also need TEMPORARY on the database",
                quote_name(owner.text(3))
            );
            postgres
                .execute(sql)
                .await
                .map_err(|error| if error.code == Code::Denied { error.remedy(fix) } else { error })?;
            self.owners.insert(role.into());
        }
        Ok((!owner.flag(2)).then_some(function))
    }

    /// Returns whether every row got its values. It leaves a transaction open.
    async fn compute(
        &mut self,
        postgres: &mut Postgres,
        def: &TableDef,
        mut rows: Vec<IncompleteRow<'_>>,
    ) -> Result<bool> {
        let outputs: Vec<_> = def.columns.iter().enumerate().filter(|(_, column)| column.generated.is_some()).collect();
        let expressions: Vec<_> = outputs.iter().filter_map(|(_, column)| column.generated.as_deref()).collect();
        let is_used = |column: &Column| expressions.iter().any(|expression| is_input(column, expression));
        let inputs: Vec<_> = def.columns.iter().enumerate().filter(|(_, column)| is_used(column)).collect();
        let reads_table = rows.iter().any(|(row, _)| inputs.iter().any(|(at, _)| row[*at].is_absent()));
        let key = def.key.iter().map(|at| &def.columns[*at]).filter(|_| reads_table);
        let types =
            outputs.iter().chain(&inputs).map(|(_, column)| *column).chain(key).map(|column| &*column.ty.native);
        let is_foreign = expressions.iter().copied().chain(types).any(has_qualified_name);
        let runner = if is_foreign { self.runner(postgres, def).await? } else { None };

        let values: Vec<_> =
            rows.iter().enumerate().map(|(number, row)| inputs_sql(def, &inputs, number, row)).collect();
        let result = |((_, column), expression): (&(usize, &Column), &&str)| {
            let value = format!("({expression})::{}", column.ty.native);
            // A cast to text would trim blanks, and spell booleans and addresses otherwise than the log does.
            format!(", CASE WHEN pg_catalog.num_nulls({value}) = 0 THEN pg_catalog.concat({value}) END")
        };
        let mut query = format!(
            "SELECT ARRAY[strait_number::text{}] FROM (VALUES {}) v(strait_number, strait_found{}) WHERE strait_found",
            outputs.iter().zip(&expressions).map(result).collect::<String>(),
            values.join(", "),
            inputs.iter().map(|(_, column)| format!(", {}", quote_name(&column.name))).collect::<String>(),
        );
        if let Some(function) = runner {
            query = format!("SELECT {function}({})", quote_text(&query));
        }
        let mut start = "BEGIN READ ONLY;".to_owned();
        if reads_table {
            // A view that has taken the table's name could run anything.
            let name = quote_table(&def.name);
            let sql = format!(
                "{start} LOCK TABLE ONLY {name} IN ACCESS SHARE MODE; SELECT {}::regclass::oid = {}",
                quote_text(&name),
                def.id.0
            );
            if !postgres.query_one(sql).await?.flag(0) {
                return Ok(false);
            }
            start.clear();
        }
        // Users' functions find their names as they would for the table's users.
        let path = if is_foreign { "SET LOCAL search_path TO DEFAULT;" } else { "" };
        let results =
            postgres.query(format!("{start}{path} SELECT pg_catalog.to_json(cells) FROM ({query}) q(cells)")).await?;
        let malformed = || Error::new(Code::Unreadable, "the source gave a malformed value");
        for result in &results {
            let result = TextRow(result.json(0).map_err(|_| malformed())?);
            let (row, _) = rows.get_mut(result.parse::<usize>(0)?).ok_or_else(malformed)?;
            for ((at, column), text) in outputs.iter().zip(result.0.into_iter().skip(1)) {
                if is_wanted(def, row, *at) {
                    let value = text.map(|text| Value::parse(column.ty.kind, Bytes::from(text)).ok_or_else(malformed));
                    row[*at] = value.transpose()?.map_or(Cell::Null, Cell::Value);
                }
            }
        }
        Ok(results.len() == rows.len())
    }
}

fn literal(column: &Column, cell: &Cell) -> String {
    let text = if let Cell::Value(value) = cell { quote_text(&value.to_string()) } else { "NULL".into() };
    let collation = column.collation.as_ref().map(|name| format!(" COLLATE {}", quote_name(name))).unwrap_or_default();
    format!("{text}::{}{collation}", column.ty.native)
}

/// One row of a VALUES list: its number, whether its inputs are known, and those.
fn inputs_sql(def: &TableDef, inputs: &[(usize, &Column)], number: usize, (row, xid): &IncompleteRow<'_>) -> String {
    let equals =
        |at: &usize| format!(" AND {} = {}", quote_name(&def.columns[*at].name), literal(&def.columns[*at], &row[*at]));
    let same_row = || {
        let key: String = def.key.iter().map(equals).collect();
        format!("FROM {} WHERE xmin = {}::xid{key}", quote_table(&def.name), quote_text(xid))
    };
    let is_complete = inputs.iter().all(|(at, _)| !row[*at].is_absent());
    let mut cells =
        vec![number.to_string(), if is_complete { "true".into() } else { format!("EXISTS (SELECT {})", same_row()) }];
    cells.extend(inputs.iter().map(|(at, column)| match &row[*at] {
        Cell::Absent => format!("(SELECT {} {} LIMIT 1)", quote_name(&column.name), same_row()),
        cell => literal(column, cell),
    }));
    format!("({})", cells.join(", "))
}
