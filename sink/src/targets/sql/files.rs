//! Rows as an engine's own loader reads them. No I/O.

use super::dialect::Dialect;
use crate::destination::{FileLoader, LoaderScript, TableLoader};
use crate::routing::Binding;
use strait_runtime::{Code, Error, Result};
use strait_schemas::{Cell, Row};

impl FileLoader for Box<dyn Dialect> {
    fn script(&self) -> LoaderScript {
        self.csv_format().script()
    }

    fn table_loader(&self, binding: &Binding, stem: &str) -> Result<TableLoader, &'static str> {
        let def = &binding.target.info.def;
        // A client may end a command at a line break, whatever quotes are open.
        let mut names = def.name.parts().chain(def.columns.iter().map(|column| &*column.name));
        if names.any(|name| name.contains(char::is_control)) {
            return Err("a name has a control character");
        }
        let columns: Vec<_> = binding.shape.writable.iter().map(|at| binding.column(*at)).collect();
        self.csv_format().table_loader(&self.database().quote_table(&def.name), &columns, stem)
    }

    fn write_row(&self, binding: &Binding, row: &Row, out: &mut Vec<u8>) -> Result<()> {
        let format = self.csv_format();
        for (place, at) in binding.shape.writable.iter().enumerate() {
            let column = binding.column(*at);
            out.extend((place > 0).then_some(b','));
            match &row[*at] {
                Cell::Absent => {
                    let error = Error::new(Code::Mapping, format!("COLMAP gives {} no value", column.name));
                    return Err(error.remedy("a file cannot ask for a default: give it one, or leave --csv out"));
                }
                Cell::Null => out.extend_from_slice(format.null().as_bytes()),
                Cell::Value(value) => {
                    let text = format.text(value, column).replace('"', "\"\"");
                    ["\"", &text, "\""].iter().for_each(|part| out.extend_from_slice(part.as_bytes()));
                }
            }
        }
        out.push(b'\n');
        Ok(())
    }
}
