//! Where Avro schemas live: in a Confluent-compatible registry, or in a topic.

mod builtin;
mod external;

pub use builtin::SchemaLog;

use crate::Bus;
use builtin::Builtin;
use external::External;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use strait_runtime::{Code, Error, Result};
use tokio::sync::Mutex;

/// A subject and a schema's text.
pub type Registration = (String, String);

enum Backend {
    Builtin(Builtin),
    External(Box<External>),
}

/// What was once registered or fetched is remembered, so an outage holds up only what is new.
#[derive(Clone)]
pub struct Registry {
    backend: Arc<Backend>,
    texts: Arc<Mutex<HashMap<u32, Arc<str>>>>,
}

impl Registry {
    pub fn new(bus: &Bus) -> Result<Self> {
        let backend = match &bus.config().registry {
            Some(login) => Backend::External(Box::new(External::new(login)?)),
            None => Backend::Builtin(Builtin::new(bus.clone())),
        };
        Ok(Self { backend: Arc::new(backend), texts: Arc::default() })
    }

    /// With none, it is the built-in one.
    pub fn address(&self) -> Option<&str> {
        match &*self.backend {
            Backend::Builtin(_) => None,
            Backend::External(external) => Some(external.address()),
        }
    }

    pub async fn check(&self) -> Result<()> {
        match &*self.backend {
            Backend::Builtin(_) => Ok(()),
            Backend::External(external) => external.check().await,
        }
    }

    /// The id of each schema. Each is known to be readable by that id.
    pub async fn register(&self, wanted: &[Registration]) -> Result<Vec<u32>> {
        match &*self.backend {
            Backend::Builtin(builtin) => builtin.register(wanted).await,
            Backend::External(external) => external.register(wanted).await,
        }
    }

    pub async fn schema(&self, id: u32) -> Result<Arc<str>> {
        let mut texts = self.texts.lock().await;
        if let Some(text) = texts.get(&id) {
            return Ok(text.clone());
        }
        let text = match &*self.backend {
            Backend::Builtin(builtin) => builtin.schema(id).await?,
            Backend::External(external) => external.schema(id).await?,
        };
        let text = text.ok_or_else(|| {
            Error::new(
                Code::Unreadable,
                format!("{} has no schema {id}", self.address().unwrap_or("the built-in registry")),
            )
            .remedy("check that REGISTRY is the one that the capture uses; if it lost schemas, restore them")
        })?;
        Ok(texts.entry(id).or_insert(text).clone())
    }

    /// Has the built-in registry read anew, since its store may have lost what was read from it.
    pub(crate) async fn forget(&self) {
        if let Backend::Builtin(builtin) = &*self.backend {
            builtin.forget().await;
            self.texts.lock().await.clear();
        }
    }

    /// Takes in where a stream's state says that the built-in registry has its schemas.
    pub(crate) fn list_claims(&self, claims: &[Range<i64>]) {
        if let Backend::Builtin(builtin) = &*self.backend {
            builtin.list_claims(claims);
        }
    }

    /// That list with the places of these registrations, if it lacks any of them.
    pub(crate) async fn unlisted_claims(&self, registered: &[Registration]) -> Option<Vec<Range<i64>>> {
        match &*self.backend {
            Backend::Builtin(builtin) => builtin.unlisted_claims(registered).await,
            Backend::External(_) => None,
        }
    }

    /// The built-in registry as it is now. None for an external one.
    pub async fn log(&self) -> Result<Option<Arc<SchemaLog>>> {
        match &*self.backend {
            Backend::Builtin(builtin) => builtin.refresh().await.map(Some),
            Backend::External(_) => Ok(None),
        }
    }
}
