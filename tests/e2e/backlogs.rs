//! The faster ways in which PostgreSQL's changes are read and written: backlogs through SQL, open transactions as they are
//! streamed, and values in their binary form. The servers are private, since the ways are chosen by the whole log.

use crate::{assert_caught_up, crash_at, following, source_on, world};
use std::sync::Arc;
use strait_test_support::{Database, Engine, Process, Stack, World, tool};

/// With no key, a change that is applied twice or never cannot hide.
const EVENTS: &str =
    "CREATE TABLE events (n int, pad text); ALTER TABLE events REPLICA IDENTITY FULL; CREATE TABLE unseen (n int);";
const RULES: &str = "DDL INCLUDE MAPPED\nTABLE S.events;";

/// A sink that follows `events`, whose capture has been stopped.
fn paused(stack: &Arc<Stack>, settings: &[&str]) -> (World, Database, String, Process) {
    let world = source_on(Engine::Postgres, stack, EVENTS);
    settings
        .iter()
        .for_each(|setting| drop(world.source.run(&format!("ALTER DATABASE {} SET {setting}", world.source.name))));
    let capture = world.capture_with(RULES);
    let target = world.target(Engine::Postgres);
    let group = world.loading_sink_file(&target);
    let sink = world.sink(&group);
    capture.stop();
    (world, target, group, sink)
}

fn assert_has_events(world: &World, group: &str, target: &Database) {
    world.wait_for(group);
    let digest = "SELECT count(*), sum(hashtext(e::text)) FROM events e";
    assert_eq!(target.text(digest), world.source.text(digest));
}

/// About 14 MB of log.
fn write_backlog(world: &World) {
    world.source.script(
        "SET synchronous_commit = off; DO $$ BEGIN FOR batch IN 1..4000 LOOP
           INSERT INTO events (n, pad) SELECT batch * 100 + n, repeat('x', 80) FROM generate_series(1, 25) n; COMMIT;
         END LOOP; END $$; CHECKPOINT;",
    );
}

fn read_backlog_through_sql(stack: &Arc<Stack>) {
    let (world, target, group, _sink) = paused(stack, &[]);
    let mut long = world.source.session();
    write_backlog(&world);
    world.source.run("ALTER TABLE events ADD later int DEFAULT 7");
    long.run("BEGIN; INSERT INTO events (n) VALUES (-1)");
    write_backlog(&world);
    long.run("INSERT INTO events (n) VALUES (-2); COMMIT");
    let end = world.source.text("SELECT pg_current_wal_lsn()");
    write_backlog(&world);
    let log = crash_at("capture-after-commit:5", &mut world.command(&["capture", "ext"]));
    assert!(log.contains("through SQL"), "{log}");
    let capture = world.capture_with(RULES);
    assert_has_events(&world, &group, &target);
    assert!(capture.log().matches("through SQL").count() >= 2, "{}", capture.log());
    assert!(!capture.log().contains("will try again"), "{}", capture.log());
    world.source.await_true(&format!("SELECT active AND confirmed_flush_lsn > '{end}' FROM pg_replication_slots"));
}

#[test]
fn a_backlog_is_read_through_sql_in_steps_across_ddl_and_a_crash() {
    read_backlog_through_sql(&Stack::private(&["postgres"]));
}

#[test]
fn a_backlog_comes_from_the_walsender_where_a_query_has_no_room() {
    let (world, target, group, _sink) =
        paused(&Stack::private(&["postgres"]), &["work_mem = '64kB'", "temp_file_limit = '1MB'"]);
    write_backlog(&world);
    let mut capture = world.capture_with(RULES);
    capture.await_log("temp_file_limit");
    world.wait_for(&group);
    assert_eq!(target.number("SELECT count(*) FROM events"), 100_000);
}

fn read_streamed_transactions(stack: &Arc<Stack>) {
    let (world, target, group, _sink) = paused(stack, &["logical_decoding_work_mem = '64kB'"]);
    let insert =
        |pad: &str, rows: u32| format!("INSERT INTO events SELECT n, '{pad}' FROM generate_series(1, {rows}) n;");
    let [mut kept, mut undone] = [0; 2].map(|_| world.source.session());
    kept.run(&format!("BEGIN; {}", insert("kept", 25_000)));
    undone.run(&format!("BEGIN; {}", insert("undone", 5000)));
    world.source.run(&insert("between", 1));
    undone.run("ROLLBACK");
    kept.run(&format!("{} COMMIT", insert("kept too", 25_000)));
    crash_at("capture-after-commit:2", &mut world.command(&["capture", "ext"]));
    world.source.await_true("SELECT stream_txns > 0 FROM pg_stat_replication_slots");

    // Its rest gets the same positions when it is not streamed.
    let set_memory = |size| {
        world.source.run(&format!("ALTER DATABASE {} SET logical_decoding_work_mem = '{size}'", world.source.name))
    };
    set_memory("64MB");
    let capture = world.capture_with(RULES);
    assert_has_events(&world, &group, &target);
    capture.stop();

    // A transaction that changes no captured table must count as the last commit either both ways or in neither.
    for (first, second) in [("64kB", "64MB"), ("64MB", "64kB")] {
        set_memory(first);
        let capture = world.capture_with(RULES);
        world.source.run("INSERT INTO unseen SELECT generate_series(1, 5000)");
        let end = world.source.text("SELECT pg_current_wal_lsn()");
        world.source.await_true(&format!("SELECT write_lsn >= '{end}' FROM pg_stat_replication"));
        capture.stop();
        set_memory(second);
        world.capture_with(RULES).stop();
    }

    let mut capture = world.capture_with(RULES);
    kept.run(&format!(
        "BEGIN; {} SAVEPOINT s; ALTER TABLE events ADD never int; {} ROLLBACK TO s; {} COMMIT",
        insert("before", 3000),
        insert("undone", 3000),
        insert("after", 3000),
    ));
    capture.await_log("read at their commit");
    assert_has_events(&world, &group, &target);
    assert_eq!(target.columns("events").len(), 2);
}

