//! The HTTP server that every service has.

mod api;
mod guard;
mod jobs;
mod token;

pub use api::{GroupControl, page_routes};
pub use guard::Hosts;

use crate::monitor::Monitor;
use crate::report::error_json;
use crate::telemetry::metrics::exposition;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use guard::Guard;
use serde_json::{Value, json};
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use strait_runtime::process::Task;
use strait_runtime::{Class, Code, Error, Result, Secret};
use token::{HomeToken, Link};
use tokio::net::TcpListener;

pub const USUAL_PORT: u16 = 7809;

pub struct Refusal(StatusCode, Error);

pub type Answer = Result<Json<Value>, Refusal>;

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match (error.code, error.code.class()) {
            (Code::Internal, _) => StatusCode::INTERNAL_SERVER_ERROR,
            (_, Class::Retry) => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::CONFLICT,
        };
        Self(status, error)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(json!({"error": error_json(&self.1)}))).into_response()
    }
}

pub fn answer(outcome: Result<String>) -> Answer {
    Ok(Json(json!({"message": outcome?})))
}

/// They tell nothing, so they need no token.
pub fn health_routes(is_ready: impl Fn() -> bool + Clone + Send + Sync + 'static) -> Router {
    let readiness = move || {
        std::future::ready(match is_ready() {
            true => (StatusCode::OK, "ready\n"),
            false => (StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
        })
    };
    Router::new().route("/healthz", get("ok\n")).route("/readyz", get(readiness))
}

pub fn metrics_routes(monitor: Arc<Monitor>) -> Router {
    let kind = [("content-type", "text/plain; version=0.0.4; charset=utf-8")];
    Router::new().route("/metrics", get(move || async move { (kind, exposition(&monitor.look().await)) }))
}

pub struct Server {
    listener: TcpListener,
    guard: Guard,
    pub address: SocketAddr,
}

impl Server {
    pub async fn bind(address: &str) -> Result<Self> {
        let unusable = |error: std::io::Error| {
            let code = if error.kind() == std::io::ErrorKind::AddrInUse { Code::AlreadyRunning } else { Code::Usage };
            Error::new(code, format!("cannot listen on {address}: {error}"))
                .remedy("name another HOST:PORT with --listen or STRAIT_LISTEN, or the manager's PORT")
        };
        let places: Vec<_> = tokio::net::lookup_host(address).await.map_err(unusable)?.collect();
        // Before anything is opened.
        let guard = Guard::new(places.iter().all(|place| place.ip().is_loopback()))?;
        let listener = TcpListener::bind(&*places).await.map_err(unusable)?;
        Ok(Self { address: listener.local_addr().map_err(unusable)?, listener, guard })
    }

    /// With no address, takes `port` on loopback, or failing that any that is free.
    pub async fn bind_or_choose(address: Option<&str>, port: u16) -> Result<Self> {
        match Self::bind(address.unwrap_or(&format!("127.0.0.1:{port}"))).await {
            Err(error) if error.code == Code::AlreadyRunning && address.is_none() => Self::bind("127.0.0.1:0").await,
            bound => bound,
        }
    }

    /// For a server that has the page. Unless STRAIT_TOKEN is set, its API takes the token of the home folder.
    pub fn with_api(mut self, home: &Path) -> Result<Self> {
        if self.guard.token.is_none() {
            self.guard.home_token = Some(HomeToken::open(home)?);
        }
        Ok(self)
    }

    pub fn link(&self) -> Link {
        Link { address: self.address, token: self.guard.home_token.clone() }
    }

    pub fn key(&self) -> &Secret {
        &self.guard.key
    }

    pub fn serve(self, open: Router, guarded: Router) -> Task<()> {
        let missing = async || {
            Refusal(
                StatusCode::NOT_FOUND,
                Error::new(Code::Usage, "there is no such route").remedy("see docs/reference/monitoring.md"),
            )
        };
        let guard = axum::middleware::from_fn_with_state(Arc::new(self.guard), guard::check);
        let routes = open.merge(guarded.fallback(missing).layer(guard));
        Task(tokio::spawn(async move { drop(axum::serve(self.listener, routes).await) }))
    }
}
