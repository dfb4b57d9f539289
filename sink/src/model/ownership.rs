//! Which worker has which tables.
//!
//! **Invariant:** a table belongs to the worker that its checkpoint names, and to no other. An owner lets go between two
//! transactions. Taking from one that has not is safe too: that waits for its open transaction, and fails its next. A
//! crash leaves tables that name a worker who is gone, or none, and the other workers take those.

use super::{Checkpoint, Group, TableState};
use std::collections::{BTreeMap, BTreeSet};

/// The owner of tables that have been let go.
pub const NOBODY: &str = "-";

/// Says that a worker has some checkpoints of an affinity group.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ownership {
    pub group: Group,
    pub owner: String,
    pub is_following: bool,
}

/// Each with the changes that its tables have had.
pub type Ownerships = BTreeMap<Ownership, i64>;

pub fn ownerships_of<'a>(rows: impl Iterator<Item = &'a Checkpoint>) -> Ownerships {
    let mut all = Ownerships::new();
    for row in rows {
        *all.entry(row.into()).or_default() += row.counters.inserts + row.counters.updates + row.counters.deletes;
    }
    all
}

impl From<&Checkpoint> for Ownership {
    fn from(row: &Checkpoint) -> Self {
        Self { group: row.group, owner: row.owner.clone(), is_following: row.state == TableState::Following }
    }
}

/// Gives `to` whatever the owners in `from` still have of their groups, under a new epoch.
#[derive(Clone, Debug)]
pub struct HandOver {
    pub from: Vec<Ownership>,
    pub to: String,
}

impl HandOver {
    pub fn by_owner(&self) -> BTreeMap<&str, BTreeSet<Group>> {
        let mut groups = BTreeMap::<_, BTreeSet<_>>::new();
        for ownership in &self.from {
            groups.entry(&*ownership.owner).or_default().insert(ownership.group);
        }
        groups
    }
}
