//! The proof that a slot's log is the history that the stream was read from. No I/O.
//!
//! **Invariant:** a restart point names a witness, the last commit or mark before it, and the slot is confirmed only
//! up to just before that. So the slot can send the witness again. A log that has the same witness in the same place,
//! and no commit between that and the restart point, holds all that the stream does and nothing that it lacks.
//!
//! Positions alone prove nothing: a server that is restored from a copy keeps its identity and its timeline, and
//! grows past any position again.

use super::pgoutput::Message;
use strait_databases::postgres::{CsnBase, Lsn};
use strait_schemas::{RestartPoint, stable_hash};

/// Where reading resumes, and what proves that it may.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Restart {
    /// Every commit that starts before this is published.
    pub lsn: Lsn,
    pub timeline: u32,
    /// From here to `lsn`, the log has no commit but the witness.
    pub proof_from: Lsn,
    /// A digest of the witness. None until the stream has met one.
    pub witness: Option<u64>,
    /// The slot may be confirmed past the witness. This login may not write a mark to take its place, and holding the
    /// slot would pin the log of a source whose captured tables are idle.
    pub is_released: bool,
}

impl Restart {
    pub fn new(lsn: Lsn, timeline: u32) -> Self {
        Self { lsn, timeline, proof_from: lsn, witness: None, is_released: false }
    }

    /// How far the slot may be confirmed.
    pub fn confirmable(&self) -> Lsn {
        if self.is_released { self.lsn } else { self.proof_from }
    }

    /// Takes a new witness, which starts at `lsn` or later.
    pub fn witness(&mut self, digest: u64) {
        self.proof_from = self.lsn;
        self.witness = Some(digest);
        self.is_released = false;
    }

    pub fn point(&self, base: &CsnBase) -> RestartPoint {
        let witness = self.witness.map_or("-".into(), |digest| format!("{digest:x}"));
        let released = if self.is_released { " released" } else { "" };
        RestartPoint(format!("{}@{} {} {witness}{released}{}", self.lsn, self.timeline, self.proof_from, base.suffix()))
    }

    /// A point that is only a position has no witness, and gains one at the next commit.
    pub fn parse(point: &RestartPoint) -> Option<Self> {
        let mut words = point.0.split(' ');
        let (lsn, timeline) = words.next()?.split_once('@')?;
        let mut restart = Self::new(lsn.parse().ok()?, timeline.parse().ok()?);
        if let Some(from) = words.next() {
            restart.proof_from = from.parse().ok()?;
            restart.witness = u64::from_str_radix(words.next()?, 16).ok();
            restart.is_released = words.next() == Some("released");
        }
        Some(restart)
    }
}

/// Where a server's log leaves the timeline that the stream has read.
#[derive(Clone, Copy)]
pub struct Fork {
    pub at: Lsn,
    /// The server's own.
    pub timeline: u32,
}

/// None for a message that cannot be a witness.
pub fn digest(message: &Message) -> Option<u64> {
    match message {
        Message::Begin { commit, time_ms, xid } => Some(stable_hash(&format!("{commit} {time_ms} {xid}"))),
        Message::Mark(end, content) if !content.is_empty() => {
            Some(stable_hash(&format!("{end} {}", hex::encode(content))))
        }
        _ => None,
    }
}

/// Judges what the slot sends from before a restart point.
pub struct Proof {
    pub restart: Restart,
    /// Whether the slot must still send the witness.
    awaits_witness: bool,
    /// The commit position and the id of a transaction that is published in part.
    unfinished: Option<(Lsn, String)>,
    is_in_transaction: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The message is from before the restart point.
    Pending,
    /// The log continues the stream, and the message is the first that is new.
    Proven,
    /// The log has another history, as this says.
    Refuted(String),
}

impl Proof {
    /// `confirmed` is where the slot stands.
    pub fn new(restart: Restart, confirmed: Lsn, unfinished: Option<(Lsn, String)>) -> Self {
        let awaits_witness = restart.witness.is_some() && confirmed <= restart.proof_from;
        Self { restart, awaits_witness, unfinished, is_in_transaction: false }
    }

