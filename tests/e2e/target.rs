//! What can go wrong on a target.

use crate::{ENGINES, NOTES, assert_caught_up, following, world};
use strait_test_support::{Database, Engine, Stack, assert_has, freeze};

pub fn await_blocked_writer(target: &Database) {
    target.await_true(match target.engine {
        Engine::Postgres => "SELECT count(*) > 0 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'",
        Engine::MySql => "SELECT count(*) > 0 FROM information_schema.processlist WHERE db = database() AND info LIKE 'UPDATE%notes%' AND time_ms > 300",
    });
}

#[test]
fn a_missing_table_is_reported_with_its_fix_before_anything_is_applied() {
    for engine in ENGINES {
        let world = world(
            "CREATE TABLE customers (id int PRIMARY KEY); CREATE TABLE orders (id int PRIMARY KEY, total numeric(8, 2) NOT NULL);",
        );
        let _capture = world.capture();
        let target = world.target(engine);
        target.run("CREATE TABLE customers (id int PRIMARY KEY); CREATE TABLE order_s (id int); CREATE TABLE unrelated (id int)");
        world.source.run("INSERT INTO customers VALUES (1); INSERT INTO orders VALUES (1, 9.5)");
        let group = world.sink_file(&target, "");
        let map = format!("{group}.prm:4: MAP public.*, TARGET {}.*;", target.schema());
        let expected = ["[missing-table]", &map, ".order_s", "CREATE TABLE"];
        world.run(&["check", &group]).expect(1, &expected);
        let report = world.run(&["sink", &group]).expect(1, &expected).all;
        assert!(!report.contains("unrelated"));
        assert_eq!(target.number("SELECT count(*) FROM customers"), 0);
        assert_eq!(world.status(&group)["state"], "failed");
        world.run(&["wait", &group]).expect(1, &["has stopped on an error", "missing-table"]);

        target.run(&report[report.rfind("CREATE TABLE").unwrap()..]);
        let _sink = world.start(&["sink", &group]);
        assert_caught_up(&world, &group, &target);
    }
}

#[test]
fn a_missing_or_duplicate_row_is_named_even_inside_a_folded_batch() {
    let batch = "INSERT INTO notes SELECT n, 'x' FROM generate_series(100, 600) n; UPDATE notes SET body = 'y'; DELETE FROM notes WHERE id = 500";
    for engine in ENGINES {
        for (drift, mend, expected) in [
            (
                "DELETE FROM notes WHERE id = 2",
                "INSERT INTO notes VALUES (2, '')",
                ["[missing-row]", "update row (id=2) of public.notes"],
            ),
            (
                "INSERT INTO notes VALUES (500, '')",
                "DELETE FROM notes WHERE id = 500",
                ["[duplicate-row]", "insert row (id=500)"],
            ),
        ] {
            let world = world(NOTES);
            let (target, strait) = following(&world, engine);
            target.run(drift);
            world.source.run(batch);
            strait.finish().expect(1, &expected);
            assert_eq!(target.number("SELECT count(*) FROM notes WHERE id = 100"), 0);
            target.run(mend);
            let _strait = world.replicate(&[&target]);
            assert_caught_up(&world, &world.name, &target);
        }
    }
}

#[test]
fn a_value_that_would_be_rounded_or_cut_stops_the_sink() {
    for engine in ENGINES {
        let world = world("CREATE TABLE prices (id int PRIMARY KEY, amount numeric(9, 3), label text, count bigint)");
        let target = world.target(engine);
        target.run("CREATE TABLE prices (id int PRIMARY KEY, amount decimal(9, 2), label varchar(3), count smallint)");
        let mut strait = world.replicated(&[&target]);
        for (row, named, column, ty) in [
            ("1, 1.005, '', 0", "column amount", "amount", "decimal(9, 3)"),
            ("2, 1, 'abc ', 0", "column label", "label", "text"),
            ("3, 1, '', 99999", "(id=3)", "count", "bigint"),
        ] {
            world.source.run(&format!("INSERT INTO prices VALUES ({row})"));
            strait.finish().expect(1, &["[value-does-not-fit]", "public.prices", named]);
            target.run(&match engine {
                Engine::Postgres => format!("ALTER TABLE prices ALTER {column} TYPE {ty}"),
                Engine::MySql => format!("ALTER TABLE prices MODIFY {column} {ty}"),
            });
            strait = world.replicated(&[&target]);
        }
        assert_caught_up(&world, &world.name, &target);
    }
}

