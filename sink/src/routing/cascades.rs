//! What a foreign key's action did on the source, where the log does not hold that, and so the sink must repeat it.
//!
//! The child rows are found in the target's own tables, which are level with the change. A table that was loaded later
//! already shows the result and is left alone, so the tables below it must have been loaded no earlier.

use super::advisor::Advisor;
use super::binding::{Binding, TableMap};
use super::route::Route;
use crate::model::Checkpoints;
use foldhash::HashMap;
use std::collections::BTreeMap;
use std::sync::Arc;
use strait_bus::TableRecord;
use strait_mapping::Surroundings;
use strait_runtime::{Code, Error, Findings, Result};
use strait_schemas::{Cell, Change, ForeignKey, Position, ReferentialAction, TableDef, TableId};

/// No source follows a cascade through more tables than this.
const LONGEST_CASCADE: usize = 16;

type Records = BTreeMap<TableId, TableRecord>;

/// One foreign key of one route.
pub struct Link {
    /// The route's number in its pipeline.
    pub route: usize,
    pub binding: Arc<Binding>,
    pub key: ForeignKey,
    /// The route's table holds the results up to here.
    pub applied: Position,
    /// The links that refer to this one's table, each with the columns that it refers to.
    pub onward: Vec<(usize, Vec<usize>)>,
}

/// What became of a parent row's key. The values are cells, or whatever a target makes of those.
pub struct KeyChange<T> {
    pub old: Vec<T>,
    /// None if the row is deleted.
    pub new: Option<Vec<T>>,
}

#[derive(Default)]
pub struct Cascades {
    pub links: Vec<Link>,
    /// The numbers of the links that refer to each source table.
    pub of_parent: HashMap<TableId, Vec<usize>>,
}

pub fn is_parent(record: &TableRecord, key: &ForeignKey) -> bool {
    key.parent == record.source_def().name
}

fn has_unlogged_cascades(def: &TableDef) -> bool {
    def.unlogged_cascades().next().is_some()
}

fn place(def: &TableDef, name: &str) -> Option<usize> {
    def.columns.iter().position(|column| column.name.to_lowercase() == name.to_lowercase())
}

/// The places in `binding`'s rows of the columns that a key refers to.
fn referred(binding: &Binding, key: &ForeignKey) -> Option<Vec<usize>> {
    key.parent_columns.iter().map(|name| binding.mapper.carrier(place(&binding.input, name)?)).collect()
}

/// Refuses a mapping under which the sink could not find the rows that an action changes.
pub fn check(binding: &Binding, records: &Records, routes: &[Route], findings: &mut Findings) {
    let child = &binding.input.name;
    let rule = &binding.map.rule;
    for key in binding.input.unlogged_cascades() {
        let Some(parent) = records.values().find(|record| record.left.is_none() && is_parent(record, key)) else {
            continue;
        };
        let changes_columns = key.on_update.acts() || key.on_delete == ReferentialAction::SetNull;
        let takes_all = |map: &Arc<TableMap>| map.rule.mirrors() && map.rule.filters.is_empty();
        let is_whole = |route: &Route| route.key.source == parent.def.id && route.maps.iter().all(takes_all);
        let is_middle = parent.def.unlogged_cascades().any(|up| records.values().any(|record| is_parent(record, up)));
        let why = if !rule.mirrors() {
            findings
                .warn(format!("{rule} records no change that {} cascades to {child}: the log holds none", key.parent));
            continue;
        } else if key.columns.iter().any(|at| binding.mapper.carrier(*at).is_none()) {
            "it leaves out or computes a column of that key"
        } else if binding.target.is_shared {
            "its target also holds other tables' rows"
        } else if changes_columns && binding.mapper.filters_on(&key.columns) {
            "it filters on a column of that key"
        } else if is_middle && !routes.iter().any(is_whole) {
            "that table is a child too, and is not mapped whole"
        } else {
            continue;
        };
        let message =
            format!("{} cascades to {child}, and {rule} keeps the sink from repeating that: {why}", key.parent);
        findings.error(Error::new(Code::Parameters, message).remedy(
            "change the MAP, or do that in the capture's TABLE, which then has the table loaded again at each cascade",
        ));
    }
}

/// Whether a cascade may come to `child` through the rows that the target has of `parent`.
pub fn passes_through(parent: &TableRecord, child: &TableRecord) -> bool {
    has_unlogged_cascades(&parent.def) && child.def.unlogged_cascades().any(|key| is_parent(parent, key))
}

