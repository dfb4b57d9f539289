//! What differs between SQL engines.

use crate::destination::{LoaderScript, TableLoader};
use crate::plan::Step;
use crate::routing::{Binding, TargetTable, ValueCheck};
use async_trait::async_trait;
use strait_databases::{Database, Rows, TableInfo};
use strait_runtime::{Error, Findings, Login, Result, Secret};
use strait_schemas::{Cell, Column, Row, TableName, Value};

/// How an engine's own bulk loader reads a file. Every value is in double quotes there, so that none is taken for NULL.
pub trait CsvFormat: Sync {
    fn script(&self) -> LoaderScript;

    /// `table` and `columns` are what the file fills. It fails with the reason if the loader cannot take them.
    fn table_loader(&self, table: &str, columns: &[&Column], stem: &str) -> Result<TableLoader, &'static str>;

    fn null(&self) -> &'static str {
        ""
    }

    /// A value as text, before it is quoted.
    fn text(&self, value: &Value, column: &Column) -> String;
}

/// One connection to an engine, with that engine's ways of saying things.
#[async_trait]
pub trait Dialect: Send + Sync {
    /// Unless `fires_triggers`, the session keeps the target's triggers and cascades off, as far as the engine can.
    async fn connect(login: &Login, fires_triggers: bool) -> Result<Self>
    where
        Self: Sized;

    /// For quoting, and whatever else sends nothing.
    fn database(&self) -> &dyn Database;

    fn database_mut(&mut self) -> &mut dyn Database;

    /// Starts a transaction. Further statements may follow it in the same text.
    fn begin_sql(&self) -> &'static str;

    fn has_transactional_ddl(&self) -> bool;

    fn indexes_side_by_side(&self) -> bool {
        false
    }

    /// What to try, in order, before a table with outdated rows is emptied so as to be altered. An engine whose alterations
    /// can fail halfway has none.
    fn ways_to_keep_rows(&self) -> &'static [Rows] {
        &[]
    }

    /// Makes a table of Strait's own, unless it is there. `definition` is its column list.
    async fn create_own_table(&mut self, table: &str, definition: &str) -> Result<()>;

    /// Text for a key column of a table of Strait's own. It must be read back with its leading blanks trimmed.
    fn key_text<'t>(&self, text: &'t str) -> &'t str {
        text
    }

    /// The most bytes that a literal of text may have.
    fn longest_text(&self) -> usize {
        usize::MAX
    }

    /// Makes what [`Self::mark_sql`] needs. `table` is for an engine whose log takes only rows, and `secret` for one
    /// whose log takes anyone's messages.
    async fn prepare_marks(&mut self, _table: &TableName, _secret: Option<&Secret>) -> Result<()> {
        Ok(())
    }

    /// Whether a capture could read the marks of this connection.
    fn is_marked(&self) -> bool {
        false
    }

    /// Says in the target's log where the transaction's next changes come from. It is only for one that is marked.
    fn mark_sql(&self, _origin: &str) -> String {
        String::new()
    }

    /// Takes the named lock for as long as this connection lasts. Returns false if another one holds it.
    async fn try_lock(&mut self, name: &str) -> Result<bool>;

    /// Ends the connection that holds the lock, which rolls back what it was writing.
    async fn end_lock_holder(&mut self, name: &str) -> Result<()>;

    fn value_check(&self) -> ValueCheck;

    /// Reports what would still fire on `table`, and returns whether anything will.
    fn check_side_effects(
        &self,
        table: &TableInfo,
        is_mapped: &dyn Fn(&TableName) -> bool,
        findings: &mut Findings,
    ) -> bool;

    /// Returns the rows that the step matched. After an error, part of it may have been written.
    async fn write(&mut self, binding: &Binding, step: &Step<'_>) -> Result<u64>;

    /// For each of `rows`, whether the table has one with its identity. With `is_exact`, text must be the same byte for
    /// byte, whatever its collation.
    async fn find(&mut self, binding: &Binding, rows: &[&Row], is_exact: bool) -> Result<Vec<bool>>;

    async fn has_rows(&mut self, table: &TableInfo) -> Result<bool> {
        let sql = format!("SELECT 1 FROM {} LIMIT 1", self.own_rows_sql(table));
        Ok(!self.database_mut().query(sql).await?.is_empty())
    }

    /// The table as a statement names it, so as to reach its own rows and no heir's.
    fn own_rows_sql(&self, table: &TableInfo) -> String {
        self.database().quote_table(&table.def.name)
    }

    /// What ends a query that is to give some of its rows.
    fn page_sql(&self, count: usize, offset: usize) -> String {
        format!("LIMIT {count} OFFSET {offset}")
    }

    /// The clause of ALTER TABLE that adds a column.
    fn add_column_sql(&self) -> &'static str {
        "ADD COLUMN"
    }

    /// The clause of ALTER TABLE that lets a table roll back, for an engine that has tables which cannot.
    fn make_transactional_sql(&self) -> &'static str {
        ""
    }

    /// A cell as SQL, for one of the target's columns.
    fn literal(&self, cell: &Cell, column: &Column) -> String;

    /// An expression that gives a column's value as [`Self::literal`] would, or NULL.
    fn literal_sql(&self, column: &Column) -> String;

    /// The condition that a column holds a value that is not NULL. Text must be the same byte for byte.
    fn holds_sql(&self, column: &Column, cell: &Cell) -> String;

    /// Whether `column` compares its values just as the source's column does.
    fn shares_collation(&self, _source: &Column, _column: &Column) -> bool {
        false
    }

    /// Whether writes to this table leave checks to the commit.
    fn defers_checks(&self, _table: &TargetTable) -> bool {
        false
    }

    /// Has the checks that wait for the commit run now, and later ones at once. Without `is_now`, they wait again.
    fn checks_sql(&self, _is_now: bool) -> &'static str {
        ""
    }

    /// Whether the failure of a deferred check concerns this table.
    fn blames(&self, _failure: &Error, _table: &TargetTable) -> bool {
        false
    }

    fn csv_format(&self) -> &'static dyn CsvFormat;
}
