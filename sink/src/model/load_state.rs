//! What a checkpoint keeps of its table's load. It is stored as JSON, so fields are only ever added.

use serde::{Deserialize, Serialize};
use strait_bus::Cursor;
use strait_schemas::{Cell, Csn, Position, Row, TableDef, Value};

/// Oracle's column holds 4,000 characters.
const LONGEST_KEY: usize = 3000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LoadState {
    /// The number of the last `strait load` that named the table.
    pub request: i64,
    /// The load that the table awaits needs no INITIALLOAD.
    pub is_asked: bool,
    /// The table was made without its ordinary indexes, which its load is to build.
    pub owes_indexes: bool,
    pub part: Option<LoadedPart>,
    /// The table has the first chunks of a load that cannot resume, and so no copy that a reader could use.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_partial: bool,
}

/// The rows that a load has committed so far.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LoadedPart {
    /// The rows are as of this commit.
    pub csn: Csn,
    /// A place in the stream that is no later than that commit.
    pub cursor: Cursor,
    /// A hash of the definition and the rules that made the rows.
    #[serde(rename = "recipe")]
    pub fingerprint: u64,
    pub rows_read: i64,
    /// The rows are the source's up to this key, whose values are text in hexadecimal. Empty if the load cannot resume.
    pub last_key: Vec<String>,
}

impl LoadState {
    pub(crate) fn to_json(&self) -> Option<String> {
        serde_json::to_string(self).ok().filter(|_| *self != Self::default())
    }

    /// The position of the last row that is committed.
    pub(crate) fn reached(&self) -> Position {
        self.part.as_ref().map_or(Position::START, |part| Position { csn: part.csn, seq: part.rows_read })
    }
}

impl LoadedPart {
    pub(crate) fn write_key(table: &TableDef, row: &Row) -> Vec<String> {
        let text =
            |at: &usize| if let Cell::Value(value) = &row[*at] { Some(hex::encode(value.to_string())) } else { None };
        let key: Option<Vec<_>> = table.key.iter().map(text).collect();
        key.filter(|key| key.iter().map(String::len).sum::<usize>() <= LONGEST_KEY).unwrap_or_default()
    }

    pub(crate) fn read_key(&self, table: &TableDef) -> Option<Row> {
        let cell = |(at, text): (&usize, &String)| {
            Value::parse(table.columns[*at].ty.kind, hex::decode(text).ok()?.into()).map(Cell::Value)
        };
        let key: Row = table.key.iter().zip(&self.last_key).map(cell).collect::<Option<_>>()?;
        (!key.is_empty() && key.len() == table.key.len()).then_some(key)
    }
}
