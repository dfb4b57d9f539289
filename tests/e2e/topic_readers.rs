//! Kafka as a target, beside real Debezium and before real readers. `tests/run --full` installs those.

use crate::outside::address_in_log;
use crate::topics::{Topics, publishing};
use crate::{source_on, world};
use serde_json::{Value, json};
use std::process::Command;
use strait_test_support::{Connect, Engine, Process, Published, Stack, World, eventually, root, tool};

const JSON: &str = "key.converter=org.apache.kafka.connect.json.JsonConverter
value.converter=org.apache.kafka.connect.json.JsonConverter";

/// Each a type, and a value of it.
const POSTGRES_TYPES: &[(&str, &str)] = &[
    ("boolean", "true"),
    ("smallint", "-7"),
    ("bigint", "9007199254740993"),
    ("real", "1.1"),
    ("double precision", "-1e300"),
    ("numeric(10,2)", "-19.90"),
    ("numeric(38,0)", "12345678901234567890123456789012345678"),
    ("numeric", "1.50"),
    ("numeric", "100.0"),
    ("numeric", "0.00"),
    ("numeric", "-1200"),
    ("char(4)", "'a'"),
    ("varchar(9)", "'größe'"),
    ("text", "'a \"b\"\n'"),
    ("bytea", r"'\xfbff01'"),
    ("date", "'1969-12-31'"),
    ("time(0)", "'10:11:12'"),
    ("time(3)", "'10:11:12.34'"),
    ("time", "'10:11:12.345678'"),
    ("timetz", "'01:00:00.5+05:30'"),
    ("timestamp(0)", "'2024-03-05 10:11:00'"),
    ("timestamp(3)", "'1969-03-05 10:11:12.345'"),
    ("timestamp", "'2024-03-05 10:11:12.3456'"),
    ("timestamptz", "'2024-03-05 10:11:12.3+02'"),
    ("timestamptz(2)", "'2024-03-05 10:11:00+02'"),
    ("timestamptz(0)", "'2024-03-05 10:11:00+02'"),
    ("interval", "'1 year 2 mons -3 days 04:05:06.5'"),
    ("uuid", "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'"),
    ("json", "'{\"a\":  1}'"),
    ("jsonb", "'{\"a\":  [1, null]}'"),
    ("xml", "'<a/>'"),
    ("mood", "'high'"),
    ("bit(1)", "'1'"),
    ("bit(10)", "'1000000101'"),
    ("bit(10)", "'0000000001'"),
    ("bit(10)", "'0000000000'"),
    ("oid", "4000000000"),
    ("inet", "'10.0.0.1/8'"),
    ("cidr", "'10.0.0.0/8'"),
    ("macaddr", "'08:00:2b:01:02:03'"),
    ("int4range", "'[1,5)'"),
    ("daterange", "'[2024-01-01,2024-02-01)'"),
    ("tsvector", "'a b'"),
    ("integer[]", "'{1,NULL,3}'"),
    ("text[]", r#"'{"a,b","",NULL,c}'"#),
    ("boolean[]", "'{t,f}'"),
    ("uuid[]", "'{a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11}'"),
    ("date[]", "'{2024-03-05}'"),
    ("double precision[]", "'{1.5}'"),
    ("numeric(10,2)[]", "'{-19.90,NULL}'"),
    ("numeric[]", "'{1.5}'"),
    ("timestamp[]", "'{2024-03-05 10:11:12.3456}'"),
    ("timestamptz[]", "'{2024-03-05 10:11:12.3+02}'"),
    ("time[]", "'{10:11:12.345678}'"),
    ("inet[]", "'{10.0.0.1/8}'"),
];
const MYSQL_TYPES: &[(&str, &str)] = &[
    ("tinyint", "-7"),
    ("tinyint(1)", "1"),
    ("tinyint unsigned", "255"),
    ("smallint", "-7"),
    ("smallint unsigned", "65535"),
    ("mediumint", "-7"),
    ("int unsigned", "4294967295"),
    ("bigint", "9007199254740993"),
    ("bigint unsigned", "9007199254740993"),
    ("float", "1.5"),
    ("double", "-1e300"),
    ("decimal(10,2)", "-19.90"),
    ("char(4)", "'a'"),
    ("varchar(9)", "'größe'"),
    ("text", "'a \"b\"'"),
    ("binary(3)", "x'fbff01'"),
    ("varbinary(9)", "x'fbff01'"),
    ("blob", "x'00'"),
    ("date", "'1969-12-31'"),
    ("time", "'10:11:12'"),
    ("time(6)", "'10:11:12.345678'"),
    ("datetime", "'2024-03-05 10:11:00'"),
    ("datetime(3)", "'1969-03-05 10:11:12.345'"),
    ("datetime(6)", "'2024-03-05 10:11:12.3456'"),
    ("timestamp NULL", "'2024-03-05 10:11:00'"),
    ("timestamp(3) NULL", "'2024-03-05 10:11:12.3'"),
    ("year", "2024"),
    ("enum('low', 'high')", "'high'"),
    ("set('a', 'b', 'c')", "'a,c'"),
    ("bit(1)", "1"),
    ("bit(10)", "1"),
    ("bit(10)", "b'1000000101'"),
    ("json", "'{\"a\":  1}'"),
];

/// What Strait cannot or does not say as Debezium does. The reference page lists them.
const OWN_IN_SOURCE: [&str; 12] =
    ["version", "connector", "ts_ms", "ts_us", "ts_ns", "sequence", "lsn", "server_id", "gtid", "file", "pos", "row"];

/// With the prefix left out, and all that depends on the time or on the reader of the log.
fn comparable(record: &Published, prefix: &str) -> Value {
    let parse = |text: &Option<String>| {
        text.as_deref().unwrap_or("null").replace(prefix, "").replace(".mariadb.", ".mysql.").parse::<Value>().unwrap()
    };
    let mut value = parse(&record.value);
    let payload = if value.get("payload").is_some() { &mut value["payload"] } else { &mut value };
    if !payload.is_null() {
        ["ts_ms", "ts_us", "ts_ns"].into_iter().for_each(|name| assert!(payload[name].take().is_i64()));
        payload["source"].as_object_mut().unwrap().retain(|name, _| !OWN_IN_SOURCE.contains(&&**name));
    }
    let other_key = ["__debezium.newkey", "__debezium.oldkey"].map(|name| record.headers.get(name));
    json!({"key": record.key.as_ref().map(|key| key.replace(prefix, "")), "value": value, "other_key": other_key})
}

/// Names each place where two documents differ.
fn differences(path: &str, ours: &Value, theirs: &Value, found: &mut Vec<String>) {
    match (ours, theirs) {
        _ if ours == theirs => {}
        (Value::Object(a), Value::Object(b))
            if a.len() == b.len() && !a.contains_key("type") || a.contains_key("fields") =>
        {
            a.iter().for_each(|(name, value)| differences(&format!("{path}.{name}"), value, &theirs[name], found));
        }
        (Value::Array(a), Value::Array(b)) if a.len() == b.len() => {
            a.iter().zip(b).for_each(|(ours, theirs)| differences(&format!("{path}[]"), ours, theirs, found));
        }
        _ => found.push(format!(
            "{path}: {ours:.300} where Debezium has {theirs:.300}",
            ours = ours.to_string(),
            theirs = theirs.to_string()
        )),
    }
}

fn equals_debezium(engine: Engine, types: &[(&str, &str)], variants: &[&str]) {
    let columns: String = types.iter().enumerate().map(|(at, (ty, _))| format!(", c{at} {ty}")).collect();
    let prelude = if engine == Engine::Postgres { "CREATE TYPE mood AS ENUM ('low', 'high');" } else { "" };
    let stack = Stack::private(&[if engine == Engine::Postgres { "postgres" } else { "mysql" }]);
    let world = source_on(
        engine,
        &stack,
        &format!("{prelude} CREATE TABLE kinds (id int PRIMARY KEY, n int NOT NULL{columns})"),
    );
    let all: Vec<_> = variants
        .iter()
        .map(|options| Topics::new(&world, &format!("format=debezium-json&partitions=5&{options}")))
        .collect();
    let _strait = publishing(&world, &all.iter().collect::<Vec<_>>());
    let kafka = &all[0].kafka;
    let connect = Connect::start(&world, kafka, JSON);
    let peer = |topics: &Topics<'_>| format!("{}d", topics.prefix.replace('-', "_"));
    let peer_topic = |topics: &Topics<'_>| topics.name("kinds").replace(&topics.prefix, &peer(topics));
    for (topics, options) in all.iter().zip(variants) {
        let mut settings = json!({});
        for (name, value) in options.split('&').filter_map(|option| option.split_once('=')) {
            settings[name] = json!(value);
            for part in ["key", "value"].into_iter().filter(|_| name == "schemas.enable") {
                settings[format!("{part}.converter")] = json!("org.apache.kafka.connect.json.JsonConverter");
                settings[format!("{part}.converter.{name}")] = json!(value);
            }
        }
        kafka.create_topic(&peer_topic(topics), 5, &[]);
        connect.add_source(&peer(topics), &world.source, &settings);
    }
    let values: String = types.iter().map(|(_, value)| format!(", {value}")).collect();
    let inserts: String = (3..13).map(|id| format!("INSERT INTO kinds (id, n) VALUES ({id}, 0);")).collect();
    world.source.script(&format!(
        "INSERT INTO kinds VALUES (1, 0{values}); UPDATE kinds SET n = 1; UPDATE kinds SET id = 2; DELETE FROM kinds; {inserts}"
    ));
    world.wait();
    let mut found = Vec::new();
    for (topics, options) in all.iter().zip(variants) {
        let mut ours = topics.records("kinds");
        eventually("Debezium has published as much", || kafka.published(&peer_topic(topics)).len() == ours.len());
        let mut theirs = kafka.published(&peer_topic(topics));
        // A key's schema holds the prefix, so only bare keys can fall in the same partitions.
        if options.contains("schemas.enable=false") {
            let places = |records: &[Published]| {
                records.iter().map(|record| (record.key.clone(), record.partition)).collect::<Vec<_>>()
            };
            assert_eq!(places(&ours), places(&theirs));
        }
        for records in [&mut ours, &mut theirs] {
            records.sort_by_key(|record| record.key.as_ref().map(|key| key.rsplit(':').next().unwrap().to_owned()));
        }
        for (own, other) in ours.iter().zip(&theirs) {
            differences(options, &comparable(own, &topics.prefix), &comparable(other, &peer(topics)), &mut found);
        }
        kafka.delete_topics(&peer(topics));
    }
    found.sort();
    found.dedup();
    assert!(found.is_empty(), "{}", found.join("\n"));
}

#[test]
fn full_keys_schemas_and_values_equal_debeziums_from_postgres() {
    let variants = [
        "",
        "schemas.enable=false&decimal.handling.mode=string&time.precision.mode=isostring&binary.handling.mode=hex",
        "decimal.handling.mode=double&time.precision.mode=connect&binary.handling.mode=base64-url-safe",
    ];
    equals_debezium(Engine::Postgres, POSTGRES_TYPES, &variants);
}

#[test]
fn full_keys_schemas_and_values_equal_debeziums_from_mariadb() {
    equals_debezium(
        Engine::MySql,
        MYSQL_TYPES,
        &["", "bigint.unsigned.handling.mode=precise&time.precision.mode=connect"],
    );
}

const ORDERS: &str = "CREATE TABLE orders (id int PRIMARY KEY, total numeric(10,2), note text, placed_at timestamp(6));
    INSERT INTO orders SELECT n, n * 1.1, 'order ' || n, '2024-03-05 10:11:12.345678' FROM generate_series(1, 6) n;";
const CHANGES: &str = "UPDATE orders SET total = total + 0.05, placed_at = '2025-01-01 00:00:00.5' WHERE id < 3;
    DELETE FROM orders WHERE id = 3; UPDATE orders SET id = 40 WHERE id = 4; UPDATE orders SET note = NULL WHERE id = 5;";
const AS_TEXT: &str =
    "SELECT id, total, coalesce(note, '-'), to_char(placed_at, 'YYYY-MM-DD HH24:MI:SS.US') FROM orders ORDER BY id";

#[test]
fn full_debeziums_jdbc_sink_ends_equal_to_the_source() {
    let world = world(ORDERS);
    let topics = Topics::new(&world, "format=debezium-json");
    let _strait = publishing(&world, &[&topics]);
    let target = world.target(Engine::Postgres);
    target.run(ORDERS.split(';').next().unwrap());
    let connect = Connect::start(&world, &topics.kafka, &format!("{JSON}\nconsumer.isolation.level=read_committed"));
    // The driver makes one statement of a batch, in which PostgreSQL refuses a key that comes twice.
    connect.add_sink(&world.name, &[topics.name("orders")], &target, &json!({"use.reduction.buffer": true}));
    // A rewrite is published by a load, which a sink must take as well.
    world.source.script(&format!(
        "{CHANGES} ALTER TABLE orders ALTER total TYPE numeric(10,2) USING total * 2; DELETE FROM orders WHERE id = 6"
    ));
    eventually("the target is equal", || target.text(AS_TEXT) == world.source.text(AS_TEXT));
}

/// The guide's block that comes after this heading, for these topics.
fn from_guide(heading: &str, language: &str, topics: &Topics<'_>) -> String {
    let guide = std::fs::read_to_string(root().join("docs/guides/feed-kafka-consumers.md")).unwrap();
    let block = guide.split(heading).nth(1).unwrap().split(&format!("```{language}\n")).nth(1).unwrap();
    let block = block.split("```").next().unwrap().replace("kafka1:9092", &topics.kafka.0);
    ["rows.public.orders", "changes.public.orders"]
        .into_iter()
        .fold(block, |block, name| block.replace(name, &topics.name("orders")))
}

fn changed(world: &World, all: &[&Topics<'_>]) {
    let strait = publishing(world, all);
    world.source.script(CHANGES);
    world.wait();
    strait.stop();
}

#[test]
fn full_flink_reads_each_format_with_natural_types() {
    let world = world(ORDERS);
    let all =
        ["format=json", "format=ogg-json", "format=debezium-json&decimal.handling.mode=string", "format=debezium-avro"]
            .map(|options| Topics::new(&world, &format!("{options}&partitions=2")));
    changed(&world, &all.each_ref());
    let bounded = |table: String| {
        table.replace("WITH (", "WITH ('scan.bounded.mode' = 'latest-offset', 'properties.group.id' = 'flink',")
    };
    let changelog = |topics: &Topics<'_>, name: &str, time: &str, format: &str| {
        format!(
            "CREATE TABLE {name} (id INT, total DECIMAL(10, 2), note STRING, placed_at {time}) WITH ('connector' = 'kafka', 'topic' = '{}',
             'properties.bootstrap.servers' = '{}', 'scan.startup.mode' = 'earliest-offset', {format});\n",
            topics.name("orders"),
            topics.kafka.0
        )
    };
    let mut script = bounded(from_guide("4. Flink", "sql", &all[0]));
    script += &bounded(changelog(&all[1], "ogg", "TIMESTAMP(6)", "'format' = 'ogg-json'"));
    script += &bounded(changelog(
        &all[2],
        "debezium",
        "BIGINT",
        "'format' = 'debezium-json', 'debezium-json.schema-include' = 'true'",
    ));
    let mut registry = world.start(&["registry", "--listen", "127.0.0.1:0", "--kafka", &all[3].kafka.0]);
    let registry = address_in_log(&mut registry, "the registry is at ");
    let format = format!("'format' = 'debezium-avro-confluent', 'debezium-avro-confluent.url' = '{registry}'");
    script += &bounded(changelog(&all[3], "avro", "BIGINT", &format));
    let result = format!("{}.result", all[0].prefix);
    all[0].kafka.create_topic(&result, 1, &[]);
    script += &format!(
        "CREATE TABLE seen (way STRING, id INT, line STRING, PRIMARY KEY (way, id) NOT ENFORCED) WITH ('connector' = 'upsert-kafka',
         'topic' = '{result}', 'properties.bootstrap.servers' = '{}', 'key.format' = 'json', 'value.format' = 'json');\n",
        all[0].kafka.0
    );
    let select = |table: &str| {
        format!(
            "SELECT '{table}', id, CONCAT_WS('|', CAST(id AS STRING), CAST(total AS STRING), COALESCE(note, '-'), CAST(placed_at AS STRING)) FROM {table}"
        )
    };
    script += &format!("INSERT INTO seen {};\n", ["orders", "ogg", "debezium", "avro"].map(select).join(" UNION ALL "));
    world.write("flink.sql", &script);
    let mut java = Command::new("java");
    java.args([
        "-XX:TieredStopAtLevel=1",
        "-cp",
        &format!("{0}:{0}/*", tool("flink").display()),
        "Statements",
        "flink.sql",
    ]);
    let output = Process::start(java.current_dir(world.home()), None).finish().expect_status(0);
    let seen: std::collections::BTreeMap<_, _> =
        all[0].kafka.published(&result).into_iter().map(|record| (record.key.clone(), record.json())).collect();
    let micros = AS_TEXT
        .replace("to_char(placed_at, 'YYYY-MM-DD HH24:MI:SS.US')", "(extract(epoch FROM placed_at) * 1e6)::bigint");
    for (way, query) in [("orders", AS_TEXT), ("ogg", AS_TEXT), ("debezium", &micros), ("avro", &micros)] {
        let mut rows: Vec<_> = seen.values().filter(|row| row["way"] == way).collect();
        rows.sort_by_key(|row| row["id"].as_i64());
        let lines: Vec<_> = rows.iter().map(|row| row["line"].as_str().unwrap()).collect();
        assert_eq!(lines.join("\n"), world.source.text(query), "{way}:\n{}", output.all);
    }
}

