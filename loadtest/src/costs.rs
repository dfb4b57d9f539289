//! Costs that could grow faster than the job, each at two sizes.

use crate::{quantile, runs};
use std::sync::Arc;
use std::time::Instant;
use strait_test_support::{Engine, Stack, World, assert_same};

type Measure = fn(&Arc<Stack>, u32) -> f64;

fn world_with(stack: &Arc<Stack>, has_kafka: bool, setup: &str) -> World {
    let world = World::new("strait", has_kafka.then_some(stack), stack, Engine::Postgres);
    world.source.script(setup);
    world
}

fn large_value(stack: &Arc<Stack>, megabytes: u32) -> f64 {
    let mut world = world_with(stack, false, "CREATE TABLE files (id int PRIMARY KEY, content text)");
    let secure = format!("{}?sslmode=require", world.source.url);
    let plain = std::mem::replace(&mut world.source.url, secure);
    let capture = world.capture();
    world.source.url = plain;
    let before = capture.cpu_seconds();
    world.source.run(&format!(
        "INSERT INTO files SELECT 1, string_agg(md5(n::text), '') FROM generate_series(1, {megabytes} << 15) n"
    ));
    world.wait_for("ext");
    capture.cpu_seconds() - before
}

fn keyless_updates(stack: &Arc<Stack>, rows: u32) -> f64 {
    let setup = format!(
        "CREATE TABLE events AS SELECT n, md5(n::text) AS note FROM generate_series(1, {rows}) n;
         ALTER TABLE events REPLICA IDENTITY FULL"
    );
    let world = world_with(stack, false, &setup);
    let target = world.target_on(stack, Engine::MySql);
    let _strait = world.replicated(&[&target]);
    world.source.run("UPDATE events SET n = -n");
    let started = Instant::now();
    target.await_true("SELECT max(n) < 0 FROM events");
    let seconds = started.elapsed().as_secs_f64();
    assert_same(&world.source, &target);
    seconds
}

fn compressible_rows(stack: &Arc<Stack>, rows: u32) -> f64 {
    let world = world_with(stack, true, "CREATE TABLE files (id int PRIMARY KEY, content text)");
    let _capture = world.capture();
    world.source.run(&format!("INSERT INTO files SELECT n, repeat('x', 1 << 20) FROM generate_series(1, {rows}) n"));
    world.wait_for("ext");
    let target = world.target_on(stack, Engine::Postgres);
    let sink = world.sink(&world.sink_file(&target, "CREATETABLES"));
    assert_eq!(target.number("SELECT count(*) FROM files WHERE octet_length(content) = 1 << 20"), i64::from(rows));
    sink.peak_megabytes() as f64
}

pub fn run() {
    let stack = Stack::private(&["kafka", "postgres", "mysql"]);
    println!("| Cost | Size | At that size | At ten times |\n|---|---|---|---|");
    let row = |title: &str, (size, of): (u32, &str), (digits, unit): (usize, &str), measure: Measure| {
        let [small, large] = [size, size * 10].map(|size| quantile((0..runs()).map(|_| measure(&stack, size)), 0.5));
        println!("| {title} | {size} {of} | {small:.digits$} {unit} | {large:.digits$} {unit} |");
    };
    row("Capture's CPU for one PostgreSQL value over TLS", (6, "MiB"), (2, "s"), large_value);
    row("Updating every row of a table with no key, into MariaDB", (1000, "rows"), (2, "s"), keyless_updates);
    row("The sink's memory for a backlog of compressible rows of 1 MiB", (100, "rows"), (0, "MB"), compressible_rows);
}
