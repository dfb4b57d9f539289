//! Merges a span's tables by position, holding one change of each at a time.

use super::topics::Topics;
use super::{Item, ReadRequest, Span};
use crate::store::{Fetched, gap};
use crate::unreadable;
use foldhash::HashMap;
use std::cmp::Reverse;
use std::collections::hash_map::Entry;
use std::collections::{BinaryHeap, VecDeque};
use strait_runtime::Result;
use strait_schemas::codec::{self, CodecError, RowCodec};
use strait_schemas::{Position, TableEvents, TableId};

/// One table's part of the span.
struct TableRun {
    events: TableEvents,
    taken: i64,
    last_taken: Position,
    head: Option<Item>,
}

pub struct Merge<'a> {
    request: &'a ReadRequest,
    codecs: HashMap<u32, RowCodec>,
    runs: Vec<TableRun>,
    heads: BinaryHeap<Reverse<(Position, usize)>>,
    /// What the commit records hold themselves: truncates and DDL.
    marks: VecDeque<Item>,
    /// The last position taken from each table's topic. Anything at or before it is a repeat.
    taken_up_to: HashMap<TableId, Position>,
}

impl<'a> Merge<'a> {
    pub fn new(request: &'a ReadRequest) -> Self {
        let codecs = HashMap::default();
        let taken_up_to = HashMap::default();
        Self { request, codecs, runs: vec![], heads: BinaryHeap::new(), marks: VecDeque::new(), taken_up_to }
    }

    pub fn begin(&mut self, span: &Span, topics: &mut Topics) -> Result<()> {
        self.taken_up_to.extend(self.runs.drain(..).map(|run| (run.events.table, run.last_taken)));
        topics.assign(span.tables.values())?;
        let ddl = span.ddl.iter().cloned().map(Item::Ddl);
        self.marks = span.truncates.iter().cloned().map(Item::Truncate).chain(ddl).collect();
        self.marks.make_contiguous().sort_by_key(Item::position);
        for events in span.tables.values() {
            let last_taken = self.taken_up_to.get(&events.table).copied().unwrap_or(Position::START);
            self.runs.push(TableRun { events: events.clone(), taken: 0, last_taken, head: None });
            self.refill(self.runs.len() - 1, topics)?;
        }
        Ok(())
    }

    /// The next changes in order, and whether they end the span.
    pub fn next_piece(&mut self, topics: &mut Topics, most_weight: usize) -> Result<(Vec<Item>, bool)> {
        let mut items = Vec::new();
        let mut weight = 0;
        while weight < most_weight {
            let next_row = self.heads.peek().map(|Reverse((position, _))| *position);
            if let Some(mark) = self.marks.pop_front_if(|mark| next_row.is_none_or(|row| mark.position() < row)) {
                items.push(mark);
                continue;
            }
            let Some(Reverse((_, run))) = self.heads.pop() else { break };
            if let Some(Item::Row(change, _)) = &self.runs[run].head {
                weight += change.weight();
            }
            items.extend(self.runs[run].head.take());
            self.refill(run, topics)?;
        }
        Ok((items, self.heads.is_empty() && self.marks.is_empty()))
    }

    fn refill(&mut self, index: usize, topics: &mut Topics) -> Result<()> {
        let run = &mut self.runs[index];
        let events = &run.events;
        let missing = |taken: i64| {
            let TableEvents { topic, count, first_offset, last_offset, .. } = events;
            gap(format!(
                "offsets {first_offset} to {last_offset} of {topic} should hold {count} changes, but hold {taken}"
            ))
        };
        while run.last_taken < events.last {
            let Fetched { offset, value: message, .. } = topics.next_row(events)?;
            if offset < events.first_offset {
                continue;
            }
            if offset > events.last_offset {
                return Err(missing(run.taken));
            }
            let unreadable = |error| unreadable(format_args!("offset {offset} of {}", events.topic), &error);
            let id = codec::schema_id(&message).map_err(unreadable)?;
            let codec = match self.codecs.entry(id) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(RowCodec::from_schema(&topics.schema(id)?, id).map_err(unreadable)?),
            };
            if codec.table().id != events.table {
                return Err(unreadable(CodecError::Malformed(format!(
                    "schema {id} belongs to {}",
                    codec.table().name
                ))));
            }
            let (change, transaction) = codec.decode_for(&message, self.request.transactions).map_err(unreadable)?;
            if change.position <= run.last_taken {
                continue;
            }
            run.taken += 1;
            run.last_taken = change.position;
            if change.position > events.last || (change.position == events.last) != (run.taken == events.count) {
                return Err(missing(run.taken));
            }
            let is_wanted = self.request.republished || change.position.seq < Position::REPUBLISHED_SEQ;
            if is_wanted && self.request.tables.get(&events.table).is_some_and(|after| change.position > *after) {
                self.heads.push(Reverse((change.position, index)));
                run.head = Some(Item::Row(change, transaction));
                break;
            }
        }
        Ok(())
    }
}
