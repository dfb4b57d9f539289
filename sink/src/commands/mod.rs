//! A sink as commands see it: running it, checking it, and what other processes do to its tables.

mod copies;
mod cutover;
mod files;
mod load_request;
mod offsets;
mod replay;
mod sequences;
mod sink;
mod waiting;
mod worker;

pub use copies::{Copies, Mend, Repair, RouteCopy, TableCopy};
pub use cutover::{MappedTable, Pause};
pub use load_request::LoadRequest;
pub use replay::Replayed;
pub use sink::Sink;
pub use waiting::{Discarded, Waiting};
