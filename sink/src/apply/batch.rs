//! Writes tasks with as few statements as it can. It stops at the first error, and does not say whose it is.

use super::conflicts::{Contested, Resolved};
use super::rows::write_changes;
use crate::destination::{Entry, Transaction};
use crate::model::Counters;
use crate::plan::{SourceEvent, Task, Work, batches};
use std::collections::BTreeMap;
use strait_runtime::{Result, shell_word};

/// What has been done, by the number of its route.
pub type Tally = BTreeMap<usize, Counters>;

/// What one attempt has written. It counts only once that is kept.
#[derive(Default)]
pub struct Written<'t, 'a> {
    /// Whether the attempt is to resolve no collision.
    pub is_strict: bool,
    pub tally: Tally,
    pub conflicts: Vec<Resolved<'t, 'a>>,
}

pub async fn write<'t, 'a>(
    target: &mut dyn Transaction,
    tasks: &'t [Task<'a>],
    written: &mut Written<'t, 'a>,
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
        let binding = &batch[0].binding;
        let counters = written.tally.entry(batch[0].route).or_default();
        match (&batch[0].work, &binding.resolver) {
            (Work::Truncate, _) => {
                target.delete_all(&binding.target.info).await?;
                counters.truncates += 1;
            }
            (_, Some(resolver)) => {
                Contested { target, binding, resolver, counters }.write(&batch, &mut written.conflicts).await?
            }
            (_, None) => write_changes(target, binding, &batch, written.is_strict, counters).await?,
        }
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
