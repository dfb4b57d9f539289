//! Copies one table.
//!
//! **Invariant:** one reader gives the rows in the order of their key. Chunks are written side by side, but commit in
//! that order, each with its last key in the checkpoint. So a crash leaves exactly the rows up to that key, as of one CSN.
//! Where rows cannot be taken back or told apart, the whole table is one transaction. So it is where the load replaces rows,
//! so that a reader finds the old ones until it finds all the new.

use super::Loader;
use super::pool::Slot;
use super::table::TableLoad;
use crate::apply::{Session, Writer};
use crate::model::{Checkpoint, LoadState, LoadedPart};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use std::time::{Duration, Instant};
use strait_databases::{Part, Snapshot};
use strait_runtime::{Error, Result};
use strait_schemas::Row;
use tokio::sync::{mpsc, watch};

/// A chunk that waits longer for its turn lets go, since an earlier one may be waiting for its locks.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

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

impl TableLoad<'_> {
    /// Closes the table, and gives its checkpoint. `title` names it in the log.
    pub async fn run(&self, snapshot: &mut dyn Snapshot, title: &str) -> Result<Checkpoint> {
        let Loader { context, pool, progress, .. } = self.loader;
        let before = &self.checkpoint;
        let started = Instant::now();
        let is_forced = before.loaded_csn.is_some() && !before.load.is_asked;
        if let Some(marker) = self.route.record.reload_marker.as_ref().filter(|_| is_forced) {
            context.service.info(format_args!("loading {} again: {}", before.source_name, marker.reason));
        }
        let is_chunked = self.route.plain_map().is_some() && !self.replaces_rows().await?;
        let old = if is_chunked { self.copy_in_chunks(snapshot).await? } else { before.clone() };
        self.build_indexes().await?;
        let (session, slot) = pool.take().await?;
        let mut writer = self.begin(session, !is_chunked).await?;
        let load = LoadState { request: old.load.request, ..LoadState::default() };
        let mut new = Checkpoint { loaded_csn: Some(self.csn), load, ..old.clone() };
        if !is_chunked {
            self.copy_at_once(snapshot, &mut writer).await?;
            new.counters.loaded_rows = 0;
        }
        writer.transaction.end_load(self.route.binding()?, self.csn)?;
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

    /// Whether readers have a whole earlier copy. A log's is replaced record by record.
    async fn replaces_rows(&self) -> Result<bool> {
        let Checkpoint { loaded_csn, load, .. } = &self.checkpoint;
        if loaded_csn.is_none() || load.part.is_some() || load.is_partial || self.route.is_log() {
            return Ok(false);
        }
        let (mut session, slot) = self.loader.pool.take().await?;
        let has_rows = session.destination.has_rows(&self.route.table()?.info).await?;
        slot.put_back(session);
        Ok(has_rows)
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
                    // A log may commit a chunk in parts, so its checkpoint must say first that the load has begun.
                    let only_begins = number == 0 && self.route.is_log();
                    let rows = if only_begins { Vec::new() } else { self.loader.throttle.take(&mut rest).await };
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
}
