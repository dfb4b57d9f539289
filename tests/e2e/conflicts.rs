//! A target that disagrees with the stream, and what HANDLECOLLISIONS and each action of REPERROR make of it.

use crate::{ENGINES, world};
use serde_json::Value;
use strait_test_support::{Database, Engine, Process, World, assert_same, assert_same_table};

const TABLES: &str =
    "CREATE TABLE notes (id int PRIMARY KEY, body varchar(20)); CREATE TABLE marks (id int PRIMARY KEY, n int);";

/// A running capture, and a target whose `notes` has a row 2 that the source lacks.
pub fn drifted(engine: Engine, rules: &str) -> (World, Process, Database, String) {
    let world = world(TABLES);
    let capture = world.capture();
    let target = world.target(engine);
    target.run(&format!("{TABLES} INSERT INTO notes VALUES (2, 'in the way')"));
    let group = world.sink_with(&target, &format!("{rules}\nMAP public.*, TARGET T.*;"));
    (world, capture, target, group)
}

/// Three transactions, of which the second meets row 2.
pub const THREE: &str = "INSERT INTO notes VALUES (1, 'one');
    BEGIN; INSERT INTO marks VALUES (1, 1); INSERT INTO notes VALUES (2, 'two'), (3, 'three'); COMMIT;
    INSERT INTO notes VALUES (4, 'four');";

/// The ids of `notes`, then the number of `marks`.
pub fn held(target: &Database) -> String {
    let ids = target.text("SELECT id FROM notes ORDER BY id").replace('\n', " ");
    format!("{ids}; {}", target.number("SELECT count(*) FROM marks"))
}

pub fn discards(world: &World, path: &str) -> Vec<Value> {
    let text = std::fs::read_to_string(world.home().join(path)).unwrap_or_default();
    text.lines().map(|line| line.parse().unwrap()).collect()
}

fn count(world: &World, group: &str, counter: &str) -> i64 {
    world.status(group)["tables"].as_array().unwrap().iter().map(|table| table[counter].as_i64().unwrap()).sum()
}

