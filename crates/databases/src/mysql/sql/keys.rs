//! Keys and foreign keys, as CREATE TABLE and ALTER TABLE write them.

use super::Session;
use super::tokens::Cursor;
use serde::{Deserialize, Serialize};
use strait_schemas::{ReferentialAction, TableName};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KeyKind {
    Primary,
    Unique,
    Plain,
    /// Full-text, spatial, or on an expression.
    Special,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Key {
    pub name: String,
    pub kind: KeyKind,
    /// Columns, each with the length of its prefix or zero.
    pub parts: Vec<(String, u32)>,
    /// Whether the server made it for a foreign key. None if that is not known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub is_implicit: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reference {
    /// Empty if the server chose it.
    pub name: String,
    pub columns: Vec<String>,
    pub parent: TableName,
    pub parent_columns: Vec<String>,
    pub on_update: ReferentialAction,
    pub on_delete: ReferentialAction,
}

pub fn same(a: &str, b: &str) -> bool {
    a == b || a.to_lowercase() == b.to_lowercase()
}

impl Key {
    pub(super) fn on(kind: KeyKind, column: &str) -> Self {
        Self { name: String::new(), kind, parts: vec![(column.into(), 0)], is_implicit: Some(false) }
    }

    pub(super) fn named(name: String, kind: KeyKind, session: &Session<'_>) -> Self {
        Self { name, kind, parts: Vec::new(), is_implicit: (!session.is_catalog).then_some(false) }
    }

    /// Whether it is a foreign key's own, and `other` can do its work.
    pub(super) fn yields_to(&self, other: &Self) -> bool {
        self.is_implicit == Some(true) && other.kind != KeyKind::Special && other.parts.starts_with(&self.parts)
    }

    pub(super) fn read_parts(mut self, cursor: &mut Cursor<'_>) -> Option<Self> {
        for mut part in cursor.group()?.items() {
            if part.group().is_some() {
                self.kind = KeyKind::Special;
            } else {
                self.parts.push((part.name()?, part.group().map_or(Some(0), |mut length| length.number())?));
                // A period is no column.
                (!part.eat("WITHOUT")).then_some(())?;
            }
        }
        Some(self)
    }
}

impl Reference {
    pub(super) fn is_like(&self, other: &Self) -> bool {
        let are_same = |a: &[String], b: &[String]| a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, b));
        (&self.parent, self.on_update, self.on_delete) == (&other.parent, other.on_update, other.on_delete)
            && are_same(&self.columns, &other.columns)
            && are_same(&self.parent_columns, &other.parent_columns)
    }

    /// From after REFERENCES.
    pub(super) fn read(
        cursor: &mut Cursor<'_>,
        name: Option<String>,
        columns: Vec<String>,
        session: &Session<'_>,
    ) -> Option<Self> {
        let parent = session.folded(cursor.table("")?);
        let parent_columns = cursor.names()?;
        let mut actions = [ReferentialAction::NoAction; 2];
        cursor.eat("MATCH").then(|| cursor.take());
        while let Some(at) = ["ON UPDATE", "ON DELETE"].iter().position(|words| cursor.eat(words)) {
            actions[at] = if cursor.eat("CASCADE") {
                ReferentialAction::Cascade
            } else if cursor.eat("SET NULL") {
                ReferentialAction::SetNull
            } else {
                // InnoDB takes SET DEFAULT for RESTRICT.
                cursor.eat_any(&["RESTRICT", "NO ACTION", "SET DEFAULT"]).then_some(ReferentialAction::NoAction)?
            };
        }
        let [on_update, on_delete] = actions;
        Some(Self { name: name.unwrap_or_default(), columns, parent, parent_columns, on_update, on_delete })
    }
}
