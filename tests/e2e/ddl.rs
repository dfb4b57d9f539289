//! DDL: through crashes, rules and pumps, with no event trigger, and at a cut-over.

use crate::{ENGINES, NOTES, assert_caught_up, following, source_on, world};
use strait_test_support::{Engine, Process, Proxy, Stack, assert_same_schema};

#[test]
fn a_crash_after_any_statement_of_a_ddl_is_safe_on_mysql() {
    let world = source_on(
        Engine::MySql,
        &Stack::shared(),
        "CREATE TABLE pairs (id int PRIMARY KEY, a int, b int); INSERT INTO pairs VALUES (1, 10, 20)",
    );
    let (target, strait) = following(&world, Engine::MySql);
    strait.stop();
    world.source.run(
        "ALTER TABLE pairs CHANGE a b int AFTER a, CHANGE b a int, ADD c int NOT NULL, RENAME TO swapped;
         INSERT INTO swapped VALUES (2, 1, 2, 3); CREATE TABLE pairs (id int); INSERT INTO pairs VALUES (5)",
    );
    // One to rename the table, four to swap the names, one to alter and one to create.
    for _ in 0..7 {
        Process::start(world.replicate_command(&[&target]).env("STRAIT_FAILPOINT", "sink-ddl-done"), None)
            .await_log("crashing");
    }
    let _strait = world.replicate(&[&target]);
    world.wait();
    assert_same_schema(&world.source, &target);
}

#[test]
fn with_no_event_trigger_a_column_that_came_twice_is_not_taken_for_one() {
    let mut world = world("");
    world.source.give_to_plain_owner();
    world.source.run(NOTES);
    let (target, strait) = following(&world, Engine::MySql);
    strait.stop();
    let add = "ALTER TABLE notes ADD c int DEFAULT 0;";
    world.source.script(&format!("{add} UPDATE notes SET c = 7; ALTER TABLE notes DROP c; {add}"));
    let _strait = world.replicate(&[&target]);
    assert_caught_up(&world, &world.name, &target);
}

#[test]
fn a_migration_shows_whole_or_not_at_all_on_postgres() {
    let world = world(NOTES);
    let (target, strait) = following(&world, Engine::Postgres);
    strait.stop();
    world.source.script(
        "INSERT INTO notes VALUES (3, 'earlier');
         BEGIN; DELETE FROM notes WHERE id = 1; ALTER TABLE notes ADD size int; UPDATE notes SET size = length(body);
         ALTER TABLE notes ALTER size SET NOT NULL; INSERT INTO notes VALUES (4, 'four', 4); COMMIT;",
    );
    Process::start(world.replicate_command(&[&target]).env("STRAIT_FAILPOINT", "sink-ddl-done:2"), None)
        .await_log("crashing");
    assert_eq!(target.text("SELECT * FROM notes ORDER BY id"), "1|one\n2|two\n3|earlier");
    let _strait = world.replicate(&[&target]);
    assert_caught_up(&world, &world.name, &target);
    assert!(target.session().try_rows("INSERT INTO notes VALUES (9, 'no size')").is_err());
}

