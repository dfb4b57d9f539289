//! Debezium's types for the kinds that all engines have.

use super::field::{Field, NO_FORM, text_of};
use super::options::{Binary, Decimals, Options, Times};
use crate::targets::kafka::format::plain;
use crate::targets::kafka::format::style::{quoted, write_base64, write_json};
use base64::Engine as _;
use bigdecimal::BigDecimal;
use serde_json::json;
use std::io::Write;
use strait_schemas::calendar::{self, MICROS_PER_DAY};
use strait_schemas::{ColumnType, Kind, Misfit, Value};

/// What Debezium writes for PostgreSQL's `infinity` and `-infinity`, whatever the unit.
const INFINITIES: [(&str, i64); 2] =
    [("infinity", 9_223_372_036_825_200_000), ("-infinity", -9_223_372_036_832_400_000)];

fn exact(value: &Value) -> Result<BigDecimal, Misfit> {
    match value {
        Value::Decimal(digits) => Value::checked_text(digits).parse().map_err(|_| NO_FORM),
        Value::Int(number) => Ok((*number).into()),
        _ => Err(NO_FORM),
    }
}

/// With no `shape`, which is a precision and a scale, each value has a scale of its own.
pub fn decimal(shape: Option<(u32, u32)>, mode: Decimals) -> Field {
    match (mode, shape) {
        (Decimals::Text, _) => Field::new("string", |value, out| {
            let special = |text: &[u8]| match text {
                b"Infinity" => "POSITIVE_INFINITY",
                b"-Infinity" => "NEGATIVE_INFINITY",
                _ => "NAN",
            };
            if let Value::Special(text) = value {
                write_json(out, special(text))
            } else {
                quoted(out, |out| value.write_text(out))
            }
            Ok(())
        }),
        (Decimals::Double, _) => Field::new("double", |value, out| {
            let number = value.to_string().parse().map_err(|_| NO_FORM)?;
            plain::write_value(&Value::Float64(number), out);
            Ok(())
        }),
        (Decimals::Precise, Some((precision, scale))) => {
            let parameters = json!({"scale": scale.to_string(), "connect.decimal.precision": precision.to_string()});
            let field = Field::new("bytes", move |value, out| {
                let number = exact(value)?;
                let scaled = Some(number.with_scale(scale.into())).filter(|scaled| *scaled == number).ok_or(NO_FORM)?;
                write_base64(out, &scaled.into_bigint_and_scale().0.to_signed_bytes_be());
                Ok(())
            });
            field.named("org.apache.kafka.connect.data.Decimal").meaning("parameters", parameters)
        }
        (Decimals::Precise, None) => {
            let field = Field::new("struct", |value, out| {
                // Debezium drops the zeros that end a fraction.
                let number = exact(value)?.normalized();
                let (unscaled, scale) =
                    number.with_scale(number.fractional_digit_count().max(0)).into_bigint_and_scale();
                let _ = write!(out, r#"{{"scale":{scale},"value":"#);
                write_base64(out, &unscaled.to_signed_bytes_be());
                out.push(b'}');
                Ok(())
            });
            let fields = [("int32", "scale"), ("bytes", "value")]
                .map(|(ty, name)| json!({"type": ty, "optional": false, "field": name}));
            let field = field.structure("fields", json!(fields)).named("io.debezium.data.VariableScaleDecimal");
            field.meaning("doc", json!("Variable scaled decimal"))
        }
    }
}

/// A day, a time of day or both in ISO 8601, with at least `digits` places and a `Z`.
fn iso(name: &str, digits: u8) -> Field {
    let field = Field::new("string", move |value, out| {
        let (days, micros) = match value {
            Value::Date(days) => (Some(i64::from(*days)), None),
            Value::Time(micros) => (None, Some(*micros)),
            Value::Timestamp(micros) | Value::Instant(micros) => {
                (Some(micros.div_euclid(MICROS_PER_DAY)), Some(micros.rem_euclid(MICROS_PER_DAY)))
            }
            _ => {
                let infinity = text_of(value).filter(|text| INFINITIES.iter().any(|(word, _)| word == text));
                return infinity.map(|word| write_json(out, word)).ok_or(NO_FORM);
            }
        };
        quoted(out, |out| {
            days.into_iter().for_each(|days| calendar::write_date(out, days));
            out.extend(days.and(micros).map(|_| b'T'));
            if let Some(micros) = micros {
                let end = out.len() + "00:00:00.".len() + usize::from(digits);
                calendar::write_time(out, micros);
                out.extend((digits > 0 && micros % 1_000_000 == 0).then_some(b'.'));
                out.resize(if digits > 0 { end.max(out.len()) } else { out.len() }, b'0');
            }
            out.push(b'Z');
        });
        Ok(())
    });
    field.named(name)
}

/// `[-]H:MM:SS[.ffffff]` with any number of hours, as microseconds.
pub fn parse_duration(text: &str) -> Option<i64> {
    let (hours, rest) = text.trim_start_matches(['-', '+']).split_once(':')?;
    let size = hours
        .parse::<i64>()
        .ok()?
        .checked_mul(3_600_000_000)?
        .checked_add(calendar::parse_time(format!("00:{rest}").as_bytes())?)?;
    Some(if text.starts_with('-') { -size } else { size })
}

/// A time of day or a timestamp, counted in units of this many microseconds.
fn count(ty: &'static str, name: &str, unit: i64) -> Field {
    let number = move |value: &Value| match value {
        Value::Time(micros) | Value::Timestamp(micros) => Some(micros.div_euclid(unit)),
        _ => {
            let text = text_of(value)?;
            let infinity = INFINITIES.iter().find(|(word, _)| *word == text).map(|(_, number)| *number);
            infinity.or_else(|| Some(parse_duration(text)?.div_euclid(unit)))
        }
    };
    Field::number(ty, move |value| number(value).filter(|number| ty == "int64" || i32::try_from(*number).is_ok()))
        .named(name)
}

pub fn time(digits: u8, mode: Times) -> Field {
    match mode {
        Times::Iso => iso("io.debezium.time.IsoTime", 0),
        Times::Connect => count("int32", "org.apache.kafka.connect.data.Time", 1000),
        Times::Adaptive if digits <= 3 => count("int32", "io.debezium.time.Time", 1000),
        Times::Adaptive | Times::AdaptiveMicros => count("int64", "io.debezium.time.MicroTime", 1),
    }
}

pub fn labelled(name: &str, ty: &ColumnType) -> Field {
    let labels =
        ty.enumeration.iter().flat_map(|enumeration| &enumeration.labels).map(|label| label.replace(',', "\\,"));
    Field::plain("string").named(name).meaning("parameters", json!({"allowed": labels.collect::<Vec<_>>().join(",")}))
}

/// `bytes` gives them with the lowest first.
pub fn bits(length: u32, bytes: impl Fn(&Value) -> Option<Vec<u8>> + Send + Sync + 'static) -> Field {
    if length == 1 {
        return Field::new("boolean", move |value, out| {
            bytes(value).map(|bytes| write_json(out, &bytes.contains(&1))).ok_or(NO_FORM)
        });
    }
    let field =
        Field::new("bytes", move |value, out| bytes(value).map(|bytes| write_base64(out, &bytes)).ok_or(NO_FORM));
    field.named("io.debezium.data.Bits").meaning("parameters", json!({"length": length.to_string()}))
}

fn binary(mode: Binary) -> Field {
    let text = |spell: fn(&[u8]) -> String| {
        Field::new("string", move |value, out| {
            let Value::Bytes(bytes) = value else { return Err(NO_FORM) };
            write_json(out, &spell(bytes));
            Ok(())
        })
    };
    match mode {
        Binary::Bytes => Field::plain("bytes"),
        Binary::Base64 => Field::plain("string"),
        Binary::Base64Url => text(|bytes| base64::prelude::BASE64_URL_SAFE.encode(bytes)),
        Binary::Hex => text(|bytes| hex::encode(bytes)),
    }
}

/// None for a type that only its engine can say what to make of.
pub fn field(ty: &ColumnType, options: Options) -> Option<Field> {
    let days = |name| {
        Field::number("int32", |value| if let Value::Date(days) = value { Some((*days).into()) } else { None })
            .named(name)
    };
    Some(match (ty.kind, options.times) {
        (Kind::Bool, _) => Field::plain("boolean"),
        (Kind::Int { bits: ..=16 }, _) => Field::plain("int16"),
        (Kind::Int { bits: ..=32 }, _) => Field::plain("int32"),
        (Kind::Int { .. }, _) => Field::plain("int64"),
        (Kind::Float32, _) => Field::plain("float"),
        (Kind::Float64, _) => Field::plain("double"),
        (Kind::Decimal { precision, scale }, _) => decimal(Some((precision, scale)), options.decimals),
        (Kind::Numeric, _) => decimal(None, options.decimals),
        (Kind::Char { .. } | Kind::Text { .. }, _) => Field::plain("string"),
        (Kind::Bytes, _) => binary(options.binary),
        (Kind::Uuid, _) => Field::plain("string").named("io.debezium.data.Uuid"),
        (Kind::Json, _) => Field::plain("string").named("io.debezium.data.Json"),
        (Kind::Enum, _) => labelled("io.debezium.data.Enum", ty),
        (Kind::Date, Times::Iso) => iso("io.debezium.time.IsoDate", 0),
        (Kind::Date, Times::Connect) => days("org.apache.kafka.connect.data.Date"),
        (Kind::Date, _) => days("io.debezium.time.Date"),
        (Kind::Time { digits }, mode) => time(digits, mode),
        (Kind::Timestamp { digits: 7.. } | Kind::Instant { digits: 7.. } | Kind::Other, _) => return None,
        (Kind::Timestamp { .. }, Times::Iso) => iso("io.debezium.time.IsoTimestamp", 0),
        (Kind::Timestamp { .. }, Times::Connect) => count("int64", "org.apache.kafka.connect.data.Timestamp", 1000),
        (Kind::Timestamp { digits: ..=3 }, _) => count("int64", "io.debezium.time.Timestamp", 1000),
        (Kind::Timestamp { .. }, _) => count("int64", "io.debezium.time.MicroTimestamp", 1),
        (Kind::Instant { digits }, _) => iso("io.debezium.time.ZonedTimestamp", digits),
    })
}
