//! What can go wrong on a PostgreSQL source.

use crate::{NOTES, assert_caught_up, following, kafka_world, source_on, world, world_on};
use strait_test_support::{Engine, Process, Stack, World, assert_same_table};

fn slot(world: &World, column: &str) -> String {
    format!("(SELECT {column} FROM pg_replication_slots WHERE slot_name = 'strait_{}')", world.name)
}

fn await_slot_is_free(world: &World) {
    world.source.await_true(&format!("SELECT NOT {}", slot(world, "active")));
}

#[test]
fn idle_tables_do_not_pin_the_log_of_other_databases() {
    let world = world(NOTES);
    let _capture = world.capture();
    let other = world.target(Engine::Postgres);
    other.run("CREATE TABLE busy AS SELECT generate_series(1, 100000)");
    let end = other.text("SELECT pg_current_wal_lsn()");
    world.source.await_true(&format!("SELECT {} >= '{end}'", slot(&world, "confirmed_flush_lsn")));
}

/// The broker freezes, so a batch's fate is unknown, and capture reads nothing for longer than `wal_sender_timeout`.
#[test]
fn a_stalled_kafka_confirms_nothing_and_does_not_time_the_sender_out() {
    let stack = Stack::private(&["kafka", "postgres"]);
    let world = world_on(
        Some(&stack),
        &stack,
        "CREATE TABLE events (n int, pad text); ALTER SYSTEM SET wal_sender_timeout = '2s'; SELECT pg_reload_conf();",
    );
    let (target, mut strait) = following(&world, Engine::Postgres);
    stack.freeze_kafka(true);
    world.source.run("INSERT INTO events SELECT n, repeat('x', 200) FROM generate_series(1, 200000) n");
    let end = world.source.text("SELECT pg_current_wal_lsn()");
    strait.await_log("_out: will try again");
    assert_eq!(world.source.text(&format!("SELECT {} < '{end}'", slot(&world, "confirmed_flush_lsn"))), "t");
    let server_log = std::fs::read_to_string(stack.folder().join("postgres.log")).unwrap();
    assert!(!server_log.contains("replication timeout"), "{server_log}");
    stack.freeze_kafka(false);
    assert_caught_up(&world, &world.name, &target);
}

#[test]
fn a_slot_that_nears_its_limit_warns_and_once_lost_stops_capture() {
    let stack = Stack::private(&["postgres"]);
    let world = source_on(
        Engine::Postgres,
        &stack,
        &format!("{NOTES} ALTER SYSTEM SET max_slot_wal_keep_size = '96MB'; SELECT pg_reload_conf();"),
    );
    let mut capture = world.capture();
    let burn_segments = |count| {
        (0..count)
            .for_each(|_| drop(world.source.run("UPDATE notes SET body = 'x' WHERE id = 1; SELECT pg_switch_wal()")))
    };
    let mut long = world.source.session();
    long.run("BEGIN; INSERT INTO notes VALUES (9, 'holds the slot back')");
    burn_segments(5);
    capture.await_log("max_slot_wal_keep_size (96MB)");
    world.await_status("ext", "max_slot_wal_keep_size");
    capture.stop();
    burn_segments(5);
    world.source.run("CHECKPOINT");
    world.run(&["capture", "ext"]).expect(1, &["[log-lost]", "invalidated", "a new snapshot is needed"]);
}

#[test]
fn a_slot_that_was_dropped_or_made_anew_is_refused() {
    let world = world(NOTES);
    world.capture().stop();
    await_slot_is_free(&world);
    world.source.run(&format!(
        "INSERT INTO notes VALUES (3, 'in the gap'); SELECT pg_drop_replication_slot('strait_{}')",
        world.name
    ));
    world.run(&["capture", "ext"]).expect(1, &["[log-lost]", "has no slot"]);
    world.source.run(&format!("SELECT pg_create_logical_replication_slot('strait_{}', 'pgoutput')", world.name));
    world.run(&["capture", "ext", "--recheck-log"]).expect(1, &["[log-lost]", "after the stream's end"]);
}

