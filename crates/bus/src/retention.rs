//! Deletes the records that are old enough, and that every reader has passed.
//!
//! **Invariant:** a stream is cut only where a source transaction ends, and the state says where before anything is
//! deleted. A crash between the two leaves records that the next round deletes. A sink is believed only by what it has
//! itself written to the state, from its checkpoints, since a consumer group's offsets expire and can be moved.

use crate::json::to_json;
use crate::state::{TRIMMED_KEY, Trimmed};
use crate::store::Isolation;
use crate::{Cursor, SinkRecord, State, Stream, unreadable};
use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::time::Duration;
use strait_runtime::process::{blocking, now_ms};
use strait_runtime::{Result, failpoint};
use strait_schemas::codec::{self, CommitDecoder};
use tokio::runtime::Handle;

pub struct Retention {
    stream: Stream,
    keep: Duration,
    /// KEEPFOR.
    groups: Vec<String>,
    /// By topic, the offset before which this process has deleted all.
    deleted: BTreeMap<String, i64>,
}

/// What holds records that are old enough to go.
#[derive(Default)]
pub struct Trim {
    pub sinks: Vec<String>,
    /// Whether they are further behind than a reader that is running would be.
    pub is_held_for_long: bool,
    /// KEEPFOR's groups that have no offset in the stream, and so hold all of it.
    pub unknown_groups: Vec<String>,
}

/// Blocks. Moves `trimmed` on, up to the offset `limit`. If that is what stopped it, and not the records' age,
/// it says when the record there was written.
fn advance(stream: &Stream, trimmed: &mut Trimmed, limit: i64, oldest_kept_ms: i64) -> Result<Option<i64>> {
    let topic = stream.commits_topic();
    let runtime = Handle::current();
    let mut decoders = HashMap::new();
    let mut open = BTreeMap::new();
    let mut held = None;
    let start = trimmed.start.offset.max(stream.store().offsets(&topic)?.start);
    stream.store().scan(&topic, Some(start), Isolation::Committed, &mut |message| {
        let offset = message.offset;
        let value = message.value.unwrap_or_default();
        let old = message.written_ms.filter(|written| *written < oldest_kept_ms);
        if old.is_none() || offset >= limit {
            held = old;
            return Ok(false);
        }
        let unreadable = |error| unreadable(format_args!("offset {offset} of {topic}"), &error);
        let id = codec::schema_id(value).map_err(unreadable)?;
        if let Entry::Vacant(entry) = decoders.entry(id) {
            let schema = runtime.block_on(stream.registry().schema(id))?;
            entry.insert(CommitDecoder::new(&schema).map_err(unreadable)?);
        }
        let record = decoders[&id].decode(value).map_err(unreadable)?;
        open.extend(record.tables.into_iter().map(|events| (events.topic, events.last_offset + 1)));
        if record.boundary {
            trimmed.topics.append(&mut open);
            trimmed.start = Cursor { offset: offset + 1, position: record.last };
            trimmed.csn = record.complete.csn;
        }
        Ok(true)
    })?;
    Ok(held)
}

impl Retention {
    pub fn new(stream: &Stream, keep: Duration, groups: &[String]) -> Self {
        Self { stream: stream.clone(), keep, groups: groups.into(), deleted: BTreeMap::new() }
    }

    /// One round. Only the stream's capture may run it.
    pub async fn trim(&mut self, state: &State) -> Result<Trim> {
        let Some(end) = state.end().filter(|_| state.complete().is_some()) else { return Ok(Trim::default()) };
        let limit = state.sinks.values().map(|sink| sink.needs_from).fold(end.offset, i64::min);
        let stream = self.stream.clone();
        let groups = self.groups.clone();
        let mut trimmed = state.trimmed.clone();
        let oldest_kept_ms = now_ms().saturating_sub(self.keep.as_millis().try_into().unwrap_or(i64::MAX));
        let topics: Vec<_> =
            state.tables.values().map(|table| table.topic.clone()).chain([stream.commits_topic()]).collect();
        let (offsets, unknown_groups, held, trimmed) = blocking(move || {
            let mut offsets = Vec::new();
            let mut unknown = Vec::new();
            for group in groups {
                let found = stream.store().group_offsets(&group, &topics)?;
                unknown.extend(found.is_empty().then_some(group));
                offsets.push(found);
            }
            let held = if unknown.is_empty() { advance(&stream, &mut trimmed, limit, oldest_kept_ms)? } else { None };
            Ok((offsets, unknown, held, trimmed))
        })
        .await?;
        let holders = state.sinks.values().filter(|sink| held.is_some() && sink.needs_from == limit);
        let is_held_for_long =
            held.is_some_and(|written| now_ms() - written > 20 * SinkRecord::INTERVAL.as_millis() as i64);
        let trim = Trim { sinks: holders.map(|sink| sink.name.clone()).collect(), is_held_for_long, unknown_groups };
        if trimmed != state.trimmed {
            self.stream.put(TRIMMED_KEY, Some(&to_json(&trimmed)?)).await?;
            failpoint::reach(failpoint::CAPTURE_TRIM_NOTED);
        }
        let mut due = trimmed.topics;
        due.insert(self.stream.commits_topic(), trimmed.start.offset);
        due.retain(|topic, offset| {
            *offset =
                offsets.iter().filter_map(|group| group.get(topic)).map(|found| found.offset).fold(*offset, i64::min);
            trim.unknown_groups.is_empty() && *offset > self.deleted.get(topic).copied().unwrap_or(0)
        });
        self.stream.store().trim(&due).await?;
        self.deleted.extend(due);
        Ok(trim)
    }
}
