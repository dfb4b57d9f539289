//! How a worker becomes the one that leads: the sink's lock on the target, and a new epoch in its checkpoints.

use crate::checkpoint::{Checkpoint, TableState};
use crate::load::Manifest;
use crate::outlook::Outlook;
use crate::target::Target;
use crate::wiring::Wire;
use std::time::Duration;
use strait_bus::Stream;
use strait_databases::site;
use strait_runtime::{Code, Error, Result, Service};
use strait_schemas::{Csn, Position};

/// Tries every tenth of a second.
pub async fn await_lock(target: &mut dyn Target, lock: &str, tries: u32) -> Result<bool> {
    for _ in 0..tries {
        if target.try_lock(lock).await? {
            return Ok(true);
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    Ok(false)
}

/// A frozen predecessor would hold its transaction's locks for ever, and no idle timeout ends it.
pub async fn take_over(target: &mut dyn Target, lock: &str) -> Result<()> {
    for _ in 0..100 {
        target.end_lock_holder(lock).await?;
        if await_lock(target, lock, 3).await? {
            return Ok(());
        }
    }
    Err(Error::new(Code::Unavailable, "the target is still rolling back the previous process's transaction"))
}

/// The checkpoints as this process owns them: a new epoch, and a row for each table that has none. They pass over
/// the commits up to `after`, and those that the tables have got from `files`.
pub async fn claim(
    stream: &Stream,
    outlook: &Outlook<'_>,
    wires: &[Wire],
    (after, files): (Option<Csn>, Option<&Manifest>),
    service: &Service,
) -> Result<Vec<Checkpoint>> {
    let (Outlook { state, head, is_new, .. }, mut rows) = (outlook, outlook.rows.clone());
    rows.iter_mut().for_each(|row| (row.is_mapped, row.tie) = (false, 0));
    // What earlier sources put into a table went with it.
    rows.retain(|row| !wires.iter().any(|wire| !wire.has_table && wire.target_name.to_string() == row.target_table));
    let fresh_loads = wires.iter().filter(|wire| wire.checkpoint.is_none() && wire.needs_load);
    let mut ends = stream.end_offsets(fresh_loads.map(|wire| wire.record.topic.clone()).collect()).await?.into_iter();
    let hop = crate::paths::hop_of(state);
    // A load by itself is no path for changes.
    let origin = state.final_csn().is_none().then(|| site::first_of(&hop).to_owned());
    // Where the stream has lost records, a load can only go on from its end.
    let first = if *is_new { 0 } else { stream.first_offsets(vec![stream.commits_topic()]).await?[0] };
    let past_gap = |row: &Checkpoint| {
        state.end().filter(|_| row.cursor.offset < first && state.ddl_after(row.passed()).next().is_none())
    };
    for (wire, tie) in wires.iter().zip(crate::team::ties(wires)) {
        let (def, target_table) = (&wire.record.def, wire.target_name.to_string());
        let mut row = wire.checkpoint.clone().unwrap_or_else(|| {
            let (cursor, reached) = outlook.places.get(&def.id).copied().unwrap_or_default();
            let meets_ddl = state.ddl_after(reached).any(|ddl| ddl.table == def.id);
            let (cursor, reached) = match state.end() {
                // A load is taken after this, so it holds all that the stream does now.
                Some(end) if wire.needs_load && !meets_ddl => (end, end.position),
                _ if wire.needs_load || state.ddl.values().any(|ddl| ddl.table == def.id) => (cursor, reached),
                _ if after.is_some_and(|after| after >= state.trimmed.csn) => {
                    (state.kept(wire.record.since), Position::START)
                }
                _ => (wire.record.since, Position::START),
            };
            let table_offset = if wire.needs_load { ends.next().unwrap_or(0) } else { 0 };
            Checkpoint { table_offset, reached, ..Checkpoint::new(state, def.id, target_table.clone(), cursor) }
        });
        (row.is_mapped, row.source_name, row.tie, row.origin) = (true, def.name.to_string(), tie, origin.clone());
        if wire.needs_load && wire.checkpoint.as_ref().is_some_and(|row| !row.awaits_first_load()) {
            row.loaded_csn = Some(0);
        }
        row.complete_csn = row.complete_csn.max(after.unwrap_or(0));
        row.load.request = wire.request.as_ref().map_or(row.load.request, |request| request.number);
        if wire.needs_load {
            (row.state, row.detail, row.cursor) = (TableState::Loading, None, past_gap(&row).unwrap_or(row.cursor));
            row.load.is_asked |= wire.request.is_some() || !outlook.config.initial_load;
            row.load.owes_indexes |= wire.defers_indexes;
            let overwrites = wire.request.as_ref().is_some_and(|request| request.overwrites);
            if overwrites && wire.outlets.iter().any(|outlet| !outlet.table.is_shared) && wire.mirrors() {
                row.loaded_csn = Some(0);
            }
        } else if let Some(file) = files.and_then(|files| files.find(def.id, &target_table)).filter(|_| *is_new) {
            (row.state, row.loaded_csn, row.counters.loaded_rows) = (TableState::Loading, Some(file.csn), file.rows);
        } else if *is_new {
            // A new sink's tables are a copy as of that commit, so what changed unlogged before it is in them.
            row.loaded_csn = after;
        }
        rows.retain(|other| (other.source_table, &other.target_table) != (def.id, &target_table));
        rows.push(row);
    }
    let epoch = outlook.rows.iter().chain([head]).map(|row| row.epoch).max().unwrap_or(0) + 1;
    let cursor = past_gap(head).unwrap_or(head.cursor);
    // A DDL that was begun and is now passed over leaves no steps behind.
    let source_name = Checkpoint::place_text(stream);
    rows.push(Checkpoint {
        state: TableState::Following,
        detail: None,
        ddl_step: 0,
        cursor,
        source_name,
        ..head.clone()
    });
    rows.iter_mut().for_each(|row| (row.epoch, row.owner) = (epoch, service.instance()));
    Ok(rows)
}
