//! What differs between engines.

use crate::comparison::{Comparison, TablePair};
use crate::features::Features;
use crate::inventory::{Inventory, Object};
use crate::plan::{Leftover, Plan, Step};
use async_trait::async_trait;
use std::collections::BTreeSet;
use strait_databases::tokenizer::Syntax;
use strait_databases::{Database, TableInfo};
use strait_runtime::{Login, Result};
use strait_schemas::{Column, TableName};

#[async_trait]
pub trait Dialect: Sync {
    /// That of the texts in its inventories.
    fn syntax(&self) -> Syntax;

    fn quote_name(&self, name: &str) -> String;

    fn quote_table(&self, name: &TableName) -> String {
        format!("{}.{}", self.quote_name(&name.schema), self.quote_name(&name.table))
    }

    /// Fails if the login could miss an object. `schemas` are those that count besides the URL's own, where a server's other
    /// schemas are other applications'. The inventory's tables are left to the caller.
    async fn objects(&self, login: &Login, schemas: &BTreeSet<String>) -> Result<Inventory>;

    /// The user of an open transaction that has changed rows in this database, if there is one.
    async fn uncommitted_writer(&self, source: &Login) -> Result<Option<String>>;

    /// For two databases of this engine.
    fn plan(&self, comparison: &Comparison<'_>) -> Plan;

    /// `parts` are the table's objects.
    fn features(&self, parts: &[&Object], table: &TableInfo) -> Features;

    /// The steps that have a table of this engine behave as another engine's does, in its columns' types and updates.
    fn imitate(&self, pair: &TablePair<'_>, features: &Features, target: &Inventory) -> Vec<Step>;

    /// What comes before a statement that adds another engine's check to the table.
    fn check_prelude(&self, _table: &TableName, _target: &Inventory) -> String {
        String::new()
    }

    /// Whether the column can be part of a foreign key.
    fn can_refer_by(&self, _column: &Column) -> bool {
        true
    }

    fn rename_index_sql(&self, table: &TableName, old: &str, new: &str) -> String;

    /// What ends a foreign key's definition, so that adding it reads no rows.
    fn unchecked_clause(&self) -> &'static str {
        ""
    }

    /// The step that checks the rows against a foreign key of the target's, if it was added without that.
    fn validation(&self, _key: &Object) -> Option<Step> {
        None
    }

    /// A connection to run steps on.
    async fn connect(&self, target: &Login) -> Result<Box<dyn Database>>;

    async fn run(&self, target: &mut dyn Database, step: &Step) -> Result<()>;

    /// Raises the target's sequences to the source's, and lowers none. With no target, it only reads them.
    async fn raise_sequences(&self, inventory: &Inventory, source: &Login, target: Option<&Login>) -> Result<()>;

    /// How many large objects there are, which no log holds, and their bytes.
    async fn measure_large_objects(&self, _source: &Login) -> Result<(u64, u64)> {
        Ok((0, 0))
    }

    /// Gives those that it could not copy.
    async fn copy_large_objects(&self, _source: &Login, _target: &Login) -> Result<Vec<Leftover>> {
        Ok(Vec::new())
    }

    /// The steps that compute the target's materialized views anew, for those that the source has filled.
    /// Those that `unless_in` has filled are left out.
    async fn refreshes(
        &self,
        _inventory: &Inventory,
        _source: &Login,
        _unless_in: Option<&Login>,
    ) -> Result<Vec<Step>> {
        Ok(Vec::new())
    }
}
