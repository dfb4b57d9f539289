//! The checkpoint table: one row for each sink, stream, source table and target table, and for each
//! sink a head row, with no table, which says where the sink stands among the tables that DDL creates. Its
//! `source_name` says where the stream is kept.
//!
//! **Invariant:** a row's position changes only in the transaction that writes the changes up to that position, as
//! its first write, and only if the row still has the owner, epoch and position that this process last saw. So after any
//! crash the rows and the checkpoint agree, and a process that was replaced, or that did not learn whether its
//! commit went through, writes nothing. A consumer group's offsets could give neither.

mod store;

pub use store::{Checkpoints, Holding, compare_and_set, find_checkpoint_table};

use crate::load::LoadState;
use strait_bus::{Cursor, State, Stream};
use strait_databases::{Database, TextRow};
use strait_runtime::process::now_ms;
use strait_runtime::{Code, Error, Operations, Periods, Result};
use strait_schemas::{Csn, Engine, Position, Progress, TableId};

const TABLE: &str = "strait_checkpoints";
const FORMAT: i64 = 1;

const DEFINITION: &str = "(
  sink VARCHAR(64) NOT NULL,
  stream VARCHAR(128) NOT NULL,
  source_table BIGINT NOT NULL,
  target_table VARCHAR(300) NOT NULL,
  format INT NOT NULL,
  stream_id VARCHAR(32) NOT NULL,
  source_name VARCHAR(400) NOT NULL,
  mapped SMALLINT NOT NULL,
  state VARCHAR(16) NOT NULL,
  epoch BIGINT NOT NULL,
  owner VARCHAR(300) NOT NULL,
  commit_offset BIGINT NOT NULL,
  table_offset BIGINT NOT NULL,
  csn BIGINT NOT NULL,
  seq BIGINT NOT NULL,
  complete_csn BIGINT NOT NULL,
  complete_ms BIGINT NOT NULL,
  loaded_csn BIGINT,
  loaded_rows BIGINT NOT NULL,
  inserts BIGINT NOT NULL,
  updates BIGINT NOT NULL,
  deletes BIGINT NOT NULL,
  truncates BIGINT NOT NULL,
  origin VARCHAR(1000),
  skipped BIGINT NOT NULL,
  collisions BIGINT NOT NULL,
  discards BIGINT NOT NULL,
  exceptions BIGINT NOT NULL,
  detail TEXT,
  reached_csn BIGINT NOT NULL,
  reached_seq BIGINT NOT NULL,
  ddl_step INT NOT NULL,
  load_state TEXT,
  conflicts BIGINT NOT NULL,
  tie BIGINT NOT NULL,
  periods TEXT,
  PRIMARY KEY (sink, stream, source_table, target_table)
)";

/// The columns that [`Checkpoint`] holds, in the order of its fields.
const COLUMNS: &str = "source_table, target_table, stream_id, source_name, mapped, state, epoch, owner, commit_offset, \
    table_offset, csn, seq, complete_csn, complete_ms, loaded_csn, loaded_rows, inserts, updates, deletes, truncates, \
    skipped, collisions, discards, exceptions, detail, reached_csn, reached_seq, ddl_step, load_state, \
    conflicts, tie, origin, periods";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TableState {
    /// Being copied, or copied at another moment than the other tables and not yet level with them.
    Loading,
    Following,
    /// Waiting behind an error under REPERROR's PARK, or not yet level with the other tables after one.
    Parked,
    /// Of the head row, while a DDL is being applied.
    Altering,
}

impl TableState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Loading => "loading",
            Self::Following => "following",
            Self::Parked => "parked",
            Self::Altering => "altering",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    pub loaded_rows: i64,
    pub inserts: i64,
    pub updates: i64,
    pub deletes: i64,
    pub truncates: i64,
    /// Left out by a filter, a toggle or REPERROR's IGNORE.
    pub skipped: i64,
    /// Resolved by HANDLECOLLISIONS or INSERTMISSINGUPDATES.
    pub collisions: i64,
    pub discards: i64,
    pub exceptions: i64,
    /// Resolved by RESOLVECONFLICT.
    pub conflicts: i64,
}

