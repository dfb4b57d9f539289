//! The collations that a server has.

use std::collections::BTreeMap;

/// By id, each collation's name and whether it is its character set's default.
#[derive(Clone, Debug, Default)]
pub struct Collations(pub BTreeMap<u32, (String, bool)>);

impl Collations {
    pub fn name(&self, id: u32) -> Option<&str> {
        self.0.get(&id).map(|(name, _)| name.as_str())
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.values().any(|(known, _)| known == name)
    }

    pub fn default_of(&self, charset: &str) -> Option<&str> {
        let is_it = |(name, is_default): &&(String, bool)| *is_default && super::charset_of(name) == charset;
        self.0.values().find(is_it).map(|(name, _)| name.as_str())
    }
}
