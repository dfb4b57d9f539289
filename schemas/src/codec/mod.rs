//! Avro in Confluent's wire format: a zero byte, a big-endian schema id, then the datum.
//!
//! Row changes have a column-driven codec, because building a generic Avro value for each row costs some forty times
//! as much. The tests hold it against `apache-avro`.

pub mod binary;
mod commit;
mod decimal;
mod row;
mod schema;
#[cfg(test)]
mod tests;

pub use commit::{COMMIT_SCHEMA, CommitDecoder, check_format, encode_commit};
pub use row::RowCodec;
pub use schema::{avro_name, value_schema};

use crate::Position;

/// The key of every row change and commit record.
pub const KEY_SCHEMA: &str = include_str!("../../avro/position.avsc");

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum CodecError {
    #[error("it is in stream format {found}, and this release reads formats up to {}", crate::FORMAT)]
    NewerFormat { found: i64 },
    #[error("{0}")]
    Malformed(String),
}

pub(crate) fn malformed(what: impl ToString) -> CodecError {
    CodecError::Malformed(what.to_string())
}

pub const HEADER_LEN: usize = 5;

pub fn write_header(out: &mut Vec<u8>, schema_id: u32) {
    out.push(0);
    out.extend_from_slice(&schema_id.to_be_bytes());
}

/// The registry id of the schema that a key or value was written with.
pub fn schema_id(message: &[u8]) -> Result<u32, CodecError> {
    match message {
        [0, a, b, c, d, ..] => Ok(u32::from_be_bytes([*a, *b, *c, *d])),
        _ => Err(malformed("it is not Avro in Confluent's wire format")),
    }
}

/// A key or a value, for a registry that gives its schema another id.
pub fn with_schema_id(message: &[u8], schema_id: u32) -> Vec<u8> {
    let mut out = Vec::with_capacity(message.len());
    write_header(&mut out, schema_id);
    out.extend_from_slice(message.get(out.len()..).unwrap_or_default());
    out
}

pub fn encode_key(out: &mut Vec<u8>, schema_id: u32, position: Position) {
    write_header(out, schema_id);
    binary::write_position(out, position);
}

pub fn decode_key(message: &[u8]) -> Result<Position, CodecError> {
    binary::Reader::after_header(message)?.position()
}
