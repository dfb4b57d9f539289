//! The discard file: one JSON line for each change that a rule or an operator has set aside.
//!
//! **Invariant:** a record is on disk before the checkpoint passes its change. Records wait in a file with no name
//! until their target transaction is about to commit. A crash between writing them and that commit leaves records
//! past the checkpoint, and the next start removes those, since their changes come again.

use super::context::Context;
use crate::model::{Checkpoints, RouteKey};
use crate::plan::Task;
use jiff::ZonedDateTime;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use strait_bus::Cursor;
use strait_params::{DiscardConfig, Rollover};
use strait_runtime::{Code, Error, Result, Service, failpoint};
use strait_schemas::{Change, IfMissing, Op, Position, TableDef, Transaction};

const FORMAT: i64 = 1;

/// `docs/reference/conflicts.md` describes the fields. They are only ever added.
#[derive(Serialize, Deserialize)]
pub struct Record {
    format: i64,
    pub sink: String,
    pub table: String,
    pub target: String,
    pub op: String,
    #[serde(flatten)]
    pub position: Position,
    code: String,
    error: String,
    before: Option<Map<String, Json>>,
    after: Option<Map<String, Json>>,
    tokens: Vec<(String, String)>,
    if_missing: IfMissing,
    pub transaction: Transaction,
    /// Whether its transaction was set aside as a whole.
    pub with_transaction: bool,
    /// The number of its MAP among those from this table to this target.
    pub map: usize,
    pub stream_id: String,
    /// A place in the stream before it.
    pub cursor: Cursor,
    owner: String,
    pub definition: Arc<TableDef>,
}

impl Record {
    pub fn parse(line: &[u8]) -> Result<Self> {
        let damaged = |error| Error::new(Code::DiscardFile, format!("this is no discard record: {error}"));
        let json: Json = serde_json::from_slice(line).map_err(damaged)?;
        if let Some(found) = json["format"].as_i64().filter(|found| *found > FORMAT) {
            let message = format!("the record is in format {found}, and this release reads formats up to {FORMAT}");
            return Err(Error::new(Code::NewerFormat, message).remedy("replay it with the Strait that wrote it"));
        }
        serde_json::from_value(json).map_err(damaged)
    }

    /// None for a truncate.
    pub fn change(&self) -> Result<Option<Change>> {
        let damaged = || Error::new(Code::DiscardFile, "the record's rows do not go with its op and definition");
        let row = |image: &Option<_>| {
            image.as_ref().map(|image| self.definition.row_from_json(image).ok_or_else(damaged)).transpose()
        };
        let op = match (self.op.as_str(), row(&self.before)?, row(&self.after)?) {
            _ if !self.definition.is_consistent() => return Err(damaged()),
            ("truncate", ..) => return Ok(None),
            ("insert" | "load", _, Some(after)) => Op::Insert { after },
            ("update", before, Some(after)) => Op::Update { before, after },
            ("delete", Some(before), _) => Op::Delete { before },
            _ => return Err(damaged()),
        };
        let table = self.definition.clone();
        let tokens = self.tokens.clone();
        Ok(Some(Change { if_missing: self.if_missing, tokens, ..Change::new(table, self.position, op) }))
    }
}

pub struct Discards {
    config: DiscardConfig,
    zone: TimeZone,
    sink: String,
    stream_id: String,
    worker: String,
    /// A place in the stream before the changes that are being applied.
    pub cursor: Cursor,
    waiting: Option<File>,
    waiting_bytes: u64,
}

/// The latest time at or before `now` that a rollover names.
fn latest(rollover: Rollover, now: &ZonedDateTime) -> Option<ZonedDateTime> {
    let days = std::iter::successors(Some(now.date()), |day| day.yesterday().ok()).take(8);
    let days = days.filter(|day| rollover.weekday.is_none_or(|wanted| day.weekday().to_sunday_zero_offset() == wanted));
    days.filter_map(|day| day.at(rollover.hour, rollover.minute, 0, 0).to_zoned_datetime(now.time_zone().clone()).ok())
        .find(|at| at <= now)
}

