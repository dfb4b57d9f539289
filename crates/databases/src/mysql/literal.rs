//! Values as SQL text, for a session with `NO_BACKSLASH_ESCAPES`.

use std::io::Write;
use strait_schemas::{Cell, Column, ColumnType, Engine, Kind, Misfit, Value, calendar};

/// Fails with the reason why MySQL would not keep the value as it is in a column of type `target`.
pub fn check(value: &Value, engine: Engine, source: &ColumnType, target: &ColumnType) -> Result<(), Misfit> {
    if engine == Engine::MySql && source.native == target.native && target.kind != Kind::Json {
        return Ok(());
    }
    let native = target.native.as_str();
    let length = || native.strip_prefix("binary(")?.strip_suffix(')')?.parse::<usize>().ok();
    let (is_changed, reason) = match (value, target.kind) {
        (_, Kind::Text { .. }) => (false, ""),
        (Value::Float32(x), _) if !x.is_finite() => (true, "MySQL has no such value"),
        (Value::Float64(x), _) if !x.is_finite() => (true, "MySQL has no such value"),
        (Value::Special(_), _) if engine == Engine::MySql => (false, ""),
        (Value::Special(text), kind) => {
            (!(matches!(kind, Kind::Time { .. }) && text.starts_with(b"24:")), "MySQL has no such value")
        }
        (Value::Bytes(bytes) | Value::Text(bytes), Kind::Bytes) => {
            (length().is_some_and(|length| length != bytes.len()), "it would be padded")
        }
        (_, Kind::Float32 | Kind::Float64) => (native.contains('('), "that type rounds"),
        (Value::Int(year), _) if native.starts_with("year") => {
            ((1..100).contains(year), "it would be taken for another year")
        }
        // A number would choose a label by its place, and a label in another letter case would be respelt.
        (_, Kind::Enum) => (
            !target.enumeration.as_ref().is_some_and(|known| known.labels.contains(&value.to_string())),
            "it is not one of the labels",
        ),
        // The server sorts a set's members as its labels stand, drops repeats, and takes a number for a mask of them.
        _ if native.starts_with("set(") => {
            let text = value.to_string();
            let mut labels = target.enumeration.iter().flat_map(|known| &known.labels);
            let is_kept = text.is_empty() || text.split(',').all(|member| labels.any(|label| label == member));
            (!is_kept, "its members are not among the labels, in their order")
        }
        (Value::Text(json), Kind::Json) => (has_long_number(json), "it has a number that would be rounded"),
        _ => (false, ""),
    };
    if is_changed { Err(Misfit::Other(reason)) } else { Ok(()) }
}

/// Whether a document has a number that MySQL's parser would change: it knows only 64-bit integers and doubles.
fn has_long_number(json: &[u8]) -> bool {
    let mut is_quoted = false;
    let mut is_escaped = false;
    let mut numbers = json.split(|byte| {
        is_quoted ^= *byte == b'"' && !is_escaped;
        is_escaped = *byte == b'\\' && !is_escaped;
        is_quoted || !matches!(byte, b'0'..=b'9' | b'-' | b'+' | b'.' | b'e' | b'E')
    });
    let digits = |text: &str| {
        text.split(['e', 'E']).next().unwrap_or_default().replace(['-', '.'], "").trim_matches('0').to_owned()
    };
    numbers.any(|number| {
        // Any number of fifteen digits survives as a double.
        let Some(text) = str::from_utf8(number).ok().filter(|text| text.len() > 15 || text.contains(['e', 'E'])) else {
            return false;
        };
        let is_integer = text.parse::<i64>().is_ok() || text.parse::<u64>().is_ok();
        !is_integer && text.parse::<f64>().is_ok_and(|double| digits(&format!("{double:e}")) != digits(text))
    })
}

/// As [`write`] gives it.
pub fn text(cell: &Cell, column: &Column) -> String {
    let mut sql = Vec::new();
    write(&mut sql, cell, column.ty.kind);
    Value::checked_text(&sql).into()
}

/// Writes `cell` so that a column of kind `target` takes it, and compares equal to it, with no loss.
pub fn write(out: &mut Vec<u8>, cell: &Cell, target: Kind) {
    let Cell::Value(value) = cell else { return out.extend_from_slice(b"NULL") };
    let is_number = matches!(target, Kind::Int { .. } | Kind::Decimal { .. } | Kind::Float32 | Kind::Float64);
    // Writing to a Vec cannot fail.
    match value {
        Value::Bool(flag) if is_number => out.push(b'0' + u8::from(*flag)),
        // MySQL reads and compares a FLOAT as a DOUBLE, so it is given as the DOUBLE that it is.
        Value::Float32(x) if target == Kind::Float32 && x.is_finite() => drop(write!(out, "{:e}", f64::from(*x))),
        Value::Float64(x) if target == Kind::Float64 && x.is_finite() => drop(write!(out, "{x:e}")),
        Value::Int(_) | Value::Decimal(_) if is_number => value.write_text(out),
        Value::Bytes(_) => {
            let start = out.len();
            value.write_text(out);
            out[start..start + 2].copy_from_slice(b"X'");
            out.push(b'\'');
        }
        _ => {
            out.push(b'\'');
            match value {
                Value::Text(text) | Value::Special(text) => {
                    let blanks = if matches!(target, Kind::Char { .. }) {
                        text.iter().rev().take_while(|b| **b == b' ').count()
                    } else {
                        0
                    };
                    for part in text[..text.len() - blanks].split_inclusive(|byte| *byte == b'\'') {
                        out.extend_from_slice(part);
                        out.extend(part.ends_with(b"'").then_some(b'\''));
                    }
                }
                Value::Instant(micros) if !matches!(target, Kind::Text { .. }) => {
                    calendar::write_timestamp(out, *micros)
                }
                _ => value.write_text(out),
            }
            out.push(b'\'');
        }
    }
}
