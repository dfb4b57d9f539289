//! What all of a sink's connections to its cluster share.

use super::settings::Settings;
use crate::destination::{Address, Lock};
use std::sync::atomic::AtomicI64;
use strait_bus::kafka::{Kafka, Sender};
use strait_runtime::{Code, Error, Result};

/// A transaction that is left open holds its topics' readers up for this long, unless a successor ends it.
pub const TRANSACTION_TIMEOUT_MS: u64 = 60_000;

pub struct Cluster {
    pub kafka: Kafka,
    pub settings: Settings,
    /// In lower case.
    pub sink: String,
    /// With its namespace.
    pub stream: String,
    /// The highest number that a record is known to have, in a format that numbers them.
    pub serial: AtomicI64,
}

impl Cluster {
    pub fn new(address: &Address) -> Result<Self> {
        let settings = Settings::new(&address.login, &address.bus)?;
        Ok(Self {
            kafka: Kafka::new(&settings.cluster)?,
            settings,
            sink: address.sink.to_lowercase(),
            stream: address.stream.clone(),
            serial: AtomicI64::new(0),
        })
    }

    fn checkpoint_prefix(&self) -> String {
        format!("{}._checkpoints-", self.settings.prefix)
    }

    /// It has one part less than a table's topic, so it is none of those.
    pub fn checkpoint_topic(&self) -> String {
        self.checkpoint_prefix() + &self.sink
    }

    /// Whose checkpoints a topic holds, if they are another sink's with this prefix.
    pub fn neighbour_of<'a>(&self, topic: &'a str) -> Option<&'a str> {
        topic.strip_prefix(&self.checkpoint_prefix()).filter(|sink| *sink != self.sink && !sink.contains('.'))
    }

    fn id_prefix(&self) -> String {
        format!("strait.{}.", self.settings.prefix)
    }

    /// Of the connection that holds this lock, or none.
    pub fn transactional_id(&self, lock: Option<Lock<'_>>) -> String {
        let holder = match lock {
            Some(Lock::Worker(worker)) => format!("worker.{worker}"),
            Some(Lock::Load(number)) => format!("load.{number}"),
            Some(Lock::Sink | Lock::Repair) | None => "command".into(),
        };
        format!("{}{}.{holder}", self.id_prefix(), self.sink)
    }

    /// Blocks. It aborts the open transaction of any earlier producer with this id, and fences that.
    pub fn producer(&self, id: &str) -> Result<Sender> {
        let timeout = TRANSACTION_TIMEOUT_MS.to_string();
        // Every client reads LZ4. Some, such as Flink's, come without Zstandard.
        let settings = [("partitioner", "murmur2"), ("compression.type", "lz4"), ("transaction.timeout.ms", &*timeout)];
        Sender::open(&self.kafka, Some(id), &settings)
    }

    /// Blocks. Ends the open transaction of another of this sink's producers.
    pub fn fence(&self, id: &str) -> Result<()> {
        if id.starts_with(&self.id_prefix()) { self.producer(id).map(drop) } else { Ok(()) }
    }

    /// The client's own remedies speak of a stream's settings.
    pub fn explain(&self, mut error: Error) -> Error {
        if error.code == Code::Denied {
            error.remedy = Some(format!(
                "check the URL's login. It needs Create, Describe, DescribeConfigs, Read and Write on the topics {}.*, and \
                 Describe and Write on the transactional ids {}*",
                self.settings.prefix,
                self.id_prefix()
            ));
        }
        error.remedy = error.remedy.map(|fix| fix.replace("KAFKAOPTION", "the URL's option"));
        error
    }
}
