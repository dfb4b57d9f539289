//! What follows a table's name in a CREATE TABLE, and on each further line what follows it in an ALTER TABLE.

#![no_main]

use strait_capture::parsers::oracle_ddl::tree::{Cursor, parse};
use strait_capture::parsers::oracle_ddl::{altered, created};
use strait_schemas::{TableId, TableName};

libfuzzer_sys::fuzz_target!(|input: &str| {
    let mut table = None;
    for nodes in input.lines().filter_map(|line| parse(line, line.contains(char::REPLACEMENT_CHARACTER))) {
        table = match table {
            None => created(Cursor(&nodes)),
            Some(shape) => Some(altered(&shape, Cursor(&nodes)).map_or(shape, |altering| altering.shape)),
        };
        if let Some(shape) = &table {
            assert!(shape.def(TableId(1), 1, TableName::new("S", "T")).is_consistent());
        }
    }
});
