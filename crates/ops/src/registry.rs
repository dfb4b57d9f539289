//! `strait registry`: the built-in registry over the reading half of Confluent's API.

use crate::http::{Hosts, health_routes};
use axum::extract::{Path, Request, State};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};
use std::sync::Arc;
use strait_bus::{Bus, Registry, SchemaLog};
use strait_params::Home;
use strait_runtime::process::shutdown_on_signal;
use strait_runtime::{Code, Error, Result};

/// Confluent's error code, whose first three digits are the HTTP status, and a message.
struct Refusal(u32, String);

type Answer = Result<Json<Value>, Refusal>;

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16((self.0 / 100) as u16).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        (status, Json(json!({"error_code": self.0, "message": self.1}))).into_response()
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self(if error.is_retryable() { 50301 } else { 50001 }, error.message)
    }
}

async fn log(registry: &Registry) -> Result<Arc<SchemaLog>> {
    Ok(registry.log().await?.unwrap_or_default())
}

async fn schema_by_id(State(registry): State<Registry>, Path(id): Path<u32>) -> Answer {
    match registry.schema(id).await {
        Ok(schema) => Ok(Json(json!({"schema": schema}))),
        Err(error) if error.code == Code::Unreadable => Err(Refusal(40403, format!("Schema {id} not found"))),
        Err(error) => Err(error.into()),
    }
}

async fn versions_of_id(State(registry): State<Registry>, Path(id): Path<u32>) -> Answer {
    let version = |(subject, ids): (&String, &Vec<u32>)| {
        Some(json!({"subject": subject, "version": ids.iter().position(|other| *other == id)? + 1}))
    };
    Ok(Json(log(&registry).await?.subjects.iter().filter_map(version).collect()))
}

async fn subjects(State(registry): State<Registry>) -> Answer {
    Ok(Json(log(&registry).await?.subjects.keys().map(String::as_str).collect()))
}

fn ids_of<'a>(log: &'a SchemaLog, subject: &str) -> Result<&'a Vec<u32>, Refusal> {
    log.subjects.get(subject).ok_or_else(|| Refusal(40401, format!("Subject '{subject}' not found")))
}

fn version_json(log: &SchemaLog, subject: &str, version: usize) -> Option<Json<Value>> {
    let id = log.subjects.get(subject)?.get(version.checked_sub(1)?)?;
    Some(Json(json!({"subject": subject, "version": version, "id": id, "schema": log.schemas.get(id)?})))
}

async fn versions(State(registry): State<Registry>, Path(subject): Path<String>) -> Answer {
    Ok(Json((1..=ids_of(&*log(&registry).await?, &subject)?.len()).collect()))
}

async fn version(State(registry): State<Registry>, Path((subject, version)): Path<(String, String)>) -> Answer {
    let log = log(&registry).await?;
    let latest = ids_of(&log, &subject)?.len();
    let number = if ["latest", "-1"].contains(&&*version) { latest } else { version.parse().unwrap_or(0) };
    version_json(&log, &subject, number).ok_or_else(|| Refusal(40402, format!("Version {version} not found")))
}

fn bare(Json(answer): Json<Value>) -> Json<Value> {
    Json(answer["schema"].as_str().and_then(|schema| schema.parse().ok()).unwrap_or_default())
}

/// Despite its method, this only looks a schema up.
async fn look_up(State(registry): State<Registry>, Path(subject): Path<String>, body: String) -> Answer {
    let log = log(&registry).await?;
    let wanted = bare(Json(body.parse().unwrap_or_default())).0;
    let is_wanted = |id: &u32| log.schemas[id].parse::<Value>().is_ok_and(|schema| schema == wanted);
    let found = ids_of(&log, &subject)?.iter().position(is_wanted);
    found
        .and_then(|index| version_json(&log, &subject, index + 1))
        .ok_or_else(|| Refusal(40403, "Schema not found".into()))
}

/// A page on another site could otherwise read the tables' definitions, by pointing its own name at this address.
async fn check_host(State(hosts): State<Arc<Hosts>>, request: Request, next: Next) -> Response {
    match hosts.admit(request.headers()) {
        Ok(()) => next.run(request).await,
        Err(error) => {
            Refusal(40301, format!("{}: {}", error.message, error.remedy.unwrap_or_default())).into_response()
        }
    }
}

pub async fn serve_registry(home: &Home, listen: &str) -> Result<()> {
    let mut settings = home.bus();
    // STRAIT_REGISTRY may well name this very server.
    settings.registry = None;
    let registry = Registry::new(&Bus::new(&settings)?)?;
    log(&registry).await?;
    let no_rule = get(|| async { Json(json!({"compatibilityLevel": "NONE"})) });
    let routes = Router::new()
        .route("/schemas/ids/{id}", get(schema_by_id))
        .route("/schemas/ids/{id}/schema", get(|state, path| async { schema_by_id(state, path).await.map(bare) }))
        .route("/schemas/ids/{id}/versions", get(versions_of_id))
        .route("/schemas/types", get(|| async { Json(["AVRO"]) }))
        .route("/subjects", get(subjects))
        .route("/subjects/{subject}", post(look_up))
        .route("/subjects/{subject}/versions", get(versions))
        .route("/subjects/{subject}/versions/{version}", get(version))
        .route(
            "/subjects/{subject}/versions/{version}/schema",
            get(|state, path| async { version(state, path).await.map(bare) }),
        )
        .route("/config", no_rule.clone())
        .route("/config/{subject}", no_rule)
        .method_not_allowed_fallback(|| async { Refusal(40501, "Strait's built-in registry is read-only".into()) })
        .fallback(|| async { Refusal(40400, "Not found".into()) })
        .with_state(registry);
    let unusable = |error| {
        Error::new(Code::Usage, format!("cannot listen on {listen}: {error}")).remedy("pass --listen HOST:PORT")
    };
    let listener = tokio::net::TcpListener::bind(listen).await.map_err(unusable)?;
    let hosts = Arc::new(Hosts::new(!listener.local_addr().map_err(unusable)?.ip().is_loopback()));
    let routes = routes.layer(axum::middleware::from_fn_with_state(hosts, check_host)).merge(health_routes(|| true));
    let shutdown = shutdown_on_signal()?;
    tracing::info!("the registry is at http://{}", listener.local_addr().map_err(unusable)?);
    let served = shutdown.run_until_cancelled(axum::serve(listener, routes).into_future()).await;
    served.transpose().map(drop).map_err(Error::internal)
}
