//! One span of the stream as one target transaction: which checkpoints it moves, and when.
//!
//! **Invariant:** a table's checkpoint is swapped before any row is written to that table, in the same transaction. So a
//! worker that has been replaced writes nothing, and a crash leaves neither the rows nor the checkpoint.

use super::connection::Connection;
use super::writer::Writer;
use crate::model::{Advance, Checkpoint, Checkpoints, Counters, Swap};
use crate::routing::Route;
use std::collections::BTreeMap;
use strait_bus::Span;
use strait_runtime::trace::BatchSpan;
use strait_runtime::{Error, Result, failpoint};
use strait_schemas::Csn;

pub struct SpanTransaction {
    pub writer: Writer,
    /// The source transaction with DDL, for whose end the commit waits.
    pub held_for: Option<Csn>,
    /// By route, each checkpoint that has been swapped, as it was before.
    pub swapped: BTreeMap<usize, Checkpoint>,
    /// The head checkpoint as it was, if this transaction has moved it.
    pub head: Option<Checkpoint>,
    /// Whether the checkpoints of the untouched tables have moved to the span's end too.
    pub has_advanced_all: bool,
    pub trace: Option<BatchSpan>,
}

/// The checkpoint of a table that has had a whole span.
pub fn after_span(old: &Checkpoint, span: &Span) -> Checkpoint {
    let mut new = old.clone();
    if old.is_before(span.end) {
        new.advance(span.end, &span.complete);
    }
    new.table_offset =
        span.next_offsets.get(&old.source_table).map_or(old.table_offset, |next| old.table_offset.max(*next));
    new
}

/// Gives the swap that sets these routes' checkpoints, and does it to `checkpoints`. `swapped` keeps the old ones.
fn swap_for(
    checkpoints: &mut Checkpoints,
    swapped: &mut BTreeMap<usize, Checkpoint>,
    wanted: BTreeMap<usize, Checkpoint>,
    advance: Option<Advance>,
) -> Result<Swap> {
    let mut swap = Swap { edits: Vec::new(), advance };
    for (route, new) in wanted {
        let old = checkpoints.of(&new.key())?;
        swapped.entry(route).or_insert_with(|| old.clone());
        swap.update(old, new);
    }
    checkpoints.apply(&mut swap);
    Ok(swap)
}

impl SpanTransaction {
    /// Opens the transaction with the checkpoints that are `wanted` for some routes, and an advance for the others.
    pub async fn begin(
        connection: Connection,
        checkpoints: &mut Checkpoints,
        wanted: BTreeMap<usize, Checkpoint>,
        advance: Option<Advance>,
    ) -> Result<Self> {
        let held_for = connection.held_for();
        let has_advanced_all = advance.is_some();
        let head = checkpoints.head().filter(|head| advance.iter().any(|all| all.selection.contains(head))).cloned();
        let mut swapped = BTreeMap::new();
        let writer = connection.begin(&swap_for(checkpoints, &mut swapped, wanted, advance)?).await?;
        Ok(Self { writer, held_for, swapped, head, has_advanced_all, trace: None })
    }

    /// A further compare-and-set.
    pub async fn swap(
        &mut self,
        checkpoints: &mut Checkpoints,
        wanted: BTreeMap<usize, Checkpoint>,
        advance: Option<Advance>,
    ) -> Result<()> {
        let swap = swap_for(checkpoints, &mut self.swapped, wanted, advance)?;
        self.writer.transaction.swap(&swap).await
    }

    /// Adds the writer's counts to the checkpoints, and commits unless the transaction is held. Gives those counts.
    pub async fn end(
        self,
        checkpoints: &mut Checkpoints,
        routes: &[&mut Route],
        csn: Csn,
    ) -> Result<(Connection, Counters)> {
        let mut total = Counters::default();
        let mut amendments = Swap::default();
        for (route, more) in &self.writer.tally {
            if !self.swapped.contains_key(route) {
                return Err(Error::internal("a table was changed without its checkpoint"));
            }
            let old = checkpoints.of(&routes[*route].key)?;
            let mut new = old.clone();
            new.count(*more);
            amendments.update(old, new);
            total += *more;
        }
        checkpoints.apply(&mut amendments);
        let reach = |point| (total != Counters::default()).then(|| failpoint::reach(point));
        reach(failpoint::SINK_BEFORE_COMMIT);
        let connection = Connection::after(self.writer, &amendments, self.held_for).await?;
        reach(failpoint::SINK_AFTER_COMMIT);
        self.trace.into_iter().for_each(|trace| trace.commit(csn));
        Ok((connection, total))
    }
}
