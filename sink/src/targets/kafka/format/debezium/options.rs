//! The options that Debezium and Connect's converter have for how values are written, under their own names.

use std::fmt;
use strait_runtime::{Code, Error, Login, Result};

const SCHEMAS: &str = "schemas.enable";
const DECIMALS: &str = "decimal.handling.mode";
const TIMES: &str = "time.precision.mode";
const BINARY: &str = "binary.handling.mode";
const UNSIGNED: &str = "bigint.unsigned.handling.mode";
pub const OPTIONS: &[&str] = &[SCHEMAS, DECIMALS, TIMES, BINARY, UNSIGNED];
pub const REGISTRY: &str = "schema.registry.url";
pub const AVRO_OPTIONS: &[&str] = &[REGISTRY, DECIMALS, TIMES, BINARY, UNSIGNED];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Decimals {
    Precise,
    Double,
    Text,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Times {
    Adaptive,
    /// As adaptive, but a time of day is always in microseconds.
    AdaptiveMicros,
    /// Connect's own types, which end at milliseconds.
    Connect,
    Iso,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Binary {
    Bytes,
    Base64,
    Base64Url,
    Hex,
}

/// In each, the first is the default.
const FLAGS: [(&str, bool); 2] = [("true", true), ("false", false)];
const DECIMAL_MODES: [(&str, Decimals); 3] =
    [("precise", Decimals::Precise), ("double", Decimals::Double), ("string", Decimals::Text)];
const TIME_MODES: [(&str, Times); 4] = [
    ("adaptive", Times::Adaptive),
    ("adaptive_time_microseconds", Times::AdaptiveMicros),
    ("connect", Times::Connect),
    ("isostring", Times::Iso),
];
const BINARY_MODES: [(&str, Binary); 4] = [
    ("bytes", Binary::Bytes),
    ("base64", Binary::Base64),
    ("base64-url-safe", Binary::Base64Url),
    ("hex", Binary::Hex),
];
const UNSIGNED_MODES: [(&str, bool); 2] = [("long", false), ("precise", true)];

#[derive(Clone, Copy)]
pub struct Options {
    pub has_schemas: bool,
    pub decimals: Decimals,
    pub times: Times,
    pub binary: Binary,
    /// Whether `BIGINT UNSIGNED` is a decimal, and not a long.
    pub is_unsigned_precise: bool,
}

fn choose<T: Copy>(login: &Login, name: &str, modes: &[(&str, T)]) -> Result<T> {
    let word = login.option(&[name]).unwrap_or(modes[0].0);
    modes.iter().find(|(known, _)| known.eq_ignore_ascii_case(word)).map(|(_, mode)| *mode).ok_or_else(|| {
        let words: Vec<_> = modes.iter().map(|(word, _)| *word).collect();
        Error::new(Code::Parameters, format!("{login} has {name}={word:.40}"))
            .remedy(format!("write one of {}", words.join(", ")))
    })
}

fn write_unless_default<T: PartialEq>(
    f: &mut fmt::Formatter<'_>,
    name: &str,
    modes: &[(&str, T)],
    chosen: &T,
) -> fmt::Result {
    modes[1..].iter().filter(|(_, mode)| mode == chosen).try_for_each(|(word, _)| write!(f, "&{name}={word}"))
}

impl Options {
    pub fn new(login: &Login) -> Result<Self> {
        Ok(Self {
            has_schemas: choose(login, SCHEMAS, &FLAGS)?,
            decimals: choose(login, DECIMALS, &DECIMAL_MODES)?,
            times: choose(login, TIMES, &TIME_MODES)?,
            binary: choose(login, BINARY, &BINARY_MODES)?,
            is_unsigned_precise: choose(login, UNSIGNED, &UNSIGNED_MODES)?,
        })
    }
}

/// Those that are not at their defaults, as a URL has them.
impl fmt::Display for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_unless_default(f, SCHEMAS, &FLAGS, &self.has_schemas)?;
        write_unless_default(f, DECIMALS, &DECIMAL_MODES, &self.decimals)?;
        write_unless_default(f, TIMES, &TIME_MODES, &self.times)?;
        write_unless_default(f, BINARY, &BINARY_MODES, &self.binary)?;
        write_unless_default(f, UNSIGNED, &UNSIGNED_MODES, &self.is_unsigned_precise)
    }
}
