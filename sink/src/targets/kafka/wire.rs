//! Between the records of an Avro format, which are [tagged JSON](super::format::avro) within Strait, and the bytes in
//! their topics. All calls block.

use super::format::avro::{Schema, Schemas, Tag};
use super::format::golden_gate::avro::{java_hash, wrap, wrapper_schema};
use foldhash::HashMap;
use rdkafka::Message;
use rdkafka::message::Headers;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use strait_bus::Registry;
use strait_bus::kafka::Kafka;
use strait_bus::store::{Isolation, Store};
use strait_params::handler::Wrapper;
use strait_runtime::{Code, Error, Result};
use strait_schemas::codec::{self, HEADER_LEN};
use tokio::runtime::Handle;

/// Holds the fingerprint of a bare record's schema.
pub const SCHEMA_HEADER: &str = "strait.schema";

/// How a reader finds a record's schema.
pub enum Directory {
    /// By an id in front, as Confluent has it. The keys are Avro too.
    Registry(Registry),
    /// Each schema is published before its first record, as GoldenGate has it.
    Topic { name: Option<String>, wrapper: Wrapper },
}

pub struct Wire {
    schemas: Arc<Schemas>,
    pub directory: Directory,
    ids: Mutex<Ids>,
}

/// An id is the registry's, or a fingerprint.
#[derive(Default)]
struct Ids {
    by_subject: HashMap<(String, Tag), u32>,
    schemas: HashMap<i64, (Tag, Arc<Schema>)>,
}

/// By table, the schema that one producer has last published. It goes with the producer, as its open transaction does.
pub type Announced = HashMap<String, Tag>;

/// A value as it is sent.
pub struct Encoded {
    pub bytes: Vec<u8>,
    /// For [`SCHEMA_HEADER`].
    pub fingerprint: Option<i64>,
    /// The records, as keys and values, that the schemas' topic is to get first.
    pub announcements: Vec<(String, String)>,
}

impl Wire {
    pub fn new(schemas: Arc<Schemas>, directory: Directory) -> Self {
        Self { schemas, directory, ids: Mutex::default() }
    }

    fn ids(&self) -> MutexGuard<'_, Ids> {
        self.ids.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn schema_topic(&self) -> Option<&str> {
        if let Directory::Topic { name, .. } = &self.directory { name.as_deref() } else { None }
    }

    fn registered(&self, registry: &Registry, subject: String, tagged: &[u8]) -> Result<Vec<u8>> {
        let (tag, schema, json) = self.schemas.open(tagged)?;
        let place = (subject, tag);
        let known = self.ids().by_subject.get(&place).copied();
        let id = match known {
            Some(id) => id,
            None => {
                let id = Handle::current().block_on(registry.register(&[(place.0.clone(), schema.text.clone())]))?[0];
                let mut ids = self.ids();
                ids.by_subject.insert(place, id);
                ids.schemas.insert(id.into(), (tag, schema.clone()));
                id
            }
        };
        let mut out = Vec::with_capacity(json.len());
        codec::write_header(&mut out, id);
        schema.encode(json, &mut out).map(|()| out)
    }

    /// Keys are never read back as JSON, since Kafka tells them apart by these bytes.
    pub fn key(&self, topic: &str, key: Vec<u8>) -> Result<Vec<u8>> {
        let Directory::Registry(registry) = &self.directory else { return Ok(key) };
        self.registered(registry, format!("{topic}-key"), &key)
    }

    /// `table` is the qualified name of the table that the value is of.
    pub fn value(&self, topic: &str, table: &str, value: &[u8], announced: &mut Announced) -> Result<Encoded> {
        let wrapper = match &self.directory {
            Directory::Registry(registry) => {
                let bytes = self.registered(registry, format!("{topic}-value"), value)?;
                return Ok(Encoded { bytes, fingerprint: None, announcements: Vec::new() });
            }
            Directory::Topic { wrapper, .. } => *wrapper,
        };
        let (tag, schema, json) = self.schemas.open(value)?;
        let mut announcements = Vec::new();
        if announced.get(table) != Some(&tag) {
            let own = wrapper_schema(wrapper).filter(|_| announced.is_empty());
            announcements.extend(own.map(|text| ("oracle.goldengate.generic_wrapper".into(), text)));
            announcements.push((table.into(), schema.text.clone()));
            announced.insert(table.into(), tag);
        }
        let mut bytes = Vec::with_capacity(json.len());
        schema.encode(json, &mut bytes)?;
        let bytes = match wrapper {
            Wrapper::None => bytes,
            Wrapper::Fingerprint => wrap(table, schema.fingerprint, &bytes),
            Wrapper::Hash => wrap(table, java_hash(&schema.text).into(), &bytes),
        };
        Ok(Encoded { bytes, fingerprint: Some(schema.fingerprint), announcements })
    }

    fn fetch(&self, kafka: &Kafka, id: i64) -> Result<()> {
        match &self.directory {
            Directory::Registry(registry) => {
                let text = Handle::current().block_on(registry.schema(id as u32))?;
                let schema = self.schemas.add(text.to_string())?;
                self.ids().schemas.insert(id, schema);
                Ok(())
            }
            Directory::Topic { name, .. } => name.iter().try_for_each(|topic| {
                kafka.scan(topic, None, Isolation::Committed, &mut |record| {
                    let text = String::from_utf8_lossy(record.value.unwrap_or_default());
                    let schema = self.schemas.add(text.into()).ok();
                    self.ids().schemas.extend(schema.map(|(tag, schema)| (schema.fingerprint, (tag, schema))));
                    Ok(true)
                })
            }),
        }
    }

    /// The value of a record in a table's topic, as it was before it was sent.
    pub fn read_back(&self, kafka: &Kafka, message: &impl Message) -> Result<Option<Vec<u8>>> {
        let Some(bytes) = message.payload() else { return Ok(None) };
        let unreadable = || {
            let place =
                format!("offset {} of {}, partition {}", message.offset(), message.topic(), message.partition());
            Error::new(Code::Unreadable, format!("no schema goes with the record at {place}"))
                .remedy("restore the schemas. Or stop the sink and delete that topic, which is then loaded anew")
        };
        let found = match self.directory {
            Directory::Registry(_) => codec::schema_id(bytes).ok().map(|id| (id.into(), &bytes[HEADER_LEN..])),
            Directory::Topic { .. } => {
                let header = message.headers().and_then(|all| all.iter().find(|header| header.key == SCHEMA_HEADER));
                header.and_then(|header| str::from_utf8(header.value?).ok()?.parse().ok()).map(|id| (id, bytes))
            }
        };
        let (id, datum) = found.ok_or_else(unreadable)?;
        if !self.ids().schemas.contains_key(&id) {
            self.fetch(kafka, id)?;
        }
        let (tag, schema) = self.ids().schemas.get(&id).cloned().ok_or_else(unreadable)?;
        let mut value = tag.to_vec();
        schema.decode(datum, &mut value).ok_or_else(unreadable)?;
        Ok(Some(value))
    }
}
