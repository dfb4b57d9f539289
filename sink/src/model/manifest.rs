use super::RouteKey;
use serde::{Deserialize, Serialize};
use strait_schemas::{Csn, TableId};

/// Lists the files of a load by way of files. `docs/reference/loads.md` describes it. Fields are only ever added.
#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub stream_id: String,
    pub tables: Vec<TableFile>,
}

#[derive(Serialize, Deserialize)]
pub struct TableFile {
    pub file: String,
    pub source: String,
    pub source_id: TableId,
    pub target: String,
    pub csn: Csn,
    pub rows: i64,
}

impl Manifest {
    pub fn find(&self, key: &RouteKey) -> Option<&TableFile> {
        self.tables.iter().find(|file| file.source_id == key.source && file.target == key.target)
    }
}
