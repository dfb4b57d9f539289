//! Asks the target what routing needs to know, and runs the checks that need a server. It changes nothing there, but for
//! [`create_missing`].

use crate::destination::{Alteration, Catalog};
use crate::input::Input;
use crate::model::{Checkpoint, Counters, Manifest};
use crate::routing::origins::Neighbours;
use crate::routing::{MissingTable, Route, Routed, Router, SchemaHistory, TargetFacts, missing_table, not_empty};
use strait_bus::{State, TableRecord};
use strait_mapping::map_groups;
use strait_params::SinkConfig;
use strait_runtime::{Code, Error, Result, Service, shell_word};
use strait_schemas::TableName;

/// The routes of the router's tables, with every problem that stands in their way.
pub async fn survey(router: &Router<'_>, catalog: &mut dyn Catalog, input: &dyn Input) -> Result<Routed> {
    let config = router.history().config;
    let mut neighbours = Neighbours { routes: catalog.other_routes().await?, ..Neighbours::default() };
    for schema in router.schemas_with_omissions() {
        neighbours.sites.insert(schema.into(), catalog.sites(schema).await?);
    }
    if !neighbours.sites.is_empty() {
        neighbours.claims = catalog.path_claims().await?;
    }
    let tables = catalog.describe(&router.table_names()).await?;
    let mut routed = router.route(TargetFacts { tables, neighbours }, catalog);
    for missing in &routed.missing {
        routed.findings.keep(check_missing(missing, router.history(), catalog).await);
    }
    for (table, source) in &routed.must_be_empty {
        if catalog.has_rows(&table.info).await? {
            routed.findings.error(not_empty(table, source, &config.name, catalog));
        }
    }
    let loading = routed.routes.iter().filter(|route| route.needs_load);
    let to_load: Vec<_> = loading.map(|route| &**route.record.source_def()).collect();
    if let Some(source) = config.source.as_ref().filter(|_| !to_load.is_empty()) {
        input.check_readable(source, &to_load, &mut routed.findings).await?;
        routed.warnings.entry(None).or_default().append(&mut routed.findings.warnings);
    }
    Ok(routed)
}

/// An error unless the table may be created, and can be.
async fn check_missing(missing: &MissingTable, history: &SchemaHistory<'_>, catalog: &mut dyn Catalog) -> Result<()> {
    let config = history.config;
    let MissingTable { name, def, rule } = missing;
    let script = catalog.script(&Alteration::Create { name, def }).await;
    if config.create_tables {
        return script.map(drop);
    }
    let error = missing_table(&config.target, name, def, rule, &catalog.table_names().await?);
    let create = script.unwrap_or_else(|error| error.message);
    let has_filled_it = |row: &Checkpoint| row.target_table == name.to_string() && row.counters != Counters::default();
    if history.checkpoints.tables().any(has_filled_it) {
        let load = format!("strait load {} {}", shell_word(&config.handle.name), shell_word(def.name.pattern()));
        return Err(error.remedy(format!(
            "its rows have gone with it. Create it:\n{create}\nthen load it: {load}\nand start again: {}",
            config.handle.start_sink()
        )));
    }
    Err(error.remedy(format!(
        "correct the MAP, add CREATETABLES, or create it. Then start again; nothing is lost.\n{create}"
    )))
}

pub async fn create_missing(routed: &Routed, catalog: &mut dyn Catalog, service: &Service) -> Result<()> {
    for (name, def) in routed.tables_to_create() {
        catalog.alter(&Alteration::Create { name, def: &def }).await.map_err(|error| {
            let error = error.context(format_args!("cannot create {name}"));
            if error.is_retryable() || error.remedy.is_some() {
                error
            } else {
                error.remedy("create it yourself, changing what the target refuses in that statement")
            }
        })?;
        service.info(format_args!("created table {name}"));
    }
    Ok(())
}

/// Refuses a sink that would write one of `tables` into the very table that it comes from.
pub async fn refuse_loop<'t>(
    config: &SinkConfig,
    state: &State,
    mut tables: impl Iterator<Item = &'t TableRecord> + Send,
    catalog: &mut dyn Catalog,
) -> Result<()> {
    let goes_to_itself = |table: &&TableRecord| {
        let own = TableName { container: None, ..table.source_def().name.clone() };
        map_groups(config, &table.def.name).iter().any(|maps| maps.target == own)
    };
    let Some((table, stream)) = tables.find(goes_to_itself).zip(state.stream.as_ref()) else { return Ok(()) };
    if catalog.is_source_of(&stream.source_identity, &state.restart_point(), &table.source_def().name).await? {
        let message = format!("{} would apply {} to itself, in an endless loop", config.name, table.def.name);
        return Err(Error::new(Code::Parameters, message).remedy("name another TARGETDB or TARGET"));
    }
    Ok(())
}

/// A loader that has stopped halfway, or has run twice, must not pass for one that has worked.
pub async fn check_files(files: &Manifest, state: &State, routes: &[Route], catalog: &mut dyn Catalog) -> Result<()> {
    let unfit = |message: String, fix: &str| Err(Error::new(Code::TargetSetup, message).remedy(fix));
    let anew = "empty the tables, and write new files with `strait load --csv`";
    if state.stream_id() != files.stream_id {
        return unfit("those files were written for another stream".into(), anew);
    }
    for route in routes.iter().filter(|route| route.record.left.is_none()) {
        let name = &route.key.target;
        if !route.has_table() || files.find(&route.key).is_none() {
            return unfit(format!("{name} has not been filled from those files"), anew);
        }
        let expected: i64 = files.tables.iter().filter(|file| file.target == *name).map(|file| file.rows).sum();
        let found = catalog.count_rows(&route.table()?.info).await?;
        if found != expected {
            let message = format!("{name} has {found} rows, but its files have {expected}");
            return unfit(message, "empty the tables, run the loader once, and look at what it says");
        }
    }
    Ok(())
}
