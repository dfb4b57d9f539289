use std::fmt;
use strait_schemas::{Engine, TableName};

/// A column's name, or one part of a table's, as typed. `*` and `?` are wildcards, in quotes too.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamePart {
    pub text: String,
    /// A quoted part matches only its own letter case.
    pub quoted: bool,
}

impl NamePart {
    pub fn is_wild(&self) -> bool {
        self.text.contains(['*', '?'])
    }

    /// As a database stores it.
    pub fn as_stored(&self, engine: Option<Engine>) -> String {
        engine.filter(|_| !self.quoted).map_or_else(|| self.text.clone(), |engine| engine.fold(&self.text))
    }

    pub fn matches(&self, name: &str) -> bool {
        let chars = |text: &str| -> Vec<char> {
            if self.quoted { text.chars().collect() } else { text.to_lowercase().chars().collect() }
        };
        let pattern = chars(&self.text);
        let name = chars(name);
        // On a mismatch only the latest `*` needs to take one more character, which keeps this quadratic at worst.
        let mut p = 0;
        let mut n = 0;
        let mut last_star = None;
        while n < name.len() {
            match (pattern.get(p), last_star) {
                (Some('*'), _) => (p, last_star) = (p + 1, Some((p + 1, n))),
                (Some(c), _) if *c == '?' || *c == name[n] => (p, n) = (p + 1, n + 1),
                (_, Some((after_star, taken))) => {
                    (p, n, last_star) = (after_star, taken + 1, Some((after_star, taken + 1)))
                }
                (_, None) => return false,
            }
        }
        pattern[p..].iter().all(|c| *c == '*')
    }
}

impl fmt::Display for NamePart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.quoted { write!(f, "\"{}\"", self.text.replace('"', "\"\"")) } else { f.write_str(&self.text) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TablePattern {
    /// Oracle's container. It counts only for a table that has one, and in [`crate::SinkConfig::for_source`].
    pub container: Option<NamePart>,
    pub schema: NamePart,
    pub table: NamePart,
}

impl TablePattern {
    pub fn is_wild(&self) -> bool {
        self.schema.is_wild() || self.table.is_wild()
    }

    /// Whether two that have no wildcards could name one table.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        let are_alike = |one: &NamePart, other: &NamePart| one.matches(&other.text) || other.matches(&one.text);
        are_alike(&self.schema, &other.schema) && are_alike(&self.table, &other.table)
    }

    /// No wildcard matches Strait's own tables, or GoldenGate's checkpoint tables.
    pub fn matches(&self, name: &TableName) -> bool {
        let lower = name.table.to_lowercase();
        let is_bookkeeping =
            lower.starts_with("strait_") || ["ggs_checkpoint", "ggs_checkpoint_lox"].contains(&&*lower);
        let containers = self.container.as_ref().zip(name.container.as_ref());
        containers.is_none_or(|(pattern, name)| pattern.matches(name))
            && !(is_bookkeeping && self.is_wild())
            && self.schema.matches(&name.schema)
            && self.table.matches(&name.table)
    }
}

impl fmt::Display for TablePattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.container.iter().try_for_each(|container| write!(f, "{container}."))?;
        write!(f, "{}.{}", self.schema, self.table)
    }
}
