//! What one DDL comes to for each of a table's targets.

use crate::model::{Checkpoint, RouteKey, TableState};
use crate::routing::{SchemaHistory, join_columns};
use std::collections::BTreeSet;
use std::mem::discriminant;
use std::sync::Arc;
use strait_databases::Rows;
use strait_mapping::{MapGroup, Mapper, Surroundings, map_groups};
use strait_runtime::{Code, Error, Result};
use strait_schemas::{Column, ColumnDefault, Ddl, Kind, TableDef, TableId, TableName};

/// Each step can be done again after a crash, as long as no later one has begun.
pub enum Step {
    Create(TableName, TableDef),
    /// Gives a log the definition of the changes to come.
    Redefine(TableName, TableDef),
    Drop(TableName),
    Rename(TableName, TableName),
    /// Old and new names, none of which is both.
    RenameColumns(TableName, Vec<(String, String)>),
    Reshape(Box<Reshaping>),
}

impl Step {
    pub fn table(&self) -> &TableName {
        match self {
            Self::Create(name, _)
            | Self::Redefine(name, _)
            | Self::Drop(name)
            | Self::Rename(name, _)
            | Self::RenameColumns(name, _) => name,
            Self::Reshape(reshaping) => &reshaping.table,
        }
    }

    pub fn is_empty(&self) -> bool {
        matches!(self, Self::RenameColumns(_, pairs) if pairs.is_empty())
    }
}

pub struct Reshaping {
    pub table: TableName,
    /// With its columns as they are named by now. With another id than `after`, it is of the table that this replaces.
    pub before: TableDef,
    pub after: TableDef,
    /// With none, any that the table has must go.
    pub rows: Rows,
}

pub struct Plan {
    /// A checkpoint counts these, so a DDL's steps must keep their numbers from one release to the next.
    pub steps: Vec<Step>,
    /// The checkpoints of the DDL's table and of the others that share its targets.
    pub before: Vec<Checkpoint>,
    /// Those checkpoints as they are to be afterwards.
    pub rows: Vec<Checkpoint>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy)]
pub struct Planner<'a> {
    pub history: &'a SchemaHistory<'a>,
    pub surroundings: &'a Surroundings,
    pub ddl: &'a Ddl,
    /// Whether the target is a log, whose earlier records no DDL can alter.
    pub is_log: bool,
    /// The target tables that other sinks fill too.
    pub others_targets: &'a BTreeSet<&'a str>,
}

/// Renames that take two rounds where one column gets a name that another has had. `before` gets the new names.
fn rename_columns(table: &TableName, before: &mut TableDef, after: &TableDef) -> [Step; 2] {
    let mut rounds = [Vec::new(), Vec::new()];
    let old = before.columns.clone();
    let is_among =
        |columns: &[Column], name: &str| columns.iter().any(|column| column.name.to_lowercase() == name.to_lowercase());
    for column in &mut before.columns {
        let name = after.counterpart(column).map(|new| &new.name);
        let aside = format!("strait_{}", column.id);
        if name == Some(&column.name) {
            continue;
        }
        let is_in_the_way = column.id != 0 && is_among(&after.columns, &column.name);
        if is_in_the_way || name.is_some_and(|name| is_among(&old, name)) {
            rounds[0].push((std::mem::replace(&mut column.name, aside.clone()), aside));
        }
        rounds[1].extend(name.map(|name| (std::mem::replace(&mut column.name, name.clone()), name.clone())));
    }
    rounds.map(|pairs| Step::RenameColumns(table.clone(), pairs))
}