#[test]
fn rules_select_ddl_in_a_capture_a_pump_and_a_sink() {
    for engine in ENGINES {
        let setup = "CREATE TABLE people (id int PRIMARY KEY, name text); CREATE TABLE kept (id int PRIMARY KEY);
            CREATE TABLE spared (id int PRIMARY KEY); INSERT INTO people VALUES (1, 'a'); INSERT INTO spared VALUES (1);";
        let world = source_on(engine, &Stack::shared(), setup);
        let _capture = world.capture_with("DDL INCLUDE MAPPED &\n EXCLUDE OPTYPE DROP OBJNAME S.kept\nTABLE S.people, COLSEXCEPT (secret*);\nTABLE S.*;");
        let pumped = format!("{}p", world.name);
        world.write("dirprm/pump.prm", &format!("EXTRACT pump\nPASSTHRU\nRMTTRAIL {pumped}\nTABLE *.*;"));
        let _pump = world.start(&["capture", "pump", "--stream", &world.name]);
        let target = world.target(Engine::Postgres);
        let rules = format!(
            "REPLICAT rep\nTARGETDB {}\nSOURCEDB {}\nEXTTRAIL {pumped}\nCREATETABLES\nINITIALLOAD\nDDL EXCLUDE OPTYPE TRUNCATE OBJNAME *.spared
             MAP {2}.*, TARGET public.*;\nINSERTALLRECORDS\nMAP {2}.people, TARGET public.history;",
            target.url,
            world.source.url,
            world.source.schema()
        );
        world.write("dirprm/rep.prm", &rules);
        let _sink = world.sink("rep");
        world.source.script(
            "ALTER TABLE people ADD secret varchar(9) DEFAULT 'hunter2', ADD age int DEFAULT 30; INSERT INTO people VALUES (2, 'b', 'hunter3', 40);
             ALTER TABLE people DROP name; UPDATE people SET age = 41 WHERE id = 2; DROP TABLE kept; TRUNCATE spared;
             CREATE TABLE fresh (id int PRIMARY KEY); INSERT INTO fresh VALUES (1);",
        );
        world.wait_for("rep");
        assert_eq!(target.tables(), ["fresh", "history", "kept", "people", "spared"]);
        assert_eq!(target.text("SELECT * FROM people ORDER BY id"), "1|30\n2|41");
        assert_eq!(target.text("SELECT * FROM history ORDER BY id, age"), "1|a|30\n2|b|40\n2|NULL|41");
        assert_eq!(target.text("SELECT * FROM fresh, spared"), "1|1");
        let dump = world.run(&["dump", &pumped, "--json"]).expect(0, &["\"op\":\"ddl\"", "add age"]).all;
        assert!(!dump.contains("hunter"), "{dump}");
        world.source.script("TRUNCATE people;");
        world.wait_for("rep");
        assert_eq!(target.text("SELECT (SELECT count(*) FROM people), count(*) FROM history"), "0|3");
    }
}

#[test]
fn a_table_that_an_online_schema_change_swaps_in_replaces_the_old_one() {
    let world = source_on(Engine::MySql, &Stack::shared(), NOTES);
    let target = world.target(Engine::Postgres);
    let mut strait = Process::start(world.replicate_command(&[&target]).args(["--tables", "notes"]), None);
    strait.await_log("applying stream");
    world.source.run(
        "CREATE TABLE _notes_new LIKE notes; ALTER TABLE _notes_new ADD stars int DEFAULT 2, DROP body;
         INSERT INTO _notes_new (id) SELECT id FROM notes; RENAME TABLE notes TO _notes_old, _notes_new TO notes;
         DROP TABLE _notes_old; INSERT INTO notes VALUES (3, 3)",
    );
    world.wait();
    world.source.run("RENAME TABLE notes TO aside; DELETE FROM aside WHERE id = 1; RENAME TABLE aside TO notes");
    world.wait();
    target.run("DROP TABLE IF EXISTS _notes_old, aside");
    assert_same_schema(&world.source, &target);
}

#[test]
fn the_last_table_may_be_dropped_and_made_again() {
    for engine in ENGINES {
        let world = source_on(engine, &Stack::shared(), NOTES);
        let (target, strait) = following(&world, engine);
        world.source.run("DROP TABLE notes");
        world.wait();
        assert!(target.tables().is_empty());
        strait.stop();
        world.source.run(NOTES);
        let _strait = world.replicate(&[&target]);
        assert_caught_up(&world, &world.name, &target);
    }
}

#[test]
fn with_no_event_trigger_ddl_is_found_in_the_catalog() {
    for (case, lagging) in [
        ("pg_ddl_add_column_default", false),
        ("pg_ddl_retype", true),
        ("pg_ddl_tables", false),
        ("pg_ddl_tables", true),
    ] {
        let log = crate::cases::run_script(case, &Stack::shared(), &Stack::shared(), lagging, true);
        assert!(log.contains("has no event trigger"), "{log}");
    }
}

