//! The captured tables as they are at the place that the log has been read to.
//!
//! **Invariant:** each table's note in the stream's state holds its definition as of the last DDL that is published,
//! and that DDL's CSN, so reading it again after a crash changes nothing. Where the log cannot give a definition, the
//! table is adopted: it takes the catalog's present one, gets a reload marker up to the log's present end, and ignores the log
//! until there.

use crate::numbering::Numbering;
use crate::source::{Entry, RECOVERED, Redefinition, TableChange, unreadable_note};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use strait_bus::{ReloadMarker, State, Uncovered};
use strait_databases::Database;
use strait_databases::mysql::sql::{Clause, Effect, Reference, Session, Shape, Statement, same};
use strait_databases::mysql::{Found, MySql, Restart, SYSTEM_SCHEMAS};
use strait_params::CaptureConfig;
use strait_runtime::{Code, Error, Result};
use strait_schemas::{Csn, DdlKind, Event, TableDef, TableId, TableName, Truncation};

/// Stored with the table's record.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Note {
    shape: Shape,
    /// The definition is that after all DDL up to here.
    as_of: Csn,
    /// Its rows up to here were written under other definitions, and a load stands in for them.
    adopted_at: Csn,
    is_dropped: bool,
    /// Only so that a failover changes the record, which makes sinks look at their loads again.
    failovers: usize,
    /// By the id of a key column that is text, the CSN since which it has held only printable ASCII.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    plain_since: BTreeMap<u32, Csn>,
}

#[derive(Clone)]
pub struct Table {
    pub def: Arc<TableDef>,
    note: Note,
    reload_marker: Csn,
}

pub struct Catalog {
    pub config: CaptureConfig,
    pub tables: BTreeMap<TableName, Table>,
    /// Those that the rules no longer select, and which get their ids back if they do again.
    deselected: BTreeMap<TableName, Table>,
    /// The selected tables that existed at the start, and where the log ended. Those that the log has not created by
    /// then are new to the rules.
    pub unknown: Option<(Csn, Vec<TableName>)>,
    /// The log is read from a later place than the tables' definitions and changes have come to.
    pub has_gap: bool,
    last_id: i64,
    pub logs_whole_rows: bool,
    pub uncovered: BTreeMap<TableName, Uncovered>,
    /// The tables that are yet to be compared with the server's catalog.
    pub unchecked: BTreeSet<TableName>,
}

/// What a change to the catalog needs, and where it goes.
pub struct Context<'a> {
    pub mysql: &'a mut MySql,
    pub restart: &'a Restart,
    /// None outside a transaction, where a change takes no position and is no DDL.
    pub numbering: Option<&'a mut Numbering>,
    pub entries: &'a mut Vec<Entry>,
}

impl Context<'_> {
    pub async fn log_end(&mut self) -> Result<Csn> {
        self.restart.csn_at(&self.mysql.log_end().await?)
    }

    fn csn(&self) -> Csn {
        self.numbering.as_ref().map_or(0, |numbering| numbering.csn())
    }

    fn publish(
        &mut self,
        table: &mut Table,
        left: Option<&str>,
        reload_marker: Option<ReloadMarker>,
        fills: Vec<(u32, String)>,
    ) -> Result<()> {
        table.note.as_of = table.note.as_of.max(self.csn());
        let change = table.change(left, reload_marker)?;
        self.entries.push(
            match self
                .numbering
                .as_mut()
                .filter(|numbering| !numbering.is_repeating())
                .map(|numbering| numbering.take())
            {
                Some(position) => Redefinition::entry(position, change, table.note.is_dropped, fills),
                None => Entry::Tables(vec![change]),
            },
        );
        Ok(())
    }
}

impl Table {
    fn change(&self, left: Option<&str>, reload_marker: Option<ReloadMarker>) -> Result<TableChange> {
        let source_note = serde_json::to_string(&self.note).map_err(Error::internal)?;
        Ok(TableChange { def: self.def.clone(), left: left.map(Into::into), reload_marker, source_note, shaping: None })
    }

    fn redefine(&mut self, name: TableName, shape: Shape) {
        let def = shape.def(self.def.id, self.def.version, name, self.def.logs_whole_rows);
        let version = def.version + u32::from(def != *self.def);
        self.def = Arc::new(TableDef { version, ..def });
        self.note.shape = shape;
    }

    pub fn has_rows_at(&self, csn: Csn) -> bool {
        csn > self.note.adopted_at
    }

    pub fn as_of(&self) -> Csn {
        self.note.as_of
    }

