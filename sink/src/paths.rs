//! Where changes have been. None goes back there, and none comes to one table by two ways.
//!
//! A sink's checkpoints name the database that its stream comes from. What that database has itself got from a sink is
//! known only once it comes, so it is then claimed in a table of its own, whose key lets only one of two sinks succeed.

use crate::checkpoint::{Checkpoint, Checkpoints};
use crate::follow::Context;
use crate::lane::Lane;
use crate::load::Upstream;
use crate::target::{self, Target};
use crate::wiring::Wire;
use foldhash::HashMap;
use strait_bus::State;
use strait_databases::{Database, site};
use strait_mapping::Mapper;
use strait_params::Rule;
use strait_runtime::{Code, Error, Result};
use strait_schemas::TableName;

const TABLE: &str = "strait_paths";
const DEFINITION: &str = "(
  sink VARCHAR(64) NOT NULL,
  stream VARCHAR(128) NOT NULL,
  target_table VARCHAR(300) NOT NULL,
  origin VARCHAR(32) NOT NULL,
  path TEXT,
  PRIMARY KEY (target_table, origin)
)";

/// The stream's source, as a step of a path.
pub fn hop_of(state: &State) -> String {
    let tables = state.tables.values().map(|record| &record.source_def().name);
    let hop = |stream: &strait_bus::StreamRecord| {
        strait_databases::source_hop(&stream.source_identity, stream.slot.as_deref(), &state.restart_point(), tables)
    };
    state.stream.as_ref().map(hop).unwrap_or_default()
}

fn name_on(database: &dyn Database, store: &Checkpoints) -> TableName {
    store.neighbour(&database.own_name(TABLE))
}

fn two_ways(table: &str, other: &str, more: &str) -> Error {
    let message =
        format!("one database's changes would come to {table} by two paths: through this sink, and through {other}");
    Error::new(Code::TwoPaths, message).remedy(format!(
        "keep one. Where sites replicate to each other directly, write IGNOREREPLICATES in their captures, \
         and start this sink past what has come twice{more}"
    ))
}

/// Where it does not, several sinks may share a table's changes between them, as by @RANGE.
fn brings_every_change(wire: &Wire, context: &Context<'_>) -> Result<bool> {
    let (upstream, _) = Upstream::new(&wire.record, wire.record.source_def().clone(), &context.config.variables)?;
    let is_plain = |rule: &Rule| rule.mirrors() && rule.filters.is_empty() && rule.column_map.is_none();
    Ok(upstream.0.iter().all(Mapper::is_transparent) && wire.outlets.iter().all(|outlet| is_plain(&outlet.rule)))
}

/// Refuses to fill a table straight from a database whose changes another sink brings there, directly or by a detour.
pub async fn check_direct(
    database: &mut dyn Database,
    context: &Context<'_>,
    rows: &[&Checkpoint],
    wires: &[Wire],
) -> Result<()> {
    let (store, name) = (context.store, name_on(database, context.store));
    if let Some(origin) = rows.iter().find_map(|row| row.origin.as_deref()) {
        for (source, target, other) in store.filled_from(database, origin).await? {
            let is_twin = |row: &&&Checkpoint| row.source_name == source && row.target_table == target;
            let Some(row) = rows.iter().find(is_twin) else { continue };
            let is_its =
                |wire: &&Wire| wire.record.def.id == row.source_table && wire.target_name.to_string() == target;
            if wires.iter().find(is_its).map_or(Ok(false), |wire| brings_every_change(wire, context))? {
                let fix = format!("keep one: exclude {source} here, or run `strait drop {other}`");
                return Err(two_ways(&target, &other, "").remedy(fix));
            }
        }
    }
    if rows.is_empty() || !database.has_table(&name).await? {
        return Ok(());
    }
    let table = database.quote_table(&name);
    for found in
        database.query(format!("SELECT target_table, origin, sink FROM {table} WHERE NOT ({})", store.ours())).await?
    {
        if rows.iter().any(|row| row.target_table == found.text(0) && row.origin.as_deref() == Some(found.text(1))) {
            return Err(two_ways(found.text(0), found.text(2), &if_stale(&table, found.text(2))));
        }
    }
    Ok(())
}

