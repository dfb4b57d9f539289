//! Applies the stream, one target transaction for each span.
//!
//! **Invariant:** the target commits only at the end of a source transaction, and with it the checkpoint of every
//! table that the span touches. A crash before that leaves nothing of the span. Usually that end is the span's. When a
//! transaction fails, those before it are committed, so that it is the first one pending.
//!
//! A table that a span does not touch is brought along only twice a second, so that a change costs the same
//! among a thousand tables as among ten. Its checkpoint is then merely early: a restart reads from the earliest,
//! and each table passes over what it already holds.

use crate::apply::{Halt, Origin, Task, Work, Writer, with_remedies};
use crate::cascade::Links;
use crate::checkpoint::{Checkpoint, Checkpoints, Counters, TableState, compare_and_set};
use crate::lane::Lane;
use crate::offsets::name_lost_tables;
use crate::paths::Paths;
use crate::recovery::{Recovery, pause, skipped_by_hand};
use foldhash::HashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;
use strait_bus::{Cursor, Delivery, Item, Piece, ReadRequest, Reader, Span, Stream, TableRecord};
use strait_mapping::Surroundings;
use strait_params::{Action, Rule, SinkConfig, Toggle};
use strait_runtime::trace::BatchSpan;
use strait_runtime::{Code, Error, Phase, Reporter, Result, Service, Shutdown, failpoint};
use strait_schemas::{Change, Csn, DdlKind, Position, TableId, Transaction};
use tokio::time::{Instant, sleep, sleep_until};

const BRING_ALONG_INTERVAL: Duration = Duration::from_millis(500);
/// How long the other tables get to show that they have nothing to apply.
const QUIET_STREAM: Duration = Duration::from_secs(5);
/// Loaded tables join the others once what they lack takes no longer than this to apply.
const SHORT_LAP: Duration = Duration::from_secs(1);
/// Trying a parked table holds up the others for a moment, so the first try waits as long as this many would.
const PARKED_HEAD_START: u64 = 2;

/// What an attempt has settled before it applies anything.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub stream: &'a Stream,
    pub config: &'a SinkConfig,
    pub surroundings: &'a Surroundings,
    pub store: &'a Checkpoints,
    pub service: &'a Service,
}

/// Why following has ended.
pub enum Pause {
    /// The stream's tables have changed, or something is to be tried again.
    StartOver,
    /// Every change before the barrier is applied, and the stream is known to be whole up to this CSN.
    AtBarrier(Csn),
    /// The checkpoints are to be read again.
    Again,
    /// There is no more for this process to do.
    Done,
}

/// During a load two followers share the tables. The CSN is where the one ahead has come to.
#[derive(Clone, Copy)]
pub enum Role<'a> {
    Alone,
    /// It is not the leader, so its head row only says who it is.
    Helper,
    /// It has all the tables that are not loading, and the head.
    Ahead(&'a AtomicI64),
    /// It has the loaded tables, and ends once they are close to the others.
    Behind(&'a AtomicI64),
}

/// How far to follow.
#[derive(Clone, Copy)]
pub struct Course<'a> {
    pub role: Role<'a>,
    /// Where DDL, or its transaction, begins. No checkpoint passes it.
    pub barrier: Option<Position>,
    /// The last CSN of a stream that has one.
    pub until: Option<Csn>,
    /// Has it start over, once no transaction is open.
    pub interrupt: &'a Shutdown,
}

pub struct Follower<'a> {
    context: &'a Context<'a>,
    head: Checkpoint,
    course: Course<'a>,
    recovery: &'a mut Recovery,
    lanes: Vec<Lane>,
    lanes_of: HashMap<TableId, Vec<usize>>,
    writer: &'a mut Writer,
    /// What the open transaction has written to the checkpoints of the tables that it touches.
    written: BTreeMap<usize, Checkpoint>,
    /// Whether the open transaction brings all tables along. None with no open transaction.
    brings_all: Option<bool>,
    brought_along: Option<Instant>,
    /// The CSN at which loaded and parked tables are level with the rest, while some are not.
    level_at: Option<Csn>,
    reporter: Reporter,
    /// Of the open transaction.
    trace: Option<BatchSpan>,
    paths: Paths,
}

