//! Applies one DDL, once every change before it is applied.
//!
//! **Invariant:** the checkpoints pass a DDL only after all its steps are done. Where DDL is transactional, they commit
//! together, and with the rest of the source's transaction. Where it commits by itself, the head checkpoint says
//! `altering` and counts the steps that are done. Each step looks at the catalog and does only what is missing, so the
//! one that a crash cuts short is simply done again. The sink's lock keeps a successor out until a running statement ends.

mod plan;

use crate::apply::Writer;
use crate::checkpoint::{Checkpoint, TableState, compare_and_set};
use crate::follow::Context;
use crate::outlook::Outlook;
use crate::target::Target;
use plan::{Planner, Reshaping, Step};
use strait_databases::{Database, Reshape, TableInfo};
use strait_mapping::{pair_columns, routes};
use strait_runtime::{Code, Error, Result, failpoint};
use strait_schemas::{Ddl, TableDef, TableName};

async fn describe(database: &mut dyn Database, name: &TableName) -> Result<Option<TableInfo>> {
    Ok(database.describe(std::slice::from_ref(name)).await?.pop())
}

/// With its columns' names as the target spells them.
fn respelt(def: &TableDef, target: &TableDef) -> TableDef {
    let mut respelt = def.clone();
    for (column, place) in respelt.columns.iter_mut().zip(pair_columns(def, target)) {
        column.name = place.map_or(&column.name, |place| &target.columns[place].name).clone();
    }
    respelt
}

/// The statements that the target still needs for a step. A table that is gone is left to the checks that follow.
async fn statements(
    step: &Step,
    ddl: &Ddl,
    is_shared: impl Fn(&TableName) -> bool,
    target: &mut dyn Target,
) -> Result<Vec<String>> {
    let (Step::Create(name, _) | Step::Drop(name) | Step::Rename(name, _) | Step::RenameColumns(name, _)) = step else {
        return if let Step::Reshape(reshaping) = step {
            reshape(reshaping, ddl, target).await
        } else {
            Ok(Vec::new())
        };
    };
    if matches!(step, Step::RenameColumns(_, pairs) if pairs.is_empty()) {
        return Ok(Vec::new());
    }
    let (found, table) = (describe(target.database(), name).await?, target.database().quote_table(name));
    Ok(match (step, found) {
        (Step::Create(_, def), None) => target.database().create_table_sql(def, name).await?,
        (Step::Create(..), Some(info)) if !is_shared(name) && target.has_rows(&info).await? => {
            let error = Error::new(Code::TargetSetup, format!("{name} is there already, and holds rows"));
            return Err(error.remedy("drop, rename or empty it, and start again"));
        }
        (Step::Drop(_), Some(_)) => vec![format!("DROP TABLE {table}")],
        (Step::Rename(_, to), Some(_)) => target.database().rename_table_sql(name, to).await?,
        (Step::RenameColumns(_, pairs), Some(info)) => {
            let (database, names) = (target.database(), || info.def.columns.iter().map(|column| &column.name));
            let find = |name: &String| {
                names()
                    .find(|own| *own == name)
                    .or_else(|| names().find(|own| own.to_lowercase() == name.to_lowercase()))
            };
            let rename = |(old, new): &(String, String)| {
                let old = find(old).filter(|_| info.def.column_index(new).is_none())?;
                Some(format!(
                    "ALTER TABLE {table} RENAME COLUMN {} TO {}",
                    database.quote_name(old),
                    database.quote_name(new)
                ))
            };
            pairs.iter().filter_map(rename).collect()
        }
        _ => Vec::new(),
    })
}

async fn reshape(
    Reshaping { table, before, after, is_replaced }: &Reshaping,
    ddl: &Ddl,
    target: &mut dyn Target,
) -> Result<Vec<String>> {
    let Some(info) = describe(target.database(), table).await? else { return Ok(Vec::new()) };
    let (before, after) = (&respelt(before, &info.def), &respelt(after, &info.def));
    let is_empty = *is_replaced || !target.has_rows(&info).await?;
    let mut statements = target
        .database()
        .alter_table_sql(&Reshape { table: &info, before, after, fills: &ddl.fills, is_empty })
        .await?;
    // Rows that are out of date need not fit the new definition.
    if *is_replaced && (!statements.is_empty() || before.id != after.id) {
        statements.insert(0, format!("DELETE FROM {}", target.own_rows_sql(&info)));
    }
    Ok(statements)
}

