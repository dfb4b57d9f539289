//! Follows DDL from its text, since the catalog may already be further on.

mod alter;
#[cfg(test)]
mod tests;
pub mod tree;

use super::row::RedoRow;
use super::tables::{Table, Tables, obstacles, selects};
use crate::source::Entry;
use alter::{Altering, Effect, column_ids};
use strait_bus::ReloadMarker;
use strait_databases::oracle::shape::{Key, Shape};
use strait_databases::oracle::{Charset, Described};
use strait_runtime::Result;
use strait_schemas::{Event, TableName, Truncation};
use tree::Cursor;

const ONLY_THE_CATALOG: &str = "only the catalog could say what a DDL statement did";

/// CREATE TABLE's list and what follows it.
pub fn created(mut body: Cursor<'_, '_>) -> Option<Shape> {
    let mut altering = Altering { shape: Shape::default(), effect: Effect::default() };
    if body.has_undecodable() {
        return None;
    }
    altering.add(body.list()?)?;
    // These store a row's columns in another order, or with hidden ones.
    altering.shape.is_irregular |= body.has("ORGANIZATION INDEX") || body.has("CLUSTER") || body.has("ARCHIVAL");
    altering.shape.is_irregular |= altering.shape.columns.iter().any(|column| column.ty.native == "XMLTYPE");
    altering.shape.is_partitioned_by_reference = body.has("PARTITION BY REFERENCE");
    // AS SELECT writes rows that may not be logged.
    let is_query = body.has("SELECT")
        || body.has("WITH")
        || body.0.windows(2).any(|pair| pair[0].word() == "AS" && pair[1].text.to_ascii_uppercase().contains("SELECT"));
    Some(altering.shape).filter(|shape| !is_query && !shape.columns.is_empty())
}

pub fn altered(shape: &Shape, clauses: Cursor<'_, '_>) -> Option<Altering> {
    let mut altering = Altering { shape: shape.clone(), effect: Effect::default() };
    if clauses.has_undecodable() {
        return None;
    }
    altering.alter(clauses).map(|()| altering)
}

/// One statement being applied.
struct Step<'a> {
    row: &'a RedoRow,
    tables: &'a mut Tables,
    entries: &'a mut Vec<Entry>,
}

/// Most DDL is of other objects, and comes to nothing.
pub(super) async fn apply(row: &RedoRow, tables: &mut Tables, entries: &mut Vec<Entry>) -> Result<()> {
    let mut step = Step { row, tables, entries };
    let nodes = tree::parse(&row.sql, row.is_garbled);
    let understood = match &nodes {
        Some(nodes) => step.statement(Cursor(nodes)).await?,
        None => false,
    };
    match step.table(&row.name()).filter(|_| !understood) {
        Some(table) => step.tables.reload(table.def.id, ONLY_THE_CATALOG, step.entries).await,
        None => Ok(()),
    }
}

