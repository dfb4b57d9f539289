//! What a worker remembers from one connection to the next.
//!
//! None of this is durable, and none needs to be: a process that starts afresh meets the same error and decides again.

use crate::apply::Diversions;
use crate::model::{Checkpoint, RouteKey, TableState};
use std::collections::BTreeSet;
use std::sync::Arc;
use strait_schemas::Csn;
use tokio::sync::Mutex;
use tokio::time::Instant;

/// The tables that REPERROR's PARK has set aside.
#[derive(Default)]
pub struct Parking {
    /// Those that are left alone until `retry_at`.
    pub waiting: BTreeSet<RouteKey>,
    pub retry_at: Option<Instant>,
    /// How often tables have been parked since all last flowed.
    pub count: u64,
    /// The transactions at which they were parked, so that the log names each once.
    pub at: BTreeSet<Csn>,
}

impl Parking {
    /// Whether this is the checkpoint of a parked table that is left alone for now.
    pub fn waits(&self, row: &Checkpoint) -> bool {
        row.state == TableState::Parked && self.waiting.contains(&row.key())
    }
}

#[derive(Default)]
pub struct Memory {
    pub diversions: Diversions,
    pub parking: Parking,
    /// The latest transaction that TRANSABORT has rolled back, and how often it had failed before.
    aborted: (Csn, u64),
    /// How often in a row the other tables have cut a load short.
    pub interrupted_loads: u32,
    /// A leader that has gathered the tables for a DDL keeps them until then, since more DDL often follows.
    pub keeps_until: Option<Instant>,
    /// Whether the worker has acquired its tables once, so that what is done once for each start is done.
    pub has_started: bool,
    /// Whether checkpoints have named the worker.
    pub has_owned: bool,
    /// When retention last heard from the worker. What tells it runs beside the coordinator.
    pub noted_at: Option<Arc<Mutex<Instant>>>,
    /// Whether the log has said that the stream is being applied, since the last outage.
    pub has_announced: bool,
    /// How many tables the log last said that the worker has, unless it has them all.
    pub announced_share: Option<usize>,
}

impl Memory {
    /// Gives how often this transaction has failed before.
    pub fn count_abort(&mut self, csn: Csn) -> u64 {
        let (latest, earlier) = self.aborted;
        let earlier = if latest == csn { earlier + 1 } else { 0 };
        self.aborted = (csn, earlier);
        earlier
    }
}
