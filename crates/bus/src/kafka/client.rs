//! Kafka clients with safe settings, and their errors in an operator's terms.

use super::appender::{Appender, AppenderContext};
use super::context::Context;
use crate::Names;
use crate::store::Isolation;
use rdkafka::ClientConfig;
use rdkafka::client::{Client, ClientContext};
use rdkafka::config::FromClientConfigAndContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as KafkaCode};
use rdkafka::metadata::Metadata;
use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use strait_params::BusConfig;
use strait_runtime::{Code, Error, Result, Secret};

/// How long a broker may take to answer before it counts as unreachable.
pub const PATIENCE: Duration = Duration::from_secs(6);

/// The promises rest on these, so KAFKAOPTION cannot change them.
const RESERVED_OPTIONS: &[&str] = &[
    "acks",
    "request.required.acks",
    "auto.offset.reset",
    "bootstrap.servers",
    "metadata.broker.list",
    "delivery.report.only.error",
    "enable.auto.commit",
    "enable.idempotence",
    "enable.partition.eof",
    "group.id",
    "isolation.level",
    "transactional.id",
];

/// Closing a client can wait on a broker that is gone, so it happens on a thread that nobody waits for.
pub struct Detached<T: Send + 'static>(Option<T>);

impl<T: Send + 'static> Detached<T> {
    pub fn new(client: T) -> Self {
        Self(Some(client))
    }
}

impl<T: Send + 'static> Deref for Detached<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("only drop empties it")
    }
}

impl<T: Send + 'static> Drop for Detached<T> {
    fn drop(&mut self) {
        let client = self.0.take();
        let _ = std::thread::Builder::new().spawn(move || drop(client));
    }
}

/// One Kafka cluster, in one namespace. It connects when first used.
#[derive(Clone)]
pub struct Kafka(Arc<Shared>);

struct Shared {
    config: BusConfig,
    names: Names,
    context: Context,
    appender: Appender,
    /// Consumers that have ended a scan. A new one would first have to connect, and to find the topic's leader.
    idle: Mutex<Vec<(Isolation, Scanner)>>,
}

pub type Scanner = Detached<BaseConsumer<Context>>;

fn create<T, C>(config: &BusConfig, settings: &[(&str, &str)], context: C) -> Result<T>
where
    C: ClientContext,
    T: FromClientConfigAndContext<C>,
{
    let mut client = ClientConfig::new();
    client
        .set("bootstrap.servers", config.brokers.as_deref().unwrap_or_default())
        .set("client.id", "strait")
        .set("allow.auto.create.topics", "false")
        .set("enable.metrics.push", "false")
        .set("socket.keepalive.enable", "true")
        .set("socket.nagle.disable", "true")
        .set("reconnect.backoff.max.ms", "1000")
        .set("retry.backoff.ms", "10");
    for (name, value) in settings {
        client.set(*name, *value);
    }
    for (name, value) in &config.kafka_options {
        client.set(name, value.expose());
    }
    // It limits what is sent. A consumer would refuse one that is above its own small fetches.
    if client.get("group.id").is_some() {
        client.remove("message.max.bytes");
    }
    client.create_with_context(context).map_err(options_error)
}

/// The error's own text repeats the value, which may be a password.
fn options_error(error: KafkaError) -> Error {
    let message = match error {
        KafkaError::ClientConfig(_, why, name, _) => format!("KAFKAOPTION {name}: {why}"),
        other => format!("the Kafka options do not go together: {other}"),
    };
    Error::new(Code::Parameters, message).remedy("KAFKAOPTION takes librdkafka's names, such as sasl.username")
}

impl Kafka {
    /// Finds an option that is unknown, malformed or reserved, with no connection.
    pub fn check_options(options: &[(String, Secret)]) -> Result<()> {
        let is_reserved = |name: &str| RESERVED_OPTIONS.contains(&name.trim_start_matches("topic."));
        if let Some((name, _)) = options.iter().find(|(name, _)| is_reserved(name)) {
            return Err(Error::new(Code::Parameters, format!("KAFKAOPTION {name} is one that Strait must set itself"))
                .remedy("remove it"));
        }
        let client: ClientConfig =
            options.iter().map(|(name, value)| (name.clone(), value.expose().to_owned())).collect();
        client.create_native_config().map(drop).map_err(options_error)
    }

