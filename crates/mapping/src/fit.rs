//! Finds the values that a database would round or cut without a word. What it would refuse is left to it.

use strait_runtime::{Code, Error};
use strait_schemas::calendar::{MICROS_PER_DAY, parse_time, parse_timestamp};
use strait_schemas::{Kind, Misfit, Value};

pub const REPLACE_ZERO: &str = "choose what becomes of that character, with a line in the sink's file: REPLACEBADCHAR SKIP \
    (or SPACE, ESCAPE, NULL or SUBSTITUTE 'text')";

/// Fails with the reason why a column of kind `target` would not hold `value` exactly.
pub fn check_fit(value: &Value, source: Kind, target: Kind) -> Result<(), Misfit> {
    if source == target {
        return Ok(());
    }
    let (fits, reason) = match target {
        Kind::Int { .. } => (has_places_within(value, 0), "its fraction would be rounded"),
        Kind::Decimal { scale, .. } => (has_places_within(value, scale), "its last decimal places would be rounded"),
        Kind::Float32 => (survives(value, |text| text.parse().ok().map(Value::Float32)), "its digits would be rounded"),
        Kind::Float64 => (survives(value, |text| text.parse().ok().map(Value::Float64)), "its digits would be rounded"),
        Kind::Date | Kind::Time { .. } | Kind::Timestamp { .. } if has_offset(value) => {
            (false, "its offset would be lost")
        }
        Kind::Date => (is_multiple(value, MICROS_PER_DAY), "its time of day would be lost"),
        Kind::Time { .. } if matches!(value, Value::Timestamp(_) | Value::Instant(_)) => {
            (false, "its date would be lost")
        }
        // Only Oracle has these, and its own check counts their places.
        Kind::Timestamp { digits: 7.. } | Kind::Instant { digits: 7.. } => (true, ""),
        Kind::Time { digits } | Kind::Timestamp { digits } | Kind::Instant { digits } => (
            is_multiple(value, 10_i64.pow(6_u32.saturating_sub(digits.into()))),
            "its fraction of a second would be rounded",
        ),
        _ => match (value, source, target) {
            // The blanks that pad a CHAR are not part of its value.
            (_, Kind::Char { .. }, _) => (true, ""),
            (Value::Text(text), _, Kind::Char { .. }) if text.ends_with(b" ") => {
                (false, "its trailing blanks would be lost")
            }
            (Value::Text(text), _, Kind::Text { max_length: Some(limit) } | Kind::Char { length: limit }) => {
                let characters = || text.iter().filter(|byte| **byte & 0xc0 != 0x80).count();
                let fits = text.len() <= limit as usize || characters() <= limit as usize;
                return if fits { Ok(()) } else { Err(Misfit::TooLong) };
            }
            _ => (true, ""),
        },
    };
    if fits { Ok(()) } else { Err(Misfit::Other(reason)) }
}

pub fn does_not_fit(what: String, why: Misfit) -> Error {
    let error = Error::new(Code::ValueDoesNotFit, format!("{what}: {why}"));
    Error {
        native: why.sql_state().map(Box::from),
        remedy: (why == Misfit::CharacterZero).then(|| REPLACE_ZERO.into()),
        ..error
    }
}

/// Whether a column of kind `source` may hold a value that one of kind `target` cannot.
pub fn may_not_fit(source: Kind, target: Kind) -> bool {
    let digits = |kind| match kind {
        Kind::Bool => Some((1, 0)),
        Kind::Int { bits } => Some((u32::from(bits) * 3 / 10 + 1, 0)),
        Kind::Decimal { precision, scale } => Some((precision.saturating_sub(scale), scale)),
        _ => None,
    };
    let length = |kind| match kind {
        Kind::Char { length } | Kind::Text { max_length: Some(length) } => Some(length),
        Kind::Uuid => Some(36),
        Kind::Enum => Some(63),
        other => digits(other).map(|(whole, fraction)| whole + fraction + 2),
    };
    match (source, target) {
        _ if source == target => false,
        (_, Kind::Text { max_length: None }) | (Kind::Float32, Kind::Float64) => false,
        (_, Kind::Char { .. } | Kind::Text { .. }) => length(source).is_none() || length(source) > length(target),
        (Kind::Date, Kind::Timestamp { .. } | Kind::Instant { .. }) => false,
        (Kind::Time { digits: from }, Kind::Time { digits: to })
        | (
            Kind::Timestamp { digits: from } | Kind::Instant { digits: from },
            Kind::Timestamp { digits: to } | Kind::Instant { digits: to },
        ) => from > to,
        (_, Kind::Numeric) => digits(source).is_none(),
        _ => digits(source).zip(digits(target)).is_none_or(|(from, to)| from.0 > to.0 || from.1 > to.1),
    }
}

