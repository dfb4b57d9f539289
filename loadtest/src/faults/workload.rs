//! What the source does during the faults, and what a reader of a target must find at every moment.

use super::bank;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use strait_test_support::{Database, Process, Session};

/// Counts that only rise as the workload goes on.
pub type Progress = Vec<i64>;

pub fn has_reached(progress: &Progress, goal: &Progress) -> bool {
    progress.len() >= goal.len() && progress.iter().zip(goal).all(|(reached, goal)| reached >= goal)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Workload {
    Bank,
    /// Only whole transactions can be checked, so no sink shares its tables.
    Pgbench,
}

impl Workload {
    pub fn create(self, source: &Database) {
        match self {
            Self::Bank => bank::create(source),
            Self::Pgbench => {
                source.pgbench(&["-i", "-q"]).finish().expect_status(0);
                source.run("ALTER TABLE pgbench_history REPLICA IDENTITY FULL");
            }
        }
    }

    /// Writes until `ends`, through every outage of the source.
    pub fn run(self, url: &str, seed: u64, ends: &AtomicBool) {
        match self {
            Self::Bank => bank::trade(url, seed, ends),
            Self::Pgbench => {
                while !ends.load(Ordering::Relaxed) {
                    let options = ["-n", "-c", "2", "-R", "100", "-T", "2", url];
                    Process::start(Command::new("pgbench").args(options), None).finish();
                }
            }
        }
    }

    /// Panics if the database is in a state that the source never had. None while it cannot be asked.
    pub fn audit(self, url: &str, is_whole: bool) -> Option<Progress> {
        if self == Self::Bank {
            return bank::audit(url, is_whole);
        }
        let sql = "SELECT (SELECT sum(abalance) FROM pgbench_accounts), (SELECT sum(tbalance) FROM pgbench_tellers),
            (SELECT sum(bbalance) FROM pgbench_branches), coalesce(sum(delta), 0), count(*) FROM pgbench_history";
        let row = Session::open(url).ok()?.try_rows(sql).ok()?.remove(0);
        assert!(row[..4].iter().all(|sum| *sum == row[0]), "a reader saw a torn transaction: {row:?}");
        Some(vec![row[4].as_ref().unwrap().parse().unwrap()])
    }
}
