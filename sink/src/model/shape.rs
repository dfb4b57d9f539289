//! What planning needs to know of a table.

use strait_schemas::{Change, IfMissing, Op};

/// Column numbers are those of the rows as their MAP gives them.
pub struct Shape {
    /// The columns that find a row: its key, or with no key, all that are logged.
    pub identity: Vec<usize>,
    pub is_keyed: bool,
    pub writable: Vec<usize>,
    /// Deleting a row and inserting it again is the same as updating it.
    pub may_replace: bool,
    /// The source lets two rows share a unique value for a moment.
    pub has_deferred_key: bool,
}

/// When a change may find its row missing, or already there.
#[derive(Clone, Copy, Default)]
pub struct Leniency {
    pub handles_collisions: bool,
    /// Whether an insert of a key that is there is a collision. In a history table it is the next version.
    pub has_one_row_a_key: bool,
    pub inserts_missing_updates: bool,
}

impl Leniency {
    pub fn applies_to(self, change: &Change) -> bool {
        let is_update = matches!(change.op, Op::Update { .. });
        let is_insert = matches!(change.op, Op::Insert { .. } | Op::Read { .. });
        (self.handles_collisions && (self.has_one_row_a_key || !is_insert))
            || (self.inserts_missing_updates && is_update)
            || change.if_missing != IfMissing::Fail
    }
}
