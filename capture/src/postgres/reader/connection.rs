//! One session that reads the slot, as a walsender or for one step.
//!
//! **Invariant:** a step only peeks. The slot is moved by the walsender alone, which is told what the publisher acknowledges and
//! no more, so a crash at any point leaves a slot that can send the rest. A task of its own tells it, so a publisher that is held
//! up does not run into `wal_sender_timeout`.

use super::open_transactions::OpenTransactions;
use crate::postgres::continuity::Restart;
use crate::postgres::pgoutput;
use crate::source::Acknowledgements;
use std::time::{Duration, Instant};
use strait_bus::Durable;
use strait_databases::postgres::{CopyReader, CopyWriter, Lsn, Postgres, Replication};
use strait_databases::{Database, TextRow};
use strait_runtime::process::{Task, now_ms};
use strait_runtime::{Code, Error, Login, Result, Service, Shutdown};
use tokio::time::{sleep, timeout};

const STATUS_INTERVAL: Duration = Duration::from_millis(500);
const LONGEST_ENDING: Duration = Duration::from_secs(60);

pub enum Way {
    Walsender {
        /// Has the task send a last status, and end the session.
        leave: Shutdown,
        _status: Task<()>,
    },
    Step {
        /// When it was asked for, until its answer begins.
        asked: Option<Instant>,
        writer: CopyWriter,
    },
}

pub struct Connection {
    pub reader: CopyReader,
    pid: i64,
    pub way: Way,
    pub is_streaming: bool,
    pub open: OpenTransactions,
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

pub fn acknowledged(durable: &Option<Durable>) -> Option<Restart> {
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
    pub async fn open(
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
        let is_streaming = may_stream && session.flag(3);
        let streaming = if is_streaming { "true" } else { "false" };
        let options =
            [("proto_version", "2"), ("messages", "true"), ("streaming", streaming), ("publication_names", slot)];
        let (reader, way) = match step_end {
            Some(end) => {
                let options = options.map(|(name, value)| format!("'{name}', '{value}'")).join(", ");
                let changes = format!("pg_logical_slot_peek_binary_changes('{slot}', '{end}', NULL, {options})");
                let sql = format!("COPY (SELECT data FROM {changes}) TO STDOUT (FORMAT binary)");
                let (reader, writer) = replication.copy_out(&sql).await?;
                (reader, Way::Step { asked: Some(Instant::now()), writer })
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
        Ok(Self { reader, pid: session.parse(1)?, way, is_streaming, open: OpenTransactions::new(session.flag(2)) })
    }

    /// Ends its session, and gives a new one. The server may have room for only one at a time.
    pub async fn replace(&mut self, postgres: &mut Postgres) -> Result<Replication> {
        let pid = self.pid;
        match &mut self.way {
            Way::Walsender { leave, .. } => leave.cancel(),
            Way::Step { asked: None, writer } => writer.terminate().await?,
            Way::Step { .. } => drop(postgres.execute(format!("SELECT pg_terminate_backend({pid})")).await?),
        }
        let started = Instant::now();
        while !postgres.query(format!("SELECT 1 FROM pg_stat_get_activity({pid})")).await?.is_empty() {
            if started.elapsed() > LONGEST_ENDING {
                return Err(Error::new(Code::Unavailable, format!("{} does not end session {pid}", postgres.login())));
            }
            sleep(started.elapsed() / 4).await;
        }
        Replication::connect(postgres.login()).await
    }
}
