//! What the leader does: it makes checkpoints and tables, loads, applies DDL, and follows with its own share.
//!
//! **Invariant:** it holds the sink's lock on the target, and owns every table while it applies a DDL's transaction. A
//! table's checkpoint is reset before the table is created, so a crash between the two cannot pass an empty table off
//! as a full one.

use super::Worker;
use crate::apply::Writer;
use crate::checkpoint::{Checkpoint, Holding, TableState};
use crate::claim::{await_lock, claim, take_over};
use crate::follow::{Context, Course, Follower, Pause, Role};
use crate::lane::Lane;
use crate::load::{self, Loader};
use crate::outlook::Outlook;
use crate::recovery::Recovery;
use crate::target::Target;
use crate::team::{Team, holdings_of};
use crate::{ddl, paths};
use std::sync::atomic::Ordering;
use std::time::Duration;
use strait_bus::{SinkRecord, State};
use strait_runtime::{Code, Error, Phase, Result, failpoint};
use strait_schemas::{Csn, Ddl, Position};
use tokio::time::{Instant, sleep};

const KEEP_AFTER_DDL: Duration = Duration::from_secs(5);
/// A worker that does not move may itself be waiting for the leader, as for a load. So its tables are then taken.
const LONGEST_STANDSTILL: Duration = Duration::from_secs(3);
const AT_THE_GATE: Duration = Duration::from_secs(86_400);

