//! Rows as of a CSN, with a snapshot for each table and no global lock.
//!
//! MariaDB tells a snapshot's place in the binlog. MySQL does not, so there the snapshot is opened in a moment when
//! nobody is writing to that one table: every change to it is then both visible and logged, or neither.

use super::MySql;
use super::position::{Location, Restart};
use super::rows::{Select, read_rows};
use super::source::Found;
use super::unwritten::{LET_IT_LOCK, Unwritten, await_writers};
use crate::snapshot::Opened;
use crate::{Database, Part, Snapshot};
use async_trait::async_trait;
use std::time::Duration;
use strait_runtime::{Code, Error, Findings, Login, Result};
use strait_schemas::{RestartPoint, Row, TableDef, TableName};
use tokio::sync::mpsc;

/// For an instant in which no transaction is writing to a table.
const PATIENCE: Duration = Duration::from_secs(10);
/// A lock for the start of a snapshot goes by itself after this long, should this process hang.
const INSTANT: Duration = Duration::from_secs(2);
const LOCK_WAIT_TIMEOUT: &str = "1205";

pub struct TableSnapshots {
    mysql: MySql,
    restart: Restart,
    point: RestartPoint,
    /// For how long the user lets a table's writers be held up.
    lock: Option<Duration>,
    /// While the open table is one that has no transactions.
    unwritten: Option<Unwritten>,
    /// The connection that holds such a table's writers up.
    holder: Option<MySql>,
}

impl TableSnapshots {
    pub async fn check_rights(login: &Login, tables: &[&TableDef], findings: &mut Findings) -> Result<()> {
        let mut mysql = MySql::connect(login).await?;
        let names: Vec<_> = tables.iter().map(|table| table.name.clone()).collect();
        for info in mysql.describe(&names).await? {
            let name = &info.def.name;
            let quoted = mysql.quote_table(&info.def.name);
            if !info.transactional && !mysql.may_list_events().await? {
                let message = format!("{login} may not read the binlog, by which a copy of {name} is proved");
                let right = if mysql.is_mariadb { "BINLOG MONITOR" } else { "REPLICATION SLAVE, REPLICATION CLIENT" };
                findings.error(Error::new(Code::SourceSetup, message).remedy(mysql.grant_sql(right, None).await?));
            }
            if mysql
                .query(format!("SELECT * FROM {quoted} LIMIT 0"))
                .await
                .is_err_and(|error| error.code == Code::Denied)
            {
                let message = format!("{login} may not read every row that it must load");
                findings.error(
                    Error::new(Code::SourceSetup, message).remedy(mysql.grant_sql("SELECT", Some(&name.schema)).await?),
                );
            }
        }
        Ok(())
    }

    pub async fn open(login: &Login, restart: &RestartPoint, lock: Option<Duration>) -> Result<Self> {
        let point = restart.clone();
        let (mut mysql, restart) = MySql::connect_to_captured(login, &point).await?;
        let sql = "SET SESSION net_write_timeout = 86400; SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ";
        mysql.execute(sql.into()).await?;
        Ok(Self { mysql, restart, point, lock, unwritten: None, holder: None })
    }

    /// A connection that has taken a lock within `patience`. The server ends it once it has been idle for `longest`.
    async fn lock_table(&mut self, lock: String, patience: Duration, longest: Duration) -> Result<MySql> {
        let mut holder = MySql::connect(&self.mysql.login).await?;
        let [patience, longest] = [patience, longest].map(|time| time.as_secs());
        let sql = format!("SET SESSION wait_timeout = {longest}, lock_wait_timeout = {patience}; LOCK TABLES {lock}");
        match holder.execute(sql).await {
            Err(error) if error.code == Code::Denied => {
                Err(error.remedy(self.mysql.grant_sql("LOCK TABLES", None).await?))
            }
            locked => locked.map(|_| holder),
        }
    }

    /// A connection that holds `table` against writers for an instant.
    ///
    /// A read lock holds nobody up while it waits, so a table that is never idle starves it. A write lock gets its turn,
    /// but everyone queues behind it, and the server ends a transaction that has read the table and then writes to it as
    /// a deadlock. So that takes the user's word.
    async fn hold_writers(&mut self, table: &str) -> Result<MySql> {
        let is_late = |error: &Error| error.native.as_deref() == Some(LOCK_WAIT_TIMEOUT);
        let mut held = self.lock_table(format!("{table} READ"), PATIENCE, INSTANT).await;
        if let Some(patience) = self.lock.filter(|_| held.as_ref().is_err_and(is_late)) {
            held = self.lock_table(format!("{table} WRITE"), patience, INSTANT).await;
        }
        held.map_err(|error| match is_late(&error) {
            true => error
                .context(format_args!("the load of {table} needs a moment when no transaction is writing to it"))
                .remedy(format!("end long transactions on it. If it is never idle, {LET_IT_LOCK}")),
            false => error,
        })
    }

