//! Which worker gets which affinity group. Every worker works this out for itself, from the same checkpoints and the
//! same roster. No I/O.

use crate::model::{Group, HEAD_GROUP, Ownership, Ownerships};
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
    pub fn moves(&self, me: &str, ownerships: &Ownerships, is_undivided: bool) -> Moves {
        let Some(leader) = &self.leader else { return Moves::default() };
        let assigned =
            assign(ownerships, if is_undivided { std::slice::from_ref(leader) } else { &self.workers }, leader);
        let is_mine = |ownership: &Ownership| assigned.get(&ownership.group) == Some(&me);
        // Until the leader has the head, the groups may be those of other parameters.
        let may_take = leader == me || ownerships.keys().any(|own| own.group == HEAD_GROUP && own.owner == *leader);
        let kept = ownerships.keys().filter(|ownership| ownership.owner != me && self.alive.contains(&ownership.owner));
        let kept: BTreeSet<_> = kept.map(|ownership| ownership.group).collect();
        let is_free = |ownership: &&Ownership| {
            may_take && is_mine(ownership) && ownership.owner != me && !kept.contains(&ownership.group)
        };
        Moves {
            gives: ownerships
                .keys()
                .filter(|ownership| ownership.owner == me && !is_mine(ownership))
                .cloned()
                .collect(),
            takes: ownerships.keys().filter(is_free).cloned().collect(),
        }
    }
}

/// What a worker has settled on for as long as it follows or waits.
#[derive(Clone, Debug)]
pub struct Share {
    pub leads: bool,
    pub is_undivided: bool,
    /// Empty for the leader, from which nobody takes any.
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

    pub fn is_outdated(&self, me: &str, members: &Members, ownerships: &Ownerships, now: Instant) -> bool {
        let moves = members.moves(me, ownerships, self.is_undivided);
        let own = ownerships.keys().filter(|ownership| ownership.owner == me).map(|ownership| ownership.group);
        let has_lost = !self.leads && self.groups != own.collect();
        let may_give = self.keeps_until.is_none_or(|until| until <= now);
        has_lost || !moves.takes.is_empty() || (may_give && !moves.gives.is_empty())
    }
}

/// A group weighs one, and one more for this many changes. So quiet tables are dealt by their number.
const CHANGES_A_UNIT: i64 = 1000;
/// Tables move only if that spares a worker more than this part of its traffic. So they rest while counts run neck and neck.
const TOLERANCE: i64 = 8;

/// One worker's groups.
#[derive(Default)]
struct Hand {
    /// Each with its weight first.
    movable: BTreeSet<(i64, Group)>,
    weight: i64,
    count: i64,
}

impl Hand {
    fn add(&mut self, (weight, group): (i64, Group), is_movable: bool) {
        self.movable.extend(is_movable.then_some((weight, group)));
        self.weight += weight;
        self.count += 1;
    }

    /// The groups that would best even it out with a lighter hand, if that is worth their move.
    fn surplus_over(&self, other: &Self) -> Option<Vec<(i64, Group)>> {
        let gap = self.weight - other.weight;
        let mut room = gap / 2;
        let fits = |(weight, _): &(i64, Group)| (*weight <= room).then(|| room -= weight).is_some();
        let light: Vec<_> = self.movable.iter().rev().copied().filter(fits).collect();
        let heavy = self.movable.iter().find(|(weight, _)| *weight > gap / 2);
        let heavy = heavy.map(|group| (gap - group.0, vec![*group]));
        let (gain, groups) = heavy.into_iter().chain([(gap / 2 - room, light)]).max_by_key(|(gain, _)| *gain)?;
        (gain > (self.weight - self.count) / TOLERANCE).then_some(groups)
    }
}

