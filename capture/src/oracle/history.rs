//! Proves that the database's log is the one that the stream was made from. An SCN alone does not: a restored copy
//! comes to the same numbers with other changes.

use super::logs::LogInventory;
use super::restart::Restart;
use super::tables::Table;
use crate::source::log_lost;
use std::collections::BTreeMap;
use strait_databases::oracle::container_of;
use strait_runtime::{Code, Error, Result};
use strait_schemas::Csn;

/// A copy that is put back with its control files needs no RESETLOGS, but it switches logs at other SCNs.
pub fn check_logs(survey: &LogInventory, restart: &Restart) -> Result<()> {
    if survey.incarnation != restart.incarnation {
        let scn = survey.incarnation;
        return Err(log_lost(format!(
            "the database was opened with RESETLOGS at SCN {scn}, and its log does not continue"
        )));
    }
    for log in &survey.logs {
        let Some(&(sequence, first)) = restart.logs.get(&log.thread) else { continue };
        let holds_first = (log.first..log.next.unwrap_or(Csn::MAX)).contains(&first);
        if (holds_first || log.sequence == sequence) && (log.sequence, log.first) != (sequence, first) {
            return Err(log_lost(format!(
                "the database has another history: log {sequence} of thread {} no longer begins at SCN {first}",
                log.thread
            )));
        }
    }
    Ok(())
}

/// A pluggable database is flashed back, or replaced by a clone, inside a log that goes on unbroken.
pub fn check_containers<'a>(
    origins: &BTreeMap<u32, Csn>,
    tables: impl Iterator<Item = &'a Table>,
    began: Csn,
) -> Result<()> {
    for Table { def, note, .. } in tables {
        let followed_since = began.max(note.since).max(note.adopted_at);
        if let Some(scn) = origins.get(&container_of(def.id)).filter(|scn| **scn > followed_since) {
            return Err(log_lost(format!(
                "the pluggable database of {} was opened with RESETLOGS, or made anew, at SCN {scn}",
                def.name
            )));
        }
    }
    Ok(())
}

/// Takes `V$DATABASE.FORCE_LOGGING`. The modes of `STANDBY NOLOGGING` send such rows to a standby, and not to the log.
pub fn check_force_logging(mode: &str) -> Result<()> {
    if mode == "YES" {
        return Ok(());
    }
    let message = "the database does not force logging, so rows that are loaded with NOLOGGING never reach the log";
    Err(Error::new(Code::SourceSetup, message).remedy(
        "ALTER DATABASE FORCE LOGGING;\n\
         -- on Amazon RDS: EXEC rdsadmin.rdsadmin_util.force_logging(p_enable => true)\n\
         -- then have sinks load anew any table that has had such a load",
    ))
}
