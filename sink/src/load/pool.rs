//! The connections that loads write with.
//!
//! Each holds a lock of its own, by which a successor finds and ends it, as it does the sink's main connection.

use crate::apply::locks::{await_lock, seize};
use crate::apply::{Context, Session};
use crate::destination::{Connector, Destination, Lock};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use strait_bus::State;
use strait_params::LoadOptions;
use strait_runtime::{Code, Error, Result};
use tokio::sync::{Semaphore, SemaphorePermit};

/// Ends every connection of an earlier load. No other can begin while the connection that is returned lasts.
pub async fn fence(connector: &dyn Connector) -> Result<Box<dyn Destination>> {
    let mut destination = connector.connect().await?;
    for number in 0..LoadOptions::MOST_PARALLELISM {
        seize(&mut *destination, Lock::Load(number), Duration::ZERO).await?;
    }
    Ok(destination)
}

/// It connects only when all its connections are busy.
pub struct Pool<'a> {
    context: Context<'a>,
    state: &'a State,
    room: Semaphore,
    idle: Mutex<Vec<Session>>,
    opened: AtomicUsize,
}

/// The place in the pool of a session that is in use.
pub struct Slot<'a> {
    pool: &'a Pool<'a>,
    _room: SemaphorePermit<'a>,
}

impl Slot<'_> {
    pub fn put_back(self, session: Session) {
        self.pool.idle().push(session);
    }
}

impl<'a> Pool<'a> {
    pub fn new(context: Context<'a>, state: &'a State, size: usize) -> Self {
        Self { context, state, room: Semaphore::new(size), idle: Mutex::default(), opened: AtomicUsize::new(0) }
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Session>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Callers are served in the order in which they come.
    pub async fn take(&self) -> Result<(Session, Slot<'_>)> {
        let slot = Slot { pool: self, _room: self.room.acquire().await.map_err(Error::internal)? };
        if let Some(session) = self.idle().pop() {
            return Ok((session, slot));
        }
        let lock = Lock::Load(self.opened.fetch_add(1, Ordering::Relaxed));
        let mut destination = self.context.connector.connect().await?;
        if !await_lock(&mut *destination, lock, Duration::from_secs(5)).await? {
            return Err(Error::new(Code::Unavailable, "another process is loading this sink's tables"));
        }
        destination.prepare(self.context.secret).await?;
        Ok((Session::new(destination, &self.context, self.state), slot))
    }
}
