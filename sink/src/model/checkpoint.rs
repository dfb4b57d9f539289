//! A checkpoint says how far one source table has come in one target table, and which worker may move it. Each sink also
//! has a head checkpoint, with no table, which says where the sink stands among the tables that DDL creates.
//!
//! **Invariant:** a position changes only in the transaction that writes the changes up to that position, and only if the
//! checkpoint still has the [`Version`] that this worker last saw. So after any crash the rows and the checkpoint agree,
//! and a worker that was replaced, or that did not learn whether its commit went through, writes nothing. A consumer
//! group's offsets could give neither.
//!
//! A checkpoint may be early: a table that has had no change since may have been passed without being written. A restart
//! reads from the earliest checkpoint, and each table passes over what it already holds.

use super::{Counters, LoadState};
use serde::{Deserialize, Serialize};
use strait_bus::{Cursor, State};
use strait_runtime::Periods;
use strait_runtime::process::now_ms;
use strait_schemas::{Csn, Position, Progress, TableId};

/// Numbers an affinity group: the tables that must stay with one worker.
pub type Group = i64;

/// The group of the head checkpoint, and of those that no MAP covers.
pub const HEAD_GROUP: Group = 0;

/// The most bytes of a stream's place that a head checkpoint has room for.
const LONGEST_PLACE: usize = 400;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TableState {
    /// Being copied, or copied at another moment than the other tables and not yet level with them.
    Loading,
    Following,
    /// Waiting behind an error under REPERROR's PARK, or not yet level with the other tables after one.
    Parked,
    /// The state of the head checkpoint while a DDL is being applied.
    Altering,
}

impl TableState {
    pub const ALL: [Self; 4] = [Self::Loading, Self::Following, Self::Parked, Self::Altering];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Loading => "loading",
            Self::Following => "following",
            Self::Parked => "parked",
            Self::Altering => "altering",
        }
    }
}

/// Names a route, and so its checkpoint.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RouteKey {
    pub source: TableId,
    pub target: String,
}

impl RouteKey {
    pub const HEAD: Self = Self { source: TableId(0), target: String::new() };
}

/// What a compare-and-set compares.
#[derive(PartialEq, Eq)]
pub struct Version<'a> {
    pub owner: &'a str,
    pub epoch: i64,
    pub cursor: Cursor,
}

/// A target may store it as JSON, so its fields keep their names, and a new one needs a default.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub source_table: TableId,
    pub target_table: String,
    pub stream_id: String,
    /// The source table's name. The head has no table, and keeps [`Self::stream_place`] here.
    pub source_name: String,
    /// A checkpoint that no MAP covers any more stays where it is, and goes on from there if one does again.
    pub is_mapped: bool,
    pub state: TableState,
    /// Rises at each hand-over, also from a worker to itself, which fences that worker's earlier connections.
    pub epoch: i64,
    pub owner: String,
    pub group: Group,
    /// Where to resume reading the stream.
    pub cursor: Cursor,
    /// The next offset of the table's topic, for the consumer group to show.
    pub table_offset: i64,
    /// The table holds every commit up to this CSN, and up to this time on the source's clock.
    pub complete_csn: Csn,
    pub complete_ms: i64,
    /// Where the table stands if that is at a barrier, which the cursor cannot point at.
    pub reached: Position,
    /// The CSN that the table's copy is as of. Zero says that an earlier copy is to be replaced.
    pub loaded_csn: Option<Csn>,
    pub load: LoadState,
    pub counters: Counters,
    pub periods: Periods,
    /// Why the table is parked, or the DDL that is being applied.
    pub detail: Option<String>,
    /// In the head checkpoint, how many steps of the DDL that is being applied are done.
    pub ddl_step: usize,
    /// The database that the stream comes from, as paths name it.
    pub origin: Option<String>,
}

impl Checkpoint {
    /// A checkpoint that has no owner yet.
    pub(crate) fn new(state: &State, key: RouteKey, cursor: Cursor) -> Self {
        Self {
            source_table: key.source,
            target_table: key.target,
            stream_id: state.stream_id().into(),
            source_name: String::new(),
            is_mapped: true,
            state: TableState::Following,
            epoch: 1,
            owner: String::new(),
            group: HEAD_GROUP,
            cursor,
            table_offset: 0,
            complete_csn: 0,
            complete_ms: 0,
            reached: Position::START,
            loaded_csn: None,
            load: LoadState::default(),
            counters: Counters::default(),
            periods: Periods::default(),
            detail: None,
            ddl_step: 0,
            origin: None,
        }
    }

    pub(crate) fn key(&self) -> RouteKey {
        RouteKey { source: self.source_table, target: self.target_table.clone() }
    }

    pub(crate) fn is_for(&self, key: &RouteKey) -> bool {
        self.source_table == key.source && self.target_table == key.target
    }

    pub(crate) fn version(&self) -> Version<'_> {
        Version { owner: &self.owner, epoch: self.epoch, cursor: self.cursor }
    }

    pub fn is_head(&self) -> bool {
        self.target_table.is_empty()
    }

    /// A stream's place, as a head checkpoint stores it.
    pub(crate) fn stored_place(place: &str) -> &str {
        &place[..place.floor_char_boundary(LONGEST_PLACE)]
    }

    /// Where the stream is kept, if this is the head.
    pub(crate) fn stream_place(&self) -> Option<&str> {
        Some(&*self.source_name).filter(|place| self.is_head() && !place.is_empty())
    }

    pub(crate) fn count(&mut self, more: Counters) {
        self.periods.roll(now_ms(), self.counters.operations());
        self.counters += more;
    }

    /// How far the table has come in the stream. The cursor may be earlier, since it cannot point inside a commit record.
    pub fn passed(&self) -> Position {
        Position::end_of(self.complete_csn).max(self.cursor.position).max(self.reached)
    }

    /// The table has had its changes up to here, by the stream or by a load.
    pub fn applied_up_to(&self) -> Position {
        Position::end_of(self.loaded_csn.unwrap_or(0)).max(self.passed())
    }

    pub fn awaits_reload(&self) -> bool {
        self.state == TableState::Loading && self.loaded_csn == Some(0)
    }

    pub fn awaits_first_load(&self) -> bool {
        self.state == TableState::Loading && self.loaded_csn.is_none()
    }

    pub fn awaits_load(&self) -> bool {
        self.awaits_first_load() || self.awaits_reload()
    }

    /// Has a load replace the table's rows, from its start.
    pub(crate) fn mark_for_reload(&mut self) {
        self.state = TableState::Loading;
        self.loaded_csn = Some(0);
        self.load.is_partial |= self.load.part.take().is_some();
    }

    pub(crate) fn is_before(&self, end: Cursor) -> bool {
        self.cursor.offset < end.offset && self.cursor.position <= end.position
    }

    /// Moves the checkpoint to the end of a span.
    pub(crate) fn advance(&mut self, end: Cursor, complete: &Progress) {
        self.cursor = end;
        self.complete_csn = self.complete_csn.max(complete.csn);
        self.complete_ms = complete.time_ms;
    }

    /// Moves the checkpoint to a place inside a source transaction, or at its start.
    pub(crate) fn reach(&mut self, position: Position) {
        self.reached = self.reached.max(position);
        self.complete_csn = self.complete_csn.max(position.csn - 1);
    }
}
