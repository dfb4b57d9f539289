//! A load and a comparison beside PostgreSQL's own copy, and the other tables' lag during a resync.

use crate::{quantile, runs};
use std::process::Command;
use std::time::{Duration, Instant};
use strait_test_support::{Database, Engine, Process, Stack, World};

const ROWS: u32 = 3_000_000;
const TABLE: &str = "CREATE TABLE accounts (aid int PRIMARY KEY, bid int, abalance int, filler char(84));";
const INDEXES: &str = "CREATE INDEX ON accounts (bid); CREATE INDEX ON accounts (abalance);";
const DIGEST: &str = "SELECT count(*), sum(aid::int8 * bid), sum(length(filler::text)),
    (SELECT count(*) FROM pg_indexes WHERE tablename = 'accounts') FROM accounts";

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

pub fn run() {
    let near = Stack::private(&["kafka", "postgres"]);
    let far = Stack::private(&["postgres"]);
    let world = World::new("strait", Some(&near), &near, Engine::Postgres);
    let source = &world.source;
    source.script(&format!(
        "{TABLE} INSERT INTO accounts SELECT n, n / 100000, hashint4(n), '' FROM generate_series(1, {ROWS}) n;
         {INDEXES} VACUUM ANALYZE; CHECKPOINT;"
    ));
    let _capture = world.capture();
    let digest = source.text(DIGEST);
    let filled = |schema: &str, fill: &dyn Fn(&Database) -> Command| {
        let target = world.target_on(&far, Engine::Postgres);
        target.script(&format!("{schema} CHECKPOINT;"));
        let figures = measure(&mut fill(&target));
        assert_eq!(target.text(DIGEST), digest);
        (figures, target)
    };
    let pipe = |target: &Database, then: &str| {
        let mut pipe = Command::new("sh");
        let script = r#"psql -Xqc 'COPY accounts TO STDOUT' "$0?sslmode=disable" |
            psql -Xqc 'COPY accounts FROM STDIN' -c "$2" "$1?sslmode=disable""#;
        pipe.args(["-c", script, &source.url, &target.url, then]);
        pipe
    };
    let load = |target: &Database| {
        let logins = format!("SOURCEDB {}?sslmode=disable\nTARGETDB {}?sslmode=disable", source.url, target.url);
        let rules = format!("EXTTRAIL {}\nCREATETABLES\nMAP public.*, TARGET public.*;", world.name);
        world.write(&format!("dirprm/r{}.prm", target.name), &format!("REPLICAT r{}\n{logins}\n{rules}", target.name));
        world.command(&["load", &format!("r{}", target.name)])
    };
    let round = |_| {
        let indexed = filled(&format!("{TABLE} {INDEXES}"), &|target| pipe(target, "")).0;
        let indexed_after = filled(TABLE, &|target| pipe(target, INDEXES)).0;
        let (loaded, target) = filled("", &load);
        [indexed, indexed_after, loaded, measure(&mut world.command(&["verify", &format!("r{}", target.name)]))]
    };
    let rounds: Vec<_> = (0..runs()).map(round).collect();
    println!(
        "{ROWS} rows; medians of {} runs\n\n| Contender | Seconds | Least to most | Peak MB |\n|---|---|---|---|",
        runs()
    );
    let titles = ["`COPY TO \\| COPY FROM`", "The same, and then `CREATE INDEX`", "`strait load`", "`strait verify`"];
    for (at, title) in titles.iter().enumerate() {
        let of = |column: usize, share| quantile(rounds.iter().map(|round| round[at][column]), share);
        let memory = if title.contains("strait") { format!("{:.0}", of(1, 0.5)) } else { String::new() };
        println!("| {title} | {:.1} | {:.1} to {:.1} | {memory} |", of(0, 0.5), of(0, 0.0), of(0, 1.0));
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
