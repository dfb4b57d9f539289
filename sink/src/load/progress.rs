//! What the log and `status` say of the tables that are being copied.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use strait_runtime::{LoadProgress, Phase, Service};

const REPORT_INTERVAL: Duration = Duration::from_secs(2);

struct Entry {
    source: String,
    title: String,
    estimate: Option<u64>,
    rows: u64,
    /// When the rate is counted from, and the rows that there were then.
    since: (Instant, u64),
    /// What the load does in place of copying.
    step: Option<&'static str>,
}

fn rough_time(seconds: u64) -> String {
    match seconds {
        0..120 => format!("{seconds} s"),
        120..7200 => format!("{} min", seconds / 60),
        _ => format!("{:.1} h", seconds as f64 / 3600.0),
    }
}

impl Entry {
    fn figures(&self) -> LoadProgress {
        let Self { rows, since: (start, first), estimate, .. } = *self;
        let rate = (rows - first) as f64 / start.elapsed().as_secs_f64().max(0.001);
        let left =
            estimate.filter(|all| *all > rows && rows > first).map(|all| ((all - rows) as f64 / rate).ceil() as u64);
        let table = self.source.clone();
        let rows_per_second = rate.round() as u64;
        LoadProgress { table, rows, estimated_rows: estimate, rows_per_second, seconds_left: left }
    }

    fn text(&self) -> String {
        let title = &self.title;
        let LoadProgress { rows, rows_per_second, seconds_left, .. } = self.figures();
        if let Some(step) = self.step {
            return format!("loading {title}: {step}");
        }
        let share = self.estimate.map(|all| format!(" of about {all} ({}%)", (rows * 100 / all.max(1)).min(99)));
        let left = seconds_left.map(|seconds| format!(", {} left", rough_time(seconds)));
        format!(
            "loading {title}: {rows} rows{}, {rows_per_second} a second{}",
            share.unwrap_or_default(),
            left.unwrap_or_default()
        )
    }
}

/// Tables go by their number in the load.
pub struct Progress<'a> {
    service: &'a Service,
    entries: Mutex<BTreeMap<usize, Entry>>,
}

impl<'a> Progress<'a> {
    pub fn new(service: &'a Service) -> Self {
        Self { service, entries: Mutex::default() }
    }

    fn entries(&self) -> MutexGuard<'_, BTreeMap<usize, Entry>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn show(&self) -> Vec<String> {
        let lines: Vec<_> = self.entries().values().map(Entry::text).collect();
        self.service.set_loads(self.entries().values().map(Entry::figures).collect());
        if !lines.is_empty() {
            self.service.enter(Phase::Loading, Some(lines.join("; ")));
        }
        lines
    }

    pub fn begin(&self, table: usize, source: &str, title: &str, estimate: Option<u64>) {
        let since = (Instant::now(), 0);
        self.entries()
            .insert(table, Entry { source: source.into(), title: title.into(), estimate, rows: 0, since, step: None });
        self.show();
    }

    pub fn step(&self, table: usize, step: &'static str) {
        self.entries().entry(table).and_modify(|entry| entry.step = Some(step));
    }

    pub fn count_from(&self, table: usize, rows: u64) {
        let since = (Instant::now(), rows);
        self.entries().entry(table).and_modify(|entry| {
            entry.rows = rows;
            entry.since = since;
            entry.step = None;
        });
    }

    pub fn add(&self, table: usize, rows: usize) {
        self.entries().entry(table).and_modify(|entry| entry.rows += rows as u64);
    }

    pub fn end(&self, table: usize) {
        self.entries().remove(&table);
    }

    pub async fn report(&self) -> Infallible {
        loop {
            tokio::time::sleep(REPORT_INTERVAL).await;
            self.show().iter().for_each(|line| self.service.info(line));
        }
    }
}

impl Drop for Progress<'_> {
    fn drop(&mut self) {
        self.service.set_loads(Vec::new());
    }
}
