//! An expression's result as a value of the column that a COLMAP assigns it to. Text is never cut, and neither is a
//! value that is only renamed. A number or a time that is computed loses its surplus places, as in GoldenGate.

use super::Datum;
use super::datum::{flag, wall_clock};
use crate::check_fit;
use bigdecimal::{RoundingMode, ToPrimitive};
use strait_schemas::calendar::MICROS_PER_DAY;
use strait_schemas::{Cell, Kind, Misfit, Value};

/// Fails with the reason. With `is_exact`, so does a number or a time that the column could hold only in part.
pub fn convert(datum: Datum, kind: Kind, is_exact: bool) -> Result<Cell, Misfit> {
    let number = || datum.number().ok_or("it is no number");
    let micros = || wall_clock(&datum).ok_or("it is no date or time; write YYYY-MM-DD HH:MI:SS, or use @DATE");
    let cut_to = |micros: i64, step: i64| match micros.rem_euclid(step) {
        1.. if is_exact => Err(Misfit::Other("part of its time would be lost")),
        surplus => Ok(micros - surplus),
    };
    let cut = |micros: i64, digits: u8| cut_to(micros, 10_i64.pow(6_u32.saturating_sub(digits.into())));
    let within = |text: &str, length: u32| match text.chars().nth(length as usize) {
        Some(_) => Err(Misfit::TooLong),
        None => Ok(Value::Text(text.to_owned().into())),
    };
    if let (Datum::Value(value), true) = (&datum, is_exact && !matches!(kind, Kind::Char { .. } | Kind::Text { .. })) {
        check_fit(value, Kind::Other, kind)?;
    }
    Ok(Cell::Value(match (&datum, kind) {
        (Datum::Missing, _) => return Ok(Cell::Absent),
        (Datum::Null, _) => return Ok(Cell::Null),
        (Datum::Invalid(why), _) => return Err(Misfit::Other(why)),
        (_, Kind::Char { length }) => within(datum.text().trim_end_matches(' '), length)?,
        (_, Kind::Text { max_length: Some(length) }) => within(&datum.text(), length)?,
        (Datum::Value(text @ Value::Text(_)), Kind::Text { .. }) => text.clone(),
        (_, Kind::Text { .. } | Kind::Uuid | Kind::Json | Kind::Enum | Kind::Other) => {
            Value::Text(datum.text().into_owned().into())
        }
        (Datum::Value(Value::Bytes(bytes)), Kind::Bytes) => Value::Bytes(bytes.clone()),
        (_, Kind::Bytes) => Value::Bytes(datum.text().into_owned().into()),
        (_, Kind::Bool) => {
            let truth = datum.clone().truth().ok().filter(|_| !is_exact);
            Value::Bool(flag(&datum.text()).or(truth).ok_or("it is no boolean")?)
        }
        (Datum::Value(Value::Int(number)), Kind::Int { .. }) => Value::Int(*number),
        (_, Kind::Int { .. }) => Value::Int(number()?.to_i64().ok_or(Misfit::OutOfRange)?),
        (Datum::Value(Value::Bool(flag)), Kind::Float32) => Value::Float32(f32::from(*flag)),
        (Datum::Value(Value::Bool(flag)), Kind::Float64) => Value::Float64(f64::from(*flag)),
        (_, Kind::Float32 | Kind::Float64) => {
            let text = datum.text().trim().to_owned();
            let value = Value::parse(kind, text.clone().into()).ok_or("it is no number")?;
            let has_overflowed = value.to_string().ends_with("Infinity") && datum.number().is_some();
            if has_overflowed { return Err(Misfit::OutOfRange) } else { value }
        }
        (Datum::Value(special @ Value::Special(_)), _) => special.clone(),
        (_, Kind::Numeric) => Value::Decimal(number()?.to_plain_string().into()),
        (_, Kind::Decimal { precision, scale }) => match number()?.with_scale_round(scale.into(), RoundingMode::Down) {
            number if number.digits() > precision.into() => return Err(Misfit::OutOfRange),
            number => Value::Decimal(number.to_plain_string().into()),
        },
        (_, Kind::Time { digits }) => Value::Time(cut(micros()?.rem_euclid(MICROS_PER_DAY), digits)?),
        (Datum::Value(Value::Time(_)), _) => return Err(Misfit::Other("it has no date")),
        (_, Kind::Date) => Value::Date(cut_to(micros()?, MICROS_PER_DAY)?.div_euclid(MICROS_PER_DAY) as i32),
        (_, Kind::Timestamp { digits }) => Value::Timestamp(cut(micros()?, digits)?),
        (Datum::Moment { utc, .. }, Kind::Instant { digits }) => Value::Instant(cut(*utc, digits)?),
        (_, Kind::Instant { digits }) => Value::Instant(cut(micros()?, digits)?),
    }))
}