    pub fn new(config: &BusConfig) -> Result<Self> {
        Self::check_options(&config.kafka_options)?;
        let context = Context::default();
        let settings = [
            // So that a topic's end is its true end, and not the start of an open transaction.
            ("isolation.level", "read_uncommitted"),
            ("acks", "all"),
            ("max.in.flight", "1"),
            ("linger.ms", "0"),
            ("message.timeout.ms", "15000"),
        ];
        let appender = Appender::start(create(config, &settings, AppenderContext(context.clone()))?)?;
        Ok(Self(Arc::new(Shared {
            names: Names::new(config.namespace.as_deref()),
            config: config.clone(),
            context,
            appender,
            idle: Mutex::default(),
        })))
    }

    pub(super) fn idle_scanners(&self) -> MutexGuard<'_, Vec<(Isolation, Scanner)>> {
        self.0.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn config(&self) -> &BusConfig {
        &self.0.config
    }

    pub(super) fn context(&self) -> Context {
        self.0.context.clone()
    }

    pub(super) fn appender(&self) -> &Appender {
        &self.0.appender
    }

    pub(super) fn client<T, C>(&self, settings: &[(&str, &str)], context: C) -> Result<T>
    where
        C: ClientContext,
        T: FromClientConfigAndContext<C>,
    {
        create(self.config(), settings, context)
    }

    /// A consumer that reads only what it is assigned, sees only committed records, and never skips.
    pub fn consumer(&self, group: Option<&str>, settings: &[(&str, &str)]) -> Result<BaseConsumer<Context>> {
        // librdkafka wants a group even to assign. This one never commits, so the broker never lists it.
        let anonymous = self.0.names.sink_group("_reader");
        let fixed = [
            ("group.id", group.unwrap_or(&anonymous)),
            ("group.protocol", "classic"),
            ("isolation.level", "read_committed"),
            ("auto.offset.reset", "error"),
            ("enable.auto.commit", "false"),
            ("check.crcs", "true"),
            ("fetch.queue.backoff.ms", "10"),
            ("fetch.error.backoff.ms", "100"),
            ("receive.message.max.bytes", "268435456"),
        ];
        self.client(&[&fixed, settings].concat(), self.context())
    }

    /// Blocks. Gives up at once on a refused login, and after [`PATIENCE`] on silence.
    pub(super) fn metadata(&self, topic: Option<&str>) -> Result<Metadata> {
        let started = Instant::now();
        loop {
            let wait = (started.elapsed() * 2).max(Duration::from_millis(500)).min(PATIENCE / 2);
            match self.appender().client().fetch_metadata(topic, wait) {
                Ok(metadata) => return Ok(metadata),
                Err(error) => {
                    let error = self.error("cannot reach it", &error);
                    if !error.is_retryable() || started.elapsed() > PATIENCE / 2 {
                        return Err(error);
                    }
                }
            }
        }
    }

    /// Blocks. The first offset that a partition holds, and the next to be written.
    pub fn watermarks(&self, topic: &str, partition: i32) -> Result<(i64, i64)> {
        self.watermarks_by(self.appender().client(), topic, partition)
    }

    /// Blocks. The offset before which every transaction of a partition has ended. `consumer` reads only what is committed.
    pub fn stable_offset(&self, consumer: &Scanner, topic: &str, partition: i32) -> Result<i64> {
        self.watermarks_by(consumer.client(), topic, partition).map(|(_, stable)| stable)
    }

