//! The life of a capture or a sink: what it tells operators, and when it tries again.

use crate::process::{instance_name, now_ms};
use crate::{Error, Findings, Result, Shutdown};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};
use tokio::sync::watch;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const REPEAT_REPORT_AFTER: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    Starting,
    Loading,
    Running,
    /// It waits for work that another process has.
    Standby,
    Retrying,
    Stopped,
    Failed,
    /// A phase that a later release has added.
    #[serde(other)]
    Unknown,
}

/// What a process says of itself in its stream's state topic.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub instance: String,
    pub phase: Phase,
    /// A load's progress, or the error that is being retried or that stopped the process.
    pub detail: Option<String>,
    pub warnings: Vec<String>,
    pub updated_ms: i64,
    /// For how long a capture's source keeps its log, if that goes by time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log_kept_ms: Option<i64>,
    /// The tables that are being copied.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub loads: Vec<LoadProgress>,
    /// How far a sink has come by the source's clock, for when its target cannot be asked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub complete_ms: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LoadProgress {
    pub table: String,
    pub rows: u64,
    pub estimated_rows: Option<u64>,
    pub rows_per_second: u64,
    pub seconds_left: Option<u64>,
}

impl Status {
    /// For a capture that is complete up to `complete_ms`, and so may be overtaken.
    pub fn log_warning(&self, complete_ms: i64) -> Option<String> {
        let kept = self.log_kept_ms.filter(|kept| complete_ms > 0 && now_ms() - complete_ms > kept / 2)?;
        Some(format!(
            "capture is behind by over half of the {} seconds for which the source keeps its log. Once that is purged, \
             every target needs a new load: let capture catch up, or have the source keep its log for longer",
            kept / 1000
        ))
    }
}

/// A handle on one running group.
#[derive(Clone)]
pub struct Service(Arc<Shared>);

struct Shared {
    group: String,
    status: watch::Sender<Status>,
    has_run: AtomicBool,
    marker: PathBuf,
    /// By who has given them.
    warnings: Mutex<BTreeMap<String, Vec<String>>>,
}

impl Service {
    /// `marker` is a file that exists once the group has run on this host. It only decides whether an unreachable
    /// server is a mistake in the parameters or an outage.
    pub fn new(group: &str, marker: PathBuf) -> Self {
        Self::named(group, instance_name(), marker)
    }

    fn named(group: &str, instance: String, marker: PathBuf) -> Self {
        let phase = Phase::Starting;
        let warnings = Vec::new();
        let status = Status {
            instance,
            phase,
            detail: None,
            warnings,
            updated_ms: 0,
            log_kept_ms: None,
            loads: Vec::new(),
            complete_ms: None,
        };
        let group = group.to_owned();
        let status = watch::Sender::new(status);
        let has_run = AtomicBool::new(marker.exists());
        Self(Arc::new(Shared { group, status, has_run, marker, warnings: Mutex::default() }))
    }

    /// A further worker of this process, with a status of its own.
    #[must_use]
    pub fn sibling(&self, number: usize) -> Self {
        Self::named(self.group(), format!("{}/{number}", self.instance()), self.0.marker.clone())
    }

    pub fn group(&self) -> &str {
        &self.0.group
    }

    pub fn instance(&self) -> String {
        self.0.status.borrow().instance.clone()
    }

    pub fn status(&self) -> Status {
        Status { updated_ms: now_ms(), ..self.0.status.borrow().clone() }
    }

    pub fn watch(&self) -> watch::Receiver<Status> {
        self.0.status.subscribe()
    }

    /// From here on, an unreachable server is an outage to wait out.
    pub fn mark_as_run(&self) {
        if !self.0.has_run.swap(true, Ordering::Relaxed) {
            // A read-only home is fine: the stream's state says the same once its store answers.
            let _ = self.0.marker.parent().map(std::fs::create_dir_all);
            let _ = std::fs::write(&self.0.marker, "");
        }
    }

    pub fn has_run(&self) -> bool {
        self.0.has_run.load(Ordering::Relaxed)
    }