#[test]
fn handlecollisions_makes_the_target_agree() {
    for engine in ENGINES {
        let world = world(&format!(
            "{TABLES} INSERT INTO notes SELECT n, 'old' FROM generate_series(10, 15) n;
             CREATE TABLE bag (n int); ALTER TABLE bag REPLICA IDENTITY FULL; INSERT INTO bag VALUES (1), (1), (2);
             CREATE TABLE docs (id int PRIMARY KEY, n int, body text); ALTER TABLE docs ALTER body SET STORAGE EXTERNAL;
             INSERT INTO docs VALUES (1, 0, repeat('x', 9000));"
        ));
        let _capture = world.capture();
        let target = world.target(engine);
        target.run(&format!(
            "{TABLES} CREATE TABLE bag (n int); INSERT INTO bag VALUES (1);
             INSERT INTO notes VALUES (1, 'x'), (13, 'old'), (23, 'x'), (24, 'x'), (15, 'old')"
        ));
        let group = world.sink_with(&target, "CREATETABLES\nHANDLECOLLISIONS\nMAP public.*, TARGET T.*;");
        world.source.run(
            "INSERT INTO notes VALUES (1, 'new'), (2, 'new'); DELETE FROM notes WHERE id = 10; UPDATE notes SET body = 'new' WHERE id = 11;
             UPDATE notes SET id = id + 10 WHERE id IN (12, 13, 14); DELETE FROM bag WHERE n = 1; UPDATE bag SET n = 3; UPDATE docs SET n = 1",
        );
        let _sink = world.sink(&group);
        ["notes", "bag"].into_iter().for_each(|table| assert_same_table(&world.source, &target, table));
        assert_eq!(count(&world, &group, "collisions"), 8);
        assert_eq!(target.number("SELECT count(*) FROM docs"), 0);
        assert_eq!(discards(&world, &format!("dirrpt/{group}.dsc"))[0]["after"].to_string(), r#"{"id":1,"n":1}"#);
    }
}

#[test]
fn each_action_keeps_or_drops_the_rest_of_the_transaction() {
    let exception = |table: &str| {
        format!(
            "CREATETABLES\nMAP public.{table}, TARGET T.failed, EXCEPTIONSONLY, INSERTALLRECORDS, COLMAP (id = id,
             number = @GETENV('LASTERR', 'DBERRNUM'), op = @GETENV('LASTERR', 'OPTYPE'), why = @GETENV('LASTERR', 'DBERRMSG'));"
        )
    };
    for engine in ENGINES {
        let (world, _capture, ..) = drifted(engine, "");
        world.source.script(THREE);
        for (rules, rows, discarded, failed) in [
            ("REPERROR (1, DISCARD)".to_owned(), "1 2 3 4; 1", 1, ""),
            ("REPERROR (DEFAULT, DISCARD)\nREPERROR (ORA-00001, IGNORE)".into(), "1 2 3 4; 1", 0, ""),
            ("REPERROR (1, TRANSDISCARD)".into(), "1 2 4; 0", 3, ""),
            (format!("REPERROR (-1, EXCEPTION)\n{}", exception("notes")), "1 2 3 4; 1", 0, "2|1|INSERT"),
            (format!("REPERROR (1, TRANSEXCEPTION)\n{}", exception("notes")), "1 2 4; 0", 1, "2|1|INSERT\n3|1|INSERT"),
            (
                format!("REPERROR (1, EXCEPTION)\nREPERROR (DEFAULT2, DISCARD)\n{}", exception("marks")),
                "1 2 3 4; 1",
                1,
                "",
            ),
        ] {
            let target = world.target(engine);
            target.run(&format!("{TABLES} INSERT INTO notes VALUES (2, 'in the way')"));
            let group = world.sink_with(&target, &format!("{rules}\nMAP public.*, TARGET T.*;"));
            let _sink = world.sink(&group);
            assert_eq!(
                (&*held(&target), discards(&world, &format!("dirrpt/{group}.dsc")).len()),
                (rows, discarded),
                "{rules}"
            );
            assert_eq!(target.text("SELECT body FROM notes WHERE id = 2"), "in the way");
            if !failed.is_empty() {
                assert_eq!(
                    target.text("SELECT id, number, op FROM failed WHERE why LIKE '%(id=2)%' ORDER BY id"),
                    failed
                );
            }
            let counted: i64 =
                ["inserts", "skipped", "discards", "exceptions"].map(|name| count(&world, &group, name)).iter().sum();
            assert_eq!(counted, 5, "{rules}");
        }
    }
}

#[test]
fn a_rule_reaches_only_its_error_and_the_maps_below_it() {
    for engine in ENGINES {
        let (world, _capture, target, _) = drifted(engine, "");
        target.run("CREATE TABLE other (id int PRIMARY KEY, body varchar(20) NOT NULL); INSERT INTO other VALUES (2, ''), (4, '')");
        let group = world.sink_with(
            &target,
            "REPERROR (1403, IGNORE)\nMAP public.notes, TARGET T.notes, REPERROR (1, DISCARD), FILTER (RAISEERROR 20001, id <> 3), REPERROR (20001, IGNORE);
             REPERROR (RESET)\nMAP public.notes, TARGET T.other, WHERE (id > 2);",
        );
        world.source.script(THREE);
        world.run(&["sink", &group]).expect(1, &["[duplicate-row]", "(id=4)", ".other"]);
        assert_eq!(held(&target), "1 2; 0");
    }
}

