//! One spelling for a value, whichever side it is read from. No I/O.

use crate::arrays::{self, Item};
use serde_json::Value as Json;
use serde_json::value::RawValue;
use std::collections::BTreeMap;
use strait_schemas::calendar::{MICROS_PER_DAY, parse_date, parse_timestamp};
use strait_schemas::{Cell, ColumnType, Engine, Kind, Value};

/// A deeper document is compared as its text, which keeps the stack bounded.
const DEEPEST_JSON: u32 = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Spelling {
    /// Both sides have one type.
    Exact,
    Number,
    /// Any of the words that PostgreSQL takes for a boolean.
    Truth,
    Float32,
    Float64,
    Moment,
    Time,
    Bytes,
    Uuid,
    /// The target keeps the document, and not its text.
    Json,
    /// It also keeps a number that is no integer as a double.
    JsonOfDoubles,
    /// Blanks at its end are padding.
    Padded,
    Text,
}

/// How the values of one column are compared. It passes over just what the target's type cannot tell apart.
#[derive(Clone, Copy, Debug)]
pub struct Form {
    spelling: Spelling,
    is_empty_null: bool,
    /// The spelling is that of each element of a PostgreSQL array.
    is_array: bool,
}

fn is_moment(kind: Kind) -> bool {
    matches!(kind, Kind::Date | Kind::Timestamp { .. } | Kind::Instant { .. })
}

/// For an array of the type with this name. The target respells what a COLMAP, or another type, has given it.
fn element_spelling(native: &str) -> Spelling {
    match native {
        "smallint" | "integer" | "bigint" => Spelling::Number,
        // Only one with no scale keeps its zeros.
        _ if native.starts_with("numeric(") => Spelling::Number,
        "real" => Spelling::Float32,
        "double precision" => Spelling::Float64,
        "boolean" => Spelling::Truth,
        "uuid" => Spelling::Uuid,
        "jsonb" => Spelling::Json,
        _ if native == "date" || native.starts_with("timestamp") => Spelling::Moment,
        _ if native.starts_with("character(") => Spelling::Padded,
        _ => Spelling::Text,
    }
}

/// Plain digits, with no zero that says nothing.
fn number(text: &str) -> Option<String> {
    let (mantissa, power) = text.trim().split_once(['e', 'E']).unwrap_or((text.trim(), "0"));
    let (sign, mantissa) =
        mantissa.strip_prefix('-').map_or(("", mantissa.trim_start_matches('+')), |rest| ("-", rest));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = [whole, fraction].concat();
    let point = whole.len() as isize + isize::from(power.parse::<i16>().ok()?);
    let zeros = |count: isize| "0".repeat(count.max(0).cast_unsigned());
    let padded = zeros(-point) + &digits + &zeros(point - digits.len() as isize);
    let (whole, fraction) = padded.split_at_checked(point.max(0).cast_unsigned())?;
    let plain = match (whole.trim_start_matches('0'), fraction.trim_end_matches('0')) {
        ("", "") => "0".into(),
        (whole, "") => format!("{sign}{whole}"),
        (whole, fraction) => format!("{sign}{whole}.{fraction}"),
    };
    (!digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit())).then_some(plain)
}

/// JSON with its keys in order, no blanks, and one spelling for each string and number.
fn document(text: &str, has_doubles: bool) -> Option<String> {
    json_value(serde_json::from_str(text).ok()?, has_doubles, DEEPEST_JSON)
}

/// Each value is taken as its text, since parsing a number would round it.
fn json_value(value: &RawValue, has_doubles: bool, levels_left: u32) -> Option<String> {
    let text = value.get();
    let inner = |value: &RawValue| json_value(value, has_doubles, levels_left.checked_sub(1)?);
    Some(match text.bytes().next()? {
        b'{' => {
            let members: BTreeMap<String, &RawValue> = serde_json::from_str(text).ok()?;
            let member = |(key, value)| Some(format!("{}:{}", Json::String(key), inner(value)?));
            format!("{{{}}}", members.into_iter().map(member).collect::<Option<Vec<_>>>()?.join(","))
        }
        b'[' => {
            let items: Vec<&RawValue> = serde_json::from_str(text).ok()?;
            format!("[{}]", items.into_iter().map(inner).collect::<Option<Vec<_>>>()?.join(","))
        }
        b'"' => Json::String(serde_json::from_str(text).ok()?).to_string(),
        b't' | b'f' | b'n' => text.into(),
        _ if has_doubles && text.parse::<i64>().is_err() && text.parse::<u64>().is_err() => {
            number(&text.parse::<f64>().ok()?.to_string())?
        }
        _ => number(text)?,
    })
}

