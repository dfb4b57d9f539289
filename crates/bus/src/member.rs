//! The record that each running process of a group writes to the state topic, at every beat.

use serde::{Deserialize, Serialize};
use std::cmp::Reverse;
use std::time::Duration;
use strait_runtime::Status;
use strait_runtime::process::{Whereabouts, now_ms};

pub const BEAT: Duration = Duration::from_secs(2);

pub const SILENT_BEATS_ALLOWED: i64 = 4;

/// One capture, or one worker of a sink.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub group: String,
    pub status: Status,
    pub joined_ms: i64,
    /// Above every other at the moment when it last took the lead.
    pub term: i64,
    pub is_ready: bool,
    /// A hash of its rules. Only members with the same as the leader's may share the work.
    #[serde(rename = "recipe")]
    pub rules_hash: u64,
    /// It shares no other process's work, and only takes over.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stands_by: bool,
    pub(crate) process: Option<Whereabouts>,
}

impl Member {
    pub fn name(&self) -> &str {
        &self.status.instance
    }

    pub(crate) fn beats_missed(&self) -> i64 {
        now_ms().saturating_sub(self.status.updated_ms).max(0) / BEAT.as_millis() as i64
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.process.as_ref().is_some_and(Whereabouts::has_ended)
    }

    pub(crate) fn seems_alive(&self) -> bool {
        self.beats_missed() <= SILENT_BEATS_ALLOWED && !self.has_ended()
    }

    /// The greatest leads. Whoever led last stays, so one that comes back does not take the lead from its successor.
    pub fn rank(&self) -> impl Ord {
        (self.is_ready, self.term, Reverse((self.joined_ms, self.name())))
    }
}
