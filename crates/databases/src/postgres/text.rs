//! Values in PostgreSQL's text form, under the session settings that this crate pins.

use super::json::has_repeated_key;
use bytes::Bytes;
use strait_schemas::{Cell, ColumnType, Engine, Kind, Misfit, Row, TableDef, Value};

const ESCAPES: [(u8, u8); 7] =
    [(b'\\', b'\\'), (b'\t', b't'), (b'\n', b'n'), (b'\r', b'r'), (8, b'b'), (11, b'v'), (12, b'f')];

/// One line of `COPY TO`, with its newline.
pub(super) fn parse_copy_line(table: &TableDef, line: &Bytes) -> Option<Row> {
    let mut fields = line.strip_suffix(b"\n")?.split(|byte| *byte == b'\t');
    let mut row = Vec::with_capacity(table.columns.len());
    for column in &table.columns {
        row.push(match fields.next()? {
            b"\\N" => Cell::Null,
            field if field.contains(&b'\\') => Cell::Value(Value::parse(column.ty.kind, unescape(field)?.into())?),
            field => Cell::Value(Value::parse_within(column.ty.kind, field, line)?),
        });
    }
    Some(row)
}

fn unescape(field: &[u8]) -> Option<Vec<u8>> {
    let mut plain = Vec::with_capacity(field.len());
    let mut bytes = field.iter();
    while let Some(byte) = bytes.next() {
        let escaped = if *byte == b'\\' { bytes.next() } else { None };
        plain.push(
            escaped.map_or(Some(*byte), |letter| ESCAPES.iter().find(|(_, l)| l == letter).map(|(raw, _)| *raw))?,
        );
    }
    Some(plain)
}

/// One field of `COPY FROM`.
pub fn write_copy_field(out: &mut Vec<u8>, cell: &Cell) {
    match cell {
        Cell::Absent | Cell::Null => out.extend_from_slice(b"\\N"),
        Cell::Value(Value::Text(text) | Value::Special(text)) => {
            let mut rest = &text[..];
            while let Some(at) = rest.iter().position(|byte| matches!(byte, b'\\' | b'\t' | b'\n' | b'\r')) {
                out.extend_from_slice(&rest[..at]);
                out.push(b'\\');
                out.extend(ESCAPES.iter().find(|(raw, _)| *raw == rest[at]).map(|(_, letter)| letter));
                rest = &rest[at + 1..];
            }
            out.extend_from_slice(rest);
        }
        Cell::Value(value) => {
            out.extend(matches!(value, Value::Bytes(_)).then_some(b'\\'));
            value.write_text(out);
        }
    }
}

/// A cell as SQL, which takes the type of what it meets.
pub fn literal(cell: &Cell) -> String {
    if let Cell::Value(value) = cell { super::quote_text(&value.to_string()) } else { "NULL".into() }
}

/// Fails where PostgreSQL might round or cut the value for a column of type `target`, in a way that its kind does not
/// tell: an array's elements, an interval's fields, money.
/// What it would refuse without naming the column is refused here too.
pub fn check(value: &Value, engine: Engine, source: &ColumnType, target: &ColumnType) -> Result<(), Misfit> {
    let native = target.native.as_str();
    match (value, target.kind) {
        (Value::Text(text), _) if engine != Engine::Postgres && text.contains(&0) => {
            return Err(Misfit::CharacterZero);
        }
        (Value::Special(_), Kind::Date | Kind::Time { .. } | Kind::Timestamp { .. } | Kind::Instant { .. })
            if engine != Engine::Postgres =>
        {
            return Err(Misfit::Other("PostgreSQL has no such date or time"));
        }
        (Value::Int(..0 | 2..), Kind::Bool) => return Err(Misfit::Other("a boolean takes only 0 and 1")),
        (Value::Text(json), Kind::Json) if native == "jsonb" && source.native != native && has_repeated_key(json) => {
            return Err(Misfit::Other("jsonb would keep only one of two members that have the same key"));
        }
        (Value::Int(number), Kind::Int { bits: bits @ 1..64 }) if !matches!(number >> (bits - 1), -1 | 0) => {
            return Err(Misfit::OutOfRange);
        }
        (Value::Decimal(_) | Value::Int(_), Kind::Decimal { precision, scale }) if source.kind != target.kind => {
            let text = value.to_string();
            if text.split('.').next().unwrap_or_default().trim_start_matches(['-', '0']).len() as u32
                > precision - scale
            {
                return Err(Misfit::OutOfRange);
            }
        }
        _ => {}
    }
    let may_change = match (value, target.kind) {
        (_, Kind::Other | Kind::Numeric) => {
            native.contains('(')
                || ["money", "interval ", "\"char\"", "real[", "date["].iter().any(|start| native.starts_with(start))
        }
        (Value::Text(text), _) => native == "name" && text.len() > 63,
        _ => false,
    };
    if may_change && native != source.native {
        Err(Misfit::Other("that type may round or cut it; use the source's"))
    } else {
        Ok(())
    }
}
