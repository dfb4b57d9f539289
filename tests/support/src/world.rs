use crate::{Database, Engine, Kafka, Output, Process, Stack, eventually};
use serde_json::Value;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use tempfile::TempDir;

/// One test's home folder, source database and stream, which share a name that no other test has.
pub struct World {
    pub name: String,
    pub source: Database,
    /// With none, its streams are in the home folder.
    kafka: Option<Kafka>,
    program: PathBuf,
    home: TempDir,
    _kafka_stack: Option<Arc<Stack>>,
}

impl World {
    pub fn new(program: &str, kafka: Option<&Arc<Stack>>, source: &Arc<Stack>, engine: Engine) -> Self {
        let name = format!("t{:08x}", fastrand::u32(..));
        Self {
            source: Database::create(source, engine, &name),
            name,
            kafka: kafka.map(|stack| Kafka(stack.setting("STRAIT_KAFKA").into())),
            program: std::env::var_os("STRAIT_TEST_PROGRAM").map_or_else(|| program.into(), PathBuf::from),
            home: TempDir::new().unwrap(),
            _kafka_stack: kafka.cloned(),
        }
    }

    #[track_caller]
    pub fn kafka(&self) -> &Kafka {
        self.kafka.as_ref().expect("this world's streams are not in Kafka")
    }

    pub fn has_kafka(&self) -> bool {
        self.kafka.is_some()
    }

    /// Its later commands name these brokers, or with none, no broker.
    pub fn name_brokers(&mut self, brokers: Option<&str>) {
        self.kafka = brokers.map(|brokers| Kafka(brokers.into()));
    }

    /// Its later commands run this build. Gives the one that they ran before.
    pub fn swap_program(&mut self, program: PathBuf) -> PathBuf {
        std::mem::replace(&mut self.program, program)
    }

    pub fn home(&self) -> &Path {
        self.home.path()
    }

    pub fn target(&self, engine: Engine) -> Database {
        self.target_on(&Stack::shared(), engine)
    }

    pub fn target_on(&self, stack: &Arc<Stack>, engine: Engine) -> Database {
        Database::create(stack, engine, &format!("{}_{:04x}", self.name, fastrand::u16(..)))
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command.args(arguments).current_dir(self.home()).env_clear();
        command.envs(self.kafka.iter().map(|kafka| ("STRAIT_KAFKA", &kafka.0)));
        // TLS and the system's authorities would be most of a short command's work. A URL's sslmode still counts.
        command.envs([("SSL_CERT_FILE", "/dev/null"), ("SSL_CERT_DIR", "/dev/null"), ("PGSSLMODE", "disable")]);
        command.env("STRAIT_LISTEN", "127.0.0.1:0");
        command
    }

    pub fn start(&self, arguments: &[&str]) -> Process {
        Process::start(&mut self.command(arguments), None)
    }

    #[track_caller]
    pub fn run(&self, arguments: &[&str]) -> Output {
        self.start(arguments).finish()
    }

    pub fn replicate_command(&self, targets: &[&Database]) -> Command {
        let mut command = self.command(&["replicate", "--yes", &self.source.url]);
        command.args(targets.iter().map(|target| &target.url));
        command
    }

    pub fn replicate(&self, targets: &[&Database]) -> Process {
        Process::start(&mut self.replicate_command(targets), None)
    }

    /// Starts `strait replicate`, and returns once the targets are loaded.
    #[track_caller]
    pub fn replicated(&self, targets: &[&Database]) -> Process {
        let mut process = self.replicate(targets);
        process.await_log("applying stream");
        self.wait();
        process
    }

    #[track_caller]
    pub fn wait(&self) {
        self.wait_for(&self.name);
    }

    #[track_caller]
    pub fn wait_for(&self, group: &str) {
        self.run(&["wait", group, "--timeout", &(crate::PATIENCE.as_secs() - 5).to_string()]).expect_status(0);
    }

    pub fn write(&self, path: &str, text: &str) {
        std::fs::create_dir_all(self.home().join("dirprm")).unwrap();
        std::fs::write(self.home().join(path), text).unwrap();
    }

    /// Writes the group `ext`, and starts it.
    #[track_caller]
    pub fn capture(&self) -> Process {
        self.capture_with("GETTRUNCATES\nTABLE S.*;")
    }

    /// ` S.` in rules is the source's schema.
    fn spelt(&self, rules: &str) -> String {
        rules.replace(" S.", &format!(" {}.", self.source.schema()))
    }

    /// Writes the group `ext`.
    pub fn capture_file(&self, rules: &str) {
        let source = &self.source.url;
        let rules = self.spelt(rules);
        self.write("dirprm/ext.prm", &format!("EXTRACT ext\nSOURCEDB {source}\nEXTTRAIL {}\n{rules}\n", self.name));
    }

    #[track_caller]
    pub fn capture_with(&self, rules: &str) -> Process {
        self.capture_file(rules);
        let mut process = self.start(&["capture", "ext"]);
        process.await_log("capturing");
        process
    }

    /// Writes a sink's file, with its MAP on line 4, and returns the group's name.
    pub fn sink_file(&self, target: &Database, more: &str) -> String {
        self.sink_with(target, &format!("GETTRUNCATES MAP S.*, TARGET T.*;\n{more}"))
    }

    /// Writes a sink's file, where ` T.` is the target's schema, and returns the group's name.
    pub fn sink_with(&self, target: &Database, rules: &str) -> String {
        let group = format!("r{}", target.name);
        let rules = self.spelt(rules).replace(" T.", &format!(" {}.", target.schema()));
        let text = format!("REPLICAT {group}\nTARGETDB {}\nEXTTRAIL {}\n{rules}\n", target.url, self.name);
        self.write(&format!("dirprm/{group}.prm"), &text);
        group
    }

    /// Starts a sink, and returns once it has caught up.
    #[track_caller]
    pub fn sink(&self, group: &str) -> Process {
        let mut process = self.start(&["sink", group]);
        process.await_log("applying stream");
        self.wait_for(group);
        process
    }

    pub fn loading_sink_file(&self, target: &Database) -> String {
        self.sink_file(target, &format!("SOURCEDB {}\nCREATETABLES\nINITIALLOAD", self.source.url))
    }

    #[track_caller]
    pub fn status(&self, group: &str) -> Value {
        self.run(&["status", "--json", group]).stdout.parse::<Value>().unwrap()["groups"][0].take()
    }

    #[track_caller]
    pub fn await_status(&self, group: &str, text: &str) {
        eventually(&format!("the status of {group} has {text:?}"), || self.status(group).to_string().contains(text));
    }
}

impl Drop for World {
    fn drop(&mut self) {
        self.end_managed();
        if let Some(kafka) = self.kafka.as_ref().filter(|_| !std::thread::panicking()) {
            kafka.delete_topics(&self.name);
        }
    }
}
