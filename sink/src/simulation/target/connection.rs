//! The target in memory, as a destination.

use super::{Data, Session, Write, tables};
use crate::destination::{
    Alteration, Capabilities, Catalog, Checks, Connector, Destination, Lock, Opening, Transaction, overtaken,
};
use crate::model::{Checkpoint, Checkpoints, Edit, Ownerships, RouteKey, Swap};
use crate::plan::Step;
use crate::routing::{Advisor, Binding, Fix, ValueCheck};
use crate::simulation::{Scene, World, checks};
use async_trait::async_trait;
use std::sync::Arc;
use strait_databases::TableInfo;
use strait_runtime::{Code, Error, Findings, Result, Secret};
use strait_schemas::{Change, Row, TableName};

pub struct MemoryConnector {
    pub world: Arc<World>,
    pub worker: String,
}

#[async_trait]
impl Connector for MemoryConnector {
    async fn connect(&self) -> Result<Box<dyn Destination>> {
        self.world.latency().await;
        let target = &mut self.world.scene().target;
        target.connections += 1;
        target.sessions.insert(target.connections, Session::default());
        let id = target.connections;
        Ok(Box::new(Connection { world: self.world.clone(), worker: self.worker.clone(), id, savepoints: None }))
    }

    async fn await_silence(&self, _: Option<&strait_runtime::Service>) -> Error {
        std::future::pending().await
    }
}

struct Connection {
    world: Arc<World>,
    worker: String,
    id: usize,
    /// For each savepoint, the number of writes before it. None while no transaction is open.
    savepoints: Option<Vec<usize>>,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.world.scene().target.sessions.remove(&self.id);
        self.world.unlocked.notify_waiters();
    }
}

fn lost() -> Error {
    Error::new(Code::Unavailable, "the connection is lost")
}

impl Connection {
    fn session<T>(&self, look: impl FnOnce(&mut Session) -> T) -> Result<T> {
        self.world.scene().target.sessions.get_mut(&self.id).map(look).ok_or_else(lost)
    }

    fn view(&self) -> Data {
        self.world.scene().target.view(self.id)
    }

    /// A request's way to the server, or its answer's way back.
    async fn travel(&self) -> Result<()> {
        self.world.latency().await;
        let Scene { target, random, .. } = &mut *self.world.scene();
        let fails = target.fails_one_in > 0 && random.u32(..target.fails_one_in) == 0;
        if fails || !target.sessions.contains_key(&self.id) { Err(lost()) } else { Ok(()) }
    }

    async fn read(&self) -> Result<Data> {
        self.travel().await.map(|()| self.view())
    }

    fn perform(&self, write: Write) -> Result<u64> {
        let matched = write(&mut self.view())?;
        self.session(|session| session.writes.push((write, matched))).map(|()| matched)
    }

    fn commit_writes(&self) -> Result<()> {
        let scene = &mut *self.world.scene();
        let session = scene.target.sessions.get_mut(&self.id).ok_or_else(lost)?;
        session.row_locks.clear();
        let written = std::mem::take(&mut session.written);
        for (write, matched) in std::mem::take(&mut session.writes) {
            if write(&mut scene.target.data) != Ok(matched) {
                scene.violations.push(format!("{} has written rows that another was writing", self.worker));
            }
        }
        let checked = checks::check_commit(scene, &self.worker, &written);
        scene.violations.extend(checked.err());
        self.world.unlocked.notify_waiters();
        Ok(())
    }

    /// Waits for the transaction that has changed the checkpoint, and gives that as it is then.
    async fn lock_row(&self, key: &RouteKey) -> Result<Option<Checkpoint>> {
        loop {
            let unlocked = self.world.unlocked.notified();
            {
                let target = &mut self.world.scene().target;
                let holds = |(id, session): (&usize, &Session)| {
                    (*id != self.id && session.row_locks.contains(key)).then_some(*id)
                };
                let holder = target.sessions.iter().find_map(holds);
                if holder.is_some_and(|holder| target.would_deadlock(self.id, holder)) {
                    return Err(Error::new(Code::Unavailable, "deadlock"));
                }
                let session = target.sessions.get_mut(&self.id).ok_or_else(lost)?;
                session.waits_for = holder;
                if holder.is_none() {
                    session.row_locks.insert(key.clone());
                    return Ok(target.view(self.id).checkpoints.get(key).cloned());
                }
            }
            unlocked.await;
        }
    }

