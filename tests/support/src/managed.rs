//! The console, and the processes that it leaves running in a world's home folder.

use crate::process::signal;
use crate::{Output, Process, World, eventually};
use rustix::process::Signal;
use serde_json::Value;
use std::process::Command;

impl World {
    pub fn console_command(&self) -> Command {
        let mut command = self.command(&["console"]);
        command.env_remove("STRAIT_LISTEN").env("PATH", "/usr/bin:/bin");
        command
    }

    /// Pipes a script in.
    #[track_caller]
    pub fn console(&self, script: &str) -> Output {
        Process::start(&mut self.console_command(), Some(script)).finish()
    }

    /// The output of a script that must succeed.
    #[track_caller]
    pub fn ggsci(&self, script: &str) -> String {
        self.console(script).expect_status(0).stdout
    }

    #[track_caller]
    pub fn await_ggsci(&self, script: &str, text: &str) {
        eventually(&format!("{script} says {text:?}"), || self.console(script).stdout.contains(text));
    }

    /// The running manager's, as `http://HOST:PORT`.
    #[track_caller]
    pub fn manager_url(&self) -> String {
        let info = self.ggsci("INFO MGR");
        let (host, port) = info.split_once("IP port ").unwrap().1.split_once(',').unwrap().0.rsplit_once('.').unwrap();
        format!("http://{host}:{port}")
    }

    /// What the home folder's servers take, unless STRAIT_TOKEN is set.
    pub fn token(&self) -> String {
        std::fs::read_to_string(self.home().join("dirpcs/token")).unwrap()
    }

    /// Of a group or `MGR`, while it holds its lock, so that the id cannot be a stranger's.
    pub fn pid_of(&self, name: &str) -> Option<u32> {
        let file = |ending| self.home().join(format!("dirpcs/{}.{ending}", name.to_uppercase()));
        std::fs::File::open(file("lock")).ok()?.try_lock_shared().err()?;
        let record: Value = serde_json::from_slice(&std::fs::read(file("json")).ok()?).ok()?;
        record["pid"].as_u64()?.try_into().ok()
    }

    /// `kill -9`. It returns once that process has gone.
    #[track_caller]
    pub fn kill_managed(&self, name: &str) {
        let pid = self.pid_of(name).unwrap();
        signal(pid, Signal::KILL).unwrap();
        eventually(&format!("{name} has gone"), || self.pid_of(name) != Some(pid));
    }

    fn stems(&self, folder: &str, ending: &str) -> Vec<String> {
        let files = std::fs::read_dir(self.home().join(folder)).into_iter().flatten().flatten();
        files.filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(ending)?.to_owned())).collect()
    }

    /// The manager goes first, or it would restart the others. If the test fails, their reports are shown.
    pub(crate) fn end_managed(&self) {
        for name in std::iter::once("MGR".into()).chain(self.stems("dirpcs", ".json")) {
            let _ = self.pid_of(&name).map(|pid| signal(pid, Signal::KILL));
        }
        for name in self.stems("dirrpt", ".rpt").iter().filter(|_| std::thread::panicking()) {
            let text = std::fs::read_to_string(self.home().join(format!("dirrpt/{name}.rpt"))).unwrap_or_default();
            eprintln!(
                "---- report {name} ----\n{}",
                &text[text.floor_char_boundary(text.len().saturating_sub(3000))..]
            );
        }
    }
}
