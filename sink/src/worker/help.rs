//! What every other worker does: it follows the stream with the tables that it is dealt, up to the next DDL.
//!
//! **Invariant:** it writes only to tables that were following when it took them, and passes no DDL's transaction. A
//! crash leaves each at its checkpoint.

use super::Worker;
use crate::apply::Writer;
use crate::checkpoint::{Checkpoint, TableState};
use crate::follow::{Context, Course, Follower, Pause, Role};
use crate::lane::Lane;
use crate::outlook::Outlook;
use crate::recovery::Recovery;
use crate::team::{Team, holdings_of};
use crate::wiring::{Wire, Wiring};
use std::collections::BTreeSet;
use std::sync::atomic::Ordering;
use strait_bus::State;
use strait_runtime::{Findings, Phase, Result};
use strait_schemas::Position;

impl Worker<'_> {
    pub(super) async fn help(
        &self,
        team: &Team<'_>,
        state: &State,
        recovery: &mut Recovery,
        writer: &mut Writer,
    ) -> Result<Pause> {
        let (context, me) = (team.context, team.me());
        let Context { config, store, service, stream, .. } = *context;
        service.mark_as_run();
        // Parked tables are the leader's to try again.
        (recovery.retry_at, recovery.retry_after, recovery.held) = Default::default();
        let takes = team.moves(&holdings_of(&store.read(writer.target.database()).await?)).takes;
        let mut rows = team.take(writer, &takes, false).await?;
        team.give(writer, &mut rows).await?;
        team.settle(&rows, None);
        let own: Vec<_> = rows.iter().filter(|row| row.owner == me && row.tie != 0).collect();
        if own.is_empty() {
            self.stand_by(team, recovery);
            team.interrupt.cancelled().await;
            return Ok(Pause::StartOver);
        }
        self.has_owned.store(true, Ordering::Relaxed);
        // The tables that it has just taken may have come past DDL since `state` was read.
        let state = if takes.is_empty() { state } else { &stream.state().await? };
        let (outlook, only) =
            (Outlook::new(config, state, &rows, None), own.iter().map(|row| row.source_table).collect());
        let mut findings = Findings::default();
        let wires = Wiring { only: Some(&only), ..self.sink.wiring(&outlook) }
            .wire(&mut *writer.target, store, &mut findings)
            .await?
            .wires;
        let holds = |now: &[Checkpoint]| own.iter().all(|row| now.contains(row));
        if !findings.errors.is_empty() && !holds(&store.read(writer.target.database()).await?) {
            return Ok(Pause::StartOver);
        }
        findings.take_result()?;

        // The leader will come for a tie with a table that needs more than following.
        let is_plain = |row: &Checkpoint| {
            let is_its =
                |wire: &Wire| wire.checkpoint.as_ref().is_some_and(|own| own.key() == row.key()) && !wire.needs_load;
            row.state == TableState::Following && wires.iter().any(is_its)
        };
        let waiting: BTreeSet<_> = own.iter().filter(|row| !is_plain(row)).map(|row| row.tie).collect();
        let old: Vec<_> = own.into_iter().filter(|row| !waiting.contains(&row.tie)).cloned().collect();
        let epoch = rows.iter().map(|row| row.epoch).max().unwrap_or(0) + 1;
        let new: Vec<_> = old.iter().map(|row| Checkpoint { epoch, ..row.clone() }).collect();
        if let Some(from) = new.iter().map(Checkpoint::passed).min() {
            store.replace(&mut *writer.target, &old, &new, true).await?;
            let is_claimed = |wire: &Wire| {
                wire.checkpoint.as_ref().is_some_and(|row| row.owner == me && !waiting.contains(&row.tie))
            };
            let lanes =
                wires.into_iter().filter(is_claimed).map(|wire| Lane::new(wire, &new)).collect::<Result<Vec<_>>>()?;
            let next = outlook.ddl_after(from, |row| row.state == TableState::Parked);
            let barrier = next.map(|ddl| Position { seq: 1, ..ddl.position });
            let course = Course { role: Role::Helper, barrier, until: None, interrupt: &team.interrupt };
            self.announce(context, (lanes.len(), outlook.rows.iter().filter(|row| row.is_mapped).count()), recovery);
            let follower = Follower::new(context, recovery, (new[0].clone(), lanes), course, writer);
            if let pause @ Pause::StartOver = follower.run(&outlook.records, state.catalog_version()).await? {
                return Ok(pause);
            }
        }
        // The leader may also find that it needs nothing after all.
        let _ = tokio::time::timeout(std::time::Duration::from_secs(10), team.interrupt.cancelled()).await;
        Ok(Pause::StartOver)
    }

    fn stand_by(&self, team: &Team<'_>, recovery: &mut Recovery) {
        let roll = self.seat().map(|seat| seat.roll()).unwrap_or_default();
        let why = match roll.workers().contains(&team.me()) {
            false if self.sink.stands_by => {
                "another process is running this sink, so it takes over once that has stopped"
            }
            false => "its parameters differ from the leader's, so it takes over once the others have stopped",
            true if team.is_undivided => "one worker keeps all the tables",
            true => "there are no tables for it yet",
        };
        self.service.enter(Phase::Standby, Some(why.into()));
        if recovery.share.replace(0) != Some(0) {
            self.service.info(format_args!("worker {} is standing by: {why}", team.me()));
        }
    }
}
