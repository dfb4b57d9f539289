//! What one DDL comes to for each of a table's targets. No I/O.

use crate::checkpoint::{Checkpoint, TableState};
use crate::outlook::Outlook;
use strait_mapping::{Mapper, Route, Surroundings, routes};
use strait_runtime::{Code, Error, Result};
use strait_schemas::{Column, Ddl, TableDef, TableId, TableName};

/// Each can be done again after a crash, as long as no later one has begun.
pub enum Step {
    Create(TableName, TableDef),
    Drop(TableName),
    Rename(TableName, TableName),
    /// Old and new names, none of which is both.
    RenameColumns(TableName, Vec<(String, String)>),
    Reshape(Box<Reshaping>),
}

pub struct Reshaping {
    pub table: TableName,
    /// With its columns as they are named by now. With another id than `after`, it is of the table that this replaces.
    pub before: TableDef,
    pub after: TableDef,
    /// Its rows are to be replaced, so they may go first.
    pub is_replaced: bool,
}

#[derive(Default)]
pub struct Plan {
    pub steps: Vec<Step>,
    /// The checkpoints, as they are to be afterwards.
    pub rows: Vec<Checkpoint>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy)]
pub struct Planner<'a> {
    pub outlook: &'a Outlook<'a>,
    pub surroundings: &'a Surroundings,
    pub ddl: &'a Ddl,
}

fn mirrors(route: &Route<'_>) -> bool {
    route.rules.iter().all(|(rule, _)| rule.mirrors())
}

