//! Binlog events, each after a byte for its kind and a byte for its length. Rows are decoded by the latest table map.

#![no_main]

use bytes::Bytes;
use std::io::Read;
use strait_capture::parsers::events::{self, Event, HEADER_LEN, Header, Rows};
use strait_capture::parsers::json::Json;
use strait_capture::parsers::rows::{Field, TableMap};
use strait_capture::parsers::values::{Decoder, Storage};
use strait_databases::mysql::Charset;
use strait_databases::mysql::sql::DataType;

/// A type of column that the server stores this way.
fn type_of(storage: Storage, is_odd: bool) -> Option<DataType> {
    let either = |even: &str, odd: &str| if is_odd { odd.to_owned() } else { even.to_owned() };
    DataType::parse(&match storage {
        Storage::Int(_) => either("bigint", "bigint unsigned"),
        Storage::Year => "year".into(),
        Storage::Float => "float".into(),
        Storage::Double => "double".into(),
        Storage::Bit(size) => format!("bit({})", size * 8),
        Storage::Decimal(precision, scale) => format!("decimal({precision},{scale})"),
        Storage::Date => "date".into(),
        Storage::Time(digits) => format!("time({digits})"),
        Storage::DateTime(digits) => format!("datetime({digits})"),
        Storage::Timestamp(digits) => format!("timestamp({digits})"),
        Storage::Enum(_) => "enum('a','b')".into(),
        Storage::Set(_) => "set('a','b')".into(),
        Storage::Char(_) => either("char(9)", "inet6"),
        Storage::Varchar(_) | Storage::Blob(_) | Storage::Compressed(_) => either("text", "blob"),
        Storage::Json(_) => "json".into(),
    })
}

fn decode(map: &TableMap, mut rows: Rows) {
    while !rows.data.is_empty()
        && let Some(images) = map.next_row(&mut rows)
    {
        for image in images.into_iter().flatten() {
            for (at, (field, storage)) in image.into_iter().zip(map.columns.iter().flatten()).enumerate() {
                let (Field::Stored(bytes), Some(ty)) = (field, type_of(*storage, at % 2 == 1)) else { continue };
                let decoder = Decoder { storage: *storage, kind: ty.kind(), ty, charset: Charset::Utf8 };
                decoder.value(bytes).inspect(|value| value.write_text(&mut Vec::new()));
            }
        }
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut map = None;
    let mut json = None;
    let mut rest = input;
    events::strip_checksum(input.to_vec().into(), &mut true);
    while let [kind, length, later @ ..] = rest {
        let body;
        (body, rest) = later.split_at(later.len().min((*length).into()));
        let header = Header { seconds: 0, kind: *kind, server: 1, size: 0, end: 0, flags: 0 };
        match events::parse(&header, &Bytes::from([&[0; HEADER_LEN], body].concat())) {
            Some(Event::TableMap(_, data)) => map = TableMap::read(data),
            Some(Event::Rows(rows)) => map.iter().zip([rows]).for_each(|(map, rows)| decode(map, rows)),
            Some(Event::Payload(inflated, _)) => drop(inflated.take(1 << 16).read_to_end(&mut Vec::new())),
            // No event has these kinds, so they stand for a JSON value and for differences from it.
            None if *kind == 0 => json = Json::read(body),
            None if *kind == 1 => drop(json.as_mut().map(|json| json.patch(body.to_vec().into()))),
            _ => {}
        }
    }
    json.map(|json| json.to_string());
});
