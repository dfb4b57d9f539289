//! Folds one table's changes into a few set-based steps.
//!
//! If every step matches the rows that it expects, the table ends as it would have row by row, and a row that was
//! missing or already there has been noticed. Steps address rows only by their identity and never overwrite another,
//! so where folding is wrong for a target (values that pass through each other in a unique index, keys that its
//! collation takes for one) a step fails, and the caller folds smaller runs of the same changes.
//!
//! | Changes to one key | Net effect |
//! |---|---|
//! | insert, updates | insert |
//! | updates | update of the columns that any of them holds |
//! | updates, delete | delete |
//! | delete, insert | both, since the target's own columns must start afresh |
//! | insert, delete | a check that the key is free |

mod keyed;
mod keyless;
#[cfg(test)]
mod tests;

use crate::model::Shape;
use std::borrow::Cow;
use std::hash::{Hash, Hasher};
use strait_schemas::{Change, Op, Row};

#[derive(Debug)]
pub enum Step<'a> {
    /// Each identity with the number of rows that have it. Zero checks that there is none.
    Delete(Vec<(&'a Row, u64)>),
    /// Each row's identity, and its new values for `columns`.
    Update {
        columns: Vec<usize>,
        rows: Vec<(&'a Row, Cow<'a, Row>)>,
    },
    Insert {
        columns: Vec<usize>,
        rows: Vec<Cow<'a, Row>>,
    },
}

impl Step<'_> {
    pub fn expected_rows(&self) -> u64 {
        match self {
            Self::Delete(rows) => rows.iter().map(|(_, count)| count).sum(),
            Self::Update { rows, .. } => rows.len() as u64,
            Self::Insert { rows, .. } => rows.len() as u64,
        }
    }
}

pub fn fold<'a>(shape: &'a Shape, changes: &[&'a Change]) -> Vec<Step<'a>> {
    let mut steps = Steps { shape, steps: Vec::new() };
    if changes.iter().all(|change| matches!(change.op, Op::Insert { .. } | Op::Read { .. })) {
        // In their order, which a history table's own counter records.
        let absent = |change: &'a Change| change.op.subject().iter().map(|cell| cell.is_absent());
        for run in changes.chunk_by(|a, b| absent(a).eq(absent(b))) {
            steps.insert(run.iter().map(|change| Cow::Borrowed(change.op.subject())));
        }
    } else if shape.is_keyed {
        keyed::fold(&mut steps, changes);
    } else {
        keyless::fold(&mut steps, changes);
    }
    steps.steps
}

/// A row as a key of a map, by some of its columns.
#[derive(Clone, Copy)]
pub(super) struct Identity<'a>(pub &'a Row, pub &'a [usize]);

impl PartialEq for Identity<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.1.iter().all(|index| self.0[*index] == other.0[*index])
    }
}

impl Eq for Identity<'_> {}

impl Hash for Identity<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.1.iter().for_each(|index| self.0[*index].hash(state));
    }
}

/// `new`, with what it leaves out taken from `old`.
fn overlay<'a>(old: &Row, new: &'a Row) -> Cow<'a, Row> {
    if !new.iter().any(|cell| cell.is_absent()) {
        return Cow::Borrowed(new);
    }
    Cow::Owned(new.iter().zip(old).map(|(new, old)| if new.is_absent() { old } else { new }.clone()).collect())
}

struct Steps<'a> {
    shape: &'a Shape,
    steps: Vec<Step<'a>>,
}

/// Groups rows by which of `candidates` they hold, since each set of columns is a statement of its own.
fn by_columns<T>(
    candidates: &[usize],
    items: impl Iterator<Item = T>,
    row: impl Fn(&T) -> &Row,
) -> Vec<(Vec<usize>, Vec<T>)> {
    let mut groups: Vec<(Vec<usize>, Vec<T>)> = Vec::new();
    for item in items {
        let held = || candidates.iter().copied().filter(|index| !row(&item)[*index].is_absent());
        match groups.iter().position(|(columns, _)| held().eq(columns.iter().copied())) {
            Some(group) => groups[group].1.push(item),
            None => groups.push((held().collect(), vec![item])),
        }
    }
    groups
}

impl<'a> Steps<'a> {
    fn identity(&self, row: &'a Row) -> Identity<'a> {
        Identity(row, &self.shape.identity)
    }

    fn can_replace_with(&self, row: &Row) -> bool {
        self.shape.may_replace && self.shape.writable.iter().all(|index| !row[*index].is_absent())
    }

    fn delete(&mut self, rows: Vec<(&'a Row, u64)>) {
        self.steps.extend((!rows.is_empty()).then_some(Step::Delete(rows)));
    }

    fn insert(&mut self, rows: impl Iterator<Item = Cow<'a, Row>>) {
        let groups = by_columns(&self.shape.writable, rows, |row| row);
        self.steps.extend(groups.into_iter().map(|(columns, rows)| Step::Insert { columns, rows }));
    }

    /// Where the identity stays, it is not written, unless nothing else is and the row must still be found.
    fn update(&mut self, rows: impl Iterator<Item = (&'a Row, Cow<'a, Row>)>, keeps_identity: bool) {
        for (mut columns, rows) in by_columns(&self.shape.writable, rows, |(_, row)| row) {
            if keeps_identity && columns.iter().any(|index| !self.shape.identity.contains(index)) {
                columns.retain(|index| !self.shape.identity.contains(index));
            }
            self.steps.push(Step::Update { columns, rows });
        }
    }
}
