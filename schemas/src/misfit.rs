use std::fmt;

/// Why a column cannot hold a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Misfit {
    Null,
    /// The value is empty, and the engine would store that as NULL, which the column does not take.
    EmptyAsNull,
    TooLong,
    OutOfRange,
    CharacterZero,
    Other(&'static str),
}

impl From<&'static str> for Misfit {
    fn from(reason: &'static str) -> Self {
        Self::Other(reason)
    }
}

impl Misfit {
    /// The SQLSTATE that a database would give for the same reason, so that REPERROR knows both by one number.
    pub fn sql_state(self) -> Option<&'static str> {
        match self {
            Self::Null | Self::EmptyAsNull => Some("23502"),
            Self::TooLong => Some("22001"),
            Self::OutOfRange => Some("22003"),
            Self::CharacterZero | Self::Other(_) => None,
        }
    }
}

impl fmt::Display for Misfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Null => "it is NOT NULL",
            Self::EmptyAsNull => "the target takes an empty value for NULL, and it is NOT NULL",
            Self::TooLong => "it is too long",
            Self::OutOfRange => "it is out of range",
            Self::CharacterZero => "PostgreSQL's text has no character zero",
            Self::Other(reason) => reason,
        })
    }
}
