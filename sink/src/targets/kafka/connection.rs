//! One producer, as a destination.

use super::checkpoints::{Changes, CheckpointTopic, Producer, TopicNote};
use super::cluster::Cluster;
use super::format::{Encoder, Origin};
use super::publication::{Publication, Table, Work};
use super::record::{Action, Stamp};
use super::scan::Extent;
use super::spool::{Deed, Item};
use super::topics;
use crate::destination::{Alteration, Capabilities, Catalog, Lock, overtaken};
use crate::model::{Checkpoint, HandOver, NOBODY, Ownerships, Swap, ownerships_of};
use crate::routing::{Advisor, Binding, Fix, Spelling, ValueCheck};
use async_trait::async_trait;
use foldhash::HashMap;
use std::sync::{Arc, Weak};
use strait_databases::TableInfo;
use strait_runtime::process::{blocking, now_ms};
use strait_runtime::{Error, Findings, Result};
use strait_schemas::{Row, TableDef, TableName};
use tokio::sync::mpsc;

/// How many rows, and about how many bytes, are read back at once.
const CHUNK_ROWS: usize = 1000;
const CHUNK_BYTES: usize = 4 << 20;

pub struct KafkaConnection {
    pub cluster: Arc<Cluster>,
    pub checkpoints: Arc<CheckpointTopic>,
    pub transactional_id: String,
    /// It is made for the first transaction, which most commands never come to.
    producer: Option<Producer>,
    /// By the address of a binding, which the weak reference keeps from being used again.
    encoders: HashMap<usize, (Weak<Binding>, Arc<Encoder>)>,
    /// The source's database, as records name it.
    pub database: String,
    /// The head checkpoint as this connection last wrote it. An alteration goes through only while that stands.
    head: Option<Checkpoint>,
    /// The hand-over that the open transaction makes.
    pub hand_over: Option<HandOver>,
    /// The checkpoints and the topic that are being read back.
    pub reading: Option<(Vec<Checkpoint>, Extent)>,
}

impl KafkaConnection {
    pub fn new(cluster: Arc<Cluster>, checkpoints: Arc<CheckpointTopic>) -> Self {
        Self {
            transactional_id: cluster.transactional_id(None),
            cluster,
            checkpoints,
            producer: None,
            encoders: HashMap::default(),
            database: String::new(),
            head: None,
            hand_over: None,
            reading: None,
        }
    }

