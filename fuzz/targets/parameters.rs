//! A group's parameter file, with the errors that it gets.

#![no_main]

use std::sync::LazyLock;
use strait_params::Home;
use tempfile::TempDir;

static FOLDER: LazyLock<TempDir> = LazyLock::new(|| TempDir::new().unwrap());

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let path = FOLDER.path().join("group.prm");
    std::fs::write(&path, input).unwrap();
    let file = Home::bare(FOLDER.path().into()).read_elsewhere(&path);
    file.errors.iter().for_each(|error| drop(error.to_string()));
});
