//! Whether a sink can find a cascade's child rows by a key that is text.
//!
//! A child may spell its parent's key in any way that the source's collation takes for equal. In printable ASCII that
//! is only another letter case and trailing blanks, which a sink allows for. With any other character, such as an
//! accent, no other engine compares as the source does. So each such key column is searched once and then watched, and
//! where one has held another character, a cascade has the child loaded again.

use super::cascades::Cascades;
use super::catalog::{Catalog, Context};
use strait_databases::Database;
use strait_databases::mysql::quote_name;
use strait_runtime::{Code, Result};
use strait_schemas::{Cell, Csn, Value};

/// Stands for the CSN since which a column is plain, once it has held something else.
pub const NEVER: Csn = Csn::MAX;

pub fn is_plain(cell: &Cell) -> bool {
    !matches!(cell, Cell::Value(Value::Text(text)) if text.iter().any(|byte| !(b' '..=b'~').contains(byte)))
}

/// Searches the key columns that are not watched yet.
pub async fn search(cascades: &Cascades, catalog: &mut Catalog, context: &mut Context<'_>) -> Result<()> {
    for (name, id) in cascades.values().flatten().flat_map(|cascade| &cascade.loose_columns) {
        let Some(table) = catalog.tables.get(name).filter(|table| table.plain_since(*id).is_none()) else { continue };
        let Some(column) = table.def.columns.iter().find(|column| column.id == *id) else { continue };
        let sql = format!(
            "SELECT 1 FROM {} WHERE CONVERT({} USING utf8mb4) COLLATE utf8mb4_bin REGEXP '[^ -~]' LIMIT 1",
            context.mysql.quote_table(name),
            quote_name(&column.name)
        );
        let since = match context.mysql.query(sql).await {
            Ok(found) if found.is_empty() => context.log_end().await?,
            // The table may have been renamed or dropped further on in the log.
            Err(error) if !matches!(error.code, Code::Denied | Code::Database) => return Err(error),
            _ => NEVER,
        };
        catalog.set_plain_since(name, *id, since, context.entries)?;
    }
    Ok(())
}
