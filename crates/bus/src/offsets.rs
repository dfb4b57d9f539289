//! Finds where someone has moved the offsets that a sink shows.

use crate::Stream;
use crate::store::Isolation;
use strait_runtime::Result;
use strait_runtime::process::blocking;
use strait_schemas::{Csn, codec};

/// An offset that someone else has set.
pub struct MovedOffset {
    pub topic: String,
    pub offset: i64,
    /// That of the first record from there on, if there is one.
    pub csn: Option<Csn>,
}

impl Stream {
    pub async fn moved_offsets(&self, sink: &str, topics: Vec<String>) -> Result<Vec<MovedOffset>> {
        let bus = self.bus().clone();
        let group = self.bus().names().sink_group(sink);
        blocking(move || {
            let store = bus.store();
            let mut moved = Vec::new();
            for (topic, stored) in store.group_offsets(&group, &topics)?.into_iter().filter(|(_, one)| !one.is_shown) {
                let held = store.offsets(&topic)?;
                let mut csn = None;
                let start = stored.offset.clamp(held.start, held.end);
                store.scan(&topic, Some(start), Isolation::Committed, &mut |record| {
                    csn = codec::decode_key(record.key).ok().map(|position| position.csn);
                    Ok(false)
                })?;
                moved.push(MovedOffset { topic, offset: stored.offset, csn });
            }
            Ok(moved)
        })
        .await
    }
}
