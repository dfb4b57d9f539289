//! The two inventories, with what the sink makes of the tables. No I/O.

use crate::copies::Copies;
use crate::inventory::{Inventory, Object};
use crate::spellings::{Likeness, Spellings};
use std::collections::{BTreeMap, BTreeSet};
use strait_databases::TableInfo;
use strait_params::replicated_name;
use strait_runtime::Login;
use strait_schemas::{Column, Kind, TableName};
use strait_sink::MappedTable;

pub const TARGET_HAS_ANOTHER: &str = "the target has another of that name, which stays";
pub const STILL_DIFFERENT: &str = "the target's has been altered to match, and still differs";

pub struct Comparison<'a> {
    pub source: &'a Inventory,
    pub target: &'a Inventory,
    pub source_login: &'a Login,
    pub target_login: &'a Login,
    /// By the source's name.
    pub tables: &'a BTreeMap<TableName, MappedTable>,
    pub spellings: &'a Spellings,
    pub copies: &'a Copies,
}

/// A table that the target has under the name by which the source's other objects know it.
pub struct TablePair<'a> {
    pub source: &'a TableInfo,
    pub target: &'a TableInfo,
    mapped: &'a MappedTable,
}

/// The names and types of a table's columns, in any order.
pub fn columns(table: &TableInfo) -> BTreeSet<(&str, &str)> {
    table.def.columns.iter().map(|column| (&*column.name, &*column.ty.native)).collect()
}

impl TablePair<'_> {
    /// Fails, with the reason, unless the target table holds the source's rows as they are.
    pub fn check_verbatim(&self) -> Result<(), &'static str> {
        self.mapped.is_verbatim.then_some(()).ok_or("its rows are filtered or mapped, so the target's definition stays")
    }

    /// Each of the source's columns with the target's, where that is plain text or a small number by no choice of the user's.
    pub fn plain_columns(&self) -> impl Iterator<Item = (&Column, &Column)> {
        let is_plain = |own: &Column| {
            matches!(own.ty.kind, Kind::Text { .. } | Kind::Char { .. } | Kind::Int { bits: 16 })
                || own.ty.native == "json"
        };
        self.column_pairs().filter(move |(column, own)| is_plain(own) && !self.mapped.chosen.contains(&column.name))
    }

    pub fn column_pairs(&self) -> impl Iterator<Item = (&Column, &Column)> {
        let own = |column: &Column| self.target.def.columns.iter().find(|own| own.name == column.name);
        self.source.def.columns.iter().filter_map(move |column| Some((column, own(column)?)))
    }

    /// Fails, with the reason, unless the target table can take the source's definition with no value lost or changed.
    pub fn check_redefinable(&self) -> Result<(), &'static str> {
        self.check_verbatim()?;
        if columns(self.source) != columns(self.target) {
            return Err("the target's has other columns or types, so its definition stays");
        }
        Ok(())
    }

    /// Whether the target's index is one that a sink would make for one of the source's, under a name of the target's choice.
    pub fn is_stand_in(&self, name: &str) -> bool {
        let Some(index) = self.target.indexes.iter().find(|index| index.name == name) else { return false };
        self.source.indexes.iter().any(|own| (own.kind, &own.columns) == (index.kind, &index.columns))
    }
}

impl<'a> Comparison<'a> {
    /// `object` is the source's.
    pub fn likeness(&self, object: &Object) -> Likeness {
        self.spellings.likeness(object, self.target.find(object))
    }

    /// Fails with the reason why there is none.
    pub fn pair(&self, name: &TableName) -> Result<TablePair<'a>, &'static str> {
        let mapped = self.tables.get(name).ok_or("its table is not replicated")?;
        if mapped.target != replicated_name(name, self.source_login, self.target_login) {
            return Err("its table has another name on the target");
        }
        let both = self.source.tables.get(name).zip(self.target.tables.get(&mapped.target));
        let (source, target) = both.ok_or("its table is not on the target yet")?;
        Ok(TablePair { source, target, mapped })
    }
}
