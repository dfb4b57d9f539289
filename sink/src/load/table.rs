//! Copies one table.
//!
//! **Invariant:** one reader gives the rows in the order of their key. Chunks are written side by side, but commit in
//! that order, each with its last key in the checkpoint. So a crash leaves exactly the rows up to that key, as of one CSN.
//! Where rows cannot be taken back or told apart, the whole table is one transaction.

use super::Loader;
use super::fingerprint::Fingerprint;
use super::pool::Slot;
use super::resume::KeyPlaces;
use crate::apply::ddl::describe_one;
use crate::apply::{Session, Writer, with_remedies};
use crate::destination::{Alteration, Catalog, Opening};
use crate::model::{Checkpoint, LoadState, LoadedPart, Swap};
use crate::plan::{Task, add_row_tasks};
use crate::routing::{Route, Upstream, without_deferred_indexes};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use std::sync::Arc;
use std::time::{Duration, Instant};
use strait_databases::{Opened, Part, Reshape, Snapshot};
use strait_mapping::Mapper;
use strait_runtime::process::now_ms;
use strait_runtime::{Error, Result, failpoint};
use strait_schemas::{Change, Csn, Op, Position, Row, TableDef, Transaction};
use tokio::sync::{mpsc, watch};

/// A chunk that waits longer for its turn lets go, since an earlier one may be waiting for its locks.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

pub struct TableLoad<'a> {
    pub loader: &'a Loader<'a>,
    pub route: &'a Route,
    /// As it was when this load began.
    pub checkpoint: Checkpoint,
    /// The table as the snapshot has it.
    pub def: Arc<TableDef>,
    pub csn: Csn,
    /// The table's number in the load.
    pub number: usize,
    /// None unless the table is read in order, and so can resume.
    pub key: Option<KeyPlaces>,
    pub fingerprint: Fingerprint,
    upstream: Upstream,
    transaction: Transaction,
}

/// The chunk that is to commit next.
struct Turn {
    number: u64,
    /// As the chunk before has left it.
    checkpoint: Checkpoint,
}

struct Chunk<'a> {
    /// Chunk 0 is the one that empties the table.
    number: u64,
    rows_before: i64,
    rows: Vec<Row>,
    session: Session,
    slot: Slot<'a>,
}

impl<'a> TableLoad<'a> {
    pub async fn new(
        loader: &'a Loader<'a>,
        route: &'a mut Route,
        checkpoint: Checkpoint,
        opened: Opened,
        number: usize,
    ) -> Result<Self> {
        let is_current = opened.has_columns_of(route.record.source_def());
        let def = Arc::new(opened.def);
        let upstream = Upstream::new(&route.record, def.clone(), &loader.context.config.variables)?;
        let (session, slot) = loader.pool.take().await?;
        route.bind(&upstream.output, &*session.destination, loader.context.surroundings)?;
        slot.put_back(session);
        Ok(Self {
            key: KeyPlaces::of(&def, &upstream, route).filter(|_| is_current),
            fingerprint: Fingerprint::new(&def, &route.record.shaping, route.plain_map().map(|map| &map.rule))?,
            transaction: Transaction { commit_ms: now_ms(), ..Transaction::default() },
            csn: opened.csn,
            loader,
            route,
            checkpoint,
            def,
            number,
            upstream,
        })
    }

    /// Closes the table, and gives its checkpoint. `title` names it in the log.
    pub async fn run(&self, snapshot: &mut dyn Snapshot, title: &str) -> Result<Checkpoint> {
        let Loader { context, pool, progress, .. } = self.loader;
        let before = &self.checkpoint;
        let started = Instant::now();
        let is_forced = before.loaded_csn.is_some() && !before.load.is_asked;
        if let Some(marker) = self.route.record.hole.as_ref().filter(|_| is_forced) {
            context.service.info(format_args!("loading {} again: {}", before.source_name, marker.reason));
        }
        let is_chunked = self.route.plain_map().is_some();
        let old = if is_chunked { self.copy_in_chunks(snapshot).await? } else { before.clone() };
        let (mut session, slot) = pool.take().await?;
        self.build_indexes(&mut *session.destination).await?;
        let mut writer = self.begin(session, !is_chunked).await?;
        let load = LoadState { request: old.load.request, ..LoadState::default() };
        let mut new = Checkpoint { loaded_csn: Some(self.csn), load, ..old.clone() };
        if !is_chunked {
            self.copy_at_once(snapshot, &mut writer).await?;
            new.counters.loaded_rows = 0;
        }
        let (session, done) = self.commit(writer, &old, new, None).await?;
        slot.put_back(session);
        let seconds = started.elapsed().as_secs_f64();
        context.service.info(format_args!("loaded {title}: {} rows in {seconds:.1} s", done.counters.loaded_rows));
        if let discards @ 1.. = done.counters.discards - before.counters.discards {
            let path = context.config.discards.path.display();
            context.service.warn(format_args!("discarded {discards} rows, which are kept in {path}"));
        }
        progress.end(self.number);
        Ok(done)
    }

