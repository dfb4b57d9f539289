//! The web page, and the JSON API under it. `docs/reference/monitoring.md` describes the routes.

use super::jobs::{Job, Jobs};
use super::{Answer, Refusal, answer};
use crate::inventory::no_such_group;
use crate::monitor::{GroupSample, Monitor};
use crate::report::Report;
use crate::site::Site;
use async_trait::async_trait;
use axum::extract::rejection::{JsonRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::json;
use std::sync::Arc;
use std::time::Duration;
use strait_bus::Stream;
use strait_params::{Group, SinkConfig};
use strait_runtime::process::{host_name, now_ms};
use strait_runtime::{Code, Error, Handle};
use strait_schemas::{Csn, TableName};
use strait_sink::{Sink, Skip, Start};

const MOST_DISCARDS: usize = 100;
/// Unless LAGCRITICAL says otherwise.
const LAGGING: Duration = Duration::from_secs(60);

macro_rules! files {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../web/", $name)))),*] };
}

/// Who starts and stops the groups.
#[async_trait]
pub trait GroupControl: Send + Sync {
    /// The command that serves the page.
    fn server(&self) -> &'static str;

    /// The lag from which the page shows a group as lagging, if the user has set one.
    fn lag_limit(&self) -> Option<Duration> {
        None
    }

    fn is_on(&self, report: &Report) -> bool;

    /// Starts a group, or with no `start` stops it, and says what has become of it.
    async fn switch(&self, name: &str, start: Option<Start>) -> strait_runtime::Result<String>;
}

#[derive(Clone)]
struct App {
    monitor: Arc<Monitor>,
    group_control: Arc<dyn GroupControl>,
    site: Site,
    jobs: Jobs,
}

/// The transaction that a sink has stopped at, if skipping that is among its remedies.
fn skippable(report: &Report) -> Option<Csn> {
    let error = Error::parse(report.detail.as_ref().filter(|_| report.state == crate::state::State::Failed)?)?;
    Handle::skipped_in(&error.remedy?)
}

#[derive(Deserialize)]
struct SkipRequest {
    /// As text, since a browser's numbers would round it.
    csn: String,
}

#[derive(Deserialize)]
struct LoadRequest {
    table: String,
}

#[derive(Deserialize)]
struct Page {
    #[serde(default)]
    from: usize,
}

fn malformed(rejection: impl std::error::Error) -> Refusal {
    Refusal(StatusCode::BAD_REQUEST, Error::new(Code::Usage, rejection.to_string()))
}

impl App {
    /// Whether it can be started, and whether stopped.
    fn choices(&self, report: &Report) -> (bool, bool) {
        let is_on = self.group_control.is_on(report);
        (!is_on && report.kind != "unknown", is_on)
    }

    fn check_name(&self, name: &str) -> Result<Option<Group>, Refusal> {
        let (groups, broken) = self.monitor.groups();
        match groups.into_iter().find(|group| group.name().eq_ignore_ascii_case(name)) {
            None if !broken.iter().any(|report| report.group.eq_ignore_ascii_case(name)) => {
                Err(Refusal(StatusCode::NOT_FOUND, no_such_group(name)))
            }
            found => Ok(found),
        }
    }

    fn sink(&self, name: &str) -> Result<SinkConfig, Refusal> {
        let Some(Group::Sink(config)) = self.check_name(name)? else {
            return Err(Refusal(StatusCode::NOT_FOUND, Error::new(Code::Usage, format!("{name} is not a sink"))));
        };
        Ok(config)
    }

    fn begin(&self, name: &str, job: &Job) -> Answer {
        answer(self.jobs.start(job, &self.site, &self.sink(name)?))
    }

    /// It is seen through even if the caller goes away.
    async fn switch(self, name: String, start: Option<Start>) -> Answer {
        self.check_name(&name)?;
        let switching = async move {
            let outcome = self.group_control.switch(&name, start).await;
            self.monitor.forget().await;
            outcome
        };
        answer(tokio::spawn(switching).await.map_err(Error::from)?)
    }
}

async fn groups(State(app): State<App>) -> Answer {
    let server = app.group_control.server();
    let lag_limit = app.group_control.lag_limit().unwrap_or(LAGGING);
    let group = |GroupSample { report, changes_per_second }: &GroupSample| {
        let mut json = report.json();
        let (can_start, can_stop) = app.choices(report);
        json["is_lagging"] = report.lag_seconds().is_some_and(|lag| lag > lag_limit.as_secs_f64()).into();
        json["changes_per_second"] = (*changes_per_second).into();
        json["is_stream_unreached"] = report.is_stream_unreached.into();
        json["doubt"] = crate::verdict::doubt(app.monitor.home(), report).into();
        json["skippable_csn"] = skippable(report).filter(|_| can_start).map(|csn| csn.to_string()).into();
        json["job"] = app.jobs.json(&report.group);
        json["can_start"] = can_start.into();
        json["can_stop"] = can_stop.into();
        json
    };
    let version = env!("CARGO_PKG_VERSION");
    let groups = app.monitor.look().await.iter().map(group).collect::<Vec<_>>();
    Ok(Json(json!({"version": version, "server": server, "host": host_name(), "now_ms": now_ms(), "groups": groups})))
}

async fn discards(
    State(app): State<App>,
    Path(name): Path<String>,
    page: Result<Query<Page>, QueryRejection>,
) -> Answer {
    let Query(Page { from }) = page.map_err(malformed)?;
    let config = app.sink(&name)?;
    let file = config.discards.path.display().to_string();
    let all = Sink::new(config)?.waiting_discards().await?;
    let shown: Vec<_> = all.discards.iter().skip(from).take(MOST_DISCARDS).collect();
    Ok(Json(
        json!({"file": file, "waiting": all.discards.len(), "settled": all.settled, "from": from, "discards": shown}),
    ))
}

/// Only the transaction that the sink stands at, so that a page which is out of date skips nothing else.
async fn skip(
    State(app): State<App>,
    Path(name): Path<String>,
    request: Result<Json<SkipRequest>, JsonRejection>,
) -> Answer {
    let Json(SkipRequest { csn }) = request.map_err(malformed)?;
    let sink = app.sink(&name)?.name;
    app.monitor.forget().await;
    let samples = app.monitor.look().await;
    let failed =
        samples.iter().filter(|sample| sample.report.group == sink).find_map(|sample| skippable(&sample.report));
    let Some(csn) = failed.filter(|failed| failed.to_string() == csn) else {
        let error = Error::new(Code::Usage, format!("{sink} has not stopped at that transaction"));
        return Err(error.remedy("look at its state again").into());
    };
    app.switch(name, Some(Start { skip: Some(Skip::Transaction(csn)), ..Start::default() })).await
}

async fn load(
    State(app): State<App>,
    Path(name): Path<String>,
    request: Result<Json<LoadRequest>, JsonRejection>,
) -> Answer {
    let Json(LoadRequest { table }) = request.map_err(malformed)?;
    let sink = app.sink(&name)?;
    let state = Stream::new(&sink.bus, &sink.stream)?.state().await?;
    let mut names = state.tables.values().filter(|record| record.left.is_none()).map(|record| &record.def.name);
    let pattern = names.find(|own| own.to_string() == table).map(TableName::quoted_pattern);
    let unknown = || Refusal(StatusCode::NOT_FOUND, Error::new(Code::Usage, "the stream has no such table"));
    app.begin(&name, &Job::Load(pattern.ok_or_else(unknown)?))
}

async fn verified(State(app): State<App>, Path(name): Path<String>) -> Answer {
    Ok(Json(crate::verdict::kept_result(app.monitor.home(), &app.sink(&name)?.name)))
}

pub fn page_routes(site: &Site, monitor: Arc<Monitor>, group_control: Arc<dyn GroupControl>) -> Router {
    let mut routes = Router::new()
        .route("/api/groups", get(groups))
        .route("/api/history", get(async |State(app): State<App>| Json(app.monitor.history())))
        .route("/api/groups/{name}/discards", get(discards))
        .route(
            "/api/groups/{name}/verify",
            get(verified).post(async |State(app): State<App>, Path(name): Path<String>| app.begin(&name, &Job::Verify)),
        )
        .route(
            "/api/groups/{name}/start",
            post(|State(app): State<App>, Path(name)| app.switch(name, Some(Start::default()))),
        )
        .route("/api/groups/{name}/stop", post(|State(app): State<App>, Path(name)| app.switch(name, None)))
        .route("/api/groups/{name}/skip", post(skip))
        .route("/api/groups/{name}/load", post(load))
        .route(
            "/api/groups/{name}/replay",
            post(async |State(app): State<App>, Path(name): Path<String>| app.begin(&name, &Job::Replay)),
        );
    for (name, text) in files!(
        "index.html",
        "style.css",
        "actions.js",
        "api.js",
        "charts.js",
        "details.js",
        "dom.js",
        "format.js",
        "main.js",
        "reports.js",
        "topology.js",
        "verdict.js",
        "widgets.js"
    ) {
        let (path, kind) = match name.rsplit('.').next() {
            Some("html") => ("", "text/html; charset=utf-8"),
            Some("css") => (name, "text/css; charset=utf-8"),
            _ => (name, "text/javascript; charset=utf-8"),
        };
        routes = routes.route(&format!("/{path}"), get(([("content-type", kind)], text)));
    }
    routes.with_state(App { monitor, group_control, site: site.clone(), jobs: Jobs::default() })
}
