//! What differs between formats, and what they share of writing JSON.

use crate::targets::kafka::record::{Action, Stamp};
use base64::Engine as _;
use serde::Deserialize;
use serde_json::value::RawValue;
use strait_runtime::Result;
use strait_schemas::{Column, Engine, Misfit, Op, TableDef, TableName, Value};

/// Appends one column's value as JSON.
pub type Writer = Box<dyn Fn(&Value, &mut Vec<u8>) -> Result<(), Misfit> + Send + Sync>;

/// Where a table's records come from and go to.
pub struct Origin<'a> {
    pub prefix: &'a str,
    pub topic: &'a str,
    pub database: &'a str,
    pub source: &'a TableName,
    /// The columns that an old row may lack, even where the source logs whole rows.
    pub unlogged_old_columns: &'a [usize],
}

/// A row before and after a change, each as a JSON object.
#[derive(Clone, Copy, Default)]
pub struct Images<'a> {
    pub before: Option<&'a [u8]>,
    pub after: Option<&'a [u8]>,
}

#[derive(Clone, Copy)]
pub struct Event<'a> {
    pub action: Action,
    pub images: Images<'a>,
    pub stamp: Stamp,
    /// The source's name for the transaction. It is empty for what a load or a truncate has ended.
    pub transaction: &'a str,
    /// None for a truncate, and for what a load has ended.
    pub op: Option<&'a Op>,
    pub tokens: &'a [(String, String)],
}

impl<'a> Event<'a> {
    /// One that no change of the source's stands behind.
    pub fn new(action: Action, images: Images<'a>, stamp: Stamp) -> Self {
        Self { action, images, stamp, transaction: "", op: None, tokens: &[] }
    }
}

/// Where a handler's templates send a record.
pub struct Address {
    pub topic: String,
    pub key: Option<Vec<u8>>,
}

#[derive(Clone, Copy, Default)]
pub struct Conventions {
    /// An update or a delete carries the old row, which a reader takes back.
    pub has_old_rows: bool,
    pub has_tombstones: bool,
    /// The records of a key change each name the other key in a header.
    pub names_other_key: bool,
    /// Its records have a place for a number that rises as they are sent.
    pub has_serials: bool,
    pub omits_nulls: bool,
    /// A key holds its schema, or that schema's id.
    pub describes_keys: bool,
}

pub trait Format: Send + Sync {
    /// With each option that changes its records. It is stored.
    fn name(&self) -> String;

    fn conventions(&self) -> Conventions;

    /// None for a type that it has no form for.
    fn writer(&self, engine: Engine, column: &Column) -> Option<Writer>;

    /// Each column of `def` must have a writer.
    fn envelope(&self, def: &TableDef, origin: &Origin<'_>) -> Result<Box<dyn Envelope>>;

    /// Finds them in a record's value. It gives none for a value that is not of this format.
    fn images<'v>(&self, action: Action, value: &'v [u8]) -> Images<'v>;
}

/// What goes round one table's images.
pub trait Envelope: Send + Sync {
    fn key(&self, image: Vec<u8>) -> Vec<u8> {
        image
    }

    fn value(&self, event: &Event<'_>) -> Vec<u8>;

    /// For an event whose image comes from the earlier value `last`, and so may be of other columns. None if
    /// [`Self::value`] would describe that image rightly.
    fn value_like(&self, _last: &[u8], _event: &Event<'_>) -> Option<Vec<u8>> {
        None
    }

    /// None unless the format is a handler's.
    fn address(&self, _event: &Event<'_>) -> Result<Option<Address>> {
        Ok(None)
    }
}

/// An object with the members `before` and `after`.
#[derive(Default, Deserialize)]
pub struct BothImages<'a> {
    #[serde(borrow)]
    before: Option<&'a RawValue>,
    #[serde(borrow)]
    after: Option<&'a RawValue>,
}

impl<'a> From<BothImages<'a>> for Images<'a> {
    fn from(BothImages { before, after }: BothImages<'a>) -> Self {
        let bytes = |image: &'a RawValue| image.get().as_bytes();
        Self { before: before.map(bytes), after: after.map(bytes) }
    }
}

pub fn write_json(out: &mut Vec<u8>, value: &(impl serde::Serialize + ?Sized)) {
    // Writing text or a number to a Vec cannot fail.
    let _ = serde_json::to_writer(out, value);
}

/// Appends what `write` does, in quotes. That must need no escaping.
pub fn quoted(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    out.push(b'"');
    write(out);
    out.push(b'"');
}

pub fn write_base64(out: &mut Vec<u8>, bytes: &[u8]) {
    quoted(out, |out| out.extend_from_slice(base64::prelude::BASE64_STANDARD.encode(bytes).as_bytes()));
}
