//! What CREATE TABLE and ALTER TABLE do to a shape. Each gives None for what it does not fully understand. No I/O.

use super::tree::Cursor;
use strait_databases::oracle::shape::{Key, Logging, Shape, default_of};
use strait_databases::oracle::types::{Base, DataType};
use strait_schemas::{Column, ColumnDefault, Kind};

const AFTER_TYPE: &str = "DEFAULT NOT NULL CONSTRAINT PRIMARY UNIQUE REFERENCES CHECK GENERATED AS VISIBLE INVISIBLE \
    ENCRYPT DECRYPT COLLATE SORT ANNOTATIONS DOMAIN RESERVABLE LOB DROP";
const INLINE_STARTS: &str = "CONSTRAINT PRIMARY UNIQUE CHECK REFERENCES NOT NULL";
const CONSTRAINT_STARTS: &str = "CONSTRAINT PRIMARY UNIQUE FOREIGN CHECK";
/// They change how a table is stored or watched, and neither its rows nor its columns.
const HARMLESS: &str = "MOVE SHRINK ALLOCATE DEALLOCATE LOGGING NOLOGGING CACHE NOCACHE PARALLEL NOPARALLEL PCTFREE \
    PCTUSED INITRANS STORAGE COMPRESS NOCOMPRESS MONITORING NOMONITORING READ SPLIT MERGE COALESCE INMEMORY RESULT_CACHE \
    ANNOTATIONS ILM";

/// What a statement did besides changing the shape.
#[derive(Debug, Default, PartialEq)]
pub struct Effect {
    pub fills: Vec<(u32, String)>,
    /// Why rows have changed without a trace in the log.
    pub rewrite: Option<String>,
    /// The names that it took from columns, and those that it gave them.
    pub renames: Vec<(String, String)>,
    /// It may have dropped or disabled a key by a name that the log never showed.
    pub may_lose_keys: bool,
    pub may_gain_keys: bool,
}

/// The ids of a list's columns. None unless each is a plain column.
pub fn column_ids(shape: &Shape, list: Vec<Cursor<'_, '_>>) -> Option<Vec<u32>> {
    let id = |mut part: Cursor<'_, '_>| {
        let name = part.name()?;
        part.eat("ASC");
        shape.column(&name).filter(|_| part.0.is_empty()).map(|column| column.id)
    };
    list.into_iter().map(id).collect()
}

pub struct Altering {
    pub shape: Shape,
    pub effect: Effect,
}

impl Altering {
    /// One constraint, up to the next. `column` is the one that it is written beside.
    fn constraint(&mut self, cursor: &mut Cursor<'_, '_>, column: Option<usize>) -> Option<()> {
        let name = if cursor.eat("CONSTRAINT") { cursor.name()? } else { String::new() };
        let is_primary = cursor.eat("PRIMARY KEY");
        let is_unique = cursor.eat("UNIQUE");
        let nullable = [("NOT NULL", false), ("NULL", true)].into_iter().find(|(words, _)| cursor.eat(words));
        let columns = match column {
            _ if nullable.is_some() => Vec::new(),
            // A check or a foreign key, which says nothing that is needed.
            _ if !is_primary && !is_unique => cursor.take().map(|_| Vec::new())?,
            Some(at) => vec![self.shape.columns[at].id],
            None => column_ids(&self.shape, cursor.list()?)?,
        };
        let mut is_deferrable = false;
        let mut holds = true;
        loop {
            if cursor.eat("NOT DEFERRABLE") || cursor.eat("SET NULL") {
                continue;
            }
            if cursor.0.is_empty() || cursor.is_at_any(INLINE_STARTS) {
                break;
            }
            is_deferrable |= cursor.is_at_any("DEFERRABLE DEFERRED");
            holds &= !cursor.is_at_any("DISABLE NOVALIDATE");
            cursor.take();
        }
        if let Some(((_, nullable), at)) = nullable.zip(column) {
            self.shape.columns[at].nullable = nullable || is_deferrable || !holds;
        }
        let key = Key { name, columns, is_unique: true, is_primary, is_constraint: true, is_deferrable };
        self.shape.keys.extend((holds && !key.columns.is_empty()).then_some(key));
        Some(())
    }

