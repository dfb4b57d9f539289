//! The transactional producer. A new one with the same transactional id aborts what an earlier one left open.

use super::Kafka;
use super::client::{Detached, PATIENCE};
use super::context::Context;
use super::held::{Held, REQUEST_BYTES};
use crate::store::{self, MAX_EVENT_BYTES, Receipts};
use foldhash::HashMap;
use rdkafka::Message;
use rdkafka::client::ClientContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as KafkaCode};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use strait_runtime::{Error, Result, trace};

#[derive(Default)]
struct Deliveries {
    /// The first and last offset, by the slot that their messages were sent with.
    offsets: HashMap<usize, (i64, i64)>,
    failure: Option<(String, usize, KafkaError)>,
}

struct DeliveryContext(Context, Mutex<Deliveries>);

impl DeliveryContext {
    fn deliveries(&self) -> MutexGuard<'_, Deliveries> {
        self.1.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ClientContext for DeliveryContext {
    fn error(&self, error: KafkaError, reason: &str) {
        self.0.error(error, reason);
    }
}

impl ProducerContext for DeliveryContext {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, slot: usize) {
        let mut deliveries = self.deliveries();
        match result {
            Ok(message) => {
                let offset = message.offset();
                let range = deliveries.offsets.entry(slot).or_insert((offset, offset));
                *range = (range.0.min(offset), range.1.max(offset));
            }
            Err((error, message)) => {
                deliveries
                    .failure
                    .get_or_insert_with(|| (message.topic().to_owned(), message.payload_len(), error.clone()));
            }
        }
    }
}

/// The producer, with the calls that block.
struct Link {
    kafka: Kafka,
    producer: Detached<BaseProducer<DeliveryContext>>,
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
            let mut deliveries = self.producer.context().deliveries();
            if let Some((topic, bytes, error)) = &deliveries.failure {
                return Err(self.write_error(topic, *bytes, error));
            }
            if left == 0 {
                return Ok(std::mem::take(&mut deliveries.offsets));
            }
            drop(deliveries);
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

/// What has been sent to one topic since the last settling.
struct Lane {
    slot: usize,
    held: Held,
    count: i64,
}

pub struct KafkaProducer {
    link: Link,
    is_transactional: bool,
    is_in_transaction: bool,
    lanes: HashMap<String, Lane>,
    bytes: usize,
}

impl KafkaProducer {
    /// Blocks. With no transactional id it is only idempotent, and so writes no markers between its records.
    pub fn open(kafka: &Kafka, id: Option<&str>) -> Result<Self> {
        let largest = (MAX_EVENT_BYTES + 4096).to_string();
        let request_bytes = REQUEST_BYTES.to_string();
        let settings = [
            id.map_or(("enable.idempotence", "true"), |id| ("transactional.id", id)),
            ("compression.type", "zstd"),
            ("compression.level", "1"),
            ("linger.ms", "2"),
            ("batch.size", &*request_bytes),
            ("message.max.bytes", &*largest),
            ("queue.buffering.max.messages", "1000000"),
        ];
        let producer: BaseProducer<_> = kafka.client(&settings, DeliveryContext(kafka.context(), Mutex::default()))?;
        let link = Link { kafka: kafka.clone(), producer: Detached::new(producer) };
        if let Some(id) = id {
            // With no broker connected, the client would wait half a second before it looks for its coordinator.
            let _ = link.producer.client().fetch_metadata(None, Duration::from_secs(1));
            let started = link.producer.init_transactions(PATIENCE * 5);
            started.map_err(|error| kafka.error(format_args!("cannot start transactions as {id}"), &error))?;
        }
        Ok(Self { link, is_transactional: id.is_some(), is_in_transaction: false, lanes: HashMap::default(), bytes: 0 })
    }
}

impl store::Producer for KafkaProducer {
    fn send(&mut self, topic: &str, key: &[u8], value: &[u8], trace: Option<&str>) -> Result<()> {
        let link = &self.link;
        let slot = self.lanes.len();
        if self.is_transactional && !std::mem::replace(&mut self.is_in_transaction, true) {
            link.producer.begin_transaction().map_err(|error| link.kafka.error("cannot publish", &error))?;
        }
        let Lane { slot, held, count } = match self.lanes.get_mut(topic) {
            Some(lane) => lane,
            None => self.lanes.entry(topic.into()).or_insert(Lane { slot, held: Held::default(), count: 0 }),
        };
        *count += 1;
        self.bytes += value.len();
        let send = |key: &[u8], value: &[u8]| link.send(topic, key, value, *slot);
        match trace {
            None => held.add(key, value, send),
            Some(_) => held.release(send).and_then(|()| link.send_traced(topic, (key, value), *slot, trace)),
        }
    }

    fn settle(&mut self) -> Result<Receipts> {
        let link = &self.link;
        let mut lanes = std::mem::take(&mut self.lanes);
        for (topic, lane) in &mut lanes {
            lane.held.release(|key, value| link.send(topic, key, value, lane.slot))?;
        }
        let a_second_a_megabyte = Duration::from_secs(std::mem::take(&mut self.bytes) as u64 >> 20);
        let offsets = link.await_receipts(PATIENCE * 2 + a_second_a_megabyte)?;
        let receipt = |(topic, lane): (String, Lane)| match offsets.get(&lane.slot) {
            Some(&(first, last)) if first >= 0 && last - first + 1 >= lane.count => Ok((topic, first..=last)),
            // A retry that the broker takes for a repeat may be answered with no offset.
            _ => Err(link.kafka.error("cannot publish", &KafkaError::Flush(KafkaCode::DuplicateSequenceNumber))),
        };
        lanes.into_iter().map(receipt).collect()
    }

    fn commit(&mut self) -> Result<()> {
        if !std::mem::take(&mut self.is_in_transaction) {
            return Ok(());
        }
        let committed = self.link.producer.commit_transaction(PATIENCE * 2);
        committed.map_err(|error| self.link.kafka.error("cannot commit", &error))
    }
}
