//! The records of a stream's state topic. They are JSON, and fields are only ever added.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use strait_params::Interruption;
use strait_runtime::{Code, Error, Handle, Login, Tally, leave_out};
use strait_schemas::{CommitRecord, Csn, Ddl, Position, TableDef, TableId, TableName};

/// A place in the commits topic. Reading from `offset`, and passing over what ends at or before `position`, leads
/// to the record that follows `position`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    pub offset: i64,
    pub position: Position,
}

/// Written once, before anything is made on the source.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StreamRecord {
    /// Tells this stream from an earlier one of the same name.
    pub id: String,
    pub capture: String,
    /// The source's own identity, which no change of address alters.
    pub source_identity: String,
    pub source_address: String,
    /// What it holds on a PostgreSQL source, which a physical copy of that database lacks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slot: Option<String>,
    /// With none, the registry is the built-in one.
    pub registry: Option<String>,
    /// For a pump's stream, the id of the one that it reads. The source's identity and address are that one's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input: Option<String>,
    /// Its first transaction holds the rows that the tables had.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub begins_with_load: bool,
    /// It has no other transaction.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ends_with_load: bool,
}

impl StreamRecord {
    /// Fails unless `identity`, which `login` has, is that of the stream's source.
    pub fn check_source(&self, login: &Login, identity: &str) -> Result<(), Error> {
        if self.source_identity == identity {
            return Ok(());
        }
        let message = format!("SOURCEDB {login} is not the database that the stream comes from");
        Err(Error::new(Code::Parameters, message).remedy(format!("name the one at {}", self.source_address)))
    }
}

/// Written with every batch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProgressRecord {
    /// The capture process that wrote it.
    pub owner: String,
    /// An offset in the commits topic at or before the batch's commit record.
    pub scan_from: i64,
    /// That record, without its lists.
    pub commit: CommitRecord,
    /// The stream holds the commits after this one.
    #[serde(default)]
    pub began_csn: Csn,
    /// The changes that the capture's rules have left out, up to the restart point.
    #[serde(default)]
    pub skipped: u64,
    /// Those that have grown since their own records were written.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tallies: Vec<(TableId, Tally)>,
    /// A digest of the patterns by which the capture selects tables. The stream says nothing of any others.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selection: Option<String>,
}

/// Rows changed without a trace in the stream. A copy of the table from before `csn` must be loaded again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReloadMarker {
    pub csn: Csn,
    pub reason: String,
}

/// A table that the capture's patterns select, and whose changes the stream does not carry.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Uncovered {
    /// As the source names it.
    pub table: TableName,
    /// Follows "is not replicated:", as "it is unlogged" does.
    pub reason: String,
    /// What would have it covered. Excluding the table always works too, and need not be said.
    pub remedy: String,
}

impl Uncovered {
    pub fn error(&self) -> Error {
        let Self { table, reason, remedy } = self;
        Error::new(Code::NotCovered, format!("{table} is not replicated: {reason}"))
            .remedy(format!("{remedy}\nor {}", leave_out(table)))
    }
}

/// A sink wrote to a source table, and the capture left that out with neither GETREPLICATES nor IGNOREREPLICATES.
/// Each sink of the stream judges whether its own target lacks those changes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Omission {
    pub capture: String,
    /// The databases that the changes had been through.
    pub path: String,
    /// Where the first of them was left out.
    pub csn: Csn,
    /// Where GETREPLICATES took effect, if it has.
    pub until: Option<Csn>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct List<T> {
    pub items: T,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SecretRecord {
    pub secret: String,
}

/// The stream is on its way from one store to another. Both have this record, and neither may be used.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    pub stream_id: String,
    /// The brokers that it goes to.
    pub to: String,
    /// Those that it fills there.
    pub topics: Vec<String>,
}

/// A capture found that the source's log does not continue the stream.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogLost {
    pub capture: String,
    pub message: String,
    pub remedy: String,
    /// The manager runs that capture.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_managed: bool,
    /// The user has agreed to go on without the missing changes. The finding goes once every table is marked for a load.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_accepted: bool,
}

