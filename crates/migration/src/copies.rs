//! Which of a target's objects Strait has made, and nobody has changed since.
//!
//! Only those are replaced or dropped when the source's change. Without this record they count as the user's, and are listed.

use crate::inventory::Object;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use strait_params::write_private;
use strait_runtime::{Error, Login, Result};
use strait_schemas::stable_hash;

pub struct Copies {
    path: PathBuf,
    hashes: BTreeSet<u64>,
}

fn hash(object: &Object) -> u64 {
    stable_hash(&format!("{}\0{}", object.label(), object.sql))
}

impl Copies {
    pub fn load(home: &Path, target: &Login) -> Self {
        let path = home.join(format!("dirchk/copies-{:016x}", stable_hash(&target.address())));
        let hashes = std::fs::read(&path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        Self { path, hashes: hashes.unwrap_or_default() }
    }

    pub fn save(&self) -> Result<()> {
        write_private(&self.path, &serde_json::to_string(&self.hashes).map_err(Error::internal)?)
    }

    pub fn note(&mut self, made: &Object) {
        self.hashes.insert(hash(made));
    }

    /// For what has no text of its own in an inventory.
    pub fn note_statement(&mut self, sql: &str) {
        self.hashes.insert(stable_hash(sql));
    }

    pub fn has_run(&self, sql: &str) -> bool {
        self.hashes.contains(&stable_hash(sql))
    }

    pub fn has(&self, object: &Object) -> bool {
        self.hashes.contains(&hash(object))
    }
}
