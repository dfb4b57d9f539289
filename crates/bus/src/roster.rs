//! Who is running a group, and which of them leads.
//!
//! Each member writes to the stream's state topic every two seconds, and reads what the others write. It counts one as
//! gone once several of its own records have come back with none of that one's between them. So no clocks are compared,
//! and an outage of the store makes nobody look gone. Nothing here keeps data safe: two that both think they lead are told
//! apart by the store's fencing, or by the checkpoints.

use crate::json::{from_json, to_json};
use crate::member::{BEAT, Member, SILENT_BEATS_ALLOWED};
use crate::state::member_prefix;
use crate::store::{Heard, Isolation, Record};
use crate::{State, Stream};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};
use strait_runtime::process::{Task, Whereabouts, now_ms};
use strait_runtime::{Code, Error, Result, Service, Status};
use tokio::sync::watch;
use tokio::time::timeout;

/// The group of a stream's captures. No sink can have this name.
pub const CAPTURES: &str = ".capture";

/// The record of one that has been silent for this many beats is removed.
const FORGOTTEN_AFTER: i64 = 30;
/// A member that cannot reach its database for this long leaves the work to the others.
const LONGEST_OUTAGE: Duration = Duration::from_secs(10);
const PATIENCE: Duration = Duration::from_secs(20);

/// The members as one process has heard of them.
#[derive(Clone, Default)]
pub struct MemberList {
    /// Each with the beats for which it has been silent.
    members: BTreeMap<String, (Member, i64)>,
    /// The state topic is no longer the one that was joined.
    is_lost: bool,
}

impl MemberList {
    fn living(&self) -> impl Iterator<Item = &Member> {
        self.members.values().filter(|(_, silence)| *silence <= SILENT_BEATS_ALLOWED).map(|(member, _)| member)
    }

    pub fn leader(&self) -> Option<&Member> {
        self.living().max_by_key(|member| member.rank())
    }

    /// The leader, and those that may share its work, by name.
    pub fn workers(&self) -> Vec<String> {
        let Some(leader) = self.leader() else { return Vec::new() };
        let is_beside = |member: &Member| (&member.process, member.joined_ms) == (&leader.process, leader.joined_ms);
        let may_share =
            |member: &Member| member.rules_hash == leader.rules_hash && (!member.stands_by || is_beside(member));
        let joins = |member: &&Member| member.is_ready && may_share(member) || *member == leader;
        self.living().filter(joins).map(|member| member.name().to_owned()).collect()
    }

    /// The names of those that are running, and can reach their database.
    pub fn alive(&self) -> impl Iterator<Item = &str> {
        self.living().filter(|member| member.is_ready).map(Member::name)
    }
}

/// Keeps the list from the state topic's records. No I/O but for looking up processes.
struct Tracker {
    own: Vec<String>,
    /// When one of this process's own records last counted as a beat.
    counted: Option<Instant>,
}

impl Tracker {
    fn note(&mut self, list: &mut MemberList, name: &str, member: Option<Member>) {
        let Some(member) = member else { return drop(list.members.remove(name)) };
        let is_own = self.own.iter().any(|own| own == name);
        // After an outage several come at once.
        if is_own && self.counted.is_none_or(|at| at.elapsed() > BEAT * 3 / 4) {
            let step = i64::from(self.counted.replace(Instant::now()).is_some());
            list.members.values_mut().for_each(|(_, silence)| *silence += step);
        }
        // What was written before this process came can be dated only by the clock.
        let silence = if self.counted.is_none() { member.beats_missed() } else { 0 };
        list.members.insert(name.to_owned(), (member, silence));
    }

    fn strike_off_ended(list: &mut MemberList) -> bool {
        let ended =
            list.members.values_mut().filter(|(member, silence)| *silence < FORGOTTEN_AFTER && member.has_ended());
        ended.map(|(_, silence)| *silence = FORGOTTEN_AFTER).count() > 0
    }
}

