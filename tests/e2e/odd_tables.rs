//! Tables and values that a load or a target cannot take in the usual way.

use crate::{Done, NOTES, assert_caught_up, following, source_on, world};
use std::sync::atomic::{AtomicBool, Ordering};
use strait_test_support::{Database, Engine, Process, Stack, World, assert_same_table, tool};

/// Runs each script again and again, on a connection of its own, for as long as `work` takes.
fn under_writes(source: &Database, scripts: &[String], work: impl FnOnce()) {
    let has_ended = &AtomicBool::new(false);
    std::thread::scope(|scope| {
        let _ending = Done(has_ended);
        for script in scripts {
            let mut session = source.session();
            scope.spawn(move || {
                while !has_ended.load(Ordering::Relaxed) {
                    let _ = session.try_rows(script);
                }
            });
        }
        work();
    });
}

/// A load that gets nowhere under these writes says so, and with the option that it names it ends equal.
fn loads_only_with_a_lock(world: &World, writes: &[String], complaint: &str) {
    let target = world.target(Engine::Postgres);
    let mut strait = None;
    under_writes(&world.source, writes, || {
        let mut unlocked = world.replicate(&[&target]);
        unlocked.await_log(complaint);
        let seconds = unlocked.word_after("pass --load-lock ");
        unlocked.terminate();
        let locked =
            strait.insert(Process::start(world.replicate_command(&[&target]).args(["--load-lock", &seconds]), None));
        locked.await_log("applying stream");
        world.wait();
    });
    assert_caught_up(world, &world.name, &target);
}

fn counters(engine: &str) -> String {
    format!(
        "CREATE TABLE counters (id int PRIMARY KEY, n int) ENGINE = {engine}; INSERT INTO counters SELECT seq, 0 FROM seq_1_to_35000;"
    )
}

#[test]
fn a_table_without_transactions_is_read_with_no_lock_while_others_are_written() {
    for engine in ["MyISAM", "Aria"] {
        let keyless = format!("CREATE TABLE events ENGINE = {engine} SELECT seq % 7 AS n FROM seq_1_to_12000;");
        let world = source_on(Engine::MySql, &Stack::shared(), &[NOTES, &counters(engine), &keyless].concat());
        let mut loaded = None;
        under_writes(&world.source, &["UPDATE notes SET body = uuid(); DO sleep(0.01)".into()], || {
            loaded = Some(following(&world, Engine::Postgres));
        });
        world.source.script("UPDATE counters SET n = 1 WHERE id < 9; INSERT INTO events VALUES (3)");
        assert_caught_up(&world, &world.name, &loaded.as_ref().unwrap().0);
    }
}

#[test]
fn a_table_without_transactions_that_is_written_meanwhile_takes_a_lock() {
    for engine in ["MyISAM", "Aria"] {
        let world = source_on(Engine::MySql, &Stack::shared(), &counters(engine));
        let write = "UPDATE counters SET n = n + 1 WHERE id IN (1, 35000); DO sleep(0.002)";
        loads_only_with_a_lock(&world, &[write.into()], "has no transactions, and");
    }
}

#[test]
#[ignore = "needs conda-forge's servers; tests/run runs it where micromamba is installed"]
fn other_versions_a_mysql_table_that_is_never_idle_takes_a_lock() {
    let stack = Stack::private_with(&["mysql"], vec![("STRAIT_STACK_MYSQL", tool("mysql/bin"))]);
    let world = source_on(Engine::MySql, &stack, &format!("{NOTES} INSERT INTO notes VALUES (3, ''), (4, '')"));
    let write = |id| format!("BEGIN; UPDATE notes SET body = uuid() WHERE id = {id}; DO sleep(0.{id}); COMMIT");
    loads_only_with_a_lock(&world, &[1, 2, 3, 4].map(write), "needs a moment when no transaction is writing");
}

#[test]
#[ignore = "needs conda-forge's servers; tests/run runs it where micromamba is installed"]
fn other_versions_not_null_that_is_not_valid_is_followed() {
    let stack = Stack::private_with(&["postgres"], vec![("STRAIT_STACK_POSTGRES", tool("postgres-18/bin"))]);
    let setup = "CREATE TABLE early (id int PRIMARY KEY, n int); INSERT INTO early VALUES (1, NULL);
        ALTER TABLE early ADD CONSTRAINT filled NOT NULL n NOT VALID; CREATE TABLE late AS TABLE early; ALTER TABLE late ADD PRIMARY KEY (id)";
    let world = source_on(Engine::Postgres, &stack, setup);
    let (target, _strait) = following(&world, Engine::Postgres);
    world.source.script("ALTER TABLE late ADD CONSTRAINT filled NOT NULL n NOT VALID; INSERT INTO late VALUES (2, 2)");
    assert_caught_up(&world, &world.name, &target);
    world
        .source
        .script("UPDATE late SET n = 1; ALTER TABLE late VALIDATE CONSTRAINT filled; INSERT INTO late VALUES (3, 3)");
    assert_caught_up(&world, &world.name, &target);
    assert_eq!(
        target.text("SELECT attnotnull FROM pg_attribute WHERE attrelid = 'late'::regclass AND attname = 'n'"),
        "t"
    );
}