impl Step<'_> {
    fn name(&self, cursor: &mut Cursor<'_, '_>) -> Option<TableName> {
        let _ = cursor.eat("IF EXISTS") || cursor.eat("IF NOT EXISTS");
        let (schema, table) = cursor.qualified()?;
        Some(TableName {
            container: self.row.container.clone(),
            schema: schema.unwrap_or_else(|| self.row.owner.clone()),
            table,
        })
    }

    fn mark(&self) -> (i64, super::row::Address) {
        (self.tables.numbering.csn(), self.row.address)
    }

    /// By its object where the log gives that, since a table that is ahead of the log may have another name by now.
    fn known(&self, name: &TableName) -> Option<&Table> {
        self.tables
            .table_of(self.row.object_id())
            .and_then(|id| self.tables.get(id))
            .or_else(|| self.tables.named(name))
    }

    /// The table, unless it already shows this statement.
    fn table(&self, name: &TableName) -> Option<Table> {
        self.tables.active(self.known(name)?.def.id).filter(|table| table.note.last_ddl != self.mark()).cloned()
    }

    async fn publish(&mut self, mut table: Table, rewrite: Option<String>, fills: Vec<(u32, String)>) -> Result<()> {
        let csn = self.tables.numbering.csn();
        let is_obstructed = !table.note.shape.obstacles(&table.def.name).is_empty();
        if table.left.is_none() && (is_obstructed || csn <= table.note.described_at) {
            return self.tables.reload(table.def.id, ONLY_THE_CATALOG, self.entries).await;
        }
        table.note.last_ddl = self.mark();
        self.tables.publish(table, rewrite.map(|reason| ReloadMarker { csn, reason }), fills, self.entries)
    }

    async fn reload_in_container(&mut self, is_reached: fn(&Shape) -> bool, reason: &str) -> Result<()> {
        let is_near = |table: &&Table| table.def.name.container == self.row.container && is_reached(&table.note.shape);
        for id in self.tables.captured().filter(is_near).map(|table| table.def.id).collect::<Vec<_>>() {
            self.tables.reload(id, reason, self.entries).await?;
        }
        Ok(())
    }

    /// Returns false if it may have changed a table in a way that was not understood.
    async fn statement(&mut self, mut cursor: Cursor<'_, '_>) -> Result<bool> {
        if cursor.eat("FLASHBACK TABLE") {
            let old = self.name(&mut cursor);
            cursor.until("RENAME");
            let new = cursor.eat("RENAME TO").then(|| self.name(&mut cursor)).flatten();
            self.tables.awaited.extend(old.into_iter().chain(new).filter(|name| selects(&self.tables.config, name)));
            return Ok(false);
        }
        // These do not say which other tables they reach.
        let removes_partition = ["DROP PARTITION", "DROP PARTITIONS", "DROP SUBPARTITION", "EXCHANGE PARTITION"];
        if cursor.has("TRUNCATE") && cursor.has("CASCADE") {
            self.reload_in_container(|_| true, "a truncate may have cascaded to it").await?;
        } else if removes_partition.iter().any(|words| cursor.has(words)) {
            let reason = "the table that it is partitioned by may have lost a partition";
            self.reload_in_container(|shape| shape.is_partitioned_by_reference, reason).await?;
        }
        let is_unique = cursor.eat("CREATE UNIQUE INDEX");
        let verbs =
            ["CREATE TABLE", "ALTER TABLE", "DROP TABLE", "TRUNCATE TABLE", "RENAME", "CREATE INDEX", "DROP INDEX"];
        let Some(verb) =
            is_unique.then_some("CREATE INDEX").or_else(|| verbs.into_iter().find(|verb| cursor.eat(verb)))
        else {
            return Ok(!cursor.is_at_any("TRUNCATE") && !cursor.eat("DROP MATERIALIZED"));
        };
        let Some(name) = self.name(&mut cursor) else { return Ok(false) };
        match (verb, self.table(&name)) {
            ("CREATE TABLE", _) => self.create(name, cursor).await?,
            ("TRUNCATE TABLE", _) => self.truncate(&name),
            ("CREATE INDEX", _) => self.create_index(name.table, is_unique, cursor).await?,
            ("DROP INDEX", _) => self.drop_index(&name).await?,
            ("DROP TABLE", Some(mut table)) if self.tables.numbering.csn() > table.note.described_at => {
                table.left = Some("it was dropped".into());
                table.note.is_dropped = true;
                self.tables.warnings.remove(&name);
                self.publish(table, None, Vec::new()).await?;
            }
            ("DROP TABLE", table) => return Ok(table.is_none()),
            (_, table) => {
                let mut ahead = cursor;
                if (verb == "RENAME" || ahead.eat("RENAME")) && ahead.eat("TO") {
                    let Some((_, new)) = ahead.qualified() else { return Ok(false) };
                    self.rename(&name, table, TableName { table: new, ..name.clone() }).await?;
                } else {
                    self.exchange(cursor).await?;
                    return if let Some(table) = table { self.alter(table, cursor).await } else { Ok(true) };
                }
            }
        }
        Ok(true)
    }

    async fn create(&mut self, name: TableName, body: Cursor<'_, '_>) -> Result<()> {
        let known = self.tables.table_of(self.row.object_id()).and_then(|id| self.tables.get(id));
        let is_ahead = |table: &Table| table.note.described_at >= self.tables.numbering.csn();
        if !selects(&self.tables.config, &name)
            || body.has("ORGANIZATION EXTERNAL")
            || known.is_some()
            || self.tables.named(&name).is_some_and(is_ahead)
        {
            return Ok(());
        }
        let id = self.row.object_id();
        let partitions = Vec::new();
        let charset = Charset::default();
        let new = created(body).map(|shape| Described { id, name: name.clone(), shape, partitions, charset });
        let is_plain = |new: &Described| {
            self.row.object != 0 && self.tables.named(&name).is_none() && obstacles(new).next().is_none()
        };
        let Some(mut new) = new.filter(is_plain) else {
            return self.tables.join(&name, ONLY_THE_CATALOG, self.entries).await;
        };
        (new.shape.logging, new.charset) = self.tables.logging_of_new(&new).await?;
        self.publish(Table::new(new, self.tables.numbering.csn(), 0), None, Vec::new()).await
    }

    fn truncate(&mut self, name: &TableName) {
        let csn = self.tables.numbering.csn();
        let Some(table) = self.known(name).filter(|table| table.note.since < csn).map(|table| table.def.id) else {
            return;
        };
        let truncation = Truncation::new(table, self.tables.numbering.take());
        self.entries.extend(self.tables.active(table).map(|_| Entry::Event(Event::Truncate(truncation))));
    }

    async fn rename(&mut self, old: &TableName, table: Option<Table>, new: TableName) -> Result<()> {
        let is_selected = selects(&self.tables.config, &new);
        match table {
            Some(mut table) => {
                table.left = (!is_selected).then(|| "it was renamed to what the capture does not select".into());
                table.redefine(new, table.note.shape.clone());
                self.publish(table, None, Vec::new()).await
            }
            // Views and sequences are renamed by the same words.
            None if is_selected
                && self.known(old).is_none_or(|known| known.left.is_some())
                && self.tables.named(&new).is_none() =>
            {
                let found = self.tables.dictionary.look_up(&new, self.tables.numbering.csn()).await?;
                if found.0.is_none() {
                    Ok(())
                } else {
                    self.tables.join(&new, "it had rows before it joined the stream", self.entries).await
                }
            }
            None => Ok(()),
        }
    }

    /// The table that a partition is exchanged with gets its rows.
    async fn exchange(&mut self, mut cursor: Cursor<'_, '_>) -> Result<()> {
        let is_exchange = cursor.eat("EXCHANGE");
        cursor.until("WITH");
        let other = (is_exchange && cursor.eat("WITH TABLE")).then(|| self.name(&mut cursor)).flatten();
        match other.and_then(|other| self.tables.named(&other)).map(|table| table.def.id) {
            Some(id) => self.tables.reload(id, "it was exchanged with a partition", self.entries).await,
            None => Ok(()),
        }
    }

    async fn create_index(&mut self, name: String, is_unique: bool, mut cursor: Cursor<'_, '_>) -> Result<()> {
        let on = cursor.eat("ON").then(|| self.name(&mut cursor)).flatten();
        let Some(mut table) = on.and_then(|on| self.table(&on)) else { return Ok(()) };
        if table.note.described_at >= self.tables.numbering.csn() {
            return Ok(());
        }
        let mut shape = table.note.shape.clone();
        match cursor
            .list()
            .and_then(|list| column_ids(&shape, list))
            .filter(|_| !cursor.has("INDEXTYPE") && !cursor.has("UNUSABLE"))
        {
            Some(columns) => shape.keys.push(Key { name, columns, is_unique, ..Key::default() }),
            // An expression gets a hidden column.
            None => shape.is_irregular = true,
        }
        table.redefine(table.def.name.clone(), shape);
        self.publish(table, None, Vec::new()).await
    }

    async fn drop_index(&mut self, index: &TableName) -> Result<()> {
        let is_it = |key: &Key| !key.is_constraint && key.name == index.table;
        let has_it = |table: &&Table| {
            let name = &table.def.name;
            (&name.container, &name.schema) == (&index.container, &index.schema)
                && table.note.shape.keys.iter().any(is_it)
        };
        let table = self.tables.captured().find(has_it).and_then(|table| self.tables.active(table.def.id)).cloned();
        let Some(mut table) = table.filter(|table| table.note.described_at < self.tables.numbering.csn()) else {
            return Ok(());
        };
        let mut shape = table.note.shape.clone();
        shape.keys.retain(|key| !is_it(key));
        table.redefine(table.def.name.clone(), shape);
        self.publish(table, None, Vec::new()).await
    }

    /// Drops the keys that the catalog lacks. Returns false if it has others, and the statement may have made them.
    async fn reconcile_keys(&mut self, table: &Table, Altering { shape, effect }: &mut Altering) -> Result<bool> {
        let (found, _) = self.tables.dictionary.look_up(&table.def.name, self.tables.numbering.csn()).await?;
        let Some(Described { shape: mut now, .. }) = found.filter(|found| found.id == table.def.id) else {
            return Ok(false);
        };
        now.take_ids_of(shape);
        let is_among =
            |key: &Key, keys: &[Key]| keys.iter().any(|other| other.is_unique && other.columns == key.columns);
        shape.keys.retain(|key| !key.is_unique || is_among(key, &now.keys));
        // NOT NULL is a constraint too.
        shape
            .columns
            .iter_mut()
            .for_each(|column| column.nullable |= now.column(&column.name).is_some_and(|now| now.nullable));
        Ok(!effect.may_gain_keys || now.keys.iter().all(|key| !key.is_unique || is_among(key, &shape.keys)))
    }

    async fn alter(&mut self, mut table: Table, clauses: Cursor<'_, '_>) -> Result<bool> {
        if self.tables.numbering.csn() <= table.note.described_at && !clauses.has("SUPPLEMENTAL LOG") {
            return self.tables.reload(table.def.id, ONLY_THE_CATALOG, self.entries).await.map(|()| true);
        }
        // A partition that came and went while capture lagged has left rows with no name.
        let may_hide_rows =
            clauses.is_at_any("SPLIT MERGE COALESCE") && self.tables.nameless_at > table.note.described_at;
        let mut altering =
            altered(&table.note.shape, clauses).filter(|_| !may_hide_rows && !clauses.has("PARTITION BY"));
        if let Some(known) = altering.as_mut().filter(|known| known.effect.may_lose_keys)
            && !self.reconcile_keys(&table, known).await?
        {
            altering = None;
        }
        let Some(Altering { shape, mut effect }) = altering else {
            return self.tables.reload(table.def.id, ONLY_THE_CATALOG, self.entries).await.map(|()| true);
        };
        if shape == table.note.shape && effect.rewrite.is_none() {
            return Ok(true);
        }
        // LogMiner may give older rows under the present names, and those would then have been misread.
        if effect.renames.iter().any(|(_, new)| table.note.former_names.contains(new)) {
            effect.rewrite = Some("a column took the name that another has had".into());
        }
        table.note.former_names.extend(effect.renames.into_iter().map(|(old, _)| old));
        if shape.logs_enough() {
            self.tables.warnings.remove(&table.def.name);
        }
        table.redefine(table.def.name.clone(), shape);
        self.publish(table, effect.rewrite, effect.fills).await.map(|()| true)
    }
}
