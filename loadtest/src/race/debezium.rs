//! Debezium on one Kafka Connect worker, with its JDBC sink, and Avro through Apicurio's registry.
//!
//! The worker stays up between runs, so its start and its compiler's warming are not timed. The registry's costs are
//! not counted.

use super::Arena;
use super::contenders::{Contender, Costs, Driver};
use serde_json::{Value, json};
use std::process::Command;
use std::rc::Rc;
use std::time::{Duration, Instant};
use strait_test_support::{Database, Engine, Process, ask, eventually, free_address, get_json, put_json, tool};

/// Those of Kafka's own start script.
const JAVA_OPTIONS: [&str; 5] =
    ["-Xms256M", "-Xmx2G", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:InitiatingHeapOccupancyPercent=35"];

const WORKER_TUNING: &str = "producer.compression.type=zstd
producer.compression.zstd.level=1
producer.linger.ms=5
producer.batch.size=524288
consumer.max.poll.records=4000
consumer.max.partition.fetch.bytes=8388608";

fn source_tuning() -> Value {
    json!({
        "max.batch.size": 8192, "max.queue.size": 32768, "poll.interval.ms": 5, "tombstones.on.delete": false,
        "statistics.metrics.enabled": false,
    })
}

/// `dialect.postgres.unnest.insert.enabled` is left off, since this version of the sink then fails on a timestamp.
fn sink_tuning() -> Value {
    json!({"tasks.max": 2, "batch.size": 4000, "use.reduction.buffer": true})
}

fn merged(parts: [Value; 3]) -> Value {
    parts.into_iter().flat_map(|part| part.as_object().unwrap().clone()).collect()
}

struct Worker {
    url: String,
    process: Process,
    _registry: Process,
}

impl Worker {
    /// Of a connector, and then of its tasks.
    fn states(&self, name: &str) -> Vec<Value> {
        let mut status = get_json(&format!("{}/{name}/status", self.url));
        let all = [status["connector"].take()].into_iter().chain(status["tasks"].as_array().unwrap().clone());
        all.inspect(|part| assert!(part["state"] != "FAILED", "{name}: {}", part["trace"].as_str().unwrap()))
            .map(|mut part| part["state"].take())
            .collect()
    }

    fn add(&self, name: &str, settings: &Value) {
        put_json(&format!("{}/{name}/config", self.url), settings);
        eventually(&format!("{name} runs"), || {
            let states = self.states(name);
            states.len() > 1 && states.iter().all(|state| state == "RUNNING")
        });
    }
}

pub struct Connect(Rc<Worker>);

impl Connect {
    /// None, with a word of it, unless `loadtest/run` has installed it.
    pub fn start(arena: &Arena) -> Option<Self> {
        let Some(folder) = std::env::var("STRAIT_TEST_DEBEZIUM").ok().filter(|folder| !folder.is_empty()) else {
            println!("Debezium is left out.\n");
            return None;
        };
        let mut java = Command::new("java");
        java.args([
            "-Xmx400m",
            "-XX:TieredStopAtLevel=1",
            "-Dquarkus.http.host=127.0.0.1",
            "-Dquarkus.http.port=0",
            // Its store fails when two connectors register at once.
            "-Dquarkus.thread-pool.max-threads=1",
            "-jar",
        ]);
        let mut registry = Process::start(java.arg(tool("apicurio/registry.jar")), None);
        let registry_url = registry.word_after("Listening on: ");
        let address = free_address();
        let world = &arena.world;
        let converter = |part| {
            format!(
                "{part}.converter=io.apicurio.registry.utils.converter.AvroConverter\n\
                 {part}.converter.apicurio.registry.url={registry_url}/apis/registry/v2\n\
                 {part}.converter.apicurio.registry.auto-register=true\n\
                 {part}.converter.apicurio.registry.check-period-ms=86400000\n\
                 {part}.converter.apicurio.registry.headers.enabled=false\n"
            )
        };
        world.write(
            "connect.properties",
            &format!(
                "bootstrap.servers={}\nlisteners=http://{address}\nplugin.path={folder}/plugins\n\
                 offset.storage.file.filename=connect.offsets\n{}{}{WORKER_TUNING}",
                world.kafka().0,
                converter("key"),
                converter("value"),
            ),
        );
        let mut java = Command::new("java");
        java.args(JAVA_OPTIONS).args([
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
            "-cp",
            &format!("{folder}/connect/*"),
        ]);
        java.args(["org.apache.kafka.connect.cli.ConnectStandalone", "connect.properties"]).current_dir(world.home());
        let mut process = Process::start(&mut java, None);
        eventually("Kafka Connect is up", || {
            assert!(process.is_running(), "Kafka Connect has ended");
            std::net::TcpStream::connect(address).is_ok()
                && ask("GET", &format!("http://{address}/health"), &[]).status == 200
        });
        Some(Self(Rc::new(Worker { url: format!("http://{address}/connectors"), process, _registry: registry })))
    }

    pub fn contender(&self, arena: &Arena, title: &'static str, target: Option<Database>) -> Contender {
        let world = &arena.world;
        let name = format!("d{:04x}", fastrand::u16(..));
        let source = &world.source;
        let [user, password, host, port] = world.source.login();
        let topics: Vec<_> =
            arena.workload.tables().map(|(table, _)| format!("{name}.{}.{table}", source.schema())).collect();
        topics.iter().for_each(|topic| world.kafka().create_topic(topic, 1, &[]));
        let login = json!({
            "database.hostname": host, "database.port": port, "database.user": user, "database.password": password,
            "topic.prefix": name, "snapshot.mode": "no_data", "schema.name.adjustment.mode": "avro",
        });
        let (own, reader) = match source.engine {
            Engine::Postgres => (
                json!({
                    "connector.class": "io.debezium.connector.postgresql.PostgresConnector", "plugin.name": "pgoutput",
                    "database.dbname": source.name, "database.sslmode": "disable", "slot.name": name, "publication.name": name,
                    "message.prefix.exclude.list": ".*",
                }),
                format!("SELECT active FROM pg_replication_slots WHERE slot_name = '{name}'"),
            ),
            Engine::MySql => (
                json!({
                    "connector.class": "io.debezium.connector.mariadb.MariaDbConnector", "database.include.list": source.name,
                    "database.server.id": fastrand::u32(100_000..200_000), "database.ssl.mode": "disable",
                    "include.schema.changes": false, "schema.history.internal.file.filename": format!("{name}.history"),
                    "schema.history.internal": "io.debezium.storage.file.history.FileSchemaHistory",
                }),
                "SELECT count(*) > 0 FROM information_schema.processlist WHERE command = 'Binlog Dump'".into(),
            ),
        };
        self.0.add(&name, &merged([login, own, source_tuning()]));
        source.await_true(&reader);
        let sink = target.as_ref().map(|target| {
            let [user, password, host, port] = target.login();
            let database = &target.name;
            let url = match target.engine {
                Engine::Postgres => {
                    format!("jdbc:postgresql://{host}:{port}/{database}?sslmode=disable&reWriteBatchedInserts=true")
                }
                Engine::MySql => format!("jdbc:mariadb://{host}:{port}/{database}?useBulkStmts=true"),
            };
            let login = json!({"connection.url": url, "connection.username": user, "connection.password": password});
            let own = json!({
                "connector.class": "io.debezium.connector.jdbc.JdbcSinkConnector", "topics": topics.join(","),
                "insert.mode": "upsert", "primary.key.mode": "record_key", "delete.enabled": true,
                "collection.name.format": "${source.table}",
            });
            self.0.add(&format!("{name}_sink"), &merged([login, own, sink_tuning()]));
            format!("{name}_sink")
        });
        let driver =
            Debezium { worker: self.0.clone(), source: name.clone(), sink, cpu_before: 0.0, checked: Instant::now() };
        Contender { title, driver: Box::new(driver), target, topics: Some(name) }
    }
}

/// It has no position until it has sent a change, so it is not paused before its first run.
struct Debezium {
    worker: Rc<Worker>,
    source: String,
    sink: Option<String>,
    cpu_before: f64,
    checked: Instant,
}

impl Driver for Debezium {
    fn resume(&mut self) {
        self.cpu_before = self.worker.process.cpu_seconds();
        put_json(&format!("{}/{}/resume", self.worker.url, self.source), &Value::Null);
    }

    fn check(&mut self) {
        if self.checked.elapsed() > Duration::from_secs(5) {
            self.sink.iter().chain([&self.source]).for_each(|name| drop(self.worker.states(name)));
            self.checked = Instant::now();
        }
    }

    fn costs(&self) -> Option<Costs> {
        let process = &self.worker.process;
        // The worker's peak includes the sink's, so it says nothing of a source by itself.
        let peak_megabytes = self.sink.is_some().then(|| process.peak_megabytes());
        Some(Costs { cpu_seconds: process.cpu_seconds() - self.cpu_before, peak_megabytes })
    }

    fn pause(&mut self) {
        put_json(&format!("{}/{}/stop", self.worker.url, self.source), &Value::Null);
        eventually("the connector stops", || self.worker.states(&self.source) == ["STOPPED"]);
    }
}
