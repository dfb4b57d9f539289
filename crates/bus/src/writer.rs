//! Publishes a stream.
//!
//! **Invariant:** a commit record is sent only after the brokers have every row that it announces, and the last
//! committed record of the commits topic is the one truth on what is published and where the source resumes.
//!
//! One Kafka transaction holds a batch's rows, its commit record and the state. A crash before it commits leaves
//! an open transaction, which the next writer aborts by taking the same transactional id. A crash after it leaves
//! a source that has not been told, so it sends those changes again and they are dropped by position.
//!
//! A commit request that was delayed can end a later transaction early (KAFKA-17754). That leaves rows that no
//! record announces, which readers drop as repeats, or a state that is ahead of the commits topic. So the state is
//! only a hint of where to look, and after any error the writer is replaced and reads back what it published.

use crate::client::{Context, Detached, PATIENCE};
use crate::held::{Held, REQUEST_BYTES};
use crate::log::to_json;
use crate::state::{List, PROGRESS_KEY, ProgressRecord, UNCOVERED_KEY, ddl_key, omissions_key, table_key};
use crate::tallies::Tallies;
use crate::{Cursor, Kafka, MAX_EVENT_BYTES, Omission, State, Stream, TableRecord, Uncovered, unreadable};
use foldhash::HashMap;
use rdkafka::client::ClientContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as KafkaCode};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::{Message, Offset};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};
use strait_runtime::process::blocking;
use strait_runtime::trace::{self, BatchSpan};
use strait_runtime::{Error, Result, Tally, failpoint};
use strait_schemas::codec::{self, COMMIT_SCHEMA, CommitDecoder, KEY_SCHEMA};
use strait_schemas::{
    Change, CommitRecord, Csn, Ddl, FORMAT, Op, Position, Progress, RestartPoint, TableEvents, TableId, Truncation,
};

/// Each message is sent with the slot under which its offset is noted. Table slots follow these.
const STATE_SLOT: usize = 0;
const COMMIT_SLOT: usize = 1;
const FIRST_TABLE_SLOT: usize = 2;

/// A restart point that Kafka has committed. Only a writer can make one, so a source cannot be told too early.
pub struct Durable(RestartPoint);

impl Durable {
    pub fn restart_point(&self) -> &RestartPoint {
        &self.0
    }
}

#[derive(Default)]
struct Receipts {
    /// The first and last offset, by slot.
    offsets: HashMap<usize, (i64, i64)>,
    failure: Option<(String, usize, KafkaError)>,
}

struct WriterContext(Context, Mutex<Receipts>);

impl WriterContext {
    fn receipts(&self) -> MutexGuard<'_, Receipts> {
        self.1.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ClientContext for WriterContext {
    fn error(&self, error: KafkaError, reason: &str) {
        self.0.error(error, reason);
    }
}

impl ProducerContext for WriterContext {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, slot: usize) {
        let mut receipts = self.receipts();
        match result {
            Ok(message) => {
                let offset = message.offset();
                let range = receipts.offsets.entry(slot).or_insert((offset, offset));
                *range = (range.0.min(offset), range.1.max(offset));
            }
            Err((error, message)) => {
                receipts
                    .failure
                    .get_or_insert_with(|| (message.topic().to_owned(), message.payload_len(), error.clone()));
            }
        }
    }
}

/// The producer, with the calls that block.
struct Link {
    kafka: Kafka,
    producer: Detached<BaseProducer<WriterContext>>,
}

impl Link {
    fn send(&self, topic: &str, key: &[u8], value: &[u8], slot: usize) -> Result<()> {
        self.send_traced(topic, (key, value), slot, None)
    }

    fn send_traced(&self, topic: &str, (key, value): (&[u8], &[u8]), slot: usize, parent: Option<&str>) -> Result<()> {
        let mut record = BaseRecord::with_opaque_to(topic, slot).partition(0).key(key).payload(value);
        record.headers =
            parent.map(|parent| OwnedHeaders::new().insert(Header { key: trace::HEADER, value: Some(parent) }));
        self.producer.send(record).map_err(|(error, _)| {
            // After one message fails, the rest are refused for that reason alone.
            self.await_receipts(PATIENCE).err().unwrap_or_else(|| self.write_error(topic, value.len(), &error))
        })
    }

    fn write_error(&self, topic: &str, bytes: usize, error: &KafkaError) -> Error {
        match error.rdkafka_error_code() {
            Some(KafkaCode::MessageSizeTooLarge) => {
                self.kafka.error(format_args!("cannot write {bytes} bytes to {topic}"), error)
            }
            _ => self.kafka.error(format_args!("cannot write to {topic}"), error),
        }
    }

