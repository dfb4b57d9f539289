//! A change to a table's definition, in no engine's SQL.

use crate::{Column, ColumnType, Kind, Position, TableDef, TableId};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::sync::Arc;

/// The table before and after. Columns with the same id are the same column, whatever their names and places.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ddl {
    pub table: TableId,
    pub position: Position,
    /// The position of the stream's last change before it.
    pub follows: Position,
    /// None when the table is created, or joins the stream.
    pub before: Option<Arc<TableDef>>,
    /// None when it is dropped.
    pub after: Option<Arc<TableDef>>,
    /// By an added column's id, the value that the older rows have in it, as text. In the others they have NULL.
    pub fills: Vec<(u32, String)>,
    /// The capture does not take this DDL, so no sink applies it. It renames the table, and is in the stream only so
    /// that a reader who lags knows each change by the name that its table had then.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub only_informs: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DdlKind {
    CreateTable,
    DropTable,
    RenameTable,
    AlterTable,
    TruncateTable,
    CreateIndex,
    DropIndex,
}

impl Ddl {
    /// The definition that names the table: the older one, if it has two.
    pub fn subject(&self) -> Option<&Arc<TableDef>> {
        self.before.as_ref().or(self.after.as_ref())
    }

    pub fn is_consistent(&self) -> bool {
        self.subject().is_some() && self.before.iter().chain(&self.after).all(|def| def.is_consistent())
    }

    pub fn kind(&self) -> DdlKind {
        let indexes = |def: &TableDef| def.indexes.len() + def.unique_keys.len();
        let primary = |def: &TableDef| def.unique_keys.iter().find(|key| key.primary).cloned();
        match (self.before.as_deref(), self.after.as_deref()) {
            (None, _) => DdlKind::CreateTable,
            (_, None) => DdlKind::DropTable,
            (Some(old), Some(new)) if old.name != new.name => DdlKind::RenameTable,
            (Some(old), Some(new)) if old.columns != new.columns || primary(old) != primary(new) => DdlKind::AlterTable,
            (Some(old), Some(new)) if indexes(new) > indexes(old) => DdlKind::CreateIndex,
            (Some(old), Some(new)) if indexes(new) < indexes(old) => DdlKind::DropIndex,
            _ => DdlKind::AlterTable,
        }
    }
}

/// What it does, in a line.
impl fmt::Display for Ddl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (old, new) = match (&self.before, &self.after) {
            (Some(old), Some(new)) => (old, new),
            (None, Some(new)) => return write!(f, "create {}", new.name),
            (old, None) => return old.iter().try_for_each(|old| write!(f, "drop {}", old.name)),
        };
        let mut parts = Vec::from_iter((old.name != new.name).then(|| format!("rename to {}", new.name)));
        let dropped = old.columns.iter().filter(|column| new.counterpart(column).is_none());
        parts.extend(dropped.map(|column| format!("drop {}", column.name)));
        for column @ Column { name, ty, .. } in &new.columns {
            match old.counterpart(column) {
                None => parts.push(format!("add {name} {}", ty.native)),
                Some(was) if was.name != *name => parts.push(format!("rename {} to {name}", was.name)),
                Some(was) if was != column => parts.push(format!("change {name} {}", ty.native)),
                Some(_) => {}
            }
        }
        let what = if parts.is_empty() { "its keys, indexes or column order".into() } else { parts.join(", ") };
        write!(f, "alter {}: {what}", old.name)
    }
}

impl TableDef {
    /// The column that is `other`, which is of another version of this table. One with no id goes by its name.
    pub fn counterpart(&self, other: &Column) -> Option<&Column> {
        let is_same = |column: &&Column| match (column.id, other.id) {
            (0, _) | (_, 0) => column.name == other.name,
            (id, other) => id == other,
        };
        self.columns.iter().find(is_same)
    }

    /// Whether a target has anything to do to get from one to the other.
    pub fn is_shaped_like(&self, other: &Self) -> bool {
        (&self.name, &self.columns, &self.key, &self.unique_keys, &self.indexes, &self.foreign_keys)
            == (&other.name, &other.columns, &other.key, &other.unique_keys, &other.indexes, &other.foreign_keys)
    }

    /// Whether a schema of its key says the same as one of the other's, down to an enum's labels.
    pub fn has_key_like(&self, other: &Self) -> bool {
        let is_like = |(own, other): (&Column, &Column)| {
            let labels = [own, other].map(|column| column.ty.enumeration.as_ref().map(|listed| &listed.labels));
            (&own.name, own.ty.kind, own.nullable, labels[0]) == (&other.name, other.ty.kind, other.nullable, labels[1])
        };
        let mut pairs = self.key.iter().zip(&other.key).map(|(own, at)| (&self.columns[*own], &other.columns[*at]));
        self.key.len() == other.key.len() && pairs.all(is_like)
    }

    /// Whether its columns have the same names and kinds, and its key is alike and in the same places.
    pub fn has_rows_like(&self, other: &Self) -> bool {
        let is_like = |(own, other): (&Column, &Column)| own.name == other.name && own.ty.kind == other.ty.kind;
        self.key == other.key
            && self.has_key_like(other)
            && self.columns.len() == other.columns.len()
            && self.columns.iter().zip(&other.columns).all(is_like)
    }

