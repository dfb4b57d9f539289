//! Files that only their owner may read.

use crate::text::file_error;
use std::fs;
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use strait_runtime::Result;

pub(crate) fn open_private(path: &Path) -> std::io::Result<fs::File> {
    path.parent().map_or(Ok(()), |folder| fs::DirBuilder::new().recursive(true).mode(0o700).create(folder))?;
    fs::OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path)
}

/// Whole or not at all, and readable only by its owner.
pub fn write_private(path: &Path, text: &str) -> Result<()> {
    let draft = path.with_extension(format!("{}.new", strait_runtime::process::unique_id()));
    let written =
        open_private(&draft).and_then(|mut file| file.write_all(text.as_bytes()).and_then(|()| file.sync_all()));
    written
        .and_then(|()| fs::rename(&draft, path))
        .inspect_err(|_| drop(fs::remove_file(&draft)))
        .map_err(|error| file_error("write", path, &error).remedy("set STRAIT_HOME to a folder you can write"))
}
