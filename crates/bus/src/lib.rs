//! Streams on Kafka: their writer, their ordered reader, their state, their topics and the schema registry.
//! Nothing here knows of databases.

mod announcer;
mod appender;
mod client;
mod held;
mod log;
mod names;
mod offsets;
mod reader;
mod registry;
mod retention;
mod roster;
mod seek;
mod state;
mod stream;
mod tallies;
mod topics;
mod writer;

pub use announcer::Announcer;
pub use client::Kafka;
pub use names::Names;
pub use offsets::MovedOffset;
pub use reader::{Delivery, Item, Piece, ReadRequest, Reader, Span, Stretch};
pub use registry::{Registry, SchemaLog};
pub use retention::{Retention, Trim};
pub use roster::{CAPTURES, Member, Roll, Seat};
pub use state::{
    Cursor, Hole, LoadRecord, LogLost, Omission, ProgressRecord, Shaping, SinkRecord, State, StreamRecord, TableRecord,
    Uncovered,
};
pub use stream::{StateLog, Stream};
pub use topics::{MAX_EVENT_BYTES, Purpose};
pub use writer::{Durable, Writer};

use strait_runtime::{Code, Error};
use strait_schemas::FORMAT;
use strait_schemas::codec::CodecError;

/// `what` names the record and where it stands.
fn unreadable(what: impl std::fmt::Display, error: &CodecError) -> Error {
    match error {
        CodecError::NewerFormat { found } => Error::new(
            Code::NewerFormat,
            format!(
                "{what} is in stream format {found}, but this is Strait {}, which reads formats up to {FORMAT}; \
                 nothing of it was applied",
                env!("CARGO_PKG_VERSION")
            ),
        )
        .remedy("upgrade this Strait to the release that the capture runs, and start it again; it resumes at its checkpoint"),
        CodecError::Malformed(why) => Error::new(Code::Unreadable, format!("cannot read {what}: {why}"))
            .remedy("check that only Strait writes to this topic, and that REGISTRY is the one its capture uses"),
    }
}
