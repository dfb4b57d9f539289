//! Turns a transaction's table maps, rows and statements into entries.

use super::cascades::{self, Cascade, Cascades};
use super::catalog::{Catalog, Context, selects};
use super::events::{Query, Rows};
use super::rows::{Field, Images, Layout, TableMap, of_current_rows};
use super::spelling;
use crate::numbering::Numbering;
use crate::source::Entry;
use bytes::Bytes;
use foldhash::HashMap;
use std::collections::BTreeSet;
use std::sync::Arc;
use strait_databases::mysql::sql::{Statement, charset_of, same};
use strait_databases::mysql::{MySql, Restart};
use strait_databases::{Database, ORIGIN};
use strait_runtime::{Code, Error, Result, leave_out};
use strait_schemas::{Change, Csn, Event, ReferentialAction, TableName, Transaction};

/// The server gives a table a new number each time that it opens it.
const MOST_MAPS: usize = 10_000;

struct Mapped {
    bytes: Vec<u8>,
    map: TableMap,
    /// None for a table whose rows are not captured.
    layout: Option<Layout>,
    /// It holds only for this transaction, if it is for one.
    only_for: Option<Csn>,
    /// Each with its columns in the table map, if those are known.
    cascades: Vec<(Cascade, Option<Vec<usize>>)>,
    /// For a system-versioned table, the column that says until when a row was current.
    row_end: Option<usize>,
    /// The columns that have held only plain text so far, and must be watched for anything else.
    watched: Vec<usize>,
}

pub struct Tables {
    pub mysql: MySql,
    pub catalog: Catalog,
    pub numbering: Numbering,
    maps: HashMap<u64, Arc<Mapped>>,
    /// The maps that must be laid out again when they next come.
    stale: BTreeSet<u64>,
    cascades: Option<Cascades>,
    /// The tables that the open transaction has changed.
    touched: Vec<Arc<Mapped>>,
    transaction: Transaction,
    /// Those that the catalog gave no definition for that the log agrees with.
    disagreeing: BTreeSet<TableName>,
    lacks_metadata: bool,
}

fn malformed(what: impl std::fmt::Display) -> Error {
    Error::new(Code::Unreadable, format!("the binlog holds {what}"))
        .remedy("nothing is lost; please report this, with the server's version")
}

fn reload_remedy(name: &TableName) -> String {
    format!("{} and start again. Then put it back; sinks load it anew", leave_out(name))
}

/// Whether the foreign key acts on this change. None if the log lacks what would tell, or the old key.
fn acts((cascade, columns): &(Cascade, Option<Vec<usize>>), images: &Images) -> Option<bool> {
    let ([Some(old), new], key) = (images, &cascade.key) else { return Some(false) };
    if !if new.is_some() { key.on_update } else { key.on_delete }.acts() {
        return Some(false);
    }
    let columns = columns.as_ref()?;
    let is_changed = |at: &usize| new.as_ref().is_none_or(|new| new[*at] != Field::Absent && new[*at] != old[*at]);
    let is_known = |at: &usize| old[*at] != Field::Absent;
    if columns.iter().any(is_changed) { columns.iter().all(is_known).then_some(true) } else { Some(false) }
}

impl Tables {
    pub fn new(mysql: MySql, catalog: Catalog, numbering: Numbering) -> Self {
        let (maps, stale, touched, transaction, disagreeing) = Default::default();
        Self {
            mysql,
            catalog,
            numbering,
            maps,
            stale,
            cascades: None,
            touched,
            transaction,
            disagreeing,
            lacks_metadata: false,
        }
    }

    pub fn begin(&mut self, csn: Csn) {
        self.numbering.begin(csn);
        self.touched.clear();
        if self.maps.len() > MOST_MAPS {
            self.maps.clear();
            self.stale.clear();
        }
    }

    pub fn announce(&mut self, transaction: Transaction, entries: &mut Vec<Entry>) {
        self.transaction = transaction.clone();
        entries.push(Entry::Event(Event::Begin(transaction)));
    }

    pub fn warnings(&self) -> Vec<String> {
        let metadata =
            "the log lacks its columns' names, so it is checked less; run: SET GLOBAL binlog_row_metadata = FULL;";
        self.cascades.iter().flat_map(cascades::warnings).chain(self.lacks_metadata.then(|| metadata.into())).collect()
    }

    /// Works out what cascades where, unless that is known.
    pub async fn find_cascades(&mut self, restart: &Restart, entries: &mut Vec<Entry>) -> Result<()> {
        if self.cascades.is_none() {
            let cascades = cascades::find(&self.catalog, &mut self.mysql).await?;
            let (catalog, mut context) = self.split(restart, entries, false);
            spelling::search(&cascades, catalog, &mut context).await?;
            self.cascades = Some(cascades);
        }
        Ok(())
    }

