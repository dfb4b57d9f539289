//! What capture needs of the server, the login and the tables, each with the SQL that provides it.

use super::coverage::{is_selected, uncovered};
use super::membership::with_root_key;
use super::survey::Table;
use super::{slot, survey, trigger};
use crate::source::{Alteration, Inspection, check_names, lacks_whole_rows, refuse_excluded_users};
use std::fmt::Display;
use strait_bus::{State, TableRecord};
use strait_databases::Database;
use strait_databases::postgres::{Postgres, quote_name};
use strait_params::CaptureConfig;
use strait_runtime::{Code, Error, Findings, Result, leave_out};

fn unready(message: impl Into<String>, fix: impl Into<String>) -> Error {
    Error::new(Code::SourceSetup, message).remedy(fix)
}

pub async fn inspect(postgres: &mut Postgres, config: &CaptureConfig, name: &str, state: &State) -> Result<Inspection> {
    let mut inspection = Inspection::default();
    let Inspection { findings, alterations, .. } = &mut inspection;
    let is_first_start = state.progress.is_none();
    let may_create = check_server(postgres, is_first_start, findings).await?;
    if state.stream.is_none() && slot::find(postgres, name).await?.is_some() {
        let message = format!(
            "{} has a replication slot {name}, but {} has no stream that uses it",
            config.input,
            config.bus.resolve()?.place()
        );
        findings.error(Error::new(Code::NameTaken, message).remedy(format!(
            "if that stream is in Kafka, pass --kafka. Otherwise choose another name for this one, or if nothing uses that slot, run: SELECT pg_drop_replication_slot('{name}');"
        )));
    }

    let surveyed = survey::tables(postgres, name).await?;
    let tables: Vec<_> = surveyed.iter().filter(|table| is_selected(config, table)).collect();
    let all: Vec<_> = surveyed.iter().map(|table| table.name.clone()).collect();
    check_names(config, &all, state, tables.is_empty(), findings);
    let lacks_identity = |table: &Table| table.obstacle.is_none() && !table.without_identity.is_empty();
    for table in tables.iter().filter(|table| lacks_identity(table)) {
        alterations.extend(table.identity_fixes().map(|sql| Alteration { table: table.name.clone(), sql }));
        if is_first_start && !(config.wants_whole_rows && config.adds_trandata) {
            let message = format!(
                "{} has no usable key, so the log cannot say which row an update or a delete means",
                table.name
            );
            let fixes = table.identity_fixes().collect::<Vec<_>>().join("\n");
            let fix =
                format!("{fixes}\nor give it a primary key that is not deferrable, or {}", leave_out(&table.name));
            findings.error(Error::new(Code::ReplicaIdentity, message).remedy(fix));
        }
    }

    for table in tables.iter().filter(|table| config.wants_whole_rows && table.obstacle.is_none()) {
        let fixes: Vec<_> = table.logging_keys.iter().map(survey::whole_rows_sql).collect();
        if is_first_start && !fixes.is_empty() && !config.adds_trandata {
            findings.error(lacks_whole_rows(&table.name, fixes.join("\n")));
        }
        alterations.extend(fixes.into_iter().map(|sql| Alteration { table: table.name.clone(), sql }));
    }

    refuse_excluded_users(config, postgres.login(), findings);
    if let Some(warning) = trigger::warning(postgres, name, config).await? {
        findings.warn(warning);
    }

    let tables: Vec<_> = tables.into_iter().filter(|table| table.obstacle.is_none()).collect();
    let publication = survey::publication(postgres, name).await?;
    let create = survey::create_publication_sql(postgres, name).await?;
    let may_alter = publication.as_ref().map_or(may_create, |publication| publication.is_owned);
    let unpublished = tables.iter().filter(|table| table.membership.is_none());
    let additions = unpublished.clone().map(|table| survey::alter_publication_sql(name, "ADD", &table.name));
    let statements: Vec<_> = publication.is_none().then(|| create.clone()).into_iter().chain(additions).collect();
    if publication.as_ref().is_some_and(|publication| !publication.is_usable) {
        let message =
            format!("publication {name} is FOR ALL TABLES, publishes through the root, or leaves changes out");
        findings.error(unready(message, format!("DROP PUBLICATION {name}; {create}")));
    } else if is_first_start && unpublished.clone().any(|table| !(may_alter && table.is_owned)) {
        findings.error(unready(
            format!("{} may not publish its tables: that takes CREATE on the database, and owning them", config.input),
            format!("as their owner, once each has a replica identity, run:\n{}", statements.join("\n")),
        ));
    }
    if is_first_start {
        let found = trigger::find(postgres, name, config).await?;
        let triggers = trigger::pending_sql(postgres, name, config, &found).await?;
        let slot = format!("SELECT pg_create_logical_replication_slot('{name}', 'pgoutput');");
        inspection.creations = triggers.into_iter().chain(statements).chain([slot]).collect();
    }
    // A first start has errors of its own for a table that lacks a key or cannot be published.
    let can_publish = |table: &Table| table.membership.is_some() || is_first_start || (may_alter && table.is_owned);
    let is_dealt_with =
        |table: &&Table| lacks_identity(table) && (is_first_start || (config.adds_trandata && table.is_owned));
    let dealt_with: Vec<_> = surveyed.iter().filter(is_dealt_with).map(|table| &table.name).collect();
    inspection.uncovered = uncovered(config, name, &surveyed, can_publish);
    inspection.uncovered.retain(|uncovered| !dealt_with.contains(&&uncovered.table));
    let ids: Vec<_> = tables.iter().map(|table| table.id).collect();
    inspection.tables =
        postgres.describe_ids(&ids).await?.into_iter().map(with_root_key).map(TableRecord::expected).collect();
    Ok(inspection)
}

