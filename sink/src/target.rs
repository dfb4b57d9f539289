//! The shape of every target.

use crate::binding::{Binding, TargetTable};
use crate::mysql::MySqlTarget;
use crate::oracle::OracleTarget;
use crate::plan::Step;
use crate::postgres::PostgresTarget;
use async_trait::async_trait;
use strait_databases::{Database, TableInfo};
use strait_params::SinkConfig;
use strait_runtime::{Findings, Login, Result, Secret};
use strait_schemas::{Cell, Column, ColumnType, Engine, Row, TableName, Value};

/// Fails with the reason why this engine would not keep a value, given the source's engine and column type, and the
/// target's column type.
pub type ValueCheck = fn(&Value, Engine, &ColumnType, &ColumnType) -> Result<(), &'static str>;

/// One connection, set up so that the target's triggers and cascades do not repeat what the log already holds.
/// Its errors are engine-neutral: a duplicate row, a value that does not fit, or something to retry.
#[async_trait]
pub trait Target: Send {
    fn database(&mut self) -> &mut dyn Database;

    /// Starts a transaction. Further statements may follow it in the same text.
    fn begin_sql(&self) -> &'static str;

    /// Makes a table of Strait's own, unless it is there. `definition` is its column list.
    async fn create_own_table(&mut self, table: &str, definition: &str) -> Result<()>;

    /// Makes what [`Self::mark_sql`] needs. `table` is for an engine whose log takes only rows, and `secret` for one
    /// whose log takes anyone's messages.
    async fn prepare_marks(&mut self, _table: &TableName, _secret: Option<&Secret>) -> Result<()> {
        Ok(())
    }

    /// Says in the target's log, if a capture could read that, where the transaction's next changes come from.
    fn mark_sql(&self, _origin: &str) -> String {
        String::new()
    }

    /// What ends a query that is to give some of its rows.
    fn page_sql(&self, count: usize, offset: usize) -> String {
        format!("LIMIT {count} OFFSET {offset}")
    }

    fn has_transactional_ddl(&self) -> bool;

    fn value_check(&self) -> ValueCheck;

    /// A cell as SQL, for one of the target's columns.
    fn literal(&self, cell: &Cell, column: &Column) -> String;

    /// An expression that gives a column's value as [`Self::literal`] would, or NULL.
    fn literal_sql(&self, column: &Column) -> String;

    /// The condition that a column holds a value that is not NULL. Text must be the same byte for byte.
    fn holds_sql(&self, column: &Column, cell: &Cell) -> String;

    /// The condition that `column` holds `literal`, as the collation of the source's column compares them.
    fn refers_sql(&self, source: &Column, column: &Column, literal: &str) -> String;

    /// Reports what would still fire on `table`, and returns whether anything will. `mapped` lists all targets.
    fn check_side_effects(&self, table: &TableInfo, mapped: &[TableName], findings: &mut Findings) -> bool;

    /// Takes the named lock for as long as this connection lasts. Returns false if another one holds it.
    async fn try_lock(&mut self, name: &str) -> Result<bool>;

    /// Ends the connection that holds the lock, which rolls back what it was writing.
    async fn end_lock_holder(&mut self, name: &str) -> Result<()>;

    /// Returns the rows that the step matched. After an error, part of it may have been written.
    async fn write(&mut self, binding: &Binding, step: &Step<'_>) -> Result<u64>;

    /// For each of `rows`, whether the table has one with its identity. With `is_exact`, text must be the same byte for
    /// byte, whatever its collation.
    async fn find(&mut self, binding: &Binding, rows: &[&Row], is_exact: bool) -> Result<Vec<bool>>;

    /// Checks now what this table leaves to the commit, if it leaves anything.
    fn deferred_checks_sql(&self, _table: &TargetTable) -> Option<&'static str> {
        None
    }

    /// The table as a statement names it, so as to reach its own rows and no heir's.
    fn own_rows_sql(&self, table: &TableInfo) -> String;

    async fn delete_all(&mut self, table: &TableInfo) -> Result<()> {
        let sql = format!("DELETE FROM {}", self.own_rows_sql(table));
        self.database().execute(sql).await.map(drop)
    }

    async fn count_rows(&mut self, table: &TableInfo) -> Result<i64> {
        let sql = format!("SELECT count(*) FROM {}", self.own_rows_sql(table));
        self.database().query_one(sql).await?.parse(0)
    }

    async fn has_rows(&mut self, table: &TableInfo) -> Result<bool> {
        let sql = format!("SELECT 1 FROM {} LIMIT 1", self.own_rows_sql(table));
        Ok(!self.database().query(sql).await?.is_empty())
    }
}

pub async fn connect(config: &SinkConfig) -> Result<Box<dyn Target>> {
    connect_to(&config.target, config.fire_triggers).await
}

pub async fn connect_to(login: &Login, fire_triggers: bool) -> Result<Box<dyn Target>> {
    match login.engine() {
        Some(Engine::Postgres) => Ok(Box::new(PostgresTarget::connect(login, fire_triggers).await?)),
        Some(Engine::MySql) => Ok(Box::new(MySqlTarget::connect(login, fire_triggers).await?)),
        Some(Engine::Oracle) => Ok(Box::new(OracleTarget::connect(login, fire_triggers).await?)),
        None => Err(strait_databases::unsupported(login, "target")),
    }
}
