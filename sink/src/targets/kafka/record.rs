//! A record of a table's topic, and its headers.

use rdkafka::Message;
use rdkafka::message::{Header, Headers, OwnedHeaders};
use std::io::Write;
use strait_schemas::Position;

const OP: &str = "strait.op";
/// Stands in a key or a value for the twenty digits of the record's number, until it is sent. No UTF-8 has these bytes.
pub const SERIAL_PLACE: [u8; 20] = [0xff; 20];

/// What has happened to a row. Each is written as Debezium's letter for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Action {
    Create = b'c',
    Read = b'r',
    Update = b'u',
    Delete = b'd',
    /// Only a handler has a record for it.
    Truncate = b't',
}

impl Action {
    pub fn of_letter(letter: u8) -> Option<Self> {
        [Self::Create, Self::Read, Self::Update, Self::Delete, Self::Truncate]
            .into_iter()
            .find(|action| *action as u8 == letter)
    }
}

/// Where and when a change was committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub position: Position,
    pub commit_ms: i64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub action: Action,
    /// None for a table that has no key.
    pub key: Option<Vec<u8>>,
    /// None for a tombstone.
    pub value: Option<Vec<u8>>,
    /// Where a row's key has changed: the new one on a delete, and the old one on a create.
    pub other_key: Option<Vec<u8>>,
    /// Where a handler sends it. With none, it goes to its table's own topic.
    pub topic: Option<String>,
}

impl Record {
    /// One that someone else has written counts as a row.
    pub fn of_message(message: &impl Message) -> Self {
        let header = message.headers().and_then(|headers| headers.iter().find(|header| header.key == OP));
        let action = header.and_then(|header| Action::of_letter(*header.value?.first()?));
        Self {
            action: action.unwrap_or(Action::Create),
            key: message.key().map(Vec::from),
            value: message.payload().map(Vec::from),
            other_key: None,
            topic: None,
        }
    }

    pub fn number(&mut self, serial: i64) {
        for part in self.key.iter_mut().chain(&mut self.value) {
            let mut rest = &mut part[..];
            while let Some(at) = rest.iter().position(|byte| *byte == SERIAL_PLACE[0]) {
                rest = &mut rest[at..];
                if !rest.starts_with(&SERIAL_PLACE) || write!(rest, "{serial:020}").is_err() {
                    rest = &mut rest[1..];
                }
            }
        }
    }

    /// The value, unless the record says that its row is gone.
    pub fn row(&self) -> Option<&[u8]> {
        self.value.as_deref().filter(|_| self.action != Action::Delete)
    }

    pub fn headers(&self, Stamp { position, commit_ms }: Stamp) -> OwnedHeaders {
        let mut number = itoa::Buffer::new();
        let mut headers =
            OwnedHeaders::new_with_capacity(5).insert(Header { key: OP, value: Some(&[self.action as u8]) });
        for (key, value) in
            [("strait.csn", position.csn), ("strait.seq", position.seq), ("strait.commit_ms", commit_ms)]
        {
            headers = headers.insert(Header { key, value: Some(number.format(value)) });
        }
        let key = if self.action == Action::Delete { "__debezium.newkey" } else { "__debezium.oldkey" };
        self.other_key.iter().fold(headers, |headers, other| headers.insert(Header { key, value: Some(other) }))
    }
}
