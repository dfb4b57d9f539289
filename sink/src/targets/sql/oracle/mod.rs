//! Oracle as a target.

mod csv;
mod statements;

use super::dialect::{CsvFormat, Dialect};
use crate::plan::Step;
use crate::routing::{Binding, ValueCheck};
use async_trait::async_trait;
use statements::Statements;
use strait_databases::oracle::bind::{self, Binder};
use strait_databases::oracle::{Oracle, quote_name, quote_table};
use strait_databases::{Database, TableInfo};
use strait_mapping::does_not_fit;
use strait_runtime::{Code, Error, Findings, Login, Result};
use strait_schemas::{Cell, Column, Kind, Misfit, Row, TableName, Value, stable_hash};

/// The sink's client identifier, so that a trigger can tell replicated rows from the application's.
const IDENTIFIER: &str = "strait_sink";
/// What the block that asks for a lock raises when another session has it.
const LOCK_IS_HELD: &str = "20054";

pub struct OracleDialect {
    oracle: Oracle,
    fires_triggers: bool,
}

/// Users' locks are numbered below 2^30.
fn lock_number(name: &str) -> u64 {
    stable_hash(name) >> 34
}

impl OracleDialect {
    fn binder(&self, column: &Column) -> Binder {
        Binder::new(&column.ty, self.oracle.charset.is_unicode())
    }

    /// Refuses what would arrive as a question mark, and an empty string where NULL is not allowed.
    fn check_text(&self, binding: &Binding, columns: &[usize], row: &Row) -> Result<()> {
        for (column, cell) in columns.iter().map(|at| (binding.column(*at), &row[*at])) {
            let Cell::Value(Value::Text(text) | Value::Bytes(text)) = cell else { continue };
            let is_national = || ["NCHAR", "NVARCHAR2"].iter().any(|name| column.ty.native.starts_with(name));
            let charset = &self.oracle.charset;
            let is_held = || charset.is_unicode() || str::from_utf8(text).is_ok_and(|text| charset.holds(text));
            let what = || format!("column {} ({}) cannot hold its value", column.name, column.ty.native);
            if text.is_empty() && !column.nullable && !column.ty.native.ends_with("LOB") {
                return Err(does_not_fit(what(), Misfit::EmptyAsNull));
            }
            if column.ty.kind != Kind::Bytes && !is_held() && !is_national() {
                let why = "the database's character set is not known to have all its characters";
                return Err(does_not_fit(format!("{} in {}", what(), charset.0), why.into()));
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Dialect for OracleDialect {
    async fn connect(login: &Login, fires_triggers: bool) -> Result<Self> {
        let mut oracle = Oracle::connect(login).await?;
        // Checkpoints are written with literals, which would otherwise be parsed anew for each transaction.
        oracle
            .execute("ALTER SESSION SET CURSOR_SHARING = FORCE; ALTER SESSION SET DDL_LOCK_TIMEOUT = 60".into())
            .await?;
        oracle.run(format!("BEGIN DBMS_SESSION.SET_IDENTIFIER('{IDENTIFIER}'); END;"), Vec::new()).await?;
        Ok(Self { oracle, fires_triggers })
    }

    fn database(&self) -> &dyn Database {
        &self.oracle
    }

    fn database_mut(&mut self) -> &mut dyn Database {
        &mut self.oracle
    }

    fn csv_format(&self) -> &'static dyn CsvFormat {
        &csv::Csv
    }

    fn begin_sql(&self) -> &'static str {
        ""
    }

    async fn create_own_table(&mut self, table: &str, definition: &str) -> Result<()> {
        // An empty string is NULL here, so text must be allowed to be that.
        let definition = definition
            .replace(") NOT NULL", ")")
            .replace("VARCHAR(", "VARCHAR2(")
            .replace("BIGINT", "NUMBER(19)")
            .replace(" TEXT", " VARCHAR2(4000)");
        match self.oracle.execute(format!("CREATE TABLE {table} {definition}")).await {
            Err(error) if error.native.as_deref() == Some("955") => Ok(()),
            Err(error) if error.code == Code::Denied => {
                let user = quote_name(&self.oracle.user);
                Err(error.remedy(format!("GRANT CREATE TABLE TO {user}; ALTER USER {user} QUOTA UNLIMITED ON users;")))
            }
            other => other.map(drop),
        }
    }

    /// An empty string is NULL here, and no key may be that.
    fn key_text<'t>(&self, text: &'t str) -> &'t str {
        if text.is_empty() { " " } else { text }
    }

    fn longest_text(&self) -> usize {
        3900
    }

