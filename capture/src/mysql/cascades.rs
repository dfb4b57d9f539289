//! What a change to a row does to other tables through foreign keys, which the binlog leaves out.
//!
//! Where the stream carries both ends of a key, the change is marked and each sink repeats the action. Where it does
//! not, the tables that the action may reach get a reload marker.

use super::catalog::Catalog;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use strait_databases::mysql::sql::same;
use strait_databases::mysql::{Found, MySql};
use strait_mapping::{Mapper, Surroundings, table_rules};
use strait_params::CaptureConfig;
use strait_runtime::{Code, Error, Result, leave_out};
use strait_schemas::{Column, ForeignKey, ReferentialAction, TableDef, TableId, TableName};

/// One foreign key that leads to a table.
#[derive(Clone, Debug)]
pub struct Cascade {
    pub key: ForeignKey,
    /// The captured tables that it may reach.
    pub reached: BTreeSet<TableName>,
    /// Those of them that no sink could follow it to.
    pub unfollowed: BTreeSet<TableName>,
    /// Those that it may come back to through another table. Tables are loaded one by one, each as of its own moment, so
    /// in a circle one is always ahead of its child, and has lost the rows by which a sink would find the way.
    pub circular: BTreeSet<TableName>,
    /// The key columns on its way that are text, each by its table and its id.
    pub loose_columns: BTreeSet<(TableName, u32)>,
    /// The parent is system-versioned.
    pub is_from_versions: bool,
}

/// By the parent's name.
pub type Cascades = BTreeMap<TableName, Vec<Cascade>>;

/// Whether the stream has all that a sink needs to repeat this key's actions.
fn is_carried(config: &CaptureConfig, parent: &Arc<TableDef>, child: &Arc<TableDef>, key: &ForeignKey) -> bool {
    let surroundings = Surroundings::new(&config.name, false, &config.variables);
    let published = |def: &Arc<TableDef>| {
        let rule = *table_rules(config, &def.name).first()?;
        Some((rule, Mapper::new(rule, def, None, &surroundings).ok()?.output().clone()))
    };
    let Some(((rule, parent), (_, child))) = published(parent).zip(published(child)) else { return false };
    let is_kept =
        |name: &String| parent.columns.iter().any(|column| column.id != 0 && column.name.eq_ignore_ascii_case(name));
    let is_same = |other: &ForeignKey| (&other.parent, &other.parent_columns) == (&key.parent, &key.parent_columns);
    // A target holds a generated column as a plain one, which only the log keeps up to date.
    let sets_columns = key.on_update.acts() || key.on_delete == ReferentialAction::SetNull;
    // InnoDB matches an ENUM or a SET by its number, and a sink by its labels.
    let has_same_labels = |other: &ForeignKey| {
        other.columns.iter().zip(&other.parent_columns).all(|(at, name)| {
            let referred = parent.columns.iter().find(|column| column.name.eq_ignore_ascii_case(name));
            referred.is_some_and(|referred| referred.ty.enumeration == child.columns[*at].ty.enumeration)
        })
    };
    !(sets_columns && child.columns.iter().any(|column| column.generated.is_some()))
        && rule.mirrors()
        && rule.filters.is_empty()
        && key.parent_columns.iter().all(is_kept)
        && child.foreign_keys.iter().any(|other| is_same(other) && has_same_labels(other))
}

/// Those at both ends of a key, if both are captured.
fn loose_columns_of(catalog: &Catalog, child: &TableName, key: &ForeignKey) -> Vec<(TableName, u32)> {
    let Some((child, parent)) = catalog.tables.get(child).zip(catalog.tables.get(&key.parent)) else {
        return Vec::new();
    };
    let own = key.columns.iter().map(|at| (&child.def, &child.def.columns[*at]));
    let referred =
        parent.def.columns.iter().filter(|column| key.parent_columns.iter().any(|name| same(name, &column.name)));
    let all = own.chain(referred.map(|column| (&parent.def, column)));
    all.filter(|(_, column)| compares_loosely(column)).map(|(def, column)| (def.name.clone(), column.id)).collect()
}