/// For a table that also holds other rows than the source has now: it loses nothing, and gains no constraint.
fn only_widened(before: &TableDef, after: &TableDef) -> (TableDef, TableDef) {
    let bare = |def: &TableDef| TableDef {
        key: vec![],
        unique_keys: vec![],
        indexes: vec![],
        foreign_keys: vec![],
        ..def.clone()
    };
    let before = bare(before);
    let mut widened = before.clone();
    for column in &mut widened.columns {
        let new = after.column_index(&column.name).map(|at| &after.columns[at]);
        column.nullable |= new.is_none_or(|new| new.nullable);
        column.ty = new.map(|new| &new.ty).filter(|ty| column.ty.keeps_values_as(ty)).unwrap_or(&column.ty).clone();
    }
    let added = after.columns.iter().filter(|column| before.column_index(&column.name).is_none());
    widened.columns.extend(added.map(|column| Column { nullable: true, identity: false, ..column.clone() }));
    (before, widened)
}

impl Planner<'_> {
    /// What the MAPs to one target make of a definition.
    fn mapped(&self, maps: &MapGroup<'_>, def: &Arc<TableDef>) -> Result<TableDef> {
        let mut outputs = maps.rules.iter().map(|(rule, _)| Mapper::new(rule, def, None, self.surroundings));
        let mut whole = (**outputs.next().ok_or_else(|| Error::internal("a route has no rule"))??.output()).clone();
        outputs.try_for_each(|mapper| mapper.map(|mapper| join_columns(&mut whole, mapper.output())))?;
        Ok(whole.spelt_for(self.history.config.target.engine().unwrap_or(whole.engine)))
    }

    /// A handler has no tables to alter. Its records just take the source's names and columns as they come.
    fn is_for_handler(&self) -> bool {
        self.history.config.handler.is_some()
    }

    fn is_shared(&self, target: &TableName) -> bool {
        // A table that had its name is no other table, but an earlier one in its place.
        let is_namesake = |row: &Checkpoint| {
            self.ddl.before.iter().chain(&self.ddl.after).any(|def| def.name.to_string() == row.source_name)
        };
        let is_other = |row: &&Checkpoint| row.source_table != self.ddl.table && (row.is_mapped || !is_namesake(row));
        let target = target.to_string();
        self.history.checkpoints.tables().any(|row| row.target_table == target && is_other(&row))
    }

    /// Whether the row's copy is out of date, or was taken after this DDL without it.
    fn is_stale(&self, row: &Checkpoint) -> bool {
        let marker = self.history.state.tables.get(&self.ddl.table).and_then(|record| record.reload_marker.as_ref());
        row.awaits_reload()
            || marker.is_some_and(|marker| row.loaded_csn < Some(marker.csn))
            || row.loaded_csn >= Some(self.ddl.position.csn)
    }

    /// Whether the DDL gives a column's name to another. Whatever goes by names alone then misses that the values change.
    fn reuses_name(&self) -> bool {
        self.ddl.before.iter().zip(&self.ddl.after).any(|(before, after)| after.reuses_name_of(before))
    }

    /// Whether a shared target has a column that the DDL adds, by way of another table, and has given this table's older
    /// rows another value in it than the source has.
    fn is_filled_otherwise(&self, target: &TableName, before: &TableDef, after: &TableDef) -> bool {
        let state = self.history.state;
        let fill = |ddl: &Ddl, column: &Column| {
            ddl.fills.iter().find(|(id, _)| *id == column.id).map(|(_, text)| text.clone())
        };
        let given = |row: &Checkpoint, name: &str| {
            let def = state.table_at(row.source_table, self.history.passed(row))?.def;
            let column = &def.columns[def.column_index(name)?];
            let adds = |ddl: &&Arc<Ddl>| ddl.before.iter().any(|def| def.counterpart(column).is_none());
            Some(match (state.ddl_of(row.source_table).iter().rfind(adds), &column.default) {
                (Some(ddl), _) => fill(ddl, column),
                (None, Some(ColumnDefault::Constant(text))) => Some(text.clone()),
                (None, _) => None,
            })
        };
        let is_other = |row: &&Checkpoint| row.source_table != self.ddl.table && row.target_table == target.to_string();
        let others: Vec<_> = self.history.checkpoints.tables().filter(is_other).collect();
        let mut added = after.columns.iter().filter(|column| before.counterpart(column).is_none());
        added.any(|column| {
            others.iter().filter_map(|row| given(row, &column.name)).any(|other| other != fill(self.ddl, column))
        })
    }

    /// Whether the records that a log has of rows under `before` still say what those rows are under `after`. A reader
    /// takes a column that a record lacks for NULL. Only all its columns tell a keyless row, so there none may be added.
    fn keeps_records(&self, before: &TableDef, after: &TableDef) -> bool {
        let is_kept = |old: &Column| {
            let kind = |column: &Column| discriminant(&column.ty.kind);
            after.counterpart(old).is_some_and(|new| {
                // A decimal's scale and a time's digits decide how it is written.
                let is_widened = kind(new) == kind(old) && matches!(old.ty.kind, Kind::Int { .. } | Kind::Text { .. });
                new.name == old.name && (new.ty.kind == old.ty.kind || is_widened)
            })
        };
        let is_null =
            |new: &Column| new.id != 0 && new.generated.is_none() && self.ddl.fills.iter().all(|(id, _)| *id != new.id);
        let mut added = after.columns.iter().filter(|new| before.counterpart(new).is_none());
        match after.key[..] {
            [] => after.has_rows_like(before) && !self.reuses_name(),
            _ => after.has_key_like(before) && before.columns.iter().all(is_kept) && added.all(is_null),
        }
    }

    /// Marks a checkpoint for a load. Returns whether the table has rows to replace.
    fn load_again(&self, row: &mut Checkpoint) -> Result<bool> {
        if !self.history.config.initial_load && !row.load.is_asked {
            let message = format!(
                "{} must be loaded again, since its rows have changed in ways that the log does not show",
                row.source_name
            );
            return Err(Error::new(Code::LoadNeeded, message)
                .remedy("add SOURCEDB and INITIALLOAD to the sink, and start it again"));
        }
        if row.awaits_first_load() {
            return Ok(false);
        }
        row.mark_for_reload();
        Ok(true)
    }

    /// Refuses to take a target table that a parked table has, or will pass through, by DDL of its own that comes first.
    fn check_targets_are_free(&self, new_maps: &[MapGroup<'_>]) -> Result<()> {
        let Self { history, ddl, .. } = *self;
        let is_waiting = |row: &&Checkpoint| row.state == TableState::Parked && row.source_table != ddl.table;
        for row in history.checkpoints.tables().filter(is_waiting) {
            let is_pending = |own: &&Arc<Ddl>| history.passed(row) < own.position && own.position < ddl.position;
            let pending = history.state.ddl_of(row.source_table).iter().filter(is_pending);
            let defs = pending.flat_map(|own| own.before.iter().chain(&own.after));
            let mut targets = defs.flat_map(|def| map_groups(history.config, &def.name)).map(|maps| maps.target);
            if let Some(target) = targets.find(|target| new_maps.iter().any(|maps| maps.target == *target)) {
                let message =
                    format!("{target} is still needed by {}, which is parked before its own DDL", row.source_name);
                return Err(Error::new(Code::Unavailable, message).remedy("see to what has parked it"));
            }
        }
        Ok(())
    }

    /// Takes from `new_maps` the one that goes on where `old` has ended.
    fn take_successor<'m>(
        &self,
        old: &MapGroup<'_>,
        old_maps: &[MapGroup<'_>],
        new_maps: &mut Vec<MapGroup<'m>>,
    ) -> Option<MapGroup<'m>> {
        // A rule that names its target says where the rows of that name go, whichever table has the name.
        let follows_name = |maps: &MapGroup<'_>| maps.rules[0].0.target.iter().all(|target| target.table.is_wild());
        let is_renamed = |new: &MapGroup<'_>| {
            (!self.is_log || self.is_for_handler())
                && follows_name(old)
                && follows_name(new)
                && !self.is_shared(&old.target)
                && old_maps.iter().all(|old| old.target != new.target)
        };
        let same = new_maps.iter().position(|new| new.target == old.target);
        same.or_else(|| new_maps.iter().position(is_renamed)).map(|at| new_maps.remove(at))
    }

    pub fn plan(&self) -> Result<Plan> {
        let Self { history, ddl, .. } = *self;
        let maps_of = |def: &Option<Arc<TableDef>>| {
            def.iter().flat_map(|def| map_groups(history.config, &def.name)).collect::<Vec<_>>()
        };
        let old_maps = maps_of(&ddl.before);
        let mut new_maps = maps_of(&ddl.after);
        let is_chosen = |def: &Arc<TableDef>| !ddl.only_informs && history.config.ddl.selects(ddl.kind(), &def.name);
        let is_selected = self.is_for_handler() || ddl.subject().is_some_and(is_chosen);
        let targets: Vec<_> = old_maps.iter().chain(&new_maps).map(|maps| maps.target.to_string()).collect();
        let is_concerned = |row: &&Checkpoint| row.source_table == ddl.table || targets.contains(&row.target_table);
        let before: Vec<_> = history.checkpoints.tables().filter(is_concerned).cloned().collect();
        self.check_targets_are_free(&new_maps)?;
        let mut plan = Plan { steps: Vec::new(), rows: before.clone(), before, warnings: Vec::new() };
        // Another target of the table may be parked further back.
        for row in history.rows_before(ddl).filter(|row| history.is_at(row, ddl)) {
            let Some(old) = old_maps.iter().find(|maps| maps.target.to_string() == row.target_table) else {
                continue;
            };
            let new = self.take_successor(old, &old_maps, &mut new_maps);
            plan.rows.retain(|other| other != row);
            let kept = if is_selected {
                self.change(row, old, new.as_ref(), &mut plan)?
            } else {
                let mut row = row.clone();
                if self.reuses_name() && old.mirrors() && !self.is_shared(&old.target) {
                    self.load_again(&mut row)?;
                }
                ddl.after.as_ref().map(|_| row)
            };
            plan.rows.extend(kept.map(|row| Checkpoint { reached: ddl.position, ..row }));
        }
        let has_row = |maps: &MapGroup<'_>| {
            history
                .checkpoints
                .of_source(ddl.table)
                .any(|row| row.is_mapped && row.target_table == maps.target.to_string())
        };
        let is_new = |maps: &&MapGroup<'_>| old_maps.iter().all(|old| old.target != maps.target) && !has_row(maps);
        for maps in new_maps.iter().filter(is_new).filter(|_| is_selected && history.head.passed() < ddl.position) {
            self.create(maps, &mut plan)?;
        }
        Ok(plan)
    }

    /// Adds the steps for one target of the table. Gives its checkpoint as it is to be, if it stays.
    fn change(
        &self,
        row: &Checkpoint,
        old: &MapGroup<'_>,
        new: Option<&MapGroup<'_>>,
        plan: &mut Plan,
    ) -> Result<Option<Checkpoint>> {
        let Some(before) = &self.ddl.before else { return Ok(Some(row.clone())) };
        let is_copy = old.mirrors() && !self.is_shared(&old.target);
        let Some((new, after)) = new.zip(self.ddl.after.as_ref()) else {
            // A log cannot be renamed, so its rows end there and are loaded under the new name.
            let goes = is_copy && (self.ddl.after.is_none() || self.is_log);
            if goes {
                plan.steps.push(Step::Drop(old.target.clone()));
            } else {
                plan.warnings.push(format!("{} stays as it is, though the source has done: {}", old.target, self.ddl));
            }
            // The row says whose table that was, for one that takes its name.
            return Ok((!goes).then(|| Checkpoint { is_mapped: false, ..row.clone() }));
        };
        let mut row =
            Checkpoint { target_table: new.target.to_string(), source_name: after.name.to_string(), ..row.clone() };
        if old.target != new.target {
            plan.steps.push(match self.is_log {
                true => Step::Create(new.target.clone(), self.mapped(new, after)?),
                false => Step::Rename(old.target.clone(), new.target.clone()),
            });
            plan.rows.retain(|other| other.is_mapped || other.target_table != row.target_table);
        }
        let reads_values = old.rules.iter().any(|(rule, _)| rule.reads_values());
        let is_stale = self.is_stale(&row) || (reads_values && self.reuses_name());
        let after = self.mapped(new, after)?;
        // The rule may already have been edited to suit the new definition.
        let mut before = self.mapped(old, before).unwrap_or_else(|_| TableDef { key: vec![], ..(**before).clone() });
        if old.mirrors() && !is_copy && self.is_filled_otherwise(&new.target, &before, &after) {
            self.load_again(&mut row)?;
        }
        let is_stale = is_stale || (self.is_log && !self.keeps_records(&before, &after));
        let has_other_writers = self.others_targets.contains(&*row.target_table) || old.has_conflict_rules();
        let is_replaced =
            is_copy && is_stale && (!has_other_writers || row.awaits_load()) && self.load_again(&mut row)?;
        if self.is_log {
            // A load gives it the new definition, once it has ended the records of the old.
            plan.steps.extend((!is_replaced).then(|| Step::Redefine(new.target.clone(), after)));
            return Ok(Some(row));
        }
        plan.steps.extend(rename_columns(&new.target, &mut before, &after));
        let (before, after) = if is_copy { (before, after) } else { only_widened(&before, &after) };
        let rows = if is_replaced { Rows::Outdated } else { Rows::Current };
        plan.steps.push(Step::Reshape(Reshaping { table: new.target.clone(), before, after, rows }.into()));
        Ok(Some(row))
    }

    fn create(&self, maps: &MapGroup<'_>, plan: &mut Plan) -> Result<()> {
        let Self { history, ddl, .. } = *self;
        let target = maps.target.to_string();
        let Some(def) = &ddl.after else { return Ok(()) };
        let after = self.mapped(maps, def)?;
        let is_copy = maps.mirrors() && !self.is_shared(&maps.target);
        let key = RouteKey { source: ddl.table, target: target.clone() };
        let mut row = Checkpoint::new(history.state, key.clone(), history.head.cursor);
        row.source_name = def.name.to_string();
        row.reached = ddl.position;
        row.owner.clone_from(&history.head.owner);
        // A table that keeps history, or shares its target, is never loaded again. So rows that the stream lacks must
        // come by a first load.
        let lacks_rows =
            !is_copy && history.state.tables.get(&ddl.table).is_some_and(|record| record.reload_marker.is_some());
        row.state = if ddl.before.is_some() || lacks_rows { TableState::Loading } else { TableState::Following };
        let earlier = history.checkpoints.tables().find(|row| row.target_table == target && !row.is_mapped && is_copy);
        let earlier = earlier.and_then(|row| {
            let renamed = history.state.ddl.get(&row.reached).and_then(|ddl| ddl.before.clone());
            renamed.or_else(|| Some(history.state.table_at(row.source_table, row.passed())?.def))
        });
        plan.steps.push(Step::Create(maps.target.clone(), after.clone()));
        plan.steps.extend(self.is_log.then(|| Step::Redefine(maps.target.clone(), after.clone())));
        // It takes the place of a table that was renamed away, as tools for online schema changes do it.
        if let Some(earlier) = earlier.filter(|_| !self.is_log) {
            let before =
                TableDef { id: TableId(0), ..self.mapped(maps, &earlier).unwrap_or_else(|_| (*earlier).clone()) };
            let rows = if row.awaits_first_load() {
                row.mark_for_reload();
                Rows::Outdated
            } else {
                Rows::None
            };
            plan.steps.push(Step::Reshape(Reshaping { table: maps.target.clone(), before, after, rows }.into()));
            plan.rows.retain(|row| row.target_table != target);
        }
        plan.rows.retain(|other| !other.is_for(&key));
        plan.rows.push(row);
        Ok(())
    }
}
