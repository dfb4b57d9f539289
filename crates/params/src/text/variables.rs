//! The values of `${NAME}`.

use std::collections::BTreeMap;
use strait_runtime::Secret;

/// A group's environment: what its file's SETENV says, then the process's own.
#[derive(Clone, Debug, Default)]
pub struct Variables {
    pub(crate) set: BTreeMap<String, Secret>,
    /// Stands for each `${NAME}` that is not set, in a check away from where the group runs.
    pub(crate) stand_in: Option<&'static str>,
}

impl Variables {
    pub fn get(&self, name: &str) -> Option<String> {
        self.set.get(name).map(|value| value.expose().to_owned()).or_else(|| std::env::var(name).ok())
    }

    pub(crate) fn substitute(&self, name: &str) -> Option<String> {
        self.get(name).or_else(|| self.stand_in.map(str::to_owned))
    }
}
