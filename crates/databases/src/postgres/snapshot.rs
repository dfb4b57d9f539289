//! Rows as of a CSN. A new slot exports the snapshot that holds exactly the commits before its consistent point.

use super::csn::check_timeline;
use super::{CsnBase, Postgres, Replication, quote_name, quote_table, quote_text, sqlx_error, text};
use crate::snapshot::{CHUNK_WEIGHT, Opened};
use crate::{Database, Part, Snapshot, TextRow};
use async_trait::async_trait;
use futures_util::TryStreamExt;
use strait_runtime::process::unique_id;
use strait_runtime::{Code, Error, Findings, Login, Result, leave_out};
use strait_schemas::{Cell, Csn, RestartPoint, Row, TableDef};
use tokio::sync::mpsc;

const NOT_IN_ENCODING: &str = "22021";

pub struct SlotSnapshot {
    postgres: Postgres,
    csn: Csn,
    identity: String,
    open_is_partitioned: bool,
}

async fn import(postgres: &mut Postgres, snapshot: &str) -> Result<()> {
    postgres.begin_reading().await?;
    postgres.execute(format!("SET TRANSACTION SNAPSHOT {}", quote_text(snapshot))).await.map(drop)
}

impl SlotSnapshot {
    pub async fn check_rights(login: &Login, tables: &[&TableDef], findings: &mut Findings) -> Result<()> {
        let ids: String = tables.iter().map(|table| format!(", {}", table.id.0)).collect();
        let sql = format!(
            "SELECT DISTINCT fix FROM pg_class c, LATERAL (VALUES
               (NOT has_schema_privilege(relnamespace, 'USAGE'),
                format('GRANT USAGE ON SCHEMA %s TO %I;', relnamespace::regnamespace, current_user)),
               (NOT has_table_privilege(c.oid, 'SELECT'), format('GRANT SELECT ON %s TO %I;', c.oid::regclass, current_user)),
               (row_security_active(c.oid), format('ALTER ROLE %I BYPASSRLS;', current_user))) v(is_needed, fix)
             WHERE c.oid = ANY (ARRAY[0{ids}]::oid[]) AND is_needed ORDER BY 1"
        );
        let rows = Postgres::connect_to_source(login).await?.query(sql).await?;
        if !rows.is_empty() {
            let fixes: Vec<_> = rows.iter().map(|row| row.text(0)).collect();
            let message = format!("{login} may not read every row that it must load");
            findings.error(Error::new(Code::SourceSetup, message).remedy(fixes.join("\n")));
        }
        Ok(())
    }

    pub async fn open(login: &Login, restart: &RestartPoint) -> Result<Self> {
        let mut postgres = Postgres::connect_to_source(login).await?;
        let mut exporter = Replication::connect(login).await?;
        let (identity, timeline) = exporter.identify().await?;
        check_timeline(login, timeline, restart)?;
        let base = CsnBase::of(restart);
        let create =
            format!("CREATE_REPLICATION_SLOT strait_load_{} TEMPORARY LOGICAL pgoutput EXPORT_SNAPSHOT", unique_id());
        let slot =
            exporter.query(&create).await.map_err(|error| error.context("cannot take a snapshot for the load"))?;
        let slot = slot.into_iter().next().unwrap_or(TextRow(vec![]));
        import(&mut postgres, slot.text(2)).await?;
        // The exporter goes here, and its slot with it, so a long load pins no log.
        Ok(Self { postgres, csn: base.csn_before(slot.parse(1)?), identity, open_is_partitioned: false })
    }
}

#[async_trait]
impl Snapshot for SlotSnapshot {
    fn source_identity(&self) -> String {
        self.identity.clone()
    }