    /// Builds the indexes that the table was made without. It does only those that are missing, so a crash does no harm.
    async fn build_indexes(&self, catalog: &mut dyn Catalog) -> Result<()> {
        let Route { record, target, .. } = self.route;
        if !self.checkpoint.load.owes_indexes || record.def.indexes.is_empty() {
            return Ok(());
        }
        self.loader.progress.step(self.number, "building its indexes");
        if let Some(table) = &describe_one(catalog, target).await? {
            let mapper =
                Mapper::new(&self.route.binding()?.map.rule, &record.def, None, self.loader.context.surroundings)?;
            let after = &mapper.output().spelt_for(table.def.engine);
            let reshape =
                Reshape { table, before: &without_deferred_indexes(after), after, fills: &[], is_empty: false };
            catalog.alter(&Alteration::Reshape { reshape, empties_as: None }).await.map_err(|mut error| {
                error.remedy.get_or_insert("create an index on those columns yourself, and start again".into());
                error.context(format_args!("cannot index {target}"))
            })?;
        }
        failpoint::reach(failpoint::LOAD_INDEXED);
        Ok(())
    }

    /// With `empties`, the rows of an earlier copy go.
    pub async fn begin(&self, session: Session, empties: bool) -> Result<Writer> {
        let mut writer = session.begin(Opening::Chunk).await?;
        // What a load deletes must not pass for the application's work either.
        writer.transaction.mark_origin(&writer.settings.origin(None));
        writer.settings.discards.cursor = self.checkpoint.cursor;
        if empties && self.checkpoint.loaded_csn.is_some() {
            writer.transaction.delete_all(&self.route.table()?.info).await?;
        }
        Ok(writer)
    }

    /// Gives `new` with the writer's counts. The checkpoint comes last, so that nobody waits long for its lock.
    pub async fn commit(
        &self,
        mut writer: Writer,
        old: &Checkpoint,
        mut new: Checkpoint,
        point: Option<&str>,
    ) -> Result<(Session, Checkpoint)> {
        let tally = writer.tally.get(&0).copied();
        tally.into_iter().for_each(|tally| new.count(tally));
        writer.transaction.swap(&Swap::of_one(old, new.clone())).await?;
        point.or(tally.map(|_| failpoint::LOAD_BEFORE_COMMIT)).into_iter().for_each(failpoint::reach);
        Ok((writer.commit(&Swap::default()).await?, new))
    }

    /// The rows as the stream would have them.
    pub fn changes(&self, rows: Vec<Row>, seqs: impl Iterator<Item = i64>) -> Result<Vec<Change>> {
        let read = |(after, seq)| Change::new(self.def.clone(), Position { csn: self.csn, seq }, Op::Read { after });
        self.upstream.apply(rows.into_iter().zip(seqs).map(read).collect(), &self.transaction)
    }

    pub fn tasks<'c>(&'c self, changes: &'c [Change]) -> Vec<Task<'c>> {
        let mut tasks = Vec::with_capacity(changes.len());
        changes.iter().for_each(|change| add_row_tasks(&mut tasks, self.route, 0, change, &self.transaction));
        tasks
    }

