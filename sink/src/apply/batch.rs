//! Writes tasks with as few statements as it can. It stops at the first error, and does not say whose it is.

use super::calls;
use super::conflicts::{Contested, Resolved};
use super::rows::write_changes;
use crate::destination::{Entry, Transaction};
use crate::model::Counters;
use crate::plan::{SourceEvent, Task, Work, batches};
use std::collections::BTreeMap;
use strait_mapping::CallMemory;
use strait_runtime::{Result, Service, shell_word};

/// What has been done, by the number of its route.
pub type Tally = BTreeMap<usize, Counters>;

/// What one attempt has written. It counts only once that is kept.
#[derive(Default)]
pub struct Written<'t, 'a> {
    /// Whether the attempt is to resolve no collision.
    pub is_strict: bool,
    pub tally: Tally,
    pub conflicts: Vec<Resolved<'t, 'a>>,
    pub answers: CallMemory,
}

pub async fn write<'t, 'a>(
    target: &mut dyn Transaction,
    tasks: &'t [Task<'a>],
    written: &mut Written<'t, 'a>,
    service: &Service,
) -> Result<()> {
    if target.catalog().is_log() {
        return tasks.iter().try_for_each(|task| append(target, task, written.tally.entry(task.route).or_default()));
    }
    for batch in batches(tasks) {
        if let SourceEvent::Cascade { cascades, link, .. } = batch[0].event {
            let parent_change = |task: &&Task<'a>| {
                if let SourceEvent::Cascade { change, .. } = task.event { Some(change) } else { None }
            };
            let changes: Vec<_> = batch.iter().filter_map(parent_change).collect();
            for (route, more) in target.cascade(cascades, link, &changes).await? {
                *written.tally.entry(route).or_default() += more;
            }
            continue;
        }
        let task = batch[0];
        let counters = written.tally.entry(task.route).or_default();
        if let Work::Call(failure) = &task.work {
            // A resolution discards with no error, so nothing else would take the calls' writes back.
            let earlier = task.binding.resolver.is_some().then(|| written.answers.clone());
            earlier.iter().for_each(|_| target.savepoint());
            let outcome = async {
                let answered = calls::make(target, task, failure.as_deref(), &mut written.answers, service).await?;
                let mut conflicts = Vec::new();
                write_batch(target, &[&answered], written.is_strict, counters, &mut conflicts).await?;
                let as_given =
                    |Resolved { conflict, how, is_discarded, .. }| Resolved { task, conflict, how, is_discarded };
                Result::<Vec<_>>::Ok(conflicts.into_iter().map(as_given).collect())
            }
            .await;
            if let Some(answers) = earlier {
                let is_kept = outcome.as_ref().map(|conflicts| !conflicts.iter().any(|resolved| resolved.is_discarded));
                calls::end_savepoint(target, is_kept).await?;
                if !matches!(is_kept, Ok(true)) {
                    written.answers = answers;
                }
            }
            written.conflicts.extend(outcome?);
        } else {
            write_batch(target, &batch, written.is_strict, counters, &mut written.conflicts).await?;
        }
    }
    Ok(())
}

async fn write_batch<'t, 'a>(
    target: &mut dyn Transaction,
    batch: &[&'t Task<'a>],
    is_strict: bool,
    counters: &mut Counters,
    conflicts: &mut Vec<Resolved<'t, 'a>>,
) -> Result<()> {
    let binding = &batch[0].binding;
    match (&batch[0].work, &binding.resolver) {
        (Work::Skip, _) => counters.skipped += 1,
        (Work::Truncate, _) => {
            target.delete_all(&binding.target.info).await?;
            counters.truncates += 1;
        }
        (_, Some(resolver)) => Contested { target, binding, resolver, counters }.write(batch, conflicts).await?,
        (_, None) => write_changes(target, binding, batch, is_strict, counters).await?,
    }
    Ok(())
}

fn append(log: &mut dyn Transaction, task: &Task<'_>, counters: &mut Counters) -> Result<()> {
    match task.work {
        Work::Truncate => {
            counters.truncates += 1;
            log.append(&task.binding, Entry::Truncate(task.position()), task.transaction)
        }
        Work::Cascade => {
            let fix =
                format!("load the table again: strait load SINK {}", shell_word(task.binding.input.name.pattern()));
            Err(task.binding.unlogged("the rows that this foreign key has changed").remedy(fix))
        }
        _ => task.changes().try_for_each(|change| {
            counters.count(&change.op);
            log.append(&task.binding, Entry::Change(change), task.transaction)
        }),
    }
}
