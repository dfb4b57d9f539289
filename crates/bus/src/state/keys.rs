//! The keys of a stream's state topic, and how each kind is written and removed. Keys are only ever added.

use strait_schemas::{Position, TableId};

pub const STREAM_KEY: &str = "stream";
pub const PROGRESS_KEY: &str = "progress";
pub const TRIMMED_KEY: &str = "trimmed";
pub const UNCOVERED_KEY: &str = "uncovered";
pub const LOG_LOST_KEY: &str = "log-lost";
pub const OMISSIONS_KEY: &str = "omissions";
pub const CLAIMS_KEY: &str = "claims";
pub const MOVE_KEY: &str = "move";
pub const SECRET_KEY: &str = "secret";
pub const KEYS_KEY: &str = "keys";
pub const SEQUENCES_KEY: &str = "sequences";

/// Whether the capture writes this key inside its transactions. Every other key is written outside any.
pub fn is_transactional(key: &str) -> bool {
    let kind = key.split('/').next().unwrap_or_default();
    [PROGRESS_KEY, UNCOVERED_KEY, OMISSIONS_KEY, KEYS_KEY, "table", "tally", "ddl"].contains(&kind)
}

/// The value of a key that is gone for good. Compaction drops a tombstone after minutes, and a replica that was away for
/// longer would then bring the key's last value back.
pub const REMOVED: &[u8] = b"null";

/// Whether this key may be removed by a tombstone. Such keys are too many to keep, and one that comes back does no harm:
/// it is out of date on its face, and is removed again.
pub fn may_come_back(key: &str) -> bool {
    is_transactional(key) || key.starts_with("member/")
}

pub fn table_key(table: TableId) -> String {
    format!("table/{}", table.0)
}

pub fn tally_key(table: TableId) -> String {
    format!("tally/{}", table.0)
}

pub fn omissions_key(table: TableId) -> String {
    format!("{OMISSIONS_KEY}/{}", table.0)
}

pub fn ddl_key(position: Position) -> String {
    format!("ddl/{position}")
}

pub fn sink_key(sink: &str) -> String {
    format!("sink/{}", sink.to_lowercase())
}

/// What the keys of a sink's [`LoadRecord`]s start with.
pub fn load_prefix(sink: &str) -> String {
    format!("load/{}/", sink.to_lowercase())
}

pub fn cutover_key(sink: &str) -> String {
    format!("cutover/{}", sink.to_lowercase())
}

pub fn takeover_key(sink: &str) -> String {
    format!("takeover/{}", sink.to_lowercase())
}

pub fn event_key(group: &str) -> String {
    format!("event/{}", group.to_lowercase())
}

/// What the keys of a group's [`Member`]s start with.
pub fn member_prefix(group: &str) -> String {
    format!("member/{}/", group.to_lowercase())
}

pub fn status_key(group: &str) -> String {
    format!("status/{}", group.to_lowercase())
}
