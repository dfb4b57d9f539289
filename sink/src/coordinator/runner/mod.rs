//! Performs the coordinator's actions, on one connection to the target.
//!
//! **Invariant:** the worker's copy of its own checkpoints is what its writes have made of them. Any error ends the run
//! and drops the connection, so the next run takes everything anew from the stream's state and the target.

mod follow;
mod hand_over;
mod routes;

use super::action::{Action, Event};
use super::assignment::Roster;
use super::machine::{Coordinator, Settings, View};
use super::memory::Memory;
use super::watcher::{Watcher, keep_noting};
use crate::apply::locks::{await_lock, seize};
use crate::apply::survey::refuse_loop;
use crate::apply::{Connection, Context, Pipeline, Session, ddl};
use crate::destination::{Destination, Lock, overtaken};
use crate::model::{Checkpoints, Manifest};
use crate::routing::{RoutingTable, SchemaHistory, StreamState};
use std::sync::Arc;
use std::time::Duration;
use strait_bus::State;
use strait_runtime::{Code, Error, Result};
use strait_schemas::Position;
use tokio::sync::Mutex;
use tokio::time::Instant;

/// A worker that is gone gets this long to be out of the way, before its connection is ended.
const LONGEST_BLOCK: Duration = Duration::from_secs(1);

/// Why a run has ended without an error.
#[derive(Debug, PartialEq, Eq)]
pub enum Ending {
    /// The worker is to connect again, and may have another role then.
    Restart,
    /// There is no more for this process to do.
    Finished,
}

/// Who a worker is, and what it was started with.
#[derive(Clone, Copy)]
pub struct Worker<'a> {
    pub context: Context<'a>,
    pub roster: &'a dyn Roster,
    pub settings: Settings,
    /// What a new sink's tables have been filled from.
    pub files: Option<&'a Manifest>,
}

/// Works for as long as the connection and the worker's role last.
pub async fn run(
    worker: Worker<'_>,
    mut destination: Box<dyn Destination>,
    state: State,
    memory: &mut Memory,
) -> Result<Ending> {
    let Worker { context, roster, settings, .. } = worker;
    seize(&mut *destination, Lock::Worker(context.worker), LONGEST_BLOCK).await?;
    refuse_loop(context.config, &state, state.tables.values(), &mut *destination).await?;
    if settings.only_loads {
        // A process that only loads gives way to one that runs the sink.
        let is_running = state.members_of(&context.config.name).next().is_some();
        if is_running || !await_lock(&mut *destination, Lock::Sink, Duration::ZERO).await? {
            return Err(Error::new(Code::Replaced, "the sink is running"));
        }
    } else if settings.leads {
        seize(&mut *destination, Lock::Sink, Duration::from_millis(100)).await?;
    } else {
        context.service.mark_as_run();
    }
    roster.speak_for_sink(settings.leads);
    let mut runner = Runner {
        worker,
        checkpoints: destination.checkpoints().await?.into_iter().collect(),
        routes: RoutingTable::default(),
        pipeline: Pipeline::new(context, true),
        is_prepared: false,
        labelled_up_to: None,
        state: state.into(),
    };
    let connection = Connection::Idle(Session::new(destination, &context, &runner.state));
    let noted_at = memory.noted_at.get_or_insert_with(|| Arc::new(Mutex::new(Instant::now()))).clone();
    let ending = tokio::select! {
        biased;
        ending = runner.run(connection, Coordinator::new(settings, memory)) => ending,
        never = async { keep_noting(context, &mut *noted_at.lock().await).await }, if settings.leads => match never {},
    };
    match ending {
        // Its successor may have filled or altered the tables meanwhile, so the error says nothing about the data.
        Err(error) if !error.is_retryable() && runner.is_replaced().await == Ok(true) => Err(overtaken("a checkpoint")),
        ending => ending,
    }
}

struct Runner<'a> {
    worker: Worker<'a>,
    state: StreamState,
    checkpoints: Checkpoints,
    routes: RoutingTable,
    pipeline: Pipeline<'a>,
    /// Whether the connection is ready for transactions. A sink that cannot start leaves nothing on the target.
    is_prepared: bool,
    /// The enums have the labels that the DDL up to here needs.
    labelled_up_to: Option<Position>,
}

