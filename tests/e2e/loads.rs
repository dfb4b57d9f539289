//! Loads that are killed, and loads into a pipeline that is running.

use crate::{ENGINES, NOTES, assert_caught_up, crash_at, following, source_on, world};
use strait_test_support::{Database, Engine, Process, Stack, World, assert_has, assert_same_schema};

/// A benchmark's tables under its traffic, with the name of the largest, and a query that grows while another flows.
struct Busy {
    world: World,
    largest: &'static str,
    growing: &'static str,
    traffic: Process,
}

impl Busy {
    fn new(engine: Engine) -> Self {
        let world = source_on(engine, &Stack::shared(), "");
        if engine == Engine::Postgres {
            world.source.pgbench(&["-i", "-q", "-s", "2"]).finish().expect_status(0);
            let traffic = world.source.pgbench(&["-n", "-c", "2", "-R", "150", "-T", "3600"]);
            return Self { world, largest: "pgbench_accounts", growing: "count(*) FROM pgbench_history", traffic };
        }
        let size = ["--tables=2", "--table-size=10000"];
        world.source.sysbench(&[&size[..], &["prepare"]].concat()).finish().expect_status(0);
        world.source.run("INSERT INTO sbtest1 SELECT seq, seq, seq, seq FROM seq_10001_to_200000");
        let traffic = world.source.sysbench(&[&size[..], &["--rate=100", "--time=3600", "run"]].concat());
        Self { world, largest: "sbtest1", growing: "sum(ascii(c) * id) FROM sbtest2", traffic }
    }

    fn assert_ends_equal(self, targets: &[&Database]) {
        self.traffic.kill();
        self.world.source.await_true(match self.world.source.engine {
            Engine::Postgres => "SELECT count(*) = 0 FROM pg_stat_activity WHERE application_name = 'pgbench' AND datname = current_database()",
            Engine::MySql => "SELECT count(*) = 0 FROM information_schema.processlist WHERE db = database() AND command = 'Execute'",
        });
        self.world.wait();
        targets.iter().for_each(|target| assert_same_schema(&self.world.source, target));
    }
}

#[test]
fn a_load_that_is_killed_three_times_keeps_every_chunk_that_it_has_committed() {
    for engine in ENGINES {
        let busy = Busy::new(engine);
        let world = &busy.world;
        let largest = busy.largest;
        let target = busy.world.target(Engine::Postgres);
        let mut kept = 0;
        let mut writers = Vec::new();
        let resumes = |log: &str, rows| assert_has(log, &[&format!("{largest} after {rows} rows")]);
        for kill in 0..3 {
            let log =
                crash_at("load-before-commit:7", world.replicate_command(&[&target]).args(["--load-rate", "32000"]));
            if kill > 0 {
                resumes(&log, kept);
            }
            let rows = target.number(&format!("SELECT count(*) FROM {largest}"));
            assert!((kept + 1..200_000).contains(&rows), "{rows} rows follow {kept}:\n{log}");
            kept = rows;
            writers = target.run(&format!("SELECT DISTINCT xmin::text FROM {largest}")).concat();
        }
        let strait = world.replicated(&[&target]);
        resumes(&strait.log(), kept);
        // Only what the traffic has changed is written a second time.
        let writers = writers.into_iter().flatten().collect::<Vec<_>>().join("','");
        let untouched = target.number(&format!("SELECT count(*) FROM {largest} WHERE xmin::text IN ('{writers}')"));
        assert!(untouched > kept * 3 / 4, "{untouched} of {kept} rows are as the killed loads left them");
        busy.assert_ends_equal(&[&target]);
    }
}

#[test]
fn the_other_tables_flow_during_a_resync_also_after_a_kill() {
    for (engine, target_engine) in [(Engine::Postgres, Engine::MySql), (Engine::MySql, Engine::Postgres)] {
        let busy = Busy::new(engine);
        let world = &busy.world;
        let largest = busy.largest;
        let (target, strait) = following(world, target_engine);
        let key = if engine == Engine::Postgres { "aid" } else { "id" };
        target.run(&format!("INSERT INTO {largest} ({key}, {}) VALUES (-1, 0)", if key == "id" { "k" } else { "bid" }));
        // It holds the load up, and nothing else.
        let mut blocker = target.session();
        blocker.run(&format!("BEGIN; SELECT * FROM {largest} WHERE {key} = -1 FOR UPDATE"));
        let load = world.start(&["load", &world.name, largest]);
        let await_flow = || {
            world.await_status(&format!("{}_in", world.name), &format!("{largest} (table 1 of 1)"));
            for _ in 0..3 {
                let query = format!("SELECT {}", busy.growing);
                target.await_true(&format!("SELECT ({query}) <> {}", target.text(&query)));
            }
        };
        await_flow();
        strait.kill();
        let mut strait = world.replicate(&[&target]);
        strait.await_log("taking a snapshot");
        await_flow();
        blocker.run("COMMIT");
        load.finish().expect(0, &["rows into 1 table"]);
        busy.assert_ends_equal(&[&target]);
    }
}

