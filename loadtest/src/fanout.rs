//! The time from a commit on the source until one target shows it, while a second target runs, hangs or is down.

use crate::{pgbench_world, quantile};
use std::time::{Duration, Instant};
use strait_test_support::Engine;

const RATE: &str = "500";
const PROBES: u32 = 300;

pub fn run() {
    let (world, far) = pgbench_world(1);
    world.source.run("CREATE TABLE probes (id int PRIMARY KEY)");
    let _capture = world.capture();
    let targets = [Engine::Postgres, Engine::MySql].map(|engine| world.target_on(&far, engine));
    let sinks = targets.each_ref().map(|target| world.sink(&world.loading_sink_file(target)));
    let _traffic = world.source.pgbench(&["-n", "-c", "2", "-R", RATE, "-T", "3600"]);
    let mut source = world.source.session();
    let mut target = targets[0].session();
    let mut id = 0;
    let mut measure = |title: &str| {
        let mut probe = |_| {
            id += 1;
            source.run(&format!("INSERT INTO probes VALUES ({id})"));
            let committed = Instant::now();
            while target.run(&format!("SELECT 1 FROM probes WHERE id = {id}")).is_empty() {
                std::thread::sleep(Duration::from_millis(2));
            }
            committed.elapsed().as_secs_f64() * 1000.0
        };
        let times: Vec<_> = (0..PROBES).map(&mut probe).collect();
        let [median, worst] = [0.5, 0.99].map(|share| quantile(times.iter().copied(), share));
        println!("| {title} | {median:.0} | {worst:.0} |");
    };
    println!("Commit to visible in PostgreSQL, under {RATE} pgbench transactions a second; {PROBES} probes each\n");
    println!("| The second target | Median ms | p99 ms |\n|---|---|---|");
    measure("is being applied to");
    sinks[1].freeze(true);
    measure("has a frozen sink");
    far.stop("crash", "mysql");
    sinks[1].freeze(false);
    measure("is down, and its sink is retrying");
}
