//! What goes on beside a worker's own work: noticing that it should stop, and telling retention how far it has come.

use super::assignment::{Roster, Share};
use crate::apply::Context;
use crate::destination::Destination;
use crate::model::Checkpoint;
use futures_util::future::BoxFuture;
use std::convert::Infallible;
use std::time::Duration;
use strait_bus::{SinkRecord, State};
use strait_runtime::{Result, Shutdown};
use tokio::time::{Instant, sleep_until};

const POLL: Duration = Duration::from_millis(300);

pub struct Watcher<'a> {
    context: Context<'a>,
    roster: &'a dyn Roster,
    /// For asking the target who owns what, while the worker's own connection is busy.
    side: Option<Box<dyn Destination>>,
    polled_at: Instant,
    /// It outlasts each watch, since beginning to read the state's records is slow.
    request: Option<BoxFuture<'a, Result<()>>>,
}

impl<'a> Watcher<'a> {
    pub fn new(context: Context<'a>, roster: &'a dyn Roster) -> Self {
        Self { context, roster, side: None, polled_at: Instant::now(), request: None }
    }

    /// Runs `work`, and cancels `interrupt` when tables or the lead are to move, or the leader has a request.
    pub async fn watching<T>(
        &mut self,
        share: &Share,
        state: &State,
        interrupt: &Shutdown,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let watching = async {
            self.await_news(share, state).await?;
            interrupt.cancel();
            std::future::pending().await
        };
        tokio::select! {
            biased;
            outcome = work => outcome,
            failure = watching => failure,
        }
    }

    async fn await_news(&mut self, share: &Share, state: &State) -> Result<()> {
        let Context { input, config, service, .. } = self.context;
        loop {
            if share.leads {
                let request = self.request.get_or_insert_with(|| input.await_request(&config.name, state.next_offset));
                if let Ok(asked) = tokio::time::timeout_at(self.polled_at + POLL, request).await {
                    self.request = None;
                    return asked;
                }
            }
            sleep_until(self.polled_at + POLL).await;
            self.polled_at = Instant::now();
            let found = self.is_outdated(share).await;
            let warning =
                found.as_ref().err().map(|error| format!("tables cannot move between workers: {}", error.message));
            service.set_warnings_on("assignment", warning.into_iter().collect());
            if found == Ok(true) {
                return Ok(());
            }
        }
    }

    async fn is_outdated(&mut self, share: &Share) -> Result<bool> {
        let Context { worker, connector, .. } = self.context;
        let members = self.roster.members();
        if members.is_led_by(worker) != share.leads {
            return Ok(true);
        }
        let side = self.side.take();
        if share.is_settled(&members) {
            return Ok(false);
        }
        let mut side = match side {
            Some(side) => side,
            None => connector.connect().await?,
        };
        let ownerships = side.ownerships().await?;
        self.side = Some(side);
        Ok(share.is_outdated(worker, &self.roster.members(), &ownerships, Instant::now()))
    }
}

/// Tells retention from time to time what the sink still needs. `noted_at` is when that was last done.
pub async fn keep_noting(context: Context<'_>, noted_at: &mut Instant) -> Infallible {
    let Context { config, connector, input, .. } = context;
    let mut noted = None;
    loop {
        sleep_until(*noted_at + SinkRecord::INTERVAL).await;
        *noted_at = Instant::now();
        let noting = async {
            let rows = connector.connect().await?.checkpoints().await?;
            let needs = |row: &Checkpoint| {
                row.load.part.iter().map(|part| part.cursor.offset).fold(row.cursor.offset, i64::min)
            };
            let earliest = rows.iter().filter(|row| row.is_mapped).map(needs).min();
            if let Some(needs_from) = earliest.filter(|_| earliest != noted) {
                input
                    .note_sink(&SinkRecord {
                        name: config.name.clone(),
                        target_address: config.target.address(),
                        needs_from,
                    })
                    .await?;
            }
            Result::<_>::Ok(earliest)
        };
        // Until noting works, the stream only keeps more.
        noted = noting.await.unwrap_or(noted);
    }
}
