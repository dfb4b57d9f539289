//! `strait cutover`, and `strait verify --schema`.

use crate::{NOTES, crash_at, following, source_on, world};
use std::path::Path;
use std::process::Command;
use strait_test_support::{Database, Engine, Output, Process, Stack, World, assert_lacks, assert_same, tool};

pub const POSTGRES_APPLICATION: &str = include_str!("applications/postgres.sql");
pub const MYSQL_APPLICATION: &str = include_str!("applications/mysql.sql");

/// A command that finds `pg_dump` in `programs`, or else where the tests do.
fn command(world: &World, programs: Option<&Path>, arguments: &[&str]) -> Command {
    let mut command = world.command(arguments);
    command.env("PATH", programs.map_or_else(|| std::env::var_os("PATH").unwrap(), Into::into));
    command
}

fn cutover_with(world: &World, programs: Option<&Path>, flags: &[&str]) -> Output {
    Process::start(command(world, programs, &["cutover", &world.name]).args(flags), None).finish()
}

pub fn cutover(world: &World, flags: &[&str]) -> Output {
    cutover_with(world, None, flags)
}

fn verify_schema(world: &World) -> Output {
    Process::start(&mut command(world, None, &["verify", &world.name, "--schema"]), None).finish()
}

/// What the engine's own program says of a schema, without Strait's tables and what names the database or the moment.
fn dumped(database: &Database, programs: Option<&Path>) -> Vec<String> {
    let [user, password, host, port] = database.login();
    let program = if database.engine == Engine::Postgres { "pg_dump" } else { "mariadb-dump" };
    let mut command = Command::new(programs.map_or_else(|| program.into(), |folder| folder.join(program)));
    match database.engine {
        Engine::Postgres => command.args(["-s", "--no-publications", &database.url]),
        Engine::MySql => command
            .args([
                "--no-defaults",
                "--no-data",
                "--routines",
                "--events",
                "-h",
                host,
                "-P",
                port,
                "-u",
                user,
                &database.name,
            ])
            .env("MYSQL_PWD", password),
    };
    let text = Process::start(&mut command, None).finish().expect_status(0).stdout.replace(&database.name, "NAME");
    let is_told = |entry: &&str| !entry.contains("strait_") && !entry.contains("Dump") && !entry.contains("Host:");
    let lines = |entry: &str| entry.lines().filter(|line| !line.starts_with('\\')).collect::<Vec<_>>().join("\n");
    // Each object follows a comment of three lines.
    text.split("\n\n--\n-- ").filter(is_told).map(lines).collect()
}

#[track_caller]
fn assert_same_entries(source: &[String], target: &[String]) {
    let only = |own: &[String], other: &[String]| {
        own.iter().filter(|entry| !other.contains(entry)).cloned().collect::<Vec<_>>()
    };
    let [missing, extra] = [only(source, target), only(target, source)];
    assert!(
        source.len() > 5 && missing.is_empty() && extra.is_empty(),
        "{}\n=== the target has:\n{}",
        missing.join("\n"),
        extra.join("\n")
    );
}

