//! Publishes a stream.
//!
//! **Invariant:** a commit record is sent only after every row that it announces is settled, and the last committed
//! record of the commits topic is the one truth on what is published and where the source resumes.
//!
//! One transaction of the store holds a batch's rows, its commit record and the state. A crash before it commits leaves
//! nothing that a reader takes. A crash after it leaves a source that has not been told, so it sends those changes
//! again and they are dropped by position.
//!
//! A store may tear a transaction all the same (KAFKA-17754). That leaves rows that no record announces, which readers
//! drop as repeats, or a state that is ahead of the commits topic. So the state is only a hint of where to look, and
//! after any error the writer is replaced and reads back what it published.

use crate::json::to_json;
use crate::state::{List, PROGRESS_KEY, ProgressRecord, UNCOVERED_KEY, ddl_key, omissions_key, table_key};
use crate::store::{Isolation, Producer, Receipts, gap};
use crate::tallies::Tallies;
use crate::{Cursor, Omission, State, Stream, TableRecord, Uncovered, unreadable};
use foldhash::HashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;
use strait_runtime::process::blocking;
use strait_runtime::trace::BatchSpan;
use strait_runtime::{Error, Result, Tally, failpoint};
use strait_schemas::codec::{self, CommitDecoder};
use strait_schemas::{
    Change, CommitRecord, Csn, Ddl, FORMAT, Op, Position, Progress, Reload, ReloadStage, RestartPoint, TableEvents,
    TableId, Truncation,
};

const START_ANEW: &str = "run `strait drop` on the stream's groups and load again";

/// A restart point that the store has committed. Only a writer can make one, so a source cannot be told too early.
pub struct Durable(RestartPoint);

impl Durable {
    pub fn restart_point(&self) -> &RestartPoint {
        &self.0
    }
}

/// Shared with the thread on which a commit blocks.
type SharedProducer = Arc<Mutex<Box<dyn Producer>>>;

fn locked(producer: &SharedProducer) -> MutexGuard<'_, Box<dyn Producer>> {
    producer.lock().unwrap_or_else(PoisonError::into_inner)
}

fn offsets_in(receipts: &Receipts, topic: &str) -> Result<(i64, i64)> {
    let lost = || Error::internal(format_args!("{topic} gave no offset for a record that it took"));
    receipts.get(topic).map(|offsets| (*offsets.start(), *offsets.end())).ok_or_else(lost)
}

#[derive(Default)]
struct Batch {
    opened: Option<SystemTime>,
    range: Option<(Position, Position)>,
    tables: Vec<TableEvents>,
    /// For each of those.
    tallies: Vec<Tally>,
    slots: HashMap<TableId, usize>,
    truncates: Vec<Truncation>,
    ddl: Vec<Ddl>,
    reloads: Vec<Reload>,
    /// By their keys in the state topic.
    state_records: BTreeMap<String, Vec<u8>>,
    events: usize,
    bytes: usize,
}

pub struct Writer {
    stream: Stream,
    producer: SharedProducer,
    owner: String,
    key_schema: u32,
    commit_schema: u32,
    /// The last commit record, without its lists. None on a stream that has none.
    last: Option<CommitRecord>,
    scan_from: i64,
    began_csn: Option<Csn>,
    /// Of the stream's whole life. It is stored with each batch.
    pub skipped: u64,
    /// See [`ProgressRecord::selection`].
    pub selection: Option<String>,
    tallies: Tallies,
    batch: Batch,
    key: Vec<u8>,
}

impl Writer {
    /// Fences every earlier writer, and only then reads what they left.
    pub async fn open(stream: &Stream, owner: String) -> Result<(Self, State)> {
        let bus = stream.bus().clone();
        let name = stream.bus().names().transactional_id(stream.name());
        let producer = Arc::new(Mutex::new(blocking(move || bus.store().take_over(&name)).await?));
        let state = stream.state().await?;
        check_topics(stream, &state).await?;
        stream.registry().forget().await;
        let ids = stream.register(&stream.commit_subjects()).await?;
        let (scan_from, last) = read_back(stream, state.progress.clone()).await?;
        let stream = stream.clone();
        let key_schema = ids[0];
        let commit_schema = ids[1];
        Ok((
            Self {
                stream,
                producer,
                owner,
                key_schema,
                commit_schema,
                last,
                scan_from,
                began_csn: state.progress.as_ref().map(|progress| progress.began_csn),
                skipped: state.progress.as_ref().map_or(0, |progress| progress.skipped),
                selection: state.progress.as_ref().and_then(|progress| progress.selection.clone()),
                tallies: Tallies::of(&state),
                batch: Batch::default(),
                key: vec![],
            },
            state,
        ))
    }

    /// The last commit record. None on a stream that has none.
    pub fn published(&self) -> Option<&CommitRecord> {
        self.last.as_ref()
    }

