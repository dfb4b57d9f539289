//! Rows in pages, which move to disk when memory is short. The files have no names, so a crash leaves nothing behind.

use super::row::RedoRow;
use std::borrow::Cow;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use strait_runtime::{Code, Error, Result};

const PAGE_WEIGHT: usize = if cfg!(test) { 2000 } else { 256 << 10 };
/// A file goes when the last of its pages does, so one long transaction pins little besides its own rows.
const FILE_BYTES: u64 = 64 << 20;

fn disk_error(error: impl std::fmt::Display) -> Error {
    let folder = std::env::temp_dir();
    Error::new(Code::Unavailable, format!("cannot keep redo in {}: {error}", folder.display()))
        .remedy("make room there, or set TMPDIR to a folder that has room for the largest transaction")
}

/// The file that pages are being added to, and its length.
#[derive(Default)]
pub struct Disk(Option<(Arc<File>, u64)>);

enum Page {
    InMemory(Vec<RedoRow>, usize),
    OnDisk(Arc<File>, u64, usize),
}

impl Disk {
    fn write(&mut self, rows: &[RedoRow]) -> std::io::Result<Page> {
        let (file, offset) = match self.0.take().filter(|(_, length)| *length < FILE_BYTES) {
            Some(open) => open,
            None => (Arc::new(tempfile::tempfile()?), 0),
        };
        let bytes = serde_json::to_vec(rows)?;
        file.write_all_at(&bytes, offset)?;
        self.0 = Some((file.clone(), offset + bytes.len() as u64));
        Ok(Page::OnDisk(file, offset, bytes.len()))
    }
}

#[derive(Default)]
pub struct Spool {
    pages: Vec<Page>,
    /// The pages before this one are all on disk.
    spilled: usize,
    /// The memory that it holds.
    pub weight: usize,
}

impl Spool {
    pub fn push(&mut self, row: RedoRow) {
        let weight = row.weight();
        self.weight += weight;
        match self.pages.last_mut() {
            Some(Page::InMemory(rows, sum)) if *sum < PAGE_WEIGHT => {
                rows.push(row);
                *sum += weight;
            }
            _ => self.pages.push(Page::InMemory(vec![row], weight)),
        }
    }

    pub fn spill(&mut self, disk: &mut Disk) -> Result<()> {
        for page in &mut self.pages[self.spilled..] {
            if let Page::InMemory(rows, _) = page {
                *page = disk.write(rows).map_err(disk_error)?;
            }
        }
        self.spilled = self.pages.len();
        self.weight = 0;
        Ok(())
    }

    pub fn page_count(&self) -> usize {
        self.pages.len()
    }

    pub fn page(&self, at: usize) -> Result<Cow<'_, [RedoRow]>> {
        match &self.pages[at] {
            Page::InMemory(rows, _) => Ok(rows.into()),
            Page::OnDisk(file, offset, length) => {
                let mut bytes = vec![0; *length];
                file.read_exact_at(&mut bytes, *offset).map_err(disk_error)?;
                serde_json::from_slice::<Vec<_>>(&bytes).map(Cow::Owned).map_err(disk_error)
            }
        }
    }

    /// For the last reading of a page.
    pub fn take_page(&mut self, at: usize) -> Result<Vec<RedoRow>> {
        match &mut self.pages[at] {
            Page::InMemory(rows, _) => Ok(std::mem::take(rows)),
            Page::OnDisk(..) => self.page(at).map(Cow::into_owned),
        }
    }
}
