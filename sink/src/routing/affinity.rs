//! Which tables must stay with one worker.

use super::Route;
use crate::model::Group;
use foldhash::HashMap;

/// Disjoint sets of the numbers from zero.
struct Sets(Vec<usize>);

impl Sets {
    fn root(&mut self, mut at: usize) -> usize {
        while self.0[at] != at {
            self.0[at] = self.0[self.0[at]];
            at = self.0[at];
        }
        at
    }
}

/// The affinity group of each route. Routes share one if they share a source or a target table, or if a foreign key on
/// the target or a cascade on the source joins them. A group's number is the lowest id among its source tables.
pub fn groups(routes: &[&Route]) -> Vec<Group> {
    let numbered = || routes.iter().enumerate();
    let by_name: HashMap<_, _> = numbered().map(|(at, route)| (&route.record.source_def().name, at)).collect();
    let by_id: HashMap<_, _> = numbered().map(|(at, route)| (route.key.source, at)).collect();
    let by_target: HashMap<_, _> = numbered().map(|(at, route)| (&route.target, at)).collect();
    let mut sets = Sets((0..routes.len()).collect());
    for (at, route) in numbered() {
        let cascades = route.record.def.foreign_keys.iter().filter(|key| key.acts());
        let parents = cascades.map(|key| by_name.get(&key.parent));
        let target_parents = route.target_parents().map(|parent| by_target.get(parent));
        let siblings = [by_id.get(&route.key.source), by_target.get(&route.target)];
        for other in parents.chain(target_parents).chain(siblings).flatten() {
            let mut roots = [sets.root(at), sets.root(*other)];
            roots.sort_by_key(|root| routes[*root].key.source);
            sets.0[roots[1]] = roots[0];
        }
    }
    (0..routes.len()).map(|at| routes[sets.root(at)].key.source.0).collect()
}
