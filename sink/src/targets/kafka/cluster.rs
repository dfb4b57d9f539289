//! What all of a sink's connections to its cluster share.

use super::settings::Settings;
use super::wire::{Directory, Wire};
use crate::destination::{Address, Lock};
use std::sync::atomic::AtomicI64;
use strait_bus::kafka::{Kafka, Sender};
use strait_bus::{Bus, Names, Purpose, Registry};
use strait_params::handler::Wrapper;
use strait_runtime::{Code, Error, Result};

/// A transaction that is left open holds its topics' readers up for this long, unless a successor ends it.
pub const TRANSACTION_TIMEOUT_MS: u64 = 60_000;

pub struct Cluster {
    pub kafka: Kafka,
    pub settings: Settings,
    /// If the format is Avro.
    pub wire: Option<Wire>,
    /// In lower case.
    pub sink: String,
    /// With its namespace.
    pub stream: String,
    /// The highest number that a record is known to have, in a format that numbers them.
    pub serial: AtomicI64,
}

fn directory(settings: &Settings) -> Result<Directory> {
    Ok(match &settings.handler {
        Some(handler) => Directory::Topic {
            name: handler.schema_topic.clone(),
            wrapper: handler.formatter.avro.unwrap_or(Wrapper::None),
        },
        None if settings.has_registry => Directory::Registry(Registry::new(&Bus::open(settings.cluster.clone())?)?),
        None => Directory::Topic { name: Some(format!("{}._schemas", settings.prefix)), wrapper: Wrapper::None },
    })
}

impl Cluster {
    pub fn new(address: &Address) -> Result<Self> {
        let settings = Settings::new(&address.login, address.handler.clone(), &address.bus)?;
        Ok(Self {
            kafka: Kafka::new(&settings.cluster)?,
            wire: settings
                .schemas
                .clone()
                .map(|schemas| Ok::<_, Error>(Wire::new(schemas, directory(&settings)?)))
                .transpose()?,
            settings,
            sink: address.sink.to_lowercase(),
            stream: address.stream.clone(),
            serial: AtomicI64::new(0),
        })
    }

    /// The topics that it needs besides its tables'.
    pub fn own_topics(&self) -> Vec<(String, Purpose)> {
        let Settings { cluster, handler, .. } = &self.settings;
        let schemas = self.wire.as_ref().and_then(|wire| match &wire.directory {
            Directory::Registry(_) => {
                cluster.registry.is_none().then(|| Names::new(cluster.namespace.as_deref()).schemas())
            }
            Directory::Topic { name, .. } => name.clone().filter(|_| handler.is_none()),
        });
        schemas
            .map(|topic| (topic, Purpose::Schemas))
            .into_iter()
            .chain([(self.checkpoint_topic(), Purpose::State)])
            .collect()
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
        let settings =
            [("partitioner", "murmur2_random"), ("compression.type", "lz4"), ("transaction.timeout.ms", &*timeout)];
        Sender::open(&self.kafka, Some(id), &settings)
    }

    /// Blocks. Ends the open transaction of another of this sink's producers.
    pub fn fence(&self, id: &str) -> Result<()> {
        if id.starts_with(&self.id_prefix()) { self.producer(id).map(drop) } else { Ok(()) }
    }

    /// The client's own remedies speak of a stream's settings.
    pub fn explain(&self, mut error: Error) -> Error {
        let (place, own_topics) = match self.settings.handler {
            Some(_) => (
                "the producer's file",
                " On the handler's topics it needs Describe and Write, and Create if they are missing",
            ),
            None => ("the URL", ""),
        };
        if error.code == Code::Denied {
            error.remedy = Some(format!(
                "check the login in {place}. It needs Create, Describe, DescribeConfigs, Read and Write on the topics {}.*, and \
                 Describe and Write on the transactional ids {}*.{own_topics}",
                self.settings.prefix,
                self.id_prefix()
            ));
        }
        error.remedy = error.remedy.map(|fix| fix.replace("KAFKAOPTION", &format!("{place}'s option")));
        error
    }
}
