//! SQL databases as targets. What the engines share is written once, against a [`dialect::Dialect`], and never asks which
//! engine it has. Each engine is a folder that implements that.

mod bookkeeping;
mod cascade;
mod checkpoints;
mod conflicts;
mod connection;
mod dialect;
mod explain;
mod files;
pub mod mysql;
pub mod oracle;
pub mod postgres;
mod schema;

pub use connection::SqlConnector;

use strait_runtime::{Code, Error};

/// Only a target's database may be one that is yet to be made.
fn or_create(error: Error, database: &str) -> Error {
    match error.code {
        Code::NoSuchDatabase => {
            error.remedy(format!("correct the name in the URL, or run: CREATE DATABASE {database};"))
        }
        _ => error,
    }
}
