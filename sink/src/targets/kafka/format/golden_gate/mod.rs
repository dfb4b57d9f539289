//! What the formatters `json` and `avro_op` of GoldenGate's Kafka handler write: for a handler's own files, and as the
//! formats `ogg-json` and `ogg-avro`.

pub mod avro;
mod keywords;

use super::avro::{Described, TableSchemas};
use super::plain;
use super::style::{Address, BothImages, Conventions, Envelope, Event, Format, Images, Origin, Writer, write_json};
use crate::targets::kafka::record::Action;
use keywords::Keywords;
use std::sync::Arc;
use strait_params::handler::{Formatter, Handler};
use strait_runtime::{Code, Error, Result};
use strait_schemas::{Column, Engine, Misfit, TableDef, Value};

pub const LARGE_NUMBERS: &str = "mapLargeNumbersAsStrings";
const LONGEST_TOPIC: usize = 249;

pub struct GoldenGate {
    formatter: Arc<Formatter>,
    /// With none, each table has a topic of the sink's own, keyed by the row.
    handler: Option<Arc<Handler>>,
}

impl GoldenGate {
    pub fn new(formatter: Formatter, handler: Option<Arc<Handler>>) -> Self {
        Self { formatter: formatter.into(), handler }
    }
}

fn write_any(value: &Value, out: &mut Vec<u8>) -> Result<(), Misfit> {
    match value {
        Value::Decimal(digits) => out.extend_from_slice(digits),
        _ => plain::write_value(value, out),
    }
    Ok(())
}

fn write_string(value: &Value, out: &mut Vec<u8>) -> Result<(), Misfit> {
    let start = out.len();
    plain::write_value(value, out);
    if out.get(start) != Some(&b'"') {
        out.insert(start, b'"');
        out.push(b'"');
    }
    Ok(())
}

impl Format for GoldenGate {
    fn name(&self) -> String {
        match (&self.handler, self.formatter.avro, self.formatter.has_large_numbers_as_strings) {
            (Some(_), ..) => "the Kafka handler's format".into(),
            (None, None, _) => "ogg-json".into(),
            (None, Some(_), false) => "ogg-avro".into(),
            (None, Some(_), true) => format!("ogg-avro&{LARGE_NUMBERS}=true"),
        }
    }

    fn conventions(&self) -> Conventions {
        Conventions {
            has_old_rows: true,
            has_serials: true,
            omits_nulls: self.formatter.omits_nulls,
            ..Conventions::default()
        }
    }

    fn writer(&self, _: Engine, column: &Column) -> Option<Writer> {
        let is_typed = self.formatter.avro.is_some() || self.formatter.has_only_strings;
        Some(Box::new(match is_typed.then(|| avro::column_type(column, &self.formatter)) {
            Some("string") => write_string,
            Some("long") => avro::write_integer,
            Some("double") => avro::write_double,
            _ => write_any,
        }))
    }

    fn envelope(&self, def: &TableDef, _: &Origin<'_>) -> Result<Box<dyn Envelope>> {
        Ok(Box::new(Operation { keywords: Keywords::new(self.formatter.clone(), def), handler: self.handler.clone() }))
    }

    fn images<'v>(&self, _: Action, value: &'v [u8]) -> Images<'v> {
        serde_json::from_slice::<BothImages<'_>>(value).unwrap_or_default().into()
    }
}

impl Described for GoldenGate {
    fn schemas(&self, def: &TableDef, _: &Origin<'_>) -> TableSchemas {
        TableSchemas { key: None, value: avro::schema(def, &self.formatter) }
    }
}

struct Operation {
    keywords: Keywords,
    handler: Option<Arc<Handler>>,
}

impl Envelope for Operation {
    fn value(&self, event: &Event<'_>) -> Vec<u8> {
        let formatter = &self.keywords.formatter;
        let images = [event.images.before, event.images.after];
        let mut out = Vec::with_capacity(images.iter().flatten().map(|image| image.len()).sum::<usize>() + 200);
        let label = |name: &str, out: &mut Vec<u8>| {
            out.push(if out.is_empty() { b'{' } else { b',' });
            write_json(out, name);
            out.push(b':');
        };
        for (name, keyword) in &formatter.meta_columns {
            label(name, &mut out);
            self.keywords.write_meta(keyword, event, &mut out);
        }
        for (name, image) in formatter.image_names.iter().zip(images).filter_map(|(name, image)| Some((name, image?))) {
            label(name, &mut out);
            out.extend_from_slice(image);
        }
        out.extend_from_slice(if out.is_empty() { b"{}" } else { b"}" });
        out.extend_from_slice(formatter.delimiter.as_bytes());
        out
    }

    fn address(&self, event: &Event<'_>) -> Result<Option<Address>> {
        let Some(handler) = &self.handler else { return Ok(None) };
        let is_legal = |topic: &String| {
            (1..=LONGEST_TOPIC).contains(&topic.len())
                && topic.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        };
        // The name is not shown, since a column's value may be in it.
        let illegal = || {
            Error::new(
                Code::Mapping,
                format!("the handler's template gives {} a topic that Kafka forbids", self.keywords.table),
            )
            .remedy("have it give up to 249 letters, digits, _, - or ., as by another TARGET in the MAP")
        };
        let topic = String::from_utf8(self.keywords.render(&handler.topic, event)?).ok().filter(is_legal);
        let key = (!handler.key.0.is_empty()).then(|| self.keywords.render(&handler.key, event)).transpose()?;
        Ok(Some(Address { topic: topic.ok_or_else(illegal)?, key }))
    }
}