/// Returns whether the login may create a publication.
async fn check_server(postgres: &mut Postgres, is_first_start: bool, findings: &mut Findings) -> Result<bool> {
    let sql =
        "SELECT current_setting('server_version_num'), current_setting('wal_level'), pg_is_in_recovery(), current_user,
        (SELECT rolsuper OR rolreplication FROM pg_roles WHERE rolname = current_user)
          OR EXISTS (SELECT FROM pg_roles WHERE rolname = 'rds_replication' AND pg_has_role(oid, 'MEMBER')),
        has_database_privilege(current_database(), 'CREATE'),
        current_setting('max_replication_slots'), (SELECT count(*) FROM pg_replication_slots),
        current_setting('max_wal_senders'), (SELECT count(*) FROM pg_stat_replication),
        current_setting('synchronous_standby_names') ~* '\\*|\\mstrait\\M',
        current_setting('synchronized_standby_slots', true) = ''
          AND EXISTS (SELECT FROM pg_stat_replication JOIN pg_stat_activity USING (pid) WHERE datid IS NULL),
        EXISTS (SELECT FROM pg_roles WHERE rolname = 'rds_replication')";
    let server = postgres.query_one(sql.into()).await?;
    let source = postgres.login();
    let is_rds = server.flag(12);
    let set = |setting: &str, value: &dyn Display| match is_rds {
        true => format!("in the instance's parameter group, set {setting} to {value}, and reboot the instance"),
        false => format!("ALTER SYSTEM SET {setting} = {value}; -- then restart the server"),
    };
    let version: u32 = server.parse(0)?;
    if version < 140_000 {
        return Err(unready(format!("{source} is older than PostgreSQL 14"), "upgrade it"));
    }
    if server.flag(2) {
        return Err(
            Error::new(Code::Unavailable, format!("{source} is a standby")).remedy("name the primary in the URL")
        );
    }
    if [140_018, 150_013, 160_009, 170_005].iter().any(|fixed| version / 100 == fixed / 100 && version < *fixed) {
        findings.warn(format!(
            "{source} has a bug that can lose the changes of a table that is added while it is being written to; \
             upgrade to 14.18, 15.13, 16.9 or 17.5"
        ));
    }
    if server.flag(10) {
        let message =
            format!("{source} would take capture for a synchronous standby, and its commits would wait for capture");
        findings.error(unready(message, "name the real standbys: ALTER SYSTEM SET synchronous_standby_names = '...';"));
    }
    if server.flag(11) {
        findings.warn(format!(
            "{source} has a standby, and a failover to that would need `strait recover`. To spare that, name the standby's \
             slot in synchronized_standby_slots. On the standby, set sync_replication_slots, hot_standby_feedback and \
             primary_slot_name, and give primary_conninfo a dbname"
        ));
    }
    if server.text(1) != "logical" {
        let message = format!("{source} has wal_level = {}", server.text(1));
        findings.error(unready(
            message,
            if is_rds { set("rds.logical_replication", &1) } else { set("wal_level", &"logical") },
        ));
    }
    if !server.flag(4) {
        let user = quote_name(server.text(3));
        let fix = if is_rds {
            format!("GRANT rds_replication TO {user};")
        } else {
            format!("ALTER ROLE {user} REPLICATION;")
        };
        findings.error(unready(format!("{source} may not read the log"), fix));
    }
    for (setting, column) in [("max_replication_slots", 6), ("max_wal_senders", 8)] {
        let (limit, used): (i64, i64) = (server.parse(column)?, server.parse(column + 1)?);
        if is_first_start && limit - used < 2 {
            let message =
                format!("{source} has {setting} = {limit} with {used} in use; capture needs one, and a load another");
            findings.error(unready(message, set(setting, &(used + 10))));
        }
    }
    Ok(server.flag(5))
}
