//! What a sink knows of its own progress: checkpoints, counts, ownership and loads. No I/O.

mod checkpoint;
mod checkpoints;
mod counters;
mod load_state;
mod manifest;
mod ownership;
mod shape;
mod start;
mod swap;

pub use checkpoint::{Checkpoint, Group, HEAD_GROUP, RouteKey, TableState, Version};
pub use checkpoints::Checkpoints;
pub use counters::Counters;
pub use load_state::{LoadState, LoadedPart};
pub use manifest::{Manifest, TableFile};
pub use ownership::{HandOver, NOBODY, Ownership, Ownerships, ownerships_of};
pub use shape::{Leniency, Shape};
pub use start::{Skip, Start};
pub use swap::{Advance, Edit, Groups, Selection, Stand, Swap};
