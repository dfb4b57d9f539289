//! Writes changes to a table that others write to as well.
//!
//! One probe locks a batch's rows, and says which are as the changes expect. Those are written as any others are. The rest
//! are looked at one by one, in their order, and RESOLVECONFLICT decides. The target does all comparing and adding, so
//! values mean what its types make of them.

use super::rows::{write_changes, write_folded};
use crate::destination::{Contest, Delta, Examined, Probe, Transaction};
use crate::model::Counters;
use crate::plan::Task;
use crate::routing::{Binding, ColumnGroup, Resolver, Way};
use foldhash::{HashMap, HashSet};
use std::borrow::Cow;
use strait_params::Conflict;
use strait_runtime::{Code, Error, Result};
use strait_schemas::{Cell, Change, Op, Row};

/// A conflict that a rule has settled.
pub struct Resolved<'t, 'a> {
    pub task: &'t Task<'a>,
    pub conflict: Conflict,
    pub how: String,
    pub is_discarded: bool,
}

pub struct Contested<'c> {
    pub target: &'c mut dyn Transaction,
    pub binding: &'c Binding,
    pub resolver: &'c Resolver,
    pub counters: &'c mut Counters,
}

impl Contested<'_> {
    fn key(&self, row: &Row) -> Row {
        self.binding.shape.identity.iter().map(|at| row[*at].clone()).collect()
    }

    /// What is written of a change that wins.
    fn effect<'x>(&self, change: &'x Change) -> Cow<'x, Change> {
        let mut effect = Cow::Borrowed(change);
        if self.resolver.goes_by_changes && matches!(change.op, Op::Update { .. }) {
            leave_out(effect.to_mut(), self.resolver.unchanged(&change.op));
        }
        effect
    }

    /// Locks the rows of these changes, and gives the keys of those that are not as expected.
    async fn probe(&mut self, changes: &[&Change]) -> Result<Vec<Row>> {
        let probes = changes.iter().map(|change| self.probe_for(change)).collect::<Result<Vec<_>>>()?;
        let found = self.target.probe(self.binding, &probes).await?;
        let unexpected = changes.iter().zip(found).filter(|(change, is_found)| *is_found == is_new(change));
        Ok(unexpected.map(|(change, _)| self.key(change.op.subject())).collect())
    }

    fn probe_for<'x>(&self, change: &'x Change) -> Result<Probe<'x>> {
        Ok(Probe { row: change.op.subject(), compared: self.resolver.compared(change)? })
    }

    /// Locks a change's row, and says for each of `groups` whether the change wins it. None if the target lacks the row.
    async fn examine(&mut self, change: &Change, groups: &[ColumnGroup]) -> Result<Option<Examined>> {
        let old = change.op.subject();
        let new = change.op.after().unwrap_or(old);
        let contest = |group: &ColumnGroup| {
            let Way::Contest(column, relation) = group.way else { return None };
            // An unchanged large value is only in the old row. NULL loses to any value.
            let value = if new[column].is_absent() { &old[column] } else { &new[column] };
            matches!(value, Cell::Value(_)).then_some(Contest { column, relation, value })
        };
        let contests: Vec<_> = groups.iter().filter_map(contest).collect();
        let probe = self.probe_for(change)?;
        let Some(examined) = self.target.examine(self.binding, &probe, &contests).await? else { return Ok(None) };
        let mut answers = examined.wins.into_iter();
        let wins = |group: &ColumnGroup| match group.way {
            Way::Contest(..) => contest(group).and_then(|_| answers.next()) == Some(true),
            Way::Overwrite | Way::Delta => true,
            Way::Ignore | Way::Discard => false,
        };
        Ok(Some(Examined { is_as_expected: examined.is_as_expected, wins: groups.iter().map(wins).collect() }))
    }

    /// Whether `next` finds the row just as `earlier` leaves it.
    fn follows(&self, earlier: &Change, next: &Change) -> Result<bool> {
        Ok(match earlier.op.after() {
            None => is_new(next),
            Some(_) if is_new(next) || self.resolver.goes_by_changes => false,
            Some(row) => self.resolver.compared(next)?.into_iter().all(|at| row[at] == next.op.subject()[at]),
        })
    }

    pub async fn write<'t, 'a>(&mut self, run: &[&'t Task<'a>], resolved: &mut Vec<Resolved<'t, 'a>>) -> Result<()> {
        let changes: Vec<_> = run.iter().flat_map(|task| task.changes().map(move |change| (*task, change))).collect();
        let mut latest = HashMap::default();
        let mut firsts = Vec::new();
        let mut doubtful = HashSet::default();
        let leniency = self.binding.leniency;
        let may_meet_row = leniency.handles_collisions || !self.resolver.groups(Conflict::InsertRowExists).is_empty();
        for (_, change) in &changes {
            let key = self.key(change.op.subject());
            if let Some(moved) =
                change.op.after().map(|row| self.key(row)).filter(|new| *new != key && !new.iter().any(Cell::is_absent))
            {
                doubtful.extend([moved, key.clone()]);
            }
            match latest.insert(key.clone(), *change) {
                Some(earlier) if !self.follows(earlier, change)? => drop(doubtful.insert(key)),
                None if may_meet_row || !is_new(change) => firsts.push(*change),
                _ => {}
            }
        }
        doubtful.extend(self.probe(&firsts).await?);
        let (odd, plain): (Vec<_>, Vec<_>) =
            changes.into_iter().partition(|(_, change)| doubtful.contains(&self.key(change.op.subject())));
        let plain: Vec<_> = plain.into_iter().map(|(_, change)| self.effect(change)).collect();
        self.apply(&plain).await?;
        for (task, change) in odd {
            resolved.extend(self.write_one(task, change).await?);
        }
        Ok(())
    }

    async fn apply(&mut self, changes: &[Cow<'_, Change>]) -> Result<()> {
        let sets_something = |change: &&Change| match &change.op {
            Op::Update { before: Some(before), after } if self.key(before) == self.key(after) => self
                .binding
                .shape
                .writable
                .iter()
                .any(|at| !self.binding.shape.identity.contains(at) && !after[*at].is_absent()),
            _ => true,
        };
        let changes: Vec<_> = changes.iter().map(|change| &**change).filter(sets_something).collect();
        write_folded(self.target, self.binding, &changes, self.counters).await
    }

    async fn write_one<'t, 'a>(&mut self, task: &'t Task<'a>, change: &Change) -> Result<Option<Resolved<'t, 'a>>> {
        let row = change.op.subject();
        let new = change.op.after().unwrap_or(change.op.subject());
        let (if_there, if_missing) = match change.op {
            Op::Insert { .. } | Op::Read { .. } => (Conflict::InsertRowExists, None),
            Op::Update { .. } => (Conflict::UpdateRowExists, Some(Conflict::UpdateRowMissing)),
            Op::Delete { .. } => (Conflict::DeleteRowExists, Some(Conflict::DeleteRowMissing)),
        };
        let answers = self.examine(change, self.resolver.groups(if_there)).await?;
        let conflict = match &answers {
            Some(answers) => Some(if_there).filter(|_| is_new(change) || !answers.is_as_expected),
            None => if_missing,
        };
        let Some(conflict) = conflict else { return self.apply(&[self.effect(change)]).await.map(|()| None) };
        let groups = self.resolver.groups(conflict);
        let Some(default) = groups.last() else {
            if answers.is_some() && !is_new(change) {
                let error =
                    Error::new(Code::MissingRow, "the target's row is not as the source's was before this change");
                return Err(
                    error.remedy(format!("mend the row, or give the MAP RESOLVECONFLICT ({}, ...)", conflict.word()))
                );
            }
            return write_changes(self.target, self.binding, &[task], false, self.counters).await.map(|()| None);
        };
        let wins = |number: usize| {
            answers.as_ref().map_or(matches!(default.way, Way::Overwrite), |answers| answers.wins[number])
        };
        let mut effect = self.effect(change).into_owned();
        match conflict {
            Conflict::InsertRowExists => effect.op = Op::Update { before: Some(new.clone()), after: new.clone() },
            Conflict::UpdateRowMissing => {
                effect.op = change.op.clone();
                effect.op.fill_unchanged();
                effect.op = Op::Insert { after: effect.op.after().unwrap_or(new).clone() };
            }
            _ => {}
        }
        for (number, group) in groups.iter().enumerate().filter(|_| answers.is_some()) {
            if matches!(group.way, Way::Delta) {
                self.add_deltas(change, &group.columns).await?;
            }
            if !wins(number) || matches!(group.way, Way::Delta) {
                leave_out(&mut effect, group.columns.iter().copied());
            }
        }
        // The key goes with the default group.
        if let (Op::Update { after, .. }, false) = (&mut effect.op, wins(groups.len() - 1)) {
            self.binding.shape.identity.iter().for_each(|at| after[*at] = row[*at].clone());
        }
        if (0..groups.len()).any(wins) {
            self.apply(&[Cow::Owned(effect)]).await?;
        }
        self.counters.conflicts += 1;
        let outcome = |(number, group): (usize, &ColumnGroup)| match group.way {
            Way::Contest(..) => format!("{} for the {}", group.word, if wins(number) { "change" } else { "target" }),
            _ => group.word.clone(),
        };
        let how = groups.iter().enumerate().map(outcome).collect::<Vec<_>>().join(", ");
        Ok(Some(Resolved { task, conflict, how, is_discarded: matches!(default.way, Way::Discard) }))
    }

    async fn add_deltas(&mut self, change: &Change, columns: &[usize]) -> Result<()> {
        let Some((old, new)) = change.op.before().zip(change.op.after()) else { return Ok(()) };
        let changed = columns.iter().copied().filter(|at| !new[*at].is_absent() && new[*at] != old[*at]);
        let deltas: Vec<_> = changed.map(|column| Delta { column, old: &old[column], new: &new[column] }).collect();
        if let Some(delta) = deltas.iter().find(|delta| delta.old.is_absent()) {
            let name = &self.binding.column(delta.column).name;
            return Err(Error::new(Code::Mapping, format!("the log lacks the old value of column {name}")));
        }
        if deltas.is_empty() { Ok(()) } else { self.target.add_deltas(self.binding, old, &deltas).await }
    }
}

fn is_new(change: &Change) -> bool {
    matches!(change.op, Op::Insert { .. } | Op::Read { .. })
}

/// An update then keeps what the target has there.
fn leave_out(change: &mut Change, columns: impl Iterator<Item = usize>) {
    if let Op::Update { after, .. } = &mut change.op {
        columns.for_each(|at| after[at] = Cell::Absent);
    }
}
