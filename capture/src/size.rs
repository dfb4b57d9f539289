//! The limit on a row's size.

use strait_bus::MAX_EVENT_BYTES;
use strait_runtime::{Code, Error, Result, leave_out};
use strait_schemas::{Cell, Change, Op, Row};

/// 64 MiB, with room for a key and small columns beside one value of just that size.
const LARGEST_ROW: usize = (64 << 20) + (64 << 10);
/// What two images may take of a record. The rest is for the envelope.
const LARGEST_IMAGES: usize = MAX_EVENT_BYTES - (1 << 20);

fn bytes(row: Option<&Row>) -> usize {
    row.into_iter().flatten().map(Cell::payload_len).sum()
}

/// Two images of a large row do not fit in one record. What applying does not need is then left out, as absent,
/// unless it must stay whole. Gives the bytes that the images had.
pub fn fit_in_record(change: &mut Change, stays_whole: bool) -> Result<usize> {
    let (old, new) = (bytes(change.op.before()), bytes(change.op.after()));
    let mut is_too_large = old + new > LARGEST_IMAGES;
    if is_too_large && !stays_whole && new <= LARGEST_ROW {
        let key = &change.table.key;
        match &mut change.op {
            Op::Update { before: Some(before), after } if key.is_empty() => {
                after.iter_mut().zip(before).filter(|(new, old)| new == old).for_each(|(new, _)| *new = Cell::Absent);
            }
            Op::Update { before: Some(before), .. } | Op::Delete { before } if !key.is_empty() => {
                before
                    .iter_mut()
                    .enumerate()
                    .filter(|(at, _)| !key.contains(at))
                    .for_each(|(_, old)| *old = Cell::Absent);
            }
            _ => {}
        }
        is_too_large = bytes(change.op.before()) + bytes(change.op.after()) > LARGEST_IMAGES;
    }
    let size = match new {
        size if size > LARGEST_ROW => format!("has {size} bytes, and the limit is 64 MiB"),
        _ if is_too_large => "needs its old and its new values, which together exceed 95 MiB".into(),
        _ => return Ok(old + new),
    };
    let table = &change.table.name;
    let key = change.table.describe_key(change.op.subject());
    Err(Error::new(Code::RowTooLarge, format!("row {key} of {table}, at position {}, {size}", change.position)).remedy(
        format!(
            "{} and start again. Once the row is smaller, put the table back; sinks then load it anew",
            leave_out(table)
        ),
    ))
}
