//! `json`: a record's value is the row itself.

use super::style::{Conventions, Envelope, Event, Format, Images, Origin, Writer, quoted, write_base64, write_json};
use crate::targets::kafka::record::Action;
use strait_runtime::Result;
use strait_schemas::{Column, Engine, TableDef, Value, calendar};

pub struct Plain;

/// Times are in the form that Flink and ClickHouse parse by default. What JSON has no number for is text.
pub fn write_value(value: &Value, out: &mut Vec<u8>) {
    match value {
        Value::Bool(_) | Value::Int(_) => value.write_text(out),
        Value::Float32(number) if number.is_finite() => write_json(out, number),
        Value::Float64(number) if number.is_finite() => write_json(out, number),
        Value::Text(text) | Value::Special(text) => write_json(out, Value::checked_text(text)),
        Value::Bytes(bytes) => write_base64(out, bytes),
        Value::Instant(micros) => quoted(out, |out| {
            calendar::write_timestamp(out, *micros);
            out.push(b'Z');
        }),
        // A decimal is among these, since most parsers would round a number to a double.
        _ => quoted(out, |out| value.write_text(out)),
    }
}

impl Format for Plain {
    fn name(&self) -> String {
        "json".into()
    }

    fn conventions(&self) -> Conventions {
        Conventions { has_tombstones: true, ..Conventions::default() }
    }

    fn writer(&self, _: Engine, _: &Column) -> Option<Writer> {
        Some(Box::new(|value, out| {
            write_value(value, out);
            Ok(())
        }))
    }

    fn envelope(&self, _: &TableDef, _: &Origin<'_>) -> Result<Box<dyn Envelope>> {
        Ok(Box::new(Self))
    }

    fn images<'v>(&self, action: Action, value: &'v [u8]) -> Images<'v> {
        let is_delete = action == Action::Delete;
        Images { before: is_delete.then_some(value), after: (!is_delete).then_some(value) }
    }
}

impl Envelope for Plain {
    fn value(&self, event: &Event<'_>) -> Vec<u8> {
        event.images.after.or(event.images.before).unwrap_or_default().into()
    }
}
