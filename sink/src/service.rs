//! A sink as commands see it: what it is, what stands in its way, and running its workers.

use crate::checkpoint::{Checkpoint, Checkpoints};
use crate::claim::await_lock;
use crate::load::Manifest;
use crate::outlook::Outlook;
use crate::recovery::Start;
use crate::target::{self, Target};
use crate::wiring::{Wires, Wiring};
use crate::worker::{Shared, Worker};
use std::sync::Arc;
use strait_bus::{State, Stream, TableRecord};
use strait_mapping::Surroundings;
use strait_params::SinkConfig;
use strait_runtime::{Code, Error, Findings, Login, Result, Service, Shutdown};
use strait_schemas::TableName;
use tokio::task::JoinSet;

#[derive(Clone)]
pub struct Sink {
    pub(crate) config: SinkConfig,
    pub(crate) stream: Stream,
    pub(crate) surroundings: Surroundings,
    pub(crate) start: Start,
    /// What a new sink's tables have been filled from.
    pub(crate) files: Option<Arc<Manifest>>,
    /// It ends once no table awaits a load, and takes over from nobody.
    pub(crate) only_loads: bool,
    /// It takes no share of the tables from another process.
    pub(crate) stands_by: bool,
}

impl Sink {
    pub fn new(config: SinkConfig) -> Result<Self> {
        let surroundings = Surroundings::new(&config.name, true, &config.variables);
        let stream = Stream::new(&config.bus, &config.stream)?;
        Ok(Self {
            stream,
            config,
            surroundings,
            start: Start::default(),
            files: None,
            only_loads: false,
            stands_by: false,
        })
    }

    #[must_use]
    pub fn starting(self, start: Start) -> Self {
        Self { start, ..self }
    }

    /// For a command that nobody runs twice in order to scale out. Sharing the tables would tear transactions apart.
    #[must_use]
    pub fn standing_by(self) -> Self {
        Self { stands_by: true, ..self }
    }

    pub fn name(&self) -> &str {
        &self.config.name
    }

    pub fn target(&self) -> &Login {
        &self.config.target
    }

    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    pub(crate) async fn connect(&self) -> Result<(Box<dyn Target>, Checkpoints)> {
        let mut target = target::connect(&self.config).await?;
        let stream = self.stream.full_name();
        let store = Checkpoints::locate(
            target.database(),
            self.config.checkpoint_schema.as_deref(),
            &self.config.name,
            &stream,
        )
        .await?;
        Ok((target, store))
    }

    pub async fn checkpoints(&self) -> Result<Vec<Checkpoint>> {
        self.copies().await?.checkpoints().await
    }

    /// Fails while the sink is running.
    pub async fn remove_checkpoints(&self) -> Result<()> {
        let (mut target, store) = self.connect().await?;
        // A sink that has just stopped may hold the lock for a moment longer.
        if await_lock(&mut *target, &store.lock_name(), 30).await? {
            crate::paths::forget(target.database(), &store).await?;
            return store.remove(target.database()).await;
        }
        Err(Error::new(Code::NameTaken, format!("sink {} is running", self.config.name)).remedy("stop it first"))
    }

    /// Finds every problem on the target. `expected` stands in for the tables of a stream that does not exist yet.
    pub async fn inspect(&self, state: &State, expected: Option<&[TableRecord]>) -> Result<Findings> {
        let (mut target, store) = self.connect().await?;
        let (rows, mut findings) = (store.read(target.database()).await?, Findings::default());
        self.check_names(state, &rows)?;
        let config = self.config_for(state);
        let mut outlook = Outlook::new(&config, state, &rows, self.start.after);
        match (&state.progress, expected, outlook.next_ddl(|_| false)) {
            (None, Some(records), _) => outlook.records = records.to_vec(),
            (None, None, _) => {
                findings.warn(format!("stream {} does not exist yet, so the tables are unchecked", self.stream.name()));
                return Ok(findings);
            }
            (.., Some(ddl)) if outlook.stands_at(ddl, |_| false) => {
                findings.warn(format!("the tables are unchecked, since the sink is about to {ddl}"));
                return Ok(findings);
            }
            _ => {}
        }
        Wiring { weighs_types: true, ..self.wiring(&outlook) }.wire(&mut *target, &store, &mut findings).await?;
        Ok(findings)
    }

    pub(crate) fn config_for(&self, state: &State) -> SinkConfig {
        let config = self.config.clone().for_source(state.stream.as_ref().map(|record| &*record.source_address));
        // Nothing would keep a copy of its own up to date.
        let is_finite = state.stream.as_ref().is_some_and(|record| record.ends_with_load);
        SinkConfig { initial_load: config.initial_load && !is_finite, ..config }
    }

