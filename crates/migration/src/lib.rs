//! A database's whole schema, of which a stream carries only the tables' columns and keys.
//!
//! Each side gives an inventory of its objects in the engine's own words. A plan is what one has and the other lacks. Nothing
//! records which steps have run: planning again shows what is left, also after a crash.

mod across;
mod comparison;
mod copies;
mod dialect;
mod engines;
mod features;
mod inventory;
mod migration;
mod mysql;
mod plan;
mod postgres;
mod spellings;

pub use inventory::{Difference, OWN_PREFIX};
pub use migration::{Migration, Views, compare_schemas, uncarried, uncommitted_writer};
pub use plan::{Leftover, Plan, Stage, Step};
