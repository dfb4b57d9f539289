//! Where Debezium's connector for PostgreSQL goes by a column's own type. Such values come in the server's text form.

use super::field::{Field, NO_FORM, text_of};
use super::options::Options;
use super::types::{self, parse_duration};
use crate::targets::kafka::format::style::quoted;
use strait_schemas::calendar::{self, MICROS_PER_DAY};
use strait_schemas::{ColumnType, Kind, Value};

/// Debezium takes a month for a twelfth of 365.25 days.
const MICROS_PER_MONTH: i64 = MICROS_PER_DAY * 1461 / 48;

/// From such as `1 year 2 mons -3 days +04:05:06.7`.
fn interval_micros(text: &str) -> Option<i64> {
    let mut words = text.split(' ');
    let mut total = 0_i64;
    while let Some(word) = words.next() {
        let micros = match word.parse::<i64>() {
            Err(_) => parse_duration(word)?,
            Ok(count) => count.checked_mul(match words.next()?.trim_end_matches('s') {
                "year" => 12 * MICROS_PER_MONTH,
                "mon" => MICROS_PER_MONTH,
                "day" => MICROS_PER_DAY,
                _ => return None,
            })?,
        };
        total = total.checked_add(micros)?;
    }
    Some(total)
}

/// From such as `10:11:12+05:30`.
fn utc_time_micros(text: &str) -> Option<i64> {
    let (time, offset) = text.split_at(text.find(['+', '-'])?);
    let offset = format!("{offset}:00:00");
    Some((parse_duration(time)? - parse_duration(&offset[.."+00:00:00".len()])?).rem_euclid(MICROS_PER_DAY))
}

/// From such as `0101`, whose last digit is the lowest bit. As in Java's `BitSet`, the bytes end with the highest bit that is set.
fn bit_bytes(text: &str) -> Vec<u8> {
    text.trim_start_matches('0')
        .as_bytes()
        .rchunks(8)
        .map(|digits| digits.iter().fold(0, |byte, digit| byte << 1 | (digit & 1)))
        .collect()
}

/// The elements of an array that has one dimension and begins at 1. None is NULL.
fn elements(text: &str) -> Option<Vec<Option<String>>> {
    let mut chars = text.strip_prefix('{')?.strip_suffix('}')?.chars().peekable();
    let mut elements = Vec::new();
    while let Some(first) = chars.next() {
        let mut element = String::new();
        match first {
            '{' => return None,
            '"' => {
                while let Some(c) = chars.next().filter(|c| *c != '"') {
                    element.push(if c == '\\' { chars.next()? } else { c });
                }
                chars.next();
            }
            _ => element.extend([first].into_iter().chain(chars.by_ref().take_while(|c| *c != ','))),
        }
        elements.push(Some(element).filter(|element| first == '"' || element != "NULL"));
    }
    Some(elements)
}

fn array(element: &str, options: Options) -> Option<Field> {
    let (name, shape) = element.trim_end_matches(')').split_once('(').unwrap_or((element, ""));
    let kind = match name {
        "numeric" => match shape.split_once(',') {
            Some((precision, scale)) => {
                Kind::Decimal { precision: precision.parse().ok()?, scale: scale.parse().ok()? }
            }
            None => Kind::Numeric,
        },
        "timestamp without time zone" => Kind::Timestamp { digits: 6 },
        "timestamp with time zone" => Kind::Instant { digits: 6 },
        "time without time zone" => Kind::Time { digits: 6 },
        "inet" | "cidr" | "macaddr" | "macaddr8" => Kind::Text { max_length: None },
        "boolean" => Kind::Bool,
        "smallint" => Kind::Int { bits: 16 },
        "integer" => Kind::Int { bits: 32 },
        "bigint" => Kind::Int { bits: 64 },
        "real" => Kind::Float32,
        "double precision" => Kind::Float64,
        "text" | "character varying" | "character" => Kind::Text { max_length: None },
        "uuid" => Kind::Uuid,
        "json" | "jsonb" => Kind::Json,
        "date" => Kind::Date,
        _ => return None,
    };
    let item = types::field(&ColumnType { kind, native: element.into(), enumeration: None }, options)?;
    let schema = item.schema(true, None);
    let field = Field::new("array", move |value, out| {
        out.push(b'[');
        for element in text_of(value).and_then(elements).ok_or(NO_FORM)? {
            match element {
                Some(text) => (item.writer)(&Value::parse(kind, text.into()).ok_or(NO_FORM)?, out)?,
                None => out.extend_from_slice(b"null"),
            }
            out.push(b',');
        }
        out.pop_if(|last| *last == b',');
        out.push(b']');
        Ok(())
    });
    Some(field.structure("items", schema))
}

pub fn field(ty: &ColumnType, options: Options) -> Option<Field> {
    if let Some(element) = ty.native.strip_suffix("[]") {
        return array(element, options);
    }
    let (name, rest) = ty.native.split_once(['(', ' ']).unwrap_or((&ty.native, ""));
    let name = name.rsplit('.').next()?;
    Some(match (name, ty.kind) {
        (_, kind) if kind != Kind::Other => return types::field(ty, options),
        ("interval", _) => {
            Field::number("int64", |value| interval_micros(text_of(value)?)).named("io.debezium.time.MicroDuration")
        }
        ("time", _) => {
            let field = Field::new("string", |value, out| {
                let micros = text_of(value).and_then(utc_time_micros).ok_or(NO_FORM)?;
                quoted(out, |out| {
                    calendar::write_time(out, micros);
                    out.push(b'Z');
                });
                Ok(())
            });
            field.named("io.debezium.time.ZonedTime")
        }
        ("bit", _) => types::bits(rest.trim_end_matches(')').parse().ok()?, |value| text_of(value).map(bit_bytes)),
        ("oid", _) => Field::number("int64", |value| text_of(value)?.parse().ok()),
        ("xml", _) => Field::plain("string").named("io.debezium.data.Xml"),
        ("ltree", _) => Field::plain("string").named("io.debezium.data.Ltree"),
        ("tsvector", _) => Field::plain("string").named("io.debezium.data.Tsvector"),
        ("inet" | "cidr" | "macaddr" | "macaddr8" | "citext", _) => Field::plain("string"),
        ("int4range" | "int8range" | "numrange" | "tsrange" | "tstzrange" | "daterange", _) => Field::plain("string"),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_servers_text_forms_are_read_whole_or_not_at_all() {
        assert_eq!(interval_micros("1 year 2 mons -3 days +104:05:06.5"), Some(36_932_706_500_000));
        assert_eq!(interval_micros("-00:00:01"), Some(-1_000_000));
        assert_eq!(interval_micros("178000000 years"), None);
        assert_eq!(utc_time_micros("01:00:00.5+05:30"), Some(70_200_500_000));
        assert_eq!(bit_bytes("1000000101"), [0b101, 0b10]);
        let some = |text: &str| Some(text.to_owned());
        assert_eq!(
            elements(r#"{a,NULL,"NULL","","x,\"y\\"}"#),
            Some(vec![some("a"), None, some("NULL"), some(""), some("x,\"y\\")])
        );
        assert_eq!(elements("{}"), Some(vec![]));
        assert_eq!([elements("{{1},{2}}"), elements("[0:1]={1,2}")], [None, None]);
    }
}
