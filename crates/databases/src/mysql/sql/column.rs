//! A column's definition.

use super::keys::{Key, KeyKind, Reference};
use super::tokens::{Cursor, Dialect, Token};
use super::{DataType, Session};
use strait_schemas::{Column, ColumnDefault, Kind, Value};

/// A character set and a collation, as far as they are named.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Encoding {
    charset: Option<String>,
    collation: Option<String>,
    is_binary: bool,
}

fn canonical(name: &str) -> String {
    let name = name.to_lowercase();
    match name.strip_prefix("utf8") {
        Some(rest) if rest.is_empty() || rest.starts_with('_') => format!("utf8mb3{rest}"),
        _ => name,
    }
}

pub fn charset_of(collation: &str) -> &str {
    collation.split('_').next().unwrap_or_default()
}

impl Encoding {
    /// Whether a CHARACTER SET or a COLLATE came next.
    pub(super) fn read(&mut self, cursor: &mut Cursor<'_>) -> Option<bool> {
        let slot = if cursor.eat_any(&["CHARACTER SET", "CHAR SET", "CHARSET"]) {
            &mut self.charset
        } else if cursor.eat("COLLATE") {
            &mut self.collation
        } else {
            return Some(false);
        };
        cursor.symbol('=');
        *slot = Some(canonical(&cursor.name()?));
        Some(true)
    }

    /// The collation that it comes to, where `inherited` is the table's or the database's.
    pub(super) fn resolve(&self, inherited: &str, session: &Session<'_>) -> Option<String> {
        let charset = self.charset.as_deref().unwrap_or(charset_of(inherited));
        let collation = match (&self.collation, &self.charset) {
            // MariaDB's newer collations serve several character sets.
            (Some(name), _) if name.starts_with("uca") => format!("{charset}_{name}"),
            (Some(name), _) => name.clone(),
            _ if self.is_binary && charset != "binary" => format!("{charset}_bin"),
            (None, Some(_)) => session.collations.default_of(charset)?.into(),
            (None, None) => inherited.into(),
        };
        session.collations.has(&collation).then_some(collation)
    }
}

#[derive(Clone, Debug)]
pub struct Definition {
    pub name: String,
    ty: DataType,
    encoding: Encoding,
    nullable: Option<bool>,
    default: Option<Vec<Token>>,
    identity: bool,
    is_generated: bool,
    pub key: Option<Key>,
    pub reference: Option<Reference>,
    /// Some(None) is FIRST.
    pub after: Option<Option<String>>,
}

/// A default's tokens: a literal, a call or a parenthesis.
pub(super) fn read_default(cursor: &mut Cursor<'_>) -> Option<Vec<Token>> {
    let start = cursor.0;
    if cursor.group().is_none() {
        let _ = cursor.symbol('-') || cursor.symbol('+');
        let word = cursor.peek();
        let is_prefix = word.starts_with('_') || ["N", "DATE", "TIME", "TIMESTAMP"].contains(&&*word);
        cursor.take()?;
        if is_prefix && matches!(cursor.0.first(), Some(Token::Text(_) | Token::Bytes(_) | Token::Undecodable)) {
            cursor.take();
        }
        cursor.group();
    }
    Some(start[..start.len() - cursor.0.len()].to_vec())
}

