//! Files for `LOAD DATA`.

use crate::destination::{LoaderScript, TableLoader};
use crate::targets::sql::dialect::CsvFormat;
use strait_databases::mysql::{SQL_MODE, STRICT, literal, quote_name};
use strait_schemas::{Cell, Column, Kind, Value};

pub struct Csv;

impl CsvFormat for Csv {
    fn script(&self) -> LoaderScript {
        let start = format!(
            "SET NAMES utf8mb4;\nSET time_zone = '+00:00', foreign_key_checks = 0, @strait_sink = 1,\n  \
             sql_mode = '{SQL_MODE},ALLOW_INVALID_DATES,{STRICT}';\n"
        );
        LoaderScript { file_name: "load.sql", command: "mysql --local-infile < load.sql", start }
    }

    fn table_loader(&self, table: &str, columns: &[&Column], stem: &str) -> Result<TableLoader, &'static str> {
        let mut fields = Vec::new();
        let mut conversions = Vec::new();
        for (at, column) in columns.iter().enumerate() {
            let name = quote_name(&column.name);
            let value = match column.ty.kind {
                Kind::Bytes => Some(format!("UNHEX(@v{at})")),
                _ => column.ty.native.starts_with("bit").then(|| format!("CAST(@v{at} AS UNSIGNED)")),
            };
            fields.push(if value.is_some() { format!("@v{at}") } else { name.clone() });
            conversions.extend(value.map(|value| format!("{name} = {value}")));
        }
        let set = if conversions.is_empty() { String::new() } else { format!(" SET {}", conversions.join(", ")) };
        let script_lines = format!(
            "LOAD DATA LOCAL INFILE '{stem}.csv' INTO TABLE {table} CHARACTER SET utf8mb4\n  \
             FIELDS TERMINATED BY ',' ENCLOSED BY '\"' ESCAPED BY '' ({}){set};\nSHOW WARNINGS;\n",
            fields.join(", ")
        );
        Ok(TableLoader { script_lines, control: None })
    }

    fn null(&self) -> &'static str {
        "NULL"
    }

    fn text(&self, value: &Value, column: &Column) -> String {
        match value {
            Value::Bytes(bytes) | Value::Text(bytes) if column.ty.kind == Kind::Bytes => hex::encode(bytes),
            // As text, "0" is the year 2000.
            Value::Int(0) if column.ty.native.starts_with("year") => "0000".into(),
            _ => {
                let sql = literal::text(&Cell::Value(value.clone()), column);
                let quoted = sql.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\''));
                quoted.map(|text| text.replace("''", "'")).unwrap_or(sql)
            }
        }
    }
}
