use crate::Names;
use crate::kafka::Kafka;
use crate::local::Local;
use crate::store::{Isolation, Store};
use std::collections::BTreeSet;
use std::sync::Arc;
use strait_params::{BusConfig, BusSettings};
use strait_runtime::process::blocking;
use strait_runtime::{Code, Error, Result};

/// One store, in one namespace. It connects when first used.
#[derive(Clone)]
pub struct Bus {
    config: Arc<BusConfig>,
    names: Names,
    store: Arc<dyn Store>,
}

impl Bus {
    /// Finds a setting that is unknown, malformed or reserved, with no connection.
    pub fn check_settings(settings: &BusSettings) -> Result<()> {
        Kafka::check_options(&settings.kafka_options)
    }

    pub fn new(settings: &BusSettings) -> Result<Self> {
        Self::open(settings.resolve()?)
    }

    pub fn open(config: BusConfig) -> Result<Self> {
        let store: Arc<dyn Store> = match config.brokers {
            Some(_) => Arc::new(Kafka::new(&config)?),
            None => Arc::new(Local::new(config.file())),
        };
        Ok(Self { names: Names::new(config.namespace.as_deref()), config: config.into(), store })
    }

    pub fn names(&self) -> &Names {
        &self.names
    }

    pub fn config(&self) -> &BusConfig {
        &self.config
    }

    pub fn store(&self) -> &dyn Store {
        &*self.store
    }

    /// Refuses those of `topics` that already hold records. A stream would write among them, trim them and at last
    /// delete them.
    pub async fn refuse_foreign(&self, topics: &[String]) -> Result<()> {
        if topics.is_empty() {
            return Ok(());
        }
        let store = self.store.clone();
        let existing = BTreeSet::from_iter(self.store.topics().await?);
        let found: Vec<_> = topics.iter().filter(|topic| existing.contains(*topic)).cloned().collect();
        blocking(move || {
            let mut foreign = Vec::new();
            for topic in found {
                // A capture that crashed before its first commit has left only records that were aborted.
                store.scan(&topic, None, Isolation::Committed, &mut |_| {
                    foreign.push(topic.clone());
                    Ok(false)
                })?;
            }
            if foreign.is_empty() {
                return Ok(());
            }
            let message = format!("this stream would use topics that someone else does: {}", foreign.join(", "));
            Err(Error::new(Code::NameTaken, message).remedy(
                "choose another name for the stream, or a NAMESPACE. For a stream that has begun, leave those tables \
                 out. If nothing needs those topics, delete them",
            ))
        })
        .await
    }
}
