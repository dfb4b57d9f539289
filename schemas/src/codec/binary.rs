//! Avro's primitive encodings.

use super::{CodecError, HEADER_LEN, malformed, schema_id};
use crate::Position;

#[inline]
pub fn write_long(out: &mut Vec<u8>, number: i64) {
    let mut rest = ((number << 1) ^ (number >> 63)).cast_unsigned();
    while rest > 0x7f {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

#[inline]
pub fn write_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    write_long(out, bytes.len() as i64);
    out.extend_from_slice(bytes);
}

pub fn write_position(out: &mut Vec<u8>, position: Position) {
    write_long(out, position.csn);
    write_long(out, position.seq);
}

/// An array or a map, as one block.
pub fn write_items<T>(out: &mut Vec<u8>, items: impl Iterator<Item = T> + Clone, write: impl Fn(&mut Vec<u8>, T)) {
    let count = items.clone().count();
    if count > 0 {
        write_long(out, count as i64);
        items.for_each(|item| write(out, item));
    }
    out.push(0);
}

pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn after_header(message: &'a [u8]) -> Result<Self, CodecError> {
        schema_id(message)?;
        Ok(Self(&message[HEADER_LEN..]))
    }

    #[inline]
    pub fn fixed<const N: usize>(&mut self) -> Result<[u8; N], CodecError> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or_else(ends_early)?;
        self.0 = rest;
        Ok(*bytes)
    }

    #[inline]
    pub fn long(&mut self) -> Result<i64, CodecError> {
        let mut zigzag = 0_u64;
        for shift in (0..64).step_by(7) {
            let [byte] = self.fixed()?;
            zigzag |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed());
            }
        }
        Err(malformed("a number in it is too long"))
    }

    #[inline]
    pub fn bytes(&mut self) -> Result<&'a [u8], CodecError> {
        let length = usize::try_from(self.long()?).map_err(|_| ends_early())?;
        let (bytes, rest) = self.0.split_at_checked(length).ok_or_else(ends_early)?;
        self.0 = rest;
        Ok(bytes)
    }

    pub fn string(&mut self) -> Result<&'a str, CodecError> {
        str::from_utf8(self.bytes()?).map_err(|_| malformed("a string in it is not UTF-8"))
    }

    /// The branch of a `["null", T]` union: whether a T follows.
    #[inline]
    pub fn present(&mut self) -> Result<bool, CodecError> {
        match self.fixed()? {
            [0] => Ok(false),
            [2] => Ok(true),
            _ => Err(malformed("a union in it has an unknown branch")),
        }
    }

    pub fn position(&mut self) -> Result<Position, CodecError> {
        Ok(Position { csn: self.long()?, seq: self.long()? })
    }

    pub fn items(&mut self, mut read: impl FnMut(&mut Self) -> Result<(), CodecError>) -> Result<(), CodecError> {
        loop {
            let count = self.long()?;
            if count == 0 {
                return Ok(());
            }
            if count < 0 {
                // A negative count is followed by the block's size.
                self.long()?;
            }
            (0..count.unsigned_abs()).try_for_each(|_| read(self))?;
        }
    }
}

#[cold]
fn ends_early() -> CodecError {
    malformed("it ends early")
}