/// Renames that take two rounds where one column gets a name that another has had. `before` gets the new names.
fn rename_columns(table: &TableName, before: &mut TableDef, after: &TableDef) -> [Step; 2] {
    let (mut rounds, old) = ([Vec::new(), Vec::new()], before.columns.clone());
    let is_among =
        |columns: &[Column], name: &str| columns.iter().any(|column| column.name.to_lowercase() == name.to_lowercase());
    for column in &mut before.columns {
        let (name, aside) = (after.counterpart(column).map(|new| &new.name), format!("strait_{}", column.id));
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
    let (before, mut widened) = (bare(before), bare(before));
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
    /// What a route's rules make of a definition.
    fn mapped(&self, route: &Route<'_>, def: &std::sync::Arc<TableDef>) -> Result<TableDef> {
        let mut outputs = route.rules.iter().map(|(rule, _)| Mapper::new(rule, def, None, self.surroundings));
        let mut whole = (**outputs.next().ok_or_else(|| Error::internal("a route has no rule"))??.output()).clone();
        outputs.try_for_each(|mapper| mapper.map(|mapper| crate::wiring::join_columns(&mut whole, mapper.output())))?;
        Ok(whole.spelt_for(self.outlook.config.target.engine().unwrap_or(whole.engine)))
    }

    fn is_shared(&self, target: &TableName) -> bool {
        // One that had its name is no other table, but an earlier one in its place.
        let is_namesake = |row: &Checkpoint| {
            self.ddl.before.iter().chain(&self.ddl.after).any(|def| def.name.to_string() == row.source_name)
        };
        let is_other = |row: &&Checkpoint| row.source_table != self.ddl.table && (row.is_mapped || !is_namesake(row));
        self.outlook.rows.iter().filter(is_other).any(|row| row.target_table == target.to_string())
    }

    /// Whether the row's copy is out of date, or was taken after this DDL without it.
    fn is_stale(&self, row: &Checkpoint) -> bool {
        let hole = self.outlook.state.tables.get(&self.ddl.table).and_then(|record| record.hole.as_ref());
        row.awaits_reload()
            || hole.is_some_and(|hole| row.loaded_csn < Some(hole.csn))
            || row.loaded_csn >= Some(self.ddl.position.csn)
    }

    /// Whether the DDL gives a column's name to another. Whatever goes by names alone then misses that the values change.
    fn reuses_name(&self) -> bool {
        let has_ids = |def: &&std::sync::Arc<TableDef>| def.columns.iter().any(|column| column.id != 0);
        let [before, after] = [&self.ddl.before, &self.ddl.after].map(|def| def.as_ref().filter(has_ids));
        before.zip(after).is_some_and(|(before, after)| after.reuses_name_of(before))
    }

    /// Returns whether the table has rows to replace.
    fn load_again(&self, row: &mut Checkpoint) -> Result<bool> {
        if !self.outlook.config.initial_load && !row.load.is_asked {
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
        (row.state, row.loaded_csn, row.load.part) = (TableState::Loading, Some(0), None);
        Ok(true)
    }

    pub fn plan(&self) -> Result<Plan> {
        let Self { outlook, ddl, .. } = *self;
        let routes_of = |def: &Option<std::sync::Arc<TableDef>>| {
            def.iter().flat_map(|def| routes(outlook.config, &def.name)).collect::<Vec<_>>()
        };
        let (old_routes, mut new_routes) = (routes_of(&ddl.before), routes_of(&ddl.after));
        let is_selected =
            !ddl.only_informs && ddl.subject().is_some_and(|def| outlook.config.ddl.selects(ddl.kind(), &def.name));
        let mut plan = Plan { rows: outlook.rows.clone(), ..Plan::default() };
        let waits = |row: &&Checkpoint| {
            let is_taken = new_routes.iter().any(|route| route.target.to_string() == row.target_table);
            let has_ddl = || {
                outlook
                    .state
                    .ddl_after(outlook.passed(row))
                    .any(|own| own.table == row.source_table && own.position < ddl.position)
            };
            row.state == TableState::Parked && row.source_table != ddl.table && is_taken && has_ddl()
        };
        if let Some(row) = outlook.rows.iter().find(waits) {
            let message = format!(
                "{} still belongs to {}, which is parked before its own DDL",
                row.target_table, row.source_name
            );
            return Err(Error::new(Code::Unavailable, message).remedy("see to what has parked it"));
        }
        // Another target of the table may be parked further back.
        for row in outlook.rows_before(ddl).filter(|row| outlook.passed(row) >= ddl.follows) {
            let Some(old) = old_routes.iter().find(|route| route.target.to_string() == row.target_table) else {
                continue;
            };
            // A rule that names its target says where the rows of that name go, whichever table has the name.
            let follows_name = |route: &Route<'_>| route.rules[0].0.target.iter().all(|target| target.table.is_wild());
            let is_successor = |new: &Route<'_>| {
                follows_name(old)
                    && follows_name(new)
                    && !self.is_shared(&old.target)
                    && old_routes.iter().all(|old| old.target != new.target)
            };
            let found = new_routes
                .iter()
                .position(|new| new.target == old.target)
                .or_else(|| new_routes.iter().position(is_successor));
            let new = found.map(|at| new_routes.remove(at));
            plan.rows.retain(|other| other != row);
            let kept = if is_selected {
                self.change(row, old, new.as_ref(), &mut plan)?
            } else {
                let mut row = row.clone();
                if self.reuses_name() && mirrors(old) && !self.is_shared(&old.target) {
                    self.load_again(&mut row)?;
                }
                ddl.after.as_ref().map(|_| row)
            };
            plan.rows.extend(kept.map(|row| Checkpoint { reached: ddl.position, ..row }));
        }
        let has_row = |route: &Route<'_>| {
            outlook.rows.iter().any(|row| {
                row.source_table == ddl.table && row.is_mapped && row.target_table == route.target.to_string()
            })
        };
        let is_new = |route: &&Route<'_>| old_routes.iter().all(|old| old.target != route.target) && !has_row(route);
        for route in new_routes.iter().filter(is_new).filter(|_| is_selected && outlook.head.passed() < ddl.position) {
            self.create(route, &mut plan)?;
        }
        Ok(plan)
    }

    /// Gives the row as it is to be, if it stays.
    fn change(
        &self,
        row: &Checkpoint,
        old: &Route<'_>,
        new: Option<&Route<'_>>,
        plan: &mut Plan,
    ) -> Result<Option<Checkpoint>> {
        let (Some(before), is_copy) = (&self.ddl.before, mirrors(old) && !self.is_shared(&old.target)) else {
            return Ok(Some(row.clone()));
        };
        let Some((new, after)) = new.zip(self.ddl.after.as_ref()) else {
            match self.ddl.after {
                None if is_copy => plan.steps.push(Step::Drop(old.target.clone())),
                _ => plan
                    .warnings
                    .push(format!("{} stays as it is, though the source has done: {}", old.target, self.ddl)),
            }
            // The row says whose table that was, for one that takes its name.
            return Ok((self.ddl.after.is_some() || !is_copy).then(|| Checkpoint { is_mapped: false, ..row.clone() }));
        };
        let mut row =
            Checkpoint { target_table: new.target.to_string(), source_name: after.name.to_string(), ..row.clone() };
        if old.target != new.target {
            plan.steps.push(Step::Rename(old.target.clone(), new.target.clone()));
            plan.rows.retain(|other| other.is_mapped || other.target_table != row.target_table);
        }
        let reads_values = old.rules.iter().any(|(rule, _)| rule.reads_values());
        let is_stale = self.is_stale(&row) || (reads_values && self.reuses_name());
        let is_replaced = is_copy && is_stale && self.load_again(&mut row)?;
        let after = self.mapped(new, after)?;
        // The rule may already have been edited to suit the new definition.
        let mut before = self.mapped(old, before).unwrap_or_else(|_| TableDef { key: vec![], ..(**before).clone() });
        plan.steps.extend(rename_columns(&new.target, &mut before, &after));
        let (before, after) = if is_copy { (before, after) } else { only_widened(&before, &after) };
        plan.steps.push(Step::Reshape(Reshaping { table: new.target.clone(), before, after, is_replaced }.into()));
        Ok(Some(row))
    }

    fn create(&self, route: &Route<'_>, plan: &mut Plan) -> Result<()> {
        let (Self { outlook, ddl, .. }, target) = (*self, route.target.to_string());
        let Some(def) = &ddl.after else { return Ok(()) };
        let (after, is_copy) = (self.mapped(route, def)?, mirrors(route) && !self.is_shared(&route.target));
        let mut row = Checkpoint::new(outlook.state, ddl.table, target.clone(), outlook.head.cursor);
        (row.source_name, row.reached) = (def.name.to_string(), ddl.position);
        // A table that keeps history is never loaded again, so rows that the stream lacks must come by a first load.
        let lacks_rows =
            !mirrors(route) && outlook.state.tables.get(&ddl.table).is_some_and(|record| record.hole.is_some());
        row.state = if ddl.before.is_some() || lacks_rows { TableState::Loading } else { TableState::Following };
        let earlier = outlook.rows.iter().find(|row| row.target_table == target && !row.is_mapped && is_copy);
        let earlier = earlier.and_then(|row| {
            let renamed = outlook.state.ddl.get(&row.reached).and_then(|ddl| ddl.before.clone());
            renamed.or_else(|| {
                Some(outlook.state.table_at(outlook.state.tables.get(&row.source_table)?, row.passed())?.def)
            })
        });
        plan.steps.push(Step::Create(route.target.clone(), after.clone()));
        // It takes the place of a table that was renamed away, as tools for online schema changes do it.
        if let Some(earlier) = earlier {
            let before =
                TableDef { id: TableId(0), ..self.mapped(route, &earlier).unwrap_or_else(|_| (*earlier).clone()) };
            plan.steps.push(Step::Reshape(
                Reshaping { table: route.target.clone(), before, after, is_replaced: true }.into(),
            ));
            plan.rows.retain(|row| row.target_table != target);
        }
        plan.rows.retain(|other| (other.source_table, &other.target_table) != (ddl.table, &target));
        plan.rows.push(row);
        Ok(())
    }
}