fn run_postgres_application(world: &World, target: &Database, programs: Option<&Path>) {
    let source = &world.source;
    target.script("CREATE EXTENSION citext");
    let _strait = world.replicated(&[target]);
    cutover_with(world, programs, &["--check"])
        .expect(0, &["has caught up", "table public.payments", "2 large objects"]);
    assert_eq!(target.number("SELECT count(*) FROM pg_proc WHERE proname = 'slug'"), 0);
    cutover_with(world, programs, &["--prepare", "--yes"]).expect_status(0);
    assert_eq!(target.text("SELECT total FROM takings"), "5.75");

    source.script(
        "INSERT INTO films (title) VALUES ('Later'); CREATE INDEX shortest_first ON films (minutes);
         CREATE TABLE payments_2026 PARTITION OF payments FOR VALUES FROM ('2026-01-01') TO ('2027-01-01')",
    );
    cutover_with(world, programs, &["--prepare", "--yes"]).expect(0, &["indexes of public.films"]);
    // The sink or the command has made it, whichever came to it first.
    assert_eq!(target.number("SELECT count(*) FROM pg_class WHERE relname = 'payments_2026' AND relispartition"), 1);
    source.run("INSERT INTO payments (paid, rental, amount) VALUES ('2026-05-01', 1, 4)");
    let output = cutover_with(world, programs, &["--yes"]).expect(0, &["Start the application", "whole schema"]);
    assert_lacks(&output.all, &["To make or redefine"]);

    assert_same(source, target);
    assert_eq!(target.text("SELECT total FROM takings"), "9.75");
    assert_eq!(target.text("SELECT convert_from(lo_get(poster), 'UTF8') FROM audit.log WHERE ticket = 999"), "Größe");
    for sql in [
        "INSERT INTO films (title) VALUES ('New') RETURNING id, medium",
        "INSERT INTO \"Customers\" (mail) VALUES ('b@example.com') RETURNING id",
        "SELECT ticket FROM audit.log WHERE what = 'New'",
    ] {
        assert_eq!(target.text(sql), source.text(sql));
    }
    assert!(target.session().try_rows("INSERT INTO rentals (film) VALUES (99)").is_err());
}

/// PostgreSQL prints a check on a `varchar` otherwise once it has read its own text, so the source's dump is restored too.
fn assert_as_restored(world: &World, target: &Database, programs: Option<&Path>) {
    let restored = world.target_on(&target.stack, Engine::Postgres);
    let program = programs.map_or_else(|| "pg_dump".into(), |folder| folder.join("pg_dump"));
    let mut command = Command::new(program);
    command.args(["-s", "--no-publications", "-N", "strait_*", &world.source.url]);
    let script = Process::start(&mut command, None).finish().expect_status(0).stdout;
    let own = |entry: &&str| !entry.contains("strait_");
    let script = script.split_inclusive("\n\n--\n").filter(own).collect::<String>();
    restored.run(&script.lines().filter(|line| !line.starts_with('\\')).collect::<Vec<_>>().join("\n"));
    let [restored, target] = [&restored, target].map(|database| dumped(database, programs));
    assert_same_entries(&restored, &target);
}

#[test]
fn a_postgres_target_ends_with_the_whole_schema() {
    let world = world(POSTGRES_APPLICATION);
    let target = world.target(Engine::Postgres);
    run_postgres_application(&world, &target, None);
    assert_as_restored(&world, &target, None);
    verify_schema(&world).expect(0, &["equal"]);
    target.script(
        "DROP INDEX by_prefix; CREATE INDEX mine ON films (minutes); ALTER TABLE rentals ALTER during SET NOT NULL",
    );
    let parts = ["missing: index public.by_prefix", "extra: index public.mine", "target: during int4range NOT NULL"];
    verify_schema(&world).expect(1, &parts);
}

#[test]
#[ignore = "needs conda-forge's servers; tests/run runs it where micromamba is installed"]
fn other_versions_postgres_14_is_cut_over_to_18_with_no_superuser() {
    let programs = tool("postgres-18/bin");
    let old = Stack::private_with(&["postgres"], vec![("STRAIT_STACK_POSTGRES", tool("postgres-14/bin"))]);
    let new = Stack::private_with(&["postgres"], vec![("STRAIT_STACK_POSTGRES", programs.clone())]);
    let mut world = source_on(Engine::Postgres, &old, "");
    world.source.give_to_plain_owner();
    world.source.script(POSTGRES_APPLICATION);
    let target = world.target_on(&new, Engine::Postgres);
    target.run(&format!("CREATE ROLE {}", world.name));
    run_postgres_application(&world, &target, Some(&programs));
    assert_as_restored(&world, &target, Some(&programs));
    cutover_with(&world, Some(&tool("postgres-14/bin")), &["--check"]).expect(1, &["no older than either server"]);
}

