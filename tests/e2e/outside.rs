//! The stream through other people's tools.

use crate::{NOTES, assert_caught_up, following, kafka_world};
use serde_json::{Value, json};
use std::process::Command;
use strait_test_support::{Engine, Process, Stack, World, eventually, root, tool};

const SAMPLES: &str =
    "CREATE TABLE samples (id bigint PRIMARY KEY, \"net$sum\" numeric(30, 2), day date, at timestamptz, wall timestamp,
        clock time, ok boolean, ratio float8, token uuid, body text);
    ALTER TABLE samples ALTER body SET STORAGE EXTERNAL;";

fn consume(world: &World, registry: &str, topic: &str) -> Vec<Value> {
    let mut python = Command::new(tool("python/bin/python"));
    python.arg(root().join("tests/outside/consume.py")).args([
        &world.kafka().0,
        registry,
        &format!("{}.{topic}", world.name),
    ]);
    Process::start(&mut python, None)
        .finish()
        .expect_status(0)
        .stdout
        .lines()
        .map(|line| line.parse().unwrap())
        .collect()
}

fn assert_python_reads(world: &World, registry: &str) {
    world.source.script(
        "INSERT INTO samples VALUES (1, -1234567890123456789012345678.05, '2024-02-29', '2024-01-02 03:04:05.000006+01',
           '1960-01-01 00:00:01', '23:00', true, 0.1, '00000000-0000-0000-0000-00000000000a', repeat('é', 3000));
         UPDATE samples SET day = 'infinity', \"net$sum\" = 'NaN', ok = NULL; DELETE FROM samples;",
    );
    world.wait();
    let [insert, update, delete] = &consume(world, registry, "public.samples")[..] else { panic!("not three records") };
    let row = json!({
        "id": 1, "net_x24_sum": "-1234567890123456789012345678.05", "day": "2024-02-29", "at": "2024-01-02 02:04:05.000006+00:00",
        "wall": "1960-01-01 00:00:01", "clock": "23:00:00", "ok": true, "ratio": 0.1,
        "token": "00000000-0000-0000-0000-00000000000a", "body": "é".repeat(3000),
    });
    assert_eq!((&insert["value"]["op"], &insert["value"]["after"]), (&json!("c"), &row));
    assert_eq!(insert["key"], json!({"csn": insert["value"]["source"]["csn"], "seq": 1}));
    assert!(insert["key"]["csn"].as_i64() < update["key"]["csn"].as_i64());
    assert_eq!(update["value"]["after_absent"], json!(["body"]));
    assert_eq!(update["value"]["after_special"], json!({"net_x24_sum": "NaN", "day": "infinity"}));
    assert_eq!((&delete["value"]["op"], &delete["value"]["before"]["id"]), (&json!("d"), &json!(1)));
    let commits = consume(world, registry, "_commits");
    assert_eq!(commits.iter().filter_map(|record| record["value"]["tables"][0]["count"].as_i64()).sum::<i64>(), 3);

    world.source.script(
        "ALTER TABLE samples DROP body, ADD n int NOT NULL DEFAULT 1; INSERT INTO samples (id) VALUES (2);
         ALTER TABLE samples ALTER n TYPE text; ALTER TABLE samples RENAME TO renamed; INSERT INTO renamed (id) VALUES (3);",
    );
    world.wait();
    let rows = consume(world, registry, "public.samples");
    assert_eq!(json!([rows[3]["value"]["after"]["n"], rows[4]["value"]["after"]["n"]]), json!([1, "1"]));
    let commits = consume(world, registry, "_commits");
    assert_eq!(commits.iter().map(|record| record["value"]["ddl"].as_array().unwrap().len()).sum::<usize>(), 3);
}

/// The address in a log line that has one after `lead`.
pub fn address_in_log(process: &mut Process, lead: &str) -> String {
    process.await_log(lead);
    let log = process.log();
    log.split(lead).nth(1).unwrap().split_whitespace().next().unwrap().to_owned()
}

#[test]
fn confluents_python_client_reads_through_the_built_in_registry() {
    let world = kafka_world(SAMPLES);
    let (_target, _strait) = following(&world, Engine::Postgres);
    let mut registry = world.start(&["registry", "--listen", "127.0.0.1:0"]);
    assert_python_reads(&world, &address_in_log(&mut registry, "the registry is at "));
    registry.stop();
}

#[test]
fn a_stream_runs_through_apicurio() {
    let mut java = Command::new("java");
    java.args([
        "-Xmx400m",
        "-XX:TieredStopAtLevel=1",
        "-Dquarkus.http.host=127.0.0.1",
        "-Dquarkus.http.port=0",
        "-jar",
    ]);
    let mut apicurio = Process::start(java.arg(tool("apicurio/registry.jar")), None);
    let registry = address_in_log(&mut apicurio, "Listening on: ") + "/apis/ccompat/v6";
    let world = kafka_world(&format!("{SAMPLES}{NOTES}"));
    world.write("GLOBALS", &format!("REGISTRY {registry}"));
    let (target, _strait) = following(&world, Engine::Postgres);
    assert_python_reads(&world, &registry);
    target.run("ALTER TABLE notes ADD stars int");
    world.source.script(
        "INSERT INTO notes VALUES (3, 'first schema'); ALTER TABLE notes ADD stars int; UPDATE notes SET stars = id;",
    );
    assert_caught_up(&world, &world.name, &target);
}

