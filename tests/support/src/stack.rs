use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, LazyLock};

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

/// Something that `tests/run` installs.
pub fn tool(path: &str) -> PathBuf {
    let path = root().join(".stack/tools").join(path);
    assert!(path.exists(), "{} is missing; tests/run installs it", path.display());
    path
}

/// Servers run by `deploy/stack`.
pub struct Stack {
    /// None for the shared one.
    folder: Option<PathBuf>,
    programs: Vec<(&'static str, PathBuf)>,
    settings: HashMap<String, String>,
}

impl Stack {
    /// The one that all tests use, under unique names. Nothing may stop it or change its settings.
    pub fn shared() -> Arc<Self> {
        static SHARED: LazyLock<Arc<Stack>> = LazyLock::new(|| Stack::start(None, vec![], &[]));
        SHARED.clone()
    }

    /// For a test that holds on either store: the shared Kafka under `STRAIT_TEST_STORE=kafka`, and otherwise none.
    pub fn chosen_kafka() -> Option<Arc<Self>> {
        std::env::var("STRAIT_TEST_STORE").is_ok_and(|store| store == "kafka").then(Self::shared)
    }

    /// Servers for one test to stop, crash or reconfigure.
    pub fn private(servers: &[&str]) -> Arc<Self> {
        Self::private_with(servers, vec![])
    }

    /// `programs` sets `STRAIT_STACK_POSTGRES`, `STRAIT_STACK_MYSQL` or `STRAIT_STACK_JIT`.
    pub fn private_with(servers: &[&str], programs: Vec<(&'static str, PathBuf)>) -> Arc<Self> {
        Self::start(Some(root().join(format!(".stack/test-{:08x}", fastrand::u32(..)))), programs, servers)
    }

    fn start(folder: Option<PathBuf>, programs: Vec<(&'static str, PathBuf)>, servers: &[&str]) -> Arc<Self> {
        let mut stack = Self { folder, programs, settings: HashMap::new() };
        stack.run(&[&["up"], servers].concat());
        let setting =
            |line: &str| line.strip_prefix("export ")?.split_once('=').map(|(k, v)| (k.into(), v.replace('\\', "")));
        stack.settings = stack.run(&["env"]).lines().filter_map(setting).collect();
        Arc::new(stack)
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(root().join("deploy/stack"));
        command.args(arguments).env_remove("STRAIT_STACK").envs(self.programs.clone());
        command.envs(self.folder.iter().map(|folder| ("STRAIT_STACK", folder)));
        command
    }

    pub fn run(&self, arguments: &[&str]) -> String {
        let output = self.command(arguments).output().unwrap();
        let out = String::from_utf8_lossy(&output.stdout);
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "deploy/stack {arguments:?} failed:\n{out}{errors}");
        out.into_owned()
    }

    pub fn setting(&self, name: &str) -> &str {
        &self.settings[name]
    }

    pub fn folder(&self) -> &Path {
        self.folder.as_deref().expect("only a private stack may be touched")
    }

    /// `how` is `down` or `crash`.
    pub fn stop(&self, how: &str, server: &str) {
        self.folder();
        self.run(&[how, server]);
    }

    pub fn restart(&self, how: &str, server: &str) {
        self.stop(how, server);
        self.run(&["up", server]);
    }

    /// Copies a database server's data folder, with the server down meanwhile.
    pub fn back_up(&self, server: &str) {
        self.copy_while_down(server, server, "backup");
    }

    /// Puts that copy back.
    pub fn restore(&self, server: &str) {
        self.copy_while_down(server, "backup", server);
    }

    fn copy_while_down(&self, server: &str, from: &str, to: &str) {
        self.stop("down", server);
        self.copy(from, to);
        self.run(&["up", server]);
    }

    /// Replaces one of its folders with a copy of another.
    pub fn copy(&self, from: &str, to: &str) {
        let [from, to] = [from, to].map(|name| self.folder().join(name));
        let _ = std::fs::remove_dir_all(&to);
        assert!(Command::new("cp").arg("-a").args([from, to]).status().unwrap().success());
    }

    /// Freezes the broker, or lets it go on.
    pub fn freeze_kafka(&self, frozen: bool) {
        let pid = std::fs::read_to_string(self.folder().join("kafka.pid")).unwrap();
        crate::process::freeze(pid.trim().parse().unwrap(), frozen);
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        if let Some(folder) = &self.folder {
            let _ = self.command(&["crash"]).status();
            let _ = std::fs::remove_dir_all(folder);
        }
    }
}
