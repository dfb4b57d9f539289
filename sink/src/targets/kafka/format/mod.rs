//! What a change is as records. No I/O.
//!
//! Every format writes a row as a JSON object, which is its image. A [`Format`] says how each value is written, and what
//! goes round the images. The [`Encoder`] does the rest, which is the same for all.

pub mod avro;
mod debezium;
mod encoder;
pub mod golden_gate;
mod plain;
mod style;

pub use debezium::REGISTRY;
pub use encoder::Encoder;
pub use style::{Format, Origin};

use avro::{Avro, Described, Schemas};
use debezium::Debezium;
use golden_gate::{GoldenGate, LARGE_NUMBERS};
use std::sync::Arc;
use strait_params::handler::{Formatter, Handler};
use strait_runtime::{Code, Error, Login, Result};

/// A format as it has been set up.
pub struct Choice {
    pub format: Arc<dyn Format>,
    /// The names of its own options in a URL.
    pub options: &'static [&'static str],
    /// If it is Avro.
    pub schemas: Option<Arc<Schemas>>,
}

impl Choice {
    fn json(format: impl Format + 'static, options: &'static [&'static str]) -> Self {
        Self { format: Arc::new(format), options, schemas: None }
    }

    fn avro(json: impl Described + 'static, options: &'static [&'static str]) -> Self {
        let schemas = Arc::<Schemas>::default();
        Self { format: Arc::new(Avro { json, schemas: schemas.clone() }), options, schemas: Some(schemas) }
    }

    pub fn of_handler(handler: &Arc<Handler>) -> Self {
        let format = GoldenGate::new(handler.formatter.clone(), Some(handler.clone()));
        if handler.formatter.avro.is_some() { Self::avro(format, &[]) } else { Self::json(format, &[]) }
    }

    pub fn of_url(login: &Login) -> Result<Self> {
        let invalid = |what: String, fix| Error::new(Code::Parameters, format!("{login} has {what}")).remedy(fix);
        Ok(match login.option(&["format"]).unwrap_or("json") {
            "json" => Self::json(plain::Plain, &[]),
            "debezium-json" => Self::json(Debezium::new(login, false)?, debezium::OPTIONS),
            "debezium-avro" => Self::avro(Debezium::new(login, true)?, debezium::AVRO_OPTIONS),
            "ogg-json" => Self::json(GoldenGate::new(Formatter::new(false), None), &[]),
            "ogg-avro" => {
                let flag = login.option(&[LARGE_NUMBERS]).map_or(Ok(false), str::parse);
                let flag =
                    flag.map_err(|_| invalid(format!("an unknown value of {LARGE_NUMBERS}"), "write true or false"))?;
                let formatter = Formatter { has_large_numbers_as_strings: flag, ..Formatter::new(true) };
                Self::avro(GoldenGate::new(formatter, None), &[LARGE_NUMBERS])
            }
            other => {
                let fix = "write format=json, debezium-json, debezium-avro, ogg-json or ogg-avro";
                return Err(invalid(format!("the unknown format {other:.40}"), fix));
            }
        })
    }
}

#[cfg(test)]
mod tests;
