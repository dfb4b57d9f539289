//! The fault suite. A seed gives the faults, their victims and the pauses between them.
//!
//! Two captures feed two sinks, through three brokers or the local store. One sink shares its tables among three
//! processes, and one has a standby.
//! Faults come in bursts. What is frozen or lost stays so until both targets have got past the burst without it.

mod bank;
mod schedule;
pub mod topics;
mod upkeep;
mod workload;

use schedule::Fault;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use strait_test_support::{Database, Engine, Process, Proxy, Stack, World, assert_same, eventually};
use upkeep::Upkeep;
use workload::{Progress, Workload, has_reached};

/// The command and the group of each process.
const CAST: [[&str; 2]; 7] = [
    ["capture", "ext"],
    ["capture", "ext"],
    ["sink", "whole"],
    ["sink", "whole"],
    ["sink", "shared"],
    ["sink", "shared"],
    ["sink", "shared"],
];
const BROKERS: [&str; 3] = ["broker1", "broker2", "broker3"];

struct Rig {
    processes: [Option<Process>; CAST.len()],
    /// Before the source, and then each target.
    proxies: [Proxy; 3],
    /// That of `shared`, and that of `whole`.
    targets: [Database; 2],
    seen: [Progress; 2],
    world: World,
    /// None with the local store.
    cluster: Option<Arc<Stack>>,
    workload: Workload,
}

/// Ends the workload, also when a check fails.
struct Closing<'a>(&'a AtomicBool);

impl Drop for Closing<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

fn server_of(engine: Engine) -> &'static str {
    if engine == Engine::Postgres { "postgres" } else { "mysql" }
}

impl Rig {
    fn new(program: &str, engine: Engine, has_kafka: bool, workload: Workload) -> Self {
        let cluster = has_kafka.then(|| Stack::private(&BROKERS));
        let far = Stack::private(&["postgres", "mysql"]);
        let mut world = World::new(program, cluster.as_ref(), &Stack::private(&[server_of(engine)]), engine);
        world.name_brokers(cluster.as_ref().map(|cluster| cluster.setting("STRAIT_TEST_CLUSTER")));
        workload.create(&world.source);
        upkeep::prepare(&world.source);
        let other = if engine == Engine::Postgres { Engine::MySql } else { Engine::Postgres };
        let targets = [engine, other].map(|engine| world.target_on(&far, engine));
        let proxies = [&world.source, &targets[0], &targets[1]].map(|database| Proxy::before(database, Duration::ZERO));
        let source = format!("SOURCEDB {}\nEXTTRAIL {}", proxies[0].url, world.name);
        let tables = world.source.schema();
        world.write("dirprm/ext.prm", &format!("EXTRACT ext\n{source}\nDDL INCLUDE MAPPED\nTABLE {tables}.*;"));
        let sharing = if workload == Workload::Bank { "TABLE" } else { "TRANSACTION" };
        for (at, (group, consistency)) in [("shared", sharing), ("whole", "TRANSACTION")].into_iter().enumerate() {
            let url = &proxies[at + 1].url;
            let schema = targets[at].schema();
            let rules =
                format!("CREATETABLES\nINITIALLOAD\nCONSISTENCY {consistency}\nMAP {tables}.*, TARGET {schema}.*;");
            world
                .write(&format!("dirprm/{group}.prm"), &format!("REPLICAT {group}\n{source}\nTARGETDB {url}\n{rules}"));
        }
        let mut rig = Self {
            processes: Default::default(),
            proxies,
            targets,
            seen: Default::default(),
            world,
            cluster,
            workload,
        };
        rig.revive();
        ["shared", "whole"].into_iter().for_each(|group| rig.world.wait_for(group));
        rig
    }

    fn start(&mut self, at: usize, settings: &[(&str, &str)]) {
        let mut command = self.world.command(&CAST[at]);
        self.processes[at] = Some(Process::start(command.envs(settings.iter().copied()), None));
    }

    fn cluster(&self) -> &Stack {
        self.cluster.as_ref().unwrap()
    }

    /// As a supervisor would. A process may end only at a failpoint, or because a server is down as it starts.
    fn revive(&mut self) {
        for (at, role) in CAST.iter().enumerate() {
            if let Some(process) = self.processes[at].take_if(|process| !process.is_running()) {
                let output = process.finish();
                let is_excused = output.status.is_none()
                    || output.all.rsplit("error").next().is_some_and(|last| last.contains("[unavailable]"));
                assert!(is_excused, "{role:?} has ended by itself:\n{}", output.all);
            }
            if self.processes[at].is_none() {
                self.start(at, &[]);
            }
        }
    }

