//! The commands that remedies give for starting a group.

use crate::shell_word;
use strait_schemas::Csn;

/// How a user gets hold of a group. Under the manager that is the console, since `strait sink` would take the group out of
/// the manager's hands.
#[derive(Clone, Debug, Default)]
pub struct Handle {
    /// What names the group on the command line.
    pub name: String,
    pub is_managed: bool,
}

impl Handle {
    fn command(&self, [kind, verb]: [&str; 2], [option, flag]: [&str; 2]) -> String {
        match self.is_managed {
            true => format!("START {kind} {}{option}    (in `strait console`)", self.name.to_uppercase()),
            false => format!("strait {verb} {}{flag}", shell_word(&self.name)),
        }
    }

    fn sink_with(&self, option: &str, flag: &str) -> String {
        self.command(["REPLICAT", "sink"], [option, flag])
    }

    pub fn start_sink(&self) -> String {
        self.sink_with("", "")
    }

    pub fn start_at(&self, csn: Csn) -> String {
        self.sink_with(&format!(", ATCSN {csn}"), &format!(" --atcsn {csn}"))
    }

    pub fn accept_gap(&self, csn: Csn) -> String {
        self.sink_with(&format!(", ACCEPTGAP {csn}"), &format!(" --accept-gap={csn}"))
    }

    pub fn skip(&self, csn: Csn) -> String {
        self.sink_with(&format!(", SKIPTRANSACTION {csn}"), &format!(" --skiptransaction={csn}"))
    }

    /// The transaction that a remedy offers to [skip](Self::skip). That line comes after all that quotes a user's names.
    pub fn skipped_in(remedy: &str) -> Option<Csn> {
        let after = [", SKIPTRANSACTION ", " --skiptransaction="].iter().filter_map(|words| remedy.rsplit_once(words));
        after.max_by_key(|(before, _)| before.len())?.1.split_whitespace().next()?.parse().ok()
    }

    pub fn recheck_log(&self) -> String {
        self.command(["EXTRACT", "capture"], [", RECHECKLOG", " --recheck-log"])
    }
}
