//! A producer whose calls block. A new one with the same transactional id aborts what an earlier one left open.
//!
//! librdkafka has one request at a time under way for each partition, and its thread spins for as long as records are due
//! behind that one. So records linger: a full request leaves by itself, without being due, and the rest are flushed only once
//! no topic has more than a request's worth.

use super::Kafka;
use super::client::PATIENCE;
use super::deliveries::{DeliveryContext, Offsets};
use super::served::Served;
use crate::store::MAX_EVENT_BYTES;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as KafkaCode};
use rdkafka::producer::{BaseRecord, Producer, PurgeConfig};
use std::time::{Duration, Instant};
use strait_runtime::{Code, Error, Result};

/// The client and the broker each set up a compressor for a request, and a reader unpacks one whole.
const REQUEST_BYTES: usize = 512 << 10;
/// For a full request to be answered. There may be none, if a topic has several partitions or KAFKAOPTION has larger requests.
const FULL_REQUEST_WAIT: Duration = Duration::from_millis(10);
const SHORT_FLUSH_MS: i32 = 1;
/// A failure is noticed between two of these.
const LONG_FLUSH_MS: i32 = 50;

pub struct Sender {
    kafka: Kafka,
    producer: Served<DeliveryContext>,
}

impl Sender {
    /// With no transactional id it is only idempotent, and so writes no markers between its records.
    pub fn open(kafka: &Kafka, id: Option<&str>, settings: &[(&str, &str)]) -> Result<Self> {
        let largest = (MAX_EVENT_BYTES + 4096).to_string();
        let request_bytes = REQUEST_BYTES.to_string();
        let fixed = [
            id.map_or(("enable.idempotence", "true"), |id| ("transactional.id", id)),
            ("linger.ms", "500"),
            // It would be twice the linger, and records with no key would all go to one partition for that long.
            ("sticky.partitioning.linger.ms", "10"),
            // Taking over is refused at least once. The pause doubles from here, up to a second.
            ("retry.backoff.ms", "10"),
            ("batch.size", &*request_bytes),
            ("batch.num.messages", "100000"),
            ("message.max.bytes", &*largest),
            ("queue.buffering.max.messages", "1000000"),
        ];
        let producer = kafka.client(&[&fixed, settings].concat(), DeliveryContext::new(kafka.context()))?;
        let producer = Served::start(producer)?;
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
        let bytes: usize = record.key.iter().chain(&record.payload).map(|part| part.len()).sum();
        *self.producer.context().deliveries().unanswered.entry(record.delivery_opaque).or_default() += bytes;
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

    /// Gives the offsets since the last call.
    pub fn await_receipts(&self, patience: Duration) -> Result<Offsets> {
        let started = Instant::now();
        let context = self.producer.context();
        let mut is_flushed = false;
        loop {
            let mut deliveries = context.deliveries();
            let purged = deliveries.purged.as_ref().filter(|_| is_flushed);
            if let Some((topic, bytes, error)) = deliveries.failure.as_ref().or(purged) {
                return Err(self.write_error(topic, *bytes, error));
            }
            if let Some(topic) = &deliveries.unproven {
                let place = self.kafka.config().place();
                return Err(Error::new(Code::Unavailable, format!("{place} gave no receipt for a record in {topic}")));
            }
            if is_flushed {
                deliveries.unanswered.clear();
                return Ok(std::mem::take(&mut deliveries.offsets));
            }
            if started.elapsed() > patience {
                return Err(self.kafka.error("cannot publish", &KafkaError::Flush(KafkaCode::OperationTimedOut)));
            }
            is_flushed = if deliveries.unanswered.values().any(|bytes| *bytes >= REQUEST_BYTES) {
                !context.await_answer(deliveries, FULL_REQUEST_WAIT) && self.producer.flush_for(SHORT_FLUSH_MS)
            } else {
                drop(deliveries);
                self.producer.flush_for(LONG_FLUSH_MS)
            };
        }
    }
}

impl Drop for Sender {
    /// What still lingers must not be written after its sender has been given up.
    fn drop(&mut self) {
        self.producer.purge(PurgeConfig::default().queue().inflight().non_blocking());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rdkafka::mocking::MockCluster;
    use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
    use strait_params::BusSettings;

    fn sender(brokers: String, id: Option<&str>, settings: &[(&str, &str)]) -> Sender {
        let config = BusSettings { kafka: Some(brokers), ..BusSettings::default() }.resolve().unwrap();
        Sender::open(&Kafka::new(&config).unwrap(), id, settings).unwrap()
    }

    /// They would linger for longer than the test waits.
    #[test]
    fn records_leave_once_they_are_awaited_whether_or_not_they_fill_a_request() {
        let cluster = MockCluster::new(1).unwrap();
        for (count, partitions, request_bytes) in
            [(1, 1, "524288"), (2000, 1, "524288"), (800, 8, "524288"), (800, 1, "9000000")]
        {
            let topic = format!("rows-{count}-{partitions}");
            cluster.create_topic(&topic, partitions, 1).unwrap();
            let sender =
                sender(cluster.bootstrap_servers(), None, &[("linger.ms", "200000"), ("batch.size", request_bytes)]);
            for at in 0..count {
                let record = BaseRecord::with_opaque_to(&topic, 7).partition(at % partitions);
                sender.send(record.payload(&[0; 1000][..])).unwrap();
            }
            let wanted = (0..partitions).map(|partition| ((7, partition), (0, i64::from(count / partitions) - 1)));
            assert_eq!(sender.await_receipts(PATIENCE * 4).unwrap(), Offsets::from_iter(wanted), "{topic}");
        }
    }

    #[test]
    fn a_refusal_is_named_and_not_the_records_that_are_dropped_with_it() {
        let cluster = MockCluster::new(1).unwrap();
        ["large", "small"].iter().for_each(|topic| cluster.create_topic(topic, 1, 1).unwrap());
        cluster.request_errors(RDKafkaApiKey::Produce, &[RDKafkaRespErr::RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE]);
        cluster.broker_round_trip_time(1, Duration::from_millis(20)).unwrap();
        let sender = sender(cluster.bootstrap_servers(), Some("id"), &[("linger.ms", "50000")]);
        sender.begin().unwrap();
        let send = |topic, value: &[u8]| sender.send(BaseRecord::with_opaque_to(topic, 0).partition(0).payload(value));
        send("small", b"one").and_then(|()| send("large", &[0; REQUEST_BYTES])).unwrap();
        let context = sender.producer.context();
        while context.deliveries().purged.is_none() && context.deliveries().failure.is_none() {
            context.await_answer(context.deliveries(), FULL_REQUEST_WAIT);
        }
        let error = sender.await_receipts(PATIENCE * 4).unwrap_err();
        assert!(error.message.contains("524288 bytes to large"), "{error}");
    }

    /// A real broker does this too seldom to be tested, in the instant at which it takes a partition over.
    #[test]
    fn a_batch_that_was_refused_does_not_pass_for_written_because_the_next_is() {
        let cluster = MockCluster::new(1).unwrap();
        cluster.create_topic("rows", 1, 1).unwrap();
        cluster.broker_round_trip_time(1, Duration::from_millis(100)).unwrap();
        cluster.request_errors(RDKafkaApiKey::Produce, &[RDKafkaRespErr::RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION]);
        let sender = sender(cluster.bootstrap_servers(), None, &[("batch.num.messages", "1")]);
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
