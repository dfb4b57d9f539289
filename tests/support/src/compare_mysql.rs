//! Compares a MySQL or MariaDB source with a target, every row and column, as multisets.

use crate::compare::{SAME_OUTPUT, assert_same_rows, quoted};
use crate::{Database, Engine};

/// The expressions that print a column of the source's type alike on MySQL and on PostgreSQL.
fn expressions(ty: &str, mysql: &str, postgres: &str) -> (String, String) {
    let is_text =
        ty.ends_with("char") || ty.ends_with("text") || ["enum", "set", "json", "uuid", "inet4", "inet6"].contains(&ty);
    match ty {
        "float" | "double" => (format!("CAST({mysql} AS DOUBLE)"), format!("{postgres}::float8")),
        // It may have been created as a boolean.
        "tinyint" => (format!("{mysql} + 0"), format!("{postgres}::int")),
        "smallint" | "mediumint" | "int" | "bigint" | "decimal" | "bit" | "year" => {
            (format!("{mysql} + 0"), postgres.into())
        }
        "date" | "time" | "datetime" | "timestamp" => (format!("CONCAT({mysql})"), postgres.into()),
        _ if is_text => (
            format!("HEX(CONVERT({mysql} USING utf8mb4))"),
            format!("upper(encode(convert_to({postgres}::text, 'UTF8'), 'hex'))"),
        ),
        _ => (format!("HEX({mysql})"), format!("upper(encode({postgres}, 'hex'))")),
    }
}

fn read(database: &Database, table: &str, columns: &[(String, String)]) -> Vec<Vec<Option<String>>> {
    let mut session = database.session();
    let is_mysql = database.engine == Engine::MySql;
    session.run(if is_mysql { "SET time_zone = '+00:00'" } else { SAME_OUTPUT });
    let both = columns.iter().map(|(name, ty)| expressions(ty, &quoted(name, "`"), &quoted(name, "\"")));
    let list: Vec<_> = both.map(|(mysql, postgres)| if is_mysql { mysql } else { postgres }).collect();
    let mut rows =
        session.run(&format!("SELECT {} FROM {}", list.join(", "), quoted(table, if is_mysql { "`" } else { "\"" })));
    for (cell, (_, ty)) in rows.iter_mut().flat_map(|row| row.iter_mut().zip(columns)) {
        match (cell, ty.as_str()) {
            (Some(text), "float" | "double") => *text = format!("{:?}", text.parse::<f64>().unwrap()),
            (Some(text), "time" | "datetime" | "timestamp") => {
                let plain = text.trim_end_matches("+00");
                *text =
                    if plain.contains('.') { plain.trim_end_matches('0').trim_end_matches('.') } else { plain }.into();
            }
            _ => {}
        }
    }
    rows.sort();
    rows
}

#[track_caller]
pub fn assert_same_table(source: &Database, target: &Database, table: &str) {
    let columns = source.columns(table);
    assert_same_rows(table, target, &read(source, table, &columns), &read(target, table, &columns));
}
