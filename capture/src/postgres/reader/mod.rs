//! Gives a slot's messages, by whichever way costs the server least: from the walsender, or far behind from queries that each
//! read one step of the log.
//!
//! **Invariant:** each committed transaction is given once, whole and in commit order, as if one walsender had sent them all.
//! The way changes only between transactions, and only to a connection to the same running server, whose slot has not moved
//! past what has been given.
//!
//! A query only peeks. The slot is moved by the walsender alone, which is told what the publisher acknowledges and no more,
//! so a crash at any point leaves a slot that can send the rest. A task of its own tells it, so a publisher that is held up
//! does not run into `wal_sender_timeout`.

mod open_transactions;
mod steps;

use super::continuity::Restart;
use super::pgoutput::{self, Frame, Message};
use crate::source::Acknowledgements;
use bytes::{Buf, Bytes};
use open_transactions::{OpenTransactions, Taken};
use std::time::{Duration, Instant};
use steps::{Places, SHORTEST_STEP, Sample};
use strait_bus::Durable;
use strait_databases::postgres::{COPY_HEADER, COPY_TRAILER, CopyReader, CopyWriter, Lsn, Postgres, Replication};
use strait_databases::{Database, TextRow};
use strait_runtime::process::{Task, now_ms};
use strait_runtime::{Code, Error, Login, Result, Service, Shutdown};
use tokio::time::{sleep, timeout};

const STATUS_INTERVAL: Duration = Duration::from_millis(500);
/// A step is decoded in a second or two. One that takes this long has met large values, and is filling the source's disk.
const LONGEST_DECODING: Duration = Duration::from_secs(20);
/// For what has been read to be published. Not waiting longer costs only some decoding.
const LONGEST_PUBLISHING: Duration = Duration::from_millis(500);
const LONGEST_RELEASE: Duration = Duration::from_secs(60);
/// Before a row's one value come the number of its values, and that one's length.
const ROW_HEADER: usize = 6;

enum Way {
    Walsender {
        /// Has the task send a last status, and end the session.
        leave: Shutdown,
        _status: Task<()>,
    },
    /// With when it was asked for, until its answer begins.
    Step(Option<Instant>),
}

struct Connection {
    reader: CopyReader,
    pid: i64,
    way: Way,
    open: OpenTransactions,
}

/// What every connection is opened with.
#[derive(Clone)]
pub struct Settings {
    pub login: Login,
    pub slot: String,
    /// What the server is told until something is acknowledged.
    pub start: Restart,
    pub acknowledgements: Acknowledgements,
    pub service: Service,
}

pub struct SlotReader {
    settings: Settings,
    connection: Connection,
    /// Every commit that starts before this has been given.
    up_to: Lsn,
    /// In a transaction, whether it has been given before. A step starts where the slot stands, which is a little behind.
    is_repeat: Option<bool>,
    sample: Sample,
    is_behind: bool,
    has_taken_last_step: bool,
    /// The connection gives nothing more.
    is_spent: bool,
    may_stream: bool,
    may_step: bool,
}

fn acknowledged(durable: &Option<Durable>) -> Option<Restart> {
    Restart::parse(durable.as_ref()?.restart_point())
}

async fn send_status(mut writer: CopyWriter, Settings { start, acknowledgements, .. }: Settings, leave: Shutdown) {
    loop {
        let is_last = leave.is_cancelled();
        let restart = acknowledged(&acknowledgements.borrow()).unwrap_or(start);
        // The reader meets the same failure, and reports it.
        if writer.send_data(&pgoutput::status_update(restart.lsn, restart.confirmable(), now_ms())).await.is_err() {
            return;
        }
        if is_last {
            return drop(writer.terminate().await);
        }
        let _ = timeout(STATUS_INTERVAL, leave.cancelled()).await;
    }
}

