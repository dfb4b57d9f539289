//! MySQL and MariaDB, by reading the binlog as a replica does. Nothing is made on the source.

mod audit;
mod cascades;
mod catalog;
mod continuity;
pub mod events;
pub mod json;
mod packed;
mod prerequisites;
mod rds;
pub mod rows;
mod spelling;
mod stream;
mod tables;
pub mod values;

use crate::numbering::Numbering;
use crate::source::{
    Acknowledgements, Alteration, Inspection, Log, Provenance, Source, check_names, refuse_excluded_users,
};
use async_trait::async_trait;
use catalog::Catalog;
use strait_bus::{State, TableRecord};
use strait_databases::Database;
use strait_databases::mysql::sql::Shape;
use strait_databases::mysql::{MySql, Restart};
use strait_params::CaptureConfig;
use strait_runtime::{Error, Login, Result, Service};
use strait_schemas::{CommitRecord, TableName, stable_hash};

/// The `server_id` of a stream's reader. It is high, where people do not choose theirs.
fn reader_id(stream_id: &str) -> u32 {
    (stable_hash(stream_id) >> 32) as u32 | 1 << 31
}

pub struct MySqlSource {
    config: CaptureConfig,
    mysql: MySql,
}

impl MySqlSource {
    pub async fn connect(config: &CaptureConfig, login: &Login) -> Result<Self> {
        Ok(Self { config: config.clone(), mysql: MySql::connect(login).await? })
    }

    async fn catalog(&mut self, state: &State) -> Result<Catalog> {
        let is_full = self.mysql.query_one("SELECT @@global.binlog_row_image = 'FULL'".into()).await?.flag(0);
        Catalog::new(self.config.clone(), state, is_full)
    }

    async fn live_tables(&mut self, catalog: &mut Catalog) -> Result<Vec<(TableName, Shape)>> {
        let mut names = catalog.live_names(&mut self.mysql).await?;
        let mut tables = Vec::new();
        names.sort();
        for name in names {
            tables.extend(catalog.look_up(&name, &mut self.mysql).await?.map(|shape| (name, shape)));
        }
        Ok(tables)
    }

    /// A place in the log, with the tables as they are there.
    async fn begin(&mut self, catalog: &mut Catalog) -> Result<Restart> {
        let mut tables = self.live_tables(catalog).await?;
        loop {
            let seen = self.mysql.starting_place().await?;
            if std::mem::replace(&mut tables, self.live_tables(catalog).await?) == tables {
                tables.into_iter().for_each(|(name, shape)| catalog.begin_with(name, shape));
                return Ok(Restart { server: self.mysql.server().await?, seen, ..Restart::default() });
            }
        }
    }

    /// The log's present place, numbered past all that the stream has had.
    async fn begin_after(&mut self, last: &CommitRecord) -> Result<Restart> {
        let mut restart = Restart::parse(&last.complete.restart)?;
        restart.fail_over(self.mysql.server().await?, last.last.csn.max(last.complete.csn));
        Ok(Restart { seen: self.mysql.starting_place().await?, prepared: None, ..restart })
    }
}

#[async_trait]
impl Source for MySqlSource {
    async fn provenance(&mut self) -> Result<Option<Provenance>> {
        Ok(Some(Provenance {
            identity: self.mysql.source_identity(),
            address: self.mysql.login().address(),
            slot: None,
            input: None,
            begins_with_load: false,
        }))
    }

    async fn inspect(&mut self, state: &State) -> Result<Inspection> {
        let mut inspection = Inspection::default();
        let mut catalog = self.catalog(state).await?;
        let findings = &mut inspection.findings;
        let all = self.mysql.table_names().await?;
        let tables = self.live_tables(&mut catalog).await?;
        let names: Vec<_> = tables.iter().map(|(name, _)| name.clone()).collect();
        if prerequisites::check_server(&mut self.mysql, &self.config, &names, state.progress.is_none(), findings)
            .await?
            && let Some(progress) = state.progress.as_ref().filter(|_| !state.is_recovering())
        {
            continuity::prove(&mut self.mysql, &progress.commit.complete).await?;
        }
        check_names(&self.config, &all, state, names.is_empty(), findings);
        prerequisites::check_table_visibility(&mut self.mysql, &self.config, &all, findings).await?;
        refuse_excluded_users(&self.config, self.mysql.login(), findings);
        catalog.tables.retain(|name, _| names.contains(name));
        tables.into_iter().for_each(|(name, shape)| catalog.begin_with(name, shape));
        let cascades = cascades::find(&catalog, &mut self.mysql).await?;
        cascades::warnings(&cascades).for_each(|warning| findings.warn(warning));
        inspection.uncovered = catalog.uncovered.values().cloned().collect();
        inspection.tables = catalog.tables.values().map(|table| TableRecord::expected((*table.def).clone())).collect();
        Ok(inspection)
    }

    async fn alter(&mut self, alteration: &Alteration) -> Result<()> {
        Err(Error::internal(format_args!("a MySQL source was asked to alter {}", alteration.table)))
    }

    async fn start(
        mut self: Box<Self>,
        state: &State,
        mut published: Option<CommitRecord>,
        _: Acknowledgements,
        service: Service,
    ) -> Result<Box<dyn Log>> {
        let mut catalog = self.catalog(state).await?;
        let uncovered = state.uncovered.iter().filter(|known| catalog::selects(&self.config, &known.table));
        catalog.uncovered = uncovered.map(|known| (known.table.clone(), known.clone())).collect();
        let lost = published.take_if(|_| state.is_recovering());
        catalog.has_gap = lost.is_some();
        let restart = match (&published, &lost) {
            (Some(last), _) => continuity::prove(&mut self.mysql, &last.complete).await?,
            (None, Some(last)) => self.begin_after(last).await?,
            (None, None) => self.begin(&mut catalog).await?,
        };
        if published
            .as_ref()
            .is_some_and(|last| Restart::parse(&last.complete.restart).is_ok_and(|old| old.base != restart.base))
        {
            service.info(format_args!(
                "{} has taken the place of the earlier source; going on by GTID",
                self.config.input
            ));
        }
        let names = catalog.live_names(&mut self.mysql).await?;
        let end = self.mysql.log_end().await?;
        catalog.unknown = Some((restart.csn_at(&end)?, names));
        let id = reader_id(state.stream.as_ref().map_or("", |record| &record.id));
        let tables = tables::Tables::new(self.mysql, catalog, Numbering::new(state, published.as_ref()));
        Ok(Box::new(stream::BinlogStream::start(tables, restart, published.as_ref(), id, service).await?))
    }
}
