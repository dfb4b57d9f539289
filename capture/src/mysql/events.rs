//! The events of a binlog, MySQL's and MariaDB's. No I/O.

use bytes::{Buf, Bytes};
use std::io::Read;
use strait_databases::mysql::{Gtid, Location, sql};

pub const HEADER_LEN: usize = 19;
/// No server logs a larger event.
pub const LARGEST_EVENT: usize = 1 << 30;
const FORMAT_DESCRIPTION: u8 = 15;
/// The server's word that a replica which does not know the event loses nothing by passing over it. Aurora's own have it.
pub const IGNORABLE: u16 = 0x80;

pub struct Header {
    pub seconds: u32,
    pub kind: u8,
    pub server: u32,
    pub size: u32,
    /// The low 32 bits of the offset at which it ends. Zero for one that is not in the file.
    pub end: u32,
    pub flags: u16,
}

#[derive(Debug, Default)]
pub struct Opening {
    pub gtid: Option<Gtid>,
    pub commit_ms: Option<i64>,
    /// MariaDB says so here, and MySQL with a BEGIN.
    pub is_transaction: bool,
    pub prepares: Option<String>,
    /// It begins or undoes an ALTER that is logged in two phases, and changes nothing.
    pub is_void: bool,
}

#[derive(Debug)]
pub struct Query {
    pub database: String,
    pub sql_mode: u64,
    /// The id of the client's collation.
    pub collation: u32,
    pub text: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowsKind {
    Insert,
    Update,
    /// Its JSON values may be differences.
    PartialUpdate,
    Delete,
}

#[derive(Debug)]
pub struct Rows {
    pub kind: RowsKind,
    pub table: u64,
    pub flags: u16,
    pub width: usize,
    /// Bitmaps of the columns that the first and the second image hold.
    pub present: [Bytes; 2],
    pub data: Bytes,
}

impl Rows {
    pub const NO_FOREIGN_KEY_CHECKS: u16 = 2;
    /// From MySQL 9.6, the log holds what foreign keys do.
    pub const CASCADES_ARE_LOGGED: u16 = 16;
}

pub enum Event {
    Rotate(Location),
    /// Starts a transaction, or a statement by itself.
    Open(Opening),
    Query(Query),
    TableMap(u64, Bytes),
    Rows(Rows),
    Commit,
    XaPrepare {
        is_commit: bool,
    },
    /// A whole transaction's events, and their size once they are inflated.
    Payload(Box<dyn Read + Send>, u64),
    /// The server says that its log lacks something.
    Incident,
    Aside,
}

pub fn take(data: &mut Bytes, length: usize) -> Option<Bytes> {
    (length <= data.len()).then(|| data.split_to(length))
}

/// A length-encoded integer.
pub fn packed(data: &mut Bytes) -> Option<u64> {
    match data.try_get_u8().ok()? {
        small @ ..251 => Some(small.into()),
        marker => data.try_get_uint_le(*[2, 3, 8].get(usize::from(marker).checked_sub(252)?)?).ok(),
    }
}

pub fn packed_bytes(data: &mut Bytes) -> Option<Bytes> {
    packed(data).and_then(|length| take(data, length.try_into().ok()?))
}

pub fn bit(bitmap: &[u8], index: usize) -> bool {
    bitmap.get(index / 8).is_some_and(|byte| byte >> (index % 8) & 1 == 1)
}

/// MariaDB's: a byte that ends in the size of the length, the length, and the deflated bytes.
pub fn inflate(mut data: Bytes, has_wrapper: bool) -> Option<Bytes> {
    let size = data.try_get_u8().ok()? & 7;
    let length = data.try_get_uint(size.into()).ok()?;
    let mut plain = Vec::new();
    let mut reader: Box<dyn Read> = match has_wrapper {
        true => Box::new(flate2::bufread::ZlibDecoder::new(&data[..])),
        false => Box::new(flate2::bufread::DeflateDecoder::new(&data[..])),
    };
    reader.by_ref().take(length.min(LARGEST_EVENT as u64) + 1).read_to_end(&mut plain).ok()?;
    (plain.len() as u64 == length).then(|| plain.into())
}

impl Header {
    pub fn read(mut event: &[u8]) -> Option<Self> {
        (event.len() >= HEADER_LEN).then(|| Self {
            seconds: event.get_u32_le(),
            kind: event.get_u8(),
            server: event.get_u32_le(),
            size: event.get_u32_le(),
            end: event.get_u32_le(),
            flags: event.get_u16_le(),
        })
    }

