//! Follows the members' definitions, from three witnesses: the event trigger, the log's description of the rows that
//! come next, and the catalog.
//!
//! **Invariant:** a definition is published at a place in the log where it holds. The catalog is ahead of the log, so
//! what it shows waits until the log has been read up to the moment of the look. Only what relaxes a constraint is
//! taken at once, since the rows that come next may need it. Where no witness can say what became of the old rows, the
//! table gets a reload marker.

use super::decode::Layout;
use super::membership::{CatalogChanges, Member, Membership, with_root_key};
use super::pgoutput::Relation;
use super::trigger::Announcement;
use crate::numbering::Numbering;
use crate::source::{Entry, Redefinition};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use strait_bus::ReloadMarker;
use strait_databases::postgres::{Lsn, Postgres};
use strait_databases::{Storage, TableInfo};
use strait_runtime::Result;
use strait_schemas::{Column, ColumnType, Kind, TableDef, TableId, TableName, UniqueKey};

/// What an ALTER did to the stored rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rewrite {
    None,
    /// It cast some columns to their new types.
    Casts,
    Unknown,
}

pub struct Context<'a> {
    pub postgres: &'a mut Postgres,
    pub numbering: &'a mut Numbering,
    pub entries: &'a mut Vec<Entry>,
}

fn is_same_table(a: &TableInfo, b: &TableInfo) -> bool {
    a.def == b.def && a.storage.columns == b.storage.columns
}

/// `def`'s columns at those places, in `other`.
fn places(def: &TableDef, columns: &[usize], other: &TableDef) -> Option<Vec<usize>> {
    columns.iter().map(|at| other.column_index(&other.counterpart(&def.columns[*at])?.name)).collect()
}

/// `known` with other columns, and with the keys and indexes that those still allow.
fn with_columns(known: &TableDef, columns: Vec<Column>) -> TableDef {
    let mut def = TableDef { columns, ..known.clone() };
    let bare = def.clone();
    let moved = |columns: &mut Vec<usize>| places(known, columns, &bare).map(|now| *columns = now).is_some();
    def.key = places(known, &known.key, &bare).unwrap_or_default();
    def.unique_keys.retain_mut(|key| moved(&mut key.columns));
    def.foreign_keys.retain_mut(|key| moved(&mut key.columns));
    def.indexes.retain_mut(|index| moved(&mut index.columns));
    def
}

/// The catalog's columns, if they are just those that are logged, with no constraint that `known` lacks.
fn logged_columns(def: &TableDef, logged: &[(&String, ColumnType)], known: &TableDef) -> Option<Vec<Column>> {
    let is_logged =
        |column: &&Column| column.generated.is_none() || logged.iter().any(|(name, _)| **name == column.name);
    let mut columns = def.columns.clone();
    (def.columns.iter().filter(is_logged).count() == logged.len()).then_some(())?;
    for (name, ty) in logged {
        let column = columns.iter_mut().find(|column| column.name == **name && column.ty.native == ty.native)?;
        column.ty = ty.clone();
        column.nullable |= known.counterpart(column).is_none_or(|was| was.nullable);
    }
    Some(columns)
}

/// A partition has an order of its own, so only a plain table's order can show that two columns swapped names.
fn keeps_order(def: &TableDef, relation: &Relation) -> bool {
    relation.id != def.id || relation.columns.iter().map(|column| def.column_index(&column.name)).is_sorted()
}

impl Member {
    /// What the catalog alone says of the stored rows, since the last look.
    fn rewrite_since(&self, storage: &Storage, columns: &[Column]) -> Rewrite {
        // Until this look, a target went on computing it.
        let has_lost_expression = |now: &Column| {
            now.generated.is_none() && self.def.counterpart(now).is_some_and(|was| was.generated.is_some())
        };
        if (storage.files != self.stored.0 && storage.columns != self.stored.1)
            || columns.iter().any(has_lost_expression)
        {
            Rewrite::Unknown
        } else {
            Rewrite::None
        }
    }

