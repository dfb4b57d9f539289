//! Taking tables, and letting them go.

use super::{LONGEST_BLOCK, Runner, Worker};
use crate::apply::{Connection, Session};
use crate::coordinator::memory::Memory;
use crate::destination::{Lock, Opening};
use crate::load;
use crate::model::{HandOver, NOBODY, Ownership, Swap};
use std::collections::BTreeSet;
use std::convert::Infallible;
use strait_runtime::{Result, failpoint};
use tokio::time::sleep;

impl Runner<'_> {
    /// What the last owners discarded and did not commit is cut off, since those changes come again.
    pub(super) async fn acquire(
        &mut self,
        connection: Connection,
        from: Vec<Ownership>,
        fences_loads: bool,
        memory: &mut Memory,
    ) -> Result<Session> {
        let Worker { context, settings, .. } = self.worker;
        let purges = !std::mem::replace(&mut memory.has_started, true) && settings.leads;
        let hand_over = HandOver { from, to: context.worker.into() };
        let owners: BTreeSet<_> = hand_over.by_owner().into_keys().chain([context.worker]).collect();
        if hand_over.from.is_empty() {
            let session = connection.release().await?;
            session.settings.discards.recover(&self.checkpoints, &owners, purges, context.service)?;
            return Ok(session);
        }
        let _fence = if fences_loads { Some(load::fence(context.connector).await?) } else { None };
        let session = self.prepare(connection).await?.release().await?;
        let mut writer = tokio::select! {
            biased;
            writer = session.begin(Opening::HandOver(&hand_over)) => writer?,
            failure = end_connections(self.worker, &owners) => match failure? {},
        };
        self.checkpoints = writer.transaction.catalog().checkpoints().await?.into_iter().collect();
        writer.settings.discards.recover(&self.checkpoints, &owners, purges, context.service)?;
        let session = writer.commit(&Swap::default()).await?;
        if owners.len() > 1 {
            failpoint::reach(failpoint::SINK_TABLES_TAKEN);
        }
        Ok(session)
    }

    pub(super) async fn release(&mut self, connection: Connection, from: Vec<Ownership>) -> Result<Session> {
        let hand_over = HandOver { from, to: NOBODY.into() };
        let writer = connection.release().await?.begin(Opening::HandOver(&hand_over)).await?;
        let session = writer.commit(&Swap::default()).await?;
        self.checkpoints.hand_over(&hand_over);
        failpoint::reach(failpoint::SINK_TABLES_GIVEN);
        Ok(session)
    }
}

/// Ends the connections of those `owners` that are gone, again and again. A frozen worker would hold its transaction's
/// locks for ever, and no idle timeout ends it.
async fn end_connections(Worker { context, roster, .. }: Worker<'_>, owners: &BTreeSet<&str>) -> Result<Infallible> {
    loop {
        sleep(LONGEST_BLOCK).await;
        let alive = roster.members().alive;
        for owner in owners.iter().filter(|owner| **owner != context.worker && !alive.contains(**owner)) {
            context.connector.connect().await?.end_lock_holder(Lock::Worker(owner)).await?;
        }
    }
}
