//! The web page, and the JSON API under it. `docs/reference/monitoring.md` describes the routes.

use super::{Answer, Refusal, answer};
use crate::inventory::no_such_group;
use crate::monitor::{GroupSample, Monitor};
use crate::report::Report;
use async_trait::async_trait;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::json;
use std::sync::Arc;
use std::time::Duration;
use strait_params::{Group, SinkConfig};
use strait_runtime::process::{blocking, host_name, now_ms};
use strait_runtime::{Code, Error};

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

    /// Starts or stops a group, and says what has become of it.
    async fn switch(&self, name: &str, on: bool) -> strait_runtime::Result<String>;
}

#[derive(Clone)]
struct App {
    monitor: Arc<Monitor>,
    group_control: Arc<dyn GroupControl>,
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

    /// It is seen through even if the caller goes away.
    async fn switch(self, name: String, on: bool) -> Answer {
        self.check_name(&name)?;
        let switching = async move {
            let outcome = self.group_control.switch(&name, on).await;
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
        json["can_start"] = can_start.into();
        json["can_stop"] = can_stop.into();
        json
    };
    let version = env!("CARGO_PKG_VERSION");
    let groups = app.monitor.look().await.iter().map(group).collect::<Vec<_>>();
    Ok(Json(json!({"version": version, "server": server, "host": host_name(), "now_ms": now_ms(), "groups": groups})))
}

async fn discards(State(app): State<App>, Path(name): Path<String>) -> Answer {
    let config = app.sink(&name)?;
    let file = config.discards.path.display().to_string();
    let discards = blocking(move || strait_sink::latest_discards(&config, MOST_DISCARDS)).await?;
    Ok(Json(json!({"file": file, "discards": discards})))
}

async fn verified(State(app): State<App>, Path(name): Path<String>) -> Answer {
    Ok(Json(crate::verdict::kept_result(app.monitor.home(), &app.sink(&name)?.name)))
}

pub fn page_routes(monitor: Arc<Monitor>, group_control: Arc<dyn GroupControl>) -> Router {
    let mut routes = Router::new()
        .route("/api/groups", get(groups))
        .route("/api/history", get(async |State(app): State<App>| Json(app.monitor.history())))
        .route("/api/groups/{name}/discards", get(discards))
        .route("/api/groups/{name}/verify", get(verified))
        .route("/api/groups/{name}/start", post(|State(app): State<App>, Path(name)| app.switch(name, true)))
        .route("/api/groups/{name}/stop", post(|State(app): State<App>, Path(name)| app.switch(name, false)));
    for (name, text) in files!(
        "index.html",
        "style.css",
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
    routes.with_state(App { monitor, group_control })
}