/// The tables that other sinks bring the changes of `origin` to, directly or by a detour.
pub async fn filled_by_others(database: &mut dyn Database, store: &Checkpoints, origin: &str) -> Result<Vec<String>> {
    let mut tables: Vec<_> =
        store.filled_from(database, origin).await?.into_iter().map(|(_, table, _)| table).collect();
    let name = name_on(database, store);
    if database.has_table(&name).await? {
        let (table, origin) = (database.quote_table(&name), database.quote_text(origin));
        let sql = format!("SELECT target_table FROM {table} WHERE origin = {origin} AND NOT ({})", store.ours());
        tables.extend(database.query(sql).await?.iter().map(|row| row.text(0).to_owned()));
    }
    Ok(tables)
}

fn if_stale(table: &str, sink: &str) -> String {
    format!(". If {sink} no longer brings them, delete its rows from {table}")
}

pub async fn forget(database: &mut dyn Database, store: &Checkpoints) -> Result<()> {
    let name = name_on(database, store);
    if database.has_table(&name).await? {
        database.execute(format!("DELETE FROM {} WHERE {}; COMMIT", database.quote_table(&name), store.ours())).await?;
    }
    Ok(())
}

#[derive(Default)]
pub struct Paths {
    /// For each path, and each lane that it has come to: whether it has been through that lane's database.
    met: HashMap<String, HashMap<usize, bool>>,
    /// A claim must commit while the changes that it is for have not.
    side: Option<Box<dyn Target>>,
}

impl Paths {
    /// Whether a change with this path is on its way back. `at` is the lane's number, and `hop` the stream's source.
    pub async fn returns(
        &mut self,
        context: &Context<'_>,
        (path, hop): (&str, &str),
        at: usize,
        lane: &Lane,
    ) -> Result<bool> {
        if let Some(returns) = self.met.get(path).and_then(|lanes| lanes.get(&at)) {
            return Ok(*returns);
        }
        let side = match &mut self.side {
            Some(side) => side,
            none => none.insert(target::connect(context.config).await?),
        };
        // Not once for all, since the target's own capture may have begun later than this sink.
        let returns = site::passes_through(path, &side.database().sites(&lane.table.info.def.name.schema).await?);
        if !returns {
            claim(&mut **side, context.store, &lane.checkpoint.target_table, &format!("{path} {hop}")).await?;
        }
        self.met.entry(path.to_owned()).or_default().insert(at, returns);
        Ok(returns)
    }
}

async fn claim(target: &mut dyn Target, store: &Checkpoints, target_table: &str, path: &str) -> Result<()> {
    let (name, origin) = (name_on(target.database(), store), site::first_of(path));
    let table = target.database().quote_table(&name);
    if !target.database().has_table(&name).await? {
        target.create_own_table(&table, DEFINITION).await?;
    }
    let database = target.database();
    let [quoted_table, quoted_origin, quoted_path] = [target_table, origin, path].map(|text| database.quote_text(text));
    let look = format!(
        "SELECT sink, path, CASE WHEN {} THEN 1 ELSE 0 END FROM {table} WHERE target_table = {quoted_table} AND origin = {quoted_origin}",
        store.ours()
    );
    loop {
        match database.query(look.clone()).await?.pop() {
            // Several sinks may share one stream's rows between them.
            Some(found) if found.flag(2) || found.text(1) == path => return Ok(()),
            Some(found) => return Err(two_ways(target_table, found.text(0), &if_stale(&table, found.text(0)))),
            None => {}
        }
        if let Some((.., other)) =
            store.filled_from(database, origin).await?.iter().find(|found| found.1 == target_table)
        {
            return Err(two_ways(target_table, other, ""));
        }
        let sql = format!(
            "INSERT INTO {table} VALUES ({}, {quoted_table}, {quoted_origin}, {quoted_path}); COMMIT",
            store.key_sql()
        );
        match database.execute(sql).await {
            Err(error) if error.code == Code::DuplicateRow => {}
            inserted => {
                return inserted.map(|_| strait_runtime::failpoint::reach(strait_runtime::failpoint::SINK_PATH_NOTED));
            }
        }
    }
}
