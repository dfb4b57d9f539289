//! A CSN is an LSN plus a base. That is zero until the log forks, in a failover or a recovery. From there the same LSNs
//! stand for other commits than a load may have seen on the old branch, so the base rises past all of those.

use super::Lsn;
use strait_runtime::{Code, Error, Login, Result};
use strait_schemas::{Csn, RestartPoint};

/// No server writes this much log between two forks.
const STEP: Csn = 1 << 48;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CsnBase {
    /// For each fork, the CSN up to which the stream has followed the old branch.
    forks: Vec<Csn>,
}

fn base_after(reached: Csn) -> Csn {
    (reached / STEP + 1).saturating_mul(STEP)
}

/// Fails while a server that is on `timeline` has failed over, and the stream has yet to come to that. Its present would
/// get a CSN that the stream is about to jump.
pub(crate) fn check_timeline(source: &Login, timeline: u32, point: &RestartPoint) -> Result<()> {
    let own = point.of_database().0.split(['@', ' ']).nth(1).and_then(|number| number.parse::<u32>().ok());
    if own.is_none_or(|own| own >= timeline) {
        return Ok(());
    }
    Err(Error::new(Code::Unavailable, format!("{source} has failed over, and the stream has not followed yet"))
        .remedy("see that its capture is running"))
}

impl CsnBase {
    pub fn of(point: &RestartPoint) -> Self {
        let text = point.of_database().0;
        Self { forks: text.split(" +").skip(1).filter_map(|reached| reached.parse().ok()).collect() }
    }

    /// What a restart point ends in.
    pub fn suffix(&self) -> String {
        self.forks.iter().map(|reached| format!(" +{reached}")).collect()
    }

    pub fn fork(&mut self, reached: Csn) {
        self.forks.push(reached);
    }

    /// Whether `csn` is a place on an old branch that the stream never came to.
    pub fn has_abandoned(&self, csn: Csn) -> bool {
        self.forks.iter().any(|reached| *reached < csn && csn < base_after(*reached))
    }

    pub fn value(&self) -> Csn {
        self.forks.last().copied().map_or(0, base_after)
    }

    /// Of the commit record that starts there.
    pub fn csn_at(&self, lsn: Lsn) -> Csn {
        self.value().saturating_add(lsn.0)
    }

    /// The CSN that covers every commit record that starts before there. One may start exactly there.
    pub fn csn_before(&self, lsn: Lsn) -> Csn {
        self.csn_at(lsn).saturating_sub(1)
    }

    pub fn lsn_of(&self, csn: Csn) -> Lsn {
        Lsn(csn - self.value())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_lies_past_a_fork_on_its_old_branch_is_abandoned() {
        let mut base = CsnBase::default();
        base.fork(100);
        base.fork(base.csn_at(Lsn(500)));
        assert_eq!(CsnBase::of(&RestartPoint(format!("0/C8@2 0/64 - released{}", base.suffix()))), base);
        let csns = [100, 101, STEP + 500, STEP + 501, base.csn_at(Lsn(1))];
        assert_eq!(csns.map(|csn| base.has_abandoned(csn)), [false, true, false, true, false]);
    }
}
