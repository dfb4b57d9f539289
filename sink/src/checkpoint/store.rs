//! Reads and writes the checkpoint table.

use super::{COLUMNS, Checkpoint, DEFINITION, FORMAT, TABLE};
use crate::target::Target;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use strait_bus::{Cursor, Span};
use strait_databases::{Database, ORIGIN};
use strait_runtime::{Cause, Code, Error, Login, Result};
use strait_schemas::{Position, TableName};

/// Says that a worker has some rows of a tie.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Holding {
    pub tie: i64,
    pub owner: String,
    pub is_following: bool,
}

impl From<&Checkpoint> for Holding {
    fn from(row: &Checkpoint) -> Self {
        Self { tie: row.tie, owner: row.owner.clone(), is_following: row.state == super::TableState::Following }
    }
}

/// One sink's rows of the checkpoint table.
pub struct Checkpoints {
    name: TableName,
    table: String,
    /// The sink and the stream, quoted.
    key: (String, String),
    /// The stream's, which proves the sink's marks.
    pub secret: Option<strait_runtime::Secret>,
}

impl Checkpoints {
    pub async fn locate(database: &mut dyn Database, schema: Option<&str>, sink: &str, stream: &str) -> Result<Self> {
        let name = match schema {
            Some(schema) => TableName::new(schema, database.own_name(TABLE)),
            None => database.own_table(TABLE).await?,
        };
        let key = (database.quote_text(&sink.to_lowercase()), database.quote_text(stream));
        Ok(Self { table: database.quote_table(&name), name, key, secret: None })
    }

    /// Another table of Strait's own, in the same schema.
    pub fn neighbour(&self, table: &str) -> TableName {
        TableName::new(&self.name.schema, table)
    }

    /// Begins a transaction, and makes the sink wait at its next until this one ends.
    pub async fn hold(&self, target: &mut dyn Target) -> Result<()> {
        let (mut begin, sql) =
            (target.begin_sql(), format!("SELECT 1 FROM {} WHERE {} FOR UPDATE", self.table, self.ours()));
        // PostgreSQL finds nothing if it has waited for a transaction that replaced the rows.
        while target.database().query(format!("{}{sql}", std::mem::take(&mut begin))).await?.is_empty() {
            if self.read(target.database()).await?.is_empty() {
                break;
            }
        }
        Ok(())
    }

    /// The condition for this sink's rows, here or in a neighbour.
    pub fn ours(&self) -> String {
        format!("sink = {} AND stream = {}", self.key.0, self.key.1)
    }

    /// Names this sink among all that use the server.
    pub fn lock_name(&self) -> String {
        format!("{} {}", self.table, self.ours())
    }

    /// A worker's connection holds it, so that others can find and end that.
    pub fn worker_lock_name(&self, worker: &str) -> String {
        format!("{} worker {worker}", self.lock_name())
    }

    pub async fn read(&self, database: &mut dyn Database) -> Result<Vec<Checkpoint>> {
        if !database.has_table(&self.name).await? {
            return Ok(Vec::new());
        }
        // By itself first, since a later format may have other columns.
        let newest =
            database.query_one(format!("SELECT max(format) FROM {} WHERE {}", self.table, self.ours())).await?;
        if let Some(found) = newest.parse::<i64>(0).ok().filter(|found| *found > FORMAT) {
            let (name, version) = (&self.name, env!("CARGO_PKG_VERSION"));
            let message = format!(
                "{name} is in format {found}, but this is Strait {version}, which reads formats up to {FORMAT}"
            );
            return Err(
                Error::new(Code::NewerFormat, message).remedy("run the newer Strait that last wrote to this target")
            );
        }
        let sql =
            format!("SELECT {COLUMNS} FROM {} WHERE {} ORDER BY source_name, target_table", self.table, self.ours());
        database.query(sql).await?.iter().map(Checkpoint::parse).collect()
    }