    /// A column's type, default and constraints, any of which a MODIFY may leave out.
    fn attributes(&mut self, mut cursor: Cursor<'_, '_>, at: usize) -> Option<()> {
        let typed = cursor.until(AFTER_TYPE).text();
        let column = &mut self.shape.columns[at];
        let old = DataType::parse(&column.ty.native);
        let ty = if typed.is_empty() { old? } else { DataType::parse(&typed)? };
        // Oracle lets a type be changed only where each value stays what it is. A CHAR's are padded anew.
        if old.is_some_and(|old| old.base != ty.base || (old != ty && matches!(ty.base, Base::Char | Base::NChar))) {
            self.effect.rewrite = Some(format!("column {} became {ty}", column.name));
        }
        column.ty = ty.column_type();
        if cursor.eat("DEFAULT") {
            column.nullable &= !cursor.eat("ON NULL");
            let text = if cursor.eat("NULL") { String::new() } else { cursor.until(AFTER_TYPE).text() };
            column.default = default_of(ty, &text);
        }
        if cursor.peek() == "GENERATED" && cursor.has("AS IDENTITY") {
            column.identity = true;
            column.nullable = false;
            cursor.until("IDENTITY");
            cursor.until("CONSTRAINT PRIMARY UNIQUE CHECK REFERENCES NOT");
        }
        while !cursor.0.is_empty() {
            cursor.is_at_any(INLINE_STARTS).then_some(())?;
            self.constraint(&mut cursor, Some(at))?;
        }
        Some(())
    }

    fn add_column(&mut self, mut cursor: Cursor<'_, '_>) -> Option<()> {
        let name = cursor.name().filter(|name| self.shape.column(name).is_none())?;
        if cursor.has("AS") && !cursor.has("AS IDENTITY") {
            self.shape.passed_over.push(name);
            self.shape.is_irregular = true;
            return Some(());
        }
        self.shape.add_column(Column::new(name, Kind::Other, ""));
        self.attributes(cursor, self.shape.columns.len() - 1)
    }

    fn supplemental_log(&mut self, mut cursor: Cursor<'_, '_>) {
        for mut what in cursor.eat("DATA").then(|| cursor.list()).flatten().unwrap_or_default() {
            let known = [("ALL", Logging::All), ("PRIMARY KEY", Logging::PrimaryKey)];
            self.shape.logging = known
                .into_iter()
                .filter(|(words, _)| what.eat(words))
                .fold(self.shape.logging, |all, (_, more)| all.max(more));
        }
    }

    /// The parts of CREATE TABLE's list, or of an ADD.
    pub fn add(&mut self, parts: Vec<Cursor<'_, '_>>) -> Option<()> {
        let is_column =
            |part: &Cursor<'_, '_>| !part.is_at_any(CONSTRAINT_STARTS) && !part.clone().eat("SUPPLEMENTAL LOG");
        let (columns, others): (Vec<_>, Vec<_>) = parts.into_iter().partition(is_column);
        columns.into_iter().try_for_each(|column| self.add_column(column))?;
        for mut part in others {
            if part.eat("SUPPLEMENTAL LOG") {
                self.supplemental_log(part);
                continue;
            }
            while !part.0.is_empty() {
                self.constraint(&mut part, None)?;
            }
        }
        Some(())
    }

    fn add_to_rows(&mut self, parts: Vec<Cursor<'_, '_>>) -> Option<()> {
        let had = self.shape.columns.len();
        self.add(parts)?;
        for column in &self.shape.columns[had..] {
            // The older rows are not written, and a hidden column may say which they are.
            self.shape.is_irregular |= column.default.is_some();
            self.shape.had_defaults.extend(column.default.is_some().then_some(column.id));
            match &column.default {
                Some(ColumnDefault::Constant(text)) => self.effect.fills.push((column.id, text.clone())),
                None if !column.identity => {}
                _ => {
                    self.effect.rewrite =
                        Some(format!("column {} was added with values that the log does not show", column.name))
                }
            }
        }
        Some(())
    }

    fn drop_columns(&mut self, cursor: &mut Cursor<'_, '_>) -> Option<()> {
        let parts = if cursor.eat("COLUMN") { vec![*cursor] } else { cursor.list()? };
        for name in parts.into_iter().map(|mut part| part.name()) {
            let name = name?;
            if self.shape.passed_over.extract_if(.., |other| *other == name).count() == 0 {
                let id = self.shape.column(&name)?.id;
                self.shape.columns.retain(|column| column.id != id);
                self.shape.keys.retain(|key| !key.columns.contains(&id));
            }
        }
        Some(())
    }

    /// A constraint's index goes with it, if it has the same columns and is unique.
    fn drop_keys(&mut self, is_meant: impl Fn(&Key) -> bool) -> bool {
        let gone: Vec<_> = self.shape.keys.extract_if(.., |key| key.is_constraint && is_meant(key)).collect();
        self.shape.keys.retain(|key| key.is_constraint || gone.iter().all(|gone| gone.columns != key.columns));
        !gone.is_empty()
    }