fn run_mysql_application(world: &World, target: &Database) {
    let source = &world.source;
    let _strait = world.replicated(&[target]);
    verify_schema(world).expect(1, &["missing: trigger noted", "different: table films"]);
    cutover(world, &["--prepare", "--yes"]).expect(0, &["table payments"]);
    source.run(
        "INSERT INTO films (title) VALUES ('Later'); UPDATE films SET plot = 'new', changed = changed WHERE id = 1",
    );
    let output = cutover(world, &["--yes"]).expect(0, &["Start the application", "whole schema"]);
    assert_lacks(&output.all, &["To make or redefine"]);
    assert_same(source, target);
    verify_schema(world).expect(0, &["equal"]);
    for sql in [
        "INSERT INTO films (title) VALUES ('New'); CALL retire(1); SELECT id, hours FROM films WHERE title = 'NEW'",
        "SELECT what, (SELECT count(*) FROM rentals), (SELECT slug FROM first_title) FROM log ORDER BY what",
    ] {
        assert_eq!(target.text(sql), source.text(sql));
    }
}

#[test]
fn a_mariadb_target_ends_with_the_whole_schema() {
    let numbered =
        "CREATE SEQUENCE ticket START WITH 50; CREATE TABLE visits (id int DEFAULT nextval(ticket) PRIMARY KEY);
        INSERT INTO visits VALUES ()";
    let world = source_on(Engine::MySql, &Stack::shared(), &format!("{MYSQL_APPLICATION}{numbered}"));
    let target = world.target(Engine::MySql);
    run_mysql_application(&world, &target);
    assert_same_entries(&dumped(&world.source, None), &dumped(&target, None));
    assert!(target.number("INSERT INTO visits VALUES () RETURNING id") > 50);
}

#[test]
#[ignore = "needs conda-forge's servers; tests/run runs it where micromamba is installed"]
fn other_versions_mysql_9_is_cut_over() {
    let stack = Stack::private_with(&["mysql"], vec![("STRAIT_STACK_MYSQL", tool("mysql/bin"))]);
    let world = source_on(Engine::MySql, &stack, MYSQL_APPLICATION);
    run_mysql_application(&world, &world.target_on(&stack, Engine::MySql));
}

#[test]
fn a_source_that_is_written_to_is_refused_and_the_sink_goes_on() {
    let world = world(NOTES);
    let (target, mut strait) = following(&world, Engine::Postgres);
    let mut session = world.source.session();
    session.run("BEGIN; INSERT INTO notes VALUES (3, 'open')");
    cutover(&world, &["--yes"]).expect(1, &["still open"]);
    session.run("COMMIT");

    world.source.run("CREATE INDEX by_start ON notes (left(body, 1))");
    let mut freezing = command(&world, None, &["cutover", &world.name, "--yes"]);
    let mut frozen =
        Process::start(freezing.envs([("STRAIT_FAILPOINT", "cutover-step"), ("STRAIT_FAILPOINT_FREEZES", "1")]), None);
    frozen.await_stop();
    world.source.run("INSERT INTO notes VALUES (4, 'late')");
    frozen.freeze(false);
    frozen.finish().expect(1, &["public.notes has changed since the cut-over began"]);
    world.wait();
    assert_same(&world.source, &target);

    // The application comes back to the source after a run that has died just as it ended the sink.
    crash_at("cutover-step", &mut command(&world, None, &["cutover", &world.name, "--yes"]));
    strait.await_log("has taken the source's place");
    world.source.run("INSERT INTO notes VALUES (5, 'later')");
    cutover(&world, &["--yes"]).expect(1, &["public.notes has changed", "the sink had ended"]);
    strait.stop();
    let _strait = world.replicated(&[&target]);
    cutover(&world, &["--yes"]).expect_status(0);
    assert_same(&world.source, &target);
}

