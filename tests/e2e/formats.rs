//! What one release stores, another must read, or refuse in plain words.

use crate::{ENGINES, NOTES, kafka_world, world};
use serde_json::Value;
use strait_test_support::{Engine, Kafka, root};

fn sample(file: &str) -> String {
    std::fs::read_to_string(root().join("tests/formats/1").join(file)).unwrap()
}

/// A gap between offsets was a transaction's marker, so each run of them is written as a transaction again.
fn restore_stream(kafka: &Kafka) {
    let records: Vec<Value> = sample("stream.jsonl").lines().map(|line| line.parse().unwrap()).collect();
    let bytes =
        |record: &Value| match (record["key"].as_str(), record["key_hex"].as_str(), record["value_hex"].as_str()) {
            (Some(key), ..) => (key.into(), record["json"].to_string().into_bytes()),
            (_, key, value) => (hex::decode(key.unwrap()).unwrap(), hex::decode(value.unwrap()).unwrap()),
        };
    kafka.delete_topics("format1.");
    for records in records.chunk_by(|a, b| a["topic"] == b["topic"]) {
        let runs = records.chunk_by(|a, b| a["offset"].as_i64().map(|offset| offset + 1) == b["offset"].as_i64());
        let topic = records[0]["topic"].as_str().unwrap();
        kafka.create_topic(topic, 1, &[]);
        kafka.write(topic, &runs.map(|run| run.iter().map(bytes).collect()).collect::<Vec<_>>());
    }
}

#[test]
fn the_samples_of_format_1_open_whole() {
    let world = kafka_world("");
    restore_stream(world.kafka());
    world.write("GLOBALS", "NAMESPACE format1");
    assert_eq!(world.run(&["dump", "shop", "--json"]).expect_status(0).stdout, sample("dump.jsonl"));
    for (engine, sink) in ENGINES.into_iter().zip(["postgres", "mysql"]) {
        let target = world.target(engine);
        // The sample names its tables in the database that it was taken from.
        target.run(&sample(&format!("{sink}.sql")).replace("'copy.", &format!("'{}.", target.name)));
        let url = &target.url;
        let schema = target.schema();
        world.write(
            "r.prm",
            &format!("REPLICAT {sink}\nTARGETDB {url}\nEXTTRAIL shop\nGETTRUNCATES\nMAP public.*, TARGET {schema}.*;"),
        );
        let _sink = world.start(&["sink", "r.prm"]);
        target.await_true("SELECT count(*) = 1 FROM events WHERE n = 5");
        assert_eq!(target.text("SELECT * FROM events ORDER BY n"), "2|3\n5|NULL");
        assert_eq!(
            target.text("SELECT id, small, label, twice, felt FROM kinds ORDER BY id"),
            "3|-7|größe|6|high\n4|NULL|first|8|NULL"
        );
        let counters = "SELECT inserts, updates, deletes, truncates, epoch FROM strait_checkpoints WHERE source_table <> 0 ORDER BY source_name";
        assert_eq!(target.text(counters), "4|1|1|1|2\n3|2|1|0|2");
    }
    world.kafka().delete_topics("format1.");
}

#[test]
fn a_newer_format_is_refused_with_both_versions_and_the_checkpoint_untouched() {
    let world = kafka_world(NOTES);
    let capture = world.capture();
    let target = world.target(Engine::Postgres);
    let group = world.loading_sink_file(&target);
    let sink = world.start(&["sink", &group]);
    world.wait_for(&group);
    capture.stop();
    let commits = format!("{}._commits", world.name);
    let state = format!("{}._state", world.name);
    let published = world.status("ext")["complete_csn"].to_string();
    target.await_true(&format!("SELECT min(complete_csn) = {published} FROM strait_checkpoints"));
    let position = "SELECT csn, seq, complete_csn, inserts, epoch FROM strait_checkpoints ORDER BY source_table";
    let before = target.text(position);

    // Past its first field, a record of format 2 may hold anything.
    let (key, value) = world.kafka().read(&commits).pop().unwrap();
    world.kafka().write(&commits, &[vec![(key, [&value[..5], b"\x04 something else"].concat())]]);
    let expected = ["[newer-format]", "format 2", "reads formats up to 1", env!("CARGO_PKG_VERSION"), "upgrade"];
    sink.finish().expect(1, &expected);
    assert_eq!(target.text(position), before);

    let before = target.text("SELECT * FROM strait_checkpoints");
    world.kafka().write(&state, &[vec![("progress".into(), r#"{"format": 2}"#.into())]]);
    world.run(&["sink", &group]).expect(1, &expected);
    world.run(&["capture", "ext"]).expect(1, &expected);
    assert_eq!(target.text("SELECT * FROM strait_checkpoints"), before);
}

#[test]
fn a_newer_checkpoint_table_is_refused() {
    let world = world(NOTES);
    let (target, strait) = crate::following(&world, Engine::MySql);
    strait.stop();
    target.run("UPDATE strait_checkpoints SET format = 2; ALTER TABLE strait_checkpoints DROP seq");
    world.replicate(&[&target]).finish().expect(1, &["[newer-format]", "format 2", "formats up to 1"]);
}
