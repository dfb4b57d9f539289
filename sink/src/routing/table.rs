//! All of a worker's routes. A change replaces only those that it concerns.

use super::cascades::is_parent;
use super::history::SchemaHistory;
use super::route::Route;
use std::collections::{BTreeMap, BTreeSet};
use strait_bus::TableRecord;
use strait_mapping::map_groups;
use strait_schemas::{Position, TableId, TableName};

/// Some source tables.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    All,
    Tables(BTreeSet<TableId>),
}

impl Scope {
    pub const NONE: Self = Self::Tables(BTreeSet::new());

    pub fn add(&mut self, more: impl IntoIterator<Item = TableId>) {
        if let Self::Tables(tables) = self {
            tables.extend(more);
        }
    }
}

#[derive(Default)]
pub struct RoutingTable {
    /// Each of the stream's tables, mapped or not, as it was where the sink stands.
    pub records: BTreeMap<TableId, TableRecord>,
    routes: BTreeMap<TableId, Vec<Route>>,
    /// What routing has warned of, by the table that it concerns. What concerns none is under None.
    warnings: BTreeMap<Option<TableId>, Vec<String>>,
    /// Where the head stood when `records` were last brought up to date.
    head: Position,
}

impl RoutingTable {
    pub fn iter(&self) -> impl Iterator<Item = &Route> + Clone {
        self.routes.values().flatten()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Route> {
        self.routes.values_mut().flatten()
    }

    /// The routes to change, and beside them the records to read.
    pub fn split(&mut self) -> (impl Iterator<Item = &mut Route>, &BTreeMap<TableId, TableRecord>) {
        (self.routes.values_mut().flatten(), &self.records)
    }

    pub fn of_source(&self, table: TableId) -> &[Route] {
        self.routes.get(&table).map_or(&[], Vec::as_slice)
    }

    pub fn warnings(&self) -> Vec<String> {
        let mut seen = BTreeSet::new();
        self.warnings.values().flatten().filter(|warning| seen.insert(*warning)).cloned().collect()
    }

    /// Brings the records of `stale` up to date, and gives all the tables that must be routed anew with them.
    pub fn prepare(&mut self, history: &SchemaHistory<'_>, stale: &Scope) -> BTreeSet<TableId> {
        let head = history.head.passed();
        let earlier_head = std::mem::replace(&mut self.head, head);
        let mut tables: BTreeSet<_> = match stale {
            Scope::All => {
                let known =
                    history.checkpoints.tables().map(|row| row.source_table).chain(self.records.keys().copied());
                history.state.tables.keys().copied().chain(known).collect()
            }
            Scope::Tables(tables) => {
                // A table that no MAP takes may have had no barrier at its DDL, and a later child may refer to it.
                let passed = history.state.ddl_after(earlier_head).take_while(|ddl| ddl.position <= head);
                passed.map(|ddl| ddl.table).chain(tables.iter().copied()).collect()
            }
        };
        let mut fresh = tables.clone();
        while !fresh.is_empty() {
            for table in &fresh {
                match history.record(*table) {
                    Some(record) => self.records.insert(*table, record),
                    None => self.records.remove(table),
                };
            }
            fresh = if *stale == Scope::All { BTreeSet::new() } else { &self.related(history, &fresh) - &tables };
            tables.extend(&fresh);
        }
        tables
    }

    /// The tables whose routes depend on those of `tables`.
    fn related(&self, history: &SchemaHistory<'_>, tables: &BTreeSet<TableId>) -> BTreeSet<TableId> {
        let records: Vec<_> = tables.iter().filter_map(|table| self.records.get(table)).collect();
        let maps = records.iter().flat_map(|record| map_groups(history.config, &record.def.name));
        let new: BTreeSet<TableName> = maps.map(|maps| maps.target).collect();
        let old: BTreeSet<_> =
            tables.iter().flat_map(|table| self.of_source(*table)).map(|route| &route.target).collect();
        let shares_target = |route: &Route| new.contains(&route.target) || old.contains(&route.target);
        let parent_comes_or_goes =
            |route: &Route| route.target_parents().any(|parent| new.contains(parent) != old.contains(parent));
        let on_target = self.iter().filter(|route| shares_target(route) || parent_comes_or_goes(route));

        let names: BTreeSet<_> = records.iter().map(|record| &record.def.name).collect();
        let cascades =
            |parent: &TableRecord, child: &TableRecord| child.def.unlogged_cascades().any(|key| is_parent(parent, key));
        let on_source = self.records.values().filter(|other| {
            names.contains(&other.def.name) || records.iter().any(|own| cascades(own, other) || cascades(other, own))
        });
        on_target.map(|route| route.key.source).chain(on_source.map(|record| record.def.id)).collect()
    }

    /// Replaces all that it has for `tables`.
    pub fn install(
        &mut self,
        tables: &BTreeSet<TableId>,
        routes: Vec<Route>,
        warnings: BTreeMap<Option<TableId>, Vec<String>>,
    ) {
        for table in tables {
            self.routes.remove(table);
            self.warnings.remove(&Some(*table));
        }
        self.warnings.extend(warnings);
        for route in routes {
            self.routes.entry(route.key.source).or_default().push(route);
        }
    }
}
