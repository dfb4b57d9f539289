//! What a source is in the middle of.

use crate::engines::connect_to_source;
use strait_runtime::{Login, Result};
use strait_schemas::Engine;

pub struct OpenTransaction {
    pub id: String,
    pub user: String,
    /// None where the login may not see it.
    pub seconds: Option<i64>,
}

/// Those that have written, oldest first.
pub async fn open_transactions(source: &Login) -> Result<Vec<OpenTransaction>> {
    let sql = match source.engine() {
        Some(Engine::Postgres) => {
            "SELECT backend_xid::text, usename::text, extract(epoch FROM now() - xact_start)::int8 FROM pg_stat_activity
             WHERE backend_xid IS NOT NULL AND datname = current_database()
             UNION ALL SELECT transaction::text, owner::text, extract(epoch FROM now() - prepared)::int8
             FROM pg_prepared_xacts WHERE database = current_database() ORDER BY 3 DESC"
        }
        // InnoDB gives that time in the server's zone, which need not be the session's.
        Some(Engine::MySql) => {
            "SELECT trx_id, p.user, timestampdiff(SECOND, trx_started, convert_tz(utc_timestamp(), '+00:00', 'SYSTEM'))
             FROM information_schema.innodb_trx LEFT JOIN information_schema.processlist p ON p.id = trx_mysql_thread_id
             WHERE trx_rows_modified > 0 ORDER BY trx_started"
        }
        _ => {
            "SELECT t.xidusn || '.' || t.xidslot || '.' || t.xidsqn, NULL, round((sysdate - t.start_date) * 86400)
             FROM gv$transaction t ORDER BY t.start_date"
        }
    };
    let rows = connect_to_source(source).await?.query(sql.into()).await?;
    Ok(rows
        .iter()
        .map(|row| OpenTransaction { id: row.text(0).into(), user: row.text(1).into(), seconds: row.parse(2).ok() })
        .collect())
}