/// Restarts the server as a standby, and promotes it, which starts a new timeline.
pub fn promote(stack: &Stack, world: &World) {
    std::fs::write(stack.folder().join("postgres/standby.signal"), "").unwrap();
    stack.run(&["up", "postgres"]);
    assert_eq!(world.source.text("SELECT pg_promote()"), "t");
}

#[test]
fn after_a_failover_capture_resumes_only_where_continuity_is_proven() {
    let stack = Stack::private(&["postgres"]);
    let world = source_on(Engine::Postgres, &stack, NOTES);
    let (target, strait) = following(&world, Engine::Postgres);
    stack.stop("down", "postgres");
    promote(&stack, &world);
    world.source.run("INSERT INTO notes VALUES (3, 'on the new timeline')");
    assert_caught_up(&world, &world.name, &target);

    stack.back_up("postgres");
    world.source.run("INSERT INTO notes VALUES (4, 'never reaches the standby')");
    world.wait();
    strait.stop();
    stack.stop("down", "postgres");
    stack.copy("backup", "postgres");
    promote(&stack, &world);
    world.source.run("INSERT INTO notes SELECT n, 'outruns the old log' FROM generate_series(10, 9000) n");
    world.replicate(&[&target]).finish().expect(1, &["[log-lost]", "lacks some of them"]);
    assert_eq!(target.number("SELECT count(*) FROM notes"), 4);
}

#[test]
fn transactions_arrive_in_commit_order_across_a_restart() {
    let world = world(NOTES);
    let (target, strait) = following(&world, Engine::MySql);
    let mut first = world.source.session();
    first.run("BEGIN; INSERT INTO notes VALUES (10, 'began first')");
    world.source.run("INSERT INTO notes VALUES (11, 'committed first')");
    world.wait();
    assert_eq!(target.text("SELECT id FROM notes WHERE id > 9"), "11");
    strait.kill();
    first.run("UPDATE notes SET body = 'changed by the slower' WHERE id = 11; COMMIT");
    let _strait = world.replicate(&[&target]);
    assert_caught_up(&world, &world.name, &target);
}

const HARVESTS: &str = "CREATE TABLE harvests (id int PRIMARY KEY, crop text) PARTITION BY RANGE (id);
    CREATE TABLE early PARTITION OF harvests FOR VALUES FROM (0) TO (10);
    CREATE TABLE late PARTITION OF harvests FOR VALUES FROM (10) TO (20);
    INSERT INTO harvests VALUES (1, 'rye'), (11, 'flax');";

#[test]
fn partitions_that_come_and_go_with_rows_make_the_table_load_again() {
    let world = world(HARVESTS);
    let (target, mut strait) = following(&world, Engine::MySql);
    let attach = "CREATE TABLE extra (id int PRIMARY KEY, crop text); INSERT INTO extra VALUES (21, 'hops');
        ALTER TABLE harvests ATTACH PARTITION extra FOR VALUES FROM (20) TO (30); UPDATE harvests SET crop = 'x' WHERE id = 21;";
    let attach_unseen = "BEGIN; CREATE TABLE staging (LIKE harvests INCLUDING ALL); SAVEPOINT s; INSERT INTO staging VALUES (31, 'kale');
        RELEASE s; ALTER TABLE staging RENAME TO last; ALTER TABLE harvests ATTACH PARTITION last FOR VALUES FROM (30) TO (40); COMMIT;";
    let relink = "BEGIN; ALTER TABLE harvests DETACH PARTITION last; UPDATE last SET crop = 'unlogged';
        ALTER TABLE harvests ATTACH PARTITION last FOR VALUES FROM (30) TO (40); COMMIT;";
    for (change, reason) in [
        ("TRUNCATE early", "a partition was truncated"),
        (attach, "attached with rows"),
        (attach_unseen, "attached with rows"),
        (relink, "detached or dropped"),
        ("ALTER TABLE harvests DETACH PARTITION late", "detached or dropped"),
    ] {
        world.source.script(change);
        assert_caught_up(&world, &world.name, &target);
        strait.await_log(reason);
    }
    let loads = strait.log().matches("taking a snapshot").count();
    world.source.script("VACUUM FULL harvests; TRUNCATE harvests; INSERT INTO harvests VALUES (2, 'oats');");
    assert_caught_up(&world, &world.name, &target);
    assert_eq!(strait.log().matches("taking a snapshot").count(), loads);
}

