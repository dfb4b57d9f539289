//! Strait beside its peers: one after another, on the same servers and the same stretch of log.

pub mod backlog;
pub mod broker;
mod chart;
mod contenders;
mod debezium;
pub mod latency;
mod workloads;

use crate::runs;
use contenders::Contender;
use std::sync::Arc;
use std::time::{Duration, Instant};
use strait_test_support::{Database, Engine, Stack, World, assert_same};
use workloads::Workload;

const LONGEST_RUN: Duration = Duration::from_secs(300);

/// A source with a workload's tables. The targets have their own server, so that their writes are not in its log.
struct Arena {
    workload: &'static Workload,
    world: World,
    broker: Arc<Stack>,
    far: Arc<Stack>,
    /// How many times [`Self::mark`] has run.
    marks: i32,
    /// Of all backlogs.
    changes: usize,
}

impl Arena {
    fn new(workload: &'static Workload) -> Self {
        Self::with_broker(workload, broker::warm())
    }

    fn with_broker(workload: &'static Workload, broker: Arc<Stack>) -> Self {
        let server = if workload.engine == Engine::Postgres { "postgres" } else { "mysql" };
        let near = Stack::private(&[server]);
        let far = Stack::private(&["postgres", "mysql"]);
        let world = World::new("strait", Some(&broker), &near, workload.engine);
        workload.fill(&world.source);
        Self { workload, world, broker, far, marks: 0, changes: 0 }
    }

    /// It has the source's tables and rows.
    fn target(&self) -> Database {
        let target = self.world.target_on(&self.far, self.workload.engine);
        self.workload.fill(&target);
        target
    }

    /// Ends a backlog with a row in each table, since not every peer keeps the order between tables.
    fn mark(&mut self) {
        self.marks += 1;
        let insert = |(table, key)| format!("INSERT INTO {table} ({key}) VALUES (-{});", self.marks);
        self.world.source.script(&self.workload.tables().map(insert).collect::<String>());
    }

    /// Gives what moves every slot to here, once its reader has passed this. A slot would otherwise decode some of the
    /// last backlog again, and each a different part.
    fn starting_line(&self) -> Option<String> {
        let source = &self.world.source;
        settle(source);
        let here = (source.engine == Engine::Postgres).then(|| source.text("SELECT pg_current_wal_lsn()"))?;
        let advance = format!("pg_replication_slot_advance(slot_name, greatest(confirmed_flush_lsn, '{here}'))");
        // The first pass moves what is confirmed, and the second where decoding starts.
        Some(format!("SELECT {advance} FROM pg_replication_slots;").repeat(2))
    }

    /// Gives what waits until a contender has come to the last mark.
    fn finish_line(&self, contender: &Contender) -> Box<dyn FnMut() -> bool> {
        let Some(target) = &contender.target else {
            let topic = format!("{}.{}.finish", contender.topics.as_ref().unwrap(), self.world.source.schema());
            let mut count = self.world.kafka().counter(&topic);
            let marks = self.marks as usize;
            return Box::new(move || count() >= marks);
        };
        let has_mark = |(table, key)| format!("EXISTS (SELECT 1 FROM {table} WHERE {key} = -{})", self.marks);
        let sql = format!("SELECT 1 WHERE {}", self.workload.tables().map(has_mark).collect::<Vec<_>>().join(" AND "));
        let mut session = target.session();
        Box::new(move || !session.run(&sql).is_empty())
    }

    fn await_finish(contender: &mut Contender, mut has_finished: impl FnMut() -> bool) {
        let started = Instant::now();
        while !has_finished() {
            assert!(started.elapsed() < LONGEST_RUN, "{} does not finish", contender.title);
            contender.driver.check();
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    fn assert_equal(&self, contender: &Contender) {
        let (source, Some(target)) = (&self.world.source, &contender.target) else { return };
        if source.engine != target.engine {
            return assert_same(source, target);
        }
        for (table, key) in self.workload.tables() {
            // Earlier backlogs have been compared, and reading them again would take longer than the run.
            let newest = match self.workload.only_inserts {
                true => {
                    format!("WHERE {key} < 0 OR {key} > (SELECT max({key}) FROM {table}) - {}", self.workload.changes)
                }
                false => String::new(),
            };
            let sql = match source.engine {
                Engine::Postgres => format!("SELECT count(*), sum(hash_record_extended(t, 0)) FROM {table} t {newest}"),
                Engine::MySql => format!("CHECKSUM TABLE {table}"),
            };
            let digest = |side: &Database| side.text(&sql).replace(&side.name, "");
            assert_eq!(digest(target), digest(source), "{table} of {}", contender.title);
        }
        settle(target);
    }

    /// For one that ends at Kafka. A repeated mark would have ended a run early.
    fn assert_published(&self, contender: &Contender) {
        let prefix = contender.topics.as_ref().unwrap();
        let schema = self.world.source.schema();
        let count = |(table, _)| self.world.kafka().read(&format!("{prefix}.{schema}.{table}")).len();
        let (counts, marks): (Vec<_>, _) = (self.workload.tables().map(count).collect(), self.marks as usize);
        let found = counts.iter().sum::<usize>();
        let wanted = self.changes + marks * counts.len();
        assert!(found >= wanted && counts.last() == Some(&marks), "{} has {counts:?} of {wanted}", contender.title);
    }

    /// What the broker stores for the topics that begin so.
    fn stored_bytes(&self, prefix: &str) -> u64 {
        let list = |folder| std::fs::read_dir(folder).unwrap().flatten();
        let partitions = list(self.broker.folder().join("kafka"));
        let partitions = partitions.filter(|own| own.file_name().to_string_lossy().starts_with(&format!("{prefix}.")));
        let files = partitions.flat_map(|own| list(own.path()));
        let segments = files.filter(|file| file.path().extension().is_some_and(|ending| ending == "log"));
        segments.map(|file| file.metadata().unwrap().len()).sum()
    }
}

/// Writes out what a run has left in memory, so that the next does not pay for it.
fn settle(database: &Database) {
    match database.engine {
        Engine::Postgres => database.script("VACUUM ANALYZE; CHECKPOINT;"),
        Engine::MySql => database.script(&format!("FLUSH TABLES {} FOR EXPORT", database.tables().join(", "))),
    }
}
