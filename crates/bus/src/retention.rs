//! Deletes the records that are old enough, and that every reader has passed.
//!
//! **Invariant:** a stream is cut only where a source transaction ends, and the state says where before anything is
//! deleted. A crash between the two leaves records that the next round deletes. A sink is believed only by what it has
//! itself written to the state, from its checkpoints, since a consumer group's offsets expire and can be moved.
//!
//! A dropped table and a DDL go once no commit record from before them is left. The table's topic goes before its record,
//! and that before its DDL, so a crash leaves what the next round needs to go on.

use crate::json::to_json;
use crate::state::{TRIMMED_KEY, Trimmed, ddl_key, omissions_key, table_key, tally_key};
use crate::store::Isolation;
use crate::{Cursor, SinkRecord, State, Stream, TableRecord, unreadable};
use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;
use strait_runtime::process::{blocking, now_ms};
use strait_runtime::{Result, failpoint};
use strait_schemas::Ddl;
use strait_schemas::codec::{self, CommitDecoder};
use tokio::runtime::Handle;

/// Keys of the state. On the local store the capture waits while they are written.
const REMOVED_AT_ONCE: usize = 1000;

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
        let (offsets, unknown_groups, held, mut trimmed) = blocking(move || {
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
        // A table that has come back after its topic was deleted has another topic.
        let existing = BTreeSet::from_iter(self.stream.store().topics().await?);
        trimmed.topics.retain(|topic, _| existing.contains(topic));
        if trimmed != state.trimmed {
            self.stream.put(TRIMMED_KEY, Some(&to_json(&trimmed)?)).await?;
            failpoint::reach(failpoint::CAPTURE_TRIM_NOTED);
        }
        if !trim.unknown_groups.is_empty() {
            return Ok(trim);
        }
        let mut due = trimmed.topics.clone();
        due.insert(self.stream.commits_topic(), trimmed.start.offset);
        let mut held_by_groups = BTreeSet::new();
        for (topic, offset) in &mut due {
            let read = offsets.iter().filter_map(|group| group.get(topic)).map(|found| found.offset).min();
            if let Some(read) = read.filter(|read| read < offset) {
                *offset = read;
                held_by_groups.insert(topic.clone());
            }
        }
        due.retain(|topic, offset| *offset > self.deleted.get(topic).copied().unwrap_or(0));
        self.stream.store().trim(&due).await?;
        self.deleted.extend(due);
        if !held_by_groups.contains(&self.stream.commits_topic()) {
            self.forget_passed(state, trimmed, &held_by_groups).await?;
        }
        Ok(trim)
    }

    /// Removes the dropped tables and the DDL that lie before the stream's start, but for those tables whose topics are `held`.
    async fn forget_passed(&mut self, state: &State, mut trimmed: Trimmed, held: &BTreeSet<String>) -> Result<()> {
        let mut passed: Vec<&Ddl> = state.ddl.range(..=trimmed.start.position).map(|(_, ddl)| &**ddl).collect();
        let latest: BTreeMap<_, _> = state.ddl.values().map(|ddl| (ddl.table, ddl)).collect();
        let is_dropped = |record: &&TableRecord| {
            let by_ddl = latest.get(&record.def.id).filter(|ddl| ddl.after.is_none()).map(|ddl| ddl.position.csn);
            record.left.is_some() && record.dropped_csn.or(by_ddl).is_some_and(|csn| csn <= trimmed.csn)
        };
        let (kept, gone): (Vec<_>, Vec<_>) =
            state.tables.values().filter(is_dropped).partition(|record| held.contains(&record.topic));
        // Without its DDL, the record of a dropped table would read as that of one that has only left.
        passed.retain(|ddl| kept.iter().all(|record| record.def.id != ddl.table));
        if let Some(last) = gone.last() {
            let topics: Vec<_> = gone.iter().map(|record| record.topic.clone()).collect();
            self.stream.store().delete(&topics).await?;
            for topic in &topics {
                trimmed.topics.remove(topic);
                self.deleted.remove(topic);
            }
            trimmed.last_table = trimmed.last_table.max(last.def.id.0);
            self.stream.put(TRIMMED_KEY, Some(&to_json(&trimmed)?)).await?;
        }
        let tables = gone.iter().flat_map(|record| [tally_key, omissions_key, table_key].map(|key| key(record.def.id)));
        let keys: Vec<_> = tables.chain(passed.iter().map(|ddl| ddl_key(ddl.position))).collect();
        for some in keys.chunks(REMOVED_AT_ONCE) {
            let removals = some.iter().map(|key| (key.clone(), None)).collect();
            self.stream.store().append(&self.stream.state_topic(), removals).await?;
        }
        Ok(())
    }
}