#[test]
fn retries_go_on_once_the_row_is_mended_and_stop_when_they_are_spent() {
    for (engine, action) in ENGINES.into_iter().zip(["RETRYOP MAXRETRIES", "TRANSABORT, DELAYCSECS 20, MAXRETRIES"]) {
        let (world, _capture, target, group) = drifted(engine, &format!("RETRYDELAY 1\nREPERROR (1, {action} 2)"));
        world.source.script(THREE);
        world.run(&["sink", &group]).expect(1, &["(2 of 2)", "[duplicate-row]"]);
        assert_eq!(held(&target), "1 2; 0");
        world.sink_with(&target, &format!("RETRYDELAY 1\nREPERROR (1, {action} 1000)\nMAP public.*, TARGET T.*;"));
        let mut sink = world.start(&["sink", &group]);
        sink.await_log("(1 of 1000)");
        target.run("DELETE FROM notes WHERE id = 2");
        world.wait_for(&group);
        assert_same(&world.source, &target);
    }
}

#[test]
fn a_transaction_larger_than_memory_is_discarded_whole() {
    let (world, _capture, target, group) =
        drifted(Engine::Postgres, "REPERROR (1, TRANSDISCARD)\nDISCARDFILE big.dsc, MEGABYTES 500");
    world.source.script(
        "INSERT INTO notes VALUES (1, 'one');
         BEGIN; INSERT INTO marks SELECT n, n FROM generate_series(1, 60000) n; INSERT INTO notes VALUES (2, 'two'); COMMIT;
         INSERT INTO notes VALUES (4, 'four');",
    );
    let _sink = world.sink(&group);
    assert_eq!((&*held(&target), count(&world, &group, "discards")), ("1 2 4; 0", 60_001));
    target.run("DELETE FROM notes WHERE id = 2");
    world.run(&["sink", &group, "--replay", "big.dsc"]).expect(0, &["Applied 60001 changes"]);
    assert_same(&world.source, &target);
}

#[test]
fn an_error_that_waits_for_the_commit_belongs_to_its_transaction() {
    let (world, _capture, target, group) =
        drifted(Engine::Postgres, "DBOPTIONS NOSUPPRESSTRIGGERS\nREPERROR (2291, TRANSDISCARD)");
    target.run("ALTER TABLE marks ADD FOREIGN KEY (n) REFERENCES notes DEFERRABLE");
    world.source.script(
        "BEGIN; INSERT INTO marks VALUES (1, 1); INSERT INTO notes VALUES (1, 'later'); COMMIT;
         BEGIN; INSERT INTO marks VALUES (2, 99); INSERT INTO notes VALUES (3, 'lost'); COMMIT; INSERT INTO notes VALUES (4, '');",
    );
    let _sink = world.sink(&group);
    assert_eq!((&*held(&target), discards(&world, &format!("dirrpt/{group}.dsc")).len()), ("1 2 4; 1", 2));
}

