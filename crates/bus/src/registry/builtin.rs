//! The registry in a topic. Each record claims an id for a schema, and the first claim of an id wins, so every
//! reader of the log comes to the same answer with no coordination. A writer reads the log back to learn who won.
//!
//! The topic holds the schemas of every stream. So each stream lists the offsets of its own claims that have won, and a
//! process reads the rest only to register a new schema.

use super::Registration;
use crate::json::{from_json, to_json};
use crate::store::Isolation;
use crate::{Bus, unreadable};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::sync::{Arc, PoisonError};
use strait_runtime::process::blocking;
use strait_runtime::{Code, Error, Result};
use strait_schemas::codec::CodecError;
use tokio::sync::Mutex;

#[derive(Serialize, Deserialize)]
struct Claim {
    id: u32,
    subject: String,
    schema: Arc<str>,
}

#[derive(Clone, Default)]
pub struct SchemaLog {
    pub schemas: BTreeMap<u32, Arc<str>>,
    /// The schema ids of each subject's versions, oldest first.
    pub subjects: BTreeMap<String, Vec<u32>>,
    ids: HashMap<Arc<str>, u32>,
    /// By subject and id, the offset of a claim that has won.
    offsets: HashMap<(String, u32), i64>,
    next_offset: Option<i64>,
}

impl SchemaLog {
    /// Takes in the log's next record.
    pub fn add(&mut self, offset: i64, record: &[u8]) -> Result<(), CodecError> {
        let Claim { id, subject, schema } = from_json(record)?;
        if *self.schemas.entry(id).or_insert_with(|| schema.clone()) == schema {
            self.ids.entry(schema).or_insert(id);
            self.offsets.entry((subject.clone(), id)).or_insert(offset);
            let versions = self.subjects.entry(subject).or_default();
            if !versions.contains(&id) {
                versions.push(id);
            }
        }
        Ok(())
    }

    fn find(&self, (subject, schema): &Registration) -> Option<u32> {
        self.subjects.get(subject)?.iter().copied().find(|id| *self.schemas[id] == **schema)
    }

    fn offset_of(&self, registration: &Registration) -> Option<i64> {
        self.offsets.get(&(registration.0.clone(), self.find(registration)?)).copied()
    }
}

/// A scan reads past this many claims of other streams, which is quicker than to start another.
const LONGEST_SKIP: i64 = 100;

/// More than any stream has, so that a damaged list takes no more memory than this.
const MOST_CLAIMS: usize = 1 << 20;

/// Offsets in the topic, as runs in their order.
type Runs = Vec<Range<i64>>;

fn has(runs: &[Range<i64>], offset: i64) -> bool {
    runs.get(runs.partition_point(|run| run.end <= offset)).is_some_and(|run| run.contains(&offset))
}

pub struct Builtin {
    bus: Bus,
    whole: Mutex<Arc<SchemaLog>>,
    /// The offsets that the stream lists.
    listed: std::sync::Mutex<Runs>,
    /// The claims at those, and the offsets that have been read for it.
    own: Mutex<(Arc<SchemaLog>, Runs)>,
}

/// Blocks. Adds the claims at `wanted` to `log`. Those that the topic does not have are passed over.
fn read_claims(bus: &Bus, mut wanted: BTreeSet<i64>, log: &mut SchemaLog) -> Result<()> {
    let store = bus.store();
    let topic = bus.names().schemas();
    let held = if store.has_topic(&topic)? { store.offsets(&topic)? } else { 0..0 };
    wanted.retain(|offset| held.contains(offset));
    while let Some(start) = wanted.pop_first() {
        store.scan(&topic, Some(start), Isolation::Committed, &mut |record| {
            if record.offset == start || wanted.remove(&record.offset) {
                let added = log.add(record.offset, record.value.unwrap_or_default());
                added.map_err(|error| unreadable(format_args!("offset {} of {topic}", record.offset), &error))?;
            }
            Ok(wanted.first().is_some_and(|next| next - record.offset <= LONGEST_SKIP))
        })?;
    }
    Ok(())
}

impl Builtin {
    pub fn new(bus: Bus) -> Self {
        Self { bus, whole: Mutex::default(), listed: std::sync::Mutex::default(), own: Mutex::default() }
    }

    fn listed(&self) -> std::sync::MutexGuard<'_, Runs> {
        self.listed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn list_claims(&self, claims: &[Range<i64>]) {
        *self.listed() = claims.into();
    }

    /// For a store that may have been put back to an earlier state, which gives its ids to other schemas.
    pub async fn forget(&self) {
        *self.whole.lock().await = Arc::default();
        *self.own.lock().await = Default::default();
    }

