//! Several workers for one sink.

use crate::{ENGINES, NOTES, assert_caught_up, crash_at, kafka_world, world};
use serde_json::Value;
use std::sync::atomic::{AtomicBool, Ordering};
use strait_test_support::{Engine, World, assert_has, assert_same_schema, eventually};

/// With no key, a change that is applied twice or never cannot hide.
fn logs(count: usize) -> String {
    (0..count).map(|n| format!("CREATE TABLE log{n} (n int); ALTER TABLE log{n} REPLICA IDENTITY FULL;")).collect()
}

/// Waits until the workers have these numbers of tables, and gives the status.
#[track_caller]
fn await_shares(world: &World, group: &str, wanted: &[&[usize]]) -> Value {
    let mut status = Value::Null;
    eventually(&format!("the shares are {wanted:?}"), || {
        status = world.status(group);
        let workers = status["workers"].as_array().unwrap().iter();
        let mut shares: Vec<_> = workers.map(|worker| worker["tables"].as_array().unwrap().len()).collect();
        shares.sort_unstable();
        wanted.contains(&&shares[..])
    });
    status
}

/// Runs `during` while each transaction writes to all of the first `count` logs.
fn under_load(world: &World, count: usize, during: impl FnOnce()) {
    let ends = AtomicBool::new(false);
    let mut session = world.source.session();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for n in (0..).take_while(|_| !ends.load(Ordering::Relaxed)) {
                let inserts: String = (0..count).map(|log| format!("INSERT INTO log{log} VALUES ({n});")).collect();
                session.run(&format!("SELECT pg_sleep(0.02); {inserts}"));
            }
        });
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(during));
        ends.store(true, Ordering::Relaxed);
        outcome.unwrap();
    });
}

#[test]
fn sinks_going_one_three_two_under_load_and_ddl_end_equal() {
    for engine in ENGINES {
        let world = world(&logs(6));
        let _capture = world.capture_with("DDL INCLUDE MAPPED\nTABLE S.*;");
        let target = world.target(engine);
        let group = world.loading_sink_file(&target);
        let first = world.sink(&group);
        let mut others = Vec::new();
        under_load(&world, 6, || {
            others.extend([(); 2].map(|()| world.start(&["sink", &group])));
            assert_eq!(await_shares(&world, &group, &[&[2, 2, 2]])["most_workers"], 6);
            assert_has(&world.run(&["status", &group]).stdout, &["3 workers, and its tables allow 6", "public.log5"]);
            world.source.run(&format!("ALTER TABLE log0 ADD a int DEFAULT 1; ALTER TABLE log5 ADD b text; {NOTES}"));
            await_shares(&world, &group, &[&[2, 2, 3]]);
            if engine == Engine::Postgres {
                first.kill()
            } else {
                drop(first.stop())
            }
            await_shares(&world, &group, &[&[3, 4]]);
            world.run(&["load", &group, "log3"]).expect_status(0);
        });
        world.wait_for(&group);
        assert_same_schema(&world.source, &target);
        world.run(&["verify", &group]).expect_status(0);
    }
}

#[test]
fn a_ddl_does_not_wait_for_ever_for_a_worker_whose_table_needs_a_load() {
    let world = kafka_world(&logs(2));
    let _capture = world.capture_with("DDL INCLUDE MAPPED\nTABLE S.*;");
    let target = world.target(Engine::Postgres);
    let group = world.sink_file(&target, &format!("SOURCEDB {}\nCREATETABLES\nPARALLELISM 2", world.source.url));
    let mut sink = world.sink(&group);
    let status = await_shares(&world, &group, &[&[1, 1]]);
    let [leaders, helpers] = [0, 1].map(|worker| status["workers"][worker]["tables"][0].as_str().unwrap());
    let mut blocker = target.session();
    blocker.run(&format!("BEGIN; LOCK {helpers}"));
    world.source.script(&format!("INSERT INTO {helpers} VALUES (1); ALTER TABLE {leaders} ADD more int;"));
    crate::target::await_blocked_writer(&target);
    let load = world.start(&["load", &group, helpers]);
    let state = format!("{}._state", world.name);
    eventually("the load is asked for", || world.kafka().read(&state).iter().any(|(key, _)| key.starts_with(b"load")));
    target.run("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'relation'");
    sink.await_log("will try again");
    blocker.run("COMMIT");
    load.finish().expect_status(0);
    world.wait_for(&group);
    assert_same_schema(&world.source, &target);
}

