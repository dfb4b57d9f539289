//! Holds whole rows in bounded memory, so that their differences can be listed.

use foldhash::HashMap;
use strait_schemas::{Cell, Row};
use strait_sink::Mend;

/// The identities that one run lists and repairs, and the memory that their rows may take.
pub const MOST_LISTED: usize = 100_000;
const MOST_WEIGHT: usize = 128 << 20;

/// The rows of the identities that an earlier round has found to differ.
#[derive(Default)]
pub struct Kept {
    pub mends: HashMap<u64, Mend>,
    weight: usize,
}

impl Kept {
    pub fn of<'a>(identities: impl Iterator<Item = &'a u64>) -> Self {
        Self { mends: identities.map(|identity| (*identity, Mend::default())).collect(), weight: 0 }
    }

    pub fn offer(&mut self, identity: u64, row: &Row, is_on_source: bool) {
        let Some(mend) = self.mends.get_mut(&identity) else { return };
        let weight = |row: &Row| row.iter().map(|cell| size_of::<Cell>() + cell.payload_len()).sum::<usize>();
        let held = || mend.found.iter().chain(&mend.expected).map(weight).sum::<usize>();
        // Those that are begun have room to be finished, so that each run gets somewhere.
        let limit = if mend.found.is_empty() && mend.expected.is_empty() { MOST_WEIGHT / 2 } else { MOST_WEIGHT };
        if self.weight > limit {
            self.weight -= held();
            return drop(self.mends.remove(&identity));
        }
        self.weight += weight(row);
        // A cell may share the buffer of all the rows that were read with it.
        if is_on_source { &mut mend.expected } else { &mut mend.found }.push(row.iter().map(Cell::detached).collect());
    }
}
