//! PostgreSQL's schema, as `pg_dump` gives it.

mod dump;
mod imitation;
mod outdated;
mod plan;
mod table;
mod unlogged;

use crate::comparison::{Comparison, TablePair};
use crate::dialect::Dialect;
use crate::features::{Check, Features};
use crate::inventory::{Inventory, Object, TABLE};
use crate::plan::{Leftover, Plan, Step};
use async_trait::async_trait;
use std::collections::BTreeSet;
use strait_databases::postgres::{Postgres, quote_name, quote_table};
use strait_databases::tokenizer::Syntax;
use strait_databases::{Database, TableInfo};
use strait_runtime::{Login, Result};
use strait_schemas::TableName;

pub struct PostgresDialect;

#[async_trait]
impl Dialect for PostgresDialect {
    fn syntax(&self) -> Syntax {
        Syntax {
            is_blank: |c| c.is_ascii_whitespace(),
            is_in_word: |c| c.is_ascii_alphanumeric() || c == '_' || c == '$' || !c.is_ascii(),
            name_quotes: &['"'],
            has_backslash_escapes: false,
            has_string_prefixes: false,
            has_byte_literals: false,
            has_hash_comments: false,
            needs_blank_after_dashes: false,
            executable_comments: &[],
        }
    }

    fn quote_name(&self, name: &str) -> String {
        quote_name(name)
    }

    async fn objects(&self, login: &Login, _: &BTreeSet<String>) -> Result<Inventory> {
        dump::read(login).await
    }

    async fn uncommitted_writer(&self, source: &Login) -> Result<Option<String>> {
        // Strait's own marks take a transaction id too, but lock no table.
        let sql = "SELECT usename::text FROM pg_stat_activity a
            WHERE datname = current_database() AND backend_xid IS NOT NULL AND usename IS NOT NULL AND EXISTS (
              SELECT FROM pg_locks JOIN pg_class c ON c.oid = relation WHERE pid = a.pid AND mode = 'RowExclusiveLock'
                AND relkind = 'r' AND c.oid >= 16384 AND NOT starts_with(relname, 'strait_'))
            UNION ALL SELECT owner::text FROM pg_prepared_xacts WHERE database = current_database()";
        Ok(Postgres::connect_to_source(source).await?.query(sql.into()).await?.first().map(|row| row.text(0).into()))
    }

    fn plan(&self, comparison: &Comparison<'_>) -> Plan {
        plan::plan(comparison)
    }

    fn features(&self, parts: &[&Object], table: &TableInfo) -> Features {
        let name = &table.def.name;
        let is_root = |part: &&&Object| part.kind == TABLE && part.schema == name.schema && part.name == name.table;
        let root = parts.iter().find(is_root).map_or("", |root| &root.sql);
        let is_plain = |part: &Object| {
            let own = part.name.strip_prefix(&format!("{} ", name.table)).unwrap_or(&part.name);
            table.indexes.iter().any(|index| index.name == own) && !part.sql.contains(" NULLS NOT DISTINCT")
        };
        let is_other = |part: &&&Object| match &*part.kind {
            // A partition's indexes go with it.
            "INDEX" | "CONSTRAINT" => !is_plain(part) && (!table.partitioned || part.sql.contains(" ON ONLY ")),
            kind => kind == TABLE && !is_root(part),
        };
        let other = |part: &&Object| {
            (part.label().replacen("table", "partition", usize::from(part.kind == TABLE)), part.sql.clone())
        };
        let caseless = table.def.columns.iter().filter(|column| column.ty.native.ends_with("citext"));
        Features {
            checks: Check::all_in(root, self.syntax()),
            caseless: caseless.map(|column| column.name.clone()).collect(),
            others: parts.iter().filter(is_other).map(other).collect(),
            ..Features::default()
        }
    }

    fn imitate(&self, pair: &TablePair<'_>, features: &Features, target: &Inventory) -> Vec<Step> {
        imitation::steps(pair, features, target)
    }

    /// With no path to its operators, `citext` would be compared as text.
    fn check_prelude(&self, table: &TableName, target: &Inventory) -> String {
        format!("SET LOCAL search_path = {};\n", imitation::citext_schema(table, target))
    }

    /// A constraint is renamed with its index.
    fn rename_index_sql(&self, table: &TableName, old: &str, new: &str) -> String {
        format!("ALTER INDEX {} RENAME TO {};\n", quote_table(&TableName::new(&table.schema, old)), quote_name(new))
    }

    fn unchecked_clause(&self) -> &'static str {
        plan::UNCHECKED
    }

    fn validation(&self, key: &Object) -> Option<Step> {
        plan::validation(key)
    }

    /// With the settings that a dump's own script begins with.
    async fn connect(&self, target: &Login) -> Result<Box<dyn Database>> {
        let mut postgres = Postgres::connect(target).await?;
        postgres.execute("SET search_path = ''; SET check_function_bodies = off".into()).await?;
        Ok(Box::new(postgres))
    }

    /// Statements that are sent together are one transaction.
    async fn run(&self, target: &mut dyn Database, step: &Step) -> Result<()> {
        target.execute(step.sql.clone()).await.map(drop)
    }

    async fn raise_sequences(&self, inventory: &Inventory, source: &Login, target: Option<&Login>) -> Result<()> {
        unlogged::raise_sequences(inventory, source, target).await
    }

    async fn measure_large_objects(&self, source: &Login) -> Result<(u64, u64)> {
        unlogged::measure_large_objects(source).await
    }

    async fn copy_large_objects(&self, source: &Login, target: &Login) -> Result<Vec<Leftover>> {
        unlogged::copy_large_objects(source, target).await
    }

    async fn refreshes(&self, inventory: &Inventory, source: &Login, unless_in: Option<&Login>) -> Result<Vec<Step>> {
        unlogged::refreshes(inventory, source, unless_in).await
    }
}
