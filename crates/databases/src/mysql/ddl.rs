//! The columns and keys that hold a source table's rows. `docs/reference/types.md` has the mapping. No I/O.

use super::sql::{DataType, charset_of};
use super::{Collations, literal, quote_name};
use crate::{IndexKind, TypeChoices};
use strait_schemas::{Cell, Column, ColumnDefault, Engine, Kind, Misfit, TableDef, Value};

/// What an InnoDB index holds, in characters of four bytes.
const KEY_CHARACTERS: u32 = 768;
/// A row holds 65,535 bytes outside its TEXT and BLOB columns.
const ROW_CHARACTERS: u32 = 15_000;
/// Half a page holds the columns that are too short to be moved out of it, which are those under 256 bytes.
const PAGE_CHARACTERS: u32 = 1_500;
/// So many numbers of no fixed size get the widest DECIMAL. With more of those, a row would not fit in its page.
const WIDEST_NUMBERS: usize = 100;
/// A table must have a column, so one that the source has with none gets this.
pub const FILLER: &str = "strait_empty";

#[derive(Clone, Copy)]
pub enum Room {
    /// It is in the key, and may take this many characters.
    Key(u32),
    Row,
    /// The row is full.
    Outside,
}

/// The characters that a value may take, for the kinds that are stored as text or bytes. None is unbounded.
fn text_length(kind: Kind) -> Option<Option<u32>> {
    match kind {
        Kind::Char { length } => Some(Some(length)),
        Kind::Text { max_length } => Some(max_length),
        // MySQL's times end at microseconds.
        Kind::Timestamp { digits: 7.. } | Kind::Instant { digits: 7.. } => Some(Some(40)),
        Kind::Uuid => Some(Some(36)),
        Kind::Enum => Some(Some(63)),
        Kind::Decimal { precision: 66.., .. } | Kind::Decimal { scale: 31.., .. } => Some(None),
        Kind::Bytes | Kind::Json | Kind::Other => Some(None),
        _ => None,
    }
}

fn type_of_kind(kind: Kind, room: Room) -> String {
    match (kind, text_length(kind), room) {
        (Kind::Bytes, _, Room::Key(most)) => format!("VARBINARY({})", most * 4),
        (Kind::Bytes, ..) => "LONGBLOB".into(),
        (_, Some(length), Room::Key(most)) if length.is_none_or(|length| length > most) => format!("VARCHAR({most})"),
        (_, Some(None), _) | (_, Some(_), Room::Outside) => "LONGTEXT".into(),
        // This collation ignores trailing blanks, as the source's CHAR does.
        (Kind::Char { .. } | Kind::Uuid, Some(Some(length @ ..=255)), _) => {
            format!("CHAR({length}) COLLATE utf8mb4_bin")
        }
        (_, Some(Some(length @ ..=ROW_CHARACTERS)), _) => format!("VARCHAR({length})"),
        (Kind::Bool, ..) => "BOOLEAN".into(),
        (Kind::Int { bits: ..=16 }, ..) => "SMALLINT".into(),
        (Kind::Int { bits: ..=32 }, ..) => "INT".into(),
        (Kind::Int { .. }, ..) => "BIGINT".into(),
        (Kind::Float32, ..) => "FLOAT".into(),
        (Kind::Float64, ..) => "DOUBLE".into(),
        (Kind::Decimal { precision, scale }, ..) => format!("DECIMAL({precision},{scale})"),
        (Kind::Numeric, _, Room::Outside) => "DECIMAL(36,18)".into(),
        (Kind::Numeric, ..) => "DECIMAL(65,30)".into(),
        (Kind::Date, ..) => "DATE".into(),
        (Kind::Time { digits }, ..) => format!("TIME({digits})"),
        (Kind::Timestamp { digits } | Kind::Instant { digits }, ..) => format!("DATETIME({digits})"),
        _ => "LONGTEXT".into(),
    }
}

