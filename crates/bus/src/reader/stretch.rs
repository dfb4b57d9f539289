use super::{Deliveries, Delivery, Item, ReadRequest, Reader};
use crate::{Cursor, Stream};
use strait_runtime::Result;
use strait_schemas::{Csn, Position, TableId};

/// What a stream has of some tables between two moments, whatever their definitions.
pub struct Stretch {
    reader: Option<Box<dyn Deliveries>>,
    after: Position,
    until: Csn,
}

impl Stretch {
    /// `start` must not be later than `after`.
    pub fn new(stream: &Stream, tables: &[TableId], start: Cursor, after: Position, until: Csn) -> Result<Self> {
        Self::reading(|request| Ok(Box::new(Reader::start(stream, request)?)), tables, start, after, until)
    }

    /// The same, from whatever `open` makes of the request.
    pub fn reading(
        open: impl FnOnce(ReadRequest) -> Result<Box<dyn Deliveries>>,
        tables: &[TableId],
        start: Cursor,
        after: Position,
        until: Csn,
    ) -> Result<Self> {
        let tables = tables.iter().map(|table| (*table, after)).collect();
        let request =
            ReadRequest { start, tables, catalog_version: i64::MAX, is_for_folding: true, ..ReadRequest::default() };
        let reader = (after < Position::end_of(until)).then(|| open(request)).transpose()?;
        Ok(Self { reader, after, until })
    }

    /// None at its end, for which it waits. Cancelling it loses nothing.
    pub async fn next(&mut self) -> Result<Option<Vec<Item>>> {
        let Some(reader) = &mut self.reader else { return Ok(None) };
        let Delivery::Piece(mut piece) = reader.next().await? else { return Ok(Some(Vec::new())) };
        if piece.ends_span && piece.span.complete.csn >= self.until {
            self.reader = None;
        }
        piece.items.retain(|item| item.position() > self.after && item.position().csn <= self.until);
        Ok(Some(piece.items))
    }
}
