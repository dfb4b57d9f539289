//! Sends a transaction's records, and commits them with its checkpoints. All calls block.
//!
//! **Invariant:** records become visible only in a Kafka transaction whose swaps hold. A batch that is too large for one
//! is cut between two changes. Each part but the last leaves the checkpoints alone, and notes how far each table has come,
//! so that after a crash those changes are passed over. What ends a table's rows goes by the topic, and so may be cut
//! anywhere.

use super::checkpoints::{Changes, CheckpointTopic, Ends, Fact, Producer, TopicNote, Turn, ends_key, topic_key};
use super::cluster::{Cluster, TRANSACTION_TIMEOUT_MS};
use super::format::Encoder;
use super::ledger::Ledger;
use super::outlet::{Outlet, Place};
use super::record::{Action, Record, Stamp};
use super::scan::Extent;
use super::spool::{Deed, Item, Spool};
use crate::destination::Scratch;
use crate::model::{HandOver, Swap};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering;
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};
use strait_bus::kafka::PATIENCE;
use strait_runtime::{Code, Error, Result, failpoint};
use strait_schemas::{Position, TableId};

/// What one Kafka transaction takes, at most. Readers see nothing of it, or of later ones, before it ends.
const LARGEST_PART: usize = 64 << 20;
const LONGEST_PART: Duration = Duration::from_millis(TRANSACTION_TIMEOUT_MS / 4);

/// One source table's way to one topic.
pub struct Table {
    pub source: TableId,
    pub topic: String,
    pub encoder: Arc<Encoder>,
    /// The target table's qualified name.
    name: String,
}

impl Table {
    pub fn new(source: TableId, topic: String, encoder: Arc<Encoder>) -> Arc<Self> {
        Arc::new(Self { source, topic, name: encoder.def.name.parts().collect::<Vec<_>>().join("."), encoder })
    }
}

/// All that a transaction has been given.
#[derive(Default)]
pub struct Work {
    pub tables: Vec<Arc<Table>>,
    pub spool: Spool,
    /// The topics that the spool may truncate.
    pub truncated: BTreeSet<String>,
    pub swaps: Vec<Swap>,
    pub hand_over: Option<HandOver>,
    /// For a load's transaction. It holds the rows that the topic has, and that the load has not come to.
    pub scratch: Option<Scratch>,
    /// New notes, by topic.
    pub notes: BTreeMap<String, TopicNote>,
    /// A topic that has just been made, so that its offsets begin anew.
    pub created: Option<String>,
    /// If the transaction has begun, and has its turn already.
    pub turn: Option<Turn>,
}

pub struct Publication<'a> {
    cluster: &'a Cluster,
    checkpoints: &'a CheckpointTopic,
    outlet: Outlet<'a>,
    work: Work,
    /// Of the topics that are truncated, as they are after what has been sent.
    ledgers: BTreeMap<String, Ledger>,
    /// During a reload, the topic's rows that it has not come to.
    unmatched: Option<Ledger>,
    /// By table, the latest change that has been sent whole.
    sent: BTreeMap<usize, Position>,
    /// By table, its topic's ends before anything was sent.
    earlier_ends: Vec<Ends>,
    /// When the open Kafka transaction began.
    began: Option<Instant>,
}

impl<'a> Publication<'a> {
    pub fn new(cluster: &'a Cluster, checkpoints: &'a CheckpointTopic, producer: &'a mut Producer, work: Work) -> Self {
        let began = work.turn.map(|_| Instant::now());
        let ledgers = BTreeMap::new();
        let earlier_ends = work.tables.iter().map(|table| checkpoints.view().ends(&table.topic)).collect();
        Self {
            cluster,
            checkpoints,
            outlet: Outlet::new(cluster, producer),
            work,
            ledgers,
            unmatched: None,
            sent: BTreeMap::new(),
            earlier_ends,
            began,
        }
    }

    fn note(&self, topic: &str) -> Result<Arc<TopicNote>> {
        let note = self.checkpoints.view().topic(topic).cloned();
        let note =
            note.map_or_else(|| self.checkpoints.read().map(|view| view.topic(topic).cloned()), |note| Ok(Some(note)))?;
        note.ok_or_else(|| crate::destination::overtaken(format_args!("the note of topic {topic}")))
    }

    fn ledger_of(&self, topic: &str) -> Result<Ledger> {
        Extent::now(self.cluster, topic, self.note(topic)?.partitions)?.ledger(self.cluster)
    }

