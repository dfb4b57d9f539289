//! `strait check --print-kafka`: the topics and rights that groups need, as commands for Kafka's administrator.

use crate::terminal::say;
use std::collections::BTreeMap;
use strait_bus::{Purpose, Stream};
use strait_capture::Capture;
use strait_params::{CaptureConfig, Group, Home, Input};
use strait_runtime::{Code, Error, Result, shell_word};

fn create_topic(stream: &Stream, topic: &str, purpose: Purpose, mut settings: BTreeMap<String, String>) -> String {
    let setting = |(name, value): (String, String)| match name.as_str() {
        "replication.factor" => format!(" --replication-factor {}", shell_word(&value)),
        _ => format!(" --config {}={}", shell_word(name), shell_word(value)),
    };
    settings.extend(stream.kafka().topic_settings(purpose));
    let settings: String = settings.into_iter().map(setting).collect();
    format!("kafka-topics.sh --create --if-not-exists --topic {topic} --partitions 1{settings}")
}

/// `capture` is the one that writes the stream.
fn rights(stream: &Stream, capture: Option<&CaptureConfig>) -> Vec<String> {
    let (is_capture, kept_for) = (capture.is_some(), capture.map_or(&[][..], |capture| &capture.keeping.groups));
    let (names, options) = (stream.kafka().names(), &stream.kafka().config().kafka_options);
    let user = options.iter().rfind(|(name, _)| name == "sasl.username").map_or("USER", |(_, user)| user.expose());
    let grant = |operations: &[&str], resource: &str, name: &str, pattern: &str| {
        let operations: String = operations.iter().map(|operation| format!(" --operation {operation}")).collect();
        let principal = shell_word(&format!("User:{user}"));
        format!(
            "kafka-acls.sh --add --allow-principal {principal}{operations} --{resource} {name} --resource-pattern-type {pattern}"
        )
    };
    let on_topics: &[&str] = if is_capture { &["Read", "Write", "DescribeConfigs"] } else { &["Read"] };
    let trims: &[&str] = if is_capture { &["Delete"] } else { &[] };
    let mut grants = vec![
        grant(&[on_topics, trims].concat(), "topic", &names.stream_prefix(stream.name()), "prefixed"),
        grant(&["Read"], "group", &names.client_prefix(), "prefixed"),
        match is_capture {
            true => grant(&["Write"], "transactional-id", &names.transactional_id(stream.name()), "literal"),
            false => grant(&["Write"], "topic", &stream.state_topic(), "literal"),
        },
    ];
    grants.extend(kept_for.iter().map(|group| grant(&["Describe"], "group", &shell_word(group), "literal")));
    grants
        .extend(stream.registry().address().is_none().then(|| grant(on_topics, "topic", &names.schemas(), "literal")));
    grants
}

pub async fn print_kafka_needs(home: &Home, names: &[String], offline: bool) -> Result<()> {
    say("# Add --bootstrap-server, and --command-config if needed, to each command.");
    if names.is_empty() {
        return Err(Error::new(Code::Usage, "--print-kafka needs a group").remedy("name one or more"));
    }
    for group in names.iter().map(|name| home.groups(name)).collect::<Result<Vec<_>>>()?.into_iter().flatten() {
        let stream = Stream::new(group.bus(), group.stream())?;
        let mut lines = vec![format!("# {}", group.name())];
        if let Group::Capture(config) = &group {
            if let Input::Stream(input) = &config.input {
                lines.extend(rights(&Stream::new(config.input_bus(), input)?, None));
            }
            let mut topics = stream.own_topics();
            // The login may have no right yet to connect to Kafka.
            let durability = if offline { None } else { stream.kafka().durability().await.ok() };
            if durability.is_none() {
                lines.push(
                    "# With three brokers or more, add --replication-factor 3 --config min.insync.replicas=2.".into(),
                );
            }
            let durability = durability.unwrap_or_default();
            if offline {
                lines.push("# Each table needs a topic too. Leave out --offline to list those.".into());
            } else {
                topics.extend(
                    Capture::new(config.clone())?.table_topics().await?.into_iter().map(|topic| (topic, Purpose::Rows)),
                );
            }
            lines.extend(
                topics.iter().map(|(topic, purpose)| create_topic(&stream, topic, *purpose, durability.clone())),
            );
        }
        lines.extend(rights(&stream, if let Group::Capture(config) = &group { Some(config) } else { None }));
        say(lines.join("\n"));
    }
    Ok(())
}