    /// Where the batch that is being built begins.
    pub fn cursor(&self) -> Cursor {
        Cursor { offset: self.scan_from, position: self.last.as_ref().map_or(Position::START, |last| last.last) }
    }

    /// The events and bytes of the batch that is being built.
    pub fn pending(&self) -> (usize, usize) {
        (self.batch.events + self.batch.state_records.len(), self.batch.bytes)
    }

    fn advance(&mut self, position: Position) -> Result<()> {
        let (first, last) = self.batch.range.unwrap_or((position, self.cursor().position));
        if position <= last {
            return Err(Error::internal(format_args!("position {position} does not follow {last}")));
        }
        self.batch.range = Some((first, position));
        self.batch.events += 1;
        self.batch.opened.get_or_insert_with(SystemTime::now);
        Ok(())
    }

    /// `value` is the encoded change, and `key_schema` the id registered for the topic's keys.
    pub fn add_row(&mut self, table: &TableRecord, key_schema: u32, change: &Change, value: &[u8]) -> Result<()> {
        let position = change.position;
        self.advance(position)?;
        let Batch { tables, tallies, slots, bytes, .. } = &mut self.batch;
        let slot = *slots.entry(table.def.id).or_insert_with(|| {
            let topic = table.topic.clone();
            let table = table.def.id;
            tables.push(TableEvents { table, topic, count: 0, last: position, first_offset: 0, last_offset: 0 });
            tallies.push(Tally::default());
            tables.len() - 1
        });
        let Tally { total, loaded_rows, .. } = &mut tallies[slot];
        *match change.op {
            Op::Insert { .. } => &mut total.inserts,
            Op::Update { .. } => &mut total.updates,
            Op::Delete { .. } => &mut total.deletes,
            Op::Read { .. } => loaded_rows,
        } += 1;
        tables[slot].count += 1;
        tables[slot].last = position;
        *bytes += value.len();
        self.key.clear();
        codec::encode_key(&mut self.key, key_schema, position);
        locked(&self.producer).send(&table.topic, &self.key, value, None)
    }

    pub fn add_truncate(&mut self, truncation: Truncation) -> Result<()> {
        self.advance(truncation.position)?;
        let table = truncation.table;
        self.batch.truncates.push(truncation);
        let mut one = Tally::default();
        one.total.truncates = 1;
        self.tallies.add(table, &one);
        Ok(())
    }

    pub fn add_ddl(&mut self, ddl: Ddl) -> Result<()> {
        self.advance(ddl.position)?;
        let json = to_json(&ddl)?;
        self.batch.bytes += json.len();
        self.batch.state_records.insert(ddl_key(ddl.position), json);
        self.batch.ddl.push(ddl);
        Ok(())
    }

    pub fn add_reload(&mut self, table: &TableRecord, csn: Csn, stage: ReloadStage) {
        self.batch.reloads.push(Reload { table: table.def.id, topic: table.topic.clone(), csn, stage });
    }

    /// Sinks read the state again before they apply the batch that holds this.
    pub fn put_table(&mut self, record: &TableRecord) -> Result<()> {
        self.batch.state_records.insert(table_key(record.def.id), to_json(record)?);
        Ok(())
    }

    /// Replaces the list. It is stored with the batch, so whoever sees the stream's progress sees this too.
    pub fn put_uncovered(&mut self, tables: &[Uncovered]) -> Result<()> {
        self.batch.state_records.insert(UNCOVERED_KEY.into(), to_json(&List { items: tables })?);
        Ok(())
    }

    /// Replaces the table's list. Sinks read the state again before they apply the batch that holds this.
    pub fn put_omissions(&mut self, table: TableId, omissions: &[Omission]) -> Result<()> {
        self.batch.state_records.insert(omissions_key(table), to_json(&List { items: omissions })?);
        Ok(())
    }