    pub fn run(mut self) -> Result<()> {
        for topic in std::mem::take(&mut self.work.truncated) {
            let ledger = self.ledger_of(&topic)?;
            self.ledgers.insert(topic, ledger);
        }
        let scratch = self.work.scratch.clone();
        let kept = || scratch.as_ref().map(|scratch| scratch.lock().unwrap_or_else(PoisonError::into_inner));
        self.unmatched = kept().and_then(|mut kept| kept.take()?.downcast().ok()).map(|ledger| *ledger);
        let published = |table: &Arc<Table>| {
            let note = self.note(&table.topic)?;
            let own = note.published.iter().find(|(source, _)| *source == table.source && scratch.is_none());
            Ok(own.map(|(_, position)| *position))
        };
        let published: Vec<_> = self.work.tables.iter().map(published).collect::<Result<_>>()?;
        // The tables that have had a record of the change that is being sent.
        let mut current = (Position::START, Vec::new());
        for item in std::mem::take(&mut self.work.spool).into_items()? {
            let item = item?;
            let position = item.stamp.position;
            if position != current.0 {
                self.sent.extend(current.1.drain(..).map(|table| (table, current.0)));
                current.0 = position;
                self.cut_if_due()?;
            }
            if published[item.table] < Some(position) {
                current.1.extend(scratch.is_none().then_some(item.table));
                self.take(item)?;
            }
        }
        self.commit(true)?;
        if let Some((mut kept, unmatched)) = kept().zip(self.unmatched) {
            *kept = Some(Box::new(unmatched));
        }
        Ok(())
    }

    fn take(&mut self, Item { table, stamp, deed }: Item) -> Result<()> {
        let Table { topic, encoder, .. } = &*self.work.tables[table].clone();
        match deed {
            Deed::Publish(mut record) => {
                if let Some(wire) = &self.cluster.wire {
                    record.key = record.key.map(|key| wire.key(topic, key)).transpose()?;
                }
                for record in self.difference(encoder, record, stamp)? {
                    self.ledgers.get_mut(topic).map(|ledger| ledger.note(&record)).transpose()?;
                    self.send(table, record, stamp)?;
                }
            }
            Deed::Truncate => {
                let mut ledger =
                    self.ledgers.remove(topic).ok_or_else(|| Error::internal("a truncate has no ledger"))?;
                self.end_rows(&mut ledger, table, stamp)?;
                self.ledgers.insert(topic.clone(), ledger);
            }
            Deed::BeginReload => {
                let mut ledger = self.ledger_of(topic)?;
                // A reader may take an old key and a new one for the same row, which the old one's end would then delete.
                if !encoder.has_keys_like(&self.note(topic)?.def) {
                    self.end_rows(&mut ledger, table, stamp)?;
                }
                self.unmatched = Some(ledger);
            }
            Deed::EndLoad => {
                if let Some(mut ledger) = self.unmatched.take() {
                    self.end_rows(&mut ledger, table, stamp)?;
                }
                let note = TopicNote { def: encoder.def.clone(), ..TopicNote::clone(&*self.note(topic)?) };
                self.work.notes.insert(topic.clone(), note);
            }
        }
        Ok(())
    }

    /// What a reader needs of a record. Of a row that is loaded again, that is how it differs from the one that it holds.
    fn difference(&mut self, encoder: &Encoder, record: Record, stamp: Stamp) -> Result<Vec<Record>> {
        let format = &self.cluster.settings.format;
        let Some((ledger, value)) = self.unmatched.as_mut().zip(record.row()) else { return Ok(vec![record]) };
        let image = format.images(record.action, value).after.unwrap_or_default();
        Ok(match ledger.take(record.key.as_deref(), image)? {
            Some(last) if format.images(Action::Read, &last).after == Some(image) => Vec::new(),
            Some(last) => encoder.replacing(&last, record, stamp),
            None => vec![record],
        })
    }

    fn end_rows(&mut self, ledger: &mut Ledger, table: usize, stamp: Stamp) -> Result<()> {
        while let Some(row) = ledger.pop()? {
            for record in self.work.tables[table].encoder.ending(row.key, &row.value, stamp) {
                self.send(table, record, stamp)?;
            }
            self.cut_if_due()?;
        }
        Ok(())
    }

    fn begin(&mut self) -> Result<()> {
        if self.began.is_none() {
            self.outlet.producer.sender.begin()?;
            self.began = Some(Instant::now());
        }
        Ok(())
    }

