//! MySQL and MariaDB as a target.

mod csv;
mod pass;
mod statements;

use super::dialect::{CsvFormat, Dialect};
use crate::plan::Step;
use crate::routing::{Binding, ValueCheck};
use async_trait::async_trait;
use statements::Statements;
use strait_databases::mysql::sql::is_guarded;
use strait_databases::mysql::{MySql, SQL_MODE, STRICT, literal, quote_name};
use strait_databases::{Database, Rows, TableInfo};
use strait_runtime::{Code, Error, Findings, Login, Result, Secret};
use strait_schemas::{Cell, Column, Engine, Kind, Row, TableName, Value, stable_hash};

/// Set in the sink's session, so that a trigger can tell replicated rows from the application's.
const SINK_VARIABLE: &str = "strait_sink";

pub struct MySqlDialect {
    mysql: MySql,
    fires_triggers: bool,
    /// Whether the session takes impossible dates, and whether it is strict.
    mode: (bool, bool),
    is_logged: bool,
    /// The table for marks, once it is known to be there.
    marks: Option<String>,
}

/// Whether a step writes the empty value that MySQL gives an enum for a label that it lacks. Only a lax session can
/// store that, which is safe where every column has the source's own type.
fn needs_lax_session(binding: &Binding, step: &Step<'_>) -> bool {
    let columns = &binding.source.columns;
    let is_invalid = |row: &Row| {
        let is_empty = |(cell, column): (&Cell, &Column)| {
            column.ty.kind == Kind::Enum && matches!(cell, Cell::Value(Value::Text(text)) if text.is_empty())
        };
        row.iter().zip(columns).any(is_empty)
    };
    let is_native = |(at, column): (usize, &Column)| {
        let own = binding.column(at);
        let holds_text =
            own.collation == column.collation || own.collation.as_ref().is_none_or(|name| name.starts_with("utf8mb4"));
        let is_stand_in = column.ty.kind == Kind::Json && own.ty.native == "longtext";
        (own.ty.native == column.ty.native || is_stand_in) && holds_text
    };
    columns.iter().any(|column| column.ty.kind == Kind::Enum)
        && match step {
            Step::Insert { rows, .. } => rows.iter().any(|row| is_invalid(row)),
            Step::Update { rows, .. } => rows.iter().any(|(_, row)| is_invalid(row)),
            Step::Delete(_) => false,
        }
        && binding.map.rule.column_map.is_none()
        && columns.iter().enumerate().all(is_native)
}

impl MySqlDialect {
    async fn set_mode(&mut self, mode @ (takes_any_date, is_strict): (bool, bool)) -> Result<()> {
        if std::mem::replace(&mut self.mode, mode) != mode {
            let modes = [Some(SQL_MODE), takes_any_date.then_some("ALLOW_INVALID_DATES"), is_strict.then_some(STRICT)];
            self.mysql
                .execute(format!("SET sql_mode = '{}'", modes.into_iter().flatten().collect::<Vec<_>>().join(",")))
                .await?;
        }
        Ok(())
    }

    async fn write_step(&mut self, binding: &Binding, step: &Step<'_>) -> Result<u64> {
        let statements =
            Statements::new(binding, self.own_rows_sql(&binding.target.info), self.mysql.longest_statement());
        match step {
            Step::Insert { columns, rows } => {
                self.run(statements.insert(columns, rows.iter().map(|row| &**row), false)).await
            }
            Step::Delete(rows) if !binding.shape.is_keyed && rows.len() > 2 => {
                let Some(passes) = statements.passes(rows) else { return self.run(statements.delete(rows)).await };
                let mut deleted = 0;
                for pass in passes {
                    let counts = self.mysql.query(pass.count_sql()).await?;
                    let counts = counts.iter().filter_map(|row| row.parse(0).ok().zip(row.parse(1).ok()));
                    let (whole, others) = pass.divide(&Vec::from_iter(counts));
                    deleted += self.run(whole.into_iter().chain(statements.delete(&others)).collect()).await?;
                }
                Ok(deleted)
            }
            Step::Delete(rows) => self.run(statements.delete(rows)).await,
            // An upsert is several times faster than updates, but would hide a missing row, so they are counted first.
            Step::Update { columns, rows } if statements.can_upsert(columns, rows) => {
                let mut found = 0;
                for sql in statements.count(rows.iter().map(|(old, _)| *old)) {
                    found += self.mysql.query_one(sql).await?.parse::<u64>(0)?;
                }
                if found == rows.len() as u64 {
                    self.run(statements.insert(&binding.shape.writable, rows.iter().map(|(_, new)| &**new), true))
                        .await?;
                }
                Ok(found)
            }
            Step::Update { columns, rows } => self.run(statements.update(columns, rows)).await,
        }
    }

