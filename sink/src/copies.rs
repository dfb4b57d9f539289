//! A sink's tables as another process sees them, to compare them with their source and to mend them.
//!
//! **Invariant:** rows are read in the same snapshot as the checkpoint that says where they stand, and written only
//! while this holds the checkpoints, which keeps the sink out. No checkpoint is moved, and a crash rolls a repair back.

use crate::Sink;
use crate::binding::Binding;
use crate::checkpoint::{Checkpoint, Checkpoints, TableState};
use crate::claim::await_lock;
use crate::load::Upstream;
use crate::outlook::Outlook;
use crate::plan::{Step, plan};
use crate::target::Target;
use crate::wiring::Wire;
use std::borrow::Cow;
use std::sync::Arc;
use strait_bus::{State, TableRecord};
use strait_runtime::process::now_ms;
use strait_runtime::{Code, Error, Findings, Result, Secret};
use strait_schemas::{Change, Column, Csn, Engine, Op, Position, Row, TableDef, TableName, Transaction};
use tokio::sync::mpsc;

/// One source table in one target table. Rows and column numbers are as the MAP gives them.
pub struct TableCopy {
    pub record: TableRecord,
    /// Whether each column is a function of the source's row, and not of when or how that was written.
    pub steady: Vec<bool>,
    /// The target also holds rows from elsewhere.
    pub is_shared: bool,
    binding: Arc<Binding>,
    upstream: Upstream,
    /// What the target's log is to say of a repair.
    origin: String,
    secret: Option<Secret>,
}

impl TableCopy {
    pub fn def(&self) -> &TableDef {
        &self.binding.source
    }

    pub fn identity(&self) -> &[usize] {
        &self.binding.shape.identity
    }

    pub fn target_column(&self, at: usize) -> &Column {
        self.binding.column(at)
    }

    pub fn target_engine(&self) -> Engine {
        self.binding.target.info.def.engine
    }

    /// What the sink makes of a change in the stream. None if its filter cannot decide.
    pub fn map(&self, change: &Change) -> Option<Vec<Change>> {
        let mut mapped = Vec::new();
        self.binding.mapper.apply(change, &Transaction::default(), None, |change| mapped.push(change)).ok()?;
        Some(mapped)
    }

    /// What a load as of `csn` would make of the source's rows.
    pub fn expected(&self, rows: Vec<Row>, csn: Csn) -> Result<Vec<Row>> {
        if self.upstream.0.is_empty() && self.binding.mapper.is_transparent() {
            return Ok(rows);
        }
        let read = |after| Change::new(self.record.source_def().clone(), Position { csn, seq: 1 }, Op::Read { after });
        let (mut expected, transaction) = (Vec::new(), Transaction { commit_ms: now_ms(), ..Transaction::default() });
        for change in self.upstream.apply(rows.into_iter().map(read).collect(), &transaction)? {
            let keep = |mapped: Change| expected.extend(mapped.op.after().cloned());
            if let Err(error) = self.binding.mapper.apply(&change, &transaction, None, keep) {
                return Err(error.context(format_args!("row {}", change.table.describe_key(change.op.subject()))));
            }
        }
        // The target then has its default there, or whatever the row had before.
        let is_unassigned = |at: &usize| self.steady[*at] && expected.iter().any(|row: &Row| row[*at].is_absent());
        if let Some(column) = (0..self.steady.len()).find(is_unassigned).map(|at| &self.target_column(at).name) {
            let error = Error::new(Code::Mapping, format!("its COLMAP gives some rows no value for {column}"));
            return Err(error.remedy("give that expression a last resort, such as a default in its @CASE"));
        }
        Ok(expected)
    }
}

/// A table's rows with one identity: what the target has, and what it should have.
#[derive(Default)]
pub struct Mend {
    pub found: Vec<Row>,
    pub expected: Vec<Row>,
    /// The target has further rows with that identity, which stay.
    pub has_twins: bool,
}

pub struct Route {
    pub source: TableName,
    pub target: TableName,
    /// Or why it cannot be compared with its source.
    pub copy: Result<TableCopy, &'static str>,
}

/// One connection to the target.
pub struct Copies {
    target: Box<dyn Target>,
    store: Checkpoints,
}

