//! For how long a cut-over keeps the application stopped, at two sizes.

use crate::quantile;
use std::time::Instant;
use strait_test_support::{Engine, Process, Stack, World};

const RUNS: usize = 3;
const SCHEMA: &str = "
    CREATE TABLE customers (id serial PRIMARY KEY, name text NOT NULL);
    CREATE TABLE orders (id bigserial PRIMARY KEY, customer int NOT NULL, total numeric(8, 2) CHECK (total >= 0));
    INSERT INTO customers (name) SELECT 'c' || n FROM generate_series(1, 1000) n";
const AFTER_ROWS: &str = "
    ALTER TABLE orders ADD FOREIGN KEY (customer) REFERENCES customers;
    CREATE INDEX largest_first ON orders (total DESC);
    CREATE VIEW totals AS SELECT customer, sum(total) FROM orders GROUP BY 1;
    CREATE MATERIALIZED VIEW takings AS SELECT sum(total) FROM orders";

/// The seconds that `--prepare` takes, that the application is stopped, and that the cut-over takes in all.
fn measure(rows: u32) -> [f64; 3] {
    let [near, far] = [(); 2].map(|()| Stack::private(&["postgres"]));
    let world = World::new("strait", None, &near, Engine::Postgres);
    let fill =
        format!("INSERT INTO orders (customer, total) SELECT n % 1000 + 1, n % 997 FROM generate_series(1, {rows}) n");
    world.source.script(&format!("{SCHEMA}; {fill}; {AFTER_ROWS};"));
    let target = world.target_on(&far, Engine::Postgres);
    let _strait = world.replicated(&[&target]);
    let start = |flag: &str| {
        let mut command = world.command(&["cutover", &world.name, "--yes", flag]);
        (Instant::now(), Process::start(command.env("PATH", std::env::var_os("PATH").unwrap()), None))
    };
    let (started, preparing) = start("--prepare");
    preparing.finish().expect_status(0);
    let prepared = started.elapsed();
    world.source.run("INSERT INTO orders (customer, total) SELECT 1, 1 FROM generate_series(1, 1000)");
    let (started, mut cutover) = start("--reverse");
    cutover.await_log("Start the application");
    let stopped = started.elapsed();
    cutover.finish().expect(0, &["whole schema"]);
    let whole = started.elapsed();
    assert_eq!(target.number("INSERT INTO orders (customer) VALUES (1) RETURNING id"), i64::from(rows) + 1001);
    [prepared, stopped, whole].map(|time| time.as_secs_f64())
}

pub fn run() {
    println!("| Rows | `--prepare` | The application is stopped | The whole cut-over |\n|---|---|---|---|");
    let runs = std::env::var("STRAIT_TEST_RUNS").map_or(RUNS, |runs| runs.parse().unwrap());
    for rows in [500_000, 5_000_000] {
        let results: Vec<_> = (0..runs).map(|_| measure(rows)).collect();
        let cells = [0, 1, 2].map(|at| format!("{:.1} s", quantile(results.iter().map(|result| result[at]), 0.5)));
        println!("| {rows} | {} |", cells.join(" | "));
    }
}