fn pairs(engine: Engine) -> World {
    let rows: Vec<_> = (0..1000).map(|n| format!("({}, 'k{n:04}', {n}, 'old')", n / 100)).collect();
    let setup = format!(
        "CREATE TABLE pairs (a int, b varchar(20), code int UNIQUE, body varchar(20), PRIMARY KEY (a, b));
         CREATE INDEX by_body ON pairs (body); INSERT INTO pairs VALUES {};",
        rows.join(", ")
    );
    source_on(engine, &Stack::shared(), &setup)
}

/// Chunks have a quarter of the rate, so this leaves 100 rows for each that it commits.
fn load_until(point: &str, world: &World, target: &Database) -> String {
    crash_at(point, world.replicate_command(&[target]).args(["--load-rate", "400"]))
}

#[test]
fn a_resumed_load_replaces_the_rows_that_have_changed_meanwhile() {
    for (engine, target_engine) in ENGINES.into_iter().flat_map(|source| ENGINES.map(|target| (source, target))) {
        let world = pairs(engine);
        let target = world.target(target_engine);
        load_until("load-before-commit:4", &world, &target);
        assert_eq!(target.number("SELECT count(*) FROM pairs"), 300);
        world.source.script(
            "UPDATE pairs SET body = 'new' WHERE code IN (5, 299, 300, 700); DELETE FROM pairs WHERE code IN (6, 701);
             UPDATE pairs SET a = 8 WHERE code = 7; UPDATE pairs SET a = 0 WHERE code = 702;
             UPDATE pairs SET b = upper(b) WHERE code = 8; INSERT INTO pairs VALUES (1, 'it''s', 2000, NULL), (2, 'z', 2001, NULL);
             UPDATE pairs SET code = -1 WHERE b = 'k0010'; UPDATE pairs SET code = 10 WHERE b = 'k0800';
             UPDATE pairs SET code = 800 WHERE b = 'k0010';",
        );
        load_until("load-refreshed", &world, &target);
        assert_has(&load_until("load-before-commit:2", &world, &target), &["pairs after 300 rows"]);
        world.source.run("UPDATE pairs SET body = 'newer' WHERE code < 20");
        assert_has(&load_until("load-indexed", &world, &target), &["pairs after 400 rows"]);
        let strait = world.replicated(&[&target]);
        assert!(!strait.log().contains("from its start"), "{}", strait.log());
        assert_same_schema(&world.source, &target);
        assert_eq!(world.status(&format!("{}_in", world.name))["tables"][0]["loaded_rows"], 1000);
    }
}

#[test]
fn a_load_starts_again_where_its_earlier_chunks_cannot_be_trusted() {
    let world = pairs(Engine::Postgres);
    let target = world.target(Engine::Postgres);
    load_until("load-before-commit:3", &world, &target);
    assert_eq!(target.number("SELECT count(*) FROM pg_indexes WHERE tablename = 'pairs'"), 2, "only the unique keys");
    for (database, sql, reason) in [
        (&target, "DELETE FROM pairs WHERE code = 1", "the target no longer has the rows"),
        (
            &world.source,
            "BEGIN; CREATE TEMP TABLE kept AS TABLE pairs; TRUNCATE pairs; INSERT INTO pairs SELECT * FROM kept WHERE code > 9; COMMIT",
            "it was truncated",
        ),
    ] {
        database.run(sql);
        assert_has(&load_until("load-before-commit:3", &world, &target), &[&format!("from its start: {reason}")]);
    }
    world
        .source
        .run("ALTER TABLE pairs DROP CONSTRAINT pairs_pkey, DROP CONSTRAINT pairs_code_key, REPLICA IDENTITY FULL");
    load_until("load-before-commit:3", &world, &target);
    world.source.run("INSERT INTO pairs SELECT * FROM pairs WHERE code < 20");
    let strait = world.replicated(&[&target]);
    assert_has(&strait.log(), &["from its start: its rows cannot be found by a key"]);
    assert_same_schema(&world.source, &target);
    assert_eq!(target.number("SELECT count(*) FROM pg_indexes WHERE tablename = 'pairs'"), 1);
}

