//! Column values as a row event holds them. No I/O.

use super::events::{inflate, take, uuid};
use super::json::Json;
use super::packed::{datetime_text, decimal, digits_len, time_text};
use bytes::{Buf, Bytes};
use std::net::{Ipv4Addr, Ipv6Addr};
use strait_databases::mysql::Charset;
use strait_databases::mysql::sql::DataType;
use strait_schemas::{Kind, Value};

/// How a column is stored, by the table map's type and metadata.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    Int(usize),
    Year,
    Float,
    Double,
    Bit(usize),
    Decimal(usize, usize),
    Date,
    Time(usize),
    DateTime(usize),
    Timestamp(usize),
    Enum(usize),
    Set(usize),
    /// With the size of its length.
    Char(usize),
    Varchar(usize),
    Blob(usize),
    Compressed(usize),
    Json(usize),
}

impl Storage {
    /// None for an unknown type, and for the temporal formats of MySQL 5.5.
    pub fn read(code: u8, metadata: &mut Bytes) -> Option<Self> {
        let mut next = || metadata.try_get_u8().ok().map(usize::from);
        let prefix = |length: usize| if length > 255 { 2 } else { 1 };
        let storage = match code {
            1..=3 | 8 | 9 => Self::Int([1, 2, 4, 8, 3][[1, 2, 3, 8, 9].iter().position(|known| *known == code)?]),
            4 => next().map(|_| Self::Float)?,
            5 => next().map(|_| Self::Double)?,
            10 => Self::Date,
            13 => Self::Year,
            15 | 253 => Self::Varchar(prefix(next()? | next()? << 8)),
            16 => Self::Bit(next()?.min(1) + next()?),
            17 => Self::Timestamp(next()?),
            18 => Self::DateTime(next()?),
            19 => Self::Time(next()?),
            140 => Self::Compressed(next()?),
            141 => Self::Compressed(prefix(next()? | next()? << 8)),
            245 => Self::Json(next()?),
            246 => Self::Decimal(next()?, next()?),
            242 | 252 | 255 => Self::Blob(next()?),
            254 => match (next()?, next()?) {
                (247, size) => Self::Enum(size),
                (248, size) => Self::Set(size),
                // A length over 255 has its high bits, inverted, in the type.
                (real, length) => Self::Char(prefix(length | (!real & 0x30) << 4)),
            },
            _ => return None,
        };
        let is_sound = match storage {
            Self::Time(digits) | Self::DateTime(digits) | Self::Timestamp(digits) => digits <= 6,
            Self::Decimal(precision, scale) => scale <= precision && precision > 0,
            Self::Bit(size) | Self::Enum(size) | Self::Set(size) => size <= 8,
            Self::Blob(size) | Self::Compressed(size) | Self::Json(size) => size <= 4,
            _ => true,
        };
        is_sound.then_some(storage)
    }

    /// Takes one value's bytes.
    pub fn cut(self, data: &mut Bytes) -> Option<Bytes> {
        let length = match self {
            Self::Int(size) | Self::Bit(size) | Self::Enum(size) | Self::Set(size) => size,
            Self::Year => 1,
            Self::Date => 3,
            Self::Float => 4,
            Self::Double => 8,
            Self::Decimal(precision, scale) => digits_len(precision - scale) + digits_len(scale),
            Self::Time(digits) => 3 + digits.div_ceil(2),
            Self::Timestamp(digits) => 4 + digits.div_ceil(2),
            Self::DateTime(digits) => 5 + digits.div_ceil(2),
            Self::Char(size) | Self::Varchar(size) | Self::Blob(size) | Self::Compressed(size) | Self::Json(size) => {
                data.try_get_uint_le(size).ok()? as usize
            }
        };
        take(data, length)
    }

    /// Whether a column of type `ty` is stored this way.
    pub fn suits(self, ty: &DataType) -> bool {
        let name = ty.name;
        let size = ty.size() as usize;
        match self {
            Self::Int(bytes) => ["tinyint", "smallint", "mediumint", "int", "", "", "", "bigint"][bytes - 1] == name,
            Self::Year => name == "year",
            Self::Float => name == "float",
            Self::Double => name == "double",
            Self::Bit(bytes) => name == "bit" && bytes == size.div_ceil(8),
            Self::Decimal(precision, scale) => name == "decimal" && ty.sizes == [precision as u32, scale as u32],
            Self::Date => name == "date",
            Self::Time(digits) => (name, size) == ("time", digits),
            Self::DateTime(digits) => (name, size) == ("datetime", digits),
            Self::Timestamp(digits) => (name, size) == ("timestamp", digits),
            Self::Enum(_) => name == "enum",
            Self::Set(_) => name == "set",
            Self::Char(_) => ["char", "binary", "uuid", "inet4", "inet6"].contains(&name),
            Self::Varchar(_) => name.starts_with("var"),
            Self::Blob(_) => ty.is_large() && name != "json",
            Self::Compressed(_) => name.starts_with("var") || ty.is_large(),
            Self::Json(_) => name == "json",
        }
    }
}

/// What one unit of a fraction's last byte is worth, in microseconds.
fn fraction_unit(digits: usize) -> u64 {
    100_u64.pow(3 - digits.div_ceil(2) as u32)
}

/// One column of one table map.
#[derive(Clone, Debug)]
pub struct Decoder {
    pub storage: Storage,
    pub ty: DataType,
    pub kind: Kind,
    pub charset: Charset,
}

