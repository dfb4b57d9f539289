//! One worker of a sink, from its start to its stop.
//!
//! **Invariant:** each attempt takes everything from the stream's state and the target's checkpoints, and checks all of
//! it before it writes to a table. It does that only after its own earlier connection has ended.

mod help;
mod lead;

use crate::Sink;
use crate::apply::Writer;
use crate::checkpoint::Checkpoint;
use crate::claim::{await_lock, take_over};
use crate::discards::Discards;
use crate::follow::{Context, Pause};
use crate::offsets::explain_moved;
use crate::recovery::{Recovery, Skip, skipped_by_hand};
use crate::team::Team;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use strait_bus::{Announcer, Seat, SinkRecord, State};
use strait_params::{Rule, SinkConfig};
use strait_runtime::{Cause, Code, Error, Phase, Result, Service, Shutdown};
use strait_schemas::{Csn, stable_hash};
use tokio::sync::OnceCell;
use tokio::time::Instant;

/// What the workers of one process have in common.
pub struct Shared {
    sink: Sink,
    services: Vec<Service>,
    seats: OnceCell<Vec<Arc<Seat>>>,
    /// Set once the consumer group has been looked at, which must be before any of them writes to it.
    has_looked: OnceCell<()>,
    failure: OnceCell<String>,
    pub ended: Shutdown,
}

impl Shared {
    pub fn new(sink: Sink, services: Vec<Service>, ended: Shutdown) -> Self {
        Self { sink, services, seats: OnceCell::new(), has_looked: OnceCell::new(), failure: OnceCell::new(), ended }
    }
}

pub struct Worker<'a> {
    shared: &'a Shared,
    sink: &'a Sink,
    service: &'a Service,
    number: usize,
    announcer: Announcer,
    /// Whether checkpoints have named it.
    has_owned: AtomicBool,
    /// When retention last heard from it.
    noted: Mutex<Instant>,
}

/// Differs for parameters under which tables would be applied differently. Where the file is, and logins, do not count.
fn recipe(config: &SinkConfig) -> u64 {
    let rule =
        |rule: &Rule| format!("{} {:?} {:?} {:?} {:?}", rule.source, rule.target, rule.toggles, rule.errors, rule.text);
    let (rules, excluded) = (config.maps.iter().map(rule).collect::<String>(), &config.excluded);
    stable_hash(&format!("{rules} {excluded:?} {} {}", config.keeps_transactions, config.fire_triggers))
}

