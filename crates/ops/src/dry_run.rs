//! `strait replicate --dry-run`. What it prints is SQL, with all else in comments.

use crate::terminal::{say, table};
use std::collections::HashSet;
use strait_bus::{State, TableRecord};
use strait_capture::{Capture, Inspection};
use strait_databases::{TableSize, connect_to_source};
use strait_params::{Home, Input, ReplicateRequest, SinkConfig};
use strait_runtime::{Code, Error, Findings, Login, Result, one_line};
use strait_sink::Sink;

fn comment(text: &str) {
    text.lines().for_each(|line| _ = say(format_args!("-- {line}")));
}

fn heading(text: impl std::fmt::Display) {
    say(format_args!("\n-- {}", one_line(text)));
}

pub async fn dry_run(home: &Home, request: &ReplicateRequest) -> Result<()> {
    let plan = request.plan(home)?;
    let Input::Database(source) = &plan.capture.input else { return Err(Error::internal("no source was planned")) };
    let capture = Capture::new(plan.capture.clone())?;
    let mut findings = Findings::default();
    let state = findings.keep(capture.stream().state().await);
    let inspection = match &state {
        Some(state) => capture.inspect(state, None).await,
        None => capture.inspect_source().await,
    };
    let mut tables = Vec::new();
    if let Some(inspection) = findings.keep(inspection) {
        tables = show_source(source, inspection, request.agreed, &mut findings);
        findings.keep(show_sizes(source, &tables).await);
        show_uncarried(source, &tables).await;
    }
    for config in &plan.sinks {
        let shown = show_target(config, state.as_ref().unwrap_or(&State::default()), &tables, &mut findings).await;
        findings.keep(shown);
    }
    findings.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    findings.take_result()?;
    heading("Nothing stands in the way, and nothing was changed.");
    Ok(())
}

fn add(findings: &mut Findings, Findings { errors, warnings }: Findings) {
    errors.into_iter().for_each(|error| findings.error(error));
    warnings.into_iter().for_each(|warning| findings.warn(warning));
}

/// Gives the tables that would be replicated.
fn show_source(source: &Login, inspection: Inspection, agreed: bool, findings: &mut Findings) -> Vec<TableRecord> {
    let Inspection { findings: mut found, tables, alterations, creations, .. } = inspection;
    found.errors.retain(|error| error.code != Code::ReplicaIdentity || alterations.is_empty());
    add(findings, found);
    if !alterations.is_empty() {
        heading(format_args!("On {source}{}:", if agreed { "" } else { ", once you have agreed" }));
        alterations.iter().for_each(|alteration| _ = say(&alteration.sql));
    }
    heading(format_args!("On {source}{}", if creations.is_empty() { ", nothing is made." } else { ":" }));
    creations.iter().for_each(|sql| _ = say(sql));
    tables
}

async fn show_sizes(source: &Login, tables: &[TableRecord]) -> Result<()> {
    let mut database = connect_to_source(source).await?;
    let mut rows = vec![["TABLE", "ROWS", "SIZE"].map(String::from).to_vec()];
    for name in tables.iter().map(|record| &record.source_def().name) {
        let size = database.table_size(name).await?;
        let count = size.as_ref().and_then(|size| size.rows).map(|rows| rows.to_string());
        let bytes = size.map(|TableSize { bytes, .. }| format!("{:.1} MB", bytes as f64 / 1e6));
        rows.push([Some(name.to_string()), count, bytes].map(|cell| cell.unwrap_or("unknown".into())).to_vec());
    }
    heading("The tables, by the source's estimates:");
    comment(&table(&rows));
    Ok(())
}

/// Replicating needs neither the rights nor the programs that this does, so a failure is only told.
async fn show_uncarried(source: &Login, tables: &[TableRecord]) {
    let names: Vec<_> = tables.iter().map(|record| &record.source_def().name).collect();
    heading(
        "Only the tables' rows, columns, keys and plain indexes are carried over, without the names of the last two.",
    );
    match strait_migration::uncarried(source, &names).await {
        Ok(labels) if labels.is_empty() => {}
        Ok(labels) => {
            comment("These are not. `strait cutover --check` says which of them a cut-over makes.");
            labels.iter().for_each(|label| comment(&format!("  {}", one_line(label))));
        }
        Err(error) => tracing::warn!("cannot list what else the source has: {error}"),
    }
}

async fn show_target(
    config: &SinkConfig,
    state: &State,
    tables: &[TableRecord],
    findings: &mut Findings,
) -> Result<()> {
    let (found, scripts) = Sink::new(config.clone())?.preview(state, tables).await?;
    add(findings, found);
    heading(format_args!("On {}, besides Strait's own checkpoints:", config.target));
    // Each script has the schema and the types that its table needs.
    let mut shown = HashSet::new();
    let statements = scripts.iter().flat_map(|script| script.trim_end_matches(';').split(";\n"));
    statements.filter(|sql| shown.insert(*sql)).for_each(|sql| _ = say(format_args!("{sql};")));
    Ok(())
}