#[derive(Clone, Copy, Default)]
struct Standing {
    term: i64,
    failing_since: Option<Instant>,
}

impl Standing {
    fn is_ready(&self) -> bool {
        self.failing_since.is_none_or(|since| since.elapsed() < LONGEST_OUTAGE)
    }
}

/// One member's place on the list.
pub struct Membership {
    stream: Stream,
    key: String,
    name: String,
    list: watch::Receiver<MemberList>,
    standing: watch::Sender<Standing>,
    beating: Task<()>,
}

async fn beat(
    stream: Stream,
    service: Service,
    mut member: Member,
    mut standing: watch::Receiver<Standing>,
    list: watch::Receiver<MemberList>,
) {
    let prefix = member_prefix(&member.group);
    let write = async |name: &str, value: Option<Vec<u8>>| {
        let _ = timeout(BEAT, stream.put(&format!("{prefix}{name}"), value.as_deref())).await;
    };
    loop {
        let now = *standing.borrow_and_update();
        // The group's own status has the warnings, and the whole of a long error.
        let mut status = Status { warnings: Vec::new(), complete_ms: None, ..service.status() };
        status.detail = status.detail.map(|detail| format!("{detail:.300}"));
        member.status = status;
        member.term = now.term;
        member.is_ready = now.is_ready();
        if let Ok(value) = to_json(&member) {
            write(member.name(), Some(value)).await;
        }
        let is_forgotten =
            |(name, (_, silence)): (&String, &(_, i64))| (*silence >= FORGOTTEN_AFTER).then(|| name.clone());
        let forgotten: Vec<_> = list.borrow().members.iter().filter_map(is_forgotten).collect();
        for name in forgotten {
            write(&name, None).await;
        }
        let _ = timeout(BEAT, standing.changed()).await;
    }
}