#[test]
fn a_killed_cutover_goes_on_and_the_way_back_brings_new_rows_with_no_load() {
    let world = world(
        "CREATE TABLE notes (id serial PRIMARY KEY, body text); CREATE TABLE tags (note int REFERENCES notes, tag text);
         INSERT INTO notes (body) VALUES ('one'); CREATE VIEW bodies AS SELECT body FROM notes",
    );
    let (target, strait) = following(&world, Engine::Postgres);
    cutover(&world, &["--check", "--reverse"]).expect_status(0);
    // In the table's new definition, as the sink ends, and after the view.
    for point in ["cutover-step", "cutover-step", "cutover-step:2"] {
        crash_at(point, &mut command(&world, None, &["cutover", &world.name, "--reverse", "--yes"]));
    }
    let back = format!("{}_back", world.name);
    cutover(&world, &["--reverse", "--yes"]).expect(0, &["whole schema", &format!("--name {back}")]);
    target.run(
        "INSERT INTO notes (body) VALUES ('two'); INSERT INTO tags VALUES (2, 'new'); UPDATE tags SET tag = 'newer'",
    );

    // Nothing may take the old database's rows or counters to the new one any more.
    cutover(&world, &["--yes"]).expect_status(0);
    assert_eq!(target.number("INSERT INTO notes (body) VALUES ('three') RETURNING id"), 3);
    for arguments in [&["verify", "--repair", "--delete-extra"][..], &["load"], &["cutover", "--prepare"]] {
        world.run(&[arguments, &[&*world.name]].concat()).expect(2, &["was cut over"]);
    }
    strait.stop();
    let mut again = world.replicate(&[&target]);
    again.await_log("has taken the source's place");
    again.stop();
    world.run(&["drop", &world.name, "--yes"]).expect_status(0);

    let _back = world.start(&["replicate", &target.url, &world.source.url, "--name", &back]);
    world.wait_for(&back);
    assert_same(&target, &world.source);
    assert_eq!(crate::latest_load(&world.source), 0);
}

#[test]
fn what_the_target_has_of_its_own_stays_and_a_mapped_table_is_left_alone() {
    let world = world(
        "CREATE TABLE notes (id serial PRIMARY KEY, body text); INSERT INTO notes (body) VALUES ('one');
         CREATE TABLE people (id serial PRIMARY KEY, pin text); CREATE VIEW pins AS SELECT pin FROM people;
         CREATE TABLE hidden (id int PRIMARY KEY); CREATE VIEW shown AS SELECT id FROM hidden;
         CREATE FUNCTION greeting() RETURNS text LANGUAGE sql RETURN 'old'",
    );
    let target = world.target(Engine::Postgres);
    let mut strait = Process::start(
        world.replicate_command(&[&target]).args(["--exclude=hidden", "--exclude-columns=people.pin"]),
        None,
    );
    strait.await_log("applying stream");
    world.wait();
    target.script(
        "CREATE INDEX mine ON notes (body); CREATE VIEW report AS SELECT body FROM notes; GRANT SELECT ON notes, report TO PUBLIC;
         CREATE FUNCTION greeting() RETURNS text LANGUAGE sql RETURN 'new'",
    );
    cutover(&world, &["--check", "--reverse"]).expect(2, &["public.people is not replicated whole"]);
    cutover(&world, &[]).expect(2, &["nothing was changed"]);
    let parts = [
        "table public.people: its rows are filtered or mapped",
        "view public.shown: it needs table public.hidden",
        "function public.greeting(): the target has another",
        "view public.pins: ",
    ];
    assert_lacks(&cutover(&world, &["--yes"]).expect(1, &parts).all, &["Start the application"]);
    cutover(&world, &["--yes", "--force"]).expect(0, &[&parts[..], &["Start the application"]].concat());
    let kept = "SELECT body, greeting(), to_regclass('mine'), has_table_privilege('public', 'notes', 'SELECT'),
        has_table_privilege('public', 'report', 'SELECT'), pg_get_serial_sequence('notes', 'id') FROM report";
    assert_eq!(target.text(kept), "one|new|mine|t|t|public.notes_id_seq");
}

