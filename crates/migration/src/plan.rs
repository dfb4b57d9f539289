//! What is to be done to a target, and what is left to the user.

use crate::inventory::Object;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// It drops a copy that an earlier run has made, of an object that the source no longer has so.
    Removal,
    /// It takes time in proportion to the data, and the sink can go on after it.
    Before,
    /// It is quick, and may act on rows or stand in the way of the sink, which must have ended.
    During,
    /// The application can work beside it. It takes time in proportion to the data, or it writes rows of its own.
    After,
}

pub struct Step {
    pub stage: Stage,
    /// Names the object.
    pub label: String,
    /// They take effect together, or not at all.
    pub sql: String,
    /// What drops the object again.
    pub(crate) undo_sql: String,
    /// The source's objects that the target is to have after it.
    pub(crate) makes: Vec<Object>,
    /// Whether those are made from the source's text alone, and not by altering what the target has.
    pub(crate) is_exact: bool,
}

impl Step {
    /// Whether it only says something of another object, as an owner, a grant or a comment does.
    pub fn is_detail(&self) -> bool {
        matches!(&self.makes[..], [object] if object.drop_sql.is_empty() && object.table.is_none())
    }

    pub(crate) fn creating(object: &Object, stage: Stage) -> Self {
        Self {
            stage,
            label: object.label(),
            sql: object.sql.clone(),
            undo_sql: object.drop_sql.clone(),
            makes: vec![object.clone()],
            is_exact: true,
        }
    }

    pub(crate) fn altering(object: &Object, stage: Stage, sql: String) -> Self {
        Self { sql, undo_sql: String::new(), is_exact: false, ..Self::creating(object, stage) }
    }

    /// A step whose result is no counterpart of any object's text.
    pub(crate) fn running(label: String, stage: Stage, sql: String) -> Self {
        Self { stage, label, sql, undo_sql: String::new(), makes: Vec::new(), is_exact: false }
    }
}

/// An object that is not carried over.
pub struct Leftover {
    pub label: String,
    pub why: String,
    /// The source's text.
    pub sql: String,
}

#[derive(Default)]
pub struct Plan {
    /// Within a stage, in the order to run them.
    pub steps: Vec<Step>,
    pub leftovers: Vec<Leftover>,
    /// The labels of the objects that only the target has.
    pub extras: Vec<String>,
}

impl Plan {
    pub(crate) fn leave(&mut self, object: &Object, why: impl Into<String>) {
        self.leftovers.push(Leftover { label: object.label(), why: why.into(), sql: object.sql.clone() });
    }
}
