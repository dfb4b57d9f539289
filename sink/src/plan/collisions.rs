//! Changes that may find their row missing, or already there, are turned into ones that must find it as it is.
//! Asking the target first keeps a batch whole, where handling each failure would take it apart.
//!
//! | Change | The target | Becomes |
//! |---|---|---|
//! | insert | has the key | an update, under HANDLECOLLISIONS |
//! | update | lacks the row | an insert, if the log holds the whole row; or nothing, for a row outside a filter |
//! | key update | has the new key | under HANDLECOLLISIONS, a delete of the row in the way, and then itself |
//! | delete | lacks the row | nothing |

use super::fold::Identity;
use crate::model::{Leniency, Shape};
use foldhash::HashMap;
use std::borrow::Cow;
use strait_schemas::{Change, IfMissing, Op, Row};

#[derive(Default)]
pub struct Resolved<'a> {
    pub changes: Vec<Cow<'a, Change>>,
    pub collisions: i64,
    pub skipped: i64,
}

/// The rows whose presence [`resolve`] must know, each once.
pub fn questions<'a>(shape: &'a Shape, changes: &[(&'a Change, bool)]) -> Vec<&'a Row> {
    let mut seen = foldhash::HashSet::default();
    let rows = changes.iter().flat_map(|(change, _)| match &change.op {
        Op::Insert { .. } | Op::Read { .. } if !shape.is_keyed => [None, None],
        op => [Some(op.subject()), op.after().filter(|_| shape.is_keyed)],
    });
    rows.flatten().filter(|row| seen.insert(Identity(row, &shape.identity))).collect()
}

/// Each change comes with whether the log holds its whole new row. `present` lists the rows that the target has.
/// What cannot be resolved stays as it is, and fails when it is written.
pub fn resolve<'a>(
    shape: &'a Shape,
    leniency: Leniency,
    changes: &[(&'a Change, bool)],
    present: impl Iterator<Item = &'a Row>,
) -> Resolved<'a> {
    let identity = |row| Identity(row, &shape.identity);
    let mut exists: HashMap<_, _> = present.map(|row| (identity(row), true)).collect();
    let mut resolved = Resolved::default();
    for (change, is_whole) in changes {
        let subject = change.op.subject();
        let after = change.op.after();
        let has = |row| exists.get(&identity(row)) == Some(&true);
        let found = has(subject);
        let collides = leniency.handles_collisions && leniency.has_one_row_a_key && after.is_some_and(has);
        let overwrite = |after: &Row| Op::Update { before: None, after: after.clone() };
        let may_insert = (*is_whole && (leniency.handles_collisions || change.if_missing == IfMissing::Insert))
            || leniency.inserts_missing_updates;
        let replacement = match &change.op {
            Op::Insert { after } | Op::Read { after } if collides => Some(vec![overwrite(after)]),
            Op::Update { .. } | Op::Delete { .. } if !found && change.if_missing == IfMissing::Skip => Some(vec![]),
            Op::Update { after, .. } if !found && may_insert => {
                Some(vec![if collides { overwrite(after) } else { Op::Insert { after: after.clone() } }])
            }
            Op::Update { after, .. } if found && collides && identity(subject) != identity(after) => {
                Some(vec![Op::Delete { before: after.clone() }, change.op.clone()])
            }
            Op::Delete { .. } if !found && leniency.handles_collisions => Some(vec![]),
            _ => None,
        };
        if replacement.as_ref().is_none_or(|ops| !ops.is_empty()) {
            exists.insert(identity(subject), false);
            exists.extend(after.map(|after| (identity(after), true)));
        }
        let Some(ops) = replacement else {
            resolved.changes.push(Cow::Borrowed(change));
            continue;
        };
        resolved.collisions += i64::from(change.if_missing == IfMissing::Fail);
        resolved.skipped += i64::from(change.if_missing != IfMissing::Fail && ops.is_empty());
        resolved
            .changes
            .extend(ops.into_iter().map(|op| Cow::Owned(Change::new(change.table.clone(), change.position, op))));
    }
    resolved
}
