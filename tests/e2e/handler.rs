//! A Replicat that runs from the files of GoldenGate's Kafka handler.

use crate::{ENGINES, NOTES, source_on, world};
use serde_json::{Value, json};
use strait_test_support::{Kafka, Process, Published, Stack, World, assert_has, avro_fingerprint, read_avro};

/// Writes the Replicat `r<name>`, whose topics are to begin with the world's name, and gives that group.
fn replicat(world: &World, producer: &str, properties: &str) -> String {
    let group = format!("r{}", world.name);
    let own: String = properties.lines().map(|line| format!("gg.handler.kafkahandler.{}\n", line.trim())).collect();
    let props = format!(
        "gg.handlerlist = kafkahandler\ngg.handler.kafkahandler.type=kafka\n\
         gg.handler.kafkahandler.KafkaProducerConfigFile=producer.properties\n{own}\
         goldengate.userexit.timestamp=utc\ngg.log.level=INFO\ngg.classpath=dirprm/:/opt/kafka/libs/*\n"
    );
    world.write("dirprm/kafka.props", &props.replace("NAME", &world.name));
    let serializer = "org.apache.kafka.common.serialization.ByteArraySerializer";
    world.write("dirprm/producer.properties", &format!("{producer}\nacks=1\nvalue.serializer={serializer}\n"));
    let text = format!(
        "REPLICAT {group}\nTARGETDB LIBFILE libggjava.so SET property=dirprm/kafka.props\nEXTTRAIL {}\n\
         REPORTCOUNT EVERY 1 MINUTES, RATE\nGROUPTRANSOPS 10000\nGETTRUNCATES\nMAP {}.*, TARGET SHOP.*;",
        world.name,
        world.source.schema()
    );
    world.write(&format!("dirprm/{group}.prm"), &text);
    group
}

fn on_shared_broker(world: &World, properties: &str) -> (Kafka, String) {
    let kafka = Kafka(Stack::shared().setting("STRAIT_KAFKA").into());
    let group = replicat(world, &format!("bootstrap.servers={}", kafka.0), properties);
    (kafka, group)
}

/// With the three fields that depend on the time taken out, once they have been looked at.
fn timeless(mut message: Value) -> Value {
    let fields = message.as_object_mut().unwrap();
    let lengths = ["op_ts", "current_ts", "pos"].map(|name| fields.shift_remove(name).unwrap().as_str().unwrap().len());
    assert_eq!(lengths, [26, 26, 20]);
    message
}

