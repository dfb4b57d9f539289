//! The processes of a home folder, as `dirpcs/` shows them.
//!
//! **Invariant:** a process runs under a name only while it holds the lock on `NAME.lock`, which the system frees
//! however it ends. So nothing runs twice, and no manager need be there to know what runs. Only the holder writes
//! `NAME.json`. A crash leaves a record that does not say that it has ended, beside a lock that is free.

use crate::locked;
use crate::site::file_error;
use crate::state::State;
use serde::{Deserialize, Serialize};
use std::fs::{self, File};
use std::io::Read;
use std::net::SocketAddr;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};
use strait_params::write_private;
use strait_runtime::process::{Whereabouts, host_name, now_ms};
use strait_runtime::{Code, Error, Phase, Result};
use strait_schemas::Csn;
use tokio::time::sleep;

pub const POLL: Duration = Duration::from_millis(50);
/// Whoever only looks at a lock holds it for far less.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);
const STOP_PATIENCE: Duration = Duration::from_secs(60);

/// The latest children that a signal has ended, with that signal.
static SIGNALLED: Mutex<Vec<(u32, i32)>> = Mutex::new(Vec::new());

/// Another release may read it during an upgrade, so fields are only ever added.
#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    pub pid: u32,
    whereabouts: Option<Whereabouts>,
    pub started_ms: i64,
    pub updated_ms: i64,
    pub phase: Phase,
    pub detail: Option<String>,
    /// Where it listens, and the key to its control routes.
    pub control: Option<(SocketAddr, String)>,
    /// ATCSN or AFTERCSN, until it has taken effect. An automatic start passes it on.
    pub pending_after: Option<Csn>,
}

fn path(home: &Path, name: &str, ending: &str) -> PathBuf {
    home.join("dirpcs").join(format!("{}.{ending}", name.to_uppercase()))
}

fn open_lock(home: &Path, path: &Path) -> std::io::Result<File> {
    fs::create_dir_all(home.join("dirpcs"))?;
    File::options().append(true).create(true).open(path)
}

/// Of all that have run.
pub fn names(home: &Path) -> Vec<String> {
    let files = fs::read_dir(home.join("dirpcs")).into_iter().flatten().flatten();
    files.filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".json")?.to_owned())).collect()
}

/// The right to run under a name.
pub struct Claim {
    _lock: File,
    path: PathBuf,
    record: Mutex<Record>,
}

impl Claim {
    pub async fn take(home: &Path, name: &str, pending_after: Option<Csn>) -> Result<Self> {
        let lock_path = path(home, name, "lock");
        let started = Instant::now();
        let lock = open_lock(home, &lock_path).map_err(|error| file_error("write", &lock_path, &error))?;
        while let Err(refusal) = lock.try_lock() {
            match refusal {
                fs::TryLockError::Error(error) => return Err(file_error("lock", &lock_path, &error)),
                _ if started.elapsed() > LOCK_PATIENCE => return Err(already_running(name)),
                _ => sleep(POLL).await,
            }
        }
        let pid = std::process::id();
        let whereabouts = Whereabouts::own().cloned();
        let now = now_ms();
        let phase = Phase::Starting;
        let record = Record {
            pid,
            whereabouts,
            started_ms: now,
            updated_ms: now,
            phase,
            detail: None,
            control: None,
            pending_after,
        };
        let claim = Self { _lock: lock, path: path(home, name, "json"), record: record.into() };
        claim.update(|_| {}).map(|()| claim)
    }

    pub fn update(&self, change: impl FnOnce(&mut Record)) -> Result<()> {
        let mut record = locked(&self.record);
        change(&mut record);
        record.updated_ms = now_ms();
        write_private(&self.path, &serde_json::to_string(&*record).map_err(Error::internal)?)
    }

    pub fn finish(&self, outcome: &Result<()>) {
        let (phase, detail) =
            outcome.as_ref().map_or_else(|error| (Phase::Failed, Some(error.to_string())), |()| (Phase::Stopped, None));
        // It then counts as having been killed.
        let _ = self.update(|record| (record.phase, record.detail, record.control) = (phase, detail, None));
    }
}

pub fn already_running(what: impl std::fmt::Display) -> Error {
    Error::new(Code::AlreadyRunning, format!("{what} is already running"))
}

/// Tells the manager that a group runs here by hand, for as long as the file is kept. Several may.
pub fn mark_in_use(home: &Path, name: &str) -> Option<File> {
    open_lock(home, &path(home, name, "use")).ok().filter(|file| file.lock_shared().is_ok())
}

pub fn is_in_use(home: &Path, name: &str) -> bool {
    File::open(path(home, name, "use")).is_ok_and(|file| matches!(file.try_lock(), Err(fs::TryLockError::WouldBlock)))
}

