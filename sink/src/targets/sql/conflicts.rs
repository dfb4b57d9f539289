//! The questions that resolving a conflict asks. The server does all comparing and adding, so values mean what its types
//! make of them.

use super::dialect::Dialect;
use crate::destination::{Contest, Delta, Examined, Probe};
use crate::routing::Binding;
use bigdecimal::BigDecimal;
use std::fmt::Write;
use strait_runtime::Result;
use strait_schemas::{Cell, Row, Value};

const ROWS_AT_ONCE: usize = 100;
const BYTES_AT_ONCE: usize = 256 << 10;

/// The condition that a row has the values of `row` in `columns`. A key is compared as its index does it, and all else
/// exactly.
fn condition(dialect: &dyn Dialect, binding: &Binding, row: &Row, columns: &[usize]) -> String {
    let holds = |at: &usize| {
        let column = binding.column(*at);
        let name = dialect.database().quote_name(&column.name);
        match &row[*at] {
            Cell::Null => format!("{name} IS NULL"),
            cell if binding.shape.identity.contains(at) => format!("{name} = {}", dialect.literal(cell, column)),
            cell => dialect.holds_sql(column, cell),
        }
    };
    columns.iter().map(holds).chain(["1 = 1".into()]).collect::<Vec<_>>().join(" AND ")
}

fn has_key_of(dialect: &dyn Dialect, binding: &Binding, row: &Row) -> String {
    condition(dialect, binding, row, &binding.shape.identity)
}

pub async fn probe(dialect: &mut dyn Dialect, binding: &Binding, probes: &[Probe<'_>]) -> Result<Vec<bool>> {
    let table = dialect.own_rows_sql(&binding.target.info);
    let mut found = vec![false; probes.len()];
    let mut rest = probes.iter().enumerate().peekable();
    while rest.peek().is_some() {
        let mut cases = String::new();
        let mut keys = Vec::new();
        while let Some((number, probe)) = rest.next_if(|_| keys.len() < ROWS_AT_ONCE && cases.len() < BYTES_AT_ONCE) {
            let key = has_key_of(dialect, binding, probe.row);
            let _ = write!(
                cases,
                " WHEN {key} AND {} THEN {number}",
                condition(dialect, binding, probe.row, &probe.compared)
            );
            keys.push(key);
        }
        let sql = format!("SELECT CASE{cases} END FROM {table} WHERE {} FOR UPDATE", keys.join(" OR "));
        for row in dialect.database_mut().query(sql).await? {
            if let Some(is_found) = row.parse::<usize>(0).ok().and_then(|number| found.get_mut(number)) {
                *is_found = true;
            }
        }
    }
    Ok(found)
}

pub async fn examine(
    dialect: &mut dyn Dialect,
    binding: &Binding,
    probe: &Probe<'_>,
    contests: &[Contest<'_>],
) -> Result<Option<Examined>> {
    let mut questions = vec![condition(dialect, binding, probe.row, &probe.compared)];
    for Contest { column, relation, value } in contests {
        let column = binding.column(*column);
        let name = dialect.database().quote_name(&column.name);
        questions.push(format!("{name} IS NULL OR {} {relation} {name}", dialect.literal(value, column)));
    }
    let flags: Vec<_> = questions.iter().map(|question| format!("CASE WHEN {question} THEN 1 ELSE 0 END")).collect();
    let table = dialect.own_rows_sql(&binding.target.info);
    let sql = format!(
        "SELECT {} FROM {table} WHERE {} FOR UPDATE",
        flags.join(", "),
        has_key_of(dialect, binding, probe.row)
    );
    let answers = dialect.database_mut().query(sql).await?.pop();
    Ok(answers
        .map(|row| Examined { is_as_expected: row.flag(0), wins: (1..flags.len()).map(|at| row.flag(at)).collect() }))
}

fn exact(cell: &Cell) -> Option<BigDecimal> {
    match cell {
        Cell::Null => Some(0.into()),
        Cell::Value(value @ (Value::Int(_) | Value::Decimal(_))) => value.to_string().parse().ok(),
        _ => None,
    }
}

pub async fn add_deltas(dialect: &mut dyn Dialect, binding: &Binding, row: &Row, deltas: &[Delta<'_>]) -> Result<()> {
    let sum = |Delta { column, old, new }: &Delta<'_>| {
        let column = binding.column(*column);
        let name = dialect.database().quote_name(&column.name);
        let literal = |cell: &Cell| if *cell == Cell::Null { "0".into() } else { dialect.literal(cell, column) };
        // Adding the new value first could overflow the column's type, though the result fits.
        let change = match exact(new).zip(exact(old)) {
            Some((new, old)) => format!("({})", (new - old).to_plain_string()),
            None => format!("({}) - ({})", literal(new), literal(old)),
        };
        format!("{name} = COALESCE({name}, 0) + {change}")
    };
    let sums = deltas.iter().map(sum).collect::<Vec<_>>().join(", ");
    let sql = format!(
        "UPDATE {} SET {sums} WHERE {}",
        dialect.own_rows_sql(&binding.target.info),
        has_key_of(dialect, binding, row)
    );
    dialect.database_mut().execute(sql).await.map(drop)
}
