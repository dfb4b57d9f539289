//! Runs a MAP's SQLEXECs for one change.
//!
//! **Invariant:** they run in the target's transaction, under the savepoint of the change's own write, and the answers that
//! are kept go back with that savepoint. So what they write commits with the change, once, however often it is tried.

use crate::destination::{Checks, Transaction};
use crate::plan::{Task, mapped_rows};
use strait_mapping::CallMemory;
use strait_runtime::{Error, Result, Service};

/// Ends the latest savepoint by the `outcome` of what was written under it, which says whether that is to be kept. An error to
/// retry on ends the whole transaction, so there the savepoint is left alone.
pub async fn end_savepoint(target: &mut dyn Transaction, outcome: Result<bool, &Error>) -> Result<()> {
    match outcome {
        Ok(true) => target.release_savepoint(Checks::default()).await,
        Err(error) if error.is_retryable() => Ok(()),
        Ok(false) | Err(_) => target.roll_back_to_savepoint().await,
    }
}

/// Gives the task with its rows.
pub async fn make<'a>(
    target: &mut dyn Transaction,
    task: &Task<'a>,
    failure: Option<&Error>,
    memory: &mut CallMemory,
    service: &Service,
) -> Result<Task<'a>> {
    let binding = &task.binding;
    let change = task.source_change().ok_or_else(|| Error::internal("a SQLEXEC has no change"))?;
    let mut calling = binding.mapper.calling(change, task.transaction, failure);
    while let Some(call) = calling.next(memory)? {
        if call.may_fail() {
            target.savepoint();
        }
        let outcome = target.call(call.routine(), &call.arguments).await;
        if call.may_fail() {
            end_savepoint(target, outcome.as_ref().map(|_| true)).await?;
        }
        calling.answer(&call, outcome, memory, service)?;
    }
    Ok(Task { work: mapped_rows(binding, |emit| calling.apply(emit))?, binding: binding.clone(), ..*task })
}
