use crate::{Kind, calendar};
use bytes::Bytes;
use std::hash::{Hash, Hasher};
use std::io::Write;
use std::{fmt, mem};

/// One column of one row image.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Cell {
    /// The log does not hold it: an unchanged large value, or a column outside the logged key. Never NULL.
    Absent,
    Null,
    Value(Value),
}

/// Two values are equal when they are stored alike: NaN equals NaN, and 1.0 differs from 1.00.
#[derive(Clone, Debug)]
pub enum Value {
    Bool(bool),
    Int(i64),
    Float32(f32),
    Float64(f64),
    /// Exact, as `[-]digits[.digits]`.
    Decimal(Bytes),
    /// UTF-8. Whatever makes one from bytes must check that, as [`Self::parse`] and the codec do.
    Text(Bytes),
    Bytes(Bytes),
    /// Days since 1970.
    Date(i32),
    /// Microseconds since midnight.
    Time(i64),
    /// Microseconds since 1970 on a wall clock.
    Timestamp(i64),
    /// Microseconds since 1970 in UTC.
    Instant(i64),
    /// The source's text for what the column's Avro type cannot hold: a decimal NaN, an infinite or BC date.
    Special(Bytes),
}

impl Cell {
    #[inline]
    pub fn is_absent(&self) -> bool {
        matches!(self, Self::Absent)
    }

    /// A copy that shares no buffer, and so keeps none alive.
    #[must_use]
    pub fn detached(&self) -> Self {
        let mut copy = self.clone();
        if let Self::Value(Value::Decimal(bytes) | Value::Text(bytes) | Value::Bytes(bytes) | Value::Special(bytes)) =
            &mut copy
        {
            *bytes = Bytes::copy_from_slice(bytes);
        }
        copy
    }

    /// The bytes that the cell holds outside itself.
    #[inline]
    pub fn payload_len(&self) -> usize {
        match self {
            Self::Value(Value::Decimal(bytes) | Value::Text(bytes) | Value::Bytes(bytes) | Value::Special(bytes)) => {
                bytes.len()
            }
            _ => 0,
        }
    }
}

impl Value {
    /// Whether `text` has the form of [`Value::Decimal`].
    pub fn is_decimal(text: &[u8]) -> bool {
        let mut parts = text.strip_prefix(b"-").unwrap_or(text).splitn(2, |byte| *byte == b'.');
        parts.all(|digits| !digits.is_empty() && digits.iter().all(u8::is_ascii_digit))
    }

    /// The reverse of [`Self::write_text`]. None if `text` is not a value of that kind.
    pub fn parse(kind: Kind, text: Bytes) -> Option<Self> {
        Self::parse_within(kind, &text, &text)
    }

    /// As [`Self::parse`], for `text` that is a part of `buffer`. Only a value that keeps its text shares that.
    #[inline]
    pub fn parse_within(kind: Kind, text: &[u8], buffer: &Bytes) -> Option<Self> {
        let shared = || buffer.slice_ref(text);
        let usual = match kind {
            Kind::Bool => return Some(Self::Bool(text.starts_with(b"t"))),
            Kind::Int { .. } => return str::from_utf8(text).ok()?.parse().ok().map(Self::Int),
            Kind::Float32 => return str::from_utf8(text).ok()?.parse().ok().map(Self::Float32),
            Kind::Float64 => return str::from_utf8(text).ok()?.parse().ok().map(Self::Float64),
            Kind::Bytes => return hex::decode(text.strip_prefix(b"\\x")?).ok().map(|bytes| Self::Bytes(bytes.into())),
            Kind::Char { .. } | Kind::Text { .. } | Kind::Uuid | Kind::Json | Kind::Enum | Kind::Other => {
                return str::from_utf8(text).is_ok().then(|| Self::Text(shared()));
            }
            Kind::Decimal { .. } | Kind::Numeric => Self::is_decimal(text).then(|| Self::Decimal(shared())),
            Kind::Date => calendar::parse_date(text).map(Self::Date),
            Kind::Time { .. } => calendar::parse_time(text).map(Self::Time),
            Kind::Timestamp { .. } => calendar::parse_timestamp(text).map(Self::Timestamp),
            Kind::Instant { .. } => text.strip_suffix(b"+00").and_then(calendar::parse_timestamp).map(Self::Instant),
        };
        usual.or_else(|| text.is_ascii().then(|| Self::Special(shared())))
    }