/// Marks for a load the tables below one that is or will be ahead of them, and gives each route its depth.
pub fn align_loads(routes: &mut [Route], checkpoints: &Checkpoints) {
    let mut edges = Vec::new();
    for (child, route) in routes.iter().enumerate().filter(|(_, route)| has_unlogged_cascades(&route.record.def)) {
        let is_above = |other: &Route| route.record.def.unlogged_cascades().any(|key| is_parent(&other.record, key));
        edges.extend(
            (0..routes.len()).filter(|at| *at != child && is_above(&routes[*at])).map(|parent| (parent, child)),
        );
    }
    let checkpoint = |route: &Route| checkpoints.get(&route.key).filter(|_| route.resumes);
    for &(parent, child) in std::iter::repeat_n(&edges, LONGEST_CASCADE).flatten() {
        let both = checkpoint(&routes[parent]).zip(checkpoint(&routes[child]));
        let is_ahead = both.is_some_and(|(parent, child)| parent.loaded_csn > Some(child.applied_up_to().csn));
        let is_middle = has_unlogged_cascades(&routes[parent].record.def);
        routes[child].needs_load |= routes[child].mirrors() && is_middle && (routes[parent].needs_load || is_ahead);
        routes[child].depth = routes[child].depth.max(routes[parent].depth + 1);
    }
}

impl Link {
    /// What a change to the parent table does to the key that this link refers to, if it does anything.
    pub fn key_change(&self, change: &Change) -> Option<KeyChange<Cell>> {
        let before = change.op.before()?;
        let places =
            self.key.parent_columns.iter().map(|name| place(&change.table, name)).collect::<Option<Vec<_>>>()?;
        let old: Vec<_> = places.iter().map(|at| before[*at].clone()).collect();
        let new = change.op.after().map(|after| {
            let value = |at: &usize| if after[*at].is_absent() { &before[*at] } else { &after[*at] }.clone();
            places.iter().map(value).collect::<Vec<_>>()
        });
        let has_children = old.iter().all(|cell| matches!(cell, Cell::Value(_)));
        (has_children && new.as_ref() != Some(&old)).then_some(KeyChange { old, new })
    }
}

impl Cascades {
    /// Binds the routes of the child tables.
    pub fn new(
        routes: &mut [&mut Route],
        checkpoints: &Checkpoints,
        records: &Records,
        advisor: &dyn Advisor,
        surroundings: &Surroundings,
    ) -> Result<Self> {
        let mut cascades = Self::default();
        for (at, route) in routes.iter_mut().enumerate() {
            if route.needs_load || !has_unlogged_cascades(&route.record.def) {
                continue;
            }
            route.bind(&route.record.def.clone(), advisor, surroundings)?;
            let binding = route.binding()?;
            let applied = checkpoints.of(&route.key)?.applied_up_to();
            for key in binding.source.unlogged_cascades().filter(|_| binding.map.rule.mirrors()) {
                for parent in records.values().filter(|record| is_parent(record, key)) {
                    cascades.of_parent.entry(parent.def.id).or_default().push(cascades.links.len());
                }
                cascades.links.push(Link {
                    route: at,
                    binding: binding.clone(),
                    key: key.clone(),
                    applied,
                    onward: vec![],
                });
            }
        }
        for at in 0..cascades.links.len() {
            let binding = cascades.links[at].binding.clone();
            let below = cascades.from(binding.input.id).iter().filter(|_| binding.map.rule.filters.is_empty());
            let onward =
                below.filter_map(|next| Some((*next, referred(&binding, &cascades.links[*next].key)?))).collect();
            cascades.links[at].onward = onward;
        }
        Ok(cascades)
    }

    /// The numbers of the links that refer to a source table.
    pub fn from(&self, parent: TableId) -> &[usize] {
        self.of_parent.get(&parent).map_or(&[], Vec::as_slice)
    }

    /// The links that an action on `first` may come to, and those themselves.
    pub fn reach(&self, first: &[usize]) -> Vec<&Link> {
        let mut found = first.to_vec();
        let mut next = 0;
        while let Some(at) = found.get(next) {
            let onward = self.links[*at].onward.iter().map(|(link, _)| *link);
            let more: Vec<_> = onward.filter(|link| !found.contains(link)).collect();
            found.extend(more);
            next += 1;
        }
        found.into_iter().map(|at| &self.links[at]).collect()
    }
}
