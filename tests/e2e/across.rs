//! A migration between two engines, and what `replicate --dry-run` says before any.

use crate::cutover::{MYSQL_APPLICATION, POSTGRES_APPLICATION, cutover};
use crate::{assert_caught_up, following, latest_load, source_on, world};
use strait_test_support::{Database, Engine, Output, Process, Stack, World, assert_has, assert_lacks};

#[track_caller]
fn assert_refuses(target: &Database, statements: &[&str]) {
    statements.iter().for_each(|sql| assert!(target.session().try_rows(sql).is_err(), "{sql}"));
}

#[test]
fn postgres_behaves_as_mariadb_did_and_the_rest_is_listed() {
    let people = r#"CREATE TABLE people (id int PRIMARY KEY, active boolean DEFAULT TRUE, facts json, CONSTRAINT odd CHECK (id % 2 = 1),
        CHECK (active >= 0));
        INSERT INTO people VALUES (1, 1, '{"a": [{"k": 1, "k": 2}]}')"#;
    let world = source_on(Engine::MySql, &Stack::shared(), &format!("{MYSQL_APPLICATION}{people}"));
    let (target, _strait) = following(&world, Engine::Postgres);
    world.run(&["verify", &world.name, "--schema"]).expect(2, &["cutover --check"]);
    cutover(&world, &["--prepare", "--yes"]).expect(1, &["column facts has a key twice"]);
    world.source.run(r#"UPDATE people SET facts = '{"b":1,"a":2}', active = 2"#);
    cutover(&world, &["--prepare", "--yes"]).expect(1, &["column active has other numbers", "--type people.active="]);
    world.source.run("UPDATE people SET active = 1");
    cutover(&world, &["--prepare", "--yes"]).expect_status(0);
    world.source.script("ALTER TABLE films MODIFY rating enum('G', 'PG', 'R', 'X') DEFAULT 'G'; UPDATE films SET plot = 'New' WHERE id = 1");
    world.wait();
    world.run(&["verify", &world.name]).expect_status(0);
    let listed =
        ["trigger noted: it is written for another engine", "check odd of", "index words of", "the partitioning of"];
    cutover(&world, &["--yes"]).expect(0, &listed);
    let list = std::fs::read_to_string(world.home().join(format!("dirrpt/{}_in.by-hand.sql", world.name))).unwrap();
    assert_has(&list, &["INSERT INTO log VALUES (NEW.title)", "DEFAULT (30 * 3)", "VIEW `titles`"]);

    let key = "SELECT conname, convalidated, confdeltype FROM pg_constraint WHERE contype = 'f'";
    assert_eq!(target.text(key), "rented|t|c");
    assert_eq!(target.text("INSERT INTO films (title) VALUES ('New') RETURNING id, rating"), "4|G");
    assert_eq!(target.text("SELECT facts -> 'a' FROM people WHERE active AND facts ? 'b'"), "2");
    assert_eq!(target.number("SELECT id FROM films WHERE title = 'night train' AND plot LIKE 'n%'"), 1);
    let stamp =
        |change: &str| target.text(&format!("UPDATE films SET {change} WHERE id = 1 RETURNING changed > '2001-01-01'"));
    assert_eq!(["changed = '2000-01-01'", "plot = plot", "rating = 'X'"].map(stamp), ["f", "f", "t"]);
    assert_refuses(
        &target,
        &[
            "UPDATE films SET rating = 'BOGUS'",
            "UPDATE films SET minutes = 0",
            "INSERT INTO films (title) VALUES ('NIGHT TRAIN')",
            "INSERT INTO films (title) VALUES (repeat('x', 81))",
            "INSERT INTO rentals (film) VALUES (99)",
        ],
    );
    target.run("ALTER TABLE films DROP CONSTRAINT one_title");
}

#[test]
fn mariadb_gets_the_enums_checks_and_names_that_postgres_has() {
    let world = world(
        "CREATE TYPE mood AS ENUM ('low', 'it''s high');
         CREATE TABLE notes (id int PRIMARY KEY, mood mood NOT NULL DEFAULT 'low', price numeric(5, 2) CHECK (price >= 0));
         CREATE TABLE codes (code text PRIMARY KEY); CREATE TABLE uses (id int PRIMARY KEY, code text REFERENCES codes);
         CREATE INDEX by_price ON notes (price); INSERT INTO notes VALUES (1, 'it''s high', 1)",
    );
    let (target, _strait) = following(&world, Engine::MySql);
    cutover(&world, &["--yes"]).expect(0, &["too long for a key"]);
    strait_test_support::assert_same(&world.source, &target);
    assert_refuses(&target, &["UPDATE notes SET mood = 'BOGUS'", "UPDATE notes SET price = -1"]);
    target.run("DROP INDEX by_price ON notes");
}

