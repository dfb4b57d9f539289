//! A producer whose calls block. A new one with the same transactional id aborts what an earlier one left open.

use super::Kafka;
use super::client::{Detached, PATIENCE};
use super::context::Context;
use super::held::REQUEST_BYTES;
use crate::store::MAX_EVENT_BYTES;
use foldhash::HashMap;
use rdkafka::Message;
use rdkafka::client::ClientContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as KafkaCode};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use strait_runtime::{Code, Error, Result};

/// The first and the last offset, by the slot that their records were sent with and by partition.
pub type Offsets = HashMap<(usize, i32), (i64, i64)>;

#[derive(Default)]
struct Deliveries {
    offsets: Offsets,
    failure: Option<(String, usize, KafkaError)>,
    /// A topic with a record that was reported as delivered, but with no offset. The client takes a batch for written once a
    /// later one is. That is wrong for a producer's first, which a partition that is new or changing hands may have refused.
    unproven: Option<String>,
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
            Ok(message) if message.offset() < 0 => {
                deliveries.unproven = Some(message.topic().into());
            }
            Ok(message) => {
                let offset = message.offset();
                let range = deliveries.offsets.entry((slot, message.partition())).or_insert((offset, offset));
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

pub struct Sender {
    kafka: Kafka,
    producer: Detached<BaseProducer<DeliveryContext>>,
}

impl Sender {
    /// With no transactional id it is only idempotent, and so writes no markers between its records.
    pub fn open(kafka: &Kafka, id: Option<&str>, settings: &[(&str, &str)]) -> Result<Self> {
        let largest = (MAX_EVENT_BYTES + 4096).to_string();
        let request_bytes = REQUEST_BYTES.to_string();
        let fixed = [
            id.map_or(("enable.idempotence", "true"), |id| ("transactional.id", id)),
            ("linger.ms", "2"),
            // Taking over is refused at least once. The pause doubles from here, up to a second.
            ("retry.backoff.ms", "10"),
            ("batch.size", &*request_bytes),
            ("message.max.bytes", &*largest),
            ("queue.buffering.max.messages", "1000000"),
        ];
        let context = DeliveryContext(kafka.context(), Mutex::default());
        let producer: BaseProducer<_> = kafka.client(&[&fixed, settings].concat(), context)?;
        let producer = Detached::new(producer);
        if let Some(id) = id {
            // With no broker connected, the client would wait half a second before it looks for its coordinator.
            let _ = producer.client().fetch_metadata(None, Duration::from_secs(1));
            let started = producer.init_transactions(PATIENCE * 5);
            started.map_err(|error| kafka.error(format_args!("cannot start transactions as {id}"), &error))?;
        }
        Ok(Self { kafka: kafka.clone(), producer })
    }

    pub fn begin(&self) -> Result<()> {
        self.producer.begin_transaction().map_err(|error| self.kafka.error("cannot publish", &error))
    }

    /// It waits for the receipts first, since the client would commit a record that has none.
    pub fn commit(&self) -> Result<()> {
        self.await_receipts(PATIENCE * 2)?;
        self.producer.commit_transaction(PATIENCE * 2).map_err(|error| self.kafka.error("cannot commit", &error))
    }

    /// It only spares readers a wait, since the broker aborts a transaction that is left open.
    pub fn abort(&self) {
        let _ = self.producer.abort_transaction(PATIENCE / 3);
    }

    /// Whether a later producer has taken its transactional id.
    pub fn is_fenced(&self) -> bool {
        self.producer.client().fatal_error().is_some_and(|(code, _)| code == KafkaCode::Fenced)
    }

    /// The record's opaque value is its slot, by which [`Self::await_receipts`] gives offsets. It does not block.
    pub fn send(&self, record: BaseRecord<'_, [u8], [u8], usize>) -> Result<()> {
        self.producer.send(record).map_err(|(error, record)| {
            let bytes = record.payload.map_or(0, <[u8]>::len);
            // After one message fails, the rest are refused for that reason alone.
            self.await_receipts(PATIENCE).err().unwrap_or_else(|| self.write_error(record.topic, bytes, &error))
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

    /// Gives the offsets since the last call. The client's own flush waits in steps of 100 ms.
    pub fn await_receipts(&self, patience: Duration) -> Result<Offsets> {
        let started = Instant::now();
        loop {
            let waiting = self.producer.in_flight_count();
            self.producer.poll(Duration::ZERO);
            let left = self.producer.in_flight_count();
            let mut deliveries = self.producer.context().deliveries();
            if let Some((topic, bytes, error)) = &deliveries.failure {
                return Err(self.write_error(topic, *bytes, error));
            }
            if let Some(topic) = &deliveries.unproven {
                let place = self.kafka.config().place();
                return Err(Error::new(Code::Unavailable, format!("{place} gave no receipt for a record in {topic}")));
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
                    (started.elapsed() / 8).clamp(Duration::from_micros(200), Duration::from_millis(20)),
                );
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rdkafka::mocking::MockCluster;
    use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
    use strait_params::BusSettings;

    /// A real broker does this too seldom to be tested, in the instant at which it takes a partition over.
    #[test]
    fn a_batch_that_was_refused_does_not_pass_for_written_because_the_next_is() {
        let cluster = MockCluster::new(1).unwrap();
        cluster.create_topic("rows", 1, 1).unwrap();
        cluster.broker_round_trip_time(1, Duration::from_millis(100)).unwrap();
        cluster.request_errors(RDKafkaApiKey::Produce, &[RDKafkaRespErr::RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION]);
        let settings = BusSettings { kafka: Some(cluster.bootstrap_servers()), ..BusSettings::default() };
        let kafka = Kafka::new(&settings.resolve().unwrap()).unwrap();
        let sender = Sender::open(&kafka, None, &[("batch.num.messages", "1")]).unwrap();
        for value in [b"one", b"two"] {
            sender.send(BaseRecord::with_opaque_to("rows", 0).partition(0).payload(&value[..])).unwrap();
        }
        match sender.await_receipts(PATIENCE * 4) {
            Err(error) => assert!(error.is_retryable() && error.message.contains("no receipt"), "{error}"),
            // The first was refused before the second had been sent.
            Ok(offsets) => assert_eq!(offsets[&(0, 0)], (0, 1)),
        }
    }
}