#[test]
fn a_load_that_is_frozen_is_replaced_and_writes_nothing_when_it_wakes() {
    for engine in ENGINES {
        let world = pairs(Engine::Postgres);
        let _capture = world.capture();
        let target = world.target(engine);
        let group = world.sink_file(
            &target,
            &format!("SOURCEDB {}\nCREATETABLES\nINITIALLOAD\nLOADOPTIONS RATE 40", world.source.url),
        );
        let mut old = world.start(&["sink", &group]);
        target.await_true("SELECT count(*) > 0 FROM pairs");
        old.freeze_between_writes();
        let mut new = world.sink(&world.loading_sink_file(&target));
        old.freeze(false);
        old.await_log("standing by");
        assert_caught_up(&world, &group, &target);
        assert!(new.is_running());
    }
}

#[test]
fn load_adds_a_target_or_a_table_and_overwrites_only_when_told_to() {
    let world = world(&format!("{NOTES} CREATE TABLE later (id int PRIMARY KEY); INSERT INTO later VALUES (1);"));
    let _capture = world.capture();
    let target = world.target(Engine::MySql);
    target.run("CREATE TABLE notes (id int PRIMARY KEY, body text); INSERT INTO notes VALUES (9, 'mine')");
    let group = world.sink_with(&target, "CREATETABLES\nMAP S.notes, TARGET T.*;");
    world.run(&["load", &group]).expect(1, &["holds rows", "--overwrite"]);
    world.run(&["load", &group, "notes", "nothing"]).expect(1, &["holds rows"]);
    world.run(&["load", &group, "notes", "nothing", "--overwrite"]).expect(2, &["has no table nothing"]);
    assert_eq!(target.text("SELECT * FROM notes"), "9|mine");
    world.run(&["load", &group, "--overwrite"]).expect(0, &["loaded 2 rows into 1 table", "strait sink"]);
    world.source.run("INSERT INTO notes VALUES (3, 'three'); INSERT INTO later VALUES (2)");
    world.sink(&group).stop();

    world.sink_with(&target, "CREATETABLES\nMAP S.*, TARGET T.*;");
    world.run(&["load", &group, "later"]).expect(0, &["loaded 2 rows into 1 table"]);
    let sink = world.sink(&group);
    assert_caught_up(&world, &group, &target);
    target.run("UPDATE notes SET body = 'spoilt'");
    world.run(&["load", &group, "n*", "--rate", "10", "--parallelism", "1"]).expect(0, &["loaded 3 rows into 1 table"]);
    assert_caught_up(&world, &group, &target);
    assert_eq!(sink.stop().all.matches("taking a snapshot").count(), 1);
}

#[test]
fn load_refuses_a_table_whose_rows_the_source_could_not_give_back() {
    let world =
        world(&format!("{NOTES} CREATE TABLE more (LIKE notes INCLUDING ALL); INSERT INTO more VALUES (5, 'five');"));
    let _capture = world.capture();
    let target = world.target(Engine::Postgres);
    target.run("CREATE TABLE history (id int, body text)");
    let rules =
        "CREATETABLES\nINITIALLOAD\nMAP S.*, TARGET T.merged;\nINSERTALLRECORDS\nMAP S.notes, TARGET T.history;";
    let group = world.sink_with(&target, &format!("SOURCEDB {}\n{rules}", world.source.url));
    let mut sink = world.sink(&group);
    world.run(&["load", &group, "more"]).expect(2, &["would empty public.merged", "rows from elsewhere"]);
    world.run(&["load", &group, "notes"]).expect(2, &["would empty public."]);
    world.wait_for(&group);
    assert_eq!(target.text("SELECT (SELECT count(*) FROM merged), count(*) FROM history"), "3|2");
    assert!(sink.is_running());
}

#[test]
fn foreign_keys_on_the_target_take_tables_in_any_order() {
    let tables = "CREATE TABLE z_parent (id int PRIMARY KEY);
        CREATE TABLE a_child (id int PRIMARY KEY, parent int, FOREIGN KEY (parent) REFERENCES z_parent (id));";
    let setup = "CREATE TABLE a_child (id int PRIMARY KEY, parent int); CREATE TABLE z_parent (id int PRIMARY KEY);
        INSERT INTO z_parent VALUES (1); INSERT INTO a_child VALUES (1, 1);";
    let world = world(setup);
    let _capture = world.capture();
    let live = "DBOPTIONS NOSUPPRESSTRIGGERS";
    for (engine, option) in [(Engine::Postgres, ""), (Engine::MySql, ""), (Engine::Postgres, live)] {
        let target = world.target(engine);
        target.run(tables);
        let group = world.sink_file(&target, &format!("SOURCEDB {}\nINITIALLOAD\n{option}", world.source.url));
        let _sink = world.sink(&group);
        assert_caught_up(&world, &group, &target);
    }
}