#[test]
fn what_was_prepared_follows_the_source_and_other_owners_stay() {
    let world = world(
        "CREATE FUNCTION inner_one(int) RETURNS int LANGUAGE sql IMMUTABLE AS 'SELECT $1';
         CREATE FUNCTION outer_one(int) RETURNS int LANGUAGE sql IMMUTABLE AS 'SELECT public.inner_one($1)';
         CREATE FUNCTION usual() RETURNS int LANGUAGE sql AS 'SELECT 1';
         CREATE TABLE notes (id int PRIMARY KEY, n int DEFAULT usual()); INSERT INTO notes VALUES (1, 1);
         CREATE INDEX by_outer ON notes (outer_one(n)); CREATE UNIQUE INDEX once ON notes ((n + 1));
         CREATE VIEW seen AS SELECT n FROM notes; CREATE MATERIALIZED VIEW total AS SELECT sum(n) FROM seen;
         CREATE MATERIALIZED VIEW gone AS SELECT 1 AS one; CREATE TABLE kept (id int PRIMARY KEY);
         CREATE FUNCTION refuse() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'no'; END $$;
         CREATE TABLE tags (note int REFERENCES notes)",
    );
    let (target, _strait) = following(&world, Engine::Postgres);
    cutover(&world, &["--prepare", "--yes"]).expect_status(0);
    target.script("ALTER TABLE kept OWNER TO pg_monitor; CREATE VIEW mine AS SELECT 1 AS one");
    world.source.script(
        "DROP INDEX once; DROP MATERIALIZED VIEW gone; CREATE OR REPLACE VIEW seen AS SELECT n * 10 AS n FROM notes;
         CREATE OR REPLACE FUNCTION usual() RETURNS int LANGUAGE sql AS 'SELECT 2';
         CREATE EVENT TRIGGER frozen ON ddl_command_start EXECUTE FUNCTION refuse()",
    );
    let parts =
        ["Only the target has these:\n  view public.mine\n", "table public.kept: the target's belongs to another"];
    cutover(&world, &["--yes"]).expect(0, &parts);
    let facts = "SELECT sum, usual(), to_regclass('once') IS NULL AND to_regclass('gone') IS NULL,
        (SELECT tableowner FROM pg_tables WHERE tablename = 'kept'), (SELECT evtenabled FROM pg_event_trigger) FROM total";
    assert_eq!(target.text(facts), "10|2|t|pg_monitor|O");
}

#[test]
fn what_mariadb_cannot_print_or_log_is_listed() {
    let world = source_on(
        Engine::MySql,
        &Stack::shared(),
        "CREATE TABLE moods (id int PRIMARY KEY, face varchar(4) CHARACTER SET utf8mb4 DEFAULT '😀');
         CREATE TABLE prices (id int PRIMARY KEY, n int) WITH SYSTEM VERSIONING",
    );
    let (_target, _strait) = following(&world, Engine::MySql);
    world.source.run("CREATE TABLE blobs (id int PRIMARY KEY, tag binary(2) DEFAULT 0xFFFE)");
    let parts = ["table moods: a default or a label", "the history of table prices", "table blobs: the server prints"];
    assert_lacks(&cutover(&world, &["--yes"]).expect(0, &parts).all, &["whole schema"]);
    verify_schema(&world).expect(1, &["cannot be compared: table moods"]);
}

#[test]
fn a_target_that_is_partitioned_as_its_source_follows_that() {
    let world = world(
        "CREATE TABLE events (id int, kind text, PRIMARY KEY (id, kind)) PARTITION BY RANGE (id);
         CREATE TABLE first PARTITION OF events FOR VALUES FROM (0) TO (10);
         CREATE TABLE second PARTITION OF events FOR VALUES FROM (10) TO (20); INSERT INTO events VALUES (1, 'a'), (11, 'a')",
    );
    let (target, _strait) = following(&world, Engine::Postgres);
    cutover(&world, &["--prepare", "--yes"]).expect_status(0);
    world.source.run(
        "CREATE TABLE third PARTITION OF events FOR VALUES FROM (20) TO (30) PARTITION BY LIST (kind);
         CREATE TABLE third_a PARTITION OF third FOR VALUES IN ('a'); INSERT INTO events VALUES (21, 'a')",
    );
    crate::assert_caught_up(&world, &world.name, &target);
    assert_eq!(target.number("SELECT id FROM third_a"), 21);
    world.source.script("ALTER TABLE events DETACH PARTITION first; INSERT INTO first VALUES (2, 'b')");
    crate::assert_caught_up(&world, &world.name, &target);
    verify_schema(&world).expect(0, &["equal"]);
}