/// The characters that one of a key's columns may take. The long ones share what the short ones leave.
fn key_share(source: &TableDef, columns: &[usize], own: usize) -> u32 {
    let even = KEY_CHARACTERS / columns.len().max(1) as u32;
    if let Some(length) = text_length(source.columns[own].ty.kind).flatten().filter(|length| *length <= even) {
        return length.max(1);
    }
    let needs = columns.iter().map(|index| text_length(source.columns[*index].ty.kind).unwrap_or(Some(8)));
    let short: Vec<_> = needs.flatten().filter(|length| *length <= even).collect();
    KEY_CHARACTERS.saturating_sub(short.iter().sum()) / (columns.len() - short.len()).max(1) as u32
}

/// Whether it has a label of four bytes, or may have: the catalog prints those as question marks.
pub fn has_unprintable_label(column: &Column) -> bool {
    let mut characters = column.ty.enumeration.iter().flat_map(|listed| &listed.labels).flat_map(|label| label.chars());
    column
        .collation
        .as_deref()
        .map(charset_of)
        .is_some_and(|name| ["utf8mb4", "utf16", "utf16le", "utf32", "gb18030"].contains(&name))
        && characters.any(|c| c == '?' || c.len_utf8() == 4)
}

/// What the target server has.
#[derive(Clone, Copy)]
pub struct Flavour<'a> {
    pub is_mariadb: bool,
    pub version: (u32, u32),
    pub collations: &'a Collations,
    pub choices: &'a TypeChoices,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ColumnLine {
    pub name: String,
    /// With its collation.
    pub ty: String,
    pub nullable: bool,
    pub default: Option<ColumnDefault>,
    pub counts: bool,
    pub source: strait_schemas::ColumnType,
    pub engine: Engine,
    pub is_mariadb: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyLine {
    pub kind: IndexKind,
    pub columns: Vec<String>,
    pub sql: String,
}

impl ColumnLine {
    /// `text` as this column's default. Fails with the reason why it could not hold that.
    pub fn literal(&self, text: &str) -> Result<String, Misfit> {
        let ty = DataType::parse(&self.ty).ok_or("its type is unknown")?;
        let value = Value::parse(self.source.kind, text.to_owned().into()).ok_or("it is malformed")?;
        literal::check(&value, self.engine, &self.source, &ty.column_type())?;
        let limit = text_length(ty.kind()).flatten().filter(|_| !ty.has_labels()).unwrap_or(u32::MAX);
        let scale = if let Kind::Decimal { scale, .. } = ty.kind() { scale } else { u32::MAX };
        if text.chars().count() > limit as usize || text.split_once('.').unwrap_or_default().1.len() > scale as usize {
            return Err(Misfit::TooLong);
        }
        let mut sql = Vec::new();
        literal::write(&mut sql, &Cell::Value(value), ty.kind());
        let sql = Value::checked_text(&sql);
        // MySQL takes only an expression for a large column. It prints that, and parses it again under other rules
        // for backslashes, so any string in it would break, even one written as `_utf8mb4 X'..'`.
        Ok(match (ty.is_large() && !self.is_mariadb, ty.kind()) {
            (false, _) => sql.into(),
            (true, Kind::Bytes) => format!("({sql})"),
            (true, _) => format!("(CONVERT(X'{}' USING utf8mb4))", hex::encode(text)),
        })
    }

    fn default_sql(&self) -> Option<String> {
        match (self.default.as_ref().filter(|_| !self.counts)?, DataType::parse(&self.ty)?.kind()) {
            (ColumnDefault::Constant(text), _) => self.literal(text).ok(),
            (ColumnDefault::Now, Kind::Timestamp { digits } | Kind::Instant { digits }) => {
                Some(format!("CURRENT_TIMESTAMP({digits})"))
            }
            _ => None,
        }
    }