impl Connection {
    /// A walsender from `from`, or a step up to `step_end`. `postgres` has been connected since the log was proved.
    async fn open(
        mut replication: Replication,
        postgres: &mut Postgres,
        settings: &Settings,
        (from, step_end): (Lsn, Option<Lsn>),
        may_stream: bool,
    ) -> Result<Self> {
        let Settings { login, slot, .. } = settings;
        // A streamed transaction does not always name the origin that PostgreSQL's own replication has given it.
        let sql = format!(
            "SELECT pg_postmaster_start_time(), pg_backend_pid(), current_setting('server_version_num')::int < 150000,
               NOT EXISTS (SELECT FROM pg_replication_origin),
               (SELECT confirmed_flush_lsn <= '{}' FROM pg_replication_slots WHERE slot_name = '{slot}')",
            from.max(settings.start.lsn)
        );
        let session = replication.query(&sql).await?.pop().unwrap_or(TextRow(vec![]));
        let proved = postgres.query_one("SELECT pg_postmaster_start_time()".into()).await?;
        if session.text(0) != proved.text(0) || !session.flag(4) {
            return Err(Error::new(
                Code::Unavailable,
                format!("{login} or its slot {slot} has changed while it was read"),
            ));
        }
        let streaming = if may_stream && session.flag(3) { "true" } else { "false" };
        let options =
            [("proto_version", "2"), ("messages", "true"), ("streaming", streaming), ("publication_names", slot)];
        let (reader, way) = match step_end {
            Some(end) => {
                let options = options.map(|(name, value)| format!("'{name}', '{value}'")).join(", ");
                let changes = format!("pg_logical_slot_peek_binary_changes('{slot}', '{end}', NULL, {options})");
                let sql = format!("COPY (SELECT data FROM {changes}) TO STDOUT (FORMAT binary)");
                (replication.copy_out(&sql).await?, Way::Step(Some(Instant::now())))
            }
            None => {
                let options = options.map(|(name, value)| format!("{name} '{value}'")).join(", ");
                let (reader, writer) =
                    replication.start(&format!("START_REPLICATION SLOT {slot} LOGICAL {from} ({options})")).await?;
                let leave = Shutdown::new();
                let _status = Task(tokio::spawn(send_status(writer, settings.clone(), leave.clone())));
                (reader, Way::Walsender { leave, _status })
            }
        };
        Ok(Self { reader, pid: session.parse(1)?, way, open: OpenTransactions::new(session.flag(2)) })
    }

    /// Returns once its session has let go of the slot.
    async fn close(&self, postgres: &mut Postgres) -> Result<()> {
        let pid = self.pid;
        match &self.way {
            Way::Walsender { leave, .. } => leave.cancel(),
            Way::Step(Some(_)) => drop(postgres.execute(format!("SELECT pg_cancel_backend({pid})")).await?),
            Way::Step(None) => return Ok(()),
        }
        let started = Instant::now();
        while !postgres.query(format!("SELECT 1 FROM pg_replication_slots WHERE active_pid = {pid}")).await?.is_empty()
        {
            if started.elapsed() > LONGEST_RELEASE {
                return Err(Error::new(Code::Unavailable, format!("{} does not end session {pid}", postgres.login())));
            }
            sleep(started.elapsed() / 4).await;
        }
        Ok(())
    }
}

impl SlotReader {
    /// It begins with the witness of `settings.start`.
    pub async fn start(replication: Replication, postgres: &mut Postgres, settings: Settings) -> Result<Self> {
        let from = settings.start.proof_from;
        Ok(Self {
            connection: Connection::open(replication, postgres, &settings, (from, None), true).await?,
            settings,
            up_to: from,
            is_repeat: None,
            sample: Sample { from, ..Sample::default() },
            is_behind: false,
            has_taken_last_step: false,
            is_spent: false,
            may_stream: true,
            may_step: true,
        })
    }

    pub fn note_log_end(&mut self, end: Lsn) {
        self.is_behind = self.may_step && end.0 - self.up_to.0 >= SHORTEST_STEP;
        self.renew_sample();
    }

    /// A step is a sample by itself.
    fn renew_sample(&mut self) {
        if self.sample.is_telling() && matches!(self.connection.way, Way::Walsender { .. }) {
            self.sample = Sample { from: self.up_to, tables: self.sample.tables, ..Sample::default() };
        }
    }

    /// Whether [`Self::choose_way`] must come before anything more is read.
    pub fn is_at_a_turn(&self) -> bool {
        self.is_spent
            || match self.connection.way {
                Way::Walsender { .. } => self.is_behind && self.is_repeat.is_none() && self.sample.is_dense(self.up_to),
                Way::Step(asked) => asked.is_some_and(|at| at.elapsed() > LONGEST_DECODING),
            }
    }

    /// After an error, or if it is cancelled, drop the reader.
    pub async fn choose_way(&mut self, postgres: &mut Postgres) -> Result<()> {
        if self.is_repeat.is_some() {
            return Err(self.unreadable("a part of a transaction"));
        }
        self.may_step &= !matches!(self.connection.way, Way::Step(Some(_)));
        self.is_behind = false;
        let sql = format!(
            "SELECT restart_lsn, pg_current_wal_flush_lsn() FROM pg_replication_slots
             WHERE slot_name = '{}' AND restart_lsn IS NOT NULL",
            self.settings.slot
        );
        let places = match postgres.query(sql).await?.pop().filter(|_| self.may_step) {
            Some(slot) => Some(Places { restart: slot.parse(0)?, here: self.up_to, log_end: slot.parse(1)? }),
            None => None,
        };
        let follows_step = matches!(self.connection.way, Way::Step(_));
        let mut step_end = places.and_then(|places| self.sample.step_end(places, !follows_step));
        self.has_taken_last_step = follows_step && step_end.is_none() && !self.has_taken_last_step;
        if let Some(end) = places.filter(|_| self.has_taken_last_step).and_then(Places::last_step_end) {
            let up_to = self.up_to;
            let is_published = |durable: &Option<Durable>| acknowledged(durable).is_some_and(|own| own.lsn >= up_to);
            drop(timeout(LONGEST_PUBLISHING, self.settings.acknowledgements.wait_for(is_published)).await);
            step_end = Some(end);
        }
        // Between two steps too, since only a walsender tells the slot what has been published.
        if self.is_spent || follows_step {
            self.reconnect(postgres, None).await?;
        }
        if let Some(end) = step_end {
            self.settings.service.info(format_args!("reading the backlog from {} to {end} through SQL", self.up_to));
            self.reconnect(postgres, step_end).await?;
        }
        Ok(())
    }

