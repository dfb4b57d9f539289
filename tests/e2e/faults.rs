//! A crash at each step that makes something durable, and processes that wake up late.

use crate::{ENGINES, NOTES, assert_caught_up, following, world};
use strait_test_support::{Engine, Process, Stack};

/// With no key, a change that is applied twice or never cannot hide.
const EVENTS: &str =
    "CREATE TABLE events (n int); ALTER TABLE events REPLICA IDENTITY FULL; INSERT INTO events VALUES (0);";

#[test]
fn a_crash_at_any_failpoint_loses_and_repeats_nothing() {
    for engine in ENGINES {
        let world = world(&format!("{EVENTS}{NOTES}"));
        let target = world.target(engine);
        for (round, point) in [
            "capture-claimed",
            "capture-slot-created",
            "sink-claimed",
            "load-before-commit",
            "load-after-commit",
            "capture-before-commit",
            "capture-after-commit",
            "sink-tables-taken",
            "sink-before-commit",
            "sink-after-commit",
        ]
        .into_iter()
        .enumerate()
        {
            world
                .source
                .run(&format!("INSERT INTO events VALUES ({round}); UPDATE notes SET body = body || '{round}'"));
            let mut strait = Process::start(world.replicate_command(&[&target]).env("STRAIT_FAILPOINT", point), None);
            // A start may pass over changes that its load holds, so more keep coming until it crashes.
            strait_test_support::eventually("it crashes", || {
                world.source.run("INSERT INTO events VALUES (-1)");
                !strait.is_running()
            });
            strait.await_log(&format!("crashing at failpoint {point}"));
        }
        let _strait = world.replicate(&[&target]);
        assert_caught_up(&world, &world.name, &target);
    }
}

/// The rows of one COPY share their log positions, and this many take several batches.
#[test]
fn a_crash_inside_a_large_transaction_resumes_inside_it() {
    let world = world(EVENTS);
    let capture = world.capture();
    let target = world.target(Engine::Postgres);
    let group = world.loading_sink_file(&target);
    let _sink = world.start(&["sink", &group]);
    world.wait_for(&group);
    capture.stop();
    let rows: String = (1..=70_000).map(|n| format!("{n}\n")).collect();
    world.source.script(&format!("COPY events FROM STDIN;\n{rows}\\.\n"));
    for point in ["capture-after-commit", "capture-before-commit:2"] {
        Process::start(world.command(&["capture", "ext"]).env("STRAIT_FAILPOINT", point), None).await_log("crashing");
        assert_eq!(target.number("SELECT count(*) FROM events"), 1, "a part of the transaction was applied");
    }
    let _capture = world.capture();
    assert_caught_up(&world, &group, &target);
    assert_eq!(world.run(&["dump", &world.name]).stdout.lines().count(), 70_000);
}

#[test]
fn a_standby_capture_takes_over_and_one_that_wakes_up_late_stands_by() {
    let world = world(EVENTS);
    let mut old = world.capture();
    let target = world.target(Engine::MySql);
    let group = world.loading_sink_file(&target);
    let _sink = world.sink(&group);
    let mut new = world.start(&["capture", "ext"]);
    new.await_log("standing by");
    world.await_status("ext", "\"standby\"");
    old.freeze_between_writes();
    world.source.run("INSERT INTO events SELECT generate_series(1, 100)");
    assert_caught_up(&world, &group, &target);
    old.freeze(false);
    old.await_log("standing by");
    world.source.run("INSERT INTO events VALUES (101)");
    assert_caught_up(&world, &group, &target);
    assert_eq!([&old, &new].map(|capture| capture.log().matches("capturing").count()), [1, 1], "they took turns");
    new.kill();
    world.source.run("INSERT INTO events VALUES (102)");
    assert_caught_up(&world, &group, &target);
    assert_eq!(world.run(&["dump", &world.name]).stdout.lines().count(), 102);
}

#[test]
fn a_sink_frozen_in_a_transaction_is_replaced_and_writes_nothing_when_it_wakes() {
    for engine in ENGINES {
        let world = world(&format!("{EVENTS}{NOTES}"));
        let _capture = world.capture();
        let target = world.target(engine);
        let group = world.loading_sink_file(&target);
        let mut old = world.start(&["sink", &group]);
        world.wait_for(&group);
        let mut blocker = target.session();
        blocker.run("BEGIN; SELECT * FROM notes WHERE id = 1 FOR UPDATE");
        world.source.run("INSERT INTO events VALUES (1); UPDATE notes SET body = 'late' WHERE id = 1");
        crate::target::await_blocked_writer(&target);
        old.freeze_between_writes();
        blocker.run("COMMIT");
        let mut new = world.start(&["sink", &group]);
        assert_caught_up(&world, &group, &target);
        old.freeze(false);
        old.await_log("has 1 of 2 tables");
        world.source.run("INSERT INTO events VALUES (2)");
        assert_caught_up(&world, &group, &target);
        assert!(new.is_running());
    }
}

#[test]
fn a_checkpoint_that_moves_under_a_sink_is_not_written_over() {
    let world = world(EVENTS);
    let (target, mut strait) = following(&world, Engine::Postgres);
    // As another process would, that has applied the next transaction.
    let mut other = target.session();
    other.run("BEGIN; UPDATE strait_checkpoints SET epoch = epoch + 1, owner = 'elsewhere'");
    world.source.run("INSERT INTO events VALUES (1)");
    let csn = world.source.text("SELECT pg_current_wal_lsn() - '0/0'");
    crate::target::await_blocked_writer(&target);
    other.run(&format!("INSERT INTO events VALUES (1); UPDATE strait_checkpoints SET complete_csn = {csn}; COMMIT"));
    strait.await_log("has been changed by someone else");
    world.source.run("INSERT INTO events VALUES (2)");
    assert_caught_up(&world, &world.name, &target);
}

#[test]
fn a_short_run_of_the_fault_suite() {
    strait_loadtest::faults::survive(crate::PROGRAM, Engine::Postgres, Stack::chosen_kafka().is_some(), 1, 8);
}