#[test]
fn tied_tables_stay_with_one_worker() {
    let tables =
        "CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE child (id int PRIMARY KEY, of int REFERENCES parent);";
    let world = world(&format!("{tables}{}", logs(3)));
    let _capture = world.capture();
    let target = world.target(Engine::Postgres);
    target.run(tables);
    let rules =
        "PARALLELISM 4\nCREATETABLES\nDBOPTIONS NOSUPPRESSTRIGGERS\nMAP S.parent, TARGET T.*;\nMAP S.child, TARGET T.*;
        MAP S.log0, TARGET T.merged;\nMAP S.log1, TARGET T.merged;\nMAP S.log2, TARGET T.*;";
    let group = world.sink_with(&target, rules);
    let _sink = world.sink(&group);
    let status = await_shares(&world, &group, &[&[0, 1, 2, 2]]);
    assert_eq!(status["most_workers"], 3);
    assert_has(&status.to_string(), &[r#"["public.child","public.parent"]"#, r#"["public.log0","public.log1"]"#]);
    world.source.run("INSERT INTO parent VALUES (1); INSERT INTO child VALUES (1, 1); INSERT INTO log1 VALUES (1)");
    world.wait_for(&group);
    assert_eq!(target.text("SELECT * FROM child, merged"), "1|1|1");
}

#[test]
fn a_process_stands_by_under_consistency_transaction_or_with_other_rules() {
    let world = world(&logs(2));
    let _capture = world.capture();
    let target = world.target(Engine::Postgres);
    let group = world.sink_file(&target, "CREATETABLES\nCONSISTENCY TRANSACTION");
    let first = world.sink(&group);
    let mut second = world.start(&["sink", &group]);
    second.await_log("one worker keeps all the tables");
    assert_eq!(await_shares(&world, &group, &[&[0, 2]])["most_workers"], 1);
    world.run(&["sink", &group, "--skiptransaction"]).expect(2, &["stop all its processes first"]);
    world.sink_file(&target, "CREATETABLES");
    let mut third = world.start(&["sink", &group]);
    third.await_log("its parameters differ");
    for process in [first, second] {
        process.kill();
        world.source.run("INSERT INTO log0 VALUES (1); INSERT INTO log1 VALUES (1)");
        assert_caught_up(&world, &group, &target);
    }
}

#[test]
fn a_crash_while_tables_change_hands_loses_and_repeats_nothing() {
    let world = world(&logs(4));
    let _capture = world.capture();
    let target = world.target(Engine::MySql);
    let group = world.sink_file(&target, "CREATETABLES");
    let mut sinks = Vec::new();
    under_load(&world, 4, || {
        world.sink(&group).stop();
        let mut giver = world.command(&["sink", &group]);
        let mut giver = strait_test_support::Process::start(giver.env("STRAIT_FAILPOINT", "sink-tables-given"), None);
        giver.await_log("applying stream");
        sinks.push(world.start(&["sink", &group]));
        giver.await_log("crashing at failpoint");
        await_shares(&world, &group, &[&[4]]);
        crash_at("sink-tables-taken", &mut world.command(&["sink", &group]));
    });
    assert_caught_up(&world, &group, &target);
}

#[test]
fn a_parked_table_of_another_worker_waits_and_comes_back() {
    let world = world(&format!("{NOTES} CREATE TABLE more (LIKE notes INCLUDING ALL); INSERT INTO more TABLE notes;"));
    let _capture = world.capture();
    let target = world.target(Engine::Postgres);
    let rules = "CREATETABLES\nINITIALLOAD\nPARALLELISM 2\nREPERROR (DEFAULT, PARK)\nMAP S.*, TARGET T.*;";
    let group = world.sink_with(&target, &format!("SOURCEDB {}\n{rules}", world.source.url));
    let _sink = world.sink(&group);
    let status = await_shares(&world, &group, &[&[1, 1]]);
    let [free, parked] = [0, 1].map(|worker| status["workers"][worker]["tables"][0].as_str().unwrap());
    target.run(&format!("INSERT INTO {parked} VALUES (3, 'in the way')"));
    world.source.run(&format!("INSERT INTO {parked} VALUES (3, 'three')"));
    world.await_status(&group, "\"parked\"");
    world.source.run(&format!("INSERT INTO {free} VALUES (4, 'four')"));
    target.await_true(&format!("SELECT count(*) = 3 FROM {free}"));
    target.run(&format!("DELETE FROM {parked} WHERE id = 3"));
    assert_caught_up(&world, &group, &target);
}

#[test]
fn offsets_that_were_moved_from_outside_draw_the_command_that_would_do_it() {
    let world = kafka_world(&logs(1));
    let _capture = world.capture();
    let target = world.target(Engine::Postgres);
    let group = world.sink_file(&target, "CREATETABLES");
    let sink = world.sink(&group);
    world.source.run("INSERT INTO log0 VALUES (1)");
    world.wait_for(&group);
    sink.stop();
    assert!(!world.sink(&group).stop().all.contains("was moved"));
    world.source.script("INSERT INTO log0 VALUES (2); INSERT INTO log0 VALUES (3);");
    world.wait_for("ext");
    let kafka_group = format!("strait.{group}");
    let topic = format!("{}.public.log0", world.name);
    let reset = ["--reset-offsets", "--group", &kafka_group, "--topic", &topic, "--to-earliest", "--execute"];
    world.source.stack.run(&[&["kafka-tool", "consumer.group.ConsumerGroupCommand"], &reset[..]].concat());
    let sink = world.sink(&group);
    let first: Value = world.run(&["dump", &world.name, "--json"]).stdout.lines().next().unwrap().parse().unwrap();
    assert_has(&sink.log(), &["was moved", &format!("strait sink {group} --atcsn {}", first["csn"])]);
    assert_caught_up(&world, &group, &target);
}
