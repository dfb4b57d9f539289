//! What an expression gives, and how two of those compare.

use bigdecimal::{BigDecimal, ToPrimitive, Zero};
use jiff::tz::TimeZone;
use std::borrow::Cow;
use std::cmp::Ordering;
use strait_schemas::calendar::{MICROS_PER_DAY, parse_date, parse_time};
use strait_schemas::{Cell, Value};

/// Beyond this power of ten, text is not taken for a number, since writing it out would take too much memory.
const LARGEST_EXPONENT: i64 = 20_000;

#[derive(Clone, Debug, PartialEq)]
pub enum Datum {
    /// The log does not hold it.
    Missing,
    Null,
    /// With the reason.
    Invalid(&'static str),
    Value(Value),
    /// An instant that reads as local time, which is how GoldenGate gives the clock and the commit time.
    Moment {
        utc: i64,
        local: i64,
    },
}

pub const NO_NUMBER: Datum = Datum::Invalid("it needs a number, and is given something else");

impl From<bool> for Datum {
    fn from(flag: bool) -> Self {
        Self::Value(Value::Int(flag.into()))
    }
}

impl From<i64> for Datum {
    fn from(number: i64) -> Self {
        Self::Value(Value::Int(number))
    }
}

impl From<String> for Datum {
    fn from(text: String) -> Self {
        Self::Value(Value::Text(text.into()))
    }
}

impl From<&str> for Datum {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<BigDecimal> for Datum {
    fn from(number: BigDecimal) -> Self {
        match number.to_i64().filter(|_| number.fractional_digit_count() <= 0) {
            Some(whole) => whole.into(),
            None if number.digits() > 200_000 => Self::Invalid("the number is too long"),
            None => Self::Value(Value::Decimal(number.to_plain_string().into())),
        }
    }
}

impl From<&Cell> for Datum {
    fn from(cell: &Cell) -> Self {
        match cell {
            Cell::Absent => Self::Missing,
            Cell::Null => Self::Null,
            Cell::Value(value) => Self::Value(value.clone()),
        }
    }
}

impl Datum {
    pub fn moment(utc: i64, zone: &TimeZone) -> Self {
        let offset = jiff::Timestamp::from_microsecond(utc).map_or(0, |at| zone.to_offset(at).seconds());
        Self::Moment { utc, local: utc.saturating_add(i64::from(offset) * 1_000_000) }
    }

    /// NULL, missing and invalid spread through a calculation. Of several, the one with the highest rank does.
    pub fn rank(&self) -> u8 {
        match self {
            Self::Value(_) | Self::Moment { .. } => 0,
            Self::Null => 1,
            Self::Invalid(_) => 2,
            // An unchanged input must leave the result as it is, and not make it NULL.
            Self::Missing => 3,
        }
    }

    pub fn is_present(&self) -> bool {
        self.rank() == 0
    }

    /// Empty unless it is present. An instant from a column reads in UTC.
    pub fn text(&self) -> Cow<'_, str> {
        match self {
            Self::Value(Value::Text(text) | Value::Decimal(text)) => Value::checked_text(text).into(),
            Self::Value(Value::Instant(micros)) | Self::Moment { local: micros, .. } => {
                Value::Timestamp(*micros).to_string().into()
            }
            Self::Value(value) => value.to_string().into(),
            _ => "".into(),
        }
    }

    fn is_number(&self) -> bool {
        use Value::*;
        matches!(self, Self::Value(Bool(_) | Int(_) | Decimal(_) | Float32(_) | Float64(_)))
    }

    pub fn number(&self) -> Option<BigDecimal> {
        match self {
            Self::Value(Value::Int(number)) => Some((*number).into()),
            Self::Value(Value::Bool(flag)) => Some(i64::from(*flag).into()),
            _ => {
                let text = self.text();
                let is_plain =
                    text.len() <= 200_000 && text.trim().bytes().all(|byte| b"0123456789+-.eE".contains(&byte));
                let number: BigDecimal = is_plain.then(|| text.trim().parse().ok())??;
                (number.fractional_digit_count().checked_abs()? <= LARGEST_EXPONENT).then_some(number)
            }
        }
    }