    pub fn is_versioned(&self) -> bool {
        self.note.shape.is_versioned
    }

    pub fn plain_since(&self, column: u32) -> Option<Csn> {
        self.note.plain_since.get(&column).copied()
    }

    /// Whether the server's `catalog` agrees with it. If so, it takes the names that the server has chosen.
    pub fn confirm(&mut self, catalog: Shape) -> bool {
        let agrees = self.note.shape.agrees_with(&catalog);
        if agrees {
            self.note.shape.take_names_of(catalog);
        }
        agrees
    }
}

pub fn selects(config: &CaptureConfig, name: &TableName) -> bool {
    !SYSTEM_SCHEMAS.contains(&&*name.schema) && strait_mapping::selects(config, name)
}

impl Catalog {
    pub fn new(config: CaptureConfig, state: &State, logs_whole_rows: bool) -> Result<Self> {
        let mut tables = BTreeMap::new();
        let mut deselected = BTreeMap::new();
        for record in state.tables.values() {
            let note: Note =
                serde_json::from_str(&record.source_note).map_err(|error| unreadable_note(record, &error))?;
            let table = Table {
                def: record.source_def().clone(),
                reload_marker: record.reload_marker.as_ref().map_or(0, |reload_marker| reload_marker.csn),
                note,
            };
            if !table.note.is_dropped {
                if record.left.is_none() { &mut tables } else { &mut deselected }.insert(table.def.name.clone(), table);
            }
        }
        let last_id = state.last_table_id();
        let unchecked = tables.keys().cloned().collect();
        Ok(Self {
            config,
            tables,
            deselected,
            unknown: None,
            has_gap: false,
            last_id,
            logs_whole_rows,
            uncovered: BTreeMap::new(),
            unchecked,
        })
    }

    /// The selected tables that the server has now.
    pub async fn live_names(&self, mysql: &mut MySql) -> Result<Vec<TableName>> {
        let names: Vec<_> = mysql.table_names().await?.iter().map(|name| mysql.folded(name)).collect();
        Ok(names.into_iter().filter(|name| selects(&self.config, name)).collect())
    }

