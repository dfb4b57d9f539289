//! The metrics, by their names in Prometheus. Dashboards rest on them, so names and labels are only ever added.

use crate::monitor::GroupSample;
use crate::report::Report;
use crate::state::State;
use std::collections::BTreeMap;
use std::fmt::Write;
use strait_sink::{Counters, TableState};

pub type Labels = Vec<(&'static str, String)>;
type Samples = Vec<(Labels, f64)>;

pub struct Metric {
    pub name: &'static str,
    pub help: &'static str,
    of: fn(&Report) -> Samples,
}

fn one(value: impl Into<f64>) -> Samples {
    vec![(Vec::new(), value.into())]
}

fn per_table(report: &Report, count: impl Fn(Counters) -> i64) -> Samples {
    let labels = |source: &String, target: &Option<String>| {
        vec![("table", source.clone()), ("target", target.clone().unwrap_or_default())]
    };
    report.tables.iter().map(|table| (labels(&table.source, &table.target), count(table.counters) as f64)).collect()
}

fn per_target(report: &Report, count: fn(Counters) -> i64) -> Samples {
    if report.is_sink() { per_table(report, count) } else { Vec::new() }
}

fn changes(report: &Report) -> Samples {
    let of = |(at, operation): (usize, &'static str)| {
        let samples = per_table(report, |all| [all.inserts, all.updates, all.deletes, all.truncates][at]).into_iter();
        samples.map(move |(labels, count)| ([labels, vec![("operation", operation.into())]].concat(), count))
    };
    ["insert", "update", "delete", "truncate"].into_iter().enumerate().flat_map(of).collect()
}

/// A capture counts them for all its tables together.
fn skipped(report: &Report) -> Samples {
    if report.kind == "capture" { one(report.skipped as f64) } else { per_target(report, |all| all.skipped) }
}

fn states(report: &Report) -> Samples {
    State::NAMES.map(|name| (vec![("state", name.into())], f64::from(name == report.state.name()))).into()
}

fn tables(report: &Report) -> Samples {
    let count = |state| report.tables.iter().filter(|table| table.state == state).count() as f64;
    let states = [TableState::Following, TableState::Loading, TableState::Parked];
    states.map(|state| (vec![("state", state.as_str().into())], count(state))).into()
}

const fn metric(name: &'static str, help: &'static str, of: fn(&Report) -> Samples) -> Metric {
    Metric { name, help, of }
}

const BUILD: &str = "strait_build_info";

pub const METRICS: &[Metric] = &[
    metric(BUILD, "The version of Strait", |_| Vec::new()),
    metric("strait_group_up", "Whether a process is at work on the group", |report| one(report.state.is_up())),
    metric("strait_group_state", "1 for the state that the group is in", states),
    metric("strait_group_reachable", "Whether the stream and the target answer", |report| {
        one(report.unreached.is_none())
    }),
    metric("strait_lag_seconds", "How far the group is behind its source", |report| {
        report.lag_seconds().map(one).unwrap_or_default()
    }),
    metric("strait_workers", "Running workers and standbys", |report| one(report.members.len() as f64)),
    metric("strait_warnings", "Warnings that the status shows", |report| one(report.warnings.len() as f64)),
    metric("strait_tables", "Tables by state", tables),
    metric("strait_changes_total", "Changes published or applied", changes),
    metric("strait_loaded_rows_total", "Rows loaded", |report| per_table(report, |all| all.loaded_rows)),
    metric("strait_discards_total", "Changes discarded", |report| per_target(report, |all| all.discards)),
    metric("strait_skipped_total", "Changes that a rule left out", skipped),
    metric("strait_collisions_total", "Collisions handled", |report| per_target(report, |all| all.collisions)),
    metric("strait_conflicts_total", "Conflicts resolved", |report| per_target(report, |all| all.conflicts)),
    metric("strait_exceptions_total", "Changes written as exceptions", |report| {
        per_target(report, |all| all.exceptions)
    }),
];

impl Metric {
    /// A counter's name without its ending.
    pub fn counter_name(&self) -> Option<&'static str> {
        self.name.strip_suffix("_total")
    }

    /// A table that was dropped and made again has two counts under one name, which are added up.
    pub fn samples(&self, groups: &[GroupSample]) -> BTreeMap<Labels, f64> {
        let mut samples = BTreeMap::new();
        if self.name == BUILD {
            samples.insert(vec![("version", env!("CARGO_PKG_VERSION").into())], 1.0);
        }
        for GroupSample { report, .. } in groups {
            let own =
                vec![("group", report.group.clone()), ("kind", report.kind.into()), ("stream", report.stream.clone())];
            for (labels, value) in (self.of)(report) {
                *samples.entry([own.clone(), labels].concat()).or_default() += value;
            }
        }
        samples
    }
}

/// In Prometheus's text format.
pub fn exposition(groups: &[GroupSample]) -> String {
    let escaped = |text: &str| text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    let mut text = String::new();
    for metric @ Metric { name, help, .. } in METRICS {
        let kind = if metric.counter_name().is_some() { "counter" } else { "gauge" };
        let _ = writeln!(text, "# HELP {name} {help}\n# TYPE {name} {kind}");
        for (labels, value) in metric.samples(groups) {
            let labels: Vec<_> =
                labels.iter().map(|(label, value)| format!("{label}=\"{}\"", escaped(value))).collect();
            let _ = writeln!(text, "{name}{{{}}} {value}", labels.join(","));
        }
    }
    text
}
