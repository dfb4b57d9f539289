//! How a connection gets one of its sink's locks.

use crate::destination::{Destination, Lock};
use std::time::Duration;
use strait_runtime::{Code, Error, Result};
use tokio::time::{Instant, sleep};

const POLL: Duration = Duration::from_millis(100);

/// Returns whether the lock came free within `patience`.
pub async fn await_lock(destination: &mut dyn Destination, lock: Lock<'_>, patience: Duration) -> Result<bool> {
    let deadline = Instant::now() + patience;
    while !destination.try_lock(lock).await? {
        if Instant::now() >= deadline {
            return Ok(false);
        }
        sleep(POLL).await;
    }
    Ok(true)
}

/// Takes the lock, and ends its holder's connection if that has not let go within `patience`. A frozen holder would keep
/// its transaction's locks for ever, and no idle timeout ends it.
pub async fn seize(destination: &mut dyn Destination, lock: Lock<'_>, patience: Duration) -> Result<()> {
    if await_lock(destination, lock, patience).await? {
        return Ok(());
    }
    for _ in 0..100 {
        destination.end_lock_holder(lock).await?;
        if await_lock(destination, lock, 3 * POLL).await? {
            return Ok(());
        }
    }
    Err(Error::new(Code::Unavailable, "the target is still rolling back the previous process's transaction"))
}
