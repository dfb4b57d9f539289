//! Takes up a load that was cut short.
//!
//! **Invariant:** a snapshot dies with its connection, so the rows that are there are older than the new one. The stream
//! names those that have changed in between, and one transaction replaces them with the new snapshot's. The table is then
//! as of one CSN again, and only the source has ever compared two keys. In any doubt the table starts again.

use super::key::KeyPlaces;
use super::table::TableLoad;
use crate::apply::Writer;
use crate::model::{Checkpoint, LoadedPart};
use crate::plan::Step;
use foldhash::HashSet;
use strait_bus::{Item, Stretch};
use strait_databases::{Part, Snapshot, is_abandoned};
use strait_runtime::{Code, Error, Result, failpoint};
use strait_schemas::{Cell, Position, Row, TableDef};
use tokio::sync::mpsc;

/// Some sources take only 1,000 in a list, and others scan the table from there on.
const KEYS_AT_ONCE: usize = 900;

fn doubt(why: &str) -> Error {
    Error::new(Code::LoadNeeded, why)
}

fn key_of(row: &Row, places: &[usize]) -> Row {
    places.iter().map(|at| row[*at].clone()).collect()
}

/// Brings the rows that a load has committed up to a new snapshot.
struct Refresh<'a> {
    load: &'a TableLoad<'a>,
    places: &'a KeyPlaces,
    part: &'a LoadedPart,
    writer: &'a mut Writer,
    deleted: i64,
}

impl TableLoad<'_> {
    /// The checkpoint and the key to go on from, unless the table is to start again.
    pub async fn resume(&self, snapshot: &mut dyn Snapshot) -> Result<Option<(Checkpoint, Row)>> {
        let service = self.loader.context.service;
        let name = &self.checkpoint.source_name;
        let Some(part) = &self.checkpoint.load.part else { return Ok(None) };
        let Some((places, last)) = self.key.as_ref().zip(part.read_key(&self.def)) else {
            service.info(format_args!("loading {name} from its start: its rows cannot be found by a key to resume by"));
            return Ok(None);
        };
        self.loader.progress.step(self.number, "waiting for the stream to say which of its loaded rows have changed");
        let (session, slot) = self.loader.pool.take().await?;
        let mut writer = self.begin(session, false).await?;
        match (Refresh { load: self, places, part, writer: &mut writer, deleted: 0 }).run(snapshot, &last).await {
            Ok(new) => {
                let (session, row) =
                    self.commit(writer, &self.checkpoint, new, Some(failpoint::LOAD_REFRESHED)).await?;
                slot.put_back(session);
                service.info(format_args!("resuming the load of {name} after {} rows", part.rows_read));
                Ok(Some((row, last)))
            }
            Err(error) if error.is_retryable() => Err(error),
            Err(error) => {
                slot.put_back(writer.roll_back().await?);
                service.info(format_args!("loading {name} from its start: {}", error.message));
                Ok(None)
            }
        }
    }
}

