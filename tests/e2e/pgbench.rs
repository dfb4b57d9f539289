//! The main job: pgbench on the source, faults on every side, and a reader of the target that must never see money
//! appear or vanish.

use crate::{Done, ENGINES, assert_caught_up, world, world_on};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use strait_test_support::{Database, Engine, Process, Session, Stack, World, eventually};

const SUMS: &str = "SELECT (SELECT sum(abalance) FROM pgbench_accounts), (SELECT sum(tbalance) FROM pgbench_tellers),
    (SELECT sum(bbalance) FROM pgbench_branches), (SELECT coalesce(sum(delta), 0) FROM pgbench_history)";

fn start_traffic(source: &Database) -> Process {
    source.pgbench(&["-n", "-c", "3", "-R", "80", "-T", "3600"])
}

fn history(database: &Database) -> i64 {
    database.number("SELECT count(*) FROM pgbench_history")
}

/// Returns once the target has taken changes that the source makes from now on.
fn await_flow(world: &World, target: &Database) {
    target.await_true(&format!("SELECT count(*) > {} FROM pgbench_history", history(&world.source) + 50));
}

fn stop_traffic(traffic: Process, source: &Database) {
    drop(traffic);
    source.await_true(
        "SELECT count(*) = 0 FROM pg_stat_activity WHERE application_name = 'pgbench' AND datname = current_database()",
    );
}

/// Reads the four sums of each target over and over while `work` runs.
fn while_checking_sums(targets: &[&Database], work: impl FnOnce()) {
    let is_done = &AtomicBool::new(false);
    std::thread::scope(|scope| {
        for target in targets {
            scope.spawn(move || {
                let mut states = std::collections::HashSet::new();
                while !is_done.load(Ordering::Relaxed) {
                    eventually("the target is up", || {
                        is_done.load(Ordering::Relaxed) || Session::open(&target.url).is_ok()
                    });
                    let Ok(mut session) = Session::open(&target.url) else { continue };
                    while let (false, Ok(rows)) = (is_done.load(Ordering::Relaxed), session.try_rows(SUMS)) {
                        assert!(rows[0].iter().all(|sum| *sum == rows[0][0]), "the target showed the sums {rows:?}");
                        states.insert(rows[0][0].clone());
                        // Paces the reader, which would otherwise take a whole core.
                        std::thread::sleep(std::time::Duration::from_millis(250));
                    }
                }
                eprintln!("{:?}: the sums were equal in {} different states", target.engine, states.len());
                assert!(states.len() > 5, "the reader saw only {} states", states.len());
            });
        }
        let _done = Done(is_done);
        work();
    });
}

/// A world on the chosen store, and the servers that are its own.
fn world_to_crash() -> (World, Arc<Stack>) {
    let has_kafka = Stack::chosen_kafka().is_some();
    let near = Stack::private(if has_kafka { &["kafka", "postgres"] } else { &["postgres"] });
    (world_on(has_kafka.then_some(&near), &near, ""), near)
}

fn survives_every_crash(engine: Engine) {
    let server = if engine == Engine::Postgres { "postgres" } else { "mysql" };
    let (world, near) = world_to_crash();
    let far = Stack::private(&[server]);
    world.source.pgbench(&["-i", "-q"]).finish().expect_status(0);
    let target = world.target_on(&far, engine);
    world.source.run("ALTER TABLE pgbench_history REPLICA IDENTITY FULL");
    let mut traffic = start_traffic(&world.source);

    for moment in ["creating replication slot", "taking a snapshot", "loaded public.pgbench_accounts"] {
        let mut strait = world.replicate(&[&target]);
        strait.await_log(moment);
        strait.kill();
    }
    let mut strait = world.replicated(&[&target]);
    while_checking_sums(&[&target], || {
        for _ in 0..6 {
            await_flow(&world, &target);
            strait.kill();
            strait = world.replicate(&[&target]);
        }
        for how in ["crash", "down"] {
            let broker = world.has_kafka().then_some((&near, "kafka"));
            for (stack, server) in broker.into_iter().chain([(&far, server), (&near, "postgres")]) {
                await_flow(&world, &target);
                stack.restart(how, server);
            }
            drop(std::mem::replace(&mut traffic, start_traffic(&world.source)));
        }
        await_flow(&world, &target);
        stop_traffic(traffic, &world.source);
        assert_caught_up(&world, &world.name, &target);
        eprintln!("{}", strait.stop().all);
    });
}

