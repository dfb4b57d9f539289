//! What the coordinator's state machine and its runner say to each other.

use super::assignment::Share;
use crate::apply::{Barrier, Stop};
use crate::model::{Ownership, Selection};
use crate::routing::Scope;
use std::collections::BTreeSet;
use std::sync::Arc;
use strait_runtime::Error;
use strait_schemas::{Csn, Ddl, TableId};
use tokio::time::Instant;

#[derive(Debug)]
pub enum Action {
    /// Takes these checkpoints under a new epoch, and reads them all again. With `fences_loads`, it first ends the
    /// connections of any earlier load.
    Acquire {
        ownerships: Vec<Ownership>,
        fences_loads: bool,
    },
    /// Lets these checkpoints go, for other workers to take.
    Release(Vec<Ownership>),
    /// Reads the stream's state again, or the checkpoints, or both.
    Refresh {
        state: bool,
        checkpoints: bool,
    },
    /// Makes the routes of these tables anew. A leader also brings their checkpoints in line, and creates what is missing.
    Route(Scope),
    ApplyDdl(Arc<Ddl>),
    /// Loads the tables that need it, while no other moves.
    Load,
    Follow(Following),
    Wait(Waiting),
    /// Commits the transaction that is held for DDL.
    Commit,
    Warn(String),
    /// Drops the connection, and all that was learnt by it.
    Restart,
    Finish,
    Fail(Error),
}

#[derive(Debug)]
pub struct Following {
    pub selection: Selection,
    pub barrier: Option<Barrier>,
    /// The last CSN of a stream that has one.
    pub until: Option<Csn>,
    /// When parked tables are to be tried again.
    pub deadline: Option<Instant>,
    /// Whether the tables that are loading are loaded meanwhile, and catch up on a connection of their own.
    pub loads_beside: bool,
    pub share: Share,
}

#[derive(Debug)]
pub struct Waiting {
    pub reason: Reason,
    pub until: Option<Instant>,
    /// If there is one, the wait also ends when tables are to move, or a load is asked for.
    pub share: Option<Share>,
}

#[derive(Debug)]
pub enum Reason {
    /// The worker has no tables.
    Standby(&'static str),
    /// Its tables are parked, or it waits for another worker.
    Blocked,
    /// The other workers are yet to come to this DDL.
    Gathering(Arc<Ddl>),
    /// A transaction is to be tried again after this error.
    Retrying(String),
}

/// What has come of the latest action.
#[derive(Debug)]
pub enum Event {
    Started,
    /// The action is done, and has nothing to tell that the checkpoints and routes do not.
    Done,
    Acquired,
    /// The stream's state now says something else of these tables.
    StateChanged(BTreeSet<TableId>),
    Routed,
    /// Routing these tables would change checkpoints that other workers have.
    Contested {
        tables: BTreeSet<TableId>,
        ownerships: Vec<Ownership>,
    },
    /// DDL has come between the load's start and its snapshot.
    LoadCutShort,
    Stopped(Stop),
    /// The tables that were not loading have stopped, which has ended the load beside them too.
    StoppedBesideLoad(Stop),
}
