//! The discards that a replay would still apply.

use super::sink::Sink;
use crate::destination::ReplayId;
use crate::model::{Checkpoints, RouteKey};
use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;
use strait_runtime::process::blocking;
use strait_runtime::{Code, Error, Result};
use strait_schemas::{Csn, Position, TableId};

/// What is read of a record in the discard file. Its rows are passed over.
#[derive(Deserialize)]
struct Heading {
    sink: String,
    table: String,
    target: String,
    op: String,
    csn: Csn,
    seq: i64,
    code: String,
    error: String,
    map: usize,
    stream_id: String,
    transaction: Committed,
    definition: Identified,
}

#[derive(Deserialize)]
struct Committed {
    commit_ms: i64,
}

#[derive(Deserialize)]
struct Identified {
    id: TableId,
}

#[derive(Clone, Serialize)]
pub struct Discarded {
    table: String,
    target: String,
    op: String,
    position: String,
    committed_ms: i64,
    code: String,
    error: String,
}

#[derive(Default)]
pub struct Waiting {
    /// Newest first.
    pub discards: Vec<Discarded>,
    /// The file's other records of this sink: those that have been replayed, or whose table has been loaded since.
    pub settled: usize,
}

/// Whether a load has brought the table past this change.
pub(super) fn is_outdated(id: &ReplayId, checkpoints: &Checkpoints) -> bool {
    let row = checkpoints.get(&RouteKey { source: id.source_table, target: id.target_table.clone() });
    row.is_some_and(|row| row.stream_id == id.stream_id && row.loaded_csn.is_some_and(|csn| csn > id.position.csn))
}

fn read(path: &Path, sink: &str) -> io::Result<Vec<Heading>> {
    let mut headings = Vec::new();
    for line in BufReader::new(File::open(path)?).split(b'\n') {
        let heading = serde_json::from_slice::<Heading>(&line?).ok();
        headings.extend(heading.filter(|heading| heading.sink.eq_ignore_ascii_case(sink)));
    }
    Ok(headings)
}

impl Sink {
    pub async fn waiting_discards(&self) -> Result<Waiting> {
        let path = self.config.discards.path.clone();
        let name = self.config.name.clone();
        let headings = blocking(move || match read(&path, &name) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            read => {
                read.map_err(|error| Error::new(Code::DiscardFile, format!("cannot read {}: {error}", path.display())))
            }
        })
        .await?;
        let mut waiting = Waiting::default();
        if headings.is_empty() {
            return Ok(waiting);
        }
        let mut destination = self.connector.connect().await?;
        let checkpoints: Checkpoints = destination.checkpoints().await?.into_iter().collect();
        let replayed: HashSet<_> = destination.replayed().await?.into_iter().collect();
        for heading in headings.into_iter().rev() {
            let Heading { table, target, op, csn, seq, code, error, map, stream_id, transaction, definition, .. } =
                heading;
            let position = Position { csn, seq };
            let id = ReplayId { position, source_table: definition.id, target_table: target.clone(), map, stream_id };
            if replayed.contains(&id) || is_outdated(&id, &checkpoints) {
                waiting.settled += 1;
            } else {
                let position = position.to_string();
                let committed_ms = transaction.commit_ms;
                waiting.discards.push(Discarded { table, target, op, position, committed_ms, code, error });
            }
        }
        Ok(waiting)
    }
}
