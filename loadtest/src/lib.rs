//! Benchmarks and the fault suite, for the program that `STRAIT_TEST_PROGRAM` names. `loadtest/run` builds it and runs them.

pub mod costs;
pub mod cutover;
pub mod fanout;
pub mod faults;
pub mod load;
pub mod many_tables;
pub mod race;
pub mod scale;

use std::sync::Arc;
use strait_test_support::{Engine, Stack, World};

/// A source with pgbench's tables, and a second stack for the targets, so that their writes are not in its log.
fn pgbench_world(scale: u32) -> (World, Arc<Stack>) {
    let near = Stack::private(&["kafka", "postgres"]);
    let far = Stack::private(&["postgres", "mysql"]);
    let world = World::new("strait", Some(&near), &near, Engine::Postgres);
    world.source.pgbench(&["-i", "-q", "-s", &scale.to_string()]).finish().expect_status(0);
    world.source.run("ALTER TABLE pgbench_history REPLICA IDENTITY FULL");
    (world, far)
}

/// How many runs make a median.
fn runs() -> u32 {
    std::env::var("STRAIT_TEST_RUNS").map_or(5, |runs| runs.parse().unwrap())
}

/// The value that this share of the values does not exceed.
fn quantile(values: impl Iterator<Item = f64>, share: f64) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[((values.len() - 1) as f64 * share).round() as usize]
}
