//! What `kafka://USER:PASSWORD@HOST:PORT/PREFIX?option=value` says. No I/O.

use super::format::avro::Schemas;
use super::format::{Choice, Format, REGISTRY};
use std::sync::Arc;
use strait_bus::kafka::Kafka;
use strait_params::handler::Handler;
use strait_params::{BusConfig, BusSettings};
use strait_runtime::{Code, Error, Login, Result, Secret};
use strait_schemas::{TableName, stable_hash};

const USUAL_PORT: u16 = 9092;
/// Kafka allows 249, and a registry adds `-value`.
const LONGEST_TOPIC: usize = 240;
const LONGEST_PREFIX: usize = 100;
const OWN_OPTIONS: [&str; 3] = ["format", "partitions", "bootstrap.servers"];
/// Where a key's records go, and so their order, rests on these.
const RESERVED_OPTIONS: [&str; 3] = ["partitioner", "topic.partitioner", "sticky.partitioning.linger.ms"];

pub struct Settings {
    pub cluster: BusConfig,
    /// Whether the stream is known to be on the same cluster.
    pub is_beside_stream: bool,
    pub prefix: String,
    /// With none, a topic gets as many as the brokers give by default.
    pub partitions: Option<i32>,
    pub format: Arc<dyn Format>,
    /// If the format is Avro.
    pub schemas: Option<Arc<Schemas>>,
    /// Whether a registry has those. It is that of [`Self::cluster`].
    pub has_registry: bool,
    pub handler: Option<Arc<Handler>>,
}

