//! A sink's compacted topic, with its checkpoints and what it knows of its tables' topics.
//!
//! **Invariant:** Kafka has no compare-and-set, so transactions take turns by this topic. Each first writes a `turn`
//! record, and goes on only once every transaction with an earlier record has ended. It then sees all that was committed,
//! and no other can commit before it. A crash leaves a turn that its successor, or the broker's timeout, aborts.

use super::cluster::Cluster;
use super::wire::Announced;
use crate::destination::overtaken;
use crate::model::{Checkpoint, Edit, HandOver, RouteKey, Swap};
use rdkafka::producer::BaseRecord;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use strait_bus::kafka::{Detached, Offsets, PATIENCE, Scanner, Sender};
use strait_bus::store::{Isolation, Store};
use strait_runtime::{Code, Error, Result, failpoint};
use strait_schemas::{Position, TableDef, TableId};

const FORMAT: i64 = 1;
const TURN: &str = "turn";
/// The slot by which the producer gives this topic's offsets. A table's is its number.
const SLOT: usize = usize::MAX;
/// A turn takes milliseconds, so the holder of a longer one is taken for dead. If it is not, it only starts again.
const LONGEST_TURN: Duration = Duration::from_secs(5);
/// Compaction forgets a deleted key after some minutes, so a view that has not been read for longer starts anew.
const LONGEST_ABSENCE: Duration = Duration::from_secs(60);

/// What a table's topic has been made for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TopicNote {
    /// With its options.
    pub format: String,
    /// A handler's table has no topic of its own, and so none.
    pub partitions: usize,
    /// As of the latest load or DDL.
    pub def: TableDef,
    /// For each source table, how far a batch that took several transactions has come. Its checkpoint may be earlier.
    pub published: Vec<(TableId, Position)>,
}

/// By partition, an offset that a table's topic has reached. One that is short of it has been deleted and made again,
/// as a broker does by default when a consumer asks for it.
pub type Ends = BTreeMap<i32, i64>;

/// The value of one key. A later release may add kinds only with a new format.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fact {
    Checkpoint(Box<Checkpoint>),
    Topic(Arc<TopicNote>),
    Ends(Ends),
    Serial(i64),
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    format: i64,
    fact: T,
}

/// New values by their keys. None deletes one.
pub type Changes = BTreeMap<String, Option<Fact>>;

fn checkpoint_key(key: &RouteKey) -> String {
    format!("checkpoint/{}/{}", key.source.0, key.target)
}

pub fn topic_key(topic: &str) -> String {
    format!("topic/{topic}")
}

pub fn ends_key(topic: &str) -> String {
    format!("ends/{topic}")
}

/// What is committed, as far as this process has read.
pub struct View {
    /// Each with the offset that it is as of.
    facts: BTreeMap<String, (i64, Option<Fact>)>,
    next_offset: i64,
    read_at: Instant,
}

impl Default for View {
    fn default() -> Self {
        Self { facts: BTreeMap::new(), next_offset: 0, read_at: Instant::now() }
    }
}

impl View {
    fn put(&mut self, key: String, offset: i64, fact: Option<Fact>) {
        if self.facts.get(&key).is_none_or(|(known, _)| *known <= offset) {
            self.facts.insert(key, (offset, fact));
        }
    }

    fn get(&self, key: &str) -> Option<&Fact> {
        self.facts.get(key)?.1.as_ref()
    }

    pub fn topic(&self, topic: &str) -> Option<&Arc<TopicNote>> {
        if let Fact::Topic(note) = self.get(&topic_key(topic))? { Some(note) } else { None }
    }

    pub fn ends(&self, topic: &str) -> Ends {
        if let Some(Fact::Ends(ends)) = self.get(&ends_key(topic)) { ends.clone() } else { Ends::new() }
    }

    pub fn head(&self) -> Option<&Checkpoint> {
        if let Fact::Checkpoint(head) = self.get(&checkpoint_key(&RouteKey::HEAD))? { Some(head) } else { None }
    }

    pub fn serial(&self) -> i64 {
        if let Some(Fact::Serial(serial)) = self.get("serial") { *serial } else { 0 }
    }

    /// The checkpoints as they are once `changes` are made.
    pub fn checkpoints<'a>(&'a self, changes: &'a Changes) -> impl Iterator<Item = &'a Checkpoint> {
        let kept = self.facts.iter().filter(|(key, _)| !changes.contains_key(*key)).map(|(_, (_, fact))| fact);
        kept.chain(changes.values())
            .filter_map(|fact| if let Some(Fact::Checkpoint(row)) = fact { Some(&**row) } else { None })
    }

