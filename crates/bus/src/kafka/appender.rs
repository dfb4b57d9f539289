//! The producer for single records. The library's own asynchronous one wakes ten times a second, even when idle.

use super::context::Context;
use rdkafka::client::{Client, ClientContext};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use std::sync::Arc;
use std::time::Duration;
use strait_runtime::{Error, Result};
use tokio::sync::oneshot;

/// Receipts are served as they come, so this only sets how soon the thread notices that it is no longer needed.
const POLL: Duration = Duration::from_secs(2);

pub struct AppenderContext(pub Context);

impl ClientContext for AppenderContext {
    fn error(&self, error: KafkaError, reason: &str) {
        self.0.error(error, reason);
    }
}

impl ProducerContext for AppenderContext {
    type DeliveryOpaque = Box<oneshot::Sender<KafkaResult<()>>>;

    fn delivery(&self, result: &DeliveryResult<'_>, receipt: Self::DeliveryOpaque) {
        let _ = receipt.send(result.as_ref().map(drop).map_err(|(error, _)| error.clone()));
    }
}

pub struct Appender(Arc<BaseProducer<AppenderContext>>);

impl Appender {
    /// Its thread also closes the producer, which can wait on a broker that is gone.
    pub fn start(producer: BaseProducer<AppenderContext>) -> Result<Self> {
        let producer = Arc::new(producer);
        let served = producer.clone();
        let serve = move || {
            while Arc::strong_count(&served) > 1 {
                served.poll(POLL);
            }
        };
        std::thread::Builder::new().name("appender".into()).spawn(serve).map_err(Error::internal)?;
        Ok(Self(producer))
    }

    pub fn client(&self) -> &Client<AppenderContext> {
        self.0.client()
    }

    /// Sends the record at once, so that records keep the order of the calls. The future ends once the brokers have it.
    pub fn append(
        &self,
        topic: &str,
        key: &str,
        payload: Option<&[u8]>,
    ) -> impl Future<Output = KafkaResult<()>> + use<> {
        let (receipt, received) = oneshot::channel();
        let record =
            BaseRecord { payload, ..BaseRecord::with_opaque_to(topic, Box::new(receipt)).partition(0).key(key) };
        let sent = self.0.send(record).map_err(|(error, _)| error);
        async {
            sent?;
            received.await.unwrap_or(Err(KafkaError::Canceled))
        }
    }
}
