//! Turns the slot's messages into entries.
//!
//! **Invariant:** a change's position is its commit record's LSN, plus the stream's base, and its number among all that the server sent for
//! that transaction, captured or not, so reading again gives the same one. Progress moves only at a commit, or at a
//! keepalive between transactions, which is what keeps an idle source's log from being pinned.
//!
//! Nothing here is durable.

use super::continuity::{Fork, Proof, Restart, Verdict, digest};
use super::decode::Layout;
use super::definitions::{Context, Rewrite};
use super::generated::Generator;
use super::membership::Membership;
use super::pgoutput::{Message, Relation};
use super::reader::{Settings, SlotReader};
use super::slot;
use super::trigger::Announcement;
use crate::numbering::Numbering;
use crate::source::{Acknowledgements, Entry, Log, log_lost};
use async_trait::async_trait;
use foldhash::HashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;
use strait_databases::Database;
use strait_databases::postgres::marks::{Credit, Keys};
use strait_databases::postgres::{Lsn, Postgres, Replication, mark_sql};
use strait_runtime::{Code, Error, Result, Service};
use strait_schemas::{Event, Progress, TableId, Transaction, Truncation};
use tokio::time::{Instant, sleep, timeout, timeout_at};

/// How often the catalog is looked at, and a heartbeat given.
const TICK: Duration = Duration::from_secs(1);
/// A look at the catalog is followed by a rest of this many times its length, which matters from some thousand tables.
const SURVEY_REST: u32 = 30;
/// The server answers each status, but may be slow to while it decodes a huge transaction.
const SILENT_TICKS_ALLOWED: u32 = 300;
/// The slot stays before its witness, the commit by which [`super::continuity`] proves the log. After this long,
/// a mark becomes the witness if the server has done any work.
const LONGEST_HOLD: Duration = Duration::from_secs(5);
/// Work that takes no transaction id, such as a vacuum, counts from this many bytes of log.
const MOST_HELD_BYTES: i64 = 64 << 20;
const UNDEFINED_OBJECT: &str = "42704";

pub struct Parts {
    pub postgres: Postgres,
    pub membership: Membership,
    pub slot: String,
    pub service: Service,
    /// The event trigger's, if there is one.
    pub key: Option<String>,
    pub numbering: Numbering,
    /// A failover that reading has yet to come to.
    pub fork: Option<Fork>,
}

pub struct WalStream {
    parts: Parts,
    reader: SlotReader,
    relations: HashMap<TableId, Relation>,
    /// None for a relation that is not captured.
    layouts: HashMap<TableId, Option<Layout>>,
    /// The open transaction's id.
    open: Option<u32>,
    rewrites: BTreeMap<TableId, Rewrite>,
    /// The relations whose enums have been looked up again for the open transaction.
    relabelled: BTreeSet<TableId>,
    transaction: Transaction,
    read_up_to: Restart,
    /// Until it holds, nothing is published.
    proof: Option<Proof>,
    /// The digest of the open transaction.
    next_witness: Option<u64>,
    witnessed_at: Instant,
    /// The server's next transaction id when this last marked the log. A mark takes none, so it leads to no other.
    marked_xid: String,
    keys: Keys,
    generator: Generator,
    time_ms: i64,
    /// A time on the source's clock, and where its log ended then.
    probe: Option<(i64, Lsn)>,
    /// Where the log ended at the last two looks at the catalog.
    surveyed_at: [Lsn; 2],
    next_survey: Instant,
    next_tick: Instant,
    silent_ticks: u32,
}