    /// Adds to `changes` the checkpoints that `change` returns a new one for, and gives their number.
    fn update_where(&self, changes: &mut Changes, change: impl Fn(&Checkpoint) -> Option<Checkpoint>) -> u64 {
        let changed: Vec<_> = self.checkpoints(changes).filter_map(change).collect();
        let count = changed.len() as u64;
        changes.extend(changed.into_iter().map(|row| (checkpoint_key(&row.key()), Some(Fact::Checkpoint(row.into())))));
        count
    }

    pub fn hand_over(&self, hand_over: &HandOver, changes: &mut Changes) {
        let groups = hand_over.by_owner();
        self.update_where(changes, |row| {
            let is_handed = groups.get(&*row.owner).is_some_and(|groups| groups.contains(&row.group));
            is_handed.then(|| Checkpoint { owner: hand_over.to.clone(), epoch: row.epoch + 1, ..row.clone() })
        });
    }

    /// Fails unless it finds the checkpoints that the swap expects.
    pub fn swap(&self, swap: &Swap, changes: &mut Changes) -> Result<()> {
        for edit in &swap.edits {
            let (subject, old, new) = match edit {
                Edit::Insert(new) => (new, None, Some(new)),
                Edit::Update { old, new } => (new, Some(&**old), Some(new)),
                Edit::Delete(old) => (old, Some(old), None),
            };
            let key = checkpoint_key(&subject.key());
            let stored = match changes.get(&key).map_or_else(|| self.get(&key), Option::as_ref) {
                Some(Fact::Checkpoint(stored)) => Some(stored.version()),
                _ => None,
            };
            if stored != old.map(Checkpoint::version) {
                return Err(overtaken("a checkpoint"));
            }
            changes.insert(key, new.map(|new| Fact::Checkpoint(new.clone().into())));
        }
        let Some(advance) = &swap.advance else { return Ok(()) };
        let moved = self.update_where(changes, |row| {
            let mut row = advance.selection.contains(row).then(|| row.clone())?;
            advance.apply(&mut row).then_some(row)
        });
        if moved == advance.expected.len() as u64 { Ok(()) } else { Err(overtaken("a checkpoint")) }
    }
}

/// All calls block.
pub struct CheckpointTopic {
    cluster: Arc<Cluster>,
    pub name: String,
    view: Mutex<View>,
    /// For asking how far the topic's transactions have ended.
    consumer: Scanner,
}

/// One connection's producer.
pub struct Producer {
    pub sender: Sender,
    id: String,
    /// The offset of its next turn, if nobody else writes before that.
    next_turn: Option<i64>,
    /// Of what the brokers have taken, until someone takes them out.
    pub offsets: Offsets,
    pub announced: Announced,
    /// Those of a handler's topics that are known to be there.
    pub shared_topics: BTreeSet<String>,
}

/// The offset of a transaction's `turn` record, once that turn has come.
#[derive(Clone, Copy)]
pub struct Turn(i64);

impl Producer {
    pub fn new(cluster: &Cluster, id: &str) -> Result<Self> {
        Ok(Self {
            sender: cluster.producer(id)?,
            id: id.into(),
            next_turn: None,
            offsets: Offsets::default(),
            announced: Announced::default(),
            shared_topics: BTreeSet::new(),
        })
    }

    /// Waits until the brokers have all that has been sent.
    pub fn settle(&mut self, patience: Duration) -> Result<()> {
        for (place, (first, last)) in self.sender.await_receipts(patience)? {
            let known = self.offsets.entry(place).or_insert((first, last));
            *known = (known.0.min(first), known.1.max(last));
        }
        Ok(())
    }
}

impl CheckpointTopic {
    pub fn new(cluster: Arc<Cluster>, name: String) -> Result<Self> {
        let consumer = Detached::new(cluster.kafka.consumer(None, &[])?);
        Ok(Self { name, view: Mutex::default(), consumer, cluster })
    }

    /// As it was last read.
    pub fn view(&self) -> MutexGuard<'_, View> {
        self.view.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn stable_offset(&self) -> Result<i64> {
        self.cluster.kafka.stable_offset(&self.consumer, &self.name, 0)
    }

    fn parse(&self, value: &[u8]) -> Result<Fact> {
        let unreadable = |error: serde_json::Error| {
            Error::new(
                Code::Unreadable,
                format!("cannot read a record of {}, at its column {}", self.name, error.column()),
            )
            .remedy("check that only Strait writes to this topic")
        };
        let Stored { format, fact } =
            serde_json::from_slice::<Stored<&serde_json::value::RawValue>>(value).map_err(unreadable)?;
        if format > FORMAT {
            let version = env!("CARGO_PKG_VERSION");
            let message = format!(
                "{} is in format {format}, but this is Strait {version}, which reads formats up to {FORMAT}",
                self.name
            );
            return Err(Error::new(Code::NewerFormat, message).remedy("upgrade this Strait"));
        }
        serde_json::from_str(fact.get()).map_err(unreadable)
    }

