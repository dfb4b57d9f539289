//! What is particular to a stream in the home folder's file, and its move to Kafka.

use crate::{ENGINES, NOTES, assert_caught_up, crash_at, following, kafka_world, world_on};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;
use strait_test_support::{Database, Engine, Kafka, Process, Stack, World, assert_has, assert_same, eventually};

/// About 3 MB that do not compress.
const NOISE: &str =
    "INSERT INTO notes SELECT n, (SELECT string_agg(md5(n || '.' || m), '') FROM generate_series(1, 60) m)
    FROM generate_series(10, 3009) n";

fn local_world() -> World {
    world_on(None, &Stack::shared(), NOTES)
}

fn file(world: &World) -> PathBuf {
    world.home().join("dirdat/streams.db")
}

fn size(world: &World, group: &str) -> u64 {
    world.status(group)["store_bytes"].as_u64().unwrap()
}

fn slots(world: &World) -> i64 {
    world.source.number("SELECT count(*) FROM pg_replication_slots WHERE database = current_database()")
}

/// Runs `strait replicate` from a new folder, with no broker named.
fn replicate_from_elsewhere(world: &World, target: &Database) -> strait_test_support::Output {
    let folder = world.home().join("elsewhere");
    let mut command = world.replicate_command(&[target]);
    std::fs::create_dir(&folder).unwrap();
    Process::start(command.current_dir(folder).env_remove("STRAIT_KAFKA"), None).finish()
}

#[test]
fn a_stream_is_in_a_private_file_and_another_folder_is_told_where() {
    let world = local_world();
    let (target, strait) = following(&world, Engine::Postgres);
    let path = file(&world).display().to_string();
    for entry in std::fs::read_dir(world.home().join("dirdat")).unwrap().flatten() {
        assert_eq!(entry.metadata().unwrap().permissions().mode() & 0o077, 0, "{entry:?}");
    }
    assert_has(&world.run(&["status"]).all, &[&path]);
    assert_has(&strait.stop().all.lines().take(3).collect::<String>(), &[&path]);

    replicate_from_elsewhere(&world, &world.target(Engine::MySql)).expect(1, &[&path, "STRAIT_HOME"]);
    world.source.run("INSERT INTO notes VALUES (3, 'three')");
    let strait = world.replicate(&[&target]);
    assert_caught_up(&world, &world.name, &target);
    strait.stop();
    world.run(&["drop", &world.name, "--yes"]).expect_status(0);
    assert_eq!(slots(&world), 0);
}

#[test]
fn a_forgotten_broker_begins_no_second_stream() {
    let mut world = kafka_world(NOTES);
    let (target, strait) = following(&world, Engine::Postgres);
    strait.stop();
    let brokers = world.kafka().0.clone();
    let way = format!("STRAIT_KAFKA={brokers}");
    replicate_from_elsewhere(&world, &target).expect(1, &[&way]);
    world.name_brokers(None);
    world.replicate(&[&target]).finish().expect(1, &[&way]);
    std::fs::remove_dir_all(world.home().join("dirchk")).unwrap();
    world.replicate(&[&world.target(Engine::MySql)]).finish().expect(1, &[&way]);
    assert!(!file(&world).exists());
    world.name_brokers(Some(&brokers));
    world.source.run("INSERT INTO notes VALUES (3, 'three')");
    let _strait = world.replicate(&[&target]);
    assert_caught_up(&world, &world.name, &target);
}