    /// `default` stands in for its own.
    pub fn sql(&self, default: Option<String>) -> String {
        let default = default.or_else(|| self.default_sql()).map(|sql| format!(" DEFAULT {sql}")).unwrap_or_default();
        let null = if self.nullable { "NULL" } else { "NOT NULL" };
        let counts = if self.counts { " AUTO_INCREMENT" } else { "" };
        format!("{} {} {null}{default}{counts}", quote_name(&self.name), self.ty)
    }
}

impl Flavour<'_> {
    /// A MySQL source's own type, or the nearest that this server has. It is parsed, so no text of the stream is run.
    fn native_type(&self, column: &Column) -> Option<String> {
        let ty = DataType::parse(&column.ty.native).filter(|ty| ty.kind() == column.ty.kind)?;
        let is_missing = match ty.name {
            "uuid" | "inet4" | "inet6" => !self.is_mariadb || self.version < (10, 10),
            "vector" => self.version < if self.is_mariadb { (11, 7) } else { (9, 0) },
            _ => false,
        };
        let fallback = |name: &String| match charset_of(name) {
            // The table's own.
            "utf8mb4" => None,
            charset => Some(format!("{charset}_bin")).filter(|name| self.collations.has(name)),
        };
        let collation = column.collation.as_ref().filter(|_| ty.has_charset());
        let collation =
            collation.and_then(|name| if self.collations.has(name) { Some(name.clone()) } else { fallback(name) });
        let collation = collation.map(|name| format!(" COLLATE {name}")).unwrap_or_default();
        Some(match ty.name {
            "vector" if is_missing => "LONGBLOB".into(),
            _ if is_missing => "VARCHAR(45)".into(),
            "enum" if has_unprintable_label(column) => format!("VARCHAR(255){collation}"),
            "set" if has_unprintable_label(column) => format!("TEXT{collation}"),
            _ => ty.sql(false) + &collation,
        })
    }

    pub fn type_sql(&self, source: &TableDef, column: &Column, room: Room) -> String {
        let chosen = self.choices.of(source, column).and_then(DataType::parse).map(|ty| ty.sql(false));
        let native = || (source.engine == Engine::MySql).then(|| self.native_type(column)).flatten();
        chosen.or_else(native).unwrap_or_else(|| type_of_kind(column.ty.kind, room))
    }

    pub fn lay_out(&self, source: &TableDef) -> (Vec<ColumnLine>, Vec<KeyLine>) {
        let primary = source.unique_keys.iter().find(|key| key.primary && !key.deferrable);
        let primary = primary.map_or(&source.key, |key| &key.columns);
        let mut in_row = KEY_CHARACTERS;
        let mut in_page = 0;
        let mut numbers = 0;
        let mut columns = Vec::new();
        let mut bounded = Vec::new();
        for (index, column) in source.columns.iter().enumerate() {
            let keys = [primary, &source.key].into_iter().filter(|key| key.contains(&index));
            let length = text_length(column.ty.kind).flatten().unwrap_or(0);
            let on_page = if length < 64 { length } else { 0 };
            numbers += usize::from(column.ty.kind == Kind::Numeric);
            let room = match keys.map(|key| key_share(source, key, index)).min() {
                Some(share) => Room::Key(if length == 0 { share } else { share.min(length) }),
                None if column.ty.kind == Kind::Numeric && numbers > WIDEST_NUMBERS => Room::Outside,
                None if length > 0
                    && (in_row.saturating_add(length) > ROW_CHARACTERS || in_page + on_page > PAGE_CHARACTERS) =>
                {
                    Room::Outside
                }
                None => {
                    in_row += length;
                    in_page += on_page;
                    Room::Row
                }
            };
            let ty = self.type_sql(source, column, room);
            bounded.push(match room {
                _ if ty.starts_with("LONG") => None,
                // The source's keys have the prefixes that they need.
                _ if source.engine == Engine::MySql => Some(0),
                Room::Key(share) if text_length(column.ty.kind).is_some() => Some(share),
                _ => Some(if length == 0 { 8 } else { length }),
            });
            let name = column.name.clone();
            let default = column.default.clone();
            let nullable = column.nullable;
            let engine = source.engine;
            let source = column.ty.clone();
            columns.push(ColumnLine {
                name,
                ty,
                nullable,
                default,
                counts: false,
                source,
                engine,
                is_mariadb: self.is_mariadb,
            });
        }
        let unique = source.unique_keys.iter().map(|key| (&key.columns, &key.prefixes, !key.deferrable));
        let mut keys = Vec::<KeyLine>::new();
        for (indexed, prefixes, is_unique) in
            unique.chain(source.indexes.iter().map(|i| (&i.columns, &i.prefixes, false)))
        {
            let size: Option<u32> = indexed.iter().map(|index| bounded[*index]).sum();
            let is_hashed = |(at, index): (usize, &usize)| {
                prefixes.get(at).is_none_or(|prefix| *prefix == 0)
                    && DataType::parse(&columns[*index].ty).is_some_and(|ty| ty.is_large() || ty.size() > 3072)
            };
            let fits = size.is_some_and(|size| size <= KEY_CHARACTERS) && !indexed.iter().enumerate().any(is_hashed);
            let share = (KEY_CHARACTERS / indexed.len().max(1) as u32).min(191);
            let part = |(at, index): (usize, &usize)| {
                let is_cut = !fits && (bounded[*index].is_none_or(|length| length > share) || is_hashed((at, index)));
                let prefix = prefixes.get(at).copied().filter(|prefix| *prefix > 0).or(is_cut.then_some(share));
                quote_name(&columns[*index].name) + &prefix.map(|prefix| format!("({prefix})")).unwrap_or_default()
            };
            // MySQL cannot defer a check or make a long value unique. The source has done both, so an index is enough.
            let (kind, word) = match (fits && is_unique, indexed == primary) {
                (false, _) => (IndexKind::Plain, "KEY"),
                (true, true) if keys.iter().all(|key| key.kind != IndexKind::Primary) => {
                    (IndexKind::Primary, "PRIMARY KEY")
                }
                (true, _) => (IndexKind::Unique, "UNIQUE KEY"),
            };
            let sql = format!("{word} ({})", indexed.iter().enumerate().map(part).collect::<Vec<_>>().join(", "));
            let key = KeyLine { kind, columns: indexed.iter().map(|at| columns[*at].name.clone()).collect(), sql };
            keys.extend((!keys.contains(&key) && indexed.len() <= 16 && keys.len() < 64).then_some(key));
        }
        for line in &mut columns {
            line.nullable &= !keys.iter().any(|key| key.kind == IndexKind::Primary && key.columns.contains(&line.name));
        }
        // A table has one counter at most, on a column that leads a key.
        let may_count = |(line, column): &(&mut ColumnLine, &Column)| {
            column.identity && !line.nullable && keys.iter().any(|key| key.columns.first() == Some(&line.name))
        };
        columns.iter_mut().zip(&source.columns).find(may_count).into_iter().for_each(|(line, _)| line.counts = true);
        (columns, keys)
    }

    pub fn create_table(&self, source: &TableDef, name: &str) -> String {
        let (columns, keys) = self.lay_out(source);
        let filler = columns.is_empty().then(|| format!("{FILLER} TINYINT"));
        let lines: Vec<_> = columns
            .iter()
            .map(|line| line.sql(None))
            .chain(filler)
            .chain(keys.into_iter().map(|key| key.sql))
            .collect();
        // Keys that differ in letter case or trailing blanks stay different.
        let collation = if self.is_mariadb { "utf8mb4_nopad_bin" } else { "utf8mb4_0900_bin" };
        format!(
            "CREATE TABLE {name} (\n  {}\n) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE={collation}",
            lines.join(",\n  ")
        )
    }
}