impl Runner<'_> {
    async fn run(&mut self, mut connection: Connection, mut coordinator: Coordinator<'_>) -> Result<Ending> {
        let Worker { context, roster, settings, .. } = self.worker;
        let mut watcher = Watcher::new(context, roster);
        let mut event = Event::Started;
        loop {
            let view = View {
                config: context.config,
                worker: context.worker,
                state: &self.state,
                checkpoints: &self.checkpoints,
                routes: &self.routes,
                members: &roster.members(),
                is_held: connection.held_for().is_some(),
                now: Instant::now(),
            };
            let action = coordinator.next(event, &view);
            let memory = &mut *coordinator.memory;
            memory.has_owned = memory.has_owned || self.checkpoints.iter().any(|row| row.owner == context.worker);
            (connection, event) = match action {
                Action::Acquire { ownerships, fences_loads } => {
                    let session = self.acquire(connection, ownerships, fences_loads, memory).await?;
                    (Connection::Idle(session), Event::Acquired)
                }
                Action::Release(ownerships) => {
                    (Connection::Idle(self.release(connection, ownerships).await?), Event::Done)
                }
                Action::Refresh { state, checkpoints } => {
                    match self.refresh(&mut connection, state, checkpoints).await? {
                        Some(event) if self.state.cutover(&context.config.name).is_none() => (connection, event),
                        _ => return Ok(Ending::Restart),
                    }
                }
                Action::Route(stale) if settings.leads => self.route_and_claim(connection, &stale).await?,
                Action::Route(stale) => {
                    self.route_own(connection.catalog(), &stale).await?;
                    (connection, Event::Routed)
                }
                Action::ApplyDdl(ddl) => {
                    self.add_labels(&mut connection).await?;
                    let checkpoints = &mut self.checkpoints;
                    (
                        ddl::apply(&context, connection, &self.state, checkpoints, &ddl, settings.start.after).await?,
                        Event::Done,
                    )
                }
                Action::Load => (connection, self.load().await?),
                Action::Follow(following) => self.follow(connection, following, &mut watcher, memory).await?,
                Action::Wait(waiting) => {
                    self.wait(waiting, &mut watcher, memory).await?;
                    (connection, Event::Done)
                }
                Action::Commit => (Connection::Idle(connection.release().await?), Event::Done),
                Action::Warn(warning) => {
                    context.service.warn(warning);
                    (connection, Event::Done)
                }
                Action::Restart => return Ok(Ending::Restart),
                Action::Finish => return Ok(Ending::Finished),
                Action::Fail(error) => return Err(error),
            };
        }
    }

    /// Whether another worker has taken the lead from this one, or if it did not lead, any of its tables.
    async fn is_replaced(&self) -> Result<bool> {
        let Worker { context, settings, .. } = self.worker;
        let stored: Checkpoints = context.connector.connect().await?.checkpoints().await?.into_iter().collect();
        let mut own =
            self.checkpoints.iter().filter(|row| row.owner == context.worker && row.is_head() == settings.leads);
        Ok(own.any(|row| stored.get(&row.key()).map_or(!settings.leads, |stored| stored.epoch > row.epoch)))
    }

    fn history(&self) -> SchemaHistory<'_> {
        let Worker { context, settings, .. } = self.worker;
        SchemaHistory::new(
            context.config,
            &self.state,
            &self.checkpoints,
            settings.start.after.filter(|_| settings.leads),
        )
    }

    async fn prepare(&mut self, connection: Connection) -> Result<Connection> {
        match connection {
            Connection::Idle(mut session) if !self.is_prepared => {
                session.destination.prepare(self.worker.context.secret).await?;
                self.is_prepared = true;
                Ok(Connection::Idle(session))
            }
            connection => Ok(connection),
        }
    }

    /// Labels must be committed before they are used, so this does nothing inside a transaction. Every transaction that
    /// is held begins with a DDL, or with a barrier before one.
    async fn add_labels(&mut self, connection: &mut Connection) -> Result<()> {
        if connection.held_for().is_none() {
            ddl::add_labels(&self.history(), self.labelled_up_to, connection.catalog()).await?;
            self.labelled_up_to = self.state.ddl.keys().next_back().copied();
        }
        Ok(())
    }

    /// None if the stream or the sink is no longer the one that the run began with.
    async fn refresh(&mut self, connection: &mut Connection, state: bool, checkpoints: bool) -> Result<Option<Event>> {
        let Context { config, input, .. } = self.worker.context;
        // The state comes second, so that it is no older than anything that the checkpoints have passed.
        if checkpoints {
            let had_some = !self.checkpoints.is_empty();
            self.checkpoints = connection.catalog().checkpoints().await?.into_iter().collect();
            if had_some && self.checkpoints.is_empty() {
                return Ok(None);
            }
        }
        if !state {
            return Ok(Some(Event::Done));
        }
        let state = StreamState::from(input.state().await?);
        if state.stream_id() != self.state.stream_id() || state.complete().is_none() {
            return Ok(None);
        }
        let changed = state.changed_since(&self.state, &config.name);
        refuse_loop(config, &state, changed.iter().filter_map(|table| state.tables.get(table)), connection.catalog())
            .await?;
        connection.take_source_from(&state);
        self.state = state;
        Ok(Some(Event::StateChanged(changed)))
    }
}