impl std::ops::AddAssign for Counters {
    fn add_assign(&mut self, more: Self) {
        self.loaded_rows += more.loaded_rows;
        self.inserts += more.inserts;
        self.updates += more.updates;
        self.deletes += more.deletes;
        self.truncates += more.truncates;
        self.skipped += more.skipped;
        self.collisions += more.collisions;
        self.discards += more.discards;
        self.exceptions += more.exceptions;
        self.conflicts += more.conflicts;
    }
}

impl Counters {
    /// The rows that were inserted, updated or deleted.
    pub fn changes(self) -> i64 {
        self.inserts + self.updates + self.deletes
    }

    pub fn operations(self) -> Operations {
        let Self { inserts, updates, deletes, truncates, discards, .. } = self;
        Operations { inserts, updates, deletes, truncates, discards }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkpoint {
    pub source_table: TableId,
    pub target_table: String,
    pub stream_id: String,
    pub source_name: String,
    /// A row that no MAP covers any more stays where it is, and goes on from there if one does again.
    pub is_mapped: bool,
    pub state: TableState,
    pub epoch: i64,
    pub owner: String,
    pub cursor: Cursor,
    /// The next offset of the table's topic, for the consumer group to show.
    pub table_offset: i64,
    /// The table holds every commit up to this CSN, and up to this time on the source's clock.
    pub complete_csn: Csn,
    pub complete_ms: i64,
    pub loaded_csn: Option<Csn>,
    pub counters: Counters,
    pub periods: Periods,
    /// Why it is parked, or the DDL that is being applied.
    pub detail: Option<String>,
    /// Where it stands if that is at a DDL, which the cursor cannot point at.
    pub reached: Position,
    /// In the head row, how many steps of the next DDL are done.
    pub ddl_step: usize,
    pub load: LoadState,
    /// Rows with the same one stay with one worker. The head and the rows that are not mapped have 0.
    pub tie: i64,
    /// The database that its stream comes from, as paths name it.
    pub origin: Option<String>,
}

impl Checkpoint {
    /// It has no owner yet.
    pub(crate) fn new(state: &State, source_table: TableId, target_table: String, cursor: Cursor) -> Self {
        Self {
            source_table,
            target_table,
            stream_id: state.stream.iter().map(|record| record.id.as_str()).collect(),
            source_name: String::new(),
            is_mapped: true,
            state: TableState::Following,
            epoch: 0,
            owner: String::new(),
            cursor,
            table_offset: 0,
            complete_csn: 0,
            complete_ms: 0,
            loaded_csn: None,
            counters: Counters::default(),
            periods: Periods::default(),
            detail: None,
            reached: Position::START,
            ddl_step: 0,
            load: LoadState::default(),
            tie: 0,
            origin: None,
        }
    }

    pub fn key(&self) -> (TableId, &str) {
        (self.source_table, &self.target_table)
    }

    /// A stream's place, as far as a head row has room for it.
    pub fn place_text(stream: &Stream) -> String {
        let place = stream.place();
        place[..place.floor_char_boundary(400)].into()
    }

    pub fn stream_place(&self) -> Option<&str> {
        Some(&*self.source_name).filter(|place| self.is_head() && !place.is_empty())
    }

    pub fn is_head(&self) -> bool {
        self.target_table.is_empty()
    }

    fn parse(row: &TextRow) -> Result<Self> {
        Ok(Self {
            source_table: TableId(row.parse(0)?),
            target_table: row.text(1).trim_start().into(),
            stream_id: row.text(2).into(),
            source_name: row.text(3).into(),
            is_mapped: row.flag(4),
            state: match row.text(5) {
                "loading" => TableState::Loading,
                "following" => TableState::Following,
                "parked" => TableState::Parked,
                "altering" => TableState::Altering,
                other => {
                    return Err(Error::new(Code::Unreadable, format!("{TABLE} holds the unknown state {other:?}")));
                }
            },
            epoch: row.parse(6)?,
            owner: row.text(7).into(),
            cursor: Cursor { offset: row.parse(8)?, position: Position { csn: row.parse(10)?, seq: row.parse(11)? } },
            table_offset: row.parse(9)?,
            complete_csn: row.parse(12)?,
            complete_ms: row.parse(13)?,
            loaded_csn: row.parse(14).ok(),
            counters: Counters {
                loaded_rows: row.parse(15)?,
                inserts: row.parse(16)?,
                updates: row.parse(17)?,
                deletes: row.parse(18)?,
                truncates: row.parse(19)?,
                skipped: row.parse(20)?,
                collisions: row.parse(21)?,
                discards: row.parse(22)?,
                exceptions: row.parse(23)?,
                conflicts: row.parse(29)?,
            },
            detail: row.optional(24).map(str::to_owned),
            reached: Position { csn: row.parse(25)?, seq: row.parse(26)? },
            ddl_step: row.parse(27)?,
            load: row.json(28)?,
            tie: row.parse(30)?,
            origin: row.optional(31).map(str::to_owned),
            periods: row.json(32)?,
        })
    }

    fn values(&self, database: &dyn Database) -> [String; 33] {
        let (text, number) = (|text| database.quote_text(text), |number: i64| number.to_string());
        let (counters, Cursor { offset, position }) = (self.counters, self.cursor);
        // Oracle has no empty string for the head row's key, and no literal of over 4,000 bytes.
        let is_oracle = database.login().engine() == Some(Engine::Oracle);
        let detail =
            self.detail.as_deref().map(|all| if is_oracle { &all[..all.floor_char_boundary(3900)] } else { all });
        let periods = (self.periods != Periods::default()).then(|| serde_json::to_string(&self.periods).ok()).flatten();
        [
            number(self.source_table.0),
            text(if is_oracle && self.is_head() { " " } else { &self.target_table }),
            text(&self.stream_id),
            text(&self.source_name),
            number(self.is_mapped.into()),
            text(self.state.as_str()),
            number(self.epoch),
            text(&self.owner),
            number(offset),
            number(self.table_offset),
            number(position.csn),
            number(position.seq),
            number(self.complete_csn),
            number(self.complete_ms),
            self.loaded_csn.map_or("NULL".into(), number),
            number(counters.loaded_rows),
            number(counters.inserts),
            number(counters.updates),
            number(counters.deletes),
            number(counters.truncates),
            number(counters.skipped),
            number(counters.collisions),
            number(counters.discards),
            number(counters.exceptions),
            detail.map_or("NULL".into(), text),
            number(self.reached.csn),
            number(self.reached.seq),
            self.ddl_step.to_string(),
            self.load.to_json().map_or("NULL".into(), |json| database.quote_text(&json)),
            number(counters.conflicts),
            number(self.tie),
            self.origin.as_deref().map_or("NULL".into(), text),
            periods.map_or("NULL".into(), |json| database.quote_text(&json)),
        ]
    }

    pub(crate) fn count(&mut self, more: Counters) {
        self.periods.roll(now_ms(), self.counters.operations());
        self.counters += more;
    }

    /// How far it has come in the stream. The cursor may be earlier, since it cannot point inside a commit record.
    pub fn passed(&self) -> Position {
        Position::end_of(self.complete_csn).max(self.cursor.position).max(self.reached)
    }

    /// The table has had its changes up to here, by the stream or by a load.
    pub fn applied_up_to(&self) -> Position {
        Position::end_of(self.loaded_csn.unwrap_or(0)).max(self.passed())
    }

    /// A table that had a copy, loaded or not, is told from one that awaits its first by having a CSN.
    pub fn awaits_reload(&self) -> bool {
        self.state == TableState::Loading && self.loaded_csn == Some(0)
    }

    pub fn awaits_first_load(&self) -> bool {
        self.state == TableState::Loading && self.loaded_csn.is_none()
    }

    pub fn awaits_load(&self) -> bool {
        self.awaits_first_load() || self.awaits_reload()
    }

    pub fn is_before(&self, end: Cursor) -> bool {
        self.cursor.offset < end.offset && self.cursor.position <= end.position
    }

    pub fn advance(&mut self, end: Cursor, complete: &Progress) {
        (self.cursor, self.complete_csn, self.complete_ms) =
            (end, self.complete_csn.max(complete.csn), complete.time_ms);
    }
}
