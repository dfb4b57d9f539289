//! Reads each topic a few chunks ahead, and unpacks one at a time.

use super::chunk::{Entry, Unpacker};
use super::file::File;
use super::tables::{self, Chunk};
use super::{pause, topic};
use crate::store::{FetchRequest, Fetched, Fetcher, gap};
use foldhash::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::vec::IntoIter;
use strait_runtime::{Error, Result};

/// The compressed bytes that all the tables' topics together read ahead, and the most for one.
const ALL_AHEAD: usize = 4 << 20;
const MOST_AHEAD: usize = 256 << 10;

/// One topic, from the offset `next` on.
struct Cursor {
    name: String,
    id: i64,
    next: i64,
    entries: IntoIter<Entry>,
    chunks: IntoIter<Chunk>,
}

impl Cursor {
    fn open(file: &File, name: &str, next: i64) -> Result<Self> {
        let id = topic(file, name)?.ok_or_else(|| gap(format!("{name} has been deleted")))?.id;
        Ok(Self { name: name.into(), id, next, entries: IntoIter::default(), chunks: IntoIter::default() })
    }

    /// Whether the topic has the next record. Fails if it never will.
    fn has_more(&self, file: &File) -> Result<bool> {
        let name = &self.name;
        match topic(file, name)?.filter(|topic| topic.id == self.id).map(|topic| topic.offsets) {
            None => Err(gap(format!("{name} has been deleted"))),
            Some(held) if (held.start..=held.end).contains(&self.next) => Ok(self.next < held.end),
            Some(held) if self.next > held.end => Err(file.outdated(name)),
            Some(held) => Err(gap(format!(
                "{name} holds only offsets from {} to before {}, not those that come next",
                held.start, held.end
            ))),
        }
    }

    fn fetch(&mut self, file: &File, most_bytes: usize) -> Result<bool> {
        self.chunks = file.read(async |db| tables::chunks(db, self.id, self.next, most_bytes).await)?.into_iter();
        Ok(self.chunks.len() > 0)
    }

    /// From what has been fetched.
    fn take(&mut self, file: &File, unpacker: &mut Unpacker) -> Result<Option<Fetched>> {
        if self.entries.len() == 0
            && let Some(chunk) = self.chunks.next()
        {
            let entries = unpacker.unpack(&chunk, self.next);
            self.entries = entries.map_err(|why| file.damaged(format_args!("in {}, {why}", self.name)))?.into_iter();
        }
        let Some(Entry { offset, value, trace, .. }) = self.entries.next() else { return Ok(None) };
        self.next = offset + 1;
        Ok(Some(Fetched { offset, value, trace: Some(trace).filter(|trace| !trace.is_empty()) }))
    }

    /// For a record that the topic is known to have had.
    fn fetch_or_fail(&mut self, file: &File, most_bytes: usize) -> Result<()> {
        if self.fetch(file, most_bytes)? {
            return Ok(());
        }
        Err(match self.has_more(file)? {
            true => file.damaged(format_args!("{} lacks offset {}", self.name, self.next)),
            false => gap(format!("{} has been cut short", self.name)),
        })
    }
}

pub struct LocalFetcher {
    file: Arc<File>,
    unpacker: Unpacker,
    commits: Cursor,
    tables: HashMap<String, Cursor>,
    table_bytes: usize,
    heard: Instant,
}

impl LocalFetcher {
    pub fn open(file: Arc<File>, request: &FetchRequest<'_>) -> Result<Self> {
        Ok(Self {
            commits: Cursor::open(&file, request.commits, request.start)?,
            file,
            unpacker: Unpacker::new()?,
            tables: HashMap::default(),
            table_bytes: (ALL_AHEAD / request.tables.max(1)).clamp(1, MOST_AHEAD),
            heard: Instant::now(),
        })
    }
}

impl Fetcher for LocalFetcher {
    fn next_commit(&mut self, waits: bool) -> Result<Option<Fetched>> {
        let Self { file, unpacker, commits, .. } = self;
        if let Some(fetched) = commits.take(file, unpacker)? {
            return Ok(Some(fetched));
        }
        if commits.has_more(file)? {
            commits.fetch_or_fail(file, MOST_AHEAD)?;
            self.heard = Instant::now();
        } else if waits {
            pause(self.heard, Duration::from_millis(40));
        }
        commits.take(file, unpacker)
    }

    fn want(&mut self, starts: &[(&str, i64)]) -> Result<()> {
        for &(name, start) in starts {
            if self.tables.get(name).is_none_or(|cursor| cursor.next != start) {
                self.tables.insert(name.into(), Cursor::open(&self.file, name, start)?);
            }
        }
        Ok(())
    }

    fn next_row(&mut self, topic: &str, _: i64) -> Result<Option<Fetched>> {
        let cursor =
            self.tables.get_mut(topic).ok_or_else(|| Error::internal(format_args!("{topic} is not wanted")))?;
        if let Some(fetched) = cursor.take(&self.file, &mut self.unpacker)? {
            return Ok(Some(fetched));
        }
        cursor.fetch_or_fail(&self.file, self.table_bytes)?;
        cursor.take(&self.file, &mut self.unpacker)
    }

    /// Nothing is fetched unless it is asked for.
    fn rest(&mut self) -> Result<()> {
        Ok(())
    }
}