    pub fn enter(&self, phase: Phase, detail: Option<String>) {
        self.0.status.send_if_modified(|status| {
            let changed = (status.phase, &status.detail) != (phase, &detail);
            status.phase = phase;
            status.detail = detail;
            changed
        });
    }

    pub fn info(&self, message: impl std::fmt::Display) {
        tracing::info!(group = self.group(), "{}: {message}", self.group());
    }

    /// Logs a warning that `status` need not keep showing.
    pub fn warn(&self, message: impl std::fmt::Display) {
        tracing::warn!(group = self.group(), "{}: {message}", self.group());
    }

    /// Replaces the warnings that `status` shows, and logs those that are new.
    pub fn set_warnings(&self, warnings: Vec<String>) {
        self.set_warnings_on("", warnings);
    }

    /// As [`Self::set_warnings`], for those on one subject.
    pub fn set_warnings_on(&self, subject: &str, warnings: Vec<String>) {
        let mut all = self.0.warnings.lock().unwrap_or_else(PoisonError::into_inner);
        all.insert(subject.into(), warnings);
        let warnings: Vec<_> = all.values().flatten().cloned().collect();
        self.0.status.send_if_modified(|status| {
            for warning in warnings.iter().filter(|warning| !status.warnings.contains(warning)) {
                self.warn(warning);
            }
            std::mem::replace(&mut status.warnings, warnings) != status.warnings
        });
    }

    pub fn set_log_kept(&self, kept: Option<Duration>) {
        let kept = kept.map(|kept| kept.as_millis() as i64);
        self.0.status.send_if_modified(|status| std::mem::replace(&mut status.log_kept_ms, kept) != kept);
    }

    pub fn set_loads(&self, loads: Vec<LoadProgress>) {
        self.0.status.send_if_modified(|status| std::mem::replace(&mut status.loads, loads) != status.loads);
    }

    /// It wakes nobody, and goes out with the next renewal of the status.
    pub fn set_complete(&self, time_ms: i64) {
        self.0.status.send_if_modified(|status| {
            status.complete_ms = Some(time_ms);
            false
        });
    }

    /// Shows a check's warnings, and fails on its errors.
    pub fn accept(&self, mut findings: Findings) -> Result<()> {
        let result = findings.take_result();
        self.set_warnings(findings.warnings);
        result
    }

    /// Runs `attempt` again and again, until `shutdown` or an error that waiting cannot cure.
    ///
    /// An attempt is dropped wherever it stands at shutdown. That is safe because it must survive `kill -9` too.
    pub async fn keep_running<F>(&self, shutdown: &Shutdown, mut attempt: impl FnMut() -> F) -> Result<()>
    where
        F: Future<Output = Result<()>>,
    {
        let attempts = async {
            let mut pause = FIRST_PAUSE;
            let mut reported: Option<(Error, Instant)> = None;
            loop {
                let started = Instant::now();
                let error = match attempt().await {
                    Ok(()) => continue,
                    Err(error) if error.is_retryable() && self.has_run() => error,
                    Err(error) => return error,
                };
                if self.status().phase == Phase::Running && started.elapsed() > LONGEST_PAUSE {
                    pause = FIRST_PAUSE;
                    reported = None;
                }
                self.enter(Phase::Retrying, Some(error.to_string()));
                if reported.as_ref().is_none_or(|(last, at)| *last != error || at.elapsed() > REPEAT_REPORT_AFTER) {
                    tracing::warn!(
                        group = self.group(),
                        code = error.code.as_str(),
                        "{}: will try again: {error}",
                        self.group()
                    );
                    reported = Some((error, Instant::now()));
                }
                tokio::time::sleep(pause).await;
                pause = (pause * 2).min(LONGEST_PAUSE);
            }
        };
        match shutdown.run_until_cancelled(attempts).await {
            Some(error) => {
                self.enter(Phase::Failed, Some(error.to_string()));
                Err(error.context(self.group()))
            }
            None => {
                self.enter(Phase::Stopped, None);
                self.info("stopped");
                Ok(())
            }
        }
    }
}
