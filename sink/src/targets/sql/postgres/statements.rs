//! A step as one statement. Values travel as COPY data or bound arrays, never in the SQL. No I/O.

use super::own_rows_sql;
use crate::routing::Binding;
use std::borrow::Cow;
use strait_databases::postgres::binary::{self, Array};
use strait_databases::postgres::text::write_copy_field;
use strait_databases::postgres::{quote_name, quote_table};
use strait_schemas::{Cell, Kind, Row, Value};

type Arrays = Vec<Array>;

fn name(binding: &Binding, column: usize) -> String {
    quote_name(&binding.column(column).name)
}

/// A cast to the type with its length would cut the value, where the assignment that follows refuses it.
fn plain_type(binding: &Binding, column: usize) -> &str {
    &binding.target.info.plain_types[binding.place(column)]
}

fn list(items: impl Iterator<Item = String>, separator: &str) -> String {
    items.collect::<Vec<_>>().join(separator)
}

/// Gives the statement, and fills `data`, which is empty, for it.
pub fn copy(binding: &Binding, columns: &[usize], rows: &[Cow<'_, Row>], data: &mut Vec<u8>) -> String {
    let names = list(columns.iter().map(|column| name(binding, *column)), ", ");
    let names = if columns.is_empty() { names } else { format!("({names})") };
    let sql = format!("COPY {} {names} FROM STDIN", quote_table(&binding.target.info.def.name));
    let types: Vec<_> = columns.iter().map(|column| (*column, &binding.column(*column).ty)).collect();
    if binary::write_copy(data, &types, rows.iter().map(|row| &row[..])).is_some() {
        return sql + " (FORMAT binary)";
    }
    data.clear();
    for row in rows {
        for (index, column) in columns.iter().enumerate() {
            data.extend((index > 0).then_some(b'\t'));
            write_copy_field(data, &row[*column]);
        }
        data.push(b'\n');
    }
    sql
}

/// Rows `v` joined to the table `t`. In `v`, `oldN` is source column N as it identifies the row, and `newN` its value.
struct Join {
    from: String,
    condition: String,
    arrays: Arrays,
}

fn join<'a>(
    binding: &Binding,
    rows: impl Iterator<Item = (&'a Row, u64, Option<&'a Row>)> + Clone,
    set: &[usize],
) -> Join {
    let identity = &binding.shape.identity;
    let mut names = Vec::new();
    let mut arrays = Arrays::new();
    for column in identity {
        names.push(format!("old{column}"));
        arrays.push(Array::new(&binding.column(*column).ty, rows.clone().map(|(old, ..)| &old[*column])));
    }
    for column in set {
        names.push(format!("new{column}"));
        let cells = rows.clone().map(|(.., new)| new.map_or(&Cell::Null, |new| &new[*column]));
        arrays.push(Array::new(&binding.column(*column).ty, cells));
    }
    // KEYCOLS may name a column that holds NULL. Only `=` can use an index, so the other form is kept for that.
    let has_null: Vec<_> =
        identity.iter().zip(&arrays).filter(|(_, cells)| cells.has_null).map(|(at, _)| *at).collect();
    let equal = |column: &usize| {
        let equals = if has_null.contains(column) { "IS NOT DISTINCT FROM" } else { "=" };
        format!("t.{}::{1} {equals} v.old{column}::{1}", name(binding, *column), plain_type(binding, *column))
    };
    let unnest = |arrays: &[Array]| {
        format!("unnest({})", list(arrays.iter().zip(1..).map(|(array, number)| array.parameter_sql(number)), ", "))
    };
    if binding.shape.is_keyed {
        let from = format!("{} WITH ORDINALITY v({}, number)", unnest(&arrays), names.join(", "));
        return Join { from, condition: list(identity.iter().map(equal), " AND "), arrays };
    }

    // Rows are compared as text, which every type has, tells 1.0 from 1.00, and treats NULLs in an array as equal.
    // Each takes as many of its equals as its count says, all in one pass over the table.
    names.push("count".into());
    let counts: Vec<_> = rows.map(|(_, count, _)| Cell::Value(Value::Int(count.cast_signed()))).collect();
    arrays.push(Array::of_text(counts.iter()));
    let texts = |text: &dyn Fn(usize) -> String| {
        format!(
            "ARRAY[{}]::text[] COLLATE \"C\"",
            list(identity.iter().map(|c| text(*c) + "::text COLLATE \"C\""), ", ")
        )
    };
    let stored = texts(&|column| format!("t.{}", name(binding, column)));
    let wanted = texts(&|column| format!("v.old{column}::{}", binding.column(column).ty.native));
    let first_key = binding.target.info.def.unique_keys.first().map(|key| &key.columns[..]).unwrap_or_default();
    let indexed = identity
        .iter()
        .filter(|column| first_key.contains(&binding.place(**column)) && !binding.column(**column).nullable);
    let from = format!(
        "(SELECT t.tableoid AS home, t.ctid AS place, v.*, row_number() OVER (PARTITION BY v.number) AS rank
          FROM {} t JOIN {} WITH ORDINALITY v({}, number) ON {}) v",
        own_rows_sql(&binding.target.info),
        unnest(&arrays),
        names.join(", "),
        list(indexed.map(equal).chain([format!("{stored} = {wanted}")]), " AND "),
    );
    Join { from, condition: "v.rank <= v.count::int8 AND t.ctid = v.place AND t.tableoid = v.home".into(), arrays }
}

