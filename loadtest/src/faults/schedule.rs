//! Which faults a seed gives. No I/O.

use super::{BROKERS, CAST};
use std::time::Duration;

/// Each has the number of its process, broker or database.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    Kill(usize),
    /// It is killed, and its successor is to die at this point.
    Failpoint(usize, String),
    Freeze(usize),
    /// It leaves cleanly, and another joins.
    Rebalance(usize),
    Cut(usize),
    LoseBroker(usize),
    /// The host's counterpart of a lost broker: a capture freezes while it writes to the local store.
    FreezeInStore(usize),
    RestartDatabase(usize),
}

impl Fault {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Kill(_) | Self::Failpoint(..) => "kills",
            Self::Freeze(_) | Self::FreezeInStore(_) => "freezes",
            Self::Rebalance(_) => "rebalances",
            Self::Cut(_) => "cuts",
            Self::LoseBroker(_) => "lost brokers",
            Self::RestartDatabase(_) => "database crashes",
        }
    }

    fn process(&self) -> Option<usize> {
        match *self {
            Self::Kill(at) | Self::Failpoint(at, _) | Self::Freeze(at) | Self::Rebalance(at) => Some(at),
            Self::FreezeInStore(at) => Some(at),
            _ => None,
        }
    }

    /// Whether the two together would leave nothing to go on with, or one would miss its victim.
    fn clashes(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Freeze(one) | Self::FreezeInStore(one), Self::Freeze(other) | Self::FreezeInStore(other)) => {
                CAST[*one] == CAST[*other]
            }
            (Self::LoseBroker(_), Self::LoseBroker(_)) => true,
            _ => self.process().is_some_and(|at| other.process() == Some(at)),
        }
    }

    /// `lot` is below 100, and chooses the kind.
    fn draw(lot: u8, has_brokers: bool, random: &mut fastrand::Rng) -> Self {
        let at = random.usize(..CAST.len());
        match lot {
            0..25 => Self::Kill(at),
            25..38 => {
                let moment = if random.bool() { "before" } else { "after" };
                Self::Failpoint(at, format!("{}-{moment}-commit:{}", CAST[at][0], random.u8(1..20)))
            }
            38..50 => Self::Freeze(at),
            50..65 => Self::Rebalance(at),
            65..87 => Self::Cut(random.usize(..3)),
            87..92 if has_brokers => Self::LoseBroker(random.usize(..BROKERS.len())),
            87..92 => Self::FreezeInStore(random.usize(..2)),
            _ => Self::RestartDatabase(random.usize(..3)),
        }
    }
}

/// Each fault comes with the pause before it. The first seven are one of each kind, so that a short run has them all.
pub fn bursts(seed: u64, count: usize, has_brokers: bool) -> Vec<Vec<(Duration, Fault)>> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut bursts = vec![Vec::new()];
    let mut lots = [0, 25, 38, 50, 65, 87, 92].into_iter();
    for _ in 0..count {
        let fault = Fault::draw(lots.next().unwrap_or_else(|| random.u8(..100)), has_brokers, &mut random);
        let timed = (Duration::from_millis(random.u64(..400)), fault);
        match bursts.last_mut() {
            Some(burst)
                if random.usize(..12) >= burst.len() && !burst.iter().any(|(_, other)| timed.1.clashes(other)) =>
            {
                burst.push(timed);
            }
            _ => bursts.push(vec![timed]),
        }
    }
    bursts
}