/// Decoding each change's transaction takes time, which a plain copy is spared.
fn needs_transactions(rule: &Rule) -> bool {
    let may_discard = rule.errors.actions().next().is_some() || rule.has(Toggle::HandleCollisions);
    may_discard || rule.reads_values()
}

impl<'a> Follower<'a> {
    pub fn new(
        context: &'a Context<'a>,
        recovery: &'a mut Recovery,
        (head, mut lanes): (Checkpoint, Vec<Lane>),
        course: Course<'a>,
        writer: &'a mut Writer,
    ) -> Self {
        lanes.retain(|lane| !recovery.holds(&lane.checkpoint));
        let mut lanes_of = HashMap::<_, Vec<_>>::default();
        lanes.iter().enumerate().for_each(|(at, lane)| lanes_of.entry(lane.record.def.id).or_default().push(at));
        let furthest = lanes.iter().map(|lane| lane.checkpoint.complete_csn).max().unwrap_or(0);
        let level_at = lanes.iter().filter(|lane| !lane.needs_load).map(|lane| &lane.checkpoint).filter_map(|row| {
            match row.state {
                TableState::Loading => row.loaded_csn.map(|csn| csn.max(furthest)),
                TableState::Parked => Some(furthest.max(row.complete_csn + 1)),
                TableState::Following | TableState::Altering => None,
            }
        });
        let (level_at, reporter) =
            (level_at.max().filter(|_| !matches!(course.role, Role::Behind(_))), Reporter::new(context.config.report));
        writer.diverted = recovery.diverted.clone();
        let (written, brings_all, brought_along) = (BTreeMap::new(), None, None);
        Self {
            context,
            head,
            course,
            recovery,
            lanes,
            lanes_of,
            writer,
            written,
            brings_all,
            brought_along,
            level_at,
            reporter,
            trace: None,
            paths: Paths::default(),
        }
    }

