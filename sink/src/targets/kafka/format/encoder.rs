//! Turns one table's changes into records.

use super::style::{Envelope, Event, Format, Images, Origin, Writer, write_json};
use crate::targets::kafka::record::{Action, Record, Stamp};
use serde_json::value::RawValue;
use std::collections::HashMap;
use std::sync::Arc;
use strait_bus::MAX_EVENT_BYTES;
use strait_mapping::does_not_fit;
use strait_runtime::{Code, Error, Result};
use strait_schemas::{Cell, Change, Column, Op, Row, TableDef, Value};

pub struct Encoder {
    /// Under the target's name.
    pub def: TableDef,
    format: Arc<dyn Format>,
    /// For each column, its name as JSON with the colon, and what writes its value.
    fields: Vec<(Vec<u8>, Writer)>,
    envelope: Box<dyn Envelope>,
}

fn check_size(record: &Record) -> Result<()> {
    let size = record.key.iter().chain(&record.value).chain(&record.other_key).map(Vec::len).sum::<usize>();
    if size <= MAX_EVENT_BYTES {
        return Ok(());
    }
    let error = Error::new(
        Code::ValueDoesNotFit,
        format!("its record would have {size} bytes, and may have {MAX_EVENT_BYTES}"),
    );
    Err(error.remedy("leave its largest column out with COLSEXCEPT"))
}

impl Encoder {
    pub fn new(format: Arc<dyn Format>, def: &TableDef, origin: &Origin<'_>) -> Result<Self> {
        let field = |column: &Column| {
            let Column { name, ty, .. } = column;
            let writer = format.writer(def.engine, column).ok_or_else(|| {
                let message =
                    format!("{} has no form for column {name} ({}) of {}", format.name(), ty.native, origin.source);
                let fix =
                    format!("give its MAP COLSEXCEPT ({name}) or a COLMAP that makes text of it, or use format=json");
                Error::new(Code::TargetSetup, message).remedy(fix)
            })?;
            let mut label = Vec::new();
            write_json(&mut label, name);
            label.push(b':');
            Ok((label, writer))
        };
        let fields = def.columns.iter().map(field).collect::<Result<_>>()?;
        Ok(Self { def: def.clone(), envelope: format.envelope(def, origin)?, format, fields })
    }

    fn write_cell(&self, at: usize, value: &Value, out: &mut Vec<u8>) -> Result<()> {
        (self.fields[at].1)(value, out).map_err(|why| {
            let Column { name, ty, .. } = &self.def.columns[at];
            does_not_fit(format!("{} cannot hold the value of column {name} ({})", self.format.name(), ty.native), why)
                .remedy("choose another form for it with the URL's options or a COLMAP, or use format=json")
        })
    }

    /// A column that is absent is left out, since it is not NULL.
    fn image(&self, row: &Row, columns: impl Iterator<Item = usize>) -> Result<Vec<u8>> {
        let mut out = Vec::with_capacity(128);
        out.push(b'{');
        let omits_nulls = self.format.conventions().omits_nulls;
        for at in columns.filter(|at| !(row[*at].is_absent() || (omits_nulls && row[*at] == Cell::Null))) {
            out.extend_from_slice(&self.fields[at].0);
            match &row[at] {
                Cell::Value(value) => self.write_cell(at, value, &mut out)?,
                Cell::Null | Cell::Absent => out.extend_from_slice(b"null"),
            }
            out.push(b',');
        }
        out.pop_if(|last| *last == b',');
        out.push(b'}');
        Ok(out)
    }

    fn key_image(&self, row: &Row) -> Result<Option<Vec<u8>>> {
        (!self.def.key.is_empty()).then(|| self.image(row, self.def.key.iter().copied())).transpose()
    }

