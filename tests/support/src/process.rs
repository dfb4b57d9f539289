use crate::eventually;
use rustix::process::{Pid, Signal, kill_process};
use std::io::{Seek, Write};
use std::process::{Child, Command, Stdio};
use tempfile::NamedTempFile;

pub(crate) fn signal(pid: u32, signal: Signal) -> rustix::io::Result<()> {
    kill_process(Pid::from_raw(pid.cast_signed()).unwrap(), signal)
}

pub fn freeze(pid: u32, frozen: bool) {
    signal(pid, if frozen { Signal::STOP } else { Signal::CONT }).unwrap();
}

pub struct Output {
    /// None after a signal.
    pub status: Option<i32>,
    pub stdout: String,
    /// Standard output, then standard error.
    pub all: String,
}

impl Output {
    #[track_caller]
    pub fn expect_status(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "wrong exit status after:\n{}", self.all);
        self
    }

    #[track_caller]
    pub fn expect(self, status: i32, parts: &[&str]) -> Self {
        crate::assert_has(&self.all, parts);
        self.expect_status(status)
    }
}

/// A child process, which is killed with this. If the test fails, its log is shown.
pub struct Process {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    pub fn start(command: &mut Command, input: Option<&str>) -> Self {
        let stdout = NamedTempFile::new().unwrap();
        let stderr = NamedTempFile::new().unwrap();
        let stdin = input.map_or_else(Stdio::null, |text| {
            let mut file = tempfile::tempfile().unwrap();
            file.write_all(text.as_bytes()).and_then(|()| file.rewind()).unwrap();
            file.into()
        });
        let child =
            command.stdin(stdin).stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap()).spawn().unwrap();
        Self { child, stdout, stderr }
    }

    fn read(file: &NamedTempFile) -> String {
        String::from_utf8_lossy(&std::fs::read(file).unwrap()).into_owned()
    }

    pub fn log(&self) -> String {
        Self::read(&self.stdout) + &Self::read(&self.stderr)
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    #[track_caller]
    pub fn await_log(&mut self, text: &str) {
        eventually(&format!("the log has {text:?}"), || {
            let is_running = self.is_running();
            let has_it = self.log().contains(text);
            assert!(has_it || is_running, "the process ended without logging {text:?}");
            has_it
        });
    }

    /// The word that follows a text, once that is logged.
    #[track_caller]
    pub fn word_after(&mut self, text: &str) -> String {
        self.await_log(text);
        self.log().split_once(text).unwrap().1.split_whitespace().next().unwrap().into()
    }

    #[track_caller]
    pub fn finish(mut self) -> Output {
        eventually("the process ends", || !self.is_running());
        Output { status: self.child.wait().unwrap().code(), stdout: Self::read(&self.stdout), all: self.log() }
    }

    /// However long it takes.
    pub fn await_end(mut self) -> Output {
        self.child.wait().unwrap();
        self.finish()
    }

    /// SIGTERM, which must end it cleanly.
    #[track_caller]
    pub fn stop(self) -> Output {
        self.terminate().expect_status(0)
    }

    /// SIGTERM, for one that may have ended or only just begun.
    #[track_caller]
    pub fn terminate(mut self) -> Output {
        if self.is_running() {
            signal(self.child.id(), Signal::TERM).unwrap();
        }
        self.finish()
    }

    /// `kill -9`. It must not have ended by itself.
    #[track_caller]
    pub fn kill(mut self) {
        assert!(self.is_running(), "the process had already ended");
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn freeze(&self, frozen: bool) {
        freeze(self.child.id(), frozen);
    }

    /// For a process that is to be woken again. One that is frozen while it writes to a local stream is ended by the others.
    #[track_caller]
    pub fn freeze_between_writes(&mut self) {
        let own = format!("WRITE {} ", self.id());
        eventually("it is frozen with no write lock", || {
            self.freeze(true);
            self.await_stop();
            let locks = std::fs::read_to_string("/proc/locks").unwrap();
            let is_writing = locks.lines().any(|lock| lock.contains("POSIX") && lock.contains(&own));
            self.freeze(!is_writing);
            !is_writing
        });
    }

    /// Returns once all its threads are frozen, as at a failpoint.
    #[track_caller]
    pub fn await_stop(&mut self) {
        let threads = format!("/proc/{}/task", self.id());
        let is_stopped = |thread: std::fs::DirEntry| {
            let stat = std::fs::read_to_string(thread.path().join("stat")).unwrap_or_default();
            stat.rsplit_once(") ").is_some_and(|(_, fields)| fields.starts_with('T'))
        };
        eventually("it freezes", || {
            assert!(self.is_running(), "it has ended:\n{}", self.log());
            std::fs::read_dir(&threads).unwrap().flatten().all(is_stopped)
        });
    }

    /// In user and kernel mode together.
    pub fn cpu_seconds(&self) -> f64 {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.child.id())).unwrap();
        let ticks = stat.rsplit_once(')').unwrap().1.split_whitespace().skip(11).take(2);
        ticks.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / 100.0
    }

    pub fn peak_megabytes(&self) -> u64 {
        self.try_peak_megabytes().unwrap()
    }

    /// None once it has ended.
    pub fn try_peak_megabytes(&self) -> Option<u64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).ok()?;
        let kilobytes = status.split("VmHWM:").nth(1)?.split_whitespace().next()?;
        Some(kilobytes.parse::<u64>().ok()? * 1024 / 1_000_000)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let log = self.log();
            eprintln!(
                "---- log of process {} ----\n{}",
                self.child.id(),
                &log[log.floor_char_boundary(log.len().saturating_sub(8000))..]
            );
        }
    }
}
