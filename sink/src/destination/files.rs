use crate::routing::Binding;
use strait_runtime::Result;
use strait_schemas::Row;

/// The script that has a target's own loader read a folder of files.
pub struct LoaderScript {
    pub file_name: &'static str,
    /// How to run the script in its folder.
    pub command: &'static str,
    /// Its first lines, which set the session up as a sink's is.
    pub start: String,
}

/// What has the loader read one table's file.
pub struct TableLoader {
    pub script_lines: String,
    /// What goes in a `.ctl` file beside it, for a loader that needs one.
    pub control: Option<String>,
}

/// Writes rows as a target's own bulk loader reads them. No I/O.
pub trait FileLoader: Sync {
    fn script(&self) -> LoaderScript;

    /// For the file `stem`.csv. It fails with the reason if the table cannot be loaded from a file.
    fn table_loader(&self, binding: &Binding, stem: &str) -> Result<TableLoader, &'static str>;

    fn write_row(&self, binding: &Binding, row: &Row, out: &mut Vec<u8>) -> Result<()>;
}
