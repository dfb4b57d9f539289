//! Report files and `ggserr.log`. Each rolls over by size, and only so many old ones are kept.

use crate::site::file_error;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use strait_runtime::Result;

const MOST_BYTES: u64 = 10 << 20;
const OLD_ONES_KEPT: u8 = 9;

pub fn report_file(home: &Path, name: &str) -> PathBuf {
    home.join("dirrpt").join(format!("{}.rpt", name.to_uppercase()))
}

pub fn event_file(home: &Path) -> PathBuf {
    home.join("ggserr.log")
}

/// `A.rpt` becomes `A.1.rpt`, and that `A.2.rpt`. GoldenGate's `A1.rpt` could be another group's.
fn roll(path: &Path) -> io::Result<()> {
    let aged = |age: u8| path.with_extension(format!("{age}.{}", path.extension().unwrap_or_default().display()));
    (1..OLD_ONES_KEPT).rev().for_each(|age| drop(fs::rename(aged(age), aged(age + 1))));
    fs::rename(path, aged(1))
}

/// Several processes write to one file, so it is locked, and opened anew for each line.
fn append(path: &Path, text: &str, most_bytes: u64) -> io::Result<()> {
    loop {
        // Errors name keys, so others than the owner's group stay out.
        let mut file = File::options().append(true).create(true).mode(0o640).open(path)?;
        // A writer that is frozen with the lock must not stop the others.
        let is_locked = file.try_lock().is_ok();
        let about = file.metadata()?;
        let is_current = fs::metadata(path).is_ok_and(|named| named.ino() == about.ino());
        if !is_locked || !is_current || about.len() == 0 || about.len() + (text.len() as u64) < most_bytes {
            return file.write_all(format!("{text}\n").as_bytes());
        }
        roll(path)?;
    }
}

pub fn begin_report(home: &Path, name: &str) -> Result<()> {
    let path = report_file(home, name);
    let begin = || {
        fs::create_dir_all(home.join("dirrpt"))?;
        if path.exists() {
            roll(&path)?;
        }
        let version = env!("CARGO_PKG_VERSION");
        let host = strait_runtime::process::host_name();
        let pid = std::process::id();
        append(&path, &format!("Strait {version}: report of {name}, process {pid} on {host}\n"), MOST_BYTES)
    };
    begin().map_err(|error| file_error("write", &path, &error))
}

/// A full disk must not stop replication, so failing is no error.
pub fn append_to_report(home: &Path, name: &str, text: &str) {
    let _ = append(&report_file(home, name), text, MOST_BYTES);
}

pub fn append_event(home: &Path, line: &str) {
    let _ = append(&event_file(home), line, MOST_BYTES);
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_log_keeps_its_latest_lines_in_ten_bounded_files() {
        let folder = tempfile::tempdir().unwrap();
        let read = |name: &str| std::fs::read_to_string(folder.path().join(name)).unwrap();
        (100..200).for_each(|line| super::append(&super::event_file(folder.path()), &line.to_string(), 8).unwrap());
        assert_eq!(
            [read("ggserr.log"), read("ggserr.1.log"), read("ggserr.9.log")],
            ["198\n199\n", "196\n197\n", "180\n181\n"]
        );
        assert_eq!(folder.path().read_dir().unwrap().count(), 10);
    }
}