#[test]
fn a_sink_that_cannot_load_stops_when_a_partition_is_dropped() {
    let world = world(&format!("{HARVESTS} DELETE FROM harvests;"));
    let capture = world.capture();
    let target = world.target(Engine::Postgres);
    let group = world.sink_file(&target, "CREATETABLES");
    let sink = world.start(&["sink", &group]);
    world.source.run("INSERT INTO harvests VALUES (1, 'rye'), (11, 'flax')");
    assert_caught_up(&world, &group, &target);
    capture.stop();
    world.source.run("DROP TABLE late");
    let _capture = world.capture();
    sink.finish().expect(1, &["[load-needed]", "public.harvests", "detached or dropped", "INITIALLOAD"]);
    world.loading_sink_file(&target);
    let _sink = world.start(&["sink", &group]);
    assert_caught_up(&world, &group, &target);
}

#[test]
fn a_table_without_a_key_is_never_published_unasked() {
    let world = kafka_world(&format!("{NOTES} CREATE TABLE log (line text); INSERT INTO log VALUES ('a');"));
    let target = world.target(Engine::Postgres);
    let fix = "ALTER TABLE \"public\".\"log\" REPLICA IDENTITY FULL;";
    world.run(&["replicate", &world.source.url, &target.url]).expect(1, &["[replica-identity]", "--yes", fix]);
    let untouched = "SELECT relreplident, (SELECT count(*) FROM pg_publication) FROM pg_class WHERE relname = 'log'";
    assert_eq!(world.source.text(untouched), "d|0");
    assert!(world.kafka().topics(&world.name).is_empty());

    let mut strait = strait_test_support::Process::start(
        &mut world.command(&["replicate", &world.source.url, &target.url]),
        Some("y\n"),
    );
    strait.await_log("applying stream");
    world.source.script("CREATE TABLE later (line text); INSERT INTO later VALUES ('a');");
    strait.await_log("public.later is not replicated");
    world.source.script(
        "UPDATE later SET line = 'b'; ALTER TABLE later ADD PRIMARY KEY (line); INSERT INTO later VALUES ('c');",
    );
    strait.await_log("loaded public.later");
    assert_caught_up(&world, &world.name, &target);

    world.source.run("ALTER TABLE notes DROP CONSTRAINT notes_pkey");
    strait.await_log("public.notes is no longer captured");
    world.source.script("UPDATE notes SET body = 'unseen'; ALTER TABLE notes ADD PRIMARY KEY (id);");
    strait.await_log("loading public.notes again");
    assert_caught_up(&world, &world.name, &target);
}

#[test]
fn a_table_rewritten_after_the_snapshot_is_not_loaded_as_empty() {
    let world = world(&format!("CREATE TABLE a (id int PRIMARY KEY); INSERT INTO a VALUES (1); {NOTES}"));
    let target = world.target(Engine::Postgres);
    target.run("CREATE TABLE a (id int PRIMARY KEY)");
    let mut blocker = target.session();
    blocker.run("BEGIN; LOCK TABLE a IN SHARE MODE");
    let mut strait = Process::start(world.replicate_command(&[&target]).args(["--load-parallelism", "1"]), None);
    crate::target::await_blocked_writer(&target);
    world.source.run("ALTER TABLE notes ALTER id TYPE bigint");
    blocker.run("COMMIT");
    strait.await_log("public.notes was rewritten");
    world.wait();
    assert_same_table(&world.source, &target, "notes");
}

