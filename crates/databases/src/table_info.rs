//! What a database's catalog says of a table.

use strait_schemas::TableDef;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trigger {
    pub name: String,
    /// Whether it fires even for a session that applies replicated changes.
    pub unstoppable: bool,
    /// Its statements, where the catalog shows them.
    pub body: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IndexKind {
    Primary,
    Unique,
    Plain,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IndexInfo {
    pub name: String,
    pub kind: IndexKind,
    pub columns: Vec<String>,
    pub is_constraint: bool,
}

/// As the server estimates it.
pub struct TableSize {
    /// None if it has no estimate yet.
    pub rows: Option<u64>,
    /// With its indexes.
    pub bytes: u64,
}

/// What shows how an ALTER has treated a table.
#[derive(Clone, Debug, Default)]
pub struct Storage {
    /// Changes when the table is written anew.
    pub files: i64,
    /// Changes when a column's entry in the catalog does, and on MySQL with its triggers.
    pub columns: i64,
    /// By column id, the value of the rows that are older than that column.
    pub missing: Vec<(u32, String)>,
}

/// A table's definition, with what else matters for writing to it.
#[derive(Clone, Debug)]
pub struct TableInfo {
    pub def: TableDef,
    /// For each column, its type with no length or precision. A cast to that cuts nothing.
    pub plain_types: Vec<String>,
    /// Columns that an insert may set and an update may not.
    pub insert_only: Vec<usize>,
    /// Columns that an insert must set.
    pub required: Vec<usize>,
    pub partitioned: bool,
    pub transactional: bool,
    /// Whether a foreign key leads to it or from it.
    pub has_foreign_keys: bool,
    pub triggers: Vec<Trigger>,
    /// This login may not see its triggers, so there may be more.
    pub hides_triggers: bool,
    pub indexes: Vec<IndexInfo>,
    pub storage: Storage,
}

impl TableInfo {
    /// Of a table that has nothing to it but its definition.
    pub fn plain(def: TableDef) -> Self {
        Self {
            plain_types: def.columns.iter().map(|column| column.ty.native.clone()).collect(),
            def,
            insert_only: vec![],
            required: vec![],
            partitioned: false,
            transactional: true,
            has_foreign_keys: false,
            triggers: vec![],
            hides_triggers: false,
            indexes: vec![],
            storage: Storage::default(),
        }
    }

    pub(crate) fn index(&self, kind: IndexKind, columns: &[String]) -> Option<&IndexInfo> {
        self.indexes.iter().find(|index| index.kind == kind && index.columns == columns)
    }
}