#[test]
fn streamed_transactions_arrive_as_if_they_had_been_sent_at_their_commit() {
    read_streamed_transactions(&Stack::private(&["postgres"]));
}

#[test]
fn one_walsender_is_enough_for_every_way_of_reading() {
    let stack = Stack::private(&["postgres"]);
    let (world, target, group, _sink) = paused(&stack, &["logical_decoding_work_mem = '64kB'"]);
    world.source.run("ALTER SYSTEM SET max_wal_senders = 1");
    stack.restart("down", "postgres");
    world.source.run("BEGIN; SAVEPOINT s; INSERT INTO events SELECT generate_series(1, 5000); COMMIT");
    write_backlog(&world);
    let mut capture = world.capture_with(RULES);
    ["read at their commit", "through SQL"].into_iter().for_each(|text| capture.await_log(text));
    assert_has_events(&world, &group, &target);
    assert_eq!(capture.log().matches("read at their commit").count(), 1, "{}", capture.log());
}

#[test]
fn a_row_that_cannot_be_sent_stops_nothing_if_it_is_rolled_back() {
    let stack = Stack::private(&["postgres"]);
    let world = source_on(Engine::Postgres, &stack, "");
    let name = &world.source.name;
    world.target_on(&stack, Engine::Postgres).script(&format!(
        "DROP DATABASE {name}; CREATE DATABASE {name} ENCODING WIN1252 LOCALE 'C' TEMPLATE template0;
         ALTER DATABASE {name} SET logical_decoding_work_mem = '64kB'"
    ));
    world.source.script(EVENTS);
    let (target, mut strait) = following(&world, Engine::Postgres);
    let mut session = world.source.session();
    session.run("BEGIN; INSERT INTO events SELECT n, chr(129) FROM generate_series(1, 5000) n");
    world.source.run("INSERT INTO events VALUES (-1, 'meanwhile')");
    strait.await_log("read at their commit");
    session.run("ROLLBACK; INSERT INTO events VALUES (-2, 'after')");
    assert_has_events(&world, &world.name, &target);
}

#[test]
#[ignore = "needs conda-forge's servers; tests/run runs it where micromamba is installed"]
fn other_versions_give_backlogs_and_streamed_transactions_alike() {
    for programs in ["postgres-14/bin", "postgres-18/bin"] {
        let stack = || Stack::private_with(&["postgres"], vec![("STRAIT_STACK_POSTGRES", tool(programs))]);
        read_backlog_through_sql(&stack());
        read_streamed_transactions(&stack());
    }
}

/// One value that must go as text takes its whole statement along, so here none does.
#[test]
fn values_in_binary_form_arrive_as_their_text_would() {
    let world = world(
        "CREATE TYPE mood AS ENUM ('sad', 'é'); CREATE DOMAIN price AS numeric(9, 3);
         CREATE TABLE edges (id numeric PRIMARY KEY, p price, flag bool, s int2, i int4, b int8, r real, d float8, day date,
           at time(3), ts timestamp, tz timestamptz, bytes bytea, c char(4), v varchar(3), m mood, j json, jb jsonb, u uuid)",
    );
    let (target, _strait) = following(&world, Engine::Postgres);
    let rows = r#"INSERT INTO edges SELECT n::numeric, -123456.789, true, -32768, -2147483648, -9223372036854775808, '-0', 'NaN',
          '0001-01-01', '00:00', '0001-01-01', '1999-12-31 23:59:59.999999+00', '', '', '', 'sad', '{"a":  1}', '[1.0]',
          '00000000-0000-0000-0000-000000000000'
        FROM unnest('{0,-0.00001,0.10,1,9999,10000,10001.0001,-100000000.00000,1e40,1e-40}'::text[]) n;
        INSERT INTO edges VALUES (2, 0.001, false, 32767, 2147483647, 9223372036854775807, '1e-45', '-Infinity', '9999-12-31',
          '23:59:59.999', '9999-12-31 23:59:59.999999', '2000-01-01 00:00+00', '\x00ff5c', 'a', E'\\\t重', 'é', '"\u0000"', '{}',
          'ffffffff-ffff-4fff-bfff-0123456789ab');
        INSERT INTO edges (id) VALUES (3)"#;
    let others = "p, flag, s, i, b, r, d, day, at, ts, tz, bytes, c, v, m, j, jb, u";
    for sql in [
        rows,
        &format!(
            "UPDATE edges e SET ({others}) = (SELECT {others} FROM edges WHERE id = CASE e.id WHEN 2 THEN 3 WHEN 3 THEN 1 ELSE 2 END)"
        ),
        "DELETE FROM edges WHERE id < 1 OR id > 9999",
    ] {
        world.source.run(sql);
        assert_caught_up(&world, &world.name, &target);
        let texts = "SELECT e::text FROM edges e ORDER BY id";
        assert_eq!(target.text(texts), world.source.text(texts));
    }
}
