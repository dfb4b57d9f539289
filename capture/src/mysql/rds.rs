//! Amazon RDS and Aurora, which purge the binlog by a setting of their own, and allow no SET GLOBAL.

use std::time::Duration;
use strait_databases::Database;
use strait_databases::mysql::MySql;
use strait_runtime::{Code, Error, Result};

const SETTING: &str = "binlog retention hours";
const PROCEDURE: &str = "mysql.rds_show_configuration";

pub async fn is_rds(mysql: &mut MySql) -> Result<bool> {
    let sql = "SELECT @@basedir LIKE '/rdsdbbin/%' OR EXISTS (SELECT 1 FROM information_schema.routines
        WHERE routine_schema = 'mysql' AND routine_name = 'rds_show_configuration')";
    Ok(mysql.query_one(sql.into()).await?.flag(0))
}

/// For how long the binlog is kept. Unless that has been set, a file goes within minutes of being closed.
pub async fn log_kept(mysql: &mut MySql) -> Result<Duration> {
    let source = mysql.login().clone();
    let settings = match mysql.query(format!("CALL {PROCEDURE}")).await {
        Err(error) if error.code == Code::Denied => {
            let message = format!("{source} may not ask for how long RDS keeps its binlog");
            let fix = format!("GRANT EXECUTE ON PROCEDURE {PROCEDURE} TO {};", mysql.account().await?);
            return Err(Error::new(Code::SourceSetup, message).remedy(fix));
        }
        settings => settings?,
    };
    let hours = settings.iter().find(|row| row.text(0) == SETTING).and_then(|row| row.parse::<u32>(1).ok());
    hours.filter(|hours| *hours > 0).map(|hours| Duration::from_secs(u64::from(hours) * 3600)).ok_or_else(|| {
        Error::new(
            Code::SourceSetup,
            format!("RDS purges the binlog of {source} within minutes, so any stop would lose changes"),
        )
        .remedy(format!("CALL mysql.rds_set_configuration('{SETTING}', 168);"))
    })
}
