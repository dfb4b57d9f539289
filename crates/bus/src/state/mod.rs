//! A stream's state: the latest record under each key of its state topic.

mod keys;
mod records;

pub use keys::*;
pub use records::*;

use crate::Member;
use crate::json::from_json;
use std::collections::BTreeMap;
use std::ops::{Bound, Range};
use std::sync::Arc;
use strait_runtime::{Code, Error, Findings, Secret, Status, Tally};
use strait_schemas::codec::CodecError;
use strait_schemas::{Csn, Ddl, Position, Progress, RestartPoint, TableDef, TableId};

#[derive(Clone, Debug, Default)]
pub struct State {
    pub stream: Option<StreamRecord>,
    pub progress: Option<ProgressRecord>,
    pub tables: BTreeMap<TableId, TableRecord>,
    /// All that retention has left, so that a reader knows each table as it was where that reader stands.
    pub ddl: BTreeMap<Position, Arc<Ddl>>,
    /// By name in lower case, as are the statuses and the cut-overs.
    pub sinks: BTreeMap<String, SinkRecord>,
    pub statuses: BTreeMap<String, Status>,
    pub cutovers: BTreeMap<String, Cutover>,
    pub takeovers: BTreeMap<String, Takeover>,
    pub event_stops: BTreeMap<String, EventStop>,
    pub keys: Keys,
    pub sequences: Vec<SequenceRecord>,
    pub loads: Vec<LoadRecord>,
    /// Of all groups, and some may have ended.
    pub members: Vec<Member>,
    pub trimmed: Trimmed,
    /// As of the progress record. Nothing may report success while a table that it speaks for is among these.
    pub uncovered: Vec<Uncovered>,
    pub omissions: BTreeMap<TableId, Vec<Omission>>,
    /// By this the stream's sinks prove, in a target's log, that a write is theirs.
    pub secret: Option<Secret>,
    /// The offsets at which the built-in registry has this stream's schemas.
    pub claims: Vec<Range<i64>>,
    pub moving: Option<Move>,
    /// While it is there, no capture starts, except to recover.
    pub log_lost: Option<LogLost>,
    /// The progress record may have later ones.
    pub stored_tallies: BTreeMap<TableId, Tally>,
    /// Where the records that it does not hold begin in the state topic.
    pub next_offset: i64,
}

impl State {
    /// Takes in the latest record under one key.
    pub fn add(&mut self, key: &str, value: &[u8]) -> Result<(), CodecError> {
        match key.split_once('/').unwrap_or((key, "")) {
            (STREAM_KEY, _) => self.stream = Some(from_json(value)?),
            (PROGRESS_KEY, _) => self.progress = Some(from_json(value)?),
            ("table", _) => {
                let table: TableRecord = from_json(value)?;
                if !table.def.is_consistent() || !table.source_def().is_consistent() {
                    return Err(CodecError::Malformed("its table definition is damaged".into()));
                }
                self.tables.insert(table.def.id, table);
            }
            ("ddl", _) => {
                let ddl: Ddl = from_json(value)?;
                if !ddl.is_consistent() {
                    return Err(CodecError::Malformed("its table definition is damaged".into()));
                }
                self.ddl.insert(ddl.position, ddl.into());
            }
            ("sink", name) => drop(self.sinks.insert(name.to_owned(), from_json(value)?)),
            ("cutover", name) => drop(self.cutovers.insert(name.to_owned(), from_json(value)?)),
            ("takeover", name) => drop(self.takeovers.insert(name.to_owned(), from_json(value)?)),
            ("event", name) => drop(self.event_stops.insert(name.to_owned(), from_json(value)?)),
            (KEYS_KEY, _) => self.keys = from_json(value)?,
            (SEQUENCES_KEY, _) => self.sequences = from_json::<List<_>>(value)?.items,
            (TRIMMED_KEY, _) => self.trimmed = from_json(value)?,
            (UNCOVERED_KEY, _) => self.uncovered = from_json::<List<_>>(value)?.items,
            (OMISSIONS_KEY, id) => {
                let table = id.parse().map_err(|_| CodecError::Malformed("its key names no table".into()))?;
                self.omissions.insert(TableId(table), from_json::<List<_>>(value)?.items);
            }
            (SECRET_KEY, _) => self.secret = Some(Secret::new(from_json::<SecretRecord>(value)?.secret)),
            (CLAIMS_KEY, _) => self.claims = from_json::<List<_>>(value)?.items,
            (MOVE_KEY, _) => self.moving = Some(from_json(value)?),
            (LOG_LOST_KEY, _) => self.log_lost = Some(from_json(value)?),
            ("member", _) => self.members.extend(from_json(value).ok()),
            ("load", _) => self.loads.push(from_json(value)?),
            // A status is only for show, so one that cannot be read stops nothing.
            ("status", name) => self.statuses.extend(from_json(value).ok().map(|status| (name.to_owned(), status))),
            ("tally", id) => self.stored_tallies.extend(id.parse().ok().map(TableId).zip(from_json(value).ok())),
            _ => {}
        }
        Ok(())
    }

    /// What the capture has published of each table.
    pub fn tallies(&self) -> BTreeMap<TableId, Tally> {
        let later = self.progress.iter().flat_map(|progress| progress.tallies.iter().copied());
        self.stored_tallies.clone().into_iter().chain(later).collect()
    }

    pub fn ddl_after(&self, position: Position) -> impl Iterator<Item = &Arc<Ddl>> {
        self.ddl.range((Bound::Excluded(position), Bound::Unbounded)).map(|(_, ddl)| ddl)
    }

