//! Gathers a batch in memory, compressed, and writes it in one transaction.
//!
//! Only the producer adds to a table's topic and to the commits, so it knows their offsets before it writes.

use super::chunk::{self, CHUNK_BYTES, Packer};
use super::file::File;
use super::tables::{self, Topic};
use super::{Unpacker, existing_topic};
use crate::store::{Producer, Receipts};
use foldhash::HashMap;
use std::sync::Arc;
use strait_runtime::process::unique_id;
use strait_runtime::{Code, Error, Result, failpoint};

/// What has been sent to one topic.
#[derive(Default)]
struct Lane {
    /// The records of the chunk that is being filled, and their number.
    raw: Vec<u8>,
    count: i64,
    /// Each with its number of records.
    packed: Vec<(i64, Vec<u8>)>,
}

impl Lane {
    fn close_chunk(&mut self, packer: &mut Packer) -> Result<()> {
        if self.count > 0 {
            self.packed.push((std::mem::take(&mut self.count), packer.pack(&self.raw)?));
            self.raw.clear();
            self.raw.shrink_to(CHUNK_BYTES * 2);
        }
        Ok(())
    }
}

enum Write {
    Chunk { topic: i64, count: i64, last: i64, data: Vec<u8> },
    Latest { topic: i64, key: bytes::Bytes, value: bytes::Bytes },
}

pub struct LocalProducer {
    file: Arc<File>,
    name: String,
    /// It stands in the file under `name` until another takes over.
    token: String,
    packer: Packer,
    unpacker: Unpacker,
    lanes: HashMap<String, Lane>,
    /// With the offsets that they will have once what is settled has been written.
    topics: HashMap<String, Topic>,
    settled: Vec<Write>,
}

impl LocalProducer {
    pub fn take_over(file: Arc<File>, name: &str) -> Result<Self> {
        let token = unique_id();
        file.write(async |db| tables::claim_producer(db, name, &token).await)?;
        Ok(Self {
            file,
            name: name.into(),
            token,
            packer: Packer::new()?,
            unpacker: Unpacker::new()?,
            lanes: HashMap::default(),
            topics: HashMap::default(),
            settled: Vec::new(),
        })
    }
}

impl Producer for LocalProducer {
    fn send(&mut self, topic: &str, key: &[u8], value: &[u8], trace: Option<&str>) -> Result<()> {
        let lane = match self.lanes.get_mut(topic) {
            Some(lane) => lane,
            None => self.lanes.entry(topic.into()).or_default(),
        };
        chunk::add(&mut lane.raw, [key, value, trace.unwrap_or_default().as_bytes()]);
        lane.count += 1;
        if lane.raw.len() >= CHUNK_BYTES { lane.close_chunk(&mut self.packer) } else { Ok(()) }
    }

    fn settle(&mut self) -> Result<Receipts> {
        let mut receipts = Receipts::default();
        for (name, mut lane) in self.lanes.drain() {
            lane.close_chunk(&mut self.packer)?;
            let topic = match self.topics.get_mut(&name) {
                Some(topic) => topic,
                None => self.topics.entry(name.clone()).or_insert(existing_topic(&self.file, &name)?),
            };
            let first = topic.offsets.end;
            for (count, data) in lane.packed {
                if topic.is_keyed {
                    let chunk = tables::Chunk { last: count - 1, written_ms: 0, data };
                    let entries = self.unpacker.unpack(&chunk, 0).map_err(Error::internal)?.into_iter();
                    self.settled.extend(entries.map(|one| Write::Latest {
                        topic: topic.id,
                        key: one.key,
                        value: one.value,
                    }));
                } else {
                    topic.offsets.end += count;
                    self.settled.push(Write::Chunk { topic: topic.id, count, last: topic.offsets.end - 1, data });
                }
            }
            receipts.extend((!topic.is_keyed).then(|| (name, first..=topic.offsets.end - 1)));
        }
        Ok(receipts)
    }

    fn commit(&mut self) -> Result<()> {
        let settled = std::mem::take(&mut self.settled);
        let is_written = self.file.write(async |db| {
            let mut is_ours = tables::is_producer(db, &self.name, &self.token).await?;
            for write in &settled {
                is_ours = is_ours
                    && match write {
                        Write::Chunk { topic, count, last, data } => {
                            tables::push(db, *topic, *count, data).await? == Some(*last)
                        }
                        Write::Latest { topic, key, value } => tables::put(db, *topic, key, Some(value)).await?,
                    };
            }
            failpoint::reach(failpoint::STORE_LOCKED);
            if !is_ours {
                tables::undo(db).await?;
            }
            Ok(is_ours)
        })?;
        let fenced = || Error::new(Code::Unavailable, "cannot commit: the stream has another capture, or was dropped");
        if is_written { Ok(()) } else { Err(fenced()) }
    }
}
