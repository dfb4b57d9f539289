//! START, STOP and KILL.

use super::Console;
use super::words::{Words, usage};
use crate::inventory::{Entry, MANAGER};
use crate::manager::control::{StartRequest, request};
use crate::process::{POLL, Process, is_in_use, launch};
use crate::state::State;
use crate::terminal::say;
use std::path::Path;
use std::time::{Duration, Instant};
use strait_params::{Group, Kind};
use strait_runtime::{Code, Error, Result};

/// A new stream may have to wait for the source's open transactions.
const CAPTURE_PATIENCE: Duration = Duration::from_secs(120);
/// A sink may be waiting for a capture that a later command starts.
const SINK_PATIENCE: Duration = Duration::from_secs(10);

pub fn running_manager(home: &Path) -> Result<Process> {
    let down = || Error::new(Code::NotRunning, "Manager not currently running").remedy("START MGR");
    Process::running(home, MANAGER).ok_or_else(down)
}

/// Waits until a process `is_there` or has ended, and fails if it has abended. None if time runs out first.
pub async fn await_state(
    home: &Path,
    name: &str,
    patience: Duration,
    is_there: fn(State) -> bool,
) -> Result<Option<State>> {
    let started = Instant::now();
    while let Some(process) = Process::find(home, name).filter(|_| started.elapsed() < patience) {
        match process.state() {
            State::Failed | State::Down => {
                let why = process.detail().and_then(|detail| Error::parse(&detail));
                return Err(why
                    .unwrap_or_else(|| Error::new(Code::NotRunning, "see its report"))
                    .context(format_args!("{name} abended")));
            }
            state if is_there(state) || !process.is_running => return Ok(Some(state)),
            _ => tokio::time::sleep(POLL).await,
        }
    }
    Ok(None)
}

/// Also says whether RECHECKLOG is among them.
fn start_options(words: &mut Words<'_>) -> Result<(StartRequest, bool)> {
    let mut asked = StartRequest::default();
    let mut rechecks_log = false;
    loop {
        let option = words.keyword();
        match &*option {
            "" => return Ok((asked, rechecks_log)),
            "ATCSN" | "AFTERCSN" | "SKIPTRANSACTION" if asked.after.is_some() || asked.skips => {
                return Err(usage("ATCSN, AFTERCSN and SKIPTRANSACTION do not go together", "give one of them"));
            }
            "ATCSN" => asked.after = Some((words.csn()? - 1).max(0)),
            "AFTERCSN" => asked.after = Some(words.csn()?),
            "SKIPTRANSACTION" => {
                let has_csn = words.clone().csn().is_ok();
                asked.skips = true;
                asked.skipped = has_csn.then(|| words.csn()).transpose()?;
            }
            "ACCEPTGAP" => asked.accepted_gap = Some(words.csn()?),
            "RECHECKLOG" => rechecks_log = true,
            "NOCSN" => asked.drops_csn = true,
            "FILTERDUPTRANSACTIONS" => {}
            _ => return Err(words.unexpected(&option)),
        }
    }
}

impl Console {
    pub(super) async fn control_manager(&mut self, words: &mut Words<'_>) -> Result<()> {
        words.end()?;
        let home = self.site.folder.clone();
        let running = running_manager(self.home());
        match (&*words.verb, running) {
            ("START", Ok(_)) => say("MGR is already running."),
            ("START", Err(_)) => {
                launch(self.site.command(&["manager", "--detached"]), &home, MANAGER).await?;
                await_state(&home, MANAGER, CAPTURE_PATIENCE, |state| state != State::Starting).await?;
                say("Manager started.")
            }
            ("STOP", Err(_)) => say("MGR is already stopped."),
            ("STOP", Ok(manager)) => {
                if !words.is_forced
                    && !self.input.confirm(
                        "Groups go on without the manager, but are not restarted.\nAre you sure you want to stop it",
                    )
                {
                    return Err(usage("the manager was not stopped", "answer y, or write STOP MGR!"));
                }
                say("Sending STOP request to MANAGER ...");
                manager.end(&home, MANAGER, false).await?;
                say("Request processed.\nManager stopped.")
            }
            (_, running) => say(request(&running?, MANAGER, "refresh", &()).await?),
        };
        Ok(())
    }

