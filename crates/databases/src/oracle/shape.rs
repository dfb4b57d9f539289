//! A table as Oracle has it. Capture stores this with the stream, so fields are only ever added.

use super::types::DataType;
use super::values::from_text;
use serde::{Deserialize, Serialize};
use strait_schemas::{Column, ColumnDefault, Engine, Index, Kind, TableDef, TableId, TableName, UniqueKey};

/// LogMiner passes over a table with a longer name in it.
const LONGEST_NAME: usize = 30;

/// What updates and deletes carry of the old row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Logging {
    #[default]
    Nothing,
    PrimaryKey,
    All,
}

/// A key or an index on plain columns, which it names by their ids.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Key {
    /// Empty where the server made one up, and the log does not show it.
    pub name: String,
    pub columns: Vec<u32>,
    pub is_unique: bool,
    pub is_primary: bool,
    pub is_constraint: bool,
    pub is_deferrable: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    pub columns: Vec<Column>,
    pub keys: Vec<Key>,
    /// Virtual and hidden columns. The log may name them, and the stream leaves them out.
    pub passed_over: Vec<String>,
    /// Whether a row may be stored otherwise than as its columns' values, in their order.
    pub is_irregular: bool,
    pub logging: Logging,
    pub last_column_id: u32,
    /// The ids of columns that may have been added with a default, whatever they have now.
    #[serde(default)]
    pub had_defaults: Vec<u32>,
    /// It loses rows with its parent's partitions, and the log says nothing of that.
    #[serde(default)]
    pub is_partitioned_by_reference: bool,
}

/// A column's DEFAULT, as it was typed.
pub fn default_of(ty: DataType, text: &str) -> Option<ColumnDefault> {
    let text = text.trim();
    let word = text.to_ascii_uppercase();
    let string =
        text.strip_prefix(['N', 'n']).unwrap_or(text).strip_prefix('\'').and_then(|rest| rest.strip_suffix('\''));
    let string = string.filter(|inner| !inner.replace("''", "").contains('\'')).map(|inner| inner.replace("''", "'"));
    let constant = match ty.kind() {
        _ if matches!(&*word, "" | "NULL" | "''") => return None,
        Kind::Timestamp { .. } | Kind::Instant { .. }
            if ["SYSDATE", "SYSTIMESTAMP", "CURRENT_DATE", "CURRENT_TIMESTAMP", "LOCALTIMESTAMP"].contains(&&*word) =>
        {
            return Some(ColumnDefault::Now);
        }
        Kind::Char { .. } | Kind::Text { .. } => string,
        // One with more places than the column has would be rounded.
        kind @ (Kind::Int { .. } | Kind::Decimal { .. }) => {
            let scale = if let Kind::Decimal { scale, .. } = kind { scale as usize } else { 0 };
            let number = from_text(ty, &text.replace(' ', "")).map(|value| value.to_string());
            number.filter(|number| number.split_once('.').unwrap_or_default().1.len() <= scale)
        }
        Kind::Numeric if ty.scale.is_none() && ty.size.is_none() => {
            from_text(ty, &text.replace(' ', "")).map(|value| value.to_string())
        }
        _ => None,
    };
    Some(constant.map_or_else(|| ColumnDefault::Expression(text.into()), ColumnDefault::Constant))
}

impl Shape {
    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    pub fn add_column(&mut self, column: Column) {
        self.last_column_id += 1;
        self.columns.push(Column { id: self.last_column_id, ..column });
    }

    /// Whether a NULL in the log may stand for a value. A column that is added with a default is not written into the
    /// older rows, and the log has what is stored.
    pub fn may_log_null_for(&self, column: &Column) -> bool {
        !column.nullable || self.is_irregular && (column.default.is_some() || self.had_defaults.contains(&column.id))
    }

