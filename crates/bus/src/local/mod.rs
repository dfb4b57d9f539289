//! The store in one SQLite file, which the processes of one host share.
//!
//! **Invariant:** every write is one SQLite transaction, which is on disk before it returns and before any reader sees
//! it. A crash leaves the file as of the last one. A producer's transaction first checks that its name is still its own.

mod chunk;
mod fetcher;
mod file;
mod lock;
mod producer;
mod tables;

use crate::store::{
    FetchRequest, Fetcher, Heard, Isolation, Keyed, Producer, Purpose, Record, Store, Visitor, Watcher,
};
use async_trait::async_trait;
use chunk::{Packer, Unpacker};
use file::File;
use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};
use strait_runtime::process::blocking;
use strait_runtime::{Error, Result};
use tables::{Latest, Topic};

/// The compressed bytes that a scan reads at once. It starts small, since many want only one record.
const SCAN_BYTES: [usize; 2] = [1, 1 << 20];

/// Readers poll. They look often just after something has come, and seldom once the stream is idle.
fn pause(since: Instant, longest: Duration) {
    std::thread::sleep((since.elapsed() / 8).clamp(Duration::from_millis(1), longest));
}

pub struct Local(Arc<File>);

impl Local {
    pub fn new(path: PathBuf) -> Self {
        Self(Arc::new(File::new(path)))
    }

    /// The work goes on if its caller is cancelled, so no transaction is left open.
    async fn with_file<T: Send + 'static>(&self, work: impl FnOnce(&File) -> Result<T> + Send + 'static) -> Result<T> {
        let file = self.0.clone();
        blocking(move || work(&file)).await
    }
}

fn topic(file: &File, name: &str) -> Result<Option<Topic>> {
    file.read(async |db| tables::topic(db, name).await)
}

fn existing_topic(file: &File, name: &str) -> Result<Topic> {
    topic(file, name)?.ok_or_else(|| file.lacks(name))
}

impl Latest {
    fn record(&self) -> Record<'_> {
        Record { offset: self.offset, key: &self.key, value: self.value.as_deref(), written_ms: None }
    }
}

/// Returns once `watcher` has had enough.
fn watch(file: &File, name: &str, id: i64, mut next: i64, mut watcher: Watcher) {
    let mut heard = Instant::now();
    let mut told = Instant::now();
    loop {
        for latest in file.read(async |db| tables::latest(db, id, next).await).unwrap_or_default() {
            next = latest.offset + 1;
            heard = Instant::now();
            if !watcher(Heard::Record(latest.record())) {
                return;
            }
        }
        if told.elapsed() > Duration::from_millis(400) {
            told = Instant::now();
            let is_lost = topic(file, name).is_ok_and(|now| now.is_none_or(|now| now.id != id));
            if !watcher(if is_lost { Heard::Lost } else { Heard::Nothing }) {
                return;
            }
        }
        pause(heard.checked_sub(Duration::from_millis(80)).unwrap_or(heard), Duration::from_millis(100));
    }
}

#[async_trait]
impl Store for Local {
    async fn topics(&self) -> Result<Vec<String>> {
        self.with_file(|file| file.read(async |db| tables::names(db).await)).await
    }

    async fn create(&self, wanted: &[(String, Purpose)]) -> Result<()> {
        let wanted = wanted.to_vec();
        self.with_file(move |file| {
            file.create()?;
            file.write(async |db| tables::create(db, &wanted).await)
        })
        .await
    }

    async fn delete(&self, topics: &[String]) -> Result<()> {
        let topics = topics.to_vec();
        self.with_file(move |file| {
            for name in &topics {
                if let Some(found) = topic(file, name)? {
                    file.free(found.id, i64::MAX)?;
                    file.write(async |db| tables::delete(db, found.id).await)?;
                }
            }
            file.shrink()
        })
        .await
    }

    async fn trim(&self, before: &BTreeMap<String, i64>) -> Result<()> {
        let before = before.clone();
        self.with_file(move |file| {
            for (name, offset) in &before {
                file.free(existing_topic(file, name)?.id, *offset)?;
            }
            if before.is_empty() { Ok(()) } else { file.shrink() }
        })
        .await
    }

    async fn append(&self, topic: &str, records: Vec<Keyed>) -> Result<()> {
        let name = topic.to_owned();
        self.with_file(move |file| {
            let topic = existing_topic(file, &name)?;
            let is_there = if topic.is_keyed {
                file.write(async |db| tables::put_all(db, topic.id, &records).await)?
            } else {
                // A chunk for each, so that a reader of one record unpacks no others.
                let mut packer = Packer::new()?;
                let pack = |(key, value): &Keyed| {
                    let mut raw = Vec::new();
                    chunk::add(&mut raw, [key.as_bytes(), value.as_deref().unwrap_or_default(), &[]]);
                    packer.pack(&raw)
                };
                let chunks = records.iter().map(pack).collect::<Result<Vec<_>>>()?;
                file.write(async |db| tables::push_each(db, topic.id, &chunks).await)?
            };
            if is_there { Ok(()) } else { Err(file.lacks(&name)) }
        })
        .await
    }

    fn has_topic(&self, name: &str) -> Result<bool> {
        Ok(topic(&self.0, name)?.is_some())
    }

    fn offsets(&self, name: &str) -> Result<Range<i64>> {
        existing_topic(&self.0, name).map(|topic| topic.offsets)
    }

    fn scan(&self, name: &str, start: Option<i64>, _: Isolation, visit: Visitor<'_>) -> Result<()> {
        let file = &self.0;
        let topic = existing_topic(&self.0, name)?;
        let mut next = start.unwrap_or(topic.offsets.start);
        if topic.is_keyed {
            for latest in file.read(async |db| tables::latest(db, topic.id, next).await)? {
                if !visit(latest.record())? {
                    break;
                }
            }
            return Ok(());
        }
        let mut unpacker = Unpacker::new()?;
        let mut most_bytes = SCAN_BYTES[0];
        while next < topic.offsets.end {
            let chunks = file.read(async |db| tables::chunks(db, topic.id, next, most_bytes).await)?;
            if chunks.is_empty() {
                return Err(file.lacks(format_args!("offset {next} of {name}")));
            }
            for chunk in chunks {
                for entry in unpacker.unpack(&chunk, next).map_err(|why| file.damaged(why))? {
                    next = entry.offset + 1;
                    let written_ms = Some(chunk.written_ms);
                    if !visit(Record { offset: entry.offset, key: &entry.key, value: Some(&entry.value), written_ms })?
                    {
                        return Ok(());
                    }
                }
            }
            most_bytes = SCAN_BYTES[1];
        }
        Ok(())
    }

    fn watch(&self, name: &str, start: i64, _: Isolation, watcher: Watcher) -> Result<()> {
        let file = self.0.clone();
        let name = name.to_owned();
        let id = existing_topic(&file, &name)?.id;
        let thread = std::thread::Builder::new().name("state-watcher".into());
        thread.spawn(move || watch(&file, &name, id, start, watcher)).map(drop).map_err(Error::internal)
    }

    fn take_over(&self, name: &str) -> Result<Box<dyn Producer>> {
        Ok(Box::new(producer::LocalProducer::take_over(self.0.clone(), name)?))
    }

    fn copier(&self) -> Result<Box<dyn Producer>> {
        self.take_over("")
    }

    fn fetcher(&self, request: &FetchRequest<'_>) -> Result<Box<dyn Fetcher>> {
        Ok(Box::new(fetcher::LocalFetcher::open(self.0.clone(), request)?))
    }

    fn size(&self) -> Option<u64> {
        Some(self.0.size())
    }
}
