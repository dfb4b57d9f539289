//! `wait`, `verify` and `check` pass only when every selected table is known to be right.

use crate::{NOTES, assert_caught_up, following, source_on, world};
use strait_test_support::{Engine, Stack, World, assert_same_table};

#[track_caller]
fn assert_no_all_clear(world: &World, parts: &[&str]) {
    for process in ["wait", "check", "verify"].map(|command| world.start(&[command, &world.name])) {
        process.finish().expect(1, parts);
    }
    assert_eq!(world.status(&world.name)["state"], "uncovered");
}

#[test]
fn a_table_that_is_not_covered_is_refused_at_first_and_named_later() {
    let mut world = world("");
    let mut administrator = world.source.session();
    world.source.give_to_plain_owner();
    world
        .source
        .script(&format!("{NOTES} CREATE UNLOGGED TABLE scratch (id int PRIMARY KEY); INSERT INTO scratch VALUES (1)"));
    let target = world.target(Engine::Postgres);
    let make_logged = r#"ALTER TABLE "public"."scratch" SET LOGGED;"#;
    world.replicate(&[&target]).finish().expect(1, &["[not-covered]", make_logged, "--exclude public.scratch"]);
    world.source.run(make_logged);
    let _strait = world.replicated(&[&target]);

    administrator.run(
        "CREATE TABLE theirs (id int PRIMARY KEY); INSERT INTO theirs VALUES (1); GRANT SELECT ON theirs TO PUBLIC",
    );
    world.source.run("CREATE UNLOGGED TABLE cache (id int PRIMARY KEY); INSERT INTO cache VALUES (1)");
    let publish = format!(r#"ALTER PUBLICATION strait_{} ADD TABLE ONLY "public"."theirs";"#, world.name);
    assert_no_all_clear(&world, &["public.theirs is not replicated", &publish, "public.cache is not replicated"]);
    administrator.run(&format!("{publish} ALTER TABLE cache SET LOGGED"));
    assert_caught_up(&world, &world.name, &target);
    world.run(&["check", &world.name]).expect_status(0);
}

#[test]
fn rows_in_heirs_that_are_not_selected_are_not_taken_for_none() {
    let heir =
        "CREATE TABLE chunks.one (PRIMARY KEY (id)) INHERITS (notes); INSERT INTO chunks.one VALUES (3, 'three');";
    let world = world(&format!("{NOTES} CREATE SCHEMA chunks; {heir}"));
    let target = world.target(Engine::Postgres);
    let named = ["public.notes is not replicated", "chunks.one"];
    let arguments = ["replicate", &world.source.url, &target.url, "--tables", "public.*"];
    world.run(&arguments).expect(1, &named);
    world.source.run("DROP TABLE chunks.one");
    let mut strait = world.start(&arguments);
    strait.await_log("applying stream");
    world.source.run(heir);
    assert_no_all_clear(&world, &named);
}

#[test]
fn a_versioned_table_is_replicated_as_its_current_rows_or_named() {
    let setup = "CREATE TABLE prices (id int PRIMARY KEY, n int) WITH SYSTEM VERSIONING;
                 INSERT INTO prices VALUES (1, 1), (2, 2), (3, 3); UPDATE prices SET n = 9 WHERE id = 1";
    let world = source_on(Engine::MySql, &Stack::shared(), setup);
    let (target, _strait) = following(&world, Engine::Postgres);
    world.source.run(
        "UPDATE prices SET n = n + 1; DELETE FROM prices WHERE id = 2; INSERT INTO prices VALUES (2, 0), (4, 4);
         UPDATE prices SET id = 5 WHERE id = 3; DELETE HISTORY FROM prices",
    );
    world.wait();
    assert_same_table(&world.source, &target, "prices");
    world.source.run(
        "CREATE TABLE periods (id int PRIMARY KEY, since timestamp(6) GENERATED ALWAYS AS ROW START,
           till timestamp(6) GENERATED ALWAYS AS ROW END, PERIOD FOR SYSTEM_TIME (since, till)) WITH SYSTEM VERSIONING",
    );
    assert_no_all_clear(&world, &["periods is not replicated"]);
}

#[test]
fn verify_judges_rows_in_flight_and_mends_the_row_that_a_sink_has_failed_on() {
    let world = world(NOTES);
    let _capture = world.capture();
    let target = world.target(Engine::Postgres);
    let group = world.loading_sink_file(&target);
    let sink = world.sink(&group);
    target.run("DELETE FROM notes WHERE id = 1");
    world.source.run("UPDATE notes SET body = 'changed' WHERE id = 1");
    sink.finish().expect(1, &["[missing-row]"]);
    world.run(&["verify", &group]).expect(1, &["differs", "missing (id=1)"]);
    world.run(&["verify", &group, "--repair"]).expect(0, &["1 repaired"]);
    world.sink(&group).stop();
    strait_test_support::assert_same(&world.source, &target);

    world.source.run("INSERT INTO notes SELECT n, '' FROM generate_series(3, 20000) n");
    world.run(&["verify", &group]).expect(1, &["not known", "19998 that the sink has yet to apply"]);
}