#[test]
fn kafkas_own_tool_shows_a_sinks_lag() {
    let world = kafka_world(NOTES);
    let _capture = world.capture();
    let target = world.target(Engine::Postgres);
    let group = world.loading_sink_file(&target);
    let lag = || {
        let arguments =
            ["kafka-tool", "consumer.group.ConsumerGroupCommand", "--describe", "--group", &format!("strait.{group}")];
        let report = Stack::shared().run(&arguments);
        report.lines().find(|line| line.contains("public.notes"))?.split_whitespace().nth(5)?.parse::<i64>().ok()
    };
    let sink = world.start(&["sink", &group]);
    world.wait_for(&group);
    world.source.run("INSERT INTO notes VALUES (3, 'three')");
    world.wait_for(&group);
    eventually("it shows no lag", || lag() == Some(0));
    sink.stop();
    world.source.run("INSERT INTO notes SELECT generate_series(100, 599)");
    world.wait_for("ext");
    // Each batch's transaction marker takes an offset too.
    assert!(matches!(lag(), Some(501..=510)), "{:?}", lag());
    let _sink = world.start(&["sink", &group]);
    eventually("it shows no lag again", || lag() == Some(0));
}

/// What the example consumer prints of the world's stream.
fn regrouped(world: &World) -> Vec<Value> {
    let mut registry = world.start(&["registry", "--listen", "127.0.0.1:0"]);
    let address = address_in_log(&mut registry, "the registry is at ");
    let mut python = Command::new(tool("python/bin/python"));
    python.arg(root().join("tests/outside/regroup.py")).args([&world.kafka().0, &address, &world.name]);
    Process::start(&mut python, None)
        .finish()
        .expect_status(0)
        .stdout
        .lines()
        .map(|line| line.parse().unwrap())
        .collect()
}

#[test]
fn a_consumer_learns_of_rows_that_changed_unlogged_and_gets_them_again() {
    let world = kafka_world("CREATE TABLE sums (id int PRIMARY KEY, n int); INSERT INTO sums VALUES (1, 1), (2, 2)");
    let capture = world.capture_with("DDL\nINITIALLOAD\nTABLE S.*;");
    world.source.script("ALTER TABLE sums ALTER n TYPE int USING n * 100");
    world.run(&["load", "ext"]).expect(0, &["published the rows of 1 table"]);
    capture.stop();
    // Nobody publishes them by itself now.
    let _capture = world.capture_with("DDL\nTABLE S.*;");
    world.source.script("ALTER TABLE sums ALTER n TYPE int USING n + 1; DELETE FROM sums WHERE id = 2");
    world.wait_for("ext");
    world.run(&["load", "ext", "sums"]).expect_status(0);
    world.source.run("INSERT INTO sums VALUES (3, 3)");
    world.wait_for("ext");
    let mut story = String::new();
    for line in regrouped(&world) {
        story.extend(line["reload"].as_str().map(|stage| format!("{stage} ")));
        for change in line["changes"].as_array().into_iter().flatten().filter(|change| change["op"] != "ddl") {
            story += &format!("{}{} ", change["op"].as_str().unwrap(), change["after"]["n"]);
        }
    }
    // The request may have been answered by the rows that the rewrite called for, or by more of them.
    let again = "BEGUN r100 r200 ENDED ";
    let story = story.replace(&again.repeat(2), again).replace("dnull NEEDED", "NEEDED dnull");
    assert_eq!(story, format!("r1 r2 NEEDED {again}NEEDED dnull BEGUN r101 ENDED c3 "));
}

#[test]
fn the_example_consumer_regroups_transactions() {
    let world = kafka_world(&format!("{NOTES} CREATE TABLE tags (id int PRIMARY KEY);"));
    let _capture = world.capture();
    world.source.run("INSERT INTO tags VALUES (1); DELETE FROM notes WHERE id = 1; TRUNCATE tags");
    world.source.run("INSERT INTO tags SELECT generate_series(1, 30000)");
    world.wait_for("ext");
    let transactions = regrouped(&world);
    let changes: Vec<_> = transactions.iter().map(|transaction| transaction["changes"].as_array().unwrap()).collect();
    let first: Vec<_> = changes[0].iter().map(|change| [&change["op"], &change["table"]]).collect();
    assert_eq!(json!(first), json!([["c", "public.tags"], ["d", "public.notes"], ["truncate", "public.tags"]]));
    assert_eq!((changes.len(), changes[1].len()), (2, 30_000));
}
