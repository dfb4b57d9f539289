//! Starts groups, and starts again those that have abended, as far as AUTORESTART allows.

use crate::inventory::{self, Entry, entries};
use crate::journal::{self, log_error, ogg};
use crate::locked;
use crate::process;
use crate::process::{Process, already_running, launch};
use crate::site::Site;
use crate::state::State;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Mutex;
use strait_params::{Kind, ManagerConfig, Restart, write_private};
use strait_runtime::clock::local_text;
use strait_runtime::process::now_ms;
use strait_runtime::{Code, Error, Result};
use strait_sink::{Skip, Start};

/// What has been done about a group's abends. It is stored, so that a new manager grants no new retries.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
struct Abends {
    /// The start of the last run whose end was logged.
    noticed_run_ms: i64,
    /// The wait is counted from here.
    noticed_ms: i64,
    retries: usize,
    first_retry_ms: i64,
    has_given_up: bool,
}

#[derive(Debug, PartialEq, Eq)]
enum Verdict {
    Wait,
    Retry,
    GiveUp,
}

impl Abends {
    fn judge(&mut self, rule: &Restart, now_ms: i64) -> Verdict {
        if self.retries > 0 && now_ms - self.first_retry_ms >= rule.reset.as_millis() as i64 {
            self.retries = 0;
            self.has_given_up = false;
        }
        if self.retries >= rule.retries {
            return if std::mem::replace(&mut self.has_given_up, true) { Verdict::Wait } else { Verdict::GiveUp };
        }
        if now_ms - self.noticed_ms < rule.wait.as_millis() as i64 {
            return Verdict::Wait;
        }
        if self.retries == 0 {
            self.first_retry_ms = now_ms;
        }
        self.retries += 1;
        self.noticed_ms = now_ms;
        self.has_given_up = false;
        Verdict::Retry
    }
}

pub struct Supervisor {
    site: Site,
    config: Mutex<ManagerConfig>,
    /// By group. It is held throughout a start.
    abends: tokio::sync::Mutex<BTreeMap<String, Abends>>,
}

fn abends_file(site: &Site) -> PathBuf {
    site.folder.join("dirpcs/MGR.abends")
}

impl Supervisor {
    pub fn new(site: &Site, config: ManagerConfig) -> Self {
        let stored = std::fs::read(abends_file(site)).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        Self { site: site.clone(), config: config.into(), abends: tokio::sync::Mutex::new(stored.unwrap_or_default()) }
    }

    pub fn config(&self) -> ManagerConfig {
        locked(&self.config).clone()
    }

    /// After a mistake in the file, what it last said holds.
    pub fn refresh(&self) -> Result<String> {
        *locked(&self.config) = self.site.home()?.manager()?;
        Ok("Manager parameters refreshed. A new PORT takes a restart.".into())
    }

    fn store(&self, abends: &BTreeMap<String, Abends>) {
        let text = serde_json::to_string(abends).map_err(Error::internal);
        text.and_then(|text| write_private(&abends_file(&self.site), &text))
            .unwrap_or_else(|error| tracing::warn!("{error}"));
    }

    async fn launch(&self, entry: &Entry, start: Start) -> Result<String> {
        let home = &self.site.folder;
        let name = &entry.name;
        if Process::running(home, name).is_some() {
            return Err(already_running(entry));
        }
        if process::is_in_use(home, name) {
            return Err(already_running(entry).remedy("it was started by hand in this folder; stop it there first"));
        }
        let mut command =
            self.site.command(&[if entry.kind == Kind::Extract { "capture" } else { "sink" }, "--managed"]);
        command.env_remove("STRAIT_LISTEN").args(start.after.map(|csn| format!("--aftercsn={csn}")));
        command.args(start.skip.map(|skip| match skip {
            Skip::FirstPending => "--skiptransaction".into(),
            Skip::Transaction(csn) => format!("--skiptransaction={csn}"),
        }));
        command.args(start.accepted_gap.map(|csn| format!("--accept-gap={csn}")));
        command.args(["--", name]);
        launch(command, home, name).await.map(|()| format!("{entry} starting"))
    }

    /// At an operator's word, which also renews its retries. Either guess at a CSN that has not taken effect could be
    /// wrong for good, so they must give it again, or say that it `is_dropped`.
    pub async fn start(&self, name: &str, start: Start, is_dropped: bool) -> Result<String> {
        let mut abends = self.abends.lock().await;
        let entry = inventory::find(&self.site.home()?, name)?;
        if let Some(csn) = self.resumption(&entry).after.filter(|_| start.after.is_none() && !is_dropped) {
            let message = format!("{entry} was last told to start after CSN {csn}, and has not come that far");
            let fix = format!("in the console: START {entry}, AFTERCSN {csn}; or to do without, START {entry}, NOCSN");
            return Err(Error::new(Code::Usage, message).remedy(fix));
        }
        let message = self.launch(&entry, start).await?;
        if abends.remove(&entry.name).is_some() {
            self.store(&abends);
        }
        Ok(message)
    }

