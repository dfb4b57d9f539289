//! One standalone worker of Kafka Connect, with Debezium's connectors.

use crate::{Database, Engine, Kafka, Process, World, ask, eventually, free_address, get_json, put_json, tool};
use serde_json::{Value, json};
use std::process::Command;

/// Those of Kafka's own start script.
const JAVA_OPTIONS: [&str; 5] =
    ["-Xms256M", "-Xmx2G", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:InitiatingHeapOccupancyPercent=35"];

pub struct Connect {
    pub url: String,
    pub process: Process,
}

fn merged(parts: &[&Value]) -> Value {
    parts.iter().flat_map(|part| part.as_object().unwrap().clone()).collect()
}

impl Connect {
    /// `properties` must name the converters.
    pub fn start(world: &World, kafka: &Kafka, properties: &str) -> Self {
        let address = free_address();
        let folder = tool("debezium").display().to_string();
        let fixed = format!("bootstrap.servers={}\nlisteners=http://{address}\nplugin.path={folder}/plugins", kafka.0);
        world.write(
            "connect.properties",
            &format!("{fixed}\noffset.storage.file.filename=connect.offsets\n{properties}"),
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
        Self { url: format!("http://{address}/connectors"), process }
    }

    /// Of a connector, and then of its tasks.
    pub fn states(&self, name: &str) -> Vec<Value> {
        let mut status = get_json(&format!("{}/{name}/status", self.url));
        let all = [status["connector"].take()].into_iter().chain(status["tasks"].as_array().unwrap().clone());
        all.inspect(|part| assert!(part["state"] != "FAILED", "{name}: {}", part["trace"].as_str().unwrap()))
            .map(|mut part| part["state"].take())
            .collect()
    }

    fn add(&self, name: &str, settings: &[&Value]) {
        put_json(&format!("{}/{name}/config", self.url), &merged(settings));
        eventually(&format!("{name} runs"), || {
            let states = self.states(name);
            states.len() > 1 && states.iter().all(|state| state == "RUNNING")
        });
    }

    /// Returns once it reads the log. Its topics begin with `name`, unless `more` says otherwise.
    pub fn add_source(&self, name: &str, source: &Database, more: &Value) {
        let [user, password, host, port] = source.login();
        let login = json!({
            "database.hostname": host, "database.port": port, "database.user": user, "database.password": password,
            "topic.prefix": name, "snapshot.mode": "no_data",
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
        self.add(name, &[&login, &own, more]);
        source.await_true(&reader);
    }

    /// Debezium's JDBC sink.
    pub fn add_sink(&self, name: &str, topics: &[String], target: &Database, more: &Value) {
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
        self.add(name, &[&login, &own, more]);
    }
}
