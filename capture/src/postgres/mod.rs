//! PostgreSQL by logical replication, with the built-in `pgoutput` plugin.

mod continuity;
mod coverage;
mod decode;
mod definitions;
mod generated;
mod membership;
pub mod pgoutput;
mod prerequisites;
mod reader;
mod slot;
mod stream;
mod survey;
mod trigger;
mod types;

use crate::numbering::Numbering;
use crate::source::{Acknowledgements, Alteration, Inspection, Log, Provenance, Source};
use async_trait::async_trait;
use continuity::Proof;
use membership::Membership;
use std::time::Duration;
use strait_bus::State;
use strait_databases::Database;
use strait_databases::postgres::{CsnBase, Postgres, Replication};
use strait_params::CaptureConfig;
use strait_runtime::{Code, Error, Login, Result, Service};
use strait_schemas::{CommitRecord, stable_hash};

/// The name of the slot and of the publication. A slot's allows only lower case, digits and `_`.
fn object_name(exact: &str) -> String {
    let mut plain = exact.to_ascii_lowercase().replace(['.', '-'], "_");
    if plain != exact || plain.len() > 56 {
        plain.truncate(47);
        plain += &format!("_{:08x}", stable_hash(exact) >> 32);
    }
    format!("strait_{plain}")
}

pub struct PostgresSource {
    config: CaptureConfig,
    name: String,
    postgres: Postgres,
}

impl PostgresSource {
    pub async fn connect(config: &CaptureConfig, login: &Login, stream: &str) -> Result<Self> {
        Ok(Self {
            config: config.clone(),
            name: object_name(stream),
            postgres: Postgres::connect_to_source(login).await?,
        })
    }
}

#[async_trait]
impl Source for PostgresSource {
    async fn provenance(&mut self) -> Result<Option<Provenance>> {
        let login = self.postgres.login();
        let (identity, _) = Replication::connect(login).await?.identify().await?;
        Ok(Some(Provenance {
            identity,
            address: login.address(),
            slot: Some(self.name.clone()),
            input: None,
            begins_with_load: false,
        }))
    }

    async fn inspect(&mut self, state: &State) -> Result<Inspection> {
        prerequisites::inspect(&mut self.postgres, &self.config, &self.name, state).await
    }

    /// The ALTER needs the table to itself, and writers queue behind it while it waits, so it waits only briefly.
    async fn alter(&mut self, alteration: &Alteration) -> Result<()> {
        let mut attempts_left = 100;
        loop {
            match self.postgres.execute(format!("SET LOCAL lock_timeout = 100; {}", alteration.sql)).await {
                Err(error) if error.is_retryable() && attempts_left > 0 => attempts_left -= 1,
                Err(error) => {
                    let fix = format!("as its owner, when no long transaction uses it, run: {}", alteration.sql);
                    return Err(error.context(format_args!("cannot alter {}", alteration.table)).remedy(fix));
                }
                Ok(_) => return Ok(()),
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }

    async fn start(
        self: Box<Self>,
        state: &State,
        mut published: Option<CommitRecord>,
        acknowledgements: Acknowledgements,
        service: Service,
    ) -> Result<Box<dyn Log>> {
        let Self { config, name, mut postgres } = *self;
        let mut membership = Membership::new(config.clone(), name.clone(), &state.tables)?;
        let found = trigger::find(&mut postgres, &name, &config).await?;
        let triggers = trigger::ensure(&mut postgres, &name, &config, &found).await?;
        membership.trust_triggers(found.is_current(), triggers.is_current());
        let time_ms = published.as_ref().map_or(0, |last| last.complete.time_ms);
        postgres.base = published.as_ref().map(|last| CsnBase::of(&last.complete.restart)).unwrap_or_default();
        let lost = published.take_if(|_| state.is_recovering());
        lost.iter().for_each(|last| postgres.base.fork(last.last.csn.max(last.complete.csn)));
        let unfinished = published.as_ref().filter(|last| !last.boundary);
        let unfinished = unfinished.map(|last| (postgres.base.lsn_of(last.last.csn), last.open_transaction.clone()));
        let numbering = Numbering::new(state, published.as_ref());
        let published = published.map(|last| last.complete);
        // The publication comes first, since the slot decodes with the catalog as it was at each change.
        if published.is_none() {
            membership.begin(&mut postgres, lost.is_some()).await?;
        }
        if lost.is_some() {
            slot::discard(&mut postgres, &name).await?;
        }
        survey::note_stream_place(&mut postgres, &name, &config.bus.resolve()?.place()).await?;
        let mut replication = Replication::connect(postgres.login()).await?;
        let slot::Taken { start, confirmed, fork } =
            slot::take(&mut postgres, &mut replication, &name, published.as_ref(), &service).await?;
        slot::have_standbys_copy(&mut postgres, &mut replication, &name).await?;
        let parts = stream::Parts { postgres, membership, slot: name, service, key: triggers.key(), numbering, fork };
        let proof = Proof::new(start, confirmed, unfinished);
        Ok(Box::new(stream::WalStream::start(parts, replication, proof, time_ms, acknowledgements).await?))
    }

    async fn protect(&mut self) -> Result<Option<String>> {
        Membership::new(self.config.clone(), self.name.clone(), &Default::default())?
            .protect_source(&mut self.postgres)
            .await?;
        Ok(slot::find(&mut self.postgres, &self.name).await?.and_then(|slot| slot.warning))
    }

    async fn stream_place(&mut self) -> Result<Option<String>> {
        if slot::find(&mut self.postgres, &self.name).await?.is_none() {
            return Ok(None);
        }
        survey::stream_place(&mut self.postgres, &self.name).await
    }

    async fn source_objects(&mut self) -> Result<Vec<String>> {
        let name = &self.name;
        let source = self.postgres.login().clone();
        let slot = slot::find(&mut self.postgres, name).await?.filter(|slot| slot.is_ours);
        let publication = survey::publication(&mut self.postgres, name).await?;
        let slot = slot.map(|_| format!("replication slot {name} on {source}"));
        let trigger = trigger::is_installed(&mut self.postgres, name)
            .await?
            .then(|| format!("the event triggers, with their schema and foreign-data wrapper {name}, on {source}"));
        Ok(slot
            .into_iter()
            .chain(publication.map(|_| format!("publication {name} on {source}")))
            .chain(trigger)
            .collect())
    }

    async fn remove(&mut self) -> Result<()> {
        let name = &self.name;
        // A capture that has just stopped may hold the slot for a moment longer.
        for attempts_left in (0..30).rev() {
            match slot::find(&mut self.postgres, name).await?.filter(|slot| slot.is_ours).map(|slot| slot.reader) {
                None => break,
                Some(None) => drop(self.postgres.execute(format!("SELECT pg_drop_replication_slot('{name}')")).await?),
                Some(Some(_)) if attempts_left > 0 => tokio::time::sleep(Duration::from_millis(100)).await,
                Some(Some(_)) => {
                    return Err(Error::new(Code::NameTaken, format!("a capture is reading slot {name}"))
                        .remedy("stop it first"));
                }
            }
        }
        let schema = trigger::is_installed(&mut self.postgres, name)
            .await?
            .then(|| format!(" DROP SCHEMA {name} CASCADE; DROP FOREIGN DATA WRAPPER {name} CASCADE;"));
        let sql = format!("DROP PUBLICATION IF EXISTS {name};{}", schema.unwrap_or_default());
        let dropped = self.postgres.execute(sql.clone()).await;
        dropped.map(drop).map_err(|error| error.remedy(format!("as its owner, run: {sql}")))
    }
}
