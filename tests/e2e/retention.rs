//! What a stream keeps, and for whom.

use crate::{NOTES, assert_caught_up, crash_at, following, kafka_world, source_on, world};
use std::collections::HashMap;
use strait_test_support::{Engine, Process, Stack, eventually};

const PURGE: &str = "PURGEOLDEXTRACTS ./dirdat/*, USECHECKPOINTS, MINKEEPMINUTES 0, FREQUENCYSECONDS 1";

#[test]
fn records_go_once_they_are_old_and_every_sink_has_passed_them() {
    let world = world(NOTES);
    let capture = world.capture();
    let target = world.target(Engine::Postgres);
    let group = world.loading_sink_file(&target);
    world.sink(&group).stop();
    world.source.script("INSERT INTO notes VALUES (3, 'three'); INSERT INTO notes VALUES (4, 'four');");
    world.wait_for("ext");
    capture.stop();
    world.write("dirprm/mgr.prm", &format!("PORT 7809\n{PURGE}"));
    let capture = world.capture();
    let held = || match world.has_kafka() {
        true => world.kafka().read(&format!("{}.public.notes", world.name)).len(),
        false => world.run(&["dump", &world.name]).expect_status(0).stdout.lines().count(),
    };
    world.await_status("ext", &format!("{group} is not running, and keeps the old records"));
    assert_eq!(held(), 2);
    let _sink = world.sink(&group);
    capture.stop();
    crash_at("capture-trim-noted", &mut world.command(&["capture", "ext"]));
    let _capture = world.capture();
    eventually("the records are gone", || held() == 0);
    world.source.run("INSERT INTO notes VALUES (5, 'five')");
    assert_caught_up(&world, &group, &target);

    let late = world.target(Engine::MySql);
    world.run(&["sink", &world.sink_file(&late, "CREATETABLES")]).expect(1, &["[stream-gap]", "strait load"]);
    let late = world.target(Engine::MySql);
    let group = world.loading_sink_file(&late);
    let _late = world.sink(&group);
    assert_caught_up(&world, &group, &late);
}

#[test]
fn keepfor_holds_what_a_consumer_group_has_not_read() {
    let world = kafka_world(NOTES);
    let reader = format!("reader-{}", world.name);
    let topic = format!("{}.public.notes", world.name);
    world.write("GLOBALS", PURGE);
    let _capture = world.capture_with(&format!("KEEPFOR {reader}\nTABLE S.*;"));
    world.source.run("INSERT INTO notes SELECT n, 'new' FROM generate_series(3, 7) n");
    world.wait_for("ext");
    world.await_status("ext", "that group has no offset in it");
    assert_eq!(world.kafka().read(&topic).len(), 5);
    world.kafka().commit_offset(&reader, &topic, 3);
    eventually("what it has read is gone", || world.kafka().read(&topic).len() < 5);
    assert_eq!(world.kafka().read(&topic).len(), 2);
}

#[test]
fn status_warns_before_the_binlog_expires_under_a_stopped_capture() {
    let world = source_on(Engine::MySql, &Stack::private(&["mysql"]), NOTES);
    world.source.run("SET GLOBAL binlog_expire_logs_seconds = 10");
    let capture = world.capture();
    world.wait_for("ext");
    capture.stop();
    world.await_status("ext", "the source keeps its log");
}

#[test]
fn fullrows_gives_whole_images_or_refuses() {
    let world = world(
        "CREATE TABLE docs (id int PRIMARY KEY, n int, body text); ALTER TABLE docs ALTER body SET STORAGE EXTERNAL;
        INSERT INTO docs VALUES (1, 1, repeat('x', 5000));",
    );
    let file =
        format!("EXTRACT ext\nSOURCEDB {}\nEXTTRAIL {}\nFULLROWS\nTABLE public.*;", world.source.url, world.name);
    world.write("dirprm/ext.prm", &file);
    world.run(&["capture", "ext"]).expect(1, &["FULLROWS cannot hold", "REPLICA IDENTITY FULL"]);
    world.source.run("ALTER TABLE docs REPLICA IDENTITY FULL");
    let capture = world.capture_with("FULLROWS\nTABLE S.*;");
    world.source.run("UPDATE docs SET n = 2");
    world.wait_for("ext");
    assert_eq!(world.run(&["dump", &world.name, "--json"]).stdout.matches(&"x".repeat(5000)).count(), 2);
    world.source.script("ALTER TABLE docs REPLICA IDENTITY DEFAULT; UPDATE docs SET n = 3;");
    capture.finish().expect(1, &["FULLROWS cannot hold"]);
    assert_eq!(world.run(&["dump", &world.name]).stdout.lines().filter(|line| line.contains("update")).count(), 1);
}