    /// Reads on to the first transaction that is still open.
    pub fn read(&self) -> Result<MutexGuard<'_, View>> {
        let mut view = self.view();
        let stable = if self.cluster.kafka.knows_topic(&self.name)? { self.stable_offset()? } else { 0 };
        if stable == 0 || view.read_at.elapsed() > LONGEST_ABSENCE {
            *view = View::default();
        }
        if stable > view.next_offset {
            let start = Some(view.next_offset).filter(|offset| *offset > 0);
            self.cluster.kafka.scan(&self.name, start, Isolation::Committed, &mut |record| {
                if let Some(key) = str::from_utf8(record.key).ok().filter(|key| *key != TURN) {
                    view.put(key.into(), record.offset, record.value.map(|value| self.parse(value)).transpose()?);
                }
                Ok(true)
            })?;
            view.next_offset = stable;
        }
        view.read_at = Instant::now();
        self.cluster.serial.fetch_max(view.serial(), Ordering::Relaxed);
        Ok(view)
    }

    fn send(&self, producer: &Producer, key: &str, value: Option<&[u8]>) -> Result<()> {
        let record = BaseRecord::with_opaque_to(&self.name, SLOT).partition(0).key(key.as_bytes());
        producer.sender.send(BaseRecord { payload: value, ..record })
    }

    /// The last offset of what has been sent here. All else that has been sent is then with the brokers too.
    fn await_offset(&self, producer: &mut Producer) -> Result<i64> {
        producer.settle(PATIENCE * 4)?;
        let last = producer.offsets.remove(&(SLOT, 0)).filter(|(first, _)| *first >= 0).map(|(_, last)| last);
        last.ok_or_else(|| Error::new(Code::Unavailable, format!("the broker gave no offset in {}", self.name)))
    }

    /// Aborts the open transaction whose turn is at `offset`.
    fn end_turn_at(&self, offset: i64) -> Result<()> {
        let mut holder = None;
        self.cluster.kafka.scan(&self.name, Some(offset), Isolation::Uncommitted, &mut |record| {
            holder =
                record.value.filter(|_| record.key == TURN.as_bytes()).and_then(|id| String::from_utf8(id.into()).ok());
            Ok(false)
        })?;
        holder.map_or(Ok(()), |id| self.cluster.fence(&id))
    }

    /// For a producer whose transaction has begun. The view then has all that was committed before.
    pub fn await_turn(&self, producer: &mut Producer) -> Result<Turn> {
        self.send(producer, TURN, Some(producer.id.as_bytes()))?;
        let turn = self.await_offset(producer)?;
        // All that lies between its last record and this one is then its own commit's marker.
        if producer.next_turn.take() == Some(turn) && self.view().next_offset + 1 >= turn {
            return Ok(Turn(turn));
        }
        let mut blocker = (-1, Instant::now());
        loop {
            let stable = self.stable_offset()?;
            if stable >= turn {
                return self.read().map(|_| Turn(turn));
            } else if stable != blocker.0 {
                blocker = (stable, Instant::now());
            } else if blocker.1.elapsed() > LONGEST_TURN {
                self.end_turn_at(stable)?;
                blocker.1 = Instant::now();
            }
            std::thread::sleep((blocker.1.elapsed() / 4).clamp(Duration::from_millis(1), Duration::from_millis(100)));
        }
    }

    /// Commits the producer's transaction, with these changes. It reaches the failpoint `point` just before.
    pub fn commit(
        &self,
        producer: &mut Producer,
        Turn(turn): Turn,
        changes: Changes,
        point: Option<&str>,
    ) -> Result<()> {
        for (key, fact) in &changes {
            let value = fact.as_ref().map(|fact| serde_json::to_vec(&Stored { format: FORMAT, fact }));
            self.send(producer, key, value.transpose().map_err(Error::internal)?.as_deref())?;
        }
        let last = if changes.is_empty() { turn } else { self.await_offset(producer)? };
        point.into_iter().for_each(failpoint::reach);
        producer.sender.commit()?;
        let is_alone = last - turn == changes.len() as i64;
        let mut view = self.view();
        changes.into_iter().for_each(|(key, fact)| view.put(key, turn, fact));
        if is_alone && view.next_offset + 1 >= turn {
            view.next_offset = view.next_offset.max(last + 1);
            view.read_at = Instant::now();
            producer.next_turn = Some(last + 2);
        }
        Ok(())
    }
}