#[test]
fn json_goes_to_a_shared_topic_once_through_crashes_and_ddl() {
    let world = world(&format!("{NOTES} CREATE TABLE lines (a int, b text, total numeric(9,2), PRIMARY KEY (a, b))"));
    let _capture = world.capture_with("DDL\nTABLE public.notes, TOKENS (SITE = 'north');\nTABLE public.lines;");
    let (kafka, group) = on_shared_broker(
        &world,
        "topicMappingTemplate=NAME-all\nkeyMappingTemplate=${tableName}:${primaryKeys}\nformat=json\nmode=op
         includeTokens=true\nformat.includePrimaryKeys=true\nformat.insertOpKey=c",
    );
    let topic = format!("{}-all", world.name);
    kafka.create_topic(&topic, 1, &[("retention.ms", "86400000")]);
    kafka.write(&topic, &[vec![(b"old".into(), b"{}".into())]]);
    world.sink(&group).stop();
    let changes = [
        "INSERT INTO lines VALUES (1, 'x', 17520); UPDATE notes SET body = NULL WHERE id = 1",
        "UPDATE lines SET a = 2",
    ];
    for (sql, point) in changes.into_iter().zip(["sink-published", "sink-after-commit"]) {
        world.source.run(sql);
        world.wait_for("ext");
        crate::crash_at(point, &mut world.command(&["sink", &group]));
    }
    world
        .source
        .script("ALTER TABLE notes DROP body; DELETE FROM notes WHERE id = 2; TRUNCATE lines; DROP TABLE notes");
    let _sink = world.sink(&group);

    let records = kafka.published(&topic);
    let positions = records[1..].iter().map(|record| record.json()["pos"].as_str().unwrap().parse::<i64>().unwrap());
    assert!(positions.is_sorted_by(|a, b| a < b) && records.iter().all(|record| record.headers.is_empty()));
    assert_has(
        records[1].value.as_ref().unwrap(),
        &[r#"{"table":"SHOP.lines","op_type":"c","op_ts":"2"#, ":17520.00}}"],
    );
    let lines = |op| json!({"table": "SHOP.lines", "op_type": op, "primary_keys": ["a", "b"], "tokens": {}});
    let notes = |op| json!({"table": "SHOP.notes", "op_type": op, "primary_keys": ["id"], "tokens": {"SITE": "north"}});
    let with = |mut message: Value, images: Value| {
        message.as_object_mut().unwrap().extend(images.as_object().unwrap().clone());
        message
    };
    let line = |a| json!({"a": a, "b": "x", "total": 17520.0});
    let expected = [
        ("lines:1_x", with(lines("c"), json!({"after": line(1)}))),
        ("notes:1", with(notes("U"), json!({"before": {}, "after": {"id": 1, "body": null}}))),
        ("lines:2_x", with(lines("U"), json!({"before": {"a": 1, "b": "x"}, "after": line(2)}))),
        ("notes:2", with(notes("D"), json!({"before": {"id": 2}}))),
        ("lines:", lines("T")),
    ];
    let found: Vec<_> =
        records[1..].iter().map(|record| (record.key.as_deref().unwrap(), timeless(record.json()))).collect();
    assert_eq!(found, expected);
    assert_eq!(kafka.settings(&topic, &["cleanup.policy", "retention.ms"]), ["delete", "86400000"]);
    kafka.delete_topics(&topic);
}

#[test]
fn a_renamed_table_goes_on_under_its_new_name_with_or_without_ddl() {
    for ddl in ["DDL", ""] {
        let world = world(NOTES);
        let _capture = world.capture_with(&format!("{ddl}\nTABLE public.*;"));
        let (kafka, group) = on_shared_broker(&world, "topicMappingTemplate=NAME-all\nformat=json\nmode=op");
        let _sink = world.sink(&group);
        world.source.script("INSERT INTO notes VALUES (3, 'a'); ALTER TABLE notes RENAME TO memos");
        // With no DDL, capture finds the new name in the catalog, a moment later.
        world.wait_for(&group);
        world.source.run("INSERT INTO memos VALUES (4, 'b')");
        world.wait_for(&group);
        let topic = format!("{}-all", world.name);
        let row = |record: &Published| json!([record.json()["table"], record.json()["after"]["id"]]);
        let rows: Vec<_> = kafka.published(&topic).iter().map(row).collect();
        assert_eq!(rows, [json!(["SHOP.notes", 3]), json!(["SHOP.memos", 4])], "{ddl}");
        kafka.delete_topics(&topic);
    }
}

#[test]
fn a_truncate_has_the_time_and_the_id_of_its_transaction() {
    for engine in ENGINES {
        let world = source_on(engine, &Stack::shared(), NOTES);
        let _capture = world.capture();
        let (kafka, group) =
            on_shared_broker(&world, "topicMappingTemplate=NAME-all\nkeyMappingTemplate=${xid}\nformat=json\nmode=op");
        let _sink = world.sink(&group);
        world.source.script("DELETE FROM notes WHERE id = 1; TRUNCATE notes");
        world.wait_for(&group);
        let topic = format!("{}-all", world.name);
        let [delete, truncate] = &kafka.published(&topic)[..] else { panic!("two records are due") };
        assert!(truncate.json()["op_ts"].as_str() >= delete.json()["op_ts"].as_str(), "{truncate:?}");
        assert!(truncate.key != delete.key && truncate.key.as_ref().is_some_and(|id| !id.is_empty()), "{truncate:?}");
        kafka.delete_topics(&topic);
    }
}

#[test]
fn a_transaction_is_one_record_with_the_meta_columns_of_its_template() {
    let world = world(NOTES);
    let _capture = world.capture();
    let (kafka, group) = on_shared_broker(
        &world,
        "TopicName=NAME-tx\nformat=JSON\nformat.jsonDelimiter=CDATA[\\n]\nformat.treatAllColumnsAsStrings=true
         format.metaColumnsTemplate=${objectname[t]},${optype},${static.x[kind]}\nformat.afterObjectName=row",
    );
    let _sink = world.sink(&group);
    world
        .source
        .script("BEGIN; INSERT INTO notes VALUES (3, 'a'), (4, 'b'); COMMIT; INSERT INTO notes VALUES (5, 'c')");
    world.source.run("INSERT INTO notes SELECT n, repeat('x', 1000) FROM generate_series(10, 2009) n");
    world.wait_for(&group);
    let topic = format!("{}-tx", world.name);
    let records = kafka.published(&topic);
    let values: Vec<_> = records.iter().map(|record| record.value.as_deref().unwrap()).collect();
    let line = |id, body| json!({"t": "SHOP.notes", "optype": "I", "kind": "x", "row": {"id": id, "body": body}});
    assert_eq!(values[..2], [format!("{}\n{}\n", line("3", "a"), line("4", "b")), format!("{}\n", line("5", "c"))]);
    // The large one is cut, since its topic has the broker's limit on a record.
    assert_eq!((values.len(), values[2..].concat().lines().count()), (5, 2000));
    assert!(records.iter().all(|record| record.key.is_none()));
    kafka.delete_topics(&topic);
}

#[test]
fn avro_op_has_its_schemas_published_first_and_says_what_the_log_lacks() {
    let world = world(NOTES);
    let _capture = world.capture();
    let (kafka, group) = on_shared_broker(
        &world,
        "topicMappingTemplate=NAME-${toLowerCase[${fullyQualifiedTableName}]}\nformat=avro_op\nmode=op
         SchemaTopicName=NAME-schemas\nformat.wrapMessageInGenericAvroMessage=true",
    );
    let _sink = world.sink(&group);
    world
        .source
        .script("DELETE FROM notes WHERE id = 1; ALTER TABLE notes ADD n int; INSERT INTO notes VALUES (3, NULL, 7)");
    world.wait_for(&group);
    let schemas = kafka.published(&format!("{}-schemas", world.name));
    let texts: Vec<_> = schemas.iter().map(|record| record.value.as_deref().unwrap()).collect();
    assert_has(
        texts[1],
        &["{\n  \"type\" : \"record\",\n  \"name\" : \"notes\",\n  \"namespace\" : \"SHOP\",\n  \"fields\" : [ {\n"],
    );
    let unwrap = |(_, value): &(Vec<u8>, Vec<u8>)| {
        let wrapper = read_avro(texts[0], &mut &value[..]);
        assert_eq!(wrapper["table_name"], "SHOP.notes");
        let schema = texts.iter().find(|text| wrapper["schema_fingerprint"] == avro_fingerprint(text)).unwrap();
        let payload: Vec<u8> = serde_json::from_value(wrapper["payload"].clone()).unwrap();
        let message = read_avro(schema, &mut &payload[..]);
        json!([message["op_type"], message["primary_keys"], message["before"], message["after"]])
    };
    let found: Vec<_> = kafka.read(&format!("{}-shop.notes", world.name)).iter().map(unwrap).collect();
    let before = json!({"id": 1, "id_isMissing": false, "body": null, "body_isMissing": true});
    let after =
        json!({"id": 3, "id_isMissing": false, "body": null, "body_isMissing": false, "n": 7, "n_isMissing": false});
    assert_eq!(found, [json!(["D", ["id"], before, null]), json!(["I", ["id"], null, after])]);
    kafka.delete_topics(&format!("{}-", world.name));
}

/// Also for a `kafka://` URL, whose login goes the same way.
#[test]
fn a_cluster_with_a_login_of_its_own_needs_only_the_rights_that_the_manual_lists() {
    let stack = Stack::private(&["kafka"]);
    let world = world(NOTES);
    let tool = |line: &str| stack.run(&[&["kafka-tool"], &line.split(' ').collect::<Vec<_>>()[..]].concat());
    tool(
        "kafka.admin.ConfigCommand --alter --add-config SCRAM-SHA-256=[password=hunter2] --entity-type users --entity-name app",
    );
    let [broker, ca] = ["STRAIT_TEST_KAFKA_SASL", "STRAIT_TEST_CA"].map(|name| stack.setting(name));
    let url = format!("kafka://app:hunter2@{broker}/rows?sasl.mechanism=SCRAM-SHA-256&ssl.ca.location={ca}");
    let replicate = ["replicate", "--yes", &world.source.url, &url];
    let refusal = world.run(&replicate).expect(1, &["[denied]", "rows.*"]);
    assert!(!refusal.all.contains("hunter2"));
    let allow = "AclCommand --add --allow-principal User:app --resource-pattern-type prefixed --operation Describe";
    tool(&format!(
        "{allow} --operation Create --operation DescribeConfigs --operation Read --operation Write --topic rows. --topic _strait."
    ));
    tool(&format!("{allow} --operation Write --transactional-id strait."));
    tool(&format!("{allow} --group strait._reader"));
    let mut strait = Process::start(&mut world.command(&replicate), None);
    strait.await_log("applying stream");
    let producer = format!(
        "bootstrap.servers={broker}\nsecurity.protocol=SASL_SSL\nsasl.mechanism=SCRAM-SHA-256\n\
         sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required username=\"app\" password=\"hunter2\";\n\
         ssl.truststore.type=PEM\nssl.truststore.location={ca}"
    );
    let group = replicat(&world, &producer, "topicMappingTemplate=rows.handled\nformat=json");
    let _sink = world.sink(&group);
    world.source.run("DELETE FROM notes WHERE id = 1");
    world.wait_for(&group);
    world.wait();
    let kafka = Kafka(stack.setting("STRAIT_KAFKA").into());
    assert_eq!(["rows.public.notes", "rows.handled"].map(|topic| kafka.published(topic).len()), [3, 1]);
}
