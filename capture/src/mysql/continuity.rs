//! The proof that a server's binlog continues the stream.
//!
//! Files, offsets and even GTIDs come again after a restore or a RESET MASTER. So on the server that the stream was
//! read from, the last transaction is read once more and compared. Another server, after a failover, has files of its
//! own, and must have every GTID that the stream does.

use super::events::{self, Header};
use crate::source::log_lost;
use std::time::Duration;
use strait_databases::Database;
use strait_databases::mysql::{Binlog, Location, MySql, Place, Restart, Witness};
use strait_runtime::process::unique_id;
use strait_runtime::{Code, Error, Result};
use strait_schemas::Progress;

const PATIENCE: Duration = Duration::from_secs(60);
/// The server's number for whatever keeps it from sending its log from a place.
const CANNOT_SEND: &str = "1236";

/// Whether the file of `seen` is there, and is the one that the stream has read.
async fn has_witness(mysql: &MySql, seen: &Location, witness: Witness) -> Result<bool> {
    // The protocol has no offset past 4 GiB.
    let last = witness.last.filter(|(offset, _)| u32::try_from(*offset).is_ok());
    let from =
        Place { location: Location { offset: last.map_or(seen.offset, |last| last.0), ..seen.clone() }, gtids: None };
    let reading = async {
        let mut binlog = Binlog::open(mysql.login(), mysql.is_mariadb(), super::reader_id(&unique_id()), &from).await?;
        let mut has_checksums = false;
        let mut has_file = false;
        loop {
            binlog.fill().await?;
            while let Some(event) = binlog.buffered_event()? {
                let Some((header, event)) = Header::read(&event).zip(events::strip_checksum(event, &mut has_checksums))
                else {
                    return Ok(false);
                };
                if header.describes_file() && (header.seconds != witness.begun || last.is_none()) {
                    return Ok(header.seconds == witness.begun);
                } else if header.describes_file() {
                    has_file = true;
                } else if has_file && header.end != 0 && !header.describes_encryption() {
                    return Ok(last.map(|last| last.1) == Some(crc32fast::hash(&event)));
                }
            }
        }
    };
    match tokio::time::timeout(PATIENCE, reading).await {
        Ok(Err(Error { native: Some(number), .. })) if &*number == CANNOT_SEND => Ok(false),
        Ok(outcome) => outcome,
        Err(_) => Err(Error::new(Code::Unavailable, format!("{} has gone silent", mysql.login()))),
    }
}

/// For a restart point with no witness, which gains one as soon as the stream reads on.
async fn has_place(mysql: &mut MySql, seen: &Place) -> Result<bool> {
    if seen.location.number() > mysql.log_end().await?.number() {
        return Ok(false);
    }
    match &seen.gtids {
        Some(had) if mysql.is_mariadb() => Ok(mysql.gtids_at(&seen.location).await?.as_ref() == Some(had)),
        _ => Ok(true),
    }
}

/// Where to read on from `published`. Fails unless this server's log holds all that the stream does.
pub async fn prove(mysql: &mut MySql, published: &Progress) -> Result<Restart> {
    let mut restart = Restart::parse(&published.restart)?;
    let server = mysql.server().await?;
    let source = mysql.login().clone();
    let seen = restart.seen.clone();
    let gtids = seen.gtids.clone().zip(mysql.gtids().await?);
    match &gtids {
        Some((had, has)) if !has.covers(had) => {
            let had = String::from(had.clone());
            let has = String::from(has.clone());
            return Err(log_lost(format!(
                "the stream holds the transactions up to {had}, and {source} (at {has}) lacks some of them, or is another database"
            )));
        }
        Some(_) => {}
        None if server.id != restart.server.id => {
            return Err(log_lost(format!(
                "{source} is not the server whose binlog the stream has read up to {}, and without GTIDs no other can go on from there",
                seen.location
            )));
        }
        None => restart.prepared.iter_mut().chain([&mut restart.seen]).for_each(|place| place.gtids = None),
    }
    if server.id != restart.server.id {
        restart.fail_over(server, published.csn);
        return Ok(restart);
    }
    let is_same_log = match restart.witness {
        // It has just failed over, and has read nothing here yet.
        _ if seen.location.number().is_none() => true,
        Some(witness) => has_witness(mysql, &seen.location, witness).await?,
        None => has_place(mysql, &seen).await?,
    };
    let is_continued = is_same_log || gtids.is_some() && mysql.log_begins_at(&seen).await?;
    if !is_continued {
        return Err(log_lost(format!(
            "the binlog of {source} lacks what the stream last read, before {}: it was purged or reset, or the server was restored",
            seen.location
        )));
    }
    if seen.location.number() > mysql.log_end().await?.number() {
        restart.fail_over(server, published.csn);
    } else {
        restart.server = server;
    }
    Ok(restart)
}