    pub fn is_needed(&self) -> bool {
        self.restart.proof_from < self.restart.lsn || self.unfinished.is_some()
    }

    pub fn judge(&mut self, message: &Message) -> Verdict {
        let end = self.restart.lsn;
        let is_witness = digest(message).is_some_and(|own| Some(own) == self.restart.witness);
        self.awaits_witness &= !is_witness;
        let reached = match *message {
            Message::Begin { commit, .. } if commit < end && !is_witness => {
                return Verdict::Refuted(format!("has a commit at {commit} that the stream passed without seeing"));
            }
            Message::Begin { commit, .. } if commit < end => {
                self.is_in_transaction = true;
                return Verdict::Pending;
            }
            Message::Commit { .. } => {
                self.is_in_transaction = false;
                return Verdict::Pending;
            }
            Message::Begin { commit, .. } => commit,
            Message::Mark(lsn, _) if lsn > end && !self.is_in_transaction => lsn,
            Message::Keepalive(lsn) if lsn >= end && !self.is_in_transaction => lsn,
            _ => return Verdict::Pending,
        };
        if self.awaits_witness {
            return Verdict::Refuted(format!(
                "lacks what the stream last read, between {} and {end}",
                self.restart.proof_from
            ));
        }
        match (&self.unfinished, message) {
            (None, _) => Verdict::Proven,
            (Some((at, id)), Message::Begin { commit, xid, .. }) if at == commit && *id == xid.to_string() => {
                Verdict::Proven
            }
            (Some((at, _)), Message::Keepalive(_) | Message::Mark(..)) if reached <= *at => Verdict::Pending,
            (Some((at, id)), _) => {
                Verdict::Refuted(format!("lacks transaction {id} at {at}, which is published in part"))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn begin(commit: i64, time_ms: i64) -> Message {
        Message::Begin { commit: Lsn(commit), time_ms, xid: 7 }
    }

    /// The stream has read a commit at 100, and the log up to 200.
    fn restart() -> Restart {
        let mut restart = Restart::new(Lsn(100), 1);
        restart.witness(digest(&begin(100, 5)).unwrap());
        Restart { lsn: Lsn(200), ..restart }
    }

    fn holds(mut proof: Proof, log: &[Message]) -> bool {
        let verdict = log.iter().map(|message| proof.judge(message)).find(|verdict| *verdict != Verdict::Pending);
        verdict.expect("the log ends before the proof") == Verdict::Proven
    }

    #[test]
    fn only_the_same_witness_with_nothing_after_it_is_a_proof() {
        let proof = || Proof::new(restart(), Lsn(50), None);
        let commit = || Message::Commit { end: Lsn(110), time_ms: 5 };
        let idle = || Message::Keepalive(Lsn(200));
        assert!(holds(proof(), &[Message::Keepalive(Lsn(60)), begin(100, 5), commit(), idle()]));
        assert!(holds(proof(), &[begin(100, 5), commit(), begin(200, 9)]));
        assert!(!holds(proof(), &[begin(100, 6)]));
        assert!(!holds(proof(), &[idle()]));
        assert!(!holds(proof(), &[begin(100, 5), commit(), begin(150, 9)]));

        let unfinished = || Proof::new(restart(), Lsn(50), Some((Lsn(300), "7".into())));
        assert!(holds(unfinished(), &[begin(100, 5), commit(), idle(), begin(300, 9)]));
        assert!(!holds(unfinished(), &[begin(100, 5), commit(), begin(250, 9)]));
        assert!(!holds(unfinished(), &[begin(100, 5), commit(), Message::Keepalive(Lsn(400))]));
    }

    #[test]
    fn a_restart_point_survives_its_text_and_a_bare_position_is_one() {
        let mut base = CsnBase::default();
        for restart in [restart(), Restart { is_released: true, ..restart() }, Restart::new(Lsn(1 << 40), 3)] {
            assert_eq!(Restart::parse(&restart.point(&base)), Some(restart));
            base.fork(200);
        }
        assert_eq!(Restart::parse(&RestartPoint("0/C8@2".into())), Some(Restart::new(Lsn(200), 2)));
    }
}
