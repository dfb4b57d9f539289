//! GoldenGate's ways to load: through the stream, by a task, by files, and from a backup.

use crate::{ENGINES, NOTES, assert_caught_up, crash_at, source_on, world};
use serde_json::Value;
use strait_test_support::{Engine, Stack, World, assert_same, assert_same_schema, eventually, root};

fn family(engine: Engine) -> World {
    let rows =
        |parent: fn(i32) -> i32| (1..=200).map(|n| format!("({n}, {})", parent(n))).collect::<Vec<_>>().join(", ");
    let whole = if engine == Engine::Postgres { "ALTER TABLE events REPLICA IDENTITY FULL;" } else { "" };
    let setup = format!(
        "CREATE TABLE z_parent (id int PRIMARY KEY, n int); INSERT INTO z_parent VALUES {};
         CREATE TABLE child (id int PRIMARY KEY, parent int, FOREIGN KEY (parent) REFERENCES z_parent (id) ON DELETE CASCADE);
         INSERT INTO child VALUES {}; CREATE TABLE events (n int); {whole} INSERT INTO events VALUES (0), (0);",
        rows(|_| 0),
        rows(|n| n),
    );
    source_on(engine, &Stack::shared(), &setup)
}

/// A parent goes with its child, and both come back.
fn change(world: &World, round: &mut i32) {
    *round += 1;
    let id = *round % 200 + 1;
    world.source.run(&format!(
        "INSERT INTO events VALUES ({round}); DELETE FROM z_parent WHERE id = {id};
         INSERT INTO z_parent VALUES ({id}, {round}); INSERT INTO child VALUES ({}, {id})",
        1000 + *round
    ));
}

fn extract(world: &World, lines: &str) {
    let url = &world.source.url;
    let schema = world.source.schema();
    world.write("dirprm/ext.prm", &format!("EXTRACT ext\nSOURCEDB {url}\n{lines}\nTABLE {schema}.*;"));
}

#[test]
fn a_stream_that_begins_with_a_load_feeds_sinks_with_no_login_to_the_source() {
    for engine in ENGINES {
        let world = family(engine);
        let mut round = 0;
        extract(&world, &format!("EXTTRAIL {}\nINITIALLOAD\nLOADOPTIONS RATE 100", world.name));
        let targets = ENGINES.map(|engine| world.target(engine));
        let groups = targets.each_ref().map(|target| world.sink_file(target, "CREATETABLES"));
        let name = &world.name;
        let schema = world.source.schema();
        world.write("dirprm/pump.prm", &format!("EXTRACT pump\nRMTTRAIL {name}far\nTABLE {schema}.*;"));
        let far = world.home().join(format!("dirprm/{}.prm", groups[1]));
        std::fs::write(
            &far,
            std::fs::read_to_string(&far).unwrap().replace(&format!("EXTTRAIL {name}"), &format!("EXTTRAIL {name}far")),
        )
        .unwrap();
        let _pump = world.start(&["capture", "pump", "--stream", name]);
        let sinks = groups.each_ref().map(|group| world.start(&["sink", group]));
        for point in ["capture-after-commit:2", "capture-before-commit:3"] {
            crash_at(point, &mut world.command(&["capture", "ext"]));
            change(&world, &mut round);
        }
        assert!(targets.iter().all(|target| target.tables().is_empty()), "a part of the load was applied");
        let capture = world.start(&["capture", "ext"]);
        eventually("the load is published", || {
            change(&world, &mut round);
            capture.log().contains("the load is published")
        });
        capture.kill();
        change(&world, &mut round);
        let capture = world.start(&["capture", "ext"]);
        groups.iter().zip(&targets).for_each(|(group, target)| assert_caught_up(&world, group, target));
        assert!(sinks.iter().chain([&capture]).all(|process| !process.log().contains("taking a snapshot")));
        let events = world.run(&["dump", name, "--json"]).stdout;
        let events = events.lines().map(|line| line.parse::<Value>().unwrap());
        let loaded = events.filter(|event| event["op"] == "load" && event["table"] == format!("{schema}.z_parent"));
        assert!((199..=200).contains(&loaded.count()), "each row is there once");
    }
}

