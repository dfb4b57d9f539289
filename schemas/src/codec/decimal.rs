//! Decimal text to and from Avro's unscaled two's complement.

use super::binary::write_bytes;
use num_bigint::{BigInt, Sign};

/// Fails if `text` is not a decimal, or has more places than `scale`.
pub fn write(out: &mut Vec<u8>, text: &[u8], scale: u32) -> Option<()> {
    let (negative, unsigned) = text.strip_prefix(b"-").map_or((false, text), |rest| (true, rest));
    let mut parts = unsigned.splitn(2, |byte| *byte == b'.');
    let whole = parts.next()?;
    let fraction = parts.next().unwrap_or_default();
    let padding = (scale as usize).checked_sub(fraction.len())?;
    if whole.is_empty() || !whole.iter().chain(fraction).all(u8::is_ascii_digit) {
        return None;
    }
    let digits = whole.iter().chain(fraction).map(|digit| digit - b'0').chain(std::iter::repeat_n(0, padding));
    if let length @ ..=38 = whole.len() + scale as usize {
        let size = match length {
            ..=18 => digits.fold(0, |sum, digit| sum * 10 + i64::from(digit)).into(),
            _ => digits.fold(0, |sum, digit| sum * 10 + i128::from(digit)),
        };
        let number = if negative { -size } else { size };
        let sign_bits = if number < 0 { number.leading_ones() } else { number.leading_zeros() };
        write_bytes(out, &number.to_be_bytes()[(sign_bits as usize - 1) / 8..]);
    } else {
        let sign = if negative { Sign::Minus } else { Sign::Plus };
        write_bytes(out, &BigInt::from_radix_be(sign, &digits.collect::<Vec<_>>(), 10)?.to_signed_bytes_be());
    }
    Some(())
}

pub fn read(unscaled: &[u8], scale: u32) -> Vec<u8> {
    let negative = unscaled.first().is_some_and(|byte| *byte >= 0x80);
    let (mut small, large);
    let digits = if unscaled.len() <= 16 {
        small = itoa::Buffer::new();
        let number = unscaled.iter().fold(-i128::from(negative), |sum, byte| sum << 8 | i128::from(*byte));
        // Dividing 128 bits is slow.
        match u64::try_from(number.unsigned_abs()) {
            Ok(size) => small.format(size),
            Err(_) => small.format(number.unsigned_abs()),
        }
    } else {
        large = BigInt::from_signed_bytes_be(unscaled).magnitude().to_string();
        &large
    };
    let scale = scale as usize;
    let (whole, fraction) = digits.as_bytes().split_at(digits.len().saturating_sub(scale));
    // With no room to spare, it becomes a value with no second allocation.
    let mut text = Vec::with_capacity(usize::from(negative) + whole.len().max(1) + scale + usize::from(scale > 0));
    text.extend(negative.then_some(b'-'));
    text.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    text.extend((scale > 0).then_some(b'.'));
    text.resize(text.len() + scale - fraction.len(), b'0');
    text.extend_from_slice(fraction);
    text
}