    async fn run(&mut self, statements: Vec<String>) -> Result<u64> {
        let mut matched = 0;
        for sql in statements {
            matched += self.mysql.execute(sql).await?;
        }
        Ok(matched)
    }
}

fn lock_name(name: &str) -> String {
    format!("'strait_{:016x}'", stable_hash(name))
}

#[async_trait]
impl Dialect for MySqlDialect {
    async fn connect(login: &Login, fires_triggers: bool) -> Result<Self> {
        let mut mysql =
            MySql::connect(login).await.map_err(|error| super::or_create(error, &quote_name(&login.path)))?;
        // With no gap locks, sinks that share the checkpoint table do not wait for each other.
        let sql = format!(
            "SET foreign_key_checks = 0, @{SINK_VARIABLE} = 1; SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED"
        );
        mysql.execute(sql).await?;
        let is_logged = mysql.query_one("SELECT @@log_bin".into()).await?.flag(0);
        Ok(Self { mysql, fires_triggers, mode: (false, true), is_logged, marks: None })
    }

    fn database(&self) -> &dyn Database {
        &self.mysql
    }

    fn database_mut(&mut self) -> &mut dyn Database {
        &mut self.mysql
    }

    fn csv_format(&self) -> &'static dyn CsvFormat {
        &csv::Csv
    }

    fn begin_sql(&self) -> &'static str {
        "BEGIN;"
    }

    async fn create_own_table(&mut self, table: &str, definition: &str) -> Result<()> {
        let options = "ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin";
        self.mysql.execute(format!("CREATE TABLE IF NOT EXISTS {table} {definition} {options}")).await.map(drop)
    }

    async fn prepare_marks(&mut self, name: &TableName, _: Option<&Secret>) -> Result<()> {
        if self.is_logged && self.marks.is_none() {
            let table = self.mysql.quote_table(name);
            if !self.mysql.has_table(name).await? {
                self.create_own_table(&table, "(id BIGINT UNSIGNED NOT NULL PRIMARY KEY, origin TEXT NOT NULL)")
                    .await?;
            }
            self.marks = Some(table);
        }
        Ok(())
    }

    fn is_marked(&self) -> bool {
        self.marks.is_some()
    }

    /// Each connection has its own key, so none waits for another.
    fn mark_sql(&self, origin: &str) -> String {
        let origin = self.mysql.quote_text(origin);
        let sql = |table| {
            format!(
                "INSERT INTO {table} VALUES (CONNECTION_ID(), {origin}); DELETE FROM {table} WHERE id = CONNECTION_ID();"
            )
        };
        self.marks.as_ref().map(sql).unwrap_or_default()
    }

    fn has_transactional_ddl(&self) -> bool {
        false
    }

    fn ways_to_keep_rows(&self) -> &'static [Rows] {
        &[Rows::Outdated]
    }

    fn literal(&self, cell: &Cell, column: &Column) -> String {
        literal::text(cell, column)
    }

    fn literal_sql(&self, column: &Column) -> String {
        let name = quote_name(&column.name);
        match column.ty.kind {
            Kind::Bytes => format!("CONCAT('X''', HEX({name}), '''')"),
            Kind::Int { .. } | Kind::Decimal { .. } => format!("{name} + 0"),
            Kind::Float32 | Kind::Float64 => format!("{name} * 1e0"),
            _ => format!("CONCAT('''', REPLACE({name}, '''', ''''''), '''')"),
        }
    }

    fn holds_sql(&self, column: &Column, cell: &Cell) -> String {
        let name = quote_name(&column.name);
        let literal = literal::text(cell, column);
        match column.ty.kind {
            Kind::Json => format!("{name} = CAST({literal} AS JSON)"),
            Kind::Char { .. } | Kind::Text { .. } => {
                format!("CAST(CONVERT({name} USING utf8mb4) AS BINARY) = {literal}")
            }
            _ => format!("{name} = {literal}"),
        }
    }

    fn shares_collation(&self, source: &Column, column: &Column) -> bool {
        source.collation == column.collation
    }

    fn make_transactional_sql(&self) -> &'static str {
        "ENGINE=InnoDB"
    }

    fn value_check(&self) -> ValueCheck {
        literal::check
    }

    fn check_side_effects(&self, table: &TableInfo, _: &dyn Fn(&TableName) -> bool, findings: &mut Findings) -> bool {
        let name = &table.def.name;
        let let_fire = "give the sink DBOPTIONS NOSUPPRESSTRIGGERS";
        if table.hides_triggers && !self.fires_triggers {
            let message =
                format!("this login may not see whether {name} has triggers, which would fire for replicated rows");
            let fix = format!(
                "GRANT TRIGGER ON {}.* to this login; or if any may fire, {let_fire}",
                quote_name(&name.schema)
            );
            findings.error(Error::new(Code::TargetSetup, message).remedy(fix));
        }
        // Any statement may change a replicated row, through a function or another table's trigger.
        let firing: Vec<_> =
            table.triggers.iter().filter(|trigger| !is_guarded(&trigger.body, SINK_VARIABLE)).collect();
        for trigger in &firing {
            let fires =
                format!("trigger {} on {name} fires for replicated rows, which MySQL cannot prevent", trigger.name);
            if self.fires_triggers {
                findings.warn(fires);
            } else {
                findings.error(Error::new(Code::TargetSetup, format!("{fires}, and may change them")).remedy(format!(
                    "drop it, or put its whole body inside IF @{SINK_VARIABLE} IS NULL THEN ... END IF. If it should fire, {let_fire}"
                )));
            }
        }
        !firing.is_empty()
    }

    async fn try_lock(&mut self, name: &str) -> Result<bool> {
        Ok(self.mysql.query_one(format!("SELECT GET_LOCK({}, 0)", lock_name(name))).await?.flag(0))
    }

    async fn end_lock_holder(&mut self, name: &str) -> Result<()> {
        let holder = self.mysql.query_one(format!("SELECT IS_USED_LOCK({})", lock_name(name))).await?;
        let Ok(connection) = holder.parse::<u64>(0) else { return Ok(()) };
        match self.mysql.execute(format!("KILL {connection}")).await {
            // It has ended by itself.
            Err(error) if error.code == Code::Database => Ok(()),
            other => other.map(drop),
        }
    }

    async fn write(&mut self, binding: &Binding, step: &Step<'_>) -> Result<u64> {
        let is_native = binding.source.engine == Engine::MySql;
        self.set_mode((is_native, !(is_native && needs_lax_session(binding, step)))).await?;
        let written = self.write_step(binding, step).await;
        self.set_mode((is_native, true)).await.and(written)
    }

    async fn find(&mut self, binding: &Binding, rows: &[&Row], is_exact: bool) -> Result<Vec<bool>> {
        let table = self.own_rows_sql(&binding.target.info);
        let mut found = Vec::new();
        for sql in Statements::new(binding, table, self.mysql.longest_statement()).find(rows, is_exact) {
            found.extend(self.mysql.query_one(sql).await?.text(0).bytes().map(|flag| flag == b'1'));
        }
        Ok(found)
    }
}
