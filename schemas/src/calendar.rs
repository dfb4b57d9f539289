//! ISO text for dates and times in the years 1 to 9999, proleptic Gregorian. Other years travel as special values.

use jiff::SignedDuration;
use jiff::civil::Date;

pub const MICROS_PER_DAY: i64 = 86_400_000_000;
/// 0001-01-01 to 9999-12-31, in days since 1970.
pub const DAYS: std::ops::RangeInclusive<i64> = -719_162..=2_932_896;

const EPOCH: Date = Date::constant(1970, 1, 1);

fn number(digits: &[u8]) -> Option<i64> {
    digits.iter().try_fold(0, |sum, digit| digit.is_ascii_digit().then(|| sum * 10 + i64::from(digit - b'0')))
}

/// `YYYY-MM-DD` as days since 1970.
pub fn parse_date(text: &[u8]) -> Option<i32> {
    if text.len() != 10 || text[4] != b'-' || text[7] != b'-' {
        return None;
    }
    let year = number(&text[..4])?;
    let month = number(&text[5..7])?;
    let day = number(&text[8..])?;
    let date = Date::new(year as i16, month as i8, day as i8).ok().filter(|_| year > 0)?;
    Some((date.duration_since(EPOCH).as_hours() / 24) as i32)
}

/// `HH:MM:SS[.ffffff]`, before 24:00, as microseconds.
pub fn parse_time(text: &[u8]) -> Option<i64> {
    if text.len() < 8 || text[2] != b':' || text[5] != b':' {
        return None;
    }
    let hour = number(&text[..2])?;
    let minute = number(&text[3..5])?;
    let second = number(&text[6..8])?;
    let fraction = match &text[8..] {
        [] => 0,
        [b'.', digits @ ..] if digits.len() <= 6 => number(digits)? * 10_i64.pow(6 - digits.len() as u32),
        _ => return None,
    };
    (hour < 24 && minute < 60 && second < 60).then_some(((hour * 60 + minute) * 60 + second) * 1_000_000 + fraction)
}

/// `YYYY-MM-DD HH:MM:SS[.ffffff]` as microseconds since 1970.
pub fn parse_timestamp(text: &[u8]) -> Option<i64> {
    let (date, time) = text.split_at_checked(10)?;
    Some(i64::from(parse_date(date)?) * MICROS_PER_DAY + parse_time(time.strip_prefix(b" ")?)?)
}

fn write_digits(out: &mut Vec<u8>, mut number: i64, width: usize) {
    let start = out.len();
    out.resize(start + width, 0);
    for digit in out[start..].iter_mut().rev() {
        *digit = b'0' + number.rem_euclid(10) as u8;
        number /= 10;
    }
}

pub fn write_date(out: &mut Vec<u8>, days: i64) {
    let date = EPOCH.saturating_add(SignedDuration::from_secs(days.saturating_mul(86_400)));
    write_digits(out, date.year().into(), 4);
    out.push(b'-');
    write_digits(out, date.month().into(), 2);
    out.push(b'-');
    write_digits(out, date.day().into(), 2);
}

pub fn write_time(out: &mut Vec<u8>, micros: i64) {
    let seconds = micros / 1_000_000;
    let fraction = micros % 1_000_000;
    write_digits(out, seconds / 3600, 2);
    out.push(b':');
    write_digits(out, seconds / 60 % 60, 2);
    out.push(b':');
    write_digits(out, seconds % 60, 2);
    if fraction != 0 {
        out.push(b'.');
        write_digits(out, fraction, 6);
        while out.pop_if(|digit| *digit == b'0').is_some() {}
    }
}

pub fn write_timestamp(out: &mut Vec<u8>, micros: i64) {
    write_date(out, micros.div_euclid(MICROS_PER_DAY));
    out.push(b' ');
    write_time(out, micros.rem_euclid(MICROS_PER_DAY));
}

/// Milliseconds since 1970 as `YYYY-MM-DDTHH:MM:SS[.fff]Z`.
pub fn utc_text(millis: i64) -> String {
    let mut out = Vec::new();
    write_timestamp(&mut out, millis.saturating_mul(1000));
    out.into_iter().map(|byte| if byte == b' ' { 'T' } else { byte.into() }).chain(['Z']).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn known_dates_have_their_day_numbers() {
        assert_eq!(parse_date(b"1970-01-01"), Some(0));
        assert_eq!(parse_date(b"2000-03-01"), Some(11_017));
        assert_eq!(parse_date(b"0001-01-01").map(i64::from), Some(*DAYS.start()));
        assert_eq!(parse_date(b"9999-12-31").map(i64::from), Some(*DAYS.end()));
        assert_eq!(parse_timestamp(b"1969-12-31 23:59:59.5"), Some(-500_000));
    }

    #[test]
    fn text_outside_the_calendar_is_not_a_date() {
        for text in ["1900-02-29", "0000-01-01", "2020-00-00", "12345-06-07", "0753-04-21 BC", "infinity", ""] {
            assert_eq!(parse_date(text.as_bytes()), None, "{text}");
        }
        assert_eq!(parse_time(b"24:00:00"), None);
    }

    #[test]
    fn timestamps_survive_their_text() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let micros = random.i64(DAYS) * MICROS_PER_DAY + random.i64(0..MICROS_PER_DAY);
            let mut text = Vec::new();
            write_timestamp(&mut text, micros);
            assert_eq!(parse_timestamp(&text), Some(micros));
        }
    }
}
