//! The sink: applies a stream to a target database, exactly once.

mod apply;
mod binding;
mod cascade;
mod checkpoint;
mod claim;
mod copies;
mod counters;
mod ddl;
mod discards;
mod follow;
mod lane;
mod load;
mod mysql;
mod offsets;
mod omissions;
mod oracle;
mod outlook;
mod paths;
mod plan;
mod postgres;
mod recovery;
mod replay;
mod resolve;
mod service;
mod table_checks;
mod target;
mod team;
mod wiring;
mod worker;

pub use checkpoint::{Checkpoint, Counters, TableState, find_checkpoint_table};
pub use copies::{Copies, Mend, Route, TableCopy};
pub use discards::{Discarded, latest_discards};
pub use load::{LoadRequest, LoadState, LoadedPart, Manifest};
pub use recovery::{Skip, Start};
pub use replay::Replayed;
pub use service::Sink;
