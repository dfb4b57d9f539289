//! Consumer groups' offsets, which Strait's own readers only ever write.

use super::Kafka;
use super::client::{Detached, PATIENCE};
use crate::store::GroupOffset;
use rdkafka::consumer::Consumer;
use rdkafka::{Offset, TopicPartitionList};
use std::collections::BTreeMap;
use strait_runtime::Result;

/// Goes with each offset that Strait commits. Kafka's tools leave it out.
pub const OWN_METADATA: &str = "strait";

pub fn offsets(kafka: &Kafka, group: &str, topics: &[String]) -> Result<BTreeMap<String, GroupOffset>> {
    let consumer = Detached::new(kafka.consumer(Some(group), &[])?);
    let mut asked = TopicPartitionList::new();
    for topic in topics {
        asked.add_partition(topic, 0);
    }
    let found = consumer.committed_offsets(asked, PATIENCE * 2);
    let failed = |error| kafka.error(format_args!("cannot read the offsets of consumer group {group}"), &error);
    let mut offsets = BTreeMap::new();
    for element in found.map_err(failed)?.elements() {
        element.error().map_err(failed)?;
        if let Offset::Offset(offset) = element.offset() {
            let is_shown = element.metadata() == OWN_METADATA;
            offsets.insert(element.topic().to_owned(), GroupOffset { offset, is_shown });
        }
    }
    Ok(offsets)
}