    pub async fn run(mut self, records: &[TableRecord], catalog_version: i64) -> Result<Pause> {
        let (stream, mut wait) = (self.context.stream, self.recovery.retry_after.take());
        let quiet = if self.lanes.is_empty() { Duration::ZERO } else { QUIET_STREAM };
        self.recovery.retry_at = wait.map(|wait| Instant::now() + wait + quiet).or(self.recovery.retry_at);
        if let Some(retry_at) = self.recovery.retry_at.filter(|_| self.lanes.is_empty() && self.writer.held.is_none()) {
            self.course.interrupt.run_until_cancelled(sleep_until(retry_at)).await;
            return Ok(Pause::StartOver);
        }
        let links = Links::new(&mut self.lanes, records, &mut *self.writer.target, self.context.surroundings)?;
        let head = self.has_head().then_some(self.head.cursor);
        let cursors = || self.lanes.iter().map(|lane| lane.checkpoint.cursor).chain(head);
        let start = Cursor {
            offset: cursors().map(|cursor| cursor.offset).min().unwrap_or_default(),
            position: cursors().map(|cursor| cursor.position).min().unwrap_or_default(),
        };
        self.writer.discards.cursor = start;
        // A table that waits for its load needs no rows, and a child needs its parent's.
        let wanted =
            self.lanes.iter().filter(|lane| !lane.needs_load).map(|lane| (lane.record.def.id, &lane.checkpoint));
        let parents = links
            .of_parent
            .iter()
            .flat_map(|(table, first)| first.iter().map(|at| (*table, &self.lanes[links.all[*at].lane].checkpoint)));
        let mut tables = HashMap::default();
        for (table, after) in wanted.chain(parents).map(|(table, row)| (table, row.applied_up_to())) {
            tables.entry(table).and_modify(|earliest: &mut Position| *earliest = after.min(*earliest)).or_insert(after);
        }
        let group = (!self.is_behind()).then(|| stream.bus().names().sink_group(self.context.service.group()));
        let skips = self.recovery.skip_up_to.is_some() || !self.writer.diverted.is_empty();
        let transactions = skips || self.context.config.maps.iter().any(needs_transactions);
        let mut reader = Reader::start(stream, ReadRequest { start, tables, catalog_version, group, transactions })?;
        let shown = |lane: &Lane| (lane.record.topic.clone(), lane.checkpoint.table_offset);
        reader.show_applied(self.lanes.iter().map(shown));
        let mut lap = None;
        loop {
            let is_idle = self.brings_all.is_none() && self.writer.held.is_none();
            // Starting over would cut a load short, so parked tables wait for that.
            let retry_at = self.recovery.retry_at.filter(|_| is_idle && matches!(self.course.role, Role::Alone));
            let delivery = tokio::select! {
                biased;
                () = self.course.interrupt.cancelled(), if is_idle => return Ok(Pause::StartOver),
                () = sleep_until(retry_at.unwrap_or_else(Instant::now)), if retry_at.is_some() => return Ok(Pause::StartOver),
                delivery = reader.next() => delivery,
            };
            let delivery = match delivery {
                Err(error) if error.code == Code::StreamGap => {
                    return Err(name_lost_tables(error, &self.lanes, self.context).await);
                }
                delivery => delivery?,
            };
            let Delivery::Piece(mut piece) = delivery else { return Ok(Pause::StartOver) };
            let barrier = self.course.barrier.filter(|barrier| {
                self.crosses_barrier(&piece.span)
                    && (piece.ends_span || piece.items.last().is_some_and(|item| item.position() >= *barrier))
            });
            if let Some(barrier) = barrier {
                piece.items.retain(|item| item.position() < barrier);
                piece.ends_span = true;
            }
            if let Some(halt) = self.apply(&piece, &links).await? {
                // It comes again once the tables are together, which is where its rule is carried out.
                if self.is_behind() {
                    return Ok(Pause::StartOver);
                }
                return self.halt(halt, &piece.span).await.map(|()| Pause::StartOver);
            }
            if let Some(barrier) = barrier {
                return self.stop_at(barrier, &piece.span).await.map(|()| Pause::AtBarrier(piece.span.complete.csn));
            }
            if piece.ends_span {
                let touched = self.commit(&piece.span).await?;
                self.recovery.retry_at = wait.take().map(|wait| Instant::now() + wait).or(self.recovery.retry_at);
                self.writer.discards.cursor = piece.span.end;
                let commits = self.has_head().then(|| (stream.commits_topic(), piece.span.next_commit_offset()));
                reader.show_applied(touched.iter().map(|at| shown(&self.lanes[*at])).chain(commits));
                if self.has_arrived(piece.span.complete.csn, &mut lap) {
                    return Ok(Pause::StartOver);
                }
            }
        }
    }

    fn has_head(&self) -> bool {
        matches!(self.course.role, Role::Alone | Role::Ahead(_))
    }

    fn is_behind(&self) -> bool {
        matches!(self.course.role, Role::Behind(_))
    }

    /// `lap` is where the other follower was when this one last set out for it, and when that was.
    fn has_arrived(&self, csn: Csn, lap: &mut Option<(Csn, Instant)>) -> bool {
        match self.course.role {
            Role::Alone => self.course.until.is_some_and(|until| csn >= until),
            Role::Helper => false,
            Role::Ahead(reached) => {
                reached.store(csn, Ordering::Relaxed);
                false
            }
            Role::Behind(ahead) => {
                let (goal, since) = *lap.get_or_insert_with(|| (ahead.load(Ordering::Relaxed), Instant::now()));
                lap.take_if(|_| csn >= goal).is_some() && since.elapsed() < SHORT_LAP
            }
        }
    }

    fn crosses_barrier(&self, span: &Span) -> bool {
        self.course.barrier.is_some_and(|barrier| span.complete.csn >= barrier.csn)
    }

    fn is_level(&self, span: &Span) -> bool {
        self.level_at.is_some_and(|csn| span.complete.csn >= csn) && !self.crosses_barrier(span)
    }

