//! Tells whether the rows of an unfinished load were made just as the rest of them would be now.

use strait_bus::Shaping;
use strait_params::Rule;
use strait_runtime::{Error, Result};
use strait_schemas::{TableDef, stable_hash};

/// Hashes of a table's definition and of the rules that its rows pass.
pub struct Fingerprint {
    /// Of the stored forms of those, which no release changes.
    defined: u64,
    /// What the first release stored. It is read, so that a load which that release began goes on, and is never written.
    first_release: u64,
}

impl Fingerprint {
    pub fn new(def: &TableDef, shaping: &Option<Shaping>, rule: Option<&Rule>) -> Result<Self> {
        let defined = (&def.columns, &def.key, shaping, rule.map(Rule::defined_form));
        // The first release hashed `Debug` output, in which the toggles were one number. `tests/e2e/upgrade.rs` fails if a
        // rename changes that output.
        let mut debug = format!("{:?}", (&def.columns, &def.key, shaping, rule));
        for rule in rule.into_iter().chain(rule.and_then(|rule| rule.exception.as_deref())) {
            debug =
                debug.replace(&format!("{:?}", rule.toggles), &format!("Toggles({})", rule.toggles.format_1_bits()));
        }
        Ok(Self {
            defined: stable_hash(&serde_json::to_string(&defined).map_err(Error::internal)?),
            first_release: stable_hash(&debug),
        })
    }

    pub fn stored(&self) -> u64 {
        self.defined
    }

    pub fn matches(&self, stored: u64) -> bool {
        stored == self.defined || stored == self.first_release
    }
}
