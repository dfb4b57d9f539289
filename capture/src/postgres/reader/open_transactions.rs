//! Transactions that the server streams while they are open, kept on disk until they commit.
//!
//! A server that may not stream writes a large transaction to its own disk, change by change, and reads it back at the commit.
//! That takes it longer than all the rest of its decoding.
//!
//! **Invariant:** a committed transaction comes out as the very messages that the server would have sent at its commit, so its
//! changes get the same positions either way. That is certain only for one that has nothing but rows of its top level: a
//! logical message does not name its subtransaction, so nobody can tell whether a rollback took it. Any other is given up.
//!
//! The files have no names, so a crash leaves nothing behind.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use foldhash::HashMap;
use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, Write};

const BLOCK: usize = 64 << 10;

/// What becomes of a message.
#[derive(Debug, PartialEq, Eq)]
pub enum Taken {
    /// It has nothing to do with streaming.
    Other(Bytes),
    Kept,
    /// Reading must start again, with no streaming.
    GivenUp,
}

/// One transaction's messages, each after its length.
struct Spool {
    file: BufWriter<File>,
    /// What it may still take. Most of the disk is left to others, such as the local store.
    room: u64,
    has_changes: bool,
}

impl Spool {
    fn new() -> io::Result<Self> {
        let file = tempfile::tempfile()?;
        let disk = rustix::fs::fstatvfs(&file)?;
        Ok(Self {
            file: BufWriter::with_capacity(BLOCK, file),
            room: disk.f_bavail * disk.f_frsize / 4,
            has_changes: false,
        })
    }

    fn add(&mut self, tag: u8, body: &[u8]) -> io::Result<()> {
        self.room = self.room.checked_sub(body.len() as u64 + 5).ok_or(io::ErrorKind::StorageFull)?;
        [&(body.len() as u32 + 1).to_be_bytes()[..], &[tag], body].iter().try_for_each(|part| self.file.write_all(part))
    }
}

/// A committed transaction that is being read back.
pub struct Replay {
    file: File,
    buffer: BytesMut,
    has_ended: bool,
}

impl Replay {
    fn missing(&self) -> usize {
        let length = self.buffer.get(..4).map_or(0, |mut length| length.get_u32() as usize);
        (4 + length).saturating_sub(self.buffer.len())
    }

    /// Reads until a whole message is at hand.
    pub fn fill(&mut self) -> io::Result<()> {
        while let missing @ 1.. = self.missing() {
            let start = self.buffer.len();
            self.buffer.resize(start + missing.max(BLOCK), 0);
            let count = self.file.read(&mut self.buffer[start..])?;
            self.buffer.truncate(start + count);
            if count == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(())
    }

    pub fn buffered(&mut self) -> Option<Bytes> {
        let length = (self.missing() == 0).then(|| self.buffer.get_u32())?;
        let message = self.buffer.split_to(length as usize).freeze();
        self.has_ended = message.starts_with(b"C");
        Some(message)
    }
}

pub struct OpenTransactions {
    /// Before version 15, the server also sends a transaction that has changed no published table.
    sends_empty: bool,
    spools: HashMap<u32, Spool>,
    /// The transaction whose block of changes is coming.
    current: Option<u32>,
    replay: Option<Replay>,
}

impl OpenTransactions {
    pub fn new(sends_empty: bool) -> Self {
        Self { sends_empty, spools: HashMap::default(), current: None, replay: None }
    }

    /// Its messages come before any that the server has sent since.
    pub fn replay(&mut self) -> Option<&mut Replay> {
        self.replay.take_if(|replay| replay.has_ended);
        self.replay.as_mut()
    }

    pub fn take(&mut self, message: Bytes) -> Taken {
        if self.current.is_none() && !matches!(message.first(), Some(b'S' | b'A' | b'c')) {
            return Taken::Other(message);
        }
        self.keep(&message).map_or(Taken::GivenUp, |()| Taken::Kept)
    }

