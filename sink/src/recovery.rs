//! Where a sink is told to start, and what it remembers of errors from one attempt to the next.
//!
//! None of this is durable, and none needs to be: a process that starts afresh meets the same error and decides again.

use crate::apply::Halt;
use crate::checkpoint::{Checkpoint, TableState};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;
use strait_params::Action;
use strait_runtime::{Code, Error};
use strait_schemas::{Csn, TableId};
use tokio::time::Instant;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Skip {
    FirstPending,
    Transaction(Csn),
}

/// ATCSN, AFTERCSN, SKIPTRANSACTION and `--accept-gap`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Start {
    /// Commits at or below it are passed over.
    pub after: Option<Csn>,
    pub skip: Option<Skip>,
    /// A table that cannot be loaded again may go on without what changed unlogged up to this CSN.
    pub accepted_gap: Option<Csn>,
}

/// RETRYDELAY, or with none a pause that doubles from a second to a minute.
pub fn pause(configured: Option<Duration>, tries: u64) -> Duration {
    configured.unwrap_or(Duration::from_secs((1 << tries.min(6)).min(60)))
}

pub fn skipped_by_hand(csn: Csn) -> Halt {
    Halt { csn, lane: 0, action: Action::TransDiscard, error: Error::new(Code::Usage, "skipped by --skiptransaction") }
}

#[derive(Default)]
pub struct Recovery {
    /// Whether an attempt has come as far as applying, so that what is done once for each start is done.
    pub has_started: bool,
    /// Whether the log has said that the stream is being applied, since the last outage.
    pub has_followed: bool,
    /// The first pending transaction is to be skipped, if it is at or below this: the stream's end at the start.
    pub skip_up_to: Option<Csn>,
    pub diverted: BTreeMap<Csn, Halt>,
    /// The latest transaction that TRANSABORT has rolled back, and how often.
    tries: (Csn, u64),
    /// The parked lanes, by source and target table, that are left alone until `retry_at`.
    pub held: BTreeSet<(TableId, String)>,
    pub retry_at: Option<Instant>,
    /// A wait that has not begun. It counts from when the other tables flow, or starting over could take all of it.
    pub retry_after: Option<Duration>,
    /// Since all tables last flowed: how often some were parked, and at which transactions.
    pub parkings: u64,
    pub parked_at: BTreeSet<Csn>,
    /// How often in a row the other tables have cut a load short by starting over.
    pub interrupted_loads: u32,
    /// A leader that has gathered the tables for a DDL keeps them for a moment, since more often follows.
    pub keeps_until: Option<Instant>,
    /// How many tables the log last said that it has.
    pub share: Option<usize>,
}

impl Recovery {
    /// Whether this is the checkpoint of a parked table that is left alone for now.
    pub fn holds(&self, row: &Checkpoint) -> bool {
        row.state == TableState::Parked && self.held.contains(&(row.source_table, row.target_table.clone()))
    }

    /// How often this transaction has failed before.
    pub fn count_failure(&mut self, csn: Csn) -> u64 {
        self.tries = (csn, if self.tries.0 == csn { self.tries.1 + 1 } else { 0 });
        self.tries.1
    }
}