impl Refresh<'_> {
    /// Gives the checkpoint to commit.
    async fn run(mut self, snapshot: &mut dyn Snapshot, last: &Row) -> Result<Checkpoint> {
        let TableLoad { loader, route, checkpoint, csn, fingerprint, .. } = self.load;
        let part = self.part;
        let restart = loader.state.restart_point();
        if !fingerprint.matches(part.fingerprint) || part.csn > *csn || is_abandoned(&restart, part.csn) {
            return Err(doubt("its definition, its rules or its source have changed"));
        }
        if self.writer.transaction.catalog().count_rows(&route.table()?.info).await? != checkpoint.counters.loaded_rows
        {
            return Err(doubt("the target no longer has the rows that were loaded"));
        }
        // The mark has the log of an idle source come as far as the snapshot.
        loader.context.input.mark_log(loader.source, &restart).await?;
        // All go before any comes back, since rows may have swapped the values of another unique key.
        let mut stretch = self.stretch()?;
        let mut has_changes = false;
        while let Some(keys) = self.next_keys(&mut stretch).await? {
            has_changes |= !keys.is_empty();
            self.delete(&keys).await?;
        }
        let latest = loader.context.input.state().await?;
        let marker = latest.tables.get(&route.key.source).and_then(|record| record.reload_marker.as_ref());
        if let Some(marker) = marker.filter(|marker| marker.csn > part.csn) {
            return Err(doubt(&marker.reason));
        }
        if has_changes {
            let mut stretch = self.stretch()?;
            while let Some(keys) = self.next_keys(&mut stretch).await? {
                for keys in keys.chunks(KEYS_AT_ONCE) {
                    self.read_again(snapshot, Part::Among { keys, last }).await?;
                }
            }
        }
        let mut new = self.load.with_part(checkpoint, part.rows_read, part.last_key.clone());
        new.counters.loaded_rows -= self.deleted;
        Ok(new)
    }

    /// The changes between the old snapshot and the new.
    fn stretch(&self) -> Result<Stretch> {
        let TableLoad { loader, route, csn, .. } = self.load;
        let tables = [loader.state.ancestors(&route.record), vec![route.key.source]].concat();
        let open = |request| loader.context.input.read(request);
        Stretch::reading(open, &tables, self.part.cursor, Position::end_of(self.part.csn), *csn)
    }

    /// The keys that the next changes have taken away or written to.
    async fn next_keys(&mut self, stretch: &mut Stretch) -> Result<Option<Vec<Row>>> {
        let Some(items) = stretch.next().await? else { return Ok(None) };
        let record = &self.load.route.record;
        let id = record.def.id;
        let ancestors = self.load.loader.state.ancestors(record);
        let mut keys = HashSet::default();
        for item in items {
            match item {
                Item::Row(change, _) if change.cascades && ancestors.contains(&change.table.id) => {
                    return Err(doubt("a cascade may have changed its rows"));
                }
                Item::Row(change, _) if change.table.id == id => {
                    let types = |def: &TableDef| def.columns.iter().map(|column| column.ty.kind).collect::<Vec<_>>();
                    if change.table.version != record.def.version && types(&change.table) != types(&record.def) {
                        return Err(doubt("it was altered"));
                    }
                    let images = change.op.before().into_iter().chain(change.op.after());
                    keys.extend(images.map(|row| key_of(row, &self.places.stream)));
                }
                Item::Truncate(truncation) if truncation.table == id => return Err(doubt("it was truncated")),
                Item::Ddl(ddl) if ddl.table == id => return Err(doubt("it was altered")),
                _ => {}
            }
        }
        if keys.iter().flatten().any(Cell::is_absent) {
            return Err(doubt("the log lacks the key of a change"));
        }
        Ok(Some(keys.into_iter().collect()))
    }

    async fn delete(&mut self, keys: &[Row]) -> Result<()> {
        let binding = self.load.route.binding()?;
        let spread = |key: &Row| {
            let mut row = vec![Cell::Absent; binding.source.columns.len()];
            self.places.target.iter().zip(key).for_each(|(at, cell)| row[*at] = cell.clone());
            row
        };
        let rows: Vec<_> = keys.iter().map(spread).collect();
        let rows: Vec<_> = rows.iter().collect();
        // A key that is yet to be loaded must not take away another that the target's collation has for the same.
        let found =
            if rows.is_empty() { Vec::new() } else { self.writer.transaction.find(binding, &rows, true).await? };
        let present: Vec<_> =
            rows.into_iter().zip(found).filter(|(_, is_there)| *is_there).map(|(row, _)| (row, 1)).collect();
        if !present.is_empty() {
            self.deleted += self.writer.transaction.write(binding, &Step::Delete(present)).await?.cast_signed();
        }
        Ok(())
    }

    async fn read_again(&mut self, snapshot: &mut dyn Snapshot, part: Part<'_>) -> Result<()> {
        let load = self.load;
        let (sender, mut chunks) = mpsc::channel::<Vec<Row>>(1);
        // After an error it takes the rest all the same, so that the snapshot can go on to the whole table.
        let writing = async {
            let mut outcome = Ok(());
            while let Some(rows) = chunks.recv().await {
                if outcome.is_ok() {
                    outcome = self.replace(rows).await;
                }
            }
            outcome
        };
        let (read, written) = tokio::join!(snapshot.read(&load.def, part, sender), writing);
        read.and(written)
    }

    /// A row that has changed twice may come twice.
    async fn replace(&mut self, rows: Vec<Row>) -> Result<()> {
        let load = self.load;
        self.delete(&rows.iter().map(|row| key_of(row, &load.def.key)).collect::<Vec<_>>()).await?;
        load.write(self.writer, &load.tasks(&load.changes(rows, std::iter::repeat(0))?)).await
    }
}