    fn watermarks_by(&self, client: &Client<impl ClientContext>, topic: &str, partition: i32) -> Result<(i64, i64)> {
        let started = Instant::now();
        loop {
            let error = match client.fetch_watermarks(topic, partition, PATIENCE) {
                Ok(found) => return Ok(found),
                Err(error) => error,
            };
            // A client that does nothing else with the topic would go on asking a leader that is gone.
            let _ = client.fetch_metadata(Some(topic), PATIENCE / 3);
            if started.elapsed() > PATIENCE / 2 {
                return Err(self.error(format_args!("cannot list the offsets of {topic}"), &error));
            }
            // A topic that has just been made, or whose leader is moving, has none for a moment.
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    pub fn error(&self, doing: impl std::fmt::Display, error: &KafkaError) -> Error {
        let place = format!("{}: {doing}", self.config().place());
        let code = match error {
            KafkaError::AdminOp(code) => Some(*code),
            other => other.rdkafka_error_code(),
        };
        let cause = code.map_or_else(|| error.to_string(), |code| code.to_string());
        match code {
            Some(
                KafkaCode::TopicAuthorizationFailed
                | KafkaCode::GroupAuthorizationFailed
                | KafkaCode::ClusterAuthorizationFailed
                | KafkaCode::TransactionalIdAuthorizationFailed,
            ) => Error::new(Code::Denied, format!("{place}: {cause}"))
                .remedy("create the topics and grant the rights that `strait check --print-kafka GROUP` lists"),
            Some(KafkaCode::MessageSizeTooLarge | KafkaCode::MessageBatchTooLarge) => {
                Error::new(Code::KafkaSetup, format!("{place}: {cause}"))
                    .remedy(
                    "raise the topic's max.message.bytes to what `strait check --print-kafka GROUP` lists with no TOPICOPTION for \
                     it. Do that on the cluster, since a topic that exists keeps its settings. If the cluster allows no more, set \
                     KAFKAOPTION batch.size below its limit; and if one row is above that, leave its table out (TABLEEXCLUDE, or \
                     --exclude) until the row is smaller",
                )
            }
            Some(KafkaCode::QueueFull) => Error::new(Code::Unavailable, format!("{place}: {cause}"))
                .remedy("remove KAFKAOPTION queue.buffering.max.kbytes and .messages, since a whole batch must fit in the queue"),
            Some(
                KafkaCode::InvalidConfig
                | KafkaCode::InvalidReplicationFactor
                | KafkaCode::InvalidTopic
                | KafkaCode::InvalidRecord
                | KafkaCode::InvalidTransactionTimeout
                | KafkaCode::PolicyViolation
                | KafkaCode::TopicDeletionDisabled,
            ) => Error::new(Code::KafkaSetup, format!("{place}: {cause}")).remedy(
                "compare TOPICOPTION and KAFKAOPTION with the cluster's limits; the broker's log has the detail",
            ),
            // librdkafka has one code for all that ends a login, and one for all that ends a TLS handshake, outages
            // among them. So its message is the only evidence of a refusal.
            _ => match self.0.context.complaint() {
                Some(reason) if is_login_refused(&reason) => Error::new(Code::Denied, format!("{place}: {reason}"))
                    .remedy("check KAFKAOPTION sasl.mechanism, sasl.username and sasl.password"),
                Some(reason) if is_token_refused(&reason) => Error::new(Code::Denied, format!("{place}: {reason}"))
                    .remedy("check KAFKAOPTION sasl.oauthbearer.client.id, .client.secret, .scope and .token.endpoint.url"),
                Some(reason) if reason.contains("certificate verify failed") => {
                    Error::new(Code::Tls, format!("{place}: {reason}")).remedy(
                        "name the broker's CA with KAFKAOPTION ssl.ca.location, and its host as its certificate does",
                    )
                }
                reason => Error::new(Code::Unavailable, format!("{place}: {}", reason.unwrap_or(cause)))
                    .remedy("check that the broker is up, and its address and KAFKAOPTION security.protocol"),
            },
        }
    }
}

/// librdkafka gives a login that got no answer, as when its connection is cut, the same first words as one that was refused.
fn is_login_refused(reason: &str) -> bool {
    let is_of_login = reason.contains("SASL authentication error") || reason.contains("Unsupported SASL");
    is_of_login && !reason.contains("SaslAuthenticateRequest failed: Local:")
}

/// Whether an OIDC provider has refused the client, with an error of RFC 6749. One that is down is an outage.
fn is_token_refused(reason: &str) -> bool {
    const REFUSALS: [&str; 6] =
        ["invalid_client", "invalid_grant", "invalid_request", "invalid_scope", "unauthorized_client", "access_denied"];
    reason.contains("OAUTHBEARER token") && REFUSALS.iter().any(|refusal| reason.contains(refusal))
}

/// Whether librdkafka gets over a consumer's error by itself.
pub fn passes(error: &KafkaError) -> bool {
    match error {
        KafkaError::MessageConsumption(code) => !matches!(
            code,
            KafkaCode::AutoOffsetReset
                | KafkaCode::OffsetOutOfRange
                | KafkaCode::LogTruncation
                | KafkaCode::BadMessage
                | KafkaCode::BadCompression
                | KafkaCode::NotImplemented
                | KafkaCode::TopicAuthorizationFailed
                | KafkaCode::GroupAuthorizationFailed
        ),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::is_login_refused;

    #[test]
    fn a_login_that_is_cut_off_is_not_refused() {
        assert!(is_login_refused("SASL authentication error: Authentication failed: Invalid username or password"));
        assert!(!is_login_refused(
            "SASL authentication error: SaslAuthenticateRequest failed: Local: Broker transport failure"
        ));
    }
}
