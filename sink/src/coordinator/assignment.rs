//! Which worker gets which affinity group. Every worker works this out for itself, from the same checkpoints and the
//! same roster. No I/O.

use crate::model::{Group, HEAD_GROUP, Ownership};
use std::collections::{BTreeMap, BTreeSet};
use tokio::time::Instant;

/// The workers of a sink, as one of them has heard of them.
#[derive(Clone, Debug, Default)]
pub struct Members {
    pub leader: Option<String>,
    /// The leader, and those that may share its tables.
    pub workers: Vec<String>,
    /// All that are running and can reach the target. Tables are not taken from these.
    pub alive: BTreeSet<String>,
}

/// How a worker learns of the others.
pub trait Roster: Send + Sync {
    fn members(&self) -> Members;

    /// Has this worker's status stand for the whole sink's, or no longer.
    fn speak_for_sink(&self, speaks: bool);
}

/// What one worker must do to come to its assignment.
#[derive(Debug, Default)]
pub struct Moves {
    pub gives: Vec<Ownership>,
    pub takes: Vec<Ownership>,
}

impl Members {
    pub fn is_led_by(&self, worker: &str) -> bool {
        self.leader.as_deref() == Some(worker)
    }

    /// With `is_undivided`, all tables go to the leader.
    pub fn moves(&self, me: &str, ownerships: &BTreeSet<Ownership>, is_undivided: bool) -> Moves {
        let Some(leader) = &self.leader else { return Moves::default() };
        let assigned =
            assign(ownerships, if is_undivided { std::slice::from_ref(leader) } else { &self.workers }, leader);
        let is_mine = |ownership: &Ownership| assigned.get(&ownership.group) == Some(&me);
        // Until the leader has the head, the groups may be those of other parameters.
        let may_take = leader == me || ownerships.iter().any(|own| own.group == HEAD_GROUP && own.owner == *leader);
        let kept = ownerships.iter().filter(|ownership| ownership.owner != me && self.alive.contains(&ownership.owner));
        let kept: BTreeSet<_> = kept.map(|ownership| ownership.group).collect();
        let is_free = |ownership: &&Ownership| {
            may_take && is_mine(ownership) && ownership.owner != me && !kept.contains(&ownership.group)
        };
        Moves {
            gives: ownerships
                .iter()
                .filter(|ownership| ownership.owner == me && !is_mine(ownership))
                .cloned()
                .collect(),
            takes: ownerships.iter().filter(is_free).cloned().collect(),
        }
    }
}

/// What a worker has settled on for as long as it follows or waits.
#[derive(Clone, Debug)]
pub struct Share {
    pub leads: bool,
    pub is_undivided: bool,
    pub groups: BTreeSet<Group>,
    pub has_all: bool,
    /// The worker lets nothing go before this.
    pub keeps_until: Option<Instant>,
}

impl Share {
    /// Whether no table can have reason to move, so that the target need not be asked.
    pub fn is_settled(&self, members: &Members) -> bool {
        self.leads && self.has_all && (self.is_undivided || members.workers.len() == 1)
    }

    pub fn is_outdated(&self, me: &str, members: &Members, ownerships: &BTreeSet<Ownership>, now: Instant) -> bool {
        let moves = members.moves(me, ownerships, self.is_undivided);
        let own = ownerships.iter().filter(|ownership| ownership.owner == me).map(|ownership| ownership.group);
        let has_lost = !self.leads && self.groups != own.collect();
        let may_give = self.keeps_until.is_none_or(|until| until <= now);
        has_lost || !moves.takes.is_empty() || (may_give && !moves.gives.is_empty())
    }
}

/// Gives each group to one of `workers`, as evenly as may be, and moves as few as it can. The leader gets the head, and
/// the groups with a table that is loading or parked.
fn assign<'a>(ownerships: &BTreeSet<Ownership>, workers: &'a [String], leader: &'a str) -> BTreeMap<Group, &'a str> {
    let needs_leader = |ownership: &&Ownership| ownership.group == HEAD_GROUP || !ownership.is_following;
    let pinned: BTreeSet<_> = ownerships.iter().filter(needs_leader).map(|ownership| ownership.group).collect();
    let movable = ownerships.iter().filter(|ownership| !pinned.contains(&ownership.group));
    let owners: BTreeMap<_, _> = movable.map(|ownership| (ownership.group, &*ownership.owner)).collect();
    let mut shares: BTreeMap<&str, Vec<Group>> = workers.iter().map(|worker| (&**worker, Vec::new())).collect();
    let mut free = Vec::new();
    for (group, owner) in owners {
        shares.get_mut(owner).unwrap_or(&mut free).push(group);
    }
    let pinned_tables = pinned.iter().filter(|group| **group != HEAD_GROUP).count();
    // Among equals, the leader counts as the least loaded.
    let load = |(worker, share): (&&'a str, &Vec<Group>)| {
        (share.len() + if *worker == leader { pinned_tables } else { 0 }, *worker != leader, *worker)
    };
    while let Some((least, _, idlest)) = shares.iter().map(load).min() {
        let busiest = shares.iter().filter(|(_, share)| !share.is_empty()).map(load).max();
        let busiest = busiest.filter(|(most, ..)| *most > least + 1).map(|(.., worker)| worker);
        let Some(group) = free.pop().or_else(|| shares.get_mut(busiest?)?.pop()) else { break };
        shares.entry(idlest).or_default().push(group);
    }
    let assigned = shares.into_iter().flat_map(|(worker, share)| share.into_iter().map(move |group| (group, worker)));
    assigned.chain(pinned.into_iter().chain(free).map(|group| (group, leader))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn workers_that_act_in_any_order_come_to_an_even_assignment_and_then_rest() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..500 {
            let workers: Vec<_> = (0..random.usize(1..6)).map(|number| number.to_string()).collect();
            let mut owners: Vec<_> = (0..random.usize(..20)).map(|_| random.usize(..7).to_string()).collect();
            let ownerships = |owners: &[String]| {
                (1..)
                    .zip(owners)
                    .map(|(group, owner)| Ownership { group, owner: owner.clone(), is_following: true })
                    .collect()
            };
            let mut moves = vec![0; owners.len()];
            for _ in 0..200 {
                let me = random.choice(&workers).unwrap();
                for (group, to) in assign(&ownerships(&owners), &workers, "0") {
                    let owner = &mut owners[group as usize - 1];
                    if owner == me && to != me {
                        *owner = "-".into();
                    } else if to == me && !workers.contains(owner) {
                        owner.clone_from(me);
                        moves[group as usize - 1] += 1;
                    }
                }
            }
            let counts: Vec<_> =
                workers.iter().map(|worker| owners.iter().filter(|owner| *owner == worker).count()).collect();
            assert_eq!(counts.iter().sum::<usize>(), owners.len());
            assert!(counts.iter().max().unwrap() - counts.iter().min().unwrap() <= 1, "{counts:?}");
            assert!(moves.iter().all(|count| *count <= 1), "{moves:?}");
        }
    }
}
