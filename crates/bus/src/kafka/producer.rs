//! The stream's transactional producer.

use super::Kafka;
use super::client::PATIENCE;
use super::held::Held;
use super::sender::Sender;
use crate::store::{self, Receipts};
use foldhash::HashMap;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as KafkaCode};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::BaseRecord;
use std::time::Duration;
use strait_runtime::{Result, trace};

/// What has been sent to one topic since the last settling.
struct Unsettled {
    slot: usize,
    held: Held,
    count: i64,
}

pub struct KafkaProducer {
    kafka: Kafka,
    sender: Sender,
    is_transactional: bool,
    is_in_transaction: bool,
    unsettled: HashMap<String, Unsettled>,
    bytes: usize,
}

fn record<'a>(topic: &'a str, slot: usize, key: &'a [u8], value: &'a [u8]) -> BaseRecord<'a, [u8], [u8], usize> {
    BaseRecord::with_opaque_to(topic, slot).partition(0).key(key).payload(value)
}

impl KafkaProducer {
    /// Blocks.
    pub fn open(kafka: &Kafka, id: Option<&str>) -> Result<Self> {
        Ok(Self {
            sender: Sender::open(kafka, id, &[("compression.type", "zstd"), ("compression.level", "1")])?,
            kafka: kafka.clone(),
            is_transactional: id.is_some(),
            is_in_transaction: false,
            unsettled: HashMap::default(),
            bytes: 0,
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
        let Unsettled { slot, held, count } = match self.unsettled.get_mut(topic) {
            Some(unsettled) => unsettled,
            None => self.unsettled.entry(topic.into()).or_insert(Unsettled { slot, held: Held::default(), count: 0 }),
        };
        *count += 1;
        self.bytes += value.len();
        let send = |key: &[u8], value: &[u8]| sender.send(record(topic, *slot, key, value));
        let Some(parent) = trace else { return held.add(key, value, send) };
        held.release(send)?;
        let headers = OwnedHeaders::new().insert(Header { key: trace::HEADER, value: Some(parent) });
        sender.send(record(topic, *slot, key, value).headers(headers))
    }

    fn settle(&mut self) -> Result<Receipts> {
        let mut topics = std::mem::take(&mut self.unsettled);
        for (topic, Unsettled { slot, held, .. }) in &mut topics {
            held.release(|key, value| self.sender.send(record(topic, *slot, key, value)))?;
        }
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