    pub async fn unlisted_claims(&self, registered: &[Registration]) -> Option<Runs> {
        let own = self.own.lock().await.0.clone();
        let whole = self.whole.lock().await.clone();
        let mut runs = self.listed().clone();
        let offsets = registered.iter().filter_map(|one| own.offset_of(one).or_else(|| whole.offset_of(one)));
        let unlisted: BTreeSet<_> = offsets.filter(|offset| !has(&runs, *offset)).collect();
        runs.extend(unlisted.iter().map(|offset| *offset..offset + 1));
        runs.sort_by_key(|run| run.start);
        runs.dedup_by(|next, run| (run.end == next.start).then(|| run.end = next.end).is_some());
        (!unlisted.is_empty()).then_some(runs)
    }

    /// The claims that the stream lists.
    async fn own(&self) -> Result<Arc<SchemaLog>> {
        let mut own = self.own.lock().await;
        let listed = self.listed().clone();
        if own.1 != listed {
            // A log that is shared would be copied to be added to. If this is cut short, all is read again.
            let (mut log, read) = std::mem::take(&mut *own);
            let offsets = listed.iter().cloned().flatten().take(MOST_CLAIMS);
            let unread = offsets.filter(|offset| !has(&read, *offset)).collect();
            let bus = self.bus.clone();
            *own = (blocking(move || read_claims(&bus, unread, Arc::make_mut(&mut log)).map(|()| log)).await?, listed);
        }
        Ok(own.0.clone())
    }

    pub async fn refresh(&self) -> Result<Arc<SchemaLog>> {
        let mut shared = self.whole.lock().await;
        let bus = self.bus.clone();
        let mut log = std::mem::take(&mut *shared);
        *shared = blocking(move || {
            let store = bus.store();
            let topic = bus.names().schemas();
            if store.has_topic(&topic)? && store.offsets(&topic)?.end > log.next_offset.unwrap_or(0) {
                let log = Arc::make_mut(&mut log);
                store.scan(&topic, log.next_offset, Isolation::Committed, &mut |record| {
                    log.next_offset = Some(record.offset + 1);
                    let added = log.add(record.offset, record.value.unwrap_or_default());
                    added.map_err(|error| unreadable(format_args!("offset {} of {topic}", record.offset), &error))?;
                    Ok(true)
                })?;
            }
            Ok(log)
        })
        .await?;
        Ok(shared.clone())
    }

    pub async fn schema(&self, id: u32) -> Result<Option<Arc<str>>> {
        if let Some(schema) = self.own().await?.schemas.get(&id) {
            return Ok(Some(schema.clone()));
        }
        let known = self.whole.lock().await.schemas.get(&id).cloned();
        Ok(if known.is_some() { known } else { self.refresh().await?.schemas.get(&id).cloned() })
    }

    pub async fn register(&self, wanted: &[Registration]) -> Result<Vec<u32>> {
        let topic = self.bus.names().schemas();
        // Once the whole topic has been read, that has the stream's own claims too.
        let whole = Some(self.whole.lock().await.clone()).filter(|whole| whole.next_offset.is_some());
        let known = match whole {
            Some(whole) => whole,
            None => self.own().await?,
        };
        if let Some(ids) = wanted.iter().map(|registration| known.find(registration)).collect() {
            return Ok(ids);
        }
        drop(known);
        for _ in 0..20 {
            let log = self.refresh().await?;
            if let Some(ids) = wanted.iter().map(|registration| log.find(registration)).collect() {
                return Ok(ids);
            }
            let mut new_ids = HashMap::new();
            let mut highest = log.schemas.keys().next_back().copied().unwrap_or(0);
            let mut claims = Vec::new();
            for (subject, schema) in wanted.iter().filter(|registration| log.find(registration).is_none()) {
                let id = log.ids.get(schema.as_str()).copied().unwrap_or_else(|| {
                    *new_ids.entry(schema).or_insert_with(|| {
                        highest = highest.saturating_add(1);
                        highest
                    })
                });
                let claim = to_json(&Claim { id, subject: subject.clone(), schema: schema.as_str().into() })?;
                claims.push((subject.clone(), Some(claim)));
            }
            self.bus.store().append(&topic, claims).await?;
        }
        Err(Error::new(Code::Unavailable, format!("other captures keep taking the next schema id in {topic}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_claim_of_an_id_wins() {
        let mut log = SchemaLog::default();
        for (id, subject, schema) in [(1, "a", "x"), (1, "b", "y"), (1, "c", "x"), (2, "b", "y"), (1, "a", "x")] {
            log.add(0, &to_json(&Claim { id, subject: subject.into(), schema: schema.into() }).unwrap()).unwrap();
        }
        assert_eq!(log.subjects, [("a".into(), vec![1]), ("b".into(), vec![2]), ("c".into(), vec![1])].into());
        assert_eq!(&*log.schemas[&1], "x");
    }
}
