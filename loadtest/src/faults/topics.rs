//! The bank through faults, into topics. Two processes share the sink, and the target has three brokers.

use super::{BROKERS, bank, seed_and_count};
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use strait_test_support::{Engine, Kafka, Process, Stack, World, eventually};

const CAST: [[&str; 2]; 3] = [["capture", "ext"], ["sink", "topics"], ["sink", "topics"]];
const POINTS: [&str; 4] = ["sink-published", "sink-after-commit", "sink-before-commit", "sink-tables-taken"];

struct Rig {
    processes: [Option<Process>; CAST.len()],
    world: World,
}

impl Rig {
    fn start(&mut self, at: usize, settings: &[(&str, &str)]) {
        self.processes[at] = None;
        self.processes[at] = Some(Process::start(self.world.command(&CAST[at]).envs(settings.iter().copied()), None));
    }

    /// As a supervisor would. A process may end only at a failpoint.
    fn revive(&mut self) {
        for (at, role) in CAST.iter().enumerate() {
            if let Some(output) = self.processes[at].take_if(|process| !process.is_running()).map(Process::finish) {
                assert!(output.status.is_none(), "{role:?} has ended by itself:\n{}", output.all);
            }
            if self.processes[at].is_none() {
                self.start(at, &[]);
            }
        }
    }

    fn await_flow(&mut self) {
        eventually("the topics have got past the faults", || {
            self.revive();
            self.world.run(&["wait", "topics", "--timeout", "2"]).status == Some(0)
        });
    }

    /// Gives the fault's kind.
    fn inject(&mut self, lot: u8, cluster: &Stack, random: &mut fastrand::Rng) -> &'static str {
        let worker = random.usize(1..CAST.len());
        match lot {
            0..35 => {
                self.processes[random.usize(..CAST.len())] = None;
                "kills"
            }
            35..65 => {
                self.start(
                    worker,
                    &[("STRAIT_FAILPOINT", &format!("{}:{}", random.choice(POINTS).unwrap(), random.u8(1..4)))],
                );
                self.await_flow();
                "crashes at a commit"
            }
            65..90 => {
                self.processes[worker].take().map(Process::terminate);
                "rebalances"
            }
            90..97 => {
                // Both are started anew, since a failpoint could end the one that is to go on.
                self.start(CAST.len() - worker, &[]);
                self.start(worker, &[("STRAIT_FAILPOINT", "sink-published:3"), ("STRAIT_FAILPOINT_FREEZES", "1")]);
                self.processes[worker].iter_mut().for_each(|process| process.await_log("freezing"));
                self.await_flow();
                self.processes[worker].iter().for_each(|process| process.freeze(false));
                "freezes in a transaction"
            }
            _ => {
                let broker = BROKERS[random.usize(1..BROKERS.len())];
                self.await_flow();
                cluster.stop("crash", broker);
                self.await_flow();
                cluster.run(&["up", broker]);
                "lost brokers"
            }
        }
    }

    /// Each ledger has each line once and in order, and each account has each of its moves. Gives the transfers.
    fn audit(&self, kafka: &Kafka) -> i64 {
        let source = &self.world.source;
        let mut transfers = 0;
        for bank in 0..bank::BANKS {
            let rows = |table: &str| {
                kafka.published(&format!("out.public.{table}{bank}")).into_iter().map(|record| record.json())
            };
            let count = source.number(&format!("SELECT count(*) FROM ledger{bank}"));
            assert!(
                rows("ledger").map(|row| row["line"].as_i64().unwrap()).eq(1..=count),
                "ledger {bank} is not whole"
            );
            let mut accounts = BTreeMap::new();
            for row in rows("accounts") {
                let [id, balance, moves] = ["id", "balance", "moves"].map(|column| row[column].as_i64().unwrap());
                let earlier = accounts.insert(id, (balance, moves)).map_or(-1, |(_, moves)| moves);
                assert_eq!(moves, earlier + 1, "account {id} of bank {bank} has a move twice, late or not at all");
            }
            let held: Vec<_> =
                accounts.iter().map(|(id, (balance, moves))| format!("{id}|{balance}|{moves}")).collect();
            assert_eq!(held.join("\n"), source.text(&format!("SELECT * FROM accounts{bank} ORDER BY id")));
            transfers += count;
        }
        transfers
    }
}

/// Panics if a change is lost, repeated or out of order. Says what was injected.
pub fn survive(program: &str, seed: u64, count: usize) -> String {
    let cluster = Stack::private(&BROKERS);
    let kafka = Kafka(cluster.setting("STRAIT_TEST_CLUSTER").into());
    let world = World::new(program, None, &Stack::shared(), Engine::Postgres);
    bank::create(&world.source);
    world.capture_file("DDLOPTIONS ADDTRANDATA ALLCOLS\nTABLE S.*;");
    let target = format!("kafka://{}/out?partitions=3", kafka.0.split(',').next().unwrap());
    let source = world.source.url.clone();
    let rules = format!("SOURCEDB {source}\nEXTTRAIL {}\nINITIALLOAD\nMAP *.*, TARGET *.*;", world.name);
    world.write("dirprm/topics.prm", &format!("REPLICAT topics\nTARGETDB {target}\n{rules}"));
    let mut rig = Rig { processes: Default::default(), world };
    rig.await_flow();
    let mut random = fastrand::Rng::with_seed(seed);
    let mut counts = BTreeMap::<_, usize>::new();
    let ends = AtomicBool::new(false);
    let started = Instant::now();
    std::thread::scope(|scope| {
        let _closing = super::Closing(&ends);
        scope.spawn(|| bank::trade(&source, seed, &ends));
        // The first five are one of each kind, so that a short run has them all.
        let mut lots = [0, 35, 65, 90, 97].into_iter();
        for done in 0..count {
            // This is when the fault strikes, and no wait for anything.
            std::thread::sleep(Duration::from_millis(random.u64(..900)));
            let kind = rig.inject(lots.next().unwrap_or_else(|| random.u8(..100)), &cluster, &mut random);
            eprintln!("{:4} s, seed {seed}, after {done}: {kind}", started.elapsed().as_secs());
            *counts.entry(kind).or_default() += 1;
            rig.revive();
        }
        ends.store(true, Ordering::Relaxed);
    });
    rig.await_flow();
    let counts: Vec<_> = counts.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
    format!(
        "{} transfers came through {} in {} seconds.",
        rig.audit(&kafka),
        counts.join(", "),
        started.elapsed().as_secs()
    )
}

pub fn run() {
    let (seed, count) = seed_and_count(200);
    println!("{}", survive("strait", seed, count));
}
