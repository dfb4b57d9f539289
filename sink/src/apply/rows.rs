//! Writes one binding's changes as folded steps, and checks the rows that each step matches.

use crate::destination::Transaction;
use crate::model::Counters;
use crate::plan::{Step, Task, collisions, fold};
use crate::routing::Binding;
use strait_runtime::{Code, Error, Result};
use strait_schemas::{Change, IfMissing, Op};

/// With `is_strict`, no collision is resolved.
pub async fn write_changes(
    target: &mut dyn Transaction,
    binding: &Binding,
    batch: &[&Task<'_>],
    is_strict: bool,
    counters: &mut Counters,
) -> Result<()> {
    let changes: Vec<_> = batch.iter().flat_map(|task| task.changes()).collect();
    // Whether a keyless table has a row does not say how many, so there only a change by itself is resolved.
    let may_resolve = !is_strict && (binding.shape.is_keyed || changes.len() == 1);
    if may_resolve && changes.iter().any(|change| binding.leniency.applies_to(change)) {
        write_leniently(target, binding, batch, counters).await
    } else {
        write_folded(target, binding, &changes, counters).await
    }
}

async fn write_leniently(
    target: &mut dyn Transaction,
    binding: &Binding,
    batch: &[&Task<'_>],
    counters: &mut Counters,
) -> Result<()> {
    let mut changes = Vec::new();
    batch.iter().for_each(|task| changes.extend(task.changes().map(|change| (change, task.lacks().is_none()))));
    let asked = collisions::questions(&binding.shape, &changes);
    // A collision is with whatever the target takes for the same key. A row outside a filter is only itself.
    let is_exact =
        !binding.leniency.handles_collisions || changes.iter().any(|(change, _)| change.if_missing == IfMissing::Skip);
    let answers = if asked.is_empty() { Vec::new() } else { target.find(binding, &asked, is_exact).await? };
    let present = asked.iter().zip(answers).filter(|(_, is_there)| *is_there).map(|(row, _)| *row);
    let resolved = collisions::resolve(&binding.shape, binding.leniency, &changes, present);
    let is_a_guess = |change: &Change| {
        let may_be_a_siblings = binding.map.has_siblings && matches!(change.op, Op::Update { .. });
        change.if_missing == IfMissing::Skip && (may_be_a_siblings || !binding.owns_its_keys())
    };
    if resolved.changes.iter().any(|change| is_a_guess(change)) {
        let message =
            "the log lacks the old row, so there is no telling whether the target's row with that key is this one";
        return Err(
            Error::new(Code::Mapping, message).remedy(format!("for later changes, {}", binding.whole_rows_remedy()))
        );
    }
    *counters += Counters { collisions: resolved.collisions, skipped: resolved.skipped, ..Counters::default() };
    write_folded(target, binding, &resolved.changes.iter().map(|change| &**change).collect::<Vec<_>>(), counters).await
}

pub async fn write_folded(
    target: &mut dyn Transaction,
    binding: &Binding,
    changes: &[&Change],
    counters: &mut Counters,
) -> Result<()> {
    for step in fold(&binding.shape, changes) {
        let found = target.write(binding, &step).await?;
        let expected = step.expected_rows();
        if found < expected {
            return Err(match step {
                Step::Insert { .. } => Error::new(Code::Rejected, "a trigger or rule dropped it"),
                _ => Error::new(Code::MissingRow, "the target has no such row"),
            });
        }
        if found > expected {
            return Err(Error::new(Code::DuplicateRow, format!("the target has {found} such rows"))
                .remedy("remove the rows that are too many, or name columns that are unique with KEYCOLS"));
        }
    }
    changes.iter().for_each(|change| counters.count(&change.op));
    Ok(())
}