#[test]
fn mysql_is_never_given_a_stand_in_for_what_it_cannot_hold() {
    let world = world("CREATE TABLE eras (id int PRIMARY KEY, until date); INSERT INTO eras VALUES (7, 'infinity')");
    let target = world.target(Engine::MySql);
    world
        .replicate(&[&target])
        .finish()
        .expect(1, &["[value-does-not-fit]", "(id=7)", "column until", "no such value"]);
}

const FAMILY: &str = "CREATE TABLE parents (id int PRIMARY KEY, name varchar(9));
    CREATE TABLE kids (id int PRIMARY KEY, parent int, FOREIGN KEY (parent) REFERENCES parents (id) ON DELETE CASCADE ON UPDATE CASCADE);
    CREATE TABLE audit (parent int);";
const POSTGRES_AUDIT: &str = "CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO audit VALUES (NEW.id); RETURN NEW; END';
    CREATE TRIGGER noted AFTER INSERT ON parents FOR EACH ROW EXECUTE FUNCTION note();";
const FAMILY_ROWS: &str =
    "INSERT INTO parents VALUES (1, 'a'), (2, 'b'); INSERT INTO kids VALUES (1, 1), (2, 1), (3, 2);";
const FAMILY_CHANGES: &str =
    "INSERT INTO parents VALUES (3, 'c'); DELETE FROM parents WHERE id = 1; UPDATE parents SET id = 20 WHERE id = 2;";

#[test]
fn postgres_triggers_and_cascades_do_not_repeat_the_log() {
    let world = world(&format!("{FAMILY}{POSTGRES_AUDIT}{FAMILY_ROWS}"));
    let target = world.target(Engine::Postgres);
    target.run(&format!(
        "{FAMILY}{POSTGRES_AUDIT} CREATE TABLE seen (id serial, what text);
         CREATE FUNCTION see() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO seen (what) VALUES (TG_OP); RETURN NULL; END';
         CREATE TRIGGER watcher AFTER UPDATE OR DELETE ON kids FOR EACH ROW EXECUTE FUNCTION see();
         ALTER TABLE kids ENABLE ALWAYS TRIGGER watcher;"
    ));
    let strait = world.replicated(&[&target]);
    assert_has(&strait.log(), &["trigger watcher on public.kids"]);
    world.source.run(&format!("{FAMILY_CHANGES} UPDATE kids SET id = 30"));
    assert_caught_up(&world, &world.name, &target);
    assert_eq!(target.text("SELECT string_agg(what, ' ' ORDER BY id) FROM seen"), "DELETE DELETE UPDATE UPDATE");
}

#[test]
fn mysql_triggers_must_be_guarded_and_cascades_do_not_repeat_the_log() {
    let world = world(&format!("{FAMILY}{POSTGRES_AUDIT}{FAMILY_ROWS}"));
    let target = world.target(Engine::MySql);
    let trigger = |body: &str| format!("CREATE OR REPLACE TRIGGER noted AFTER INSERT ON parents FOR EACH ROW {body}");
    target.run(&format!("{FAMILY}{}", trigger("INSERT INTO audit VALUES (NEW.id)")));
    world.replicate(&[&target]).finish().expect(1, &["[target-setup]", "trigger noted", "@strait_sink"]);
    target.run("CREATE TRIGGER doubled BEFORE INSERT ON kids FOR EACH ROW SET @rate = 2, NEW.id = NEW.id * @rate");
    world.replicate(&[&target]).finish().expect(1, &["[target-setup]", "trigger doubled"]);
    target.run("DROP TRIGGER doubled");
    target.run(&trigger("IF @strait_sink IS NULL THEN INSERT INTO audit VALUES (NEW.id); END IF"));
    let _strait = world.replicated(&[&target]);
    world.source.run(FAMILY_CHANGES);
    assert_caught_up(&world, &world.name, &target);
}

#[test]
fn existing_tables_keep_their_own_columns_and_identity_rules() {
    let columns = "id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, number int GENERATED ALWAYS AS IDENTITY, body text";
    let world = world(&format!("CREATE TABLE notes ({columns}); INSERT INTO notes (body) VALUES ('a'), ('b'), ('c');"));
    let target = world.target(Engine::Postgres);
    target.run(&format!("CREATE TABLE notes (mine text, {columns})"));
    let _strait = world.replicated(&[&target]);
    target.run("UPDATE notes SET mine = body");
    world
        .source
        .run("UPDATE notes SET body = upper(body); UPDATE notes SET id = DEFAULT, number = DEFAULT WHERE id = 1");
    assert_caught_up(&world, &world.name, &target);
    assert_eq!(target.text("SELECT id, mine FROM notes ORDER BY id"), "2|b\n3|c\n4|a");
}

