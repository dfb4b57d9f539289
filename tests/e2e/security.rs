//! TLS, logins, and the least rights that `docs/reference/security.md` lists.

use crate::{ENGINES, NOTES, assert_caught_up, source_on, world, world_on};
use strait_test_support::{Engine, Stack, assert_same};

const PASSWORD: &str = "s3cret-p@ss/w#rd";

#[test]
fn databases_are_verified_over_tls() {
    let world = world(NOTES);
    let stranger = Stack::private(&["mysql"]);
    let ca = world.source.stack.setting("STRAIT_TEST_CA");
    let wrong_ca = stranger.setting("STRAIT_TEST_CA");
    let bundle = [wrong_ca, ca].map(|path| std::fs::read_to_string(path).unwrap()).concat();
    world.write("bundle.pem", &bundle);
    let secure = |url: &str, host: &str, ca: &str| {
        format!("{}?sslmode=verify-full&sslrootcert={ca}", url.replace("127.0.0.1", host))
    };
    let source = secure(&world.source.url, "localhost", "bundle.pem");
    let targets = ENGINES.map(|engine| world.target(engine));
    for target in &targets {
        for wrong in [secure(&target.url, "localhost", wrong_ca), secure(&target.url, "127.0.0.1", ca)] {
            world.run(&["replicate", &source, &wrong]).expect(1, &["[tls]", &target.name]);
        }
    }
    let urls = targets.each_ref().map(|target| secure(&target.url, "localhost", ca));
    world
        .run(&["replicate", &format!("{}?ssl_mode=require", world.source.url), &urls[0]])
        .expect(2, &["unknown option ssl_mode"]);
    let mut strait = world.start(&["replicate", &source, &urls[0], &urls[1]]);
    strait.await_log("applying stream");
    targets.iter().for_each(|target| assert_caught_up(&world, &world.name, target));
    let connections =
        "SELECT bool_and(ssl), bool_or(backend_type = 'walsender') FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)
        WHERE application_name = 'strait' AND datname = current_database()";
    assert_eq!(world.source.text(connections), "t|t");
}

#[test]
fn no_password_is_ever_printed() {
    let world = world(NOTES);
    let targets = ENGINES.map(|engine| world.target(engine));
    let source = &world.source.url;
    let secret = format!("sasl.password={PASSWORD}");
    let wrong = [&world.source, &targets[0], &targets[1]].map(|database| database.url_as("nobody", PASSWORD));
    for arguments in [
        &["replicate", &wrong[0], &targets[0].url][..],
        &["replicate", source, &wrong[1], &wrong[2]],
        &["replicate", &wrong[0].replace("://", ":"), &wrong[1]],
        &["replicate", source, &wrong[1], "--name", &wrong[2]],
        &["replicate", source, &wrong[1], "--kafka-option", &secret.replace("sasl.", "sasl_")],
        &["status", &wrong[0]],
        &["wait", "a", &wrong[0]],
        &["wait", "a", &secret],
    ] {
        let output = world.run(arguments);
        assert!(
            matches!(output.status, Some(1 | 2)) && !output.all.contains("s3cret") && !output.all.contains("w#rd"),
            "{}",
            output.all
        );
    }
}

