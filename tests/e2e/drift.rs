//! Changes beside the stream, on either side, that would otherwise leave a wrong row with no error.

use crate::{ENGINES, NOTES, assert_caught_up, following, source_on, world};
use strait_test_support::{Engine, Process, Stack};

#[test]
fn a_target_column_that_is_narrowed_under_a_running_sink_rounds_nothing() {
    let narrowings = ["ALTER TABLE pay ALTER amount TYPE numeric(8, 1)", "ALTER TABLE pay MODIFY amount decimal(8, 1)"];
    for (engine, narrowing) in ENGINES.into_iter().zip(narrowings) {
        let world = world("CREATE TABLE pay (id int PRIMARY KEY, amount numeric(8, 3))");
        let (target, strait) = following(&world, engine);
        target.run(narrowing);
        world.source.run("INSERT INTO pay VALUES (1, 1.234)");
        strait.finish().expect(1, &["[value-does-not-fit]", "amount"]);
        assert_eq!(target.number("SELECT count(*) FROM pay"), 0);
    }
}

#[test]
fn a_target_trigger_that_is_made_under_a_running_sink_changes_nothing() {
    let triggers = [
        "CREATE FUNCTION spoil() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.body = 0; RETURN NEW; END';
         CREATE TRIGGER spoil BEFORE INSERT ON notes FOR EACH ROW EXECUTE FUNCTION spoil()",
        "CREATE TRIGGER spoil BEFORE INSERT ON notes FOR EACH ROW SET NEW.body = 0",
    ];
    for (engine, trigger) in ENGINES.into_iter().zip(triggers) {
        let world = world(NOTES);
        let mut target = world.target(engine);
        if engine == Engine::Postgres {
            target.give_to_plain_owner();
        }
        let strait = world.replicated(&[&target]);
        target.run(trigger);
        world.source.run("INSERT INTO notes VALUES (3, 'three')");
        strait.finish().expect(1, &["[target-setup]", "trigger"]);
        assert_eq!(target.number("SELECT count(*) FROM notes"), 2);
    }
}

#[test]
fn what_an_altered_publication_left_out_comes_by_a_load() {
    let world = world(NOTES);
    let (target, strait) = following(&world, Engine::Postgres);
    let publish = |what| format!("ALTER PUBLICATION strait_{} SET (publish = '{what}');", world.name);
    let only_inserts = publish("insert");
    let all = publish("insert, update, delete, truncate");
    world.source.script(&format!("BEGIN; {only_inserts} UPDATE notes SET body = 'unseen'; {all} COMMIT;"));
    assert_caught_up(&world, &world.name, &target);

    world.source.script(&format!("{only_inserts} DELETE FROM notes WHERE id = 1;"));
    strait.finish().expect(1, &["[log-lost]"]);
    world.source.run(&all);
    let mut capture = world.start(&["capture", &world.name, "--recheck-log"]);
    capture.await_log("capturing");
    let _sink = world.start(&["sink", &world.name]);
    assert_caught_up(&world, &world.name, &target);
}

#[test]
fn a_generated_column_holds_what_the_source_stored_when_its_rule_changes() {
    let mut world = world("");
    world.source.give_to_plain_owner();
    let function = |factor| format!("CREATE OR REPLACE FUNCTION f(int) RETURNS int IMMUTABLE RETURN $1 * {factor};");
    world.source.script(&format!(
        "{} CREATE TABLE called (id int PRIMARY KEY, g int GENERATED ALWAYS AS (f(id)) STORED);
         CREATE TABLE freed (id int PRIMARY KEY, g int GENERATED ALWAYS AS (id * 2) STORED);",
        function(2)
    ));
    let postgres = world.target(Engine::Postgres);
    let mysql = world.target(Engine::MySql);
    let mut command = world.replicate_command(&[&postgres]);
    let name = format!("freed_{}", world.name);
    let mut strait = Process::start(command.args(["--name", &name, "--tables", "freed"]), None);
    strait.await_log("applying stream");
    world.replicated(&[&mysql]).stop();
    world.source.script(&format!(
        "INSERT INTO called VALUES (1); {} ALTER TABLE freed ALTER g DROP EXPRESSION; INSERT INTO freed VALUES (1, 7);",
        function(3)
    ));
    let _strait = world.replicate(&[&mysql]);
    assert_caught_up(&world, &world.name, &mysql);
    world.wait_for(&name);
    assert_eq!(postgres.text("SELECT * FROM freed"), "1|7");
}

#[test]
fn a_column_that_takes_a_dropped_ones_name_leaves_nothing_of_that() {
    let setup = "CREATE TABLE t (id int PRIMARY KEY, x int); INSERT INTO t VALUES (1, 1), (2, 2);";
    for engine in ENGINES {
        let world = source_on(engine, &Stack::shared(), setup);
        let target = world.target(Engine::Postgres);
        let mut strait = Process::start(world.replicate_command(&[&target]).arg("--no-ddl"), None);
        strait.await_log("applying stream");
        for statements in [&["DROP x, ADD x int"][..], &["DROP x", "ADD x int"]] {
            world.source.run("UPDATE t SET x = 9");
            for statement in statements {
                world.wait();
                world.source.run(&format!("ALTER TABLE t {statement}"));
            }
            assert_caught_up(&world, &world.name, &target);
        }
    }
    for (in_capture, in_sink) in [(", WHERE (x = 1)", ""), ("", ", WHERE (x = 1)")] {
        let world = world(setup);
        let _capture = world.capture_with(&format!("DDL\nTABLE S.t{in_capture};"));
        let target = world.target(Engine::Postgres);
        let rules = format!("SOURCEDB {}\nCREATETABLES\nINITIALLOAD\nMAP S.t, TARGET T.t{in_sink};", world.source.url);
        let group = world.sink_with(&target, &rules);
        let _sink = world.sink(&group);
        world.source.run("ALTER TABLE t DROP x, ADD x int DEFAULT 1");
        assert_caught_up(&world, &group, &target);
    }
}

#[test]
fn mariadb_is_followed_where_it_goes_by_an_enums_number_or_takes_no_text_for_null() {
    let setup = "CREATE TABLE parent (k enum('a', 'b') PRIMARY KEY);
        CREATE TABLE child (id int PRIMARY KEY, k enum('b', 'a'), FOREIGN KEY (k) REFERENCES parent (k) ON DELETE CASCADE);
        INSERT INTO parent VALUES ('a'), ('b'); INSERT INTO child VALUES (1, 'a'), (2, 'b')";
    let world = source_on(Engine::MySql, &Stack::shared(), setup);
    let (target, _strait) = following(&world, Engine::MySql);
    world.source.run(
        "DELETE FROM parent WHERE k = 'a'; SET sql_mode = 'STRICT_ALL_TABLES,EMPTY_STRING_IS_NULL';
         ALTER TABLE parent ADD u varchar(9) DEFAULT ''",
    );
    assert_caught_up(&world, &world.name, &target);
}
