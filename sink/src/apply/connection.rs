//! A worker's connection between two pieces of work.
//!
//! **Invariant:** where DDL is transactional, a source transaction with DDL is one transaction on the target. It stays
//! open while the worker applies rows and DDL by turns, and a crash takes all of it back.

use super::writer::{Session, Writer};
use crate::destination::{Catalog, Opening};
use crate::model::Swap;
use strait_bus::State;
use strait_runtime::Result;
use strait_schemas::Csn;

pub enum Connection {
    Idle(Session),
    /// The target's transaction is kept open until the source's at `csn` has ended.
    Held {
        writer: Box<Writer>,
        csn: Csn,
    },
}

impl Connection {
    /// Commits the writer's transaction, unless it is to be held for a source transaction. `amendments` are to the
    /// checkpoints that it has swapped.
    pub async fn after(mut writer: Writer, amendments: &Swap, held_for: Option<Csn>) -> Result<Self> {
        let Some(csn) = held_for else { return writer.commit(amendments).await.map(Self::Idle) };
        writer.transaction.swap(amendments).await?;
        writer.tally.clear();
        Ok(Self::Held { writer: writer.into(), csn })
    }

    pub fn held_for(&self) -> Option<Csn> {
        if let Self::Held { csn, .. } = self { Some(*csn) } else { None }
    }

    pub fn catalog(&mut self) -> &mut dyn Catalog {
        match self {
            Self::Idle(session) => &mut *session.destination,
            Self::Held { writer, .. } => writer.transaction.catalog(),
        }
    }

    /// Has later writes name the stream's source as this state does.
    pub fn take_source_from(&mut self, state: &State) {
        match self {
            Self::Idle(session) => session.settings.take_source_from(state),
            Self::Held { writer, .. } => writer.settings.take_source_from(state),
        }
    }

    /// Opens a transaction with a compare-and-set, or goes on with the one that is held.
    pub async fn begin(self, swap: &Swap) -> Result<Writer> {
        match self {
            Self::Idle(session) => session.begin(Opening::Swap(swap)).await,
            Self::Held { mut writer, .. } => writer.transaction.swap(swap).await.map(|()| *writer),
        }
    }

    /// Makes a compare-and-set by itself. It commits with the transaction that is held for `held_for`, or else at once.
    pub async fn record(self, swap: &Swap, held_for: Option<Csn>) -> Result<Self> {
        Self::after(self.begin(swap).await?, &Swap::default(), held_for).await
    }

    /// Commits the transaction that is held, if one is. The source's must have been applied whole.
    pub async fn release(self) -> Result<Session> {
        match self {
            Self::Idle(session) => Ok(session),
            Self::Held { writer, .. } => writer.commit(&Swap::default()).await,
        }
    }
}
