//! What can go wrong in Kafka and in a registry.

use crate::{NOTES, assert_caught_up, following, kafka_world};
use strait_test_support::{Engine, MockRegistry, Process, RegistryMode};

#[test]
fn records_that_expire_under_a_stopped_sink_stop_it_with_the_tables_to_load() {
    for topic in ["public.notes", "_commits"] {
        let world = kafka_world(NOTES);
        let _capture = world.capture();
        let target = world.target(Engine::Postgres);
        let group = world.loading_sink_file(&target);
        let sink = world.start(&["sink", &group]);
        world.wait_for(&group);
        sink.stop();
        world.source.run("INSERT INTO notes VALUES (3, 'expires')");
        world.wait_for("ext");
        world.kafka().expire_all(&format!("{}.{topic}", world.name));
        world.source.run("INSERT INTO notes VALUES (4, 'after the gap')");
        let tables = if topic == "_commits" { "" } else { " public.notes" };
        let fix = format!("strait load {group}{tables}\n");
        world.run(&["sink", &group]).expect(1, &["[stream-gap]", topic, &fix]);
        assert_eq!(target.number("SELECT count(*) FROM notes"), 2);

        world.run(&fix.split_whitespace().skip(1).collect::<Vec<_>>()).expect_status(0);
        let _sink = world.start(&["sink", &group]);
        assert_caught_up(&world, &group, &target);
    }
}

#[test]
fn a_deleted_topic_stops_capture_with_a_way_out() {
    for topic in ["public.notes", "_commits"] {
        let world = kafka_world(NOTES);
        let (target, strait) = following(&world, Engine::Postgres);
        strait.stop();
        let mut capture = world.start(&["capture", &format!("{}_out", world.name)]);
        capture.await_log("capturing");
        let topic = format!("{}.{topic}", world.name);
        world.kafka().delete_topics(&topic);
        world.source.run("INSERT INTO notes VALUES (3, 'has nowhere to go')");
        capture.finish().expect(1, &["[stream-gap]", &format!("{topic} has been deleted"), "strait drop"]);

        world.run(&["drop", &world.name, "--yes"]).expect_status(0);
        let mut again = Process::start(world.replicate_command(&[&target]).arg("--overwrite"), None);
        again.await_log("applying stream");
        assert_caught_up(&world, &world.name, &target);
    }
}

#[test]
fn drop_names_the_topics_that_it_cannot_prove_to_be_the_streams() {
    let world = kafka_world(NOTES);
    world.capture().stop();
    world.kafka().delete_topics(&format!("{}._state", world.name));
    let topic = format!("{}.public.notes", world.name);
    world.run(&["drop", "ext", "--yes"]).expect(0, &[&format!("Topic {topic} stays")]);
    assert_eq!(world.kafka().topics(&format!("{}.", world.name)), [topic]);
}

#[test]
fn capture_resumes_when_its_commits_have_expired() {
    let world = kafka_world(NOTES);
    world.capture().stop();
    world.kafka().expire_all(&format!("{}._commits", world.name));
    let _capture = world.capture();
    let target = world.target(Engine::Postgres);
    let group = world.loading_sink_file(&target);
    let _sink = world.start(&["sink", &group]);
    world.wait_for(&group);
    world.source.run("INSERT INTO notes VALUES (3, 'three')");
    assert_caught_up(&world, &group, &target);
}

/// This is what a commit request that comes late leaves behind.
#[test]
fn repeated_rows_and_commit_records_are_dropped() {
    let world = kafka_world("CREATE TABLE events (n int); ALTER TABLE events REPLICA IDENTITY FULL;");
    let capture = world.capture();
    world.source.script("INSERT INTO events VALUES (1), (2); INSERT INTO events VALUES (3);");
    world.wait_for("ext");
    capture.stop();
    for topic in ["public.events", "_commits"].map(|topic| format!("{}.{topic}", world.name)) {
        world.kafka().write(&topic, &[world.kafka().read(&topic)]);
    }
    world.source.run("INSERT INTO events VALUES (4)");
    let _capture = world.capture();
    let target = world.target(Engine::Postgres);
    world.wait_for("ext");
    let group = world.sink_file(&target, "CREATETABLES");
    let _sink = world.start(&["sink", &group]);
    assert_caught_up(&world, &group, &target);
}