    pub(crate) fn wiring<'a>(&'a self, outlook: &'a Outlook<'a>) -> Wiring<'a> {
        Wiring {
            config: outlook.config,
            surroundings: &self.surroundings,
            records: &outlook.records,
            checkpoints: &outlook.rows,
            is_new: outlook.is_new,
            state: outlook.state,
            copied_at: self.start.after.filter(|_| outlook.is_new),
            renamed: &outlook.renamed,
            accepted_gap: self.start.accepted_gap,
            weighs_types: false,
            only: None,
        }
    }

    fn check_place_in(&self, state: &State, rows: &[Checkpoint]) -> Result<()> {
        let is_elsewhere = |place: &&str| state.stream.is_none() && *place != Checkpoint::place_text(&self.stream);
        let place = rows.iter().find_map(Checkpoint::stream_place).filter(is_elsewhere);
        place.map_or(Ok(()), |place| Err(self.stream.elsewhere(place)))
    }

    /// Fails if the target says that the stream is somewhere else.
    pub async fn check_place(&self, state: &State) -> Result<()> {
        self.check_place_in(state, &self.checkpoints().await?)
    }

    /// Names get reused, and a checkpoint means nothing in another stream or on another target.
    pub(crate) fn check_names(&self, state: &State, rows: &[Checkpoint]) -> Result<()> {
        let (sink, stream, target) = (&self.config.name, self.stream.name(), &self.config.target);
        let taken = |message: String, fix: String| Err(Error::new(Code::NameTaken, message).remedy(fix));
        self.stream.check_not_lost(state)?;
        self.check_place_in(state, rows)?;
        if rows.iter().any(|row| state.stream.as_ref().is_none_or(|record| record.id != row.stream_id)) {
            return taken(
                format!(
                    "the checkpoints of {sink} on {target} belong to a stream {stream} that is not in {}",
                    self.stream.place()
                ),
                format!(
                    "check KAFKA and NAMESPACE. If that stream is gone, run `strait drop {sink}` and load again\n{}",
                    Stream::IF_HOME_IS_LOST
                ),
            );
        }
        if let Some(owner) = state.sink(sink).filter(|_| rows.is_empty()) {
            return taken(
                format!(
                    "sink {sink} of stream {stream} belongs to {}, and {target} has no checkpoints of it",
                    owner.target_address
                ),
                format!("give this sink another name, or run `strait drop {sink}` if the old one is gone"),
            );
        }
        state.stream.iter().try_for_each(|record| self.stream.check_registry(record))
    }

    pub(crate) async fn refuse_loop(&self, state: &State, target: &mut dyn Target) -> Result<()> {
        let goes_to_itself = |table: &&TableRecord| {
            strait_mapping::routes(&self.config, &table.def.name)
                .iter()
                .any(|route| route.target == TableName { container: None, ..table.source_def().name.clone() })
        };
        let Some((table, record)) = state.tables.values().find(goes_to_itself).zip(state.stream.as_ref()) else {
            return Ok(());
        };
        if target
            .database()
            .is_source_of(&record.source_identity, &state.restart_point(), &table.source_def().name)
            .await?
        {
            let message = format!("{} would apply {} to itself, in an endless loop", self.config.name, table.def.name);
            return Err(Error::new(Code::Parameters, message).remedy("name another TARGETDB or TARGET"));
        }
        Ok(())
    }

    pub async fn run(&self, service: Service, shutdown: &Shutdown) -> Result<()> {
        let count = if self.only_loads || self.config.keeps_transactions { 1 } else { self.config.workers };
        let services = (1..count).map(|number| service.sibling(number)).collect::<Vec<_>>();
        let shared = Arc::new(Shared::new(self.clone(), [vec![service], services].concat(), shutdown.child_token()));
        let mut workers: JoinSet<_> = (0..count).map(|number| Worker::run(shared.clone(), number)).collect();
        let mut outcome = Ok(());
        while let Some(ended) = workers.join_next().await {
            outcome = outcome.and(ended.map_err(Error::from).flatten());
            shared.ended.cancel();
        }
        outcome
    }

    pub(crate) async fn checked_wires(
        &self,
        outlook: &Outlook<'_>,
        target: &mut dyn Target,
        store: &Checkpoints,
        service: &Service,
    ) -> Result<Wires> {
        let mut findings = Findings::default();
        let wires = self.wiring(outlook).wire(target, store, &mut findings).await?;
        if wires.wires.is_empty() && findings.errors.is_empty() && outlook.is_new {
            findings.error(Error::new(Code::Parameters, "none of the tables that this sink maps is captured"));
        }
        service.accept(findings).map(|()| wires)
    }
}