    /// The client's own flush waits in steps of 100 ms.
    fn await_receipts(&self, patience: Duration) -> Result<HashMap<usize, (i64, i64)>> {
        let started = Instant::now();
        loop {
            let waiting = self.producer.in_flight_count();
            self.producer.poll(Duration::ZERO);
            let left = self.producer.in_flight_count();
            let mut receipts = self.producer.context().receipts();
            if let Some((topic, bytes, error)) = &receipts.failure {
                return Err(self.write_error(topic, *bytes, error));
            }
            if left == 0 {
                return Ok(std::mem::take(&mut receipts.offsets));
            }
            drop(receipts);
            if started.elapsed() > patience {
                return Err(self.kafka.error("cannot publish", &KafkaError::Flush(KafkaCode::OperationTimedOut)));
            }
            if left == waiting {
                std::thread::sleep(
                    (started.elapsed() / 8).clamp(Duration::from_micros(500), Duration::from_millis(20)),
                );
            }
        }
    }
}

#[derive(Default)]
struct Batch {
    opened: Option<SystemTime>,
    range: Option<(Position, Position)>,
    tables: Vec<TableEvents>,
    /// For each of those.
    tallies: Vec<Tally>,
    held: Vec<Held>,
    slots: HashMap<TableId, usize>,
    truncates: Vec<Truncation>,
    ddl: Vec<Ddl>,
    /// By their keys in the state topic.
    state_records: BTreeMap<String, Vec<u8>>,
    events: usize,
    bytes: usize,
}

pub struct Writer {
    stream: Stream,
    link: Arc<Link>,
    owner: String,
    key_schema: u32,
    commit_schema: u32,
    /// The last commit record, without its lists. None on a stream that has none.
    last: Option<CommitRecord>,
    scan_from: i64,
    began_csn: Option<Csn>,
    /// Of the stream's whole life. It is stored with each batch.
    pub skipped: u64,
    tallies: Tallies,
    batch: Batch,
    key: Vec<u8>,
}