/// Gives each group to one of `workers`, evenly by traffic, and moves few. The leader gets the head, and the groups with a
/// table that is loading or parked.
fn assign<'a>(ownerships: &Ownerships, workers: &'a [String], leader: &'a str) -> BTreeMap<Group, &'a str> {
    // Each group's changes, and its owner unless it needs the leader.
    let mut groups = BTreeMap::new();
    for (Ownership { group, owner, is_following }, changes) in ownerships {
        let (all, holder) = groups.entry(*group).or_insert((0, Some(&**owner)));
        *all += changes;
        holder.take_if(|_| *group == HEAD_GROUP || !is_following);
    }
    let mut assigned: BTreeMap<_, _> = groups.keys().map(|group| (*group, leader)).collect();
    // Among equals, the leader comes first.
    let mut hands: Vec<_> = workers.iter().map(|worker| (&**worker, Hand::default())).collect();
    let by_weight = |hands: &mut [(&str, Hand)]| {
        hands.sort_by(|(a, x), (b, y)| (x.weight, *a != leader, a).cmp(&(y.weight, *b != leader, b)))
    };
    let mut free = BTreeSet::new();
    for (group, (changes, holder)) in groups.into_iter().filter(|(group, _)| *group != HEAD_GROUP) {
        let weighed = (1 + changes / CHANGES_A_UNIT, group);
        match hands.iter_mut().find(|(worker, _)| *worker == holder.unwrap_or(leader)) {
            Some((_, hand)) => hand.add(weighed, holder.is_some()),
            None => free.extend(holder.map(|_| weighed)),
        }
    }
    for weighed in free.into_iter().rev() {
        by_weight(&mut hands);
        hands.iter_mut().take(1).for_each(|(_, lightest)| lightest.add(weighed, true));
    }
    loop {
        by_weight(&mut hands);
        let Some(((_, lightest), others)) = hands.split_first_mut() else { break };
        let Some((surplus, giver)) =
            others.iter_mut().rev().find_map(|(_, hand)| hand.surplus_over(lightest).zip(Some(hand)))
        else {
            break;
        };
        for weighed in surplus {
            giver.movable.remove(&weighed);
            giver.weight -= weighed.0;
            giver.count -= 1;
            lightest.add(weighed, true);
        }
    }
    assigned.extend(hands.iter().flat_map(|(worker, hand)| hand.movable.iter().map(|(_, group)| (*group, *worker))));
    assigned
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Sink {
        workers: Vec<String>,
        /// Each group's owner and changes.
        groups: Vec<(String, i64)>,
        /// How often each has been taken.
        moves: Vec<u32>,
    }

    impl Sink {
        fn new(workers: usize, groups: Vec<(String, i64)>) -> Self {
            Self {
                workers: (0..workers).map(|number| number.to_string()).collect(),
                moves: vec![0; groups.len()],
                groups,
            }
        }

        /// One worker gives and takes what it should.
        fn act(&mut self, random: &mut fastrand::Rng) {
            let me = random.choice(&self.workers).unwrap();
            let held = |(group, (owner, changes)): (Group, &(String, i64))| {
                (Ownership { group, owner: owner.clone(), is_following: true }, *changes)
            };
            for (group, to) in assign(&(1..).zip(&self.groups).map(held).collect(), &self.workers, "0") {
                let (owner, _) = &mut self.groups[group as usize - 1];
                if owner == me && to != me {
                    *owner = "-".into();
                } else if to == me && !self.workers.contains(owner) {
                    owner.clone_from(me);
                    self.moves[group as usize - 1] += 1;
                }
            }
        }

        fn counts(&self, is_counted: impl Fn(i64) -> bool) -> Vec<usize> {
            let count =
                |worker| self.groups.iter().filter(|(owner, changes)| owner == worker && is_counted(*changes)).count();
            self.workers.iter().map(count).collect()
        }
    }

    #[test]
    fn workers_that_act_in_any_order_deal_quiet_tables_evenly_and_then_rest() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..500 {
            let groups = (0..random.usize(..20)).map(|_| (random.usize(..7).to_string(), 0)).collect();
            let mut sink = Sink::new(random.usize(1..6), groups);
            (0..200).for_each(|_| sink.act(&mut random));
            let counts = sink.counts(|_| true);
            assert_eq!(counts.iter().sum::<usize>(), sink.groups.len());
            assert!(counts.iter().max().unwrap() - counts.iter().min().unwrap() <= 1, "{counts:?}");
            assert!(sink.moves.iter().all(|count| *count <= 1), "{:?}", sink.moves);
        }
    }

    #[test]
    fn busy_tables_are_dealt_apart_and_stay_there_while_their_counts_race() {
        let mut random = fastrand::Rng::with_seed(8);
        for _ in 0..50 {
            let mut sink = Sink::new(4, (0..44).map(|at| ((at / 11).to_string(), 0)).collect());
            let mut run = |sink: &mut Sink, steps| {
                for _ in 0..steps {
                    sink.groups[random.usize(..4)].1 += random.i64(500..5000);
                    sink.act(&mut random);
                }
            };
            run(&mut sink, 400);
            assert_eq!(sink.counts(|changes| changes > 0), [1; 4]);
            let moves = sink.moves.clone();
            run(&mut sink, 400);
            assert_eq!(sink.moves, moves);
        }
    }

    #[test]
    fn any_traffic_comes_to_rest_with_every_group_taken() {
        let mut random = fastrand::Rng::with_seed(9);
        for _ in 0..300 {
            let groups =
                (0..random.usize(..30)).map(|_| (random.usize(..7).to_string(), 1 << random.u32(..24))).collect();
            let mut sink = Sink::new(random.usize(1..6), groups);
            (0..150).for_each(|_| sink.act(&mut random));
            let moves = sink.moves.clone();
            (0..50).for_each(|_| sink.act(&mut random));
            assert_eq!(sink.counts(|_| true).iter().sum::<usize>(), sink.groups.len());
            assert_eq!(sink.moves, moves);
        }
    }
}
