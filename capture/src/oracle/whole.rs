//! A second reading of the transactions that began before the window in which they commit.
//!
//! Windows do not add up to such a transaction. LogMiner withholds a statement that is still running at a window's end,
//! and later gives it under its old SCN. A reading that starts inside a transaction may lack its large objects, or give
//! its changes as unsupported. So only a reading from its start to its commit counts.

use super::row::{RedoRow, Xid, code};
use super::window::{Span, Window};
use std::collections::BTreeMap;
use strait_runtime::Result;

pub struct WholeReading {
    window: Window,
    page: usize,
    /// By their partial XIDs. Two that were open at once have two slots.
    spans: BTreeMap<Xid, Span>,
}

impl WholeReading {
    pub fn new(window: Window, spans: Vec<Span>) -> Self {
        let held = spans.into_iter().filter(|span| window.commits.contains_key(&span.xid));
        Self { spans: held.map(|span| (span.xid.partial(), span)).collect(), window, page: 0 }
    }

    pub fn holds(&self, xid: Xid) -> bool {
        self.spans.get(&xid.partial()).is_some_and(|span| span.xid == xid)
    }

    /// The next rows of its transactions, each with its full XID.
    pub fn next_page(&mut self) -> Result<Option<Vec<RedoRow>>> {
        if self.page == self.window.rows.page_count() {
            return Ok(None);
        }
        let rows = self.window.rows.take_page(self.page)?;
        self.page += 1;
        let own = |row: RedoRow| {
            let span = self.spans.get(&row.xid.partial())?;
            let is_its = row.xid == span.xid || row.xid.is_partial() && (span.first..=span.commit).contains(&row.scn);
            // It went on to commit, so a rollback was one to a savepoint.
            (is_its && row.code != code::ROLLBACK).then_some(RedoRow { xid: span.xid, ..row })
        };
        Ok(Some(rows.into_iter().filter_map(own).collect()))
    }
}
