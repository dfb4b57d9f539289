//! The actions that last: following the stream, loading, and waiting.

use super::Runner;
use crate::apply::{Connection, Context, Diversions, Goal, Limits, Tables};
use crate::coordinator::action::{Event, Following, Reason, Waiting};
use crate::coordinator::memory::Memory;
use crate::coordinator::watcher::Watcher;
use crate::load::Loader;
use crate::model::{Checkpoints, Groups, RouteKey, Selection, TableState};
use std::sync::atomic::AtomicI64;
use strait_runtime::{Phase, Result, Shutdown};
use tokio::time::{Instant, sleep_until};

impl Runner<'_> {
    pub(super) async fn load(&mut self) -> Result<Event> {
        let loader = Loader::new(self.worker.context, &self.state, &self.checkpoints)?;
        // The leader also has routes for the tables of others.
        let is_own =
            |key: &RouteKey| self.checkpoints.get(key).is_some_and(|row| row.owner == self.worker.context.worker);
        let mut routes: Vec<_> = self.routes.iter_mut().filter(|route| is_own(&route.key)).collect();
        Ok(if loader.load(&mut routes, &mut self.checkpoints).await? { Event::Done } else { Event::LoadCutShort })
    }

    pub(super) async fn follow(
        &mut self,
        connection: Connection,
        following: Following,
        watcher: &mut Watcher<'_>,
        memory: &mut Memory,
    ) -> Result<(Connection, Event)> {
        let Following { selection, barrier, until, deadline, loads_beside, share } = following;
        let context = self.worker.context;
        let goes_on = memory.has_announced && connection.held_for().is_some();
        if !loads_beside && !goes_on {
            self.announce(memory);
        }
        let Self { state, checkpoints, routes, pipeline, .. } = self;
        let state = &*state;
        let (routes, records) = routes.split();
        let mut followed = Vec::new();
        let mut loading = Vec::new();
        for route in routes {
            let Some(row) = checkpoints.get(&route.key).filter(|row| row.owner == context.worker) else { continue };
            let is_retried = share.leads && row.state == TableState::Parked && !memory.parking.waits(row);
            if selection.contains(row) || is_retried {
                followed.push(route);
            } else if loads_beside && row.state == TableState::Loading {
                loading.push(route);
            }
        }
        let mut loading_rows: Checkpoints =
            loading.iter().filter_map(|route| checkpoints.get(&route.key).cloned()).collect();
        let ahead = AtomicI64::new(checkpoints.head().map_or(0, |head| head.complete_csn));
        let interrupt = Shutdown::new();
        let diversions = memory.diversions.clone();
        let load = async {
            let selection =
                Selection { owner: context.worker.into(), states: &[TableState::Loading], groups: Groups::ALL };
            let loader = Loader::new(context, state, &loading_rows)?;
            let tables = Tables { state, records, checkpoints: &mut loading_rows, routes: loading, selection };
            loader.load_and_catch_up(tables, &ahead, Diversions { skip_up_to: None, ..diversions }).await?;
            interrupt.cancel();
            std::future::pending().await
        };
        let limits = Limits {
            barrier,
            goal: until.map_or(Goal::None, Goal::Csn),
            deadline,
            interrupt: &interrupt,
            progress: Some(&ahead),
            shows_completeness: memory.parking.waiting.is_empty(),
        };
        let tables = Tables { state, records, checkpoints, routes: followed, selection };
        let work = async {
            tokio::select! {
                biased;
                stopped = pipeline.run(connection, tables, limits, &mut memory.diversions) => stopped,
                failure = load, if loads_beside => failure,
            }
        };
        let (connection, stop) = watcher.watching(&share, state, &interrupt, work).await?;
        Ok((connection, if loads_beside { Event::StoppedBesideLoad(stop) } else { Event::Stopped(stop) }))
    }

    pub(super) async fn wait(
        &mut self,
        Waiting { reason, until, share }: Waiting,
        watcher: &mut Watcher<'_>,
        memory: &mut Memory,
    ) -> Result<()> {
        let Context { service, worker, .. } = self.worker.context;
        match reason {
            Reason::Standby(why) => {
                service.enter(Phase::Standby, Some(why.into()));
                if memory.announced_share.replace(0) != Some(0) {
                    service.info(format_args!("worker {worker} is standing by: {why}"));
                }
            }
            Reason::Blocked => self.announce(memory),
            Reason::Gathering(ddl) => {
                service.enter(Phase::Running, Some(format!("waiting for the other workers, so as to {ddl}")))
            }
            Reason::Retrying(error) => service.enter(Phase::Retrying, Some(error)),
        }
        let interrupt = Shutdown::new();
        let waiting = async {
            tokio::select! {
                biased;
                () = interrupt.cancelled() => Ok(()),
                () = sleep_until(until.unwrap_or_else(Instant::now)), if until.is_some() => Ok(()),
            }
        };
        match share {
            Some(share) => watcher.watching(&share, &self.state, &interrupt, waiting).await,
            None => waiting.await,
        }
    }

    /// Says in the log and the status what the worker is about to follow.
    fn announce(&self, memory: &mut Memory) {
        let Context { service, config, worker, .. } = self.worker.context;
        service.enter(Phase::Running, None);
        if !std::mem::replace(&mut memory.has_announced, true) {
            service.info(format_args!("applying stream {} to {}", config.stream, config.target));
        }
        let mapped = || self.checkpoints.tables().filter(|row| row.is_mapped);
        let all = mapped().count();
        let own = mapped().filter(|row| row.owner == worker).count();
        let share = (own < all).then_some(own);
        if std::mem::replace(&mut memory.announced_share, share) != share {
            service.info(format_args!("worker {worker} has {own} of {all} tables"));
        }
    }
}
