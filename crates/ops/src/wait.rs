//! `strait wait`: returns when the targets hold all that the source has committed by now.

use crate::sources::{captures_of, source_of};
use crate::state::State;
use crate::terminal::say;
use std::time::{Duration, Instant};
use strait_bus::StateLog;
use strait_bus::{Stream, TableRecord};
use strait_mapping::selects;
use strait_params::{CaptureConfig, Group, Home, Input};
use strait_runtime::process::now_ms;
use strait_runtime::{Code, Error, Login, Result};
use strait_schemas::Csn;
use strait_sink::{Checkpoint, Sink, TableState};
use tokio::time::sleep;

const POLL: Duration = Duration::from_millis(100);
/// A process that has just been started needs a moment to save its groups, or to take back a failure.
const GRACE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
enum Goal {
    Csn(Csn),
    /// With no login to the source, this host's clock stands in for it.
    Time(i64),
}

impl Goal {
    fn is_met(self, complete_csn: Csn, complete_ms: i64) -> bool {
        match self {
            Self::Csn(csn) => complete_csn >= csn,
            Self::Time(ms) => complete_ms >= ms,
        }
    }
}

/// Polls until `look` gives something, riding out outages, and says once what stands in the way.
async fn until<T, F: Future<Output = Result<Option<T>>>>(mut look: impl FnMut() -> F) -> Result<T> {
    let mut reported = None;
    let started = Instant::now();
    loop {
        match look().await {
            Ok(Some(found)) => return Ok(found),
            Ok(None) => {}
            Err(error) if !error.is_retryable() => return Err(error),
            Err(error) if reported.as_ref() == Some(&error) => {}
            Err(error) => tracing::warn!("still waiting: {}", reported.insert(error)),
        }
        sleep((started.elapsed() / 10).clamp(POLL, POLL * 10)).await;
    }
}

/// Fails if a process that the wait depends on has stopped on an error. One that is merely down may come back.
async fn watch_processes(stream: &Stream, group: &str) -> Error {
    let mut noted = Vec::new();
    let mut log = StateLog::default();
    loop {
        sleep(GRACE).await;
        let Ok(state) = stream.state_after(&mut log).await else { continue };
        if let Some(finding) = &state.log_lost {
            return finding.error();
        }
        for name in state.stream.iter().map(|record| record.capture.as_str()).chain([group]) {
            match (State::of(state.status(name)), state.status(name).and_then(|status| status.detail.as_ref())) {
                (State::Failed, Some(why)) => {
                    return Error::new(Code::Timeout, format!("{name} has stopped on an error: {why}"));
                }
                (idle @ (State::New | State::Down | State::Stopped), _) if !noted.contains(&name.to_owned()) => {
                    tracing::warn!("still waiting: {name} is not running ({})", idle.name());
                    noted.push(name.to_owned());
                }
                _ => {}
            }
        }
    }
}

/// A sink that has been cut over comes no further.
async fn watch_cutover(stream: &Stream, sink: &str) -> Error {
    let mut log = StateLog::default();
    loop {
        sleep(GRACE).await;
        if let Ok(Err(error)) = stream.state_after(&mut log).await.map(|state| state.check_not_cut_over(sink)) {
            return error;
        }
    }
}

/// Unless `is_for_target`, a sink's stream is enough.
async fn wait_for(group: Group, goal: Goal, is_for_target: bool) -> Result<()> {
    let name = group.name().to_owned();
    let (stream, sink) = match group {
        Group::Capture(config) => (Stream::new(&config.bus, &config.stream)?, None),
        Group::Sink(config) => Sink::new(config).map(|sink| (sink.stream().clone(), Some(sink)))?,
    };
    let connection = tokio::sync::Mutex::new(None);
    let look = || async {
        let is_met = if let Some(sink) = sink.as_ref().filter(|_| is_for_target) {
            let mut kept = connection.lock().await;
            let mut copies = match kept.take() {
                Some(copies) => copies,
                None => sink.copies().await?,
            };
            let rows = copies.checkpoints().await?;
            *kept = Some(copies);
            if let Some(row) = rows.iter().find(|row| row.state == TableState::Parked) {
                let message = format!("{} is parked: {}", row.source_name, row.detail.as_deref().unwrap_or_default());
                return Err(Error::new(Code::Unavailable, message));
            }
            let has_arrived =
                |row: &Checkpoint| row.state == TableState::Following && goal.is_met(row.complete_csn, row.complete_ms);
            let is_met = !rows.is_empty() && rows.iter().all(has_arrived);
            if is_met {
                sink.check_taken_up().await?;
            }
            is_met
        } else {
            stream.state().await?.complete().is_some_and(|complete| goal.is_met(complete.csn, complete.time_ms))
        };
        Ok(is_met.then_some(()))
    };
    tokio::select! {
        met = until(look) => met,
        error = watch_processes(&stream, &name) => Err(error),
        error = watch_cutover(&stream, &name), if is_for_target => Err(error),
    }
}

