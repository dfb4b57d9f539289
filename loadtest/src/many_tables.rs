//! Whether the costs that depend on the number of tables grow in proportion to it.

use std::time::{Duration, Instant};
use strait_test_support::{Engine, Process, Stack, World, assert_same_table};

const IDLE: Duration = Duration::from_secs(15);
/// So many tables are made in one transaction, which keeps a lock on each.
const MADE_TOGETHER: usize = 500;

fn seconds(work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64()
}

/// A server that lets one transaction alter every table.
fn server(with: &[&str]) -> std::sync::Arc<Stack> {
    let stack = Stack::private(&[with, &["postgres"]].concat());
    stack.run(&["psql", "-c", "ALTER SYSTEM SET max_locks_per_transaction = 1024"]);
    stack.restart("down", "postgres");
    stack
}

fn measure(store: &str, count: usize) {
    let has_kafka = store == "kafka";
    let near = server(if has_kafka { &["kafka"] } else { &[] });
    let world = World::new("strait", has_kafka.then_some(&near), &near, Engine::Postgres);
    let tables: Vec<_> = (0..count).map(|number| format!("t{number}")).collect();
    let for_each = |tables: &[String], sql: &str| tables.iter().map(|name| sql.replace('?', name)).collect::<String>();
    for some in tables.chunks(MADE_TOGETHER) {
        world.source.run(&for_each(some, "CREATE TABLE ? (id int PRIMARY KEY, n int); INSERT INTO ? VALUES (1, 1);"));
    }
    let target = world.target_on(&server(&[]), Engine::Postgres);
    let wait = || drop(world.start(&["wait", &world.name, "--timeout", "3600"]).await_end().expect_status(0));
    let mut strait: Process = world.replicate(&[&target]);
    let start = seconds(|| {
        strait.await_log("capturing");
        wait();
    });
    world.source.run(&for_each(&tables, "ALTER TABLE ? ADD note int; UPDATE ? SET note = 2;"));
    let migration = seconds(wait);
    let status = seconds(|| drop(world.run(&["status"]).expect_status(0)));
    let before = strait.cpu_seconds();
    std::thread::sleep(IDLE);
    let idle = (strait.cpu_seconds() - before) / IDLE.as_secs_f64() * 100.0;
    let memory = strait.peak_megabytes();
    println!("| {store} | {count} | {start:.1} s | {migration:.1} s | {status:.2} s | {idle:.1}% | {memory} MB |");
    tables.iter().step_by(count / 10).for_each(|table| assert_same_table(&world.source, &target, table));
}

/// `STRAIT_TEST_TABLES` and `STRAIT_TEST_STORE` choose other numbers of tables, and one store.
pub fn run() {
    let chosen = |name, usual: &str| std::env::var(name).unwrap_or_else(|_| usual.into());
    println!("| Store | Tables | First start | Migration | `status` | Idle, of one core | Memory |");
    println!("|---|---|---|---|---|---|---|");
    for store in chosen("STRAIT_TEST_STORE", "local,kafka").split(',') {
        chosen("STRAIT_TEST_TABLES", "200,2000").split(',').for_each(|count| measure(store, count.parse().unwrap()));
    }
}
