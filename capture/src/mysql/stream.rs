//! Reads the binlog, and finds where its transactions begin and end.
//!
//! **Invariant:** a transaction's CSN comes from where it begins in the log, and the restart point moves only between
//! transactions, so reading again meets every table map and gives the same positions. An XA transaction is logged when
//! it is prepared, and published when it commits. The restart point also names where the oldest prepared one begins:
//! after a crash the log is read from there, for nothing but those.

use super::audit::Audit;
use super::events::{self, Event, HEADER_LEN, Header, LARGEST_EVENT, Opening, Query};
use super::prerequisites::check_replica;
use super::rds;
use super::tables::Tables;
use crate::source::{Entry, Log, log_lost};
use async_trait::async_trait;
use bytes::Bytes;
use std::io::{self, BufReader, Read, Seek, Write};
use std::time::Duration;
use strait_bus::Uncovered;
use strait_databases::Database;
use strait_databases::mysql::sql::Statement;
use strait_databases::mysql::{Binlog, Gtid, Location, Place, Restart, Witness};
use strait_runtime::{Code, Error, Result, Service};
use strait_schemas::{CommitRecord, Csn, Event as StreamEvent, Progress, Transaction};
use tempfile::SpooledTempFile;
use tokio::time::{Instant, timeout_at};

const TICK: Duration = Duration::from_secs(1);
/// The server sends a heartbeat twice a second, but none while it looks for a GTID in a long file.
const SILENT_TICKS_ALLOWED: u32 = 60;
/// One read ends after this many bytes of events.
const RUN_BYTES: usize = 256 << 10;
/// A prepared transaction that is larger waits in a file.
const PREPARED_IN_MEMORY: usize = 64 << 10;

struct Prepared {
    xid: String,
    start: Place,
    events: SpooledTempFile,
}

/// A transaction, or a statement by itself.
struct Group {
    gtid: Option<Gtid>,
    start: Location,
    is_transaction: bool,
    /// It stands before the transaction that is published in part, so it may change no captured table.
    is_stray: bool,
    /// It is published, or changes nothing.
    is_passed: bool,
    preparing: Option<Prepared>,
}

/// Events that are read before the log's next: those of a compressed transaction, or of one that was prepared.
struct Nested {
    events: Box<dyn Read + Send>,
    bytes_left: u64,
    ends_group: bool,
}

pub struct BinlogStream {
    tables: Tables,
    binlog: Binlog,
    service: Service,
    restart: Restart,
    /// Where reading is. The GTIDs are those before the open group.
    at: Place,
    /// Whether that is before `restart.seen`.
    is_behind: bool,
    has_checksums: bool,
    /// What has been read of the file that reading is in.
    witness: Option<Witness>,
    /// The latest event as the file has it, with its offset.
    latest: (u64, Bytes),
    audit: Audit,
    /// As they were last announced.
    uncovered: Option<Vec<Uncovered>>,
    group: Option<Group>,
    nested: Vec<Nested>,
    prepared: Vec<Prepared>,
    /// The id and the CSN of a transaction that is published in part.
    unfinished: Option<(String, Csn)>,
    csn: Csn,
    time_ms: i64,
    /// A time on the source's clock, and the CSN at which its log ended then.
    probe: Option<(i64, Csn)>,
    /// None until the server has been asked.
    is_rds: Option<bool>,
    has_resumed: bool,
    next_tick: Instant,
    silent_ticks: u32,
}

fn spool_error(error: io::Error) -> Error {
    Error::new(Code::Unavailable, format!("cannot keep a prepared XA transaction in a temporary file: {error}"))
        .remedy("make room in TMPDIR")
}

impl BinlogStream {
    pub async fn start(
        tables: Tables,
        restart: Restart,
        published: Option<&CommitRecord>,
        reader_id: u32,
        service: Service,
    ) -> Result<Self> {
        let at = restart.prepared.clone().unwrap_or_else(|| restart.seen.clone());
        let binlog = Binlog::open(tables.mysql.login(), tables.mysql.is_mariadb(), reader_id, &at).await?;
        Ok(Self {
            csn: published.map_or_else(|| restart.csn_at(&at.location), |last| Ok(last.complete.csn))?,
            time_ms: published.map_or(0, |last| last.complete.time_ms),
            unfinished: published
                .filter(|last| !last.boundary)
                .map(|last| (last.open_transaction.clone(), last.last.csn)),
            is_behind: restart.prepared.is_some() || at.gtids.is_none(),
            // Until the server says which file it reads from, a place in the log means nothing.
            at: Place { location: Location::default(), ..at },
            tables,
            binlog,
            service,
            restart,
            has_checksums: false,
            witness: None,
            latest: Default::default(),
            audit: Audit::default(),
            uncovered: None,
            group: None,
            nested: Vec::new(),
            prepared: Vec::new(),
            probe: None,
            is_rds: None,
            has_resumed: false,
            next_tick: Instant::now(),
            silent_ticks: 0,
        })
    }

