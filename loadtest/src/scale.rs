//! What more sinks and more tables do, and how long a takeover takes.

use crate::quantile;
use std::time::{Duration, Instant};
use strait_test_support::{Database, Engine, Process, Proxy, Stack, World, assert_same, assert_same_table, eventually};

const ROUND_TRIP: Duration = Duration::from_millis(50);
const BACKLOG_ROUNDS: u32 = 4000;
const BUSY: [u32; 4] = [0, 1, 2, 3];

fn world_with(tables: usize) -> World {
    let near = Stack::private(&["kafka", "postgres"]);
    let world = World::new("strait", Some(&near), &near, Engine::Postgres);
    world.source.script(
        &(0..tables).map(|n| format!("CREATE TABLE t{n} (id int PRIMARY KEY, body text);")).collect::<String>(),
    );
    world
}

/// Seconds from a commit on the source until the target shows it.
fn probe(world: &World, target: &Database, table: usize, id: usize) -> f64 {
    let mut from = world.source.session();
    let mut to = target.session();
    from.run(&format!("INSERT INTO t{table} VALUES ({id})"));
    let written = Instant::now();
    while to.run(&format!("SELECT 1 FROM t{table} WHERE id = {id}")).is_empty() {
        assert!(written.elapsed().as_secs() < 120, "the change did not arrive");
        std::thread::sleep(Duration::from_millis(1));
    }
    written.elapsed().as_secs_f64()
}

/// Four busy tables among forty quiet ones. They are neighbours, so that dealing by number would leave them together.
pub fn run_sinks() {
    let world = world_with(44);
    let far = Stack::private(&["postgres"]);
    let mut capture = world.capture();
    let mut written = 0;
    let mut write = |rounds: u32| {
        let insert = |n| format!("INSERT INTO t{n} SELECT {written} + n * 25 + m, 'x' FROM generate_series(1, 25) m;");
        let inserts: String = BUSY.map(insert).concat();
        world.source.run(&format!("DO $$ BEGIN FOR n IN 0..{} LOOP {inserts} COMMIT; END LOOP; END $$", rounds - 1));
        written += rounds * 25;
        written
    };
    println!("| Workers | Seconds | Changes a second |\n|---|---|---|");
    for count in [1, 4] {
        let target = world.target_on(&far, Engine::Postgres);
        let proxy = Proxy::before(&target, Duration::ZERO);
        let group = format!("r{count}");
        let file = format!("REPLICAT {group}\nTARGETDB {}\nEXTTRAIL {}\nCREATETABLES", proxy.url, world.name);
        world.write(&format!("dirprm/{group}.prm"), &format!("{file}\nGETTRUNCATES\nMAP public.*, TARGET public.*;"));
        let sinks: Vec<_> = (0..count).map(|_| world.start(&["sink", &group])).collect();
        write(BACKLOG_ROUNDS / 10);
        world.wait_for(&group);
        target.await_true(&format!(
            "SELECT count(DISTINCT owner) = {count} FROM strait_checkpoints WHERE inserts > 0 AND owner <> '-'"
        ));
        world.wait_for(&group);
        proxy.set_round_trip(ROUND_TRIP);
        // The sinks wait at their checkpoints while the backlog is made.
        let mut blocker = target.session();
        blocker.run("BEGIN; LOCK strait_checkpoints IN EXCLUSIVE MODE");
        let last = write(BACKLOG_ROUNDS);
        world.wait_for("ext");
        let started = Instant::now();
        blocker.run("COMMIT");
        BUSY.iter().for_each(|n| target.await_true(&format!("SELECT true FROM t{n} WHERE id = {last}")));
        let seconds = started.elapsed().as_secs_f64();
        println!("| {count} | {seconds:.1} | {:.0} |", f64::from(BACKLOG_ROUNDS * 25 * 4) / seconds);
        assert_same(&world.source, &target);
        drop(sinks);
    }
    assert!(capture.is_running());
}

pub fn run_tables() {
    println!("| Tables | Seconds to the first change | Median ms | p95 ms |\n|---|---|---|---|");
    for count in [10, 1000] {
        let world = world_with(count);
        let far = Stack::private(&["postgres"]);
        let target = world.target_on(&far, Engine::Postgres);
        let started = Instant::now();
        let _strait = world.replicated(&[&target]);
        let seconds = started.elapsed().as_secs_f64();
        world.source.run(&(0..count).map(|n| format!("INSERT INTO t{n} VALUES (-1);")).collect::<String>());
        world.wait();
        let lags: Vec<_> = (0..200).map(|id| probe(&world, &target, id * 7 % count, id) * 1000.0).collect();
        let of = |share| quantile(lags.iter().copied(), share);
        println!("| {count} | {seconds:.0} | {:.0} | {:.0} |", of(0.5), of(0.95));
        (0..count).step_by(count / 10).for_each(|n| assert_same_table(&world.source, &target, &format!("t{n}")));
    }
}

pub fn run_failover() {
    let world = world_with(1);
    let far = Stack::private(&["postgres"]);
    let target = world.target_on(&far, Engine::Postgres);
    let group = world.sink_file(&target, "CREATETABLES");
    let commands = [["capture", "ext"], ["sink", &group]];
    let mut leaders = [world.capture(), world.sink(&group)];
    let cases = [
        ("A capture is killed", 0, false),
        ("A capture is frozen", 0, true),
        ("A sink is killed", 1, false),
        ("A sink is frozen in a transaction", 1, true),
    ];
    println!("| Fault | Longest of three waits, s |\n|---|---|");
    for (case, (title, at, freezes)) in cases.into_iter().enumerate() {
        let mut waits = Vec::new();
        for id in (0..3).map(|run| case * 10 + run * 2) {
            let mut standby = world.start(&commands[at]);
            standby.await_log("standing by");
            let (old, mut blocker): (Process, _) = (std::mem::replace(&mut leaders[at], standby), target.session());
            if freezes && at == 1 {
                blocker.run("BEGIN; LOCK t0");
                world.source.run(&format!("INSERT INTO t0 VALUES ({id} + 1)"));
                eventually("the sink is blocked", || {
                    target.number("SELECT count(*) FROM pg_locks WHERE NOT granted") > 0
                });
            }
            old.freeze(true);
            blocker.run("COMMIT");
            let frozen = Some(old).filter(|_| freezes);
            waits.push(probe(&world, &target, 0, id));
            frozen.into_iter().for_each(|mut old| {
                old.freeze(false);
                old.await_log("standing by");
            });
        }
        println!("| {title} | {:.1} |", quantile(waits.into_iter(), 1.0));
    }
    assert_same(&world.source, &target);
}
