//! The commands around the main job.

use crate::{NOTES, assert_caught_up, following, kafka_world, world, world_on};
use serde_json::{Value, json};
use std::os::unix::fs::PermissionsExt;
use strait_test_support::{Engine, Process, Stack, assert_has};

#[test]
fn status_and_dump_show_what_happened() {
    let world = world(NOTES);
    let (_target, strait) = following(&world, Engine::Postgres);
    world.source.script("INSERT INTO notes VALUES (3, NULL); UPDATE notes SET id = 4 WHERE id = 3; DELETE FROM notes WHERE id = 1; TRUNCATE notes;");
    world.wait();
    let sink = world.status(&format!("{}_in", world.name));
    let counters =
        ["loaded_rows", "inserts", "updates", "deletes", "truncates"].map(|name| sink["tables"][0][name].as_i64());
    assert_eq!((&sink["state"], counters), (&json!("running"), [2, 1, 1, 1, 1].map(Some)));
    assert!(sink["lag_seconds"].is_number());

    let dump = world.run(&["dump", &world.name, "--json"]).expect_status(0).stdout;
    let events = dump
        .lines()
        .map(|line| line.parse::<Value>().unwrap())
        .map(|event| json!([event["op"], event["before"], event["after"]]));
    let expected = json!([
        ["insert", null, {"id": 3, "body": null}],
        ["update", {"id": 3}, {"id": 4, "body": null}],
        ["delete", {"id": 1}, null],
        ["truncate", null, null],
    ]);
    assert_eq!(events.collect::<Value>(), expected);
    world.run(&["dump", &world.name]).expect(0, &["update public.notes (id=3) -> (id=4, body=NULL)"]);

    assert_has(&strait.stop().all, &["The source keeps its log", &format!("strait drop {}", world.name)]);
    world.run(&["status"]).expect(0, &["capture  stopped", "sink     stopped"]);
    world.run(&["wait", &world.name, "--timeout", "1"]).expect(1, &["[timeout]"]);
    let saved = world.home().join(format!("dirprm/{}_in.prm", world.name));
    assert_eq!(saved.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn drop_asks_first_and_keeps_what_other_sinks_read() {
    let world = kafka_world(NOTES);
    let (target, strait) = following(&world, Engine::Postgres);
    let other = world.target(Engine::MySql);
    let group = world.loading_sink_file(&other);
    let sink = world.start(&["sink", &group]);
    world.wait_for(&group);
    world.run(&["drop", &world.name, "--yes"]).expect(1, &["is running"]);
    strait.stop();
    sink.stop();

    world.run(&["drop", &world.name]).expect(2, &["checkpoints of", "nothing was removed"]);
    assert_eq!(target.number("SELECT count(*) FROM strait_checkpoints WHERE source_table <> 0"), 1);
    world.run(&["drop", &world.name, "--yes"]).expect(0, &[&format!("it is read by: {group}")]);
    assert_eq!(target.number("SELECT count(*) FROM strait_checkpoints"), 0);
    assert_eq!(world.kafka().topics(&world.name).len(), 3);

    world.run(&["drop", &group, "--yes"]).expect_status(0);
    Process::start(&mut world.command(&["drop", &world.name]), Some("y\n"))
        .finish()
        .expect(0, &["replication slot", "publication", "topic"]);
    let left = "SELECT (SELECT count(*) FROM pg_replication_slots WHERE database = current_database()), count(*) FROM pg_publication";
    assert_eq!(world.source.text(left), "0|0");
    strait_test_support::eventually("the topics are gone", || world.kafka().topics(&world.name).is_empty());

    target.run("DELETE FROM notes");
    let _strait = world.replicated(&[&target]);
    assert_caught_up(&world, &world.name, &target);
}

#[test]
fn a_stream_refuses_a_second_source_and_a_sink_a_second_target() {
    let first = kafka_world(NOTES);
    let second = kafka_world(NOTES);
    let (target, _strait) = following(&first, Engine::Postgres);
    let other = first.target(Engine::Postgres);
    let saved = || std::fs::read_to_string(first.home().join(format!("dirprm/{}_out.prm", first.name))).unwrap();
    let before = saved();
    for world in [&first, &second] {
        world
            .run(&["replicate", &second.source.url, &other.url, "--name", &first.name])
            .expect(1, &["[name-taken]", &first.source.name]);
    }
    let same_names = second.run(&["replicate", &first.source.url, &other.url]);
    same_names.expect(1, &["[name-taken]", &target.name]);
    second.write("r.prm", &format!("REPLICAT {}_IN\nTARGETDB {}\nMAP *.*, TARGET *.*;", first.name, other.url));
    second.run(&["sink", "r.prm"]).expect(2, &["--stream"]);
    second.run(&["sink", "r.prm", "--stream", &first.name]).expect(1, &["[name-taken]", &target.name]);
    assert_eq!(saved(), before);
    assert_caught_up(&first, &first.name, &target);
}

#[test]
fn groups_move_to_another_host_with_only_their_arguments() {
    let world = kafka_world(NOTES);
    let elsewhere = kafka_world("");
    let (target, strait) = following(&world, Engine::MySql);
    strait.kill();
    world.source.run("INSERT INTO notes VALUES (3, 'three')");
    let mut strait = elsewhere.start(&["replicate", &world.source.url, &target.url]);
    assert_caught_up(&world, &world.name, &target);
    strait.await_log("applying stream");
    assert!(!strait.log().contains("snapshot"));
}

#[test]
fn an_unreachable_server_fails_a_first_start_and_is_waited_for_later() {
    let stack = Stack::private(&["postgres"]);
    let world = world_on(Some(&Stack::shared()), &stack, NOTES);
    let target = world.target(Engine::Postgres);
    // A port of this test's own, where nobody answers.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let nowhere = silent.local_addr().unwrap().to_string();
    let source = &world.source.url;
    let lost = format!("mysql://app:s3cret@{nowhere}/shop");
    for arguments in [&["replicate", source, &lost][..], &["replicate", source, &target.url, "--kafka", &nowhere]] {
        assert!(!world.run(arguments).expect(1, &["[unavailable]", &nowhere, "fix:"]).all.contains("s3cret"));
    }
    world.replicated(&[&target]).stop();
    stack.stop("down", "postgres");
    world.run(&["drop", &format!("{}_in", world.name), "--yes"]).expect_status(0);
    world.run(&["drop", &world.name, "--yes"]).expect(1, &["[unavailable]", "--force"]);
    assert_eq!(world.kafka().topics(&world.name).len(), 3);
    stack.run(&["up", "postgres"]);
    target.run("DELETE FROM notes");
    world.replicated(&[&target]).stop();
    stack.stop("down", "postgres");
    let mut strait = world.replicate(&[&target]);
    strait.await_log("will try again");
    stack.run(&["up", "postgres"]);
    world.source.run("INSERT INTO notes VALUES (3, 'three')");
    assert_caught_up(&world, &world.name, &target);
}

#[test]
fn an_offline_check_needs_no_server_and_no_variable() {
    let world = world("");
    world.write(
        "out.prm",
        "EXTRACT shop_out\nSOURCEDB postgres://app@db1.invalid/shop\nEXTTRAIL shop\nTABLE public.*;\n",
    );
    world.write(
        "in.prm",
        "REPLICAT shop_in\nTARGETDB mysql://app:${DB2_PASSWORD}@db2.invalid/shop\nMAP public.*, TARGET shop.*;\n",
    );
    world.run(&["check", "--offline", "out.prm", "in.prm"]).expect(0, &["out.prm: ok", "DB2_PASSWORD", "--stream"]);
    world.write("bad.prm", "REPLICAT r\nTARGETDB mysql://db2.invalid/shop\nCREATETABLE\nMAP a.b TARGET c;\n");
    world.run(&["check", "--offline", "bad.prm"]).expect(2, &["bad.prm:3", "did you mean CREATETABLES?", "bad.prm:4"]);
}
