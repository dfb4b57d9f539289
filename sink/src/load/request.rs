//! How `strait load` reaches a sink: by a record in the stream's state, which any process that runs the sink takes up.

use crate::Sink;
use crate::outlook::Outlook;
use crate::wiring::Wire;
use strait_bus::{LoadRecord, State};
use strait_mapping::routes;
use strait_params::{LoadOptions, TablePattern};
use strait_runtime::{Code, Error, Findings, Result};

pub struct LoadRequest {
    /// With none, all the sink's tables are meant.
    pub tables: Vec<TablePattern>,
    /// Whether a first load may replace the rows that it finds.
    pub overwrites: bool,
    pub options: LoadOptions,
}

/// Why loading it again would take away rows that the source cannot give back.
fn would_lose(wire: &Wire, overwrites: bool) -> Option<&'static str> {
    let is_again = wire.checkpoint.as_ref().is_some_and(|row| !row.awaits_first_load());
    let is_shared = wire.outlets.iter().any(|outlet| outlet.table.is_shared || outlet.table.has_other_sinks);
    match (is_again || overwrites, wire.mirrors()) {
        (false, _) => None,
        (true, false) => Some("its MAP makes no plain copy"),
        (true, true) => is_shared.then_some("it also holds rows from elsewhere"),
    }
}

impl Sink {
    #[must_use]
    pub fn only_loading(self) -> Self {
        Self { only_loads: true, ..self }
    }

    pub(super) async fn state_to_load_at(&self) -> Result<State> {
        let (state, name) = (self.stream().state().await?, self.stream().name());
        if state.stream.as_ref().is_some_and(|record| record.ends_with_load) {
            let error =
                Error::new(Code::Usage, format!("stream {name} holds a load, and no changes to join another to"));
            return Err(error.remedy(format!("run: strait sink {}", self.name())));
        }
        let error = Error::new(Code::Usage, format!("stream {name} has not begun, so a load would miss later changes"));
        if state.complete().is_some() { Ok(state) } else { Err(error.remedy("start its capture first")) }
    }

    /// Checks all that the sink will, so that a request cannot stop one that is running. None if it has no such tables.
    pub async fn prepare_load(&self, request: &LoadRequest) -> Result<Option<LoadRecord>> {
        let (mut state, (mut target, store)) = (self.state_to_load_at().await?, self.connect().await?);
        let rows = store.read(target.database()).await?;
        self.check_names(&state, &rows)?;
        let (config, mut tables) = (self.config_for(&state), Vec::new());
        // The sink may have stopped at a rename, for want of a load under the new name.
        let records = Outlook::new(&config, &state, &rows, None).records;
        for record in records.iter().chain(state.tables.values()).filter(|record| record.left.is_none()) {
            let def = &record.def;
            if request.tables.is_empty() || request.tables.iter().any(|pattern| pattern.matches(&def.name)) {
                tables.extend(routes(&config, &def.name).iter().map(|route| (def.id, route.target.to_string())));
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
        state.loads.push(record.clone());
        let (outlook, mut findings) = (Outlook::new(&config, &state, &rows, None), Findings::default());
        let wires = self.wiring(&outlook).wire(&mut *target, &store, &mut findings).await?.wires;
        for wire in wires.iter().filter(|wire| wire.request.as_ref() == Some(&record)) {
            let is_contested = wire.outlets.iter().any(|outlet| outlet.rule.conflicts.is_some());
            if is_contested && wire.checkpoint.is_some() && !record.overwrites {
                let message =
                    format!("a load would empty {}, but its MAP says that others write to it", wire.target_name);
                let fix = "stop those writes, wait until the source has them all, and pass --overwrite";
                return Err(Error::new(Code::Usage, message).remedy(fix));
            }
            if let Some(why) = would_lose(wire, record.overwrites) {
                let error = Error::new(Code::Usage, format!("a load would empty {}, but {why}", wire.target_name));
                return Err(error.remedy("name only other tables. `strait verify --repair` mends a shared one"));
            }
        }
        findings.take_result()?;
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
