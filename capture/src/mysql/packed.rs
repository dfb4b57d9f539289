//! MySQL's packed decimals and times as text. Both rows and binary JSON hold them. No I/O.

use bytes::Buf;
use std::fmt::Write;

/// The bytes that up to nine decimal digits take.
const DIGIT_BYTES: [usize; 9] = [0, 1, 1, 2, 2, 3, 3, 4, 4];

pub fn digits_len(digits: usize) -> usize {
    digits / 9 * 4 + DIGIT_BYTES[digits % 9]
}

/// Groups of nine digits, big-endian, with the first bit flipped. A negative number has every bit flipped too.
pub fn decimal(bytes: &[u8], precision: usize, scale: usize) -> Option<String> {
    let whole = precision.checked_sub(scale)?;
    let is_negative = bytes.first()? & 0x80 == 0;
    let mut plain: Vec<_> = bytes.iter().map(|byte| if is_negative { !byte } else { *byte }).collect();
    plain[0] ^= 0x80;
    let mut rest = &plain[..];
    let mut digits = String::with_capacity(precision + 3);
    for width in [whole % 9].into_iter().chain(std::iter::repeat_n(9, whole / 9 + scale / 9)).chain([scale % 9]) {
        if width > 0 {
            write!(digits, "{:0width$}", rest.try_get_uint(digits_len(width)).ok()?).ok()?;
        }
    }
    let (integer, fraction) = digits.split_at_checked(whole).filter(|_| digits.len() == precision)?;
    let integer = Some(integer.trim_start_matches('0')).filter(|digits| !digits.is_empty()).unwrap_or("0");
    let sign = if is_negative && digits.contains(|digit| digit != '0') { "-" } else { "" };
    Some(format!("{sign}{integer}{}{fraction}", if scale > 0 { "." } else { "" }))
}

fn clock(seconds: u64, micros: u64, digits: usize) -> String {
    let fraction = format!(".{micros:06}");
    let hour = seconds >> 12;
    let minute = seconds >> 6 & 63;
    let second = seconds & 63;
    format!("{hour:02}:{minute:02}:{second:02}{}", &fraction[..if digits > 0 { digits + 1 } else { 0 }])
}

/// The server's own number for a time: its fields, then 24 bits of microseconds.
pub fn time_text(packed: i64, digits: usize) -> String {
    let size = packed.unsigned_abs();
    format!("{}{}", if packed < 0 { "-" } else { "" }, clock(size >> 24, size & 0xff_ffff, digits))
}

pub fn datetime_text(packed: u64, digits: usize) -> String {
    let days = packed >> 41;
    let months = packed >> 46;
    let clock = clock(packed >> 24 & 0x1_ffff, packed & 0xff_ffff, digits);
    format!("{:04}-{:02}-{:02} {clock}", months / 13, months % 13, days & 31)
}
