//! Alterations as statements.

use super::dialect::Dialect;
use crate::destination::Alteration;
use strait_databases::{Partition, Reshape, Rows};
use strait_runtime::{Result, failpoint};

/// A statement that alters a table is cut to this many characters in an error. Its length comes from users' defaults.
const LONGEST_SHOWN: usize = 2000;

/// The statements that the target still needs.
pub async fn statements(dialect: &mut dyn Dialect, alteration: &Alteration<'_>) -> Result<Vec<String>> {
    let server = dialect.database_mut();
    match alteration {
        Alteration::Create { name, def } => server.create_table_sql(def, name).await,
        Alteration::AddPartition(Partition { name, parent, bounds, key }) => {
            let key = key.as_ref().map(|key| format!(" PARTITION BY {key}")).unwrap_or_default();
            let [name, parent] = [name, parent].map(|table| server.quote_table(table));
            Ok(vec![format!("CREATE TABLE {name} PARTITION OF {parent} {bounds}{key}")])
        }
        Alteration::Drop(name) => Ok(vec![format!("DROP TABLE {}", server.quote_table(name))]),
        Alteration::Rename { from, to } => server.rename_table_sql(from, to).await,
        Alteration::RenameColumns { table, pairs } => {
            let table = server.quote_table(&table.def.name);
            let rename = |(old, new): &(&str, &str)| {
                format!("ALTER TABLE {table} RENAME COLUMN {} TO {}", server.quote_name(old), server.quote_name(new))
            };
            Ok(pairs.iter().map(rename).collect())
        }
        Alteration::Reshape { reshape, .. } => server.alter_table_sql(reshape).await,
        Alteration::AddLabels(def) => server.prepare_types_sql(def).await,
    }
}

pub async fn alter(dialect: &mut dyn Dialect, alteration: &Alteration<'_>, is_in_transaction: bool) -> Result<()> {
    let Alteration::Reshape { reshape, empties_as: Some(origin) } = *alteration else {
        return run(dialect, alteration, is_in_transaction).await;
    };
    let with = |rows| Alteration::Reshape { reshape: Reshape { rows, ..reshape }, empties_as: None };
    if reshape.rows != Rows::None {
        if statements(dialect, &with(Rows::None)).await?.is_empty() {
            return Ok(());
        }
        for rows in dialect.ways_to_keep_rows() {
            if attempt(dialect, &with(*rows), is_in_transaction).await? {
                return Ok(());
            }
        }
    }
    let mark = if dialect.is_marked() { dialect.mark_sql(origin) } else { String::new() };
    let delete = format!("{mark}DELETE FROM {}", dialect.own_rows_sql(reshape.table));
    let sql = if is_in_transaction { delete } else { format!("{}{delete}; COMMIT", dialect.begin_sql()) };
    dialect.database_mut().execute(sql).await?;
    failpoint::reach(failpoint::SINK_DDL_DONE);
    run(dialect, &with(Rows::None), is_in_transaction).await
}

/// Returns false, with the table as it was, if the target refuses.
pub async fn attempt(dialect: &mut dyn Dialect, alteration: &Alteration<'_>, is_in_transaction: bool) -> Result<bool> {
    if is_in_transaction {
        dialect.database_mut().execute("SAVEPOINT strait_attempt".into()).await?;
    }
    let has_worked = match run(dialect, alteration, is_in_transaction).await {
        Err(error) if error.is_retryable() => return Err(error),
        outcome => outcome.is_ok(),
    };
    if is_in_transaction {
        let undo = if has_worked { "" } else { "ROLLBACK TO strait_attempt; " };
        dialect.database_mut().execute(format!("{undo}RELEASE strait_attempt")).await?;
    }
    Ok(has_worked)
}

async fn run(dialect: &mut dyn Dialect, alteration: &Alteration<'_>, is_in_transaction: bool) -> Result<()> {
    let statements = statements(dialect, alteration).await?;
    // An ALTER refuses a table that has checks pending.
    let [mut before, after] =
        [true, false].map(|is_now| if is_in_transaction { dialect.checks_sql(is_now) } else { "" });
    for (number, sql) in statements.iter().enumerate() {
        let last =
            if number + 1 == statements.len() && !after.is_empty() { format!(";{after}") } else { String::new() };
        dialect.database_mut().execute(format!("{}{sql}{last}", std::mem::take(&mut before))).await.map_err(
            |mut error| {
                let longest = if matches!(alteration, Alteration::Create { .. }) { sql.len() } else { LONGEST_SHOWN };
                error.message += &format!("\nstatement: {}", &sql[..sql.floor_char_boundary(longest)]);
                error
            },
        )?;
        failpoint::reach(failpoint::SINK_DDL_DONE);
    }
    Ok(())
}
