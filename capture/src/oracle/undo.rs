//! Finds the rows of a committed transaction that a savepoint or a failed statement has undone. No I/O but the spool's.
//!
//! Each undo row cancels the latest surviving change to its row. So the transaction is read backwards, with the undo
//! rows that have not yet met their change on a stack.

use super::row::{RedoRow, code};
use super::transactions::Buffered;
use std::collections::BTreeSet;
use strait_runtime::Result;
use strait_schemas::{TableId, stable_hash};

#[derive(Default)]
pub struct Undone {
    /// A bit for each row.
    cancelled: Vec<u64>,
    /// The objects where the log does not say what was undone.
    pub unexplained: BTreeSet<TableId>,
}

/// An undo row, in few bytes, since there may be millions.
struct Undo {
    object: TableId,
    row: u64,
    /// The kind of change that it undoes.
    undoes: u16,
}

impl Undo {
    fn is_of(&self, row: &RedoRow) -> bool {
        self.object == row.object_id() && (!row.has_row_id() || self.row == stable_hash(&row.row_id))
    }
}

impl Undone {
    pub fn find(transaction: &Buffered) -> Result<Self> {
        let mut undone = Self::default();
        let mut stack = Vec::<Undo>::new();
        let mut at = transaction.count;
        for page in (0..if transaction.has_undo { transaction.rows.page_count() } else { 0 }).rev() {
            for row in transaction.rows.page(page)?.iter().rev() {
                let object = row.object_id();
                let undo = |undoes| Undo { object, row: stable_hash(&row.row_id), undoes };
                at -= 1;
                match (row.is_undo, row.code) {
                    (true, code::INSERT) => stack.push(undo(code::DELETE)),
                    (true, code::DELETE) => stack.push(undo(code::INSERT)),
                    (true, code::UPDATE) => stack.push(undo(code::UPDATE)),
                    (true, _) => drop(undone.unexplained.insert(object)),
                    (false, code::INSERT | code::DELETE | code::UPDATE) => undone.meet(row, at, &mut stack),
                    // A statement that writes only a large object has no row but its pieces, and the undo row does
                    // not say whether the update before them was part of it.
                    (false, _) => {
                        let is_in_doubt =
                            |top: &mut Undo| row.is_piece() && top.object == object && top.undoes == code::UPDATE;
                        undone.unexplained.extend(stack.pop_if(is_in_doubt).map(|_| object));
                    }
                }
            }
        }
        undone.unexplained.extend(stack.iter().map(|undo| undo.object));
        Ok(undone)
    }

    fn meet(&mut self, row: &RedoRow, at: u64, stack: &mut Vec<Undo>) {
        // The update that brings an insert its small objects has no undo row of its own.
        let is_part_of_insert = row.code == code::UPDATE
            && row.has_row_id()
            && stack.last().is_some_and(|top| top.undoes == code::INSERT && top.is_of(row));
        // The rows of an array may be undone in their own order, so it need not be the top one.
        let place = || stack.iter().rposition(|undo| undo.undoes == row.code && undo.is_of(row));
        if is_part_of_insert || place().map(|place| stack.remove(place)).is_some() {
            self.cancelled.resize(self.cancelled.len().max(at as usize / 64 + 1), 0);
            self.cancelled[at as usize / 64] |= 1 << (at % 64);
        }
    }

    pub fn has(&self, at: u64) -> bool {
        self.cancelled.get(at as usize / 64).is_some_and(|bits| bits >> (at % 64) & 1 == 1)
    }
}
