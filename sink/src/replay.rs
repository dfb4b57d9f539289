//! `strait sink GROUP --replay FILE`: applies discarded changes, through the group's MAPs as they are now.
//!
//! **Invariant:** a change is applied in the transaction that lists it in `strait_replays`, so no second replay and no
//! repeated record applies it again. That transaction holds the sink's checkpoints, so a running sink waits for it.
//!
//! A change whose row has had a later one is left alone, since it would put old values over newer ones.

use crate::Sink;
use crate::apply::{Task, Writer, name_change};
use crate::checkpoint::{Checkpoint, Checkpoints};
use crate::discards::{Discards, Record};
use crate::lane::Lane;
use crate::outlook::Outlook;
use foldhash::{HashMap, HashSet};
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use strait_bus::{Delivery, Item, ReadRequest, Reader, State};
use strait_runtime::{Code, Error, Findings, Result, Service};
use strait_schemas::{Cell, Change, Position, TableId, Truncation};

const LEDGER: &str = "strait_replays";
const DEFINITION: &str = "(
  sink VARCHAR(64) NOT NULL,
  stream_id VARCHAR(32) NOT NULL,
  target_table VARCHAR(300) NOT NULL,
  source_table BIGINT NOT NULL,
  map INT NOT NULL,
  csn BIGINT NOT NULL,
  seq BIGINT NOT NULL,
  PRIMARY KEY (sink, stream_id, target_table, source_table, map, csn, seq)
)";

#[derive(Default)]
pub struct Replayed {
    pub applied: usize,
    /// By an earlier replay.
    pub already: usize,
    /// Why each of the others is still to do.
    pub left: Vec<Error>,
}

struct Entry {
    record: Record,
    /// None for a truncate.
    change: Option<Change>,
}

type RowKey = (TableId, Vec<Cell>);

/// The rows that a change touches. A table with no key has none that can be told apart.
fn keys(change: &Change) -> impl Iterator<Item = RowKey> {
    let (table, images) = (&change.table, change.op.before().into_iter().chain(change.op.after()));
    images
        .filter(|_| !table.key.is_empty())
        .map(|row| (table.id, table.key.iter().map(|at| row[*at].clone()).collect()))
}

impl Entry {
    fn id(&self) -> (Position, TableId, String, usize) {
        (self.record.position, self.record.definition.id, self.record.target.clone(), self.record.map)
    }

    fn refusal(&self, why: impl std::fmt::Display, remedy: &str) -> Error {
        let Record { op, table, position, .. } = &self.record;
        let key =
            self.change.as_ref().map(|change| format!(" row {} of", change.table.describe_key(change.op.subject())));
        Error::new(
            Code::DiscardFile,
            format!("will not {op}{} {table}, at position {position}: {why}", key.unwrap_or_default()),
        )
        .remedy(remedy)
    }
}

/// In commit order, and each once.
fn read_entries(files: &[PathBuf], service: &Service) -> Result<Vec<Entry>> {
    let (sink, mut entries, mut others) = (service.group(), Vec::new(), None);
    for path in files {
        let unreadable = |error| Error::new(Code::Usage, format!("cannot read {}: {error}", path.display()));
        for (index, line) in BufReader::new(File::open(path).map_err(unreadable)?).split(b'\n').enumerate() {
            let line = line.map_err(unreadable)?;
            let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
            let entry = || Record::parse(line).and_then(|record| Ok(Entry { change: record.change()?, record }));
            let located = |mut error: Error| {
                error.remedy.get_or_insert_with(|| "mend or remove that line; nothing was applied".into());
                error.context(format_args!("{}:{}", path.display(), index + 1))
            };
            match (!line.is_empty()).then(entry).transpose().map_err(located)? {
                Some(entry) if entry.record.sink.eq_ignore_ascii_case(sink) => entries.push(entry),
                other => others = other.map(|entry| entry.record.sink).or(others),
            }
        }
    }
    if let Some(other) = others.as_ref().filter(|_| entries.is_empty()) {
        return Err(Error::new(Code::Usage, format!("those are discards of sink {other}, not of {sink}"))
            .remedy("name that group"));
    }
    others.inspect(|other| service.warn(format_args!("the records of other sinks, such as {other}, are passed over")));
    entries.sort_by_cached_key(Entry::id);
    entries.dedup_by_key(|entry| entry.id());
    Ok(entries)
}

