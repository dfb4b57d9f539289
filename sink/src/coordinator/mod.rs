//! Who applies which table, and when a load, a DDL or a hand-over happens.
//!
//! [`machine`] decides, with no I/O: it takes an event and gives an action. [`runner`] performs the action, and brings
//! back the next event.

mod action;
mod assignment;
mod machine;
mod memory;
mod runner;
mod watcher;

pub use assignment::{Members, Roster};
pub use machine::Settings;
pub use memory::Memory;
pub use runner::{Ending, Worker, run};
