//! Finds a CSN or a time in a stream without reading what lies before it.

use crate::store::Isolation;
use crate::{Cursor, State, Stream, unreadable};
use strait_runtime::Result;
use strait_runtime::process::blocking;
use strait_schemas::Progress;
use strait_schemas::codec::{self, CommitDecoder};
use tokio::runtime::Handle;

/// Blocks. The first record from `start` on that ends a transaction: where to resume after it, and how far it has come.
fn boundary_from(stream: &Stream, start: i64) -> Result<Option<(Cursor, Progress)>> {
    let topic = stream.commits_topic();
    let mut found = None;
    stream.store().scan(&topic, Some(start), Isolation::Committed, &mut |message| {
        let offset = message.offset;
        let value = message.value.unwrap_or_default();
        let unreadable = |error| unreadable(format_args!("offset {offset} of {topic}"), &error);
        codec::check_format(value).map_err(unreadable)?;
        let schema =
            Handle::current().block_on(stream.registry().schema(codec::schema_id(value).map_err(unreadable)?))?;
        let record = CommitDecoder::new(&schema).and_then(|decoder| decoder.decode(value)).map_err(unreadable)?;
        found = record.boundary.then_some((Cursor { offset: offset + 1, position: record.last }, record.complete));
        Ok(found.is_none())
    })?;
    Ok(found)
}

impl Stream {
    /// The latest place up to which all `is_early`, and how far the stream is complete there. It is before the last
    /// record of `state`, so a reader that starts there has something to read. None if that is the stream's start.
    pub async fn seek(
        &self,
        state: &State,
        is_early: impl Fn(&Progress) -> bool + Send + 'static,
    ) -> Result<Option<(Cursor, Progress)>> {
        let stream = self.clone();
        let mut low = state.start().offset;
        let end = state.end().unwrap_or_default().offset;
        blocking(move || {
            let mut high = end;
            let mut best = None;
            while low < high {
                let middle = low + (high - low) / 2;
                match boundary_from(&stream, middle)?.filter(|(after, at)| after.offset <= end && is_early(at)) {
                    Some(found) => (low, best) = (found.0.offset, Some(found)),
                    None => high = middle,
                }
            }
            Ok(best)
        })
        .await
    }
}
