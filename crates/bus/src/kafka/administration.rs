//! The topics and rights that a stream needs, as commands for Kafka's administrator.

use super::Kafka;
use crate::{Names, Purpose};
use strait_params::BusConfig;
use strait_runtime::{Code, Error, Result, shell_word};

pub struct Administration<'a> {
    config: &'a BusConfig,
    stream: &'a str,
    kafka: Kafka,
}

impl<'a> Administration<'a> {
    pub fn new(config: &'a BusConfig, stream: &'a str) -> Result<Self> {
        if config.brokers.is_none() {
            return Err(Error::new(Code::Parameters, "no Kafka broker is named")
                .remedy("pass --kafka HOST:PORT, set STRAIT_KAFKA, or put KAFKA HOST:PORT in the GLOBALS file"));
        }
        Ok(Self { config, stream, kafka: Kafka::new(config)? })
    }

    pub async fn create_topics(&self, topics: &[(String, Purpose)], is_offline: bool) -> Vec<String> {
        // The login may have no right yet to connect.
        let durability = if is_offline { None } else { self.kafka.durability().await.ok() };
        let advice = "# With three brokers or more, add --replication-factor 3 --config min.insync.replicas=2.";
        let setting = |(name, value): (String, String)| match name.as_str() {
            "replication.factor" => format!(" --replication-factor {}", shell_word(&value)),
            _ => format!(" --config {}={}", shell_word(name), shell_word(value)),
        };
        let create = |(topic, purpose): &(String, Purpose)| {
            let mut settings = durability.clone().unwrap_or_default();
            settings.extend(self.kafka.topic_settings(*purpose));
            let settings: String = settings.into_iter().map(setting).collect();
            format!("kafka-topics.sh --create --if-not-exists --topic {topic} --partitions 1{settings}")
        };
        durability.is_none().then(|| advice.to_owned()).into_iter().chain(topics.iter().map(create)).collect()
    }

    /// `kept_for` is given for the capture that writes the stream, with its KEEPFOR groups.
    pub fn grant_rights(&self, kept_for: Option<&[String]>) -> Vec<String> {
        let Self { config, stream, .. } = *self;
        let is_capture = kept_for.is_some();
        let names = Names::new(config.namespace.as_deref());
        let user = config
            .kafka_options
            .iter()
            .rfind(|(name, _)| name == "sasl.username")
            .map_or("USER", |(_, user)| user.expose());
        let grant = |operations: &[&str], resource: &str, name: &str, pattern: &str| {
            let operations: String = operations.iter().map(|operation| format!(" --operation {operation}")).collect();
            let principal = shell_word(format!("User:{user}"));
            format!(
                "kafka-acls.sh --add --allow-principal {principal}{operations} --{resource} {name} --resource-pattern-type {pattern}"
            )
        };
        let on_topics: &[&str] = if is_capture { &["Read", "Write", "DescribeConfigs"] } else { &["Read"] };
        let trims: &[&str] = if is_capture { &["Delete"] } else { &[] };
        let mut grants = vec![
            grant(&[on_topics, trims].concat(), "topic", &names.stream_prefix(stream), "prefixed"),
            grant(&["Read"], "group", &names.client_prefix(), "prefixed"),
            match is_capture {
                true => grant(&["Write"], "transactional-id", &names.transactional_id(stream), "literal"),
                false => grant(&["Write"], "topic", &names.state(stream), "literal"),
            },
        ];
        grants.extend(
            kept_for.into_iter().flatten().map(|group| grant(&["Describe"], "group", &shell_word(group), "literal")),
        );
        grants.extend(config.registry.is_none().then(|| grant(on_topics, "topic", &names.schemas(), "literal")));
        grants
    }
}
