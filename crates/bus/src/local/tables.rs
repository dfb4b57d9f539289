//! The file's tables, and every statement on them.

use crate::store::{Keyed, Purpose};
use sqlx::{Result, SqliteConnection as Db, query, query_as, query_scalar};
use std::ops::Range;
use strait_runtime::process::now_ms;

/// The file's `user_version`.
pub const FORMAT: i64 = 1;

/// A keyed topic is in `latest`, and any other in `chunks`. No id is given twice, so a reader can tell a topic from a
/// later one of the same name.
pub const SCHEMA: &str = "
    CREATE TABLE topics (id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL UNIQUE, is_keyed INTEGER NOT NULL,
                         first INTEGER NOT NULL DEFAULT 0, next INTEGER NOT NULL DEFAULT 0);
    CREATE TABLE chunks (topic INTEGER NOT NULL, last INTEGER NOT NULL, written_ms INTEGER NOT NULL,
                         data BLOB NOT NULL, UNIQUE (topic, last));
    CREATE TABLE latest (topic INTEGER NOT NULL, key BLOB NOT NULL, place INTEGER NOT NULL, written_ms INTEGER NOT NULL,
                         value BLOB, UNIQUE (topic, key), UNIQUE (topic, place));
    CREATE TABLE producers (name TEXT PRIMARY KEY, token TEXT NOT NULL);
    PRAGMA user_version = 1;";

/// The removal of a key is kept this long, for those who read on from an earlier offset.
const REMOVAL_LIFE_MS: i64 = 600_000;
/// The chunks that one transaction deletes. Other writers wait meanwhile.
const CHUNKS_AT_ONCE: i64 = 500;

#[derive(Clone)]
pub struct Topic {
    pub id: i64,
    pub is_keyed: bool,
    pub offsets: Range<i64>,
}

pub struct Chunk {
    /// The offset of its last record.
    pub last: i64,
    pub written_ms: i64,
    pub data: Vec<u8>,
}

pub struct Latest {
    pub offset: i64,
    pub key: Vec<u8>,
    pub value: Option<Vec<u8>>,
}

pub async fn names(db: &mut Db) -> Result<Vec<String>> {
    query_scalar("SELECT name FROM topics ORDER BY name").fetch_all(db).await
}

pub async fn topic(db: &mut Db, name: &str) -> Result<Option<Topic>> {
    let found =
        query_as("SELECT id, is_keyed, first, next FROM topics WHERE name = ?").bind(name).fetch_all(db).await?;
    Ok(found.into_iter().next().map(|(id, is_keyed, first, next)| Topic { id, is_keyed, offsets: first..next }))
}

pub async fn create(db: &mut Db, wanted: &[(String, Purpose)]) -> Result<()> {
    for (name, purpose) in wanted {
        let insert = query("INSERT OR IGNORE INTO topics (name, is_keyed) VALUES (?, ?)");
        insert.bind(name).bind(*purpose == Purpose::State).execute(&mut *db).await?;
    }
    Ok(())
}

pub async fn delete(db: &mut Db, topic: i64) -> Result<()> {
    for sql in
        ["DELETE FROM chunks WHERE topic = ?", "DELETE FROM latest WHERE topic = ?", "DELETE FROM topics WHERE id = ?"]
    {
        query(sql).bind(topic).execute(&mut *db).await?;
    }
    Ok(())
}

/// Has the topic begin at `before`, and deletes some of the chunks before that. Returns whether there may be more.
pub async fn free(db: &mut Db, topic: i64, before: i64) -> Result<bool> {
    let begin = query("UPDATE topics SET first = max(first, min(next, ?)) WHERE id = ? AND NOT is_keyed");
    begin.bind(before).bind(topic).execute(&mut *db).await?;
    let sql = "DELETE FROM chunks WHERE rowid IN (SELECT rowid FROM chunks WHERE topic = ? AND last < ? LIMIT ?)";
    let deleted = query(sql).bind(topic).bind(before).bind(CHUNKS_AT_ONCE).execute(db).await?;
    Ok(deleted.rows_affected() == CHUNKS_AT_ONCE as u64)
}

/// Gives some free pages back to the disk. Returns whether there are more.
pub async fn shrink(db: &mut Db) -> Result<bool> {
    let count = || query_scalar::<_, i64>("PRAGMA freelist_count");
    let had = count().fetch_all(&mut *db).await?;
    query("PRAGMA incremental_vacuum(2000)").execute(&mut *db).await?;
    let has = count().fetch_all(db).await?;
    Ok(has != [0] && has != had)
}

