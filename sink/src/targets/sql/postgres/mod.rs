//! PostgreSQL as a target.

mod csv;
mod statements;

use super::dialect::{CsvFormat, Dialect};
use crate::plan::Step;
use crate::routing::{Binding, TargetTable, ValueCheck};
use async_trait::async_trait;
use strait_databases::postgres::{PREPARE_ALTERED, Postgres, marks, quote_name, quote_table, text};
use strait_databases::{Database, ORIGIN, Rows, TableInfo};
use strait_runtime::{Code, Error, Findings, Login, Result, Secret};
use strait_schemas::{Cell, Column, Kind, Row, TableName, stable_hash};

const MOST_KEPT: usize = 8 << 20;

pub struct PostgresDialect {
    postgres: Postgres,
    /// Whether the session is a replica, for which ordinary triggers and foreign keys are off.
    is_replica: bool,
    fires_triggers: bool,
    /// Whether `wal_level` is logical.
    may_be_captured: bool,
    /// Once its key is in the database, what signs the marks.
    secret: Option<Secret>,
    user: String,
    /// The last COPY's data. Its memory is used again, since a fresh page costs more than filling it does.
    data: Vec<u8>,
}

fn own_rows_sql(table: &TableInfo) -> String {
    format!("{}{}", if table.partitioned { "" } else { "ONLY " }, quote_table(&table.def.name))
}

fn lock_key(name: &str) -> u64 {
    stable_hash(name) >> 1
}

#[async_trait]
impl Dialect for PostgresDialect {
    async fn connect(login: &Login, fires_triggers: bool) -> Result<Self> {
        let mut postgres =
            Postgres::connect(login).await.map_err(|error| super::or_create(error, &quote_name(&login.path)))?;
        let role = if fires_triggers { "origin" } else { "replica" };
        match postgres.execute(format!("SET session_replication_role = {role}")).await {
            // It matters only for tables with triggers or foreign keys, and those are reported.
            Err(error) if error.code == Code::Denied => {}
            other => drop(other?),
        }
        // A plan made while a table was small must not be kept, and a batch's rows are best found by their index.
        let sql = "SET plan_cache_mode = force_custom_plan; SET random_page_cost = 1.1;
            SELECT current_setting('session_replication_role') = 'replica', current_user, current_setting('wal_level') = 'logical'";
        let session = postgres.query_one(format!("{PREPARE_ALTERED}{sql}")).await?;
        Ok(Self {
            postgres,
            is_replica: session.flag(0),
            fires_triggers,
            may_be_captured: session.flag(2),
            secret: None,
            user: session.text(1).into(),
            data: Vec::new(),
        })
    }

    fn database(&self) -> &dyn Database {
        &self.postgres
    }

    fn database_mut(&mut self) -> &mut dyn Database {
        &mut self.postgres
    }