#[test]
fn goldengates_load_tasks_run_and_end_and_say_where_the_changes_join() {
    let world = family(Engine::Postgres);
    let mut round = 0;
    let _capture = world.capture();
    let name = &world.name;
    let source = &world.source.url;
    for (engine, output, input) in [
        (Engine::Postgres, format!("RMTTASK REPLICAT, GROUP {name}a"), format!("REPLICAT {name}a")),
        (Engine::MySql, format!("RMTTASK REPLICAT, GROUP {name}b"), format!("REPLICAT {name}b\nBULKLOAD")),
        (
            Engine::MySql,
            format!("RMTFILE ./dirdat/{name}c.dat, PURGE"),
            format!("SPECIALRUN\nEND RUNTIME\nEXTFILE ./dirdat/{name}c.dat"),
        ),
    ] {
        let target = world.target(engine);
        let is_direct = output.starts_with("RMTTASK");
        let sink = if is_direct { output.rsplit(' ').next().unwrap() } else { "special" };
        world.write(
            "dirprm/load.prm",
            &format!("SOURCEISTABLE\nSOURCEDB {source}\nRMTHOST far.invalid, MGRPORT 7809\n{output}\nTABLE public.*;"),
        );
        let url = &target.url;
        let schema = target.schema();
        world.write(
            &format!("dirprm/{sink}.prm"),
            &format!("{input}\nTARGETDB {url}\nCREATETABLES\nMAP public.*, TARGET {schema}.*;"),
        );
        change(&world, &mut round);
        let mut ended = world.run(&["capture", "load"]).expect(0, &["holds the tables as of CSN"]);
        if !is_direct {
            ended = world.run(&["sink", sink]).expect_status(0);
        }
        assert_same(&world.source, &target);
        assert_eq!(
            world.source.number("SELECT count(*) FROM pg_replication_slots WHERE database = current_database()"),
            1
        );
        change(&world, &mut round);
        let group = world.sink_file(&target, "");
        let csn = ended.stdout.split_whitespace().last().unwrap();
        let _sink = world.start(&["sink", &group, "--aftercsn", csn]);
        assert_caught_up(&world, &group, &target);
    }
    world.write("f.prm", "SOURCEISTABLE\nUSERIDALIAS a\nEXTFILE aa\nTABLE a.b, SQLPREDICATE \"WHERE c > 1\";");
    world.run(&["check", "--offline", "f.prm"]).expect(2, &["f.prm:4", "would ignore SQLPREDICATE"]);
}

