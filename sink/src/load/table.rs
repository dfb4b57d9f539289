//! What all the transactions of one table's load have in common: its rows' way to the target, and its checkpoint.

use super::Loader;
use super::fingerprint::Fingerprint;
use super::key::KeyPlaces;
use crate::apply::{Session, Writer, with_remedies};
use crate::destination::{Opening, Scratch};
use crate::model::{Checkpoint, LoadState, LoadedPart, Swap};
use crate::plan::{Task, add_row_tasks};
use crate::routing::{Route, Upstream};
use std::sync::Arc;
use strait_databases::Opened;
use strait_runtime::process::now_ms;
use strait_runtime::{Result, failpoint};
use strait_schemas::{Change, Csn, Op, Position, Row, TableDef, Transaction};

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
    scratch: Scratch,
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
        // A log's records are keyed by the stream's choice of key, which the catalog alone does not give.
        let def = if is_current && route.is_log() { route.record.source_def().clone() } else { Arc::new(opened.def) };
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
            scratch: Scratch::default(),
        })
    }

    /// With `empties`, the rows of an earlier copy go.
    pub async fn begin(&self, session: Session, empties: bool) -> Result<Writer> {
        let mut writer = session.begin(Opening::Chunk(&self.scratch)).await?;
        // What a load deletes must not pass for the application's work either.
        writer.transaction.mark_origin(&writer.settings.origin(None));
        writer.settings.discards.cursor = self.checkpoint.cursor;
        if empties && self.checkpoint.loaded_csn.is_some() {
            writer.transaction.begin_reload(self.route.binding()?, self.csn).await?;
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

    /// `row`, saying that this load has committed the rows up to `last_key`.
    pub fn with_part(&self, row: &Checkpoint, rows_read: i64, last_key: Vec<String>) -> Checkpoint {
        let cursor = self.loader.state.end().unwrap_or_default();
        let part =
            Some(LoadedPart { csn: self.csn, cursor, fingerprint: self.fingerprint.stored(), rows_read, last_key });
        Checkpoint { loaded_csn: Some(0), load: LoadState { part, ..row.load.clone() }, ..row.clone() }
    }
}
