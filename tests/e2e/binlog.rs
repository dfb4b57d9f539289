//! MySQL and MariaDB as a source: their settings, their logs' odd corners, and their failures.

use crate::{ENGINES, NOTES, assert_caught_up, following, latest_load, source_on};
use std::sync::Arc;
use strait_test_support::{Database, Engine, Process, Stack, World, assert_same, eventually, tool};

/// With no key, a change that is applied twice or never cannot hide.
const EVENTS: &str = "CREATE TABLE events (n int); INSERT INTO events VALUES (0);";

fn world(setup: &str) -> World {
    source_on(Engine::MySql, &Stack::shared(), setup)
}

pub fn mysql(version: &str) -> Arc<Stack> {
    Stack::private_with(&["mysql"], vec![("STRAIT_STACK_MYSQL", tool(&format!("{version}/bin")))])
}

fn sysbench_under_kills(stack: &Arc<Stack>) {
    let world = source_on(Engine::MySql, stack, EVENTS);
    let size = ["--tables=2", "--table-size=20000", "--threads=3"];
    world.source.sysbench(&[&size[..], &["prepare"]].concat()).finish().expect_status(0);
    let start = |rate| {
        world.source.sysbench(&[&size[..], &[rate, "--time=3600", "--mysql-ignore-errors=1213,1062", "run"]].concat())
    };
    let mut traffic = start("--rate=0");
    let targets = ENGINES.map(|engine| world.target(engine));
    let mut round = 0;
    let targets = [&targets[0], &targets[1]];
    for point in [
        "load-before-commit:3",
        "load-after-commit",
        "capture-before-commit:5",
        "capture-after-commit:5",
        "sink-before-commit:5",
        "sink-after-commit:5",
    ] {
        Process::start(world.replicate_command(&targets).env("STRAIT_FAILPOINT", point), None).await_log("crashing");
        // Loads have met sysbench at full speed. The rest goes at a pace that leaves a core to Strait.
        if point == "load-after-commit" {
            drop(std::mem::replace(&mut traffic, start("--rate=150")));
        }
    }
    let mut strait = world.replicate(&targets);
    while round < 4 {
        round += 1;
        world.source.run(&format!("INSERT INTO events VALUES ({round})"));
        targets.iter().for_each(|target| target.await_true(&format!("SELECT count(*) > {round} FROM events")));
        strait.kill();
        strait = world.replicate(&targets);
    }
    traffic.kill();
    world.source.await_true(
        "SELECT count(*) = 0 FROM information_schema.processlist WHERE db = database() AND command = 'Execute'",
    );
    targets.iter().for_each(|target| assert_caught_up(&world, &world.name, target));
}

#[test]
fn sysbench_ends_equal_through_kills() {
    sysbench_under_kills(&Stack::shared());
}

fn prepared_transactions_survive_a_restart(stack: &Arc<Stack>) {
    let world = source_on(Engine::MySql, stack, EVENTS);
    let prepare = |name: &str, rows: &str| {
        let mut session = world.source.session();
        let xid = format!("'{}{name}'", world.name);
        session.run(&format!("XA START {xid}; INSERT INTO events {rows}; XA END {xid}; XA PREPARE {xid}"));
        move |end: &str| drop(session.run(&format!("XA {end} {xid}")))
    };
    let (target, strait) = following(&world, Engine::Postgres);
    let loaded = latest_load(&target);
    let many = "WITH RECURSIVE s(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < 200) SELECT a.n FROM s a, s b";
    let mut kept = prepare("kept", many);
    let mut undone = prepare("undone", "VALUES (-1)");
    world.source.run("INSERT INTO events VALUES (1000)");
    assert_caught_up(&world, &world.name, &target);
    strait.kill();
    undone("ROLLBACK");
    kept("COMMIT");
    world.source.run("DELETE FROM events WHERE n = 7");
    let mut crashing =
        Process::start(world.replicate_command(&[&target]).env("STRAIT_FAILPOINT", "capture-after-commit"), None);
    crashing.await_log("crashing");
    let strait = world.replicate(&[&target]);
    assert_caught_up(&world, &world.name, &target);
    strait.stop();
    assert_eq!(latest_load(&target), loaded);
}

