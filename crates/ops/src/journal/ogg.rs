//! GoldenGate's message numbers, which scripts look for in `ggserr.log`.

use strait_params::Kind;
use strait_runtime::Code;

pub const COMMAND: u64 = 987;
pub const MANAGER_STARTED: u64 = 983;
pub const MANAGER_STOPPING: u64 = 938;
pub const RESTARTED: u64 = 965;
pub const ABENDED: u64 = 946;
pub const ABENDING: u64 = 1668;
pub const LAG_CRITICAL: u64 = 947;
pub const LAG: u64 = 948;

pub fn starting(kind: Kind) -> u64 {
    if kind == Kind::Extract { 992 } else { 995 }
}

pub fn started(kind: Kind) -> u64 {
    if kind == Kind::Extract { 993 } else { 996 }
}

pub fn stopped(kind: Kind) -> u64 {
    if kind == Kind::Extract { 991 } else { 994 }
}

/// The first that `docs/reference/errors.md` gives for a code.
pub fn of(code: Code) -> Option<u64> {
    Some(match code {
        Code::AlreadyRunning => 8201,
        Code::Unavailable => 1224,
        Code::LogLost => 446,
        Code::MissingTable => 199,
        Code::DuplicateRow | Code::MissingRow | Code::Rejected => 1154,
        Code::ValueDoesNotFit => 1163,
        Code::Mapping => 1296,
        Code::DiscardFile => 1170,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_numbers_of_errors_are_the_manuals() {
        for code in super::Code::ALL {
            let mut rows = include_str!("../../../../docs/reference/errors.md").lines();
            let row = rows.find(|row| row.starts_with(&format!("| `{}` |", code.as_str()))).unwrap();
            let first = row.rsplit('|').nth(1).unwrap().split("OGG-").nth(1).map(|rest| rest[..5].parse().unwrap());
            assert_eq!(super::of(*code), first, "{code:?}");
        }
    }
}
