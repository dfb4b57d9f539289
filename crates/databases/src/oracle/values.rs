//! Values from the text that Oracle prints under this crate's session settings. The log and a load print alike.

use super::types::{Base, DataType};
use bytes::Bytes;
use strait_schemas::{Kind, Value};

/// `-.5` and `1.5E+40` as plain digits, with `scale` places if it is given.
fn plain_number(text: &str, scale: Option<usize>) -> Option<String> {
    let (sign, unsigned) = text.strip_prefix('-').map_or(("", text.trim_start_matches('+')), |rest| ("-", rest));
    let (mantissa, exponent) = unsigned.split_once(['E', 'e']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = [whole, fraction].concat();
    let point =
        whole.len() as isize + exponent.parse::<i16>().ok().filter(|power| power.unsigned_abs() < 200)? as isize;
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let zeros = |count: isize| "0".repeat(count.max(0).cast_unsigned());
    let digits = zeros(-point) + &digits + &zeros(point - digits.len() as isize);
    let (whole, fraction) = digits.split_at(point.max(0).cast_unsigned());
    let whole = whole.trim_start_matches('0');
    let fraction = fraction.trim_end_matches('0');
    let places = scale.unwrap_or(0).max(fraction.len());
    let sign = if whole.is_empty() && fraction.is_empty() { "" } else { sign };
    Some(format!("{sign}{whole:0>1}{}{fraction:0<places$}", if places > 0 { "." } else { "" }))
}

/// Whether it starts as `[-]YYYY-MM-DD HH:MI:SS` does. Oracle's own default has neither century nor time.
pub fn has_full_date(text: &str) -> bool {
    let text = text.trim_start_matches([' ', '-']).as_bytes();
    let fits = |(byte, wanted): (&u8, u8)| if wanted == b'0' { byte.is_ascii_digit() } else { *byte == wanted };
    text.len() >= 19 && text.iter().zip(*b"0000-00-00 00:00:00").all(fits)
}

fn trim_fraction(text: &str) -> &str {
    if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text }
}

/// The date and time with no needless zeros, and the offset if there is one.
fn moment(text: &str) -> Option<(&str, &str)> {
    let text = Some(text.trim()).filter(|text| has_full_date(text) && text.is_ascii())?;
    let end = text[12..].find(' ').map_or(text.len(), |at| at + 12);
    Some((trim_fraction(&text[..end]), text[end..].trim_start()))
}

/// `+0012-03` or `-04 05:06:07.50` in ISO 8601's form, where one sign plainly covers the whole.
fn interval(base: Base, text: &str) -> Option<String> {
    let (sign, rest) = text.strip_prefix('-').map_or(("", text.trim_start_matches('+')), |rest| ("-", rest));
    let parts = rest.split(['-', ' ', ':']).map(|part| plain_number(part, None)).collect::<Option<Vec<_>>>()?;
    match (base, &parts[..]) {
        (Base::YearToMonth, [years, months]) => Some(format!("{sign}P{years}Y{months}M")),
        (Base::DayToSecond, [days, hours, minutes, seconds]) => {
            Some(format!("{sign}P{days}DT{hours}H{minutes}M{seconds}S"))
        }
        _ => None,
    }
}

/// None if `text` is no value of that type. Bytes are given as hex.
pub fn from_text(ty: DataType, text: &str) -> Option<Value> {
    let kind = ty.kind();
    let owned = |text: &str| Bytes::copy_from_slice(text.as_bytes());
    match (kind, ty.base) {
        (Kind::Int { .. }, _) => text.parse().ok().or_else(|| plain_number(text, None)?.parse().ok()).map(Value::Int),
        (Kind::Decimal { scale, .. }, _) => Some(Value::Decimal(plain_number(text, Some(scale as usize))?.into())),
        (Kind::Numeric, _) => Some(Value::Decimal(plain_number(text, None)?.into())),
        (Kind::Float32, _) => text.parse().ok().map(Value::Float32),
        (Kind::Float64, _) => text.parse().ok().map(Value::Float64),
        (Kind::Bytes, _) => hex::decode(text).ok().map(|bytes| Value::Bytes(bytes.into())),
        (Kind::Timestamp { .. }, _) => Value::parse(kind, owned(moment(text).filter(|(_, zone)| zone.is_empty())?.0)),
        (Kind::Instant { .. }, _) => {
            let (time, _) = moment(text).filter(|(_, zone)| matches!(*zone, "" | "+00:00"))?;
            Value::parse(kind, format!("{time}+00").into())
        }
        (_, Base::TimestampZoned) => {
            let (time, zone) = moment(text).filter(|(_, zone)| zone.len() == 6 && zone.starts_with(['+', '-']))?;
            Some(Value::Text(format!("{time}{zone}").into()))
        }
        (_, Base::YearToMonth | Base::DayToSecond) => Some(Value::Text(interval(ty.base, text)?.into())),
        _ => Some(Value::Text(owned(text))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn printed_values_are_read_exactly_or_not_at_all() {
        let read = |ty, text| from_text(DataType::parse(ty).unwrap(), text).map(|value| value.to_string());
        for (ty, text, wanted) in [
            ("NUMBER", "-.00025", "-0.00025"),
            ("NUMBER", "1.5000E+40", "15000000000000000000000000000000000000000"),
            ("NUMBER", "12E-5", "0.00012"),
            ("NUMBER(10,2)", "-42.5", "-42.50"),
            ("NUMBER(18)", "-999999999999999999", "-999999999999999999"),
            ("BINARY_FLOAT", "1.50000005E+010", "15000000000"),
            ("BINARY_DOUBLE", "Nan", "NaN"),
            ("BINARY_DOUBLE", "-Inf", "-Infinity"),
            ("DATE", " 2026-02-28 13:45:50", "2026-02-28 13:45:50"),
            ("DATE", "-0753-04-21 00:00:00", "-0753-04-21 00:00:00"),
            ("TIMESTAMP(0)", "2031-07-08 09:10:10.", "2031-07-08 09:10:10"),
            ("TIMESTAMP(9)", "2031-07-08 09:10:11.123456780", "2031-07-08 09:10:11.12345678"),
            ("TIMESTAMP WITH TIME ZONE", "2031-07-08 09:10:11.750000000 -09:30", "2031-07-08 09:10:11.75-09:30"),
            ("TIMESTAMP WITH LOCAL TIME ZONE", "2031-07-08 09:10:11.000000000", "2031-07-08 09:10:11+00"),
            ("INTERVAL YEAR TO MONTH", "+0012-03", "P12Y3M"),
            ("INTERVAL DAY TO SECOND", "-004 05:06:07.250", "-P4DT5H6M7.25S"),
        ] {
            assert_eq!(read(ty, text).as_deref(), Some(wanted), "{ty}");
        }
        for (ty, text) in [
            ("NUMBER", "1,5"),
            ("NUMBER", ""),
            ("NUMBER(4)", "1.5"),
            ("DATE", "08-JUL-31"),
            ("TIMESTAMP WITH TIME ZONE", "2031-07-08 09:10:11.75"),
            ("TIMESTAMP WITH LOCAL TIME ZONE", "2031-07-08 09:10:11.75 +02:00"),
        ] {
            assert_eq!(read(ty, text), None, "{ty} {text}");
        }
    }
}
