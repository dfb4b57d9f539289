//! Text from any of a server's character sets as UTF-8, just as that server would convert it.

use super::sql::Collations;
use super::{MySql, VARIANT_CODES};
use crate::Database;
use bytes::Bytes;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use strait_runtime::{Code, Error, Result};

#[derive(Clone, Debug)]
pub enum Charset {
    Utf8,
    Utf16 { is_little_endian: bool },
    Utf32,
    Gb18030,
    Table(Arc<Conversions>),
}

/// The server's own conversion of each sequence of one to three bytes.
#[derive(Debug)]
pub struct Conversions {
    letters: HashMap<Vec<u8>, char>,
    /// The sequences whose character the server converts back to another sequence. A MySQL target would get that one,
    /// and two keys could become one.
    variants: HashSet<Vec<u8>>,
    /// Whether each ASCII byte is that character, and no variant.
    extends_ascii: bool,
}

impl Charset {
    /// A column's value. None if the bytes have no meaning in Unicode, or could not be had back from it.
    pub fn decode(&self, bytes: Bytes) -> Option<Bytes> {
        self.decode_as(bytes, true)
    }

    /// A statement's text, of which only the meaning counts.
    pub fn decode_statement(&self, bytes: Bytes) -> Option<Bytes> {
        self.decode_as(bytes, false)
    }

    fn decode_as(&self, bytes: Bytes, is_value: bool) -> Option<Bytes> {
        let text: String = match self {
            Self::Utf8 => return str::from_utf8(&bytes).is_ok().then_some(bytes),
            Self::Utf16 { is_little_endian } => {
                let unit = if *is_little_endian { u16::from_le_bytes } else { u16::from_be_bytes };
                char::decode_utf16(bytes.as_chunks().0.iter().copied().map(unit)).collect::<Result<_, _>>().ok()?
            }
            Self::Utf32 => bytes
                .as_chunks()
                .0
                .iter()
                .map(|unit| char::from_u32(u32::from_be_bytes(*unit)))
                .collect::<Option<_>>()?,
            Self::Gb18030 => encoding_rs::GB18030.decode_without_bom_handling_and_without_replacement(&bytes)?.into(),
            Self::Table(table) if table.extends_ascii && bytes.is_ascii() => return Some(bytes),
            Self::Table(table) => {
                let mut text = String::with_capacity(bytes.len() * 2);
                let mut rest = &bytes[..];
                while !rest.is_empty() {
                    let (length, letter) =
                        (1..=3).find_map(|length| Some((length, table.letters.get(rest.get(..length)?)?)))?;
                    if is_value && table.variants.contains(&rest[..length]) {
                        return None;
                    }
                    text.push(*letter);
                    rest = &rest[length..];
                }
                text
            }
        };
        Some(text.into())
    }
}

impl MySql {
    pub async fn collations(&mut self) -> Result<Arc<Collations>> {
        if let Some(known) = &self.collations {
            return Ok(known.clone());
        }
        // From MariaDB 10.10, the plain list lacks the collations that serve several character sets.
        let full = "SELECT id, full_collation_name, is_default
            FROM information_schema.collation_character_set_applicability";
        let rows = match self.query(full.into()).await {
            Err(error) if error.code == Code::Database => {
                self.query("SELECT id, collation_name, is_default FROM information_schema.collations".into()).await?
            }
            rows => rows?,
        };
        let name = |name: &str| name.strip_prefix("utf8_").map_or(name.into(), |rest| format!("utf8mb3_{rest}"));
        let known = rows.iter().filter_map(|row| Some((row.parse(0).ok()?, (name(row.text(1)), row.text(2) == "Yes"))));
        Ok(self.collations.insert(Arc::new(Collations(known.collect()))).clone())
    }

    pub async fn charset(&mut self, name: &str) -> Result<Charset> {
        Ok(match name {
            "utf8" | "utf8mb3" | "utf8mb4" | "binary" => Charset::Utf8,
            "ucs2" | "utf16" | "utf16le" => Charset::Utf16 { is_little_endian: name == "utf16le" },
            "utf32" => Charset::Utf32,
            "gb18030" => Charset::Gb18030,
            _ if self.charsets.contains_key(name) => self.charsets[name].clone(),
            _ => {
                let table = Charset::Table(self.conversions(name).await?.into());
                self.charsets.entry(name.into()).or_insert(table).clone()
            }
        })
    }

    /// Libraries differ from the server in a few characters of most of these sets, so the server is asked.
    async fn conversions(&mut self, charset: &str) -> Result<Conversions> {
        let merges = match self.login.option(&[VARIANT_CODES]) {
            None => false,
            Some("merge") => true,
            Some(_) => return Err(Error::new(Code::Parameters, format!("{VARIANT_CODES} can only be merge"))),
        };
        let sql = "SELECT maxlen FROM information_schema.character_sets WHERE character_set_name = ";
        let unknown = || Error::new(Code::Unreadable, format!("the source has no character set {charset}"));
        let longest: u8 =
            self.query(format!("{sql}{}", self.quote_text(charset))).await?.pop().ok_or_else(unknown)?.parse(0)?;
        let bytes: Vec<_> = (0..=255).map(|byte| format!("SELECT X'{byte:02X}' b")).collect();
        let sequences = [
            "SELECT b s FROM one",
            "SELECT CONCAT(x.b, y.b) FROM one x, one y WHERE x.b > X'80' AND y.b > X'3F'",
            "SELECT CONCAT(X'8F', x.b, y.b) FROM one x, one y WHERE x.b > X'A0' AND y.b > X'A0'",
        ];
        let charset = super::quote_name(charset);
        let unicode = format!("CONVERT(CONVERT(s USING {charset}) USING utf32)");
        let sql = format!(
            "WITH one AS ({}) SELECT HEX(s), HEX({unicode}), HEX(CONVERT({unicode} USING {charset})) FROM ({}) every",
            bytes.join(" UNION ALL "),
            sequences[..usize::from(longest).clamp(1, 3)].join(" UNION ALL "),
        );
        let pair = |row: &crate::TextRow| {
            let letter = char::from_u32(u32::from_str_radix(row.optional(1).filter(|hex| hex.len() == 8)?, 16).ok()?)?;
            (letter != '?' || row.text(0) == "3F").then_some((hex::decode(row.text(0)).ok()?, letter))
        };
        let rows = self.query(sql).await?;
        let letters: HashMap<_, _> = rows.iter().filter_map(pair).collect();
        let varying = rows.iter().filter(|row| !merges && row.text(0) != row.text(2));
        let variants: HashSet<_> = varying.filter_map(pair).map(|(bytes, _)| bytes).collect();
        let is_itself = |byte: u8| letters.get(&[byte][..]) == Some(&byte.into()) && !variants.contains(&[byte][..]);
        Ok(Conversions { extends_ascii: (0..=0x7f).all(is_itself), letters, variants })
    }
}
