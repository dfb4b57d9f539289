//! A message read as a commit record, and as a change to a table with every kind of column.

#![no_main]

use bytes::Bytes;
use std::sync::{Arc, LazyLock};
use strait_schemas::codec::{COMMIT_SCHEMA, CommitDecoder, RowCodec, decode_key};
use strait_schemas::{Cell, Column, Engine, Kind, TableDef, TableId, TableName};

static COMMITS: LazyLock<CommitDecoder> = LazyLock::new(|| CommitDecoder::new(COMMIT_SCHEMA).unwrap());

static ROWS: LazyLock<RowCodec> = LazyLock::new(|| {
    let kinds = [
        Kind::Int { bits: 64 },
        Kind::Bool,
        Kind::Float32,
        Kind::Decimal { precision: 38, scale: 3 },
        Kind::Numeric,
        Kind::Text { max_length: None },
        Kind::Bytes,
        Kind::Date,
        Kind::Time { digits: 6 },
        Kind::Instant { digits: 6 },
    ];
    let table = TableDef {
        id: TableId(1),
        version: 1,
        engine: Engine::Postgres,
        name: TableName::new("public", "t"),
        columns: ('a'..).zip(kinds).map(|(name, kind)| Column::new(name, kind, "native")).collect(),
        key: vec![0],
        unique_keys: vec![],
        foreign_keys: vec![],
        indexes: vec![],
        logs_whole_rows: false,
    };
    RowCodec::new(Arc::new(table), 1)
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let message = Bytes::from([&[0, 0, 0, 0, 1], input].concat());
    let _ = decode_key(&message);
    let _ = COMMITS.decode(&message);
    let Ok((change, transaction)) = ROWS.decode_with_transaction(&message) else { return };
    for cell in change.op.subject() {
        if let Cell::Value(value) = cell {
            value.write_text(&mut Vec::new());
        }
    }
    let mut again = Vec::new();
    if ROWS.encode(&mut again, &change, &transaction, 0).is_ok() {
        assert_eq!(ROWS.decode(&again.into()).unwrap().op, change.op);
    }
});
