//! Files for psql's `\copy`.

use crate::destination::{LoaderScript, TableLoader};
use crate::targets::sql::dialect::CsvFormat;
use strait_databases::postgres::quote_name;
use strait_schemas::{Column, Value};

pub struct Csv;

impl CsvFormat for Csv {
    fn script(&self) -> LoaderScript {
        let start = "\\encoding UTF8\nSET datestyle = ISO; SET intervalstyle = postgres; SET timezone = UTC;\n\
                     SET session_replication_role = replica;\n\\set ON_ERROR_STOP on\n";
        LoaderScript { file_name: "load.sql", command: "psql --file load.sql DATABASE", start: start.into() }
    }

    fn table_loader(&self, table: &str, columns: &[&Column], stem: &str) -> Result<TableLoader, &'static str> {
        let names: Vec<_> = columns.iter().map(|column| quote_name(&column.name)).collect();
        let script_lines = format!("\\copy {table} ({}) FROM '{stem}.csv' (FORMAT csv)\n", names.join(", "));
        Ok(TableLoader { script_lines, control: None })
    }

    fn text(&self, value: &Value, _: &Column) -> String {
        value.to_string()
    }
}
