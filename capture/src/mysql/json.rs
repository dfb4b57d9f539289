//! MySQL's binary JSON and its partial updates, printed as the server prints them, so that a value from the log equals
//! one from a load. No I/O.

use super::events::packed_bytes;
use super::packed::{datetime_text, decimal, time_text};
use base64::Engine;
use bytes::{Buf, Bytes};
use std::fmt;

/// The server allows 100 levels.
const DEEPEST: usize = 128;

#[derive(Debug)]
pub enum Json {
    /// As it is printed.
    Scalar(String),
    Array(Vec<Json>),
    /// In the server's order: by the length of the key, then by its bytes.
    Object(Vec<(String, Json)>),
}

fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// A length in groups of seven bits, and that many bytes.
fn counted(mut data: &[u8]) -> Option<&[u8]> {
    let mut length = 0;
    for shift in (0..35).step_by(7) {
        let byte = data.try_get_u8().ok()?;
        length |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return data.get(..length);
        }
    }
    None
}

fn double(number: f64) -> String {
    let scientific = format!("{number:e}");
    let (mantissa, power) = scientific.split_once('e').unwrap_or_default();
    let digits = mantissa.bytes().filter(u8::is_ascii_digit).count() as i32;
    let point = power.parse().unwrap_or(0) + 1;
    match number.to_string() {
        _ if point < -14 || (point > 15 && digits <= point) => scientific,
        plain if plain.contains('.') => plain,
        plain => plain + ".0",
    }
}

/// A value of one of SQL's own types.
fn opaque(kind: u8, mut bytes: &[u8]) -> Option<String> {
    Some(match kind {
        246 => decimal(bytes.get(2..)?, bytes[0].into(), bytes[1].into())?,
        10 => quoted(datetime_text(bytes.try_get_u64_le().ok()?, 0).split(' ').next()?),
        11 => quoted(&time_text(bytes.try_get_i64_le().ok()?, 6)),
        7 | 12 => quoted(&datetime_text(bytes.try_get_u64_le().ok()?, 6)),
        _ => {
            let text = base64::engine::general_purpose::STANDARD.encode(bytes);
            let lines: Vec<_> = text.as_bytes().chunks(76).map(str::from_utf8).collect::<Result<_, _>>().ok()?;
            quoted(&format!("base64:type{kind}:{}", lines.join("\n")))
        }
    })
}

impl Json {
    pub fn read(bytes: &[u8]) -> Option<Self> {
        // A NOT NULL column that was given no value holds no bytes.
        let Some((kind, data)) = bytes.split_first() else { return Some(Self::Scalar("null".into())) };
        Self::value(*kind, data, DEEPEST, &mut bytes.len())
    }

    /// `budget` bounds the values, since damaged offsets could name the same ones again and again.
    fn value(kind: u8, mut data: &[u8], depth: usize, budget: &mut usize) -> Option<Self> {
        *budget = budget.checked_sub(1)?;
        Some(Self::Scalar(match kind {
            0..=3 => {
                return Self::container(
                    data,
                    kind < 2,
                    if kind & 1 == 0 { 2 } else { 4 },
                    depth.checked_sub(1)?,
                    budget,
                );
            }
            4 => (*["null", "true", "false"].get(usize::from(*data.first()?))?).into(),
            5 | 7 | 9 => data.try_get_int_le(1 << ((kind - 3) / 2)).ok()?.to_string(),
            6 | 8 | 10 => data.try_get_uint_le(1 << ((kind - 4) / 2)).ok()?.to_string(),
            11 => double(data.try_get_f64_le().ok()?),
            12 => quoted(str::from_utf8(counted(data)?).ok()?),
            15 => opaque(data.try_get_u8().ok()?, counted(data)?)?,
            _ => return None,
        }))
    }

