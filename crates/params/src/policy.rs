//! What a sink does about a change that it cannot apply: REPERROR and DISCARDFILE.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;
use strait_runtime::{Code, Error};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Abend,
    Discard,
    Ignore,
    Exception,
    RetryOp { retries: u64 },
    TransAbort { retries: u64, delay: Option<Duration> },
    TransDiscard,
    TransException,
    Park,
}

/// Oracle's numbers for what PostgreSQL's SQLSTATEs and MySQL's numbers say, so that one REPERROR serves every target.
const ORACLE_NUMBERS: &[(&str, &[&str])] = &[
    ("1400", &["23502", "1048", "1364"]),
    ("1438", &["22003", "1264", "1690"]),
    ("12899", &["22001", "1406"]),
    ("2290", &["23514", "3819", "4025"]),
    ("2291", &["23503", "1452"]),
    ("2292", &["23503", "1451"]),
];

/// REPERROR's rules. The latest for an error counts.
#[derive(Clone, Debug, Default)]
pub struct ErrorRules {
    pub(crate) numbered: std::sync::Arc<Vec<(String, Action)>>,
    pub(crate) default: Option<Action>,
    /// DEFAULT2: for an error in the exception mapping itself.
    pub(crate) second_default: Option<Action>,
}

fn numbers(error: &Error) -> impl Iterator<Item = &str> {
    let neutral = match error.code {
        Code::DuplicateRow => Some("1"),
        Code::MissingRow => Some("1403"),
        _ => None,
    };
    let native = error.native.as_deref();
    let oracle = ORACLE_NUMBERS.iter().filter(move |(_, natives)| native.is_some_and(|own| natives.contains(&own)));
    neutral
        .into_iter()
        .chain(oracle.flat_map(|(number, natives)| [number].into_iter().chain(*natives).copied()))
        .chain(native)
}

/// Whether the change is at fault. A DEFAULT that passed over a missing right or table would pass over every row.
fn concerns_the_row(error: &Error) -> bool {
    matches!(error.code, Code::DuplicateRow | Code::MissingRow | Code::ValueDoesNotFit | Code::Rejected | Code::Mapping)
}

impl ErrorRules {
    /// The number that REPERROR knows an error by: Oracle's, where it has one.
    pub fn number_of(error: &Error) -> Option<&str> {
        numbers(error).next()
    }

    /// The action of a rule that names this error.
    pub fn named_action(&self, error: &Error) -> Option<Action> {
        let rule = self.numbered.iter().rev().find(|(named, _)| numbers(error).any(|number| number == named));
        rule.map(|(_, action)| *action)
    }

    pub fn action(&self, error: &Error) -> Action {
        let default = self.default.filter(|action| concerns_the_row(error) || *action == Action::Park);
        self.named_action(error).or(default).unwrap_or(Action::Abend)
    }

    pub fn second_action(&self, error: &Error) -> Action {
        self.second_default.filter(|_| concerns_the_row(error)).unwrap_or(Action::Abend)
    }

    pub fn actions(&self) -> impl Iterator<Item = Action> {
        self.numbered.iter().map(|(_, action)| *action).chain(self.default).chain(self.second_default)
    }
}

/// As REPERROR writes it.
impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Abend => f.write_str("ABEND"),
            Self::Discard => f.write_str("DISCARD"),
            Self::Ignore => f.write_str("IGNORE"),
            Self::Exception => f.write_str("EXCEPTION"),
            Self::RetryOp { retries } => write!(f, "RETRYOP MAXRETRIES {retries}"),
            Self::TransAbort { retries, delay } => {
                write!(f, "TRANSABORT, MAXRETRIES {retries}")?;
                delay.iter().try_for_each(|delay| write!(f, ", DELAYCSECS {}", delay.as_millis() / 10))
            }
            Self::TransDiscard => f.write_str("TRANSDISCARD"),
            Self::TransException => f.write_str("TRANSEXCEPTION"),
            Self::Park => f.write_str("PARK"),
        }
    }
}

/// As a file would write them.
impl fmt::Display for ErrorRules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let defaults = [("DEFAULT", self.default), ("DEFAULT2", self.second_default)];
        let defaults = defaults.into_iter().filter_map(|(name, action)| Some((name, action?)));
        let mut rules = self.numbered.iter().map(|(number, action)| (&**number, *action)).chain(defaults);
        rules.try_for_each(|(error, action)| write!(f, "REPERROR ({error}, {action}) "))
    }
}

/// A local time at which the discard file is set aside.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rollover {
    pub hour: i8,
    pub minute: i8,
    /// Days after Sunday. None is every day.
    pub weekday: Option<i8>,
}

#[derive(Clone, Debug)]
pub struct DiscardConfig {
    pub path: PathBuf,
    /// PURGE: each start begins a new file.
    pub starts_afresh: bool,
    pub most_bytes: u64,
    pub rollovers: Vec<Rollover>,
}

impl Default for DiscardConfig {
    fn default() -> Self {
        Self { path: PathBuf::new(), starts_afresh: false, most_bytes: 50 << 20, rollovers: Vec::new() }
    }
}
