//! Compares a PostgreSQL source with a target, every row and column, as multisets.

use crate::{Database, Engine, Session};

pub const SAME_OUTPUT: &str = "SET TimeZone = UTC; SET DateStyle = ISO; SET IntervalStyle = postgres; \
    SET extra_float_digits = 3; SET bytea_output = hex; SET standard_conforming_strings = on;";

pub fn quoted(name: &str, quote: &str) -> String {
    format!("{quote}{}{quote}", name.replace(quote, &quote.repeat(2)))
}

/// The expressions that print a column of the source's type alike on PostgreSQL and on MySQL.
fn expressions(ty: &str, postgres: &str, mysql: &str) -> (String, String) {
    let micros = |format: &str| format!("to_char({postgres}, '{format}')");
    match ty {
        "bytea" => (format!("encode(sha256({postgres}), 'hex')"), format!("sha2({mysql}, 256)")),
        "bool" => (format!("{postgres}::int"), mysql.into()),
        "bpchar" => (format!("rtrim({postgres})"), format!("rtrim({mysql})")),
        "float4" | "float8" => (format!("{postgres}::float8"), format!("CAST({mysql} AS DOUBLE)")),
        "timestamp" | "timestamptz" => {
            (micros("YYYY-MM-DD HH24:MI:SS.US"), format!("CAST(CAST({mysql} AS DATETIME(6)) AS CHAR)"))
        }
        "time" => (micros("HH24:MI:SS.US"), format!("CAST(CAST({mysql} AS TIME(6)) AS CHAR)")),
        _ => (postgres.into(), mysql.into()),
    }
}

fn read(session: &mut Session, sql: &str, types: &[String]) -> Vec<Vec<Option<String>>> {
    let mut rows = session.run(sql);
    for (cell, ty) in rows.iter_mut().flat_map(|row| row.iter_mut().zip(types)) {
        match (cell, ty.as_str()) {
            (Some(text), "float4" | "float8") => *text = format!("{:?}", text.parse::<f64>().unwrap()),
            (Some(text), "numeric") if text.contains('.') => {
                *text = text.trim_end_matches('0').trim_end_matches('.').into()
            }
            _ => {}
        }
    }
    rows.sort();
    rows
}

/// `table` is in the source's `public` schema.
#[track_caller]
pub fn assert_same_table(source: &Database, target: &Database, table: &str) {
    if source.engine == Engine::MySql {
        return crate::compare_mysql::assert_same_table(source, target, table);
    }
    let mut from = source.session();
    let mut to = target.session();
    from.run(SAME_OUTPUT);
    let name = quoted(table, "\"");
    let columns = from.run(&format!(
        "SELECT attname, coalesce((SELECT typname FROM pg_type WHERE oid = t.typbasetype), typname), relkind = 'r'
         FROM pg_attribute JOIN pg_type t ON t.oid = atttypid JOIN pg_class c ON c.oid = attrelid
         WHERE attrelid = {}::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum",
        quoted(&name, "'")
    ));
    let column = |index: usize| columns.iter().map(move |row| row[index].clone().unwrap());
    let only = if column(2).all(|is_plain| is_plain == "t") { "ONLY" } else { "" };
    let (expected, found) = if target.engine == Engine::Postgres {
        to.run(SAME_OUTPUT);
        let list = column(0).map(|name| quoted(&name, "\"")).collect::<Vec<_>>().join(", ");
        (
            read(&mut from, &format!("SELECT {list} FROM {only} {name}"), &[]),
            read(&mut to, &format!("SELECT {list} FROM {name}"), &[]),
        )
    } else {
        let types: Vec<_> = column(1).collect();
        let both = column(0).zip(&types).map(|(name, ty)| expressions(ty, &quoted(&name, "\""), &quoted(&name, "`")));
        let (postgres, mysql): (Vec<_>, Vec<_>) = both.unzip();
        (
            read(&mut from, &format!("SELECT {} FROM {only} {name}", postgres.join(", ")), &types),
            read(&mut to, &format!("SELECT {} FROM {}", mysql.join(", "), quoted(table, "`")), &types),
        )
    };
    assert_same_rows(table, target, &expected, &found);
}

#[track_caller]
pub fn assert_same_rows(
    table: &str,
    target: &Database,
    expected: &[Vec<Option<String>>],
    found: &[Vec<Option<String>>],
) {
    let first = (0..expected.len().max(found.len())).find(|index| expected.get(*index) != found.get(*index));
    if let Some(index) = first {
        let row = format!("{:?}", expected.get(index));
        let other = format!("{:?}", found.get(index));
        let counts = (expected.len(), found.len());
        panic!("{table} differs on {:?}, with {counts:?} rows:\nsource {row:.900}\ntarget {other:.900}", target.engine);
    }
}

/// Every table of the source's default schema.
#[track_caller]
pub fn assert_same(source: &Database, target: &Database) {
    let tables = source.tables();
    assert!(!tables.is_empty(), "the source has no tables");
    tables.iter().for_each(|table| assert_same_table(source, target, table));
}

/// Also that the target has no other tables or columns. Only MySQL can keep the order of another MySQL's columns.
#[track_caller]
pub fn assert_same_schema(source: &Database, target: &Database) {
    assert_eq!(source.tables(), target.tables(), "the tables on {:?}", target.engine);
    for table in source.tables() {
        let [expected, found] = [source, target].map(|database| {
            let mut names: Vec<_> = database.columns(&table).into_iter().map(|(name, _)| name).collect();
            if target.engine == Engine::Postgres {
                names.iter_mut().for_each(|name| name.truncate(name.floor_char_boundary(63)));
            }
            if (source.engine, target.engine) != (Engine::MySql, Engine::MySql) {
                names.sort();
            }
            names
        });
        assert_eq!(expected, found, "the columns of {table} on {:?}", target.engine);
    }
    assert_same(source, target);
}