/// Gives enums the labels that the coming DDL needs. PostgreSQL lets no transaction use a label that it has added.
pub async fn prepare_types(outlook: &Outlook<'_>, target: &mut dyn Target) -> Result<()> {
    let Some(next) = outlook.next_ddl(|_| false) else { return Ok(()) };
    for ddl in outlook.state.ddl.range(next.position..).map(|(_, ddl)| ddl) {
        let is_wanted = |def: &&std::sync::Arc<TableDef>| {
            !routes(outlook.config, &def.name).is_empty() && outlook.config.ddl.selects(ddl.kind(), &def.name)
        };
        let Some(def) = ddl.after.as_ref().filter(is_wanted).filter(|_| !ddl.only_informs) else { continue };
        for sql in target.database().prepare_types_sql(def).await? {
            target.database().execute(sql.clone()).await.map_err(|error| refusal(error, ddl, &sql))?;
        }
    }
    Ok(())
}

fn refusal(mut error: Error, ddl: &Ddl, sql: &str) -> Error {
    error.message += &format!("\nstatement: {sql:.2000}");
    if !error.is_retryable() {
        error.remedy.get_or_insert_with(|| "see to the cause, or make the change yourself, and start again; what the target already has is passed over".into());
    }
    error.context(format_args!("cannot {ddl}, at position {}", ddl.position))
}

pub async fn apply(ddl: &Ddl, outlook: &Outlook<'_>, context: &Context<'_>, writer: &mut Writer) -> Result<()> {
    let Context { store, service, surroundings, .. } = *context;
    let named = |error: Error| error.context(format_args!("cannot {ddl}, at position {}", ddl.position));
    let plan = Planner { outlook, surroundings, ddl }.plan().map_err(named)?;
    writer.hold_for(ddl.position.csn).await?;
    let (mut head, epoch) = (outlook.head.clone(), outlook.head.epoch + 1);
    head.ddl_step = if outlook.begun_ddl().is_some() { head.ddl_step } else { 0 };
    (head.state, head.detail) = (TableState::Altering, Some(format!("{} {:.2000}", ddl.position, ddl.to_string())));
    let owned = |row: &Checkpoint| Checkpoint { epoch, owner: service.instance(), ..row.clone() };
    // A table that is emptied must be known for that, whatever happens next.
    let marked = |row: &Checkpoint| match plan
        .rows
        .iter()
        .find(|new| new.source_table == row.source_table && new.target_table == row.target_table)
    {
        Some(new) => Checkpoint { state: new.state, loaded_csn: new.loaded_csn, load: new.load.clone(), ..owned(row) },
        None => owned(row),
    };
    head = owned(&head);
    let mut intent: Vec<_> = outlook.rows.iter().map(marked).chain([head.clone()]).collect();
    store.replace(&mut *writer.target, &outlook.stored, &intent, writer.held.is_none()).await?;
    let has_other_rows = |name: &TableName| outlook.rows.iter().any(|row| row.target_table == name.to_string());
    for (number, step) in plan.steps.iter().enumerate().skip(head.ddl_step) {
        let statements = statements(step, ddl, has_other_rows, &mut *writer.target).await.map_err(named)?;
        if !statements.is_empty() && number > head.ddl_step {
            let (next, database) = (Checkpoint { ddl_step: number, ..head.clone() }, writer.target.database());
            let sql = store.swap_sql(database, &head, &next);
            compare_and_set(database, sql, 1).await?;
            head = next;
        }
        for sql in &statements {
            // A capture on the target must not take the emptying of a table for the application's work.
            let marked = match (sql.starts_with("DELETE"), writer.mark_sql(None), writer.held) {
                (true, mark, None) => format!("{}{mark}{sql}; COMMIT", writer.target.begin_sql()),
                (true, mark, Some(_)) => mark + sql,
                (false, ..) => sql.clone(),
            };
            writer.target.database().execute(marked).await.map_err(|error| refusal(error, ddl, sql))?;
            failpoint::reach(failpoint::SINK_DDL_DONE);
        }
    }
    intent.last_mut().into_iter().for_each(|last| last.ddl_step = head.ddl_step);
    (head.state, head.detail, head.ddl_step) = (TableState::Following, None, 0);
    let passing = |row: &Checkpoint| match row.is_mapped && outlook.passed(row) >= ddl.follows {
        true => Checkpoint {
            reached: row.reached.max(ddl.position),
            complete_csn: row.complete_csn.max(ddl.position.csn - 1),
            ..owned(row)
        },
        false => owned(row),
    };
    let done: Vec<_> = plan.rows.iter().chain([&head]).map(passing).collect();
    store.replace(&mut *writer.target, &intent, &done, writer.held.is_none()).await?;
    plan.warnings.iter().for_each(|warning| service.warn(warning));
    service.info(format_args!(
        "{} DDL at {}: {ddl}",
        if plan.steps.is_empty() { "passed" } else { "applied" },
        ddl.position
    ));
    Ok(())
}