    /// Publishes the batch. With nothing in it, that is a heartbeat. After an error, drop the writer.
    /// `open` is the id of the source transaction that goes on in the next batch, if one does.
    pub async fn commit(&mut self, complete: &Progress, open: Option<&str>) -> Result<Durable> {
        let batch = std::mem::take(&mut self.batch);
        let previous = self.cursor().position;
        let (first, last) = batch.range.unwrap_or((previous, previous));
        let catalog_version = self.last.as_ref().map_or(0, |last| last.catalog_version);
        let summary = CommitRecord {
            format: FORMAT,
            previous,
            first,
            last,
            boundary: open.is_none(),
            open_transaction: open.unwrap_or_default().into(),
            complete: complete.clone(),
            catalog_version: catalog_version + i64::from(!batch.state_records.is_empty()),
            ..CommitRecord::default()
        };
        batch.tables.iter().zip(&batch.tallies).for_each(|(events, more)| self.tallies.add(events.table, more));
        let (tallies, tally_records) = self.tallies.for_batch()?;
        let span = batch.opened.map(|began| BatchSpan::publish(self.stream.name(), batch.events as i64, began));
        let parent = span.as_ref().and_then(BatchSpan::header);
        let progress = ProgressRecord {
            owner: self.owner.clone(),
            scan_from: self.scan_from,
            commit: summary.clone(),
            began_csn: *self.began_csn.get_or_insert(complete.csn),
            skipped: self.skipped,
            tallies,
            selection: self.selection.clone(),
        };
        let producer = self.producer.clone();
        let commits = self.stream.commits_topic();
        let state = self.stream.state_topic();
        let key_schema = self.key_schema;
        let commit_schema = self.commit_schema;
        self.scan_from = blocking(move || {
            let mut producer = locked(&producer);
            let receipts = producer.settle()?;
            let mut record = CommitRecord {
                tables: batch.tables,
                truncates: batch.truncates,
                ddl: batch.ddl,
                reloads: batch.reloads,
                ..progress.commit.clone()
            };
            for events in &mut record.tables {
                (events.first_offset, events.last_offset) = offsets_in(&receipts, &events.topic)?;
            }
            for (key, value) in &batch.state_records {
                producer.send(&state, key.as_bytes(), value, None)?;
            }
            producer.settle()?;
            let mut key = Vec::new();
            let mut value = Vec::new();
            codec::encode_key(&mut key, key_schema, last);
            codec::encode_commit(&mut value, commit_schema, &record);
            producer.send(&commits, &key, &value, parent.as_deref())?;
            for (key, value) in &tally_records {
                producer.send(&state, key.as_bytes(), value, None)?;
            }
            producer.send(&state, PROGRESS_KEY.as_bytes(), &to_json(&progress)?, None)?;
            let (offset, _) = offsets_in(&producer.settle()?, &commits)?;
            let reach = |point| (batch.events > 0).then(|| failpoint::reach(point));
            reach(failpoint::CAPTURE_BEFORE_COMMIT);
            producer.commit()?;
            reach(failpoint::CAPTURE_AFTER_COMMIT);
            Ok(offset.max(progress.scan_from))
        })
        .await?;
        span.into_iter().for_each(|span| span.commit(complete.csn));
        self.last = Some(summary);
        Ok(Durable(complete.restart.clone()))
    }
}

/// A write to a deleted topic only times out, as in an outage, and would be tried again for ever.
async fn check_topics(stream: &Stream, state: &State) -> Result<()> {
    let listed = BTreeSet::from_iter(stream.store().topics().await?);
    let captured = state.tables.values().filter(|table| table.left.is_none()).map(|table| table.topic.clone());
    for topic in captured.chain([stream.commits_topic()]).filter(|topic| !listed.contains(topic)) {
        let bus = stream.bus().clone();
        let deleted = gap(format!("topic {topic} has been deleted")).remedy(START_ANEW);
        // The list also lacks a topic that this login may not see, and that is another error.
        if !blocking(move || bus.store().has_topic(&topic)).await? {
            return Err(deleted);
        }
    }
    Ok(())
}

/// The last commit record and its offset. The state's copy counts only where retention has taken the original.
async fn read_back(stream: &Stream, hint: Option<ProgressRecord>) -> Result<(i64, Option<CommitRecord>)> {
    let bus = stream.bus().clone();
    let topic = stream.commits_topic();
    let hinted = hint.as_ref().map(|hint| hint.scan_from);
    let (start, found) = blocking(move || {
        let Range { start: low, end: high } = bus.store().offsets(&topic)?;
        if hinted.is_some_and(|offset| offset > high) {
            let message =
                format!("{topic} ends at offset {high}, before what was published: it was emptied or made anew");
            return Err(gap(message).remedy(START_ANEW));
        }
        let start = hinted.unwrap_or(low).max(low);
        let mut found = None;
        bus.store().scan(&topic, Some(start), Isolation::Committed, &mut |record| {
            found = Some((record.offset, record.value.unwrap_or_default().to_vec()));
            Ok(true)
        })?;
        Ok((start, found))
    })
    .await?;
    let Some((offset, value)) = found else {
        return Ok((start, hint.filter(|hint| hint.scan_from < start).map(|hint| hint.commit)));
    };
    let unreadable = |error| unreadable(format_args!("offset {offset} of {}", stream.commits_topic()), &error);
    codec::check_format(&value).map_err(unreadable)?;
    let schema = stream.registry().schema(codec::schema_id(&value).map_err(unreadable)?).await?;
    let record = CommitDecoder::new(&schema).and_then(|decoder| decoder.decode(&value)).map_err(unreadable)?;
    Ok((offset, Some(CommitRecord { tables: vec![], truncates: vec![], ddl: vec![], reloads: vec![], ..record })))
}
