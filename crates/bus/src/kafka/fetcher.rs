//! A reader's consumers. Each topic has its own small queue, so a table is fetched only as fast as it is merged.
//!
//! Every fetch names every topic that is awake, so a table that has gone quiet is paused. A consumer waits out one fetch
//! before it sends the next. So the commits, whose fetches are long, have one to themselves, and a table that wakes does
//! not wait for it.

use super::Kafka;
use super::client::{PATIENCE, passes};
use super::context::Context;
use super::groups::OWN_METADATA;
use crate::store::{FetchRequest, Fetched, Fetcher, gap};
use bytes::Bytes;
use foldhash::HashMap;
use rdkafka::Message;
use rdkafka::consumer::base_consumer::PartitionQueue;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as KafkaCode};
use rdkafka::message::Headers;
use rdkafka::{Offset, TopicPartitionList};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};
use strait_runtime::{Code, Error, Result, trace};

const POLL: Duration = Duration::from_millis(100);
const IDLE_POLL: Duration = Duration::from_millis(500);

const QUIET_TABLE: Duration = Duration::from_millis(90);
/// The client would look for a new topic's leader only at its next round, up to a second later. For many it is worth the wait.
const MOST_LOOKUPS: usize = 16;

enum Activity {
    /// The latest span has it.
    Wanted,
    QuietSince(Instant),
}

pub struct Consumers {
    kafka: Kafka,
    /// Declared before the consumers, which they must not outlive.
    queues: HashMap<String, PartitionQueue<Context>>,
    commits: Arc<BaseConsumer<Context>>,
    rows: Arc<BaseConsumer<Context>>,
    /// The tables' topics that are being fetched.
    awake: HashMap<String, Activity>,
    commits_topic: String,
    commits_offset: i64,
    /// Since when nothing has come.
    silent_since: Option<Instant>,
}

impl Consumers {
    pub fn open(kafka: &Kafka, request: &FetchRequest<'_>) -> Result<Self> {
        // The limits hold for each queue, so they shrink as the tables multiply. A fetch is counted compressed.
        let share =
            |all: usize, least: usize, most: usize| (all / request.tables.max(1)).clamp(least, most).to_string();
        let messages = share(40_000, 100, 20_000);
        let kilobytes = share(16_384, 16, 4096);
        let fetch = share(1 << 20, 4096, 65_536);
        let settings = [
            ("queued.min.messages", &*messages),
            ("queued.max.messages.kbytes", &*kilobytes),
            ("max.partition.fetch.bytes", &*fetch),
            ("fetch.max.bytes", "1048576"),
            ("fetch.wait.max.ms", "10"),
            // With every table paused it sends nothing, and a firewall may forget the connection.
            ("connections.max.idle.ms", "180000"),
        ];
        let rows = Arc::new(kafka.consumer(None, &settings)?);
        let settings = [
            ("queued.min.messages", "1000"),
            ("queued.max.messages.kbytes", "4096"),
            ("max.partition.fetch.bytes", "65536"),
            ("fetch.wait.max.ms", "500"),
        ];
        let commits = Arc::new(kafka.consumer(request.group, &settings)?);
        let mut consumers = Self {
            kafka: kafka.clone(),
            queues: HashMap::default(),
            commits,
            rows,
            awake: HashMap::default(),
            commits_topic: request.commits.into(),
            commits_offset: request.start,
            silent_since: None,
        };
        consumers.fetch(&consumers.commits.clone(), &[(request.commits, request.start)])?;
        Ok(consumers)
    }

    fn fetch(&mut self, consumer: &Arc<BaseConsumer<Context>>, starts: &[(&str, i64)]) -> Result<()> {
        let mut new = TopicPartitionList::new();
        let mut paused = TopicPartitionList::new();
        let failed = |error| self.kafka.error("cannot start reading", &error);
        for &(topic, offset) in starts {
            let list = if self.queues.contains_key(topic) {
                &mut paused
            } else {
                let queue = consumer.split_partition_queue(topic, 0);
                let misnamed = || Error::new(Code::Unreadable, format!("a commit record names the topic {topic:?}"));
                self.queues.insert(topic.into(), queue.ok_or_else(misnamed)?);
                &mut new
            };
            list.add_partition_offset(topic, 0, Offset::Offset(offset)).map_err(failed)?;
        }
        if new.count() > 0 {
            consumer.incremental_assign(&new).map_err(failed)?;
        }
        if new.count() <= MOST_LOOKUPS {
            let _ =
                new.elements().iter().try_for_each(|own| consumer.fetch_metadata(Some(own.topic()), POLL).map(drop));
        }
        if paused.count() > 0 {
            consumer.resume(&paused).map_err(failed)?;
            // Resuming alone may take a second to have an effect.
            let sought = consumer.seek_partitions(paused, PATIENCE).map_err(failed)?;
            sought.elements().iter().try_for_each(|element| element.error()).map_err(failed)?;
        }
        Ok(())
    }

