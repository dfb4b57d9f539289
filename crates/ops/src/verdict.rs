//! The result of a sink's latest `strait verify`, kept in the home folder for the web page.

use crate::report::Report;
use serde_json::{Value as Json, json};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};
use strait_params::{Home, write_private};
use strait_runtime::process::now_ms;
use strait_verify::{Kind, TableReport};

const KEPT_DIFFERENCES: usize = 20;

fn result_file(home: &Path, sink: &str) -> PathBuf {
    home.join("dirrpt").join(format!("{}.verify", sink.to_lowercase()))
}

/// It holds keys, and no other values. In a read-only home the page has none.
/// `is_whole` says that every table has had its turn.
pub fn keep_result(home: &Home, sink: &str, reports: &[TableReport], is_whole: bool) {
    let own = || reports.iter().filter(|report| report.sink == sink);
    let table = |report: &TableReport| {
        let count = |kind| report.differences.iter().filter(|difference| difference.kind == kind).count();
        let differences = report.differences.iter().take(KEPT_DIFFERENCES).map(|difference| {
            let columns: Vec<_> = difference.columns.iter().map(|column| &column.name).collect();
            let key = if report.has_key { &difference.key } else { "(no key)" };
            json!({"kind": difference.kind, "key": key, "columns": columns})
        });
        let TableReport {
            source, target, source_rows, target_rows, in_flight, unlisted, repaired, skipped, error, ..
        } = report;
        json!({
            "source": source, "target": target, "source_rows": source_rows, "target_rows": target_rows,
            "in_flight": in_flight, "unknown": report.unknown, "missing": count(Kind::Missing), "extra": count(Kind::Extra),
            "different": count(Kind::Different), "unlisted": unlisted, "repaired": repaired, "skipped": skipped,
            "error": error, "differences": differences.collect::<Vec<_>>(),
        })
    };
    let tables: Vec<_> = own().map(table).collect();
    let is_equal = is_whole && own().all(TableReport::is_sound) && own().any(|report| report.skipped.is_none());
    let equal = if own().any(TableReport::differs) { Some(false) } else { is_equal.then_some(true) };
    let result = json!({"finished_ms": now_ms(), "equal": equal, "tables": tables});
    let _ = write_private(&result_file(home.folder(), sink), &result.to_string());
}

/// Of the latest comparison that was run in this home.
pub fn kept_result(home: &Path, sink: &str) -> Json {
    let kept = std::fs::read(result_file(home, sink)).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
    kept.unwrap_or_else(|| json!({"finished_ms": null, "equal": null, "tables": []}))
}

/// Why a sink that runs well may have a wrong target all the same. Only a later comparison that finds it equal ends that.
pub fn doubt(home: &Path, report: &Report) -> Option<&'static str> {
    let discard_file = report.discard_file.as_ref()?;
    let result = kept_result(home, &report.group);
    if result["equal"] == false {
        return Some("differs");
    }
    let equal_at = result["finished_ms"].as_u64().filter(|_| result["equal"] == true);
    let discarded_at = std::fs::metadata(discard_file).and_then(|file| file.modified()).unwrap_or(UNIX_EPOCH);
    let is_mended = equal_at.is_some_and(|ms| UNIX_EPOCH + Duration::from_millis(ms) > discarded_at);
    let has_discarded = report.tables.iter().any(|table| table.counters.discards > 0);
    (has_discarded && !is_mended).then_some("discarded")
}
