//! What a sink says when the store is not as it left it: offsets that were moved, and records that were deleted.

use crate::checkpoint::Checkpoint;
use crate::follow::Context;
use crate::lane::Lane;
use std::collections::BTreeSet;
use strait_bus::State;
use strait_runtime::{Error, Result, shell_word};

/// Kafka's users reset a group's offsets to move its consumers. That does nothing here, and they must learn so.
pub async fn explain_moved(state: &State, rows: &[Checkpoint], context: &Context<'_>) -> Result<Option<String>> {
    let Context { stream, config, .. } = *context;
    let topics: BTreeSet<_> =
        rows.iter().filter_map(|row| state.tables.get(&row.source_table)).map(|table| table.topic.clone()).collect();
    let moved =
        stream.moved_offsets(&config.name, topics.into_iter().chain([stream.commits_topic()]).collect()).await?;
    let reached = rows.iter().filter(|row| row.is_mapped).map(|row| row.complete_csn).min().unwrap_or(0);
    let end = state.complete().map_or(0, |complete| complete.csn) + 1;
    let Some(first) = moved.iter().min_by_key(|moved| moved.csn.unwrap_or(end)) else { return Ok(None) };
    let (group, handle, csn) =
        (stream.bus().names().sink_group(&config.name), &config.handle, first.csn.unwrap_or(end));
    let back = if csn <= reached {
        format!("put the target back to that commit, run `strait drop {handle}`, and then ")
    } else {
        String::new()
    };
    Ok(Some(format!(
        "consumer group {group} was moved to offset {} of {}. That has no effect, since the sink goes by its checkpoints. \
         To start there, {back}run: strait sink {handle} --atcsn {csn}",
        first.offset, first.topic
    )))
}

/// Gives a gap in the stream the command that gets past it.
pub async fn name_lost_tables(mut error: Error, lanes: &[Lane], context: &Context<'_>) -> Error {
    let (Context { stream, config, .. }, handle) = (*context, &context.config.handle);
    let is_named = |topic: &str| error.message.split([' ', ':']).any(|word| word == topic);
    let mut tables = String::new();
    if !is_named(&stream.commits_topic()) {
        let firsts = stream
            .first_offsets(lanes.iter().map(|lane| lane.record.topic.clone()).collect())
            .await
            .unwrap_or_default();
        let is_lost = |(at, lane): &(usize, &Lane)| {
            is_named(&lane.record.topic) || firsts.get(*at).is_some_and(|first| *first > lane.checkpoint.table_offset)
        };
        let lost: BTreeSet<_> =
            lanes.iter().enumerate().filter(is_lost).map(|(_, lane)| &lane.record.def.name).collect();
        tables.extend(lost.into_iter().map(|name| format!(" {}", shell_word(name.pattern()))));
    }
    let which = if tables.is_empty() { " all its tables" } else { &tables };
    error.message +=
        &format!("\nrecords were deleted before {} came to them, so it lacks changes of{which}", config.name);
    error.remedy(format!("strait load {handle}{tables}\nand then start again: strait sink {handle}"))
}