/// Gives the last of `count` new offsets, or none if there is no such topic.
async fn take_offsets(db: &mut Db, topic: i64, count: i64) -> Result<Option<i64>> {
    let update = query_scalar("UPDATE topics SET next = next + ? WHERE id = ? RETURNING next - 1");
    Ok(update.bind(count).bind(topic).fetch_all(db).await?.pop())
}

/// Adds a chunk of `count` records, and gives the offset of its last. None if there is no such topic.
pub async fn push(db: &mut Db, topic: i64, count: i64, data: &[u8]) -> Result<Option<i64>> {
    let Some(last) = take_offsets(db, topic, count).await? else { return Ok(None) };
    query("INSERT INTO chunks VALUES (?, ?, ?, ?)")
        .bind(topic)
        .bind(last)
        .bind(now_ms())
        .bind(data)
        .execute(db)
        .await?;
    Ok(Some(last))
}

/// Returns false if there is no such topic.
pub async fn put(db: &mut Db, topic: i64, key: &[u8], value: Option<&[u8]>) -> Result<bool> {
    let Some(offset) = take_offsets(db, topic, 1).await? else { return Ok(false) };
    let replace = query("INSERT OR REPLACE INTO latest VALUES (?, ?, ?, ?, ?)");
    replace.bind(topic).bind(key).bind(offset).bind(now_ms()).bind(value).execute(db).await?;
    Ok(true)
}

/// Returns false if there is no such topic.
pub async fn put_all(db: &mut Db, topic: i64, records: &[Keyed]) -> Result<bool> {
    if records.iter().any(|(_, value)| value.is_none()) {
        let expire = query("DELETE FROM latest WHERE topic = ? AND value IS NULL AND written_ms < ?");
        expire.bind(topic).bind(now_ms() - REMOVAL_LIFE_MS).execute(&mut *db).await?;
    }
    for (key, value) in records {
        if !put(db, topic, key.as_bytes(), value.as_deref()).await? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Adds chunks of one record each. Returns false if there is no such topic.
pub async fn push_each(db: &mut Db, topic: i64, chunks: &[Vec<u8>]) -> Result<bool> {
    for data in chunks {
        if push(db, topic, 1, data).await?.is_none() {
            return Ok(false);
        }
    }
    Ok(true)
}

pub async fn latest(db: &mut Db, topic: i64, from: i64) -> Result<Vec<Latest>> {
    let select = query_as("SELECT place, key, value FROM latest WHERE topic = ? AND place >= ? ORDER BY place");
    let rows = select.bind(topic).bind(from).fetch_all(db).await?;
    Ok(rows.into_iter().map(|(offset, key, value)| Latest { offset, key, value }).collect())
}

/// The chunk that holds the offset `from`, and those that follow until they have `most_bytes`. None if that is trimmed.
pub async fn chunks(db: &mut Db, topic: i64, from: i64, most_bytes: usize) -> Result<Vec<Chunk>> {
    let sql = "SELECT last, written_ms, data FROM chunks WHERE topic = ?1 AND last BETWEEN ?2 AND (
                 SELECT max(last) FROM (
                   SELECT last, sum(size) OVER (ORDER BY last) - size AS before FROM (
                     SELECT last, length(data) AS size FROM chunks WHERE topic = ?1 AND last >= ?2 ORDER BY last LIMIT 128))
                 WHERE before < ?3)
               AND ?2 >= (SELECT first FROM topics WHERE id = ?1) ORDER BY last";
    let rows = query_as(sql).bind(topic).bind(from).bind(most_bytes as i64).fetch_all(db).await?;
    Ok(rows.into_iter().map(|(last, written_ms, data)| Chunk { last, written_ms, data }).collect())
}

pub async fn claim_producer(db: &mut Db, name: &str, token: &str) -> Result<()> {
    query("INSERT OR REPLACE INTO producers VALUES (?, ?)").bind(name).bind(token).execute(db).await.map(drop)
}

pub async fn is_producer(db: &mut Db, name: &str, token: &str) -> Result<bool> {
    let found =
        query("SELECT 1 FROM producers WHERE name = ? AND token = ?").bind(name).bind(token).fetch_all(db).await?;
    Ok(!found.is_empty())
}

/// Takes back what the open transaction has written.
pub async fn undo(db: &mut Db) -> Result<()> {
    sqlx::raw_sql("ROLLBACK; BEGIN").execute(db).await.map(drop)
}
