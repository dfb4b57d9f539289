//! Reads what is committed in a table's topic. All calls block.

use super::checkpoints::Ends;
use super::cluster::{Cluster, TRANSACTION_TIMEOUT_MS};
use super::ledger::Ledger;
use super::record::Record;
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaError;
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset, TopicPartitionList};
use std::ops::Range;
use std::time::{Duration, Instant};
use strait_bus::kafka::{Detached, PATIENCE, Scanner, passes};
use strait_runtime::{Code, Error, Result};

/// The offsets that each of a topic's partitions held at one time.
pub struct Extent {
    topic: String,
    partitions: Vec<Range<i64>>,
}

impl Extent {
    pub fn now(cluster: &Cluster, topic: &str, partitions: usize) -> Result<Self> {
        let offsets = |partition| cluster.kafka.watermarks(topic, partition).map(|(first, end)| first..end);
        Ok(Self { topic: topic.into(), partitions: (0..).take(partitions).map(offsets).collect::<Result<_>>()? })
    }

    pub fn reaches(&self, ends: &Ends) -> bool {
        let own = |partition: i32| self.partitions.get(usize::try_from(partition).ok()?).map(|offsets| offsets.end);
        ends.iter().all(|(partition, end)| own(*partition) >= Some(*end))
    }

    /// A transaction that is open would hide all the records after its first.
    fn await_stable(&self, cluster: &Cluster, consumer: &Scanner, partition: i32, end: i64) -> Result<()> {
        let started = Instant::now();
        while cluster.kafka.stable_offset(consumer, &self.topic, partition)? < end {
            if started.elapsed() > 2 * Duration::from_millis(TRANSACTION_TIMEOUT_MS) {
                let error = Error::new(Code::Unavailable, format!("a transaction stays open in {}", self.topic));
                return Err(error.remedy("find it with kafka-transactions.sh find-hanging, and abort it"));
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    }

    /// Visits the committed records, for as long as `visit` returns true.
    pub fn read(&self, cluster: &Cluster, mut visit: impl FnMut(&BorrowedMessage<'_>) -> Result<bool>) -> Result<()> {
        let topic = &self.topic;
        let filled: Vec<_> = (0..).zip(&self.partitions).filter(|(_, offsets)| !offsets.is_empty()).collect();
        if filled.is_empty() {
            return Ok(());
        }
        let failed = |error: &KafkaError| cluster.kafka.error(format_args!("cannot read {topic}"), error);
        let settings =
            [("enable.partition.eof", "true"), ("fetch.wait.max.ms", "1"), ("queued.max.messages.kbytes", "8192")];
        let consumer = Detached::new(cluster.kafka.consumer(None, &settings)?);
        for (partition, offsets) in filled {
            self.await_stable(cluster, &consumer, partition, offsets.end)?;
            let mut assignment = TopicPartitionList::new();
            let assigned = assignment.add_partition_offset(topic, partition, Offset::Offset(offsets.start));
            assigned.and_then(|()| consumer.assign(&assignment)).map_err(|error| failed(&error))?;
            let mut heard = Instant::now();
            loop {
                match consumer.poll(Duration::from_millis(100)) {
                    Some(Ok(message)) if message.offset() >= offsets.end => break,
                    Some(Ok(message)) if !visit(&message)? => return Ok(()),
                    Some(Ok(_)) => heard = Instant::now(),
                    Some(Err(KafkaError::PartitionEOF(ended))) if ended == partition => break,
                    Some(Err(error)) if !passes(&error) => return Err(failed(&error)),
                    _ if heard.elapsed() > PATIENCE * 5 => return Err(failed(&KafkaError::NoMessageReceived)),
                    _ => {}
                }
            }
        }
        Ok(())
    }

    pub fn ledger(&self, cluster: &Cluster) -> Result<Ledger> {
        let mut ledger = Ledger::new(cluster.settings.format.clone())?;
        self.read(cluster, |message| {
            let mut record = Record::of_message(message);
            if let Some(wire) = &cluster.wire {
                record.value = wire.read_back(&cluster.kafka, message)?;
            }
            ledger.note(&record).map(|()| true)
        })?;
        Ok(ledger)
    }
}
