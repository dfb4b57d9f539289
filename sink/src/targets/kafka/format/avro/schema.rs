//! An Avro schema, which turns the JSON that a format writes into Avro's binary encoding, and back into the same JSON.

use crate::targets::kafka::format::plain;
use crate::targets::kafka::format::style::{write_base64, write_json};
use base64::Engine as _;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value as Json, json};
use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use strait_runtime::{Code, Error, Result};
use strait_schemas::Value;
use strait_schemas::codec::binary::{Reader, write_bytes, write_long};

/// The property of a field that has its name in JSON, where Avro allows no such name.
const OWN_NAME: &str = "strait.name";
/// In GoldenGate's record of this name, each column is followed by a flag which says that the log lacks it.
pub const FLAGGED_RECORD: &str = "columns";

#[derive(Clone)]
enum Type {
    Boolean,
    /// Also an `int`, which is encoded alike.
    Long,
    Float,
    Double,
    Bytes,
    String,
    Array(Box<Type>),
    Map(Box<Type>),
    /// With the branch that is null.
    Optional(Box<Type>, i64),
    Record {
        fields: Arc<[(String, Type)]>,
        is_flagged: bool,
    },
}

/// What Avro makes of a name: each character that it forbids is `_`.
pub fn legal_name(name: &str) -> String {
    let legal = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    if legal.starts_with(|c: char| !c.is_ascii_digit()) { legal } else { format!("_{legal}") }
}

/// A record's field. One that may be null has that as its default.
pub fn field(name: &str, ty: Json) -> Json {
    let mut field = Map::from_iter([("name".into(), json!(legal_name(name)))]);
    let default = (ty[0] == "null").then_some(Json::Null);
    field.insert("type".into(), ty);
    field.extend(default.map(|default| ("default".into(), default)));
    field.extend((legal_name(name) != name).then(|| (OWN_NAME.into(), json!(name))));
    field.into()
}

fn unquoted(text: &str) -> &str {
    text.trim_matches('"')
}

/// A member's name, borrowed unless it has an escape.
#[derive(Deserialize, PartialEq, Eq, Hash)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

impl Type {
    /// `records` are those that have been defined, by their names.
    fn parse(json: &Json, records: &mut HashMap<String, Self>) -> Option<Self> {
        if let Some([first, second]) = json.as_array().map(Vec::as_slice) {
            let (ty, null) = if first == "null" { (second, 0) } else { (first, 1) };
            return Some(Self::Optional(Self::parse(ty, records)?.into(), null));
        }
        Some(match json.as_str().or(json["type"].as_str())? {
            "boolean" => Self::Boolean,
            "int" | "long" => Self::Long,
            "float" => Self::Float,
            "double" => Self::Double,
            "bytes" => Self::Bytes,
            "string" => Self::String,
            "array" => Self::Array(Self::parse(&json["items"], records)?.into()),
            "map" => Self::Map(Self::parse(&json["values"], records)?.into()),
            "record" => {
                let field = |field: &Json| {
                    let name = field[OWN_NAME].as_str().or(field["name"].as_str())?;
                    Some((name.to_owned(), Self::parse(&field["type"], records)?))
                };
                let fields: Vec<_> = json["fields"].as_array()?.iter().map(field).collect::<Option<_>>()?;
                let name = json["name"].as_str()?.rsplit('.').next()?;
                let is_flagged = name == FLAGGED_RECORD && json["namespace"].is_null();
                let fields = fields.into_iter().step_by(1 + usize::from(is_flagged)).collect::<Arc<[_]>>();
                // Each record then takes a byte at least, so that a damaged count cannot keep a reader busy.
                fields.first()?;
                records.entry(name.into()).insert_entry(Self::Record { fields, is_flagged }).get().clone()
            }
            name => records.get(name.rsplit('.').next()?)?.clone(),
        })
    }

