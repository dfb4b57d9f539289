//! From the connector to a transaction, which encodes changes and keeps them for its commit.

use super::checkpoints::CheckpointTopic;
use super::cluster::Cluster;
use super::connection::KafkaConnection;
use super::publication::{Table, Work};
use super::record::Stamp;
use super::spool::{Deed, Item};
use super::topics;
use crate::destination::{Address, Catalog, Checks, Connector, Destination, Entry, Lock, Opening, Transaction};
use crate::model::Swap;
use crate::routing::Binding;
use async_trait::async_trait;
use foldhash::HashMap;
use std::sync::{Arc, OnceLock};
use strait_databases::TableInfo;
use strait_runtime::process::now_ms;
use strait_runtime::{Code, Error, Login, Result, Secret, Service};
use strait_schemas::{Change, Csn, Position, Row, TableDef};
use tokio::sync::mpsc;

pub struct KafkaConnector {
    address: Address,
    /// Its clients connect as they are made, so that waits until it is used.
    shared: OnceLock<Result<(Arc<Cluster>, Arc<CheckpointTopic>)>>,
}

impl KafkaConnector {
    pub fn new(address: Address) -> Self {
        Self { address, shared: OnceLock::new() }
    }
}

#[async_trait]
impl Connector for KafkaConnector {
    async fn connect(&self) -> Result<Box<dyn Destination>> {
        let open = || {
            let cluster = Arc::new(Cluster::new(&self.address)?);
            Ok((cluster.clone(), CheckpointTopic::new(cluster.clone(), cluster.checkpoint_topic())?.into()))
        };
        let (cluster, checkpoints) = self.shared.get_or_init(open).clone()?;
        Ok(Box::new(KafkaConnection::new(cluster, checkpoints)))
    }

    /// Each call to a broker has a timeout of its own.
    async fn await_silence(&self, _: Option<&Service>) -> Error {
        std::future::pending().await
    }
}

#[async_trait]
impl Destination for KafkaConnection {
    async fn prepare(&mut self, _: Option<&Secret>) -> Result<()> {
        topics::create_own(&self.cluster).await.map_err(|error| self.cluster.explain(error))
    }

    fn note_source(&mut self, source: &Login) {
        self.database.clone_from(&source.path);
    }

    async fn begin(mut self: Box<Self>, opening: Opening<'_>) -> Result<Box<dyn Transaction>> {
        let work = match opening {
            Opening::Swap(swap) => Work { swaps: vec![swap.clone()], ..Work::default() },
            Opening::HandOver(hand_over) => self.begin_hand_over(hand_over).await?,
            Opening::Chunk(scratch) => Work { scratch: Some(scratch.clone()), ..Work::default() },
            Opening::Repair | Opening::Replay => {
                let error = Error::new(Code::Usage, "single rows of a topic cannot be mended");
                return Err(
                    error.remedy(format!("strait load {} TABLE publishes just what differs", self.cluster.sink))
                );
            }
        };
        Ok(Box::new(KafkaTransaction {
            connection: self,
            work,
            numbers: HashMap::default(),
            savepoints: Vec::new(),
            keyed: None,
        }))
    }

    /// Kafka has no locks, and needs none, since every commit is validated in its turn. A lock only names the producer, by
    /// which others end its transaction.
    async fn try_lock(&mut self, lock: Lock<'_>) -> Result<bool> {
        if lock != Lock::Sink {
            self.transactional_id = self.cluster.transactional_id(Some(lock));
        }
        Ok(true)
    }

    async fn end_lock_holder(&mut self, lock: Lock<'_>) -> Result<()> {
        let id = self.cluster.transactional_id(Some(lock));
        self.on_thread(move |cluster, _| cluster.fence(&id)).await
    }

    async fn forget_sink(&mut self) -> Result<()> {
        let topic = [self.cluster.checkpoint_topic()];
        self.cluster.kafka.delete_topics(&topic).await.map_err(|error| self.cluster.explain(error))
    }

    async fn begin_reading(&mut self, table: &TableInfo) -> Result<()> {
        let rows = self.checkpoints().await?;
        self.reading = Some((rows, self.extent(&table.def.name).await?));
        Ok(())
    }

    async fn read_rows(&mut self, _: &TableInfo, def: &TableDef, chunks: mpsc::Sender<Vec<Row>>) -> Result<()> {
        let (_, extent) = self.reading.take().ok_or_else(|| Error::internal("no reading has begun"))?;
        self.read_back(extent, def.clone(), chunks).await
    }
}

struct KafkaTransaction {
    connection: Box<KafkaConnection>,
    work: Work,
    /// By a binding's address, its table's number.
    numbers: HashMap<usize, usize>,
    savepoints: Vec<u64>,
    /// The topic of a load that has given its table a key. It can be compacted once its keyless records are ended.
    keyed: Option<(String, TableDef)>,
}