    async fn redefine(
        &mut self,
        def: TableDef,
        storage: Option<&Storage>,
        rewrite: Rewrite,
        context: &mut Context<'_>,
    ) -> Result<()> {
        let known = self.def.clone();
        let def = TableDef { id: known.id, version: known.version + 1, ..def };
        let is_added = |id: u32| known.columns.iter().all(|column| column.id != id && column.id != 0);
        let only_widens = def.columns.iter().all(|column| known.counterpart(column).is_some())
            && def.columns.iter().any(|column| known.counterpart(column).is_some_and(|was| was.ty != column.ty));
        let reason = match (def.converted_column(&known), rewrite) {
            (Some(column), _) => Some(format!("column {} changed its type to {}", column.name, column.ty.native)),
            (None, Rewrite::None) => None,
            (None, Rewrite::Casts) if only_widens => None,
            (None, _) => Some("an ALTER may have rewritten its rows".into()),
        };
        let was_stored = storage.map(|storage| std::mem::replace(&mut self.stored, (storage.files, storage.columns)));
        let reload_marker = match reason {
            Some(reason) => Some(ReloadMarker { csn: context.postgres.current_csn().await?, reason }),
            None => None,
        };
        if def.is_shaped_like(&known) {
            let is_news = reload_marker.is_some() || was_stored.is_some_and(|was| was.1 != self.stored.1);
            context.entries.extend(is_news.then_some(Entry::Tables(vec![self.change(reload_marker)?])));
            return Ok(());
        }
        let fills =
            storage.iter().flat_map(|storage| &storage.missing).filter(|(id, _)| is_added(*id)).cloned().collect();
        self.def = Arc::new(def);
        let position = context.numbering.take();
        let change = self.change(reload_marker)?;
        context.entries.push(Redefinition::entry(position, change, false, fills));
        Ok(())
    }

    fn drop_table(&mut self, context: &mut Context<'_>) -> Result<()> {
        self.left = Some("it was dropped".into());
        self.is_dropped = true;
        let position = context.numbering.take();
        let change = self.change(None)?;
        context.entries.push(Redefinition::entry(position, change, true, vec![]));
        Ok(())
    }

