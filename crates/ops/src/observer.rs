//! Asks the stream and a target how a group is doing. It asks no process, so it works from any host and when they are down.

use crate::process::Process;
use crate::report::{Reached, Report, TableReport};
use crate::state::State;
use std::time::Duration;
use strait_bus::{CAPTURES, StateLog, Stream};
use strait_params::{BusSettings, Group, SinkConfig};
use strait_runtime::{Code, Error, Operations, Result};
use strait_sink::{Checkpoint, Copies, Counters, Sink, TableState};

/// Connecting gives up sooner. This is for a connection whose host has vanished.
const PATIENCE: Duration = Duration::from_secs(20);

/// Keeps its connections from one look to the next.
#[derive(Default)]
pub struct Observer {
    /// What they are to.
    settings: (BusSettings, String),
    stream: Option<Stream>,
    log: StateLog,
    target: Option<Copies>,
    last_known_ms: Option<i64>,
}

async fn in_time<T>(whom: &str, asking: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| Error::new(Code::Unavailable, format!("{whom} does not answer")).remedy("check that it is up");
    tokio::time::timeout(PATIENCE, asking).await.map_err(late)?
}

async fn checkpoints(kept: &mut Option<Copies>, config: &SinkConfig) -> Result<Vec<Checkpoint>> {
    // The server may have closed it since the last look.
    if let Some(mut copies) = kept.take()
        && let Ok(rows) = copies.checkpoints().await
    {
        *kept = Some(copies);
        return Ok(rows);
    }
    let mut copies = Sink::new(config.clone())?.copies().await?;
    copies.checkpoints().await.inspect(|_| *kept = Some(copies))
}

fn add_state(report: &mut Report, state: &strait_bus::State) {
    let status = state.status(&report.group);
    report.state = State::of(status);
    report.is_finite = state.stream.as_ref().is_some_and(|record| record.ends_with_load);
    if let Some(status) = status {
        report.heard_ms = Some(status.updated_ms);
        report.speaker = Some(status.instance.clone());
        report.warnings = status.warnings.clone();
        report.last_known_ms = status.complete_ms;
        report.detail = status.detail.clone().filter(|_| report.state != State::Down);
        report.loads = if report.state.is_up() { status.loads.clone() } else { Vec::new() };
    }
    // A pump that only stands for its input has no membership there.
    let is_alias = report.input_stream.is_some() && state.stream.as_ref().is_some_and(|record| record.input.is_none());
    let roster = if report.is_sink() { &report.group } else { CAPTURES };
    report.members = state.members_of(roster).filter(|_| !is_alias).cloned().collect();
    report.members.sort_by(|a, b| b.rank().cmp(&a.rank()));
}

/// A group that runs is not well while its stream lacks a table, or the source's log.
fn add_coverage(report: &mut Report, state: &strait_bus::State) {
    report.uncovered = state.uncovered.clone();
    let errors =
        state.uncovered.iter().map(|table| table.error()).chain(state.log_lost.iter().map(|finding| finding.error()));
    for warning in errors.map(|error| error.to_string()) {
        if report.state == State::Running {
            report.state = State::Uncovered;
        }
        if !report.warnings.contains(&warning) && report.detail.as_ref() != Some(&warning) {
            report.warnings.push(warning);
        }
    }
}

fn add_published(report: &mut Report, state: &strait_bus::State) {
    let status = state.status(&report.group);
    let overtaken = status.zip(state.complete()).and_then(|(status, complete)| status.log_warning(complete.time_ms));
    report.warnings.extend(overtaken.filter(|warning| !report.warnings.contains(warning)));
    let Some((progress, cursor)) = state.progress.as_ref().zip(state.end()) else { return };
    let complete = &progress.commit.complete;
    report.skipped = progress.skipped.cast_signed();
    report.reached = Some(Reached { cursor, csn: complete.csn, time_ms: complete.time_ms });
    let tallies = state.tallies();
    for record in state.tables.values().filter(|record| record.left.is_none() || tallies.contains_key(&record.def.id)) {
        let tally = tallies.get(&record.def.id).copied().unwrap_or_default();
        let Operations { inserts, updates, deletes, truncates, .. } = tally.total;
        let counters =
            Counters { inserts, updates, deletes, truncates, loaded_rows: tally.loaded_rows, ..Counters::default() };
        report.tables.push(TableReport {
            source: record.def.name.to_string(),
            target: None,
            position: None,
            state: TableState::Following,
            counters,
            periods: tally.periods,
            owner: String::new(),
            detail: None,
            group: 0,
        });
    }
    report.tables.sort_by(|a, b| a.source.cmp(&b.source));
}

