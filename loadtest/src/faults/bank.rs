//! A workload in which each table can be checked by itself.
//!
//! Each bank has accounts and a ledger. A transfer moves money between two accounts and adds the ledger's next line.
//! The ledger has no key, so a line that is applied twice cannot hide.

use super::workload::Progress;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use strait_test_support::{Database, Engine, Session};

pub const BANKS: usize = 3;
const ACCOUNTS: u32 = 20;

pub fn create(source: &Database) {
    for bank in 0..BANKS {
        let rows: Vec<_> = (0..ACCOUNTS).map(|id| format!("({id}, 0, 0)")).collect();
        source.run(&format!(
            "CREATE TABLE accounts{bank} (id int PRIMARY KEY, balance int, moves int);
             CREATE TABLE ledger{bank} (line int, amount int); INSERT INTO accounts{bank} VALUES {}",
            rows.join(", ")
        ));
        if source.engine == Engine::Postgres {
            source.run(&format!("ALTER TABLE ledger{bank} REPLICA IDENTITY FULL"));
        }
    }
}

/// Makes transfers until `ends`, through every outage of the source. Some are rolled back.
pub fn trade(url: &str, seed: u64, ends: &AtomicBool) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut session = None;
    while !ends.load(Ordering::Relaxed) {
        let bank = random.usize(..BANKS);
        let from = random.u32(..ACCOUNTS);
        let amount = random.u32(1..100);
        let to = (from + random.u32(1..ACCOUNTS)) % ACCOUNTS;
        let sql = format!(
            "BEGIN; UPDATE accounts{bank} SET balance = balance - {amount}, moves = moves + 1 WHERE id = {from};
             UPDATE accounts{bank} SET balance = balance + {amount}, moves = moves + 1 WHERE id = {to};
             INSERT INTO ledger{bank} (line, amount) SELECT sum(moves) / 2, {amount} FROM accounts{bank}; {}",
            if random.u8(..10) == 0 { "ROLLBACK" } else { "COMMIT" }
        );
        session = session.or_else(|| Session::open(url).ok());
        session.take_if(|session| session.try_rows(&sql).is_err());
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Checks that each table is as the source once had it, and with `is_whole` that all are of one moment.
/// Gives for each bank how many transfers its accounts and its ledger have had.
pub fn audit(url: &str, is_whole: bool) -> Option<Progress> {
    let mut session = Session::open(url).ok()?;
    let mut progress = Progress::default();
    for bank in 0..BANKS {
        let sql = format!(
            "SELECT * FROM (SELECT sum(balance) b, sum(moves) m FROM accounts{bank}) a,
               (SELECT count(*) c, count(DISTINCT line) d, coalesce(max(line), 0) l FROM ledger{bank}) l"
        );
        let row = session.try_rows(&sql).ok()?.remove(0);
        let [balance, moves, lines, distinct, last] =
            [0, 1, 2, 3, 4].map(|at| row[at].as_ref().unwrap().parse::<i64>().unwrap());
        assert_eq!(balance, 0, "bank {bank} has half a transfer");
        assert_eq!(lines, distinct, "a line of ledger {bank} was repeated");
        assert_eq!(lines, last, "a line of ledger {bank} is lost or late");
        assert!(!is_whole || moves == 2 * lines, "bank {bank} has {moves} moves for {lines} lines");
        progress.extend([moves / 2, lines]);
    }
    Some(progress)
}