    /// Commits with every table just before the barrier.
    async fn stop_at(&mut self, barrier: Position, span: &Span) -> Result<()> {
        let moved = |row: &Checkpoint| Checkpoint {
            reached: row.reached.max(Position { seq: barrier.seq - 1, ..barrier }),
            complete_csn: row.complete_csn.max(barrier.csn - 1),
            ..row.clone()
        };
        if self.has_head() {
            let sql = self.context.store.swap_sql(self.writer.target.database(), &self.head, &moved(&self.head));
            compare_and_set(self.writer.target.database(), sql, 1).await?;
        }
        let is_inside = barrier.seq > 1 && self.head.passed() >= Position::end_of(barrier.csn - 1);
        self.writer.held = Some(barrier.csn).filter(|_| is_inside && self.writer.target.has_transactional_ddl());
        self.settle(span, self.lanes.iter().map(|lane| moved(&lane.checkpoint)).enumerate().collect()).await
    }

    async fn apply(&mut self, piece: &Piece, links: &Links) -> Result<Option<Halt>> {
        let (mut tasks, unknown) = (Vec::<Task<'_>>::with_capacity(piece.items.len()), Transaction::default());
        for item in &piece.items {
            let (table, position) = match item {
                Item::Row(change, _) => (change.table.id, change.position),
                Item::Truncate(truncation) => (truncation.table, truncation.position),
                Item::Ddl(_) => continue,
            };
            for at in self.lanes_of.get(&table).into_iter().flatten() {
                let (lane, target) = (&mut self.lanes[*at], &mut *self.writer.target);
                match item {
                    _ if lane.needs_load || position <= lane.checkpoint.applied_up_to() => {}
                    Item::Ddl(_) => {}
                    Item::Row(change, transaction) => {
                        lane.bind(&change.table, target, self.context.surroundings)?;
                        let (of, start) = (transaction.as_deref().unwrap_or(&unknown), tasks.len());
                        lane.add_tasks(&mut tasks, *at, change, of);
                        if let Some(path) = of.path()
                            && self.paths.returns(self.context, (path, &self.writer.hop), *at, lane).await?
                        {
                            tasks[start..].iter_mut().for_each(|task| task.work = Work::Skip);
                        }
                    }
                    Item::Truncate(truncation) => {
                        lane.bind(&lane.record.def.clone(), target, self.context.surroundings)?;
                        let (rules, name) = (&self.context.config.ddl, &lane.record.def.name);
                        let is_ddl = truncation.is_ddl && rules.selects(DdlKind::TruncateTable, name);
                        let by_ddl = is_ddl.then_some(true).or(rules.truncates(name));
                        tasks.extend(lane.truncate_task(*at, *truncation, by_ddl, &unknown));
                    }
                }
            }
            if let Item::Row(change @ Change { cascades: true, .. }, _) = item {
                for (at, link) in links.of_parent.get(&table).into_iter().flatten().map(|at| (*at, &links.all[*at])) {
                    if position > self.lanes[link.lane].checkpoint.applied_up_to() {
                        tasks.push(Task::new(
                            (link.lane, 0),
                            &link.binding,
                            Origin::Cascade(change, links, at),
                            &unknown,
                            None,
                        ));
                    }
                }
            }
        }
        if let Some(first) = tasks.iter().find(|task| !matches!(task.work, Work::Skip))
            && let Some(limit) = self.recovery.skip_up_to.take()
        {
            self.skip_by_hand(first.position().csn, limit);
        }
        if self.brings_all.is_none() {
            let changes = piece.span.tables.values().map(|events| events.count).sum();
            self.trace = BatchSpan::apply(self.context.stream.name(), changes, &piece.span.parents);
            self.begin(&piece.span, links).await?;
        }
        self.writer.write(&tasks, piece.ends_span).await
    }

    fn skip_by_hand(&mut self, csn: Csn, limit: Csn) {
        if csn > limit {
            return self.context.service.warn("no transaction was pending at the start, so none is skipped");
        }
        self.context.service.info(format_args!("skipping the transaction at CSN {csn}"));
        self.recovery.diverted.insert(csn, skipped_by_hand(csn));
        self.writer.diverted.insert(csn, skipped_by_hand(csn));
    }

    /// Opens the transaction with its checkpoints, so a process that has been replaced gets no further.
    async fn begin(&mut self, span: &Span, links: &Links) -> Result<()> {
        let (is_level, store) = (self.is_level(span), self.context.store);
        let tables = span.next_offsets.keys().chain(span.truncates.iter().map(|truncation| &truncation.table));
        let below = tables.clone().filter_map(|table| links.of_parent.get(table)).flat_map(|first| links.reach(first));
        let touched =
            tables.filter_map(|table| self.lanes_of.get(table)).flatten().copied().chain(below.map(|link| link.lane));
        let stays = self.crosses_barrier(span);
        let is_behind = self.is_behind();
        let unlevel = (0..if self.level_at.is_some() || is_behind { self.lanes.len() } else { 0 })
            .filter(|at| is_level || is_behind || self.lanes[*at].checkpoint.state == TableState::Parked);
        let mut sql = self.writer.target.begin_sql().to_owned();
        for at in touched.chain(unlevel) {
            let old = &self.lanes[at].checkpoint;
            if self.written.contains_key(&at) {
                continue;
            }
            let mut new = old.clone();
            if old.is_before(span.end) && !stays {
                new.advance(span.end, &span.complete);
            }
            new.table_offset = span
                .next_offsets
                .get(&old.source_table)
                .filter(|_| !stays)
                .map_or(old.table_offset, |next| old.table_offset.max(*next));
            if is_level && !self.lanes[at].needs_load {
                (new.state, new.detail) = (TableState::Following, None);
            }
            sql += &store.swap_sql(self.writer.target.database(), old, &new);
            self.written.insert(at, new);
        }
        let mut expected = self.written.len();
        let is_due = span.tables.is_empty() || self.brought_along.is_none_or(|at| at.elapsed() > BRING_ALONG_INTERVAL);
        let brings_all = is_due && !stays && !is_behind;
        if brings_all {
            expected += self.brought(span).count() + usize::from(self.has_head() && self.head.is_before(span.end));
            let with_loading = matches!(self.course.role, Role::Alone);
            sql += &store.advance_all_sql(self.writer.target.database(), &self.head, span, with_loading);
        }
        self.brings_all = Some(brings_all);
        compare_and_set(self.writer.target.database(), sql, expected).await
    }

    /// The lanes that bringing all along moves.
    fn brought(&self, span: &Span) -> impl Iterator<Item = usize> {
        (0..self.lanes.len())
            .filter(|at| !self.written.contains_key(at) && self.lanes[*at].checkpoint.is_before(span.end))
    }

    /// Commits, with `wanted` for what the open transaction has written to those lanes' checkpoints, and the tally.
    async fn settle(&mut self, span: &Span, mut wanted: BTreeMap<usize, Checkpoint>) -> Result<()> {
        if self.brings_all.take() == Some(true) {
            self.brought_along = Some(Instant::now());
            if self.head.is_before(span.end) {
                self.head.advance(span.end, &span.complete);
            }
            for at in self.brought(span).collect::<Vec<_>>() {
                self.lanes[at].checkpoint.advance(span.end, &span.complete);
            }
        }
        let (mut total, mut sql) = (Counters::default(), String::new());
        for (at, more) in &self.writer.tally {
            let unwritten = || Error::internal("a table was changed without its checkpoint");
            wanted.get_mut(at).filter(|_| self.written.contains_key(at)).ok_or_else(unwritten)?.count(*more);
            total += *more;
        }
        for (at, new) in &wanted {
            let current = self.written.get(at).unwrap_or(&self.lanes[*at].checkpoint);
            if current != new {
                sql += &self.context.store.swap_sql(self.writer.target.database(), current, new);
            }
        }
        let reach = |point| (total != Counters::default()).then(|| failpoint::reach(point));
        reach(failpoint::SINK_BEFORE_COMMIT);
        self.writer.commit(sql).await?;
        reach(failpoint::SINK_AFTER_COMMIT);
        self.trace.take().into_iter().for_each(|trace| trace.commit(span.complete.csn));
        self.written.clear();
        wanted.into_iter().for_each(|(at, row)| self.lanes[at].checkpoint = row);
        self.reporter.add(total.changes().cast_unsigned(), self.context.service);
        if total.discards > 0 {
            let path = self.writer.discards.path().display();
            self.context.service.warn(format_args!("discarded {} changes, which are kept in {path}", total.discards));
        }
        Ok(())
    }

    /// Returns the lanes that the span touched.
    async fn commit(&mut self, span: &Span) -> Result<Vec<usize>> {
        let was = |state| self.lanes.iter().any(|lane| lane.checkpoint.state == state);
        let level = self.is_level(span).then(|| (was(TableState::Loading), was(TableState::Parked)));
        let touched = self.written.keys().copied().collect();
        self.writer.held.take_if(|csn| *csn <= span.complete.csn);
        self.settle(span, self.written.clone()).await?;
        if self.recovery.held.is_empty() && !self.is_behind() {
            self.context.service.set_complete(span.complete.time_ms);
        }
        if let Some((was_loading, was_parked)) = level {
            self.level_at = None;
            if self.recovery.held.is_empty() {
                (self.recovery.parkings, self.recovery.parked_at) = Default::default();
            }
            let service = self.context.service;
            was_loading.then(|| service.info("the load is complete; the target now follows the source"));
            was_parked.then(|| service.info("the parked tables have caught up, and follow again"));
        }
        self.writer.diverted.retain(|csn, _| *csn > span.complete.csn || self.recovery.diverted.contains_key(csn));
        Ok(touched)
    }

    /// The lane, and all that are tied to it directly or through others.
    fn tied_to(&self, lane: usize) -> BTreeSet<usize> {
        let (mut tied, mut unvisited) = (BTreeSet::from([lane]), vec![lane]);
        while let Some(from) = unvisited.pop() {
            let neighbours = (0..self.lanes.len()).filter(|at| self.lanes[from].is_tied_to(&self.lanes[*at]));
            unvisited.extend(neighbours.filter(|at| tied.insert(*at)));
        }
        tied
    }

    /// Commits what came before the failed transaction, and does what its rule says.
    async fn halt(mut self, halt: Halt, span: &Span) -> Result<()> {
        let Context { config, service, .. } = *self.context;
        let parked = if halt.action == Action::Park { self.tied_to(halt.lane) } else { BTreeSet::new() };
        let (culprit, mut wanted) = (self.lanes[halt.lane].checkpoint.source_name.clone(), BTreeMap::new());
        for at in self.written.keys().chain(&parked) {
            let mut row = self.lanes[*at].checkpoint.clone();
            row.complete_csn = row.complete_csn.max(halt.csn - 1);
            if parked.contains(at) {
                let why = if *at == halt.lane {
                    format!("{:.2000}", halt.error.to_string())
                } else {
                    format!("it is tied to {culprit}")
                };
                (row.state, row.detail) = (TableState::Parked, Some(why));
            }
            wanted.insert(*at, row);
        }
        // A transaction with DDL that is held goes back whole with the connection, unless the other tables are to go on.
        self.writer.held.take_if(|csn| *csn < halt.csn || halt.action == Action::Park);
        self.settle(span, wanted).await?;
        let tries =
            if matches!(halt.action, Action::TransAbort { .. }) { self.recovery.count_failure(halt.csn) } else { 0 };
        match halt.action {
            Action::TransDiscard | Action::TransException => drop(self.recovery.diverted.insert(halt.csn, halt)),
            Action::TransAbort { retries, delay } if tries < retries => {
                service.warn(format_args!(
                    "will try its transaction again ({} of {retries}): {}",
                    tries + 1,
                    halt.error
                ));
                service.enter(Phase::Retrying, Some(halt.error.to_string()));
                sleep(pause(delay.or(config.retry_delay), tries)).await;
            }
            Action::Park => {
                let rows = || parked.iter().map(|at| &self.lanes[*at].checkpoint);
                if self.recovery.parked_at.insert(halt.csn) {
                    let names = rows().map(|row| row.source_name.as_str()).collect::<Vec<_>>().join(", ");
                    service.warn(format_args!(
                        "parked {names}, to be tried again by itself; the others go on: {}",
                        halt.error
                    ));
                }
                self.recovery.held.extend(rows().map(|row| (row.source_table, row.target_table.clone())));
                self.recovery.parkings += 1;
                let wait = pause(config.retry_delay, PARKED_HEAD_START + self.recovery.parkings - 1);
                (self.recovery.retry_at, self.recovery.retry_after) = (None, Some(wait.max(Duration::from_secs(1))));
            }
            _ => return Err(with_remedies(halt.error, config, &self.lanes[halt.lane].record.def.name, Some(halt.csn))),
        }
        Ok(())
    }
}
