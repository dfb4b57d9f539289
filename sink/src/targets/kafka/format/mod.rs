//! What a change is as records. No I/O.
//!
//! Every format writes a row as a JSON object, which is its image. A [`Format`] says how each value is written, and what
//! goes round the images. The [`Encoder`] does the rest, which is the same for all.

mod debezium;
mod encoder;
mod golden_gate;
mod plain;
mod style;

pub use encoder::Encoder;
pub use style::{Format, Origin};

use std::sync::Arc;
use strait_runtime::{Code, Error, Login, Result};

/// The format that a URL names, and the names of that format's own options.
pub fn named_by(login: &Login) -> Result<(Arc<dyn Format>, &'static [&'static str])> {
    Ok(match login.option(&["format"]).unwrap_or("json") {
        "json" => (Arc::new(plain::Plain), &[]),
        "debezium-json" => (Arc::new(debezium::Debezium::new(login)?), debezium::OPTIONS),
        "ogg-json" => (Arc::new(golden_gate::GoldenGate), &[]),
        other => {
            let error = Error::new(Code::Parameters, format!("{login} has the unknown format {other:.40}"));
            return Err(error.remedy("write format=json, debezium-json or ogg-json"));
        }
    })
}

#[cfg(test)]
mod tests;