impl KafkaTransaction {
    fn number_of(&mut self, binding: &Arc<Binding>) -> Result<usize> {
        let address = Arc::as_ptr(binding).addr();
        if let Some(number) = self.numbers.get(&address) {
            return Ok(*number);
        }
        let encoder = self.connection.encoder_for(binding)?;
        let topic = self.connection.cluster.settings.topic_of(&encoder.def.name);
        self.numbers.insert(address, self.work.tables.len());
        self.work.tables.push(Table::new(binding.input.id, topic, encoder));
        Ok(self.work.tables.len() - 1)
    }

    fn push_for_load(&mut self, binding: &Arc<Binding>, csn: Csn, deed: Deed) -> Result<&Table> {
        let table = self.number_of(binding)?;
        let stamp = Stamp { position: Position { csn, seq: 0 }, commit_ms: now_ms() };
        self.work.spool.push(&Item { table, stamp, deed }).map(|()| &*self.work.tables[table])
    }
}

#[async_trait]
impl Transaction for KafkaTransaction {
    fn catalog(&mut self) -> &mut dyn Catalog {
        &mut *self.connection
    }

    async fn swap(&mut self, swap: &Swap) -> Result<()> {
        self.work.swaps.push(swap.clone());
        Ok(())
    }

    fn savepoint(&mut self) {
        self.savepoints.push(self.work.spool.end());
    }

    async fn release_savepoint(&mut self, _: Checks<'_>) -> Result<()> {
        self.savepoints.pop();
        Ok(())
    }

    async fn roll_back_to_savepoint(&mut self) -> Result<()> {
        self.savepoints.pop().map_or(Ok(()), |place| self.work.spool.go_back(place))
    }

    fn append(&mut self, binding: &Arc<Binding>, entry: Entry<'_>, of: &strait_schemas::Transaction) -> Result<()> {
        let table = self.number_of(binding)?;
        let Table { topic, encoder, .. } = &*self.work.tables[table];
        let stamp = |position| Stamp { position, commit_ms: of.commit_ms };
        if self.connection.cluster.settings.handler.is_some() {
            let (change, stamp) = match entry {
                Entry::Change(change) => (Some(change), stamp(change.position)),
                Entry::Truncate(position) => (None, stamp(position)),
            };
            let deed = Deed::Publish(encoder.handled(change, stamp, &of.id)?);
            return self.work.spool.push(&Item { table, stamp, deed });
        }
        match entry {
            Entry::Truncate(position) => {
                self.work.truncated.insert(topic.clone());
                self.work.spool.push(&Item { table, stamp: stamp(position), deed: Deed::Truncate })
            }
            Entry::Change(change) => {
                if let Some(lack) = encoder.lack_in(&change.op, &binding.unlogged_old_columns) {
                    return Err(binding.unlogged(lack));
                }
                let stamp = stamp(change.position);
                let mut records = encoder.records(change, stamp, &of.id)?.into_iter();
                records.try_for_each(|record| self.work.spool.push(&Item { table, stamp, deed: Deed::Publish(record) }))
            }
        }
    }

    async fn begin_reload(&mut self, binding: &Arc<Binding>, csn: Csn) -> Result<()> {
        let def = &binding.target.info.def;
        let topic = self.push_for_load(binding, csn, Deed::BeginReload)?.topic.clone();
        if def.key.is_empty() && self.connection.note(&def.name).await?.is_some_and(|note| !note.def.key.is_empty()) {
            topics::change_policy(&self.connection.cluster, &topic, def).await?;
        }
        Ok(())
    }

    fn end_load(&mut self, binding: &Arc<Binding>, csn: Csn) -> Result<()> {
        let def = &binding.target.info.def;
        let topic = self.push_for_load(binding, csn, Deed::EndLoad)?.topic.clone();
        let was_keyless = self.connection.checkpoints.view().topic(&topic).is_some_and(|note| note.def.key.is_empty());
        self.keyed = (was_keyless && !def.key.is_empty()).then(|| (topic, def.clone()));
        Ok(())
    }

    fn explain(&self, binding: &Binding, change: &Change) -> String {
        let settings = &self.connection.cluster.settings;
        let topic = settings.topic_of(&binding.target.info.def.name);
        format!(
            "publish its {} to {}",
            change.op.name(),
            if settings.handler.is_some() { "the handler's topic" } else { &topic }
        )
    }

    async fn commit(mut self: Box<Self>, amendments: &Swap) -> Result<Box<dyn Destination>> {
        self.work.swaps.push(amendments.clone());
        let Self { mut connection, work, keyed, .. } = *self;
        let is_idle = work.turn.is_none() && work.spool.end() == 0 && work.swaps.iter().all(Swap::is_empty);
        if !is_idle {
            connection.publish(work).await?;
        }
        if let Some((topic, def)) = keyed {
            topics::change_policy(&connection.cluster, &topic, &def).await?;
        }
        Ok(connection)
    }

    /// Only a hand-over has begun in Kafka by now, and none is rolled back.
    async fn roll_back(self: Box<Self>) -> Result<Box<dyn Destination>> {
        Ok(self.connection)
    }
}