    /// The tables that other sinks with checkpoints here write to.
    pub async fn targets_of_others(&self, database: &mut dyn Database) -> Result<Vec<String>> {
        if !database.has_table(&self.name).await? {
            return Ok(Vec::new());
        }
        let sql = format!("SELECT DISTINCT target_table FROM {} WHERE NOT ({})", self.table, self.ours());
        Ok(database.query(sql).await?.iter().map(|row| row.text(0).into()).collect())
    }

    /// What other sinks with checkpoints here apply straight from `origin`: a source table, its target, and the sink.
    pub async fn filled_from(
        &self,
        database: &mut dyn Database,
        origin: &str,
    ) -> Result<Vec<(String, String, String)>> {
        if !database.has_table(&self.name).await? {
            return Ok(Vec::new());
        }
        let (origin, ours) = (database.quote_text(origin), self.ours());
        let sql = format!(
            "SELECT source_name, target_table, sink FROM {} WHERE origin = {origin} AND mapped = 1 AND NOT ({ours})",
            self.table
        );
        Ok(database
            .query(sql)
            .await?
            .iter()
            .map(|row| (row.text(0).into(), row.text(1).into(), row.text(2).into()))
            .collect())
    }

    /// The sink and the stream, as a row's first values.
    pub fn key_sql(&self) -> String {
        format!("{}, {}", self.key.0, self.key.1)
    }

    /// Call it before a connection's first write to a mapped table, and outside any transaction.
    pub async fn mark_writes(&self, target: &mut dyn Target) -> Result<()> {
        target.prepare_marks(&self.neighbour(ORIGIN), self.secret.as_ref()).await
    }

    /// Returns whether it was missing.
    pub async fn create(&self, target: &mut dyn Target) -> Result<bool> {
        if target.database().has_table(&self.name).await? {
            return Ok(false);
        }
        let created = target.create_own_table(&self.table, DEFINITION).await;
        created.map(|()| true).map_err(|error| match error.remedy {
            None => error.remedy(format!("create the schema {}, or change CHECKPOINTTABLE", self.name.schema)),
            Some(_) => error,
        })
    }

    /// Turns the rows `old` into `new`, and leaves the others alone. It fails if one has moved since it was read.
    pub async fn replace(
        &self,
        target: &mut dyn Target,
        old: &[Checkpoint],
        new: &[Checkpoint],
        commits: bool,
    ) -> Result<()> {
        if old.is_empty() {
            self.create(target).await?;
        }
        self.mark_writes(target).await?;
        let (mut sql, database, mut expected) = (target.begin_sql().to_owned(), target.database(), 0);
        let mut left: BTreeMap<_, _> = old.iter().map(|row| (row.key(), row)).collect();
        for row in new {
            let before = left.remove(&row.key());
            expected += usize::from(before != Some(row));
            match before {
                Some(before) if before == row => {}
                Some(before) => sql += &self.swap_sql(database, before, row),
                None => {
                    let (table, key, values) = (&self.table, self.key_sql(), row.values(database).join(", "));
                    let _ = write!(
                        sql,
                        "INSERT INTO {table} (sink, stream, format, {COLUMNS}) VALUES ({key}, {FORMAT}, {values});"
                    );
                }
            }
        }
        for row in left.values() {
            let _ = write!(sql, "DELETE FROM {} WHERE {};", self.table, self.unmoved(database, row));
        }
        compare_and_set(database, sql, expected + left.len()).await?;
        if commits { database.execute("COMMIT".into()).await.map(drop) } else { Ok(()) }
    }

    /// Far less to read than the rows.
    pub async fn holdings(&self, database: &mut dyn Database) -> Result<BTreeSet<Holding>> {
        let sql = format!("SELECT DISTINCT tie, owner, state FROM {} WHERE {}", self.table, self.ours());
        let holding = |row: &strait_databases::TextRow| {
            Ok(Holding { tie: row.parse(0)?, owner: row.text(1).into(), is_following: row.text(2) == "following" })
        };
        database.query(sql).await?.iter().map(holding).collect()
    }