    async fn open_table(&mut self, table: &TableDef) -> Result<Opened> {
        let changed = |how: &str| Error::new(Code::Unavailable, format!("{} {how} as its load began", table.name));
        let info = self.postgres.describe_ids(&[table.id]).await?.pop().ok_or_else(|| changed("was dropped"))?;
        let name = quote_table(&info.def.name);
        let oid = table.id.0;
        let is_still_there = format!("SELECT to_regclass({})::oid = {oid}", quote_text(&name));
        if !self.postgres.query_one(is_still_there).await?.flag(0) {
            return Err(changed("was renamed or dropped"));
        }
        // Rolling back to the savepoint frees the lock, so DDL waits for one table's copy and not for the whole load.
        // `pg_class` is read as of the snapshot and the functions as of now: after a rewrite the two differ.
        let sql = format!(
            "SAVEPOINT reading; LOCK TABLE {only} {name} IN ACCESS SHARE MODE;
             SELECT bool_and(c.relfilenode IS NOT DISTINCT FROM coalesce(pg_relation_filenode(t.oid), 0)),
                    sum(c.reltuples) FILTER (WHERE c.relkind = 'r' AND c.reltuples > 0)::int8
             FROM (SELECT {oid}::oid UNION SELECT relid FROM pg_partition_tree({oid})) t(oid) LEFT JOIN pg_class c USING (oid)",
            only = if info.partitioned { "" } else { "ONLY" },
        );
        let found = self.postgres.query_one(sql).await?;
        if !found.flag(0) {
            return Err(changed("was rewritten"));
        }
        self.open_is_partitioned = info.partitioned;
        Ok(Opened { def: info.def, csn: self.csn, estimate: found.parse(1).ok() })
    }

    async fn read(&mut self, table: &TableDef, part: Part<'_>, chunks: mpsc::Sender<Vec<Row>>) -> Result<()> {
        read_rows(&mut self.postgres, table, self.open_is_partitioned, part, &chunks).await
    }

    async fn close_table(&mut self) -> Result<()> {
        self.postgres.execute("ROLLBACK TO reading; RELEASE reading".into()).await.map(drop)
    }

    async fn twin(&mut self) -> Result<Box<dyn Snapshot>> {
        let mut postgres = Postgres::connect_to_source(&self.postgres.login).await?;
        import(&mut postgres, self.postgres.query_one("SELECT pg_export_snapshot()".into()).await?.text(0)).await?;
        Ok(Box::new(Self { postgres, csn: self.csn, identity: self.identity.clone(), open_is_partitioned: false }))
    }
}

pub(super) async fn read_rows(
    postgres: &mut Postgres,
    table: &TableDef,
    is_partitioned: bool,
    part: Part<'_>,
    chunks: &mpsc::Sender<Vec<Row>>,
) -> Result<()> {
    let columns: Vec<_> = table.columns.iter().map(|column| quote_name(&column.name)).collect();
    let only = if is_partitioned { "" } else { "ONLY" };
    let name = quote_table(&table.name);
    let chosen = part.sql(table, quote_name, |cell, _| text::literal(cell));
    let sql = format!("COPY (SELECT {} FROM {only} {name} WHERE {chosen}) TO STDOUT", columns.join(", "));
    let failed = |error| match sqlx_error(&postgres.login, &error) {
        error if error.native.as_deref() == Some(NOT_IN_ENCODING) => {
            let fix = format!("mend that value on the source, or {}, and start again", leave_out(&table.name));
            Error::new(Code::Unreadable, format!("a row of {} holds bytes that are not UTF-8", table.name)).remedy(fix)
        }
        error => error,
    };
    let mut lines = postgres.connection.copy_out_raw(&sql).await.map_err(failed)?;
    let mut chunk = Vec::new();
    let mut weight = 0;
    while let Some(line) = lines.try_next().await.map_err(failed)? {
        let unreadable = || Error::new(Code::Unreadable, format!("cannot read a row of {}", table.name));
        chunk.push(text::parse_copy_line(table, &line).ok_or_else(unreadable)?);
        weight += line.len() + (columns.len() + 3) * size_of::<Cell>();
        if weight >= CHUNK_WEIGHT {
            weight = 0;
            if chunks.send(std::mem::take(&mut chunk)).await.is_err() {
                return Ok(());
            }
        }
    }
    drop(lines);
    let _ = chunks.send(chunk).await;
    Ok(())
}