/// The value that the server stores for a literal, where there is no doubt of it.
fn constant(tokens: &[Token], ty: &DataType, session: &Session<'_>) -> Option<String> {
    let (text, is_text) = match tokens {
        [Token::Text(text)] => (text.clone(), true),
        [Token::Word(charset), Token::Text(text)] if charset == "_utf8mb4" => (text.clone(), true),
        [Token::Number(number)] | [Token::Symbol('+'), Token::Number(number)] => (number.clone(), false),
        [Token::Symbol('-'), Token::Number(number)] => (format!("-{number}"), false),
        [Token::Word(word)] if word.eq_ignore_ascii_case("true") => ("1".into(), false),
        [Token::Word(word)] if word.eq_ignore_ascii_case("false") => ("0".into(), false),
        [Token::Bytes(bytes)] if ty.name == "bit" && bytes.len() <= 8 => {
            (bytes.iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte)).to_string(), false)
        }
        [Token::Bytes(bytes)] if ty.name == "varbinary" => return Some(format!("\\x{}", hex::encode(bytes))),
        [Token::Symbol('('), inner @ .., Token::Symbol(')')] if inner.len() < 3 => return constant(inner, ty, session),
        _ => return None,
    };
    // The catalog prints a ? for what its own character set lacks.
    if text.contains('\u{fffd}') || (session.is_catalog && text.contains('?')) {
        return None;
    }
    if text.is_empty() && session.dialect.is_mariadb && session.dialect.has(Dialect::EMPTY_STRING_IS_NULL) {
        return None;
    }
    let is_integer = text.parse::<i128>().is_ok_and(|number| number.to_string() == text);
    let places = text.split_once('.').map_or(0, |(_, fraction)| fraction.len() as u32);
    let parsed = |text: String| match Value::parse(ty.kind(), text.clone().into())? {
        Value::Special(_) if !text.starts_with("0000-00-00") => None,
        _ => Some(text),
    };
    match ty.kind() {
        _ if ty.name == "bit" && is_text => None,
        _ if ty.name == "year" => (is_integer && text.len() == 4).then_some(text),
        Kind::Int { .. } => is_integer.then_some(text),
        Kind::Decimal { scale, .. } if places <= scale && Value::is_decimal(text.as_bytes()) => {
            let point = if places == 0 && scale > 0 { "." } else { "" };
            Some(format!("{text}{point}{}", "0".repeat((scale - places) as usize)))
        }
        // The catalog prints six digits of a FLOAT.
        Kind::Float32 if session.is_catalog && text.bytes().filter(u8::is_ascii_digit).count() > 5 => None,
        Kind::Float32 | Kind::Float64 if ty.sizes.is_empty() => parsed(text),
        Kind::Char { .. } if is_text || is_integer => Some(text.trim_end_matches(' ').into()),
        Kind::Text { .. } if is_text || is_integer => Some(text),
        Kind::Enum | Kind::Other if is_text && (ty.labels.contains(&text) || text.is_empty()) => Some(text),
        // The server would sort the members as their labels stand.
        Kind::Other if is_text && ty.name == "set" => {
            let mut labels = ty.labels.iter();
            text.split(',').all(|member| labels.any(|label| label == member)).then_some(text)
        }
        Kind::Bytes if is_text && ty.name != "binary" && text.is_ascii() => Some(format!("\\x{}", hex::encode(text))),
        Kind::Date if is_text => parsed(text),
        Kind::Time { digits } | Kind::Timestamp { digits } if is_text && places <= digits.into() => parsed(text),
        Kind::Instant { .. } if is_text && text.starts_with("0000-00-00") => Some(text),
        // Any other session has a time zone of its own.
        Kind::Instant { .. } if is_text && session.is_catalog => parsed(text + "+00"),
        _ => None,
    }
}

pub(super) fn default_of(tokens: &[Token], ty: &DataType, session: &Session<'_>) -> Option<ColumnDefault> {
    match Cursor(tokens).peek().as_str() {
        "NULL" => None,
        "CURRENT_TIMESTAMP" | "NOW" | "LOCALTIME" | "LOCALTIMESTAMP" => Some(ColumnDefault::Now),
        // No target runs a MySQL expression, so its text is not kept.
        _ => Some(constant(tokens, ty, session).map_or(ColumnDefault::Expression("?".into()), ColumnDefault::Constant)),
    }
}

