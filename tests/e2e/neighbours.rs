//! Strait harms nothing of anyone else's, and nobody else steers it or reads rows through it.

use crate::{ENGINES, NOTES, PROGRAM, assert_caught_up, following, kafka_world, world};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Command;
use strait_test_support::{Database, Engine, Process, Session, Stack, World, assert_lacks, free_address};

/// PgBouncer before a database, and the URL through it.
fn pooler(world: &World, database: &Database, mode: &str) -> (Process, String) {
    let [user, password, host, port] = database.login();
    let own = free_address().port();
    let settings = format!(
        "[databases]\n* = host={host} port={port} user={user} password={password}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
         listen_port = {own}\nunix_socket_dir =\nauth_type = any\npool_mode = {mode}\nignore_startup_parameters = extra_float_digits, options\n"
    );
    world.write("pooler.ini", &settings);
    let mut command = Command::new("/usr/sbin/pgbouncer");
    // It refuses to run as root.
    if world.home().metadata().unwrap().uid() == 0 {
        std::fs::set_permissions(world.home(), PermissionsExt::from_mode(0o755)).unwrap();
        command.args(["--user", "nobody"]);
    }
    let mut process = Process::start(command.arg(world.home().join("pooler.ini")), None);
    process.await_log("process up");
    (process, database.url.replace(&format!(":{port}/"), &format!(":{own}/")))
}

#[test]
fn a_pooler_that_shares_sessions_is_refused_before_anything_is_set() {
    let world = world(NOTES);
    let target = world.target(Engine::Postgres);
    let (_shared, url) = pooler(&world, &target, "transaction");
    world.run(&["replicate", &world.source.url, &url]).expect(2, &["is a connection pooler"]);
    world
        .run(&["replicate", &world.source.url, &format!("{url}?pool_mode=session")])
        .expect(2, &["shares its sessions"]);
    let mut sessions = [(); 4].map(|()| Session::open(&url).unwrap());
    for session in &mut sessions {
        assert_eq!(session.run("BEGIN; SHOW session_replication_role")[0][0].as_deref(), Some("origin"));
    }

    let (_unshared, url) = pooler(&world, &target, "session");
    let mut strait = world.start(&["replicate", &world.source.url, &format!("{url}?pool_mode=session")]);
    strait.await_log("applying stream");
    assert_caught_up(&world, &world.name, &target);
}

#[test]
fn a_topic_with_other_peoples_records_is_never_written_to_or_dropped() {
    let world = kafka_world(&format!("{NOTES} CREATE TABLE ours (id int PRIMARY KEY)"));
    let topics = ["notes", "later"].map(|table| format!("{}.public.{table}", world.name));
    for topic in &topics {
        world.kafka().create_topic(topic, 1, &[]);
        world.kafka().write(topic, &[vec![("theirs".into(), "theirs".into())]]);
    }
    world.capture_file("TABLE S.*;");
    world.run(&["capture", "ext"]).expect(1, &["[name-taken]", &topics[0]]);
    let capture = world.capture_with("TABLEEXCLUDE S.notes\nTABLE S.*;");
    world.source.run("CREATE TABLE later (id int PRIMARY KEY)");
    capture.finish().expect(1, &["[name-taken]", &topics[1]]);
    world.run(&["drop", "ext", "--yes"]).expect_status(0);
    assert_eq!(topics.map(|topic| world.kafka().read(&topic).len()), [1, 1]);
}

#[test]
fn topics_are_as_durable_as_the_cluster_allows_and_check_judges_those_that_others_made() {
    let cluster = Stack::private(&["broker1", "broker2", "broker3"]);
    let mut world = World::new(PROGRAM, Some(&cluster), &Stack::shared(), Engine::Postgres);
    world.name_brokers(Some(cluster.setting("STRAIT_TEST_CLUSTER")));
    world.source.script(NOTES);
    world.capture().stop();
    for topic in world.kafka().topics(&world.name) {
        let settings = world.kafka().settings(&topic, &["min.insync.replicas", "unclean.leader.election.enable"]);
        assert_eq!((world.kafka().replicas(&topic), settings), (3, ["2", "false"].map(String::from).into()), "{topic}");
    }
    world.source.run("CREATE TABLE frail (id int PRIMARY KEY); CREATE TABLE unclean (id int PRIMARY KEY)");
    let large = [("max.message.bytes", "110000000")];
    world.kafka().create_topic(&format!("{}.public.frail", world.name), 1, &large);
    world.run(&["check", "ext"]).expect(0, &["replication factor of 1 on 3 brokers"]);
    let unclean = [large[0], ("unclean.leader.election.enable", "true")];
    world.kafka().create_replicated_topic(&format!("{}.public.unclean", world.name), 1, 3, &unclean);
    world.run(&["check", "ext"]).expect(1, &["may elect a leader", "unclean.leader.election.enable=false"]);
}

#[test]
fn a_capture_that_died_in_a_commit_hides_nothing_that_others_write_to_the_state() {
    let world = kafka_world(NOTES);
    let capture = world.capture();
    let target = world.target(Engine::Postgres);
    let group = world.loading_sink_file(&target);
    world.sink(&group).stop();
    capture.stop();
    let _open = world.kafka().write_uncommitted(&format!("{}._state", world.name), &("progress".into(), "{}".into()));
    world.run(&["drop", &group, "--yes"]).expect_status(0);
    world.run(&["drop", "ext", "--yes"]).expect_status(0);
}