    /// Publishes what the stream must learn before this relation's next row.
    pub async fn lay_out(
        &mut self,
        relation: &Relation,
        has_trigger: bool,
        takes_ddl: bool,
        context: &mut Context<'_>,
    ) -> Result<Layout> {
        let known = self.def.clone();
        let postgres = &mut *context.postgres;
        let live = postgres.describe_ids(&[known.id]).await?.pop();
        let (catalog, storage) =
            live.map(|info| (info.storage.clone(), with_root_key(info))).map(|(storage, def)| (def, storage)).unzip();
        let types: Vec<_> = relation.columns.iter().map(|column| (column.type_oid, column.modifier)).collect();
        let types = postgres.resolve_types(&types).await?.into_iter().map(|(ty, _)| ty);
        let logged: Vec<_> = relation.columns.iter().map(|column| &column.name).zip(types).collect();
        let matching = |def: &TableDef| logged_columns(def, &logged, &known).filter(|_| keeps_order(def, relation));
        // Once a name stands for another column, names cannot tell whether these rows are from before that or after.
        let is_ambiguous = !has_trigger
            && catalog.as_ref().is_some_and(|now| now.reuses_name_of(&known))
            && matching(&known).is_some();
        let matching = |def: &TableDef| matching(def).filter(|_| !is_ambiguous);
        let (columns, storage, rewrite) = match (matching(&known), catalog.as_ref().and_then(matching).zip(storage)) {
            (Some(columns), _) => (columns, None, Rewrite::None),
            (None, Some((columns, storage))) => {
                // A column that came and went in between may be the one that is logged, under the same name.
                let highest = known.columns.iter().map(|column| column.id).max().unwrap_or(0);
                let added = columns.iter().map(|column| column.id).filter(|id| *id > highest);
                let is_sure = highest > 0 && added.zip(highest + 1..).all(|(id, next)| id == next);
                let rewrite =
                    if is_sure || !takes_ddl { self.rewrite_since(&storage, &columns) } else { Rewrite::Unknown };
                (columns, Some(storage), rewrite)
            }
            // The log is behind several changes, so columns can only go by their names.
            (None, None) => {
                let column = |(name, ty): &(&String, ColumnType)| {
                    let was = known.column_index(name).map(|at| known.columns[at].clone());
                    let was = was
                        .filter(|was| was.ty.keeps_values_as(ty))
                        .unwrap_or_else(|| Column::new(*name, Kind::Other, ""));
                    Column { id: 0, ty: ty.clone(), generated: None, ..was }
                };
                (
                    logged.iter().map(column).collect(),
                    None,
                    if takes_ddl || is_ambiguous { Rewrite::Unknown } else { Rewrite::None },
                )
            }
        };
        let mut def = with_columns(&known, columns);
        if let Some(catalog) =
            catalog.as_ref().filter(|_| !has_trigger || storage.is_some() || rewrite != Rewrite::None)
        {
            let bare = def.clone();
            let stands = |key: &UniqueKey| {
                let columns = places(&bare, &key.columns, catalog);
                catalog.unique_keys.iter().any(|now| Some(&now.columns) == columns.as_ref())
            };
            def.unique_keys.retain(stands);
            for column in &mut def.columns {
                column.nullable |= catalog.counterpart(column).is_none_or(|now| now.nullable);
            }
        }
        let flagged: Vec<_> = relation
            .columns
            .iter()
            .filter(|column| column.is_key)
            .filter_map(|column| def.column_index(&column.name))
            .collect();
        if relation.logs_whole_rows {
            def.key = def
                .unique_keys
                .iter()
                .map(|key| &key.columns)
                .find(|columns| **columns == def.key)
                .cloned()
                .unwrap_or_default();
        } else if flagged.len() != def.key.len() || !flagged.iter().all(|index| def.key.contains(index)) {
            def.key = flagged;
        }
        // A key's columns never hold NULL, whatever they are allowed later.
        let primary = def.unique_keys.iter().filter(|key| key.primary).flat_map(|key| key.columns.clone());
        primary.collect::<Vec<_>>().into_iter().for_each(|at| def.columns[at].nullable = false);
        self.redefine(def, storage.as_ref(), rewrite, context).await?;
        Ok(Layout::new(self.def.clone(), relation))
    }
}

impl Membership {
    /// `lsn` is the message's. `rewrites` has what its transaction has said since its last definitions.
    pub async fn announced(
        &mut self,
        announcement: Announcement,
        lsn: Lsn,
        rewrites: &mut BTreeMap<TableId, Rewrite>,
        context: &mut Context<'_>,
    ) -> Result<()> {
        if let Some(member) = announcement.unlogged.and_then(|table| self.members.get(&table)) {
            let change = member.with_reload_marker(context.postgres, "a partition was unlogged for a while").await?;
            context.entries.push(Entry::Tables(vec![change]));
        } else if let Some(table) = announcement.rewritten {
            let worst = rewrites.entry(table).or_insert(Rewrite::Casts);
            let this = announcement.is_plain;
            *worst = (*worst).max(if this { Rewrite::Casts } else { Rewrite::Unknown });
        }
        let mark = (context.numbering.csn(), lsn.0);
        for table in announcement.dropped.into_iter().flatten() {
            self.members
                .get_mut(&table)
                .filter(|member| !member.is_dropped)
                .map(|member| member.drop_table(context))
                .transpose()?;
        }
        let tables = match announcement.tables {
            Some(rows) => context.postgres.describe_json(rows).await?,
            None => Vec::new(),
        };
        for info in tables {
            let rewrite = rewrites.remove(&info.def.id).unwrap_or(Rewrite::None);
            // After a crash, the state may be past this message.
            if let Some(member) = self.members.get_mut(&info.def.id).filter(|member| member.announced < mark) {
                let storage = info.storage.clone();
                member.announced = mark;
                if announcement.is_of_indexes {
                    let known = member.def.clone();
                    let mut def = (*member.def).clone();
                    let is_on = |columns: &[usize], now: &[usize]| {
                        places(&known, columns, &info.def).is_some_and(|columns| columns == now)
                    };
                    def.unique_keys.retain(|key| {
                        key.primary || info.def.unique_keys.iter().any(|now| is_on(&key.columns, &now.columns))
                    });
                    def.indexes.retain(|index| info.def.indexes.iter().any(|now| is_on(&index.columns, &now.columns)));
                    member.redefine(def, None, Rewrite::None, context).await?;
                    continue;
                }
                member.redefine(with_root_key(info), Some(&storage), rewrite, context).await?;
            }
        }
        Ok(())
    }