#[test]
fn a_first_load_never_overwrites_rows_and_a_dropped_table_is_loaded_anew() {
    let world = world(NOTES);
    let target = world.target(Engine::MySql);
    target
        .run("CREATE TABLE notes (id int PRIMARY KEY, body text) ENGINE=MyISAM; INSERT INTO notes VALUES (9, 'mine')");
    world.replicate(&[&target]).finish().expect(1, &["holds rows", "ENGINE=InnoDB"]);
    assert_eq!(world.source.number("SELECT count(*) FROM pg_publication"), 0);
    for _ in 0..2 {
        target.run("DROP TABLE notes");
        let strait = world.replicated(&[&target]);
        assert_caught_up(&world, &world.name, &target);
        strait.stop();
    }
}

#[test]
fn with_ddl_off_a_new_column_stops_the_sink_with_the_alter_that_fixes_it() {
    for (from, to) in [(Engine::Postgres, Engine::MySql), (Engine::MySql, Engine::Postgres)] {
        let world = crate::source_on(from, &strait_test_support::Stack::shared(), NOTES);
        let target = world.target(to);
        let start = || world.start(&["replicate", "--no-ddl", &world.source.url, &target.url]);
        let mut strait = start();
        strait.await_log("the load is complete");
        world.source.script("INSERT INTO notes VALUES (3, 'before'); ALTER TABLE notes ADD stars int; INSERT INTO notes VALUES (4, 'after', 5);");
        let report = strait.finish().expect(1, &["[missing-column]", "stars"]).all;
        target.run(report[report.rfind("ALTER TABLE").unwrap()..].lines().next().unwrap());
        let _strait = start();
        assert_caught_up(&world, &world.name, &target);
    }
}

#[test]
fn a_deadlock_on_the_target_retries_the_whole_batch() {
    let world =
        world(&format!("{NOTES} CREATE TABLE marks (id int PRIMARY KEY, n int); INSERT INTO marks VALUES (1, 0);"));
    let (target, mut strait) = following(&world, Engine::Postgres);
    let mut rival = target.session();
    rival.run("SET deadlock_timeout = '1h'; BEGIN; SELECT FROM notes FOR UPDATE");
    target.run(&format!("ALTER DATABASE {} SET deadlock_timeout = '5s'", target.name));
    strait.stop();
    strait = world.replicated(&[&target]);
    world.source.run("UPDATE marks SET n = 1; UPDATE notes SET body = 'x'");
    await_blocked_writer(&target);
    rival.run("SELECT FROM marks FOR UPDATE; COMMIT");
    strait.await_log("deadlock detected");
    assert_caught_up(&world, &world.name, &target);
}

