//! The state of a group, as `strait status` and the page show it.

use strait_bus::Announcer;
use strait_runtime::process::now_ms;
use strait_runtime::{Phase, Status};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    New,
    Starting,
    Running,
    Loading,
    Altering,
    Parked,
    /// It runs, but its stream lacks a table that the capture selects.
    Uncovered,
    Standby,
    Retrying,
    Stopped,
    Failed,
    Down,
    #[default]
    Unknown,
}

impl State {
    pub const NAMES: [&str; 13] = [
        "new",
        "starting",
        "running",
        "loading",
        "altering",
        "parked",
        "uncovered",
        "standby",
        "retrying",
        "stopped",
        "failed",
        "down",
        "unknown",
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    /// A process that has missed three renewals of its status is gone, or cut off from the stream.
    pub fn of(status: Option<&Status>) -> Self {
        let Some(status) = status else { return Self::New };
        let said = status.phase.into();
        let is_silent = now_ms() - status.updated_ms > 3 * Announcer::INTERVAL.as_millis() as i64;
        if is_silent && !matches!(said, Self::Stopped | Self::Failed) { Self::Down } else { said }
    }

    /// Whether a process is at it.
    pub fn is_up(self) -> bool {
        !matches!(self, Self::New | Self::Stopped | Self::Failed | Self::Down | Self::Unknown)
    }
}

impl From<Phase> for State {
    fn from(phase: Phase) -> Self {
        match phase {
            Phase::Starting => Self::Starting,
            Phase::Loading => Self::Loading,
            Phase::Running => Self::Running,
            Phase::Standby => Self::Standby,
            Phase::Retrying => Self::Retrying,
            Phase::Stopped => Self::Stopped,
            Phase::Failed => Self::Failed,
            Phase::Unknown => Self::Unknown,
        }
    }
}