    fn keep(&mut self, mut message: &[u8]) -> Option<()> {
        let tag = message.try_get_u8().ok()?;
        if tag == b'E' {
            return self.current.take().map(drop);
        }
        let xid = message.try_get_u32().ok()?;
        match (tag, self.current) {
            (b'S', None) => {
                let is_first = message == [1];
                if is_first {
                    self.spools.insert(xid, Spool::new().ok()?);
                }
                self.current = Some(xid);
                self.spools.contains_key(&xid).then_some(())
            }
            (b'A', None) if message.try_get_u32().ok()? == xid => {
                self.spools.remove(&xid);
                Some(())
            }
            (b'c', None) => self.commit(xid, message),
            (b'R' | b'Y' | b'I' | b'U' | b'D' | b'T', Some(current)) if xid == current => {
                let spool = self.spools.get_mut(&xid)?;
                spool.has_changes |= !matches!(tag, b'R' | b'Y');
                spool.add(tag, message).ok()
            }
            _ => None,
        }
    }

    /// `commit` is as an ordinary commit has it: a flag, where its record starts and ends, and its time.
    fn commit(&mut self, xid: u32, commit: &[u8]) -> Option<()> {
        let mut spool = self.spools.remove(&xid)?;
        if !spool.has_changes && !self.sends_empty {
            return Some(());
        }
        spool.add(b'C', commit).ok()?;
        let mut file = spool.file.into_inner().ok()?;
        file.rewind().ok()?;
        let begin = [b"B", commit.get(1..9)?, commit.get(17..25)?, &xid.to_be_bytes()].concat();
        let mut buffer = BytesMut::with_capacity(BLOCK);
        buffer.put_u32(begin.len() as u32);
        buffer.put_slice(&begin);
        self.replay = Some(Replay { file, buffer, has_ended: false });
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const COMMIT: &[u8] = b"\0<start.><end...><time..>";

    fn message(tag: u8, xid: u32, body: &[u8]) -> Bytes {
        [&[tag][..], &xid.to_be_bytes(), body].concat().into()
    }

    fn block(xid: u32, is_first: bool, changes: &[Bytes]) -> Vec<Bytes> {
        [&[message(b'S', xid, &[is_first.into()])], changes, &["E".into()]].concat()
    }

    /// None if it is given up.
    fn outcome(sends_empty: bool, log: &[Vec<Bytes>]) -> Option<Vec<Bytes>> {
        let mut open = OpenTransactions::new(sends_empty);
        let mut given = Vec::new();
        for message in log.concat() {
            match open.take(message) {
                Taken::Other(message) => given.push(message),
                Taken::Kept => {}
                Taken::GivenUp => return None,
            }
            while let Some(replay) = open.replay() {
                replay.fill().unwrap();
                given.extend(replay.buffered());
            }
        }
        Some(given)
    }

    fn as_at_commit(changes: &[&[u8]]) -> Vec<Bytes> {
        let commit = [b"C", COMMIT].concat();
        [&[&b"B<start.><time..>\0\0\0\x07"[..]], changes, &[&commit]]
            .concat()
            .iter()
            .map(|own| own.to_vec().into())
            .collect()
    }

    #[test]
    fn a_transaction_comes_whole_at_its_commit_and_one_that_is_rolled_back_never() {
        let large = vec![b'I'; BLOCK * 3];
        let log = [
            block(7, true, &[message(b'R', 7, b"table"), message(b'I', 7, &large[1..])]),
            block(8, true, &[message(b'I', 8, b"undone")]),
            vec!["Iordinary".into(), message(b'A', 8, &8_u32.to_be_bytes())],
            block(7, false, &[message(b'D', 7, b"last")]),
            vec![message(b'c', 7, COMMIT)],
        ];
        let expected = [vec!["Iordinary".into()], as_at_commit(&[b"Rtable", &large, b"Dlast"])].concat();
        assert_eq!(outcome(false, &log), Some(expected));
    }

    #[test]
    fn an_empty_transaction_comes_only_from_a_server_that_sends_those() {
        let log = [block(7, true, &[]), vec![message(b'c', 7, COMMIT)]];
        assert_eq!([outcome(false, &log), outcome(true, &log)], [Some(vec![]), Some(as_at_commit(&[]))]);
    }

    #[test]
    fn whatever_is_not_a_row_of_the_top_level_is_given_up() {
        for log in [
            block(7, true, &[message(b'I', 8, b"of a savepoint")]),
            block(7, true, &[message(b'M', 7, b"logical message")]),
            block(7, true, &[message(b'O', 7, b"origin")]),
            [block(7, true, &[]), vec![message(b'A', 7, &8_u32.to_be_bytes())]].concat(),
            block(7, false, &[]),
            vec![message(b'c', 7, COMMIT)],
        ] {
            assert_eq!(outcome(false, std::slice::from_ref(&log)), None, "{log:?}");
        }
    }
}