/// The sink stops fetching a table a moment after its last change.
#[test]
fn a_table_that_falls_quiet_and_wakes_loses_and_repeats_nothing() {
    let keyless = |name| format!("CREATE TABLE {name} (n int); ALTER TABLE {name} REPLICA IDENTITY FULL;");
    let world = kafka_world(&["busy", "rare"].map(keyless).concat());
    let (target, _strait) = following(&world, Engine::Postgres);
    for ticks in [1, 2, 3, 4, 5, 6, 8, 40, 1] {
        let tick = "INSERT INTO busy VALUES (n); COMMIT; PERFORM pg_sleep(0.03)";
        world.source.run(&format!("DO $$ BEGIN FOR n IN 1..{ticks} LOOP {tick}; END LOOP; END $$"));
        world.source.run(&format!("INSERT INTO rare SELECT generate_series(1, {ticks} * 200)"));
    }
    assert_caught_up(&world, &world.name, &target);
}

#[test]
fn a_transaction_may_outlast_kafkas_transaction_timeout() {
    let world = kafka_world("CREATE TABLE events (n int); ALTER TABLE events REPLICA IDENTITY FULL;");
    world.write("GLOBALS", "KAFKAOPTION transaction.timeout.ms 2000");
    let (target, _strait) = following(&world, Engine::Postgres);
    world.source.run("INSERT INTO events SELECT generate_series(1, 600000)");
    world.wait();
    assert_eq!(target.text("SELECT count(*), count(DISTINCT n) FROM events"), "600000|600000");
    let batches = world.kafka().read(&format!("{}._commits", world.name)).len();
    assert!(batches >= 30, "it took only {batches} batches");
}

#[test]
fn topics_with_wrong_settings_are_refused() {
    let world = kafka_world(NOTES);
    world.kafka().create_topic(&format!("{}.public.notes", world.name), 3, &[]);
    world.kafka().create_topic(&format!("{}._state", world.name), 1, &[]);
    let target = world.target(Engine::Postgres);
    world.replicate(&[&target]).finish().expect(1, &["[kafka-setup]", "has 3 partitions", "cleanup.policy=compact"]);
}

#[test]
fn a_failing_registry_holds_the_stream_visibly_and_loses_nothing() {
    let world = kafka_world(NOTES);
    let registry = MockRegistry::start();
    let target = world.target(Engine::Postgres);
    world.write("GLOBALS", &format!("REGISTRY {}", registry.url("not-the-s3cret")));
    let refusal = world.replicate(&[&target]).finish().expect(1, &["[denied]", "401"]).all;
    world.write("GLOBALS", &format!("REGISTRY {}", registry.url(MockRegistry::PASSWORD)));
    let mut strait = world.replicated(&[&target]);
    world.source.run("INSERT INTO notes VALUES (3, 'fills the caches')");
    world.wait();
    registry.set(RegistryMode::Down);
    world.source.run("INSERT INTO notes VALUES (4, 'needs no registry')");
    assert_caught_up(&world, &world.name, &target);

    world.source.script("ALTER TABLE notes ADD stars int; INSERT INTO notes VALUES (5, 'needs a new schema', 1);");
    let capture = format!("{}_out", world.name);
    for (mode, shown) in [
        (RegistryMode::Down, "[unavailable] cannot alter public.notes: add stars integer"),
        (RegistryMode::Unrouted, "behind whatever has answered"),
        (RegistryMode::ReadOnly, "read-only mode"),
        (RegistryMode::Forgetful, "does not return that schema"),
        (RegistryMode::Incompatible, "[registry-refused] cannot alter public.notes: add stars integer"),
    ] {
        registry.set(mode);
        strait.await_log(shown);
        world.await_status(&capture, shown);
        assert_eq!(target.number("SELECT count(*) FROM notes"), 4);
    }
    registry.set(RegistryMode::Working);
    assert_caught_up(&world, &world.name, &target);
    assert!(!(refusal + &strait.stop().all + &world.run(&["status", "--json"]).all).contains("s3cret"));

    world.write("GLOBALS", "");
    world.run(&["dump", &world.name]).expect(2, &["keeps its schemas in the registry at http://127.0.0.1"]);
}

#[test]
fn a_limit_on_messages_stops_no_reader() {
    let world = kafka_world(NOTES);
    world.write("GLOBALS", "KAFKAOPTION message.max.bytes 8388608");
    let (target, _strait) = following(&world, Engine::Postgres);
    world.source.run("INSERT INTO notes VALUES (3, 'three')");
    assert_caught_up(&world, &world.name, &target);
}
