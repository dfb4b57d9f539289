//! What capture needs of the server and the login, each with what provides it.

use super::rds;
use std::collections::BTreeSet;
use strait_databases::Database;
use strait_databases::mysql::{Binlog, MySql, Place};
use strait_params::CaptureConfig;
use strait_runtime::{Code, Error, Findings, Result};
use strait_schemas::TableName;

fn unready(message: impl Into<String>, fix: impl Into<String>) -> Error {
    Error::new(Code::SourceSetup, message).remedy(fix)
}

/// Returns whether the log can be read at all.
pub async fn check_server(
    mysql: &mut MySql,
    config: &CaptureConfig,
    tables: &[TableName],
    is_first_start: bool,
    findings: &mut Findings,
) -> Result<bool> {
    let source = &config.input;
    let is_mariadb = mysql.is_mariadb();
    if mysql.version() < if is_mariadb { (10, 6) } else { (8, 0) } {
        return Err(unready(format!("{source} is older than MySQL 8.0 or MariaDB 10.6"), "upgrade it"));
    }
    let sql = "SELECT @@log_bin, @@global.binlog_format, @@global.binlog_row_metadata";
    let server = mysql.query_one(sql.into()).await?;
    let is_rds = rds::is_rds(mysql).await?;
    if !server.flag(0) {
        let fix = match is_rds {
            true => {
                "turn the instance's automated backups on; on Aurora, set binlog_format in the cluster's parameter group"
            }
            false => "put log_bin in the server's configuration, and restart it",
        };
        findings.error(unready(format!("{source} writes no binlog"), fix));
    }
    if is_rds {
        match rds::log_kept(mysql).await {
            // To stop a stream that has begun would bring the loss about.
            Err(error) if error.code == Code::SourceSetup && !is_first_start => findings.warn(error.to_string()),
            Err(error) if error.code == Code::SourceSetup => findings.error(error),
            kept => drop(kept?),
        }
    }
    for (column, setting, wanted) in [(1, "binlog_format", "ROW"), (2, "binlog_row_metadata", "FULL")] {
        if server.text(column) != wanted {
            let fix = match is_mariadb {
                _ if is_rds => format!("in the instance's parameter group, set {setting} to {wanted}"),
                true => format!("SET GLOBAL {setting} = {wanted}; -- and the same in the server's configuration"),
                false => format!("SET PERSIST {setting} = {wanted};"),
            };
            let sessions = if column == 1 { "\n-- then have the application connect anew" } else { "" };
            findings.error(unready(format!("{source} has {setting} = {}", server.text(column)), fix + sessions));
        }
    }
    if !server.flag(0) {
        return Ok(false);
    }
    let readable = async {
        let end = Place { location: mysql.log_end().await?, gtids: None };
        let mut binlog =
            Binlog::open(mysql.login(), is_mariadb, super::reader_id(&strait_runtime::process::unique_id()), &end)
                .await?;
        binlog.fill().await.and_then(|()| binlog.buffered_event())
    };
    match readable.await {
        Err(error) if error.code == Code::Denied && error.native.is_some() => {
            let fix = mysql.grant_sql("REPLICATION SLAVE, REPLICATION CLIENT", None).await?;
            findings.error(unready(format!("{source} may not read the binlog"), fix));
            return Ok(false);
        }
        other => drop(other?),
    }
    let [only, ignored] = mysql.log_filters().await?;
    if let Some(name) =
        tables.iter().find(|name| ignored.contains(&name.schema) || !(only.is_empty() || only.contains(&name.schema)))
    {
        let fix = "change binlog_do_db and binlog_ignore_db in the server's configuration, and restart it";
        findings.error(unready(format!("{source} keeps database {} out of its binlog", name.schema), fix));
    }
    match check_replica(mysql).await {
        Err(error) if error.code == Code::SourceSetup => findings.error(error),
        checked => drop(checked?),
    }
    if mysql.gtids().await?.is_none() {
        findings.warn(format!("{source} has gtid_mode off, so the stream cannot follow a failover"));
    }
    Ok(true)
}

/// A wildcard also selects the tables that this login cannot see, which no load would copy and nothing would miss.
pub async fn check_table_visibility(
    mysql: &mut MySql,
    config: &CaptureConfig,
    seen: &[TableName],
    findings: &mut Findings,
) -> Result<()> {
    for rule in config.tables.iter().filter(|rule| rule.source.table.is_wild()) {
        let pattern = &rule.source.schema;
        let matched = seen.iter().filter(|name| rule.source.matches(name)).map(|name| (name.schema.clone(), true));
        let unseen = pattern.is_wild().then(|| (pattern.text.replace(['*', '?'], "0"), false));
        for (schema, is_real) in matched.chain(unseen).collect::<BTreeSet<_>>() {
            if !mysql.may_read_all_of(&schema).await? {
                let message = format!("this login may not see every table that {} may select", rule.source);
                let grant = mysql.grant_sql("SELECT", is_real.then_some(&schema)).await?;
                findings.error(unready(message, format!("{grant} -- or name the tables one by one")));
            }
        }
    }
    Ok(())
}

/// Fails if the server applies other servers' changes and does not log them. Otherwise, on a MariaDB that would not log
/// any, it gives what that has ever applied as a replica.
pub async fn check_replica(mysql: &mut MySql) -> Result<Option<String>> {
    if mysql.query_one("SELECT @@log_slave_updates".into()).await?.flag(0) {
        return Ok(None);
    }
    let source = mysql.login().clone();
    let mut applied = None;
    let is_replica = if mysql.is_mariadb() {
        let server = mysql.query_one("SELECT @@gtid_slave_pos, @@wsrep_on".into()).await?;
        applied = Some(server.text(0).to_owned());
        match mysql.query("SHOW ALL SLAVES STATUS".into()).await {
            Err(error) if error.code == Code::Denied => {
                let running = mysql.query_one("SHOW GLOBAL STATUS LIKE 'Slaves_running'".into()).await?;
                let is_applying = running.text(1) != "0" || server.flag(1);
                if !is_applying && !server.text(0).is_empty() {
                    let message = format!(
                        "{source} has been a replica, does not log what it applies, and this login may not ask whether it still is one"
                    );
                    let grant = mysql.grant_sql("SLAVE MONITOR", None).await?;
                    return Err(unready(message, format!("{grant} -- or put log_slave_updates in its configuration")));
                }
                is_applying
            }
            channels => !channels?.is_empty() || server.flag(1),
        }
    } else {
        match mysql.query("SHOW REPLICA STATUS".into()).await {
            // Before 8.0.22 it has only its older name.
            Err(error) if error.native.as_deref() == Some("1064") => {
                !mysql.query("SHOW SLAVE STATUS".into()).await?.is_empty()
            }
            channels => !channels?.is_empty(),
        }
    };
    if !is_replica {
        return Ok(applied);
    }
    Err(unready(
        format!("{source} is a replica that does not log what it applies"),
        "put log_slave_updates in the server's configuration, and restart it; or name the primary. If the stream has \
         begun, then run `strait load` for each sink",
    ))
}