    pub fn integer(&self) -> Option<i64> {
        match self {
            Self::Value(Value::Int(number)) => Some(*number),
            _ => self.number()?.to_i64(),
        }
    }

    /// As a condition: any number but zero holds. Fails with what stands in the way.
    pub fn truth(self) -> Result<bool, Self> {
        match self {
            Self::Value(Value::Int(number)) => Ok(number != 0),
            _ if self.is_present() => self.number().map(|number| !number.is_zero()).ok_or(NO_NUMBER),
            other => Err(other),
        }
    }

    /// Where it stands beside all ordinary values, if it is an infinity, a NaN or a date outside the calendar.
    fn extreme(&self) -> i8 {
        match self {
            Self::Value(Value::Special(text)) if text.starts_with(b"-") || text.ends_with(b"BC") => -1,
            Self::Value(Value::Special(_)) => 1,
            Self::Value(Value::Float32(x)) if !x.is_finite() => 1 - 2 * i8::from(*x < 0.0),
            Self::Value(Value::Float64(x)) if !x.is_finite() => 1 - 2 * i8::from(*x < 0.0),
            _ => 0,
        }
    }

    /// Of two that are present. Text is read as a number or a time where the other is one; None if it is neither.
    pub fn compare(&self, other: &Self) -> Option<Ordering> {
        let flag = |text: &Self| flag(&text.text());
        match (self, other) {
            (Self::Value(Value::Int(a)), Self::Value(Value::Int(b))) => Some(a.cmp(b)),
            (Self::Value(Value::Text(a) | Value::Bytes(a)), Self::Value(Value::Text(b) | Value::Bytes(b))) => {
                Some(a.cmp(b))
            }
            (Self::Value(Value::Bool(a)), Self::Value(Value::Text(_))) => Some(a.cmp(&flag(other)?)),
            (Self::Value(Value::Text(_)), Self::Value(Value::Bool(b))) => Some(flag(self)?.cmp(b)),
            _ if self.extreme() != 0 || other.extreme() != 0 => {
                Some(if self.text() == other.text() { Ordering::Equal } else { self.extreme().cmp(&other.extreme()) })
            }
            _ if self.is_number() || other.is_number() => Some(self.number()?.cmp(&other.number()?)),
            (Self::Moment { utc: a, .. }, Self::Value(Value::Instant(b)))
            | (Self::Value(Value::Instant(a)), Self::Moment { utc: b, .. }) => Some(a.cmp(b)),
            _ => Some(wall_clock(self)?.cmp(&wall_clock(other)?)),
        }
    }
}

pub fn flag(text: &str) -> Option<bool> {
    match text.trim().to_lowercase().as_str() {
        "1" | "t" | "true" | "y" | "yes" => Some(true),
        "0" | "f" | "false" | "n" | "no" => Some(false),
        _ => None,
    }
}

/// Microseconds since 1970 on its own clock. Text is `YYYY-MM-DD[ HH:MI[:SS[.F]]]`, with a blank, a colon or a T
/// before the time, or a time alone.
pub fn wall_clock(datum: &Datum) -> Option<i64> {
    match datum {
        Datum::Value(Value::Date(days)) => Some(i64::from(*days) * MICROS_PER_DAY),
        Datum::Value(Value::Time(micros) | Value::Timestamp(micros) | Value::Instant(micros))
        | Datum::Moment { local: micros, .. } => Some(*micros),
        Datum::Value(Value::Text(text)) => {
            let text = text.trim_ascii();
            let Some(days) = text.get(..10).and_then(parse_date) else { return parse_time(text) };
            let time = match text[10..].strip_suffix(b"+00").or(text[10..].strip_suffix(b"Z")).unwrap_or(&text[10..]) {
                [] => 0,
                [b' ' | b':' | b'T', time @ ..] if time.len() == 5 => parse_time(&[time, b":00"].concat())?,
                [b' ' | b':' | b'T', time @ ..] if time.iter().skip(15).all(u8::is_ascii_digit) => {
                    parse_time(&time[..time.len().min(15)])?
                }
                _ => return None,
            };
            Some(i64::from(days) * MICROS_PER_DAY + time)
        }
        _ => None,
    }
}