    /// Runs `work` on a thread that may block.
    pub async fn on_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Cluster, &CheckpointTopic) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let cluster = self.cluster.clone();
        let checkpoints = self.checkpoints.clone();
        blocking(move || work(&cluster, &checkpoints).map_err(|error| cluster.explain(error))).await
    }

    /// After an error the producer is of no more use, and its transaction is aborted.
    pub async fn with_producer<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&Cluster, &CheckpointTopic, &mut Producer) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let producer = self.producer.take();
        let id = self.transactional_id.clone();
        let (producer, outcome) = self
            .on_thread(move |cluster, checkpoints| {
                let mut producer = producer.map_or_else(|| Producer::new(cluster, &id), Ok)?;
                match work(cluster, checkpoints, &mut producer) {
                    Ok(outcome) => Ok((producer, outcome)),
                    Err(error) => {
                        producer.sender.abort();
                        Err(if producer.sender.is_fenced() { overtaken("the owner of a checkpoint") } else { error })
                    }
                }
            })
            .await?;
        self.producer = Some(producer);
        Ok(outcome)
    }

    /// Ends what the last owners have left open, and waits for the turn of the transaction that takes their tables.
    pub async fn begin_hand_over(&mut self, hand_over: &HandOver) -> Result<Work> {
        let owners = hand_over.by_owner().into_keys().filter(|owner| *owner != NOBODY);
        let ids = owners.map(|owner| self.cluster.transactional_id(Some(Lock::Worker(owner))));
        let others: Vec<_> = ids.filter(|id| *id != self.transactional_id).collect();
        let turn = self.with_producer(move |cluster, checkpoints, producer| {
            others.iter().try_for_each(|id| cluster.fence(id))?;
            producer.sender.begin()?;
            checkpoints.await_turn(producer)
        });
        let turn = Some(turn.await?);
        self.hand_over = Some(hand_over.clone());
        Ok(Work { turn, ..Work::default() })
    }

    pub async fn publish(&mut self, mut work: Work) -> Result<()> {
        self.encoders.retain(|_, (binding, _)| binding.strong_count() > 0);
        work.hand_over = self.hand_over.take();
        let id = self.transactional_id.clone();
        let head = self.with_producer(move |cluster, checkpoints, producer| {
            Publication::new(cluster, checkpoints, producer, work).run()?;
            let is_own = |head: &Checkpoint| cluster.transactional_id(Some(Lock::Worker(&head.owner))) == id;
            Ok(checkpoints.view().head().filter(|head| is_own(head)).cloned())
        });
        self.head = head.await?;
        Ok(())
    }

    /// Publishes for an alteration, which a leader that has been replaced must not make.
    async fn publish_as_leader(&mut self, work: Work) -> Result<()> {
        let head = self.head.clone().ok_or_else(|| overtaken("the head checkpoint"))?;
        self.publish(Work { swaps: vec![Swap::of_one(&head, head.clone())], ..work }).await
    }

    fn encoder(&self, def: &TableDef, source: &TableName, unlogged_old_columns: &[usize]) -> Result<Encoder> {
        let settings = &self.cluster.settings;
        let topic = settings.topic_of(&def.name);
        Encoder::new(
            settings.format.clone(),
            def,
            &Origin { prefix: &settings.prefix, topic: &topic, database: &self.database, source, unlogged_old_columns },
        )
    }

    pub fn encoder_for(&mut self, binding: &Arc<Binding>) -> Result<Arc<Encoder>> {
        let address = Arc::as_ptr(binding).addr();
        if let Some((_, encoder)) = self.encoders.get(&address) {
            return Ok(encoder.clone());
        }
        let encoder =
            Arc::new(self.encoder(&binding.target.info.def, &binding.input.name, &binding.unlogged_old_columns)?);
        self.encoders.insert(address, (Arc::downgrade(binding), encoder.clone()));
        Ok(encoder)
    }

    /// The notes of those topics that are there, and have kept their records.
    async fn notes(&self, names: &[TableName]) -> Result<Vec<(TableName, Arc<TopicNote>)>> {
        let existing = topics::partitions(&self.cluster).await.map_err(|error| self.cluster.explain(error))?;
        topics::refuse_stream(&self.cluster, &existing)?;
        topics::refuse_shared(&self.cluster, &existing, names).await.map_err(|error| self.cluster.explain(error))?;
        let names = names.to_vec();
        self.on_thread(move |cluster, checkpoints| {
            let view = checkpoints.read()?;
            let mut notes = Vec::new();
            for name in names {
                let topic = cluster.settings.topic_of(&name);
                let partitions = if cluster.settings.handler.is_some() { Some(&0) } else { existing.get(&topic) };
                if let Some((note, partitions)) = view.topic(&topic).zip(partitions)
                    && Extent::now(cluster, &topic, *partitions)?.reaches(&view.ends(&topic))
                {
                    topics::check_note(cluster, &topic, note, *partitions)?;
                    notes.push((name, note.clone()));
                }
            }
            Ok(notes)
        })
        .await
    }

    pub async fn note(&self, name: &TableName) -> Result<Option<Arc<TopicNote>>> {
        Ok(self.notes(std::slice::from_ref(name)).await?.pop().map(|(_, note)| note))
    }

    pub async fn extent(&self, name: &TableName) -> Result<Extent> {
        let partitions = self.note(name).await?.map_or(0, |note| note.partitions);
        let topic = self.cluster.settings.topic_of(name);
        self.on_thread(move |cluster, _| Extent::now(cluster, &topic, partitions)).await
    }

    async fn define(&mut self, name: &TableName, def: &TableDef) -> Result<()> {
        let topic = self.cluster.settings.topic_of(name);
        let stored = self.note(name).await?;
        let created = stored.is_none().then(|| topic.clone());
        let note = match stored {
            Some(note) if note.def == *def => return Ok(()),
            Some(note) => {
                if note.def.key.is_empty() != def.key.is_empty() {
                    topics::change_policy(&self.cluster, &topic, def).await?;
                }
                TopicNote { def: def.clone(), ..TopicNote::clone(&note) }
            }
            None => topics::create(&self.cluster, &topic, def).await?,
        };
        self.publish_as_leader(Work { notes: [(topic, note)].into(), created, ..Work::default() }).await
    }

    /// The topic stays, since its readers are yet to learn that the rows are gone.
    async fn end_rows(&mut self, name: &TableName) -> Result<()> {
        let Some(note) = self.note(name).await? else { return Ok(()) };
        let topic = self.cluster.settings.topic_of(name);
        let encoder = self.encoder(&TableDef { name: name.clone(), ..note.def.clone() }, &note.def.name, &[])?.into();
        let position = self.head.as_ref().map(Checkpoint::passed).unwrap_or_default();
        let mut work = Work { truncated: [topic.clone()].into(), scratch: Some(Arc::default()), ..Work::default() };
        work.tables.push(Table::new(note.def.id, topic, encoder));
        work.spool.push(&Item { table: 0, stamp: Stamp { position, commit_ms: now_ms() }, deed: Deed::Truncate })?;
        self.publish_as_leader(work).await
    }

    /// Sends the rows that the topic's readers hold, as [`Advisor::spelling`] gives them.
    pub async fn read_back(&self, extent: Extent, def: TableDef, chunks: mpsc::Sender<Vec<Row>>) -> Result<()> {
        self.on_thread(move |cluster, _| {
            let mut ledger = extent.ledger(cluster)?;
            let mut chunk = Vec::new();
            let mut bytes = 0;
            while let Some(held) = ledger.pop()? {
                let image = cluster.settings.format.images(Action::Read, &held.value).after;
                chunk.push(Encoder::spelt_row(&def, image.unwrap_or_default()));
                bytes += held.value.len();
                if chunk.len() == CHUNK_ROWS || bytes > CHUNK_BYTES {
                    chunks
                        .blocking_send(std::mem::take(&mut chunk))
                        .map_err(|_| Error::internal("nobody reads the rows"))?;
                    bytes = 0;
                }
            }
            chunks.blocking_send(chunk).map_err(|_| Error::internal("nobody reads the rows"))
        })
        .await
    }
}

