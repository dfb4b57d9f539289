//! `strait status`.

use crate::observer::look_once;
use crate::report::{Report, TableReport};
use crate::state::State;
use crate::terminal::{say, table};
use serde_json::json;
use strait_bus::Member;
use strait_params::Home;
use strait_runtime::{Error, Result};
use strait_sink::{Counters, TableState};

/// One worker needs no words.
fn describe_members(report: &Report) -> Option<String> {
    let line = |member: &Member| {
        let tables = report.tables_of(member);
        let more = if tables.len() > 8 { format!(" and {} more", tables.len() - 8) } else { String::new() };
        let detail = member.status.detail.as_deref().and_then(|detail| detail.lines().next());
        let what = if tables.is_empty() {
            detail.map(str::to_owned)
        } else {
            Some(tables[..tables.len().min(8)].join(", ") + &more)
        };
        let what = what.map(|what| format!(": {what}")).unwrap_or_default();
        format!("  {} {}{what}", member.name(), State::of(Some(&member.status)).name())
    };
    let heading = match report.is_sink() {
        true => format!("{} workers, and its tables allow {}", report.members.len(), report.most_workers()),
        false => format!("{} processes, of which one captures", report.members.len()),
    };
    let lines: Vec<_> = [heading].into_iter().chain(report.members.iter().map(line)).collect();
    (report.members.len() > 1).then(|| lines.join("\n"))
}

fn row(report: &Report) -> Vec<String> {
    let lag = report.lag_seconds().map_or("-".into(), |seconds| format!("{seconds:.1} s"));
    let changes = if report.tables.is_empty() { "-".into() } else { report.changes().to_string() };
    let Report { group, kind, state, stream, database, .. } = report;
    [&**group, kind, state.name(), &lag, &changes, stream, database].map(String::from).into()
}

/// Whatever is not as it usually is.
pub fn remarks(report: &Report) -> Vec<String> {
    let loading = report.tables.iter().filter(|table| table.state == TableState::Loading);
    let loading = loading.map(|table| table.source.as_str()).collect::<Vec<_>>().join(", ");
    let remarks =
        report.detail.iter().cloned().chain((!loading.is_empty()).then(|| format!("still loading: {loading}")));
    let mut sum = Counters::default();
    report.tables.iter().for_each(|table| sum += table.counters);
    let counts = [
        (report.skipped, "skipped by a rule"),
        (sum.collisions, "resolved as collisions"),
        (sum.conflicts, "resolved as conflicts"),
        (sum.discards, "discarded"),
        (sum.exceptions, "written as exceptions"),
    ];
    let counts: Vec<_> =
        counts.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}")).collect();
    let remarks = remarks.chain((!counts.is_empty()).then(|| format!("changes: {}", counts.join(", "))));
    let parked = |table: &TableReport| Some(format!("{} is parked: {}", table.source, table.detail.as_ref()?));
    let remarks = remarks.chain(report.tables.iter().filter_map(parked)).chain(describe_members(report));
    let remarks = remarks.chain(report.warnings.iter().map(|warning| format!("warning: {warning}")));
    remarks
        .chain(report.unreached.iter().map(Error::to_string))
        .map(|remark| format!("{}: {remark}", report.group))
        .collect()
}

/// With no names, shows every group in `dirprm/`. Fails, after showing the rest, if one cannot be asked.
pub async fn status(home: &Home, names: &[String], as_json: bool) -> Result<()> {
    let named = names.iter().map(|name| home.find(name)).collect::<Result<Vec<_>>>()?;
    let mut groups = Vec::new();
    let mut reports = Vec::new();
    for (path, file) in home.read_all(if names.is_empty() { home.files() } else { named.concat() }, Home::read) {
        match file.into_groups() {
            Ok(own) => groups.extend(own),
            Err(error) => {
                reports.push(Report::broken(path.file_stem().unwrap_or_default().display().to_string(), error))
            }
        }
    }
    reports.extend(look_once(home.folder(), &groups).await);
    reports.sort_by(|a, b| (&a.stream, a.kind).cmp(&(&b.stream, b.kind)));
    if as_json {
        say(format_args!("{:#}", json!({"groups": reports.iter().map(Report::json).collect::<Vec<_>>()})));
    } else if reports.is_empty() {
        say(format_args!(
            "There are no groups in {}. Name a parameter file, or set STRAIT_HOME.",
            home.parameter_folder().display()
        ));
    } else {
        let heading = ["GROUP", "KIND", "STATE", "LAG", "CHANGES", "STREAM", "DATABASE"].map(String::from).to_vec();
        let rows: Vec<_> = [heading].into_iter().chain(reports.iter().map(row)).collect();
        let file = reports.iter().find_map(|report| match report.store.as_ref()? {
            (file, Some(bytes @ 1..)) => Some(format!("{file} takes {:.1} MB", *bytes as f64 / 1e6)),
            _ => None,
        });
        say([table(&rows)]
            .into_iter()
            .chain(file)
            .chain(reports.iter().flat_map(remarks))
            .collect::<Vec<_>>()
            .join("\n"));
    }
    let unreached = reports.iter().find_map(|report| report.unreached.as_ref());
    unreached.map_or(Ok(()), |error| Err(Error::new(error.code, "the status is incomplete")))
}
