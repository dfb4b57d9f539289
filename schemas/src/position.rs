use serde::{Deserialize, Serialize};
use std::fmt;

/// A source's commit sequence number. On PostgreSQL it is the LSN at which the commit record starts.
pub type Csn = i64;

/// A change's place in a stream. Positions rise strictly, and reading the log again gives the same ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Position {
    pub csn: Csn,
    /// Numbers the changes within one CSN, from 1.
    pub seq: i64,
}

impl Position {
    /// Before every change.
    pub const START: Self = Self { csn: 0, seq: 0 };

    /// The rows that a stream begins with are numbered from here, after whatever has committed at their CSN.
    pub const LOADED_SEQ: i64 = 1 << 40;
    /// And those that are published again later, from here.
    pub const REPUBLISHED_SEQ: i64 = 1 << 41;

    /// After every change that committed at or below `csn`.
    pub const fn end_of(csn: Csn) -> Self {
        Self { csn, seq: i64::MAX }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.csn, self.seq)
    }
}