    fn unreadable(&self, what: impl std::fmt::Display) -> Error {
        let source = self.tables.mysql.login();
        let at = &self.at.location;
        Error::new(Code::Unreadable, format!("the binlog of {source} holds {what}, before {at}"))
            .remedy("nothing is lost; please report this, with the server's version")
    }

    fn has_reached_seen(&self, location: &Location) -> bool {
        let seen = &self.restart.seen;
        match seen.location.number() {
            Some(number) => location.number() >= Some(number),
            None => self.at.gtids.as_ref().zip(seen.gtids.as_ref()).is_none_or(|(read, seen)| read.covers(seen)),
        }
    }

    /// Between groups, moves the restart point to where reading is.
    fn progress(&mut self) -> Result<Progress> {
        self.is_behind &= self.group.is_some() || !self.has_reached_seen(&self.at.location);
        if self.group.is_none() && !self.is_behind && self.unfinished.is_none() && !self.at.location.file.is_empty() {
            let csn = self.restart.csn_at(&self.at.location)?;
            if let Some(mut witness) = self.witness.filter(|_| csn >= self.csn) {
                // A reader that has resumed in this file has not been sent its last transaction again.
                let is_same_file = self.restart.seen.location.file == self.at.location.file;
                witness.last =
                    witness.last.or(self.restart.witness.filter(|_| is_same_file).and_then(|known| known.last));
                self.restart.witness = Some(witness);
                self.csn = csn;
                self.restart.seen = self.at.clone();
                self.restart.prepared = self.prepared.first().map(|oldest| oldest.start.clone());
            }
        }
        Ok(Progress { csn: self.csn, time_ms: self.time_ms, restart: self.restart.point() })
    }

    async fn tick(&mut self, entries: &mut Vec<Entry>) -> Result<()> {
        let mysql = &mut self.tables.mysql;
        let row =
            mysql.query_one("SELECT FLOOR(UNIX_TIMESTAMP(NOW(3)) * 1000), @@binlog_expire_logs_seconds".into()).await?;
        let now = row.parse(0)?;
        let is_rds = match self.is_rds {
            Some(known) => known,
            None => *self.is_rds.insert(rds::is_rds(mysql).await?),
        };
        let kept = row.parse(1).ok().filter(|seconds| *seconds > 0).map(Duration::from_secs);
        self.service.set_log_kept(if is_rds { rds::log_kept(mysql).await.ok() } else { kept });
        let end = self.restart.csn_at(&mysql.log_end().await?)?;
        let unlogged = check_replica(mysql).await?;
        self.progress()?;
        for probe in [self.probe.take(), Some((now, end))].into_iter().flatten() {
            if probe.1 <= self.csn {
                self.time_ms = self.time_ms.max(probe.0);
            } else {
                self.probe.get_or_insert(probe);
            }
        }
        if !std::mem::replace(&mut self.has_resumed, true) {
            let (catalog, mut context) = self.tables.split(&self.restart, entries, false);
            catalog.resume(&mut context).await?;
        }
        if std::mem::take(&mut self.tables.catalog.has_gap) {
            // No transaction has this CSN, so what has become of the definitions can stand there as DDL.
            self.tables.begin(self.csn);
            let (catalog, mut context) = self.tables.split(&self.restart, entries, true);
            catalog.adopt_all(&mut context).await?;
        }
        if self.group.is_none() {
            self.notice_unlogged(unlogged, entries).await?;
            let (catalog, mut context) = self.tables.split(&self.restart, entries, false);
            let count = context.entries.len();
            self.audit.check_next_tables(catalog, &mut context).await?;
            self.review_tables(count, entries).await?;
            self.tables.find_cascades(&self.restart, entries).await?;
        }
        entries.push(Entry::Event(StreamEvent::Heartbeat(self.progress()?)));
        let overtaken = self.service.status().log_warning(self.time_ms);
        self.service.set_warnings(self.tables.warnings().into_iter().chain(overtaken).collect());
        self.next_tick = Instant::now() + TICK;
        self.silent_ticks += 1;
        if self.silent_ticks > SILENT_TICKS_ALLOWED {
            return Err(Error::new(Code::Unavailable, format!("{} has gone silent", self.tables.mysql.login())));
        }
        Ok(())
    }