impl WalStream {
    pub async fn start(
        mut parts: Parts,
        replication: Replication,
        proof: Proof,
        time_ms: i64,
        acknowledgements: Acknowledgements,
    ) -> Result<Self> {
        let start = proof.restart;
        let Parts { postgres, slot, service, .. } = &mut parts;
        let login = postgres.login().clone();
        let settings = Settings { login, slot: slot.clone(), start, acknowledgements, service: service.clone() };
        Ok(Self {
            reader: SlotReader::start(replication, postgres, settings).await?,
            parts,
            relations: HashMap::default(),
            layouts: HashMap::default(),
            open: None,
            rewrites: BTreeMap::new(),
            relabelled: BTreeSet::new(),
            transaction: Transaction::default(),
            read_up_to: start,
            proof: Some(proof).filter(Proof::is_needed),
            next_witness: None,
            witnessed_at: Instant::now(),
            marked_xid: String::new(),
            keys: Keys::default(),
            generator: Generator::default(),
            time_ms,
            probe: None,
            surveyed_at: [Lsn(0); 2],
            next_survey: Instant::now(),
            next_tick: Instant::now(),
            silent_ticks: 0,
        })
    }

    fn progress(&self) -> Progress {
        let base = &self.parts.postgres.base;
        Progress {
            csn: base.csn_before(self.read_up_to.lsn),
            time_ms: self.time_ms,
            restart: self.read_up_to.point(base),
        }
    }

    async fn refresh_tables(&mut self, entries: &mut Vec<Entry>) -> Result<()> {
        let changes = self.parts.membership.refresh(&mut self.parts.postgres).await?;
        if !changes.is_empty() {
            self.layouts.clear();
            entries.push(Entry::Tables(changes));
        }
        entries.extend(self.parts.membership.coverage_change().map(Entry::Uncovered));
        Ok(())
    }

    fn witness(&mut self, digest: Option<u64>) {
        if let Some(digest) = digest {
            self.read_up_to.witness(digest);
            self.witnessed_at = Instant::now();
        }
    }

    /// Writes a new witness to the log, if the last one is holding log that the server could free.
    async fn renew_witness(&mut self, next_xid: &str) -> Result<()> {
        let held_bytes = self.read_up_to.lsn.0 - self.read_up_to.confirmable().0;
        let has_worked = next_xid != self.marked_xid || held_bytes > MOST_HELD_BYTES;
        if !has_worked || self.read_up_to.is_released || self.witnessed_at.elapsed() < LONGEST_HOLD {
            return Ok(());
        }
        self.marked_xid = next_xid.into();
        self.witnessed_at = Instant::now();
        match self.parts.postgres.execute(format!("SELECT {}", mark_sql())).await {
            Err(error) if error.code == Code::Denied => self.read_up_to.is_released = true,
            marked => drop(marked?),
        }
        Ok(())
    }

    /// Returns whether the message is new. Those from before the restart point only prove that the log continues.
    fn is_new(&mut self, message: &Message) -> Result<bool> {
        match self.proof.as_mut().map_or(Verdict::Proven, |proof| proof.judge(message)) {
            Verdict::Proven => self.proof = None,
            // The server describes a relation only once.
            Verdict::Pending => return Ok(matches!(message, Message::Relation(_))),
            Verdict::Refuted(how) => {
                let source = self.parts.postgres.login();
                return Err(log_lost(format!("the log of {source} has another history, as after a restore: it {how}")));
            }
        }
        Ok(true)
    }

    /// The open transaction, with the origin that a sink's mark gives its next changes.
    async fn marked(&mut self, mark: &str) -> Result<Transaction> {
        let commit = self.parts.postgres.base.lsn_of(self.parts.numbering.csn());
        let Parts { postgres, slot, service, .. } = &mut self.parts;
        if self.keys.judge(mark, commit).1 != Credit::Proven && self.keys.read_at <= commit {
            self.keys = postgres.keys(slot).await?;
        }
        let (origin, credit) = self.keys.judge(mark, commit);
        let advice = "changes that claim to be a sink's are captured as the application's, since nothing proves the claim. \
            If a sink writes here, upgrade it, and give its login CREATE on the schema of its checkpoints and: \
            GRANT SET ON PARAMETER session_replication_role TO its_login;";
        service.set_warnings_on("marks", Vec::from_iter((credit == Credit::Possible).then(|| advice.to_owned())));
        let origin = (credit != Credit::Forged).then(|| origin.to_owned());
        Ok(Transaction { origin, is_unproven: credit == Credit::Possible, ..self.transaction.clone() })
    }

