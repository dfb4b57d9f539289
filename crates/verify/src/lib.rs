//! Compares a sink's tables with their source while both are in use, and repairs them. It also compares two
//! databases with no stream between them.

mod arrays;
mod comparison;
mod fingerprinter;
mod fingerprints;
mod form;
mod kept;
mod report;
mod unlinked;

pub use report::{ColumnDifference, Difference, Kind, TableReport, page};
pub use unlinked::verify_unlinked;

use comparison::Comparison;
use std::time::Duration;
use strait_bus::State;
use strait_databases::while_alive;
use strait_runtime::{Code, Error, Login, Result};
use strait_schemas::TableName;
use strait_sink::{RouteCopy, Sink};

/// How often a table is taken up that is being altered or loaded, or whose servers fail.
const TRIES: u32 = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Repair {
    Nothing,
    /// A row that only the target has may be an application's, or another replicator's. Only the user knows.
    KeepingExtra,
    Everything,
}

async fn routes(sink: &Sink) -> Result<(State, Vec<RouteCopy>)> {
    let state = sink.stream().state().await?;
    sink.routes(&state).await.map(|routes| (state, routes))
}

async fn compare(
    sink: &Sink,
    source: &Login,
    state: &State,
    route: &RouteCopy,
    repair: Repair,
) -> (TableReport, Result<()>) {
    let from = route.source.to_string();
    let to = route.target.to_string();
    let mut report = TableReport { sink: sink.name().into(), source: from, target: to, ..TableReport::default() };
    let copy = match &route.copy {
        Ok(copy) => copy,
        Err(why) => return (TableReport { skipped: Some(why), ..report }, Ok(())),
    };
    let unsteady = (0..copy.steady.len()).filter(|at| !copy.steady[*at]).map(|at| copy.target_column(at).name.as_str());
    let unsteady = unsteady.collect::<Vec<_>>().join(", ");
    report.notes.extend(
        (!unsteady.is_empty()).then(|| format!("not compared, since the row alone does not give them: {unsteady}")),
    );
    report.notes.extend(copy.is_shared.then(|| "it also holds rows from elsewhere, so none counts as extra".into()));
    report.has_key = !copy.def().key.is_empty();
    let comparison = Comparison::new(sink, source, state, copy);
    let outcome = while_alive(source, None, sink.while_alive(None, comparison.run(repair, &mut report))).await;
    (TableReport { error: outcome.as_ref().err().map(ToString::to_string), ..report }, outcome)
}

/// Gives a report for each of the sink's tables that `is_wanted` takes, as soon as that is done.
pub async fn verify(
    sink: &Sink,
    source: &Login,
    is_wanted: impl Fn(&TableName) -> bool,
    repair: Repair,
    mut take: impl FnMut(TableReport),
) -> Result<()> {
    let (mut state, mut all) = routes(sink).await?;
    if let Some(finding) = &state.log_lost {
        return Err(finding.error());
    }
    let _lock = if repair != Repair::Nothing { Some(sink.copies().await?.lock_repairs().await?) } else { None };
    let wanted: Vec<_> = all
        .iter()
        .filter(|route| is_wanted(&route.source))
        .map(|route| (route.source.clone(), route.target.clone()))
        .collect();
    for (from, to) in wanted {
        for tries in 1..=TRIES {
            // One that has been dropped or renamed since has nothing left to compare.
            let Some(route) = all.iter().find(|route| (&route.source, &route.target) == (&from, &to)) else { break };
            match compare(sink, source, &state, route, repair).await {
                (_, Err(error)) if error.is_retryable() && tries < TRIES => {}
                // These would be the same for every table.
                (_, Err(error @ Error { code: Code::Timeout | Code::Parameters, .. })) => return Err(error),
                (report, _) => {
                    take(report);
                    break;
                }
            }
            tokio::time::sleep(Duration::from_secs(tries.into())).await;
            (state, all) = routes(sink).await?;
        }
    }
    // Only now is the stream known to have passed all that was compared.
    for uncovered in sink.stream().state().await?.uncovered {
        let source = uncovered.table.to_string();
        let error = Some(uncovered.error().to_string());
        take(TableReport { sink: sink.name().into(), source, target: "-".into(), error, ..TableReport::default() });
    }
    Ok(())
}
