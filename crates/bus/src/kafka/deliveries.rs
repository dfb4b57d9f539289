//! What the brokers have answered to a producer's records, and how much they have yet to answer.

use super::context::Context;
use foldhash::HashMap;
use rdkafka::Message;
use rdkafka::client::ClientContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as KafkaCode};
use rdkafka::producer::{DeliveryResult, ProducerContext};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// The first and the last offset, by the slot that their records were sent with and by partition.
pub type Offsets = HashMap<(usize, i32), (i64, i64)>;

#[derive(Default)]
pub struct Deliveries {
    pub offsets: Offsets,
    /// The first record that was refused: its topic, its size and why.
    pub failure: Option<(String, usize, KafkaError)>,
    /// The first that the client dropped, as it does to all that wait once one is refused. It reports them before that one.
    pub purged: Option<(String, usize, KafkaError)>,
    /// A topic with a record that was reported as delivered, but with no offset. The client takes a batch for written once a
    /// later one is. That is wrong for a producer's first, which a partition that is new or changing hands may have refused.
    pub unproven: Option<String>,
    /// By slot, the bytes of the keys and values that have no answer yet.
    pub unanswered: HashMap<usize, usize>,
    answers: u64,
    is_awaited: bool,
}

pub struct DeliveryContext {
    context: Context,
    deliveries: Mutex<Deliveries>,
    answered: Condvar,
}

impl DeliveryContext {
    pub fn new(context: Context) -> Self {
        Self { context, deliveries: Mutex::default(), answered: Condvar::new() }
    }

    pub fn deliveries(&self) -> MutexGuard<'_, Deliveries> {
        self.deliveries.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether one more record is answered within `patience`.
    pub fn await_answer(&self, mut deliveries: MutexGuard<'_, Deliveries>, patience: Duration) -> bool {
        let before = deliveries.answers;
        deliveries.is_awaited = true;
        let waited = self.answered.wait_timeout_while(deliveries, patience, |now| now.answers == before);
        !waited.unwrap_or_else(PoisonError::into_inner).1.timed_out()
    }
}

impl ClientContext for DeliveryContext {
    fn error(&self, error: KafkaError, reason: &str) {
        self.context.error(error, reason);
    }
}

impl ProducerContext for DeliveryContext {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, slot: usize) {
        let mut deliveries = self.deliveries();
        let (Ok(message) | Err((_, message))) = result;
        match result {
            Ok(_) if message.offset() < 0 => deliveries.unproven = Some(message.topic().into()),
            Ok(_) => {
                let offset = message.offset();
                let range = deliveries.offsets.entry((slot, message.partition())).or_insert((offset, offset));
                *range = (range.0.min(offset), range.1.max(offset));
            }
            Err((error, _)) => {
                let first = match error.rdkafka_error_code() {
                    Some(KafkaCode::PurgeQueue | KafkaCode::PurgeInflight) => &mut deliveries.purged,
                    _ => &mut deliveries.failure,
                };
                first.get_or_insert_with(|| (message.topic().to_owned(), message.payload_len(), error.clone()));
            }
        }
        let bytes = message.key_len() + message.payload_len();
        deliveries.unanswered.entry(slot).and_modify(|left| *left = left.saturating_sub(bytes));
        deliveries.answers += 1;
        if std::mem::take(&mut deliveries.is_awaited) {
            self.answered.notify_one();
        }
    }
}
