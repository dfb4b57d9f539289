use crate::event::Truncation;
use crate::{Csn, Ddl, Position, Progress, TableId};
use serde::{Deserialize, Serialize};

/// Announces one batch, and gives the stream its order. `avro/commit.avsc` documents the fields.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommitRecord {
    pub format: i32,
    pub previous: Position,
    pub first: Position,
    pub last: Position,
    pub boundary: bool,
    pub complete: Progress,
    pub catalog_version: i64,
    pub tables: Vec<TableEvents>,
    pub truncates: Vec<Truncation>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ddl: Vec<Ddl>,
    #[serde(default)]
    pub open_transaction: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reloads: Vec<Reload>,
}

/// Tells the stream's consumers of a table whose topic alone would leave them with the wrong rows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reload {
    pub table: TableId,
    pub topic: String,
    pub csn: Csn,
    pub stage: ReloadStage,
}

/// In the order of the schema's symbols.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum ReloadStage {
    Needed,
    Begun,
    Ended,
}

impl CommitRecord {
    /// The id of the transaction that a stream's load is, followed by what tells one try at it from the next.
    pub const LOAD: &str = "load ";

    /// Whether it is a piece of the load that the stream begins with, and not the last.
    pub fn is_loading(&self) -> bool {
        self.open_transaction.starts_with(Self::LOAD)
    }

    pub fn is_heartbeat(&self) -> bool {
        self.last == self.previous
    }
}

/// The row changes that a batch holds for one table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableEvents {
    pub table: TableId,
    pub topic: String,
    pub count: i64,
    pub last: Position,
    pub first_offset: i64,
    pub last_offset: i64,
}