impl Decoder {
    fn integer(&self, number: u64) -> Value {
        match self.kind {
            Kind::Int { .. } => Value::Int(number.cast_signed()),
            _ => Value::Decimal(number.to_string().into()),
        }
    }

    /// The log leaves out the zeros that pad a fixed length.
    fn fixed(&self, bytes: Bytes) -> Option<Value> {
        let padded =
            |length: usize| (bytes.len() <= length).then(|| [&bytes[..], &vec![0; length - bytes.len()]].concat());
        let text = match self.ty.name {
            "binary" => return Some(Value::Bytes(padded(self.ty.size() as usize)?.into())),
            "uuid" => uuid(&padded(16)?)?,
            "inet4" => Ipv4Addr::from(<[u8; 4]>::try_from(padded(4)?).ok()?).to_string(),
            "inet6" => inet6(<[u8; 16]>::try_from(padded(16)?).ok()?.into()),
            _ => return self.charset.decode(bytes).map(Value::Text),
        };
        Some(Value::Text(text.into()))
    }

    /// `bytes` is what [`Storage::cut`] gave. Dates that no calendar has come out as the server prints them.
    pub fn value(&self, mut bytes: Bytes) -> Option<Value> {
        let size = bytes.len();
        let parse = |text: String| Value::parse(self.kind, text.into());
        Some(match self.storage {
            Storage::Int(_) if self.ty.is_unsigned => self.integer(bytes.get_uint_le(size)),
            Storage::Int(_) => Value::Int(bytes.get_int_le(size)),
            Storage::Year => Value::Int(if bytes[0] == 0 { 0 } else { 1900 + i64::from(bytes[0]) }),
            Storage::Float => Value::Float32(bytes.get_f32_le()),
            Storage::Double => Value::Float64(bytes.get_f64_le()),
            Storage::Bit(_) => self.integer(bytes.get_uint(size)),
            Storage::Decimal(precision, scale) => Value::Decimal(decimal(&bytes, precision, scale)?.into()),
            Storage::Date => {
                let date = bytes.get_uint_le(3);
                parse(format!("{:04}-{:02}-{:02}", date >> 9, date >> 5 & 15, date & 31))?
            }
            Storage::Time(digits) => {
                // The whole of it, fraction and all, is one number with an offset.
                let number = bytes.get_uint(size).cast_signed() - (1 << (size * 8 - 1));
                let bits = (size - 3) * 8;
                let micros = (number.unsigned_abs() & ((1 << bits) - 1)) * fraction_unit(digits);
                parse(time_text(
                    number.signum() * (number.unsigned_abs() >> bits << 24 | micros).cast_signed(),
                    digits,
                ))?
            }
            Storage::DateTime(digits) => {
                let seconds = bytes.get_uint(5).checked_sub(1 << 39)?;
                parse(datetime_text((seconds << 24) | (bytes.get_uint(size - 5) * fraction_unit(digits)), digits))?
            }
            Storage::Timestamp(digits) => match (bytes.get_u32(), bytes.get_uint(size - 4) * fraction_unit(digits)) {
                (0, 0) => Value::Special(datetime_text(0, digits).into()),
                (seconds, micros) => Value::Instant(i64::from(seconds) * 1_000_000 + micros.cast_signed()),
            },
            Storage::Enum(_) => match (bytes.get_uint_le(size) as usize).checked_sub(1) {
                Some(index) => Value::Text(self.ty.labels.get(index)?.clone().into()),
                None => Value::Text(Bytes::new()),
            },
            Storage::Set(_) => {
                let bits = bytes.get_uint_le(size);
                let members =
                    (0..64).filter(|at| bits >> at & 1 == 1).map(|at| self.ty.labels.get(at).map(String::as_str));
                Value::Text(members.collect::<Option<Vec<_>>>()?.join(",").into())
            }
            Storage::Char(_) => self.fixed(bytes)?,
            Storage::Json(_) => Value::Text(Json::read(&bytes)?.to_string().into()),
            Storage::Varchar(_) | Storage::Blob(_) | Storage::Compressed(_) => {
                bytes = match (self.storage, bytes.first().copied()) {
                    (Storage::Compressed(_), Some(0)) => bytes.slice(1..),
                    (Storage::Compressed(_), Some(header)) => inflate(bytes, header & 8 == 0)?,
                    _ => bytes,
                };
                if self.kind == Kind::Bytes { Value::Bytes(bytes) } else { Value::Text(self.charset.decode(bytes)?) }
            }
        })
    }
}

/// As MariaDB prints it, which shortens even one group of zeros, and ends some addresses in IPv4's form.
fn inet6(address: Ipv6Addr) -> String {
    let groups = address.segments();
    let zeros_from = |start: usize| groups[start..].iter().take_while(|group| **group == 0).count();
    let (start, zeros) =
        (0..8).rev().map(|start| (start, zeros_from(start))).max_by_key(|run| run.1).unwrap_or_default();
    let text = |groups: &[u16]| groups.iter().map(|group| format!("{group:x}")).collect::<Vec<_>>().join(":");
    match (start, zeros, address.to_ipv4()) {
        (0, 6, Some(short)) => format!("::{short}"),
        (0, 5, Some(short)) => format!("::ffff:{short}"),
        (_, 0, _) => text(&groups),
        _ => format!("{}::{}", text(&groups[..start]), text(&groups[start + zeros..])),
    }
}
