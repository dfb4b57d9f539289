//! A load and a comparison beside PostgreSQL's own copy, and the other tables' lag during a resync.

use crate::quantile;
use std::process::Command;
use std::time::{Duration, Instant};
use strait_test_support::{Database, Engine, Process, Stack, World};

const RUNS: usize = 3;
const TABLE: &str = "CREATE TABLE accounts (aid int PRIMARY KEY, bid int, abalance int, filler char(84))";
const DIGEST: &str = "SELECT count(*), sum(aid::int8 * bid), sum(length(filler::text)) FROM accounts";

/// Seconds, and peak megabytes. A process that has ended shows no memory, so that is read as it goes.
fn measure(command: &mut Command) -> [f64; 2] {
    let started = Instant::now();
    let mut process = Process::start(command, None);
    let mut megabytes = 0;
    while process.is_running() {
        megabytes = process.try_peak_megabytes().unwrap_or(megabytes);
        std::thread::sleep(Duration::from_millis(20));
    }
    let seconds = started.elapsed().as_secs_f64();
    process.finish().expect_status(0);
    [seconds, megabytes as f64]
}

fn side_by_side(rows: u32) {
    let near = Stack::private(&["kafka", "postgres"]);
    let far = Stack::private(&["postgres"]);
    let world = World::new("strait", Some(&near), &near, Engine::Postgres);
    world.source.script(&format!(
        "{TABLE}; INSERT INTO accounts SELECT n, n / 100000, 0, '' FROM generate_series(1, {rows}) n; VACUUM ANALYZE; CHECKPOINT;"
    ));
    let _capture = world.capture();
    let mut results = [const { Vec::new() }; 3];
    let fresh = || {
        let target = world.target_on(&far, Engine::Postgres);
        target.script(&format!("{TABLE}; CHECKPOINT;"));
        target
    };
    for _ in 0..RUNS {
        let target = fresh();
        let mut pipe = Command::new("sh");
        let script = r#"psql -Xqc 'COPY accounts TO STDOUT' "$0?sslmode=disable" | psql -Xqc 'COPY accounts FROM STDIN' "$1?sslmode=disable""#;
        results[0].push(measure(pipe.args(["-c", script, &world.source.url, &target.url])));
        assert_eq!(target.text(DIGEST), world.source.text(DIGEST));
        drop(target);
        let target = fresh();
        let group = format!("r{}", target.name);
        let from = &world.source.url;
        let to = &target.url;
        let logins = format!("SOURCEDB {from}?sslmode=disable\nTARGETDB {to}?sslmode=disable");
        let text = format!("REPLICAT {group}\n{logins}\nEXTTRAIL {}\nMAP public.*, TARGET public.*;", world.name);
        world.write(&format!("dirprm/{group}.prm"), &text);
        results[1].push(measure(&mut world.command(&["load", &group])));
        assert_eq!(target.text(DIGEST), world.source.text(DIGEST));
        target.script("CHECKPOINT");
        results[2].push(measure(&mut world.command(&["verify", &group])));
    }
    for (title, results) in ["`COPY TO \\| COPY FROM`", "`strait load`", "`strait verify`"].iter().zip(results) {
        let of = |column: usize, share| quantile(results.iter().map(|result| result[column]), share);
        let memory = if title.contains("strait") { format!("{:.0}", of(1, 0.5)) } else { String::new() };
        println!("| {title} | {rows} | {:.1} | {:.1} to {:.1} | {memory} |", of(0, 0.5), of(0, 0.0), of(0, 1.0));
    }
}

/// Writes to a table of its own, one row at a time, and times each until the target has it.
fn resync(title: &str, world: &World, target: &Database, table: &str, start_traffic: impl Fn() -> Process) {
    world.source.run("CREATE TABLE probe (n int PRIMARY KEY)");
    let _strait = world.replicated(&[target]);
    let _traffic = start_traffic();
    let mut from = world.source.session();
    let mut to = target.session();
    let mut lags = Vec::new();
    let started = Instant::now();
    let mut load = world.start(&["load", &world.name, table]);
    while load.is_running() {
        from.run(&format!("INSERT INTO probe VALUES ({})", lags.len()));
        let written = Instant::now();
        while to.run(&format!("SELECT 1 FROM probe WHERE n = {}", lags.len())).is_empty() {
            std::thread::sleep(Duration::from_millis(10));
        }
        lags.push(written.elapsed().as_secs_f64());
    }
    load.finish().expect_status(0);
    let seconds = started.elapsed().as_secs_f64();
    let of = |share| quantile(lags.iter().copied(), share);
    println!("| {title} | {seconds:.1} | {:.2} | {:.2} |", of(0.5), of(1.0));
    world.run(&["verify", &world.name]).expect_status(0);
}

pub fn run() {
    println!(
        "Medians of {RUNS} runs\n\n| Contender | Rows | Seconds | Least to most | Peak MB |\n|---|---|---|---|---|"
    );
    [500_000, 5_000_000].into_iter().for_each(side_by_side);
}

pub fn run_resync() {
    println!("| Resync of a million rows | Seconds | Median lag of the others, s | Longest |\n|---|---|---|---|");
    let (world, far) = crate::pgbench_world(10);
    let traffic = || world.source.pgbench(&["-n", "-c", "4", "-R", "300", "-T", "3600"]);
    resync(
        "pgbench, PostgreSQL to PostgreSQL",
        &world,
        &world.target_on(&far, Engine::Postgres),
        "pgbench_accounts",
        traffic,
    );
    drop(world);

    let near = Stack::private(&["kafka", "mysql"]);
    let world = World::new("strait", Some(&near), &near, Engine::MySql);
    let size = ["--tables=2", "--table-size=100000"];
    world.source.sysbench(&[&size[..], &["prepare"]].concat()).finish().expect_status(0);
    world
        .source
        .run("INSERT INTO sbtest1 SELECT seq, seq, repeat('c', 119), repeat('p', 59) FROM seq_100001_to_1000000");
    let traffic = || world.source.sysbench(&[&size[..], &["--threads=4", "--rate=300", "--time=3600", "run"]].concat());
    resync("sysbench, MariaDB to MariaDB", &world, &world.target_on(&far, Engine::MySql), "sbtest1", traffic);
}
