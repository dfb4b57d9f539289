//! A target in memory, with a database's ways: a transaction sees its own writes and others' commits, locks the
//! checkpoints that it changes, and goes back when its connection ends.

mod connection;
mod tables;

pub use connection::MemoryConnector;
pub use tables::Data;

use crate::model::RouteKey;
use std::collections::{BTreeMap, BTreeSet};
use strait_runtime::Result;
use strait_schemas::TableName;

/// One write. It is done to a copy of the data for the transaction to see, and once more at the commit. Gives the
/// number of rows that it has matched.
type Write = Box<dyn Fn(&mut Data) -> Result<u64> + Send + Sync>;

/// What the server keeps for one connection.
#[derive(Default)]
struct Session {
    writes: Vec<(Write, u64)>,
    /// The tables that its transaction has written rows to.
    written: BTreeSet<TableName>,
    row_locks: BTreeSet<RouteKey>,
    named_locks: BTreeSet<String>,
    /// The session whose row lock it waits for.
    waits_for: Option<usize>,
}

pub struct Target {
    /// What is committed.
    pub data: Data,
    pub has_transactional_ddl: bool,
    /// The table that refuses every row for now, with the error that parks it.
    pub refused: Option<TableName>,
    /// A connection fails at one in this many requests. With zero, none does.
    fails_one_in: u32,
    sessions: BTreeMap<usize, Session>,
    connections: usize,
}

impl Target {
    pub fn new(has_transactional_ddl: bool, fails_one_in: u32) -> Self {
        Self {
            data: Data::default(),
            has_transactional_ddl,
            refused: None,
            fails_one_in,
            sessions: BTreeMap::new(),
            connections: 0,
        }
    }

    pub fn table_names(&self) -> Vec<TableName> {
        self.data.tables.keys().cloned().collect()
    }

    /// Ends all its faults.
    pub fn calm_down(&mut self) {
        self.refused = None;
        self.fails_one_in = 0;
    }

    /// The data as a session sees it.
    fn view(&self, session: usize) -> Data {
        let mut data = self.data.clone();
        for (write, _) in self.sessions.get(&session).iter().flat_map(|session| &session.writes) {
            // Only a session that has been overtaken finds its rows changed, and its commit must fail for that.
            let _ = write(&mut data);
        }
        data
    }

    /// Whether `session` would wait for itself, if it waited for `holder`.
    fn would_deadlock(&self, session: usize, holder: usize) -> bool {
        let chain = std::iter::successors(Some(holder), |at| self.sessions.get(at)?.waits_for);
        chain.take(self.sessions.len()).any(|at| at == session)
    }
}
