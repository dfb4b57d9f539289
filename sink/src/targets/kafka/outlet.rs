//! Gives records their last form, and hands them to the producer. All calls block.

use super::checkpoints::Producer;
use super::cluster::Cluster;
use super::record::{Record, Stamp};
use super::topics;
use super::wire::{Encoded, SCHEMA_HEADER};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::BaseRecord;
use std::sync::atomic::Ordering;
use std::time::Duration;
use strait_bus::kafka::PATIENCE;
use strait_runtime::Result;
use strait_runtime::process::now_ms;
use strait_schemas::Csn;
use tokio::runtime::Handle;

/// The most bytes that wait in the producer.
const LARGEST_QUEUE: usize = 4 << 20;
/// About what the producer keeps of a record besides its key and value.
const RECORD_OVERHEAD: usize = 200;
/// Brokers take a megabyte by default, so a larger transaction is joined into several records.
const LARGEST_JOINED: usize = 900_000;
/// The producer's slot for the topics that are no table's own.
const SHARED_SLOT: usize = usize::MAX - 1;

/// A table's own topic.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    /// The slot by which the producer gives its offsets.
    pub slot: usize,
    pub topic: &'a str,
    /// The table's qualified name.
    pub table: &'a str,
}

/// The changes of one transaction that a handler has yet to send.
struct Joined {
    csn: Csn,
    topic: String,
    key: Option<Vec<u8>>,
    value: Vec<u8>,
}

pub struct Outlet<'a> {
    cluster: &'a Cluster,
    pub producer: &'a mut Producer,
    joined: Option<Joined>,
    /// What the open Kafka transaction has been given.
    pub bytes: usize,
    queued: usize,
}

impl<'a> Outlet<'a> {
    pub fn new(cluster: &'a Cluster, producer: &'a mut Producer) -> Self {
        Self { cluster, producer, joined: None, bytes: 0, queued: 0 }
    }

    /// It rises with the clock, so that it is also above the numbers of whatever wrote to the topics before Strait.
    fn next_serial(&self) -> i64 {
        self.cluster.serial.fetch_max(now_ms() * 1_000_000, Ordering::Relaxed);
        self.cluster.serial.fetch_add(1, Ordering::Relaxed) + 1
    }

    /// The producer's transaction must have begun.
    pub fn send(&mut self, place: Place<'_>, mut record: Record, stamp: Stamp) -> Result<()> {
        if self.cluster.settings.format.conventions().has_serials {
            record.number(self.next_serial());
        }
        let fingerprint = self.encode(place, &mut record)?;
        if let Some(topic) = record.topic {
            let joined =
                Joined { csn: stamp.position.csn, topic, key: record.key, value: record.value.unwrap_or_default() };
            return self.join(joined);
        }
        let fingerprint = fingerprint.map(|fingerprint| fingerprint.to_string());
        let name_schema = |headers: OwnedHeaders, id| headers.insert(Header { key: SCHEMA_HEADER, value: Some(id) });
        self.produce(BaseRecord {
            key: record.key.as_deref(),
            payload: record.value.as_deref(),
            // A keyless table's records keep their order only if they share a partition.
            partition: record.key.is_none().then_some(0),
            headers: Some(fingerprint.iter().fold(record.headers(stamp), name_schema)),
            ..BaseRecord::with_opaque_to(place.topic, place.slot)
        })
    }

    /// Gives the fingerprint of its schema, if nothing else tells a reader which that is.
    fn encode(&mut self, place: Place<'_>, record: &mut Record) -> Result<Option<i64>> {
        let Some((wire, value)) = self.cluster.wire.as_ref().zip(record.value.as_mut()) else { return Ok(None) };
        let Encoded { bytes, fingerprint, announcements } =
            wire.value(place.topic, place.table, value, &mut self.producer.announced)?;
        *value = bytes;
        if let Some(topic) = wire.schema_topic() {
            for (table, schema) in announcements {
                self.produce_shared(topic, Some(table.as_bytes()), schema.as_bytes())?;
            }
        }
        Ok(fingerprint)
    }

    fn join(&mut self, next: Joined) -> Result<()> {
        let joins = self.cluster.settings.handler.as_ref().is_some_and(|handler| handler.joins_transactions);
        let goes_on = |joined: &&mut Joined| {
            (joined.csn, &joined.topic, &joined.key) == (next.csn, &next.topic, &next.key)
                && joined.value.len() + next.value.len() <= LARGEST_JOINED
        };
        if let Some(joined) = self.joined.as_mut().filter(|_| joins).filter(goes_on) {
            joined.value.extend(next.value);
            return Ok(());
        }
        self.flush()?;
        self.joined = Some(next);
        Ok(())
    }

    /// Sends what has been kept back.
    pub fn flush(&mut self) -> Result<()> {
        let Some(Joined { topic, key, value, .. }) = self.joined.take() else { return Ok(()) };
        self.produce_shared(&topic, key.as_deref(), &value)
    }

    fn produce_shared(&mut self, topic: &str, key: Option<&[u8]>, value: &[u8]) -> Result<()> {
        if self.cluster.settings.handler.is_some() && !self.producer.shared_topics.contains(topic) {
            Handle::current().block_on(topics::open_shared(self.cluster, topic))?;
            self.producer.shared_topics.insert(topic.into());
        }
        self.produce(BaseRecord { key, payload: Some(value), ..BaseRecord::with_opaque_to(topic, SHARED_SLOT) })
    }

    fn produce(&mut self, record: BaseRecord<'_, [u8], [u8], usize>) -> Result<()> {
        let size = RECORD_OVERHEAD + record.key.iter().chain(&record.payload).map(|part| part.len()).sum::<usize>();
        self.producer.sender.send(record)?;
        self.bytes += size;
        self.queued += size;
        if self.queued > LARGEST_QUEUE {
            let a_second_a_megabyte = Duration::from_secs(std::mem::take(&mut self.queued) as u64 >> 20);
            self.producer.settle(PATIENCE * 2 + a_second_a_megabyte)?;
        }
        Ok(())
    }
}