#[test]
fn other_schemas_keep_their_names_and_several_tables_may_share_a_target() {
    let world = world("CREATE SCHEMA east; CREATE SCHEMA west; CREATE TABLE east.sales (id int PRIMARY KEY); CREATE TABLE west.sales (id int PRIMARY KEY);
        INSERT INTO east.sales VALUES (1); INSERT INTO west.sales VALUES (2);");
    let (target, _strait) = following(&world, Engine::Postgres);
    assert_eq!(target.text("SELECT * FROM east.sales, west.sales"), "1|2");
    let group = world.sink_file(
        &target,
        &format!("SOURCEDB {}\nCREATETABLES\nINITIALLOAD\nMAP *.sales, TARGET public.all_sales;", world.source.url),
    );
    let sink = world.start(&["sink", &group]);
    world.wait_for(&group);
    world.source.run("INSERT INTO west.sales VALUES (3); DELETE FROM east.sales; INSERT INTO west.sales VALUES (1)");
    world.wait_for(&group);
    assert_eq!(target.text("SELECT id FROM all_sales ORDER BY id"), "1\n2\n3");

    sink.stop();
    world.source.script("TRUNCATE east.sales; DROP TABLE east.sales;");
    world.wait();
    world.run(&["sink", &group]).expect(1, &["[load-needed]", "also holds rows from elsewhere"]);
    assert_eq!(target.number("SELECT count(*) FROM all_sales"), 3);
    target.run("DROP TABLE all_sales");
    let _sink = world.start(&["sink", &group]);
    target.await_true("SELECT count(*) = 3 FROM all_sales");
}

#[test]
fn types_that_change_values_without_a_word_are_refused() {
    for (engine, source, value, target_type) in [
        (Engine::MySql, "timestamp", "NULL", "TIMESTAMP NOT NULL"),
        (Engine::MySql, "bytea", "'a'", "BINARY(4)"),
        (Engine::MySql, "numeric", "1234567.89", "FLOAT(20, 2)"),
        (Engine::MySql, "int", "24", "YEAR"),
        (Engine::MySql, "text", "'2'", "ENUM('a', 'b')"),
        (Engine::Postgres, "int", "149", "numeric(5, -2)"),
        (Engine::Postgres, "numeric[]", "'{1.26}'", "numeric(5, 1)[]"),
        (Engine::Postgres, "interval", "'1.5 seconds'", "interval(0)"),
    ] {
        let world =
            world(&format!("CREATE TABLE t (id int PRIMARY KEY, v {source}); INSERT INTO t VALUES (1, {value})"));
        let target = world.target(engine);
        target.run(&format!("CREATE TABLE t (id int PRIMARY KEY, v {target_type})"));
        world.replicate(&[&target]).finish().expect(1, &["[value-does-not-fit]", "column v"]);
    }
}

#[test]
fn checkpoints_stay_where_they_are_when_the_search_path_gains_a_schema() {
    let world = world(
        "CREATE SCHEMA postgres; CREATE TABLE postgres.notes (id int PRIMARY KEY); INSERT INTO postgres.notes VALUES (1)",
    );
    let (target, _strait) = following(&world, Engine::Postgres);
    assert_eq!(
        target.text("SELECT current_schema(), loaded_rows FROM public.strait_checkpoints WHERE source_table <> 0"),
        "postgres|1"
    );
}

#[test]
fn a_sink_refuses_its_own_source_under_another_address_and_cascades_that_would_fire() {
    let world = world(&format!("{FAMILY}{FAMILY_ROWS} ALTER TABLE audit REPLICA IDENTITY FULL;"));
    let _capture = world.capture();
    let target = world.target(Engine::Postgres);
    let url = world.source.url.replace("127.0.0.1", "localhost");
    world.write("loop.prm", &format!("REPLICAT r\nTARGETDB {url}\nEXTTRAIL {}\nMAP *.*, TARGET *.*;", world.name));
    world.run(&["sink", "loop.prm"]).expect(2, &["endless loop"]);
    target.run(FAMILY);
    world
        .run(&["sink", &world.sink_file(&target, "DBOPTIONS NOSUPPRESSTRIGGERS")])
        .expect(1, &["would cascade to public.kids"]);
}

#[test]
fn a_target_that_goes_silent_is_given_up_and_connected_anew() {
    let world = world(NOTES);
    let stack = Stack::private(&["postgres"]);
    let target = world.target_on(&stack, Engine::Postgres);
    let mut strait = world.replicated(&[&target]);
    let connections = "FROM pg_stat_activity WHERE application_name = 'strait'";
    target.await_true(&format!("SELECT count(*) = 1 {connections} AND query LIKE '%pg_blocking_pids%'"));
    let backends: Vec<u32> =
        target.text(&format!("SELECT pid {connections}")).lines().map(|pid| pid.parse().unwrap()).collect();
    backends.iter().for_each(|pid| freeze(*pid, true));
    world.source.run("INSERT INTO notes VALUES (3, 'three')");
    strait.await_log("silent for 30 seconds");
    backends.iter().for_each(|pid| freeze(*pid, false));
    assert_caught_up(&world, &world.name, &target);
}

#[test]
fn a_servers_limit_on_statements_stops_no_sink() {
    let stack = strait_test_support::Stack::private(&["mysql"]);
    let world = world(NOTES);
    let target = world.target_on(&stack, Engine::MySql);
    let mut blocker = target.session();
    target.run("SET GLOBAL max_statement_time = 0.5");
    let _strait = world.replicated(&[&target]);
    blocker.run("BEGIN; SELECT * FROM notes FOR UPDATE");
    world.source.run("DELETE FROM notes WHERE id = 1");
    target.await_true(
        "SELECT count(*) > 0 FROM information_schema.processlist WHERE info LIKE 'DELETE%' AND time_ms > 1000",
    );
    blocker.run("COMMIT");
    assert_caught_up(&world, &world.name, &target);
}

#[test]
fn many_rows_with_no_key_leave_their_equals_on_mysql() {
    let world = world(
        "CREATE TABLE events (n int, note text, extra int); ALTER TABLE events REPLICA IDENTITY FULL;
         INSERT INTO events SELECT n % 1100, (ARRAY['a', 'A', 'a '])[n % 3 + 1], nullif(n % 2, 0) FROM generate_series(1, 9000) n",
    );
    let target = world.target(Engine::MySql);
    let strait = world.replicated(&[&target]);
    world.source.run("UPDATE events SET n = -n WHERE ctid IN (SELECT ctid FROM events WHERE note <> 'A' LIMIT 3000)");
    assert_caught_up(&world, &world.name, &target);
    target.run("DELETE FROM events WHERE n = 1000 LIMIT 1");
    world.source.run("DELETE FROM events");
    strait.finish().expect(1, &["[missing-row]"]);
}
