//! Table definitions. Their JSON form is stored in every value schema, so fields are only ever added.

use crate::Cell;
use crate::types::{ColumnType, Kind};
use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Engine {
    Postgres,
    MySql,
    Oracle,
}

impl Engine {
    /// How it stores a name that was typed with no quotes.
    pub fn fold(self, name: &str) -> String {
        match self {
            Self::Postgres => name.to_ascii_lowercase(),
            Self::MySql => name.into(),
            Self::Oracle => name.to_ascii_uppercase(),
        }
    }

    /// One of its names, for `target`. What needs no quotes in Oracle is upper case there, and lower case elsewhere.
    /// PostgreSQL keeps only the start of a long name.
    pub fn spell_for(self, target: Self, name: &str) -> String {
        let name = if target == Self::Postgres { &name[..name.floor_char_boundary(63)] } else { name };
        let lower = name.to_ascii_lowercase();
        let upper = name.to_ascii_uppercase();
        match (self == Self::Oracle, target == Self::Oracle) {
            (true, false) if name == upper => lower,
            // Oracle refuses that one name even in quotes.
            (false, true) if name == lower && name != "rowid" => upper,
            _ => name.into(),
        }
    }
}

/// Identifies a table within its source, and survives a rename.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableId(pub i64);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableName {
    /// An Oracle container.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container: Option<String>,
    pub schema: String,
    pub table: String,
}

impl TableName {
    pub fn new(schema: impl Into<String>, table: impl Into<String>) -> Self {
        Self { container: None, schema: schema.into(), table: table.into() }
    }

    pub fn parts(&self) -> impl Iterator<Item = &str> {
        self.container.as_deref().into_iter().chain([self.schema.as_str(), self.table.as_str()])
    }
}

impl TableName {
    /// As a parameter file or a command names it. A `?` stands for each character that cannot be typed there.
    pub fn pattern(&self) -> String {
        self.pattern_with(false)
    }

    /// The same in quotes, so that it names no table whose letters have another case.
    pub fn quoted_pattern(&self) -> String {
        self.pattern_with(true)
    }

    fn pattern_with(&self, quotes: bool) -> String {
        let part = |part: &str| {
            let is_plain = !quotes && part.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            let is_typable =
                |c: char| !c.is_control() && c != '*' && c != '$' && !('\u{2028}'..='\u{2069}').contains(&c);
            let typed: String = part.chars().map(|c| if is_typable(c) { c } else { '?' }).collect();
            if is_plain { typed } else { format!("\"{}\"", typed.replace('"', "\"\"")) }
        };
        self.parts().map(part).collect::<Vec<_>>().join(".")
    }
}

/// Quotes a part only where it would be ambiguous. Checkpoints store this form.
impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, part) in self.parts().enumerate() {
            f.write_str(if index == 0 { "" } else { "." })?;
            if part.chars().all(|c| c.is_alphanumeric() || c == '_') {
                f.write_str(part)?;
            } else {
                write!(f, "\"{}\"", part.replace('"', "\"\""))?;
            }
        }
        Ok(())
    }
}

/// What a column gets when an insert leaves it out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ColumnDefault {
    /// In the form that [`crate::Value::parse`] reads.
    Constant(String),
    Now,
    /// The next number of a sequence that the column does not own.
    Sequence(TableName),
    /// In the source's SQL.
    Expression(String),
}

fn is_zero(id: &u32) -> bool {
    *id == 0
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    /// Identifies it within its table, and survives a rename. Zero for one that a mapping has made.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub id: u32,
    pub name: String,
    #[serde(rename = "type")]
    pub ty: ColumnType,
    pub nullable: bool,
    /// The source's name for it, unless it is the type's default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub collation: Option<String>,
    /// The expression of a generated column, in the source's SQL.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub generated: Option<String>,
    /// Filled from a counter when an insert leaves it out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub identity: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default: Option<ColumnDefault>,
}

