//! The process around a service: signals, clocks and threads.

use crate::{Error, Result, Shutdown};
use serde::{Deserialize, Serialize};
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;
use std::time::{SystemTime, UNIX_EPOCH};
use tokio::signal::unix::{SignalKind, signal};

/// Set by SIGTERM or Ctrl-C.
pub fn shutdown_on_signal() -> Result<Shutdown> {
    let mut terminate = signal(SignalKind::terminate()).map_err(Error::internal)?;
    let mut interrupt = signal(SignalKind::interrupt()).map_err(Error::internal)?;
    let shutdown = Shutdown::new();
    let trigger = shutdown.clone();
    tokio::spawn(async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        trigger.cancel();
    });
    Ok(shutdown)
}

pub fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_millis() as i64)
}

/// Sixteen hex digits that no other call gives.
pub fn unique_id() -> String {
    format!("{:016x}", RandomState::new().hash_one(SystemTime::now()))
}

pub fn host_name() -> String {
    std::fs::read_to_string("/proc/sys/kernel/hostname").map_or_else(|_| "unknown".into(), |name| name.trim().into())
}

/// Tells this run of a service from every other: host, process id, and a random part since process ids repeat.
pub(crate) fn instance_name() -> String {
    format!("{}/{}/{}", host_name(), std::process::id(), &unique_id()[..6])
}

/// Finds a process again, for those that see the same process ids.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Whereabouts {
    /// One boot of one host, and one namespace of process ids there.
    realm: String,
    pid: u32,
    /// Process ids repeat.
    started: String,
}

/// Whether it has not ended, and when it began.
fn life_of(pid: u32) -> Option<(bool, String)> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
    Some((!matches!(fields.next()?, "Z" | "X"), fields.nth(18)?.to_owned()))
}

impl Whereabouts {
    pub fn own() -> Option<&'static Self> {
        static OWN: LazyLock<Option<Whereabouts>> = LazyLock::new(|| {
            let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
            let namespace = std::fs::read_link("/proc/self/ns/pid").ok()?;
            let pid = std::process::id();
            // `/proc` may hide other users' processes.
            let realm = format!("{} {} {}", boot.trim(), namespace.display(), rustix::process::getuid().as_raw());
            Some(Whereabouts { realm, pid, started: life_of(pid)?.1 })
        });
        OWN.as_ref()
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Sends SIGKILL or SIGTERM, unless its id may mean another process here. Returns whether it was sent.
    pub fn end(&self, by_force: bool) -> bool {
        use rustix::process::{Pid, Signal, kill_process};
        let is_here = Self::own().is_some_and(|own| own.realm == self.realm)
            && life_of(self.pid).is_some_and(|(_, started)| started == self.started);
        let pid = i32::try_from(self.pid).ok().and_then(Pid::from_raw).filter(|_| is_here);
        pid.is_some_and(|pid| kill_process(pid, if by_force { Signal::KILL } else { Signal::TERM }).is_ok())
    }

    /// False if there is no telling from here.
    pub fn has_ended(&self) -> bool {
        Self::own().is_some_and(|own| own.realm == self.realm)
            && life_of(self.pid).map_or_else(
                || std::fs::exists(format!("/proc/{}", self.pid)).is_ok_and(|exists| !exists),
                |(is_alive, started)| !is_alive || started != self.started,
            )
    }
}

/// Runs a call that blocks, off the async threads.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}

/// A task that ends when its owner does.
pub struct Task<T>(pub tokio::task::JoinHandle<T>);

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}
