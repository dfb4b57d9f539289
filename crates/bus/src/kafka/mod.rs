//! The store in Apache Kafka. Each topic has one partition, and a producer's commit is a Kafka transaction.
//!
//! A sink whose target is Kafka uses the clients here too.

mod administration;
mod appender;
mod client;
mod context;
mod creation;
mod deliveries;
mod fetcher;
mod groups;
mod producer;
mod scan;
mod sender;
mod served;
mod topics;

pub use administration::Administration;
pub use client::{Detached, Kafka, PATIENCE, Scanner, passes};
pub use creation::WantedTopic;
pub use deliveries::Offsets;
pub use sender::Sender;

use crate::store::{FetchRequest, Fetcher, GroupOffset, Isolation, Keyed, Producer, Purpose, Store, Visitor, Watcher};
use async_trait::async_trait;
use futures_util::future::try_join_all;
use std::collections::BTreeMap;
use std::ops::Range;
use strait_runtime::{Findings, Result};

#[async_trait]
impl Store for Kafka {
    async fn topics(&self) -> Result<Vec<String>> {
        Ok(self.layout().await?.topics.into_keys().collect())
    }

    async fn create(&self, wanted: &[(String, Purpose)]) -> Result<()> {
        self.create_topics(wanted).await
    }

    async fn delete(&self, topics: &[String]) -> Result<()> {
        self.delete_topics(topics).await
    }

    async fn trim(&self, before: &BTreeMap<String, i64>) -> Result<()> {
        self.delete_records(before).await
    }

    async fn append(&self, topic: &str, records: Vec<Keyed>) -> Result<()> {
        let sending = records.iter().map(|(key, value)| self.appender().append(topic, key, value.as_deref()));
        try_join_all(sending)
            .await
            .map(drop)
            .map_err(|error| self.error(format_args!("cannot write to {topic}"), &error))
    }

    fn has_topic(&self, topic: &str) -> Result<bool> {
        self.knows_topic(topic)
    }

    fn offsets(&self, topic: &str) -> Result<Range<i64>> {
        self.watermarks(topic, 0).map(|(low, high)| low..high)
    }

    fn scan(&self, topic: &str, start: Option<i64>, isolation: Isolation, visit: Visitor<'_>) -> Result<()> {
        scan::scan(self, topic, start, isolation, visit)
    }

    fn watch(&self, topic: &str, start: i64, isolation: Isolation, watcher: Watcher) -> Result<()> {
        scan::watch(self, topic, start, isolation, watcher)
    }

    fn take_over(&self, name: &str) -> Result<Box<dyn Producer>> {
        Ok(Box::new(producer::KafkaProducer::open(self, Some(name))?))
    }

    fn copier(&self) -> Result<Box<dyn Producer>> {
        Ok(Box::new(producer::KafkaProducer::open(self, None)?))
    }

    fn fetcher(&self, request: &FetchRequest<'_>) -> Result<Box<dyn Fetcher>> {
        Ok(Box::new(fetcher::Consumers::open(self, request)?))
    }

    async fn check(&self, wanted: &[(String, Purpose)], findings: &mut Findings) -> Result<()> {
        self.check_topics(wanted, findings).await
    }

    fn group_offsets(&self, group: &str, topics: &[String]) -> Result<BTreeMap<String, GroupOffset>> {
        groups::offsets(self, group, topics)
    }

    async fn delete_group(&self, group: &str) -> Result<()> {
        self.delete_consumer_group(group).await
    }
}