#[test]
fn files_are_read_by_the_targets_own_loader_and_join_the_stream_exactly() {
    for (engine, cases) in [
        (Engine::Postgres, ["pg-awkward-names", "pg-generated-identity", "pg-arrays-null-elements"]),
        (Engine::MySql, ["mysql-all-types", "mysql-bit-year", "mysql-charsets"]),
    ] {
        let world = family(engine);
        let mut round = 0;
        for case in cases {
            world.source.script(&std::fs::read_to_string(root().join(format!("tests/cases/{case}.sql"))).unwrap());
        }
        world.source.script(
            r#"CREATE TABLE words (id int PRIMARY KEY, word text);
            INSERT INTO words VALUES (1, ''), (2, NULL), (3, 'NULL'), (4, '\\N'), (5, 'a,"b''\\'), (6, 'two
            lines '), (7, '"');"#,
        );
        let _capture = world.capture();
        for target in ENGINES.map(|engine| world.target(engine)) {
            let group = world.sink_file(&target, "CREATETABLES");
            let folder = world.home().join(&target.name);
            change(&world, &mut round);
            world.run(&["load", &group, "--csv", &target.name]).expect(0, &["load.sql", "--from-files"]);
            world.run(&["load", &group, "--csv", &target.name]).expect(2, &["not empty"]);
            change(&world, &mut round);
            let start = ["sink", &group, "--from-files", &target.name];
            world.run(&start).expect(1, &["has 0 rows, but its files have"]);
            target.run_file(&folder, "load.sql").finish().expect_status(0);
            let mut sink = world.start(&start);
            sink.await_log("applying stream");
            world.wait_for(&group);
            assert_same_schema(&world.source, &target);
        }
    }
}

#[test]
fn a_backup_as_of_a_csn_is_joined_at_that_csn() {
    let world = world(&format!("{NOTES} CREATE TABLE events (n int); ALTER TABLE events REPLICA IDENTITY FULL;"));
    let _capture = world.capture();
    let target = world.target(Engine::Postgres);
    world.source.run("INSERT INTO events VALUES (1)");
    // As the manual has it: a temporary slot gives a snapshot and its place, and pg_dump reads that snapshot.
    let script = r#"CREATE_REPLICATION_SLOT strait_backup_NAME TEMPORARY LOGICAL pgoutput EXPORT_SNAPSHOT \gset
        \setenv SNAPSHOT :snapshot_name
        \! psql -Xqc 'INSERT INTO events VALUES (2)' SOURCE && pg_dump --snapshot=$SNAPSHOT -n public SOURCE | psql -Xq -o /dev/null TARGET
        \echo :consistent_point"#;
    let script =
        script.replace("NAME", &world.name).replace("SOURCE", &world.source.url).replace("TARGET", &target.url);
    let mut psql = std::process::Command::new("psql");
    psql.args(["-Xq", &format!("{}?replication=database", world.source.url)]);
    let dumped = strait_test_support::Process::start(&mut psql, Some(&script)).finish().expect_status(0);
    assert_eq!(target.text("SELECT n FROM events"), "1", "{}", dumped.all);
    world.source.run("INSERT INTO events VALUES (3)");
    let group = world.sink_file(&target, "");
    let _sink = world.start(&["sink", &group, "--atcsn", dumped.stdout.trim()]);
    assert_caught_up(&world, &group, &target);
}

#[test]
fn a_capture_publishes_rows_again_through_a_crash_and_sinks_pass_over_them() {
    for engine in ENGINES {
        let world = source_on(engine, &Stack::shared(), &format!("{NOTES} CREATE TABLE events (n int)"));
        if engine == Engine::Postgres {
            world.source.run("ALTER TABLE events REPLICA IDENTITY FULL");
        }
        let rules = "INITIALLOAD\nTABLE S.*;";
        let capture = world.capture_with(rules);
        let target = world.target(Engine::Postgres);
        let group = world.loading_sink_file(&target);
        let _sink = world.sink(&group);
        world.source.run("INSERT INTO events VALUES (1), (1)");
        world.wait_for(&group);
        capture.stop();
        world.run(&["load", "ext", "events"]).expect(1, &["ext is not running", "once it is started"]);
        crash_at("capture-after-commit", &mut world.command(&["capture", "ext"]));
        world.source.run("INSERT INTO events VALUES (2)");
        let _capture = world.capture_with(rules);
        let published = || world.run(&["dump", &world.name, "--json"]).stdout.matches(r#""op":"load""#).count();
        eventually("it has begun the rows anew", || published() == 2 + 2 + 3);
        let rewrite = match engine {
            Engine::Postgres => "ALTER TABLE notes ALTER body TYPE text USING upper(body)",
            Engine::MySql => "ALTER TABLE notes MODIFY id varchar(9)",
        };
        world.source.script(&format!("{rewrite}; INSERT INTO events VALUES (3)"));
        eventually("it has published the rewritten table unasked", || published() == 2 + 2 + 3 + 2);
        world.run(&["load", "ext", "events", "nothing"]).expect(2, &["captures no table nothing"]);
        world.wait_for(&group);
        strait_test_support::assert_same_table(&world.source, &target, "events");
    }
}

#[test]
fn a_table_that_cannot_be_published_again_does_not_hold_the_log_up() {
    let world = source_on(Engine::MySql, &Stack::shared(), &format!("{NOTES} CREATE TABLE gone (id int PRIMARY KEY)"));
    let rules = "INITIALLOAD\nDDL\nTABLE S.*;";
    let capture = world.capture_with(rules);
    world.wait_for("ext");
    capture.stop();
    world.run(&["load", "ext", "gone"]).expect(1, &["not running"]);
    world.source.script("DROP TABLE gone; INSERT INTO notes VALUES (3, 'later')");
    let _capture = world.capture_with(rules);
    world.wait_for("ext");
    world.run(&["dump", &world.name]).expect(0, &["later"]);

    let mut world = source_on(Engine::Postgres, &Stack::shared(), "");
    world.source.give_to_plain_owner();
    world.source.script(NOTES);
    let _capture = world.capture();
    world.wait_for("ext");
    world.source.script("ALTER TABLE notes ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY; CREATE POLICY open ON notes USING (true)");
    world.run(&["load", "ext"]).expect(1, &["could not read every table", "row-level security"]);
    world.source.run("INSERT INTO notes VALUES (3, 'later')");
    world.wait_for("ext");
    world.run(&["dump", &world.name]).expect(0, &["later"]);
}