    fn encode(&self, json: &str, out: &mut Vec<u8>) -> Option<()> {
        match self {
            Self::Optional(_, null) if json == "null" => write_long(out, *null),
            Self::Optional(ty, null) => {
                write_long(out, 1 - null);
                ty.encode(json, out)?;
            }
            Self::Boolean => out.push(json.parse::<bool>().ok()?.into()),
            Self::Long => write_long(out, json.parse().ok()?),
            Self::Float => out.extend(unquoted(json).parse::<f32>().ok()?.to_le_bytes()),
            Self::Double => out.extend(unquoted(json).parse::<f64>().ok()?.to_le_bytes()),
            Self::Bytes => write_bytes(out, &base64::prelude::BASE64_STANDARD.decode(unquoted(json)).ok()?),
            Self::String => write_bytes(out, serde_json::from_str::<Name<'_>>(json).ok()?.0.as_bytes()),
            Self::Array(ty) => {
                let items: Vec<&RawValue> = serde_json::from_str(json).ok()?;
                write_block(out, items, |item, out| ty.encode(item.get(), out))?;
            }
            Self::Map(ty) => {
                let entries: BTreeMap<String, &RawValue> = serde_json::from_str(json).ok()?;
                write_block(out, Vec::from_iter(entries), |(key, value), out| {
                    write_bytes(out, key.as_bytes());
                    ty.encode(value.get(), out)
                })?;
            }
            Self::Record { fields, is_flagged } => {
                let members: foldhash::HashMap<Name<'_>, &RawValue> = serde_json::from_str(json).ok()?;
                for (name, ty) in fields.iter() {
                    let member = members.get(&Name(name.into()));
                    ty.encode(member.map_or("null", |member| member.get()), out)?;
                    out.extend(is_flagged.then_some(u8::from(member.is_none())));
                }
            }
        }
        Some(())
    }

    fn decode(&self, reader: &mut Reader<'_>, out: &mut Vec<u8>) -> Option<()> {
        match self {
            Self::Optional(ty, null) if reader.long().ok()? != *null => ty.decode(reader, out)?,
            Self::Optional(..) => out.extend_from_slice(b"null"),
            Self::Boolean => write_json(out, &(reader.fixed().ok()? != [0])),
            Self::Long => write_json(out, &reader.long().ok()?),
            Self::Float => plain::write_value(&Value::Float32(f32::from_le_bytes(reader.fixed().ok()?)), out),
            Self::Double => plain::write_value(&Value::Float64(f64::from_le_bytes(reader.fixed().ok()?)), out),
            Self::Bytes => write_base64(out, reader.bytes().ok()?),
            Self::String => write_json(out, reader.string().ok()?),
            Self::Array(ty) | Self::Map(ty) => {
                let is_map = matches!(self, Self::Map(_));
                out.push(if is_map { b'{' } else { b'[' });
                while let count @ 1.. = reader.long().ok()? {
                    for _ in 0..count {
                        if is_map {
                            write_json(out, reader.string().ok()?);
                            out.push(b':');
                        }
                        ty.decode(reader, out)?;
                        out.push(b',');
                    }
                }
                out.pop_if(|last| *last == b',');
                out.push(if is_map { b'}' } else { b']' });
            }
            Self::Record { fields, is_flagged } => {
                out.push(b'{');
                for (name, ty) in fields.iter() {
                    let start = out.len();
                    write_json(out, name);
                    out.push(b':');
                    ty.decode(reader, out)?;
                    out.push(b',');
                    if *is_flagged && reader.fixed().ok()? != [0] {
                        out.truncate(start);
                    }
                }
                out.pop_if(|last| *last == b',');
                out.push(b'}');
            }
        }
        Some(())
    }
}

fn write_block<T>(out: &mut Vec<u8>, items: Vec<T>, write: impl Fn(T, &mut Vec<u8>) -> Option<()>) -> Option<()> {
    if !items.is_empty() {
        write_long(out, items.len() as i64);
    }
    items.into_iter().try_for_each(|item| write(item, out))?;
    out.push(0);
    Some(())
}

pub struct Schema {
    pub text: String,
    /// Avro's own, of its canonical form.
    pub fingerprint: i64,
    root: Type,
}

impl Schema {
    /// It fails on one that is invalid, as where two columns' names become the same, and on one that no format writes.
    pub fn new(text: String) -> Result<Self> {
        let unfit = |why: String| Error::new(Code::TargetSetup, format!("there is no Avro schema for it: {why}"));
        let parsed = apache_avro::Schema::parse_str(&text).map_err(|error| unfit(error.to_string()))?;
        let bytes = parsed.fingerprint::<apache_avro::rabin::Rabin>().bytes;
        let fingerprint = i64::from_le_bytes(bytes.try_into().unwrap_or_default());
        let root = text.parse().ok().and_then(|json| Type::parse(&json, &mut HashMap::new()));
        Ok(Self {
            root: root.ok_or_else(|| unfit("it has a type that Strait does not write".into()))?,
            text,
            fingerprint,
        })
    }

    pub fn encode(&self, json: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let encoded = str::from_utf8(json).ok().and_then(|json| self.root.encode(json, out));
        encoded.ok_or_else(|| Error::internal("a record does not go with its own Avro schema"))
    }

    /// Appends the JSON. None if these bytes were not written with this schema.
    pub fn decode(&self, bytes: &[u8], out: &mut Vec<u8>) -> Option<()> {
        let mut reader = Reader(bytes);
        self.root.decode(&mut reader, out).filter(|()| reader.0.is_empty())
    }
}