impl Sink {
    pub async fn copies(&self) -> Result<Copies> {
        self.connect().await.map(|(target, store)| Copies { target, store })
    }

    fn copy_of(&self, wire: &Wire, state: &State, target: &mut dyn Target) -> Result<Result<TableCopy, &'static str>> {
        let outlet = match &wire.outlets[..] {
            _ if wire.record.left.is_some() => return Ok(Err("it is no longer captured")),
            [outlet] if outlet.rule.mirrors() => outlet,
            [_] => return Ok(Err("its MAP makes no plain copy")),
            _ => return Ok(Err("several MAPs take it to one table")),
        };
        let (record, source) = (wire.record.clone(), wire.record.source_def());
        let (upstream, _) = Upstream::new(&record, source.clone(), &self.config.variables)?;
        let binding = Binding::new(&record.def, outlet, target, &self.surroundings)?;
        let (mut steady, mut is_plain) = (vec![true; source.columns.len()], true);
        for mapper in upstream.0.iter().chain([&binding.mapper]) {
            let unsteady: Vec<_> = (0..steady.len()).filter(|at| !steady[*at]).collect();
            is_plain &= mapper.mirrors() && !mapper.filters_on(&unsteady);
            steady = mapper.steady_columns(&steady);
        }
        if !is_plain || !binding.shape.identity.iter().all(|at| steady[*at]) {
            return Ok(Err("its rows depend on more than the source's rows"));
        }
        let is_shared = outlet.table.is_shared || outlet.table.has_other_sinks;
        let origin = format!("{}{}", Transaction::REPLICATED, crate::paths::hop_of(state));
        Ok(Ok(TableCopy { record, steady, is_shared, binding, upstream, origin, secret: state.secret.clone() }))
    }

    /// Each table that it applies, as it is where the sink stands.
    pub async fn routes(&self, state: &State) -> Result<Vec<Route>> {
        let (mut target, store) = self.connect().await?;
        let rows = store.read(target.database()).await?;
        self.check_names(state, &rows)?;
        if rows.is_empty() {
            return Err(
                Error::new(Code::Usage, format!("sink {} has not run yet", self.name())).remedy("start it first")
            );
        }
        let (config, mut findings) = (self.config_for(state), Findings::default());
        let outlook = Outlook::new(&config, state, &rows, None);
        let wires = self.wiring(&outlook).wire(&mut *target, &store, &mut findings).await?.wires;
        findings.take_result()?;
        if wires.iter().any(|wire| !wire.has_table) {
            return Err(Error::new(Code::Unavailable, "the sink has yet to create some of its tables"));
        }
        let mut route = |wire: &Wire| {
            let copy = self.copy_of(wire, state, &mut *target)?;
            Ok(Route { source: wire.record.def.name.clone(), target: wire.target_name.clone(), copy })
        };
        wires.iter().map(&mut route).collect()
    }
}

impl Copies {
    /// The sink's head row, and the checkpoints of the tables that it applies.
    pub async fn checkpoints(&mut self) -> Result<Vec<Checkpoint>> {
        Ok(self.store.read(self.target.database()).await?.into_iter().filter(|row| row.is_mapped).collect())
    }

    /// Fails while the table is being loaded or altered.
    pub async fn checkpoint(&mut self, copy: &TableCopy) -> Result<Checkpoint> {
        let (rows, name) =
            (self.store.read(self.target.database()).await?, copy.binding.target.info.def.name.to_string());
        let is_altering = rows.iter().any(|row| row.state == TableState::Altering);
        let is_whole = |row: &Checkpoint| {
            let has_hole = copy.record.hole.as_ref().is_some_and(|hole| row.loaded_csn < Some(hole.csn));
            !(is_altering || has_hole || row.awaits_load())
        };
        let row = rows.into_iter().find(|row| row.source_table == copy.record.def.id && row.target_table == name);
        row.filter(is_whole).ok_or_else(|| Error::new(Code::Unavailable, "it is being loaded or altered"))
    }

    /// Opens a snapshot, and says where the table stands in it.
    pub async fn begin_reading(&mut self, copy: &TableCopy) -> Result<Checkpoint> {
        self.target.database().begin_reading().await?;
        self.checkpoint(copy).await
    }

