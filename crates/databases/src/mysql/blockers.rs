//! Who holds the locks that this login's sessions wait for. Which of that a server tells depends on its kind, its settings
//! and the login's rights.

use super::MySql;
use crate::{Database, TextRow};
use strait_runtime::Result;

/// A login always sees its own sessions.
const OWN: &str =
    "SELECT id FROM information_schema.processlist WHERE user = substring_index(user(), '@', 1) AND db = database()";

/// Each gives the sessions that wait as `waiter`, and those in their way as `holder`.
const ON_ROWS: [&str; 2] = [
    "SELECT r.trx_mysql_thread_id waiter, b.trx_mysql_thread_id holder FROM information_schema.innodb_lock_waits
     JOIN information_schema.innodb_trx r ON r.trx_id = requesting_trx_id
     JOIN information_schema.innodb_trx b ON b.trx_id = blocking_trx_id",
    "SELECT r.trx_mysql_thread_id waiter, b.trx_mysql_thread_id holder FROM performance_schema.data_lock_waits
     JOIN information_schema.innodb_trx r ON r.trx_id = requesting_engine_transaction_id
     JOIN information_schema.innodb_trx b ON b.trx_id = blocking_engine_transaction_id",
];
const ON_TABLES: &str = "SELECT rt.processlist_id waiter, bt.processlist_id holder
    FROM performance_schema.metadata_locks r JOIN performance_schema.metadata_locks b USING (object_type, object_schema, object_name)
      JOIN performance_schema.threads rt ON rt.thread_id = r.owner_thread_id
      JOIN performance_schema.threads bt ON bt.thread_id = b.owner_thread_id
    WHERE r.lock_status = 'PENDING' AND b.lock_status = 'GRANTED' AND rt.thread_id <> bt.thread_id";

impl MySql {
    /// None if this login may not ask.
    async fn holders(&mut self, waits: &str) -> Result<Option<Vec<String>>> {
        let sql = format!(
            "SELECT DISTINCT holder, p.user FROM ({waits}) waits LEFT JOIN information_schema.processlist p ON p.id = holder
             WHERE waiter IN ({OWN}) ORDER BY 1"
        );
        let describe = |row: &TextRow| format!("a lock of session {} (user {})", row.text(0), row.text(1));
        match self.query(sql).await {
            Err(error) if !error.is_retryable() => Ok(None),
            rows => Ok(Some(rows?.iter().map(describe).collect())),
        }
    }

    pub(super) async fn find_blockers(&mut self) -> Result<Vec<String>> {
        let sql = format!(
            "SELECT state LIKE 'Waiting for%lock' FROM information_schema.processlist WHERE id IN ({OWN}) AND command = 'Query' AND time > 1"
        );
        let slow = self.query(sql).await?;
        if slow.is_empty() {
            return Ok(Vec::new());
        }
        let mut blockers = self.holders(ON_ROWS[usize::from(!self.is_mariadb)]).await?.unwrap_or_default();
        if slow.iter().any(|row| row.flag(0)) {
            let unknown =
                || vec!["a lock on a table, whose holder the server does not name (try SHOW PROCESSLIST)".into()];
            blockers
                .extend(self.holders(ON_TABLES).await?.filter(|holders| !holders.is_empty()).unwrap_or_else(unknown));
        }
        Ok(blockers)
    }
}
