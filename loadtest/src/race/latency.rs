//! The time from a commit on the source until the target shows it, and what waiting for one costs.

use super::contenders::{Contender, STRAIT};
use super::workloads::{PGBENCH, PGBENCH_OPTIONS, SYSBENCH};
use super::{Arena, LONGEST_RUN, runs};
use crate::quantile;
use std::thread::sleep;
use std::time::{Duration, Instant};

const RATE: u32 = 200;
const PROBES: u32 = 750;
/// Probes keep to their own clock, so a stall counts for each that falls into it.
const PROBE_INTERVAL: Duration = Duration::from_millis(20);
const WARMING_SECONDS: u32 = 3;
const IDLE: Duration = Duration::from_secs(30);

impl Arena {
    fn catch_up(&mut self, contender: &mut Contender) {
        self.mark();
        let finish_line = self.finish_line(contender);
        Self::await_finish(contender, finish_line);
    }

    /// The median and the 99th percentile in milliseconds, and the transactions a second that pgbench came to.
    pub(super) fn probe(&mut self, contender: &mut Contender) -> [f64; 3] {
        contender.driver.resume();
        self.catch_up(contender);
        let source = &self.world.source;
        let mut target = contender.target.as_ref().unwrap().session();
        let first = source.number("SELECT greatest(max(id), 0) FROM probes") + 1;
        let history = "SELECT max(hid) FROM pgbench_history";
        let warm = source.number(history) + i64::from(RATE * WARMING_SECONDS);
        let traffic = source.pgbench(&[&PGBENCH_OPTIONS[..], &["-R", &RATE.to_string(), "-T", "3600"]].concat());
        source.await_true(&format!("SELECT ({history}) > {warm}"));
        let mut session = source.session();
        let started = Instant::now();
        let mut seen = Vec::new();
        let (committed, rate) = std::thread::scope(|scope| {
            let writing = scope.spawn(|| {
                let before = source.number(history);
                let write = |number: u32| {
                    sleep((PROBE_INTERVAL * number).saturating_sub(started.elapsed()));
                    session.run(&format!("INSERT INTO probes VALUES ({})", first + i64::from(number)));
                    Instant::now()
                };
                let committed: Vec<_> = (0..PROBES).map(write).collect();
                let rate = (source.number(history) - before) as f64 / started.elapsed().as_secs_f64();
                traffic.kill();
                (committed, rate)
            });
            while seen.len() < PROBES as usize {
                assert!(started.elapsed() < LONGEST_RUN, "the probes do not reach the target of {}", contender.title);
                let last: i64 = target.run("SELECT max(id) FROM probes")[0][0].as_ref().unwrap().parse().unwrap();
                seen.resize((last + 1 - first).max(0) as usize, Instant::now());
                sleep(Duration::from_millis(2));
            }
            writing.join().unwrap()
        });
        self.catch_up(contender);
        contender.driver.pause();
        self.assert_equal(contender);
        let times =
            seen.iter().zip(committed).map(|(seen, committed)| seen.duration_since(committed).as_secs_f64() * 1000.0);
        [quantile(times.clone(), 0.5), quantile(times, 0.99), rate]
    }
}

pub fn run() {
    let mut arena = Arena::new(&PGBENCH);
    let mut contenders = arena.field();
    let rounds: Vec<Vec<_>> =
        (0..runs()).map(|_| contenders.iter_mut().map(|own| arena.probe(own)).collect()).collect();
    println!(
        "Commit to visible under {RATE} pgbench transactions a second; medians of {} runs of {PROBES} probes\n",
        runs()
    );
    println!("| Contender | Median ms | Least to most | p99 ms | Least to most | Transactions a second |");
    println!("|---|---|---|---|---|---|");
    for (at, contender) in contenders.iter().enumerate() {
        let of = |column: usize, share| quantile(rounds.iter().map(|round| round[at][column]), share);
        let spread = |column| format!("{:.1} | {:.1} to {:.1}", of(column, 0.5), of(column, 0.0), of(column, 1.0));
        println!("| {} | {} | {} | {:.0} |", contender.title, spread(0), spread(1), of(2, 0.5));
    }
}

pub fn run_idle() {
    println!("| Source | Capture and sink together, percent of a core |\n|---|---|");
    for workload in [&PGBENCH, &SYSBENCH] {
        let mut arena = Arena::new(workload);
        let mut strait = arena.strait(STRAIT, Some(arena.target()), "");
        strait.driver.resume();
        arena.catch_up(&mut strait);
        let before = strait.driver.costs().unwrap().cpu_seconds;
        sleep(IDLE);
        let spent = strait.driver.costs().unwrap().cpu_seconds - before;
        println!("| {:?} | {:.2} |", workload.engine, spent / IDLE.as_secs_f64() * 100.0);
    }
}