#[test]
fn a_prepared_transaction_survives_a_restart() {
    // A stream that another test began while one is prepared would have its tables loaded again.
    prepared_transactions_survive_a_restart(&Stack::private(&["mysql"]));
}

fn small_images(stack: &Arc<Stack>) {
    let world = source_on(
        Engine::MySql,
        stack,
        "CREATE TABLE docs (id int PRIMARY KEY, title varchar(9) DEFAULT 'none', n int NOT NULL DEFAULT 5, body blob, day date);
         CREATE TABLE pages (id int PRIMARY KEY, doc int, FOREIGN KEY (doc) REFERENCES docs (id) ON UPDATE CASCADE);
         CREATE TABLE bare (n int DEFAULT 3, body text); INSERT INTO docs VALUES (1, 'a', 1, 'kept', '2020-01-01'); INSERT INTO pages VALUES (1, 1);",
    );
    let targets = ENGINES.map(|engine| world.target(engine));
    let strait = world.replicated(&[&targets[0], &targets[1]]);
    let loaded = latest_load(&targets[0]);
    for (image, id) in [("MINIMAL", 10), ("NOBLOB", 20)] {
        world.source.script(&format!(
            "SET binlog_row_image = {image}; INSERT INTO docs (id) VALUES ({id}), ({id} + 1); UPDATE docs SET n = n + 1;
             UPDATE docs SET id = id + 1 WHERE id < 9; DELETE FROM docs WHERE id = {id};
             INSERT INTO bare (body) VALUES ('x'); UPDATE bare SET n = n + 1"
        ));
    }
    targets.iter().for_each(|target| assert_caught_up(&world, &world.name, target));
    strait.stop();
    assert_eq!(latest_load(&targets[0]), loaded);
}

#[test]
fn columns_that_a_small_row_image_leaves_out_are_not_null() {
    small_images(&Stack::shared());
}

#[test]
fn a_write_that_is_logged_as_a_statement_stops_capture_until_its_table_is_loaded_anew() {
    let world = world(&format!("{NOTES}{EVENTS}"));
    let (target, strait) = following(&world, Engine::Postgres);
    world.source.run("INSERT INTO events VALUES (1); SET binlog_format = STATEMENT; UPDATE notes SET body = 'unseen'");
    strait.finish().expect(1, &["[source-setup]", ".notes was logged as a statement", "--exclude"]);
    let without = Process::start(world.replicate_command(&[&target]).args(["--exclude", "notes"]), None);
    world.source.run("INSERT INTO events VALUES (2)");
    target.await_true("SELECT count(*) = 3 FROM events");
    without.stop();
    let loaded = latest_load(&target);
    let _strait = world.replicated(&[&target]);
    assert_caught_up(&world, &world.name, &target);
    assert!(latest_load(&target) > loaded);
}

#[test]
fn a_value_that_postgres_cannot_hold_is_named() {
    let world = world("CREATE TABLE odd (id int PRIMARY KEY, day date, body text)");
    let (target, strait) = following(&world, Engine::Postgres);
    world.source.run("SET sql_mode = ''; INSERT INTO odd VALUES (7, '0000-00-00', ''), (8, NULL, CHAR(0))");
    strait.finish().expect(1, &["[value-does-not-fit]", "public.odd", "(id=7)", "column day", "no such date"]);
    target.run("ALTER TABLE odd ALTER day TYPE text");
    world.replicate(&[&target]).finish().expect(1, &["(id=8)", "column body", "character zero"]);
}

