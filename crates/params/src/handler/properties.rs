//! A Java properties file, whose entries are taken out as they are understood.

use crate::text::{invalid, read_bytes};
use java_properties::{LineContent, PropertiesError, PropertiesIter};
use std::path::Path;
use strait_runtime::{Error, Result};

pub struct Property {
    /// As `file:line`.
    place: String,
    pub key: String,
    /// It may be a password, so only those who know the key may show it.
    pub value: String,
}

impl Property {
    /// `what` follows its key.
    pub fn error(&self, what: impl std::fmt::Display) -> Error {
        invalid(format!("{}: {:.100} {what}", self.place, self.key))
    }

    /// For one that is passed over. A line that has lost its `\` makes a key of whatever it holds, so that is not shown.
    pub fn note(&self, what: &str) -> String {
        format!("{}: this line {what}", self.place)
    }

    pub fn is(&self, word: &str) -> bool {
        self.value.eq_ignore_ascii_case(word)
    }

    pub fn key_starts_with(&self, prefix: &str) -> bool {
        self.key.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix))
    }

    pub fn flag(&self) -> Result<bool> {
        let neither = |_| self.error("is neither true nor false").remedy("write one of the two, and nothing after it");
        self.value.to_lowercase().parse().map_err(neither)
    }
}

pub struct Properties(Vec<Property>);

impl Properties {
    pub fn read(path: &Path) -> Result<Self> {
        let malformed = |error: PropertiesError| {
            invalid(format!(
                "{}:{}: this is no line of a properties file",
                path.display(),
                error.line_number().unwrap_or(1)
            ))
            .remedy("write key=value, and a backslash as \\\\")
        };
        let mut entries = Vec::new();
        for line in PropertiesIter::new(&read_bytes(path)?[..]) {
            let line = line.map_err(malformed)?;
            let place = format!("{}:{}", path.display(), line.line_number());
            if let LineContent::KVPair(key, value) = line.consume_content() {
                // GoldenGate trims a value, unless this is round it.
                let value = value.trim();
                let value = value.strip_prefix("CDATA[").and_then(|rest| rest.strip_suffix(']')).unwrap_or(value);
                entries.push(Property { place, key, value: value.into() });
            }
        }
        Ok(Self(entries))
    }

    /// The last with this key, in whatever letter case.
    pub fn take(&mut self, key: &str) -> Option<Property> {
        self.0.extract_if(.., |entry| entry.key.eq_ignore_ascii_case(key)).last()
    }

    pub fn rest(self) -> Vec<Property> {
        self.0
    }
}