    /// Whether a row under `earlier` is sure to have had the key that it has now.
    pub fn has_keys_like(&self, earlier: &TableDef) -> bool {
        let key = |def: &'_ TableDef| {
            def.key.iter().map(|at| (def.columns[*at].name.clone(), def.columns[*at].ty.kind)).collect::<Vec<_>>()
        };
        if self.format.conventions().describes_keys {
            self.def.has_key_like(earlier)
        } else {
            key(&self.def) == key(earlier)
        }
    }

    fn needs_old_rows(&self) -> bool {
        self.format.conventions().has_old_rows || self.def.key.is_empty()
    }

    /// What a change lacks of what its records need. The old values of `unlogged` columns are never to be had, and a keyed
    /// row does without them.
    pub fn lack_in(&self, op: &Op, unlogged: &[usize]) -> Option<String> {
        let name = |at: usize| &self.def.columns[at].name;
        if let Some(at) = op.after().and_then(|after| after.iter().position(Cell::is_absent)) {
            return Some(format!("its column {}", name(at)));
        }
        let is_needed = |at: &usize| self.def.key.is_empty() || !unlogged.contains(at);
        match op.before() {
            _ if !self.needs_old_rows() => None,
            None => matches!(op, Op::Update { .. }).then(|| "its old row".into()),
            Some(before) => {
                let at = (0..before.len()).filter(is_needed).find(|at| before[*at].is_absent())?;
                Some(format!("the old value of its column {}", name(at)))
            }
        }
    }

    /// The records that end a row.
    fn delete(&self, key: Option<Vec<u8>>, value: Option<Vec<u8>>, other_key: Option<Vec<u8>>) -> Vec<Record> {
        let conventions = self.format.conventions();
        let value = value.filter(|_| conventions.has_old_rows || key.is_none());
        let has_tombstone = key.is_some() && (conventions.has_tombstones || value.is_none());
        let record = |value| Record {
            action: Action::Delete,
            key: key.clone(),
            value,
            other_key: other_key.clone(),
            topic: None,
        };
        value.map(Some).into_iter().chain(has_tombstone.then_some(None)).map(record).collect()
    }

    /// A handler's one record of a change, or with none of a truncate. It has what the log holds of the rows.
    pub fn handled(&self, change: Option<&Change>, stamp: Stamp, transaction: &str) -> Result<Record> {
        let op = change.map(|change| &change.op);
        let action = match op {
            Some(Op::Insert { .. }) => Action::Create,
            Some(Op::Read { .. }) => Action::Read,
            Some(Op::Update { .. }) => Action::Update,
            Some(Op::Delete { .. }) => Action::Delete,
            None => Action::Truncate,
        };
        let whole = |row: &Row| self.image(row, 0..row.len());
        let before = op.and_then(Op::before).map(whole).transpose()?;
        let after = op.and_then(Op::after).map(whole).transpose()?;
        let before = before.as_deref().or((action == Action::Update).then_some(b"{}"));
        let tokens = change.map_or(&[][..], |change| &change.tokens);
        let event =
            Event { action, images: Images { before, after: after.as_deref() }, stamp, transaction, op, tokens };
        let address = self.envelope.address(&event)?.ok_or_else(|| Error::internal("the format is no handler's"))?;
        let value = Some(self.envelope.value(&event));
        let record = Record { action, key: address.key, value, other_key: None, topic: Some(address.topic) };
        check_size(&record).map(|()| record)
    }

    pub fn records(&self, change: &Change, stamp: Stamp, transaction: &str) -> Result<Vec<Record>> {
        let Change { op, tokens, .. } = change;
        let conventions = self.format.conventions();
        let whole = |row: &Row| self.image(row, 0..row.len());
        let before = op.before().filter(|_| self.needs_old_rows()).map(whole).transpose()?;
        let after = op.after().map(whole).transpose()?;
        let old_key = op.before().map(|row| self.key_image(row)).transpose()?.flatten();
        let new_key = op.after().map(|row| self.key_image(row)).transpose()?.flatten();
        let value = |action, before: &Option<Vec<u8>>, after: &Option<Vec<u8>>| {
            let images = Images { before: before.as_deref(), after: after.as_deref() };
            self.envelope.value(&Event { action, images, stamp, transaction, op: Some(op), tokens })
        };
        let key = |image: Option<Vec<u8>>| image.map(|image| self.envelope.key(image));
        let action = match op {
            Op::Insert { .. } => Action::Create,
            Op::Read { .. } => Action::Read,
            Op::Delete { .. } => Action::Delete,
            // With neither a key nor an old row, a record could not say which row it replaces.
            Op::Update { .. } if new_key.is_none() && !conventions.has_old_rows => Action::Create,
            Op::Update { .. } if old_key.is_some() && old_key != new_key => Action::Create,
            Op::Update { .. } => Action::Update,
        };
        let other =
            |image: &Option<Vec<u8>>| image.clone().filter(|_| conventions.names_other_key && action == Action::Create);
        let mut records = Vec::new();
        if op.before().is_some() && action != Action::Update {
            let ended = before.is_some().then(|| value(Action::Delete, &before, &None));
            records = self.delete(key(old_key.clone()), ended, other(&new_key));
        }
        if after.is_some() {
            let before = before.filter(|_| action == Action::Update);
            records.push(Record {
                action,
                value: Some(value(action, &before, &after)),
                key: key(new_key),
                other_key: other(&old_key),
                topic: None,
            });
        }
        records.iter().try_for_each(check_size).map(|()| records)
    }

    fn event<'a>(action: Action, before: Option<&'a [u8]>, after: Option<&'a [u8]>, stamp: Stamp) -> Event<'a> {
        Event::new(action, Images { before, after }, stamp)
    }

    /// The records that end a row which last came in the value `last`.
    pub fn ending(&self, key: Option<Vec<u8>>, last: &[u8], stamp: Stamp) -> Vec<Record> {
        let value = self.format.images(Action::Read, last).after.map(|image| {
            let event = Self::event(Action::Delete, Some(image), None, stamp);
            self.envelope.value_like(last, &event).unwrap_or_else(|| self.envelope.value(&event))
        });
        self.delete(key, value, None)
    }

    /// The records by which a loaded row replaces one that last came in the value `last`.
    pub fn replacing(&self, last: &[u8], loaded: Record, stamp: Stamp) -> Vec<Record> {
        let before = self.format.images(Action::Read, last).after.filter(|_| self.format.conventions().has_old_rows);
        let Some((before, value)) = before.zip(loaded.value.as_deref()) else { return vec![loaded] };
        match self.envelope.value_like(last, &Self::event(Action::Delete, Some(before), None, stamp)) {
            // One schema cannot describe both rows.
            Some(ended) => vec![Record { action: Action::Delete, value: Some(ended), ..loaded.clone() }, loaded],
            None => {
                let event =
                    Self::event(Action::Update, Some(before), self.format.images(Action::Read, value).after, stamp);
                vec![Record { action: Action::Update, value: Some(self.envelope.value(&event)), ..loaded }]
            }
        }
    }

    /// Replaces each value by its JSON, as [`Self::spelt_row`] gives it.
    pub fn spell(&self, row: &mut Row) -> Result<()> {
        for (at, cell) in row.iter_mut().enumerate() {
            if let Cell::Value(value) = cell {
                let mut json = Vec::new();
                self.write_cell(at, value, &mut json)?;
                *value = Value::Text(json.into());
            }
        }
        Ok(())
    }

    /// An image's values, each as its JSON. A column that was added later is NULL.
    pub fn spelt_row(def: &TableDef, image: &[u8]) -> Row {
        let members: HashMap<String, Option<&RawValue>> = serde_json::from_slice(image).unwrap_or_default();
        let cell = |column: &Column| match members.get(&column.name).copied().flatten() {
            Some(json) => Cell::Value(Value::Text(json.get().to_owned().into())),
            None => Cell::Null,
        };
        def.columns.iter().map(cell).collect()
    }
}
