//! Getting past a transaction by hand, the discard file, and replaying it.

use crate::conflicts::{THREE, discards, drifted, held};
use crate::{ENGINES, world};
use serde_json::Value;
use std::time::SystemTime;
use strait_test_support::{Engine, Process, assert_same};

#[test]
fn a_conflict_shows_the_commands_that_get_past_it() {
    for (engine, is_bare) in ENGINES.into_iter().zip([true, false]) {
        let (world, _capture, target, group) = drifted(engine, "");
        world.source.script(THREE);
        world.wait_for("ext");
        let shown = [
            "[duplicate-row]",
            "row (id=2) of public.notes",
            "at position",
            "statement: INSERT INTO",
            "(2, ?)",
            "REPERROR (1, PARK)",
        ];
        let report = world.run(&["sink", &group]).expect(1, &shown).all;
        assert_eq!(held(&target), "1 2; 0");
        let command = report.split("discard file: strait ").nth(1).unwrap().lines().next().unwrap();
        let command = if is_bare { command.split('=').next().unwrap() } else { command };
        let sink = world.start(&command.split(' ').collect::<Vec<_>>());
        target.await_true("SELECT count(*) = 3 FROM notes");
        assert_eq!(held(&target), "1 2 4; 0");

        let file = format!("dirrpt/{group}.dsc");
        world.run(&["sink", &group, "--replay", &file]).expect(1, &["[duplicate-row]", "(id=2)", "Applied 0"]);
        assert_eq!(held(&target), "1 2 4; 0");
        target.run("DELETE FROM notes WHERE id = 2");
        world.run(&["sink", &group, "--replay", &file, &file]).expect(0, &["Applied 3 changes; 0 had"]);
        world.run(&["sink", &group, "--replay", &file]).expect(0, &["Applied 0 changes; 3 had"]);
        assert_same(&world.source, &target);
        sink.stop();
    }
}

#[test]
fn atcsn_and_aftercsn_are_exact_and_never_go_back() {
    let (world, _capture, ..) = drifted(Engine::Postgres, "");
    world.source.script(THREE);
    world.wait_for("ext");
    let dump = world.run(&["dump", &world.name, "--json"]).stdout;
    let csn = dump.lines().nth(1).unwrap().parse::<Value>().unwrap()["csn"].as_i64().unwrap();
    let lsn = format!("{:X}/{:X}", csn >> 32, csn & 0xffff_ffff);
    for (flag, value, expected) in [
        ("--atcsn", lsn, "2 3 4; 1"),
        ("--atcsn", (csn + 1).to_string(), "4; 0"),
        ("--aftercsn", csn.to_string(), "4; 0"),
        ("--aftercsn", (csn - 1).to_string(), "2 3 4; 1"),
    ] {
        let target = world.target(Engine::MySql);
        let group = world.sink_file(&target, "CREATETABLES");
        for arguments in [&["sink", &group, flag, &value][..], &["sink", &group, "--atcsn", "1"]] {
            let mut sink = world.start(arguments);
            sink.await_log("applying stream");
            world.wait_for(&group);
            assert_eq!(held(&target), expected, "{arguments:?}");
        }
    }
    let target = world.target(Engine::Postgres);
    let group = world.sink_file(&target, "CREATETABLES");
    world.run(&["sink", &group, "--aftercsn", "5"]).expect(1, &["[stream-gap]", "would be missing"]);
    let mut sink = world.start(&["sink", &group, "--aftercsn", "999999999999999"]);
    sink.await_log("to reach CSN 999999999999999");
    assert!(target.session().try_rows("SELECT * FROM strait_checkpoints").is_err());
}

#[test]
fn a_discard_is_durable_before_the_checkpoint_passes_it_and_is_there_once() {
    let (world, _capture, target, group) =
        drifted(Engine::Postgres, "REPERROR (1, DISCARD)\nDISCARDFILE ./dirrpt/r.dsc, APPEND");
    world.source.script(THREE);
    world.wait_for("ext");
    for (failpoint, rows) in
        [("sink-discards-written", "2; 0"), ("sink-discards-written", "2; 0"), ("sink-after-commit", "1 2 3 4; 1")]
    {
        let ended = Process::start(world.command(&["sink", &group]).env("STRAIT_FAILPOINT", failpoint), None).finish();
        assert_eq!(
            (ended.status, &*held(&target), discards(&world, "dirrpt/r.dsc").len()),
            (None, rows, 1),
            "{failpoint}"
        );
        if rows == "2; 0" {
            world
                .run(&["sink", &group, "--replay", "dirrpt/r.dsc", "--force"])
                .expect(1, &["the sink has not passed it"]);
        }
    }
    world.sink(&group).stop();
    let [record] = &discards(&world, "dirrpt/r.dsc")[..] else { panic!("not one record") };
    assert_eq!(
        [&record["table"], &record["op"], &record["code"], &record["after"]["body"]],
        ["public.notes", "insert", "duplicate-row", "two"]
    );
}

