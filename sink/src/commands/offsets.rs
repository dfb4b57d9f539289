use crate::model::Checkpoints;
use std::collections::BTreeSet;
use strait_bus::{State, Stream};
use strait_params::SinkConfig;
use strait_runtime::Result;

/// Kafka's users reset a group's offsets to move its consumers. That does nothing here, and they must learn so.
pub async fn explain_moved(
    state: &State,
    rows: &Checkpoints,
    stream: &Stream,
    config: &SinkConfig,
) -> Result<Option<String>> {
    let topics: BTreeSet<_> =
        rows.iter().filter_map(|row| state.tables.get(&row.source_table)).map(|table| table.topic.clone()).collect();
    let moved =
        stream.moved_offsets(&config.name, topics.into_iter().chain([stream.commits_topic()]).collect()).await?;
    let reached = rows.iter().filter(|row| row.is_mapped).map(|row| row.complete_csn).min().unwrap_or(0);
    let end = state.complete().map_or(0, |complete| complete.csn) + 1;
    let Some(first) = moved.iter().min_by_key(|moved| moved.csn.unwrap_or(end)) else { return Ok(None) };
    let group = stream.bus().names().sink_group(&config.name);
    let handle = &config.handle;
    let csn = first.csn.unwrap_or(end);
    let back = if csn <= reached {
        format!("put the target back to that commit, run `strait drop {}`, and then ", handle.name)
    } else {
        String::new()
    };
    Ok(Some(format!(
        "consumer group {group} was moved to offset {} of {}. That has no effect, since the sink goes by its checkpoints. \
         To start there, {back}run: {}",
        first.offset,
        first.topic,
        handle.start_at(csn)
    )))
}