    async fn reconnect(&mut self, postgres: &mut Postgres, step_end: Option<Lsn>) -> Result<()> {
        let replication = Replication::connect(&self.settings.login).await?;
        self.connection.close(postgres).await?;
        let stretch = (self.up_to, step_end);
        self.connection = Connection::open(replication, postgres, &self.settings, stretch, self.may_stream).await?;
        self.sample = Sample { from: self.up_to, ..Sample::default() };
        self.is_spent = false;
        Ok(())
    }

    /// Waits until [`Self::buffered`] has something to go on with. Cancelling it loses nothing.
    pub async fn fill(&mut self) -> Result<()> {
        let Some(replay) = self.connection.open.replay() else { return self.connection.reader.fill().await };
        tokio::task::consume_budget().await;
        replay.fill().map_err(|error| {
            let folder = std::env::temp_dir();
            Error::new(Code::Unavailable, format!("cannot read a transaction back from {}: {error}", folder.display()))
        })
    }

    /// The next message, if it has come and the reader is not at a turn.
    pub fn buffered(&mut self) -> Result<Option<Message>> {
        while !self.is_at_a_turn() {
            let data = match self.connection.open.replay() {
                Some(replay) => replay.buffered(),
                None => match self.frame()? {
                    Some(Frame::Keepalive(lsn)) => return Ok(self.unless_repeated(Message::Keepalive(lsn))),
                    Some(Frame::Message(data)) => match self.connection.open.take(data) {
                        Taken::Other(data) => Some(data),
                        Taken::Kept => continue,
                        Taken::GivenUp => {
                            self.settings.service.info("large transactions are read at their commit from now on");
                            self.may_stream = false;
                            self.is_spent = true;
                            None
                        }
                    },
                    None => None,
                },
            };
            let Some(data) = data else { break };
            let bytes = data.len();
            let message =
                pgoutput::parse(data).ok_or_else(|| self.unreadable("a message that Strait does not know"))?;
            if let Some(message) = self.unless_repeated(message) {
                self.sample.add(&message, bytes);
                if self.is_repeat.is_none() && !self.sample.is_dense(self.up_to) {
                    self.renew_sample();
                }
                return Ok(Some(message));
            }
        }
        Ok(None)
    }

    fn frame(&mut self) -> Result<Option<Frame>> {
        let data = self.connection.reader.buffered_data();
        let Way::Step(asked) = &mut self.connection.way else {
            let known =
                |data| pgoutput::frame(data).ok_or_else(|| self.unreadable("a message that Strait does not know"));
            return data?.map(known).transpose();
        };
        let mut row: Bytes = match data {
            Ok(Some(row)) => row,
            // The query may lack a right, or room for its answer. If the fault is the log's, the walsender meets it too. A
            // session that has been ended is different, since that is how a successor takes the slot.
            Err(error) if asked.is_some() && error.native.as_deref().is_some_and(|state| !state.starts_with("57")) => {
                self.settings.service.info(format_args!("the backlog is read from the walsender: {}", error.message));
                self.is_spent = true;
                return Ok(None);
            }
            other => return other.map(|_| None),
        };
        if asked.take().is_some() && row.starts_with(COPY_HEADER) {
            row.advance(COPY_HEADER.len());
        }
        self.is_spent = row == COPY_TRAILER;
        row.advance(ROW_HEADER.min(row.len()));
        Ok((!self.is_spent).then_some(Frame::Message(row)))
    }

    fn unless_repeated(&mut self, message: Message) -> Option<Message> {
        let (is_repeat, end) = match (&message, self.is_repeat) {
            (Message::Begin { commit, .. }, _) => (*self.is_repeat.insert(*commit < self.up_to), None),
            (Message::Commit { end, .. }, _) => (self.is_repeat.take() == Some(true), Some(*end)),
            (Message::Mark(end, _), None) => (*end <= self.up_to, Some(*end)),
            (Message::Keepalive(end), None) => (false, Some(*end)),
            // A connection describes a relation only once.
            (Message::Relation(_), _) => (false, None),
            (_, is_repeat) => (is_repeat == Some(true), None),
        };
        self.up_to = self.up_to.max(end.unwrap_or_default());
        (!is_repeat).then_some(message)
    }

    pub fn unreadable(&self, what: &str) -> Error {
        Error::new(Code::Unreadable, format!("after {}, {} sent {what}", self.up_to, self.settings.login))
            .remedy("nothing is lost; please report this, with the server's version")
    }
}