    fn store(&self, edit: Edit) -> Result<u64> {
        self.perform(Box::new(move |data| {
            Arc::make_mut(&mut data.checkpoints).apply(&mut Swap { edits: vec![edit.clone()], advance: None });
            Ok(1)
        }))
    }

    /// Changes the checkpoints that `change` returns true for, both before and after waiting for their locks.
    async fn update_where(&self, change: impl Fn(&mut Checkpoint) -> bool) -> Result<u64> {
        let mut matched = 0;
        for seen in self.view().checkpoints.iter().filter(|row| change(&mut (*row).clone())) {
            if let Some(mut row) = self.lock_row(&seen.key()).await?
                && change(&mut row)
            {
                matched += self.store(Edit::Insert(row))?;
            }
        }
        Ok(matched)
    }

    async fn edit(&self, edit: &Edit) -> Result<u64> {
        let old = match edit {
            Edit::Insert(new) if self.lock_row(&new.key()).await?.is_some() => {
                return Err(Error::new(Code::DuplicateRow, "a checkpoint is there"));
            }
            Edit::Insert(_) => return self.store(edit.clone()),
            Edit::Update { old, .. } => &**old,
            Edit::Delete(old) => old,
        };
        let Some(stored) = self.lock_row(&old.key()).await?.filter(|stored| stored.version() == old.version()) else {
            return Ok(0);
        };
        if stored != *old {
            self.world.scene().violations.push(format!("{} has taken {stored:?} for {old:?}", self.worker));
        }
        self.store(edit.clone())
    }

    fn write_rows(&self, table: &TableName, write: Write) -> Result<u64> {
        self.session(|session| session.written.insert(table.clone()))?;
        self.perform(write)
    }
}

impl Advisor for Connection {
    fn value_check(&self) -> ValueCheck {
        |_, _, _, _| Ok(())
    }

    fn check_side_effects(&self, _: &TableInfo, _: &dyn Fn(&TableName) -> bool, _: &mut Findings) -> bool {
        false
    }

    fn spell(&self, _: Fix<'_>) -> String {
        String::new()
    }
}

