//! Crashes on request, for tests. With `STRAIT_FAILPOINT=name` or `name:n`, the process is killed when it reaches
//! that point for the first or the nth time. With `STRAIT_FAILPOINT_FREEZES` set too, it is frozen there instead.

use rustix::process::{Signal, getpid, kill_process};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

/// The state names the stream, and its slot has just been made.
pub const CAPTURE_SLOT_CREATED: &str = "capture-slot-created";
/// Capture has found changes in the catalog, and has not confirmed them.
pub const CAPTURE_LOOKED: &str = "capture-looked";
/// A batch is with the store, in a transaction that is still open.
pub const CAPTURE_BEFORE_COMMIT: &str = "capture-before-commit";
/// The store has committed a batch, and the source has not been told.
pub const CAPTURE_AFTER_COMMIT: &str = "capture-after-commit";
/// The state names the stream's source, and nothing is made there.
pub const CAPTURE_CLAIMED: &str = "capture-claimed";
/// The state says what is to be trimmed, and the topics still have it.
pub const CAPTURE_TRIM_NOTED: &str = "capture-trim-noted";
/// A batch is written to the local file and not committed, under the file's write lock.
pub const STORE_LOCKED: &str = "store-locked";
/// `strait move` has ended one of its steps.
pub const MOVE_STEP: &str = "move-step";
/// The checkpoints name a new owner, who has applied nothing.
pub const SINK_TABLES_TAKEN: &str = "sink-tables-taken";
/// A worker has let tables go, and nobody has taken them.
pub const SINK_TABLES_GIVEN: &str = "sink-tables-given";
/// The tables have checkpoints, and those that are missing have not been created.
pub const SINK_CLAIMED: &str = "sink-claimed";
/// A path of changes is claimed for a table, and none of them is applied.
pub const SINK_PATH_NOTED: &str = "sink-path-noted";
/// A chunk of a table's rows is written and not committed.
pub const LOAD_BEFORE_COMMIT: &str = "load-before-commit";
/// A load that resumes has brought its earlier chunks up to date, and not committed that.
pub const LOAD_REFRESHED: &str = "load-refreshed";
/// A table has its rows and its indexes, and no checkpoint says so.
pub const LOAD_INDEXED: &str = "load-indexed";
/// One table is loaded, and the next is not.
pub const LOAD_AFTER_COMMIT: &str = "load-after-commit";
/// A batch's discards are in their file, and the target has not committed.
pub const SINK_DISCARDS_WRITTEN: &str = "sink-discards-written";
/// A statement of a DDL has run on the target, and no checkpoint says so.
pub const SINK_DDL_DONE: &str = "sink-ddl-done";
/// A batch is written to the target and not committed.
pub const SINK_BEFORE_COMMIT: &str = "sink-before-commit";
/// Kafka has committed a part of a batch that is too large for one transaction.
pub const SINK_PART_COMMITTED: &str = "sink-part-committed";
/// A batch and its checkpoints are in Kafka, in a transaction that is still open.
pub const SINK_PUBLISHED: &str = "sink-published";
/// The target has committed a batch, and the consumer group has not been told.
pub const SINK_AFTER_COMMIT: &str = "sink-after-commit";
/// The state says where an event is to stop a group, or a group has come there and not said so.
pub const EVENT_STEP: &str = "event-step";
/// A cut-over has made one object on the target, or has recorded how far it has come.
pub const CUTOVER_STEP: &str = "cutover-step";

static ARMED: LazyLock<Option<(String, AtomicU64)>> = LazyLock::new(|| {
    let setting = std::env::var("STRAIT_FAILPOINT").ok()?;
    let (name, count) = setting.split_once(':').unwrap_or((&setting, "1"));
    Some((name.to_owned(), AtomicU64::new(count.parse().ok()?)))
});

pub fn reach(point: &str) {
    if let Some((name, left)) = &*ARMED
        && name == point
        && left.fetch_sub(1, Ordering::Relaxed) == 1
    {
        let freezes = std::env::var_os("STRAIT_FAILPOINT_FREEZES").is_some();
        tracing::warn!("{} at failpoint {point}", if freezes { "freezing" } else { "crashing" });
        let _ = kill_process(getpid(), if freezes { Signal::STOP } else { Signal::KILL });
    }
}