#[test]
fn dropped_tables_and_their_ddl_go_with_the_old_records() {
    let world = world(NOTES);
    world.write("GLOBALS", PURGE);
    let (target, strait) = following(&world, Engine::Postgres);
    let scratch = |n| format!("CREATE TABLE scratch_{n} (id int PRIMARY KEY); INSERT INTO scratch_{n} VALUES ({n});");
    world.source.script(&[1, 2, 3].map(scratch).concat());
    world.wait();
    // A table that has left is listed only if it has had changes, and its first row may have come by a load.
    world.source.script("DELETE FROM scratch_1; DELETE FROM scratch_2; DELETE FROM scratch_3");
    world.wait();
    world.source.script("DROP TABLE scratch_1, scratch_2, scratch_3; ALTER TABLE notes ADD stars int");
    let capture = format!("{}_out", world.name);
    eventually("the stream has forgotten them", || {
        world.source.run("UPDATE notes SET stars = coalesce(stars, 0) + 1");
        !world.status(&capture).to_string().contains("scratch")
    });
    if world.has_kafka() {
        eventually("their topics are gone", || world.kafka().topics(&format!("{}.public.", world.name)).len() == 1);
        eventually("its state has no DDL", || {
            let state: HashMap<_, _> = world.kafka().read(&format!("{}._state", world.name)).into_iter().collect();
            state.iter().all(|(key, value)| !key.starts_with(b"ddl") || matches!(&value[..], b"" | b"null"))
        });
    }
    strait.stop();
    world.source.script(&scratch(1));
    let late = world.target(Engine::MySql);
    let _strait = world.replicated(&[&target, &late]);
    for target in [&target, &late] {
        assert_caught_up(&world, &world.name, target);
    }
}

#[test]
fn a_table_comes_back_after_its_topic_was_deleted() {
    let world = kafka_world(&format!("{NOTES} CREATE TABLE other (id int PRIMARY KEY)"));
    let (target, strait) = following(&world, Engine::Postgres);
    world.source.run("INSERT INTO notes VALUES (3, 'three')");
    world.wait();
    strait.stop();
    let strait = Process::start(world.replicate_command(&[&target]).args(["--exclude", "public.notes"]), None);
    world.source.script("DELETE FROM notes WHERE id = 1; INSERT INTO other VALUES (1)");
    target.await_true("SELECT count(*) = 1 FROM other");
    strait.stop();
    world.kafka().delete_topics(&format!("{}.public.notes", world.name));
    let _strait = world.replicated(&[&target]);
    world.source.run("INSERT INTO notes VALUES (4, 'four')");
    assert_caught_up(&world, &world.name, &target);
}

/// A replica that was away for longer than tombstones are kept would bring the sink back.
#[test]
fn a_dropped_sink_leaves_a_record_and_no_tombstone() {
    let world = kafka_world(NOTES);
    let _capture = world.capture();
    let target = world.target(Engine::Postgres);
    let group = world.loading_sink_file(&target);
    world.sink(&group).stop();
    world.run(&["drop", &group, "--yes"]).expect_status(0);
    let mut records = world.kafka().read(&format!("{}._state", world.name));
    records.retain(|(key, _)| key.ends_with(group.as_bytes()));
    assert_eq!(records.last().unwrap().1, b"null");
    assert!(records.iter().all(|(_, value)| !value.is_empty()));
}
