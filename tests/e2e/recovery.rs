//! `strait recover`, and the failover that needs none.

use crate::{ENGINES, NOTES, assert_caught_up, following, latest_load, source_on, world};
use std::io::Write;
use strait_test_support::{Engine, Process, Stack, World, assert_same, assert_same_schema, eventually, tool};

fn drop_slot(world: &World) {
    let slot = "FROM pg_replication_slots WHERE database = current_database()";
    world.source.await_true(&format!("SELECT NOT bool_or(active) {slot}"));
    world.source.run(&format!("SELECT pg_drop_replication_slot(slot_name) {slot}"));
}

#[test]
fn a_dropped_slot_is_recovered_under_writes_and_the_stream_stays() {
    let world = world(NOTES);
    world.source.pgbench(&["-i"]).finish().expect_status(0);
    let (target, strait) = following(&world, Engine::Postgres);
    world.source.run("INSERT INTO notes VALUES (3, 'before the gap')");
    world.wait();
    strait.stop();
    world.run(&["recover", &world.name]).expect(0, &["continues stream"]);
    drop_slot(&world);
    world.source.script("DELETE FROM notes WHERE id = 1; ALTER TABLE notes ADD stars int DEFAULT 5; CREATE TABLE born AS SELECT 1 AS id");
    let writes = world.source.pgbench(&["-n", "-T", "600", "-R", "50"]);
    world.run(&["recover", &world.name]).expect(2, &["has no slot", "nothing was changed"]);
    world.replicate(&[&target]).finish().expect(1, &["[log-lost]", &format!("strait recover {}_out", world.name)]);
    world.run(&["recover", &format!("{}_out", world.name), "--yes"]).expect(0, &["is level"]);
    assert_eq!(target.text("SELECT id, stars FROM notes ORDER BY 1"), "2|5\n3|5");

    let loaded = latest_load(&target);
    let _strait = world.replicated(&[&target]);
    writes.kill();
    world.source.run("INSERT INTO notes VALUES (4, 'after the gap')");
    world.source.await_true(
        "SELECT count(*) = 0 FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'pgbench'",
    );
    assert_caught_up(&world, &world.name, &target);
    assert_eq!(latest_load(&target), loaded);
    world.run(&["dump", &world.name, "--tables", "notes"]).expect(0, &["before the gap", "after the gap"]);
}

#[test]
fn a_restored_source_is_recovered_with_the_tables_that_it_had_then() {
    for engine in ENGINES {
        let server = if engine == Engine::Postgres { "postgres" } else { "mysql" };
        let stack = Stack::private(&[server]);
        let world = source_on(
            engine,
            &stack,
            &format!("{NOTES} CREATE TABLE dear (id int PRIMARY KEY); INSERT INTO dear VALUES (7)"),
        );
        let (target, strait) = following(&world, Engine::Postgres);
        stack.back_up(server);
        world.source.script(
            "DROP TABLE dear; CREATE TABLE phantom (id int PRIMARY KEY); ALTER TABLE notes ADD stars int;
             INSERT INTO notes VALUES (3, 'phantom', 1)",
        );
        // The target's copy is then from a later place than the restored log has come to.
        world.run(&["load", &world.name, "notes"]).expect_status(0);
        world.wait();
        strait.stop();
        stack.restore(server);
        world.source.run("INSERT INTO notes VALUES (4, 'other')");
        world.run(&["recover", &world.name, "--yes"]).expect(0, &["is level"]);
        assert_same_schema(&world.source, &target);
        let _strait = world.replicated(&[&target]);
        world.source.script("INSERT INTO dear VALUES (8); UPDATE notes SET body = 'later'");
        assert_caught_up(&world, &world.name, &target);
        world.run(&["verify", &world.name]).expect_status(0);
    }
}

#[test]
fn a_sink_that_loads_only_when_asked_is_recovered_too() {
    let world = world("CREATE TABLE notes (id int PRIMARY KEY, body text)");
    let capture = world.capture();
    let target = world.target(Engine::MySql);
    let group = world.sink_with(&target, "CREATETABLES\nMAP S.*, TARGET T.*;");
    let sink = world.sink(&group);
    sink.stop();
    capture.stop();
    drop_slot(&world);
    world.source.run("INSERT INTO notes VALUES (1, 'in the gap')");
    world.run(&["recover", "ext", "--yes"]).expect(0, &["is level"]);
    assert_same(&world.source, &target);
}

