//! Kafka as a target, as a strict reader of its topics finds it.

use crate::{ENGINES, NOTES, source_on, world};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::process::Command;
use strait_test_support::{Engine, Kafka, Process, Published, Stack, World, eventually};

const FORMATS: [&str; 5] = ["json", "debezium-json", "ogg-json", "debezium-avro", "ogg-avro"];

/// A sink's topics on the shared broker.
pub struct Topics<'a> {
    world: &'a World,
    pub kafka: Kafka,
    pub prefix: String,
    pub url: String,
}

impl<'a> Topics<'a> {
    pub fn new(world: &'a World, options: &str) -> Self {
        let kafka = Kafka(Stack::shared().setting("STRAIT_KAFKA").into());
        let prefix = format!("{}-{:04x}", world.name, fastrand::u16(..));
        Self { url: format!("kafka://{}/{prefix}?{options}", kafka.0), world, kafka, prefix }
    }

    fn command(&self) -> Command {
        self.world.command(&["replicate", "--yes", &self.world.source.url, &self.url])
    }

    pub fn name(&self, table: &str) -> String {
        format!("{}.{}.{table}", self.prefix, self.world.source.schema())
    }

    pub fn records(&self, table: &str) -> Vec<Published> {
        self.kafka.published(&self.name(table))
    }

    /// The rows that a reader holds at the end. It fails on an update or a delete of a row that it does not have.
    fn held(&self, table: &str) -> Vec<Value> {
        let mut rows: Vec<(Option<String>, Value)> = Vec::new();
        for record in self.records(table) {
            let mut value = record.json();
            let is_delete = record.headers["strait.op"] == "d";
            let (before, after) = match value.get_mut("payload").map_or(Value::Null, Value::take) {
                Value::Null if value.get("op_type").is_some() => (value["before"].take(), value["after"].take()),
                Value::Null if record.key.is_some() => {
                    rows.retain(|(key, _)| *key != record.key);
                    (Value::Null, value)
                }
                Value::Null if is_delete => (value, Value::Null),
                Value::Null => (Value::Null, value),
                mut payload => (payload["before"].take(), payload["after"].take()),
            };
            if !before.is_null() {
                let at = rows
                    .iter()
                    .position(|(key, row)| *key == record.key && without_nulls(row) == without_nulls(&before));
                rows.remove(at.unwrap_or_else(|| panic!("{table} has no row for {record:?}")));
            }
            rows.extend((!after.is_null()).then_some((record.key, after)));
        }
        rows.iter().map(|(_, row)| without_nulls(row)).collect()
    }

    /// For tables of numbers and text.
    #[track_caller]
    fn assert_hold(&self, tables: &[&str]) {
        let source = &self.world.source;
        let sorted = |rows: Vec<Value>| {
            rows.iter().fold(BTreeMap::new(), |mut counts, row| {
                *counts.entry(row.to_string()).or_insert(0) += 1;
                counts
            })
        };
        for table in tables {
            let columns = source.columns(table);
            let row = |cells: Vec<Option<String>>| {
                without_nulls(&columns.iter().map(|(name, _)| name.clone()).zip(cells).collect())
            };
            let expected = source.run(&format!("SELECT * FROM {table}")).into_iter().map(row).collect();
            assert_eq!(sorted(self.held(table)), sorted(expected), "{table} at {}", self.url);
        }
    }
}

impl Drop for Topics<'_> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.kafka.delete_topics(&self.prefix);
        }
    }
}

/// With its values as text, in the order of their names.
fn without_nulls(row: &Value) -> Value {
    let members =
        row.as_object().unwrap().iter().filter(|(name, value)| !value.is_null() && !name.ends_with("_isMissing"));
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    json!(members.map(|(name, value)| (name, text(value))).collect::<BTreeMap<_, _>>())
}