impl Membership {
    /// One for each of a process's services. The state topic must exist.
    pub fn join_all(
        stream: &Stream,
        state: &State,
        group: &str,
        services: &[Service],
        rules_hash: u64,
        stands_by: bool,
    ) -> Result<Vec<Arc<Self>>> {
        let mut tracker = Tracker { own: services.iter().map(Service::instance).collect(), counted: None };
        let prefix = member_prefix(group);
        let mut first = MemberList::default();
        for member in state.members.iter().filter(|member| member.group.eq_ignore_ascii_case(group)) {
            tracker.note(&mut first, member.name(), Some(member.clone()));
        }
        Tracker::strike_off_ended(&mut first);
        let (keeper, list) = watch::channel(first);
        let wanted = prefix.clone();
        let mut looked = Instant::now();
        let watcher = move |heard: Heard<'_>| {
            match heard {
                Heard::Record(Record { key, value, .. }) => {
                    if let Some(name) = str::from_utf8(key).ok().and_then(|key| key.strip_prefix(&wanted)) {
                        let member = value.and_then(|value| from_json::<Member>(value).ok());
                        keeper.send_modify(|list| tracker.note(list, name, member));
                    }
                }
                Heard::Nothing => {}
                Heard::Lost => keeper.send_modify(|list| list.is_lost = true),
            }
            if looked.elapsed() > BEAT / 4 {
                looked = Instant::now();
                keeper.send_if_modified(Tracker::strike_off_ended);
            }
            !keeper.is_closed()
        };
        stream.store().watch(&stream.state_topic(), state.next_offset, Isolation::Uncommitted, Box::new(watcher))?;
        let joined_ms = now_ms();
        let process = Whereabouts::own();
        let membership = |service: &Service| {
            let standing = watch::Sender::new(Standing::default());
            let status = service.status();
            let name = service.instance();
            let group = group.to_owned();
            let process = process.cloned();
            let member = Member { group, status, joined_ms, term: 0, is_ready: true, rules_hash, stands_by, process };
            let beating = beat(stream.clone(), service.clone(), member, standing.subscribe(), list.clone());
            let key = format!("{prefix}{name}");
            let beating = Task(tokio::spawn(beating));
            Arc::new(Self { stream: stream.clone(), key, name, list: list.clone(), standing, beating })
        };
        Ok(services.iter().map(membership).collect())
    }

    pub fn list(&self) -> MemberList {
        self.list.borrow().clone()
    }

    pub fn leads(&self) -> bool {
        self.list.borrow().leader().is_some_and(|leader| leader.name() == self.name)
    }

    /// Call it when an attempt has failed.
    pub fn falter(&self) {
        self.standing.send_if_modified(|standing| {
            standing.failing_since.get_or_insert_with(Instant::now);
            false
        });
    }

    /// Returns once the list shows what it has last said.
    async fn await_echo(&self) -> Result<()> {
        let term = self.standing.borrow().term;
        let shows_it = |list: &MemberList| {
            list.is_lost
                || list.living().any(|member| member.name() == self.name && member.is_ready && member.term == term)
        };
        let topic = self.stream.state_topic();
        match timeout(PATIENCE, self.list.clone().wait_for(shows_it)).await.map(|list| list.map(|list| list.is_lost)) {
            Ok(Ok(false)) => Ok(()),
            Ok(_) => Err(Error::new(Code::Replaced, format!("stream {} has been dropped", self.stream.name()))),
            // It may say why.
            Err(_) => self.stream.put(&self.key, None).await.and(Err(Error::new(
                Code::Unavailable,
                format!("what this process writes to {topic} does not come back"),
            ))),
        }
    }

    /// Call it once the member's own servers have answered. If it is to lead, the others learn so before this returns.
    pub async fn stand_for_election(&self) -> Result<bool> {
        self.standing.send_if_modified(|standing| {
            let was_ready = standing.is_ready();
            standing.failing_since = None;
            !was_ready
        });
        self.await_echo().await?;
        let others = |list: &MemberList| {
            list.members.iter().filter(|(name, _)| **name != self.name).map(|(_, (member, _))| member.term).max()
        };
        let highest = others(&self.list.borrow());
        if self.leads() && self.standing.borrow().term <= highest.unwrap_or(0) {
            self.standing.send_modify(|standing| standing.term = now_ms().max(highest.unwrap_or(0).saturating_add(1)));
            self.await_echo().await?;
        }
        Ok(self.leads())
    }

    /// Returns once it leads, if `leads`, and otherwise once another does.
    pub async fn await_lead(&self, leads: bool) {
        let is_so = |list: &MemberList| {
            list.is_lost || list.leader().is_some_and(|leader| (leader.name() == self.name) == leads)
        };
        let _ = self.list.clone().wait_for(is_so).await;
    }

    /// Spares the others the wait for its silence.
    pub async fn leave(&self) {
        self.beating.0.abort();
        let _ = timeout(BEAT, self.stream.put(&self.key, None)).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn member(name: &str, term: i64) -> Member {
        let status = Status { instance: name.into(), ..Service::new("g", "".into()).status() };
        Member {
            group: "g".into(),
            status,
            joined_ms: 0,
            term,
            is_ready: true,
            rules_hash: 0,
            stands_by: false,
            process: None,
        }
    }

    #[test]
    fn only_beats_that_are_apart_count_against_a_silent_member() {
        let mut tracker = Tracker { own: vec!["b".into()], counted: None };
        let mut list = MemberList::default();
        tracker.note(&mut list, "a", Some(member("a", 1)));
        (0..20).for_each(|_| tracker.note(&mut list, "b", Some(member("b", 0))));
        for _ in 0..=SILENT_BEATS_ALLOWED {
            assert_eq!(list.leader().unwrap().name(), "a");
            tracker.counted = Instant::now().checked_sub(BEAT);
            tracker.note(&mut list, "b", Some(member("b", 0)));
        }
        assert_eq!(list.workers(), ["b"]);
        tracker.note(&mut list, "b", Some(member("b", 2)));
        tracker.note(&mut list, "a", Some(member("a", 1)));
        assert_eq!((list.leader().unwrap().name(), list.workers().len()), ("b", 2));
    }
}