    fn audit(&mut self) {
        for (at, target) in self.targets.iter().enumerate() {
            if let Some(now) = self.workload.audit(&target.url, at == 1) {
                assert!(has_reached(&now, &self.seen[at]), "a target went back from {:?} to {now:?}", self.seen[at]);
                self.seen[at] = now;
            }
        }
    }

    fn inject(&mut self, fault: &Fault) {
        match *fault {
            Fault::Kill(at) => self.processes[at] = None,
            Fault::Rebalance(at) => self.processes[at].take().into_iter().for_each(|process| drop(process.terminate())),
            Fault::Failpoint(at, ref point) => {
                self.processes[at] = None;
                self.start(at, &[("STRAIT_FAILPOINT", point)]);
            }
            Fault::FreezeInStore(at) => {
                // With the other capture gone as well, this one comes to write.
                self.processes[..2].fill_with(|| None);
                self.start(at, &[("STRAIT_FAILPOINT", "store-locked:3"), ("STRAIT_FAILPOINT_FREEZES", "1")]);
            }
            Fault::Freeze(at) => self.processes[at].iter().for_each(|process| process.freeze(true)),
            Fault::Cut(at) => self.proxies[at].cut(),
            Fault::LoseBroker(at) => self.cluster().stop("crash", BROKERS[at]),
            Fault::RestartDatabase(at) => {
                let database = at.checked_sub(1).map_or(&self.world.source, |at| &self.targets[at]);
                database.stack.restart("crash", server_of(database.engine));
            }
        }
    }

    fn heal(&mut self, fault: &Fault) {
        match *fault {
            Fault::Freeze(at) => self.processes[at].iter().for_each(|process| process.freeze(false)),
            // It may be yet to freeze, and would then do so while the next burst has frozen the only other capture.
            Fault::FreezeInStore(at) => self.processes[at] = None,
            Fault::LoseBroker(at) => drop(self.cluster().run(&["up", BROKERS[at]])),
            _ => {}
        }
    }

    /// Has workers wake to changes that another has applied, before they can learn that they are replaced. Chance seldom
    /// does that: they must be frozen between transactions, keep their connections, and hear from the stream first.
    fn wake_late(&mut self, start_trade: impl FnOnce()) {
        self.targets[0].await_true("SELECT count(DISTINCT owner) = 3 FROM strait_checkpoints WHERE owner <> '-'");
        self.world.wait_for("shared");
        let freezes = [Fault::Freeze(CAST.len() - 2), Fault::Freeze(CAST.len() - 1)];
        freezes.iter().for_each(|fault| self.inject(fault));
        start_trade();
        self.await_flow();
        self.proxies[1].set_round_trip(Duration::from_secs(5));
        freezes.iter().for_each(|fault| self.heal(fault));
        // This is how long the fault lasts, and no wait for anything.
        std::thread::sleep(Duration::from_secs(4));
        self.proxies[1].set_round_trip(Duration::ZERO);
        self.await_flow();
    }

    /// Returns once both targets have a change to each table that is yet to be made.
    fn await_flow(&mut self) {
        let mut goal = None;
        eventually("the targets have got past the faults", || {
            self.revive();
            self.audit();
            let beyond_source =
                || Some(self.workload.audit(&self.world.source.url, true)?.iter().map(|n| n + 1).collect());
            goal = goal.take().or_else(beyond_source);
            goal.as_ref().is_some_and(|goal| self.seen.iter().all(|seen| has_reached(seen, goal)))
        });
    }

    fn await_equal(&mut self) {
        eventually("the targets have every change", || {
            self.revive();
            self.audit();
            let last = self.workload.audit(&self.world.source.url, true);
            self.seen.iter().all(|seen| Some(seen) == last.as_ref())
        });
        self.targets.iter().for_each(|target| assert_same(&self.world.source, target));
    }