#[test]
fn with_no_event_trigger_a_rename_waits_until_its_name_is_free() {
    for meanwhile in ["DROP TABLE b", "ALTER TABLE b ADD n int"] {
        let mut world = world("");
        world.source.give_to_plain_owner();
        for (id, name) in ["a", "b", "c"].iter().enumerate() {
            world.source.run(&format!("CREATE TABLE {name} (id int PRIMARY KEY); INSERT INTO {name} VALUES ({id})"));
        }
        let (target, strait) = following(&world, Engine::Postgres);
        strait.stop();
        world.source.run(
            "ALTER TABLE a RENAME TO x; ALTER TABLE c RENAME TO a; ALTER TABLE b RENAME TO c; ALTER TABLE x RENAME TO b",
        );
        let freezing = [("STRAIT_FAILPOINT", "capture-looked"), ("STRAIT_FAILPOINT_FREEZES", "1")];
        let mut strait = Process::start(world.replicate_command(&[&target]).envs(freezing), None);
        strait.await_stop();
        world.source.run(meanwhile);
        strait.freeze(false);
        strait.await_log("rename to public.c");
        assert_caught_up(&world, &world.name, &target);
    }
}

#[test]
fn a_forged_message_is_no_ddl_and_drop_removes_the_trigger() {
    let world = world(NOTES);
    let (target, strait) = following(&world, Engine::Postgres);
    let forged = "json_build_object('key', 'guess', 'dropped', ARRAY['notes'::regclass::oid::int8])::text";
    world.source.run(&format!("SELECT pg_logical_emit_message(true, 'strait.ddl', {forged})"));
    assert_caught_up(&world, &world.name, &target);
    strait.stop();
    assert_eq!(world.source.number("SELECT count(*) FROM pg_event_trigger"), 3);
    world.run(&["drop", &world.name, "--yes"]).expect(0, &["event triggers"]);
    assert_eq!(world.source.number("SELECT count(*) FROM pg_event_trigger"), 0);
}