fn add_applied(report: &mut Report, mut rows: Vec<Checkpoint>) {
    let slowest = rows.iter().min_by_key(|row| (row.complete_csn, row.complete_ms));
    report.reached = slowest.map(|row| Reached { cursor: row.cursor, csn: row.complete_csn, time_ms: row.complete_ms });
    let head = rows.extract_if(.., |row| row.is_head()).next();
    let has = |state| rows.iter().any(|row| row.state == state);
    if report.state == State::Running {
        match head.filter(|head| head.state == TableState::Altering) {
            Some(head) => (report.state, report.detail) = (State::Altering, head.detail),
            None if has(TableState::Loading) => report.state = State::Loading,
            None if has(TableState::Parked) => report.state = State::Parked,
            None => {}
        }
    }
    report.skipped = rows.iter().map(|row| row.counters.skipped).sum();
    let table =
        |Checkpoint { source_name, target_table, cursor, state, counters, periods, owner, detail, group, .. }| {
            let target = Some(target_table);
            let position = Some(cursor.position);
            TableReport { source: source_name, target, position, state, counters, periods, owner, detail, group }
        };
    report.tables = rows.into_iter().map(table).collect();
}

impl Observer {
    pub async fn look(&mut self, group: &Group) -> Report {
        let mut report = Report::blank(group);
        let settings = (group.bus().clone(), report.database.clone());
        if settings != self.settings {
            *self = Self { settings, ..Self::default() };
        }
        let Self { stream, log, target, .. } = self;
        let asking_store = async {
            let own = stream.take().map_or_else(|| Stream::new(group.bus(), group.stream()), Ok)?;
            let own = stream.insert(own);
            let state = own.state_after(log).await?;
            own.check_not_lost(&state).map(|()| state)
        };
        let asking_target = async {
            let Group::Sink(config) = group else { return Ok(None) };
            checkpoints(target, config).await.map(Some)
        };
        let (state, rows) = tokio::join!(in_time("the stream", asking_store), in_time(&report.database, asking_target));
        report.store = self.stream.as_ref().map(|stream| (stream.place(), stream.store().size()));
        report.unreached = state.as_ref().err().or(rows.as_ref().err()).cloned();
        report.is_stream_unreached = state.is_err();
        if let Ok(state) = &state {
            add_state(&mut report, state);
        }
        match (group, &state, rows) {
            (Group::Capture(_), Ok(state), _) => add_published(&mut report, state),
            (Group::Sink(config), _, Ok(Some(rows))) => {
                add_applied(&mut report, rows);
                report.is_undivided = config.keeps_transactions;
                let ends = state.as_ref().ok().and_then(|state| state.end()).zip(report.reached);
                report.is_at_end = ends.is_some_and(|(end, reached)| reached.cursor.position >= end.position);
            }
            _ => {}
        }
        state.iter().for_each(|state| add_coverage(&mut report, state));
        self.last_known_ms =
            report.reached.map(|reached| reached.time_ms).or(self.last_known_ms.max(report.last_known_ms));
        report.last_known_ms = self.last_known_ms.filter(|_| report.unreached.is_some());
        report
    }
}

/// Looks at them all at once.
pub async fn look_once(home: &std::path::Path, groups: &[Group]) -> Vec<Report> {
    let look = async |group: &Group| {
        let report = Observer::default().look(group).await;
        report.with_process(Process::find(home, group.name()))
    };
    futures_util::future::join_all(groups.iter().map(look)).await
}