    /// Has every table loaded again if the server has applied changes as a replica and not logged them. `now` is what
    /// [`check_replica`] gives.
    async fn notice_unlogged(&mut self, now: Option<String>, entries: &mut Vec<Entry>) -> Result<()> {
        let Some(earlier) = std::mem::replace(&mut self.restart.unlogged, now) else { return Ok(()) };
        let (catalog, mut context) = self.tables.split(&self.restart, entries, false);
        if context.mysql.query_one("SELECT @@gtid_slave_pos".into()).await?.text(0) != earlier {
            for name in catalog.live_names(context.mysql).await? {
                catalog
                    .adopt(&name, "the source applied changes as a replica, and did not log them", &mut context)
                    .await?;
            }
            self.tables.forget_layouts();
        }
        Ok(())
    }

    /// Between transactions, brings the tables in line with the server's catalog, and says which are not covered.
    /// The entries from number `since` on are changes to tables.
    async fn review_tables(&mut self, since: usize, entries: &mut Vec<Entry>) -> Result<()> {
        let unknown = self.tables.catalog.unknown.take_if(|(end, _)| *end <= self.csn);
        let (catalog, mut context) = self.tables.split(&self.restart, entries, false);
        for name in unknown.iter().flat_map(|(_, names)| names) {
            if !catalog.tables.contains_key(name) {
                catalog.adopt(name, "it had rows before it joined the stream", &mut context).await?;
            }
        }
        self.audit.step(self.csn, catalog, &mut context).await?;
        if entries.len() > since {
            self.tables.forget_layouts();
        }
        let uncovered = self.tables.catalog.uncovered.values();
        if self.uncovered.as_ref().is_none_or(|announced| announced.iter().ne(uncovered.clone())) {
            entries.push(Entry::Uncovered(self.uncovered.insert(uncovered.cloned().collect()).clone()));
        }
        Ok(())
    }

    fn open(&mut self, header: &Header, opening: Opening, entries: &mut Vec<Entry>) -> Result<()> {
        let start =
            Location { offset: self.at.location.offset.saturating_sub(header.size.into()), ..self.at.location.clone() };
        if self.group.is_some() {
            return Err(self.unreadable("a transaction with no end"));
        }
        self.is_behind &= !self.has_reached_seen(&start);
        let seen = &self.restart.seen;
        let is_in_set = opening.gtid.as_ref().zip(seen.gtids.as_ref()).is_some_and(|(gtid, seen)| seen.has(gtid));
        let is_seen = self.is_behind && (is_in_set || seen.location.number().is_some());
        let id = opening.gtid.as_ref().map_or_else(|| start.to_string(), Gtid::to_string);
        // A new primary may have transactions of its own, from its time as a replica.
        let stray = self.unfinished.as_ref().filter(|(wanted, _)| *wanted != id && !is_seen).map(|(_, csn)| *csn);
        stray.into_iter().for_each(|csn| self.tables.begin(csn));
        if !is_seen && stray.is_none() {
            let csn = match self.unfinished.take() {
                Some((_, csn)) => csn,
                None => self.restart.csn_at(&start)? + 1,
            };
            if csn <= self.csn {
                return Err(log_lost(format!(
                    "transaction {id} is new, but stands at {start}, in a part of the log that was read before"
                )));
            }
            let commit_ms = opening.commit_ms.unwrap_or(i64::from(header.seconds) * 1000);
            self.time_ms = self.time_ms.max(commit_ms.min(strait_runtime::process::now_ms()));
            self.tables.begin(csn);
            self.tables.announce(Transaction { id, commit_ms, ..Transaction::default() }, entries);
        }
        let Opening { gtid, is_transaction, prepares, is_void, .. } = opening;
        self.group = Some(Group {
            gtid,
            start,
            is_transaction,
            is_stray: stray.is_some(),
            is_passed: is_seen || is_void,
            preparing: None,
        });
        prepares.into_iter().for_each(|xid| self.prepare(xid));
        Ok(())
    }

    fn prepare(&mut self, xid: String) {
        let Some(group) = &mut self.group else { return };
        let start = Place { location: group.start.clone(), gtids: self.at.gtids.clone() };
        let events = SpooledTempFile::new(PREPARED_IN_MEMORY);
        group.is_transaction = true;
        group.preparing = Some(Prepared { xid, start, events });
    }

