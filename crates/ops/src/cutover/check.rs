//! `strait cutover --check`, and what the cut-over itself asks before it changes anything.

use super::way_back::WayBack;
use super::{Run, report};
use crate::terminal::say;
use std::time::{Duration, Instant};
use strait_migration::{Migration, Stage, uncommitted_writer};
use strait_runtime::{Findings, Result};

/// A sink that is further behind than this is not ready.
const LONGEST_LAG: Duration = Duration::from_secs(30);

/// What would fail after the sink has ended.
pub(super) async fn readiness(run: &Run<'_>, migration: &Migration, way_back: Option<&WayBack>) -> Findings {
    let mut findings = Findings::default();
    let counters = run.sink.check_counters(&run.source).await;
    findings.keep(counters.and(migration.check_sequences().await));
    if let Some((count @ 1.., bytes)) = findings.keep(migration.measure_large_objects().await) {
        let deed =
            if migration.is_within_engine() { "copied while the application is stopped" } else { "not carried over" };
        say(format_args!("{count} large objects, of {:.1} MB in all, are {deed}.", bytes as f64 / 1e6));
    }
    let checkpoints = findings.keep(run.sink.checkpoints().await).unwrap_or_default();
    if let discards @ 1.. = checkpoints.iter().map(|row| row.counters.discards).sum::<i64>() {
        say(format_args!(
            "The sink has discarded {discards} changes. `strait verify` shows whether rows still differ."
        ));
    }
    if let Some(way_back) = way_back
        && let Err(mut error) = way_back.check(run.home).await
    {
        if migration.plan().await.is_ok_and(|plan| plan.steps.iter().any(|step| step.stage == Stage::Before)) {
            let otherwise = error.remedy.take().map(|remedy| format!(". If this stays: {remedy}")).unwrap_or_default();
            error = error.remedy(format!("first give the tables their definitions, with --prepare{otherwise}"));
        }
        findings.error(error);
    }
    findings
}

pub(super) async fn check(run: &Run<'_>) -> Result<()> {
    let mut findings = Findings::default();
    let progress = run.progress().await?;
    let started = Instant::now();
    if let Some(cutover) = progress {
        say(format_args!("{} was cut over at CSN {}.", run.sink.name(), cutover.csn));
    } else if findings.keep(run.catch_up(Some(LONGEST_LAG)).await).is_some() {
        say(format_args!("The target has caught up, in {:.1} seconds.", started.elapsed().as_secs_f64()));
    }
    findings.keep(uncommitted_writer(&run.source).await);
    let way_back = findings.keep(WayBack::plan(run, progress).await).flatten();
    if let Some(migration) = findings.keep(run.migration().await) {
        if let Some(plan) = findings.keep(migration.plan().await) {
            report::show_plan(run, &plan)?;
        }
        readiness(run, &migration, way_back.as_ref()).await.errors.into_iter().for_each(|error| findings.error(error));
    }
    findings.take_result()
}