#[test]
fn a_lost_or_damaged_file_stops_the_stream_and_the_remedy_works() {
    let world = local_world();
    let (target, strait) = following(&world, Engine::Postgres);
    strait.stop();
    let copy = |from, to| Command::new("cp").args(["-aT", from, to]).current_dir(world.home()).status().unwrap();
    assert!(copy("dirdat", "backup").success());
    let strait = world.replicate(&[&target]);
    for id in 3..6 {
        world.source.run(&format!("INSERT INTO notes VALUES ({id}, '')"));
        world.wait();
    }
    strait.stop();
    std::fs::remove_dir_all(world.home().join("dirdat")).unwrap();
    assert!(copy("backup", "dirdat").success());
    world.run(&["sink", &world.name]).expect(1, &["is an older copy", "strait drop"]);
    std::fs::remove_dir_all(world.home().join("dirdat")).unwrap();
    world.replicate(&[&target]).finish().expect(1, &["is lost", "strait drop"]);
    std::fs::create_dir_all(world.home().join("dirdat")).unwrap();
    std::fs::write(file(&world), [7; 8192]).unwrap();
    world.replicate(&[&target]).finish().expect(1, &["is damaged", "strait drop"]);

    std::fs::remove_file(file(&world)).unwrap();
    world.run(&["drop", &world.name, "--yes"]).expect_status(0);
    target.run("TRUNCATE notes");
    let _strait = world.replicated(&[&target]);
    assert_same(&world.source, &target);
}