impl Discards {
    pub fn new(context: &Context<'_>, stream_id: &str) -> Self {
        Self {
            config: context.config.discards.clone(),
            zone: context.surroundings.zone.clone(),
            sink: context.config.name.clone(),
            stream_id: stream_id.into(),
            worker: context.worker.into(),
            cursor: Cursor::default(),
            waiting: None,
            waiting_bytes: 0,
        }
    }

    fn error(&self, error: &io::Error) -> Error {
        Error::new(Code::DiscardFile, format!("cannot write the discard file {}: {error}", self.config.path.display()))
            .remedy("make room, or name another with DISCARDFILE, and start again; nothing is lost")
    }

    fn folder(&self) -> &Path {
        self.config.path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
    }

    /// Several sinks may name one file, so it is locked.
    fn open(&self) -> io::Result<File> {
        let file = File::options().read(true).append(true).create(true).mode(0o600).open(&self.config.path)?;
        file.lock().map(|()| file)
    }

    /// Renames the file to the first free one of `NAME0.dsc`, `NAME1.dsc` and so on.
    fn set_aside(&self, service: &Service) -> io::Result<()> {
        let path = &self.config.path;
        let ending = path.extension().map(|ending| format!(".{}", ending.display())).unwrap_or_default();
        let numbered = |number: u32| {
            path.with_file_name(format!("{}{number}{ending}", path.file_stem().unwrap_or_default().display()))
        };
        let free: PathBuf = (0..u32::MAX).map(numbered).find(|path| !path.exists()).unwrap_or_default();
        fs::rename(path, &free).map(|()| service.info(format_args!("earlier discards are now in {}", free.display())))
    }

    /// Cuts off what `owners` wrote, and did not commit, for the tables that this worker now has. With `is_start`, it
    /// also does PURGE.
    pub fn recover(
        &self,
        checkpoints: &Checkpoints,
        owners: &BTreeSet<&str>,
        is_start: bool,
        service: &Service,
    ) -> Result<()> {
        if !fs::metadata(&self.config.path).is_ok_and(|about| about.is_file() && about.len() > 0) {
            return Ok(());
        }
        let is_uncommitted = |record: Record| {
            let is_theirs = owners.contains(&*record.owner) && record.sink.eq_ignore_ascii_case(&self.sink);
            let row = checkpoints.get(&RouteKey { source: record.definition.id, target: record.target });
            let row = row.filter(|row| is_theirs && row.owner == self.worker);
            row.is_some_and(|row| record.position > row.applied_up_to().max(row.load.reached()))
        };
        let recover = || {
            let file = self.open()?;
            let mut line = Vec::new();
            let mut read = 0;
            let mut kept = 0;
            let mut lines = BufReader::new(&file);
            // Anything else is what GoldenGate left there.
            let is_ours = {
                let start = lines.fill_buf()?.trim_ascii_start();
                start.is_empty() || start.starts_with(b"{")
            };
            while is_ours && lines.read_until(b'\n', &mut line)? > 0 {
                read += line.len() as u64;
                // A line with no end was torn, unless someone has saved the file that way.
                if Record::parse(&line).map_or(line.ends_with(b"\n"), |record| !is_uncommitted(record)) {
                    // What lies before another sink's records cannot be cut off, so it becomes blanks before those.
                    let stale = read - line.len() as u64 - kept;
                    if stale > 0 {
                        let mut place = File::options().write(true).open(&self.config.path)?;
                        place.seek(io::SeekFrom::Start(kept))?;
                        io::copy(&mut io::repeat(b' ').take(stale), &mut place).and_then(|_| place.sync_all())?;
                    }
                    kept = read;
                }
                line.clear();
            }
            if kept < read {
                file.set_len(kept).and_then(|()| file.sync_all())?;
            }
            if !is_ours || (is_start && self.config.starts_afresh && kept > 0) {
                self.set_aside(service)
            } else {
                Ok(())
            }
        };
        tokio::task::block_in_place(recover).map_err(|error| self.error(&error))
    }