    fn send(&mut self, slot: usize, record: Record, stamp: Stamp) -> Result<()> {
        self.begin()?;
        let Table { topic, name, .. } = &*self.work.tables[slot];
        self.outlet.send(Place { slot, topic, table: name }, record, stamp)
    }

    fn cut_if_due(&mut self) -> Result<()> {
        if self.outlet.bytes > LARGEST_PART
            || (self.outlet.bytes > 0 && self.began.is_some_and(|began| began.elapsed() > LONGEST_PART))
        {
            self.commit(false)?;
            failpoint::reach(failpoint::SINK_PART_COMMITTED);
        }
        Ok(())
    }

    /// The notes that say how far a part has come.
    fn progress(&self) -> Result<BTreeMap<String, TopicNote>> {
        let mut notes = BTreeMap::<_, TopicNote>::new();
        for (table, position) in &self.sent {
            let Table { source, topic, .. } = &*self.work.tables[*table];
            let stored = self.note(topic)?;
            let published = &mut notes.entry(topic.clone()).or_insert_with(|| TopicNote::clone(&stored)).published;
            let earlier = published.extract_if(.., |(own, _)| own == source).map(|(_, earlier)| earlier).max();
            published.push((*source, earlier.unwrap_or_default().max(*position)));
        }
        Ok(notes)
    }

    /// The ends of the topics that have been written to. It fails with a topic in which a record has landed before them.
    fn new_ends(&mut self) -> Result<BTreeMap<String, Ends>, String> {
        let view = self.checkpoints.view();
        let mut all = BTreeMap::new();
        for ((table, partition), (first, last)) in std::mem::take(&mut self.outlet.producer.offsets) {
            let Some(Table { topic, .. }) = self.work.tables.get(table).map(Arc::as_ref) else { continue };
            let stored = view.ends(topic);
            // Another producer may have passed these records since, or the earlier ends may be of a topic that is gone.
            let reached = stored.get(&partition).min(self.earlier_ends[table].get(&partition));
            if reached.is_some_and(|reached| (0..*reached).contains(&first)) {
                return Err(topic.clone());
            }
            let end = all.entry(topic.clone()).or_insert(stored).entry(partition).or_default();
            *end = (last + 1).max(*end);
        }
        Ok(all)
    }

    /// Gives up the open transaction, and forgets a topic that has been made again, so that it is loaded.
    fn forget(&mut self, topic: &str) -> Result<()> {
        self.outlet.producer.sender.abort();
        self.outlet.producer.sender.begin()?;
        let turn = self.checkpoints.await_turn(self.outlet.producer)?;
        self.checkpoints.commit(self.outlet.producer, turn, [(topic_key(topic), None)].into(), None)?;
        Err(Error::new(Code::Unavailable, format!("topic {topic} has lost its records, and is to be loaded anew")))
    }

    fn commit(&mut self, is_last: bool) -> Result<()> {
        self.begin()?;
        self.outlet.flush()?;
        let turn = self.work.turn.take().map_or_else(|| self.checkpoints.await_turn(self.outlet.producer), Ok)?;
        self.outlet.producer.settle(PATIENCE * 4)?;
        let notes = if is_last { std::mem::take(&mut self.work.notes) } else { self.progress()? };
        let mut changes = Changes::new();
        {
            let view = self.checkpoints.view();
            self.work.hand_over.iter().for_each(|hand_over| view.hand_over(hand_over, &mut changes));
            self.work.swaps.iter().try_for_each(|swap| view.swap(swap, &mut changes))?;
            changes.retain(|_, _| is_last);
            let serial = self.cluster.serial.load(Ordering::Relaxed);
            changes.extend((serial > view.serial()).then(|| ("serial".into(), Some(Fact::Serial(serial)))));
        }
        let ends = match self.new_ends() {
            Ok(ends) => ends,
            Err(topic) => return self.forget(&topic),
        };
        changes.extend(ends.into_iter().map(|(topic, ends)| (ends_key(&topic), Some(Fact::Ends(ends)))));
        changes.extend(self.work.created.take().map(|topic| (ends_key(&topic), None)));
        changes.extend(notes.into_iter().map(|(topic, note)| (topic_key(&topic), Some(Fact::Topic(note.into())))));
        let has_records = std::mem::take(&mut self.outlet.bytes) > 0;
        self.began = None;
        self.checkpoints.commit(self.outlet.producer, turn, changes, has_records.then_some(failpoint::SINK_PUBLISHED))
    }
}