#[test]
fn a_discard_file_is_set_aside_and_never_emptied_and_a_full_one_stops_the_sink() {
    let rules =
        |more: &str| format!("REPERROR (DEFAULT, DISCARD)\nDISCARDFILE r.dsc, {more}\nMAP public.*, TARGET T.*;");
    let (world, _capture, target, group) = drifted(Engine::Postgres, "");
    target.run("INSERT INTO notes VALUES (5, ''), (6, '')");
    world.write("r.dsc", "Oracle GoldenGate Delivery for Oracle process started\n");
    world.source.script(THREE);
    world.sink_with(&target, &rules("MAXBYTES 100"));
    world.run(&["sink", &group]).expect(1, &["[discard-file]", "limit of 100 bytes"]);
    assert!(!held(&target).contains('3'));
    world.sink_with(&target, &rules("PURGE"));
    world.sink(&group).stop();
    world.source.run("INSERT INTO notes VALUES (5, '')");
    world.sink_with(&target, &rules("PURGE\nDISCARDROLLOVER AT 0:00 ON monday"));
    let _sink = world.sink(&group);
    std::fs::File::open(world.home().join("r.dsc")).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    world.source.run("INSERT INTO notes VALUES (6, '')");
    world.wait_for(&group);
    let ids = ["r1.dsc", "r2.dsc", "r.dsc"]
        .map(|file| discards(&world, file).iter().map(|record| record["after"]["id"].to_string()).collect::<String>());
    assert_eq!(ids, ["2", "5", "6"]);
    assert!(std::fs::read_to_string(world.home().join("r0.dsc")).unwrap().starts_with("Oracle"));
}

#[test]
fn a_replay_loses_nothing_of_a_value_and_puts_no_old_one_over_a_newer() {
    let columns =
        "id int PRIMARY KEY, label text, data bytea, amount numeric, at timestamptz, ratio float8, tags int[], ok bool";
    let row = |id: i32| {
        format!(
            "({id}, E'too \"long\"\\n重', '\\x00ff', 0.10, '2024-01-02 03:04:05.000006+00', 1e-300, '{{1,NULL}}', true)"
        )
    };
    let world = world(&format!(
        "CREATE TABLE things ({columns}); INSERT INTO things VALUES {}; INSERT INTO things (id) VALUES (3);",
        row(1)
    ));
    let _capture = world.capture();
    let target = world.target(Engine::Postgres);
    target.run(&format!("CREATE TABLE things ({})", columns.replace("label text", "label varchar(3)")));
    let rules =
        format!("SOURCEDB {}\nINITIALLOAD\nREPERROR (DEFAULT, DISCARD)\nMAP public.*, TARGET T.*;", world.source.url);
    let group = world.sink_with(&target, &rules);
    let sink = world.sink(&group);
    world.source.script(&format!(
        "INSERT INTO things VALUES {}; UPDATE things SET amount = 'NaN', at = 'infinity' WHERE id = 1;
         UPDATE things SET label = 'stale' WHERE id = 3; UPDATE things SET label = 'new' WHERE id = 3;",
        row(2)
    ));
    world.wait_for(&group);
    sink.stop();
    target.run("ALTER TABLE things ALTER label TYPE text");
    let file = format!("dirrpt/{group}.dsc");
    world.run(&["sink", &group, "--replay", &file]).expect(1, &["(id=3)", "has changed again", "Applied 3 changes"]);
    assert_same(&world.source, &target);
    world.run(&["sink", &group, "--replay", &file, "--force"]).expect(0, &["Applied 1 changes"]);
    assert_eq!(target.text("SELECT label FROM things WHERE id = 3"), "stale");
    world.write("bad.dsc", "\n{\"format\": 1}");
    world.run(&["sink", &group, "--replay", "bad.dsc"]).expect(1, &["bad.dsc:2", "no discard record"]);
}