impl Advisor for KafkaConnection {
    fn is_log(&self) -> bool {
        true
    }

    fn spelling(&self, def: &TableDef) -> Result<Option<Spelling>> {
        let encoder = self.encoder(def, &def.name, &[])?;
        Ok(Some(Box::new(move |row| encoder.spell(row))))
    }

    /// A value that its format cannot hold is refused as it is encoded.
    fn value_check(&self) -> ValueCheck {
        |_, _, _, _| Ok(())
    }

    fn check_side_effects(&self, _: &TableInfo, _: &dyn Fn(&TableName) -> bool, _: &mut Findings) -> bool {
        false
    }

    fn spell(&self, fix: Fix<'_>) -> String {
        match fix {
            Fix::Empty(table) => format!("kafka-topics.sh --delete --topic {}", self.cluster.settings.topic_of(table)),
            // A topic takes any column, is always transactional, and has no paths.
            Fix::AddColumn { .. } | Fix::MakeTransactional(_) | Fix::ForgetPaths(_) => String::new(),
        }
    }
}

#[async_trait]
impl Catalog for KafkaConnection {
    fn capabilities(&self) -> Capabilities {
        Capabilities { has_transactional_ddl: false, indexes_side_by_side: false }
    }

    async fn checkpoints(&mut self) -> Result<Vec<Checkpoint>> {
        if let Some((rows, _)) = &self.reading {
            return Ok(rows.clone());
        }
        let hand_over = self.hand_over.clone();
        self.on_thread(move |_, checkpoints| {
            let view = checkpoints.read()?;
            let mut changes = Changes::new();
            hand_over.iter().for_each(|hand_over| view.hand_over(hand_over, &mut changes));
            let mut rows: Vec<_> = view.checkpoints(&changes).cloned().collect();
            rows.sort_by(|a, b| (&a.source_name, &a.target_table).cmp(&(&b.source_name, &b.target_table)));
            Ok(rows)
        })
        .await
    }

    async fn ownerships(&mut self) -> Result<Ownerships> {
        self.on_thread(|_, checkpoints| Ok(ownerships_of(checkpoints.read()?.checkpoints(&Changes::new())))).await
    }

    async fn describe(&mut self, names: &[TableName]) -> Result<Vec<TableInfo>> {
        let info = |(name, note): (_, Arc<TopicNote>)| {
            TableInfo::plain(TableDef { name, foreign_keys: vec![], ..note.def.clone() })
        };
        Ok(self.notes(names).await?.into_iter().map(info).collect())
    }

    /// It is asked only for a table that may not be created, and topics always may.
    async fn table_names(&mut self) -> Result<Vec<TableName>> {
        Ok(Vec::new())
    }

    async fn has_rows(&mut self, table: &TableInfo) -> Result<bool> {
        let extent = self.extent(&table.def.name).await?;
        self.on_thread(move |cluster, _| Ok(extent.ledger(cluster)?.pop()?.is_some())).await
    }

    async fn script(&mut self, alteration: &Alteration<'_>) -> Result<String> {
        let Alteration::Create { name, def } = alteration else { return Ok(String::new()) };
        let topic = self.cluster.settings.topic_of(name);
        self.encoder(&TableDef { name: (*name).clone(), ..(*def).clone() }, &def.name, &[])?;
        topics::refuse_unfit(&self.cluster, &topic, def).await.map_err(|error| self.cluster.explain(error))?;
        Ok(format!("kafka-topics.sh --create --topic {topic}"))
    }

    async fn alter(&mut self, alteration: &Alteration<'_>) -> Result<()> {
        match alteration {
            Alteration::Create { name, def } => {
                self.define(name, def).await.map_err(|error| self.cluster.explain(error))
            }
            Alteration::Drop(name) => self.end_rows(name).await,
            Alteration::AddLabels(_) | Alteration::AddPartition(_) => Ok(()),
            Alteration::Rename { .. } | Alteration::RenameColumns { .. } | Alteration::Reshape { .. } => {
                Err(Error::internal("a log's earlier records cannot be altered"))
            }
        }
    }
}