/// The latest to have run under a name.
#[derive(Clone)]
pub struct Process {
    pub record: Record,
    pub is_running: bool,
    /// An operator has asked it to end, so it is not restarted.
    pub is_dismissed: bool,
}

impl Process {
    pub fn find(home: &Path, name: &str) -> Option<Self> {
        let read = || serde_json::from_slice::<Record>(&fs::read(path(home, name, "json")).ok()?).ok();
        let earlier = read()?;
        let lock = File::open(path(home, name, "lock")).ok()?;
        let is_held = lock.try_lock_shared().is_err();
        // With the lock free, nobody writes, and what is read now is the last word.
        let record = if is_held { earlier } else { read()? };
        let is_running = is_held && !matches!(record.phase, Phase::Stopped | Phase::Failed);
        let dismissed = fs::read_to_string(path(home, name, "stop")).ok();
        Some(Self { is_running, is_dismissed: dismissed == Some(record.started_ms.to_string()), record })
    }

    pub fn running(home: &Path, name: &str) -> Option<Self> {
        Self::find(home, name).filter(|process| process.is_running)
    }

    pub fn forget(home: &Path, name: &str) {
        ["json", "stop"].into_iter().for_each(|ending| drop(fs::remove_file(path(home, name, ending))));
    }

    pub fn state(&self) -> State {
        let said = State::from(self.record.phase);
        if said.is_up() && !self.is_running { State::Down } else { said }
    }

    pub fn detail(&self) -> Option<String> {
        if self.state() != State::Down {
            return self.record.detail.clone();
        }
        let pid = self.record.pid;
        let signalled = locked(&SIGNALLED);
        let how = match signalled.iter().rfind(|(own, _)| *own == pid) {
            _ if self.is_dismissed => "was killed by an operator".into(),
            Some((_, signal)) => format!("was killed by signal {signal}"),
            None => "was killed, or its host went down".into(),
        };
        let fix = "start it again; nothing is lost. If nobody killed it, look for a lack of memory in the system's log";
        Some(Error::new(Code::NotRunning, format!("process {pid} {how}")).remedy(fix).to_string())
    }

    /// Whether a worker's name in the roster is one of this process's.
    pub fn is_instance(&self, instance: &str) -> bool {
        instance.starts_with(&format!("{}/{}/", host_name(), self.record.pid))
    }

    /// Sees to it that it is not restarted.
    pub fn prevent_restart(&self, home: &Path, name: &str) -> Result<()> {
        write_private(&path(home, name, "stop"), &self.record.started_ms.to_string())
    }

    /// Returns once it has ended.
    pub async fn end(&self, home: &Path, name: &str, by_force: bool) -> Result<()> {
        self.prevent_restart(home, name)?;
        let is_there = || Self::running(home, name).is_some_and(|now| now.record.started_ms == self.record.started_ms);
        if !self.record.whereabouts.as_ref().is_some_and(|process| process.end(by_force)) && is_there() {
            return Err(Error::new(
                Code::Denied,
                format!("process {} of {name} cannot be signalled from here", self.record.pid),
            )
            .remedy("run this on its host or in its container, as its user"));
        }
        let started = Instant::now();
        while is_there() {
            if started.elapsed() > STOP_PATIENCE {
                return Err(Error::new(Code::Timeout, format!("{name} has not stopped yet"))
                    .remedy(format!("wait, or KILL {name}; that loses nothing")));
            }
            sleep(POLL).await;
        }
        Ok(())
    }
}

/// Returns once the new process has claimed the name.
pub async fn launch(mut command: Command, home: &Path, name: &str) -> Result<()> {
    let program = PathBuf::from(command.get_program());
    let began_ms = now_ms();
    let mut child = command.stderr(Stdio::piped()).spawn().map_err(|error| file_error("run", &program, &error))?;
    let pid = child.id();
    let stderr = child.stderr.take();
    let reap = move || {
        let mut said = String::new();
        let _ = stderr.map(|stderr| stderr.take(1 << 16).read_to_string(&mut said));
        if let Some(signal) = child.wait().ok().and_then(|status| status.signal()) {
            let mut signalled = locked(&SIGNALLED);
            signalled.push((pid, signal));
            let excess = signalled.len().saturating_sub(100);
            signalled.drain(..excess);
        }
        said
    };
    let reaper = std::thread::Builder::new().name("reaper".into()).spawn(reap).map_err(Error::internal)?;
    loop {
        let has_ended = reaper.is_finished();
        if Process::find(home, name).is_some_and(|found| found.record.pid == pid && found.record.started_ms >= began_ms)
        {
            return Ok(());
        }
        if has_ended {
            let said = reaper.join().unwrap_or_default();
            let said = said.trim().trim_start_matches("error: ");
            return Err(Error::parse(said)
                .unwrap_or_else(|| Error::new(Code::NotRunning, format!("{name} has ended at once: {said}"))));
        }
        sleep(POLL / 5).await;
    }
}
