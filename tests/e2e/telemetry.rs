//! Metrics, traces, logs and health.

use crate::{NOTES, assert_caught_up, world};
use serde_json::Value;
use strait_test_support::{Collector, Engine, Process, Prometheus, ask, eventually, root};

#[test]
fn prometheus_scrapes_all_that_the_dashboard_and_the_alerts_use() {
    const TOKEN: &str = "0123456789abcdef";
    let world = world(&format!("{NOTES} CREATE TABLE \"a\"\"b\\c\" (id int PRIMARY KEY);"));
    let target = world.target(Engine::Postgres);
    world.capture_file("TABLE S.*;");
    let group = world.loading_sink_file(&target);
    world.write("dirprm/mgr.prm", "AUTOSTART ER *");
    let mut manager = Process::start(world.command(&["manager"]).env("STRAIT_TOKEN", TOKEN), None);
    let prometheus = Prometheus::scraping(&manager.word_after("The web page is at "), TOKEN);
    world.wait_for(&group);
    world.source.run("INSERT INTO notes SELECT n, 'x' FROM generate_series(3, 9) n");
    eventually("both have counted", || prometheus.query("strait_changes_total{operation='insert'} > 0") == [7.0; 2]);

    let dashboard: Value =
        std::fs::read_to_string(root().join("deploy/monitoring/dashboard.json")).unwrap().parse().unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let queries: Vec<_> = panels.flat_map(|panel| panel["targets"].as_array().unwrap()).collect();
    let rules = prometheus.rules();
    assert!(!queries.is_empty() && !rules.is_empty());
    for query in queries {
        let query = query["expr"].as_str().unwrap().replace("$group", ".*").replace("$__rate_interval", "1m");
        eventually(&format!("{query} has a result"), || !prometheus.query(&query).is_empty());
    }
    for rule in &rules {
        let words = rule["query"].as_str().unwrap().split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        for name in words.filter(|word| word.starts_with("strait_")) {
            assert!(!prometheus.query(name).is_empty(), "{} uses {name}", rule["name"]);
        }
    }

    let alerts = "ALERTS{alertname='StraitGroupFailed'}";
    assert!(prometheus.query(alerts).is_empty());
    [&target, &world.source].into_iter().for_each(|side| drop(side.run("INSERT INTO notes VALUES (10, 'x')")));
    eventually("the alert is raised", || prometheus.query(alerts) == [1.0]);
}

#[test]
fn one_trace_spans_capture_and_sink_and_each_has_metrics_health_and_json_logs() {
    let world = world(NOTES);
    let collector = Collector::start();
    let target = world.target(Engine::MySql);
    world.capture_file("TABLE S.*;");
    let group = world.loading_sink_file(&target);
    let settings = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &*collector.url),
        ("OTEL_METRIC_EXPORT_INTERVAL", "500"),
        ("OTEL_BSP_SCHEDULE_DELAY", "200"),
        ("STRAIT_LOG_FORMAT", "json"),
    ];
    let start = |arguments: [&str; 2]| Process::start(world.command(&arguments).envs(settings), None);
    let health = |process: &mut Process| {
        let url = process.word_after("health and metrics are at ");
        let url = url.split('"').next().unwrap();
        ["healthz", "readyz", "metrics"].map(|path| ask("GET", &format!("{url}/{path}"), &[]).status)
    };
    let mut sink = start(["sink", &group]);
    assert_eq!(health(&mut sink), [200, 503, 200]);
    let mut capture = start(["capture", "ext"]);
    world.wait_for(&group);
    world.source.run("INSERT INTO notes VALUES (3, 'three'), (4, 'four')");
    assert_caught_up(&world, &group, &target);
    assert_eq!([health(&mut capture), health(&mut sink)], [[200; 3]; 2]);

    eventually("a span of the sink continues one of the capture", || {
        let spans = collector.spans();
        let of = |service, name| spans.iter().filter(move |span| span.service == service && span.name == name);
        of("strait-sink", "apply")
            .any(|apply| of("strait-capture", "publish").any(|own| own.trace == apply.trace && own.id == apply.parent))
    });
    for service in ["strait-capture", "strait-sink"] {
        eventually("the changes are counted", || collector.metric(service, "strait_changes") == Some(2.0));
    }
    for line in (capture.stop().all + &sink.stop().all).lines() {
        let line: Value = line.parse().expect(line);
        assert!(["time", "level", "message"].iter().all(|field| line[field].is_string()), "{line}");
    }
}
