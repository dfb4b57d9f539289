//! What a DBA does to the bank while the faults strike: DDL, bulk writes, and loads.

use super::bank::BANKS;
use strait_test_support::{Database, Engine, Process, Session, World};

/// Enough for PostgreSQL to stream the transaction, with the memory that [`prepare`] leaves it.
const BULK_ROWS: usize = 600;

pub fn prepare(source: &Database) {
    source.run("CREATE TABLE bulk (round int, n int)");
    if source.engine == Engine::Postgres {
        source.run("ALTER TABLE bulk REPLICA IDENTITY FULL");
        source.run(&format!("ALTER DATABASE {} SET logical_decoding_work_mem = '64kB'", source.name));
    }
}

pub struct Upkeep {
    random: fastrand::Rng,
    rounds: usize,
    /// The table and the name of the column that was added last.
    added: Option<(String, String)>,
    loading: Option<Process>,
    /// Those that the source has run, and those that have ended well.
    ddl: usize,
    bulk_writes: usize,
    loads: usize,
}

impl Upkeep {
    pub fn new(seed: u64) -> Self {
        let random = fastrand::Rng::with_seed(seed);
        Self { random, rounds: 0, added: None, loading: None, ddl: 0, bulk_writes: 0, loads: 0 }
    }

    /// Does or begins one piece of work. Only `loaded` is loaded, since a load leaves a sink's tables at different moments.
    pub fn step(&mut self, world: &World, loaded: &str) {
        let round = self.rounds;
        self.rounds += 1;
        let table = format!("{}{}", self.random.choice(["accounts", "ledger"]).unwrap(), self.random.usize(..BANKS));
        let run =
            |sql: String| usize::from(Session::open(&world.source.url).is_ok_and(|mut own| own.try_rows(&sql).is_ok()));
        self.count_load();
        match round % 3 {
            0 => {
                let column = format!("extra{round}");
                self.ddl += run(format!("ALTER TABLE {table} ADD COLUMN {column} int DEFAULT {round}"));
                if let Some((table, column)) = self.added.replace((table, column)) {
                    self.ddl += run(format!("ALTER TABLE {table} DROP COLUMN {column}"));
                }
            }
            1 if self.loading.is_none() => self.loading = Some(world.start(&["load", loaded, &table])),
            _ => {
                let rows: Vec<_> = (0..BULK_ROWS).map(|n| format!("({round}, {n})")).collect();
                self.bulk_writes += run(format!("INSERT INTO bulk VALUES {}", rows.join(", ")));
            }
        }
    }

    fn count_load(&mut self) {
        let ended = self.loading.take_if(|process| !process.is_running());
        self.loads += usize::from(ended.is_some_and(|process| process.finish().status == Some(0)));
    }

    pub fn summary(mut self) -> String {
        self.count_load();
        format!("{} DDL, {} bulk writes, {} loads", self.ddl, self.bulk_writes, self.loads)
    }
}