#[async_trait]
impl Catalog for Connection {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            has_transactional_ddl: self.world.scene().target.has_transactional_ddl,
            indexes_side_by_side: false,
        }
    }

    async fn checkpoints(&mut self) -> Result<Vec<Checkpoint>> {
        Ok(self.read().await?.checkpoints.iter().cloned().collect())
    }

    async fn ownerships(&mut self) -> Result<Ownerships> {
        Ok(self.read().await?.checkpoints.ownerships())
    }

    async fn describe(&mut self, names: &[TableName]) -> Result<Vec<TableInfo>> {
        let data = self.read().await?;
        Ok(names.iter().filter_map(|name| data.describe(name)).collect())
    }

    async fn table_names(&mut self) -> Result<Vec<TableName>> {
        Ok(self.read().await?.tables.into_keys().collect())
    }

    async fn has_rows(&mut self, table: &TableInfo) -> Result<bool> {
        Ok(self.count_rows(table).await? > 0)
    }

    async fn count_rows(&mut self, table: &TableInfo) -> Result<i64> {
        Ok(self.read().await?.table(&table.def.name)?.rows.len() as i64)
    }

    async fn script(&mut self, _: &Alteration<'_>) -> Result<String> {
        Ok(String::new())
    }

    async fn alter(&mut self, alteration: &Alteration<'_>) -> Result<()> {
        assert!(self.savepoints.is_none() || self.capabilities().has_transactional_ddl);
        for write in tables::alteration(alteration) {
            self.travel().await?;
            self.perform(write)?;
            if self.savepoints.is_none() {
                self.commit_writes()?;
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Destination for Connection {
    async fn prepare(&mut self, _: Option<&Secret>) -> Result<()> {
        Ok(())
    }

    async fn begin(mut self: Box<Self>, opening: Opening<'_>) -> Result<Box<dyn Transaction>> {
        self.savepoints = Some(Vec::new());
        match opening {
            Opening::Swap(swap) => self.swap(swap).await?,
            Opening::HandOver(hand_over) => {
                self.travel().await?;
                let hand = |row: &mut Checkpoint| {
                    let mut one = Checkpoints::from_iter([row.clone()]);
                    one.hand_over(hand_over);
                    std::mem::replace(row, one.iter().next().unwrap().clone()) != *row
                };
                self.update_where(hand).await?;
            }
            Opening::Repair | Opening::Replay => drop(self.update_where(|_| true).await?),
            Opening::Chunk(_) => {}
        }
        Ok(self)
    }

    async fn try_lock(&mut self, lock: Lock<'_>) -> Result<bool> {
        self.travel().await?;
        let name = format!("{lock:?}");
        let holds = |(id, session): (&usize, &Session)| *id != self.id && session.named_locks.contains(&name);
        if self.world.scene().target.sessions.iter().any(holds) {
            return Ok(false);
        }
        self.session(|session| session.named_locks.insert(name)).map(|_| true)
    }

    async fn end_lock_holder(&mut self, lock: Lock<'_>) -> Result<()> {
        self.travel().await?;
        self.world.scene().target.sessions.retain(|_, session| !session.named_locks.contains(&format!("{lock:?}")));
        self.world.unlocked.notify_waiters();
        Ok(())
    }

    async fn forget_sink(&mut self) -> Result<()> {
        self.world.scene().target.data.checkpoints = Arc::default();
        Ok(())
    }
}

#[async_trait]
impl Transaction for Connection {
    fn catalog(&mut self) -> &mut dyn Catalog {
        self
    }

    async fn swap(&mut self, swap: &Swap) -> Result<()> {
        self.travel().await?;
        let mut matched = 0;
        for edit in &swap.edits {
            matched += self.edit(edit).await?;
        }
        if let Some(advance) = &swap.advance {
            matched += self.update_where(|row| advance.apply(row)).await?;
        }
        if matched == swap.expected_rows() { Ok(()) } else { Err(overtaken("a checkpoint")) }
    }

    fn savepoint(&mut self) {
        let writes = self.session(|session| session.writes.len()).unwrap_or(0);
        self.savepoints.as_mut().unwrap().push(writes);
    }

    async fn release_savepoint(&mut self, _: Checks<'_>) -> Result<()> {
        self.savepoints.as_mut().unwrap().pop().unwrap();
        Ok(())
    }

    async fn roll_back_to_savepoint(&mut self) -> Result<()> {
        let writes = self.savepoints.as_mut().unwrap().pop().unwrap();
        self.session(|session| session.writes.truncate(writes))
    }

    async fn write(&mut self, binding: &Binding, step: &Step<'_>) -> Result<u64> {
        self.travel().await?;
        let name = &binding.target.info.def.name;
        let is_loaded = self.session(|session| session.row_locks.is_empty())?;
        if !is_loaded && self.world.scene().target.refused.as_ref() == Some(name) {
            return Err(Error::new(Code::Rejected, "the table refuses it").native(20001));
        }
        self.write_rows(name, tables::step(binding, step))
    }

    async fn delete_all(&mut self, table: &TableInfo) -> Result<()> {
        self.travel().await?;
        self.write_rows(&table.def.name, tables::delete_all(&table.def.name)).map(drop)
    }

    async fn find(&mut self, binding: &Binding, rows: &[&Row], _: bool) -> Result<Vec<bool>> {
        let mut data = self.read().await?;
        let table = data.table(&binding.target.info.def.name)?;
        rows.iter().map(|row| table.has(binding, row)).collect()
    }

    fn explain(&self, _: &Binding, change: &Change) -> String {
        format!("{:?}", change.op)
    }

    async fn commit(mut self: Box<Self>, amendments: &Swap) -> Result<Box<dyn Destination>> {
        self.swap(amendments).await?;
        self.commit_writes()?;
        self.savepoints = None;
        // The worker may never learn that it has committed.
        self.travel().await?;
        Ok(self)
    }

    async fn roll_back(mut self: Box<Self>) -> Result<Box<dyn Destination>> {
        self.session(|session| {
            session.writes.clear();
            session.written.clear();
        })?;
        self.commit_writes()?;
        self.savepoints = None;
        Ok(self)
    }
}