    fn drop(&mut self, mut clause: Cursor<'_, '_>) -> Option<()> {
        if clause.eat("PRIMARY KEY") {
            self.drop_keys(|key| key.is_primary);
        } else if clause.eat("UNIQUE") {
            let columns = column_ids(&self.shape, clause.list()?)?;
            self.drop_keys(|key| !key.is_primary && key.columns == columns);
        } else if clause.eat("CONSTRAINT") {
            let name = clause.name()?;
            self.effect.may_lose_keys |= !self.drop_keys(|key| key.name == name);
        } else if clause.eat("SUPPLEMENTAL LOG") {
            self.shape.logging = if clause.eat("DATA") { Logging::Nothing } else { self.shape.logging };
        } else if clause.is_at_any("PARTITION SUBPARTITION PARTITIONS SUBPARTITIONS") {
            self.effect.rewrite = Some("a partition was dropped".into());
        } else if !clause.is_at_any("UNUSED COLUMNS INDEX STORAGE ALL") {
            self.drop_columns(&mut clause)?;
        }
        Some(())
    }

    fn modify(&mut self, mut clause: Cursor<'_, '_>) -> Option<()> {
        if clause.is_at_any("CONSTRAINT PRIMARY UNIQUE") {
            self.effect.may_lose_keys = true;
            self.effect.may_gain_keys = true;
        } else if !clause.is_at_any("PARTITION SUBPARTITION LOB DEFAULT") {
            for mut part in clause.list().unwrap_or_else(|| vec![clause]) {
                let name = part.name()?;
                self.attributes(part, self.shape.columns.iter().position(|column| column.name == name)?)?;
            }
        }
        Some(())
    }

    fn rename(&mut self, mut cursor: Cursor<'_, '_>) -> Option<()> {
        let what = cursor.take()?.word();
        let old = cursor.name()?;
        let new = cursor.eat("TO").then(|| cursor.name()).flatten();
        match what {
            "COLUMN" => {
                let names =
                    self.shape.columns.iter_mut().map(|column| &mut column.name).chain(&mut self.shape.passed_over);
                names.into_iter().find(|name| **name == old)?.clone_from(new.as_ref()?);
                self.effect.renames.push((old, new?));
            }
            "CONSTRAINT" => {
                let keys = self.shape.keys.iter_mut().filter(|key| key.is_constraint && key.name == old);
                keys.zip(new).for_each(|(key, new)| key.name = new);
            }
            _ => ["PARTITION", "SUBPARTITION"].contains(&what).then_some(())?,
        }
        Some(())
    }

    /// All that follows ALTER TABLE and its name.
    pub fn alter(&mut self, mut cursor: Cursor<'_, '_>) -> Option<()> {
        if cursor.eat("RENAME") {
            return self.rename(cursor);
        }
        while let Some(verb) = cursor.take().map(|node| node.word()) {
            let mut clause = cursor.until("ADD MODIFY DROP");
            match verb {
                "ADD" if clause.is_at_any("PARTITION SUBPARTITION OVERFLOW") => return Some(()),
                "ADD" => self.add_to_rows(clause.list().unwrap_or_else(|| vec![clause]))?,
                "MODIFY" if clause.is_at_any("PARTITION SUBPARTITION") => return Some(()),
                "MODIFY" => self.modify(clause)?,
                "DROP" => self.drop(clause)?,
                "SET" if clause.eat("UNUSED") => {
                    self.shape.is_irregular = true;
                    self.drop_columns(&mut clause)?;
                }
                "TRUNCATE" | "EXCHANGE" => self.effect.rewrite = Some("a partition was truncated or exchanged".into()),
                "ENABLE" | "DISABLE" if clause.is_at_any("ROW ALL TABLE") => {}
                "ENABLE" | "DISABLE" => {
                    (self.effect.may_lose_keys, self.effect.may_gain_keys) = (true, verb == "ENABLE")
                }
                // INCLUDING ROWS leaves the other rows behind.
                _ if clause.has("INCLUDING ROWS") => return None,
                "SET" if clause.is_at_any("INTERVAL SUBPARTITION STORE PARTITIONING") => {}
                "NO" | "ROW" | "FLASHBACK" if !clause.has("ARCHIVAL") => {}
                _ => HARMLESS.split_whitespace().find(|word| *word == verb).map(drop)?,
            }
            // These start clauses of their own, which were taken for the tail of this one.
            if clause.has("SET UNUSED") || (verb != "ADD" && verb != "MODIFY" && clause.has("DISABLE")) {
                return None;
            }
        }
        Some(())
    }
}
