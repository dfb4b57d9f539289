use strait_params::{ColumnName, NamePart, Place, nearest};
use strait_runtime::{Code, Error, Result};
use strait_schemas::{Column, TableDef};

/// For each source column, the target's of that name, as far as the target keeps it. Letter case counts only where it tells two columns apart.
pub fn pair_columns(source: &TableDef, target: &TableDef) -> Vec<Option<usize>> {
    let mut places = Vec::new();
    for column in &source.columns {
        let loosely = || {
            let names =
                [column.name.to_lowercase(), source.engine.spell_for(target.engine, &column.name).to_lowercase()];
            let alike = |other: &Column| names.contains(&other.name.to_lowercase());
            let found =
                target.columns.iter().position(|other| alike(other) && source.column_index(&other.name).is_none());
            found.filter(|found| !places.contains(&Some(*found)))
        };
        places.push(target.column_index(&column.name).or_else(loosely));
    }
    places
}

/// The column that a name in a parameter file means. Of several that differ only in letter case, an unquoted name
/// means the one spelt as typed, or else the one in lower case.
pub(crate) fn find(columns: &[Column], name: &NamePart) -> Option<usize> {
    let position = |text: &str| columns.iter().position(|column| column.name == text);
    let lower = name.text.to_lowercase();
    let loosely = || position(&lower).or_else(|| columns.iter().position(|column| column.name.to_lowercase() == lower));
    position(&name.text).or_else(|| if name.quoted { None } else { loosely() })
}

pub(crate) fn no_such_column(table: &TableDef, name: &str, place: &Place) -> Error {
    let names = || table.columns.iter().map(|column| column.name.as_str());
    let remedy = match nearest(name, names()) {
        Some(near) => format!("did you mean {near}?"),
        None => format!("its columns are {}", names().take(30).collect::<Vec<_>>().join(", ")),
    };
    place.locate(Error::new(Code::Parameters, format!("{} has no column {name}", table.name)).remedy(remedy))
}

pub(crate) fn require(table: &TableDef, column: &ColumnName) -> Result<usize> {
    find(&table.columns, &column.name).ok_or_else(|| no_such_column(table, &column.name.text, &column.place))
}