#[test]
fn a_rows_error_has_its_key_and_no_other_value() {
    let world = kafka_world("CREATE TABLE people (id int PRIMARY KEY, pin text, card text)");
    let _capture = world.capture();
    world.source.run("INSERT INTO people VALUES (7, 'secret-pin', 'secret-card')");
    for engine in ENGINES {
        for (columns, row) in [
            ("pin text CHECK (pin = ''), card text", ""),
            ("pin int, card text", ""),
            ("pin varchar(3), card text", ""),
            ("pin varchar(20) UNIQUE, card text", "INSERT INTO people VALUES (1, 'secret-pin', '')"),
        ] {
            let target = world.target(engine);
            target.run(&format!("CREATE TABLE people (id int PRIMARY KEY, {columns}); {row}"));
            let error = world.run(&["sink", &world.sink_file(&target, "")]).expect(1, &["(id=7)"]).all;
            assert_lacks(&error, &["secret-"]);
        }
    }
    let state = world.kafka().read(&format!("{}._state", world.name));
    assert_lacks(
        &String::from_utf8_lossy(&state.into_iter().flat_map(|(_, value)| value).collect::<Vec<_>>()),
        &["secret-"],
    );
}

#[test]
fn an_ordinary_role_can_neither_hide_its_writes_nor_have_its_function_run() {
    let world = world(NOTES);
    let name = &world.name;
    world.source.run(&format!(
        "CREATE ROLE {name} LOGIN PASSWORD 'pw'; GRANT ALL ON notes TO {name}; GRANT CREATE ON DATABASE {name} TO {name}"
    ));
    let mut stranger = Session::open(&world.source.url_as(name, "pw")).unwrap();
    stranger.run(&format!(
        "CREATE SCHEMA strait_{name}; CREATE FUNCTION strait_{name}.key() RETURNS text LANGUAGE sql
           AS $$ ALTER ROLE {name} CREATEDB; SELECT 'key' $$;
         CREATE FUNCTION strait_{name}.announce() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN END'"
    ));
    let _capture = world.capture_with("DDL\nTABLE S.*;");
    let target = world.target(Engine::Postgres);
    world.run(&["check", "ext"]).expect(0, &["which is not Strait's"]);
    assert_eq!(world.source.text(&format!("SELECT rolcreatedb FROM pg_roles WHERE rolname = '{name}'")), "f");

    let group = world.loading_sink_file(&target);
    let _sink = world.sink(&group);
    stranger.run("BEGIN; SELECT pg_logical_emit_message(true, 'strait_origin', 'strait:x'); DELETE FROM notes WHERE id = 1; COMMIT");
    assert_caught_up(&world, &group, &target);
}

#[test]
fn a_named_authority_is_the_only_one_that_is_trusted() {
    let world = world(NOTES);
    let stranger = Stack::private(&["mysql"]);
    let ca = world.source.stack.setting("STRAIT_TEST_CA");
    let other_ca = stranger.setting("STRAIT_TEST_CA");
    for engine in ENGINES {
        let target = world.target(engine);
        let url = format!("{}?sslmode=verify-ca&sslrootcert={other_ca}", target.url);
        let mut command = world.command(&["replicate", &world.source.url, &url]);
        // The server's own authority is among the system's.
        Process::start(command.env("SSL_CERT_FILE", ca), None).finish().expect(1, &["[tls]"]);
    }
}

#[test]
fn an_excluded_column_that_takes_a_dropped_ones_name_stays_out() {
    // After the second ending, the catalog no longer shows which column the log's `note` was.
    for ending in ["", "ALTER TABLE people RENAME note TO ssn; ALTER TABLE people ADD note text"] {
        let mut world = world("");
        world.source.give_to_plain_owner();
        world.source.script("CREATE TABLE people (id int PRIMARY KEY, note text, ssn text)");
        world.capture_with("TABLE S.people, COLSEXCEPT (ssn);").stop();
        world.source.script(&format!(
            "ALTER TABLE people DROP note; ALTER TABLE people RENAME ssn TO note;
             INSERT INTO people VALUES (1, 'secret'); {ending}"
        ));
        world.run(&["capture", "ext"]).expect(1, &["ssn", "fix:"]);
        assert_lacks(&world.run(&["dump", &world.name]).all, &["secret"]);
    }
}

#[test]
fn a_tables_name_forges_no_log_line_and_is_quoted_in_commands() {
    let world = world(NOTES);
    let (_target, mut strait) = following(&world, Engine::Postgres);
    world.source.run("CREATE TABLE U&\"x\\000aERROR forged\\001b[2J\" (id int PRIMARY KEY)");
    strait.await_log("forged");
    world.source.run(r#"CREATE UNLOGGED TABLE "a; touch b" (id int PRIMARY KEY)"#);
    let error = world.run(&["wait", &world.name]).expect(1, &[r#"--exclude 'public."a; touch b"'"#]).all;
    let status = world.run(&["status", &world.name, "--detail"]).all;
    assert_lacks(&[strait.log(), error, status].concat(), &["\nERROR forged", "\x1b[2J"]);
}
