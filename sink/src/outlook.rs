//! The stream's tables as they were where the sink stands, and the DDL that it comes to next. No I/O.

use crate::checkpoint::Checkpoint;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use strait_bus::{Cursor, State, TableRecord};
use strait_mapping::routes;
use strait_params::SinkConfig;
use strait_schemas::{Csn, Ddl, Position, TableDef, TableId, TableName};

pub struct Outlook<'a> {
    pub config: &'a SinkConfig,
    pub state: &'a State,
    /// The checkpoints as the target has them.
    pub stored: Vec<Checkpoint>,
    /// Without the head.
    pub rows: Vec<Checkpoint>,
    pub head: Checkpoint,
    pub is_new: bool,
    pub records: Vec<TableRecord>,
    /// Where each of those stands, which is where a checkpoint for it would begin.
    pub places: BTreeMap<TableId, (Cursor, Position)>,
    /// The tables that were renamed before the head. Their earlier changes belong to another name, so a target that
    /// is new to one of them can get its rows only by a load.
    pub renamed: BTreeSet<TableId>,
    after: Option<Csn>,
}

impl<'a> Outlook<'a> {
    /// The commits up to `after` are passed over.
    pub fn new(config: &'a SinkConfig, state: &'a State, rows: &[Checkpoint], after: Option<Csn>) -> Self {
        let (heads, tables): (Vec<_>, Vec<_>) = rows.iter().cloned().partition(Checkpoint::is_head);
        let earliest =
            tables.iter().filter(|row| row.is_mapped).map(|row| row.cursor).min_by_key(|cursor| cursor.offset);
        let start =
            earliest.or(state.end().filter(|_| config.initial_load && after.is_none())).unwrap_or(state.start());
        let mut head =
            heads.into_iter().next().unwrap_or_else(|| Checkpoint::new(state, TableId(0), String::new(), start));
        head.complete_csn = head.complete_csn.max(after.unwrap_or(0));
        let (records, places) = Default::default();
        let renames = |ddl: &&Arc<Ddl>| {
            ddl.before.as_ref().zip(ddl.after.as_ref()).is_some_and(|(old, new)| old.name != new.name)
        };
        let renamed =
            state.ddl.range(..=head.passed()).map(|(_, ddl)| ddl).filter(renames).map(|ddl| ddl.table).collect();
        let mut outlook = Self {
            renamed,
            config,
            state,
            stored: rows.into(),
            rows: tables,
            head,
            is_new: rows.is_empty(),
            records,
            places,
            after,
        };
        for record in state.tables.values() {
            let place = outlook.place_of(record);
            outlook.records.extend(state.table_at(record, place.1));
            outlook.places.insert(record.def.id, place);
        }
        outlook
    }

    pub fn passed(&self, row: &Checkpoint) -> Position {
        row.passed().max(Position::end_of(self.after.unwrap_or(0)))
    }

    pub fn leads_to(&self, source: &TableName, row: &Checkpoint) -> bool {
        routes(self.config, source).iter().any(|route| route.target.to_string() == row.target_table)
    }

    fn place_of(&self, record: &TableRecord) -> (Cursor, Position) {
        let (id, head) = (record.def.id, self.head.passed());
        let is_routed = |row: &&Checkpoint| {
            let then = self.state.table_at(record, self.passed(row));
            then.is_none_or(|then| self.leads_to(&then.def.name, row))
        };
        let rows = self.rows.iter().filter(|row| row.source_table == id).filter(is_routed);
        let created = self.state.ddl.values().find(|ddl| ddl.table == id).filter(|ddl| ddl.before.is_none());
        match rows.map(|row| (row.cursor, self.passed(row))).min_by_key(|place| place.1) {
            Some(place) => place,
            None if self.config.initial_load
                || self.after.is_some()
                || self.renamed.contains(&id)
                || created.is_some_and(|ddl| ddl.position > head) =>
            {
                (self.head.cursor, head)
            }
            // With no load, it gets all that the stream has of it.
            None => (record.since, created.map_or(Position::START, |ddl| ddl.position).max(record.since.position)),
        }
    }

    /// The checkpoints that a DDL is still to be applied to.
    pub fn rows_before<'s>(&'s self, ddl: &'s Ddl) -> impl Iterator<Item = &'s Checkpoint> {
        let is_due = |row: &&Checkpoint| row.source_table == ddl.table && self.passed(row) < ddl.position;
        self.rows.iter().filter(is_due).filter(|row| ddl.subject().is_some_and(|def| self.leads_to(&def.name, row)))
    }

    /// Whether it gives the sink a table that it has not seen.
    pub fn is_news(&self, ddl: &Ddl) -> bool {
        let is_routed = |def: &Arc<TableDef>| !routes(self.config, &def.name).is_empty();
        self.head.passed() < ddl.position
            && ddl.after.as_ref().is_some_and(is_routed)
            && !ddl.before.as_ref().is_some_and(is_routed)
    }

    /// `is_held` tells the checkpoints of parked tables, which wait.
    pub fn next_ddl(&self, is_held: impl Fn(&Checkpoint) -> bool) -> Option<&'a Arc<Ddl>> {
        let from = self.rows.iter().chain([&self.head]).map(|row| self.passed(row)).min()?;
        self.ddl_after(from, is_held)
    }

    /// The first after `from` that is still to be applied to some table.
    pub fn ddl_after(&self, from: Position, is_held: impl Fn(&Checkpoint) -> bool) -> Option<&'a Arc<Ddl>> {
        self.state.ddl_after(from).find(|ddl| self.is_news(ddl) || self.rows_before(ddl).any(|row| !is_held(row)))
    }

    /// Whether a row has had all the transactions before a DDL's.
    pub fn has_come_to(&self, row: &Checkpoint, ddl: &Ddl) -> bool {
        self.passed(row) >= ddl.follows || row.complete_csn >= ddl.position.csn - 1
    }

    /// The DDL that the head row says was begun. It is finished before anything else.
    pub fn begun_ddl(&self) -> Option<&'a Arc<Ddl>> {
        let position = self.head.detail.as_ref()?.split(' ').next()?;
        let begun = self.state.ddl.values().find(|ddl| ddl.position.to_string() == position)?;
        (self.is_news(begun) || self.rows_before(begun).next().is_some()).then_some(begun)
    }

    /// Whether every change before it is applied.
    pub fn stands_at(&self, ddl: &Ddl, is_held: impl Fn(&Checkpoint) -> bool) -> bool {
        let others = self.rows.iter().filter(|row| row.is_mapped).chain([&self.head]);
        !self.is_new && others.chain(self.rows_before(ddl)).all(|row| is_held(row) || self.passed(row) >= ddl.follows)
    }
}