#[test]
fn a_cascade_from_a_table_that_is_not_captured_or_not_mapped_still_arrives() {
    let world = world(
        "CREATE TABLE owners (id int PRIMARY KEY); INSERT INTO owners VALUES (1), (2), (3);
         CREATE TABLE pets (id int PRIMARY KEY, owner int, FOREIGN KEY (owner) REFERENCES owners (id) ON DELETE CASCADE);
         INSERT INTO pets VALUES (1, 1), (2, 2), (3, 3);",
    );
    let capture = world.capture();
    let target = world.target(Engine::Postgres);
    let loads = format!("SOURCEDB {}\nCREATETABLES\nINITIALLOAD\n", world.source.url);
    let narrow = world.sink_with(&target, &format!("{loads}MAP S.pets, TARGET T.pets, COLSEXCEPT (owner);"));
    world.run(&["sink", &narrow]).expect(2, &["cascades to", "leaves out or computes a column"]);
    target.run("DROP TABLE pets");
    let group = world.sink_with(&target, &format!("{loads}MAP S.pets, TARGET T.pets;"));
    let mut sink = world.sink(&group);
    world.source.run("DELETE FROM owners WHERE id = 1");
    world.wait_for(&group);
    assert_eq!(target.text("SELECT id FROM pets ORDER BY 1"), "2\n3");

    capture.stop();
    let mut capture = world.capture_with("TABLE S.pets;");
    capture.await_log("capture both whole");
    world.source.run("RENAME TABLE owners TO keepers; DELETE FROM keepers WHERE id = 2");
    sink.await_log("keepers cascaded to it");
    world.wait_for(&group);
    assert_eq!(target.text("SELECT id FROM pets"), "3");
}

#[test]
fn mariadb_settings_own_types_compression_and_a_purge() {
    let stack = Stack::private(&["mysql"]);
    let world = source_on(
        Engine::MySql,
        &stack,
        "CREATE TABLE own (id int PRIMARY KEY, u uuid, v4 inet4, v6 inet6, packed text COMPRESSED, small varchar(900) COMPRESSED,
           long_key text, UNIQUE (long_key), hidden int INVISIBLE DEFAULT 4, note varchar(9) COLLATE utf8mb4_uca1400_ai_ci);
         INSERT INTO own VALUES (1, '123e4567-e89b-12d3-a456-426655440000', '10.0.0.0', '::ffff:1.2.3.4', REPEAT('a', 999), 'b', 'k', 'é'),
           (2, '00000000-0000-7000-8000-000000000000', '0.0.0.1', '1:0:2:3:4:5:6:0', '', REPEAT('é', 900), NULL, ''), (3, NULL, NULL, '::', NULL, NULL, NULL, NULL);
         CREATE USER reader IDENTIFIED BY 'pw'; SET GLOBAL binlog_format = MIXED, binlog_row_metadata = MINIMAL;",
    );
    let reader = world.source.url_as("reader", "pw");
    let targets = ENGINES.map(|engine| world.target(engine));
    world.source.run(&format!("GRANT SELECT ON {}.* TO reader", world.name));
    let arguments = ["replicate", &reader, &targets[0].url, &targets[1].url];
    let fixes = [
        "SET GLOBAL binlog_format = ROW;",
        "SET GLOBAL binlog_row_metadata = FULL;",
        "GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO 'reader'@'%';",
    ];
    world.run(&arguments).expect(1, &fixes);
    world.source.run(&fixes.concat());
    let mut strait = world.start(&arguments);
    strait.await_log("applying stream");
    world.wait();
    let loaded = latest_load(&targets[0]);
    let copy = |step: u8| {
        format!("INSERT INTO own SELECT id + {step}, u, v4, v6, packed, small, NULL, note FROM own WHERE id < 4;")
    };
    world.source.run(&format!(
        "SET GLOBAL log_bin_compress = 1, log_bin_compress_min_len = 10; {} ALTER TABLE own ADD more int DEFAULT 1;
         SET GLOBAL binlog_row_metadata = NO_LOG; UPDATE own SET more = 2; DELETE FROM own WHERE id = 12;",
        copy(10)
    ));
    strait.await_log("the log lacks its columns' names");
    world.source.run("SET GLOBAL binlog_row_metadata = FULL");
    stack.restart("crash", "mysql");
    world.source.run("UPDATE own SET more = 3");
    targets.iter().for_each(|target| assert_caught_up(&world, &world.name, target));
    strait.stop();
    assert_eq!(latest_load(&targets[0]), loaded);

    world.source.run("DELETE FROM own; FLUSH BINARY LOGS");
    eventually("the log is purged", || {
        let newest = world.source.run("SHOW MASTER STATUS")[0][0].clone().unwrap();
        world.source.run(&format!("PURGE BINARY LOGS TO '{newest}'; SHOW BINARY LOGS")).len() == 1
    });
    world.run(&arguments).expect(1, &["[log-lost]", "a new snapshot is needed"]);
}

