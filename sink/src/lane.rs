use crate::apply::{Origin, Task, Work};
use crate::binding::{Binding, Outlet, TargetTable};
use crate::checkpoint::Checkpoint;
use crate::target::Target;
use crate::wiring::Wire;
use std::sync::Arc;
use strait_bus::TableRecord;
use strait_mapping::Surroundings;
use strait_params::Toggle;
use strait_runtime::{Error, Result};
use strait_schemas::{Change, IfMissing, Op, TableDef, Transaction, Truncation};

/// A wire whose table and checkpoint exist.
pub struct Lane {
    pub record: TableRecord,
    pub table: Arc<TargetTable>,
    pub checkpoint: Checkpoint,
    pub needs_load: bool,
    outlets: Vec<Arc<Outlet>>,
    /// One for each outlet, for the definition that the latest change came with.
    bindings: Vec<Arc<Binding>>,
}

impl Lane {
    pub fn new(Wire { record, target_name, outlets, needs_load, .. }: Wire, rows: &[Checkpoint]) -> Result<Self> {
        let name = target_name.to_string();
        let row = rows.iter().find(|row| row.source_table == record.def.id && row.target_table == name);
        let missing = || Error::internal(format_args!("{name} was created, but is not in the target's catalog"));
        let (table, checkpoint) =
            outlets.first().map(|outlet| outlet.table.clone()).zip(row.cloned()).ok_or_else(missing)?;
        Ok(Self { record, table, checkpoint, needs_load, outlets, bindings: Vec::new() })
    }

    pub fn bind(&mut self, def: &Arc<TableDef>, target: &mut dyn Target, surroundings: &Surroundings) -> Result<()> {
        if self.bindings.first().is_none_or(|binding| !Arc::ptr_eq(&binding.input, def)) {
            let bind = |outlet| Binding::new(def, outlet, target, surroundings);
            self.bindings = self.outlets.iter().map(bind).collect::<Result<_>>()?;
        }
        Ok(())
    }

    /// That of its first MAP, once it is bound.
    pub fn binding(&self) -> Option<&Arc<Binding>> {
        self.bindings.first()
    }

    /// Adds a task for each MAP. The lane, whose number is `lane`, must be bound to the change's definition.
    pub fn add_tasks<'a>(&self, tasks: &mut Vec<Task<'a>>, lane: usize, change: &'a Change, of: &'a Transaction) {
        let start = tasks.len();
        let task = |(map, binding)| Task::new((lane, map), binding, Origin::Row(change), of, None);
        tasks.extend(self.bindings.iter().enumerate().map(task));
        if self.bindings.len() == 1 {
            return;
        }
        // A row may leave one MAP's filter for another's. It must go before it comes, and not go on a guess.
        let deletes = |task: &Task<'_>| task.changes().any(|change| matches!(change.op, Op::Delete { .. }));
        let tasks = &mut tasks[start..];
        tasks.sort_by_key(|task| !deletes(task));
        if tasks.iter().any(|task| task.changes().any(|change| change.if_missing == IfMissing::Insert)) {
            let is_a_guess =
                |task: &Task<'_>| deletes(task) && task.changes().all(|change| change.if_missing == IfMissing::Skip);
            tasks.iter_mut().filter(|task| is_a_guess(task)).for_each(|task| task.work = Work::Skip);
        }
    }

    /// One task, for the first MAP that takes truncates, or else the first that does not say. The lane must be bound.
    pub fn truncate_task<'a>(
        &self,
        lane: usize,
        truncation: Truncation,
        by_ddl: Option<bool>,
        of: &'a Transaction,
    ) -> Option<Task<'a>> {
        let with_choice =
            |choice| self.outlets.iter().position(|outlet| outlet.rule.toggles.choice(Toggle::Truncates) == choice);
        let map = with_choice(Some(true)).or(with_choice(None)).unwrap_or(0);
        Some(Task::new((lane, map), self.bindings.get(map)?, Origin::Truncate(truncation, by_ddl), of, None))
    }

    /// Whether the target has a foreign key from it to `parent`, or that one cascades to it on the source.
    pub fn refers_to(&self, parent: &Self) -> bool {
        let mut cascades = self.record.def.foreign_keys.iter().filter(|key| key.acts());
        self.table.info.def.foreign_keys.iter().any(|key| key.parent == parent.table.info.def.name)
            || cascades.any(|key| key.parent == parent.record.source_def().name)
    }

    /// Whether a reader would see nonsense if one ran ahead of the other.
    pub fn is_tied_to(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.table, &other.table) || self.refers_to(other) || other.refers_to(self)
    }

    /// Its MAP, if that alone fills its table, with a plain copy, and nothing on the target acts on the rows.
    pub fn plain_outlet(&self) -> Option<&Outlet> {
        let is_plain = |outlet: &&Outlet| outlet.rule.mirrors() && !self.table.is_shared && !self.table.is_live;
        if let [outlet] = &self.outlets[..] { Some(&**outlet).filter(is_plain) } else { None }
    }
}