    /// Publishes what has not changed again since the look. The rest is looked at anew.
    pub async fn confirm(&mut self, look: CatalogChanges, context: &mut Context<'_>) -> Result<()> {
        for table in &look.gone {
            self.members
                .get_mut(table)
                .filter(|member| !member.is_dropped)
                .map(|member| member.drop_table(context))
                .transpose()?;
        }
        let earlier: BTreeMap<_, _> = look.tables.iter().map(|info| (info.def.id, info)).collect();
        let mut tables = VecDeque::from(context.postgres.describe_ids(&Vec::from_iter(earlier.keys().copied())).await?);
        tables.retain(|info| earlier.get(&info.def.id).is_some_and(|earlier| is_same_table(earlier, info)));
        let mut unchanged: BTreeSet<_> = tables.iter().map(|info| info.def.id).collect();
        // Any other member keeps its name in the stream for now. A table that needs that name waits, and so keeps its own.
        let others = self.members.values().filter(|member| member.is_active() && !unchanged.contains(&member.def.id));
        let mut held: BTreeSet<_> = others.map(|member| &member.def.name).collect();
        while let Some(info) =
            tables.iter().position(|info| held.contains(&info.def.name)).and_then(|at| tables.remove(at))
        {
            unchanged.remove(&info.def.id);
            held.extend(self.members.get(&info.def.id).map(|member| &member.def.name));
        }
        self.signatures.retain(|id, _| !earlier.contains_key(id) || unchanged.contains(id));
        // A name must be free before another table takes it. Tables that swap theirs go by way of a third.
        let name_of = |id: &TableId| Some((*id, self.members.get(id)?.def.name.clone()));
        let mut holders: BTreeSet<_> = unchanged.iter().filter_map(name_of).map(|(id, name)| (name, id)).collect();
        while !tables.is_empty() {
            let holder = |info: &TableInfo| {
                let namesakes = holders.range((info.def.name.clone(), TableId(i64::MIN))..);
                namesakes
                    .take_while(|(name, _)| *name == info.def.name)
                    .map(|(_, id)| *id)
                    .find(|id| *id != info.def.id)
            };
            if let Some(free) = tables.iter().position(|info| holder(info).is_none()).and_then(|at| tables.remove(at)) {
                if let Some(member) = self.members.get(&free.def.id) {
                    holders.remove(&(member.def.name.clone(), free.def.id));
                }
                self.take(free, context).await?;
            } else if let Some(member) = holder(&tables[0]).and_then(|id| self.members.get_mut(&id)) {
                holders.remove(&(member.def.name.clone(), member.def.id));
                let name = TableName::new(&member.def.name.schema, format!("swapped_{}", member.def.id.0));
                member.redefine(TableDef { name, ..(*member.def).clone() }, None, Rewrite::None, context).await?;
            }
        }
        Ok(())
    }

    async fn take(&mut self, info: TableInfo, context: &mut Context<'_>) -> Result<()> {
        let storage = info.storage.clone();
        let def = with_root_key(info);
        let Some(member) = self.members.get_mut(&def.id) else {
            let Some(change) = self.join(def, &storage, context.postgres).await? else { return Ok(()) };
            let position = context.numbering.take();
            context.entries.push(Redefinition::entry(position, change, false, vec![]));
            return Ok(());
        };
        let rewrite = match member.def.columns.iter().any(|column| column.id == 0) {
            true if self.config.ddl.is_some() => Rewrite::Unknown,
            false if def.reuses_name_of(&member.def) => Rewrite::Unknown,
            _ => member.rewrite_since(&storage, &def.columns),
        };
        member.redefine(def, Some(&storage), rewrite, context).await
    }
}
