//! Reads one topic to its end, or for as long as someone watches it.

use super::Kafka;
use super::client::{Detached, PATIENCE, Scanner, passes};
use crate::store::{Heard, Isolation, Record, Visitor, Watcher};
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset, TopicPartitionList};
use std::time::{Duration, Instant};
use strait_runtime::{Error, Result};

fn level(isolation: Isolation) -> (&'static str, &'static str) {
    ("isolation.level", if isolation == Isolation::Committed { "read_committed" } else { "read_uncommitted" })
}

fn record<'a>(message: &'a BorrowedMessage<'_>) -> Record<'a> {
    Record {
        offset: message.offset(),
        key: message.key().unwrap_or_default(),
        value: message.payload(),
        written_ms: message.timestamp().to_millis(),
    }
}

fn assignment(topic: &str, start: i64) -> KafkaResult<TopicPartitionList> {
    let mut assignment = TopicPartitionList::new();
    assignment.add_partition_offset(topic, 0, Offset::Offset(start)).map(|()| assignment)
}

fn scanner(kafka: &Kafka, isolation: Isolation) -> Result<Scanner> {
    if let Some((_, idle)) = kafka.idle_scanners().extract_if(.., |(own, _)| *own == isolation).next() {
        return Ok(idle);
    }
    let settings = [
        ("enable.partition.eof", "true"),
        ("fetch.wait.max.ms", "1"),
        ("queued.min.messages", "10000"),
        // A firewall may forget a connection that has long been idle.
        ("connections.max.idle.ms", "180000"),
        level(isolation),
    ];
    kafka.consumer(None, &settings).map(Detached::new)
}

pub fn scan(kafka: &Kafka, topic: &str, start: Option<i64>, isolation: Isolation, visit: Visitor<'_>) -> Result<()> {
    let failed = |error: &KafkaError| kafka.error(format_args!("cannot read {topic}"), error);
    let (first, end) = kafka.watermarks(topic, 0)?;
    // A consumer takes half a second to find the beginning by itself.
    let start = start.unwrap_or(first);
    if start == end {
        return Ok(());
    }
    let consumer = scanner(kafka, isolation)?;
    assignment(topic, start).and_then(|list| consumer.assign(&list)).map_err(|error| failed(&error))?;
    // A consumer that is connected already would look for a new topic's leader only at its next tick, up to a second on.
    let _ = consumer.fetch_metadata(Some(topic), PATIENCE);
    let mut heard = Instant::now();
    loop {
        match consumer.poll(Duration::from_millis(100)) {
            // A busy topic may never be caught at its end.
            Some(Ok(message)) if !visit(record(&message))? || message.offset() + 1 >= end => break,
            Some(Ok(_)) => heard = Instant::now(),
            Some(Err(KafkaError::PartitionEOF(_))) => break,
            Some(Err(error)) if !passes(&error) => return Err(failed(&error)),
            _ if heard.elapsed() > PATIENCE * 2 => return Err(failed(&KafkaError::NoMessageReceived)),
            _ => {}
        }
    }
    if consumer.unassign().is_ok() {
        kafka.idle_scanners().push((isolation, consumer));
    }
    Ok(())
}

pub fn watch(kafka: &Kafka, topic: &str, start: i64, isolation: Isolation, mut watcher: Watcher) -> Result<()> {
    // Letting records gather costs a moment, and spares the broker a request for each batch.
    let wait = if isolation == Isolation::Committed { "1000" } else { "100" };
    let consumer =
        kafka.consumer(None, &[("fetch.wait.max.ms", wait), ("fetch.min.bytes", "1000000"), level(isolation)])?;
    let assigned = assignment(topic, start).and_then(|list| consumer.assign(&list));
    assigned.map_err(|error| kafka.error(format_args!("cannot read {topic}"), &error))?;
    let watch = move || {
        while match consumer.poll(Duration::from_millis(500)) {
            Some(Ok(message)) => watcher(Heard::Record(record(&message))),
            Some(Err(error)) if !passes(&error) => watcher(Heard::Lost),
            _ => watcher(Heard::Nothing),
        } {}
    };
    std::thread::Builder::new().name("state-watcher".into()).spawn(watch).map(drop).map_err(Error::internal)
}