    /// Ends the snapshot. The cells are of the target's types.
    pub async fn read(&mut self, copy: &TableCopy, chunks: mpsc::Sender<Vec<Row>>) -> Result<()> {
        let info = &copy.binding.target.info;
        let columns = (0..copy.def().columns.len()).map(|at| copy.target_column(at).clone()).collect();
        let (key, (unique_keys, foreign_keys, indexes)) = (copy.def().key.clone(), Default::default());
        let def = TableDef { columns, key, unique_keys, foreign_keys, indexes, ..info.def.clone() };
        self.target.database().read_rows(&def, info.partitioned, chunks).await?;
        self.target.database().execute("COMMIT".into()).await.map(drop)
    }

    /// Keeps other repairs of this sink out, for as long as this lasts.
    pub async fn lock_repairs(mut self) -> Result<Self> {
        if await_lock(&mut *self.target, &format!("{} repair", self.store.lock_name()), 30).await? {
            return Ok(self);
        }
        Err(Error::new(Code::NameTaken, "another repair of this sink is running").remedy("let it end first"))
    }

    /// Has the sink wait until [`Self::mend`] has ended, or this is dropped. Says where the table stands.
    pub async fn hold(&mut self, copy: &TableCopy) -> Result<Checkpoint> {
        self.store.secret = copy.secret.clone();
        self.store.mark_writes(&mut *self.target).await?;
        self.store.hold(&mut *self.target).await?;
        let mark = self.target.mark_sql(&copy.origin);
        if !mark.is_empty() {
            self.target.database().execute(mark).await?;
        }
        self.checkpoint(copy).await
    }

    /// Commits all of them, or none.
    pub async fn mend(mut self, copy: &TableCopy, mends: &[Mend]) -> Result<()> {
        let (binding, shape) = (&copy.binding, &copy.binding.shape);
        let read =
            |after: &Row| Change::new(binding.source.clone(), Position::START, Op::Read { after: after.clone() });
        for after in mends.iter().flat_map(|mend| &mend.expected) {
            binding
                .check(&read(after))
                .map_err(|error| error.context(format_args!("row {}", copy.def().describe_key(after))))?;
        }
        // An update keeps the columns that are not compared. Where there are none, replacing lets rows pass through each
        // other in a unique index.
        let must_keep = shape.is_keyed && (!shape.may_replace || copy.steady.contains(&false));
        let (updated, replaced): (Vec<_>, Vec<_>) =
            mends.iter().partition(|mend| must_keep && (mend.found.len(), mend.expected.len()) == (1, 1));
        let deleted = replaced.iter().filter_map(|mend| Some((mend.found.first()?, mend.found.len() as u64))).collect();
        self.write(binding, &Step::Delete(deleted)).await?;
        let columns = shape.writable.iter().copied().filter(|at| copy.steady[*at]).collect();
        let rows = updated.iter().map(|mend| (&mend.found[0], Cow::Borrowed(&mend.expected[0]))).collect();
        self.write(binding, &Step::Update { columns, rows }).await?;
        // With no unique key, nothing else would notice that a replay has brought one of them meanwhile.
        let new: Vec<_> =
            replaced.iter().filter(|mend| !mend.has_twins).filter_map(|mend| mend.expected.first()).collect();
        if !new.is_empty() && self.target.find(binding, &new, true).await?.contains(&true) {
            return Err(changed_meanwhile());
        }
        let inserts: Vec<_> = replaced.iter().flat_map(|mend| &mend.expected).map(read).collect();
        for step in plan(shape, &inserts.iter().collect::<Vec<_>>()) {
            self.write(binding, &step).await?;
        }
        self.target.database().execute("COMMIT".into()).await.map(drop)
    }

    async fn write(&mut self, binding: &Binding, step: &Step<'_>) -> Result<()> {
        let is_done = step.expected_rows() == 0 || self.target.write(binding, step).await? == step.expected_rows();
        if is_done { Ok(()) } else { Err(changed_meanwhile()) }
    }
}

fn changed_meanwhile() -> Error {
    Error::new(Code::Unavailable, "its rows were changed on the target during the repair")
}