#[test]
fn after_a_cut_over_the_target_has_the_counters_defaults_and_indexes() {
    for (engine, setup) in [
        (Engine::Postgres, "CREATE TABLE a (id serial PRIMARY KEY, {}); CREATE TABLE b (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, {});
            CREATE SEQUENCE tickets INCREMENT 5; SELECT nextval('tickets');"),
        (Engine::MySql, "CREATE TABLE a (id int AUTO_INCREMENT PRIMARY KEY, {}); CREATE TABLE b (id bigint unsigned AUTO_INCREMENT PRIMARY KEY, {});"),
    ] {
        let columns = "n int, state varchar(9) NOT NULL DEFAULT 'it''s', made timestamp NOT NULL DEFAULT CURRENT_TIMESTAMP";
        let world = source_on(engine, &Stack::shared(), &(setup.replace("{}", columns) + "CREATE INDEX by_n ON a (n);"));
        let targets = ENGINES.map(|engine| world.target(engine));
        let strait = world.replicated(&[&targets[0], &targets[1]]);
        for table in ["a", "b"] {
            world.source.script(&format!("INSERT INTO {table} (n) VALUES (1), (2), (3); DELETE FROM {table} WHERE n > 1;"));
        }
        world.run(&["wait", &world.name, "--sequences"]).expect(0, &["id goes on at 4"]);
        strait.stop();
        for (target, table) in targets.iter().flat_map(|target| [(target, "a"), (target, "b")]) {
            let found = target.text(&format!("INSERT INTO {table} (n) VALUES (9); SELECT id, state FROM {table} WHERE n = 9"));
            assert_eq!(found, "4|it's", "{engine:?} to {:?}", target.engine);
        }
        assert_eq!(targets[0].number("SELECT count(*) FROM pg_indexes WHERE tablename = 'a'"), 2);
        assert_eq!(targets[1].run("SHOW INDEX FROM a").len(), 2);
        assert!(engine == Engine::MySql || targets[0].number("SELECT nextval('tickets')") == 6);
    }
}

/// The bytes that a sink sends to its target for ten ALTERs of one table, with a row after each.
fn cost_of_alters(tables: usize) -> usize {
    let others: String = (1..tables).map(|number| format!("CREATE TABLE t{number} (id int PRIMARY KEY);")).collect();
    let world = world(&format!("{NOTES}{others}"));
    let mut target = world.target(Engine::Postgres);
    let proxy = Proxy::before(&target, std::time::Duration::ZERO);
    let direct = std::mem::replace(&mut target.url, proxy.url.clone());
    let _strait = world.replicated(&[&target]);
    target.url = direct;
    let before = proxy.sent();
    for number in 10..20 {
        world.source.script(&format!("ALTER TABLE notes ADD c{number} int; INSERT INTO notes VALUES ({number}, '');"));
        target.await_true(&format!("SELECT count(*) = 1 FROM notes WHERE id = {number}"));
    }
    proxy.sent() - before
}

#[test]
fn full_a_ddl_costs_no_more_among_a_thousand_tables_than_among_ten() {
    let [few, many] = [10, 1000].map(cost_of_alters);
    eprintln!("ten ALTERs sent {few} bytes among 10 tables, and {many} among 1,000");
    // The checkpoints of idle tables move by the clock, so a slower run sends a little more.
    assert!(many < few * 2, "{few} bytes among 10 tables, and {many} among 1,000");
}

fn loading(world: &strait_test_support::World, maps: &str) -> String {
    format!("SOURCEDB {}\nCREATETABLES\nINITIALLOAD\n{maps}", world.source.url)
}

#[test]
fn a_parent_that_is_made_anew_and_not_mapped_still_cascades() {
    let parent = "CREATE TABLE parents (id int PRIMARY KEY); INSERT INTO parents VALUES (1), (2), (3);";
    let child = "CREATE TABLE kids (id int PRIMARY KEY, FOREIGN KEY (id) REFERENCES parents (id) ON DELETE CASCADE)";
    let world =
        source_on(Engine::MySql, &Stack::shared(), &format!("{parent} {child}; INSERT INTO kids VALUES (1), (2), (3)"));
    let _capture = world.capture_with("DDL\nTABLE S.*;");
    let target = world.target(Engine::Postgres);
    let group = world.sink_with(&target, &loading(&world, "MAP S.kids, TARGET T.*;"));
    let _sink = world.sink(&group);
    world.source.run(&format!(
        "DELETE FROM parents WHERE id = 1; SET foreign_key_checks = 0; DROP TABLE parents; {parent}
         SET foreign_key_checks = 1; DELETE FROM parents WHERE id = 2"
    ));
    world.wait_for(&group);
    assert_eq!(target.text("SELECT id FROM kids"), "3");
}

#[test]
fn a_shared_target_takes_a_new_table_and_stops_at_a_column_that_its_sources_fill_differently() {
    let shard = |id: u8| format!("CREATE TABLE s{id} (id int PRIMARY KEY); INSERT INTO s{id} VALUES ({id});");
    for engine in ENGINES {
        let world = world(&shard(1));
        let _capture = world.capture_with("DDL\nTABLE S.*;");
        let target = world.target(engine);
        let group = world.sink_with(&target, &loading(&world, "MAP S.s*, TARGET T.merged;"));
        let sink = world.sink(&group);
        world.source.run(&shard(2));
        target.await_true("SELECT count(*) = 2 FROM merged");
        let add = |column: &str, first: u8, second: u8| {
            format!(
                "ALTER TABLE s1 ADD {column} int DEFAULT {first}; ALTER TABLE s2 ADD {column} int DEFAULT {second};"
            )
        };
        world.source.script(&add("a", 4, 4));
        world.wait_for(&group);
        world.source.script(&add("b", 5, 6));
        sink.finish().expect(1, &["[load-needed]", "drop that target table"]);
        target.run("DROP TABLE merged");
        let _sink = world.sink(&group);
        assert_eq!(target.text("SELECT * FROM merged ORDER BY id"), "1|4|5\n2|4|6");
    }
}

#[test]
fn a_sink_that_never_loads_drops_a_table_once() {
    for rules in ["DDL\nCREATETABLES", "CREATETABLES"] {
        let world = crate::world("CREATE TABLE gone (id int PRIMARY KEY); CREATE TABLE kept (id int PRIMARY KEY)");
        let _capture = world.capture_with("DDL\nTABLE S.*;");
        let target = world.target(Engine::Postgres);
        let group = world.sink_file(&target, rules);
        let sink = world.sink(&group);
        world.source.script("INSERT INTO gone VALUES (1); DROP TABLE gone; INSERT INTO kept VALUES (1)");
        world.wait_for(&group);
        let log = sink.stop().all + &world.sink(&group).stop().all;
        assert_eq!(log.matches("drop public.gone").count(), 1, "{log}");
        assert_eq!(target.number("SELECT count(*) FROM kept"), 1);
    }
}
