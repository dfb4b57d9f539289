//! Whether a target lacks the changes that a capture left out because a sink had written them.
//!
//! It does not if they came from that very target, as in a two-way pair, or if another sink brings them there, as in a
//! mesh. Otherwise this is a chain, and only the user can say whether they are wanted.

use crate::checkpoint::Checkpoints;
use crate::paths;
use std::collections::BTreeMap;
use strait_bus::Omission;
use strait_databases::{Database, site};
use strait_runtime::{Code, Error, Result};
use strait_schemas::TableName;

/// What the target has been asked so far.
#[derive(Default)]
pub struct Judge {
    /// By schema, the names that the target has in paths.
    sites: BTreeMap<String, Vec<String>>,
    /// By the database that changes begin at, the tables that other sinks bring them to.
    filled: BTreeMap<String, Vec<String>>,
}

impl Judge {
    pub async fn lacks(
        &mut self,
        database: &mut dyn Database,
        store: &Checkpoints,
        table: &TableName,
        omission: &Omission,
    ) -> Result<bool> {
        if !self.sites.contains_key(&table.schema) {
            self.sites.insert(table.schema.clone(), database.sites(&table.schema).await?);
        }
        if site::passes_through(&omission.path, &self.sites[&table.schema]) {
            return Ok(false);
        }
        let origin = site::first_of(&omission.path);
        if !self.filled.contains_key(origin) {
            self.filled.insert(origin.into(), paths::filled_by_others(database, store, origin).await?);
        }
        Ok(!self.filled[origin].contains(&table.to_string()))
    }
}

pub fn choice_needed(Omission { capture, .. }: &Omission, source: &TableName, target: &TableName) -> Error {
    let message = format!(
        "a sink writes to the source's {source}, capture {capture} leaves that out, and so {target} would lack it"
    );
    Error::new(Code::ChoiceNeeded, message).remedy(format!(
        "put one of these above that TABLE in {capture}, restart it, and start this sink again:\n\
         GETREPLICATES passes such changes on, and has the table loaded again for those that were left out\n\
         IGNOREREPLICATES leaves them out on purpose"
    ))
}