    /// Gives `to` what these owners still have of these ties. It waits for their transactions, and fails their next.
    pub fn hand_over_sql<'a>(
        &self,
        database: &dyn Database,
        from: impl Iterator<Item = &'a Holding>,
        to: &str,
    ) -> String {
        let (mut ties, mut sql) = (BTreeMap::<_, Vec<_>>::new(), String::new());
        from.for_each(|holding| ties.entry(&holding.owner).or_default().push(holding.tie.to_string()));
        for (owner, ties) in &ties {
            let (table, to, owner) = (&self.table, database.quote_text(to), database.quote_text(owner));
            // Oracle takes 1,000 in a list.
            for ties in ties.chunks(900).map(|ties| ties.join(", ")) {
                let _ = write!(
                    sql,
                    "UPDATE {table} SET owner = {to} WHERE {} AND owner = {owner} AND tie IN ({ties});",
                    self.ours()
                );
            }
        }
        sql
    }

    pub async fn remove(&self, database: &mut dyn Database) -> Result<()> {
        if database.has_table(&self.name).await? {
            database.execute(format!("DELETE FROM {} WHERE {}; COMMIT", self.table, self.ours())).await?;
        }
        Ok(())
    }

    /// Matches one row, if it is still as `old` says.
    pub fn swap_sql(&self, database: &dyn Database, old: &Checkpoint, new: &Checkpoint) -> String {
        let columns = || COLUMNS.split(", ").zip(old.values(database)).zip(new.values(database));
        let set = columns().filter(|((name, old), new)| old != new || *name == "epoch");
        let set: Vec<_> = set.map(|((name, _), new)| format!("{name} = {new}")).collect();
        format!("UPDATE {} SET {} WHERE {};", self.table, set.join(", "), self.unmoved(database, old))
    }

    fn unmoved(&self, database: &dyn Database, row: &Checkpoint) -> String {
        let compared = ["source_table", "target_table", "epoch", "owner", "commit_offset", "csn", "seq"];
        let expected = COLUMNS.split(", ").zip(row.values(database)).filter(|(name, _)| compared.contains(name));
        expected.fold(self.ours(), |sql, (name, value)| format!("{sql} AND {name} = {value}"))
    }

    /// Does [`Checkpoint::advance`] to every mapped row of `own`'s owner and epoch that [`Checkpoint::is_before`] the span's end, and is not
    /// parked. Those that are loading it moves only `with_loading`.
    pub fn advance_all_sql(
        &self,
        database: &dyn Database,
        own: &Checkpoint,
        span: &Span,
        with_loading: bool,
    ) -> String {
        let (epoch, owner, Span { end, complete, .. }) = (own.epoch, database.quote_text(&own.owner), span);
        let left_alone = if with_loading { "'parked'" } else { "'parked', 'loading'" };
        let Cursor { offset, position: Position { csn, seq } } = end;
        format!(
            "UPDATE {} SET commit_offset = {offset}, csn = {csn}, seq = {seq},
               complete_csn = GREATEST(complete_csn, {}), complete_ms = {}
             WHERE {} AND epoch = {epoch} AND owner = {owner} AND mapped = 1 AND state NOT IN ({left_alone})
               AND commit_offset < {offset} AND (csn < {csn} OR csn = {csn} AND seq <= {seq});",
            self.table,
            complete.csn,
            complete.time_ms,
            self.ours()
        )
    }
}

/// The table's name on a target, and whether it was there before. With `creates`, it is there now.
pub async fn find_checkpoint_table(login: &Login, schema: Option<&str>, creates: bool) -> Result<(TableName, bool)> {
    let mut target = crate::target::connect_to(login, false).await?;
    let store = Checkpoints::locate(target.database(), schema, "", "").await?;
    let was_there =
        if creates { !store.create(&mut *target).await? } else { target.database().has_table(&store.name).await? };
    Ok((store.name, was_there))
}

/// Runs checkpoint statements that must match `expected` rows between them.
pub async fn compare_and_set(database: &mut dyn Database, sql: String, expected: usize) -> Result<()> {
    if database.execute(sql).await? == expected as u64 {
        return Ok(());
    }
    // Starting again reads the checkpoints, which say whether another process has taken over.
    Err(Error::new(Code::Unavailable, format!("{TABLE} on {} has been changed by someone else", database.login()))
        .cause(Cause::Overtaken))
}