    /// Has every table's record written, after the rules or the server may have changed.
    pub async fn resume(&mut self, context: &mut Context<'_>) -> Result<()> {
        let mut changes = Vec::new();
        for (name, mut table) in std::mem::take(&mut self.tables) {
            table.note.failovers = context.restart.failovers.len();
            table.def = Arc::new(TableDef { logs_whole_rows: self.logs_whole_rows, ..(*table.def).clone() });
            let is_selected = selects(&self.config, &name);
            changes.push(table.change((!is_selected).then_some("the capture no longer selects it"), None)?);
            if is_selected { &mut self.tables } else { &mut self.deselected }.insert(name, table);
        }
        context.entries.push(Entry::Tables(changes));
        let abandoned = self.tables.iter().filter(|(_, table)| context.restart.has_abandoned(table.note.adopted_at));
        for name in abandoned.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.adopt(&name, "the source failed over", context).await?;
        }
        Ok(())
    }

    /// After a gap in the log, takes every table as it is now. Those that are gone come first, which frees their names.
    pub async fn adopt_all(&mut self, context: &mut Context<'_>) -> Result<()> {
        let live = BTreeSet::from_iter(self.live_names(context.mysql).await?);
        let gone: Vec<_> = self.tables.keys().filter(|name| !live.contains(name)).cloned().collect();
        for name in gone.iter().chain(&live) {
            self.adopt(name, RECOVERED, context).await?;
        }
        Ok(())
    }

    fn fresh(&mut self, name: &TableName, shape: Shape) -> Table {
        self.last_id += 1;
        let def = shape.def(TableId(self.last_id), 1, name.clone(), self.logs_whole_rows).into();
        Table { def, note: Note { shape, ..Note::default() }, reload_marker: 0 }
    }

    /// A table that the stream begins with.
    pub fn begin_with(&mut self, name: TableName, shape: Shape) {
        let table = self.tables.remove(&name).unwrap_or_else(|| self.fresh(&name, shape.clone()));
        self.tables.entry(name.clone()).or_insert(table).redefine(name, shape);
    }

    /// None if it is no table that can be captured.
    pub async fn look_up(&mut self, name: &TableName, mysql: &mut MySql) -> Result<Option<Shape>> {
        self.uncovered.remove(name);
        let (reason, remedy) = match mysql.find_table(name).await {
            Ok(Found::Table(shape)) => return Ok(Some(shape)),
            Ok(Found::Nothing) => return Ok(None),
            Ok(Found::Unusable(reason, remedy)) => (reason, remedy.into()),
            Err(error) if error.code == Code::Denied => {
                ("this login may not read it", mysql.grant_sql("SELECT", Some(&name.schema)).await?)
            }
            Err(error) => return Err(error),
        };
        self.uncovered.insert(name.clone(), Uncovered { table: name.clone(), reason: reason.into(), remedy });
        Ok(None)
    }

    pub async fn adopt(&mut self, name: &TableName, reason: &str, context: &mut Context<'_>) -> Result<()> {
        let mut found = self.look_up(name, context.mysql).await?;
        let csn = loop {
            let end = context.log_end().await?;
            if std::mem::replace(&mut found, self.look_up(name, context.mysql).await?) == found {
                break end;
            }
        };
        let was_captured = self.tables.contains_key(name);
        let known = self.tables.remove(name).or_else(|| self.deselected.remove(name));
        let mut table = match (found, known) {
            (None, None) => return Ok(()),
            (None, Some(mut table)) => {
                table.note.is_dropped = !self.uncovered.contains_key(name);
                let left = "it was dropped, or can no longer be captured";
                if !was_captured && !table.note.is_dropped {
                    self.deselected.insert(name.clone(), table);
                    return Ok(());
                }
                context.publish(&mut table, Some(left), None, vec![])?;
                self.deselected.extend((!table.note.is_dropped).then(|| (name.clone(), table)));
                return Ok(());
            }
            (Some(shape), None) => self.fresh(name, shape),
            (Some(mut shape), Some(mut table)) => {
                shape.take_ids_of(&table.note.shape);
                table.redefine(name.clone(), shape);
                table
            }
        };
        table.note.as_of = csn;
        table.note.adopted_at = csn;
        table.reload_marker = csn;
        table.note.plain_since.clear();
        context.publish(&mut table, None, Some(ReloadMarker { csn, reason: reason.into() }), vec![])?;
        self.tables.insert(name.clone(), table);
        // The rows that are passed over may have cascaded.
        let mut unvisited = vec![name.clone()];
        while let Some(parent) = unvisited.pop() {
            let is_child = |table: &&Table| {
                table.reload_marker < csn && table.def.foreign_keys.iter().any(|key| key.parent == parent && key.acts())
            };
            let children: Vec<_> = self.tables.values().filter(is_child).map(|table| table.def.name.clone()).collect();
            children.iter().try_for_each(|child| self.put_reload_marker(child, csn, reason, context.entries))?;
            unvisited.extend(children);
        }
        Ok(())
    }

    fn put_reload_marker(&mut self, name: &TableName, csn: Csn, reason: &str, entries: &mut Vec<Entry>) -> Result<()> {
        let Some(table) = self.tables.get_mut(name) else { return Ok(()) };
        table.reload_marker = csn;
        entries.push(Entry::Tables(vec![table.change(None, Some(ReloadMarker { csn, reason: reason.into() }))?]));
        Ok(())
    }

    pub fn set_plain_since(&mut self, name: &TableName, column: u32, csn: Csn, entries: &mut Vec<Entry>) -> Result<()> {
        if let Some(table) = self.tables.get_mut(name).filter(|table| table.plain_since(column) != Some(csn)) {
            table.note.plain_since.insert(column, csn);
            entries.push(Entry::Tables(vec![table.change(None, None)?]));
        }
        Ok(())
    }

    /// The reload marker reaches to the log's present end, so that one load serves a backlog of such changes.
    pub async fn mark_reload(&mut self, name: &TableName, reason: &str, context: &mut Context<'_>) -> Result<()> {
        if self.tables.get(name).is_some_and(|table| table.reload_marker < context.csn()) {
            self.put_reload_marker(name, context.log_end().await?, reason, context.entries)?;
        }
        Ok(())
    }

    pub async fn apply(
        &mut self,
        statement: Statement,
        session: &Session<'_>,
        context: &mut Context<'_>,
    ) -> Result<()> {
        let csn = context.csn();
        let past: Vec<_> =
            self.tables.iter().filter(|(_, table)| table.note.as_of >= csn).map(|(name, _)| name.clone()).collect();
        let mut step = Step { catalog: self, context, session, past };
        match statement {
            Statement::Create { name, if_missing, body } if selects(&step.catalog.config, &name) => {
                if step.past.contains(&name) || (if_missing && step.catalog.tables.contains_key(&name)) {
                    return Ok(());
                }
                step.drop_table(&name)?;
                let shape = match (body.like(session), step.context.mysql.database_collation(&name.schema).await?) {
                    (Some(model), _) => step
                        .catalog
                        .tables
                        .get(&model)
                        .filter(|_| !step.past.contains(&model))
                        .map(|model| Shape { references: vec![], ..model.note.shape.clone() }),
                    // With the database gone, the rows' own metadata will tell if this is wrong.
                    (None, collation) => {
                        body.shape(&name.schema, collation.as_deref().unwrap_or("utf8mb4_bin"), session)
                    }
                };
                // The statement is logged even if the table was there.
                let may_be_old = step.catalog.unknown.iter().any(|(_, names)| names.contains(&name));
                let is_as_written = step.keeps_references(&name, shape.as_ref()).await?;
                match shape.filter(|_| is_as_written && !(if_missing && may_be_old)) {
                    Some(shape) => step.put(|catalog| catalog.fresh(&name, shape), None, vec![]),
                    None => step.adopt(&name, "only the catalog could say how it was created").await,
                }
            }
            Statement::Alter(name, clauses) => step.alter(name, &clauses).await,
            Statement::Rename(pairs) => {
                for (from, to) in pairs {
                    step.rename(&from, &to).await?;
                }
                Ok(())
            }
            Statement::Drop(names) => names.iter().try_for_each(|name| step.drop_table(name)),
            Statement::DropDatabase(schema) => {
                let names: Vec<_> = step.catalog.tables.keys().filter(|name| name.schema == schema).cloned().collect();
                names.iter().try_for_each(|name| step.drop_table(name))
            }
            Statement::Truncate(name) => {
                let table =
                    step.catalog.tables.get(&name).filter(|table| table.has_rows_at(csn)).map(|table| table.def.id);
                let position = step.context.numbering.as_mut().map(|numbering| numbering.take());
                let event = |(table, position)| Entry::Event(Event::Truncate(Truncation::new(table, position)));
                step.context.entries.extend(table.zip(position).map(event));
                Ok(())
            }
            _ => Ok(()),
        }
    }
}

