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
use strait_test_support::{Database, Process, eventually, put_json, tool};

const WORKER_TUNING: &str = "producer.compression.type=zstd
producer.compression.zstd.level=1
producer.linger.ms=5
producer.batch.size=524288
consumer.max.poll.records=4000
consumer.max.partition.fetch.bytes=8388608";

fn source_tuning() -> Value {
    json!({
        "max.batch.size": 8192, "max.queue.size": 32768, "poll.interval.ms": 5, "tombstones.on.delete": false,
        "statistics.metrics.enabled": false, "schema.name.adjustment.mode": "avro",
    })
}

/// `dialect.postgres.unnest.insert.enabled` is left off, since this version of the sink then fails on a timestamp.
fn sink_tuning() -> Value {
    json!({"tasks.max": 2, "batch.size": 4000, "use.reduction.buffer": true})
}

struct Worker {
    connect: strait_test_support::Connect,
    _registry: Process,
}

pub struct Connect(Rc<Worker>);

impl Connect {
    pub fn start(arena: &Arena) -> Self {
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
        let converter = |part| {
            format!(
                "{part}.converter=io.apicurio.registry.utils.converter.AvroConverter\n\
                 {part}.converter.apicurio.registry.url={registry_url}/apis/registry/v2\n\
                 {part}.converter.apicurio.registry.auto-register=true\n\
                 {part}.converter.apicurio.registry.check-period-ms=86400000\n\
                 {part}.converter.apicurio.registry.headers.enabled=false\n"
            )
        };
        let properties = format!("{}{}{WORKER_TUNING}", converter("key"), converter("value"));
        let connect = strait_test_support::Connect::start(&arena.world, arena.world.kafka(), &properties);
        Self(Rc::new(Worker { connect, _registry: registry }))
    }

    pub fn contender(&self, arena: &Arena, title: &'static str, target: Option<Database>) -> Contender {
        self.contender_with(arena, title, target, source_tuning())
    }

    /// One that ends at topics of JSON with no schemas, which is Debezium's fastest form of that.
    pub fn json_contender(&self, arena: &Arena) -> Contender {
        let mut settings = source_tuning();
        for part in ["key", "value"] {
            settings[format!("{part}.converter")] = json!("org.apache.kafka.connect.json.JsonConverter");
            settings[format!("{part}.converter.schemas.enable")] = json!(false);
        }
        self.contender_with(arena, "Debezium", None, settings)
    }

    fn contender_with(
        &self,
        arena: &Arena,
        title: &'static str,
        target: Option<Database>,
        settings: Value,
    ) -> Contender {
        let world = &arena.world;
        let name = format!("d{:04x}", fastrand::u16(..));
        let topics: Vec<_> =
            arena.workload.tables().map(|(table, _)| format!("{name}.{}.{table}", world.source.schema())).collect();
        topics.iter().for_each(|topic| world.kafka().create_topic(topic, 1, &[]));
        self.0.connect.add_source(&name, &world.source, &settings);
        let sink = target.as_ref().map(|target| {
            let sink = format!("{name}_sink");
            self.0.connect.add_sink(&sink, &topics, target, &sink_tuning());
            sink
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
        self.cpu_before = self.worker.connect.process.cpu_seconds();
        put_json(&format!("{}/{}/resume", self.worker.connect.url, self.source), &Value::Null);
    }

    fn check(&mut self) {
        if self.checked.elapsed() > Duration::from_secs(5) {
            self.sink.iter().chain([&self.source]).for_each(|name| drop(self.worker.connect.states(name)));
            self.checked = Instant::now();
        }
    }

    fn costs(&self) -> Option<Costs> {
        let process = &self.worker.connect.process;
        // Beside a sink, the worker's peak says nothing of a source by itself.
        let is_alone = Rc::strong_count(&self.worker) <= 2;
        let peak_megabytes = (self.sink.is_some() || is_alone).then(|| process.peak_megabytes());
        Some(Costs { cpu_seconds: process.cpu_seconds() - self.cpu_before, peak_megabytes })
    }

    fn pause(&mut self) {
        put_json(&format!("{}/{}/stop", self.worker.connect.url, self.source), &Value::Null);
        eventually("the connector stops", || self.worker.connect.states(&self.source) == ["STOPPED"]);
    }
}
