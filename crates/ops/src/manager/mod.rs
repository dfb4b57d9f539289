//! `strait manager`: runs a home folder's groups as processes of their own, and serves the web page.

pub mod control;
mod lag;
mod managed;
mod supervisor;

pub use lag::clock_text;
pub use managed::run_managed;
pub use supervisor::Supervisor;

use crate::http::{GroupControl, Server, USUAL_PORT, answer, health_routes, metrics_routes, page_routes};
use crate::inventory::MANAGER;
use crate::journal::{self, log_error, ogg};
use crate::monitor::{Monitor, Subjects};
use crate::process::Claim;
use crate::report::Report;
use crate::site::Site;
use async_trait::async_trait;
use axum::extract::State;
use axum::routing::post;
use axum::{Json, Router};
use control::StartRequest;
use std::sync::Arc;
use std::time::Duration;
use strait_runtime::process::shutdown_on_signal;
use strait_runtime::{Phase, Result, Shutdown};
use strait_sink::Start;
use tokio::time::sleep;

const PATROL_INTERVAL: Duration = Duration::from_millis(500);

#[async_trait]
impl GroupControl for Supervisor {
    fn server(&self) -> &'static str {
        "manager"
    }

    fn lag_limit(&self) -> Option<Duration> {
        self.config().lag_critical
    }

    fn is_on(&self, report: &Report) -> bool {
        report.process.as_ref().is_some_and(|process| process.is_running)
    }

    async fn switch(&self, name: &str, start: Option<Start>) -> Result<String> {
        match start {
            Some(start) => self.start(name, start, false).await,
            None => self.stop(name).await,
        }
    }
}

fn control_routes(supervisor: Arc<Supervisor>) -> Router {
    let start = async |State(supervisor): State<Arc<Supervisor>>, Json(request): Json<StartRequest>| {
        answer(supervisor.start(&request.group, request.start(), request.drops_csn).await)
    };
    let refresh = async |State(supervisor): State<Arc<Supervisor>>| answer(supervisor.refresh());
    Router::new().route("/control/start", post(start)).route("/control/refresh", post(refresh)).with_state(supervisor)
}

async fn manage(site: &Site, listen: Option<&str>, claim: &Claim, shutdown: &Shutdown) -> Result<()> {
    let config = site.home()?.manager()?;
    let server = Server::bind(listen.unwrap_or(&format!("127.0.0.1:{}", config.port.unwrap_or(USUAL_PORT)))).await?;
    let server = server.with_api(&site.folder)?;
    let link = server.link();
    let address = server.address;
    let key = server.key().expose().to_owned();
    let boot_delay = config.boot_delay;
    let supervisor = Arc::new(Supervisor::new(site, config));
    let monitor = Monitor::new(Subjects::Home(site.clone()));
    crate::telemetry::export_metrics("manager", &monitor)?;
    let page = page_routes(site, monitor.clone(), supervisor.clone());
    let _serving = server.serve(
        health_routes(|| true),
        page.merge(metrics_routes(monitor.clone())).merge(control_routes(supervisor.clone())),
    );
    tracing::info!(
        ogg = ogg::MANAGER_STARTED,
        "Manager started (port {}). The web page is at http://{address}",
        address.port()
    );
    link.show();
    // The console's START MGR returns at this record, and a script may then expect AUTOSTART's groups.
    if boot_delay.is_zero() {
        supervisor.autostart().await?;
    }
    claim.update(|record| (record.phase, record.control) = (Phase::Running, Some((address, key))))?;
    let supervising = async {
        if !boot_delay.is_zero() {
            sleep(boot_delay).await;
            supervisor.autostart().await.unwrap_or_else(|error| log_error(&error));
        }
        loop {
            supervisor.supervise_all().await;
            sleep(PATROL_INTERVAL).await;
        }
    };
    tokio::select! {
        () = shutdown.cancelled() => {}
        () = supervising => {}
        never = lag::report_for_ever(&supervisor, &monitor) => match never {},
    }
    tracing::info!(ogg = ogg::MANAGER_STOPPING, "Manager is stopping. Its groups go on.");
    Ok(())
}

/// With `is_detached` it leaves its terminal, as when the console has started it.
pub async fn run_manager(site: &Site, listen: Option<&str>, is_detached: bool) -> Result<()> {
    if is_detached {
        let _ = rustix::process::setsid();
    }
    let shutdown = shutdown_on_signal()?;
    let claim = Claim::take(&site.folder, MANAGER, None).await?;
    let managing = async {
        journal::begin_report(&site.folder, MANAGER, !is_detached)?;
        manage(site, listen, &claim, &shutdown).await.inspect_err(log_error)
    };
    let outcome = managing.await;
    claim.finish(&outcome);
    outcome
}
