use crate::TableInfo;
use strait_runtime::{Code, Error};
use strait_schemas::{Column, Misfit, TableDef};

/// A change to a target table's columns and keys, once its renames are done. Columns go by name, as the target spells
/// it. Only what differs between the two definitions is touched, and only if the target still needs it, so the same
/// change can be made again after a crash.
#[derive(Clone, Copy)]
pub struct Reshape<'a> {
    pub table: &'a TableInfo,
    pub before: &'a TableDef,
    pub after: &'a TableDef,
    pub fills: &'a [(u32, String)],
    pub rows: Rows,
}

/// What the rows of a table that is altered are worth.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rows {
    /// They are the source's, and no value may change.
    Current,
    /// They stand in until a load replaces them. Their values are cast, and a new column gets any that it will take.
    Outdated,
    /// As outdated ones, but a column that changes its type loses its values.
    Blanked,
    None,
}

impl Reshape<'_> {
    /// The target's columns that are to go.
    pub(crate) fn dropped(&self) -> impl Iterator<Item = &Column> {
        let has = |def: &TableDef, column: &Column| def.column_index(&column.name).is_some();
        self.table.def.columns.iter().filter(move |column| has(self.before, column) && !has(self.after, column))
    }

    pub(crate) fn fill(&self, column: &Column) -> Option<&str> {
        self.fills.iter().find(|(id, _)| *id == column.id && self.rows != Rows::None).map(|(_, text)| text.as_str())
    }

    pub(crate) fn misfit(&self, column: &Column, why: Misfit) -> Error {
        let name = &column.name;
        let table = &self.table.def.name;
        Error::new(
            Code::ValueDoesNotFit,
            format!("column {name} of {table} cannot hold the value that its older rows have: {why}"),
        )
        .remedy(match why {
            Misfit::CharacterZero => "add it yourself, with that default as REPLACEBADCHAR gives it, and start again",
            _ => "add it yourself, with a type that holds that value as its default, and start again",
        })
    }
}