    /// A count and a size, an entry for each key, and one for each value. `width` is the size of a count or an offset.
    fn container(data: &[u8], is_object: bool, width: usize, depth: usize, budget: &mut usize) -> Option<Self> {
        let number = |at: usize, size: usize| data.get(at..)?.try_get_uint_le(size).ok().map(|number| number as usize);
        let count = number(0, width)?;
        let keys = 2 * width;
        let values = keys + if is_object { count * (width + 2) } else { 0 };
        let mut value = |index: usize| {
            let entry = values + index * (width + 1);
            let kind = *data.get(entry)?;
            let is_inline = matches!(kind, 4..=6) || (width == 4 && matches!(kind, 7 | 8));
            Self::value(kind, data.get(if is_inline { entry + 1 } else { number(entry + 1, width)? }..)?, depth, budget)
        };
        if !is_object {
            return (0..count).map(value).collect::<Option<_>>().map(Self::Array);
        }
        let member = |index: usize| {
            let entry = keys + index * (width + 2);
            let key = data.get(number(entry, width)?..)?.get(..number(entry + width, 2)?)?;
            Some((str::from_utf8(key).ok()?.to_owned(), value(index)?))
        };
        (0..count).map(member).collect::<Option<_>>().map(Self::Object)
    }

    /// Each difference is an operation (replace, insert or remove), a path, and for the first two a value.
    pub fn patch(&mut self, mut differences: Bytes) -> Option<()> {
        while let Ok(operation) = differences.try_get_u8() {
            let path = packed_bytes(&mut differences)?;
            let value = if operation == 2 { None } else { Some(Self::read(&packed_bytes(&mut differences)?)?) };
            self.change(str::from_utf8(&path).ok()?.strip_prefix('$')?, operation == 1, value)?;
        }
        Some(())
    }

    fn change(&mut self, path: &str, inserts: bool, value: Option<Self>) -> Option<()> {
        match (self, path.split_at_checked(1)) {
            (whole, None) => *whole = value?,
            (Self::Array(items), Some(("[", rest))) => {
                let (index, rest) = rest.split_once(']')?;
                let index: usize = match index.strip_prefix("last") {
                    Some(back) => items.len().checked_sub(1 + back.trim_matches([' ', '-']).parse().unwrap_or(0))?,
                    None => index.parse().ok()?,
                };
                match (rest, value) {
                    ("", Some(value)) if inserts => items.insert(index.min(items.len()), value),
                    ("", None) if index < items.len() => drop(items.remove(index)),
                    (_, value) => items.get_mut(index)?.change(rest, inserts, value)?,
                }
            }
            (Self::Object(members), Some((".", rest))) => {
                let mut texts = serde_json::Deserializer::from_str(rest).into_iter::<String>();
                let plain = &rest[..rest.find(['.', '[']).unwrap_or(rest.len())];
                let (key, length) = if rest.starts_with('"') {
                    (texts.next()?.ok()?, texts.byte_offset())
                } else {
                    (plain.into(), plain.len())
                };
                let found = members.binary_search_by(|(other, _)| (other.len(), other).cmp(&(key.len(), &key)));
                match (&rest[length..], found, value) {
                    ("", Err(at), Some(value)) => members.insert(at, (key, value)),
                    ("", Ok(at), None) => drop(members.remove(at)),
                    (rest, found, value) => members[found.ok()?].1.change(rest, inserts, value)?,
                }
            }
            _ => return None,
        }
        Some(())
    }
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let comma = |index: usize| if index > 0 { ", " } else { "" };
        match self {
            Self::Scalar(text) => f.write_str(text),
            Self::Array(items) => {
                f.write_str("[")?;
                items.iter().enumerate().try_for_each(|(index, item)| write!(f, "{}{item}", comma(index)))?;
                f.write_str("]")
            }
            Self::Object(members) => {
                f.write_str("{")?;
                let mut members = members.iter().enumerate();
                members.try_for_each(|(index, (key, value))| write!(f, "{}{}: {value}", comma(index), quoted(key)))?;
                f.write_str("}")
            }
        }
    }
}
