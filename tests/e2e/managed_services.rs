//! Real servers that are set up as Confluent Cloud and Amazon RDS are documented to be.

use crate::{NOTES, assert_caught_up, following, source_on, world_on};
use std::sync::Arc;
use strait_test_support::{Engine, Process, Remedy, Stack, assert_lacks, start_token_endpoint};

/// A broker with these further lines in its configuration.
fn broker(settings: &str) -> Arc<Stack> {
    let stack = Stack::private(&["kafka"]);
    let file = stack.folder().join("kafka.properties");
    std::fs::write(&file, std::fs::read_to_string(&file).unwrap() + settings).unwrap();
    stack.restart("crash", "kafka");
    stack
}

#[test]
fn topics_fit_a_clusters_policy_and_a_row_that_does_not_is_a_clear_stop() {
    let stack = broker("create.topic.policy.class.name=CloudPolicy\n");
    let world = world_on(
        Some(&stack),
        &Stack::shared(),
        &format!("{NOTES} CREATE TABLE files (id int PRIMARY KEY, content text)"),
    );
    let (target, strait) = following(&world, Engine::Postgres);
    let topic = format!("{}.public.files", world.name);
    assert_eq!(world.kafka().settings(&topic, &["max.message.bytes"]), ["8388608"]);
    let noise = |megabytes: u32| format!("string_agg(md5(n::text), '') FROM generate_series(1, {megabytes} << 15) n");
    world.source.run(&format!("INSERT INTO files SELECT 1, {}", noise(7)));
    assert_caught_up(&world, &world.name, &target);

    world.source.run(&format!("INSERT INTO files SELECT 2, {}", noise(24)));
    world.source.run("INSERT INTO notes VALUES (3, 'behind it')");
    let stop = strait.finish().expect(1, &[&topic, "max.message.bytes"]);
    let option = stop.remedy("kafka-setup").part("--exclude", ")").to_owned();
    let _strait = Process::start(world.replicate_command(&[&target]).args([&option, "files"]), None);
    target.await_true("SELECT count(*) = 3 FROM notes");
}

#[test]
fn kafka_is_logged_in_to_with_a_token_from_an_oidc_provider() {
    const SECRET: &str = "oidc-s3cret";
    let stack = broker(
        "sasl.enabled.mechanisms=OAUTHBEARER\nsuper.users=User:ANONYMOUS;User:strait\n\
         listener.name.sasl_ssl.oauthbearer.sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule \
         required unsecuredLoginStringClaim_sub=\"broker\";\n",
    );
    let mut world = world_on(Some(&stack), &Stack::shared(), NOTES);
    let endpoint = start_token_endpoint("strait", SECRET);
    let globals = |secret| {
        let options = [
            "security.protocol SASL_SSL".into(),
            format!("ssl.ca.location '{}'", stack.setting("STRAIT_TEST_CA")),
            "sasl.mechanism OAUTHBEARER".into(),
            "sasl.oauthbearer.method oidc".into(),
            "sasl.oauthbearer.client.id strait".into(),
            format!("sasl.oauthbearer.client.secret {secret}"),
            format!("sasl.oauthbearer.token.endpoint.url {endpoint}"),
        ];
        options.map(|option: String| format!("KAFKAOPTION {option}\n")).concat()
    };
    world.name_brokers(Some(stack.setting("STRAIT_TEST_KAFKA_SASL")));
    let target = world.target(Engine::Postgres);
    world.write("GLOBALS", &globals("wrong-s3cret"));
    let refusal = world.replicate(&[&target]).finish().expect(1, &["[denied]", "invalid_client", "client.secret"]).all;
    world.write("GLOBALS", &globals(SECRET));
    let strait = world.replicated(&[&target]);
    world.source.run("INSERT INTO notes VALUES (3, 'three')");
    assert_caught_up(&world, &world.name, &target);
    assert_lacks(&(refusal + &strait.stop().all), &["s3cret"]);
    world.name_brokers(None);
}

#[test]
fn on_rds_the_binlogs_retention_is_asked_of_its_own_procedure() {
    let world = source_on(Engine::MySql, &Stack::private(&["mysql"]), NOTES);
    for sql in [
        "CREATE TABLE mysql.rds_configuration (name varchar(100), value varchar(100), description varchar(300))",
        "INSERT INTO mysql.rds_configuration VALUES ('binlog retention hours', NULL, '')",
        "CREATE PROCEDURE mysql.rds_show_configuration() SELECT * FROM mysql.rds_configuration",
        "CREATE PROCEDURE mysql.rds_set_configuration(setting varchar(30), hours int)
         UPDATE mysql.rds_configuration SET value = hours WHERE name = setting",
        "SET GLOBAL binlog_row_metadata = MINIMAL",
    ] {
        world.source.run(sql);
    }
    let target = world.target(Engine::Postgres);
    let refusal = world
        .replicate(&[&target])
        .finish()
        .expect(1, &["within minutes", "parameter group, set binlog_row_metadata"])
        .all;
    assert_lacks(&refusal, &["SET GLOBAL"]);
    world.source.run("SET GLOBAL binlog_row_metadata = FULL");
    world.source.run(world.replicate(&[&target]).finish().remedy("source-setup").line("CALL"));
    let _strait = world.replicated(&[&target]);
    world.source.run("INSERT INTO notes VALUES (3, 'three')");
    assert_caught_up(&world, &world.name, &target);
}

#[test]
fn on_rds_postgres_gets_remedies_that_need_no_superuser() {
    let stack = Stack::private(&["postgres"]);
    let world = source_on(Engine::Postgres, &stack, "CREATE ROLE rds_replication; CREATE ROLE app LOGIN PASSWORD 'pw'");
    world.source.run("ALTER SYSTEM SET wal_level = replica");
    stack.restart("down", "postgres");
    let target = world.target(Engine::Postgres);
    let refusal = world
        .run(&["replicate", &world.source.url_as("app", "pw"), &target.url])
        .expect(1, &["rds.logical_replication to 1"])
        .all;
    assert_lacks(&refusal, &["ALTER SYSTEM", "ALTER ROLE"]);
    world.source.run(Remedy::of(&refusal, "source-setup").begins("GRANT rds_replication").line("GRANT"));
}
