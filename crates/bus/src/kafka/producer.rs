//! The stream's transactional producer.

use super::Kafka;
use super::client::PATIENCE;
use super::sender::Sender;
use crate::store::{self, Receipts};
use foldhash::HashMap;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as KafkaCode};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::BaseRecord;
use std::time::Duration;
use strait_runtime::{Result, trace};

/// A fetch is limited by its compressed size, and a reader's client unpacks it whole. So each 64 KiB of long records get a
/// header of random bytes, which keeps them from shrinking more than this many times. Short ones never do.
const MOST_COMPRESSION: usize = 128;
const LONG_RECORD: usize = 2 << 10;
/// Ballast for this much fills a fetch, and more would take from the room for the largest row.
const MOST_BALLASTED: usize = 8 << 20;
const BALLAST_HEADER: &str = "strait.ballast";

/// What has been sent to one topic since the last settling.
struct Unsettled {
    slot: usize,
    count: i64,
}

pub struct KafkaProducer {
    kafka: Kafka,
    sender: Sender,
    is_transactional: bool,
    is_in_transaction: bool,
    unsettled: HashMap<String, Unsettled>,
    bytes: usize,
    /// Of the long records since the last ballast.
    unballasted: usize,
}

impl KafkaProducer {
    /// Blocks.
    pub fn open(kafka: &Kafka, id: Option<&str>) -> Result<Self> {
        let settings = [("compression.type", "zstd"), ("compression.level", "1")];
        Ok(Self {
            sender: Sender::open(kafka, id, &settings)?,
            kafka: kafka.clone(),
            is_transactional: id.is_some(),
            is_in_transaction: false,
            unsettled: HashMap::default(),
            bytes: 0,
            unballasted: 0,
        })
    }
}

impl store::Producer for KafkaProducer {
    fn send(&mut self, topic: &str, key: &[u8], value: &[u8], trace: Option<&str>) -> Result<()> {
        let sender = &self.sender;
        let slot = self.unsettled.len();
        if self.is_transactional && !std::mem::replace(&mut self.is_in_transaction, true) {
            sender.begin()?;
        }
        let Unsettled { slot, count } = match self.unsettled.get_mut(topic) {
            Some(unsettled) => unsettled,
            None => self.unsettled.entry(topic.into()).or_insert(Unsettled { slot, count: 0 }),
        };
        *count += 1;
        self.bytes += value.len();
        let record = BaseRecord::with_opaque_to(topic, *slot).partition(0).key(key).payload(value);
        self.unballasted += if value.len() >= LONG_RECORD { value.len() } else { 0 };
        let mut ballast = Vec::new();
        if self.unballasted >= 64 << 10 {
            ballast.resize(std::mem::take(&mut self.unballasted).min(MOST_BALLASTED) / MOST_COMPRESSION, 0);
            fastrand::fill(&mut ballast);
        }
        if trace.is_none() && ballast.is_empty() {
            return sender.send(record);
        }
        let headers = [(trace::HEADER, trace.unwrap_or_default().as_bytes()), (BALLAST_HEADER, &ballast)];
        let headers = headers.into_iter().filter(|(_, value)| !value.is_empty());
        let headers =
            headers.fold(OwnedHeaders::new(), |all, (key, value)| all.insert(Header { key, value: Some(value) }));
        sender.send(record.headers(headers))
    }

    fn settle(&mut self) -> Result<Receipts> {
        let topics = std::mem::take(&mut self.unsettled);
        let a_second_a_megabyte = Duration::from_secs(std::mem::take(&mut self.bytes) as u64 >> 20);
        let offsets = self.sender.await_receipts(PATIENCE * 2 + a_second_a_megabyte)?;
        let receipt = |(topic, sent): (String, Unsettled)| match offsets.get(&(sent.slot, 0)) {
            Some(&(first, last)) if last - first + 1 >= sent.count => Ok((topic, first..=last)),
            _ => Err(self.kafka.error("cannot publish", &KafkaError::Flush(KafkaCode::DuplicateSequenceNumber))),
        };
        topics.into_iter().map(receipt).collect()
    }

    fn commit(&mut self) -> Result<()> {
        if std::mem::take(&mut self.is_in_transaction) { self.sender.commit() } else { Ok(()) }
    }
}
