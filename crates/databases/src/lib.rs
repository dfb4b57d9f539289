//! For each engine: connecting, the catalog, type mapping, quoting, DDL text and consistent reads.

mod activity;
mod database;
pub mod mysql;
pub mod oracle;
mod part;
pub mod postgres;
mod relay;
mod reshape;
pub mod site;
mod snapshot;
mod tls;

pub use activity::{OpenTransaction, open_transactions};
pub use database::{Database, IndexInfo, IndexKind, Storage, TableInfo, TextRow, Trigger};
pub use part::{Part, has_ordered_key};
pub use reshape::Reshape;
pub use snapshot::{Opened, Snapshot, check_readable, open_snapshot, parents_first};

use bytes::BytesMut;
use std::time::Duration;
use strait_runtime::{Code, Error, Login, Result};
use strait_schemas::{Csn, Engine, RestartPoint};
use tokio::io::{AsyncRead, AsyncWrite};

/// The prefix of the message, or on MySQL the table, by which a sink says in its target's log where changes come from.
pub const ORIGIN: &str = "strait_origin";

/// The option of a PostgreSQL URL by which a user says that a pooler keeps sessions apart.
const POOL_MODE: &str = "pool_mode";
/// The option of a MySQL URL by which a user lets two codes of one character become one.
const VARIANT_CODES: &str = "variant_codes";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(6);
const PROBE_INTERVAL: Duration = Duration::from_secs(5);
const LONGEST_SILENCE: Duration = Duration::from_secs(30);

/// For a URL that is no database's.
pub fn unsupported(login: &Login, role: &str) -> Error {
    Error::new(Code::Parameters, format!("{login} cannot be a {role}"))
        .remedy("use Oracle, PostgreSQL, MySQL or MariaDB")
}

/// Checks what can be checked of a URL with no connection.
pub fn check_url(login: &Login) -> Result<()> {
    if login.engine() == Some(Engine::Oracle) { oracle::check_url(login) } else { tls::Tls::of(login).map(drop) }
}

pub async fn connect_to_source(source: &Login) -> Result<Box<dyn Database>> {
    match source.engine() {
        Some(Engine::Postgres) => Ok(Box::new(postgres::Postgres::connect_to_source(source).await?)),
        Some(Engine::MySql) => Ok(Box::new(mysql::MySql::connect(source).await?)),
        Some(Engine::Oracle) => Ok(Box::new(oracle::Oracle::connect(source).await?)),
        None => Err(unsupported(source, "source")),
    }
}

/// A CSN that no commit so far exceeds, and that the source's log is sure to reach. Also gives the source's identity,
/// where it can tell. `restart` is the stream's latest.
pub async fn mark_log(source: &Login, restart: &RestartPoint) -> Result<(Csn, Option<String>)> {
    match source.engine() {
        Some(Engine::Postgres) => {
            let mut postgres = postgres::Postgres::connect_to_source(source).await?;
            Ok((postgres.mark_log().await?, postgres.identity_as_source().await.ok().flatten()))
        }
        Some(Engine::MySql) => {
            let (mut mysql, restart) = mysql::MySql::connect_to_captured(source, restart).await?;
            Ok((restart.csn_at(&mysql.log_end().await?)?, Some(mysql.source_identity())))
        }
        Some(Engine::Oracle) => {
            let mut oracle = oracle::Oracle::connect(source).await?;
            Ok((oracle.mark_log().await?, Some(oracle.source_identity().await?)))
        }
        None => Err(unsupported(source, "source")),
    }
}

/// Whether a copy as of `csn` came from a server that the stream left, at a failover, before it got that far.
pub fn is_abandoned(restart: &RestartPoint, csn: Csn) -> bool {
    mysql::Restart::parse(restart).is_ok_and(|restart| restart.has_abandoned(csn))
}

trait Socket: AsyncRead + AsyncWrite + Send + Sync + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Socket for T {}

/// A new buffer each time, since growing this one would keep the room of the largest row for good.
fn make_room(buffer: &mut BytesMut, missing: usize, usual: usize) {
    if buffer.capacity() - buffer.len() < missing.max(usual / 8) {
        let mut larger = BytesMut::with_capacity(buffer.len() + missing.max(usual));
        larger.extend_from_slice(buffer);
        *buffer = larger;
    }
}

/// Runs `work` unless the server goes silent. A host that vanishes closes no connection, and the drivers would wait
/// for its answer for ever. A statement may rightly take hours, so it is a second connection that is timed.
pub async fn while_alive<T>(login: &Login, work: impl Future<Output = Result<T>>) -> Result<T> {
    let watching = async {
        let mut probe: Box<dyn Database> = loop {
            tokio::time::sleep(PROBE_INTERVAL).await;
            // The work has reached it, so a refusal here is a limit on connections and not an outage.
            let connected = match login.engine() {
                Some(Engine::Postgres) => postgres::Postgres::connect(login).await.map(|probe| Box::new(probe) as _),
                _ => connect_to_source(login).await,
            };
            if let Ok(probe) = connected {
                break probe;
            }
        };
        loop {
            tokio::time::sleep(PROBE_INTERVAL).await;
            match tokio::time::timeout(LONGEST_SILENCE, probe.ping()).await {
                Ok(Ok(())) => {}
                Ok(Err(error)) => return error,
                Err(_) => return unreachable(login, format_args!("silent for {} seconds", LONGEST_SILENCE.as_secs())),
            }
        }
    };
    tokio::select! {
        outcome = work => outcome,
        error = watching => Err(error),
    }
}

fn unreachable(login: &Login, why: impl std::fmt::Display) -> Error {
    Error::new(Code::Unavailable, format!("{login}: {why}"))
        .remedy("check that the server is up, and that it listens on this host and port")
}

async fn within_connect_timeout<T>(login: &Login, connecting: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| unreachable(login, format_args!("no answer in {} seconds", CONNECT_TIMEOUT.as_secs()));
    tokio::time::timeout(CONNECT_TIMEOUT, connecting).await.map_err(late)?
}

/// For a failure that is not the server's own answer.
fn driver_error(login: &Login, error: &sqlx::Error) -> Error {
    match error {
        sqlx::Error::Tls(cause) => tls::failure(login, cause),
        sqlx::Error::Io(cause) if cause.to_string().contains("certificate") => tls::failure(login, cause),
        sqlx::Error::Io(cause) => unreachable(login, cause),
        sqlx::Error::Protocol(cause) => unreachable(login, cause),
        other => Error::new(Code::Database, format!("{login}: {other}")),
    }
}