impl Worker<'_> {
    /// A process that only loads gives way to one that runs the sink.
    async fn lock(&self, context: &Context<'_>, state: &State, target: &mut dyn Target) -> Result<()> {
        let (lock, is_running) = (context.store.lock_name(), || Err(Error::new(Code::Replaced, "the sink is running")));
        if self.sink.only_loads && state.members_of(self.sink.name()).next().is_some() {
            return is_running();
        }
        match await_lock(target, &lock, 1).await? {
            true => Ok(()),
            false if self.sink.only_loads => is_running(),
            false => take_over(target, &lock).await,
        }
    }

    /// Applies changes and DDL by turns, for as long as `state` says what the tables are.
    pub(super) async fn lead(
        &self,
        team: &Team<'_>,
        state: &State,
        is_start: bool,
        recovery: &mut Recovery,
        writer: &mut Writer,
    ) -> Result<Pause> {
        let (context, after) = (team.context, self.sink.start.after);
        self.lock(context, state, &mut *writer.target).await?;
        self.announcer.start();
        let rows = context.store.read(writer.target.database()).await?;
        // It keeps a predecessor's loads out until the checkpoints are claimed.
        let is_loading = rows.iter().any(|row| row.state == TableState::Loading);
        let mut fence = if is_loading { Some(load::fence(context.config, context.store).await?) } else { None };
        let is_orphaned =
            |holding: &Holding| holding.owner != team.me() && (holding.tie == 0 || !team.is_alive(&holding.owner));
        let rows =
            team.take(writer, &Vec::from_iter(holdings_of(&rows).into_iter().filter(is_orphaned)), is_start).await?;
        // Its predecessor may have come past a change to the tables since `state` was read.
        if rows.iter().any(|row| state.end().is_some_and(|end| row.passed() > end.position))
            && context.stream.state().await?.catalog_version() != state.catalog_version()
        {
            return Ok(Pause::StartOver);
        }
        ddl::prepare_types(&Outlook::new(context.config, state, &rows, after), &mut *writer.target).await?;
        let mut whole_up_to = state.complete().map_or(0, |complete| complete.csn);
        loop {
            team.unsettle();
            let rows = context.store.read(writer.target.database()).await?;
            let outlook = Outlook::new(context.config, state, &rows, after);
            let next = outlook.next_ddl(|row| recovery.holds(row));
            if let Some(ddl) = outlook.begun_ddl().or(next).filter(|_| !outlook.is_new)
                && let Some(pause) = self.gather(team, &outlook, ddl, recovery, writer).await?
            {
                match pause {
                    Pause::Again => continue,
                    pause => return Ok(pause),
                }
            }
            let has_all = rows.iter().all(|row| row.owner == team.me());
            let next = next.filter(|ddl| {
                has_all && ddl.position.csn <= whole_up_to && outlook.stands_at(ddl, |row| recovery.holds(row))
            });
            if let Some(ddl) = outlook.begun_ddl().or(next) {
                ddl::apply(ddl, &outlook, context, writer).await?;
                self.has_owned.store(true, Ordering::Relaxed);
                recovery.keeps_until = Some(Instant::now() + KEEP_AFTER_DDL);
                continue;
            }
            match self.follow(team, outlook, &mut fence, recovery, writer).await? {
                Pause::AtBarrier(csn) => whole_up_to = whole_up_to.max(csn),
                Pause::Again => {}
                pause => return Ok(pause),
            }
        }
    }

    /// Once its own tables have come to a DDL's transaction, waits for the other workers' and takes them. None if there
    /// is nothing to do yet, or any more.
    async fn gather(
        &self,
        team: &Team<'_>,
        outlook: &Outlook<'_>,
        ddl: &Ddl,
        recovery: &mut Recovery,
        writer: &mut Writer,
    ) -> Result<Option<Pause>> {
        let me = team.me();
        let is_there = |row: &Checkpoint| !row.is_mapped || recovery.holds(row) || outlook.has_come_to(row, ddl);
        if outlook.begun_ddl().is_none() && !outlook.stored.iter().filter(|row| row.owner == me).all(is_there) {
            return Ok(None);
        }
        let mut rows = outlook.stored.clone();
        team.settle(&rows, Some(Instant::now() + AT_THE_GATE));
        // One that is parked or has no owner comes no further by itself.
        let is_on_its_way = |row: &Checkpoint| row.owner != me && !is_there(row) && row.state == TableState::Following;
        let mut moved_at = Instant::now();
        while outlook.begun_ddl().is_none() && rows.iter().any(is_on_its_way) && moved_at.elapsed() < LONGEST_STANDSTILL
        {
            self.service.enter(Phase::Running, Some(format!("waiting for the other workers, so as to {ddl}")));
            if team.interrupt.run_until_cancelled(sleep(Duration::from_millis(100))).await.is_none() {
                return writer.release().await.map(|()| Some(Pause::StartOver));
            }
            let earlier = std::mem::replace(&mut rows, team.context.store.read(writer.target.database()).await?);
            let places = |rows: &[Checkpoint]| rows.iter().map(Checkpoint::passed).collect::<Vec<_>>();
            if places(&earlier) != places(&rows) {
                moved_at = Instant::now();
            }
        }
        team.unsettle();
        recovery.keeps_until = Some(Instant::now() + KEEP_AFTER_DDL);
        let others: Vec<_> = holdings_of(&rows).into_iter().filter(|holding| holding.owner != me).collect();
        if others.is_empty() {
            return Ok(None);
        }
        team.take(writer, &others, false).await.map(|_| Some(Pause::Again))
    }

    /// Claims the tables as they are where the sink stands, and applies its share's changes up to the next DDL.
    async fn follow(
        &self,
        team: &Team<'_>,
        outlook: Outlook<'_>,
        fence: &mut Option<Box<dyn Target>>,
        recovery: &mut Recovery,
        writer: &mut Writer,
    ) -> Result<Pause> {
        let (context, sink, state, me) = (team.context, self.sink, outlook.state, team.me());
        let Context { config, store, service, stream, .. } = *context;
        let mut wires = sink.checked_wires(&outlook, &mut *writer.target, store, service).await?;
        if let Some(files) = sink.files.as_ref().filter(|_| outlook.is_new) {
            files.check(state, &wires.wires, &mut *writer.target).await?;
        }
        let mut rows =
            claim(stream, &outlook, &wires.wires, (sink.start.after, sink.files.as_deref()), service).await?;
        let recalled = team.leave_to_others(&outlook.stored, &mut rows);
        if !recalled.is_empty() {
            return team.take(writer, &recalled, false).await.map(|_| Pause::Again);
        }
        let known: std::collections::BTreeSet<_> =
            outlook.rows.iter().filter(|row| row.is_mapped).map(Checkpoint::key).collect();
        let new: Vec<_> = rows.iter().filter(|row| row.is_mapped && !known.contains(&row.key())).collect();
        paths::check_direct(writer.target.database(), context, &new, &wires.wires).await?;
        store.replace(&mut *writer.target, &outlook.stored, &rows, writer.held.is_none()).await?;
        self.has_owned.store(true, Ordering::Relaxed);
        *fence = None;
        let (name, target_address) = (config.name.clone(), config.target.address());
        let earliest = rows.iter().filter(|row| row.is_mapped).map(|row| row.cursor.offset).min().unwrap_or(0);
        if state
            .sink(&name)
            .is_none_or(|record| record.target_address != target_address || record.needs_from > earliest)
        {
            stream.add_sink(&SinkRecord { name, target_address, needs_from: 0 }).await?;
        }
        service.mark_as_run();
        failpoint::reach(failpoint::SINK_CLAIMED);
        if wires.create_missing(&mut *writer.target, service).await? {
            let outlook = Outlook::new(config, state, &rows, sink.start.after);
            wires = sink.checked_wires(&outlook, &mut *writer.target, store, service).await?;
        }
        if writer.held.is_none() && recovery.keeps_until.is_none_or(|until| until <= Instant::now()) {
            team.give(writer, &mut rows).await?;
        }
        team.settle(&rows, recovery.keeps_until.filter(|until| *until > Instant::now()));
        let outlook = Outlook::new(config, state, &rows, sink.start.after);
        let mut lanes = wires.wires.into_iter().map(|wire| Lane::new(wire, &rows)).collect::<Result<Vec<_>>>()?;
        let all = lanes.len();
        lanes.retain(|lane| lane.checkpoint.owner == me);
        // A load shows a table as it is now, so it waits for the DDL that leads there.
        let next = outlook.next_ddl(|row| recovery.holds(row)).map(|ddl| ddl.position);
        let course = Course { role: Role::Alone, barrier: None, until: state.final_csn(), interrupt: &team.interrupt };
        if next.is_none() && lanes.iter().any(|lane| lane.needs_load) {
            writer.release().await?;
            let loader = Loader::new(context, state, &lanes)?;
            if !sink.only_loads && load::leaves_others_free(&lanes, recovery) {
                return loader.load_beside(&outlook, lanes, course, recovery, writer).await;
            }
            if !loader.load(&mut lanes).await? {
                return Ok(Pause::StartOver);
            }
            recovery.interrupted_loads = 0;
        }
        let is_finished = |csn: &Csn| lanes.iter().all(|lane| lane.checkpoint.complete_csn >= *csn);
        if next.is_none() && (sink.only_loads || course.until.as_ref().is_some_and(is_finished)) {
            return writer.release().await.map(|()| Pause::Done);
        }
        // The transactions before the DDL's are committed by themselves, so that its failure does not take them back.
        let is_before = |at: Position| {
            let mut own = lanes.iter().map(|lane| &lane.checkpoint).chain([&outlook.head]);
            lanes.len() < all || own.any(|row| !recovery.holds(row) && row.complete_csn < at.csn - 1)
        };
        let barrier = next.map(|at| if is_before(at) { Position { seq: 1, ..at } } else { at });
        self.announce(context, (lanes.len(), all), recovery);
        let follower =
            Follower::new(context, recovery, (outlook.head.clone(), lanes), Course { barrier, ..course }, writer);
        follower.run(&outlook.records, state.catalog_version()).await
    }
}