#[test]
fn a_copy_from_past_the_fork_of_a_failover_is_loaded_again() {
    let stack = Stack::private(&["postgres"]);
    let world = source_on(Engine::Postgres, &stack, NOTES);
    let (target, strait) = following(&world, Engine::Postgres);
    strait.stop();
    stack.back_up("postgres");
    world.source.run("INSERT INTO notes SELECT n, 'never reaches the standby' FROM generate_series(10, 5000) n");
    world.run(&["load", &world.name]).expect_status(0);
    stack.stop("down", "postgres");
    stack.copy("backup", "postgres");
    crate::source::promote(&stack, &world);
    world.source.run("INSERT INTO notes VALUES (3, 'on the new timeline')");
    let _strait = world.replicated(&[&target]);
    assert_caught_up(&world, &world.name, &target);
}

#[test]
fn a_table_that_another_sink_fills_too_is_not_replaced() {
    let shards = [1, 2].map(|id| {
        world(&format!("CREATE TABLE notes (id int PRIMARY KEY, n int); INSERT INTO notes VALUES ({id}, 1)"))
    });
    let (target, first) = following(&shards[0], Engine::Postgres);
    let second = Process::start(shards[1].replicate_command(&[&target]).arg("--no-load"), None);
    shards[1].wait();
    shards[1].source.run("INSERT INTO notes VALUES (3, 1)");
    shards[1].wait();
    second.stop();
    shards[0].source.run("ALTER TABLE notes ALTER n TYPE bigint USING n * 2");
    first.finish().expect(1, &["--accept-gap", "verify --repair"]);
    assert_eq!(target.text("SELECT id FROM notes ORDER BY 1"), "1\n3");
}

#[test]
#[ignore = "needs conda-forge's servers; tests/run runs it where micromamba is installed"]
fn other_versions_a_failover_to_a_postgres_18_standby_needs_no_load() {
    let [primary, standby] =
        [(); 2].map(|()| Stack::private_with(&["postgres"], vec![("STRAIT_STACK_POSTGRES", tool("postgres-18/bin"))]));
    let mut world = source_on(Engine::Postgres, &primary, "");
    world.source.pgbench(&["-i"]).finish().expect_status(0);
    let [user, password, host, port] = world.source.login().map(str::to_owned);
    let own_port = standby.setting("STRAIT_TEST_POSTGRES").rsplit(':').next().unwrap().to_owned();
    primary.stop("down", "postgres");
    standby.stop("down", "postgres");
    standby.copy(primary.folder().join("postgres").to_str().unwrap(), "postgres");
    let settings = format!(
        "port = {own_port}\nsync_replication_slots = on\nhot_standby_feedback = on\nprimary_slot_name = standby\n\
         primary_conninfo = 'host={host} port={port} user={user} password={password} dbname=postgres'\n"
    );
    let data = standby.folder().join("postgres");
    let mut file = std::fs::File::options().append(true).open(data.join("postgresql.conf")).unwrap();
    file.write_all(settings.as_bytes()).unwrap();
    std::fs::write(data.join("standby.signal"), "").unwrap();
    primary.run(&["up", "postgres"]);
    world.source.run("SELECT pg_create_physical_replication_slot('standby')");
    let (target, strait) = following(&world, Engine::Postgres);
    let loaded = latest_load(&target);
    standby.run(&["up", "postgres"]);
    world.source.await_true("SELECT active FROM pg_replication_slots WHERE slot_name = 'standby'");
    world.run(&["check", &world.name]).expect(0, &["synchronized_standby_slots", "sync_replication_slots"]);
    world.source.run("ALTER SYSTEM SET synchronized_standby_slots = standby");
    world.source.run("SELECT pg_reload_conf()");

    let writes = world.source.pgbench(&["-n", "-T", "600", "-R", "100"]);
    let standby_url = world.source.url.replace(&format!(":{port}/"), &format!(":{own_port}/"));
    let mut copy = strait_test_support::Session::open(&standby_url).unwrap();
    eventually("the standby has the slot", || {
        world.source.run("SELECT pg_log_standby_snapshot()");
        !copy.run("SELECT 1 FROM pg_replication_slots WHERE synced AND NOT temporary").is_empty()
    });
    let history = "SELECT count(*) FROM pgbench_history";
    target.await_true(&format!("SELECT ({history}) > {}", world.source.number(history) + 50));
    primary.stop("crash", "postgres");
    copy.run("SELECT pg_promote()");
    drop(writes);
    strait.kill();

    world.source.url = standby_url;
    let _strait = world.replicated(&[&target]);
    world.source.pgbench(&["-n", "-t", "100"]).finish().expect_status(0);
    assert_caught_up(&world, &world.name, &target);
    assert_eq!(latest_load(&target), loaded);
}
