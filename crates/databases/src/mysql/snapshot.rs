//! Rows as of a CSN, with a snapshot for each table and no global lock.
//!
//! MariaDB tells a snapshot's place in the binlog. MySQL does not, so there the snapshot is opened in a moment when
//! nobody is writing to that one table: every change to it is then both visible and logged, or neither.

use super::position::{Location, Restart};
use super::source::Found;
use super::sql::{DataType, charset_of};
use super::{Charset, MySql, literal, quote_name, sqlx_error};
use crate::snapshot::{CHUNK_WEIGHT, Opened};
use crate::{Database, Part, Snapshot};
use async_trait::async_trait;
use bytes::Bytes;
use futures_util::TryStreamExt;
use sqlx::{AssertSqlSafe, Executor, Row as _};
use strait_runtime::{Code, Error, Findings, Login, Result};
use strait_schemas::{Cell, Column, Kind, RestartPoint, Row, TableDef, Value};
use tokio::sync::mpsc;

pub struct TableSnapshots {
    mysql: MySql,
    restart: Restart,
    point: RestartPoint,
}

fn selected(column: &Column) -> String {
    let name = quote_name(&column.name);
    match column.ty.kind {
        // A FLOAT prints with six digits.
        Kind::Float32 | Kind::Float64 => format!("{name} * 1e0"),
        Kind::Int { .. } | Kind::Decimal { .. } => format!("{name} + 0"),
        // The driver takes a zero date for NULL.
        Kind::Date | Kind::Timestamp { .. } | Kind::Instant { .. } => format!("CONCAT({name})"),
        _ => name,
    }
}

fn value(kind: Kind, charset: &Charset, bytes: Bytes) -> Option<Value> {
    match kind {
        Kind::Bytes => Some(Value::Bytes(bytes)),
        Kind::Float32 => str::from_utf8(&bytes).ok()?.parse().ok().map(|x: f64| Value::Float32(x as f32)),
        Kind::Instant { .. } if !bytes.starts_with(b"0000") => Value::parse(kind, [&bytes[..], b"+00"].concat().into()),
        _ => Value::parse(kind, charset.decode(bytes)?),
    }
}