/// Starts `strait replicate`, and returns once the topics have the rows.
#[track_caller]
pub fn publishing(world: &World, all: &[&Topics<'_>]) -> Process {
    let mut command = world.command(&["replicate", "--yes", &world.source.url]);
    let mut strait = Process::start(command.args(all.iter().map(|topics| &topics.url)), None);
    strait.await_log("applying stream");
    world.wait();
    strait
}

fn each_format(world: &World) -> [Topics<'_>; 5] {
    FORMATS.map(|format| Topics::new(world, &format!("format={format}&partitions=3")))
}

const EVENTS: &str = "CREATE TABLE events (n int, what text); INSERT INTO events VALUES (1, 'a'), (1, 'a'), (2, NULL);";

#[test]
fn each_keys_last_record_is_the_sources_row_through_changes_truncates_and_ddl() {
    for engine in ENGINES {
        let world = source_on(engine, &Stack::shared(), &format!("{NOTES}{EVENTS}"));
        let all = each_format(&world);
        let _strait = publishing(&world, &all.each_ref());
        let step = |sql: &str, tables: &[&str]| {
            world.source.script(sql);
            world.wait();
            all.iter().for_each(|topics| topics.assert_hold(tables));
        };
        step(
            "INSERT INTO notes VALUES (3, 'größe \"3\"'), (4, NULL); UPDATE notes SET body = 'new' WHERE id = 1;
             UPDATE notes SET id = 9 WHERE id = 2; DELETE FROM notes WHERE id = 4;
             UPDATE events SET what = 'b' WHERE n = 2; INSERT INTO events VALUES (3, 'c'); DELETE FROM events WHERE n = 3",
            &["notes", "events"],
        );
        step(
            "BEGIN; INSERT INTO notes VALUES (5, 'goes'); TRUNCATE notes; INSERT INTO notes VALUES (1, 'again'), (6, 'six'); COMMIT;
             TRUNCATE events; INSERT INTO events VALUES (7, 'g'), (7, 'g'), (8, 'h'); ALTER TABLE notes ADD plain int;
             UPDATE notes SET plain = 1 WHERE id = 6",
            &["notes", "events"],
        );
        let rewrite = match engine {
            Engine::Postgres => "ALTER TABLE events ALTER n TYPE bigint USING n * 100",
            Engine::MySql => "ALTER TABLE events MODIFY n bigint",
        };
        step(&format!("ALTER TABLE notes ADD stars int DEFAULT 3; {rewrite}"), &["notes", "events"]);
        world.run(&["verify", &world.name]).expect_status(0);
        step(
            "ALTER TABLE notes RENAME COLUMN body TO words; ALTER TABLE notes RENAME TO papers;
             DELETE FROM events WHERE what = 'g'; ALTER TABLE events ADD PRIMARY KEY (n);
             CREATE TABLE later (id int PRIMARY KEY, n int); INSERT INTO later VALUES (1, 1); UPDATE later SET n = 2",
            &["papers", "events", "later"],
        );
        step("DROP TABLE later; UPDATE events SET what = 'keyed'", &["events"]);
        for topics in &all {
            assert_eq!([topics.held("notes").len(), topics.held("later").len()], [0, 0]);
            assert_eq!(topics.kafka.settings(&topics.name("events"), &["cleanup.policy"]), ["compact"]);
        }
        let positions: Vec<_> =
            all[2].records("later").iter().map(|record| record.json()["pos"].as_str().unwrap().to_owned()).collect();
        assert!(
            positions.is_sorted_by(|a, b| a < b)
                && positions.iter().all(|pos| pos.len() == 20 && pos.parse::<i64>().is_ok())
        );
    }
}

#[test]
fn a_load_publishes_only_what_differs_and_verify_finds_that() {
    let world = world(&format!("{NOTES} INSERT INTO notes VALUES (3, 'three');"));
    let topics = Topics::new(&world, "");
    let _strait = publishing(&world, &[&topics]);
    let foreign = [(r#"{"id":1}"#, r#"{"id":1,"body":"forged"}"#), (r#"{"id":8}"#, r#"{"id":8,"body":"extra"}"#)];
    topics.kafka.write(&topics.name("notes"), &[foreign.map(|(key, value)| (key.into(), value.into())).into()]);
    world.run(&["verify", &world.name]).expect(1, &["forged", "extra", "strait load"]);
    world.run(&["verify", &world.name, "--repair"]).expect(1, &["strait load"]);
    world.run(&["load", &world.name, "notes"]).expect_status(0);
    let published: Vec<_> =
        topics.records("notes")[5..].iter().map(|record| (record.key.clone().unwrap(), record.json())).collect();
    assert_eq!(
        published,
        [(r#"{"id":1}"#.into(), json!({"id": 1, "body": "one"})), (r#"{"id":8}"#.into(), Value::Null)]
    );
    world.run(&["verify", &world.name]).expect_status(0);
}

#[test]
fn a_large_value_that_did_not_change_is_in_the_record_or_the_sink_stops() {
    let large = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 500) n)";
    let world = world(&format!(
        "CREATE TABLE docs (id int PRIMARY KEY, n int, body text); INSERT INTO docs VALUES (1, 0, {large})"
    ));
    let topics = Topics::new(&world, "");
    let asking = ["replicate", &world.source.url, &topics.url];
    world.run(&asking).expect(1, &["[replica-identity]", "--yes", "REPLICA IDENTITY FULL"]);
    let strait = publishing(&world, &[&topics]);
    world.source.run("UPDATE docs SET n = 1");
    world.wait();
    topics.assert_hold(&["docs"]);
    strait.stop();

    world.source.script("ALTER TABLE docs REPLICA IDENTITY DEFAULT; UPDATE docs SET n = 2");
    // With no answer to its question, it leaves the table as it is.
    let load = format!("strait load {}_in public.docs", world.name);
    world.run(&asking).expect(1, &["[load-needed]", "lacks its column body", "REPLICA IDENTITY FULL", &load]);
    world.source.run("ALTER TABLE docs REPLICA IDENTITY FULL");
    world.run(&load.split(' ').skip(1).collect::<Vec<_>>()).expect_status(0);
    let _strait = publishing(&world, &[&topics]);
    topics.assert_hold(&["docs"]);
}

#[test]
fn a_cascade_that_the_binlog_lacks_reaches_the_topics() {
    let world = source_on(
        Engine::MySql,
        &Stack::shared(),
        "CREATE TABLE a (id int PRIMARY KEY); INSERT INTO a VALUES (1), (2), (3);
         CREATE TABLE b (id int PRIMARY KEY, a int, FOREIGN KEY (a) REFERENCES a (id) ON DELETE CASCADE ON UPDATE CASCADE);
         CREATE TABLE c (id int PRIMARY KEY, b int, FOREIGN KEY (b) REFERENCES b (id) ON DELETE SET NULL);
         INSERT INTO b VALUES (1, 1), (2, 2), (3, 3); INSERT INTO c VALUES (1, 1), (2, 2)",
    );
    let topics = Topics::new(&world, "format=debezium-json");
    let _strait = publishing(&world, &[&topics]);
    world.source.run("DELETE FROM a WHERE id = 1; UPDATE a SET id = 5 WHERE id = 2");
    world.wait();
    topics.assert_hold(&["a", "b", "c"]);
    assert_eq!(topics.records("c").len(), 3);
}

#[test]
fn a_crash_at_any_step_publishes_each_change_and_each_loaded_row_once() {
    let world = world("CREATE TABLE events (n int); INSERT INTO events SELECT generate_series(-300, 0)");
    let topics = Topics::new(&world, "");
    let mut next = 0;
    for point in [
        "sink-claimed",
        "load-before-commit:2",
        "sink-published",
        "load-after-commit",
        "sink-published",
        "sink-after-commit",
    ] {
        let mut strait =
            Process::start(topics.command().args(["--load-rate", "400"]).env("STRAIT_FAILPOINT", point), None);
        eventually("it crashes", || {
            next += 1;
            world.source.run(&format!("INSERT INTO events VALUES ({next})"));
            !strait.is_running()
        });
        strait.await_log("crashing");
    }
    let _strait = publishing(&world, &[&topics]);
    assert!(topics.records("events").iter().map(|record| record.json()["n"].as_i64().unwrap()).eq(-300..=next));
}

#[test]
fn a_transaction_that_takes_several_of_kafkas_arrives_once_through_a_crash() {
    let world = world("CREATE TABLE events (n int, body text)");
    let topics = Topics::new(&world, "");
    publishing(&world, &[&topics]).stop();
    world.source.run("INSERT INTO events SELECT n, repeat('x', 100000) FROM generate_series(1, 800) n");
    crate::crash_at("sink-part-committed", &mut topics.command());
    eventually("a part shows", || (1..800).contains(&topics.records("events").len()));
    let _strait = publishing(&world, &[&topics]);
    assert!(topics.records("events").iter().map(|record| record.json()["n"].as_i64().unwrap()).eq(1..=800));
}

#[test]
fn a_worker_that_is_frozen_in_a_transaction_is_fenced() {
    let world = world("CREATE TABLE events (n int); ALTER TABLE events REPLICA IDENTITY FULL");
    let topics = Topics::new(&world, "");
    let _capture = world.capture();
    world.write(
        "dirprm/out.prm",
        &format!("REPLICAT out\nTARGETDB {}\nEXTTRAIL {}\nMAP *.*, TARGET *.*;", topics.url, world.name),
    );
    let freezing = [("STRAIT_FAILPOINT", "sink-published"), ("STRAIT_FAILPOINT_FREEZES", "1")];
    let mut old = Process::start(world.command(&["sink", "out"]).envs(freezing), None);
    world.source.run("INSERT INTO events VALUES (1)");
    old.await_log("freezing");
    let new = world.sink("out");
    old.freeze(false);
    world.source.run("INSERT INTO events VALUES (2)");
    new.stop();
    world.source.run("INSERT INTO events VALUES (3)");
    world.wait_for("out");
    assert!(topics.records("events").iter().map(|record| record.json()["n"].as_i64().unwrap()).eq(1..=3));
}

#[test]
fn topics_that_are_not_its_own_or_no_longer_fit_are_refused_and_drop_leaves_the_rows() {
    let world = world(NOTES);
    let mut topics = Topics::new(&world, "");
    let notes = topics.name("notes");
    let refusal = |topics: &Topics<'_>, words: &[&str]| {
        drop(Process::start(&mut topics.command(), None).finish().expect(1, words))
    };
    let state = format!("{}._state", topics.prefix);
    topics.kafka.create_topic(&state, 1, &[]);
    refusal(&topics, &["[name-taken]", "belong to the stream", "another prefix"]);
    topics.kafka.delete_topics(&state);
    topics.kafka.create_topic(&notes, 1, &[]);
    topics.kafka.write(&notes, &[vec![("k".into(), "someone else's".into())]]);
    refusal(&topics, &["[name-taken]", &notes]);
    topics.kafka.delete_topics(&notes);
    let twin = notes.replace("public.", "public_");
    topics.kafka.create_topic(&twin, 1, &[]);
    refusal(&topics, &["[name-taken]", &twin, "another TARGET"]);
    topics.kafka.delete_topics(&twin);
    topics.kafka.create_topic(&notes, 1, &[]);
    refusal(&topics, &["would expire its rows", "--add-config cleanup.policy=compact"]);
    topics.kafka.delete_topics(&notes);
    publishing(&world, &[&topics]).stop();

    topics.url += "format=ogg-json";
    refusal(&topics, &["holds json", "ogg-json", "delete that topic"]);
    topics.kafka.delete_topics(&notes);
    publishing(&world, &[&topics]).stop();
    topics.kafka.set_partitions(&notes, 2);
    refusal(&topics, &["has 2 partitions, and had 1"]);
    world.run(&["drop", &world.name, "--yes"]).expect_status(0);
    eventually("only the rows are left", || topics.kafka.topics(&topics.prefix) == [&*notes]);
    topics.assert_hold(&["notes"]);
}

#[test]
fn two_sinks_never_share_a_topic() {
    let [first, second] = [(); 2].map(|()| world("CREATE TABLE notes (id int PRIMARY KEY)"));
    let topics = Topics::new(&first, "");
    publishing(&first, &[&topics]).stop();
    let mut command = second.command(&["replicate", "--yes", &second.source.url, &topics.url]);
    Process::start(&mut command, None)
        .finish()
        .expect(1, &["[name-taken]", &topics.name("notes"), "belongs to the sink"]);
}

/// Debezium's keys hold their schema, so the same row gets other bytes.
#[test]
fn a_new_label_of_a_keys_enum_leaves_no_row_under_two_keys() {
    let world = world(
        "CREATE TYPE size AS ENUM ('s', 'm'); CREATE TABLE shirts (size size PRIMARY KEY, n int); INSERT INTO shirts VALUES ('s', 1), ('m', 1)",
    );
    let all = ["json", "debezium-json", "debezium-avro"].map(|format| Topics::new(&world, &format!("format={format}")));
    let _strait = publishing(&world, &all.each_ref());
    world.source.run("ALTER TYPE size ADD VALUE 'l'");
    world.wait();
    world
        .source
        .script("INSERT INTO shirts VALUES ('l', 1); DELETE FROM shirts WHERE size = 's'; UPDATE shirts SET n = 2");
    world.wait();
    all.iter().for_each(|topics| topics.assert_hold(&["shirts"]));
    world.run(&["verify", &world.name]).expect_status(0);
}

#[test]
fn columns_that_avro_cannot_tell_apart_are_refused_and_the_remedy_works() {
    let world = world(
        r#"CREATE TABLE people (id int PRIMARY KEY, "имя" text, "код" text); INSERT INTO people VALUES (1, 'a', 'b')"#,
    );
    let topics = Topics::new(&world, "format=debezium-avro");
    let _capture = world.capture_with("DDLOPTIONS ADDTRANDATA ALLCOLS\nTABLE S.*;");
    let logins = format!("TARGETDB {}\nSOURCEDB {}\nEXTTRAIL {}", topics.url, world.source.url, world.name);
    let write = |options: &str| {
        world.write(
            "dirprm/out.prm",
            &format!("REPLICAT out\n{logins}\nINITIALLOAD\nMAP public.people, TARGET public.people{options};"),
        );
    };
    write("");
    let remedy = r#"COLSEXCEPT ("код"), COLMAP (USEDEFAULTS, NEW_NAME = "код")"#;
    world.run(&["sink", "out"]).expect(1, &["columns имя and код", remedy]);
    write(&format!(", {remedy}"));
    let _sink = world.sink("out");
    assert_eq!(topics.held("people"), [json!({"___": "a", "id": "1", "new_name": "b"})]);
}

#[test]
fn a_topic_that_is_deleted_and_made_again_is_loaded_anew() {
    let world = world(NOTES);
    let topics = Topics::new(&world, "");
    let make_again = || {
        topics.kafka.delete_topics(&topics.name("notes"));
        topics.kafka.create_topic(&topics.name("notes"), 1, &[("cleanup.policy", "compact")]);
    };
    publishing(&world, &[&topics]).stop();
    make_again();
    let _strait = publishing(&world, &[&topics]);
    topics.assert_hold(&["notes"]);
    make_again();
    world.source.script("INSERT INTO notes VALUES (3, 'three')");
    world.wait();
    topics.assert_hold(&["notes"]);
}

#[test]
fn a_map_filters_and_reshapes_and_its_edit_is_published() {
    // The table with no key must not keep the capture from starting.
    let world = world(&format!("{NOTES}{EVENTS}"));
    let topics = Topics::new(&world, "format=ogg-json");
    let _capture = world.capture_with("DDLOPTIONS ADDTRANDATA ALLCOLS\nTABLE S.*;");
    let start = |options: &str| {
        let logins = format!("TARGETDB {}\nSOURCEDB {}\nEXTTRAIL {}", topics.url, world.source.url, world.name);
        world.write(
            "dirprm/out.prm",
            &format!(
                "REPLICAT out\n{logins}\nINITIALLOAD\nMAP public.notes, TARGET public.some, WHERE (id < 5){options};"
            ),
        );
        world.sink("out")
    };
    let sink = start(", COLMAP (USEDEFAULTS, twice = @COMPUTE(id * 2))");
    world.source.script("UPDATE notes SET id = 7 WHERE id = 1; UPDATE notes SET body = 'new'");
    world.wait_for("out");
    assert_eq!(topics.held("some"), [json!({"body": "new", "id": "2", "twice": "4"})]);
    sink.stop();
    let sink = start(", COLSEXCEPT (body)");
    assert_eq!(topics.held("some"), [json!({"id": "2"})]);
    let warning = "does not keep unique";
    assert!(!sink.stop().all.contains(warning));
    assert!(start(", KEYCOLS (body)").stop().all.contains(warning));
}

#[test]
fn full_a_short_run_of_faults_into_topics() {
    strait_loadtest::faults::topics::survive(crate::PROGRAM, 1, 8);
}