/// For each row that is to be replayed, and with no key for a truncate, the changes that it has had since.
type Later = HashMap<RowKey, Vec<Position>>;

impl Sink {
    async fn later_changes(&self, state: &State, entries: &[Entry], rows: &[Checkpoint]) -> Result<Later> {
        let (mut later, mut tables) = (Later::default(), HashMap::default());
        for (entry, change) in entries.iter().filter_map(|entry| Some((entry, entry.change.as_ref()?))) {
            later.extend(keys(change).map(|key| (key, Vec::new())));
            tables.entry(change.table.id).or_insert(if entry.record.op == "load" {
                Position::end_of(change.position.csn)
            } else {
                change.position
            });
        }
        let applied =
            rows.iter().filter(|row| tables.contains_key(&row.source_table)).map(|row| row.applied_up_to().csn).max();
        let Some(end) =
            applied.zip(state.progress.as_ref()).map(|(applied, progress)| applied.min(progress.commit.complete.csn))
        else {
            return Ok(later);
        };
        let start =
            entries.iter().map(|entry| entry.record.cursor).min_by_key(|cursor| cursor.offset).unwrap_or_default();
        let request = ReadRequest { start, tables, catalog_version: i64::MAX, group: None, transactions: false };
        let mut reader = Reader::start(self.stream(), request)?;
        loop {
            let unchecked = |error: Error| {
                error
                    .context("cannot look for later changes to these rows")
                    .remedy("pass --force to replay without that")
            };
            let Delivery::Piece(piece) = reader.next().await.map_err(unchecked)? else { continue };
            for item in &piece.items {
                match item {
                    Item::Row(change, _) => keys(change)
                        .for_each(|key| later.get_mut(&key).into_iter().for_each(|list| list.push(change.position))),
                    Item::Ddl(_) => {}
                    Item::Truncate(Truncation { table, position, .. }) => {
                        later.entry((*table, Vec::new())).or_default().push(*position)
                    }
                }
            }
            if piece.ends_span && piece.span.complete.csn >= end {
                return Ok(later);
            }
        }
    }