/// A number's significant digits and the power of ten of the last one: `-12.50` gives `("125", -1)`.
fn significant(text: &str) -> Option<(String, i64)> {
    let (mantissa, exponent) = text.trim().split_once(['e', 'E']).unwrap_or((text.trim(), "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = format!("{}{fraction}", whole.trim_start_matches(['-', '+']));
    let kept = digits.trim_end_matches('0');
    let power = i64::from(exponent.parse::<i32>().ok()?) - fraction.len() as i64 + (digits.len() - kept.len()) as i64;
    let kept = kept.trim_start_matches('0');
    digits.bytes().all(|byte| byte.is_ascii_digit()).then(|| (kept.to_owned(), if kept.is_empty() { 0 } else { power }))
}

fn has_places_within(value: &Value, scale: u32) -> bool {
    matches!(value, Value::Int(_) | Value::Bool(_))
        || significant(&value.to_string()).is_none_or(|(_, power)| power >= -i64::from(scale))
}

fn survives(value: &Value, store: impl Fn(&str) -> Option<Value>) -> bool {
    let text = value.to_string();
    store(&text).is_none_or(|stored| significant(&stored.to_string()) == significant(&text))
}

/// Text that starts with a date and a time, as its whole seconds, their fraction with no zeros at its end, and the rest.
fn moment_in(value: &Value) -> Option<(i64, &str, &str)> {
    let Value::Text(text) = value else { return None };
    let (whole, rest) = str::from_utf8(text).ok()?.split_at_checked(19)?;
    let after = rest.strip_prefix('.').map_or(rest, |rest| rest.trim_start_matches(|c: char| c.is_ascii_digit()));
    let fraction = rest[..rest.len() - after.len()].trim_start_matches('.').trim_end_matches('0');
    Some((parse_timestamp(whole.as_bytes())?, fraction, after))
}

fn has_offset(value: &Value) -> bool {
    moment_in(value).is_some_and(|(.., rest)| rest.contains(['+', '-']) && rest.contains(|c| ('1'..='9').contains(&c)))
}

fn is_multiple(value: &Value, step: i64) -> bool {
    let micros = match (value, moment_in(value)) {
        (Value::Time(micros) | Value::Timestamp(micros) | Value::Instant(micros), _) => Some(*micros),
        (_, Some((_, fraction, _))) if fraction.len() > 6 => return false,
        (_, Some((whole, fraction, _))) => format!("{fraction:0<6}").parse().ok().map(|micros: i64| whole + micros),
        (Value::Text(text), _) => parse_time(text),
        _ => None,
    };
    micros.is_none_or(|micros| micros % step == 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_values_that_would_change_are_refused() {
        let decimal = |text: &'static str| Value::Decimal(text.into());
        let text = |text: &'static str| Value::Text(text.into());
        let cents = Kind::Decimal { precision: 9, scale: 2 };
        for (target, fits, does_not) in [
            (cents, decimal("1.2500"), decimal("1.255")),
            (cents, Value::Float64(1e20), Value::Float64(1e-20)),
            (Kind::Int { bits: 32 }, decimal("0.000"), text("1.5")),
            (Kind::Float32, Value::Float64(0.1), Value::Float64(0.300_000_000_000_000_04)),
            (Kind::Float64, Value::Int(1 << 53), Value::Int((1 << 53) + 1)),
            (Kind::Date, Value::Timestamp(-MICROS_PER_DAY), Value::Timestamp(1)),
            (Kind::Timestamp { digits: 3 }, Value::Instant(-1000), Value::Instant(1001)),
            (
                Kind::Instant { digits: 6 },
                text("2020-01-01 00:00:00.123456+02:00"),
                text("2020-01-01 00:00:00.1234567"),
            ),
            (Kind::Date, text("2020-01-01 00:00:00.000"), text("2020-01-01 09:10:11+00:00")),
            (Kind::Timestamp { digits: 6 }, text("2020-01-01 09:10:11+00:00"), text("2020-01-01 09:10:11-09:30")),
            (Kind::Text { max_length: Some(2) }, text("重量"), text("ab ")),
            (Kind::Char { length: 9 }, text(" a"), text("a ")),
        ] {
            assert_eq!(check_fit(&fits, Kind::Other, target), Ok(()), "{fits} in {target:?}");
            assert!(check_fit(&does_not, Kind::Other, target).is_err(), "{does_not} in {target:?}");
        }
    }
}