    /// A script's next command may rely on it, so a script also waits for a load to end.
    async fn await_start(&self, entry: &Entry) -> Result<()> {
        let is_awaited = entry.is_task() && !self.input.is_typed();
        let (patience, is_there): (_, fn(State) -> bool) = match entry.kind {
            _ if is_awaited => (Duration::MAX, |_| false),
            Kind::Extract if !self.input.is_typed() => (CAPTURE_PATIENCE, |state| state != State::Starting),
            _ => (SINK_PATIENCE, |state| state != State::Starting),
        };
        match await_state(self.home(), &entry.name, patience, is_there).await? {
            None => say(format_args!("{entry} is still starting. VIEW REPORT {} says what it waits for.", entry.name)),
            Some(State::Retrying) => {
                say(format_args!("{entry} waits out an outage. VIEW REPORT {} says which.", entry.name))
            }
            Some(State::Stopped) => say(format_args!("{entry} has finished.")),
            Some(_) => true,
        };
        Ok(())
    }

    /// A load's stream keeps its rows, so starting it again would not read the source.
    async fn note_finished_load(entry: &Entry) {
        let Some(group @ Group::Capture(_)) = entry.groups.iter().flatten().next().filter(|_| entry.is_task()) else {
            return;
        };
        let Ok(stream) = strait_bus::Stream::new(group.bus(), group.stream()) else { return };
        if let Some(csn) = stream.state().await.ok().and_then(|state| state.final_csn()) {
            say(format_args!(
                "{entry} has read its tables already, as of CSN {csn}. To read them anew, DELETE its Replicat and UNREGISTER {entry}."
            ));
        }
    }

    pub(super) async fn start(&mut self, words: &mut Words<'_>) -> Result<()> {
        let mut chosen = self.choose(words)?;
        let (mut asked, rechecks_log) = start_options(words)?;
        let passes_over = asked.after.is_some() || asked.skips || asked.accepted_gap.is_some();
        chosen.entries.retain(|entry| !(chosen.is_wild && entry.is_task()));
        if passes_over && chosen.entries.iter().any(|entry| entry.kind == Kind::Extract) {
            return Err(usage(
                "only a Replicat can pass over transactions",
                "give the option to each Replicat that reads the stream",
            ));
        }
        if rechecks_log && chosen.entries.iter().any(|entry| entry.kind != Kind::Extract) {
            return Err(usage("only an Extract reads a log", "give RECHECKLOG to the Extract that has stopped"));
        }
        let manager = running_manager(self.home())?;
        let mut started = Vec::new();
        for entry in chosen.entries {
            Self::note_finished_load(&entry).await;
            if rechecks_log {
                crate::run::forget_log_lost(&self.site.home()?, &entry.name).await?;
            }
            asked.group.clone_from(&entry.name);
            say("Sending START request to MANAGER ...");
            match request(&manager, MANAGER, "start", &asked).await {
                Ok(message) => {
                    say(message);
                    started.push(entry);
                }
                // With an option, it has not done what was asked.
                Err(error @ Error { code: Code::AlreadyRunning, remedy: None, .. }) if !passes_over => {
                    say(format_args!("{}.", error.message));
                }
                Err(error) => self.complain(Err(error)),
            }
        }
        for entry in started {
            let outcome = self.await_start(&entry).await;
            self.complain(outcome);
        }
        Ok(())
    }

    pub(super) async fn stop_group(&self, entry: &Entry, by_force: bool) -> Result<()> {
        let home = self.home();
        let name = &entry.name;
        match Process::find(home, name) {
            Some(process) if process.is_running => {
                say(format_args!("Sending {} request to {entry} ...", if by_force { "KILL" } else { "STOP" }));
                process.end(home, name, by_force).await?;
                say(if by_force {
                    format!("Killed process ({}) for {entry}", process.record.pid)
                } else {
                    "Request processed.".into()
                });
            }
            _ if is_in_use(home, name) => {
                let error =
                    Error::new(Code::NotRunning, format!("{entry} was started by hand, and not by the manager"));
                return Err(error.remedy("stop it where it runs"));
            }
            process => {
                process.iter().try_for_each(|process| process.prevent_restart(home, name))?;
                say(format_args!("{entry} is already stopped."));
            }
        }
        Ok(())
    }

    pub(super) async fn stop(&mut self, words: &mut Words<'_>) -> Result<()> {
        let chosen = self.choose(words)?;
        words.end()?;
        for entry in chosen.entries {
            if !(chosen.is_wild && entry.is_task() && Process::running(self.home(), &entry.name).is_none()) {
                let outcome = self.stop_group(&entry, words.verb == "KILL").await;
                self.complain(outcome);
            }
        }
        Ok(())
    }
}
