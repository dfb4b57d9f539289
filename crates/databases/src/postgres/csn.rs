//! A CSN is an LSN plus a base. That is zero until the stream is recovered, since the log may then be another history's.

use super::Lsn;
use strait_schemas::{Csn, RestartPoint};

/// No server writes this much log between two recoveries.
const STEP: Csn = 1 << 48;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CsnBase(Csn);

impl CsnBase {
    /// A restart point ends in its base, unless that is zero.
    pub fn of(point: &RestartPoint) -> Self {
        Self(point.of_database().0.rsplit_once(" +").and_then(|(_, base)| base.parse().ok()).unwrap_or(0))
    }

    /// What a restart point ends in.
    pub fn suffix(self) -> String {
        if self.0 == 0 { String::new() } else { format!(" +{}", self.0) }
    }

    /// One that puts every CSN past `reached`, and past whatever a load has seen of the log that was lost.
    pub fn after(reached: Csn) -> Self {
        Self((reached / STEP + 1).saturating_mul(STEP))
    }

    /// Of the commit record that starts there.
    pub fn csn_at(self, lsn: Lsn) -> Csn {
        self.0.saturating_add(lsn.0)
    }

    /// The CSN that covers every commit record that starts before there. One may start exactly there.
    pub fn csn_before(self, lsn: Lsn) -> Csn {
        self.csn_at(lsn).saturating_sub(1)
    }

    pub fn lsn_of(self, csn: Csn) -> Lsn {
        Lsn(csn - self.0)
    }
}