/// One statement being applied.
struct Step<'a, 'b> {
    catalog: &'a mut Catalog,
    context: &'a mut Context<'b>,
    session: &'a Session<'a>,
    /// The names whose definitions are already those after it.
    past: Vec<TableName>,
}

impl Step<'_, '_> {
    fn remove(&mut self, name: &TableName) -> Option<Table> {
        self.catalog.uncovered.remove(name);
        if self.past.contains(name) { None } else { self.catalog.tables.remove(name) }
    }

    fn put(
        &mut self,
        make: impl FnOnce(&mut Catalog) -> Table,
        reload_marker: Option<String>,
        fills: Vec<(u32, String)>,
    ) -> Result<()> {
        let mut table = make(self.catalog);
        let csn = self.context.csn();
        if reload_marker.is_some() {
            table.note.plain_since.clear();
        }
        self.context.publish(&mut table, None, reload_marker.map(|reason| ReloadMarker { csn, reason }), fills)?;
        self.catalog.unchecked.insert(table.def.name.clone());
        self.catalog.tables.insert(table.def.name.clone(), table);
        Ok(())
    }

    async fn adopt(&mut self, name: &TableName, reason: &str) -> Result<()> {
        if selects(&self.catalog.config, name) && !self.past.contains(name) {
            self.catalog.adopt(name, reason, self.context).await?;
            self.past.extend(self.catalog.tables.contains_key(name).then(|| name.clone()));
        }
        Ok(())
    }

    /// Engines other than InnoDB take a foreign key, and forget it.
    async fn keeps_references(&mut self, name: &TableName, shape: Option<&Shape>) -> Result<bool> {
        let mysql = &mut *self.context.mysql;
        let sql = format!(
            "SELECT 1 FROM information_schema.tables WHERE table_schema = {} AND table_name = {} AND engine <> 'InnoDB'",
            mysql.quote_text(&name.schema),
            mysql.quote_text(&name.table)
        );
        Ok(shape.is_none_or(|shape| shape.references.is_empty()) || mysql.query(sql).await?.is_empty())
    }

    fn drop_table(&mut self, name: &TableName) -> Result<()> {
        let Some(mut table) = self.remove(name) else { return Ok(()) };
        table.note.is_dropped = true;
        self.context.publish(&mut table, Some("it was dropped"), None, vec![])
    }

