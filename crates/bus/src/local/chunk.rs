//! A run of one topic's records as one value: a zstd frame with a checksum.
//!
//! Inside, each record is its key, its value and its trace context, each after its length in four bytes, big-endian.

use super::tables::Chunk;
use bytes::{Buf, BufMut, Bytes};
use strait_runtime::{Error, Result};
use zstd::bulk::{Compressor, Decompressor};

/// A chunk is closed once it has this much. A reader holds one of each table that it merges.
pub const CHUNK_BYTES: usize = 64 << 10;
/// A frame that claims more is damaged.
const MOST_BYTES: u64 = 1 << 30;

pub fn add(raw: &mut Vec<u8>, parts: [&[u8]; 3]) {
    // Growing for what follows a large value would copy that.
    raw.reserve(parts.iter().map(|part| 4 + part.len()).sum());
    for part in parts {
        raw.put_u32(part.len() as u32);
        raw.put_slice(part);
    }
}

pub struct Packer(Compressor<'static>);

impl Packer {
    pub fn new() -> Result<Self> {
        let mut compressor = Compressor::new(1).map_err(Error::internal)?;
        compressor.include_checksum(true).map_err(Error::internal)?;
        Ok(Self(compressor))
    }

    pub fn pack(&mut self, raw: &[u8]) -> Result<Vec<u8>> {
        let mut packed = self.0.compress(raw).map_err(Error::internal)?;
        packed.shrink_to_fit();
        Ok(packed)
    }
}

pub struct Entry {
    pub offset: i64,
    pub key: Bytes,
    pub value: Bytes,
    pub trace: Bytes,
}

pub struct Unpacker(Decompressor<'static>);

impl Unpacker {
    pub fn new() -> Result<Self> {
        Decompressor::new().map(Self).map_err(Error::internal)
    }

    /// Its records from the offset `from` on, which must be among them. Fails with what is wrong with it.
    pub fn unpack(&mut self, chunk: &Chunk, from: i64) -> Result<Vec<Entry>, String> {
        let wrong = |why: &str| format!("the chunk that ends at offset {} {why}", chunk.last);
        let size = zstd::zstd_safe::get_frame_content_size(&chunk.data).ok().flatten();
        let size = size.filter(|size| *size <= MOST_BYTES).ok_or_else(|| wrong("has no valid size"))?;
        let unpacked = self.0.decompress(&chunk.data, size as usize);
        let mut raw = Bytes::from(unpacked.map_err(|error| wrong(&format!("cannot be unpacked: {error}")))?);
        let part = |raw: &mut Bytes| {
            let length = raw.try_get_u32().ok().map(|length| length as usize).filter(|length| *length <= raw.len());
            length.map(|length| raw.split_to(length)).ok_or_else(|| wrong("ends inside a record"))
        };
        let mut entries = Vec::new();
        while !raw.is_empty() {
            entries.push(Entry { offset: 0, key: part(&mut raw)?, value: part(&mut raw)?, trace: part(&mut raw)? });
        }
        let first = chunk.last.saturating_sub(entries.len() as i64 - 1);
        if !(first..=chunk.last).contains(&from) {
            return Err(wrong(&format!("does not follow offset {}", from - 1)));
        }
        entries.drain(..(from - first) as usize);
        entries.iter_mut().zip(from..).for_each(|(entry, offset)| entry.offset = offset);
        Ok(entries)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_changed_byte_is_found_or_changes_nothing() {
        let mut raw = Vec::new();
        add(&mut raw, [b"k1", b"first", b""]);
        add(&mut raw, [b"k2", b"second", b"trace"]);
        let data = Packer::new().unwrap().pack(&raw).unwrap();
        let mut unpacker = Unpacker::new().unwrap();
        let mut values = |data, from| {
            let entries = unpacker.unpack(&Chunk { last: 8, written_ms: 0, data }, from).ok()?;
            Some(entries.into_iter().map(|entry| (entry.offset, entry.value)).collect::<Vec<_>>())
        };
        let second = Some(vec![(8, Bytes::from("second"))]);
        assert_eq!([values(data.clone(), 8), values(data.clone(), 6)], [second.clone(), None]);
        for (at, bit) in (0..data.len()).flat_map(|at| (0..8).map(move |bit| (at, bit))) {
            let mut damaged = data.clone();
            damaged[at] ^= 1 << bit;
            assert!([None, second.clone()].contains(&values(damaged, 8)));
        }
    }
}
