//! Counts what a stream's writer publishes.
//!
//! **Invariant:** a count is stored in the transaction of the batch that it covers, so a restart counts nothing
//! twice. It rides in the progress record, and gets a record of its own only once that would grow large.

use crate::State;
use crate::json::to_json;
use crate::state::tally_key;
use foldhash::HashMap;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};
use strait_runtime::process::now_ms;
use strait_runtime::{Result, Tally};
use strait_schemas::TableId;

const MOST_RIDERS: usize = 8;
const SHORTEST_RIDE: Duration = Duration::from_secs(2);

/// Keys and values of the state topic.
type Records = Vec<(String, Vec<u8>)>;

pub struct Tallies {
    all: HashMap<TableId, Tally>,
    riding: BTreeSet<TableId>,
    stored_at: Instant,
}

impl Tallies {
    pub fn of(state: &State) -> Self {
        let riding = state.progress.iter().flat_map(|progress| &progress.tallies).map(|(table, _)| *table).collect();
        Self { all: state.tallies().into_iter().collect(), riding, stored_at: Instant::now() }
    }

    pub fn add(&mut self, table: TableId, more: &Tally) {
        let tally = self.all.entry(table).or_default();
        tally.periods.roll(now_ms(), tally.total);
        tally.total = tally.total.plus(more.total);
        tally.loaded_rows += more.loaded_rows;
        self.riding.insert(table);
    }

    /// What the next progress record is to hold, and the records that are to go with it.
    pub fn for_batch(&mut self) -> Result<(Vec<(TableId, Tally)>, Records)> {
        let riders: Vec<_> = self.riding.iter().map(|table| (*table, self.all[table])).collect();
        if riders.len() <= MOST_RIDERS || self.stored_at.elapsed() < SHORTEST_RIDE {
            return Ok((riders, Vec::new()));
        }
        self.riding = BTreeSet::new();
        self.stored_at = Instant::now();
        let records = riders.iter().map(|(table, tally)| Ok((tally_key(*table), to_json(tally)?)));
        Ok((Vec::new(), records.collect::<Result<_>>()?))
    }
}