impl Writer {
    /// Fences every earlier writer, and only then reads what they left.
    pub async fn open(stream: &Stream, owner: String) -> Result<(Self, State)> {
        let (kafka, commits) = (stream.kafka().clone(), stream.commits_topic());
        let subjects =
            [(format!("{commits}-key"), KEY_SCHEMA.into()), (format!("{commits}-value"), COMMIT_SCHEMA.into())];
        let ids = stream.registry().register(&subjects).await?;
        let (id, largest) = (kafka.names().transactional_id(stream.name()), (MAX_EVENT_BYTES + 4096).to_string());
        let request_bytes = REQUEST_BYTES.to_string();
        let settings = [
            ("transactional.id", &*id),
            ("compression.type", "zstd"),
            ("compression.level", "1"),
            ("linger.ms", "2"),
            ("batch.size", &*request_bytes),
            ("message.max.bytes", &*largest),
            ("queue.buffering.max.messages", "1000000"),
        ];
        let producer = Detached::new(kafka.client(&settings, WriterContext(kafka.context(), Mutex::default()))?);
        let link = Arc::new(Link { kafka, producer });
        let fencing = link.clone();
        blocking(move || {
            let started = fencing.producer.init_transactions(PATIENCE * 5);
            started.map_err(|error| fencing.kafka.error(format_args!("cannot start transactions as {id}"), &error))
        })
        .await?;
        let state = stream.state().await?;
        let (scan_from, last) = read_back(stream, state.progress.clone()).await?;
        let (stream, key_schema, commit_schema) = (stream.clone(), ids[0], ids[1]);
        Ok((
            Self {
                stream,
                link,
                owner,
                key_schema,
                commit_schema,
                last,
                scan_from,
                began_csn: state.progress.as_ref().map(|progress| progress.began_csn),
                skipped: state.progress.as_ref().map_or(0, |progress| progress.skipped),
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

    fn begin(&mut self) -> Result<()> {
        if self.batch.opened.is_none() {
            self.batch.opened = Some(SystemTime::now());
            self.link.producer.begin_transaction().map_err(|error| self.link.kafka.error("cannot publish", &error))?;
        }
        Ok(())
    }

    fn advance(&mut self, position: Position) -> Result<()> {
        let (first, last) = self.batch.range.unwrap_or((position, self.cursor().position));
        if position <= last {
            return Err(Error::internal(format_args!("position {position} does not follow {last}")));
        }
        self.batch.range = Some((first, position));
        self.batch.events += 1;
        Ok(())
    }

    /// `value` is the encoded change, and `key_schema` the id registered for the topic's keys.
    pub fn add_row(&mut self, table: &TableRecord, key_schema: u32, change: &Change, value: &[u8]) -> Result<()> {
        let position = change.position;
        self.begin()?;
        self.advance(position)?;
        let Batch { tables, tallies, held, slots, bytes, .. } = &mut self.batch;
        let slot = *slots.entry(table.def.id).or_insert_with(|| {
            let (table, topic) = (table.def.id, table.topic.clone());
            tables.push(TableEvents { table, topic, count: 0, last: position, first_offset: 0, last_offset: 0 });
            tallies.push(Tally::default());
            held.push(Held::default());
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
        held[slot].add(&self.key, value, |key, value| self.link.send(&table.topic, key, value, FIRST_TABLE_SLOT + slot))
    }

    pub fn add_truncate(&mut self, truncation: Truncation) -> Result<()> {
        self.advance(truncation.position)?;
        self.batch.truncates.push(truncation);
        let mut one = Tally::default();
        one.total.truncates = 1;
        self.tallies.add(truncation.table, &one);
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
        self.begin()?;
        let (batch, previous) = (std::mem::take(&mut self.batch), self.cursor().position);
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
        let traced = batch.opened.filter(|_| batch.events > 0);
        let span = traced.map(|began| BatchSpan::publish(self.stream.name(), batch.events as i64, began));
        let parent = span.as_ref().and_then(BatchSpan::header);
        let progress = ProgressRecord {
            owner: self.owner.clone(),
            scan_from: self.scan_from,
            commit: summary.clone(),
            began_csn: *self.began_csn.get_or_insert(complete.csn),
            skipped: self.skipped,
            tallies,
        };
        let (link, commits, state) = (self.link.clone(), self.stream.commits_topic(), self.stream.state_topic());
        let (key_schema, commit_schema) = (self.key_schema, self.commit_schema);
        self.scan_from = blocking(move || {
            let lost = || Error::internal("Kafka gave no offset for a record that it took");
            for (slot, (mut held, events)) in batch.held.into_iter().zip(&batch.tables).enumerate() {
                held.release(|key, value| link.send(&events.topic, key, value, FIRST_TABLE_SLOT + slot))?;
            }
            let a_second_a_megabyte = Duration::from_secs(batch.bytes as u64 >> 20);
            let offsets = link.await_receipts(PATIENCE * 2 + a_second_a_megabyte)?;
            let mut record = CommitRecord {
                tables: batch.tables,
                truncates: batch.truncates,
                ddl: batch.ddl,
                ..progress.commit.clone()
            };
            for (slot, events) in record.tables.iter_mut().enumerate() {
                (events.first_offset, events.last_offset) =
                    *offsets.get(&(FIRST_TABLE_SLOT + slot)).ok_or_else(lost)?;
                // A retry that the broker takes for a repeat may be answered with no offset.
                if events.last_offset - events.first_offset + 1 < events.count || events.first_offset < 0 {
                    return Err(link
                        .kafka
                        .error("cannot publish", &KafkaError::Flush(KafkaCode::DuplicateSequenceNumber)));
                }
            }
            for (key, value) in &batch.state_records {
                link.send(&state, key.as_bytes(), value, STATE_SLOT)?;
            }
            if !batch.state_records.is_empty() {
                link.await_receipts(PATIENCE * 2)?;
            }
            let (mut key, mut value) = (Vec::new(), Vec::new());
            codec::encode_key(&mut key, key_schema, last);
            codec::encode_commit(&mut value, commit_schema, &record);
            link.send_traced(&commits, (&key, &value), COMMIT_SLOT, parent.as_deref())?;
            for (key, value) in &tally_records {
                link.send(&state, key.as_bytes(), value, STATE_SLOT)?;
            }
            link.send(&state, PROGRESS_KEY.as_bytes(), &to_json(&progress)?, STATE_SLOT)?;
            let (offset, _) = *link.await_receipts(PATIENCE * 2)?.get(&COMMIT_SLOT).ok_or_else(lost)?;
            let reach = |point| (batch.events > 0).then(|| failpoint::reach(point));
            reach(failpoint::CAPTURE_BEFORE_COMMIT);
            link.producer
                .commit_transaction(PATIENCE * 2)
                .map_err(|error| link.kafka.error("cannot commit", &error))?;
            reach(failpoint::CAPTURE_AFTER_COMMIT);
            Ok(offset.max(progress.scan_from))
        })
        .await?;
        span.into_iter().for_each(|span| span.commit(complete.csn));
        self.last = Some(summary);
        Ok(Durable(complete.restart.clone()))
    }
}

/// The last commit record and its offset. The state's copy counts only where retention has taken the original.
async fn read_back(stream: &Stream, hint: Option<ProgressRecord>) -> Result<(i64, Option<CommitRecord>)> {
    let (kafka, topic, hinted) =
        (stream.kafka().clone(), stream.commits_topic(), hint.as_ref().map(|hint| hint.scan_from));
    let (start, found) = blocking(move || {
        let (low, high) = kafka.watermarks(&topic)?;
        if hinted.is_some_and(|offset| offset > high) {
            return Err(crate::reader::gap(format!("{topic} ends at offset {high}, before what was published"))
                .remedy(
                    "the topic was emptied or made anew; run `strait drop` on the stream's groups and load again",
                ));
        }
        let (start, mut found) = (hinted.unwrap_or(low).max(low), None);
        kafka.scan(&topic, Offset::Offset(start), |message| {
            found = Some((message.offset(), message.payload().unwrap_or_default().to_vec()));
            Ok(())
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
    Ok((offset, Some(CommitRecord { tables: vec![], truncates: vec![], ddl: vec![], ..record })))
}