#[test]
fn replicate_into_postgres_survives_every_crash() {
    survives_every_crash(Engine::Postgres);
}

#[test]
fn replicate_into_mysql_survives_every_crash() {
    survives_every_crash(Engine::MySql);
}

#[test]
fn separate_processes_feed_two_targets_and_one_does_not_hold_up_the_other() {
    let (world, near) = world_to_crash();
    let far = Stack::private(&["postgres", "mysql"]);
    world.source.pgbench(&["-i", "-q"]).finish().expect_status(0);
    world.source.run("ALTER TABLE pgbench_history REPLICA IDENTITY FULL");
    let mut traffic = start_traffic(&world.source);
    let targets = ENGINES.map(|engine| world.target_on(&far, engine));
    let groups = targets.each_ref().map(|target| world.loading_sink_file(target));
    let mut sinks = groups.each_ref().map(|group| world.start(&["sink", group]));
    sinks[0].await_log("waiting for a capture");
    let mut capture = world.capture();
    groups.iter().for_each(|group| world.wait_for(group));

    while_checking_sums(&targets.each_ref(), || {
        for round in 0..4 {
            await_flow(&world, &targets[round % 2]);
            capture.kill();
            capture = world.start(&["capture", "ext"]);
            await_flow(&world, &targets[round % 2]);
            std::mem::replace(&mut sinks[round % 2], world.start(&["sink", &groups[round % 2]])).kill();
        }
        if world.has_kafka() {
            near.restart("crash", "kafka");
        }
        near.restart("crash", "postgres");
        drop(std::mem::replace(&mut traffic, start_traffic(&world.source)));
        for (stopped, server) in ["postgres", "mysql"].into_iter().enumerate() {
            far.stop("crash", server);
            world.await_status(&groups[stopped], "retrying");
            (0..3).for_each(|_| await_flow(&world, &targets[1 - stopped]));
            far.run(&["up", server]);
        }
        stop_traffic(traffic, &world.source);
        groups.iter().zip(&targets).for_each(|(group, target)| assert_caught_up(&world, group, target));
    });
}

#[test]
fn a_load_blocks_no_writes_and_its_tables_come_level_across_snapshots() {
    let world = world("");
    world.source.pgbench(&["-i", "-q"]).finish().expect_status(0);
    world.source.run("ALTER TABLE pgbench_history REPLICA IDENTITY FULL");
    let target = world.target(Engine::Postgres);
    let traffic = start_traffic(&world.source);
    // Each start loads one table and dies, so no two are of the same moment.
    for _ in 0..3 {
        let mut command = world.replicate_command(&[&target]);
        crate::crash_at("load-after-commit", command.args(["--load-parallelism", "1"]));
    }
    let mut blocker = target.session();
    let last =
        target.text("SELECT target_table FROM strait_checkpoints WHERE loaded_csn IS NULL AND source_table <> 0");
    blocker.run(&format!("BEGIN; LOCK TABLE {last} IN SHARE MODE"));
    let _strait = world.replicate(&[&target]);
    world.await_status(&format!("{}_in", world.name), &format!("loading {last}"));
    world.source.await_true(&format!("SELECT count(*) > {} FROM pgbench_history", history(&world.source) + 200));
    blocker.run("COMMIT");
    world.wait();
    assert_eq!(target.number("SELECT count(DISTINCT loaded_csn) FROM strait_checkpoints"), 4);
    while_checking_sums(&[&target], || (0..12).for_each(|_| await_flow(&world, &target)));
    stop_traffic(traffic, &world.source);
    assert_caught_up(&world, &world.name, &target);
}