/// Gives the numbers, from 1, of the rows that are there.
pub fn find(binding: &Binding, rows: &[&Row], is_exact: bool) -> (String, Arrays) {
    let Join { from, mut condition, arrays } = join(binding, rows.iter().map(|row| (*row, 1, None)), &[]);
    let is_text = |column: &&usize| is_exact && matches!(binding.source.columns[**column].ty.kind, Kind::Text { .. });
    for column in binding.shape.identity.iter().filter(is_text) {
        let name = name(binding, *column);
        let ty = plain_type(binding, *column);
        condition += &format!(" AND t.{name}::text COLLATE \"C\" IS NOT DISTINCT FROM v.old{column}::{ty}::text");
    }
    (format!("SELECT v.number FROM {} t, {from} WHERE {condition}", own_rows_sql(&binding.target.info)), arrays)
}

pub fn delete(binding: &Binding, rows: &[(&Row, u64)]) -> (String, Arrays) {
    let Join { from, condition, arrays } = join(binding, rows.iter().map(|(old, count)| (*old, *count, None)), &[]);
    (format!("DELETE FROM {} t USING {from} WHERE {condition}", own_rows_sql(&binding.target.info)), arrays)
}

pub fn update(binding: &Binding, columns: &[usize], rows: &[(&Row, Cow<'_, Row>)]) -> (String, Arrays) {
    let info = &binding.target.info;
    let mut rows: Vec<_> = rows.iter().map(|(old, new)| (*old, 1, Some(&**new))).collect();
    // In the order of their key, rows are found a tenth faster. A trigger or a second unique key could tell the difference.
    if let Some(first) = binding.shape.identity.first().filter(|_| !binding.target.has_side_effects)
        && info.def.unique_keys.len() == 1
        && binding.shape.is_keyed
    {
        rows.sort_by_cached_key(|(old, ..)| if let Cell::Value(Value::Int(number)) = old[*first] { number } else { 0 });
    }
    let Join { from, condition, arrays } = join(binding, rows.into_iter(), columns);
    let value = |column: &usize| format!("v.new{column}::{}", plain_type(binding, *column));
    if !columns.iter().any(|column| info.insert_only.contains(&binding.place(*column))) {
        let set = list(columns.iter().map(|column| format!("{} = {}", name(binding, *column), value(column))), ", ");
        return (format!("UPDATE {} t SET {set} FROM {from} WHERE {condition}", own_rows_sql(info)), arrays);
    }
    // No UPDATE may set a column that is GENERATED ALWAYS AS IDENTITY, so the row is written anew.
    let stored = info.def.columns.iter().enumerate().filter(|(_, column)| column.generated.is_none());
    let kept_or_new = stored.clone().map(|(place, stored)| {
        let new = columns.iter().find(|column| binding.place(**column) == place);
        new.map_or_else(|| format!("t.{}", quote_name(&stored.name)), value)
    });
    let sql = format!(
        "WITH rewritten AS (DELETE FROM {} t USING {from} WHERE {condition} RETURNING {})
         INSERT INTO {} ({}) OVERRIDING SYSTEM VALUE SELECT * FROM rewritten",
        own_rows_sql(info),
        list(kept_or_new, ", "),
        quote_table(&info.def.name),
        list(stored.map(|(_, column)| quote_name(&column.name)), ", "),
    );
    (sql, arrays)
}