/// As microseconds in UTC.
fn moment(value: &Value) -> Option<i64> {
    let text = match value {
        Value::Date(days) => return Some(i64::from(*days) * MICROS_PER_DAY),
        Value::Timestamp(micros) | Value::Instant(micros) => return Some(*micros),
        Value::Text(text) => str::from_utf8(text).ok()?,
        _ => return None,
    };
    let Some(at) = text.get(19..).and_then(|rest| rest.find(['+', '-'])) else {
        let midnight = || Some(i64::from(parse_date(text.as_bytes())?) * MICROS_PER_DAY);
        return parse_timestamp(text.as_bytes()).or_else(midnight);
    };
    let (local, zone) = text.split_at(19 + at);
    let (hours, minutes) = zone[1..].split_once(':').unwrap_or((&zone[1..], "0"));
    let offset = (i64::from(hours.parse::<u8>().ok()?) * 60 + i64::from(minutes.parse::<u8>().ok()?)) * 60_000_000;
    Some(parse_timestamp(local.as_bytes())? + if zone.starts_with('-') { offset } else { -offset })
}

impl Form {
    pub fn new((from, source): (Engine, &ColumnType), (to, target): (Engine, &ColumnType)) -> Self {
        let element = target.native.strip_suffix("[]").filter(|_| to == Engine::Postgres);
        let spelling = match (source.kind, target.kind) {
            _ if element.is_some() => element.map_or(Spelling::Text, element_spelling),
            // A COLMAP gives its result the target's type, but not the spelling that the target then gives it.
            (_, Kind::Json) if to == Engine::MySql => Spelling::JsonOfDoubles,
            (_, Kind::Json) if target.native == "jsonb" => Spelling::Json,
            // The text may be older than the document, as on the way back from a migration.
            (Kind::Json, Kind::Text { .. }) if source.native == "jsonb" => Spelling::Json,
            (_, Kind::Uuid) => Spelling::Uuid,
            (Kind::Char { .. }, Kind::Char { .. }) => Spelling::Padded,
            _ if from == to && source.native == target.native && source.kind == target.kind => Spelling::Exact,
            (_, Kind::Bool | Kind::Int { .. } | Kind::Decimal { .. } | Kind::Numeric) => Spelling::Number,
            (_, Kind::Float32) => Spelling::Float32,
            (_, Kind::Float64) => Spelling::Float64,
            (_, kind) if is_moment(kind) => Spelling::Moment,
            (kind, Kind::Other) if is_moment(kind) => Spelling::Moment,
            (Kind::Time { .. }, _) | (_, Kind::Time { .. }) => Spelling::Time,
            (_, Kind::Bytes) => Spelling::Bytes,
            (Kind::Char { .. }, _) | (_, Kind::Char { .. }) => Spelling::Padded,
            _ => Spelling::Text,
        };
        Self {
            spelling,
            is_empty_null: to == Engine::Oracle && !target.native.ends_with("LOB"),
            is_array: element.is_some(),
        }
    }

    /// Appends bytes that are the same for two cells just if they hold the same, and that end by themselves.
    pub fn write(self, cell: &Cell, out: &mut Vec<u8>) {
        let start = out.len();
        if let Cell::Value(value) = cell {
            self.write_value(value, out);
        }
        let length = out.len() - start;
        let is_null = !matches!(cell, Cell::Value(_)) || (self.is_empty_null && length == 0);
        out.extend(if is_null { u32::MAX } else { length as u32 }.to_le_bytes());
    }

    fn write_array(self, items: Vec<Item>, out: &mut Vec<u8>) {
        for item in items {
            match item {
                Item::Symbol(symbol) => out.extend(symbol.encode_utf8(&mut [0; 4]).bytes()),
                Item::Null => out.push(b'N'),
                Item::Element(text) => {
                    out.push(b'E');
                    Self { is_array: false, ..self }.write(&Cell::Value(Value::Text(text.into())), out);
                }
            }
        }
    }

