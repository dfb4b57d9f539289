//! How one group is doing. `strait status`, the console, the web page and the metrics all show this.

use crate::process::Process;
use crate::state::State;
use serde_json::{Value as Json, json};
use std::collections::BTreeSet;
use std::path::PathBuf;
use strait_bus::{Cursor, Member, Uncovered};
use strait_params::{Group, Input};
use strait_runtime::process::now_ms;
use strait_runtime::{Error, LoadProgress, Periods};
use strait_schemas::{Csn, Position};
use strait_sink::{Counters, TableState};

#[derive(Clone)]
pub struct TableReport {
    pub source: String,
    /// None in a capture, as is the position.
    pub target: Option<String>,
    pub position: Option<Position>,
    pub state: TableState,
    pub counters: Counters,
    pub periods: Periods,
    pub owner: String,
    pub detail: Option<String>,
    pub group: i64,
}

#[derive(Clone, Copy)]
pub struct Reached {
    pub cursor: Cursor,
    /// The group is complete up to this CSN, and this time on the source's clock.
    pub csn: Csn,
    pub time_ms: i64,
}

#[derive(Clone, Default)]
pub struct Report {
    pub group: String,
    pub kind: &'static str,
    pub stream: String,
    /// A pump's.
    pub input_stream: Option<String>,
    pub database: String,
    /// A sink's.
    pub discard_file: Option<PathBuf>,
    pub state: State,
    pub reached: Option<Reached>,
    /// Stands in for the time in `reached` while that cannot be read.
    pub last_known_ms: Option<i64>,
    /// When a process of the group was last heard from.
    pub heard_ms: Option<i64>,
    /// Which one that was.
    pub speaker: Option<String>,
    /// Its stream holds only a load, so there is nothing to lag behind.
    pub is_finite: bool,
    /// Of a sink: it has applied all that its stream holds.
    pub is_at_end: bool,
    pub detail: Option<String>,
    pub warnings: Vec<String>,
    /// The changes that a rule has left out.
    pub skipped: i64,
    pub tables: Vec<TableReport>,
    pub uncovered: Vec<Uncovered>,
    /// Where its stream is, and the bytes that a local file takes.
    pub store: Option<(String, Option<u64>)>,
    pub loads: Vec<LoadProgress>,
    /// The captures or the workers that are running, the leader first.
    pub members: Vec<Member>,
    pub is_undivided: bool,
    pub unreached: Option<Error>,
    /// That error is the stream's, and not the target's.
    pub is_stream_unreached: bool,
    /// The manager's latest for it.
    pub process: Option<Process>,
}

pub fn error_json(error: &Error) -> Json {
    let shown = |text: &String| strait_runtime::scrub(text);
    json!({"code": error.code.as_str(), "message": shown(&error.message), "remedy": error.remedy.as_ref().map(shown)})
}

impl Report {
    /// Before anybody has been asked.
    pub fn blank(group: &Group) -> Self {
        let (kind, database, input) = match group {
            Group::Capture(config) => ("capture", config.input.to_string(), Some(&config.input)),
            Group::Sink(config) => ("sink", config.target.to_string(), None),
        };
        let input_stream = if let Some(Input::Stream(name)) = input { Some(name.clone()) } else { None };
        Self {
            group: group.name().into(),
            kind,
            stream: group.stream().into(),
            input_stream,
            database,
            discard_file: if let Group::Sink(config) = group { Some(config.discards.path.clone()) } else { None },
            ..Self::default()
        }
    }

    /// Of a group whose file cannot be used.
    pub fn broken(group: String, error: Error) -> Self {
        Self { group, kind: "unknown", unreached: Some(error), ..Self::default() }
    }

    pub fn is_sink(&self) -> bool {
        self.kind == "sink"
    }

    /// Adds what only this host knows: of a process that has not come to the stream yet, or has just ended.
    #[must_use]
    pub fn with_process(mut self, process: Option<Process>) -> Self {
        let Some(process) = process else { return self };
        let own = process.state();
        let is_its_word = self.speaker.as_ref().is_some_and(|speaker| process.is_instance(speaker));
        let is_later = self.heard_ms.is_none_or(|heard| heard <= process.record.updated_ms);
        let knows_better = match process.is_running {
            // One that has gone silent may be frozen, and then its record is as stale.
            true => !self.state.is_up() && (!is_its_word || is_later && own != State::Running),
            false => self.members.is_empty() && (is_later || is_its_word),
        };
        if knows_better {
            self.state = own;
            self.detail = process.detail();
            self.loads = Vec::new();
        }
        Self { process: Some(process), ..self }
    }

