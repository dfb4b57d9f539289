//! The Avro formats. Until it is sent, a record is the JSON of the same format, after a tag that stands for its schema.
//! So rows are compared, ended and verified in one way, whatever the format.

mod schema;

pub use schema::{FLAGGED_RECORD, Schema, field, legal_name};

use super::style::{Address, Conventions, Envelope, Event, Format, Images, Origin, Writer};
use crate::targets::kafka::record::Action;
use foldhash::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use strait_runtime::{Code, Error, Result};
use strait_schemas::{Column, Engine, TableDef, stable_hash};

/// A hash of a schema's text.
pub type Tag = [u8; 8];

/// The schemas that this process has written or read with.
#[derive(Default)]
pub struct Schemas(Mutex<HashMap<Tag, Arc<Schema>>>);

impl Schemas {
    fn known(&self) -> MutexGuard<'_, HashMap<Tag, Arc<Schema>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add(&self, text: String) -> Result<(Tag, Arc<Schema>)> {
        let tag = stable_hash(&text).to_be_bytes();
        let schema = match self.known().entry(tag) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => new.insert(Schema::new(text)?.into()).clone(),
        };
        Ok((tag, schema))
    }

    /// The tag, the schema and the JSON of a key or a value that is yet to be sent.
    pub fn open<'a>(&self, tagged: &'a [u8]) -> Result<(Tag, Arc<Schema>, &'a [u8])> {
        let open = |(tag, json): (&Tag, _)| Some((*tag, self.known().get(tag)?.clone(), json));
        tagged.split_first_chunk().and_then(open).ok_or_else(|| Error::internal("a record has no Avro schema"))
    }
}

/// The texts of one table's schemas.
pub struct TableSchemas {
    /// With none, a key is no Avro.
    pub key: Option<String>,
    pub value: String,
}

/// A format whose JSON an Avro schema can describe.
pub trait Described: Format {
    fn schemas(&self, def: &TableDef, origin: &Origin<'_>) -> TableSchemas;
}

pub struct Avro<F> {
    pub json: F,
    pub schemas: Arc<Schemas>,
}

/// Any two names of one length in another script than Latin are the same to Avro.
fn check_column_names(def: &TableDef) -> Result<()> {
    let mut names = HashMap::default();
    for name in def.columns.iter().map(|column| &column.name) {
        let legal = schema::legal_name(name);
        if let Some(other) = names.insert(legal.clone(), name) {
            let quoted = format!("\"{}\"", name.replace('"', "\"\""));
            return Err(Error::new(Code::Mapping, format!("columns {other} and {name} would both be {legal} in Avro"))
                .remedy(format!("give its MAP: COLSEXCEPT ({quoted}), COLMAP (USEDEFAULTS, NEW_NAME = {quoted})")));
        }
    }
    Ok(())
}

impl<F: Described> Format for Avro<F> {
    fn name(&self) -> String {
        self.json.name()
    }

    fn conventions(&self) -> Conventions {
        self.json.conventions()
    }

    fn writer(&self, engine: Engine, column: &Column) -> Option<Writer> {
        self.json.writer(engine, column)
    }

    fn envelope(&self, def: &TableDef, origin: &Origin<'_>) -> Result<Box<dyn Envelope>> {
        check_column_names(def).map_err(|error| error.context(origin.source))?;
        let TableSchemas { key, value } = self.json.schemas(def, origin);
        let tag = |text| {
            let explain =
                |error: Error| error.context(origin.source).remedy("give that field, or its column, another name");
            self.schemas.add(text).map(|(tag, _)| tag).map_err(explain)
        };
        Ok(Box::new(Tagged {
            value: tag(value)?,
            key: key.map(tag).transpose()?,
            json: self.json.envelope(def, origin)?,
        }))
    }

    fn images<'v>(&self, action: Action, value: &'v [u8]) -> Images<'v> {
        self.json.images(action, value.get(size_of::<Tag>()..).unwrap_or_default())
    }
}

struct Tagged {
    key: Option<Tag>,
    value: Tag,
    json: Box<dyn Envelope>,
}

impl Envelope for Tagged {
    fn key(&self, image: Vec<u8>) -> Vec<u8> {
        self.key.iter().flatten().copied().chain(image).collect()
    }

    fn value(&self, event: &Event<'_>) -> Vec<u8> {
        [&self.value[..], &self.json.value(event)].concat()
    }

    fn value_like(&self, last: &[u8], event: &Event<'_>) -> Option<Vec<u8>> {
        let tag: &Tag = last.first_chunk().filter(|tag| **tag != self.value)?;
        Some([&tag[..], &self.json.value(event)].concat())
    }

    fn address(&self, event: &Event<'_>) -> Result<Option<Address>> {
        self.json.address(event)
    }
}
