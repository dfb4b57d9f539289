//! How `strait load` reaches a sink: by a record in the stream's state, which any process that runs the sink takes up.

use super::sink::{LOCK_PATIENCE, Sink};
use crate::coordinator::Settings;
use crate::model::{Checkpoint, Checkpoints, TableState};
use crate::routing::{Route, SchemaHistory, StreamState};
use std::time::{Duration, Instant};
use strait_bus::{LoadRecord, State};
use strait_mapping::map_groups;
use strait_params::{LoadOptions, TablePattern};
use strait_runtime::{Code, Error, Result};

pub struct LoadRequest {
    /// With no patterns, all the sink's tables are meant.
    pub tables: Vec<TablePattern>,
    /// Whether a first load may replace the rows that it finds.
    pub overwrites: bool,
    pub options: LoadOptions,
}

/// Refuses a load that would take away rows which the source cannot give back.
fn check_loses_nothing(route: &Route, checkpoints: &Checkpoints, overwrites: bool) -> Result<()> {
    let refuse = |why: &str, fix: &str| {
        Err(Error::new(Code::Usage, format!("a load would empty {}, but {why}", route.target)).remedy(fix))
    };
    if route.resumes && !overwrites && route.maps.iter().any(|map| map.rule.conflicts.is_some()) {
        let fix = "stop those writes, wait until the source has them all, and pass --overwrite";
        return refuse("its MAP says that others write to it", fix);
    }
    let is_again = route.resumes && !checkpoints.get(&route.key).is_some_and(Checkpoint::awaits_first_load);
    let is_shared = route.maps.iter().any(|map| map.table.is_shared || map.table.has_other_sinks);
    let fix = if route.maps.iter().any(|map| map.rule.is_for_handler) {
        "name only other tables. To send its rows once more, run a Replicat of another name that maps it, with INITIALLOAD"
    } else if route.is_log() {
        "name only other tables. To fill that topic anew, stop the sink, delete the topic, and start again"
    } else {
        "name only other tables. `strait verify --repair` mends a shared one"
    };
    match is_again || overwrites {
        true if !route.mirrors() => refuse("its MAP makes no plain copy", fix),
        true if is_shared => refuse("it also holds rows from elsewhere", fix),
        _ => Ok(()),
    }
}

impl Sink {
    #[must_use]
    pub fn only_loading(self) -> Self {
        Self { settings: Settings { only_loads: true, ..self.settings }, ..self }
    }

    pub(super) async fn state_to_load_at(&self) -> Result<State> {
        let state = self.stream().state().await?;
        let name = self.stream().name();
        state.check_not_cut_over(self.name())?;
        if state.stream.as_ref().is_some_and(|record| record.ends_with_load) {
            let error =
                Error::new(Code::Usage, format!("stream {name} holds a load, and no changes to join another to"));
            return Err(error.remedy(format!("run: {}", self.config.handle.start_sink())));
        }
        let error = Error::new(Code::Usage, format!("stream {name} has not begun, so a load would miss later changes"));
        if state.complete().is_some() { Ok(state) } else { Err(error.remedy("start its capture first")) }
    }

    /// Checks all that the sink will, so that a request cannot stop one that is running. None if it has no such tables.
    pub async fn prepare_load(&self, request: &LoadRequest) -> Result<Option<LoadRecord>> {
        // The stream, the checkpoints and the catalog are read one after another. A DDL that the sink applies in between
        // makes them disagree, so a refusal counts only if there was none.
        let ddl_progress = async || {
            let head = self.checkpoints().await?.into_iter().find(Checkpoint::is_head);
            Result::<_>::Ok(head.map(|head| (head.reached, head.state == TableState::Altering)))
        };
        let deadline = Instant::now() + LOCK_PATIENCE;
        loop {
            let before = ddl_progress().await?;
            let outcome = self.judge_load(request).await;
            let is_steady = async || {
                Result::<_>::Ok(ddl_progress().await? == before && before.is_none_or(|(_, is_altering)| !is_altering))
            };
            if matches!(outcome, Ok(Some(_))) || Instant::now() > deadline || is_steady().await? {
                return outcome;
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    async fn judge_load(&self, request: &LoadRequest) -> Result<Option<LoadRecord>> {
        let state = StreamState::from(self.state_to_load_at().await?);
        let (mut destination, rows) = self.open(&state).await?;
        let config = self.config_for(&state);
        let history = SchemaHistory::new(&config, &state, &rows, None);
        let mut tables = Vec::new();
        // The sink may have stopped at a rename, for want of a load under the new name.
        let records: Vec<_> = state.tables.keys().filter_map(|table| history.record(*table)).collect();
        for record in records.iter().chain(state.tables.values()).filter(|record| record.left.is_none()) {
            let def = &record.def;
            if request.tables.is_empty() || request.tables.iter().any(|pattern| pattern.matches(&def.name)) {
                tables.extend(map_groups(&config, &def.name).iter().map(|maps| (def.id, maps.target.to_string())));
            }
        }
        tables.sort();
        tables.dedup();
        let taken = state.loads_of(&config.name).map(|load| load.number).chain(rows.iter().map(|row| row.load.request));
        let record = LoadRecord {
            sink: config.name.clone(),
            // By the clock, so that two commands at once do not take the same.
            number: strait_runtime::process::now_ms().max(taken.max().unwrap_or(0) + 1),
            tables,
            overwrites: request.overwrites,
            rate: request.options.rate,
            parallelism: request.options.parallelism,
        };
        if record.tables.is_empty() {
            return Ok(None);
        }
        let mut asked = State::clone(&state);
        asked.loads.push(record.clone());
        let asked = StreamState::from(asked);
        let mut routed = self.route_all(&SchemaHistory::new(&config, &asked, &rows, None), &mut *destination).await?;
        for route in routed.routes.iter().filter(|route| route.request.as_ref() == Some(&record)) {
            check_loses_nothing(route, &rows, record.overwrites)?;
        }
        routed.findings.take_result()?;
        if let Some(source) = &config.source {
            let (_, identity) = strait_databases::mark_log(source, &state.restart_point()).await?;
            state
                .stream
                .iter()
                .zip(identity)
                .try_for_each(|(record, identity)| record.check_source(source, &identity))?;
        }
        Ok(Some(record))
    }
}
