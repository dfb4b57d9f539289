//! The replication slot, and what its position and its timeline show of whether its log continues the stream.
//!
//! **Invariant:** the slot is confirmed only up to restart points that the stream holds. So a slot that is ahead of the
//! stream's restart point, or missing, or on a history that branched off before it, means lost changes.
//! PostgreSQL would start at the slot's own position without a word, so each of these is checked here.

use super::continuity::{Fork, Restart};
use crate::source::log_lost;
use std::time::Duration;
use strait_databases::postgres::{Lsn, Postgres, Replication};
use strait_databases::{Database, TextRow};
use strait_runtime::{Code, Error, Result, Service, failpoint};
use strait_schemas::Progress;

pub struct Slot {
    /// Whether it is a `pgoutput` slot of this database.
    pub is_ours: bool,
    pub reader: Option<i64>,
    /// None while it is being created.
    confirmed: Option<Lsn>,
    is_lost: bool,
    /// The server could have its standbys copy it, which takes version 17, and does not.
    lacks_failover: bool,
    pub warning: Option<String>,
}

pub async fn find(postgres: &mut Postgres, name: &str) -> Result<Option<Slot>> {
    let sql = format!(
        "SELECT plugin = 'pgoutput' AND database = current_database(), active_pid, confirmed_flush_lsn,
           wal_status = 'lost' OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL,
           wal_status = 'unreserved' OR safe_wal_size < pg_size_bytes(current_setting('max_slot_wal_keep_size')) / 2,
           current_setting('max_slot_wal_keep_size'), to_jsonb(s) ->> 'failover' = 'false'
         FROM pg_replication_slots s WHERE slot_name = '{name}'"
    );
    Ok(postgres.query(sql).await?.pop().map(|row| Slot {
        is_ours: row.flag(0),
        reader: row.parse(1).ok(),
        confirmed: row.parse(2).ok(),
        is_lost: row.flag(3),
        lacks_failover: row.flag(6),
        warning: row.flag(4).then(|| {
            format!(
                "slot {name} holds over half of max_slot_wal_keep_size ({}). At the limit the source drops the log, \
                 and every target needs a new load: end long transactions, or raise the limit",
                row.text(5)
            )
        }),
    }))
}

/// Ends the connection of an earlier capture, and gives the slot as that has left it.
async fn free(postgres: &mut Postgres, name: &str) -> Result<Option<Slot>> {
    let mut slot = find(postgres, name).await?;
    while let Some(Slot { is_ours: true, reader: Some(pid), .. }) = slot {
        // Its idle timeout would not end a reader that is merely frozen.
        postgres.execute(format!("SELECT pg_terminate_backend({pid}, 5000)")).await?;
        tokio::time::sleep(Duration::from_millis(20)).await;
        slot = find(postgres, name).await?;
    }
    Ok(slot)
}

/// For a slot whose log does not continue the stream.
pub async fn discard(postgres: &mut Postgres, name: &str) -> Result<()> {
    if free(postgres, name).await?.is_some_and(|slot| slot.is_ours) {
        postgres.execute(format!("SELECT pg_drop_replication_slot('{name}')")).await?;
    }
    Ok(())
}

/// Makes it a failover slot, where the server has those.
pub async fn have_standbys_copy(postgres: &mut Postgres, replication: &mut Replication, name: &str) -> Result<()> {
    if find(postgres, name).await?.is_some_and(|slot| slot.lacks_failover) {
        replication.query(&format!("ALTER_REPLICATION_SLOT {name} (FAILOVER true)")).await?;
    }
    Ok(())
}

pub struct Taken {
    pub start: Restart,
    pub confirmed: Lsn,
    pub fork: Option<Fork>,
}

/// Creates the slot, or frees it from an earlier capture and checks it.
pub async fn take(
    postgres: &mut Postgres,
    replication: &mut Replication,
    name: &str,
    published: Option<&Progress>,
    service: &Service,
) -> Result<Taken> {
    let (_, timeline) = replication.identify().await?;
    let slot = free(postgres, name).await?;
    let source = postgres.login().clone();
    let confirmed = match slot {
        Some(Slot { is_ours: false, .. }) => {
            let message = format!("the replication slot {name} on {source} belongs to another database or plugin");
            return Err(Error::new(Code::NameTaken, message).remedy("choose another name for the stream"));
        }
        Some(Slot { confirmed: Some(confirmed), is_lost: false, .. }) => confirmed,
        Some(_) => {
            return Err(log_lost(format!("{source} has invalidated slot {name}, as max_slot_wal_keep_size allows")));
        }
        None if published.is_some() => {
            return Err(log_lost(format!("{source} has no slot {name}: it was dropped, or stayed on an old primary")));
        }
        None => {
            service.info(format_args!("creating replication slot {name}, which waits for open transactions to end"));
            let created = replication
                .query(&format!("CREATE_REPLICATION_SLOT {name} LOGICAL pgoutput NOEXPORT_SNAPSHOT"))
                .await?;
            failpoint::reach(failpoint::CAPTURE_SLOT_CREATED);
            created.first().unwrap_or(&TextRow(vec![])).parse(1)?
        }
    };
    let Some(published) = published else {
        return Ok(Taken { start: Restart::new(confirmed, timeline), confirmed, fork: None });
    };

    let unreadable =
        || Error::new(Code::Unreadable, format!("the restart point {:?} is not PostgreSQL's", published.restart.0));
    let saved = Restart::parse(&published.restart).ok_or_else(unreadable)?;
    let shared_until = if timeline == saved.timeline {
        Some(postgres.query_one("SELECT pg_current_wal_flush_lsn()".into()).await?.parse(0)?)
    } else if timeline > saved.timeline {
        let history = replication.query(&format!("TIMELINE_HISTORY {timeline}")).await?;
        branch_point(history.first().map(|row| row.text(1)).unwrap_or_default(), saved.timeline)
    } else {
        None
    };
    if shared_until.is_none_or(|end| end < saved.lsn) {
        return Err(log_lost(format!(
            "the stream holds commits up to {} of timeline {}, and {source} (timeline {timeline}) lacks some of them",
            saved.lsn, saved.timeline
        )));
    }
    if confirmed > saved.confirmable() {
        let end = saved.confirmable();
        return Err(log_lost(format!("slot {name} starts at {confirmed}, after the stream's end at {end}")));
    }
    let fork = shared_until.filter(|_| timeline > saved.timeline).map(|at| Fork { at, timeline });
    Ok(Taken { start: saved, confirmed, fork })
}

/// Where a history file's server left `timeline`.
fn branch_point(history: &str, timeline: u32) -> Option<Lsn> {
    history.lines().find_map(|line| {
        let mut fields = line.split_whitespace();
        (fields.next()?.parse() == Ok(timeline)).then(|| fields.next()?.parse().ok())?
    })
}