    /// Panics if a change is lost, repeated or out of order. Gives a table's row that says what was injected.
    fn survive(&mut self, seed: u64, count: usize) -> String {
        let ends = AtomicBool::new(false);
        let started = Instant::now();
        let mut counts = BTreeMap::<_, usize>::new();
        let workload = self.workload;
        let mut upkeep = Upkeep::new(seed);
        let store = if self.cluster.is_some() { "Kafka" } else { "Local" };
        let name = format!("{:?} | {store} | {seed}", self.world.source.engine);
        let source = self.world.source.url.clone();
        std::thread::scope(|scope| {
            let _closing = Closing(&ends);
            let start_work = || drop(scope.spawn(|| workload.run(&source, seed, &ends)));
            if workload == Workload::Bank {
                self.wake_late(start_work)
            } else {
                start_work()
            }
            for burst in schedule::bursts(seed, count, self.cluster.is_some()) {
                let seconds = started.elapsed().as_secs();
                let done = counts.values().sum::<usize>();
                eprintln!("{seconds:4} s, {name}, after {done}: {burst:?}");
                if workload == Workload::Bank {
                    upkeep.step(&self.world, "shared");
                }
                for (pause, fault) in &burst {
                    std::thread::sleep(*pause);
                    self.inject(fault);
                    *counts.entry(fault.kind()).or_default() += 1;
                    self.audit();
                }
                self.await_flow();
                burst.iter().for_each(|(_, fault)| self.heal(fault));
            }
            self.await_flow();
        });
        self.await_equal();
        let commits = self.seen[0].iter().rev().step_by(2).sum::<i64>();
        let counts: Vec<_> = counts.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
        format!(
            "| {name} | {} | {} | {commits} | {} |",
            counts.join(", "),
            upkeep.summary(),
            started.elapsed().as_secs()
        )
    }
}

/// Runs the bank through `count` faults.
pub fn survive(program: &str, source: Engine, has_kafka: bool, seed: u64, count: usize) -> String {
    Rig::new(program, source, has_kafka, Workload::Bank).survive(seed, count)
}

const HEADING: &str =
    "| Source | Store | Seed | Faults | Meanwhile | Commits | Seconds |\n|---|---|---|---|---|---|---|";

/// `STRAIT_TEST_SEED` and `STRAIT_TEST_FAULTS` choose another run.
fn seed_and_count(usual_count: u64) -> (u64, usize) {
    let setting = |name, usual| std::env::var(name).map_or(usual, |text| text.parse().expect(name));
    (setting("STRAIT_TEST_SEED", 1), setting("STRAIT_TEST_FAULTS", usual_count) as usize)
}

/// From each source through each store, and into topics. A run mostly waits, so those on the local store go side by side. Two
/// clusters of brokers at once would leave two cores nothing else, so those with Kafka take turns, and have a tenth of the faults.
pub fn run() {
    let (seed, count) = seed_and_count(1500);
    let sources = [Engine::Postgres, Engine::MySql];
    let with_kafka = count / 30;
    let local = (count - with_kafka * 3).div_ceil(6);
    std::thread::scope(|scope| {
        println!("{HEADING}");
        for (source, seed) in sources.repeat(3).into_iter().zip(seed..) {
            scope.spawn(move || println!("{}", survive("strait", source, false, seed, local)));
        }
        for (source, seed) in sources.into_iter().zip(seed..) {
            println!("{}", survive("strait", source, true, seed, with_kafka));
        }
        println!("Into topics: {}", topics::survive("strait", seed, with_kafka));
    });
}

/// pgbench through faults with no broker. Only then is one started, and the stream moved to it.
pub fn run_standalone() {
    let (seed, count) = seed_and_count(200);
    let mut rig = Rig::new("strait", Engine::Postgres, false, Workload::Pgbench);
    println!("{HEADING}\n{}", rig.survive(seed, count));
    let loads =
        |rig: &Rig| rig.targets.each_ref().map(|target| target.text("SELECT max(loaded_csn) FROM strait_checkpoints"));
    let before = loads(&rig);
    let broker = Stack::private(&["kafka"]);
    rig.processes.iter_mut().filter_map(Option::take).for_each(|process| drop(process.terminate()));
    rig.world.name_brokers(Some(broker.setting("STRAIT_KAFKA")));
    rig.cluster = Some(broker);
    rig.world.run(&["move", &rig.world.name]).expect_status(0);
    rig.world.source.pgbench(&["-n", "-t", "500"]).finish().expect_status(0);
    rig.await_equal();
    ["shared", "whole"].into_iter().for_each(|group| drop(rig.world.run(&["verify", group]).expect_status(0)));
    assert_eq!(loads(&rig), before, "a table was loaded again");
    println!("\nMoved to Kafka. After 500 more transactions both targets are equal, with no load.");
}
