//! From a capture's input to its reader. No other module names them all.

use crate::mysql::MySqlSource;
use crate::oracle;
use crate::postgres::PostgresSource;
use crate::pump::Pump;
use crate::source::{Alteration, Inspection, Source};
use strait_bus::{State, Stream};
use strait_params::{CaptureConfig, Input};
use strait_runtime::{Login, Result};
use strait_schemas::Engine;

pub async fn connect(config: &CaptureConfig, stream: &Stream) -> Result<Box<dyn Source>> {
    connect_as(config, &stream.full_name()).await
}

/// `stream` is its name with its namespace.
pub async fn connect_as(config: &CaptureConfig, stream: &str) -> Result<Box<dyn Source>> {
    match &config.input {
        Input::Stream(input) => Ok(Box::new(Pump::new(config, input)?)),
        Input::Database(login) if login.engine() == Some(Engine::Postgres) => {
            Ok(Box::new(PostgresSource::connect(config, login, stream).await?))
        }
        Input::Database(login) if login.engine() == Some(Engine::MySql) => {
            Ok(Box::new(MySqlSource::connect(config, login).await?))
        }
        Input::Database(login) if login.engine() == Some(Engine::Oracle) => oracle::connect(config, login).await,
        Input::Database(login) => Err(strait_databases::unsupported(login, "source")),
    }
}

/// Makes the alterations, and then looks at the source as a new capture would. It needs no stream.
pub async fn prepare_source(config: &CaptureConfig, alterations: &[Alteration]) -> Result<Inspection> {
    let mut source = connect_as(config, &config.stream).await?;
    for alteration in alterations {
        source.alter(alteration).await?;
    }
    source.inspect(&State::default()).await
}

/// Whether capture may learn of a new table only by reading the catalog, which it does at each mark in the log. What it
/// finds at one mark, it publishes before the next.
pub fn finds_tables_at_marks(source: &Login) -> bool {
    source.engine() == Some(Engine::Postgres)
}

/// Whether a stream from this source can go on after its log is lost.
pub fn can_recover(source: &Login) -> bool {
    matches!(source.engine(), Some(Engine::Postgres | Engine::MySql))
}
