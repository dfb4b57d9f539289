//! The records that are JSON.

use serde::Serialize;
use serde::de::DeserializeOwned;
use strait_runtime::{Error, Result};
use strait_schemas::FORMAT;
use strait_schemas::codec::CodecError;

/// A record as JSON, with the format that it is in.
pub fn to_json(record: &impl Serialize) -> Result<Vec<u8>> {
    #[derive(Serialize)]
    struct Versioned<T> {
        format: i32,
        #[serde(flatten)]
        record: T,
    }
    serde_json::to_vec(&Versioned { format: FORMAT, record }).map_err(Error::internal)
}

pub fn from_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, CodecError> {
    let malformed = |error: serde_json::Error| CodecError::Malformed(error.to_string());
    let json: serde_json::Value = serde_json::from_slice(bytes).map_err(malformed)?;
    match json["format"].as_i64() {
        Some(found) if found > i64::from(FORMAT) => Err(CodecError::NewerFormat { found }),
        _ => serde_json::from_value(json).map_err(malformed),
    }
}