    /// `least_end` is an offset that the topic is known to have reached.
    fn poll(&mut self, topic: &str, wait: Duration, least_end: i64) -> Result<Option<Fetched>> {
        let kafka = &self.kafka;
        let queue = self.queues.get(topic).ok_or_else(|| Error::internal(format_args!("{topic} is not assigned")))?;
        match queue.poll(wait) {
            Some(Ok(message)) => {
                self.silent_since = None;
                let header = || message.headers()?.iter().find(|one| one.key == trace::HEADER)?.value;
                let trace = (topic == self.commits_topic).then(header).flatten().map(Bytes::copy_from_slice);
                let value = Bytes::copy_from_slice(message.payload().unwrap_or_default());
                return Ok(Some(Fetched { offset: message.offset(), value, trace }));
            }
            Some(Err(KafkaError::MessageConsumption(KafkaCode::AutoOffsetReset | KafkaCode::OffsetOutOfRange))) => {
                let (low, high) = kafka.watermarks(topic, 0)?;
                return Err(gap(format!(
                    "{topic} holds only offsets from {low} to before {high}, not those that come next"
                )));
            }
            Some(Err(error)) if !passes(&error) => return Err(kafka.error(format_args!("cannot read {topic}"), &error)),
            _ => {}
        }
        // Silence may be a stopped capture, which is no error. It may also be a lost broker or a lost topic.
        if self.silent_since.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
            if !kafka.knows_topic(topic)? || kafka.watermarks(topic, 0)?.1 < least_end {
                return Err(gap(format!("{topic} has been deleted or cut short")));
            }
            self.silent_since = None;
        }
        Ok(None)
    }
}

impl Fetcher for Consumers {
    fn next_commit(&mut self, waits: bool) -> Result<Option<Fetched>> {
        let wait = if self.awake.is_empty() { IDLE_POLL } else { POLL } * u32::from(waits);
        let fetched = self.poll(&self.commits_topic.clone(), wait, self.commits_offset)?;
        self.commits_offset = fetched.as_ref().map_or(self.commits_offset, |fetched| fetched.offset + 1);
        Ok(fetched)
    }

    fn want(&mut self, starts: &[(&str, i64)]) -> Result<()> {
        let is_woken = |(topic, _): &(&str, i64)| self.awake.insert((*topic).into(), Activity::Wanted).is_none();
        let woken: Vec<_> = starts.iter().copied().filter(is_woken).collect();
        self.fetch(&self.rows.clone(), &woken)
    }

    fn next_row(&mut self, topic: &str, last: i64) -> Result<Option<Fetched>> {
        self.poll(topic, POLL, last + 1)
    }

    fn rest(&mut self) -> Result<()> {
        let mut quiet = TopicPartitionList::new();
        let now = Instant::now();
        for (topic, activity) in &mut self.awake {
            match activity {
                Activity::Wanted => *activity = Activity::QuietSince(now),
                Activity::QuietSince(since) if now - *since > QUIET_TABLE => drop(quiet.add_partition(topic, 0)),
                Activity::QuietSince(_) => {}
            }
        }
        if quiet.count() == 0 {
            return Ok(());
        }
        for element in quiet.elements() {
            self.awake.remove(element.topic());
        }
        self.rows.pause(&quiet).map_err(|error| self.kafka.error("cannot pause reading", &error))
    }

    /// It also serves the consumers' own events.
    fn tend(&mut self, offsets: &BTreeMap<String, i64>) -> Result<()> {
        let mut applied = TopicPartitionList::new();
        for (topic, offset) in offsets {
            let mut element = applied.add_partition(topic, 0);
            element.set_metadata(OWN_METADATA);
            let _ = element.set_offset(Offset::Offset(*offset));
        }
        if !offsets.is_empty() {
            // Only for show, and the next batch brings newer ones.
            let _ = self.commits.commit(&applied, CommitMode::Async);
        }
        for consumer in [&self.commits, &self.rows].repeat(8) {
            match consumer.poll(Duration::ZERO) {
                Some(Ok(message)) => return Err(Error::internal(format_args!("{} missed its queue", message.topic()))),
                Some(Err(error)) if !passes(&error) => {
                    return Err(self.kafka.error("cannot read the stream", &error));
                }
                _ => {}
            }
        }
        Ok(())
    }
}