    fn csv_format(&self) -> &'static dyn CsvFormat {
        &csv::Csv
    }

    fn begin_sql(&self) -> &'static str {
        "BEGIN; SET CONSTRAINTS ALL DEFERRED;"
    }

    async fn create_own_table(&mut self, table: &str, definition: &str) -> Result<()> {
        let sql = format!("CREATE TABLE IF NOT EXISTS {table} {definition} WITH (fillfactor = 50)");
        match self.postgres.execute(sql.clone()).await {
            // Another sink may have made it in the same moment, which shows as a duplicate row, type or table.
            Err(error) if matches!(error.native.as_deref(), Some("23505" | "42710" | "42P07")) => {
                self.postgres.execute(sql).await.map(drop)
            }
            other => other.map(drop),
        }
    }

    async fn prepare_marks(&mut self, table: &TableName, secret: Option<&Secret>) -> Result<()> {
        if let Some(secret) = secret.filter(|_| self.may_be_captured && self.secret.is_none()) {
            self.postgres.register_key(&table.schema, secret).await?;
            self.secret = Some(secret.clone());
        }
        Ok(())
    }

    fn mark_sql(&self, origin: &str) -> String {
        let mark = self.secret.as_ref().map_or_else(|| origin.into(), |secret| marks::sign(origin, secret));
        let origin = self.postgres.quote_text(&mark);
        format!("SELECT pg_logical_emit_message(true, '{ORIGIN}', {origin}::text);")
    }

    fn is_marked(&self) -> bool {
        self.may_be_captured
    }

    fn has_transactional_ddl(&self) -> bool {
        true
    }

    fn indexes_side_by_side(&self) -> bool {
        true
    }

    fn ways_to_keep_rows(&self) -> &'static [Rows] {
        &[Rows::Outdated, Rows::Blanked]
    }

    fn literal(&self, cell: &Cell, _: &Column) -> String {
        text::literal(cell)
    }

    fn literal_sql(&self, column: &Column) -> String {
        format!("'''' || replace({}::text, '''', '''''') || ''''", quote_name(&column.name))
    }

    fn holds_sql(&self, column: &Column, cell: &Cell) -> String {
        let name = quote_name(&column.name);
        let literal = text::literal(cell);
        match column.ty.kind {
            // Not every type has `=`.
            Kind::Text { .. } | Kind::Char { .. } | Kind::Json | Kind::Other => {
                let native = &column.ty.native;
                format!("{name}::text COLLATE \"C\" = CAST({literal} AS {native})::text COLLATE \"C\"")
            }
            _ => format!("{name} = {literal}"),
        }
    }

    fn value_check(&self) -> ValueCheck {
        text::check
    }

    fn check_side_effects(
        &self,
        table: &TableInfo,
        is_mapped: &dyn Fn(&TableName) -> bool,
        findings: &mut Findings,
    ) -> bool {
        let name = &table.def.name;
        if self.is_replica {
            let firing = table.triggers.iter().filter(|trigger| trigger.unstoppable);
            for trigger in firing.clone() {
                findings.warn(format!(
                    "trigger {} on {name} is enabled ALWAYS or REPLICA, so it fires for replicated rows",
                    trigger.name
                ));
            }
            return firing.count() > 0;
        }
        let mut cascades = table.def.foreign_keys.iter().filter(|key| key.acts());
        if let Some(key) = cascades.find(|key| self.fires_triggers && is_mapped(&key.parent)) {
            let message = format!(
                "under NOSUPPRESSTRIGGERS, changes to {} would cascade to {name}, and repeat the log",
                key.parent
            );
            let fix = "leave that option out, and use ALTER TABLE ... ENABLE ALWAYS TRIGGER for those that should fire";
            findings.error(Error::new(Code::TargetSetup, message).remedy(fix));
        }
        let has_side_effects = table.has_foreign_keys || !table.triggers.is_empty();
        if has_side_effects && !self.fires_triggers {
            let message = format!(
                "{name} has triggers or foreign keys that would repeat the source's, and this login may not switch them off"
            );
            findings.error(Error::new(Code::TargetSetup, message).remedy(format!(
                "GRANT SET ON PARAMETER session_replication_role TO {0};\n\
                 -- on PostgreSQL 14: ALTER ROLE {0} SET session_replication_role = replica;",
                quote_name(&self.user)
            )));
        }
        has_side_effects
    }

    async fn try_lock(&mut self, name: &str) -> Result<bool> {
        Ok(self.postgres.query_one(format!("SELECT pg_try_advisory_lock({})", lock_key(name))).await?.flag(0))
    }

    async fn end_lock_holder(&mut self, name: &str) -> Result<()> {
        let sql = format!(
            "SELECT pg_terminate_backend(pid) FROM pg_locks
             WHERE locktype = 'advisory' AND granted AND objsubid = 1 AND (classid::int8 << 32 | objid::int8) = {}
               AND database = (SELECT oid FROM pg_database WHERE datname = current_database())",
            lock_key(name)
        );
        self.postgres.execute(sql).await.map(drop)
    }

    async fn write(&mut self, binding: &Binding, step: &Step<'_>) -> Result<u64> {
        let (sql, arrays) = match step {
            Step::Insert { columns, rows } => {
                let sql = statements::copy(binding, columns, rows, &mut self.data);
                let copied = self.postgres.copy_in(&sql, &self.data).await;
                self.data.clear();
                self.data.shrink_to(MOST_KEPT);
                return copied;
            }
            Step::Update { columns, rows } => statements::update(binding, columns, rows),
            Step::Delete(rows) => statements::delete(binding, rows),
        };
        self.postgres.execute_with_arrays(sql, arrays).await
    }

    async fn find(&mut self, binding: &Binding, rows: &[&Row], is_exact: bool) -> Result<Vec<bool>> {
        let (sql, arrays) = statements::find(binding, rows, is_exact);
        let found: std::collections::HashSet<_> =
            self.postgres.numbers_with_arrays(sql, arrays).await?.into_iter().collect();
        Ok((1..=rows.len() as i64).map(|number| found.contains(&number)).collect())
    }

    fn defers_checks(&self, table: &TargetTable) -> bool {
        table.has_side_effects || table.info.def.unique_keys.iter().any(|key| key.deferrable)
    }

    fn checks_sql(&self, is_now: bool) -> &'static str {
        if is_now { "SET CONSTRAINTS ALL IMMEDIATE;" } else { "SET CONSTRAINTS ALL DEFERRED;" }
    }

    /// The server quotes the table, or a constraint whose name usually begins with the table's.
    fn blames(&self, failure: &Error, table: &TargetTable) -> bool {
        failure.message.contains(&format!("\"{}", table.info.def.name.table))
    }

    fn own_rows_sql(&self, table: &TableInfo) -> String {
        own_rows_sql(table)
    }
}