    pub fn lag_seconds(&self) -> Option<f64> {
        let time_ms = self.reached.map(|reached| reached.time_ms).or(self.last_known_ms);
        time_ms
            .filter(|time_ms| *time_ms > 0 && !self.is_finite)
            .map(|time_ms| (now_ms() - time_ms).max(0) as f64 / 1000.0)
    }

    pub fn changes(&self) -> i64 {
        self.tables.iter().map(|table| table.counters.changes()).sum()
    }

    /// What has stopped it, or holds it or some of its tables up.
    pub fn error(&self) -> Option<Error> {
        let details = self.detail.iter().chain(self.tables.iter().filter_map(|table| table.detail.as_ref()));
        details
            .filter_map(|detail| Error::parse(detail))
            .next()
            .or(self.unreached.clone().filter(|_| self.kind == "unknown"))
    }

    /// How many workers its tables can keep busy.
    pub fn most_workers(&self) -> usize {
        let groups = self.tables.iter().map(|table| table.group).collect::<BTreeSet<_>>().len();
        if self.is_undivided || !self.is_sink() { 1 } else { groups }
    }

    pub fn tables_of(&self, member: &Member) -> Vec<&str> {
        self.tables.iter().filter(|table| table.owner == member.name()).map(|table| table.source.as_str()).collect()
    }

    /// Scripts read it, so fields are only ever added.
    pub fn json(&self) -> Json {
        let table = |table: &TableReport| {
            let counters = table.counters;
            json!({
                "source": table.source,
                "target": table.target,
                "state": table.state.as_str(),
                "position": table.position,
                "loaded_rows": counters.loaded_rows,
                "inserts": counters.inserts,
                "updates": counters.updates,
                "deletes": counters.deletes,
                "truncates": counters.truncates,
                "skipped": counters.skipped,
                "collisions": counters.collisions,
                "discards": counters.discards,
                "exceptions": counters.exceptions,
                "conflicts": counters.conflicts,
                "owner": self.members.iter().map(Member::name).find(|name| *name == table.owner),
                "detail": table.detail,
                "error": table.detail.as_deref().and_then(Error::parse).as_ref().map(error_json),
            })
        };
        let worker = |member: &Member| {
            let status = &member.status;
            let tables = self.tables_of(member);
            json!({"name": member.name(), "state": State::of(Some(status)).name(), "detail": status.detail, "tables": tables})
        };
        let uncovered = |Uncovered { table, reason, remedy }: &Uncovered| json!({"table": table.to_string(), "reason": reason, "remedy": remedy});
        let process = self.process.as_ref().filter(|process| process.is_running).map(|process| &process.record);
        json!({
            "group": self.group,
            "kind": self.kind,
            "stream": self.stream,
            "input_stream": self.input_stream,
            "database": self.database,
            "state": self.state.name(),
            "lag_seconds": self.lag_seconds(),
            "position": self.reached.map(|reached| reached.cursor.position),
            "complete_csn": self.reached.map(|reached| reached.csn),
            "detail": self.detail,
            "error": self.error().as_ref().map(error_json),
            "warnings": self.warnings,
            "uncovered": self.uncovered.iter().map(uncovered).collect::<Vec<_>>(),
            "store": self.store.as_ref().map(|(place, _)| place),
            "store_bytes": self.store.as_ref().and_then(|(_, bytes)| *bytes),
            "changes": self.changes(),
            "skipped": self.skipped,
            "workers": self.members.iter().map(worker).collect::<Vec<_>>(),
            "most_workers": self.most_workers(),
            "process": process.map(|record| json!({"pid": record.pid, "started_ms": record.started_ms})),
            "unreached": self.unreached.as_ref().map(Error::to_string),
            "loads": self.loads,
            "tables": self.tables.iter().map(table).collect::<Vec<_>>(),
        })
    }
}
