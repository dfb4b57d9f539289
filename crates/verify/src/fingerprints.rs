//! Finds the identities whose rows differ, in bounded memory: each row leaves 16 bytes in a file with no name.

use std::fs::File;
use std::os::unix::fs::FileExt;
use strait_runtime::{Code, Error, Result};

/// One is in memory at the end, which for a billion rows on each side is 32 MB.
const PARTS: usize = 1024;
const BLOCK_ENTRIES: usize = if cfg!(test) { 4 } else { 256 };
/// The entry of a change in the stream. No row has it, since theirs are odd.
const IN_FLIGHT: u64 = 0;

/// The hash of a row's identity, and of the whole row.
#[derive(Clone, Copy)]
pub struct Fingerprint {
    pub identity: u64,
    pub row: u64,
}

#[derive(Default)]
struct Part {
    open: Vec<[u64; 2]>,
    blocks: Vec<u32>,
}

pub struct FingerprintStore {
    parts: Vec<Part>,
    file: Option<File>,
    blocks: u32,
}

/// What the two sides have under one identity.
#[derive(Debug, PartialEq, Eq)]
pub struct IdentitySum {
    pub identity: u64,
    /// The source's rows less the target's. It is zero if they are the same, duplicates and all.
    pub sum: u64,
    pub is_in_flight: bool,
    pub is_on_source: bool,
}

fn disk_error(error: std::io::Error) -> Error {
    Error::new(Code::Unavailable, format!("cannot write in {}: {error}", std::env::temp_dir().display()))
        .remedy("set TMPDIR to a folder with 32 bytes of room for each row of the largest table")
}

fn offset(block: u32) -> u64 {
    u64::from(block) * (BLOCK_ENTRIES * 16) as u64
}

impl FingerprintStore {
    pub fn new() -> Self {
        Self { parts: (0..PARTS).map(|_| Part::default()).collect(), file: None, blocks: 0 }
    }

    fn add(&mut self, identity: u64, amount: u64) -> Result<()> {
        let part = &mut self.parts[identity as usize % PARTS];
        part.open.push([identity, amount]);
        if part.open.len() == BLOCK_ENTRIES {
            let file = self.file.take().map_or_else(tempfile::tempfile, Ok).map_err(disk_error)?;
            let bytes: Vec<_> = part.open.drain(..).flatten().flat_map(u64::to_le_bytes).collect();
            self.file.insert(file).write_all_at(&bytes, offset(self.blocks)).map_err(disk_error)?;
            part.blocks.push(self.blocks);
            self.blocks += 1;
        }
        Ok(())
    }

    /// An amount ends in the bits 01, so one that is taken away ends in 11.
    pub fn add_row(&mut self, Fingerprint { identity, row }: Fingerprint, is_on_source: bool) -> Result<()> {
        let amount = row << 2 | 1;
        self.add(identity, if is_on_source { amount } else { amount.wrapping_neg() })
    }

    pub fn add_change(&mut self, identity: u64) -> Result<()> {
        self.add(identity, IN_FLIGHT)
    }

    /// Gives each identity whose rows are not the same on both sides.
    pub fn for_each_difference(self, mut take: impl FnMut(IdentitySum)) -> Result<()> {
        let mut bytes = [0; BLOCK_ENTRIES * 16];
        for Part { open: mut entries, blocks } in self.parts {
            for (block, file) in blocks.into_iter().filter_map(|block| Some((block, self.file.as_ref()?))) {
                file.read_exact_at(&mut bytes, offset(block)).map_err(disk_error)?;
                entries.extend(
                    bytes.as_chunks::<8>().0.as_chunks::<2>().0.iter().map(|pair| pair.map(u64::from_le_bytes)),
                );
            }
            entries.sort_unstable_by_key(|[identity, _]| *identity);
            for run in entries.chunk_by(|a, b| a[0] == b[0]) {
                let amounts = || run.iter().map(|[_, amount]| *amount);
                let sum = amounts().fold(0, u64::wrapping_add);
                if sum != 0 {
                    let is_in_flight = amounts().any(|a| a == IN_FLIGHT);
                    let is_on_source = amounts().any(|a| a & 3 == 1);
                    take(IdentitySum { identity: run[0][0], sum, is_in_flight, is_on_source });
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_identities_whose_rows_differ_are_left() {
        let mut fingerprints = FingerprintStore::new();
        let mut left = Vec::new();
        let fingerprint = |identity, row| Fingerprint { identity, row };
        for identity in 0..20_000 {
            fingerprints.add_row(fingerprint(identity, identity * 31), true).unwrap();
            fingerprints
                .add_row(fingerprint(identity, identity * 31 + u64::from(identity == 5 || identity == 6)), false)
                .unwrap();
        }
        // A duplicate, an extra row, and changes in the stream to a row that differs and to one that does not.
        fingerprints.add_row(fingerprint(7, 7 * 31), false).unwrap();
        fingerprints.add_row(fingerprint(20_488, 0), false).unwrap();
        [6, 9].into_iter().try_for_each(|identity| fingerprints.add_change(identity)).unwrap();
        fingerprints
            .for_each_difference(|difference| {
                left.push((difference.identity, difference.is_in_flight, difference.is_on_source))
            })
            .unwrap();
        assert_eq!(left, [(5, false, true), (6, true, true), (7, false, true), (20_488, false, false)]);
    }
}
