//! A real Prometheus, and a receiver of OTLP.

use crate::{Process, block_on, get_json, root, tool};
use axum::body::Bytes;
use axum::routing::post;
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value::Value::StringValue;
use opentelemetry_proto::tonic::metrics::v1::{metric::Data, number_data_point::Value::AsDouble};
use prost::Message;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::process::Command;
use std::sync::{Arc, Mutex};
use tempfile::TempDir;

/// It has the alert rules of `deploy/monitoring`.
pub struct Prometheus {
    url: String,
    _process: Process,
    _folder: TempDir,
}

impl Prometheus {
    pub fn scraping(url: &str, token: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let target = url.trim_start_matches("http://");
        let job = json!({"job_name": "strait", "authorization": {"credentials": token}, "static_configs": [{"targets": [target]}]});
        let settings = json!({
            "global": {"scrape_interval": "2s", "evaluation_interval": "1s"},
            "rule_files": [root().join("deploy/monitoring/alerts.yaml")],
            "scrape_configs": [job],
        });
        std::fs::write(folder.path().join("prometheus.yml"), settings.to_string()).unwrap();
        let mut command = Command::new(tool("prometheus/bin/prometheus"));
        let address = crate::free_address();
        command.arg(format!("--web.listen-address={address}")).env_clear().current_dir(&folder);
        let mut process = Process::start(&mut command, None);
        process.await_log("ready to receive web requests");
        Self { url: format!("http://{address}/api/v1"), _process: process, _folder: folder }
    }

    /// The value of each series.
    #[track_caller]
    pub fn query(&self, expression: &str) -> Vec<f64> {
        let url = url::Url::parse_with_params(&format!("{}/query", self.url), [("query", expression)]).unwrap();
        let answer = get_json(url.as_str());
        let series = answer["data"]["result"].as_array().unwrap().iter();
        series.map(|series| series["value"][1].as_str().unwrap().parse().unwrap()).collect()
    }

    pub fn rules(&self) -> Vec<Value> {
        let groups = get_json(&format!("{}/rules", self.url))["data"]["groups"].take();
        groups.as_array().unwrap().iter().flat_map(|group| group["rules"].as_array().unwrap().clone()).collect()
    }
}

#[derive(Clone, Debug)]
pub struct Span {
    pub service: String,
    pub name: String,
    pub trace: Vec<u8>,
    pub id: Vec<u8>,
    pub parent: Vec<u8>,
}

#[derive(Default)]
struct Received {
    spans: Vec<Span>,
    /// The latest sum of each metric's series, by service and name.
    metrics: BTreeMap<(String, String), f64>,
}

fn service(resource: Option<opentelemetry_proto::tonic::resource::v1::Resource>) -> String {
    let name = resource.unwrap().attributes.into_iter().find(|attribute| attribute.key == "service.name");
    let Some(StringValue(name)) = name.unwrap().value.unwrap().value else { panic!("service.name is no text") };
    name
}

impl Received {
    fn add_spans(&mut self, body: Bytes) {
        for batch in ExportTraceServiceRequest::decode(body).unwrap().resource_spans {
            let service = service(batch.resource);
            self.spans.extend(batch.scope_spans.into_iter().flat_map(|scope| scope.spans).map(|span| Span {
                service: service.clone(),
                name: span.name,
                trace: span.trace_id,
                id: span.span_id,
                parent: span.parent_span_id,
            }));
        }
    }

    fn add_metrics(&mut self, body: Bytes) {
        for batch in ExportMetricsServiceRequest::decode(body).unwrap().resource_metrics {
            let service = service(batch.resource);
            for metric in batch.scope_metrics.into_iter().flat_map(|scope| scope.metrics) {
                let points = match metric.data {
                    Some(Data::Gauge(gauge)) => gauge.data_points,
                    Some(Data::Sum(sum)) => sum.data_points,
                    other => panic!("{} is {other:?}", metric.name),
                };
                let values =
                    points.iter().map(|point| if let Some(AsDouble(value)) = point.value { value } else { 0.0 });
                self.metrics.insert((service.clone(), metric.name), values.sum());
            }
        }
    }
}

pub struct Collector {
    pub url: String,
    received: Arc<Mutex<Received>>,
}

impl Collector {
    pub fn start() -> Self {
        let received = Arc::new(Mutex::new(Received::default()));
        let route = |add: fn(&mut Received, Bytes)| {
            let received = received.clone();
            post(move |body: Bytes| async move { add(&mut received.lock().unwrap(), body) })
        };
        let routes = axum::Router::new()
            .route("/v1/traces", route(Received::add_spans))
            .route("/v1/metrics", route(Received::add_metrics));
        let url = block_on(async {
            let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
            let url = format!("http://{}", listener.local_addr().unwrap());
            tokio::spawn(axum::serve(listener, routes).into_future());
            url
        });
        Self { url, received }
    }

    pub fn spans(&self) -> Vec<Span> {
        self.received.lock().unwrap().spans.clone()
    }

    pub fn metric(&self, service: &str, name: &str) -> Option<f64> {
        self.received.lock().unwrap().metrics.get(&(service.into(), name.into())).copied()
    }
}
