//! Copies one table.
//!
//! **Invariant:** one reader gives the rows in the order of their key. Chunks are written side by side, but commit in
//! that order, each with its last key in the checkpoint. So a crash leaves exactly the rows up to that key, as of one CSN.
//! Where rows cannot be taken back or told apart, the whole table is one transaction.

use super::crew::Hand;
use super::resume::KeyPlaces;
use super::{LoadState, LoadedPart, Loader, Upstream, indexes};
use crate::apply::{Task, Writer, with_remedies};
use crate::checkpoint::{Checkpoint, compare_and_set};
use crate::lane::Lane;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use std::sync::Arc;
use std::time::{Duration, Instant};
use strait_databases::{Opened, Part, Snapshot};
use strait_runtime::process::now_ms;
use strait_runtime::{Error, Result, failpoint};
use strait_schemas::{Change, Csn, Op, Position, Row, TableDef, Transaction, stable_hash};
use tokio::sync::{mpsc, watch};

/// A chunk that waits longer for its turn lets go, since an earlier one may be waiting for its locks.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

pub struct TableLoad<'a> {
    pub loader: &'a Loader<'a>,
    pub lane: &'a Lane,
    pub def: Arc<TableDef>,
    pub csn: Csn,
    pub number: usize,
    /// None unless it is read in order, and so can resume.
    pub key: Option<KeyPlaces>,
    pub recipe: u64,
    title: String,
    upstream: Upstream,
    transaction: Transaction,
}

/// The chunk that is to commit next, and the checkpoint before it.
type Turn = (u64, Checkpoint);

struct Chunk {
    number: u64,
    rows_before: i64,
    rows: Vec<Row>,
}

impl<'a> TableLoad<'a> {
    pub async fn new(
        loader: &'a Loader<'a>,
        lane: &'a mut Lane,
        opened: Opened,
        (number, title): (usize, String),
    ) -> Result<Self> {
        let (context, is_current) = (loader.context, opened.has_columns_of(lane.record.source_def()));
        loader.progress.begin(number, (lane.checkpoint.source_name.clone(), title.clone()), opened.estimate);
        let def = Arc::new(opened.def);
        let (upstream, published) = Upstream::new(&lane.record, def.clone(), &context.config.variables)?;
        let mut hand = loader.crew.take().await?;
        lane.bind(&published, &mut *hand.writer.target, context.surroundings)?;
        loader.crew.put_back(hand);
        let rule = lane.plain_outlet().map(|outlet| &outlet.rule);
        Ok(Self {
            key: KeyPlaces::of(&def, &upstream, lane).filter(|_| is_current),
            recipe: stable_hash(&format!("{:?}", (&def.columns, &def.key, &lane.record.shaping, rule))),
            transaction: Transaction { commit_ms: now_ms(), ..Transaction::default() },
            csn: opened.csn,
            loader,
            lane,
            def,
            number,
            title,
            upstream,
        })
    }

    /// Closes the table, and gives its checkpoint.
    pub async fn run(&self, snapshot: &mut dyn Snapshot) -> Result<Checkpoint> {
        let (Loader { context, crew, progress, .. }, lane, started) = (self.loader, self.lane, Instant::now());
        if let Some(hole) =
            lane.record.hole.as_ref().filter(|_| lane.checkpoint.loaded_csn.is_some() && !lane.checkpoint.load.is_asked)
        {
            context.service.info(format_args!("loading {} again: {}", lane.checkpoint.source_name, hole.reason));
        }
        let (mut hand, row, new) = if lane.plain_outlet().is_some() {
            let row = self.copy_in_chunks(snapshot).await?;
            snapshot.close_table().await?;
            let mut hand = crew.take().await?;
            self.build_indexes(&mut hand.writer).await?;
            self.begin(&mut hand.writer, false).await?;
            (hand, row.clone(), row)
        } else {
            let (mut hand, mut new) = (crew.take().await?, lane.checkpoint.clone());
            self.build_indexes(&mut hand.writer).await?;
            self.copy_at_once(snapshot, &mut hand.writer).await?;
            snapshot.close_table().await?;
            new.counters.loaded_rows = 0;
            (hand, lane.checkpoint.clone(), new)
        };
        let load = LoadState { request: row.load.request, ..LoadState::default() };
        let done =
            self.commit(&mut hand.writer, &row, Checkpoint { loaded_csn: Some(self.csn), load, ..new }, None).await?;
        let (rows, seconds) = (done.counters.loaded_rows, started.elapsed().as_secs_f64());
        context.service.info(format_args!("loaded {}: {rows} rows in {seconds:.1} s", self.title));
        if let discards @ 1.. = done.counters.discards - lane.checkpoint.counters.discards {
            let path = hand.writer.discards.path().display();
            context.service.warn(format_args!("discarded {discards} rows, which are kept in {path}"));
        }
        progress.end(self.number);
        crew.put_back(hand);
        Ok(done)
    }

