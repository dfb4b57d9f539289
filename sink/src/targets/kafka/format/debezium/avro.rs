//! The Avro schema that Confluent's converter makes of a schema of Kafka Connect's.

use crate::targets::kafka::format::avro::{field, legal_name};
use serde_json::{Map, Value as Json, json};
use std::collections::BTreeSet;

/// The names of the records that a schema has defined so far. Avro refers to those by name.
#[derive(Default)]
pub struct Converter(BTreeSet<String>);

fn logical_type(schema: &Json) -> Vec<(&'static str, Json)> {
    let number =
        |name: &str| schema["parameters"][name].as_str().and_then(|text| text.parse().ok()).unwrap_or_default();
    match schema["name"].as_str().and_then(|name| name.strip_prefix("org.apache.kafka.connect.data.")) {
        Some("Decimal") => vec![
            ("scale", number("scale")),
            ("precision", number("connect.decimal.precision")),
            ("logicalType", json!("decimal")),
        ],
        Some("Date") => vec![("logicalType", json!("date"))],
        Some("Time") => vec![("logicalType", json!("time-millis"))],
        Some("Timestamp") => vec![("logicalType", json!("timestamp-millis"))],
        _ => Vec::new(),
    }
}

impl Converter {
    pub fn convert(&mut self, schema: &Json) -> Json {
        let ty = self.required(schema);
        match (schema["optional"] == true, schema["default"].is_null()) {
            (false, _) => ty,
            (true, true) => json!(["null", ty]),
            // A union's default is of its first branch.
            (true, false) => json!([ty, "null"]),
        }
    }

    fn required(&mut self, schema: &Json) -> Json {
        let full_name = schema["name"].as_str().unwrap_or_default().split('.').map(legal_name).collect::<Vec<_>>();
        let mut members = match schema["type"].as_str().unwrap_or_default() {
            "struct" if !self.0.insert(full_name.join(".")) => return json!(full_name.join(".")),
            "struct" => {
                let fields: Vec<_> =
                    schema["fields"].as_array().into_iter().flatten().map(|one| self.field(one)).collect();
                let (name, namespace) = full_name.split_last().unzip();
                let namespace = namespace.map(|parts| parts.join("."));
                vec![
                    ("type", json!("record")),
                    ("name", json!(name)),
                    ("namespace", json!(namespace)),
                    ("fields", json!(fields)),
                ]
            }
            "array" => vec![("type", json!("array")), ("items", self.convert(&schema["items"]))],
            narrow @ ("int8" | "int16") => vec![("type", json!("int")), ("connect.type", json!(narrow))],
            "int32" => vec![("type", json!("int"))],
            "int64" => vec![("type", json!("long"))],
            same => vec![("type", json!(same))],
        };
        let kept = [
            ("connect.doc", "doc"),
            ("connect.version", "version"),
            ("connect.parameters", "parameters"),
            ("connect.default", "default"),
            ("connect.name", "name"),
        ];
        members.extend(kept.into_iter().filter_map(|(name, own)| Some((name, schema.get(own)?.clone()))));
        members.extend(logical_type(schema));
        match &members[..] {
            [(_, primitive)] => primitive.clone(),
            _ => Map::from_iter(members.into_iter().map(|(name, value)| (name.into(), value))).into(),
        }
    }

    fn field(&mut self, schema: &Json) -> Json {
        let mut field = field(schema["field"].as_str().unwrap_or_default(), self.convert(schema));
        if let Some(default) = schema.get("default") {
            field["default"] = default.clone();
        }
        field
    }
}
