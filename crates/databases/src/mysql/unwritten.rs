//! Reads a table that has no transactions, such as one of MyISAM or Aria.
//!
//! **Invariant:** rows are passed on only once the binlog shows no write to the table between the copy's place and the
//! moment when they had been read. So all that is passed on is as of that place, also if a later part fails. A writer logs
//! its rows before it lets go of the table, and no reader sees them before that.
//!
//! Such an engine keeps writers out while a statement reads, so the table is read in parts, each of which the server
//! gathers before it sends any.

use super::position::Location;
use super::rows::{Select, read_rows};
use super::{MySql, quote_name, sorts_key_exactly, sqlx_error};
use crate::part::has_ordered_types;
use crate::{Database, Part};
use futures_util::TryStreamExt;
use sqlx::{AssertSqlSafe, Executor, Row as _};
use std::time::{Duration, Instant};
use strait_runtime::{Code, Error, Result};
use strait_schemas::{Row, TableDef, TableName};
use tokio::sync::mpsc;

const ROWS_AT_ONCE: usize = 10_000;
/// For a moment in which nobody uses the table.
const PATIENCE: Duration = Duration::from_secs(10);

pub(super) const LET_IT_LOCK: &str = "let the load hold up its writers: put LOADOPTIONS LOCKSECONDS 60 in the group's file, or pass --load-lock 60 to `strait replicate`";

fn busy(table: &TableName, how: &str) -> Error {
    Error::new(Code::Unavailable, format!("{table} has no transactions, and {how}"))
        .remedy(format!("{LET_IT_LOCK}. If it does, allow it more time, or make the table InnoDB"))
}

/// Returns once each write that was logged before this call can be seen. An insert at the table's end blocks no reader, and
/// shows a moment after it is logged.
pub(super) async fn await_writers(mysql: &mut MySql, table: &TableName) -> Result<()> {
    let sql = format!("SHOW OPEN TABLES FROM {} WHERE In_use > 0", quote_name(&table.schema));
    let name = mysql.folded(table);
    let started = Instant::now();
    while mysql
        .query(sql.clone())
        .await?
        .iter()
        .any(|row| mysql.folded(&TableName::new(row.text(0), row.text(1))) == name)
    {
        if started.elapsed() > PATIENCE {
            return Err(busy(table, "is never out of use"));
        }
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    Ok(())
}

impl MySql {
    pub(super) async fn may_list_events(&mut self) -> Result<bool> {
        let listed = async { self.log_end().await.and(self.execute("SHOW BINLOG EVENTS LIMIT 0".into()).await) };
        match listed.await {
            Err(error) if error.code == Code::Denied => Ok(false),
            listed => listed.map(|_| true),
        }
    }
}

/// What the binlog has shown of one table.
pub(super) struct Unwritten {
    /// A connection of its own, since the reader's is busy with its rows.
    pub mysql: MySql,
    pub table: TableName,
    /// Nothing was written to the table from the copy's place up to here.
    pub up_to: Location,
}

impl Unwritten {
    /// Fails if the log has a row of the table in this file, from `offset` on.
    async fn check_file(&mut self, file: &str, offset: u64) -> Result<()> {
        let name = self.mysql.folded(&self.table);
        let ending = format!("({}.{})", name.schema, name.table);
        let sql = format!("SHOW BINLOG EVENTS IN {} FROM {offset}", self.mysql.quote_text(file));
        let MySql { login, connection, .. } = &mut self.mysql;
        let failed = |error| sqlx_error(login, &error);
        let mut events = connection.fetch(AssertSqlSafe(sql));
        while let Some(event) = events.try_next().await.map_err(failed)? {
            let field =
                |at| event.try_get_unchecked::<Option<&[u8]>, _>(at).map(Option::unwrap_or_default).map_err(failed);
            if field(2)? == b"Table_map" && field(5)?.ends_with(ending.as_bytes()) {
                return Err(busy(&self.table, "was written to while it was read"));
            }
        }
        Ok(())
    }

    async fn check(&mut self) -> Result<()> {
        let end = self.mysql.log_end().await?;
        let Location { file: first, offset } = self.up_to.clone();
        if end != self.up_to {
            self.check_file(&first, offset).await?;
        }
        if end.file != first {
            let files = self.mysql.query("SHOW BINARY LOGS".into()).await?;
            if files.iter().all(|row| row.text(0) != first) {
                return Err(busy(&self.table, "the binlog was purged while it was read"));
            }
            for row in files.iter().skip_while(|row| row.text(0) != first).skip(1) {
                self.check_file(row.text(0), 4).await?;
            }
        }
        self.up_to = end;
        Ok(())
    }

    /// As [`read_rows`]. Gives the number of rows and the last of them, or none if nobody receives them.
    async fn read_checked(
        &mut self,
        reader: &mut MySql,
        table: &TableDef,
        select: Select<'_>,
        chunks: &mpsc::Sender<Vec<Row>>,
    ) -> Result<Option<(usize, Option<Row>)>> {
        let (sender, mut unchecked) = mpsc::channel::<Vec<Row>>(1);
        let reading = async move { read_rows(reader, table, select, &sender).await };
        let passing = async move {
            let mut count = 0;
            let mut last = None;
            while let Some(rows) = unchecked.recv().await {
                // The server has gathered all the statement's rows before it sends the first.
                if count == 0 {
                    self.check().await?;
                }
                count += rows.len();
                last = rows.last().cloned().or(last);
                if chunks.send(rows).await.is_err() {
                    return Ok(None);
                }
            }
            Ok(Some((count, last)))
        };
        tokio::try_join!(reading, passing).map(|((), passed)| passed)
    }

    pub async fn read(
        &mut self,
        reader: &mut MySql,
        table: &TableDef,
        part: Part<'_>,
        chunks: &mpsc::Sender<Vec<Row>>,
    ) -> Result<()> {
        // A writer that waits for an agreed lock to go would otherwise come before this reader.
        let modifiers = "HIGH_PRIORITY SQL_BUFFER_RESULT";
        let mut after = match part {
            Part::InOrder(after) => after.map(<[_]>::to_vec),
            Part::Whole if has_ordered_types(table) && sorts_key_exactly(table) => None,
            _ => {
                return self
                    .read_checked(reader, table, Select { part, modifiers, limit: None }, chunks)
                    .await
                    .map(drop);
            }
        };
        loop {
            let select = Select { part: Part::InOrder(after.as_deref()), modifiers, limit: Some(ROWS_AT_ONCE) };
            let Some((ROWS_AT_ONCE, Some(last))) = self.read_checked(reader, table, select, chunks).await? else {
                return Ok(());
            };
            after = Some(table.key.iter().map(|at| last[*at].clone()).collect());
        }
    }
}