async fn wait_without_limit(home: &Home, name: &str, copies_counters: bool) -> Result<()> {
    let started = Instant::now();
    let started_ms = now_ms();
    while home.find(name).is_err() && started.elapsed() < GRACE {
        sleep(POLL).await;
    }
    let groups = home.groups(name)?;
    let Some(first) = groups.first() else { return Ok(()) };
    let source = source_of(home, first);
    if copies_counters && (source.is_none() || !groups.iter().any(|group| matches!(group, Group::Sink(_)))) {
        return Err(Error::new(Code::Usage, "--sequences needs a sink, and a login to its source")
            .remedy("name a sink that has SOURCEDB"));
    }
    if source.is_none() {
        tracing::warn!("{name} has no SOURCEDB, so this relies on the source's clock agreeing with this host's");
    }
    let has_sinks = groups.iter().any(|group| matches!(group, Group::Sink(_)));
    let last: Vec<_> = groups.iter().filter(|group| matches!(group, Group::Sink(_)) || !has_sinks).cloned().collect();
    for capture in last.iter().flat_map(|group| captures_of(home, group).into_iter().rev()) {
        await_selection(&capture).await?;
    }
    loop {
        let goal = match &source {
            Some(source) => present(source, first).await?,
            None => Goal::Time(started_ms),
        };
        let mut is_whole = true;
        for group in &last {
            wait_for(group.clone(), goal, true).await?;
            is_whole &= was_covered(group).await?;
        }
        if is_whole {
            break;
        }
    }
    for group in last {
        if let (Group::Sink(config), Some(source), true) = (group, &source, copies_counters) {
            let sink = Sink::new(config)?;
            sink.copy_counters(source).await?.iter().for_each(|line| {
                say(format_args!("{}: {line}", sink.name()));
            });
        }
    }
    Ok(())
}

/// The tables that a pump selects of its input, as that is now. A capture of a database has none.
async fn pumped_tables(capture: &CaptureConfig) -> Result<Vec<TableRecord>> {
    let Input::Stream(input) = &capture.input else { return Ok(Vec::new()) };
    let state = Stream::new(capture.input_bus(), input)?.state().await?;
    let capture = capture.clone().for_source(state.stream.as_ref().map(|record| &*record.source_address));
    Ok(state
        .tables
        .into_values()
        .filter(|record| record.left.is_none() && selects(&capture, &record.def.name))
        .collect())
}

/// A source that is idle has no later position to wait for, so the stream would pass for whole with the tables that an
/// earlier run of the capture selected, or that a pump found in its input before.
async fn await_selection(capture: &CaptureConfig) -> Result<()> {
    let stream = Stream::new(&capture.bus, &capture.stream)?;
    let look = || async {
        let pumped = pumped_tables(capture).await?;
        let state = stream.state().await?;
        let is_own = state.stream.as_ref().is_some_and(|record| record.capture.eq_ignore_ascii_case(&capture.name));
        let published = state.progress.as_ref().and_then(|progress| progress.selection.as_ref());
        let is_lacking = |table: &TableRecord| state.tables.get(&table.def.id).is_none_or(|own| own.left.is_some());
        if is_own
            && (published.is_some_and(|selection| *selection != capture.selection()) || pumped.iter().any(is_lacking))
        {
            let message = format!("{} has yet to capture the tables that its parameters now select", capture.name);
            return Err(Error::new(Code::Unavailable, message).remedy("if it runs with earlier ones, start it again"));
        }
        Ok(Some(()))
    };
    tokio::select! {
        met = until(look) => met,
        error = watch_processes(&stream, &capture.name) => Err(error),
    }
}

/// Fails if the group's stream does not cover every table. A remedy takes capture a moment to notice, so this gives
/// false if the tables become covered meanwhile.
async fn was_covered(group: &Group) -> Result<bool> {
    let stream = Stream::new(group.bus(), group.stream())?;
    let started = Instant::now();
    let mut was_covered = true;
    while let Err(error) = until(|| async { stream.state().await.map(Some) }).await?.check_coverage() {
        if started.elapsed() > GRACE {
            return Err(error);
        }
        was_covered = false;
        sleep(POLL * 5).await;
    }
    Ok(was_covered)
}

/// Returns when the group's stream holds all that the source has committed by now.
pub async fn wait_for_stream(source: &Login, group: &Group) -> Result<()> {
    wait_for(group.clone(), present(source, group).await?, false).await
}

/// A goal at which the stream also has every table that the source has now.
async fn present(source: &Login, group: &Group) -> Result<Goal> {
    if strait_capture::finds_tables_at_marks(source) {
        wait_for(group.clone(), mark(source, group).await?, false).await?;
    }
    mark(source, group).await
}

/// The source's present, as the group's stream numbers it.
async fn mark(source: &Login, group: &Group) -> Result<Goal> {
    let stream = Stream::new(group.bus(), group.stream())?;
    let look = || async {
        let state = stream.state().await?;
        let Some(owner) = state.stream.as_ref().filter(|_| state.complete().is_some()) else { return Ok(None) };
        if let Some(finding) = &state.log_lost {
            return Err(finding.error());
        }
        if let Some(csn) = state.final_csn() {
            return Ok(Some(Goal::Csn(csn)));
        }
        if let Some(path) = source.recording() {
            return Ok(Some(Goal::Csn(strait_capture::recorded_end(path).await?)));
        }
        let (csn, identity) = strait_databases::mark_log(source, &state.restart_point()).await?;
        identity.iter().try_for_each(|identity| owner.check_source(source, identity))?;
        if state.complete().is_some_and(|complete| complete.csn > csn) {
            let message =
                format!("the log of {source} ends before what stream {} holds, as after a restore", stream.name());
            return Err(Error::new(Code::LogLost, message).remedy("start the capture, which says what to do"));
        }
        Ok(Some(Goal::Csn(csn)))
    };
    tokio::select! {
        goal = until(look) => goal,
        error = watch_processes(&stream, group.name()) => Err(error),
    }
}

pub async fn wait(home: &Home, name: &str, limit: Option<Duration>, copies_counters: bool) -> Result<()> {
    let late = |_| Error::new(Code::Timeout, format!("{name} has not caught up in time")).remedy("see `strait status`");
    tokio::time::timeout(limit.unwrap_or(Duration::MAX), wait_without_limit(home, name, copies_counters))
        .await
        .map_err(late)?
}
