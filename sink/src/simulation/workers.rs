//! The sink's processes: each runs the real coordinator, until it is crashed or frozen.

use super::World;
use super::input::SimulatedInput;
use super::target::MemoryConnector;
use crate::apply::Context;
use crate::coordinator::{self, Members, Memory, Roster, Settings, Worker};
use crate::destination::Connector;
use crate::input::Input;
use fastrand::Rng;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;
use strait_mapping::Surroundings;
use strait_params::SinkConfig;
use strait_runtime::Service;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep};

const MOST_WORKERS: usize = 3;
/// The others count a silent process as gone after this long.
const LONGEST_SILENCE: Duration = Duration::from_secs(1);
/// More decisions than this in one run mean that a coordinator goes round in a circle.
const MOST_DECISIONS: usize = 50_000;

struct Freeze {
    since: Instant,
    until: Instant,
    /// What the process knew of the others. It goes on believing that for a moment after it wakes up.
    members: Members,
    waker: Option<Waker>,
}

struct Process {
    name: String,
    task: AbortHandle,
    freeze: Option<Freeze>,
}

/// The first that is not gone leads.
#[derive(Default)]
pub struct Workers {
    processes: Vec<Process>,
    started: usize,
    decisions: usize,
}

impl Process {
    fn is_gone(&self) -> bool {
        self.freeze
            .as_ref()
            .is_some_and(|freeze| freeze.since.elapsed() > LONGEST_SILENCE && Instant::now() < freeze.until)
    }
}

impl Workers {
    fn members(&self) -> Members {
        let living = self.processes.iter().filter(|process| !process.is_gone());
        let workers: Vec<_> = living.map(|process| process.name.clone()).collect();
        Members { leader: workers.first().cloned(), alive: workers.iter().cloned().collect(), workers }
    }

    fn freeze_of(&mut self, name: &str) -> Option<&mut Freeze> {
        self.processes.iter_mut().find(|process| process.name == name)?.freeze.as_mut()
    }

    pub fn start(&mut self, world: &Arc<World>, config: &SinkConfig) {
        if self.processes.len() < MOST_WORKERS {
            self.started += 1;
            let name = format!("w{}", self.started);
            let task = tokio::spawn(process(world.clone(), config.clone(), name.clone())).abort_handle();
            self.processes.push(Process { name, task, freeze: None });
        }
    }

    pub fn crash(&mut self, random: &mut Rng) {
        if !self.processes.is_empty() {
            self.processes.remove(random.usize(..self.processes.len())).task.abort();
        }
    }

    pub fn freeze(&mut self, random: &mut Rng) {
        let members = self.members();
        let since = Instant::now();
        let until = since + Duration::from_millis(random.u64(..6000));
        if let Some(process) = random.choice(self.processes.iter_mut()) {
            process.freeze.get_or_insert(Freeze { since, until, members, waker: None });
        }
    }

    /// Wakes the processes whose freeze is over. One that was counted as gone joins at the back.
    pub fn tick(&mut self) {
        self.processes.sort_by_key(Process::is_gone);
        for process in &mut self.processes {
            if let Some(freeze) = process.freeze.as_mut().filter(|freeze| freeze.until <= Instant::now()) {
                match freeze.waker.take() {
                    Some(waker) => waker.wake(),
                    None => process.freeze = None,
                }
            }
        }
    }
}

struct SimulatedRoster<'a> {
    world: &'a World,
    name: &'a str,
}

impl Roster for SimulatedRoster<'_> {
    fn members(&self) -> Members {
        let workers = &mut self.world.scene().workers;
        workers.decisions += 1;
        assert!(workers.decisions < MOST_DECISIONS, "{} never comes to rest", self.name);
        workers.freeze_of(self.name).map(|freeze| freeze.members.clone()).unwrap_or_else(|| workers.members())
    }

    fn speak_for_sink(&self, _: bool) {}
}

/// Tries again after every error that waiting may cure, as a real worker does. No other error should ever come.
async fn work(world: &Arc<World>, config: &SinkConfig, name: &str) {
    let connector = MemoryConnector { world: world.clone(), worker: name.into() };
    let input = SimulatedInput(world.clone());
    let roster = SimulatedRoster { world, name };
    let context = Context {
        config,
        surroundings: &Surroundings::new(&config.name, true, &config.variables),
        service: &Service::new(&config.name, "/".into()),
        worker: name,
        input: &input,
        connector: &connector,
        secret: None,
    };
    let mut memory = Memory::default();
    loop {
        let attempt = async {
            let state = input.state().await?;
            let destination = connector.connect().await?;
            let settings = Settings { leads: roster.members().is_led_by(name), ..Settings::default() };
            coordinator::run(
                Worker { context, roster: &roster, settings, files: None },
                destination,
                state,
                &mut memory,
            )
            .await
        };
        match attempt.await {
            Ok(_) => {}
            Err(error) if error.is_retryable() => sleep(Duration::from_millis(250)).await,
            Err(error) => return world.scene().violations.push(format!("{name} has stopped: {error}")),
        }
    }
}

/// A frozen process is not polled at all, so it stops wherever it is, with its connections open.
async fn process(world: Arc<World>, config: SinkConfig, name: String) {
    let mut work = pin!(work(&world, &config, &name));
    let poll = |task: &mut std::task::Context<'_>| {
        if let Some(freeze) = world.scene().workers.freeze_of(&name).filter(|freeze| Instant::now() < freeze.until) {
            freeze.waker = Some(task.waker().clone());
            return Poll::Pending;
        }
        work.as_mut().poll(task)
    };
    std::future::poll_fn(poll).await;
}