    /// With `force`, later changes do not count.
    pub async fn replay(&self, files: &[PathBuf], force: bool, service: Service) -> Result<Replayed> {
        let mut entries = read_entries(files, &service)?;
        let (state, (mut target, mut store)) = (self.stream().state().await?, self.connect().await?);
        store.secret = state.secret.clone();
        let rows = store.read(target.database()).await?;
        self.check_names(&state, &rows)?;
        let (config, mut findings) = (self.config_for(&state), Findings::default());
        let outlook = Outlook::new(&config, &state, &rows, None);
        let wires = self.wiring(&outlook).wire(&mut *target, &store, &mut findings).await?.wires;
        findings.take_result()?;
        let discards = Discards::new(&self.config, self.surroundings.zone.clone(), "", service.instance());
        if !rows.is_empty() {
            store.mark_writes(&mut *target).await?;
        }
        let mut writer = Writer::new(target, &state, discards, None, service);
        let ledger = Ledger::open(&mut writer, &store, &self.config.name).await?;
        let (rows, count) = (store.read(writer.target.database()).await?, entries.len());
        // Only now is it sure to reach as far as the checkpoints.
        let state = self.stream().state().await?;
        let done = ledger.read(&mut writer).await?;
        entries.retain(|entry| !done.contains(&(entry.record.stream_id.clone(), entry.id())));
        let mut outcome = Replayed { already: count - entries.len(), ..Replayed::default() };

        let ready = wires.into_iter().filter(|wire| wire.checkpoint.is_some() && !wire.needs_load);
        let lanes = ready.map(|wire| Lane::new(wire, &rows)).collect::<Result<_>>()?;
        let stream_id = state.stream.as_ref().map(|record| record.id.clone()).unwrap_or_default();
        let (entries, foreign): (Vec<_>, Vec<_>) =
            entries.into_iter().partition(|entry| entry.record.stream_id == stream_id);
        let earlier =
            |entry: &Entry| entry.refusal("it comes from an earlier stream of this name", "mend the row yourself");
        outcome.left.extend(foreign.iter().map(earlier));
        let later = if force { Later::default() } else { self.later_changes(&state, &entries, &rows).await? };
        let pending = entries.iter().map(|entry| (entry.record.position, entry.record.target.clone())).collect();
        let mut replay = Replay { sink: self, lanes, later, pending, blocked: HashSet::default(), force };
        let go_together = |a: &Entry, b: &Entry| {
            a.record.with_transaction && b.record.with_transaction && a.record.position.csn == b.record.position.csn
        };
        for group in entries.chunk_by(go_together) {
            match replay.apply(group, &mut writer).await? {
                Ok(()) => {
                    ledger.add(&mut writer, group).await?;
                    outcome.applied += group.len();
                }
                Err(error) => {
                    let changes = group.iter().filter_map(|entry| Some((entry.change.as_ref()?, &entry.record.target)));
                    changes.for_each(|(change, target)| {
                        replay.blocked.extend(keys(change).map(|key| (key, target.clone())))
                    });
                    outcome.left.push(error);
                }
            }
        }
        writer.target.database().execute("COMMIT".into()).await.map(|_| outcome)
    }
}

struct Replay<'a> {
    sink: &'a Sink,
    lanes: Vec<Lane>,
    later: Later,
    /// The changes that are still to be replayed, by position and target table.
    pending: HashSet<(Position, String)>,
    /// The rows, with their target table, that an earlier change could not be replayed to.
    blocked: HashSet<(RowKey, String)>,
    force: bool,
}