    fn add_column_sql(&self) -> &'static str {
        "ADD"
    }

    fn page_sql(&self, count: usize, offset: usize) -> String {
        format!("OFFSET {offset} ROWS FETCH NEXT {count} ROWS ONLY")
    }

    fn has_transactional_ddl(&self) -> bool {
        false
    }

    fn value_check(&self) -> ValueCheck {
        bind::check
    }

    fn literal(&self, cell: &Cell, column: &Column) -> String {
        self.binder(column).literal(cell)
    }

    /// Dates and times are text in the session's own format, which Oracle reads back.
    fn literal_sql(&self, column: &Column) -> String {
        let name = quote_name(&column.name);
        let text = match column.ty.kind {
            Kind::Bytes => format!("RAWTOHEX({name})"),
            _ => format!("REPLACE(TO_CHAR({name}), '''', '''''')"),
        };
        format!("CASE WHEN {name} IS NOT NULL THEN '''' || {text} || '''' END")
    }

    fn holds_sql(&self, column: &Column, cell: &Cell) -> String {
        match (quote_name(&column.name), self.literal(cell, column)) {
            (name, empty) if empty == "NULL" => format!("{name} IS NULL"),
            (name, literal) => self.binder(column).equal_sql(&name, &literal),
        }
    }

    fn check_side_effects(
        &self,
        table: &TableInfo,
        is_mapped: &dyn Fn(&TableName) -> bool,
        findings: &mut Findings,
    ) -> bool {
        let name = &table.def.name;
        if let Some(key) = table.def.foreign_keys.iter().find(|key| key.acts() && is_mapped(&key.parent)) {
            let message =
                format!("deletes from {} would cascade to {name}, and repeat what the stream does", key.parent);
            let fix = format!("ALTER TABLE {} DISABLE CONSTRAINT its_foreign_key;", quote_table(name));
            findings.error(Error::new(Code::TargetSetup, message).remedy(fix));
        }
        let firing = table.triggers.iter().filter(|trigger| !trigger.body.contains(IDENTIFIER));
        for trigger in firing.clone().filter(|_| !self.fires_triggers) {
            let message = format!(
                "trigger {} on {name} fires for replicated rows, and may repeat what the source's did",
                trigger.name
            );
            findings.error(Error::new(Code::TargetSetup, message).remedy(format!(
                "disable it, or start its body with IF SYS_CONTEXT('USERENV', 'CLIENT_IDENTIFIER') = '{IDENTIFIER}' \
                 THEN RETURN; END IF; If it should fire, give the sink DBOPTIONS NOSUPPRESSTRIGGERS"
            )));
        }
        table.has_foreign_keys || firing.count() > 0
    }

    async fn try_lock(&mut self, name: &str) -> Result<bool> {
        let block = format!(
            "BEGIN IF SYS.DBMS_LOCK.REQUEST(id => {}, lockmode => 6, timeout => 0, release_on_commit => FALSE) NOT IN (0, 4) \
             THEN RAISE_APPLICATION_ERROR(-{LOCK_IS_HELD}, 'held'); END IF; END;",
            lock_number(name)
        );
        match self.oracle.run(block, Vec::new()).await {
            Err(error) if error.native.as_deref() == Some(LOCK_IS_HELD) => Ok(false),
            Err(error) if error.code == Code::Denied => {
                Err(error
                    .remedy(format!("as SYS, run: GRANT EXECUTE ON DBMS_LOCK TO {};", quote_name(&self.oracle.user))))
            }
            other => other.map(|_| true),
        }
    }

    async fn end_lock_holder(&mut self, name: &str) -> Result<()> {
        // The rights below are needed only if a session has outlived its process.
        if self.try_lock(name).await? {
            return Ok(());
        }
        let sql = format!(
            "SELECT s.sid, s.serial#, s.inst_id FROM gv$lock l JOIN gv$session s ON s.sid = l.sid AND s.inst_id = l.inst_id
             WHERE l.type = 'UL' AND l.lmode = 6 AND l.id1 = {} AND s.username = USER",
            lock_number(name)
        );
        let ending = async {
            for row in self.oracle.query(sql).await? {
                let [sid, serial, instance] = [row.parse::<u64>(0)?, row.parse(1)?, row.parse(2)?];
                self.oracle
                    .execute(format!("ALTER SYSTEM KILL SESSION '{sid},{serial},@{instance}' IMMEDIATE"))
                    .await?;
            }
            Ok::<_, Error>(())
        };
        match ending.await {
            // It has ended by itself, or is about to.
            Err(error) if matches!(error.native.as_deref(), Some("30" | "31")) => Ok(()),
            Err(error) if error.code == Code::Denied || error.native.as_deref() == Some("942") => {
                let message = "an earlier session of this sink still holds its lock, and this login may not end it";
                let user = quote_name(&self.oracle.user);
                let fix = format!("end that session, or run: GRANT ALTER SYSTEM, SELECT_CATALOG_ROLE TO {user};");
                Err(Error::new(Code::Unavailable, message).remedy(fix))
            }
            other => other,
        }
    }

    async fn write(&mut self, binding: &Binding, step: &Step<'_>) -> Result<u64> {
        match step {
            Step::Insert { columns, rows } => rows.iter().try_for_each(|row| self.check_text(binding, columns, row))?,
            Step::Update { columns, rows } => {
                rows.iter().try_for_each(|(_, row)| self.check_text(binding, columns, row))?
            }
            Step::Delete(_) => {}
        }
        let mut matched = 0;
        for batch in Statements::new(binding, self.oracle.charset.is_unicode()).of_step(step) {
            matched += self.oracle.run(batch.sql, batch.rows).await?;
        }
        Ok(matched)
    }

    /// The session compares text by its bytes, so every search is exact.
    async fn find(&mut self, binding: &Binding, rows: &[&Row], _: bool) -> Result<Vec<bool>> {
        let statements = Statements::new(binding, self.oracle.charset.is_unicode());
        let mut found = Vec::new();
        for (sql, binds) in rows.iter().map(|row| statements.find(row)) {
            found.push(self.oracle.gives_a_row(sql, binds).await?);
        }
        Ok(found)
    }

    async fn has_rows(&mut self, table: &TableInfo) -> Result<bool> {
        self.oracle
            .gives_a_row(format!("SELECT 1 FROM {} WHERE ROWNUM <= 1", self.own_rows_sql(table)), Vec::new())
            .await
    }
}