    /// Starts a transaction, and gives its place in the log. On MySQL that is exact only for tables that nobody writes to.
    async fn start_transaction(&mut self) -> Result<Location> {
        let start = "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY";
        if !self.mysql.is_mariadb {
            self.mysql.execute(start.into()).await?;
            return self.mysql.log_end().await;
        }
        let rows = self.mysql.query(format!("{start}; SHOW STATUS LIKE 'binlog\\_snapshot\\_%'")).await?;
        let [file, offset] = &rows[..] else { return Err(Error::internal("MariaDB gave no place for a snapshot")) };
        Ok(Location { file: file.text(1).into(), offset: offset.parse(1)? })
    }

    async fn begin_without_transactions(&mut self, name: &TableName) -> Result<Location> {
        let mysql = MySql::connect(&self.mysql.login).await?;
        if let Some(longest) = self.lock {
            // If the lock goes before the table is read, the log still shows whether the copy counts.
            self.holder = Some(self.lock_table(format!("{} READ", mysql.quote_table(name)), longest, longest).await?);
        }
        let location = self.start_transaction().await?;
        if self.holder.is_none() {
            await_writers(&mut self.mysql, name).await?;
        }
        self.unwritten = Some(Unwritten { mysql, table: name.clone(), up_to: location.clone() });
        Ok(location)
    }

    /// Reading a row takes the table's metadata lock, which holds DDL off.
    async fn begin(&mut self, name: &TableName) -> Result<Location> {
        let table = self.mysql.quote_table(name);
        let has_transactions = self.mysql.has_transactions(name).await?;
        let location = if !has_transactions {
            self.begin_without_transactions(name).await?
        } else if self.mysql.is_mariadb {
            self.start_transaction().await?
        } else {
            let mut holder = self.hold_writers(&table).await?;
            let location = self.start_transaction().await?;
            // If this fails, the lock may have gone too early.
            holder.execute("UNLOCK TABLES".into()).await.map(|_| location)?
        };
        self.mysql.query(format!("SELECT HIGH_PRIORITY 1 FROM {table} LIMIT 1")).await?;
        match self.mysql.has_transactions(name).await? == has_transactions {
            true => Ok(location),
            false => Err(Error::new(Code::Unavailable, format!("{name} got another engine as its load began"))),
        }
    }
}

#[async_trait]
impl Snapshot for TableSnapshots {
    fn source_identity(&self) -> String {
        self.mysql.source_identity()
    }

    async fn open_table(&mut self, table: &TableDef) -> Result<Opened> {
        let changed =
            || Error::new(Code::Unavailable, format!("{} was changed or dropped as its load began", table.name));
        let location = match self.begin(&table.name).await {
            Err(error) if matches!(error.native.as_deref(), Some("1146" | "1049" | "1412")) => return Err(changed()),
            location => location?,
        };
        let Found::Table(shape) = self.mysql.find_table(&table.name).await? else { return Err(changed()) };
        let mut def = shape.def(table.id, table.version, table.name.clone(), table.logs_whole_rows);
        for column in &mut def.columns {
            let known = table.column_index(&column.name).map(|at| &table.columns[at]);
            column.id = known.map_or(0, |known| known.id);
            // The catalog prints a ? for what its own character set lacks.
            if let Some(known) = known.filter(|_| column.ty.native.contains('?')) {
                column.ty = known.ty.clone();
            }
        }
        let schema = self.mysql.quote_text(&table.name.schema);
        let name = self.mysql.quote_text(&table.name.table);
        let sql = format!(
            "SELECT table_rows FROM information_schema.tables WHERE table_schema = {schema} AND table_name = {name}"
        );
        let estimate = self.mysql.query(sql).await?.pop().and_then(|row| row.parse(0).ok()).filter(|rows| *rows > 0);
        Ok(Opened { def, csn: self.restart.csn_at(&location)?, estimate })
    }

    async fn read(&mut self, table: &TableDef, part: Part<'_>, chunks: mpsc::Sender<Vec<Row>>) -> Result<()> {
        match &mut self.unwritten {
            Some(unwritten) => unwritten.read(&mut self.mysql, table, part, &chunks).await,
            None => read_rows(&mut self.mysql, table, Select::plain(part), &chunks).await,
        }
    }

    async fn close_table(&mut self) -> Result<()> {
        self.unwritten = None;
        self.holder = None;
        self.mysql.execute("COMMIT".into()).await.map(drop)
    }

    async fn twin(&mut self) -> Result<Box<dyn Snapshot>> {
        Ok(Box::new(Self::open(&self.mysql.login, &self.point, self.lock).await?))
    }
}