impl TableSnapshots {
    pub async fn check_rights(login: &Login, tables: &[&TableDef], findings: &mut Findings) -> Result<()> {
        let mut mysql = MySql::connect(login).await?;
        let names: Vec<_> = tables.iter().map(|table| table.name.clone()).collect();
        for info in mysql.describe(&names).await? {
            let name = &info.def.name;
            let quoted = mysql.quote_table(&info.def.name);
            if !info.transactional {
                let message = format!("{name} cannot be loaded while it is written to, since it has no transactions");
                findings.error(
                    Error::new(Code::SourceSetup, message).remedy(format!("ALTER TABLE {quoted} ENGINE=InnoDB;")),
                );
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

    pub async fn open(login: &Login, restart: &RestartPoint) -> Result<Self> {
        let point = restart.clone();
        let (mut mysql, restart) = MySql::connect_to_captured(login, &point).await?;
        let sql = "SET SESSION net_write_timeout = 86400; SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ";
        mysql.execute(sql.into()).await?;
        Ok(Self { mysql, restart, point })
    }

    /// A connection that holds `table` against writers. It lets go by itself if this process hangs.
    ///
    /// A read lock holds nobody up while it waits, so a table that is never idle starves it. A write lock would get
    /// its turn, but the server would end a transaction that has read the table and then writes to it as a deadlock.
    async fn hold_writers(&mut self, table: &str) -> Result<MySql> {
        let mut holder = MySql::connect(&self.mysql.login).await?;
        match holder
            .execute(format!("SET SESSION wait_timeout = 2, lock_wait_timeout = 60; LOCK TABLES {table} READ"))
            .await
        {
            Err(error) if error.code == Code::Denied => {
                Err(error.remedy(self.mysql.grant_sql("LOCK TABLES", None).await?))
            }
            Err(error) => Err(error
                .context(format_args!("the load of {table} needs a moment when no transaction is writing to it"))
                .remedy("end long transactions on it, or pause its writers for an instant")),
            Ok(_) => Ok(holder),
        }
    }

    /// Reading a row takes the table's metadata lock, which holds DDL off.
    async fn begin(&mut self, table: &str) -> Result<Location> {
        let start = "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY";
        let location = if self.mysql.is_mariadb {
            let rows = self.mysql.query(format!("{start}; SHOW STATUS LIKE 'binlog\\_snapshot\\_%'")).await?;
            let [file, offset] = &rows[..] else { return Err(Error::internal("MariaDB gave no place for a snapshot")) };
            Location { file: file.text(1).into(), offset: offset.parse(1)? }
        } else {
            let mut holder = self.hold_writers(table).await?;
            self.mysql.execute(start.into()).await?;
            let location = self.mysql.log_end().await?;
            // If this fails, the lock may have gone too early.
            holder.execute("UNLOCK TABLES".into()).await.map(|_| location)?
        };
        self.mysql.query(format!("SELECT 1 FROM {table} LIMIT 1")).await.map(|_| location)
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
        let location = match self.begin(&self.mysql.quote_table(&table.name)).await {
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
        read_rows(&mut self.mysql, table, part, &chunks).await
    }

    async fn close_table(&mut self) -> Result<()> {
        self.mysql.execute("COMMIT".into()).await.map(drop)
    }

    async fn twin(&mut self) -> Result<Box<dyn Snapshot>> {
        Ok(Box::new(Self::open(&self.mysql.login, &self.point).await?))
    }
}

pub(super) async fn read_rows(
    mysql: &mut MySql,
    table: &TableDef,
    part: Part<'_>,
    chunks: &mpsc::Sender<Vec<Row>>,
) -> Result<()> {
    let mut charsets = Vec::new();
    for column in &table.columns {
        let is_text = DataType::parse(&column.ty.native).is_some_and(|ty| ty.has_charset());
        let name = column.collation.as_deref().filter(|_| is_text).map_or("binary", charset_of);
        charsets.push(mysql.charset(name).await?);
    }
    let columns: Vec<_> = table.columns.iter().map(selected).collect();
    let chosen = part.sql(table, quote_name, literal::text);
    let sql = format!("SELECT {} FROM {} WHERE {chosen}", columns.join(", "), mysql.quote_table(&table.name));
    // Text comes as it is stored, to be converted as the binlog's is.
    mysql.execute("SET character_set_results = NULL".into()).await?;
    let failed = |error| sqlx_error(&mysql.login, &error);
    let mut rows = mysql.connection.fetch(AssertSqlSafe(sql));
    let mut chunk = Vec::new();
    let mut weight = 0;
    while let Some(fields) = rows.try_next().await.map_err(failed)? {
        let mut row = Vec::with_capacity(columns.len());
        for (at, (column, charset)) in table.columns.iter().zip(&charsets).enumerate() {
            let Some(bytes) = fields.try_get_unchecked::<Option<&[u8]>, _>(at).map_err(failed)? else {
                row.push(Cell::Null);
                continue;
            };
            weight += bytes.len();
            let value = value(column.ty.kind, charset, Bytes::copy_from_slice(bytes));
            row.push(Cell::Value(value.ok_or_else(|| super::undecodable(table, column, &row))?));
        }
        chunk.push(row);
        weight += (columns.len() + 3) * size_of::<Cell>();
        if weight >= CHUNK_WEIGHT {
            weight = 0;
            if chunks.send(std::mem::take(&mut chunk)).await.is_err() {
                return Ok(());
            }
        }
    }
    drop(rows);
    let _ = chunks.send(chunk).await;
    mysql.execute("SET character_set_results = utf8mb4".into()).await.map(drop)
}
