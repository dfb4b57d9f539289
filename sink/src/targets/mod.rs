//! The kinds of target. Each implements the traits in `destination/`, and `lib.rs` picks one by its login.

pub mod kafka;
pub mod sql;