impl Replay<'_> {
    fn check(&self, entry: &Entry, lane: &Lane, keeps_history: bool) -> Result<()> {
        let (record, row, anyway) = (&entry.record, &lane.checkpoint, "mend the row yourself, or pass --force");
        if record.position > row.applied_up_to() {
            return Err(entry.refusal("the sink has not passed it, and will come to it", "start the sink"));
        }
        if row.loaded_csn.is_some_and(|csn| csn > record.position.csn) {
            return Err(entry.refusal("its table has been loaded since", "remove the record"));
        }
        if self.force {
            return Ok(());
        }
        let Some(change) = &entry.change else {
            return Err(entry.refusal("it would also delete the rows written since", anyway));
        };
        if keeps_history {
            return Ok(());
        }
        // The rows that it reached on the source are no longer those that the target has under its key.
        if change.cascades {
            let fix = "run `strait load` for its table and those that it cascades to; or pass --force, and mend those yourself";
            return Err(entry.refusal("it cascaded to other tables, which a replay cannot repeat", fix));
        }
        if keys(change).any(|key| self.blocked.contains(&(key, record.target.clone()))) {
            return Err(entry.refusal("an earlier change to the row is still to do", "see to that one first"));
        }
        let lists = keys(change).chain([(change.table.id, Vec::new())]).filter_map(|key| self.later.get(&key));
        let was_applied = |at: &&Position| {
            **at > record.position
                && **at <= row.applied_up_to()
                && !self.pending.contains(&(**at, record.target.clone()))
        };
        match lists.flatten().find(was_applied) {
            Some(at) => Err(entry.refusal(format_args!("the row has changed again, at position {at}"), anyway)),
            None => Ok(()),
        }
    }

    /// All of them or none. The outer error ends the replay.
    async fn apply(&mut self, entries: &[Entry], writer: &mut Writer) -> Result<Result<()>> {
        let mut tasks = Vec::<Task<'_>>::new();
        for entry in entries {
            let record = &entry.record;
            let is_its = |lane: &Lane| {
                lane.record.def.id == record.definition.id && lane.checkpoint.target_table == record.target
            };
            let Some(at) = self.lanes.iter().position(is_its) else {
                return Ok(Err(entry.refusal(
                    format_args!("the sink does not apply it to {} now", record.target),
                    "restore that MAP",
                )));
            };
            let lane = &mut self.lanes[at];
            if let Err(error) = lane.bind(&record.definition, &mut *writer.target, &self.sink.surroundings) {
                return Ok(Err(error));
            }
            let truncation = Truncation { table: record.definition.id, position: record.position, is_ddl: true };
            let mut made = Vec::new();
            match &entry.change {
                Some(change) => lane.add_tasks(&mut made, at, change, &record.transaction),
                None => made.extend(lane.truncate_task(at, truncation, Some(true), &record.transaction)),
            }
            made.retain(|task| entry.change.is_none() || task.map == record.map);
            if made.is_empty() {
                return Ok(
                    Err(entry.refusal(format_args!("its MAP to {} is gone", record.target), "restore that MAP")),
                );
            }
            let keeps_history =
                made.iter().all(|task| task.binding.outlet.rule.has(strait_params::Toggle::InsertAllRecords));
            if let Err(error) = self.check(entry, &self.lanes[at], keeps_history) {
                return Ok(Err(error));
            }
            tasks.extend(made);
        }
        if writer.attempt(&tasks, true).await?.is_ok() {
            return Ok(Ok(()));
        }
        // One by one, which names the change, or gets past a fold that the target cannot take.
        writer.target.database().execute("SAVEPOINT strait_replay".into()).await?;
        let mut outcome = Ok(());
        for (index, task) in tasks.iter().enumerate() {
            if let Err(error) = writer.attempt(std::slice::from_ref(task), index + 1 == tasks.len()).await? {
                outcome = Err(name_change(error, task, writer.target.database()));
                writer.target.database().execute("ROLLBACK TO SAVEPOINT strait_replay".into()).await?;
                break;
            }
        }
        writer.target.database().execute("RELEASE SAVEPOINT strait_replay".into()).await.map(|_| outcome)
    }
}

/// One sink's rows of `strait_replays`.
struct Ledger {
    table: String,
    sink: String,
}

impl Ledger {
    /// Also begins the transaction.
    async fn open(writer: &mut Writer, store: &Checkpoints, sink: &str) -> Result<Self> {
        let name = store.neighbour(&writer.target.database().own_name(LEDGER));
        let table = writer.target.database().quote_table(&name);
        writer.target.create_own_table(&table, DEFINITION).await?;
        store.hold(&mut *writer.target).await?;
        let database = writer.target.database();
        Ok(Self { table, sink: database.quote_text(&sink.to_lowercase()) })
    }

    async fn read(&self, writer: &mut Writer) -> Result<HashSet<(String, (Position, TableId, String, usize))>> {
        let sql = format!(
            "SELECT stream_id, csn, seq, source_table, target_table, map FROM {} WHERE sink = {}",
            self.table, self.sink
        );
        let mut done = HashSet::default();
        for row in writer.target.database().query(sql).await? {
            let position = Position { csn: row.parse(1)?, seq: row.parse(2)? };
            done.insert((row.text(0).into(), (position, TableId(row.parse(3)?), row.text(4).into(), row.parse(5)?)));
        }
        Ok(done)
    }

    async fn add(&self, writer: &mut Writer, entries: &[Entry]) -> Result<()> {
        let database = writer.target.database();
        for chunk in entries.chunks(500) {
            let values = chunk.iter().map(|entry| {
                let (Position { csn, seq }, TableId(source), target, map) = entry.id();
                let (stream, target) = (database.quote_text(&entry.record.stream_id), database.quote_text(&target));
                format!(
                    "INSERT INTO {} VALUES ({}, {stream}, {target}, {source}, {map}, {csn}, {seq});",
                    self.table, self.sink
                )
            });
            let sql = values.collect();
            database.execute(sql).await?;
        }
        Ok(())
    }
}
