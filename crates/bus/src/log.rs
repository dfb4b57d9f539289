//! Small topics that are read to their end and appended to one record at a time.

use crate::Kafka;
use crate::client::{Detached, PATIENCE, passes};
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaError;
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset, TopicPartitionList};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::time::{Duration, Instant};
use strait_runtime::{Error, Result};
use strait_schemas::FORMAT;
use strait_schemas::codec::CodecError;

impl Kafka {
    /// Blocks. Visits the committed records from `start` to the end that the topic has by now.
    pub(crate) fn scan(
        &self,
        topic: &str,
        start: Offset,
        mut visit: impl FnMut(&BorrowedMessage<'_>) -> Result<()>,
    ) -> Result<()> {
        self.scan_while(topic, start, |message| visit(message).map(|()| true))
    }

    /// As [`Self::scan`], until `visit` gives false.
    pub(crate) fn scan_while(
        &self,
        topic: &str,
        start: Offset,
        visit: impl FnMut(&BorrowedMessage<'_>) -> Result<bool>,
    ) -> Result<()> {
        self.scan_as("read_committed", topic, start, visit)
    }

    /// As [`Self::scan`], with the records of open and aborted transactions too. An open transaction hides every
    /// later record from [`Self::scan`], also those that are in no transaction.
    pub(crate) fn scan_uncommitted(
        &self,
        topic: &str,
        start: Offset,
        mut visit: impl FnMut(&BorrowedMessage<'_>),
    ) -> Result<()> {
        self.scan_as("read_uncommitted", topic, start, |message| {
            visit(message);
            Ok(true)
        })
    }

    fn scan_as(
        &self,
        isolation: &str,
        topic: &str,
        start: Offset,
        mut visit: impl FnMut(&BorrowedMessage<'_>) -> Result<bool>,
    ) -> Result<()> {
        let failed = |error: &KafkaError| self.error(format_args!("cannot read {topic}"), error);
        let settings = [
            ("enable.partition.eof", "true"),
            ("fetch.wait.max.ms", "1"),
            ("queued.min.messages", "10000"),
            ("isolation.level", isolation),
        ];
        let consumer = Detached::new(self.consumer(None, &settings)?);
        let (first, end) = self.watermarks(topic)?;
        // A new consumer takes half a second to find the beginning by itself.
        let start = if start == Offset::Beginning { Offset::Offset(first) } else { start };
        let mut assignment = TopicPartitionList::new();
        assignment
            .add_partition_offset(topic, 0, start)
            .and_then(|()| consumer.assign(&assignment))
            .map_err(|e| failed(&e))?;
        let mut heard = Instant::now();
        while heard.elapsed() < PATIENCE * 2 {
            match consumer.poll(Duration::from_millis(100)) {
                Some(Ok(message)) => {
                    // A busy topic may never be caught at its end.
                    if !visit(&message)? || message.offset() >= end {
                        return Ok(());
                    }
                    heard = Instant::now();
                }
                Some(Err(KafkaError::PartitionEOF(_))) => return Ok(()),
                Some(Err(error)) if !passes(&error) => return Err(failed(&error)),
                _ => {}
            }
        }
        Err(failed(&KafkaError::NoMessageReceived))
    }

    /// Has a thread give `hear` each key and value from `start` on, and nothing twice a second, until that gives
    /// false. It waits out every outage. Unless `only_committed`, no open transaction holds it up.
    pub(crate) fn tail(
        &self,
        topic: String,
        start: i64,
        only_committed: bool,
        mut hear: impl FnMut(Result<Option<(&[u8], Option<&[u8]>)>, KafkaError>) -> bool + Send + 'static,
    ) -> Result<()> {
        let failed = |error| self.error(format_args!("cannot read {topic}"), &error);
        let (isolation, wait) = if only_committed { ("read_committed", "1000") } else { ("read_uncommitted", "200") };
        // Letting records gather costs a moment, and spares the broker a request for each batch.
        let settings = [("fetch.wait.max.ms", wait), ("fetch.min.bytes", "1000000"), ("isolation.level", isolation)];
        let (consumer, mut assignment) = (self.consumer(None, &settings)?, TopicPartitionList::new());
        assignment.add_partition_offset(&topic, 0, Offset::Offset(start)).map_err(failed)?;
        consumer.assign(&assignment).map_err(failed)?;
        let watch = move || {
            while match consumer.poll(Duration::from_millis(500)) {
                Some(Ok(message)) => hear(Ok(Some((message.key().unwrap_or_default(), message.payload())))),
                Some(Err(error)) if !passes(&error) => hear(Err(error)),
                _ => hear(Ok(None)),
            } {}
        };
        std::thread::Builder::new().name("state-watcher".into()).spawn(watch).map(drop).map_err(Error::internal)
    }

    /// Returns once a committed record from `start` on has a key that begins with `prefix`.
    pub(crate) async fn await_key(&self, topic: String, start: i64, prefix: String) -> Result<()> {
        let (found, mut waiting) = tokio::sync::mpsc::unbounded_channel();
        self.tail(topic, start, true, move |heard| match heard {
            Ok(Some((key, _))) if key.starts_with(prefix.as_bytes()) => found.send(()).is_ok(),
            _ => !found.is_closed(),
        })?;
        waiting.recv().await.ok_or_else(|| Error::internal("the state's watcher ended"))
    }

    /// Returns once the brokers have the record. No value removes the key.
    pub(crate) async fn append(&self, topic: &str, key: &str, value: Option<&[u8]>) -> Result<()> {
        let sent = self.appender().append(topic, key, value).await;
        sent.map_err(|error| self.error(format_args!("cannot write to {topic}"), &error))
    }
}

/// A record as JSON, with the format that it is in.
pub fn to_json(record: &impl Serialize) -> Result<Vec<u8>> {
    #[derive(Serialize)]
    struct Versioned<T> {
        format: i32,
        #[serde(flatten)]
        record: T,
    }
    serde_json::to_vec(&Versioned { format: FORMAT, record }).map_err(Error::internal)
}

pub fn from_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, CodecError> {
    let malformed = |error: serde_json::Error| CodecError::Malformed(error.to_string());
    let json: serde_json::Value = serde_json::from_slice(bytes).map_err(malformed)?;
    match json["format"].as_i64() {
        Some(found) if found > i64::from(FORMAT) => Err(CodecError::NewerFormat { found }),
        _ => serde_json::from_value(json).map_err(malformed),
    }
}