    /// The slot decodes with the catalog as it was at each change, so a publication that is back does not get it past these.
    fn explained(&self, error: Error) -> Error {
        match error.native.as_deref() {
            Some(UNDEFINED_OBJECT) => log_lost(format!(
                "publication {} was missing for a while, as when a dump is restored over the database",
                self.parts.slot
            )),
            _ => error,
        }
    }

    fn silence(&self) -> Error {
        Error::new(Code::Unavailable, format!("{} has gone silent", self.parts.postgres.login()))
    }

    /// Between transactions, says that every commit before `lsn` has been read.
    async fn advance(&mut self, lsn: Lsn, entries: &mut Vec<Entry>) -> Result<()> {
        let has_moved = lsn > self.read_up_to.lsn;
        self.read_up_to.lsn = self.read_up_to.lsn.max(lsn);
        let Parts { postgres, membership, numbering, fork, .. } = &mut self.parts;
        if let Some(Fork { at, timeline }) = fork.take_if(|fork| fork.at <= lsn) {
            postgres.base.fork(postgres.base.csn_before(at));
            self.read_up_to.timeline = timeline;
            entries.push(Entry::Tables(membership.note_fork(postgres.base.value())?));
            // No batch may hold those records without the new base, which is what sinks then judge their loads by.
            let restart = self.read_up_to.point(&postgres.base);
            entries.push(Entry::Event(Event::Commit(Progress {
                csn: postgres.base.csn_before(lsn),
                time_ms: self.time_ms,
                restart,
            })));
        }
        // No commit starts there, so this CSN is free.
        numbering.begin(postgres.base.csn_before(lsn));
        let Some(look) = membership.look.take_if(|look| has_moved && look.end <= lsn && !numbering.is_repeating())
        else {
            return Ok(());
        };
        membership.confirm(look, &mut Context { postgres, numbering, entries }).await?;
        self.layouts.clear();
        self.surveyed_at = [Lsn(0); 2];
        entries.push(Entry::Event(Event::Commit(self.progress())));
        Ok(())
    }

    async fn tick(&mut self, entries: &mut Vec<Entry>) -> Result<()> {
        let sql = "SELECT (extract(epoch FROM now()) * 1000)::int8, pg_current_wal_flush_lsn(),
            pg_snapshot_xmax(pg_current_snapshot())";
        let now = self.parts.postgres.query_one(sql.into()).await?;
        let (time_ms, log_end): (i64, Lsn) = (now.parse(0)?, now.parse(1)?);
        self.reader.note_log_end(log_end);
        self.renew_witness(now.text(2)).await?;
        // Once more after the log stops, since a commit is flushed a moment before it can be seen.
        if self.surveyed_at != [log_end; 2] && Instant::now() >= self.next_survey {
            self.surveyed_at = [self.surveyed_at[1], log_end];
            self.refresh_tables(entries).await?;
            let Parts { postgres, membership, slot, service, .. } = &mut self.parts;
            let headroom = slot::find(postgres, slot).await?.and_then(|slot| slot.warning);
            service.set_warnings(membership.warnings.iter().cloned().chain(headroom).collect());
            self.next_survey = Instant::now() + self.parts.membership.survey_time * SURVEY_REST;
        }
        for probe in [self.probe.take(), Some((time_ms, log_end))].into_iter().flatten() {
            if probe.1 <= self.read_up_to.lsn {
                self.time_ms = self.time_ms.max(probe.0);
            } else {
                self.probe.get_or_insert(probe);
            }
        }
        entries.push(Entry::Event(Event::Heartbeat(self.progress())));
        self.next_tick = Instant::now() + TICK;
        self.silent_ticks += 1;
        if self.silent_ticks > SILENT_TICKS_ALLOWED {
            return Err(self.silence());
        }
        Ok(())
    }

