//! The tables and the writes of each backlog.

use strait_test_support::{Database, Engine};

pub struct Workload {
    pub name: &'static str,
    pub engine: Engine,
    /// Each with its key.
    tables: &'static [(&'static str, &'static str)],
    /// It gives the same rows each time.
    create: fn(&Database),
    /// In a backlog, which is to take the database's own replication ten seconds or more.
    pub changes: u32,
    pub only_inserts: bool,
    /// Makes that many changes.
    pub write: fn(&Database, u32),
}

impl Workload {
    /// `finish` is the last to be marked, and holds nothing else.
    pub fn tables(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        self.tables.iter().copied().chain([("probes", "id"), ("finish", "id")])
    }

    pub fn fill(&self, database: &Database) {
        (self.create)(database);
        database.script("CREATE TABLE probes (id int PRIMARY KEY); CREATE TABLE finish (id int PRIMARY KEY);");
    }
}

const PGBENCH_TABLES: &[(&str, &str)] =
    &[("pgbench_accounts", "aid"), ("pgbench_tellers", "tid"), ("pgbench_branches", "bid"), ("pgbench_history", "hid")];
const SYSBENCH_TABLES: &[(&str, &str)] = &[("sbtest1", "id"), ("sbtest2", "id"), ("sbtest3", "id"), ("sbtest4", "id")];
const ACCOUNTS: u32 = 1_000_000;
/// Left to itself, pgbench would count the marks among the branches, and update rows that are not there.
pub const PGBENCH_OPTIONS: [&str; 7] = ["-n", "-M", "prepared", "-c", "4", "-D", "scale=10"];

/// The history gets a key, which Debezium's sink needs.
fn create_pgbench(database: &Database) {
    database.pgbench(&["-i", "-q", "-s", &(ACCOUNTS / 100_000).to_string()]).finish().expect_status(0);
    database.script(
        "ALTER TABLE pgbench_history ADD hid bigserial PRIMARY KEY;
         ALTER TABLE pgbench_accounts ALTER bid SET DEFAULT 1, ALTER abalance SET DEFAULT 0, ALTER filler SET DEFAULT '';",
    );
}

/// Only making the backlog goes without waiting for the disk.
fn hurried(source: &Database, write: impl FnOnce()) {
    let (slow, fast) = match source.engine {
        Engine::Postgres => {
            let set = format!("ALTER DATABASE {} SET synchronous_commit = ", source.name);
            (format!("{set}on"), format!("{set}off"))
        }
        Engine::MySql => ["1", "0"].map(|value| format!("SET GLOBAL innodb_flush_log_at_trx_commit = {value}")).into(),
    };
    source.run(&fast);
    write();
    source.run(&slow);
}

/// `statement` makes the `each` changes of one transaction, whose number is `n`.
fn repeat(source: &Database, changes: u32, each: u32, statement: &str) {
    let count = changes / each;
    hurried(source, || {
        source.script(&format!("DO $$ BEGIN FOR n IN 1..{count} LOOP {statement}; COMMIT; END LOOP; END $$"))
    });
}

pub const PGBENCH: Workload = Workload {
    name: "pgbench",
    engine: Engine::Postgres,
    tables: PGBENCH_TABLES,
    create: create_pgbench,
    changes: 1_280_000,
    only_inserts: false,
    write: |source, changes| {
        let each = (changes / 16).to_string();
        hurried(source, || {
            drop(source.pgbench(&[&PGBENCH_OPTIONS[..], &["-t", &each]].concat()).await_end().expect_status(0))
        });
    },
};

pub const SYSBENCH: Workload = Workload {
    name: "sysbench",
    engine: Engine::MySql,
    tables: SYSBENCH_TABLES,
    create: |database| {
        for (table, _) in SYSBENCH_TABLES {
            database.script(&format!(
                "CREATE TABLE {table} (id int AUTO_INCREMENT PRIMARY KEY, k int NOT NULL DEFAULT 0,
                    c char(120) NOT NULL DEFAULT '', pad char(60) NOT NULL DEFAULT '');
                 INSERT INTO {table} SELECT seq, crc32(seq) % 50000, left(sha2(seq, 512), 119), left(sha2(seq, 256), 59)
                    FROM seq_1_to_50000;
                 CREATE INDEX k ON {table} (k)"
            ));
        }
    },
    changes: 200_000,
    only_inserts: false,
    write: |source, changes| {
        let events = format!("--events={}", changes / 4);
        let arguments =
            ["--tables=4", "--table-size=50000", "--threads=2", "--time=0", "--rand-type=uniform", &events, "run"];
        hurried(source, || drop(source.sysbench(&arguments).await_end().expect_status(0)));
    },
};

/// Inserts of 41 columns and about a kilobyte, ten to a transaction.
pub const WIDE: Workload = Workload {
    name: "wide",
    engine: Engine::Postgres,
    tables: &[("wide", "id")],
    create: |database| {
        let number = |n| format!("n{n} int8 DEFAULT random() * 1e9, d{n} numeric(12,2) DEFAULT random() * 1e6");
        let text =
            |n| format!("t{n} text DEFAULT repeat(md5(random()::text), 2), s{n} timestamp DEFAULT clock_timestamp()");
        let columns: Vec<_> = (0..10).flat_map(|n| [number(n), text(n)]).collect();
        database.script(&format!("CREATE TABLE wide (id bigserial PRIMARY KEY, {})", columns.join(", ")));
    },
    changes: 600_000,
    only_inserts: true,
    write: |source, changes| repeat(source, changes, 10, "INSERT INTO wide SELECT FROM generate_series(1, 10)"),
};

/// Updates, four to a transaction, that lie all over the table and meet no row twice.
pub const SPREAD: Workload = Workload {
    name: "spread",
    engine: Engine::Postgres,
    tables: PGBENCH_TABLES,
    create: create_pgbench,
    changes: 800_000,
    only_inserts: false,
    write: |source, changes| {
        let keys =
            (0..4).map(|at| format!("((n * 4 + {at})::int8 * 618033 % {ACCOUNTS} + 1)::int")).collect::<Vec<_>>();
        repeat(
            source,
            changes,
            4,
            &format!("UPDATE pgbench_accounts SET abalance = abalance + 1 WHERE aid IN ({})", keys.join(", ")),
        );
    },
};

/// One transaction of updates.
pub const HUGE: Workload = Workload {
    name: "huge",
    engine: Engine::Postgres,
    tables: PGBENCH_TABLES,
    create: create_pgbench,
    changes: 800_000,
    only_inserts: false,
    write: |source, changes| {
        source.run(&format!("UPDATE pgbench_accounts SET abalance = abalance + 1 WHERE aid BETWEEN 1 AND {changes}"));
    },
};
