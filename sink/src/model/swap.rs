//! A compare-and-set of checkpoints, as data.

use super::{Checkpoint, Group, TableState};
use std::collections::{BTreeMap, BTreeSet};
use strait_bus::Cursor;
use strait_schemas::{Position, Progress, TableId};

#[derive(Clone, Debug)]
pub enum Edit {
    Insert(Checkpoint),
    /// It matches only a checkpoint that still has the version of `old`. So does a delete.
    Update {
        old: Box<Checkpoint>,
        new: Checkpoint,
    },
    Delete(Checkpoint),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Groups {
    Only(BTreeSet<Group>),
    AllBut(BTreeSet<Group>),
}

/// Some of a worker's mapped checkpoints, described so that a destination can find them without a list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selection {
    pub owner: String,
    pub states: &'static [TableState],
    pub groups: Groups,
}

impl Groups {
    pub const ALL: Self = Self::AllBut(BTreeSet::new());

    pub fn contains(&self, group: Group) -> bool {
        match self {
            Self::Only(groups) => groups.contains(&group),
            Self::AllBut(groups) => !groups.contains(&group),
        }
    }

    #[must_use]
    pub fn intersection(&self, other: &Self) -> Self {
        match (self, other) {
            (Self::AllBut(own), Self::AllBut(others)) => Self::AllBut(own | others),
            (Self::Only(listed), rest) | (rest, Self::Only(listed)) => {
                Self::Only(listed.iter().copied().filter(|group| rest.contains(*group)).collect())
            }
        }
    }
}

impl Selection {
    pub fn contains(&self, row: &Checkpoint) -> bool {
        row.is_mapped && self.groups.contains(row.group) && self.states.contains(&row.state) && row.owner == self.owner
    }
}

/// Where tables stand once a pipeline has applied all that comes before.
#[derive(Clone, Debug)]
pub enum Stand {
    /// At the end of a span. Only checkpoints that are before it move.
    After { end: Cursor, complete: Progress },
    /// At the last position before a barrier. Only checkpoints that have reached less move.
    At(Position),
}

/// Moves the checkpoints of tables that have had no change, in one step whatever their number.
#[derive(Clone, Debug)]
pub struct Advance {
    pub selection: Selection,
    pub to: Stand,
    /// The source table of each checkpoint that it must move. [`super::Checkpoints::apply`] finds them.
    pub expected: Vec<TableId>,
}

impl Advance {
    pub fn new(selection: Selection, to: Stand) -> Self {
        Self { selection, to, expected: Vec::new() }
    }

    /// Returns whether the checkpoint is one that it moves.
    pub fn apply(&self, row: &mut Checkpoint) -> bool {
        match &self.to {
            _ if !self.selection.contains(row) => return false,
            Stand::After { end, complete } if row.is_before(*end) => row.advance(*end, complete),
            Stand::At(position) if row.reached < *position => row.reach(*position),
            _ => return false,
        }
        true
    }
}

/// The edits come first, and then the advance. It fails unless each finds just the checkpoints that it expects.
#[derive(Clone, Debug, Default)]
pub struct Swap {
    pub edits: Vec<Edit>,
    pub advance: Option<Advance>,
}

impl Swap {
    pub fn of_one(old: &Checkpoint, new: Checkpoint) -> Self {
        let mut swap = Self::default();
        swap.update(old, new);
        swap
    }

    /// Turns the checkpoints `old` into `new`. It compares those that stay as they are too.
    pub fn between(old: &[Checkpoint], new: Vec<Checkpoint>) -> Self {
        let mut left: BTreeMap<_, _> = old.iter().map(|row| (row.key(), row)).collect();
        let mut swap = Self::default();
        for row in new {
            match left.remove(&row.key()) {
                Some(before) => swap.update(before, row),
                None => swap.edits.push(Edit::Insert(row)),
            }
        }
        swap.edits.extend(left.into_values().cloned().map(Edit::Delete));
        swap
    }

    pub fn update(&mut self, old: &Checkpoint, new: Checkpoint) {
        self.edits.push(Edit::Update { old: Box::new(old.clone()), new });
    }

    /// Leaves out the updates that would change nothing.
    #[must_use]
    pub fn changes_only(mut self) -> Self {
        self.edits.retain(|edit| !matches!(edit, Edit::Update { old, new } if **old == *new));
        self
    }

    pub fn is_empty(&self) -> bool {
        self.edits.is_empty() && self.advance.is_none()
    }

    pub fn expected_rows(&self) -> u64 {
        (self.edits.len() + self.advance.as_ref().map_or(0, |advance| advance.expected.len())) as u64
    }
}