impl Column {
    /// A nullable column with nothing special about it.
    pub fn new(name: impl Into<String>, kind: Kind, native: impl Into<String>) -> Self {
        let ty = ColumnType { kind, native: native.into(), enumeration: None };
        let name = name.into();
        Self { id: 0, name, ty, nullable: true, collation: None, generated: None, identity: false, default: None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UniqueKey {
    pub columns: Vec<usize>,
    pub primary: bool,
    /// Two rows may share it for a moment, so it does not identify a row.
    pub deferrable: bool,
    /// As an [`Index`] has them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub prefixes: Vec<u32>,
}

/// An ordinary index on columns.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Index {
    pub columns: Vec<usize>,
    /// For each column, how much of its start is indexed, with zero for all of it. Empty if that is so for each.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub prefixes: Vec<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReferentialAction {
    NoAction,
    Restrict,
    Cascade,
    SetNull,
    SetDefault,
}

impl ReferentialAction {
    /// Whether it changes the child's rows.
    pub fn acts(self) -> bool {
        !matches!(self, Self::NoAction | Self::Restrict)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ForeignKey {
    pub columns: Vec<usize>,
    pub parent: TableName,
    pub parent_columns: Vec<String>,
    pub on_update: ReferentialAction,
    pub on_delete: ReferentialAction,
}

impl ForeignKey {
    pub fn acts(&self) -> bool {
        self.on_update.acts() || self.on_delete.acts()
    }
}

/// A table as it was for a stretch of the log. A change to it makes a new version.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableDef {
    pub id: TableId,
    pub version: u32,
    pub engine: Engine,
    pub name: TableName,
    pub columns: Vec<Column>,
    /// The columns that identify a row. With none, only the whole before image does.
    pub key: Vec<usize>,
    pub unique_keys: Vec<UniqueKey>,
    pub foreign_keys: Vec<ForeignKey>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub indexes: Vec<Index>,
    /// Whether updates and deletes are set to carry the whole old row. It is for advice: a change says what it holds.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub logs_whole_rows: bool,
}

impl TableDef {
    pub fn column_index(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.name == name)
    }

    /// The foreign keys whose actions change this table's rows with no trace in its source's log.
    pub fn unlogged_cascades(&self) -> impl Iterator<Item = &ForeignKey> {
        self.foreign_keys.iter().filter(|key| self.engine == Engine::MySql && key.acts())
    }

    /// Whether every key refers to columns that exist. Check it on any definition read from outside.
    pub fn is_consistent(&self) -> bool {
        let unique = self.unique_keys.iter().flat_map(|key| &key.columns);
        let foreign = self.foreign_keys.iter().flat_map(|key| &key.columns);
        let indexed = self.indexes.iter().flat_map(|index| &index.columns);
        self.key.iter().chain(unique).chain(foreign).chain(indexed).all(|index| *index < self.columns.len())
    }

    /// What makes its source log whole old rows.
    pub fn whole_rows_sql(&self) -> String {
        let name =
            [&self.name.schema, &self.name.table].map(|part| format!("\"{}\"", part.replace('"', "\"\""))).join(".");
        match self.engine {
            Engine::MySql => "SET GLOBAL binlog_row_image = FULL;".into(),
            Engine::Postgres => format!("ALTER TABLE {name} REPLICA IDENTITY FULL;"),
            Engine::Oracle => format!("ALTER TABLE {name} ADD SUPPLEMENTAL LOG DATA (ALL) COLUMNS;"),
        }
    }

    /// Whether the log has a column's old value, where it logs whole rows.
    pub fn logs_old_values(&self, column: &Column) -> bool {
        let is_large =
            self.engine == Engine::Oracle && ["CLOB", "NCLOB", "BLOB", "XMLTYPE"].contains(&&*column.ty.native);
        column.generated.is_none() && !is_large
    }

    /// With its columns named as a new table of `target` has them. Two that would then be one keep their spelling.
    #[must_use]
    pub fn spelt_for(&self, target: Engine) -> Self {
        let mut spelt = self.clone();
        for column in &mut spelt.columns {
            let name = self.engine.spell_for(target, &column.name);
            if self.column_index(&name).is_none() {
                column.name = name;
            }
        }
        spelt
    }

    /// `(id=7)` for messages. Only its values tell a keyless row from others, and those never reach a log.
    pub fn describe_key(&self, row: &[Cell]) -> String {
        if self.key.is_empty() { "(no key)".into() } else { self.describe_columns(row, &self.key) }
    }

    pub fn describe_columns(&self, row: &[Cell], shown: &[usize]) -> String {
        let pair = |index: &usize| Some(format!("{}={}", self.columns.get(*index)?.name, row.get(*index)?));
        format!("({})", shown.iter().filter_map(pair).collect::<Vec<_>>().join(", "))
    }
}