    /// Whether a name now stands for another column than in `earlier`. Only columns with ids can tell.
    pub fn reuses_name_of(&self, earlier: &Self) -> bool {
        let id_then = |column: &Column| earlier.column_index(&column.name).map(|at| earlier.columns[at].id);
        self.columns.iter().any(|column| id_then(column).is_some_and(|id| id != column.id && id != 0 && column.id != 0))
    }

    /// The first column whose values may not be what they were under `earlier`.
    pub fn converted_column(&self, earlier: &Self) -> Option<&Column> {
        self.columns.iter().find(|column| match earlier.counterpart(column) {
            Some(was) => !was.ty.keeps_values_as(&column.ty) || (column.generated.is_some() && was.generated.is_none()),
            None => column.generated.is_some(),
        })
    }
}

impl ColumnType {
    /// Whether every value of this type is the same value under `new`, however an engine converts it.
    pub fn keeps_values_as(&self, new: &Self) -> bool {
        let within = |old: Option<u32>, new: Option<u32>| new.is_none_or(|new| old.is_some_and(|old| old <= new));
        let plain = |ty: &Self, names: &[&str]| names.iter().any(|name| ty.native.starts_with(name));
        let integers = ["tinyint", "smallint", "mediumint", "int", "bigint"];
        let is_integer = |ty| plain(ty, &integers);
        if let Some((old, newer)) = self.enumeration.as_ref().zip(new.enumeration.as_ref()) {
            let is_same_family = self.kind == new.kind && plain(self, &["set("]) == plain(new, &["set("]);
            // A set prints its members in the order of its labels.
            let keeps_labels = match plain(self, &["set("]) {
                true => newer.labels.starts_with(&old.labels),
                false => old.labels.iter().all(|label| newer.labels.contains(label)),
            };
            let mut identified = old.ids.iter().zip(&old.labels);
            let keeps_ids = identified.all(|label| newer.ids.iter().zip(&newer.labels).any(|other| other == label));
            return is_same_family
                && keeps_ids
                && keeps_labels
                && (&old.schema, &old.name) == (&newer.schema, &newer.name);
        }
        match (self.kind, new.kind) {
            _ if self.native == new.native => true,
            // MySQL's text types differ in a limit that the kind does not show.
            (Kind::Text { max_length: None }, Kind::Text { max_length: None }) => {
                let sizes = ["tinytext", "text", "mediumtext", "longtext"];
                let size = |ty: &Self| sizes.iter().position(|name| ty.native == *name);
                size(self).zip(size(new)).is_some_and(|(old, new)| old <= new)
            }
            (Kind::Text { max_length: old }, Kind::Text { max_length: limit }) => {
                within(old, limit) && !plain(new, &["tinytext", "name", "bpchar"])
            }
            (Kind::Char { length: old }, Kind::Char { length }) => old <= length,
            (Kind::Int { bits: old }, Kind::Int { bits }) => {
                let size = |ty: &Self| integers.iter().position(|name| ty.native.starts_with(name));
                let is_unsigned = |ty: &Self| ty.native.contains("unsigned");
                let holds = if is_unsigned(self) == is_unsigned(new) {
                    size(self) <= size(new)
                } else {
                    is_unsigned(self) && size(self) < size(new)
                };
                old <= bits && is_integer(self) && is_integer(new) && holds
            }
            (Kind::Decimal { precision: old, scale: had }, Kind::Decimal { precision, scale }) => {
                let is_decimal = |ty| plain(ty, &["decimal", "numeric"]) && !ty.native.contains("unsigned");
                had == scale && old <= precision && is_decimal(self) && is_decimal(new)
            }
            (Kind::Time { digits: old }, Kind::Time { digits })
            | (Kind::Timestamp { digits: old }, Kind::Timestamp { digits })
            | (Kind::Instant { digits: old }, Kind::Instant { digits }) => old <= digits,
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_widening_keeps_values() {
        let ty = |kind, native: &str| Column::new("c", kind, native).ty;
        let int = |bits, native| ty(Kind::Int { bits }, native);
        let text = |max_length, native| ty(Kind::Text { max_length }, native);
        for (narrow, wide) in [
            (int(32, "integer"), int(64, "bigint")),
            (int(16, "tinyint"), int(16, "smallint")),
            (int(16, "tinyint unsigned"), int(32, "int")),
            (text(Some(4), "varchar(4)"), text(None, "text")),
            (text(None, "text"), text(None, "longtext")),
            (ty(Kind::Time { digits: 0 }, "time"), ty(Kind::Time { digits: 3 }, "time(3)")),
        ] {
            assert!(narrow.keeps_values_as(&wide) && !wide.keeps_values_as(&narrow), "{}", narrow.native);
        }
        assert!(!int(32, "int").keeps_values_as(&int(64, "int unsigned")));
        assert!(!int(16, "year").keeps_values_as(&int(32, "int")));
    }
}