#[test]
fn the_load_that_a_missing_row_names_gets_past_any_change_to_it() {
    let world = world(&format!("{NOTES} CREATE TABLE events (n int); INSERT INTO events VALUES (1), (2)"));
    let (target, mut strait) = following(&world, Engine::Postgres);
    for (loss, change) in [
        ("DELETE FROM notes WHERE id = 1", "DELETE FROM notes WHERE id = 1"),
        ("DELETE FROM notes WHERE id = 2", "UPDATE notes SET id = 3"),
        ("DELETE FROM events WHERE n = 1", "UPDATE events SET n = n + 10"),
    ] {
        target.run(loss);
        world.source.run(change);
        let log = strait.finish().expect(1, &["[missing-row]"]).all;
        let remedy = log.rsplit_once("load the table again: strait ").unwrap().1.lines().next().unwrap();
        world.run(&Vec::from_iter(remedy.split(' '))).expect_status(0);
        strait = world.replicate(&[&target]);
        assert_caught_up(&world, &world.name, &target);
    }
}

#[test]
fn a_wildcard_is_refused_to_a_login_that_sees_only_some_tables() {
    let mut world =
        source_on(Engine::MySql, &Stack::shared(), &format!("{NOTES} CREATE TABLE unseen (id int PRIMARY KEY)"));
    let name = world.name.clone();
    let target = world.target(Engine::Postgres);
    let mut administrator = world.source.session();
    administrator.run(&format!(
        "CREATE USER {name} IDENTIFIED BY 'pw'; GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {name};
         GRANT SELECT ON notes TO {name}"
    ));
    world.source.url = world.source.url_as(&name, "pw");
    let grant = format!("GRANT SELECT ON `{name}`.* TO '{name}'@'%';");
    world.replicate(&[&target]).finish().expect(1, &["may not see every table", &grant]);
    administrator.run(&grant);
    let _strait = world.replicated(&[&target]);
    assert_eq!(target.tables(), ["notes", "unseen"]);
    administrator.run(&format!("DROP DATABASE {name}; DROP USER {name}"));
}

/// MariaDB's log stands still, so every checkpoint is at the source's position all along.
#[test]
fn an_idle_source_gives_no_all_clear_for_a_table_that_is_yet_to_be_taken_up() {
    let more = "CREATE TABLE more (id int PRIMARY KEY); INSERT INTO more VALUES (1);";
    let world = source_on(Engine::MySql, &Stack::private(&["mysql"]), &format!("{NOTES}{more}"));
    let target = world.target(Engine::Postgres);
    let capture = world.capture_with("TABLE S.notes;");
    let group = world.loading_sink_file(&target);
    world.sink(&group).stop();
    capture.stop();
    world.wait_for(&group);

    world.capture_file("TABLE S.*;");
    let mut waiting = world.start(&["wait", &group]);
    waiting.await_log("ext has yet to capture");
    let capture = world.capture_with("TABLE S.*;");
    waiting.await_log("has yet to make public.more a copy");
    let sink = world.sink(&group);
    waiting.finish().expect_status(0);
    assert_same_table(&world.source, &target, "more");

    target.run("DROP TABLE more");
    world.start(&["wait", &group]).await_log("has yet to make public.more a copy");
    sink.stop();
    let _sink = world.sink(&group);
    assert_same_table(&world.source, &target, "more");

    // The same for a pump that has yet to find a table in its input.
    capture.stop();
    let capture = world.capture_with("TABLE S.notes;");
    let name = &world.name;
    world.write("dirprm/pump.prm", &format!("EXTRACT pump\nPASSTHRU\nRMTTRAIL {name}p\nTABLE *.*;"));
    let pump = || world.start(&["capture", "pump", "--stream", name]);
    let mut running = pump();
    running.await_log("capturing");
    world.run(&["wait", "pump", "--stream", name]).expect_status(0);
    running.stop();
    capture.stop();
    let _capture = world.capture_with("TABLE S.*;");
    let mut waiting = world.start(&["wait", "pump", "--stream", name]);
    waiting.await_log("pump has yet to capture");
    let _pump = pump();
    waiting.finish().expect_status(0);
}
