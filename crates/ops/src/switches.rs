//! Stops and starts the groups of `strait replicate` one by one, while its process goes on.

use crate::http::GroupControl;
use crate::journal::log_error;
use crate::locked;
use crate::report::Report;
use async_trait::async_trait;
use std::collections::BTreeMap;
use std::sync::Mutex;
use strait_params::Group;
use strait_runtime::{Code, Error, Result, Shutdown};
use strait_sink::Start;
use tokio::sync::watch;

struct Switch {
    wanted: watch::Sender<bool>,
    actual: watch::Sender<bool>,
    /// How its next start is to be. It holds for that one only.
    start: Mutex<Start>,
    is_sink: bool,
}

/// Groups go by their names in lower case.
pub struct Switches {
    groups: BTreeMap<String, Switch>,
    /// The sinks that have stopped on an error, and have not been started since.
    failures: Mutex<BTreeMap<String, Error>>,
}

impl Switches {
    pub fn new(groups: &[Group]) -> Self {
        let on = |group: &Group| Switch {
            wanted: watch::Sender::new(true),
            actual: watch::Sender::new(true),
            start: Mutex::default(),
            is_sink: matches!(group, Group::Sink(_)),
        };
        let groups = groups.iter().map(|group| (group.name().to_lowercase(), on(group))).collect();
        Self { groups, failures: Mutex::default() }
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.groups.keys()
    }

    /// Switches a group off, unless the process is of no use without it. Then it gives the error back.
    fn outlive(&self, name: &str, error: Error) -> Result<()> {
        let mut failures = locked(&self.failures);
        let sinks = self.groups.values().filter(|switch| switch.is_sink).count();
        if !self.groups[name].is_sink || failures.len() + 1 == sinks {
            return Err(error);
        }
        log_error(&error);
        tracing::warn!("the other targets go on. Once that is mended, start {name} on the page, or run this again");
        failures.insert(name.into(), error);
        self.groups[name].wanted.send_replace(false);
        Ok(())
    }

    /// Fails if a sink stands at an error.
    pub fn outcome(&self) -> Result<()> {
        locked(&self.failures).values().next().cloned().map_or(Ok(()), Err)
    }

    /// Runs a group whenever it is switched on.
    pub async fn run<F: Future<Output = Result<()>>>(
        &self,
        name: &str,
        shutdown: &Shutdown,
        run: impl Fn(Start, Shutdown) -> F,
    ) -> Result<()> {
        let name = name.to_lowercase();
        let switch = &self.groups[&name];
        let mut wanted = switch.wanted.subscribe();
        while shutdown.run_until_cancelled(async { drop(wanted.wait_for(|is_on| *is_on).await) }).await.is_some() {
            let stop = shutdown.child_token();
            let watching = async {
                drop(wanted.wait_for(|is_on| !is_on).await);
                stop.cancel();
                std::future::pending().await
            };
            locked(&self.failures).remove(&name);
            switch.actual.send_replace(true);
            let start = std::mem::take(&mut *locked(&switch.start));
            let outcome = tokio::select! { outcome = run(start, stop.clone()) => outcome, never = watching => never };
            switch.actual.send_replace(false);
            match outcome {
                Err(error) => self.outlive(&name, error)?,
                Ok(()) if !stop.is_cancelled() => break,
                Ok(()) => {}
            }
        }
        Ok(())
    }
}

#[async_trait]
impl GroupControl for Switches {
    fn server(&self) -> &'static str {
        "replicate"
    }

    fn is_on(&self, report: &Report) -> bool {
        self.groups.get(&report.group.to_lowercase()).is_some_and(|switch| *switch.wanted.borrow())
    }

    async fn switch(&self, name: &str, start: Option<Start>) -> Result<String> {
        let switch = self.groups.get(&name.to_lowercase()).ok_or_else(|| crate::inventory::no_such_group(name))?;
        let on = start.is_some();
        if let Some(start) = start.filter(|_| !*switch.wanted.borrow()) {
            *locked(&switch.start) = start;
        }
        match (switch.wanted.send_replace(on), on) {
            (true, true) => return Err(Error::new(Code::AlreadyRunning, format!("{name} is already running"))),
            (false, false) => return Err(Error::new(Code::NotRunning, format!("{name} is already stopped"))),
            _ => {}
        }
        let mut actual = switch.actual.subscribe();
        let mut wanted = switch.wanted.subscribe();
        tokio::select! { _ = actual.wait_for(|is_on| *is_on == on) => {}, _ = wanted.wait_for(|is_on| *is_on != on) => {} }
        Ok(format!("{name} is {}", if on { "starting" } else { "stopped" }))
    }
}
