//! What a reader of the target sees while a table is loaded again.

use crate::{ENGINES, assert_caught_up, following, latest_load, source_on, world};
use std::sync::atomic::{AtomicBool, Ordering};
use strait_test_support::{Database, Engine, Stack, World};

/// More than one chunk of a load.
const ROWS: i64 = 30_000;

/// Makes a change that has `wide` loaded again, and gives the fewest rows that a reader has counted meanwhile.
#[track_caller]
fn fewest_rows(world: &World, target: &Database, change: impl FnOnce() + Send) -> i64 {
    let loaded = latest_load(target);
    let is_done = AtomicBool::new(false);
    let fewest = std::thread::scope(|scope| {
        let reader = scope.spawn(|| {
            let mut session = target.session();
            let mut count = || session.run("SELECT count(*) FROM wide")[0][0].as_ref().unwrap().parse().unwrap();
            std::iter::from_fn(|| (!is_done.load(Ordering::Relaxed)).then(&mut count)).min().unwrap()
        });
        // On a thread of its own, so that the reader is stopped also if it fails.
        let changed = scope.spawn(|| {
            change();
            world.wait();
        });
        let outcome = changed.join();
        is_done.store(true, Ordering::Relaxed);
        outcome.unwrap();
        reader.join().unwrap()
    });
    assert!(latest_load(target) > loaded, "it was not loaded again");
    assert_caught_up(world, &world.name, target);
    fewest
}

#[test]
fn a_reader_never_counts_fewer_rows_than_a_postgres_source_has() {
    for engine in ENGINES {
        let world = world(&format!(
            "CREATE TABLE wide (id int PRIMARY KEY, n int NOT NULL, body text NOT NULL) PARTITION BY RANGE (id);
             CREATE TABLE early PARTITION OF wide FOR VALUES FROM (-10) TO (1);
             CREATE TABLE late PARTITION OF wide FOR VALUES FROM (1) TO (MAXVALUE);
             INSERT INTO wide SELECT n, n, repeat('x', 20) FROM generate_series(-9, {ROWS}) n"
        ));
        let (target, _strait) = following(&world, engine);
        let load = || drop(world.run(&["load", &world.name]).expect_status(0));
        assert_eq!(fewest_rows(&world, &target, load), ROWS + 10);
        let changes = [
            "DROP TABLE early",
            "ALTER TABLE wide ALTER n TYPE bigint USING n * 100, ADD token uuid NOT NULL DEFAULT gen_random_uuid()",
        ];
        // MySQL can give a column another type only by converting its values.
        let no_cast = (engine == Engine::Postgres).then_some("ALTER TABLE wide ALTER body TYPE int USING length(body)");
        for sql in changes.into_iter().chain(no_cast) {
            assert_eq!(fewest_rows(&world, &target, || world.source.script(sql)), ROWS, "{sql}");
        }
    }
}

#[test]
fn a_reader_never_counts_fewer_rows_than_a_mysql_source_has() {
    let setup = format!(
        "CREATE TABLE wide (id int PRIMARY KEY, n int NOT NULL); INSERT INTO wide SELECT seq, seq FROM seq_1_to_{ROWS}"
    );
    let world = source_on(Engine::MySql, &Stack::shared(), &setup);
    let (target, _strait) = following(&world, Engine::Postgres);
    let sql = "ALTER TABLE wide MODIFY n varchar(20) NOT NULL, ADD token char(36) NOT NULL DEFAULT (uuid())";
    assert_eq!(fewest_rows(&world, &target, || world.source.script(sql)), ROWS);
}

#[test]
fn a_cast_of_a_column_to_its_wider_type_needs_no_load() {
    let world = world("CREATE TABLE wide (id int PRIMARY KEY, n int, m int); INSERT INTO wide VALUES (1, 2, 3)");
    let (target, _strait) = following(&world, Engine::Postgres);
    let loaded = latest_load(&target);
    world.source.run(r#"ALTER TABLE "wide" ALTER COLUMN "id" TYPE bigint USING "id"::bigint"#);
    assert_caught_up(&world, &world.name, &target);
    assert_eq!(latest_load(&target), loaded);
    for sql in [
        "ALTER TABLE wide ALTER COLUMN n TYPE bigint USING n::bigint * 2",
        "ALTER TABLE wide ALTER m TYPE bigint -- COLUMN n TYPE bigint\n USING n::bigint",
    ] {
        world.source.run(sql);
        assert_caught_up(&world, &world.name, &target);
    }
    assert_eq!(target.text("SELECT * FROM wide"), "1|4|4");
}
