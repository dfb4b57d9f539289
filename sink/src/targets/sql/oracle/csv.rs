//! Files for SQL*Loader.

use crate::destination::{LoaderScript, TableLoader};
use crate::targets::sql::dialect::CsvFormat;
use strait_databases::oracle::quote_name;
use strait_schemas::{Column, Kind, Value};

pub struct Csv;

impl CsvFormat for Csv {
    fn script(&self) -> LoaderScript {
        let start = "set -e\nexport NLS_LANG=.AL32UTF8 NLS_NUMERIC_CHARACTERS=.,\n".into();
        LoaderScript { file_name: "load.sh", command: "sh load.sh USER@SERVICE", start }
    }

    fn table_loader(&self, table: &str, columns: &[&Column], stem: &str) -> Result<TableLoader, &'static str> {
        if columns.iter().any(|column| column.ty.native == "BLOB") {
            return Err("SQL*Loader reads no BLOB from a field");
        }
        let field = |column: &&Column| {
            let form = match column.ty.kind {
                Kind::Date | Kind::Timestamp { .. } => "TIMESTAMP \"YYYY-MM-DD HH24:MI:SS.FF\"",
                Kind::Instant { .. } => "TIMESTAMP WITH TIME ZONE \"YYYY-MM-DD HH24:MI:SS.FFTZH\"",
                _ if column.ty.native.ends_with("CLOB") => "CHAR(10000000)",
                _ => "CHAR(65534)",
            };
            format!("{} {form}", quote_name(&column.name))
        };
        let control = format!(
            "OPTIONS (ERRORS=0, READSIZE=20971520, BINDSIZE=20971520)\nLOAD DATA CHARACTERSET AL32UTF8 INFILE '{stem}.csv'\n\
             APPEND PRESERVE BLANKS INTO TABLE {table}\nFIELDS CSV WITH EMBEDDED TRAILING NULLCOLS (\n  {}\n)\n",
            columns.iter().map(field).collect::<Vec<_>>().join(",\n  ")
        );
        Ok(TableLoader { script_lines: format!("sqlldr userid=\"$1\" control={stem}.ctl\n"), control: Some(control) })
    }

    fn text(&self, value: &Value, column: &Column) -> String {
        match value {
            Value::Bytes(bytes) | Value::Text(bytes) if column.ty.kind == Kind::Bytes => hex::encode(bytes),
            Value::Bool(flag) => u8::from(*flag).to_string(),
            _ => value.to_string(),
        }
    }
}