    /// Gives its columns the ids that they have in an earlier shape of the table, by name.
    pub fn take_ids_of(&mut self, earlier: &Self) {
        let old = self.columns.clone();
        let mut last = earlier.last_column_id;
        for column in &mut self.columns {
            last += u32::from(earlier.column(&column.name).is_none());
            column.id = earlier.column(&column.name).map_or(last, |was| was.id);
        }
        for id in self.keys.iter_mut().flat_map(|key| &mut key.columns).chain(&mut self.had_defaults) {
            *id = old.iter().zip(&self.columns).find(|(was, _)| was.id == *id).map_or(0, |(_, column)| column.id);
        }
        self.last_column_id = last;
    }

    pub fn def(&self, id: TableId, version: u32, name: TableName) -> TableDef {
        let places = |key: &Key| -> Option<Vec<_>> {
            key.columns.iter().map(|id| self.columns.iter().position(|column| column.id == *id)).collect()
        };
        let mut keys: Vec<_> = self.keys.iter().filter_map(|key| Some((key, places(key)?))).collect();
        keys.sort_by_key(|(key, places)| (!key.is_primary, !key.is_unique, places.len(), places.clone()));
        let mut def = TableDef {
            id,
            version,
            engine: Engine::Oracle,
            name,
            columns: self.columns.clone(),
            key: Vec::new(),
            unique_keys: Vec::new(),
            foreign_keys: Vec::new(),
            indexes: Vec::new(),
            logs_whole_rows: self.logging == Logging::All,
        };
        for (at, (key, columns)) in keys.iter().cloned().enumerate() {
            if keys[..at].iter().any(|(_, other)| *other == columns) {
                continue;
            }
            columns.iter().filter(|_| key.is_primary).for_each(|at| def.columns[*at].nullable = false);
            let identifies = key.is_unique && !key.is_deferrable && columns.iter().all(|at| !def.columns[*at].nullable);
            if identifies && def.key.is_empty() {
                def.key.clone_from(&columns);
            }
            let primary = key.is_primary;
            let deferrable = key.is_deferrable;
            let prefixes = Vec::new();
            match key.is_unique {
                true => def.unique_keys.push(UniqueKey { columns, primary, deferrable, prefixes }),
                false => def.indexes.push(Index { columns, prefixes }),
            }
        }
        def
    }

    /// Whether every update and delete says which row it is of.
    pub fn logs_enough(&self) -> bool {
        let has_primary = self.keys.iter().any(|key| key.is_primary && !key.is_deferrable);
        self.logging >= if has_primary { Logging::PrimaryKey } else { Logging::All }
    }

    /// Why LogMiner cannot give this table's changes, with the SQL that would mend it.
    pub fn obstacles(&self, name: &TableName) -> Vec<(String, String)> {
        let table = super::quote_table(name);
        let is_long = |name: &str| name.len() > LONGEST_NAME;
        let too_long =
            |what: &str| format!("{what} is over {LONGEST_NAME} bytes long, so LogMiner passes the table over");
        let mut found = Vec::new();
        if is_long(&name.schema) {
            found.push((too_long("its schema's name"), "-- move the table to a schema with a shorter name".into()));
        }
        if is_long(&name.table) {
            found.push((too_long("its name"), format!("ALTER TABLE {table} RENAME TO a_shorter_name;")));
        }
        for Column { name, ty, .. } in &self.columns {
            let column = super::quote_name(name);
            if is_long(name) {
                let fix = format!("ALTER TABLE {table} RENAME COLUMN {column} TO a_shorter_name;");
                found.push((too_long(&format!("the name of its column {name}")), fix));
            }
            if DataType::parse(&ty.native).is_none_or(DataType::is_extended) {
                let fix = match &*ty.native {
                    "LONG" => format!("ALTER TABLE {table} MODIFY ({column} CLOB);"),
                    "LONG RAW" => format!("ALTER TABLE {table} MODIFY ({column} BLOB);"),
                    _ => format!(
                        "ALTER TABLE {table} SET UNUSED ({column}); -- once its values are in a column of another type"
                    ),
                };
                found
                    .push((format!("its column {name} is {}, which Strait cannot read from LogMiner", ty.native), fix));
            }
        }
        found
    }
}