#[test]
fn check_prints_the_sql_for_every_problem_at_once() {
    let stack = Stack::private(&["postgres"]);
    let setup = format!(
        "{NOTES} CREATE TABLE log (line text); CREATE ROLE app LOGIN PASSWORD 'pw'; ALTER SYSTEM SET wal_level = replica;
         ALTER SYSTEM SET synchronous_standby_names = '*'; ALTER SYSTEM SET synchronous_commit = local;"
    );
    let world = source_on(Engine::Postgres, &stack, &setup);
    stack.restart("down", "postgres");
    world.write(
        "e.prm",
        &format!(
            "EXTRACT e\nSOURCEDB {}\nEXTTRAIL {}\nTABLE public.*;\nTABLE public.ghost;",
            world.source.url_as("app", "pw"),
            world.name
        ),
    );
    let fixes = [
        "ALTER SYSTEM SET wal_level = logical;",
        "ALTER ROLE \"app\" REPLICATION;",
        "REPLICA IDENTITY FULL;",
        "CREATE PUBLICATION",
        "synchronous_standby_names",
    ];
    world.run(&["check", "e.prm"]).expect(1, &fixes).expect(1, &["e.prm:5: TABLE public.ghost; matches no table"]);
    world.run(&["capture", "e.prm"]).expect(1, &fixes);
}

#[test]
fn wait_covers_a_new_table_and_a_sink_that_cannot_load_does_not_miss_its_first_rows() {
    let world = world("CREATE TABLE ticks (n serial PRIMARY KEY)");
    let (target, _strait) = following(&world, Engine::Postgres);
    let other = world.target(Engine::MySql);
    let mut sink = world.start(&["sink", &world.sink_file(&other, "CREATETABLES")]);
    sink.await_log("applying stream");
    world.write("tick.sql", "INSERT INTO ticks DEFAULT VALUES");
    let _traffic =
        world.source.pgbench(&["-n", "-R", "200", "-T", "600", "-f", world.home().join("tick.sql").to_str().unwrap()]);
    world.source.run(NOTES);
    world.wait();
    assert_same_table(&world.source, &target, "notes");
    sink.finish().expect(1, &["[load-needed]", "public.notes", "had rows before it joined"]);
}

#[test]
fn a_lagging_capture_does_not_read_old_rows_by_a_newer_catalog() {
    let world = world(
        "CREATE TABLE twins (id int, name text); ALTER TABLE twins REPLICA IDENTITY FULL; INSERT INTO twins VALUES (1, 'a'), (1, 'b');
         CREATE TABLE sizes (id int PRIMARY KEY, spare int, side int, area int GENERATED ALWAYS AS (side * side) STORED);
         CREATE TABLE codes (id int PRIMARY KEY, code text);",
    );
    let (target, strait) = following(&world, Engine::MySql);
    strait.stop();
    world.source.script(
        "DELETE FROM twins WHERE name = 'b'; ALTER TABLE twins ADD PRIMARY KEY (id);
         INSERT INTO sizes VALUES (1, 0, 3); ALTER TABLE sizes DROP spare;
         INSERT INTO codes VALUES (1, 'n/a'); UPDATE codes SET code = '7';
         ALTER TABLE codes ADD number int GENERATED ALWAYS AS (code::int) STORED;",
    );
    let _strait = world.replicate(&[&target]);
    assert_caught_up(&world, &world.name, &target);
}

#[test]
fn a_table_that_loses_its_key_is_unpublished_even_while_kafka_is_down() {
    let kafka = Stack::private(&["kafka"]);
    let world = world_on(Some(&kafka), &Stack::shared(), NOTES);
    let mut capture = world.capture();
    kafka.stop("crash", "kafka");
    capture.await_log("will try again");
    world.source.run("ALTER TABLE notes DROP CONSTRAINT notes_pkey");
    world
        .source
        .await_true("WITH changed AS (UPDATE notes SET body = 'x' RETURNING 1) SELECT count(*) = 2 FROM changed");
    kafka.run(&["up", "kafka"]);
    world.await_status("ext", "public.notes is not replicated");
}
