//! The types that a user has chosen for the columns that Strait creates. No I/O.

use strait_schemas::{Column, TableDef};

/// Each has a source's column or type, and the target's type for that.
#[derive(Clone, Debug, Default)]
pub struct TypeChoices(pub Vec<(String, String)>);

fn without_blanks(text: &str) -> String {
    text.to_lowercase().split_whitespace().collect()
}

/// The names by which a choice may mean this column, the most particular first.
fn names(table: &TableDef, column: &Column) -> [String; 4] {
    let native = &column.ty.native;
    let sizeless =
        native.split_once('(').zip(native.rsplit_once(')')).map(|((head, _), (_, tail))| [head, tail].concat());
    let own = format!("{}.{}", table.name.table, column.name);
    [format!("{}.{own}", table.name.schema), own, native.clone(), sizeless.unwrap_or_default()]
        .map(|name| without_blanks(&name))
}

impl TypeChoices {
    pub fn of(&self, table: &TableDef, column: &Column) -> Option<&str> {
        self.0.first()?;
        let choice = |name: &String| self.0.iter().rfind(|(subject, _)| without_blanks(subject) == *name);
        names(table, column).iter().find_map(choice).map(|(_, ty)| &**ty)
    }

    /// The columns and types that are chosen for, and that none of `tables` has.
    pub fn unmatched<'a>(&self, tables: impl Iterator<Item = &'a TableDef> + Clone) -> Vec<&str> {
        let is_matched = |subject: &str| {
            let subject = without_blanks(subject);
            tables.clone().any(|table| table.columns.iter().any(|column| names(table, column).contains(&subject)))
        };
        self.0.iter().map(|(subject, _)| &**subject).filter(|subject| !is_matched(subject)).collect()
    }
}