    fn write_value(self, value: &Value, out: &mut Vec<u8>) {
        if let Some(items) = self.is_array.then(|| arrays::items(&value.to_string())).flatten() {
            return self.write_array(items, out);
        }
        let start = out.len();
        match (self.spelling, value) {
            (Spelling::Exact | Spelling::Bytes, Value::Bytes(bytes)) => return out.extend_from_slice(bytes),
            (Spelling::Number, Value::Bool(flag)) => return out.push(b'0' + u8::from(*flag)),
            (Spelling::Exact, Value::Timestamp(micros) | Value::Instant(micros)) => {
                return out.extend(micros.to_le_bytes());
            }
            (Spelling::Moment, _) => match moment(value) {
                Some(micros) => return out.extend(micros.to_le_bytes()),
                None => value.write_text(out),
            },
            _ => value.write_text(out),
        }
        let text = || str::from_utf8(&out[start..]).ok();
        // Adding zero takes the sign from a zero, which some engines drop.
        let respelt = match (self.spelling, value) {
            (Spelling::Number, Value::Int(_)) => None,
            (Spelling::Number, _) => text().and_then(number),
            (Spelling::Float32, _) => text().and_then(|text| text.parse().ok()).map(|x: f32| (x + 0.0).to_string()),
            (Spelling::Float64, _) => text().and_then(|text| text.parse().ok()).map(|x: f64| (x + 0.0).to_string()),
            (Spelling::Time, _) => text()
                .filter(|text| text.contains('.'))
                .map(|text| text.trim_end_matches('0').trim_end_matches('.').into()),
            (Spelling::Truth, _) => text().map(|text| {
                let text = text.trim().to_lowercase();
                (text.starts_with(['t', 'y', '1']) || text == "on").to_string()
            }),
            (Spelling::Uuid, _) => text().map(str::to_lowercase),
            (Spelling::Json | Spelling::JsonOfDoubles, _) => {
                text().and_then(|text| document(text, self.spelling == Spelling::JsonOfDoubles))
            }
            (Spelling::Padded, _) => {
                // In Oracle, blanks alone are not yet NULL.
                let least = start + usize::from(self.is_empty_null);
                while out.len() > least && out.pop_if(|byte| *byte == b' ').is_some() {}
                None
            }
            _ => None,
        };
        if let Some(text) = respelt {
            out.truncate(start);
            out.extend(text.bytes());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use strait_schemas::Column;

    #[test]
    fn a_document_is_the_same_in_any_layout_and_keeps_every_digit() {
        assert_eq!(
            document(r#"{"b":1e2, "a":["\"1\\",1.50]}"#, false),
            document(r#"{"a": ["\"1\\", 1.5], "b": 100}"#, false)
        );
        let [one, other] = ["[0.12345678901234567891]", "[0.12345678901234567892]"];
        assert!(document(one, false) != document(other, false) && document(one, true) == document(other, true));
        assert!(document("[1]", false).is_some() && document("[1]", false) != document(r#"["1"]"#, false));
        assert_eq!(document(r#" {"\u00e9": ["\/", null]} "#, false).unwrap(), r#"{"é":["/",null]}"#);
        assert_eq!(document(&("[".repeat(5000) + &"]".repeat(5000)), false), None);
    }

    #[test]
    fn an_array_is_compared_by_its_elements() {
        let spelt = |native: &str, text: &'static str| {
            let ty = Column::new("c", Kind::Other, native).ty;
            let mut out = Vec::new();
            Form::new((Engine::Postgres, &ty), (Engine::Postgres, &ty))
                .write(&Cell::Value(Value::Text(text.into())), &mut out);
            out
        };
        for (native, value, same, other) in [
            ("integer[]", "{{1,2},{3,NULL}}", r#" { {+1, "2"}, {03, null} }"#, "{1,2,3,NULL}"),
            ("text[]", r#"{"a b",c,"NULL"}"#, r#"{ a b , "c", \NULL}"#, r#"{"a b",c,NULL}"#),
            ("text[]", r#"{"a,b"}"#, r"{a\,b}", "{a,b}"),
            ("text[]", r#"{"a "}"#, r"{a\ }", "{a }"),
            ("boolean[]", "{t,f}", "{YES,off}", "{t,t}"),
            ("numeric(4,2)[]", "{1.50}", "{1.5}", "[0:0]={1.50}"),
        ] {
            assert!(
                spelt(native, value) == spelt(native, same) && spelt(native, value) != spelt(native, other),
                "{value}"
            );
        }
    }

    #[test]
    fn only_what_the_target_cannot_tell_apart_is_the_same() {
        let (text, decimal) = (
            |text: &'static str| Cell::Value(Value::Text(text.into())),
            |text: &'static str| Cell::Value(Value::Decimal(text.into())),
        );
        let words = Kind::Text { max_length: None };
        let stamp = Kind::Instant { digits: 6 };
        let instant = |micros| Cell::Value(Value::Instant(micros));
        for (engine, source, target, value, same, other) in [
            (Engine::MySql, Kind::Numeric, Kind::Numeric, decimal("1.5"), decimal("1.500"), decimal("15")),
            (
                Engine::MySql,
                Kind::Float64,
                Kind::Numeric,
                Cell::Value(Value::Float64(1e20)),
                decimal("100000000000000000000.0"),
                decimal("1"),
            ),
            (
                Engine::MySql,
                Kind::Bool,
                Kind::Int { bits: 16 },
                Cell::Value(Value::Bool(true)),
                Cell::Value(Value::Int(1)),
                Cell::Value(Value::Int(2)),
            ),
            (Engine::MySql, words, words, text("a"), text("a"), text("a ")),
            (Engine::MySql, words, words, text(""), text(""), Cell::Null),
            (Engine::Oracle, words, words, text(""), Cell::Null, text(" ")),
            (Engine::MySql, Kind::Char { length: 3 }, words, text("a  "), text("a"), text("A")),
            (
                Engine::Oracle,
                stamp,
                Kind::Other,
                instant(500_000),
                text("1970-01-01 05:30:00.5+05:30"),
                text("1970-01-01 00:00:00.500001+00:00"),
            ),
            (
                Engine::MySql,
                Kind::Json,
                Kind::Json,
                text(r#"{"b":1, "a":2}"#),
                text(r#"{"a": 2, "b": 1}"#),
                text(r#"{"a": 1, "b": 2}"#),
            ),
        ] {
            let [source, target] = [source, target].map(|kind| Column::new("c", kind, "t").ty);
            let spelt = |cell| {
                let mut out = Vec::new();
                Form::new((Engine::Postgres, &source), (engine, &target)).write(cell, &mut out);
                out
            };
            assert!(spelt(&value) == spelt(&same) && spelt(&value) != spelt(&other), "{value} {same} {other}");
        }
    }
}
