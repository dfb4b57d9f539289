//! Some of a table's rows, chosen by their key. No I/O.
//!
//! Only the source ever compares two keys, so its collations need no counterpart here.

use strait_schemas::{Cell, Column, Kind, Row, TableDef};

/// A key has one cell for each column of [`TableDef::key`].
#[derive(Clone, Copy)]
pub enum Part<'a> {
    Whole,
    /// In the order of the key, from just after this one.
    InOrder(Option<&'a [Cell]>),
    /// Those of `keys` that are not after `last`.
    Among {
        keys: &'a [Row],
        last: &'a [Cell],
    },
}

/// Whether the table has a key, and each of its columns has a type that every engine sorts as it compares it.
pub fn has_ordered_types(table: &TableDef) -> bool {
    let is_ordered = |column: &Column| {
        let kind = column.ty.kind;
        !matches!(kind, Kind::Float32 | Kind::Float64 | Kind::Time { .. } | Kind::Json | Kind::Enum | Kind::Other)
    };
    let mut columns = table.key.iter().map(|at| &table.columns[*at]);
    !table.key.is_empty() && columns.all(|column| !column.nullable && column.generated.is_none() && is_ordered(column))
}

impl Part<'_> {
    /// What follows WHERE.
    pub(crate) fn sql(
        self,
        table: &TableDef,
        quote_name: fn(&str) -> String,
        literal: impl Fn(&Cell, &Column) -> String,
    ) -> String {
        let columns = || table.key.iter().map(|at| &table.columns[*at]);
        let names: Vec<_> = columns().map(|column| quote_name(&column.name)).collect();
        let literals =
            |key: &[Cell]| key.iter().zip(columns()).map(|(cell, column)| literal(cell, column)).collect::<Vec<_>>();
        // Written out, since Oracle cannot compare rows, and MySQL would use no index for it.
        let after = |key: &[Cell]| {
            names.iter().zip(literals(key)).rfold(String::new(), |rest, (name, value)| match &*rest {
                "" => format!("{name} > {value}"),
                _ => format!("{name} >= {value} AND ({name} > {value} OR {rest})"),
            })
        };
        match self {
            Self::Whole => "1 = 1".into(),
            Self::InOrder(start) => format!("{} ORDER BY {}", start.map_or("1 = 1".into(), after), names.join(", ")),
            Self::Among { keys, last } => {
                let keys: Vec<_> = keys.iter().map(|key| format!("({})", literals(key).join(", "))).collect();
                format!("({}) IN ({}) AND NOT ({})", names.join(", "), keys.join(", "), after(last))
            }
        }
    }
}