#[test]
fn full_clickhouse_ends_equal_to_the_source_with_the_guides_statements() {
    let world = world(ORDERS);
    let topics = Topics::new(&world, "format=ogg-json&partitions=2");
    changed(&world, &[&topics]);
    let query =
        "SELECT id, toDecimalString(total, 2), ifNull(note, '-'), toString(placed_at) FROM orders FINAL ORDER BY id";
    world.write("setup.sql", &from_guide("5. ClickHouse", "sql", &topics).replace("clickhouse-orders", &world.name));
    let mut python = Command::new(tool("clickhouse/bin/python"));
    python
        .arg(root().join("tests/outside/clickhouse.py"))
        .args(["setup.sql", query])
        .env("TZ", "UTC")
        .current_dir(world.home());
    Process::start(&mut python, None).await_log(&format!("\n{}\nend", world.source.text(AS_TEXT).replace('|', "\t")));
}

#[test]
fn the_guides_python_service_holds_the_sources_rows() {
    let world = world(ORDERS);
    let topics = Topics::new(&world, "partitions=2");
    changed(&world, &[&topics]);
    world.write("service.py", &from_guide("3. A Python", "python", &topics).replace("order-service", &world.name));
    let mut python = Command::new(tool("python/bin/python"));
    let mut service = Process::start(python.args(["-u", "service.py"]).current_dir(world.home()), None);
    service.await_log(&world.source.text("SELECT count(*) || ' orders, worth ' || sum(total) FROM orders"));
}