#[test]
fn a_byte_that_is_not_text_names_its_table_and_the_others_go_on() {
    let world = world("");
    let name = &world.source.name;
    let anew = format!("CREATE DATABASE {name} ENCODING SQL_ASCII LOCALE 'C' TEMPLATE template0");
    world.target(Engine::Postgres).script(&format!("DROP DATABASE {name}; {anew}"));
    world.source.script(&format!(
        "{NOTES} CREATE TABLE legacy (id int PRIMARY KEY, name text); INSERT INTO legacy VALUES (1, 'Zoë')"
    ));
    let (target, strait) = following(&world, Engine::Postgres);
    world.source.script("INSERT INTO legacy VALUES (2, E'Zo\\xeb'); INSERT INTO notes VALUES (3, 'behind it')");
    let stop = strait.finish().expect(1, &["column name of row (id=2) of public.legacy"]);
    let remedy = stop.remedy("unreadable");
    let option: Vec<_> = remedy.line("--exclude").split([' ', ')']).take(2).collect();
    let strait = Process::start(world.replicate_command(&[&target]).args(option), None);
    target.await_true("SELECT count(*) = 3 FROM notes");
    assert_same_table(&world.source, &target, "notes");
    strait.stop();

    world.replicate(&[&target]).finish().expect(1, &["[unreadable]", "a row of public.legacy", "mend that value"]);
    world.source.run("UPDATE legacy SET name = 'Zoë'");
    let _strait = world.replicated(&[&target]);
    assert_caught_up(&world, &world.name, &target);
}

#[test]
fn a_character_zero_goes_into_postgres_as_the_user_chooses() {
    let world =
        source_on(Engine::MySql, &Stack::shared(), &format!("{NOTES} UPDATE notes SET body = 'a\\0b' WHERE id = 1"));
    let _capture = world.capture();
    let loading = format!("SOURCEDB {}\nCREATETABLES\nINITIALLOAD\nMAP S.*, TARGET T.*;", world.source.url);
    let refusing = world.target(Engine::Postgres);
    world.run(&["sink", &world.sink_with(&refusing, &loading)]).remedy("value-does-not-fit").line("REPLACEBADCHAR");
    let choices =
        [("SKIP", "ab"), ("SPACE", "a b"), ("ESCAPE", "a\\u0000b"), ("SUBSTITUTE '?'", "a?b"), ("NULL", "none")];
    let sinks = choices.map(|(choice, expected)| {
        let target = world.target(Engine::Postgres);
        let group = world.sink_with(&target, &format!("REPLACEBADCHAR {choice}\n{loading}"));
        (world.sink(&group), group, target, expected)
    });
    world.source.run("UPDATE notes SET body = 'a\\0b' WHERE id = 2");
    for (_, group, target, expected) in &sinks {
        world.wait_for(group);
        assert_eq!(
            target.text("SELECT coalesce(body, 'none'), count(*) FROM notes GROUP BY 1"),
            format!("{expected}|2")
        );
        world.run(&["verify", group]).expect_status(0);
    }
}

#[test]
fn keys_with_a_character_zero_stay_apart_and_keep_their_children() {
    let setup = "CREATE TABLE parents (id varchar(3) COLLATE utf8mb4_bin PRIMARY KEY);
        CREATE TABLE children (id int PRIMARY KEY, parent varchar(3) COLLATE utf8mb4_bin,
            FOREIGN KEY (parent) REFERENCES parents (id) ON DELETE CASCADE ON UPDATE CASCADE);
        INSERT INTO parents VALUES ('ab'), ('a\\0b'), ('c\\0'); INSERT INTO children VALUES (1, 'ab'), (2, 'a\\0b'), (3, 'c\\0')";
    let world = source_on(Engine::MySql, &Stack::shared(), setup);
    let _capture = world.capture();
    let target = world.target(Engine::Postgres);
    let group = world
        .sink_file(&target, &format!("SOURCEDB {}\nCREATETABLES\nINITIALLOAD\nREPLACEBADCHAR SKIP", world.source.url));
    let _sink = world.sink(&group);
    world.source.script("DELETE FROM parents WHERE id = 'a\\0b'; UPDATE parents SET id = '\\0d' WHERE id = 'c\\0'");
    world.wait_for(&group);
    assert_eq!(target.text("SELECT id, parent FROM children ORDER BY 1"), "1|ab\n3|\u{2400}d");
    world.run(&["verify", &group]).expect_status(0);
}

#[test]
fn a_merge_table_is_not_covered() {
    let part = "CREATE TABLE part (id int PRIMARY KEY) ENGINE = MyISAM";
    let world = source_on(Engine::MySql, &Stack::shared(), part);
    let (_target, _strait) = following(&world, Engine::Postgres);
    world.source.run("CREATE TABLE whole (id int PRIMARY KEY) ENGINE = MERGE UNION = (part) INSERT_METHOD = LAST");
    world.source.run("INSERT INTO whole VALUES (1)");
    world.run(&["wait", &world.name]).expect(1, &["[not-covered]", ".whole", "those of other tables"]);
}
