//! Brings the checkpoints in line with the routes: one for each route, marked for its load and with its affinity group.
//!
//! **Invariant:** a table's checkpoint is reset before the table is created or emptied, so a crash between the two cannot
//! pass an empty table off as a full one.

use super::affinity;
use super::history::SchemaHistory;
use super::origins::source_step;
use super::route::Route;
use super::table::RoutingTable;
use crate::model::{Checkpoint, Edit, Group, HEAD_GROUP, Manifest, Ownership, RouteKey, Swap, TableState};
use std::collections::{BTreeMap, BTreeSet};
use strait_bus::Cursor;
use strait_databases::site;
use strait_schemas::{Position, TableId};

pub struct Claim<'a> {
    history: &'a SchemaHistory<'a>,
    known: &'a RoutingTable,
    scope: &'a BTreeSet<TableId>,
    /// The new routes of the tables in the scope.
    routes: &'a [Route],
    worker: &'a str,
    stream_place: &'a str,
    /// Every table is about to be loaded, so none needs anything that the stream holds now.
    loads_everything: bool,
    /// What a new sink's tables have been filled from.
    pub files: Option<&'a Manifest>,
    /// The first offset that the commits topic still holds.
    pub first_commit: i64,
    /// The end of each topic whose table begins with a load.
    pub topic_ends: BTreeMap<String, i64>,
}

impl<'a> Claim<'a> {
    pub fn new(
        history: &'a SchemaHistory<'a>,
        known: &'a RoutingTable,
        scope: &'a BTreeSet<TableId>,
        routes: &'a [Route],
        worker: &'a str,
        stream_place: &'a str,
    ) -> Self {
        let starts_over = |route: &Route| {
            let is_begun = |row: &Checkpoint| row.load.part.is_some() && route.request.is_none();
            route.needs_load && !history.checkpoints.get(&route.key).is_some_and(is_begun)
        };
        Self {
            loads_everything: !routes.is_empty()
                && routes.iter().all(starts_over)
                && known.iter().all(|route| scope.contains(&route.key.source)),
            history,
            known,
            scope,
            routes,
            worker,
            stream_place,
            files: None,
            first_commit: 0,
            topic_ends: BTreeMap::new(),
        }
    }

    /// The topics whose ends must be known.
    pub fn topics_to_load(&self) -> impl Iterator<Item = String> {
        self.routes.iter().filter(|route| route.needs_load && !route.resumes).map(|route| route.record.topic.clone())
    }

    /// Whether it matters where the commits topic begins.
    pub fn may_skip_gap(&self) -> bool {
        !self.history.is_new() && self.routes.iter().any(|route| route.needs_load)
    }

    /// The database that the stream comes from. A stream that holds only a load is no path for changes, and has none.
    pub fn origin(&self) -> Option<String> {
        let state = self.history.state;
        state.final_csn().is_none().then(|| site::first_of(&source_step(state)).to_owned())
    }

    /// Where the stream has lost records, a load can only go on from its end. They may be its first, which retention has
    /// taken, or any later ones, as when a broker's disk is put back.
    fn cursor_past_gap(&self, row: &Checkpoint) -> Cursor {
        let state = self.history.state;
        let may_be_cut_off = row.cursor.offset < self.first_commit || self.loads_everything;
        state.end().filter(|_| may_be_cut_off && state.ddl_after(row.passed()).next().is_none()).unwrap_or(row.cursor)
    }

    fn first_checkpoint(&self, route: &Route) -> Checkpoint {
        let SchemaHistory { state, after, head, .. } = self.history;
        let place = self.history.place_of(route.key.source);
        let own_ddl = state.ddl_of(route.key.source);
        let meets_ddl = own_ddl.last().is_some_and(|ddl| ddl.position > place.position);
        let (cursor, reached) = match state.end() {
            // A load is taken after this, so it holds all that the stream does now.
            Some(end) if route.needs_load && !meets_ddl => (end, end.position),
            _ if route.needs_load || !own_ddl.is_empty() => (place.cursor, place.position),
            _ if after.is_some_and(|after| after >= state.trimmed.csn) => {
                (state.kept(route.record.since), Position::START)
            }
            _ => (route.record.since, Position::START),
        };
        Checkpoint {
            reached,
            table_offset: self.topic_ends.get(&route.record.topic).filter(|_| route.needs_load).copied().unwrap_or(0),
            owner: self.worker.into(),
            epoch: self.history.checkpoints.get(&route.key).unwrap_or(head).epoch,
            ..Checkpoint::new(state, route.key.clone(), cursor)
        }
    }

