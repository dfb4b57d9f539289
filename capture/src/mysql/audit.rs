//! Compares the definitions that capture has worked out from the log with the server's catalog.
//!
//! The catalog is ahead of the log. So a look counts only once the log has been read to where it ended just after
//! that look, and only if no DDL has changed the table in between. A table that differs is adopted, and loaded again.

use super::catalog::{Catalog, Context};
use std::ops::Bound;
use strait_databases::mysql::Found;
use strait_databases::mysql::sql::Shape;
use strait_runtime::{Code, Result};
use strait_schemas::{Csn, TableName};

/// How many tables one step looks at, so that a migration of thousands does not hold the log up.
const LOOKS_AT_ONCE: usize = 50;
/// How many tables each tick looks at in turn, for changes that were not logged.
const TABLES_PER_CHECK: usize = 5;

struct CatalogReading {
    name: TableName,
    /// The CSN of the last DDL that capture had applied to it.
    as_of: Csn,
    /// None if the catalog has no table of that name that can be captured.
    found: Option<Shape>,
}

#[derive(Default)]
pub struct Audit {
    readings: Vec<CatalogReading>,
    /// Where the log ended after them.
    end: Csn,
    /// The last table that had its turn.
    turn: Option<TableName>,
}

impl Audit {
    /// Has the next few tables looked at, and each table that is not covered tried again.
    pub async fn check_next_tables(&mut self, catalog: &mut Catalog, context: &mut Context<'_>) -> Result<()> {
        let after = (self.turn.take().map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        let next: Vec<_> = catalog.tables.range(after).map(|(name, _)| name.clone()).take(TABLES_PER_CHECK).collect();
        self.turn = next.get(TABLES_PER_CHECK - 1).cloned();
        catalog.unchecked.extend(next);
        if !catalog.uncovered.is_empty() {
            context.mysql.renew_rights().await?;
        }
        for name in Vec::from_iter(catalog.uncovered.keys().cloned()) {
            catalog.adopt(&name, "it was not captured for a while", context).await?;
        }
        Ok(())
    }

    /// Call it between transactions, with the log read up to `csn`.
    pub async fn step(&mut self, csn: Csn, catalog: &mut Catalog, context: &mut Context<'_>) -> Result<()> {
        self.compare(csn, catalog, context).await?;
        if !self.readings.is_empty() || catalog.unchecked.is_empty() {
            return Ok(());
        }
        while self.readings.len() < LOOKS_AT_ONCE
            && let Some(name) = catalog.unchecked.pop_first()
        {
            let Some(as_of) = catalog.tables.get(&name).map(|table| table.as_of()) else { continue };
            let found = match context.mysql.find_table(&name).await {
                Ok(Found::Table(shape)) => Some(shape),
                Err(error) if error.code != Code::Denied => return Err(error),
                _ => None,
            };
            self.readings.push(CatalogReading { name, as_of, found });
        }
        self.end = context.log_end().await?;
        self.compare(csn, catalog, context).await
    }

    async fn compare(&mut self, csn: Csn, catalog: &mut Catalog, context: &mut Context<'_>) -> Result<()> {
        if csn < self.end {
            return Ok(());
        }
        for CatalogReading { name, as_of, found } in std::mem::take(&mut self.readings) {
            let Some(table) = catalog.tables.get_mut(&name).filter(|table| table.as_of() == as_of) else { continue };
            if !found.is_some_and(|found| table.confirm(found)) {
                catalog.adopt(&name, "its definition changed in a way that the log does not show", context).await?;
            }
        }
        Ok(())
    }
}
