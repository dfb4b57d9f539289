//! The schema of MySQL and MariaDB, as `SHOW CREATE` gives it.

mod catalog;
mod imitation;
mod plan;
mod table;

use crate::comparison::{Comparison, TablePair};
use crate::dialect::Dialect;
use crate::features::Features;
use crate::inventory::{Inventory, Object, SEQUENCE};
use crate::plan::{Plan, Step};
use async_trait::async_trait;
use std::collections::BTreeSet;
use strait_databases::mysql::{MySql, quote_name, sql};
use strait_databases::tokenizer::Syntax;
use strait_databases::{Database, TableInfo};
use strait_runtime::{Code, Error, Login, Result};
use strait_schemas::{Column, TableName};

/// A stored program's text sets some of these otherwise, so each step begins with them. Under them an ALTER cuts no value and
/// renumbers no row, and adding a foreign key reads none.
const SETTINGS: &str = "SET NAMES utf8mb4, sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION',
    time_zone = '+00:00', foreign_key_checks = 0";
/// The warning that an object's DEFINER does not exist.
const NO_DEFINER: &str = "1449";

pub struct MySqlDialect;

#[async_trait]
impl Dialect for MySqlDialect {
    fn syntax(&self) -> Syntax {
        sql::Dialect::default().syntax()
    }

    fn quote_name(&self, name: &str) -> String {
        quote_name(name)
    }

    async fn objects(&self, login: &Login, schemas: &BTreeSet<String>) -> Result<Inventory> {
        catalog::read(login, schemas).await
    }

    /// The server does not say which tables a transaction has changed, so it goes by the session's database.
    async fn uncommitted_writer(&self, source: &Login) -> Result<Option<String>> {
        let mut mysql = MySql::connect(source).await?;
        let sql = "SELECT p.user FROM information_schema.innodb_trx JOIN information_schema.processlist p ON p.id = trx_mysql_thread_id
            WHERE trx_rows_modified > 0 AND p.db = database()";
        match mysql.query(sql.into()).await {
            Err(error) if error.code == Code::Denied => Err(error.remedy(mysql.grant_sql("PROCESS", None).await?)),
            rows => Ok(rows?.first().map(|row| row.text(0).into())),
        }
    }

    fn plan(&self, comparison: &Comparison<'_>) -> Plan {
        plan::plan(comparison, self.syntax())
    }

    fn features(&self, parts: &[&Object], table: &TableInfo) -> Features {
        imitation::features(parts, table, self.syntax())
    }

    fn imitate(&self, pair: &TablePair<'_>, _: &Features, target: &Inventory) -> Vec<Step> {
        Vec::from_iter(imitation::step(pair, target))
    }

    fn can_refer_by(&self, column: &Column) -> bool {
        !sql::DataType::parse(&column.ty.native).is_some_and(|ty| ty.is_large())
    }

    fn rename_index_sql(&self, table: &TableName, old: &str, new: &str) -> String {
        let [schema, table, old, new] = [&*table.schema, &table.table, old, new].map(quote_name);
        format!("ALTER TABLE {schema}.{table} RENAME INDEX {old} TO {new};\n")
    }

    async fn connect(&self, target: &Login) -> Result<Box<dyn Database>> {
        Ok(Box::new(MySql::connect(target).await?))
    }

    async fn run(&self, target: &mut dyn Database, step: &Step) -> Result<()> {
        target.execute(format!("{SETTINGS}; USE {}", quote_name(&target.login().path))).await?;
        target.execute(step.sql.trim_end().into()).await?;
        // The server makes such an object all the same, and fails each time that it is used.
        let warnings = target.query("SHOW WARNINGS".into()).await?;
        let Some(warning) = warnings.iter().find(|warning| warning.text(1) == NO_DEFINER) else { return Ok(()) };
        target.execute(step.undo_sql.trim_end().into()).await?;
        Err(Error::new(Code::TargetSetup, warning.text(2)))
    }

    /// Only MariaDB has any. It gives out the numbers in its cache without noting them, so those are passed over.
    async fn raise_sequences(&self, inventory: &Inventory, source: &Login, target: Option<&Login>) -> Result<()> {
        for sequence in inventory.of_kind(SEQUENCE) {
            let schema = if sequence.schema.is_empty() { String::new() } else { quote_name(&sequence.schema) + "." };
            let name = schema + &quote_name(&sequence.name);
            let sql = format!("SELECT next_not_cached_value FROM {name}");
            let next: i128 = MySql::connect(source).await?.query_one(sql).await?.parse(0)?;
            let Some(target) = target else { continue };
            match MySql::connect(target).await?.execute(format!("DO SETVAL({name}, {next}, 0)")).await {
                // One that has not been made is on the list of what is left.
                Err(error) if matches!(error.native.as_deref(), Some("1146" | "4091")) => {}
                outcome => drop(outcome?),
            }
        }
        Ok(())
    }
}