    async fn build_indexes(&self, writer: &mut Writer) -> Result<()> {
        if self.lane.checkpoint.load.owes_indexes && !self.lane.record.def.indexes.is_empty() {
            self.loader.progress.step(self.number, "building its indexes");
            indexes::build(self.lane, &mut *writer.target, self.loader.context.surroundings).await?;
            failpoint::reach(failpoint::LOAD_INDEXED);
        }
        Ok(())
    }

    /// With `empties`, the rows of an earlier copy go.
    pub async fn begin(&self, writer: &mut Writer, empties: bool) -> Result<()> {
        // What it deletes must not pass for the application's work either.
        let sql = writer.target.begin_sql().to_owned() + &writer.mark_sql(None);
        writer.target.database().execute(sql).await?;
        writer.discards.cursor = self.lane.checkpoint.cursor;
        if empties && self.lane.checkpoint.loaded_csn.is_some() {
            writer.target.delete_all(&self.lane.table.info).await?;
        }
        Ok(())
    }

    /// The checkpoint comes last, so that nobody waits long for its lock. It gets the writer's tally.
    pub async fn commit(
        &self,
        writer: &mut Writer,
        old: &Checkpoint,
        mut new: Checkpoint,
        point: Option<&str>,
    ) -> Result<Checkpoint> {
        let tally = writer.tally.get(&0).copied();
        tally.into_iter().for_each(|tally| new.count(tally));
        let sql = self.loader.context.store.swap_sql(writer.target.database(), old, &new);
        compare_and_set(writer.target.database(), sql, 1).await?;
        point.or(tally.map(|_| failpoint::LOAD_BEFORE_COMMIT)).into_iter().for_each(failpoint::reach);
        writer.commit(String::new()).await.map(|()| new)
    }

    /// The rows as the stream would have them.
    pub fn changes(&self, rows: Vec<Row>, seqs: impl Iterator<Item = i64>) -> Result<Vec<Change>> {
        let read = |(after, seq)| Change::new(self.def.clone(), Position { csn: self.csn, seq }, Op::Read { after });
        self.upstream.apply(rows.into_iter().zip(seqs).map(read).collect(), &self.transaction)
    }

    pub fn tasks<'c>(&'c self, changes: &'c [Change]) -> Vec<Task<'c>> {
        let mut tasks = Vec::with_capacity(changes.len());
        changes.iter().for_each(|change| self.lane.add_tasks(&mut tasks, 0, change, &self.transaction));
        tasks
    }

