//! Kafka as a target: a topic for each table, keyed by the row, for others to consume.
//!
//! A [`transaction`] encodes its changes in a [`format`], and keeps them in a [`spool`], which gives it savepoints. Its
//! commit is a [`publication`]: one Kafka transaction with those records and with the [`checkpoints`], which have a topic
//! of their own. A truncate or a reload finds the rows that it must end in a [`ledger`] of the topic.

mod checkpoints;
mod cluster;
mod connection;
mod format;
mod ledger;
mod publication;
mod record;
mod scan;
mod settings;
mod spool;
mod topics;
mod transaction;

pub use settings::Settings;
pub use transaction::KafkaConnector;
