//! One table's records, held back so that they reach the producer together.
//!
//! Handed over as they come, a backlog's records would leave in hundreds of small requests, and each costs the client and
//! the broker a compressor of its own.

use strait_runtime::Result;

/// The producer's `batch.size`.
pub const REQUEST_BYTES: usize = 512 << 10;

#[derive(Default)]
pub struct Held {
    bytes: Vec<u8>,
    /// Of each record's key and value.
    lengths: Vec<(usize, usize)>,
}

impl Held {
    /// Holds the record, or once a request is full, sends all in their order.
    pub fn add(&mut self, key: &[u8], value: &[u8], mut send: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()> {
        if self.bytes.len() + value.len() > REQUEST_BYTES {
            return self.release(&mut send).and_then(|()| send(key, value));
        }
        self.bytes.extend_from_slice(key);
        self.bytes.extend_from_slice(value);
        self.lengths.push((key.len(), value.len()));
        Ok(())
    }

    pub fn release(&mut self, mut send: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()> {
        let mut rest = &self.bytes[..];
        for (key, value) in self.lengths.drain(..) {
            send(&rest[..key], &rest[key..key + value])?;
            rest = &rest[key + value..];
        }
        self.bytes.clear();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_keep_their_order_whether_held_or_too_large_for_that() {
        let sizes = [0, 9, REQUEST_BYTES * 2, 7, REQUEST_BYTES / 2, REQUEST_BYTES / 2, 3];
        let records: Vec<_> = (0..).zip(sizes).map(|(at, size)| (vec![at; 2], vec![at + 100; size])).collect();
        let mut held = Held::default();
        let mut sent = Vec::new();
        let mut send = |key: &[u8], value: &[u8]| {
            sent.push((key.to_vec(), value.to_vec()));
            Ok(())
        };
        for (key, value) in &records {
            held.add(key, value, &mut send).unwrap();
            assert!(held.bytes.len() <= REQUEST_BYTES + key.len());
        }
        held.release(&mut send).unwrap();
        assert!(sent == records);
    }
}
