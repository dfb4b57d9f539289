//! Strait's public contract: the core types and their Avro encoding.
//!
//! There is no Kafka or database code here, so an outside consumer can depend on this crate alone.

pub mod calendar;
pub mod codec;
mod commit;
mod ddl;
mod event;
mod json;
mod misfit;
mod position;
mod table;
mod types;
mod value;

pub use commit::{CommitRecord, Reload, ReloadStage, TableEvents};
pub use ddl::{Ddl, DdlKind};
pub use event::{Change, Event, IfMissing, Op, Progress, RestartPoint, Row, Transaction, Truncation};
pub use misfit::Misfit;
pub use position::{Csn, Position};
pub use table::{
    Column, ColumnDefault, Engine, ForeignKey, Index, ReferentialAction, TableDef, TableId, TableName, UniqueKey,
};
pub use types::{ColumnType, EnumType, Kind};
pub use value::{Cell, Value};

/// The stream format that this release writes, and the newest that it reads.
pub const FORMAT: i32 = 1;

/// FNV-1a. It shortens names that are stored, so its result may never change.
pub fn stable_hash(text: &str) -> u64 {
    text.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3))
}
