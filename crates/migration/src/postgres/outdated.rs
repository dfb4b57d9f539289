//! The copies that an earlier run has made of objects that the source has since changed or dropped. No I/O.

use super::dump::BODY_KINDS;
use crate::comparison::Comparison;
use crate::inventory::{Object, closure, dependents};
use crate::plan::{Stage, Step};
use crate::spellings::Likeness;
use std::collections::BTreeSet;

/// Their places in the target's inventory, with all that depends on them. One stays if that would take a table or an object
/// of the user's along.
pub fn places(comparison: &Comparison<'_>) -> BTreeSet<usize> {
    let objects = &comparison.target.objects;
    let is_droppable = |object: &Object| {
        comparison.copies.has(object) && !BODY_KINDS.contains(&&*object.kind) && object.kind != "EXTENSION"
    };
    let is_outdated = |object: &Object| match comparison.source.find(object) {
        // A table's own step replaces its parts.
        Some(own) => object.table.is_none() && comparison.likeness(own) == Likeness::Different,
        None => true,
    };
    let dependents = dependents(objects);
    let is_detail = |place: &usize| objects[*place].drop_sql.is_empty() && objects[*place].table.is_none();
    (0..objects.len())
        .filter(|place| !is_detail(place) && is_droppable(&objects[*place]) && is_outdated(&objects[*place]))
        .map(|place| closure([place], |place| dependents[place].clone()))
        .filter(|all| all.iter().all(|place| is_detail(place) || is_droppable(&objects[*place])))
        .flatten()
        .collect()
}

/// Each is dropped before those that it needs.
pub fn removals(objects: &[Object], places: &BTreeSet<usize>) -> Vec<Step> {
    let removal = |object: &Object| Step::running(object.label(), Stage::Removal, object.drop_sql.clone());
    places
        .iter()
        .rev()
        .map(|place| &objects[*place])
        .filter(|object| !object.drop_sql.is_empty())
        .map(removal)
        .collect()
}
