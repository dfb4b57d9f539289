//! What a transaction is to publish. Kafka cannot take back a part of a transaction, so nothing is sent before the commit.

use super::record::{Action, Record, Stamp};
use bytes::{Buf, BufMut};
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use strait_runtime::{Code, Error, Result};
use strait_schemas::Position;
use tempfile::SpooledTempFile;

/// A larger spool goes to a file that has no name.
const MOST_IN_MEMORY: usize = 4 << 20;
const BUFFER: usize = 64 << 10;
const ABSENT: u64 = u64::MAX;

#[derive(Debug, PartialEq, Eq)]
pub enum Deed {
    Publish(Record),
    Truncate,
    BeginReload,
    EndLoad,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Item {
    /// The table's number in its transaction.
    pub table: usize,
    pub stamp: Stamp,
    pub deed: Deed,
}

pub struct Spool {
    file: BufWriter<SpooledTempFile>,
    length: u64,
    buffer: Vec<u8>,
}

pub fn temporary_file_error(error: impl std::fmt::Display) -> Error {
    Error::new(Code::Unavailable, format!("cannot use a temporary file in {}: {error}", std::env::temp_dir().display()))
        .remedy("make room there, or name another folder with TMPDIR")
}

fn take_part(bytes: &mut &[u8]) -> Option<Vec<u8>> {
    let length = Some(bytes.get_u64()).filter(|length| *length != ABSENT)?;
    bytes.split_off(..length as usize).map(Vec::from)
}

fn read_item(file: &mut impl Read, buffer: &mut Vec<u8>) -> io::Result<Item> {
    let mut length = [0; 8];
    file.read_exact(&mut length)?;
    buffer.resize(u64::from_be_bytes(length) as usize, 0);
    file.read_exact(buffer)?;
    let bytes = &mut &buffer[..];
    let table = bytes.get_u64() as usize;
    let position = Position { csn: bytes.get_i64(), seq: bytes.get_i64() };
    let stamp = Stamp { position, commit_ms: bytes.get_i64() };
    let deed = match bytes.get_u8() {
        b'T' => Deed::Truncate,
        b'B' => Deed::BeginReload,
        b'E' => Deed::EndLoad,
        letter => Deed::Publish(Record {
            action: Action::of_letter(letter).ok_or(io::ErrorKind::InvalidData)?,
            key: take_part(bytes),
            value: take_part(bytes),
            other_key: take_part(bytes),
            topic: take_part(bytes).and_then(|topic| String::from_utf8(topic).ok()),
        }),
    };
    Ok(Item { table, stamp, deed })
}

impl Default for Spool {
    fn default() -> Self {
        Self {
            file: BufWriter::with_capacity(BUFFER, SpooledTempFile::new(MOST_IN_MEMORY)),
            length: 0,
            buffer: Vec::new(),
        }
    }
}

impl Spool {
    pub fn push(&mut self, Item { table, stamp, deed }: &Item) -> Result<()> {
        let out = &mut self.buffer;
        out.clear();
        out.put_u64(0);
        out.put_u64(*table as u64);
        [stamp.position.csn, stamp.position.seq, stamp.commit_ms].into_iter().for_each(|number| out.put_i64(number));
        match deed {
            Deed::Truncate => out.put_u8(b'T'),
            Deed::BeginReload => out.put_u8(b'B'),
            Deed::EndLoad => out.put_u8(b'E'),
            Deed::Publish(Record { action, key, value, other_key, topic }) => {
                out.put_u8(*action as u8);
                for part in
                    [key.as_deref(), value.as_deref(), other_key.as_deref(), topic.as_deref().map(str::as_bytes)]
                {
                    out.put_u64(part.map_or(ABSENT, |part| part.len() as u64));
                    out.put_slice(part.unwrap_or_default());
                }
            }
        }
        let length = out.len() as u64;
        out[..8].copy_from_slice(&(length - 8).to_be_bytes());
        self.length += length;
        self.file.write_all(out).map_err(temporary_file_error)
    }

    /// The place to give to [`Self::go_back`].
    pub fn end(&self) -> u64 {
        self.length
    }

    pub fn go_back(&mut self, place: u64) -> Result<()> {
        self.length = place;
        let moved = self.file.seek(SeekFrom::Start(place));
        moved.and_then(|_| self.file.get_mut().set_len(place)).map_err(temporary_file_error)
    }

    pub fn into_items(mut self) -> Result<impl Iterator<Item = Result<Item>>> {
        self.file.rewind().map_err(temporary_file_error)?;
        let mut file = BufReader::with_capacity(BUFFER, self.file.into_parts().0).take(self.length);
        let next =
            move || (file.limit() > 0).then(|| read_item(&mut file, &mut self.buffer).map_err(temporary_file_error));
        Ok(std::iter::from_fn(next))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_gives_back_what_was_not_rolled_back_in_memory_and_beyond() {
        for size in [0, MOST_IN_MEMORY / 2] {
            let item = |table, deed| Item {
                table,
                stamp: Stamp { position: Position { csn: 7, seq: 2 }, commit_ms: -1 },
                deed,
            };
            let record = Record {
                action: Action::Update,
                key: None,
                value: Some(vec![9; size]),
                other_key: Some(vec![]),
                topic: Some("t".into()),
            };
            let kept = [item(0, Deed::Publish(record.clone())), item(2, Deed::Truncate), item(3, Deed::EndLoad)];
            let mut spool = Spool::default();
            for kept in &kept {
                spool.push(kept).unwrap();
                let savepoint = spool.end();
                spool.push(&item(1, Deed::Publish(record.clone()))).unwrap();
                spool.go_back(savepoint).unwrap();
            }
            assert!(spool.into_items().unwrap().map(Result::unwrap).eq(kept));
        }
    }
}