    /// The log shows a commit a moment before the catalog does, and for longer under synchronous replication.
    async fn await_visibility(&mut self) -> Result<()> {
        let Some(xid) = self.open else { return Ok(()) };
        let sql = format!("SELECT EXISTS (SELECT FROM pg_locks WHERE transactionid = '{xid}' AND granted)");
        for _ in 0..500 {
            if !self.parts.postgres.query_one(sql.clone()).await?.flag(0) {
                return Ok(());
            }
            sleep(Duration::from_millis(10)).await;
        }
        Err(Error::new(Code::Unavailable, format!("transaction {xid} is logged, but still waits for a standby"))
            .remedy("check that the synchronous standby is up, and keeping up"))
    }

    /// A relation that the catalog no longer knows was made and dropped unseen, so its rows are gone too.
    async fn owner_of(&mut self, relation: TableId, entries: &mut Vec<Entry>) -> Result<Option<TableId>> {
        if self.parts.membership.owner_of(relation).is_none_or(|table| self.parts.membership.is_excluded(table)) {
            self.await_visibility().await?;
            self.refresh_tables(entries).await?;
        }
        let membership = &mut self.parts.membership;
        let owner = membership.owner_of(relation);
        membership.passed_over.extend(owner.is_none().then_some(relation));
        Ok(owner.filter(|table| !membership.is_excluded(*table)))
    }

    async fn lay_out(&mut self, id: TableId, entries: &mut Vec<Entry>) -> Result<()> {
        let mut layout = None;
        if let Some(table) = self.owner_of(id, entries).await? {
            self.await_visibility().await?;
            let relation = self
                .relations
                .get(&id)
                .ok_or_else(|| self.reader.unreadable("a row of a table that it has not described"))?;
            let Parts { postgres, membership, numbering, key, .. } = &mut self.parts;
            let takes_ddl = membership.config.ddl.is_some();
            let context = &mut Context { postgres, numbering, entries };
            let fresh = membership.member(table)?.lay_out(relation, key.is_some(), takes_ddl, context).await?;
            // The table's other partitions must follow a new definition too.
            self.layouts
                .retain(|_, other| other.as_ref().is_none_or(|other| other.def.id != table || other.def == fresh.def));
            layout = Some(fresh);
        }
        self.layouts.insert(id, layout);
        Ok(())
    }

    /// The log names partitions. Emptying only some of a table's is a change that no event can describe.
    async fn truncate(&mut self, leaves: &[TableId], entries: &mut Vec<Entry>) -> Result<()> {
        let mut seen = BTreeSet::new();
        for leaf in leaves {
            let position = self.parts.numbering.take();
            let Some(table) = self.owner_of(*leaf, entries).await?.filter(|table| seen.insert(*table)) else {
                continue;
            };
            let member = self.parts.membership.member(table)?;
            entries.push(if member.is_covered_by(leaves) {
                Entry::Event(Event::Truncate(Truncation::new(table, position)))
            } else {
                Entry::Tables(vec![
                    member.with_reload_marker(&mut self.parts.postgres, "a partition was truncated").await?,
                ])
            });
        }
        Ok(())
    }