    pub async fn write(&self, writer: &mut Writer, tasks: &[Task<'_>]) -> Result<()> {
        let halt = writer.write(tasks, true).await?;
        halt.map_or(Ok(()), |halt| {
            Err(with_remedies(halt.error, self.loader.context.config, &self.lane.record.def.name, None))
        })
    }

    /// Leaves the transaction open.
    async fn copy_at_once(&self, snapshot: &mut dyn Snapshot, writer: &mut Writer) -> Result<()> {
        self.begin(writer, true).await?;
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
        tokio::try_join!(snapshot.read(&self.def, Part::Whole, sender), writing).map(drop)
    }

    async fn copy_in_chunks(&self, snapshot: &mut dyn Snapshot) -> Result<Checkpoint> {
        let (row, last_key) = match self.resume(snapshot).await? {
            Some((row, last_key)) => (row, Some(last_key)),
            None => (self.lane.checkpoint.clone(), None),
        };
        // Chunk 0 is the one that empties the table.
        let (mut number, mut rows_before) = if last_key.is_some() { (1, row.load.reached().seq) } else { (0, 0) };
        self.loader.progress.count_from(self.number, rows_before.cast_unsigned());
        let turn = watch::Sender::new((number, row));
        let part = if self.key.is_some() { Part::InOrder(last_key.as_deref()) } else { Part::Whole };
        let ((sender, mut read), (dealer, mut dealt)) = (mpsc::channel::<Vec<Row>>(1), mpsc::channel(1));
        let dealing = async move {
            while let Some(mut rest) = read.recv().await.or((number == 0).then(Vec::new)) {
                while !rest.is_empty() || number == 0 {
                    let rows = self.loader.throttle.take(&mut rest).await;
                    let (chunk, hand) = (Chunk { number, rows_before, rows }, self.loader.crew.take().await?);
                    (number, rows_before) = (number + 1, rows_before + chunk.rows.len() as i64);
                    dealer.send((chunk, hand)).await.map_err(Error::internal)?;
                }
            }
            Ok(())
        };
        let writing = async {
            let mut running = FuturesUnordered::new();
            loop {
                tokio::select! {
                    Some((chunk, hand)) = dealt.recv() => running.push(self.write_chunk(chunk, hand, &turn)),
                    Some(written) = running.next() => written?,
                    else => return Ok(()),
                }
            }
        };
        tokio::try_join!(snapshot.read(&self.def, part, sender), dealing, writing)?;
        Ok(turn.borrow().1.clone())
    }

    async fn write_chunk(
        &self,
        Chunk { number, rows_before, rows }: Chunk,
        mut hand: Hand<'_>,
        turn: &watch::Sender<Turn>,
    ) -> Result<()> {
        let (writer, count) = (&mut hand.writer, rows.len());
        let last_key = rows.last().filter(|_| self.key.is_some()).map(|row| LoadedPart::write_key(&self.def, row));
        let changes = self.changes(rows, rows_before + 1..)?;
        let tasks = self.tasks(&changes);
        let await_turn = |number: u64| async move { drop(turn.subscribe().wait_for(|turn| turn.0 >= number).await) };
        await_turn(number.min(1)).await;
        let mut is_written = false;
        if turn.borrow().0 < number {
            // An error is left for its turn, where the rows that it may collide with are committed.
            self.begin(writer, false).await?;
            is_written = matches!(writer.attempt(&tasks, true).await, Ok(Ok(())))
                && tokio::time::timeout(LONGEST_WAIT, await_turn(number)).await.is_ok();
            if !is_written {
                writer.roll_back().await?;
                await_turn(number).await;
            }
        }
        if !is_written {
            self.begin(writer, number == 0).await?;
            self.write(writer, &tasks).await?;
        }
        let old = turn.borrow().1.clone();
        let mut new = self.with_part(&old, rows_before + count as i64, last_key.unwrap_or_default());
        new.counters.loaded_rows *= i64::from(number > 0);
        turn.send_replace((number + 1, self.commit(writer, &old, new, None).await?));
        self.loader.progress.add(self.number, count);
        self.loader.crew.put_back(hand);
        Ok(())
    }

    pub fn with_part(&self, row: &Checkpoint, rows_read: i64, last_key: Vec<String>) -> Checkpoint {
        let cursor = self.loader.state.end().unwrap_or_default();
        let part = Some(LoadedPart { csn: self.csn, cursor, recipe: self.recipe, rows_read, last_key });
        Checkpoint { loaded_csn: Some(0), load: LoadState { part, ..row.load.clone() }, ..row.clone() }
    }
}
