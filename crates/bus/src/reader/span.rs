//! Joins commit records into spans. No I/O.

use super::ReadRequest;
use crate::Cursor;
use std::collections::BTreeMap;
use std::sync::Arc;
use strait_runtime::trace::Parent;
use strait_schemas::{CommitRecord, Ddl, Position, Progress, TableEvents, TableId, Truncation};

const MOST_PARENTS: usize = 32;

/// Consecutive commit records as one. Its size depends on the number of tables, not of changes.
#[derive(Debug, Default)]
pub struct Span {
    /// Where to resume after it.
    pub end: Cursor,
    pub complete: Progress,
    /// The changes to deliver.
    pub tables: BTreeMap<TableId, TableEvents>,
    pub truncates: Vec<Truncation>,
    pub ddl: Vec<Arc<Ddl>>,
    /// For each table that it touches, delivered or passed over, the offset to show as applied after it.
    pub next_offsets: BTreeMap<TableId, i64>,
    /// Of its first batches that are traced.
    pub parents: Vec<Parent>,
}

/// Each batch is followed by its transaction's marker, which would otherwise show as lag.
fn past_marker(last_offset: i64) -> i64 {
    last_offset.saturating_add(2)
}

impl Span {
    /// The offset to show as applied in the commits topic after it.
    pub fn next_commit_offset(&self) -> i64 {
        past_marker(self.end.offset - 1)
    }

    fn append(&mut self, later: Self) {
        self.end = later.end;
        self.complete = later.complete;
        self.truncates.extend(later.truncates);
        self.ddl.extend(later.ddl);
        self.next_offsets.extend(later.next_offsets);
        self.parents.extend(later.parents);
        self.parents.truncate(MOST_PARENTS);
        for (table, mut events) in later.tables {
            if let Some(earlier) = self.tables.get(&table) {
                events.first_offset = earlier.first_offset;
                events.count = earlier.count.saturating_add(events.count);
            }
            self.tables.insert(table, events);
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Link {
    Taken,
    NewerCatalog,
    Broken(String),
}

pub struct Chain<'a> {
    request: &'a ReadRequest,
    last: Position,
    /// Records up to the latest transaction boundary.
    ready: Option<Span>,
    ready_changes: i64,
    /// Records of a transaction whose end has not been read.
    open: Span,
}

impl<'a> Chain<'a> {
    pub fn new(request: &'a ReadRequest) -> Self {
        Self { request, last: request.start.position, ready: None, ready_changes: 0, open: Span::default() }
    }

    pub fn is_ready(&self) -> bool {
        self.ready.is_some()
    }

    pub fn ready_changes(&self) -> i64 {
        self.ready_changes
    }

    pub fn take_ready(&mut self) -> Option<Span> {
        self.ready_changes = 0;
        self.ready.take()
    }

    pub fn add(&mut self, offset: i64, record: CommitRecord, parent: Option<Parent>) -> Link {
        if record.previous != self.last {
            if record.last <= self.last {
                return Link::Taken;
            }
            return Link::Broken(format!(
                "offset {offset} follows position {}, but {} came last",
                record.previous, self.last
            ));
        }
        if record.catalog_version > self.request.catalog_version {
            return Link::NewerCatalog;
        }
        self.last = record.last;
        let is_wanted = |table, position| self.request.tables.get(&table).is_some_and(|after| position > *after);
        self.open.append(Span {
            end: Cursor { offset: offset + 1, position: record.last },
            complete: record.complete,
            next_offsets: record.tables.iter().map(|events| (events.table, past_marker(events.last_offset))).collect(),
            tables: record.tables.into_iter().filter(|e| is_wanted(e.table, e.last)).map(|e| (e.table, e)).collect(),
            truncates: record.truncates.into_iter().filter(|t| is_wanted(t.table, t.position)).collect(),
            ddl: record.ddl.into_iter().map(Arc::new).collect(),
            parents: parent.into_iter().collect(),
        });
        if record.boundary {
            let whole = std::mem::take(&mut self.open);
            // Even a heartbeat counts, so that passing over a long backlog is checkpointed on the way.
            let changes = whole
                .tables
                .values()
                .map(|events| events.count)
                .fold((whole.truncates.len() + whole.ddl.len() * 100) as i64 + 1, i64::saturating_add);
            self.ready_changes = self.ready_changes.saturating_add(changes);
            self.ready.get_or_insert_default().append(whole);
        }
        Link::Taken
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seq: i64) -> Position {
        Position { csn: 1, seq }
    }

    fn record(previous: i64, last: i64, boundary: bool) -> CommitRecord {
        let count = last - previous;
        let topic = "t".into();
        let events =
            TableEvents { table: TableId(1), topic, count, last: at(last), first_offset: previous, last_offset: last };
        CommitRecord {
            previous: at(previous),
            last: at(last),
            boundary,
            tables: vec![events],
            ..CommitRecord::default()
        }
    }

    fn request(wanted_after: i64) -> ReadRequest {
        let tables = [(TableId(1), at(wanted_after))].into_iter().collect();
        ReadRequest { start: Cursor { offset: 0, position: at(2) }, tables, ..ReadRequest::default() }
    }

    #[test]
    fn a_span_waits_for_a_boundary_and_drops_repeats() {
        let request = request(2);
        let mut chain = Chain::new(&request);
        for (offset, record) in [record(0, 2, true), record(2, 5, false), record(2, 5, false)].into_iter().enumerate() {
            assert_eq!(chain.add(offset as i64, record, None), Link::Taken);
            assert!(!chain.is_ready());
        }
        chain.add(3, record(5, 9, true), None);
        chain.add(4, record(9, 12, false), None);
        let span = chain.take_ready().unwrap();
        assert_eq!((span.end.position, span.tables[&TableId(1)].count), (at(9), 7));
    }

    #[test]
    fn a_missing_record_breaks_the_chain() {
        assert!(matches!(Chain::new(&request(2)).add(0, record(3, 5, true), None), Link::Broken(_)));
    }

    #[test]
    fn changes_that_a_table_already_holds_are_not_read() {
        let request = request(5);
        let mut chain = Chain::new(&request);
        chain.add(0, record(2, 5, true), None);
        let span = chain.take_ready().unwrap();
        assert!(span.tables.is_empty() && span.next_offsets.contains_key(&TableId(1)));
    }
}
