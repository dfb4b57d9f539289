//! What a stream needs of the place where it is kept: ordered logs, called topics, whose records have rising offsets.
//!
//! The calls that are not `async` block. `tests/contract.rs` holds every store to what is said here.

use async_trait::async_trait;
use bytes::Bytes;
use foldhash::HashMap;
use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};
use strait_runtime::{Code, Error, Findings, Result};

/// Well over the largest row, and under what any store takes.
pub const MAX_EVENT_BYTES: usize = 96 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Rows,
    Commits,
    /// Only the latest value of each key need be kept.
    State,
    Schemas,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    /// An open transaction may hide every later record, also those that are in no transaction.
    Committed,
    /// Nothing is held up, and the records of open and aborted transactions may come too.
    Uncommitted,
}

pub struct Record<'a> {
    pub offset: i64,
    pub key: &'a [u8],
    /// None removes the key.
    pub value: Option<&'a [u8]>,
    pub written_ms: Option<i64>,
}

/// A key with its value. No value removes the key.
pub type Keyed = (String, Option<Vec<u8>>);

/// What a watcher of a topic is told.
pub enum Heard<'a> {
    Record(Record<'a>),
    /// It comes about twice a second, also in an outage.
    Nothing,
    /// The topic is no longer the one that was being watched.
    Lost,
}

/// Returns whether to go on.
pub type Visitor<'a> = &'a mut dyn FnMut(Record<'_>) -> Result<bool>;
/// Returns whether to go on.
pub type Watcher = Box<dyn FnMut(Heard<'_>) -> bool + Send>;

/// An offset that a group of readers has stored.
#[derive(Clone, Copy)]
pub struct GroupOffset {
    pub offset: i64,
    /// A [`Fetcher`] showed it, and nobody has moved it since.
    pub is_shown: bool,
}

#[async_trait]
pub trait Store: Send + Sync {
    async fn topics(&self) -> Result<Vec<String>>;

    /// Makes those that are missing.
    async fn create(&self, wanted: &[(String, Purpose)]) -> Result<()>;

    async fn delete(&self, topics: &[String]) -> Result<()>;

    /// Deletes each topic's records before its offset.
    async fn trim(&self, before: &BTreeMap<String, i64>) -> Result<()>;

    /// Adds records in their order, outside any transaction, and returns once they are durable. Anyone may, at any time.
    async fn append(&self, topic: &str, records: Vec<Keyed>) -> Result<()>;

    fn has_topic(&self, topic: &str) -> Result<bool>;

    /// From the first offset that the topic holds to the next that it will give.
    fn offsets(&self, topic: &str) -> Result<Range<i64>>;

    /// Visits the records from `start`, or from the first, to the end that the topic has by now.
    fn scan(&self, topic: &str, start: Option<i64>, isolation: Isolation, visit: Visitor<'_>) -> Result<()>;

    /// Has a thread tell `watcher` of a state topic's records from `start` on. It waits out every outage.
    fn watch(&self, topic: &str, start: i64, isolation: Isolation, watcher: Watcher) -> Result<()>;

    /// The one producer of this name. What an earlier one has not committed by now, it never will.
    fn take_over(&self, name: &str) -> Result<Box<dyn Producer>>;

    /// A producer that leaves no gaps between offsets, and so need not be atomic. It is for filling new topics.
    fn copier(&self) -> Result<Box<dyn Producer>>;

    fn fetcher(&self, request: &FetchRequest<'_>) -> Result<Box<dyn Fetcher>>;

    /// The bytes that it takes on this host.
    fn size(&self) -> Option<u64> {
        None
    }

    /// Reports the topics that exist with settings under which a stream would be wrong.
    async fn check(&self, _wanted: &[(String, Purpose)], _findings: &mut Findings) -> Result<()> {
        Ok(())
    }

    /// For those of `topics` in which the group has one. A store that no outsider reads has no groups.
    fn group_offsets(&self, _group: &str, _topics: &[String]) -> Result<BTreeMap<String, GroupOffset>> {
        Ok(BTreeMap::new())
    }

    async fn delete_group(&self, _group: &str) -> Result<()> {
        Ok(())
    }
}

/// By topic, the offsets that records were given.
pub type Receipts = HashMap<String, RangeInclusive<i64>>;

/// Appends to several topics atomically. After an error it is of no more use.
pub trait Producer: Send {
    /// It does not block. `trace` is the context of the span that the record belongs to.
    fn send(&mut self, topic: &str, key: &[u8], value: &[u8], trace: Option<&str>) -> Result<()>;

    /// Puts what has been sent since the last call ahead of all that follows. A state topic may get no receipt.
    fn settle(&mut self) -> Result<Receipts>;

    /// Makes all that has been settled durable, and shows it to readers.
    fn commit(&mut self) -> Result<()>;
}

pub struct FetchRequest<'a> {
    pub commits: &'a str,
    pub start: i64,
    /// How many other topics may be read, which share its memory.
    pub tables: usize,
    /// The group under which to show its offsets.
    pub group: Option<&'a str>,
}

pub struct Fetched {
    pub offset: i64,
    pub value: Bytes,
    pub trace: Option<Bytes>,
}

/// Reads a commits topic, and the tables' topics as those records announce them. It gives only committed records, and
/// fails with [`gap`] rather than pass any over.
pub trait Fetcher {
    /// With `waits`, it gives none only after a moment in which none has come.
    fn next_commit(&mut self, waits: bool) -> Result<Option<Fetched>>;

    /// Says which topics are read next, and from where. One that is being read may go on from an earlier offset.
    fn want(&mut self, starts: &[(&str, i64)]) -> Result<()>;

    /// For a topic that is known to reach `last`. It gives none if the record takes more than a moment.
    fn next_row(&mut self, topic: &str, last: i64) -> Result<Option<Fetched>>;

    /// Says that no row is wanted for now.
    fn rest(&mut self) -> Result<()>;

    /// Call it several times a second, with the offsets that have been applied since.
    fn tend(&mut self, _applied: &BTreeMap<String, i64>) -> Result<()> {
        Ok(())
    }
}

pub fn gap(message: String) -> Error {
    Error::new(Code::StreamGap, message)
        .remedy("records were deleted or expired before this reader came to them; `strait drop` it, and load again")
}