#[test]
fn a_boolean_takes_no_other_number_and_a_type_can_be_chosen() {
    let world = source_on(
        Engine::MySql,
        &Stack::shared(),
        "CREATE TABLE flags (id int PRIMARY KEY, shown boolean, level tinyint(1), seen datetime(3), code varchar(9));
         INSERT INTO flags VALUES (1, TRUE, 5, '2024-01-02 03:04:05.678', 'a')",
    );
    let target = world.target(Engine::Postgres);
    let start = || {
        let choices = [
            "tinyint(1)=boolean",
            "flags.level=smallint",
            "DATETIME = timestamp with time zone",
            "varchar=text",
            "typo=int",
        ];
        Process::start(world.replicate_command(&[&target]).args(choices.map(|choice| format!("--type={choice}"))), None)
    };
    let mut strait = start();
    strait.await_log("a type is chosen for typo");
    world.source.run("ALTER TABLE flags ADD later datetime");
    assert_caught_up(&world, &world.name, &target);
    cutover(&world, &["--prepare", "--yes"]).expect_status(0);
    let types = "SELECT pg_typeof(shown), pg_typeof(level), pg_typeof(later), pg_typeof(code) FROM flags";
    assert_eq!(target.text(types), "boolean|smallint|timestamp with time zone|text");
    let loaded = latest_load(&target);
    world.source.script(
        "ALTER TABLE flags MODIFY shown int; UPDATE flags SET shown = shown + 1; ALTER TABLE flags ADD hidden boolean",
    );
    assert_caught_up(&world, &world.name, &target);
    assert_eq!(latest_load(&target), loaded);
    world.source.run("UPDATE flags SET hidden = 2");
    strait.finish().expect(1, &["[value-does-not-fit]", "column hidden", "only 0 and 1"]);
    target.run("ALTER TABLE flags ALTER hidden TYPE smallint USING hidden::int");
    let _strait = start();
    assert_caught_up(&world, &world.name, &target);
}

#[test]
fn a_chosen_type_rounds_no_older_row_and_outlasts_a_rename() {
    let world = world("CREATE TABLE rates (id int PRIMARY KEY); INSERT INTO rates VALUES (1)");
    let target = world.target(Engine::Postgres);
    let choices = ["--type=numeric=numeric(12, 2)", "--type=rates.id=bigint"];
    let strait = Process::start(world.replicate_command(&[&target]).args(choices), None);
    world.wait();
    world.source.script("ALTER TABLE rates ADD whole numeric(8, 4) DEFAULT 0.5; ALTER TABLE rates RENAME TO fees");
    world.wait();
    assert_eq!(target.text("SELECT pg_typeof(id), whole FROM fees"), "bigint|0.50");
    world.source.run("ALTER TABLE fees ADD part numeric(8, 4) DEFAULT 0.1234");
    strait.finish().expect(1, &["[value-does-not-fit]", "column part"]);
}

#[test]
fn checks_mean_what_they_did_and_later_changes_are_listed() {
    let world = source_on(
        Engine::MySql,
        &Stack::shared(),
        "CREATE TABLE t (id int PRIMARY KEY, e enum('lo', 'hi'), s varchar(5), state varchar(5) CHECK (state IN ('new', 'old')),
           u tinyint unsigned, n int CHECK (n < 10), tags set('a', 'b') DEFAULT 'a,b', CHECK (u * u < 60000));
         INSERT INTO t (id, state, u) VALUES (1, 'NEW', 200)",
    );
    let (target, _strait) = following(&world, Engine::Postgres);
    cutover(&world, &["--prepare", "--yes"]).expect_status(0);
    world.source.run("ALTER TABLE t MODIFY e enum('hi', 'lo'), MODIFY s varchar(5) COLLATE utf8mb4_bin, MODIFY n int");
    let listed =
        ["other labels, or another order", "a plain type on the source", "Only the target has these:\n  check t_"];
    let output = cutover(&world, &["--yes"]).expect(0, &listed);
    assert_eq!(output.all.matches("  check t_").count(), 1);
    assert_eq!(target.text("INSERT INTO t (id, state) VALUES (2, 'Old') RETURNING tags"), "a,b");
    assert_refuses(&target, &["UPDATE t SET u = 250", "UPDATE t SET state = 'other'"]);
}

fn dry_run(world: &World, targets: &[&Database]) -> Output {
    let mut command = world.replicate_command(targets);
    Process::start(command.arg("--dry-run").env("PATH", std::env::var_os("PATH").unwrap()), None).finish()
}

#[test]
fn a_dry_run_shows_all_and_changes_nothing() {
    let world = world(&format!("{POSTGRES_APPLICATION} ANALYZE films"));
    let [bare, full] = [Engine::Postgres, Engine::MySql].map(|engine| world.target(engine));
    full.run("CREATE TABLE films (id int PRIMARY KEY)");
    world.source.run("CREATE UNLOGGED TABLE scratch (id int PRIMARY KEY)");
    dry_run(&world, &[&bare, &full]).expect(1, &["scratch is not replicated", "has no type", "has no column title"]);
    world.source.run("DROP TABLE scratch");
    bare.run("CREATE EXTENSION citext");
    let shown = dry_run(&world, &[&bare]).expect(
        0,
        &[
            "REPLICA IDENTITY FULL;",
            "CREATE PUBLICATION",
            "CREATE EVENT TRIGGER",
            "CREATE TABLE \"public\".\"films\"",
            "check films_medium_check of public.films",
            "index public.by_prefix of",
            "partition public.payments_2024 of",
            "fk constraint public.rentals renter",
            "view public.titles",
        ],
    );
    assert!(
        shown.stdout.lines().any(|line| line.split_whitespace().take(3).eq(["--", "public.films", "2"])),
        "{}",
        shown.stdout
    );
    assert_lacks(&shown.all, &[world.source.login()[1]]);
    let made = "SELECT (SELECT count(*) FROM pg_publication) + (SELECT count(*) FROM pg_event_trigger)
        + (SELECT count(*) FROM pg_replication_slots WHERE database = current_database())
        + (SELECT count(*) FROM pg_class WHERE relreplident = 'f')";
    assert_eq!((world.source.number(made), bare.tables().len()), (0, 0));
    assert_eq!(std::fs::read_dir(world.home()).unwrap().count(), 0);
    bare.run(shown.stdout.split_once("own checkpoints:").unwrap().1);
    assert_eq!(bare.tables(), world.source.tables());
}