    async fn close(&mut self, entries: &mut Vec<Entry>) -> Result<()> {
        let group = self.group.take().ok_or_else(|| self.unreadable("a commit outside a transaction"))?;
        // Once GTIDs are switched off, only the file and the offset are left.
        self.at.gtids = self.at.gtids.take().filter(|_| group.gtid.is_some());
        if let Some((gtids, gtid)) = self.at.gtids.as_mut().zip(group.gtid.as_ref()) {
            gtids.add(gtid);
        }
        if let Some((seen, gtid)) =
            self.restart.seen.gtids.as_mut().zip(group.gtid.as_ref()).filter(|_| self.is_behind && !group.is_passed)
        {
            seen.add(gtid);
        }
        self.prepared.extend(group.preparing);
        self.csn = if self.unfinished.is_some() { self.csn } else { self.csn.max(self.tables.numbering.csn()) };
        if let Some(witness) = &mut self.witness {
            witness.last = Some((self.latest.0, crc32fast::hash(&std::mem::take(&mut self.latest.1))));
        }
        let progress = self.progress()?;
        self.review_tables(entries.len(), entries).await?;
        entries.push(Entry::Event(StreamEvent::Commit(progress)));
        Ok(())
    }

    fn publish_prepared(&mut self, Prepared { mut events, .. }: Prepared) -> Result<()> {
        let bytes_left = events.stream_position().and_then(|end| events.rewind().map(|()| end)).map_err(spool_error)?;
        self.group.iter_mut().for_each(|group| group.is_transaction = true);
        self.nested.push(Nested { events: Box::new(BufReader::new(events)), bytes_left, ends_group: true });
        Ok(())
    }

    async fn query(&mut self, query: Query, event: &Bytes, entries: &mut Vec<Entry>) -> Result<()> {
        let statement = self.tables.parse(&query).await?;
        let Some(group) = &mut self.group else { return Err(self.unreadable("a statement outside a transaction")) };
        let is_passed = group.is_passed;
        match statement {
            Statement::Begin => group.is_transaction = true,
            Statement::XaStart(xid) => self.prepare(xid),
            _ if group.preparing.is_some() => return self.spool(event),
            Statement::Commit => group.is_transaction = false,
            Statement::XaRollback(xid) => self.prepared.retain(|prepared| prepared.xid != xid),
            Statement::XaCommit(xid) => {
                match self.prepared.iter().position(|prepared| prepared.xid == xid).map(|at| self.prepared.remove(at)) {
                    _ if is_passed => {}
                    Some(prepared) => self.publish_prepared(prepared)?,
                    None => {
                        let all = Vec::from_iter(self.tables.catalog.tables.keys().cloned());
                        let reason = "an XA transaction from before the stream began has committed";
                        self.tables.mark_reloads(&all, reason, &self.restart, entries).await?;
                    }
                }
            }
            Statement::Rollback | Statement::RollbackToSavepoint => {
                group.is_transaction &= matches!(statement, Statement::RollbackToSavepoint);
                if !is_passed {
                    self.tables.roll_back(&self.restart, entries).await?;
                }
            }
            Statement::Other => {}
            _ if is_passed => {}
            statement => self.tables.execute(statement, &query, &self.restart, entries).await?,
        }
        if self.group.as_ref().is_some_and(|group| !group.is_transaction) { self.close(entries).await } else { Ok(()) }
    }

    /// The size in its header may count a checksum that is gone.
    fn spool(&mut self, event: &Bytes) -> Result<()> {
        let Some(prepared) = self.group.as_mut().and_then(|group| group.preparing.as_mut()) else { return Ok(()) };
        let header = [&event[..9], &(event.len() as u32).to_le_bytes(), &event[13..HEADER_LEN]].concat();
        prepared
            .events
            .write_all(&header)
            .and_then(|()| prepared.events.write_all(&event[HEADER_LEN..]))
            .map_err(spool_error)
    }