#[test]
fn it_runs_with_the_least_rights() {
    let stack = Stack::private(&["kafka", "postgres", "mysql"]);
    let setup = format!(
        "{NOTES} CREATE ROLE reader LOGIN REPLICATION PASSWORD '{PASSWORD}'; CREATE ROLE writer LOGIN PASSWORD '{PASSWORD}';"
    );
    let world = world_on(Some(&stack), &stack, &setup);
    let postgres = world.target_on(&stack, Engine::Postgres);
    let mysql = world.target_on(&stack, Engine::MySql);
    postgres.run("GRANT CREATE ON SCHEMA public TO writer");
    mysql.run(&format!("CREATE USER writer IDENTIFIED BY '{PASSWORD}'; GRANT SELECT, INSERT, UPDATE, DELETE, CREATE, TRIGGER ON {}.* TO writer", mysql.name));
    let scram = format!("SCRAM-SHA-256=[password={PASSWORD}]");
    for user in ["publisher", "applier"] {
        stack.run(&[
            "kafka-tool",
            "kafka.admin.ConfigCommand",
            "--alter",
            "--add-config",
            &scram,
            "--entity-type",
            "users",
            "--entity-name",
            user,
        ]);
    }
    let kafka = |user: &str| {
        format!(
            "KAFKA {}\nNAMESPACE team\nKAFKAOPTION security.protocol SASL_SSL\nKAFKAOPTION ssl.ca.location '{}'\n\
             KAFKAOPTION sasl.mechanism SCRAM-SHA-256\nKAFKAOPTION sasl.username {user}\nKAFKAOPTION sasl.password '{PASSWORD}'\n\
             SOURCEDB {}\nEXTTRAIL shop\n",
            stack.setting("STRAIT_TEST_KAFKA_SASL"),
            stack.setting("STRAIT_TEST_CA"),
            world.source.url_as("reader", PASSWORD),
        )
    };
    world.write("dirprm/e.prm", &format!("EXTRACT e\n{}TABLE public.*;", kafka("publisher")));
    for (group, target) in [("p", &postgres), ("m", &mysql)] {
        let url = target.url_as("writer", PASSWORD);
        let schema = target.schema();
        let text = format!(
            "REPLICAT {group}\nTARGETDB {url}\n{}CREATETABLES\nINITIALLOAD\nMAP public.*, TARGET {schema}.*;",
            kafka("applier")
        );
        world.write(&format!("dirprm/{group}.prm"), &text);
    }

    let mut seen = world.run(&["capture", "e"]).expect(1, &["[denied]", "--print-kafka"]).all;
    seen += &world
        .run(&["capture", "e", "--kafka-option", "sasl.password=wrong"])
        .expect(1, &["[denied]", "sasl.password"])
        .all;
    let needs = world.run(&["check", "--print-kafka", "e", "p"]).expect_status(0).stdout;
    for line in needs.lines().filter(|line| !line.starts_with('#')) {
        let mut words: Vec<_> = line.split(' ').collect();
        words[0] = if words[0] == "kafka-topics.sh" { "TopicCommand" } else { "AclCommand" };
        stack.run(&[&["kafka-tool"], &words[..]].concat());
    }
    let report = world
        .run(&["check", "e", "p"])
        .expect(1, &["CREATE PUBLICATION", "GRANT SELECT ON public.notes TO reader;"])
        .stdout;
    for sql in report.lines().map(|line| line.trim().trim_start_matches("fix: ")).filter(|line| line.ends_with(';')) {
        world.source.run(sql);
    }
    world.run(&["check", "e", "p", "m"]).expect_status(0);

    let mut processes = [["capture", "e"], ["sink", "p"], ["sink", "m"]].map(|arguments| world.start(&arguments));
    world.wait_for("p");
    world.source.run("INSERT INTO notes VALUES (3, 'three'); DELETE FROM notes WHERE id = 1");
    let mut frozen = Vec::new();
    // A successor must be able to end its predecessor's connection with these rights too.
    for (process, arguments) in processes.iter_mut().zip([["capture", "e"], ["sink", "p"], ["sink", "m"]]) {
        world.await_status(arguments[1], "\"running\"");
        process.freeze(true);
        frozen.push(std::mem::replace(process, world.start(&arguments)));
    }
    processes[0].await_log("capturing");
    world.source.run("UPDATE notes SET body = 'changed'");
    assert_caught_up(&world, "p", &postgres);
    world.wait_for("m");
    assert_same(&world.source, &mysql);
    seen.extend(frozen.into_iter().map(|process| process.log()));
    let lag =
        stack.run(&["kafka-tool", "consumer.group.ConsumerGroupCommand", "--describe", "--group", "team.strait.p"]);
    assert!(lag.contains("team.shop.public.notes"), "{lag}");
    assert!(world.kafka().topics("").iter().all(|topic| topic.starts_with("team.") || topic.starts_with("__")));

    let [capture, postgres_sink, mysql_sink] = processes;
    seen += &postgres_sink.stop().all;
    postgres.run("CREATE TABLE replies (note int REFERENCES notes)");
    seen +=
        &world.run(&["sink", "p"]).expect(1, &["GRANT SET ON PARAMETER session_replication_role TO \"writer\";"]).all;
    postgres.run("GRANT SET ON PARAMETER session_replication_role TO writer");
    world.run(&["check", "p"]).expect_status(0);
    seen =
        seen + &needs + &report + &world.run(&["status", "--json"]).all + &capture.stop().all + &mysql_sink.stop().all;
    assert!(!seen.contains("s3cret"), "{seen}");
}

/// A managed service's administrator owns the tables and may read the log, but is no superuser.
#[test]
fn an_owner_who_is_no_superuser_needs_no_help_and_row_security_hides_nothing() {
    let stack = Stack::private(&["postgres"]);
    let world = source_on(Engine::Postgres, &stack, "CREATE ROLE owner LOGIN REPLICATION PASSWORD 'pw'");
    let target = world.target(Engine::MySql);
    world.source.run(&format!(
        "ALTER DATABASE {} OWNER TO owner; SET ROLE owner; {NOTES} CREATE TABLE log (line text);
         ALTER TABLE notes ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;",
        world.name
    ));
    let arguments = ["replicate", "--yes", &world.source.url_as("owner", "pw"), &target.url];
    world.run(&arguments).expect(1, &["ALTER ROLE owner BYPASSRLS;"]);
    world.source.run("ALTER ROLE owner BYPASSRLS");
    let mut strait = world.start(&arguments);
    strait.await_log("applying stream");
    world.source.run("INSERT INTO log VALUES ('a'); UPDATE log SET line = 'b'");
    assert_caught_up(&world, &world.name, &target);
    strait.stop();
    world.run(&["drop", &world.name, "--yes"]).expect_status(0);
}