    /// How much is waiting, for [`Self::rewind`].
    pub fn pending(&self) -> u64 {
        self.waiting_bytes
    }

    pub fn rewind(&mut self, pending: u64) {
        self.waiting_bytes = pending;
    }

    pub fn add(&mut self, task: &Task<'_>, error: &Error, with_transaction: bool) -> Result<()> {
        let change = task.source_change();
        let definition = task.binding.input.clone();
        let record = Record {
            format: FORMAT,
            sink: self.sink.clone(),
            table: definition.name.to_string(),
            target: task.binding.target.info.def.name.to_string(),
            op: change.map_or("truncate", |change| change.op.name()).into(),
            position: task.position(),
            code: error.code.as_str().into(),
            error: error.message.clone(),
            before: change.and_then(|change| change.op.before()).map(|row| definition.row_to_json(row)),
            after: change.and_then(|change| change.op.after()).map(|row| definition.row_to_json(row)),
            tokens: change.map(|change| change.tokens.clone()).unwrap_or_default(),
            if_missing: change.map(|change| change.if_missing).unwrap_or_default(),
            transaction: task.transaction.clone(),
            with_transaction,
            map: task.map,
            stream_id: self.stream_id.clone(),
            cursor: self.cursor,
            owner: self.worker.clone(),
            definition,
        };
        let line = serde_json::to_string(&record).map_err(Error::internal)? + "\n";
        self.check_room(self.waiting_bytes + line.len() as u64)?;
        let file = self
            .waiting
            .take()
            .map_or_else(|| fs::create_dir_all(self.folder()).and_then(|()| tempfile::tempfile_in(self.folder())), Ok);
        let file = file.and_then(|file| file.write_all_at(line.as_bytes(), self.waiting_bytes).map(|()| file));
        self.waiting = Some(file.map_err(|error| self.error(&error))?);
        self.waiting_bytes += line.len() as u64;
        Ok(())
    }

    fn check_room(&self, bytes: u64) -> Result<()> {
        if bytes <= self.config.most_bytes {
            return Ok(());
        }
        let path = self.config.path.display();
        let most = self.config.most_bytes;
        Err(Error::new(Code::DiscardFile, format!("the discard file {path} would pass its limit of {most} bytes"))
            .remedy("look at why so much is discarded; then move the file away, or raise DISCARDFILE's MEGABYTES, and start again"))
    }

    fn is_due_to_roll(&self, about: &fs::Metadata) -> bool {
        let written = about.modified().ok().and_then(|at| jiff::Timestamp::try_from(at).ok());
        let now = jiff::Timestamp::now().to_zoned_datetime(self.zone.clone());
        let mut times = self.config.rollovers.iter().filter_map(|rollover| latest(*rollover, &now));
        about.len() > 0 && times.any(|at| written.is_some_and(|written| written < at.timestamp()))
    }

    /// Makes what is waiting durable.
    pub fn flush(&mut self, service: &Service) -> Result<()> {
        let Some(mut waiting) = self.waiting.take().filter(|_| self.waiting_bytes > 0) else { return Ok(()) };
        let bytes = self.waiting_bytes;
        let failed = |error| self.error(&error);
        if fs::metadata(&self.config.path).is_ok_and(|about| self.is_due_to_roll(&about)) {
            self.set_aside(service).map_err(failed)?;
        }
        let mut file = self.open().map_err(failed)?;
        let length = file.metadata().map_err(failed)?.len();
        self.check_room(length + bytes)?;
        let append = || {
            let mut last = [b'\n'];
            file.read_at(&mut last, length.saturating_sub(1))?;
            waiting.rewind()?;
            let separator: &[u8] = if last == *b"\n" { b"" } else { b"\n" };
            io::copy(&mut separator.chain(waiting.take(bytes)), &mut file)?;
            file.sync_all()?;
            File::open(self.folder())?.sync_all()
        };
        tokio::task::block_in_place(append).map_err(failed)?;
        self.waiting_bytes = 0;
        failpoint::reach(failpoint::SINK_DISCARDS_WRITTEN);
        Ok(())
    }
}
