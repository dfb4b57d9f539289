//! The producer for single records.

use super::context::Context;
use super::served::Served;
use rdkafka::client::{Client, ClientContext};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use strait_runtime::Result;
use tokio::sync::oneshot;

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

pub struct Appender(Served<AppenderContext>);

impl Appender {
    pub fn start(producer: BaseProducer<AppenderContext>) -> Result<Self> {
        Served::start(producer).map(Self)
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