    /// Such an event's place is that of its file's start, wherever reading begins.
    pub fn describes_file(&self) -> bool {
        self.kind == FORMAT_DESCRIPTION
    }

    /// Such an event follows the file's first, wherever reading begins.
    pub fn describes_encryption(&self) -> bool {
        self.kind == 164
    }
}

/// Checks and removes the checksum, if the file's first event says that there are any.
pub fn strip_checksum(mut event: Bytes, has_checksums: &mut bool) -> Option<Bytes> {
    let header = Header::read(&event).filter(|header| header.size as usize == event.len())?;
    if header.describes_file() {
        *has_checksums = event[event.len() - 5] == 1;
    } else if *has_checksums {
        let sum = event.split_off(event.len() - 4);
        (crc32fast::hash(&event).to_le_bytes() == sum[..] && event.len() >= HEADER_LEN).then_some(())?;
    }
    Some(event)
}

fn query(mut data: Bytes, kind: u8) -> Option<Query> {
    take(&mut data, 8)?;
    let database_len = data.try_get_u8().ok()?;
    let _error = take(&mut data, 2)?;
    let status_len = data.try_get_u16_le().ok()?;
    // LOAD DATA also says where its file's name stands.
    take(&mut data, if kind == 18 { 13 } else { 0 })?;
    let mut status = take(&mut data, status_len.into())?;
    let mut sql_mode = 0;
    let mut collation = 0;
    while let Ok(code) = status.try_get_u8() {
        match code {
            0 | 3 => drop(take(&mut status, 4)?),
            1 => sql_mode = status.try_get_u64_le().ok()?,
            4 => collation = take(&mut status, 6)?.get_u16_le().into(),
            6 => drop(packed_bytes(&mut status)?),
            // Those that matter come first.
            _ => break,
        }
    }
    let database = String::from_utf8(take(&mut data, database_len.into())?.into()).ok()?;
    take(&mut data, 1)?;
    Some(Query { database, sql_mode, collation, text: if kind == 165 { inflate(data, true)? } else { data } })
}

fn rows(mut data: Bytes, code: u8) -> Option<Rows> {
    let kind = match code {
        23 | 30 | 166 | 169 => RowsKind::Insert,
        24 | 31 | 167 | 170 => RowsKind::Update,
        39 => RowsKind::PartialUpdate,
        _ => RowsKind::Delete,
    };
    let table = data.try_get_uint_le(6).ok()?;
    let flags = data.try_get_u16_le().ok()?;
    if matches!(code, 30..=39 | 169..) {
        let extra = usize::from(data.try_get_u16_le().ok()?);
        take(&mut data, extra.checked_sub(2)?)?;
    }
    let width = usize::try_from(packed(&mut data)?).ok()?;
    let first = take(&mut data, width.div_ceil(8))?;
    let has_two = matches!(kind, RowsKind::Update | RowsKind::PartialUpdate);
    let second = if has_two { take(&mut data, width.div_ceil(8))? } else { first.clone() };
    let data = if code > 160 { inflate(data, true)? } else { data };
    Some(Rows { kind, table, flags, width, present: [first, second], data })
}

fn uuid_text(bytes: &[u8]) -> String {
    let digits: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    [0..8, 8..12, 12..16, 16..20, 20..32].map(|part| digits.get(part).unwrap_or_default()).join("-")
}

pub fn uuid(bytes: &[u8]) -> Option<String> {
    (bytes.len() == 16).then(|| uuid_text(bytes))
}

fn mysql_opening(mut data: Bytes, is_anonymous: bool) -> Option<Opening> {
    let _flags = take(&mut data, 1)?;
    let origin = uuid(&take(&mut data, 16)?)?;
    let number = data.try_get_u64_le().ok()?;
    let micros = take(&mut data, 17).and_then(|_| data.try_get_uint_le(7).ok());
    let commit_ms = micros.map(|micros| (micros & ((1 << 55) - 1)).cast_signed() / 1000);
    Some(Opening { gtid: (!is_anonymous).then_some(Gtid::MySql { origin, number }), commit_ms, ..Opening::default() })
}

/// A number whose first byte ends in a one for each byte that follows.
fn varying(data: &mut Bytes) -> Option<u64> {
    match data.first()?.trailing_ones() as usize {
        8 => take(data, 1).and_then(|_| data.try_get_u64_le().ok()),
        more => Some(data.try_get_uint_le(more + 1).ok()? >> (more + 1)),
    }
}

/// Three numbers, then fields that each start with theirs: flags, the UUID, the number and the tag.
fn tagged_opening(mut data: Bytes) -> Option<Opening> {
    let data = &mut data;
    let field = |data: &mut Bytes, id| (varying(data)? == id).then_some(());
    (0..3).try_for_each(|_| varying(data).map(drop))?;
    field(data, 0).and(varying(data)).and(field(data, 1))?;
    let origin = uuid(&(0..16).map(|_| varying(data)?.try_into().ok()).collect::<Option<Vec<u8>>>()?)?;
    let number = field(data, 2).and(varying(data))? >> 1;
    let length = field(data, 3).and(varying(data))?;
    let tag = String::from_utf8(take(data, length.try_into().ok()?)?.into()).ok()?;
    let origin = if tag.is_empty() { origin } else { format!("{origin}:{tag}") };
    Some(Opening { gtid: Some(Gtid::MySql { origin, number }), ..Opening::default() })
}

fn mariadb_opening(mut data: Bytes, server: u32) -> Option<Opening> {
    let number = data.try_get_u64_le().ok()?;
    let domain = data.try_get_u32_le().ok()?;
    let flags = data.try_get_u8().ok()?;
    let is_alone = flags & 1 != 0;
    let has_commit_id = flags & 2 != 0;
    let prepares = flags & 64 != 0;
    let completes = flags & 128 != 0;
    take(&mut data, if has_commit_id { 8 } else { 0 })?;
    let mut xid = None;
    if prepares || completes {
        let format = data.try_get_i32_le().ok()?;
        let lengths = take(&mut data, 2)?;
        xid = Some(sql::xid(format.into(), &take(&mut data, lengths[0].into())?, &take(&mut data, lengths[1].into())?));
    }
    Some(Opening {
        gtid: Some(Gtid::MariaDb { domain, server, number }),
        commit_ms: None,
        is_transaction: !is_alone && !completes,
        prepares: xid.filter(|_| prepares),
        is_void: data.first().is_some_and(|more| more & (2 | 8) != 0),
    })
}

fn payload(mut data: Bytes) -> Option<Event> {
    let mut method = None;
    let mut size = None;
    while let field @ 1.. = packed(&mut data)? {
        let value = packed(&mut packed_bytes(&mut data)?);
        method = value.filter(|_| field == 2).or(method);
        size = value.filter(|_| field == 3).or(size);
    }
    match method? {
        0 => Some(Event::Payload(Box::new(zstd::Decoder::with_buffer(data.reader()).ok()?), size?)),
        255 => Some(Event::Payload(Box::new(data.clone().reader()), data.len() as u64)),
        _ => None,
    }
}

/// None for an event that is malformed or unknown. Passing over one could lose a change.
pub fn parse(header: &Header, event: &Bytes) -> Option<Event> {
    let mut data = event.slice(HEADER_LEN..);
    Some(match header.kind {
        2 | 18 | 165 => Event::Query(query(data, header.kind)?),
        4 => {
            let offset = data.try_get_u64_le().ok()?;
            Event::Rotate(Location { file: String::from_utf8(data.into()).ok()?, offset })
        }
        16 => Event::Commit,
        19 => Event::TableMap(take(&mut data, 8)?.get_uint_le(6), data),
        23..=25 | 30..=32 | 39 | 166..=171 => Event::Rows(rows(data, header.kind)?),
        26 => Event::Incident,
        33 | 34 => Event::Open(mysql_opening(data, header.kind == 34)?),
        38 => Event::XaPrepare { is_commit: *data.first()? == 1 },
        40 => payload(data)?,
        42 => Event::Open(tagged_opening(data)?),
        162 => Event::Open(mariadb_opening(data, header.server)?),
        // Stops, formats, heartbeats, lists of GTIDs, checkpoints, encryption, a group's membership, statements' text,
        // and the variables and files of statements, which are judged by themselves.
        3 | FORMAT_DESCRIPTION | 27 | 41 | 35 | 163 | 161 | 164 | 36 | 37 | 28 | 29 | 160 | 5 | 13 | 14 | 9 | 11
        | 17 => Event::Aside,
        _ if header.flags & IGNORABLE != 0 => Event::Aside,
        _ => return None,
    })
}
