//! How a target has printed the definitions that it was given.
//!
//! A server prints what it has parsed, which need not be the text that it was sent: versions differ, and PostgreSQL even
//! prints some of its own output otherwise. Without this record, such a table would be made anew at every run. Losing the
//! record costs only that.

use crate::inventory::Object;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use strait_params::write_private;
use strait_runtime::{Error, Result};
use strait_schemas::stable_hash;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Likeness {
    Missing,
    Same,
    Different,
    /// Different, though the target's has been altered to match.
    StillDifferent,
}

#[derive(Default)]
pub struct Spellings {
    path: PathBuf,
    /// By a hash of the two texts, whether the target's object was made from the source's text alone.
    is_exact: BTreeMap<u64, bool>,
}

fn hash(source: &Object, target: &Object) -> u64 {
    stable_hash(&format!("{}\0{}", source.sql, target.sql))
}

impl Spellings {
    pub fn load(home: &Path) -> Self {
        let path = home.join("dirchk/spellings");
        let is_exact = std::fs::read(&path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        Self { path, is_exact: is_exact.unwrap_or_default() }
    }

    pub fn save(&self) -> Result<()> {
        write_private(&self.path, &serde_json::to_string(&self.is_exact).map_err(Error::internal)?)
    }

    pub fn note(&mut self, source: &Object, target: &Object, is_exact: bool) {
        if source.sql != target.sql {
            self.is_exact.insert(hash(source, target), is_exact);
        }
    }

    pub fn likeness(&self, source: &Object, target: Option<&Object>) -> Likeness {
        let Some(target) = target else { return Likeness::Missing };
        // On the way back, the two have changed places.
        let reversed = self.is_exact.get(&hash(target, source)).filter(|is_exact| **is_exact);
        match self.is_exact.get(&hash(source, target)).or(reversed) {
            _ if source.doubt.is_some() => Likeness::Different,
            _ if source.sql == target.sql => Likeness::Same,
            Some(true) => Likeness::Same,
            Some(false) => Likeness::StillDifferent,
            None => Likeness::Different,
        }
    }
}