pub async fn find(catalog: &Catalog, mysql: &mut MySql) -> Result<Cascades> {
    let mut defs: BTreeMap<_, _> =
        catalog.tables.iter().map(|(name, table)| (name.clone(), table.def.clone())).collect();
    let mut unvisited = Vec::from_iter(defs.values().cloned());
    let mut keys = Vec::new();
    let mut versioned = BTreeSet::new();
    while let Some(child) = unvisited.pop() {
        for key in child.foreign_keys.iter().filter(|key| key.acts()) {
            let parent = catalog.tables.get(&key.parent).filter(|_| catalog.tables.contains_key(&child.name));
            let is_carried = parent.is_some_and(|parent| is_carried(&catalog.config, &parent.def, &child, key));
            keys.push((child.name.clone(), key.clone(), is_carried));
            if defs.contains_key(&key.parent) {
                continue;
            }
            // A parent that is not captured may be a child too.
            let unknown = |why: &str, fix: &str| {
                let message = format!("{} cascades to {}, and {why}", key.parent, child.name);
                Error::new(Code::SourceSetup, message)
                    .remedy(format!("{fix}\nor for the child, {}", leave_out(&child.name)))
            };
            match mysql.find_table(&key.parent).await {
                Ok(Found::Table(shape)) => {
                    versioned.extend(shape.is_versioned.then(|| key.parent.clone()));
                    let def = Arc::new(shape.def(TableId(0), 1, key.parent.clone(), false));
                    defs.insert(key.parent.clone(), def.clone());
                    unvisited.push(def);
                }
                Ok(Found::Nothing) => {}
                Ok(Found::Unusable(reason, remedy)) => return Err(unknown(reason, remedy)),
                Err(error) if error.code == Code::Denied => {
                    let grant = mysql.grant_sql("SELECT", Some(&key.parent.schema)).await?;
                    return Err(unknown("this login may not see what cascades to that", &grant));
                }
                Err(error) => return Err(error),
            }
        }
    }
    let mut cascades = Cascades::new();
    for (child, key, is_carried) in &keys {
        let mut visited = BTreeSet::new();
        let mut unvisited = vec![(child, *is_carried)];
        while let Some(step @ (table, is_followed)) = unvisited.pop() {
            let onward = keys.iter().filter(|(_, key, _)| key.parent == *table);
            if visited.insert(step) {
                unvisited.extend(onward.map(|(child, _, is_carried)| (child, is_followed && *is_carried)));
            }
        }
        let on_the_way = keys.iter().filter(|(_, other, _)| visited.iter().any(|(table, _)| other.parent == **table));
        let loose_columns = on_the_way.clone().map(|(child, key, _)| (child, key)).chain([(child, key)]);
        let loose_columns = loose_columns.flat_map(|(child, key)| loose_columns_of(catalog, child, key)).collect();
        let is_circle = *child != key.parent && on_the_way.clone().any(|(other, ..)| *other == key.parent);
        let circular = on_the_way
            .map(|(other, ..)| other.clone())
            .filter(|other| is_circle && catalog.tables.contains_key(other))
            .collect();
        visited.retain(|(table, _)| catalog.tables.contains_key(*table));
        let reached = visited.iter().map(|(table, _)| (*table).clone()).collect();
        let unfollowed =
            visited.iter().filter(|(_, is_followed)| !is_followed).map(|(table, _)| (*table).clone()).collect();
        let is_from_versions = versioned.contains(&key.parent);
        let cascade = Cascade { key: key.clone(), reached, unfollowed, circular, loose_columns, is_from_versions };
        cascades.entry(key.parent.clone()).or_default().push(cascade);
    }
    Ok(cascades)
}

pub fn warnings(cascades: &Cascades) -> impl Iterator<Item = String> {
    let pairs = cascades
        .iter()
        .flat_map(|(parent, keys)| keys.iter().flat_map(|key| &key.unfollowed).map(move |child| (parent, child)));
    pairs.collect::<BTreeSet<_>>().into_iter().map(|(parent, child)| {
        format!(
            "{parent} cascades to {child}, and each such change loads {child} again: the stream lacks some of their rows or \
             key columns, {child} has a generated column, or their ENUMs differ. Otherwise, capture both whole"
)
    })
}

pub fn compares_loosely(column: &Column) -> bool {
    column.ty.enumeration.is_none() && column.collation.as_ref().is_some_and(|name| !name.ends_with("_bin"))
}