    fn checkpoint_for(&self, route: &Route, origin: Option<String>) -> Checkpoint {
        let history = self.history;
        let kept = history.checkpoints.get(&route.key).filter(|_| route.resumes);
        let mut row = kept.cloned().unwrap_or_else(|| self.first_checkpoint(route));
        row.is_mapped = true;
        row.source_name = route.record.def.name.to_string();
        row.origin = origin;
        row.complete_csn = row.complete_csn.max(history.after.unwrap_or(0));
        row.load.request = route.request.as_ref().map_or(row.load.request, |request| request.number);
        if route.needs_load {
            if route.overwrites || kept.is_some_and(|row| !row.awaits_first_load()) {
                row.loaded_csn = Some(0);
            }
            row.state = TableState::Loading;
            row.detail = None;
            row.cursor = self.cursor_past_gap(&row);
            row.load.is_asked |= route.request.is_some() || !history.config.initial_load;
            row.load.owes_indexes |= route.defers_indexes;
        } else if let Some(file) = self.files.and_then(|files| files.find(&route.key)).filter(|_| history.is_new()) {
            row.state = TableState::Loading;
            row.loaded_csn = Some(file.csn);
            row.counters.loaded_rows = file.rows;
        } else if history.is_new() {
            // A new sink's tables are a copy as of that commit, so what changed unlogged before it is in them.
            row.loaded_csn = history.after;
        }
        row
    }

    fn head(&self) -> Checkpoint {
        let head = &self.history.head;
        // A DDL that was begun and is now passed over leaves no steps behind.
        Checkpoint {
            state: TableState::Following,
            detail: None,
            ddl_step: 0,
            cursor: self.cursor_past_gap(head),
            source_name: Checkpoint::stored_place(self.stream_place).into(),
            owner: self.worker.into(),
            ..head.clone()
        }
    }

    /// Whether the scope is one table that was a group by itself, has kept its names, and refers to no other. No group
    /// can change then, so the other tables need no look.
    fn is_apart(&self) -> bool {
        let [new] = self.routes else { return false };
        let [old] = self.known.of_source(new.key.source) else { return false };
        let group = new.key.source.0;
        self.scope.len() == 1
            && old.key == new.key
            && old.record.source_def().name == new.record.source_def().name
            && new.record.def.foreign_keys.is_empty()
            && new.target_parents().next().is_none()
            && self.history.checkpoints.tables().all(|row| (row.group == group) == row.is_for(&new.key))
    }

    /// Writes only the checkpoints that differ from what they are to be.
    pub fn swap(&self) -> Swap {
        let stored = self.history.checkpoints;
        // What earlier sources put into a table went with that table.
        let gone: BTreeSet<_> =
            self.routes.iter().filter(|route| !route.has_table()).map(|route| &*route.key.target).collect();
        let is_gone = |row: &Checkpoint| gone.contains(&*row.target_table);
        let is_affected = |row: &&Checkpoint| row.is_head() || self.scope.contains(&row.source_table) || is_gone(row);
        let mut old: Vec<_> = stored.iter().filter(is_affected).cloned().collect();
        let unmapped =
            |row: &Checkpoint| (row.key(), Checkpoint { is_mapped: false, group: HEAD_GROUP, ..row.clone() });
        let mut new: BTreeMap<_, _> = old.iter().filter(|row| !is_gone(row)).map(unmapped).collect();
        new.insert(RouteKey::HEAD, self.head());

        let is_apart = self.is_apart();
        let unaffected = self.known.iter().filter(|route| !self.scope.contains(&route.key.source));
        let unaffected = unaffected.take_while(|_| !is_apart);
        let all: Vec<_> = self.routes.iter().chain(unaffected).collect();
        let origin = self.origin();
        for (at, (route, group)) in all.iter().zip(affinity::groups(&all)).enumerate() {
            if at < self.routes.len() {
                new.insert(route.key.clone(), Checkpoint { group, ..self.checkpoint_for(route, origin.clone()) });
            } else if let Some(row) = stored.get(&route.key).filter(|row| row.group != group) {
                old.push(row.clone());
                new.insert(route.key.clone(), Checkpoint { group, ..row.clone() });
            }
        }
        Swap::between(&old, new.into_values().collect()).changes_only()
    }

    /// What other workers have of the groups that a swap changes or adds to. The leader must take that first.
    pub fn contested(&self, swap: &Swap) -> Vec<Ownership> {
        let groups = swap.edits.iter().flat_map(|edit| match edit {
            Edit::Insert(row) | Edit::Delete(row) => [row.group; 2],
            Edit::Update { old, new } => [old.group, new.group],
        });
        let groups: BTreeSet<Group> = groups.collect();
        let rows =
            self.history.checkpoints.iter().filter(|row| row.owner != self.worker && groups.contains(&row.group));
        Vec::from_iter(rows.map(Ownership::from).collect::<BTreeSet<_>>())
    }
}