impl Definition {
    pub(super) fn read(cursor: &mut Cursor<'_>, session: &Session<'_>) -> Option<Self> {
        let name = cursor.name()?;
        let is_serial = cursor.eat("SERIAL");
        let mut ty =
            if is_serial { DataType::parse("bigint unsigned")? } else { DataType::read(cursor, session.dialect)? };
        let mut encoding = Encoding::default();
        if ty.name == "json" && session.dialect.is_mariadb {
            ty.name = "longtext";
            encoding.collation = Some("utf8mb4_bin".into());
        }
        let key = |kind| Some(Key::on(kind, &name));
        let mut column = Self {
            name: name.clone(),
            ty,
            encoding,
            nullable: is_serial.then_some(false),
            default: None,
            identity: is_serial,
            is_generated: false,
            key: key(KeyKind::Unique).filter(|_| is_serial),
            reference: None,
            after: None,
        };
        while !cursor.is_done() {
            if column.encoding.read(cursor)? {
            } else if cursor.eat("NOT NULL") {
                column.nullable = Some(false);
            } else if cursor.eat("NULL") {
                column.nullable = Some(true);
            } else if cursor.eat("DEFAULT") {
                column.default = Some(read_default(cursor)?);
            } else if cursor.eat("ON UPDATE") {
                read_default(cursor)?;
            } else if cursor.eat("AUTO_INCREMENT") {
                column.identity = true;
                column.nullable = Some(false);
            } else if cursor.eat_any(&["PRIMARY KEY", "KEY"]) {
                column.key = key(KeyKind::Primary);
            } else if cursor.eat_any(&["UNIQUE KEY", "UNIQUE"]) {
                column.key = column.key.or(key(KeyKind::Unique));
            } else if cursor.eat("BINARY") {
                column.encoding.is_binary = true;
            } else if cursor.eat_any(&["GENERATED ALWAYS AS", "AS"]) {
                column.is_generated = cursor.group().map(|_| true)?;
            } else if cursor.eat("CHECK") {
                cursor.group()?;
            } else if cursor.eat("REFERENCES") {
                // MySQL before 9 reads this, and makes no key of it.
                let reference = Reference::read(cursor, None, vec![name.clone()], session)?;
                column.reference = Some(reference).filter(|_| session.keeps_inline_references);
            } else if cursor.eat("FIRST") {
                column.after = Some(None);
            } else if cursor.eat("AFTER") {
                column.after = Some(Some(cursor.name()?));
            } else if cursor.eat_any(&["COMMENT", "COLUMN_FORMAT", "STORAGE", "SRID", "REF_SYSTEM_ID"]) {
                cursor.symbol('=');
                cursor.take()?;
            } else if cursor.eat("WITHOUT SYSTEM VERSIONING") {
            } else if cursor.eat("COMPRESSED") {
                cursor.symbol('=').then(|| cursor.take());
            } else if !cursor.eat_any(&["VIRTUAL", "STORED", "PERSISTENT", "VISIBLE", "INVISIBLE", "NOT ENFORCED"]) {
                return None;
            }
        }
        let is_explicit = column.nullable == Some(true) || (column.nullable.is_some() && column.default.is_some());
        let is_plain = column.ty.name != "timestamp" || is_explicit || session.has_explicit_timestamps;
        (is_plain && !session.dialect.has(Dialect::ORACLE)).then_some(column)
    }

    /// `collation` is the table's.
    pub(super) fn column(&self, id: u32, collation: &str, session: &Session<'_>) -> Option<Column> {
        let mut ty = self.ty.clone();
        let mut collation = if ty.has_charset() { Some(self.encoding.resolve(collation, session)?) } else { None };
        if collation.take_if(|collation| collation == "binary").is_some() {
            ty = ty.as_binary()?;
        }
        Some(Column {
            id,
            name: self.name.clone(),
            ty: ty.column_type(),
            nullable: self.nullable.unwrap_or(true),
            collation,
            generated: self.is_generated.then(|| "?".into()),
            identity: self.identity,
            default: self.default.as_ref().and_then(|tokens| default_of(tokens, &ty, session)),
        })
    }
}

/// What a row has in a column that it was given no value for: Some(None) is NULL, and None is not known.
pub fn implicit_value(column: &Column) -> Option<Option<String>> {
    let text = match (&column.default, column.ty.kind) {
        _ if column.identity || column.generated.is_some() => return None,
        (Some(ColumnDefault::Constant(text)), _) => text.clone(),
        (Some(_), _) => return None,
        (None, _) if column.nullable => return Some(None),
        (None, Kind::Int { .. } | Kind::Float32 | Kind::Float64 | Kind::Decimal { scale: 0, .. }) => "0".into(),
        (None, Kind::Decimal { scale, .. }) => format!("0.{}", "0".repeat(scale as usize)),
        (None, Kind::Char { .. } | Kind::Text { .. }) => String::new(),
        (None, Kind::Enum) => column.ty.enumeration.as_ref()?.labels.first()?.clone(),
        _ => return None,
    };
    Some(Some(text))
}