    async fn take(&mut self, header: &Header, event: Bytes, entries: &mut Vec<Entry>) -> Result<()> {
        let unknown = || self.unreadable(format_args!("an event of type {} that Strait cannot read", header.kind));
        let parsed = events::parse(header, &event).ok_or_else(unknown)?;
        let (is_preparing, is_passed) =
            self.group.as_ref().map_or((false, false), |group| (group.preparing.is_some(), group.is_passed));
        match parsed {
            Event::Aside => {}
            Event::Rotate(location) => (self.at.location, self.witness) = (location, None),
            Event::Open(opening) => self.open(header, opening, entries)?,
            Event::Incident if self.is_behind => {}
            Event::Incident => {
                return Err(log_lost(format!(
                    "the source has noted an incident in its binlog, before {}",
                    self.at.location
                )));
            }
            _ if self.group.is_none() => return Err(self.unreadable("a change outside a transaction")),
            Event::Query(query) => self.query(query, &event, entries).await?,
            Event::Payload(events, bytes_left) => self.nested.push(Nested { events, bytes_left, ends_group: false }),
            Event::Commit => self.close(entries).await?,
            Event::XaPrepare { is_commit } => {
                match self.group.as_mut().and_then(|group| group.preparing.take_if(|_| is_commit)) {
                    Some(prepared) if !is_passed => self.publish_prepared(prepared)?,
                    _ => self.close(entries).await?,
                }
            }
            Event::TableMap(..) | Event::Rows(_) if is_preparing => self.spool(&event)?,
            Event::TableMap(..) | Event::Rows(_) if is_passed => {}
            Event::TableMap(number, bytes) => self.tables.map(number, &bytes, &self.restart, entries).await?,
            Event::Rows(rows) => self.tables.rows(rows, &self.restart, entries).await?,
        }
        Ok(())
    }

    /// The next event, if it has come.
    async fn next_event(&mut self, entries: &mut Vec<Entry>) -> Result<Option<(Header, Bytes)>> {
        while let Some(ended) = self.nested.pop_if(|nested| nested.bytes_left == 0) {
            if ended.ends_group {
                self.close(entries).await?;
            }
        }
        if let Some(Nested { events, bytes_left, .. }) = self.nested.last_mut() {
            let mut read = || {
                let mut event = vec![0; HEADER_LEN];
                let header = events.read_exact(&mut event).ok().and(Header::read(&event))?;
                let size = Some(header.size as usize).filter(|size| (HEADER_LEN..=LARGEST_EVENT).contains(size))?;
                *bytes_left = bytes_left.checked_sub(size as u64)?;
                event.resize(size, 0);
                events.read_exact(&mut event[HEADER_LEN..]).ok().map(|()| (header, event.into()))
            };
            return read().map(Some).ok_or_else(|| self.unreadable("a compressed transaction that is damaged"));
        }
        let lost = |error: Error| if error.code == Code::LogLost { log_lost(error.message) } else { error };
        let Some(event) = self.binlog.buffered_event().map_err(lost)? else { return Ok(None) };
        let checked = Header::read(&event).zip(events::strip_checksum(event, &mut self.has_checksums));
        let (header, event) = checked.ok_or_else(|| self.unreadable("an event that is damaged"))?;
        // The header has only 32 bits of the offset, and a file may be longer.
        let step = header.end.wrapping_sub(self.at.location.offset as u32);
        if header.end != 0 && !header.describes_file() && step < 1 << 31 {
            self.at.location.offset += u64::from(step);
        }
        if header.describes_file() {
            self.witness = Some(Witness { begun: header.seconds, last: None });
        }
        self.latest = (self.at.location.offset.saturating_sub(header.size.into()), event.clone());
        Ok(Some((header, event)))
    }
}

#[async_trait]
impl Log for BinlogStream {
    async fn read(&mut self) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        let mut bytes = 0;
        while bytes < RUN_BYTES {
            if Instant::now() >= self.next_tick {
                self.tick(&mut entries).await?;
            }
            if let Some((header, event)) = self.next_event(&mut entries).await? {
                bytes += event.len();
                self.silent_ticks = 0;
                let is_stray = self.group.as_ref().is_some_and(|group| group.is_stray);
                let count = entries.len();
                let mut outcome = self.take(&header, event, &mut entries).await;
                if is_stray
                    && entries[count..].iter().any(|entry| !matches!(entry, Entry::Event(StreamEvent::Commit(_))))
                {
                    entries.truncate(count);
                    outcome = Err(log_lost(
                        "a transaction is published in part, and the source has another before it".into(),
                    ));
                }
                if let Err(error) = outcome {
                    entries.push(Entry::Failure(error));
                    break;
                }
            } else if !entries.is_empty() {
                break;
            } else if let Ok(filled) = timeout_at(self.next_tick, self.binlog.fill()).await {
                filled?;
            }
        }
        Ok(entries)
    }
}
