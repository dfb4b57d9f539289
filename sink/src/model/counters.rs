use serde::{Deserialize, Serialize};
use strait_runtime::Operations;
use strait_schemas::Op;

/// What a sink has done to one table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counters {
    pub loaded_rows: i64,
    pub inserts: i64,
    pub updates: i64,
    pub deletes: i64,
    pub truncates: i64,
    /// Left out by a filter, a toggle or REPERROR's IGNORE.
    pub skipped: i64,
    /// Resolved by HANDLECOLLISIONS or INSERTMISSINGUPDATES.
    pub collisions: i64,
    pub discards: i64,
    pub exceptions: i64,
    /// Resolved by RESOLVECONFLICT.
    pub conflicts: i64,
}

impl std::ops::AddAssign for Counters {
    fn add_assign(&mut self, more: Self) {
        self.loaded_rows += more.loaded_rows;
        self.inserts += more.inserts;
        self.updates += more.updates;
        self.deletes += more.deletes;
        self.truncates += more.truncates;
        self.skipped += more.skipped;
        self.collisions += more.collisions;
        self.discards += more.discards;
        self.exceptions += more.exceptions;
        self.conflicts += more.conflicts;
    }
}

impl Counters {
    pub(crate) fn count(&mut self, op: &Op) {
        *match op {
            Op::Insert { .. } => &mut self.inserts,
            Op::Read { .. } => &mut self.loaded_rows,
            Op::Update { .. } => &mut self.updates,
            Op::Delete { .. } => &mut self.deletes,
        } += 1;
    }

    /// The rows that were inserted, updated or deleted.
    pub fn changes(self) -> i64 {
        self.inserts + self.updates + self.deletes
    }

    pub fn operations(self) -> Operations {
        let Self { inserts, updates, deletes, truncates, discards, .. } = self;
        Operations { inserts, updates, deletes, truncates, discards }
    }
}