impl LogLost {
    pub fn error(&self) -> Error {
        let Self { capture, message, remedy, is_managed, .. } = self;
        let recheck = Handle { name: capture.clone(), is_managed: *is_managed }.recheck_log();
        let fix = format!("{remedy}\nOnce the right server or the missing log is back, run: {recheck}");
        Error::new(Code::LogLost, message).remedy(fix)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableRecord {
    /// The newest definition. Each row change names its own through its schema.
    pub def: Arc<TableDef>,
    pub topic: String,
    /// Where the table joined the stream.
    pub since: Cursor,
    /// Why its changes are no longer captured, if they are not.
    pub left: Option<String>,
    #[serde(rename = "hole")]
    pub reload_marker: Option<ReloadMarker>,
    /// Whatever the source must remember of the table. Only that source reads it.
    pub source_note: String,
    /// The names that its columns have had on the source, and have no longer.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former_columns: Vec<String>,
    /// The positions that its changes of definition took, in the latest transaction that had any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ddl_positions: Vec<Position>,
    /// Unless the stream has the source's rows as they are, how they came to be what they are.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shaping: Option<Shaping>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub republished: Option<Republished>,
    /// Where the source dropped it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dropped_csn: Option<Csn>,
}

/// The latest time that the capture has published a table's rows again, or has tried to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Republished {
    /// It answers the reload markers up to here.
    pub csn: Csn,
    /// And the [`LoadRecord`]s up to this number.
    pub request: i64,
    /// Why the table could not be read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
}

/// What a load must do to the source's rows, so that they are as the stream has them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shaping {
    /// The table as the database has it.
    pub source: Arc<TableDef>,
    /// The name and the TABLE statement of the capture, and of each pump after it.
    pub rules: Vec<(String, String)>,
    /// Whether one of them must guess at old rows, and so marks changes with `if_missing`.
    #[serde(default)]
    pub guesses: bool,
}

impl TableRecord {
    /// For a table that is not in a stream yet.
    pub fn expected(def: TableDef) -> Self {
        let def = def.into();
        let topic = String::new();
        let source_note = String::new();
        let since = Cursor::default();
        let ddl_positions = Vec::new();
        Self {
            def,
            topic,
            since,
            left: None,
            reload_marker: None,
            source_note,
            former_columns: Vec::new(),
            ddl_positions,
            shaping: None,
            republished: None,
            dropped_csn: None,
        }
    }

    /// The table as it was just after `position`, given all its DDL in order. None if it did not exist then.
    pub fn at(&self, position: Position, history: &[Arc<Ddl>]) -> Option<Self> {
        match history.get(history.partition_point(|ddl| ddl.position <= position)) {
            Some(next) => Some(Self { def: next.before.clone()?, left: None, ..self.clone() }),
            None if history.last().is_some_and(|last| last.after.is_none()) => None,
            None => Some(self.clone()),
        }
    }

    /// The table as the database has it.
    pub fn source_def(&self) -> &Arc<TableDef> {
        self.shaping.as_ref().map_or(&self.def, |shaping| &shaping.source)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SinkRecord {
    pub name: String,
    pub target_address: String,
    /// It needs no commit record before this offset. Until it has said so, it needs them all.
    #[serde(default)]
    pub needs_from: i64,
}

impl SinkRecord {
    /// How often a reader says how far it has come.
    pub const INTERVAL: Duration = Duration::from_secs(15);
}

/// What retention has taken, or is about to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trimmed {
    /// Where the stream now begins.
    pub start: Cursor,
    /// It holds the commits after this one.
    pub csn: Csn,
    /// By topic, the offset at which its changes after that begin.
    pub topics: BTreeMap<String, i64>,
    /// The highest id of a table whose record is gone. No new table may get it, since checkpoints may still name it.
    #[serde(default)]
    pub last_table: i64,
}

/// Asks a sink to load tables, or a capture to publish their rows again. A checkpoint, or a table's record, holds the
/// number of the last one that has been taken up.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LoadRecord {
    pub sink: String,
    pub number: i64,
    /// Each with its target table, which for a capture is empty.
    pub tables: Vec<(TableId, String)>,
    /// Whether a first load may replace the rows that it finds.
    pub overwrites: bool,
    pub rate: Option<u64>,
    pub parallelism: Option<usize>,
}

/// A sink's target has taken its source's place, so the sink applies nothing more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cutover {
    /// The target holds the source's commits up to this one, and the source is to have no later change.
    pub csn: Csn,
    /// A place in the stream that is no later than that commit.
    pub cursor: Cursor,
    /// The user has been told to start the application, so the target may have rows and counters of its own.
    pub is_open: bool,
}

/// Where a GoldenGate Replicat had come to when a sink took its place.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Takeover {
    /// The target holds every commit up to this one.
    pub csn: Csn,
    /// And of the transactions that share the next CSN, those with these ids.
    pub applied: Vec<String>,
    /// The Replicat, its checkpoint table and what that said, by which a later start sees that it has run on.
    pub replicat: String,
    pub table: String,
    pub mark: String,
}

/// EVENTACTIONS has a group go no further than this CSN.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EventStop {
    pub csn: Csn,
    pub how: Interruption,
    /// In words.
    pub event: String,
    /// A process has ended for it. Those that were standing by end too, and one that starts later goes on.
    pub has_stopped: bool,
}

/// The keys that a stream's rows have been encrypted with.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Keys {
    /// By name, each one's check value.
    pub checks: BTreeMap<String, String>,
    /// None once rows are no longer encrypted.
    pub current: Option<String>,
}

/// How far a sequence that SEQUENCE selects has come on the source.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SequenceRecord {
    pub name: TableName,
    /// No number from here on has been given out. It may have more digits than JSON's numbers do.
    pub next: String,
    pub step: i64,
}
