//! A producer with a thread that serves its receipts. The library's own wakes ten times a second, even when idle.

use rdkafka::bindings::{rd_kafka_flush, rd_kafka_resp_err_t};
use rdkafka::producer::{BaseProducer, Producer, ProducerContext};
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;
use strait_runtime::{Error, Result};

/// Receipts are served as they come, so this only sets how soon the thread notices that it is no longer needed.
const POLL: Duration = Duration::from_secs(2);

pub struct Served<C: ProducerContext + 'static>(Arc<BaseProducer<C>>);

impl<C: ProducerContext> Served<C> {
    /// The thread also closes the producer, which can wait on a broker that is gone.
    pub fn start(producer: BaseProducer<C>) -> Result<Self> {
        let producer = Arc::new(producer);
        let served = producer.clone();
        let serve = move || {
            while Arc::strong_count(&served) > 1 {
                served.poll(POLL);
            }
        };
        std::thread::Builder::new().name("receipts".into()).spawn(serve).map_err(Error::internal)?;
        Ok(Self(producer))
    }

    /// Has records leave without lingering, until all have their receipts or the time is up. Returns whether they have.
    #[expect(unsafe_code, reason = "the safe `flush` returns before the client's threads see it, and so sends nothing")]
    pub fn flush_for(&self, milliseconds: i32) -> bool {
        // SAFETY: the handle lives as long as the producer that is borrowed here, and any thread may use it.
        let outcome = unsafe { rd_kafka_flush(self.0.client().native_ptr(), milliseconds) };
        outcome == rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR
    }
}

impl<C: ProducerContext> Deref for Served<C> {
    type Target = BaseProducer<C>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}
