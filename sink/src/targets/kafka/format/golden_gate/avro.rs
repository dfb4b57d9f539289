//! The types and the schemas of GoldenGate's `avro_op`.

use crate::targets::kafka::format::avro::{FLAGGED_RECORD, field, legal_name};
use crate::targets::kafka::format::plain;
use bigdecimal::BigDecimal;
use serde_json::{Value as Json, json};
use strait_params::handler::{Formatter, Keyword, Wrapper};
use strait_schemas::codec::binary::{write_bytes, write_long};
use strait_schemas::{Column, Kind, Misfit, TableDef, Value};

/// The most digits that a long, and a double, always hold.
const LONG_DIGITS: u32 = 18;
const DOUBLE_DIGITS: u32 = 15;

pub fn column_type(column: &Column, formatter: &Formatter) -> &'static str {
    match column.ty.kind {
        _ if formatter.has_only_strings => "string",
        Kind::Bool => "boolean",
        Kind::Bytes => "bytes",
        Kind::Int { .. } | Kind::Decimal { precision: ..=LONG_DIGITS, scale: 0 } => "long",
        Kind::Float32 | Kind::Float64 | Kind::Decimal { precision: ..=DOUBLE_DIGITS, .. } => "double",
        Kind::Decimal { .. } | Kind::Numeric if !formatter.has_large_numbers_as_strings => "double",
        _ => "string",
    }
}

pub fn write_integer(value: &Value, out: &mut Vec<u8>) -> Result<(), Misfit> {
    let number = value.to_string().parse().map_err(|_| Misfit::Other("a long has no such value"))?;
    Value::Int(number).write_text(out);
    Ok(())
}

/// GoldenGate would round a decimal here, with no word of it.
pub fn write_double(value: &Value, out: &mut Vec<u8>) -> Result<(), Misfit> {
    let rounded = Misfit::Other("a double would round it, and mapLargeNumbersAsStrings=true makes text of it");
    let text = value.to_string();
    let exact = |text: &str| text.parse::<BigDecimal>().ok();
    let is_same = |number: &f64| !matches!(value, Value::Decimal(_)) || exact(&number.to_string()) == exact(&text);
    plain::write_value(&Value::Float64(text.parse().ok().filter(is_same).ok_or(rounded)?), out);
    Ok(())
}

fn meta_column((name, keyword): &(String, Keyword)) -> Json {
    let mut field = field(
        name,
        match keyword {
            Keyword::KeyColumns => json!({"type": "array", "items": "string"}),
            Keyword::Tokens => json!({"type": "map", "values": "string"}),
            Keyword::Token(_) => json!(["null", "string"]),
            Keyword::Seq | Keyword::CommitMicros | Keyword::NowMicros => json!("long"),
            _ => json!("string"),
        },
    );
    if *keyword == Keyword::Tokens {
        field["default"] = json!({});
    }
    field
}

/// As Java prints it, since consumers search the text.
fn pretty(json: &Json, depth: usize) -> String {
    let indent = |depth| format!("\n{}", "  ".repeat(depth));
    match json {
        Json::Object(members) if members.is_empty() => "{ }".into(),
        Json::Object(members) => {
            let member = |(name, value)| format!("{}{} : {}", indent(depth + 1), json!(name), pretty(value, depth + 1));
            format!("{{{}{}}}", members.iter().map(member).collect::<Vec<_>>().join(","), indent(depth))
        }
        Json::Array(items) => {
            format!("[ {} ]", items.iter().map(|item| pretty(item, depth)).collect::<Vec<_>>().join(", "))
        }
        other => other.to_string(),
    }
}

pub fn schema(def: &TableDef, formatter: &Formatter) -> String {
    let with_flag = |column: &Column| {
        let flag = field(&legal_name(&format!("{}_isMissing", column.name)), json!("boolean"));
        [field(&column.name, json!(["null", column_type(column, formatter)])), flag]
    };
    let columns: Vec<_> = def.columns.iter().flat_map(with_flag).collect();
    let row = json!({"type": "record", "name": FLAGGED_RECORD, "fields": columns});
    let images = [field("before", json!(["null", row])), field("after", json!(["null", FLAGGED_RECORD]))];
    let fields: Vec<_> = formatter.meta_columns.iter().map(meta_column).chain(images).collect();
    let mut names: Vec<_> = def.name.parts().map(legal_name).collect();
    // The table's record and that of its columns must differ in name.
    let name = names.pop().map(|name| if name == FLAGGED_RECORD { name + "_" } else { name });
    pretty(&json!({"type": "record", "name": name, "namespace": names.join("."), "fields": fields}), 0)
}

/// The schema of the record that goes round another to say which schema that has.
pub fn wrapper_schema(wrapper: Wrapper) -> Option<String> {
    let id = match wrapper {
        Wrapper::None => return None,
        Wrapper::Fingerprint => field("schema_fingerprint", json!("long")),
        Wrapper::Hash => field("schema_hash", json!("int")),
    };
    let fields = [field("table_name", json!("string")), id, field("payload", json!("bytes"))];
    Some(pretty(
        &json!({"type": "record", "name": "generic_wrapper", "namespace": "oracle.goldengate", "fields": fields}),
        0,
    ))
}

/// Java's `String.hashCode`.
pub fn java_hash(text: &str) -> i32 {
    text.encode_utf16().fold(0, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()))
}

pub fn wrap(table: &str, schema: i64, payload: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(table.len() + payload.len() + 20);
    write_bytes(&mut out, table.as_bytes());
    write_long(&mut out, schema);
    write_bytes(&mut out, payload);
    out
}