#[test]
fn a_second_capture_takes_over_and_a_cut_connection_resumes_at_a_boundary() {
    let stack = Stack::private(&["mysql"]);
    let world = source_on(Engine::MySql, &stack, EVENTS);
    let first = world.capture();
    let target = world.target(Engine::Postgres);
    let group = world.loading_sink_file(&target);
    let _sink = world.sink(&group);
    let mut second = world.start(&["capture", "ext"]);
    second.await_log("standing by");
    first.freeze(true);
    second.await_log("capturing");
    // The second may have ended it already, as it does one that is frozen with the local file's lock.
    drop(first);
    second.freeze_between_writes();
    world.source.run("INSERT INTO events SELECT seq FROM seq_1_to_300000; SET GLOBAL net_write_timeout = 1");
    for id in world.source.run("SELECT id FROM information_schema.processlist WHERE command = 'Binlog Dump'").concat() {
        let _ = world.source.session().try_rows(&format!("KILL {}", id.unwrap()));
    }
    second.freeze(false);
    second.await_log("will try again");
    assert_caught_up(&world, &group, &target);
}

/// The same database on a server that replicates from `primary`'s.
pub fn replica_of(primary: &Database, stack: &Arc<Stack>, is_mariadb: bool) -> Database {
    let [user, password, host, port] = primary.login();
    let replica = Database::create(stack, Engine::MySql, &primary.name);
    // A replica takes its primary's accounts, so it is given no more than this database.
    let start = match is_mariadb {
        true => format!(
            "RESET MASTER; SET GLOBAL gtid_slave_pos = '{}'; CHANGE MASTER TO MASTER_HOST = '{host}', MASTER_PORT = {port},
             MASTER_USER = '{user}', MASTER_PASSWORD = '{password}', MASTER_USE_GTID = slave_pos",
            primary.text("SELECT @@gtid_binlog_pos")
        ),
        false => format!(
            "SET GLOBAL gtid_purged = '+{}'; CHANGE REPLICATION SOURCE TO SOURCE_HOST = '{host}', SOURCE_PORT = {port},
             SOURCE_USER = '{user}', SOURCE_PASSWORD = '{password}', SOURCE_AUTO_POSITION = 1, SOURCE_SSL = 1",
            primary.text("SELECT @@global.gtid_executed")
        ),
    };
    replica.run(&format!("{start}; START REPLICA"));
    replica
}

fn fails_over(stacks: [Arc<Stack>; 2], is_mariadb: bool) {
    let mut world = source_on(Engine::MySql, &stacks[0], "");
    let replica = replica_of(&world.source, &stacks[1], is_mariadb);
    // Its files and offsets are nothing like the primary's.
    world.source.run(&format!("FLUSH LOCAL BINARY LOGS; FLUSH LOCAL BINARY LOGS; {EVENTS}{NOTES}"));
    let (target, strait) = following(&world, Engine::Postgres);
    let loaded = latest_load(&target);
    replica.await_true("SELECT count(*) = 2 FROM notes");
    replica.run("STOP REPLICA");
    world.source.run("INSERT INTO events VALUES (1)");
    world.wait();
    strait.stop();
    world.run(&["replicate", &replica.url, &target.url]).expect(1, &["[log-lost]", "lacks some of them"]);
    world.start(&["capture", &world.name, "--recheck-log"]).await_log("capturing");

    // The old primary dies with a transaction published in part, and with others that capture has not read.
    let many = "WITH RECURSIVE s(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < 250) SELECT a.n FROM s a, s b";
    world.source.run(&format!(
        "INSERT INTO events {many}; ALTER TABLE notes ADD stars int DEFAULT 3; DELETE FROM events WHERE n = 9"
    ));
    Process::start(world.replicate_command(&[&target]).env("STRAIT_FAILPOINT", "capture-after-commit"), None)
        .await_log("crashing");
    replica.run("START REPLICA");
    replica.await_true("SELECT count(*) = 62252 FROM events");
    stacks[0].stop("crash", "mysql");
    replica
        .run("STOP REPLICA; RESET REPLICA ALL; INSERT INTO events VALUES (2); UPDATE notes SET stars = 5 WHERE id = 1");
    world.source = replica;
    let mut strait = world.replicate(&[&target]);
    strait.await_log("going on by GTID");
    assert_caught_up(&world, &world.name, &target);
    strait.stop();
    assert_eq!(latest_load(&target), loaded);

    let other = world.target(Engine::MySql);
    let _strait = world.replicated(&[&target, &other]);
    assert_same(&world.source, &other);
}

