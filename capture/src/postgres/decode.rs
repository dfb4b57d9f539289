//! Logged tuples as rows. No I/O.

use super::pgoutput::{Field, Relation, RowMessage, Tuple};
use std::sync::Arc;
use strait_runtime::{Code, Error, Result, leave_out};
use strait_schemas::{Cell, Change, Column, Kind, Op, Position, Row, TableDef, Value};

/// Where a relation's columns stand in its table's definition. A partition may have an order of its own.
pub struct Layout {
    pub def: Arc<TableDef>,
    /// For each logged column: its place, and whether a key-only image holds it.
    places: Vec<(Option<usize>, bool)>,
    has_enums: bool,
}

impl Layout {
    pub fn new(def: Arc<TableDef>, relation: &Relation) -> Self {
        let places = relation.columns.iter().map(|column| (def.column_index(&column.name), column.is_key)).collect();
        Self { has_enums: def.columns.iter().any(|column| column.ty.enumeration.is_some()), def, places }
    }

    fn unreadable(&self, what: &str) -> Error {
        Error::new(Code::Unreadable, format!("the log holds a row of {} with {what}", self.def.name))
    }

    /// A database in SQL_ASCII stores any bytes as text. `row` has the columns that come before this one.
    fn undecodable(&self, column: &Column, row: &Row) -> Error {
        let name = &self.def.name;
        let key = self.def.describe_key(row);
        let message = format!("column {} of row {key} of {name} holds bytes that are not UTF-8", column.name);
        Error::new(Code::Unreadable, message).remedy(format!(
            "{} and start again. Once the value is mended, put the table back; sinks then load it anew",
            leave_out(name)
        ))
    }

    fn row(&self, tuple: &Tuple, is_whole: bool) -> Result<Row> {
        if tuple.count != self.places.len() {
            return Err(self.unreadable("the wrong number of columns"));
        }
        let mut row = Row::new();
        row.resize_with(self.def.columns.len(), || Cell::Absent);
        for (field, (place, is_key)) in tuple.fields().zip(&self.places) {
            let Some(place) = *place else { return Err(self.unreadable("an unknown column")) };
            let column = &self.def.columns[place];
            row[place] = match field {
                Field::Null if is_whole || *is_key => Cell::Null,
                Field::Null | Field::Unchanged => continue,
                Field::Text(text) => match Value::parse_within(column.ty.kind, text, &tuple.data) {
                    Some(value) => Cell::Value(value),
                    None => return Err(self.undecodable(column, &row)),
                },
            };
        }
        Ok(row)
    }

    /// Whether a value may have a label that the definition lacks. Adding one to an enum leaves no mark in the log.
    pub fn may_lack_label(&self, message: &RowMessage) -> bool {
        let lacks = |(field, (place, _)): (Field<'_>, &(Option<usize>, bool))| {
            let (Field::Text(text), Some(ty)) = (field, place.map(|place| &self.def.columns[place].ty)) else {
                return false;
            };
            let Some(known) = &ty.enumeration else { return false };
            let is_known = |text: &[u8]| known.labels.iter().any(|label| label.as_bytes() == text);
            let mut items = text.split(|byte| b"{,}".contains(byte)).filter(|item| !matches!(*item, b"" | b"NULL"));
            if ty.kind == Kind::Enum { !is_known(text) } else { !items.all(is_known) }
        };
        self.has_enums && message.new.iter().flat_map(Tuple::fields).zip(&self.places).any(lacks)
    }

    pub fn change(&self, message: RowMessage, position: Position) -> Result<Change> {
        let before = message.old.map(|(tuple, is_whole)| self.row(&tuple, is_whole)).transpose()?;
        let op = match (before, message.new.map(|tuple| self.row(&tuple, true)).transpose()?) {
            (_, Some(after)) if message.is_insert => Op::Insert { after },
            (before, Some(mut after)) => {
                // The new image leaves out what is stored out of line and unchanged, even where that is the key.
                for (new, old) in after.iter_mut().zip(before.iter().flatten()).filter(|(new, _)| new.is_absent()) {
                    *new = old.clone();
                }
                Op::Update { before, after }
            }
            (Some(before), None) => Op::Delete { before },
            (None, None) => return Err(self.unreadable("no image")),
        };
        Ok(Change::new(self.def.clone(), position, op))
    }
}
