//! A statement as LogMiner gives it.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &str| drop(strait_capture::sql_redo::parse(input)));
