//! What a client has last complained of, which says more than the error of the call that then fails.

use rdkafka::client::ClientContext;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as KafkaCode};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

/// Keeps the latest complaint of any client, since the calls themselves only say that they timed out.
#[derive(Clone, Default)]
pub struct Context(Arc<Mutex<Option<(String, Instant)>>>);

impl Context {
    pub fn complaint(&self) -> Option<String> {
        let latest = self.0.lock().unwrap_or_else(PoisonError::into_inner).clone();
        latest.filter(|(_, at)| at.elapsed() < Duration::from_secs(60)).map(|(reason, _)| reason)
    }
}

impl ClientContext for Context {
    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!("Kafka: {error}: {reason}");
        if !matches!(error.rdkafka_error_code(), Some(KafkaCode::AllBrokersDown | KafkaCode::PartitionEOF)) {
            // The timing at the end would make every report of one outage look new.
            let reason = reason.split(" (after ").next().unwrap_or(reason).to_owned();
            *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some((reason, Instant::now()));
        }
    }
}

impl ConsumerContext for Context {
    fn commit_callback(&self, result: KafkaResult<()>, _: &rdkafka::TopicPartitionList) {
        if let Err(error) = result {
            tracing::debug!("the consumer group's offsets were not updated: {error}");
        }
    }
}