    /// The bytes of a value that is text, or text that was written from values, as a string.
    ///
    /// # Panics
    ///
    /// If they are not UTF-8. No input can bring that about, since bytes are checked before they become a value.
    /// Replacing characters here would hide a fault in Strait, and write the damage to a target.
    pub fn checked_text(bytes: &[u8]) -> &str {
        str::from_utf8(bytes).expect("a value's text was checked when it was read")
    }

    fn parts(&self) -> (i64, &[u8]) {
        match self {
            Self::Bool(flag) => (i64::from(*flag), &[]),
            Self::Int(n) | Self::Time(n) | Self::Timestamp(n) | Self::Instant(n) => (*n, &[]),
            Self::Date(days) => (i64::from(*days), &[]),
            Self::Float32(x) => (i64::from(x.to_bits()), &[]),
            Self::Float64(x) => (x.to_bits().cast_signed(), &[]),
            Self::Decimal(b) | Self::Text(b) | Self::Bytes(b) | Self::Special(b) => (0, b),
        }
    }

    /// Appends the value as plain text: ISO dates, `\x` and hex for bytes, the shortest exact form of a float.
    pub fn write_text(&self, out: &mut Vec<u8>) {
        match self {
            Self::Bool(flag) => out.extend_from_slice(if *flag { b"true" } else { b"false" }),
            Self::Int(n) => out.extend_from_slice(itoa::Buffer::new().format(*n).as_bytes()),
            Self::Float32(x) => write_float(out, f64::from(*x), x),
            Self::Float64(x) => write_float(out, *x, x),
            Self::Decimal(text) | Self::Text(text) | Self::Special(text) => out.extend_from_slice(text),
            Self::Bytes(bytes) => {
                out.extend_from_slice(b"\\x");
                let start = out.len();
                out.resize(start + bytes.len() * 2, 0);
                // Cannot fail: the slice has just been given the right length.
                let _ = hex::encode_to_slice(bytes, &mut out[start..]);
            }
            Self::Date(days) => calendar::write_date(out, i64::from(*days)),
            Self::Time(micros) => calendar::write_time(out, *micros),
            Self::Timestamp(micros) => calendar::write_timestamp(out, *micros),
            Self::Instant(micros) => {
                calendar::write_timestamp(out, *micros);
                out.extend_from_slice(b"+00");
            }
        }
    }
}

fn write_float(out: &mut Vec<u8>, size: f64, exact: &(impl fmt::Display + fmt::LowerExp)) {
    // Writing to a Vec cannot fail.
    let _ = if size.is_infinite() {
        write!(out, "{}Infinity", if size < 0.0 { "-" } else { "" })
    } else if size == 0.0 || (1e-5..1e15).contains(&size.abs()) {
        write!(out, "{exact}")
    } else {
        write!(out, "{exact:e}")
    };
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        mem::discriminant(self) == mem::discriminant(other) && self.parts() == other.parts()
    }
}

impl Eq for Value {}

impl Hash for Value {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.parts().hash(state);
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = Vec::new();
        self.write_text(&mut text);
        f.write_str(Self::checked_text(&text))
    }
}

/// For messages: text is quoted, and a long value is cut.
impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 60;
        let more =
            if self.payload_len() > SHOWN { format!("… ({} bytes)", self.payload_len()) } else { String::new() };
        let start = |bytes: &Bytes| bytes.slice(..bytes.len().min(SHOWN));
        match self {
            Self::Absent => f.write_str("(absent)"),
            Self::Null => f.write_str("NULL"),
            Self::Value(Value::Text(text)) => {
                // The cut may fall inside a character, which is then left out.
                let start = start(text);
                write!(f, "{:?}{more}", start.utf8_chunks().next().map_or("", |chunk| chunk.valid()))
            }
            Self::Value(Value::Bytes(bytes)) => write!(f, "{}{more}", Value::Bytes(start(bytes))),
            Self::Value(value) => value.fmt(f),
        }
    }
}
