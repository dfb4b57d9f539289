//! The lock that a process holds round each write to the file.
//!
//! SQLite has one of its own, but does not say who holds that. A holder that is frozen would stop every other process,
//! so one that waits ends it. The system frees the lock, and SQLite rolls back what it had begun.

use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::io::Errno;
use rustix::process::{Flock, FlockType, Pid, Signal, fcntl_getlk, kill_process};
use std::io::{Error, ErrorKind, Result};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// A holder that has been stopped for this long is ended.
const LONGEST_FREEZE: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_secs(30);
const LONGEST_PAUSE: Duration = Duration::from_millis(5);

/// The system's lock belongs to a whole process, so its threads take turns here first.
static TURN: Mutex<()> = Mutex::new(());

pub struct WriteLock {
    /// Closing it frees the lock, which must happen before the turn ends.
    _file: std::fs::File,
    _turn: MutexGuard<'static, ()>,
}

/// Whether it is stopped by a signal or a debugger. One that only waits for a slow disk is not.
fn is_frozen(pid: Pid) -> bool {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", pid.as_raw_nonzero())).unwrap_or_default();
    stat.rsplit_once(") ").is_some_and(|(_, fields)| fields.starts_with(['T', 't']))
}

pub fn acquire(path: &Path) -> Result<WriteLock> {
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let file = std::fs::File::options().write(true).create(true).truncate(false).mode(0o600).open(path)?;
    let started = Instant::now();
    let mut frozen = None::<(Pid, Instant)>;
    loop {
        match fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive) {
            Err(Errno::AGAIN | Errno::ACCESS) => {}
            taken => return Ok(taken.map(|()| WriteLock { _file: file, _turn: turn })?),
        }
        let holder = fcntl_getlk(&file, &Flock::from(FlockType::WriteLock))?.and_then(|held| held.pid);
        let since = |pid| frozen.filter(|(known, _)| *known == pid).map_or_else(Instant::now, |(_, since)| since);
        frozen = holder.filter(|pid| is_frozen(*pid)).map(|pid| (pid, since(pid)));
        if let Some((pid, _)) = frozen.take_if(|(_, since)| since.elapsed() > LONGEST_FREEZE)
            && kill_process(pid, Signal::KILL).is_ok()
        {
            tracing::warn!("ended process {}, which was frozen while it held {}", pid.as_raw_nonzero(), path.display());
        }
        if started.elapsed() > PATIENCE {
            let holder = holder.map_or("another process".into(), |pid| format!("process {}", pid.as_raw_nonzero()));
            return Err(Error::new(ErrorKind::TimedOut, format!("{holder} does not let go of its write lock")));
        }
        std::thread::sleep((started.elapsed() / 4).clamp(Duration::from_micros(200), LONGEST_PAUSE));
    }
}

/// For between the steps of a long job. Waiters poll, and would never find the lock free.
pub fn let_others_in() {
    std::thread::sleep(LONGEST_PAUSE * 2);
}