    async fn take(&mut self, message: Message, entries: &mut Vec<Entry>) -> Result<()> {
        let digest = digest(&message);
        match message {
            Message::Keepalive(lsn) if self.open.is_none() => self.advance(lsn, entries).await?,
            Message::Keepalive(_) | Message::Aside => {}
            Message::Mark(lsn, _) if self.open.is_none() => {
                self.witness(digest);
                self.advance(lsn, entries).await?;
                self.refresh_tables(entries).await?;
                entries.push(Entry::Event(Event::Heartbeat(self.progress())));
            }
            Message::Mark(..) => {}
            Message::Ddl(lsn, content) => {
                let key = self.parts.key.as_ref().filter(|_| self.open.is_some());
                if let Some(announcement) = key.and_then(|key| Announcement::read(&content, key)) {
                    // Its types are looked up in the catalog.
                    self.await_visibility().await?;
                    let Parts { postgres, membership, numbering, .. } = &mut self.parts;
                    membership
                        .announced(announcement, lsn, &mut self.rewrites, &mut Context { postgres, numbering, entries })
                        .await?;
                    self.layouts.clear();
                }
            }
            Message::Row(_) | Message::Truncate(_) if self.open.is_none() => {
                return Err(self.reader.unreadable("a change outside a transaction"));
            }
            Message::Begin { commit, time_ms, xid } => {
                self.advance(commit, entries).await?;
                self.open = Some(xid);
                self.next_witness = digest;
                self.parts.numbering.begin(self.parts.postgres.base.csn_at(commit));
                self.rewrites.clear();
                self.relabelled.clear();
                self.transaction = Transaction { id: xid.to_string(), commit_ms: time_ms, ..Transaction::default() };
                entries.push(Entry::Event(Event::Begin(self.transaction.clone())));
            }
            Message::Origin(_) | Message::SinkMark(_) if self.open.is_none() => {}
            Message::SinkMark(mark) => entries.push(Entry::Event(Event::Begin(self.marked(&mark).await?))),
            Message::Origin(origin) => {
                entries
                    .push(Entry::Event(Event::Begin(Transaction { origin: Some(origin), ..self.transaction.clone() })));
            }
            Message::Commit { end, time_ms } => {
                self.open = None;
                self.time_ms = self.time_ms.max(time_ms);
                self.witness(self.next_witness);
                self.advance(end, entries).await?;
                entries.push(Entry::Event(Event::Commit(self.progress())));
            }
            Message::Relation(relation) => {
                self.layouts.remove(&relation.id);
                self.relations.insert(relation.id, relation);
            }
            Message::Row(row) => {
                // A row that is published may be of a definition that is no longer known.
                if self.parts.numbering.is_repeating() {
                    self.parts.numbering.take();
                    return Ok(());
                }
                let lacks_label =
                    |layout: &Option<Layout>| layout.as_ref().is_some_and(|layout| layout.may_lack_label(&row));
                if self
                    .layouts
                    .get(&row.relation)
                    .is_none_or(|layout| lacks_label(layout) && self.relabelled.insert(row.relation))
                {
                    self.lay_out(row.relation, entries).await?;
                }
                let position = self.parts.numbering.take();
                if let Some(Some(layout)) = self.layouts.get(&row.relation) {
                    entries.push(Entry::Event(Event::Row(layout.change(row, position)?)));
                }
            }
            Message::Truncate(leaves) => self.truncate(&leaves, entries).await?,
        }
        Ok(())
    }
}

#[async_trait]
impl Log for WalStream {
    async fn read(&mut self) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        let open = self.transaction.id.clone();
        while entries.is_empty() {
            if self.reader.is_at_a_turn() {
                self.reader.choose_way(&mut self.parts.postgres).await?;
            }
            if self.proof.is_some() {
                timeout(TICK * SILENT_TICKS_ALLOWED, self.reader.fill()).await.map_err(|_| self.silence())??;
            } else if Instant::now() >= self.next_tick {
                self.tick(&mut entries).await?;
                continue;
            } else if let Ok(filled) = timeout_at(self.next_tick, self.reader.fill()).await {
                filled?;
            } else {
                continue;
            }
            self.silent_ticks = 0;
            while let Some(message) = self.reader.buffered().map_err(|error| self.explained(error))? {
                let is_first = self.proof.is_some();
                if is_first && !self.is_new(&message)? {
                    continue;
                }
                // The catalog comes first, so that no change is read under rules that have been edited since.
                if is_first && self.proof.is_none() {
                    self.tick(&mut entries).await?;
                }
                self.take(message, &mut entries).await?;
            }
        }
        let Parts { postgres, membership, .. } = &mut self.parts;
        for (table, reason) in self.generator.fill(postgres, open, &mut entries).await? {
            membership.request_whole_rows(table);
            // First, so that no sink applies those rows before it knows.
            entries
                .insert(0, Entry::Tables(vec![membership.member(table)?.with_reload_marker(postgres, reason).await?]));
        }
        Ok(entries)
    }
}