#[test]
fn a_parked_table_waits_with_those_tied_to_it_while_the_others_flow() {
    let replies = "CREATE TABLE replies (id int PRIMARY KEY, note int, FOREIGN KEY (note) REFERENCES notes (id));";
    for engine in ENGINES {
        let (world, _capture, target, group) = drifted(engine, "RETRYDELAY 1\nREPERROR (DEFAULT, PARK)");
        [&world.source, &target].into_iter().for_each(|database| drop(database.run(replies)));
        let mut sink = world.sink(&group);
        world.source.script(&format!("{THREE} INSERT INTO replies VALUES (1, 4); INSERT INTO marks VALUES (2, 2);"));
        sink.await_log("parked public.notes, public.replies");
        for marks in [2, 3] {
            target.await_true(&format!("SELECT count(*) = {marks} FROM marks"));
            sink.kill();
            sink = world.start(&["sink", &group]);
            world.source.run(&format!("INSERT INTO marks VALUES ({}, 0); UPDATE notes SET body = 'again'", marks + 1));
        }
        target.await_true("SELECT count(*) = 4 FROM marks");
        assert_eq!((&*held(&target), target.number("SELECT count(*) FROM replies")), ("1 2; 4", 0));
        world.await_status(&group, r#""state":"parked","lag"#);
        world.run(&["status", &group]).expect(
            0,
            &["public.notes is parked: [duplicate-row]", "public.replies is parked: it is tied to public.notes"],
        );
        let mut waiting = world.start(&["wait", &group]);
        waiting.await_log("is parked");
        waiting.kill();
        target.run("DELETE FROM notes WHERE id = 2");
        world.wait_for(&group);
        assert_same(&world.source, &target);
        assert_eq!(count(&world, &group, "inserts"), 9);
    }
}

#[test]
fn handlecollisions_spares_history_and_a_key_that_only_changes_its_letter_case() {
    let world = world("CREATE TABLE users (name varchar(9) PRIMARY KEY, n int)");
    let _capture = world.capture();
    let target = world.target(Engine::MySql);
    target.run("CREATE TABLE users (name varchar(9) COLLATE utf8mb4_general_ci PRIMARY KEY, n int); CREATE TABLE history (name varchar(9), n int)");
    let rules =
        "HANDLECOLLISIONS\nMAP public.users, TARGET T.users;\nMAP public.users, TARGET T.history, INSERTALLRECORDS;";
    let group = world.sink_with(&target, rules);
    let _sink = world.sink(&group);
    for change in
        ["INSERT INTO users VALUES ('bob', 1); UPDATE users SET n = 2", "UPDATE users SET name = 'Bob', n = 3"]
    {
        world.source.run(change);
        world.wait_for(&group);
    }
    assert_same(&world.source, &target);
    assert_eq!(target.text("SELECT * FROM history ORDER BY n"), "bob|1\nbob|2\nBob|3");
}

#[test]
fn a_check_that_waits_for_the_commit_spans_the_pieces_of_a_transaction_and_of_a_load() {
    let tree = "CREATE TABLE tree (id int PRIMARY KEY, parent int); CREATE TABLE bulk (id int PRIMARY KEY);";
    let world = world(&format!("{tree} INSERT INTO tree SELECT n, 60000 FROM generate_series(1, 60000) n;"));
    let _capture = world.capture();
    let target = world.target(Engine::Postgres);
    target.run(&format!("{tree} ALTER TABLE tree ADD FOREIGN KEY (parent) REFERENCES tree DEFERRABLE"));
    let rules = format!(
        "SOURCEDB {}\nINITIALLOAD\nDBOPTIONS NOSUPPRESSTRIGGERS\nDISCARDFILE d.dsc, MEGABYTES 500
         MAP public.bulk, TARGET T.bulk;\nMAP public.tree, TARGET T.tree, REPERROR (2291, TRANSDISCARD);",
        world.source.url
    );
    let group = world.sink_with(&target, &rules);
    let _sink = world.sink(&group);
    world.source.script(
        "BEGIN; INSERT INTO tree VALUES (0, -1); INSERT INTO bulk SELECT generate_series(1, 70000); COMMIT; INSERT INTO tree VALUES (-2, 1);",
    );
    world.wait_for(&group);
    assert_eq!(target.text("SELECT count(*), min(id), (SELECT count(*) FROM bulk) FROM tree"), "60001|-2|0");
}

#[test]
fn oracles_numbers_mean_the_same_on_every_target() {
    let world = world("CREATE TABLE t (id int PRIMARY KEY, label text, n bigint)");
    let _capture = world.capture();
    world.source.run("INSERT INTO t VALUES (1, 'too long', 1), (2, NULL, 1), (3, '', 99999), (4, '', -1), (5, '', 1)");
    for engine in ENGINES {
        let target = world.target(engine);
        target.run("CREATE TABLE t (id int PRIMARY KEY, label varchar(3) NOT NULL, n smallint CHECK (n > 0))");
        let rules: String =
            [12899, 1400, 1438, 2290].map(|number| format!("REPERROR ({number}, EXCEPTION)\n")).concat();
        let map = "MAP public.t, TARGET T.t, MAPEXCEPTION (TARGET T.e, INSERTALLRECORDS, COLMAP (id = id, n = @GETENV('LASTERR', 'DBERRNUM')));";
        let _sink = world.sink(&world.sink_with(&target, &format!("CREATETABLES\n{rules}{map}")));
        assert_eq!(target.text("SELECT * FROM e ORDER BY id"), "1|12899\n2|1400\n3|1438\n4|2290");
    }
}
