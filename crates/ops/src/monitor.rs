//! Looks at groups again and again, for the web page and the metrics, and keeps the last hour.

use crate::inventory::entries;
use crate::locked;
use crate::observer::Observer;
use crate::process::Process;
use crate::report::Report;
use crate::site::Site;
use serde_json::{Value as Json, json};
use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use strait_params::Group;
use strait_runtime::process::now_ms;

/// Nobody is asked more often than this.
const FRESH: Duration = Duration::from_secs(1);
/// A group whose servers take longer is shown as it last was, so that it does not hold up the others.
const LONGEST_WAIT: Duration = Duration::from_secs(3);
const HISTORY_MS: i64 = 3_600_000;
/// Between looks while nobody asks.
pub const BACKGROUND: Duration = Duration::from_secs(10);

pub enum Subjects {
    /// Whichever groups it has at each look.
    Home(Site),
    Groups(PathBuf, Vec<Group>),
}

#[derive(Default)]
struct History {
    report: Option<Report>,
    /// Time, lag and changes a second.
    points: VecDeque<(i64, Option<f64>, Option<f64>)>,
    /// The latest count of changes, with its time.
    counted: Option<(i64, i64)>,
}

impl History {
    fn add(&mut self, report: Report) {
        let now = now_ms();
        let count = report.reached.map(|_| (report.changes(), now));
        let pair = count.zip(self.counted).filter(|(new, old)| new.0 >= old.0 && new.1 > old.1);
        let rate = pair.map(|(new, old)| (new.0 - old.0) as f64 * 1000.0 / (new.1 - old.1) as f64);
        self.points.push_back((now, report.lag_seconds(), rate));
        while self.points.pop_front_if(|(at, ..)| *at < now - HISTORY_MS).is_some() {}
        self.counted = count.or(self.counted);
        self.report = Some(report);
    }
}

#[derive(Default)]
struct WatchedGroup {
    observer: Arc<tokio::sync::Mutex<Observer>>,
    history: Arc<Mutex<History>>,
}

pub struct GroupSample {
    pub report: Report,
    pub changes_per_second: Option<f64>,
}

pub struct Monitor {
    subjects: Subjects,
    /// By group and stream.
    watched: Mutex<BTreeMap<(String, String), WatchedGroup>>,
    looked: tokio::sync::Mutex<Option<Instant>>,
    latest: Mutex<Arc<Vec<GroupSample>>>,
}

impl Monitor {
    pub fn new(subjects: Subjects) -> Arc<Self> {
        Arc::new(Self { subjects, watched: Mutex::default(), looked: None.into(), latest: Mutex::default() })
    }

    pub fn home(&self) -> &std::path::Path {
        match &self.subjects {
            Subjects::Home(site) => &site.folder,
            Subjects::Groups(home, _) => home,
        }
    }

    /// Those that can be asked after, and reports of those that cannot.
    pub fn groups(&self) -> (Vec<Group>, Vec<Report>) {
        let home = match &self.subjects {
            Subjects::Groups(_, groups) => return (groups.clone(), Vec::new()),
            Subjects::Home(site) => site.home(),
        };
        let mut groups = Vec::new();
        let mut broken = Vec::new();
        match home {
            Err(error) => broken.push(Report::broken("GLOBALS".into(), error)),
            Ok(home) => entries(&home, false).into_iter().for_each(|entry| match entry.groups {
                Ok(own) => groups.extend(own),
                Err(error) => broken.push(Report::broken(entry.name.to_lowercase(), error)),
            }),
        }
        (groups, broken)
    }

    /// For a caller that cannot wait.
    pub fn latest(&self) -> Arc<Vec<GroupSample>> {
        locked(&self.latest).clone()
    }

    /// Has the next look be a new one.
    pub async fn forget(&self) {
        *self.looked.lock().await = None;
    }

    pub async fn look(&self) -> Arc<Vec<GroupSample>> {
        let mut looked = self.looked.lock().await;
        if looked.is_some_and(|at| at.elapsed() < FRESH) {
            return self.latest();
        }
        let (groups, broken) = self.groups();
        let key = |group: &Group| (group.name().to_owned(), group.stream().to_owned());
        locked(&self.watched).retain(|known, _| groups.iter().any(|group| key(group) == *known));
        let mut asking = Vec::new();
        let mut histories = Vec::new();
        for group in &groups {
            let mut watched = locked(&self.watched);
            let slot = watched.entry(key(group)).or_default();
            histories.push(slot.history.clone());
            if let Ok(mut observer) = slot.observer.clone().try_lock_owned() {
                let group = group.clone();
                let history = slot.history.clone();
                asking.push(tokio::spawn(async move {
                    let report = observer.look(&group).await;
                    locked(&history).add(report);
                }));
            }
        }
        let _ = tokio::time::timeout(LONGEST_WAIT, futures_util::future::join_all(asking)).await;
        let known = groups.iter().zip(&histories).map(|(group, history)| {
            let history = locked(history);
            (
                history.report.clone().unwrap_or_else(|| Report::blank(group)),
                history.points.back().and_then(|point| point.2),
            )
        });
        let sample = |(report, changes_per_second): (Report, _)| {
            let process = Process::find(self.home(), &report.group);
            GroupSample { report: report.with_process(process), changes_per_second }
        };
        *locked(&self.latest) =
            Arc::new(known.chain(broken.into_iter().map(|report| (report, None))).map(sample).collect());
        *looked = Some(Instant::now());
        self.latest()
    }

    pub async fn keep_looking(self: Arc<Self>) {
        loop {
            tokio::time::sleep(BACKGROUND).await;
            self.look().await;
        }
    }

    pub fn history(&self) -> Json {
        let series = |((group, stream), watched): (&(String, String), &WatchedGroup)| {
            let history = locked(&watched.history);
            json!({"group": group, "stream": stream, "points": history.points})
        };
        json!({"series": locked(&self.watched).iter().map(series).collect::<Vec<_>>()})
    }
}