impl Worker<'_> {
    pub async fn run(shared: Arc<Shared>, number: usize) -> Result<()> {
        let (sink, service) = (&shared.sink, &shared.services[number]);
        let (announcer, noted) = (Announcer::new(&sink.stream, service), Mutex::new(Instant::now()));
        let worker =
            Worker { shared: &shared, sink, service, number, announcer, has_owned: AtomicBool::new(false), noted };
        let recovery = tokio::sync::Mutex::new(Recovery::default());
        let attempt = || async {
            let mut recovery = recovery.lock().await;
            let outcome = match strait_databases::while_alive(&sink.config.target, worker.attempt(&mut recovery)).await
            {
                // The leader has taken its tables.
                Err(error)
                    if error.cause == Some(Cause::Overtaken) && worker.seat().is_some_and(|seat| !seat.leads()) =>
                {
                    Ok(Pause::StartOver)
                }
                outcome => outcome,
            };
            // Of two that start together, the one that leads second ends the other's connection. That is no failed start.
            if worker.seat().is_some_and(|seat| !seat.leads()) {
                service.mark_as_run();
            }
            recovery.has_followed &= outcome.is_ok();
            if let Pause::Done = outcome.inspect_err(|_| worker.seat().into_iter().for_each(Seat::falter))? {
                shared.ended.cancel();
            }
            Ok(())
        };
        let outcome = service.keep_running(&shared.ended, attempt).await;
        // The process ends with the first error, which its group's status must show whoever leads.
        match (&outcome, shared.failure.get()) {
            (Err(error), _) => drop(shared.failure.set(error.to_string())),
            (Ok(()), Some(failure)) => service.enter(Phase::Failed, Some(failure.clone())),
            (Ok(()), None) => {}
        }
        let seat = shared.seats.get().map(|seats| &seats[number]);
        worker.announcer.finish(&outcome).await;
        if let Some(seat) = seat {
            seat.leave().await;
        }
        outcome
    }

    fn seat(&self) -> Option<&Seat> {
        self.shared.seats.get().map(|seats| &*seats[self.number])
    }

    /// A checkpoint past the stream's end would pass over changes that nobody has seen, as after a mistyped number.
    async fn await_csn(&self, mut state: State, csn: Csn) -> Result<State> {
        let (stream, mut has_said) = (&self.sink.stream, false);
        while let Some(end) =
            state.progress.as_ref().map(|progress| progress.commit.complete.csn).filter(|end| *end < csn)
        {
            if !std::mem::replace(&mut has_said, true) {
                self.service
                    .info(format_args!("waiting for stream {} to reach CSN {csn}; it is at {end}", stream.name()));
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
            state = stream.state().await?;
        }
        Ok(state)
    }

    /// Says what the start's flags will do, given the checkpoints as they were found.
    fn begin(&self, state: &State, rows: &[Checkpoint], recovery: &mut Recovery) -> Result<()> {
        let (Self { sink: Sink { start, stream, .. }, shared, .. }, began) = (self, state.began_csn());
        let reached = rows.iter().map(|row| row.applied_up_to().csn).min();
        let say = |text: &str| (self.number == 0).then(|| self.service.info(text));
        let roll = self.seat().map(Seat::roll).unwrap_or_default();
        let is_joining =
            roll.leader().is_some_and(|leader| shared.services.iter().all(|own| own.instance() != leader.name()));
        let refuse = |message: &str, fix: &str| Err(Error::new(Code::Usage, message).remedy(fix));
        match start.after {
            Some(after) if reached.is_some_and(|reached| reached >= after) => {
                say("the checkpoint is not before the CSN given, and a sink never goes back; it resumes there");
            }
            Some(_) if is_joining => {
                return refuse("this sink is running, so it cannot be moved", "stop all its processes first");
            }
            Some(after) if reached.is_none() && (1..began).contains(&after) => {
                let message = format!(
                    "stream {} holds only commits after CSN {began}, so any between {after} and that would be missing",
                    stream.name()
                );
                let fix = format!(
                    "load the tables with INITIALLOAD; or if nothing was committed in between, pass --aftercsn {began}"
                );
                return Err(Error::new(Code::StreamGap, message).remedy(fix));
            }
            Some(after) => drop(say(&format!("passing over the commits up to CSN {after}"))),
            None => {}
        }
        match start.skip {
            Some(_) if is_joining => {
                return refuse("this sink is running, so it cannot skip", "stop all its processes first");
            }
            Some(Skip::FirstPending) if shared.services.len() > 1 => {
                let fix = "write --skiptransaction=CSN, as the sink's error has it";
                return refuse("each worker has a first pending transaction of its own", fix);
            }
            Some(Skip::FirstPending) => {
                recovery.skip_up_to = state.progress.as_ref().map(|progress| progress.commit.last.csn)
            }
            Some(Skip::Transaction(csn)) => drop(recovery.diverted.insert(csn, skipped_by_hand(csn))),
            None => {}
        }
        Ok(())
    }

    async fn attempt(&self, recovery: &mut Recovery) -> Result<Pause> {
        let Self { sink, service, shared, .. } = *self;
        let (name, state) = (&sink.config.name, sink.stream.state().await?);
        if state.sink(name).is_some() {
            service.mark_as_run();
        }
        let (mut target, mut store) = sink.connect().await?;
        let rows = store.read(target.database()).await?;
        if rows.is_empty() && self.has_owned.load(Ordering::Relaxed) {
            return Err(Error::new(Code::Replaced, "this sink has been dropped"));
        }
        sink.check_names(&state, &rows)?;
        let state = sink.stream.await_state(state, service).await?;
        let state = self.await_csn(state, sink.start.after.unwrap_or(0)).await?;
        // Another worker may have begun meanwhile.
        let rows = if rows.is_empty() { store.read(target.database()).await? } else { rows };
        sink.check_names(&state, &rows)?;
        sink.refuse_loop(&state, &mut *target).await?;
        store.secret = Some(sink.stream.secret(&state).await?);
        if !rows.is_empty() {
            store.mark_writes(&mut *target).await?;
        }
        let own_lock = store.worker_lock_name(&service.instance());
        if !await_lock(&mut *target, &own_lock, 10).await? {
            take_over(&mut *target, &own_lock).await?;
        }
        let mut leads = true;
        if !sink.only_loads {
            let take_seats = || async {
                Seat::take_all(&sink.stream, &state, name, &shared.services, recipe(&sink.config), sink.stands_by)
            };
            leads = shared.seats.get_or_try_init(take_seats).await?[self.number].stand_for_election().await?;
        }
        let config = sink.config_for(&state);
        let context =
            Context { stream: &sink.stream, config: &config, surroundings: &sink.surroundings, store: &store, service };
        let looking = || async {
            let moved =
                if rows.is_empty() { None } else { explain_moved(&state, &rows, &context).await.ok().flatten() };
            shared
                .services
                .iter()
                .take(1)
                .for_each(|service| service.set_warnings_on("offsets", moved.iter().cloned().collect()));
        };
        shared.has_looked.get_or_init(looking).await;
        let is_start = !recovery.has_started;
        if is_start {
            self.begin(&state, &rows, recovery)?;
            recovery.has_started = true;
        }
        if recovery.retry_at.take_if(|at| *at <= Instant::now()).is_some() {
            recovery.held.clear();
        }
        let discards =
            Discards::new(&sink.config, sink.surroundings.zone.clone(), state.stream_id(), service.instance());
        let mut writer = Writer::new(target, &state, discards, sink.config.retry_delay, service.clone());
        let is_undivided = config.keeps_transactions || state.final_csn().is_some() || recovery.skip_up_to.is_some();
        let team = Team::new(&context, self.seat(), leads, is_undivided);
        let working = async {
            if !leads {
                self.announcer.stop();
                return self.help(&team, &state, recovery, &mut writer).await;
            }
            let watching = async {
                sink.stream.await_load_request(name, state.next_offset).await?;
                team.interrupt.cancel();
                std::future::pending().await
            };
            let (name, target_address) = (name.clone(), config.target.address());
            let record = SinkRecord { name, target_address, needs_from: -1 };
            tokio::select! {
                pause = self.lead(&team, &state, is_start, recovery, &mut writer) => pause,
                failure = watching => failure,
                never = team.keep_noting(record, &self.noted) => match never {},
            }
        };
        tokio::select! {
            pause = working => pause,
            never = team.watch() => match never {},
        }
    }

    /// Says in the log and the status what it is about to follow.
    fn announce(&self, context: &Context<'_>, (own, all): (usize, usize), recovery: &mut Recovery) {
        let Context { service, stream, config, .. } = *context;
        service.enter(Phase::Running, None);
        if !std::mem::replace(&mut recovery.has_followed, true) {
            service.info(format_args!("applying stream {} to {}", stream.name(), config.target));
        }
        let share = (own < all).then_some(own);
        if std::mem::replace(&mut recovery.share, share) != share {
            service.info(format_args!("worker {} has {own} of {all} tables", service.instance()));
        }
    }
}
