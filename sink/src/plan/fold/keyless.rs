//! Folding where only its values identify a row. The table is a multiset, and equal rows are interchangeable.

use super::{Identity, Steps, overlay};
use foldhash::HashMap;
use std::borrow::Cow;
use strait_schemas::{Change, Op, Row};

struct Run<'s, 'a> {
    steps: &'s mut Steps<'a>,
    removed: Vec<(&'a Row, u64)>,
    removed_places: HashMap<Identity<'a>, usize>,
    /// None where a later change took the row away again.
    added: Vec<Option<&'a Row>>,
    added_places: HashMap<Identity<'a>, Vec<usize>>,
}

impl<'a> Run<'_, 'a> {
    fn add(&mut self, row: &'a Row) {
        self.added_places.entry(self.steps.identity(row)).or_default().push(self.added.len());
        self.added.push(Some(row));
    }

    fn remove(&mut self, row: &'a Row) {
        let identity = self.steps.identity(row);
        if let Some(place) = self.added_places.get_mut(&identity).and_then(Vec::pop) {
            self.added[place] = None;
            return;
        }
        let place = *self.removed_places.entry(identity).or_insert(self.removed.len());
        match self.removed.get_mut(place) {
            Some((_, count)) => *count += 1,
            None => self.removed.push((row, 1)),
        }
    }

    fn flush(&mut self) {
        self.removed_places.clear();
        self.added_places.clear();
        self.steps.delete(std::mem::take(&mut self.removed));
        self.steps.insert(self.added.drain(..).flatten().map(Cow::Borrowed));
    }
}

pub(super) fn fold<'a>(steps: &mut Steps<'a>, changes: &[&'a Change]) {
    let removed_places = HashMap::default();
    let added_places = HashMap::default();
    let mut run = Run { steps, removed: Vec::new(), removed_places, added: Vec::new(), added_places };
    for change in changes {
        let before = change.op.subject();
        match &change.op {
            Op::Insert { after } | Op::Read { after } => run.add(after),
            Op::Delete { .. } => run.remove(before),
            Op::Update { after, .. } if run.steps.can_replace_with(after) => {
                run.remove(before);
                run.add(after);
            }
            Op::Update { after, .. } => {
                run.flush();
                run.steps.update([(before, overlay(before, after))].into_iter(), false);
            }
        }
    }
    run.flush();
}
