//! Values in the form in which Oracle stores them. LogMiner gives that for redo that is older than its table's
//! present definition.

use strait_databases::oracle::Charset;
use strait_databases::oracle::types::{Base, DataType};
use strait_databases::oracle::values::from_text;
use strait_schemas::{Value, calendar};

/// A power of a hundred, then pairs of digits. A negative number has all of that inverted, and may end in 102.
fn number(bytes: &[u8]) -> Option<String> {
    let (first, pairs) = bytes.split_first()?;
    let (sign, power, pairs) = match *first {
        0x80 if pairs.is_empty() => return Some("0".into()),
        0x80.. => ("", i32::from(*first) - 192, pairs),
        _ => ("-", 63 - i32::from(*first), pairs.strip_suffix(&[102]).unwrap_or(pairs)),
    };
    let pair = |byte: &u8| if sign.is_empty() { byte.checked_sub(1) } else { 101_u8.checked_sub(*byte) };
    let digits = pairs.iter().map(|byte| pair(byte).filter(|pair| *pair < 100).map(|pair| format!("{pair:02}")));
    let digits = digits.collect::<Option<String>>().filter(|digits| !digits.is_empty())?;
    Some(format!("{sign}.{digits}E{}", power * 2))
}

/// The date and time, and the nanoseconds.
fn moment(bytes: &[u8]) -> Option<(String, u32)> {
    let (&[century, year, month, day, hour, minute, second], fraction) = bytes.split_first_chunk()?;
    let year = (i32::from(century) - 100) * 100 + i32::from(year) - 100;
    let [hour, minute, second] = [hour.checked_sub(1)?, minute.checked_sub(1)?, second.checked_sub(1)?];
    let nanos = if fraction.is_empty() { 0 } else { u32::from_be_bytes(fraction.try_into().ok()?) };
    let sign = if year < 0 { "-" } else { "" };
    let is_sound = (1..=12).contains(&month) && (1..=31).contains(&day) && hour < 24 && nanos < 1_000_000_000;
    is_sound.then(|| (format!("{sign}{:04}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}", year.abs()), nanos))
}

/// It is stored in UTC. One with a region's name needs the server's own table of zones.
fn zoned(bytes: &[u8]) -> Option<String> {
    let (utc, &[hours @ ..0x80, minutes]) = bytes.split_last_chunk()? else { return None };
    let (utc, nanos) = moment(utc)?;
    let offset = (i64::from(hours) - 20) * 60 + i64::from(minutes) - 60;
    let mut local = Vec::new();
    calendar::write_timestamp(&mut local, calendar::parse_timestamp(utc.as_bytes())? + offset * 60_000_000);
    let sign = if offset < 0 { '-' } else { '+' };
    let offset = offset.abs();
    let text = format!("{}.{nanos:09} {sign}{:02}:{:02}", str::from_utf8(&local).ok()?, offset / 60, offset % 60);
    // Before that, Oracle's calendar is the Julian one.
    Some(text).filter(|_| ("1583".."9999").contains(&&utc[..4]))
}

fn interval(bytes: &[u8]) -> Option<String> {
    let wide = |bytes: &[u8]| Some(i64::from(u32::from_be_bytes(bytes.try_into().ok()?)) - (1 << 31));
    let narrow = bytes.get(4..bytes.len().min(7))?.iter().map(|byte| i64::from(*byte) - 60);
    let parts: Vec<_> =
        [wide(bytes.get(..4)?)?].into_iter().chain(narrow).chain(bytes.get(7..).and_then(wide)).collect();
    let sign = if parts.iter().any(|part| *part < 0) { '-' } else { '+' };
    match parts.iter().map(|part| part.abs()).collect::<Vec<_>>()[..] {
        [years, months] => Some(format!("{sign}{years}-{months}")),
        [days, hours, minutes, seconds, nanos] => Some(format!("{sign}{days} {hours}:{minutes}:{seconds}.{nanos:09}")),
        _ => None,
    }
}

/// Floats are stored so that their bytes sort: the sign is flipped, and so is all else of a negative one.
fn float<const N: usize>(bytes: &[u8]) -> Option<[u8; N]> {
    let mut bytes: [u8; N] = bytes.try_into().ok()?;
    if bytes[0] & 0x80 == 0 {
        bytes = bytes.map(|byte| !byte)
    } else {
        bytes[0] &= 0x7f
    }
    Some(bytes)
}

/// None for what the bytes alone do not tell, such as a large object.
pub fn decode(ty: DataType, bytes: &[u8], charset: &Charset) -> Option<Value> {
    let text = match ty.base {
        Base::Number | Base::Float => number(bytes)?,
        Base::BinaryFloat => return float(bytes).map(f32::from_be_bytes).map(Value::Float32),
        Base::BinaryDouble => return float(bytes).map(f64::from_be_bytes).map(Value::Float64),
        Base::Raw => return Some(Value::Bytes(bytes.to_vec().into())),
        Base::Char | Base::Varchar => charset.decode(bytes)?,
        Base::Date | Base::Timestamp => moment(bytes).map(|(text, nanos)| format!("{text}.{nanos:09}"))?,
        Base::TimestampZoned => zoned(bytes)?,
        Base::YearToMonth | Base::DayToSecond => interval(bytes)?,
        // National text may be in either of two sets, and a local time is in the database's own zone.
        _ => return None,
    };
    from_text(ty, &text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_bytes_give_the_values_that_dump_shows_them_for() {
        for (ty, bytes, wanted) in [
            ("NUMBER", "80", Some("0")),
            ("NUMBER", "c108", Some("7")),
            ("NUMBER", "c202182e3d", Some("123.456")),
            ("NUMBER", "3d644e382966", Some("-123.456")),
            ("NUMBER", "c002", Some("0.01")),
            ("NUMBER(9)", "c402", Some("1000000")),
            ("NUMBER", "ff65", None),
            ("DATE", "77c00b1e101201", Some("1992-11-30 15:17:00")),
            ("DATE", "35580101010101", Some("-4712-01-01 00:00:00")),
            ("TIMESTAMP(9)", "787e031d021f01075bcd15", Some("2026-03-29 01:30:00.123456789")),
            ("TIMESTAMP WITH TIME ZONE", "787e031c1501011dcd6500195a", Some("2026-03-29 01:30:00.5+05:30")),
            ("TIMESTAMP WITH TIME ZONE", "787e031c1501011dcd65008190", None),
            ("INTERVAL YEAR TO MONTH", "7ffffffe33", Some("-P2Y9M")),
            ("INTERVAL DAY TO SECOND", "80000005403f3e875bca00", Some("P5DT4H3M2.123456S")),
            ("BINARY_FLOAT", "bfc00000", Some("1.5")),
            ("BINARY_DOUBLE", "4007ffffffffffff", Some("-1.5")),
            ("VARCHAR2(9)", "4dc3a56c", Some("Mål")),
            ("CLOB", "00", None),
        ] {
            let value = decode(DataType::parse(ty).unwrap(), &hex::decode(bytes).unwrap(), &Charset("AL32UTF8".into()));
            assert_eq!(value.map(|value| value.to_string()).as_deref(), wanted, "{ty} {bytes}");
        }
    }
}