    /// The table as it was just after `position`. None before DDL created it, and after DDL dropped it.
    pub fn table_at(&self, record: &TableRecord, position: Position) -> Option<TableRecord> {
        record.at(position, &self.ddl.values().filter(|ddl| ddl.table == record.def.id).cloned().collect::<Vec<_>>())
    }

    /// The tables whose changes may cascade to this one, with no trace in the log.
    pub fn ancestors(&self, record: &TableRecord) -> Vec<TableId> {
        let mut found = Vec::new();
        let mut unvisited = vec![&**record.source_def()];
        while let Some(child) = unvisited.pop() {
            let is_parent = |def: &&TableDef| child.unlogged_cascades().any(|key| key.parent == def.name);
            let parents = self.tables.values().map(|record| &**record.source_def()).filter(is_parent);
            for parent in parents.filter(|parent| !found.contains(&parent.id)).collect::<Vec<_>>() {
                found.push(parent.id);
                unvisited.push(parent);
            }
        }
        found
    }

    /// Fails while the stream lacks changes of a table that its capture selects.
    pub fn check_coverage(&self) -> Result<(), Error> {
        let errors = self.log_lost.iter().map(LogLost::error).chain(self.uncovered.iter().map(Uncovered::error));
        Findings { errors: errors.collect(), warnings: Vec::new() }.take_result()
    }

    /// Whether a capture is to leave the log that was lost, and read on from the source's present.
    pub fn is_recovering(&self) -> bool {
        self.log_lost.as_ref().is_some_and(|finding| finding.is_accepted)
    }

    /// The highest id that a table of the stream has ever had.
    pub fn last_table_id(&self) -> i64 {
        self.tables.keys().last().map_or(0, |id| id.0).max(self.trimmed.last_table)
    }

    /// Empty if the stream does not exist.
    pub fn stream_id(&self) -> &str {
        self.stream.as_ref().map_or("", |record| &record.id)
    }

    pub fn sink(&self, name: &str) -> Option<&SinkRecord> {
        self.sinks.get(&name.to_lowercase())
    }

    pub fn cutover(&self, sink: &str) -> Option<Cutover> {
        self.cutovers.get(&sink.to_lowercase()).copied()
    }

    pub fn takeover(&self, sink: &str) -> Option<&Takeover> {
        self.takeovers.get(&sink.to_lowercase())
    }

    pub fn event_stop(&self, group: &str) -> Option<&EventStop> {
        self.event_stops.get(&group.to_lowercase())
    }

    /// For whatever would bring the source's rows to a target that has taken its place.
    pub fn check_not_cut_over(&self, sink: &str) -> Result<(), Error> {
        let Some(Cutover { csn, .. }) = self.cutover(sink) else { return Ok(()) };
        let message = format!("{sink} was cut over at CSN {csn}, so its target takes nothing more from the source");
        Err(Error::new(Code::Usage, message).remedy(format!("to replicate again, first run: strait drop {sink}")))
    }

    pub fn status(&self, group: &str) -> Option<&Status> {
        self.statuses.get(&group.to_lowercase())
    }

    pub fn loads_of<'a>(&'a self, sink: &'a str) -> impl Iterator<Item = &'a LoadRecord> {
        self.loads.iter().filter(|load| load.sink.eq_ignore_ascii_case(sink))
    }

    /// The latest request to load this table into this target table.
    pub fn load_asked<'a>(&'a self, sink: &'a str, table: TableId, target: &str) -> Option<&'a LoadRecord> {
        let names_it = |load: &&LoadRecord| load.tables.iter().any(|named| named.0 == table && named.1 == target);
        self.loads_of(sink).filter(names_it).max_by_key(|load| load.number)
    }

    /// None until the stream can be read, which for one that begins with a load is when that is whole.
    pub fn complete(&self) -> Option<&Progress> {
        let commit = self.progress.as_ref().map(|progress| &progress.commit);
        commit.filter(|commit| !commit.is_loading()).map(|commit| &commit.complete)
    }

    /// The last CSN of a stream that holds only a load, once that is whole.
    pub fn final_csn(&self) -> Option<Csn> {
        self.stream.as_ref().filter(|record| record.ends_with_load).and(self.complete()).map(|complete| complete.csn)
    }

    pub fn restart_point(&self) -> RestartPoint {
        self.progress.as_ref().map(|progress| progress.commit.complete.restart.clone()).unwrap_or_default()
    }

    /// The end of the stream when this state was read.
    pub fn end(&self) -> Option<Cursor> {
        self.progress.as_ref().map(|progress| Cursor { offset: progress.scan_from, position: progress.commit.last })
    }

    /// Where the oldest table joined, or what retention has left begins.
    pub fn start(&self) -> Cursor {
        let oldest = self.tables.values().map(|table| table.since).min_by_key(|since| since.offset);
        self.kept(oldest.unwrap_or_default())
    }

    /// `cursor`, unless retention has passed it.
    pub fn kept(&self, cursor: Cursor) -> Cursor {
        if cursor.offset < self.trimmed.start.offset { self.trimmed.start } else { cursor }
    }

    /// The stream holds the commits after this one.
    pub fn began_csn(&self) -> Csn {
        self.progress.as_ref().map_or(0, |progress| progress.began_csn).max(self.trimmed.csn)
    }

    /// Those of a group that seem to be running, by this host's clock.
    pub fn members_of<'a>(&'a self, group: &'a str) -> impl Iterator<Item = &'a Member> {
        self.members.iter().filter(|member| member.group.eq_ignore_ascii_case(group) && member.seems_alive())
    }

    pub fn catalog_version(&self) -> i64 {
        self.progress.as_ref().map_or(0, |progress| progress.commit.catalog_version)
    }
}