#[test]
fn a_file_that_cannot_grow_holds_capture_up_and_loses_nothing() {
    let world = local_world();
    let capture = world.capture();
    let target = world.target(Engine::Postgres);
    let group = world.loading_sink_file(&target);
    let _sink = world.sink(&group);
    capture.stop();
    // A write past the limit then fails, as on a full disk.
    let strait = world.command(&[]);
    let mut limited = Command::new("bash");
    limited.args(["-c", r#"trap '' XFSZ; ulimit -S -f 2048; exec "$0" capture ext"#]).arg(strait.get_program());
    let mut capture = Process::start(limited.current_dir(world.home()).env("STRAIT_LISTEN", "127.0.0.1:0"), None);
    capture.await_log("capturing");
    world.source.run(NOISE);
    capture.await_log("make room there");
    assert_eq!(target.number("SELECT count(*) FROM notes"), 2);
    let lift = ["--fsize=unlimited", "--pid", &capture.id().to_string()];
    Process::start(Command::new("prlimit").args(lift), None).finish().expect_status(0);
    assert_caught_up(&world, &group, &target);
}

#[test]
fn a_process_that_is_frozen_with_the_write_lock_is_ended() {
    let world = local_world();
    let capture = world.capture();
    let target = world.target(Engine::Postgres);
    let group = world.loading_sink_file(&target);
    let _sink = world.sink(&group);
    capture.stop();
    world.source.run("INSERT INTO notes VALUES (3, 'three')");
    let settings = [("STRAIT_FAILPOINT", "store-locked"), ("STRAIT_FAILPOINT_FREEZES", "1")];
    let mut old = Process::start(world.command(&["capture", "ext"]).envs(settings), None);
    old.await_log("freezing");
    let _new = world.start(&["capture", "ext"]);
    assert_caught_up(&world, &group, &target);
    assert_eq!(old.finish().status, None);
}

#[test]
fn retention_gives_the_space_back_once_a_stopped_sink_has_caught_up() {
    let world = local_world();
    world.write(
        "dirprm/mgr.prm",
        "PORT 0\nPURGEOLDEXTRACTS ./dirdat/*, USECHECKPOINTS, MINKEEPMINUTES 0, FREQUENCYSECONDS 1",
    );
    let _capture = world.capture();
    let target = world.target(Engine::Postgres);
    let group = world.loading_sink_file(&target);
    world.sink(&group).stop();
    world.source.run(NOISE);
    world.wait_for("ext");
    world.await_status("ext", &format!("{group} is not running, and keeps the old records"));
    assert!(size(&world, "ext") > 2_500_000);
    let _sink = world.sink(&group);
    eventually("the space is given back", || size(&world, "ext") < 1_000_000);
    assert_caught_up(&world, &group, &target);
}

/// One sink is behind, by rows and a DDL, and retention has taken the stream's beginning.
#[test]
fn a_move_to_kafka_is_finished_after_a_kill_at_each_step_and_loads_nothing() {
    let mut world = world_on(
        None,
        &Stack::shared(),
        &format!("{NOTES} CREATE TABLE events (n int); ALTER TABLE events REPLICA IDENTITY FULL"),
    );
    world.write(
        "dirprm/mgr.prm",
        "PORT 0\nPURGEOLDEXTRACTS ./dirdat/*, USECHECKPOINTS, MINKEEPMINUTES 0, FREQUENCYSECONDS 1",
    );
    let capture = world.capture_with("DDL INCLUDE MAPPED\nTABLE S.*;");
    let targets = ENGINES.map(|engine| world.target(engine));
    let rules = format!("SOURCEDB {}\nCREATETABLES\nINITIALLOAD\nDDL INCLUDE MAPPED", world.source.url);
    let groups = targets.each_ref().map(|target| world.sink_file(target, &rules));
    let [ahead, behind] = groups.each_ref().map(|group| world.sink(group));
    world.source.run("INSERT INTO events VALUES (1)");
    groups.iter().for_each(|group| world.wait_for(group));
    eventually("the beginning is gone", || world.run(&["dump", &world.name]).stdout.is_empty());
    behind.stop();
    world.source.script(
        "INSERT INTO events VALUES (2); ALTER TABLE notes ADD n int; INSERT INTO notes VALUES (3, 'three', 3);",
    );
    world.wait_for(&groups[0]);
    let loads = || targets.each_ref().map(|target| target.text("SELECT max(loaded_csn) FROM strait_checkpoints"));
    let before = loads();
    let brokers = Stack::shared().setting("STRAIT_KAFKA").to_owned();
    let moving = ["move", &world.name.clone(), "--kafka", &brokers].map(String::from);
    let moving = moving.each_ref().map(String::as_str);
    world.run(&moving).expect(1, &["stop its capture"]);
    drop([ahead.stop(), capture.stop()]);

    crash_at("move-step:3", &mut world.command(&moving));
    world.run(&[&moving[..], &["--cancel"]].concat()).expect_status(0);
    assert!(Kafka(brokers.clone()).topics(&world.name).is_empty());
    world.run(&["check", "ext"]).expect_status(0);
    for step in 1..=4 {
        crash_at(&format!("move-step:{step}"), &mut world.command(&moving));
        world.run(&["capture", "ext"]).expect(1, &["strait move"]);
    }
    crash_at("move-step:5", &mut world.command(&moving));
    world.run(&[&moving[..], &["--cancel"]].concat()).expect(2, &["has arrived"]);
    crash_at("move-step:2", &mut world.command(&moving));
    (0..2).for_each(|_| drop(world.run(&moving).expect_status(0)));
    world.run(&["capture", "ext"]).expect(1, &[&format!("STRAIT_KAFKA={brokers}")]);

    world.name_brokers(Some(&brokers));
    world.source.run("INSERT INTO events VALUES (3)");
    let _processes = (world.start(&["capture", "ext"]), groups.each_ref().map(|group| world.start(&["sink", group])));
    for (group, target) in groups.iter().zip(&targets) {
        assert_caught_up(&world, group, target);
        world.run(&["verify", group]).expect_status(0);
    }
    assert_eq!(loads(), before);
}

#[test]
fn a_moved_stream_of_replicate_is_found_by_every_command() {
    let mut world = local_world();
    let (target, strait) = following(&world, Engine::MySql);
    strait.stop();
    let brokers = Stack::shared().setting("STRAIT_KAFKA").to_owned();
    world.run(&["move", &world.name, "--kafka", &brokers]).expect_status(0);
    world.source.run("INSERT INTO notes VALUES (3, 'three')");
    let _strait = Process::start(world.replicate_command(&[&target]).args(["--kafka", &brokers]), None);
    assert_caught_up(&world, &world.name, &target);
    world.name_brokers(Some(&brokers));

    // Another home has a local stream of that name, and must not take the one in Kafka for its own.
    let other = world_on(None, &Stack::private(&["postgres"]), NOTES);
    other.run(&["move", &world.name, "--kafka", &brokers]).expect(2, &["has no stream"]);
    let copy = other.target(Engine::Postgres);
    let mut namesake = Process::start(other.replicate_command(&[&copy]).args(["--name", &world.name]), None);
    namesake.await_log("applying stream");
    namesake.stop();
    other.run(&["drop", &world.name, "--yes", "--kafka", &brokers]).expect(1, &["streams.db, not in Kafka"]);
}