    /// Has other tables' foreign keys follow a change to their parent.
    fn follow(&mut self, parent: &TableName, change: impl Fn(&mut Reference)) -> Result<()> {
        let refers = |table: &&Table| table.note.shape.references.iter().any(|reference| reference.parent == *parent);
        let children: Vec<_> = self.catalog.tables.values().filter(refers).cloned().collect();
        for mut child in children {
            let mut shape = child.note.shape.clone();
            shape.references.iter_mut().filter(|reference| reference.parent == *parent).for_each(&change);
            if shape != child.note.shape && !self.past.contains(&child.def.name) {
                child.redefine(child.def.name.clone(), shape);
                self.put(|_| child, None, vec![])?;
            }
        }
        Ok(())
    }

    async fn rename(&mut self, from: &TableName, to: &TableName) -> Result<()> {
        self.move_table(from, to).await?;
        self.follow(from, |reference| reference.parent = to.clone())
    }

    async fn move_table(&mut self, from: &TableName, to: &TableName) -> Result<()> {
        if self.past.contains(to) {
            return self.drop_table(from);
        }
        let Some(mut table) = self.remove(from) else {
            return self.adopt(to, "it had rows before it joined the stream").await;
        };
        table.redefine(to.clone(), table.note.shape.clone());
        if selects(&self.catalog.config, to) {
            self.put(|_| table, None, vec![])
        } else {
            self.context.publish(&mut table, Some("it was renamed to what the capture does not select"), None, vec![])
        }
    }

    /// Where it depends on which keys the server made for foreign keys, the catalog decides between the two outcomes.
    async fn altered(
        &mut self,
        name: &TableName,
        shape: &Shape,
        clauses: &[Clause],
    ) -> Result<Option<(Shape, Effect)>> {
        let outcomes =
            [shape, &shape.with_implicit_keys()].map(|shape| shape.alter(clauses, &name.schema, self.session));
        if let [Some((one, _)), Some((other, _))] = &outcomes
            && one.has_keys_of(other)
        {
            return Ok(outcomes.into_iter().next().flatten());
        }
        let Some(now) = self.catalog.look_up(name, self.context.mysql).await? else { return Ok(None) };
        Ok(outcomes.into_iter().flatten().find(|(shape, _)| shape.has_keys_of(&now)))
    }

    async fn alter(&mut self, mut name: TableName, clauses: &[Clause]) -> Result<()> {
        for clause in clauses {
            match clause {
                Clause::RenameTable(to) if *to != name => {
                    self.rename(&std::mem::replace(&mut name, to.clone()), to).await?
                }
                Clause::Unknown(Some(other)) => self.adopt(other, "it was exchanged with a partition").await?,
                _ => {}
            }
        }
        let Some(mut table) = self.catalog.tables.get(&name).filter(|_| !self.past.contains(&name)).cloned() else {
            return self.adopt(&name, "it had rows before it joined the stream").await;
        };
        let altered = self.altered(&name, &table.note.shape, clauses).await?;
        self.catalog.unchecked.insert(name.clone());
        let is_as_written = self.keeps_references(&name, altered.as_ref().map(|(shape, _)| shape)).await?;
        let Some((shape, effect)) = altered.filter(|_| is_as_written) else {
            return self.adopt(&name, "only the catalog could say what an ALTER did").await;
        };
        if shape == table.note.shape && effect.rewrite.is_none() {
            return Ok(());
        }
        let old = table.def.clone();
        table.redefine(name, shape);
        let new = table.def.clone();
        let converted =
            new.converted_column(&old).map(|column| format!("column {} became {}", column.name, column.ty.native));
        // With no DDL in the stream, a sink that lags would repeat earlier cascades by the new keys.
        let actions = |def: &TableDef| {
            def.foreign_keys.iter().map(|key| (key.parent.clone(), key.on_update, key.on_delete)).collect::<Vec<_>>()
        };
        let is_published =
            self.catalog.config.ddl.as_ref().is_some_and(|rules| rules.selects(DdlKind::AlterTable, &old.name));
        let has_other_actions =
            !is_published && old.foreign_keys.iter().any(|key| key.acts()) && actions(&old) != actions(&new);
        let reload_marker =
            effect.rewrite.or(converted).or(has_other_actions.then(|| "its foreign keys have changed".into()));
        self.put(|_| table, reload_marker, effect.fills)?;
        self.follow(&old.name, |reference| {
            for name in &mut reference.parent_columns {
                let column = old.columns.iter().find(|column| same(&column.name, name));
                *name = column.and_then(|column| new.counterpart(column)).map_or(name.clone(), |now| now.name.clone());
            }
        })
    }
}