    /// The tables that a cascade which has acted may have changed in a way that no sink can repeat.
    fn missed_by<'a>(
        &self,
        cascade: &'a Cascade,
        action: ReferentialAction,
    ) -> impl Iterator<Item = &'a TableName> + use<'a> {
        let is_plain = |(name, column): &(TableName, u32)| {
            let since = self.catalog.tables.get(name).and_then(|table| table.plain_since(*column));
            since.is_some_and(|since| since < self.numbering.csn())
        };
        let missed = if cascade.loose_columns.iter().all(is_plain) { &cascade.unfollowed } else { &cascade.reached };
        missed.iter().chain(cascade.circular.iter().filter(move |_| action == ReferentialAction::Cascade))
    }

    /// What a change to the catalog needs. `is_logged` says that a transaction is open.
    pub fn split<'a>(
        &'a mut self,
        restart: &'a Restart,
        entries: &'a mut Vec<Entry>,
        is_logged: bool,
    ) -> (&'a mut Catalog, Context<'a>) {
        let numbering = is_logged.then_some(&mut self.numbering);
        (&mut self.catalog, Context { mysql: &mut self.mysql, restart, numbering, entries })
    }

    /// After definitions may have changed. The open statement's maps stay, since its rows still need them.
    pub fn forget_layouts(&mut self) {
        self.cascades = None;
        self.stale.extend(self.maps.keys());
    }

    pub async fn mark_reloads(
        &mut self,
        names: &[TableName],
        reason: &str,
        restart: &Restart,
        entries: &mut Vec<Entry>,
    ) -> Result<()> {
        let (catalog, mut context) = self.split(restart, entries, true);
        for name in names {
            catalog.mark_reload(name, reason, &mut context).await?;
        }
        Ok(())
    }

    /// The log holds rows that were then undone, where a table with no transactions made it keep them.
    pub async fn roll_back(&mut self, restart: &Restart, entries: &mut Vec<Entry>) -> Result<()> {
        let reached = self.touched.iter().flat_map(|mapped| &mapped.cascades).flat_map(|(cascade, _)| &cascade.reached);
        let names: Vec<_> = self.touched.iter().map(|mapped| &mapped.map.name).chain(reached).cloned().collect();
        self.mark_reloads(&names, "the log holds changes to it that were rolled back", restart, entries).await
    }

    async fn lay_out(&mut self, map: &TableMap, restart: &Restart, entries: &mut Vec<Entry>) -> Result<Option<Layout>> {
        let name = &map.name;
        let csn = self.numbering.csn();
        let mut reason = "it had rows before it joined the stream";
        if let Some(table) = self.catalog.tables.get(name) {
            let def = table.def.clone();
            let is_versioned = table.is_versioned();
            let mut charsets = Vec::new();
            if !table.has_rows_at(csn) {
                return Ok(None);
            }
            if map.columns.is_none() {
                let error = malformed(format_args!("rows of {name} with a column in a format that Strait cannot read"));
                return Err(error.remedy(format!(
                    "run ALTER TABLE {} FORCE; {}",
                    self.mysql.quote_table(name),
                    reload_remedy(name)
                )));
            }
            for column in &def.columns {
                charsets.push(self.mysql.charset(column.collation.as_deref().map_or("binary", charset_of)).await?);
            }
            self.lacks_metadata = map.names.is_empty();
            if let Some(layout) = Layout::new(map, def, is_versioned, charsets, &*self.mysql.collations().await?) {
                self.disagreeing.remove(name);
                return Ok(Some(layout));
            }
            if !self.disagreeing.insert(name.clone()) {
                return Err(malformed(format_args!(
                    "rows of {name} that do not go with its definition in the catalog"
                )));
            }
            reason = "its definition changed in a way that the log does not show";
        } else if !selects(&self.catalog.config, name) || self.catalog.uncovered.contains_key(name) {
            return Ok(None);
        }
        let (catalog, mut context) = self.split(restart, entries, true);
        let count = context.entries.len();
        catalog.adopt(name, reason, &mut context).await?;
        if entries.len() > count {
            self.forget_layouts();
        }
        Ok(None)
    }

    pub async fn map(&mut self, number: u64, bytes: &[u8], restart: &Restart, entries: &mut Vec<Entry>) -> Result<()> {
        let csn = self.numbering.csn();
        let holds = |known: &Arc<Mapped>| known.bytes == bytes && known.only_for.is_none_or(|only| only == csn);
        if !self.stale.remove(&number) && self.maps.get(&number).is_some_and(holds) {
            return Ok(());
        }
        let mut map = TableMap::read(Bytes::copy_from_slice(bytes)).ok_or_else(|| malformed("a damaged table map"))?;
        map.name = self.mysql.folded(&map.name);
        let layout = self.lay_out(&map, restart, entries).await?;
        self.find_cascades(restart, entries).await?;
        let names: Vec<_> = match &layout {
            Some(layout) => layout.def.columns.iter().map(|column| &column.name).collect(),
            None => map.names.iter().collect(),
        };
        let width = map.columns.as_ref().map_or(0, Vec::len);
        let place = |wanted: &String| names.iter().take(width).position(|name| same(name, wanted));
        let cascades = self.cascades.iter().filter_map(|all| all.get(&map.name)).flatten();
        let table = self.catalog.tables.get(&map.name);
        let row_end = match (table.filter(|table| table.is_versioned()), &layout) {
            (Some(_), Some(layout)) => Some(layout.def.columns.len() + 1),
            (Some(_), None) => map.row_end(),
            (None, _) => map.row_end().filter(|_| cascades.clone().any(|cascade| cascade.is_from_versions)),
        };
        let is_watched =
            |id| table.and_then(|table| table.plain_since(id)).is_some_and(|since| since != spelling::NEVER);
        let columns = layout.iter().flat_map(|layout| layout.def.columns.iter().enumerate());
        let watched = columns.filter(|(_, column)| is_watched(column.id)).map(|(at, _)| at).collect();
        let cascades =
            cascades.map(|cascade| (cascade.clone(), cascade.key.parent_columns.iter().map(place).collect())).collect();
        let only_for = (layout.is_none() && self.catalog.tables.contains_key(&map.name)).then_some(csn);
        self.maps.insert(
            number,
            Arc::new(Mapped { bytes: bytes.into(), map, layout, only_for, cascades, row_end, watched }),
        );
        Ok(())
    }

    /// Every row takes a position, captured or not, so that a change to the rules moves none.
    pub async fn rows(&mut self, mut rows: Rows, restart: &Restart, entries: &mut Vec<Entry>) -> Result<()> {
        let Some(mapped) = self.maps.get(&rows.table).cloned() else {
            // An event with no columns only ends a statement.
            return if rows.width == 0 { Ok(()) } else { Err(malformed("rows before their table map")) };
        };
        if !self.touched.iter().any(|other| Arc::ptr_eq(other, &mapped)) {
            self.touched.push(mapped.clone());
        }
        let are_logged = if self.mysql.is_mariadb() { 0 } else { Rows::CASCADES_ARE_LOGGED };
        let cascades =
            if rows.flags & (Rows::NO_FOREIGN_KEY_CHECKS | are_logged) == 0 { &mapped.cascades[..] } else { &[] };
        let name = &mapped.map.name;
        let mut unfollowed = BTreeSet::new();
        let mut lack = None;
        loop {
            let Some(images) = mapped.map.next_row(&mut rows) else {
                unfollowed.extend(cascades.iter().flat_map(|(cascade, _)| &cascade.reached));
                if mapped.layout.is_some() {
                    return Err(malformed(format_args!("a damaged row of {name}")));
                } else {
                    break;
                }
            };
            let position = self.numbering.take();
            let mut is_marked = false;
            let images = match mapped.row_end {
                Some(row_end) => of_current_rows(images, row_end).unwrap_or_default(),
                None => images,
            };
            if let ([None, Some(new)], ORIGIN) = (&images, &*name.table)
                && let [_, Field::Stored(origin)] = &new[..]
                // A sink writes only text, so any other row is no sink's mark.
                && let Ok(origin) = str::from_utf8(origin)
            {
                self.announce(Transaction { origin: Some(origin.into()), ..self.transaction.clone() }, entries);
            }
            for cascade in cascades {
                match acts(cascade, &images) {
                    Some(false) => continue,
                    Some(true) if images[1].is_some() => {
                        unfollowed.extend(self.missed_by(&cascade.0, cascade.0.key.on_update))
                    }
                    Some(true) => unfollowed.extend(self.missed_by(&cascade.0, cascade.0.key.on_delete)),
                    None => unfollowed.extend(&cascade.0.reached),
                }
                is_marked = true;
            }
            if let Some(layout) = mapped.layout.as_ref().filter(|_| images != [None, None]) {
                let (op, lacks) = layout.op(&images)?;
                for at in
                    mapped.watched.iter().filter(|at| op.after().is_some_and(|row| !spelling::is_plain(&row[**at])))
                {
                    self.catalog.set_plain_since(name, layout.def.columns[*at].id, spelling::NEVER, entries)?;
                }
                lack = lack.or(lacks);
                let change = Change { cascades: is_marked, ..Change::new(layout.def.clone(), position, op) };
                entries.push(Entry::Event(Event::Row(change)));
            }
            if rows.data.is_empty() {
                break;
            }
        }
        if let Some(reason) = lack {
            self.mark_reloads(std::slice::from_ref(name), reason, restart, entries).await?;
        }
        if !unfollowed.is_empty() {
            let names = Vec::from_iter(unfollowed.into_iter().cloned());
            let reason = format!("a change to {name} cascaded to it");
            self.mark_reloads(&names, &reason, restart, entries).await?;
        }
        Ok(())
    }

    pub async fn parse(&mut self, query: &Query) -> Result<Statement> {
        if query.text == "BEGIN" {
            return Ok(Statement::Begin);
        }
        let collations = self.mysql.collations().await?;
        let charset = self.mysql.charset(collations.name(query.collation).map_or("binary", charset_of)).await?;
        let text = charset.decode_statement(query.text.clone()).unwrap_or_else(|| query.text.clone());
        let session = self.mysql.session(&collations, &query.database, query.sql_mode);
        // Its text is not shown, since it may hold a password.
        session.parse(&text).ok_or_else(|| malformed("a statement about tables that Strait cannot read"))
    }

    pub async fn execute(
        &mut self,
        statement: Statement,
        query: &Query,
        restart: &Restart,
        entries: &mut Vec<Entry>,
    ) -> Result<()> {
        if let Statement::Write(names) = &statement {
            return self.judge_write(names, restart, entries).await;
        }
        let collations = self.mysql.collations().await?;
        let count = entries.len();
        let session = self.mysql.session(&collations, &query.database, query.sql_mode);
        let (catalog, mut context) = self.split(restart, entries, true);
        catalog.apply(statement, &session, &mut context).await?;
        // A table that is not captured matters too, if it cascades to one that is.
        if entries.len() > count || self.cascades.as_ref().is_some_and(|cascades| !cascades.is_empty()) {
            self.forget_layouts();
        }
        Ok(())
    }

    /// A session that began before `binlog_format` became ROW, or that set it back, logs statements and no rows.
    async fn judge_write(&mut self, names: &[TableName], restart: &Restart, entries: &mut Vec<Entry>) -> Result<()> {
        let csn = self.numbering.csn();
        if let Some(name) =
            names.iter().find(|name| self.catalog.tables.get(name).is_some_and(|table| table.has_rows_at(csn)))
        {
            let message = format!("a write that may have changed {name} was logged as a statement, with no rows");
            let fix = format!("end the sessions whose binlog_format is not ROW, {}", reload_remedy(name));
            return Err(Error::new(Code::SourceSetup, message).remedy(fix));
        }
        let cascades = cascades::find(&self.catalog, &mut self.mysql).await?;
        let reached = names
            .iter()
            .filter_map(|name| cascades.get(name))
            .flatten()
            .flat_map(|cascade| cascade.reached.clone())
            .collect::<Vec<_>>();
        let list = |part: fn(&TableName) -> &String| {
            let texts: BTreeSet<_> =
                names.iter().map(|name| self.mysql.quote_text(part(name))).chain(["NULL".into()]).collect();
            Vec::from_iter(texts).join(", ")
        };
        let schemas = list(|name| &name.schema);
        let tables = list(|name| &name.table);
        let sql = format!(
            "SELECT 1 FROM information_schema.triggers WHERE trigger_schema IN ({schemas}) AND event_object_table IN ({tables})
             UNION SELECT 1 FROM information_schema.views WHERE table_schema IN ({schemas}) AND table_name IN ({tables})
             UNION SELECT 1 FROM information_schema.routines WHERE routine_schema IN ({schemas}) AND routine_name IN ({tables})"
        );
        // Where the login may not see triggers, a table beside the captured ones may have any.
        let is_beside = |name: &&TableName| self.catalog.tables.keys().any(|other| other.schema == name.schema);
        let beside: Vec<_> = names.iter().filter(is_beside).cloned().collect();
        let sees_all = beside.is_empty() || self.mysql.with_hidden_triggers(&beside).await?.is_empty();
        let marked: Vec<_> = match sees_all && self.mysql.query(sql).await?.is_empty() {
            true => reached,
            false => self.catalog.tables.keys().cloned().collect(),
        };
        let reason = "a write was logged as a statement, and a trigger, view, function or cascade may have led it here";
        self.mark_reloads(&marked, reason, restart, entries).await
    }
}
