//! @HMAC, which masks a value so that equal ones stay equal.
//!
//! A rule's text goes into the stream, so it names its key by a variable. Captures, loads and `verify` each read that
//! variable for themselves, and another key would give other rows with no error. So the rule also holds a check value.

use super::Datum;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

/// Whoever knows one value and its hash can try keys at leisure.
const SHORTEST_KEY: usize = 16;
const CHECK_DIGITS: usize = 8;

pub(super) struct Mask(Hmac<Sha256>);

impl Mask {
    /// None if the key is too short.
    pub fn new(key: &str) -> Option<Self> {
        Hmac::new_from_slice(key.as_bytes()).ok().filter(|_| key.len() >= SHORTEST_KEY).map(Self)
    }

    fn hash(&self, text: &str) -> String {
        hex::encode(self.0.clone().chain_update(text).finalize().into_bytes())
    }

    pub fn check_value(&self) -> String {
        self.hash("")[..CHECK_DIGITS].into()
    }

    pub fn apply(&self, datum: &Datum) -> Datum {
        self.hash(&datum.text()).into()
    }
}