fn is_legal(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

fn login_options(login: &Login) -> Vec<(String, Secret)> {
    let Some(user) = &login.user else { return Vec::new() };
    let password = login.password.as_ref().map_or("", Secret::expose);
    // A password is not sent in the clear unless the URL says so.
    [
        ("security.protocol", "SASL_SSL"),
        ("sasl.mechanism", "PLAIN"),
        ("sasl.username", user),
        ("sasl.password", password),
    ]
    .map(|(name, value)| (name.into(), Secret::new(value)))
    .into()
}

impl Settings {
    /// `stream` says where the sink's stream is. Its options serve here too, if that is the same broker.
    pub fn new(login: &Login, handler: Option<Arc<Handler>>, stream: &BusSettings) -> Result<Self> {
        let invalid = |what: &str, fix: &str| Error::new(Code::Parameters, format!("{login} {what}")).remedy(fix);
        let prefix = login.path.clone();
        if prefix.len() > LONGEST_PREFIX || !prefix.chars().all(|c| is_legal(c) || c == '.') {
            return Err(invalid("has a prefix that no topic can have", "use up to 100 letters, digits, _, - or ."));
        }
        let partitions = login.option(&["partitions"]).map(|text| {
            let count = text.parse().ok().filter(|count| (1..=10_000).contains(count));
            count.ok_or_else(|| invalid("has an impossible number of partitions", "give partitions=1 to 10000"))
        });
        let host = if login.host.contains(':') { format!("[{}]", login.host) } else { login.host.clone() };
        let broker = format!("{host}:{}", login.port.unwrap_or(USUAL_PORT));
        let is_beside_stream = stream.kafka.iter().flat_map(|list| list.split(',')).any(|own| own.trim() == broker);
        let registry = login.option(&[REGISTRY]).map(Secret::new).or_else(|| stream.registry.clone());
        let inherited = if is_beside_stream { stream.clone() } else { BusSettings::default() };
        let mut cluster = BusSettings { registry, namespace: stream.namespace.clone(), ..inherited }.resolve()?;
        cluster.topic_options.retain(|(name, _)| name == "replication.factor" || name == "min.insync.replicas");
        cluster.brokers =
            Some(login.option(&["bootstrap.servers"]).map_or(broker.clone(), |more| format!("{broker},{more}")));
        cluster.kafka_options.extend(login_options(login));
        let Choice { format, options: format_options, schemas } =
            handler.as_ref().map_or_else(|| Choice::of_url(login), |handler| Ok(Choice::of_handler(handler)))?;
        for (name, value) in &login.options {
            if RESERVED_OPTIONS.contains(&&**name) {
                return Err(invalid(&format!("sets {name}, which Strait must set itself"), "remove it"));
            } else if !OWN_OPTIONS.contains(&&**name) && !format_options.contains(&&**name) {
                let option = (name.clone(), value.clone());
                Kafka::check_options(std::slice::from_ref(&option)).map_err(|error| {
                    let known = [&OWN_OPTIONS[..], format_options].concat().join(", ");
                    let why = error.message.trim_start_matches("KAFKAOPTION ");
                    invalid(&format!("has the option {why}"), &format!("use {known}, or one of librdkafka's names"))
                })?;
                cluster.kafka_options.push(option);
            }
        }
        Ok(Self {
            cluster,
            is_beside_stream,
            prefix,
            partitions: partitions.transpose()?,
            format,
            schemas,
            has_registry: format_options.contains(&REGISTRY),
            handler,
        })
    }

    /// With all that a topic's records rest on. Another registry would give the same keys other bytes.
    pub fn format_name(&self) -> String {
        let registry = self.cluster.registry.iter().filter(|_| self.has_registry);
        registry.fold(self.format.name(), |name, registry| format!("{name}&{REGISTRY}={}", registry.address()))
    }

    /// A name that Kafka cannot take as it is ends in a hash, so that no two tables share a topic.
    pub fn topic_of(&self, table: &TableName) -> String {
        let legal = |part: &str| part.replace(|c| !is_legal(c), "_");
        let mut topic = format!("{}.{}.{}", self.prefix, legal(&table.schema), legal(&table.table));
        if topic.len() > LONGEST_TOPIC || !table.parts().flat_map(str::chars).all(is_legal) {
            let suffix = format!("--{:016x}", stable_hash(&table.to_string()));
            topic.truncate(LONGEST_TOPIC - suffix.len());
            topic += &suffix;
        }
        topic
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(url: &str, stream: &BusSettings) -> Result<Settings> {
        Settings::new(&Login::parse(url).unwrap(), None, stream)
    }

    #[test]
    fn tables_get_debeziums_names_and_never_share_one() {
        let settings = settings("kafka://host/shop", &BusSettings::default()).unwrap();
        let topic = |schema: &str, table: &str| settings.topic_of(&TableName::new(schema, table));
        assert_eq!(topic("public", "order-lines_2"), "shop.public.order-lines_2");
        assert!(topic("public", "a b").starts_with("shop.public.a_b--"));
        assert_ne!(topic("a.b", "c"), topic("a", "b.c"));
        assert_eq!(topic("s", &"x".repeat(300)).len(), LONGEST_TOPIC);
    }

    #[test]
    fn the_streams_login_goes_to_no_other_cluster() {
        let kafka_options = vec![("sasl.password".into(), Secret::new("hunter2"))];
        let stream = BusSettings { kafka: Some("one:9092, two:9092".into()), kafka_options, ..BusSettings::default() };
        let options = |url| settings(url, &stream).unwrap().cluster.kafka_options;
        assert_eq!(options("kafka://two/out"), stream.kafka_options);
        assert_eq!(options("kafka://two:9093/out"), []);
    }

    #[test]
    fn an_option_that_would_be_ignored_is_refused_by_name() {
        for (query, word) in [
            ("fromat=json", "fromat"),
            ("format=xml", "xml"),
            ("partitions=0", "partitions"),
            ("acks=0", "acks"),
            ("partitioner=random", "partitioner"),
            ("schemas.enable=false", "schemas.enable"),
            ("format=debezium-avro&schemas.enable=false", "schemas.enable"),
            ("format=ogg-avro&mapLargeNumbersAsStrings=1", "mapLargeNumbersAsStrings"),
            ("format=debezium-json&decimal.handling.mode=round", "decimal.handling.mode"),
        ] {
            let error = settings(&format!("kafka://host/out?{query}"), &BusSettings::default()).err().unwrap();
            assert!(error.message.contains(word) && error.remedy.is_some(), "{error}");
        }
    }
}
