//! Column types. Their JSON form is stored in every value schema, so fields are only ever added.

use serde::{Deserialize, Serialize};

/// The engine-neutral part of a column's type. Engines map to and from this, never to each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Kind {
    Bool,
    Int {
        bits: u8,
    },
    Float32,
    Float64,
    Decimal {
        precision: u32,
        scale: u32,
    },
    /// Exact, with no fixed precision or scale.
    Numeric,
    /// Padded with spaces to `length` characters.
    Char {
        length: u32,
    },
    Text {
        max_length: Option<u32>,
    },
    Bytes,
    Date,
    /// `digits` counts the places of a second's fraction.
    Time {
        digits: u8,
    },
    Timestamp {
        digits: u8,
    },
    Instant {
        digits: u8,
    },
    Uuid,
    Json,
    Enum,
    /// Anything else, in the source's text form.
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EnumType {
    pub schema: String,
    pub name: String,
    pub labels: Vec<String>,
    /// Where the source has them, what identifies each label through a rename.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ids: Vec<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ColumnType {
    #[serde(flatten)]
    pub kind: Kind,
    /// As the source spells it. A domain is given as its base type.
    pub native: String,
    /// For an enum, an array of one, or a set. Where the type has no name of its own, that is empty.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub enumeration: Option<EnumType>,
}