    pub async fn stop(&self, name: &str) -> Result<String> {
        let name = name.to_uppercase();
        let stopped = || Error::new(Code::NotRunning, format!("{name} is not running under this manager"));
        Process::running(&self.site.folder, &name).ok_or_else(stopped)?.end(&self.site.folder, &name, false).await?;
        Ok(format!("{name} is stopped"))
    }

    /// As it was last asked to start, if that has not taken effect.
    fn resumption(&self, entry: &Entry) -> Start {
        let ended = Process::find(&self.site.folder, &entry.name).filter(|process| !process.is_running);
        Start { after: ended.and_then(|process| process.record.pending_after), ..Start::default() }
    }

    pub async fn autostart(&self) -> Result<()> {
        let _starting = self.abends.lock().await;
        let wanted = self.config().autostart;
        let is_wanted =
            |entry: &Entry| !entry.is_task() && wanted.iter().any(|groups| groups.matches(entry.kind, &entry.name));
        for entry in entries(&self.site.home()?, false).into_iter().filter(is_wanted) {
            match self.launch(&entry, self.resumption(&entry)).await {
                Ok(_) => tracing::info!("{entry} starting, by AUTOSTART."),
                Err(error) if error.code == Code::AlreadyRunning => tracing::info!("{}.", error.message),
                Err(error) => log_error(&error),
            }
        }
        Ok(())
    }

    async fn supervise(&self, entry: &Entry, process: &Process, abends: &mut Abends) {
        if std::mem::replace(&mut abends.noticed_run_ms, process.record.started_ms) != process.record.started_ms {
            abends.noticed_ms = now_ms();
            let unsaid = process.detail().filter(|_| process.state() == State::Down);
            if let Some(why) = &unsaid {
                journal::append_to_report(
                    &self.site.folder,
                    &entry.name,
                    &format!("{}  ERROR   {why}", local_text(now_ms())),
                );
                tracing::error!(ogg = ogg::ABENDED, "{entry} abended: {why}");
            } else {
                tracing::warn!(ogg = ogg::ABENDED, "{entry} abended.");
            }
        }
        let config = self.config();
        let Some(rule) =
            config.restart_of(entry.kind, &entry.name).filter(|_| !process.is_dismissed && !entry.is_task())
        else {
            return;
        };
        match abends.judge(rule, now_ms()) {
            Verdict::Wait => {}
            Verdict::GiveUp => tracing::error!(
                "{entry} is not restarted: its {} retries are spent. See VIEW REPORT {}",
                rule.retries,
                entry.name
            ),
            Verdict::Retry => match self.launch(entry, self.resumption(entry)).await {
                Ok(_) => tracing::info!(
                    ogg = ogg::RESTARTED,
                    "{entry} restarted automatically ({} of {}).",
                    abends.retries,
                    rule.retries
                ),
                Err(error) => log_error(&error),
            },
        }
    }

    /// One round.
    pub async fn supervise_all(&self) {
        let mut abends = self.abends.lock().await;
        let home = &self.site.folder;
        let has_abended = |name: &String| {
            Process::find(home, name).filter(|process| matches!(process.state(), State::Failed | State::Down))
        };
        let abended: Vec<_> =
            process::names(home).into_iter().filter_map(|name| Some((has_abended(&name)?, name))).collect();
        // Parameter files are read only when there is something to do.
        let Some(entries) =
            (!abended.is_empty()).then(|| self.site.home().ok().map(|home| entries(&home, false))).flatten()
        else {
            return;
        };
        let before = abends.clone();
        for (process, name) in abended {
            if let Some(entry) =
                entries.iter().find(|entry| entry.name == name).filter(|_| !process::is_in_use(home, &name))
            {
                self.supervise(entry, &process, abends.entry(name).or_default()).await;
            }
        }
        if *abends != before {
            self.store(&abends);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    #[test]
    fn retries_wait_are_counted_and_come_back_after_the_reset() {
        let wait = Duration::from_millis(10);
        let reset = Duration::from_millis(100);
        let rule = Restart { groups: strait_params::Selection::new(None, "*"), retries: 2, wait, reset };
        let mut abends = Abends::default();
        let verdicts = [9, 10, 19, 20, 21, 109, 110].map(|now_ms| abends.judge(&rule, now_ms));
        use Verdict::{GiveUp, Retry, Wait};
        assert_eq!(verdicts, [Wait, Retry, Wait, Retry, GiveUp, Wait, Retry]);
    }
}
