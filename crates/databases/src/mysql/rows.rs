//! Reads a table's rows, with each value as the binlog would give it.

use super::sql::{DataType, charset_of};
use super::{Charset, MySql, literal, quote_name, sqlx_error};
use crate::snapshot::CHUNK_WEIGHT;
use crate::{Database, Part};
use bytes::Bytes;
use futures_util::TryStreamExt;
use sqlx::{AssertSqlSafe, Executor, Row as _};
use strait_runtime::Result;
use strait_schemas::{Cell, Column, Kind, Row, TableDef, Value};
use tokio::sync::mpsc;

pub(super) struct Select<'a> {
    pub part: Part<'a>,
    /// What stands between SELECT and the columns.
    pub modifiers: &'static str,
    pub limit: Option<usize>,
}

impl<'a> Select<'a> {
    pub fn plain(part: Part<'a>) -> Self {
        Self { part, modifiers: "", limit: None }
    }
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

pub(super) async fn read_rows(
    mysql: &mut MySql,
    table: &TableDef,
    Select { part, modifiers, limit }: Select<'_>,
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
    let limit = limit.map(|rows| format!(" LIMIT {rows}")).unwrap_or_default();
    let sql = format!(
        "SELECT {modifiers} {} FROM {} WHERE {chosen}{limit}",
        columns.join(", "),
        mysql.quote_table(&table.name)
    );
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
