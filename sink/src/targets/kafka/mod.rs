//! Kafka as a target: a topic for each table, keyed by the row, for others to consume.
//!
//! A [`transaction`] encodes its changes in a [`format`], and keeps them in a [`spool`], which gives it savepoints. Its
//! commit is a [`publication`]: one Kafka transaction with those records and with the [`checkpoints`], which have a topic
//! of their own. A truncate or a reload finds the rows that it must end in a [`ledger`] of the topic.
//!
//! GoldenGate's Kafka handler goes the same way, but its templates give each record a topic that may be shared. So its
//! tables own no partitions, and their ledgers are empty.

mod checkpoints;
mod cluster;
mod connection;
mod format;
mod ledger;
mod outlet;
mod publication;
mod record;
mod scan;
mod settings;
mod spool;
mod topics;
mod transaction;
mod wire;

pub use settings::Settings;
pub use transaction::KafkaConnector;