    pub async fn write(&self, writer: &mut Writer, tasks: &[Task<'_>]) -> Result<()> {
        let halt = writer.write(tasks, true).await?;
        halt.map_or(Ok(()), |halt| {
            Err(with_remedies(halt.error, self.loader.context.config, &self.route.record.def.name, None))
        })
    }

    /// Copies and closes the table, and leaves the transaction open.
    async fn copy_at_once(&self, snapshot: &mut dyn Snapshot, writer: &mut Writer) -> Result<()> {
        let (sender, mut chunks) = mpsc::channel::<Vec<Row>>(1);
        let writing = async {
            let mut rows_before = 0;
            while let Some(mut rest) = chunks.recv().await {
                while !rest.is_empty() {
                    let rows = self.loader.throttle.take(&mut rest).await;
                    let count = rows.len();
                    self.write(writer, &self.tasks(&self.changes(rows, rows_before + 1..)?)).await?;
                    self.loader.progress.add(self.number, count);
                    rows_before += count as i64;
                }
            }
            Ok(())
        };
        tokio::try_join!(snapshot.read(&self.def, Part::Whole, sender), writing)?;
        snapshot.close_table().await
    }

    /// Copies and closes the table, and gives the checkpoint of its last chunk.
    async fn copy_in_chunks(&self, snapshot: &mut dyn Snapshot) -> Result<Checkpoint> {
        let (resumed, last_key) = self.resume(snapshot).await?.unzip();
        let mut number = u64::from(resumed.is_some());
        let mut rows_before = resumed.as_ref().map_or(0, |row| row.load.reached().seq);
        self.loader.progress.count_from(self.number, rows_before.cast_unsigned());
        let turn = watch::Sender::new(Turn { number, checkpoint: resumed.unwrap_or_else(|| self.checkpoint.clone()) });
        let part = if self.key.is_some() { Part::InOrder(last_key.as_deref()) } else { Part::Whole };
        let (row_sender, mut read) = mpsc::channel::<Vec<Row>>(1);
        let (chunk_sender, mut chunks) = mpsc::channel(1);
        let cutting = async move {
            while let Some(mut rest) = read.recv().await.or((number == 0).then(Vec::new)) {
                while !rest.is_empty() || number == 0 {
                    let rows = self.loader.throttle.take(&mut rest).await;
                    let count = rows.len() as i64;
                    let (session, slot) = self.loader.pool.take().await?;
                    chunk_sender
                        .send(Chunk { number, rows_before, rows, session, slot })
                        .await
                        .map_err(Error::internal)?;
                    number += 1;
                    rows_before += count;
                }
            }
            Ok(())
        };
        let writing = async {
            let mut running = FuturesUnordered::new();
            loop {
                tokio::select! {
                    biased;
                    Some(written) = running.next() => written?,
                    Some(chunk) = chunks.recv() => running.push(self.write_chunk(chunk, &turn)),
                    else => return Ok(()),
                }
            }
        };
        tokio::try_join!(snapshot.read(&self.def, part, row_sender), cutting, writing)?;
        snapshot.close_table().await?;
        Ok(turn.borrow().checkpoint.clone())
    }

    async fn write_chunk(&self, chunk: Chunk<'_>, turn: &watch::Sender<Turn>) -> Result<()> {
        let Chunk { number, rows_before, rows, mut session, slot } = chunk;
        let count = rows.len();
        let last_key = rows.last().filter(|_| self.key.is_some()).map(|row| LoadedPart::write_key(&self.def, row));
        let changes = self.changes(rows, rows_before + 1..)?;
        let tasks = self.tasks(&changes);
        let await_turn =
            |number: u64| async move { drop(turn.subscribe().wait_for(|turn| turn.number >= number).await) };
        await_turn(number.min(1)).await;
        let writer = 'written: {
            if turn.borrow().number < number {
                // An error is left for the chunk's turn, when the rows that it may collide with are committed.
                let mut early = self.begin(session, false).await?;
                let is_written = matches!(early.attempt(&tasks, true).await, Ok(Ok(())));
                if is_written && tokio::time::timeout(LONGEST_WAIT, await_turn(number)).await.is_ok() {
                    break 'written early;
                }
                session = early.roll_back().await?;
                await_turn(number).await;
            }
            let mut writer = self.begin(session, number == 0).await?;
            self.write(&mut writer, &tasks).await?;
            writer
        };
        let old = turn.borrow().checkpoint.clone();
        let mut new = self.with_part(&old, rows_before + count as i64, last_key.unwrap_or_default());
        if number == 0 {
            new.counters.loaded_rows = 0;
        }
        let (session, checkpoint) = self.commit(writer, &old, new, None).await?;
        turn.send_replace(Turn { number: number + 1, checkpoint });
        self.loader.progress.add(self.number, count);
        slot.put_back(session);
        Ok(())
    }

    /// `row`, saying that this load has committed the rows up to `last_key`.
    pub fn with_part(&self, row: &Checkpoint, rows_read: i64, last_key: Vec<String>) -> Checkpoint {
        let cursor = self.loader.state.end().unwrap_or_default();
        let part =
            Some(LoadedPart { csn: self.csn, cursor, fingerprint: self.fingerprint.stored(), rows_read, last_key });
        Checkpoint { loaded_csn: Some(0), load: LoadState { part, ..row.load.clone() }, ..row.clone() }
    }
}