#[test]
fn a_mariadb_stream_follows_a_failover() {
    fails_over([(); 2].map(|()| Stack::private(&["mysql"])), true);
}

#[test]
#[ignore = "needs conda-forge's servers; tests/run runs it where micromamba is installed"]
fn other_versions_mysql_stream_follows_a_failover() {
    fails_over([(); 2].map(|()| mysql("mysql")), false);
}

#[test]
#[ignore = "needs conda-forge's servers; tests/run runs it where micromamba is installed"]
fn other_versions_mysql_under_sysbench_xa_and_small_images() {
    let stack = mysql("mysql-8");
    sysbench_under_kills(&stack);
    prepared_transactions_survive_a_restart(&stack);
    small_images(&stack);
}

#[test]
#[ignore = "needs conda-forge's servers; tests/run runs it where micromamba is installed"]
fn other_versions_mysql_compression_partial_json_tags_and_no_gtids() {
    let stack = mysql("mysql");
    let world = source_on(
        Engine::MySql,
        &stack,
        r#"CREATE TABLE docs (id int PRIMARY KEY, a json, b json, v vector(2), KEY ((id + 1)));
           INSERT INTO docs VALUES (1, '{"k": [1, 2, 3], "a b": {"x": "a long enough text", "y": 0}}', '[1]', TO_VECTOR('[1, 2]'));
           CREATE USER reader IDENTIFIED BY 'pw'; GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO reader;"#,
    );
    world.source.run(&format!("GRANT SELECT, LOCK TABLES ON {}.* TO reader", world.name));
    let reader = world.source.url_as("reader", "pw") + "?sslmode=disable";
    let target = world.target(Engine::Postgres);
    let start = || world.start(&["replicate", &reader, &target.url]);
    let mut strait = start();
    strait.await_log("applying stream");
    world.wait();
    let loaded = latest_load(&target);
    world.source.run(
        r#"SET binlog_row_value_options = PARTIAL_JSON, binlog_transaction_compression = ON, gtid_next = 'AUTOMATIC:tag';
           UPDATE docs SET a = JSON_REMOVE(JSON_SET(a, '$."a b".x', 'short', '$.k[1]', 9), '$.k[0]', '$."a b".y');
           UPDATE docs SET a = JSON_SET(a, '$."a b".y', 1), b = JSON_REPLACE(b, '$[0]', 2);
           INSERT INTO docs WITH RECURSIVE s(n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM s WHERE n < 900)
             SELECT n, JSON_ARRAY(REPEAT('x', 9000), 1.50), NULL, TO_VECTOR('[0.5, -1]') FROM s;
           XA START 'x'; DELETE FROM docs WHERE id = 5; XA END 'x'; XA PREPARE 'x'; XA COMMIT 'x';"#,
    );
    assert_caught_up(&world, &world.name, &target);
    strait.stop();
    assert_eq!(latest_load(&target), loaded);
    world.source.run("DELETE FROM docs WHERE id = 6; FLUSH LOCAL PRIVILEGES");
    let strait = start();
    assert_caught_up(&world, &world.name, &target);

    world
        .source
        .run("SET GLOBAL gtid_mode = ON_PERMISSIVE; SET GLOBAL gtid_mode = OFF_PERMISSIVE; SET GLOBAL gtid_mode = OFF");
    world.source.run("DELETE FROM docs WHERE id = 7");
    assert_caught_up(&world, &world.name, &target);
    strait.kill();
    world.source.run("DELETE FROM docs WHERE id = 8");
    let mut strait = start();
    strait.await_log("capturing");
    assert_caught_up(&world, &world.name, &target);
    strait.stop();
    let stranger = Database::create(&Stack::shared(), Engine::MySql, &world.name);
    stranger.run(NOTES);
    world.run(&["replicate", &stranger.url, &target.url]).expect(1, &["[log-lost]", "without GTIDs"]);
}
