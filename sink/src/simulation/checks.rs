//! The promises, as statements about what the target has committed.

use super::Scene;
use super::source::{Table, number};
use crate::model::{Checkpoint, TableState};
use std::collections::{BTreeMap, BTreeSet};
use strait_schemas::{Csn, Position, Row, TableId, TableName};

/// A table's columns and rows, whatever their order.
#[derive(Debug, Default, PartialEq)]
struct Content<'a> {
    columns: Vec<&'a str>,
    rows: Vec<Vec<Option<i64>>>,
}

fn content(table: &Table) -> Content<'_> {
    let columns: BTreeMap<_, _> =
        table.def.columns.iter().enumerate().map(|(at, column)| (&*column.name, at)).collect();
    let values = |row: &Row| columns.values().map(|at| number(&row[*at])).collect();
    let mut rows: Vec<_> = table.rows.iter().map(values).collect();
    rows.sort();
    Content { columns: columns.into_keys().collect(), rows }
}

fn summary(row: &Checkpoint) -> String {
    let Checkpoint { source_table: TableId(id), target_table, state, owner, epoch, group, loaded_csn, .. } = row;
    let passed = row.passed();
    format!(
        "{id} to {target_table:?}, group {group}, of {owner} since epoch {epoch}: {state:?} at {passed}, loaded at {loaded_csn:?}"
    )
}

/// Fails unless a checkpoint's target table is as its source table was just after `position`.
fn compare(scene: &Scene, row: &Checkpoint, position: Position) -> Result<(), String> {
    let expected = scene.source.table_at(row.source_table, position).map(content).unwrap_or_default();
    let found = scene.target.data.tables.iter().find(|(name, _)| name.to_string() == row.target_table);
    let found = found.map(|(_, table)| content(table));
    // A table gets its checkpoint before it is created.
    if found.as_ref().map_or(expected.rows.is_empty(), |found| *found == expected) {
        return Ok(());
    }
    Err(format!("{}: at {position} it should be {expected:?}, and is {found:?}", summary(row)))
}

/// For a commit of `worker`, which has written rows to some tables.
pub fn check_commit(scene: &Scene, worker: &str, written: &BTreeSet<TableName>) -> Result<(), String> {
    let checkpoints = &scene.target.data.checkpoints;
    let rows = || checkpoints.tables().filter(|row| row.is_mapped);
    if *super::TRACES {
        println!("{worker} commits rows to {:?}", written.iter().map(|name| &name.table).collect::<Vec<_>>());
        checkpoints.iter().for_each(|row| println!("  {}", summary(row)));
    }
    if let Some(row) =
        rows().find(|row| row.owner != worker && written.iter().any(|name| name.to_string() == row.target_table))
    {
        return Err(format!("{worker} has written to {}, which belongs to {}", row.target_table, row.owner));
    }
    if checkpoints.head().is_some_and(|head| head.state == TableState::Altering) {
        return Ok(());
    }
    // Exactly once: each table holds just what its checkpoint says.
    rows().filter(|row| !row.awaits_load()).try_for_each(|row| compare(scene, row, row.applied_up_to()))?;
    // Commit order: together they show one moment of the source. A load and a parked table are the exceptions.
    let furthest = rows().map(Checkpoint::applied_up_to).max();
    if let Some(furthest) =
        furthest.filter(|_| scene.is_consistent && rows().all(|row| row.state == TableState::Following))
    {
        let is_whole = scene.target.has_transactional_ddl && furthest.seq > 0;
        let moment = if is_whole { Position::end_of(furthest.csn) } else { furthest };
        // Until the sink hears of rows that changed unlogged, their table can only stay where it was.
        let is_logged = |row: &&Checkpoint| {
            let marker = &scene.source.state.tables[&row.source_table].reload_marker;
            marker.as_ref().map(|marker| marker.csn) <= row.loaded_csn
        };
        rows()
            .filter(is_logged)
            .try_for_each(|row| compare(scene, row, moment))
            .map_err(|torn| format!("a transaction is torn: {torn}"))?;
    }
    Ok(())
}

/// Whether the target has all the source's tables, and follows each with all the commits up to `csn`.
pub fn has_caught_up(scene: &Scene, csn: Csn) -> Result<(), String> {
    let data = &scene.target.data;
    let is_behind = |row: &&Checkpoint| row.is_mapped && (row.state != TableState::Following || row.complete_csn < csn);
    if let Some(row) = data.checkpoints.iter().find(is_behind) {
        return Err(format!("{} is behind {csn}", summary(row)));
    }
    let expected: BTreeMap<_, _> =
        scene.source.tables().into_iter().map(|table| (&table.def.name, content(table))).collect();
    let found: BTreeMap<_, _> = data.tables.iter().map(|(name, table)| (name, content(table))).collect();
    if found == expected { Ok(()) } else { Err(format!("the target should be {expected:?}, and is {found:?}")) }
}
