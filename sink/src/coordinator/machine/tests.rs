use super::*;
use crate::apply::Halt;
use crate::model::RouteKey;
use crate::simulation::CONFIG;
use strait_bus::{Cursor, ProgressRecord, State, TableRecord};
use strait_runtime::{Code, Error};
use strait_schemas::{Column, CommitRecord, Engine, Kind, Progress, TableDef, TableId, TableName};

const LEADER: &str = "leader";
const HELPER: &str = "helper";
/// The DDL of [`Case::with_ddl`], which follows a row in its own transaction.
const DDL_AT: Position = Position { csn: 20, seq: 2 };

struct Case {
    state: StreamState,
    checkpoints: Checkpoints,
    members: Members,
    is_held: bool,
    now: Instant,
}

fn table(id: i64) -> TableDef {
    TableDef {
        id: TableId(id),
        version: 1,
        engine: Engine::Postgres,
        name: TableName::new("public", format!("t{id}")),
        columns: vec![Column::new("id", Kind::Int { bits: 64 }, "bigint")],
        key: vec![0],
        unique_keys: vec![],
        foreign_keys: vec![],
        indexes: vec![],
        logs_whole_rows: true,
    }
}

impl Case {
    /// A stream that has come to CSN 30, with a table for each of `owners`. All checkpoints are at CSN 10.
    fn new(owners: &[&str], workers: &[&str]) -> Self {
        let commit = CommitRecord { complete: Progress { csn: 30, ..Progress::default() }, ..CommitRecord::default() };
        let progress = ProgressRecord {
            owner: String::new(),
            scan_from: 0,
            commit,
            began_csn: 1,
            skipped: 0,
            tallies: vec![],
            selection: None,
        };
        let mut state = State { progress: Some(progress), ..State::default() };
        let row = |key: RouteKey, owner: &str| Checkpoint {
            owner: owner.into(),
            group: key.source.0,
            complete_csn: 10,
            ..Checkpoint::new(&State::default(), key, Cursor::default())
        };
        let mut checkpoints = Checkpoints::from_iter([row(RouteKey::HEAD, LEADER)]);
        for (def, owner) in (1..).map(table).zip(owners) {
            checkpoints.put(row(RouteKey { source: def.id, target: def.name.to_string() }, owner));
            state.tables.insert(def.id, TableRecord::expected(def));
        }
        let workers: Vec<_> = workers.iter().map(ToString::to_string).collect();
        let members = Members { leader: Some(LEADER.into()), alive: workers.iter().cloned().collect(), workers };
        Self { state: state.into(), checkpoints, members, is_held: false, now: Instant::now() }
    }

    /// Alters the first table.
    fn with_ddl(self) -> Self {
        let mut state = State::clone(&self.state);
        let ddl = Ddl {
            table: TableId(1),
            position: DDL_AT,
            follows: Position { seq: 1, ..DDL_AT },
            before: Some(table(1).into()),
            after: Some(TableDef { version: 2, ..table(1) }.into()),
            fills: vec![],
            only_informs: false,
        };
        state.ddl.insert(DDL_AT, ddl.into());
        Self { state: state.into(), ..self }
    }

    fn reach(&mut self, groups: &[i64], position: Position) {
        for mut row in self.checkpoints.clone().iter().filter(|row| groups.contains(&row.group)).cloned() {
            row.reach(position);
            self.checkpoints.put(row);
        }
    }

    fn next(&self, coordinator: &mut Coordinator<'_>, event: Event) -> Action {
        let view = View {
            config: &CONFIG,
            worker: if coordinator.settings.leads { LEADER } else { HELPER },
            state: &self.state,
            checkpoints: &self.checkpoints,
            routes: &RoutingTable::default(),
            members: &self.members,
            is_held: self.is_held,
            now: self.now,
        };
        coordinator.next(event, &view)
    }
}

fn leader(memory: &mut Memory) -> Coordinator<'_> {
    Coordinator::new(Settings { leads: true, ..Settings::default() }, memory)
}

#[track_caller]
fn acquired(action: Action) -> Vec<i64> {
    let Action::Acquire { ownerships, .. } = action else { panic!("{action:?}") };
    ownerships.iter().map(|ownership| ownership.group).collect()
}

#[track_caller]
fn barrier(action: Action) -> Barrier {
    let Action::Follow(Following { barrier: Some(barrier), .. }) = action else { panic!("{action:?}") };
    barrier
}

#[test]
fn a_start_fences_the_workers_own_tables_and_a_leaders_also_those_of_the_gone() {
    let case = Case::new(&[LEADER, HELPER, "gone"], &[LEADER, HELPER]);
    let mut memory = Memory::default();
    assert_eq!(acquired(case.next(&mut leader(&mut memory), Event::Started)), [HEAD_GROUP, 1, 3]);
    assert_eq!(acquired(case.next(&mut Coordinator::new(Settings::default(), &mut memory), Event::Started)), [2]);
}

#[test]
fn a_ddl_waits_for_the_earlier_transactions_and_then_for_the_rows_of_its_own() {
    let mut case = Case::new(&[LEADER, LEADER], &[LEADER]).with_ddl();
    let mut memory = Memory::default();
    let leader = &mut leader(&mut memory);
    let concerned = Groups::Only([HEAD_GROUP, 1].into());
    let position = Position { seq: 1, ..DDL_AT };
    assert_eq!(barrier(case.next(leader, Event::Routed)), Barrier { position, groups: concerned.clone() });
    case.reach(&[HEAD_GROUP, 1], Position { seq: 0, ..DDL_AT });
    assert_eq!(barrier(case.next(leader, Event::Done)), Barrier { position: DDL_AT, groups: concerned });
    case.reach(&[HEAD_GROUP, 1], position);
    assert!(matches!(case.next(leader, Event::Done), Action::ApplyDdl(ddl) if ddl.position == DDL_AT));
    assert!(matches!(case.next(leader, Event::Done), Action::ApplyDdl(_)), "its checkpoints have not passed it");
    case.reach(&[HEAD_GROUP, 1], DDL_AT);
    assert!(
        matches!(case.next(leader, Event::Done), Action::Route(scope) if scope == Scope::Tables([TableId(1)].into()))
    );
}

#[test]
fn before_a_ddl_the_leader_waits_for_a_worker_only_while_that_moves() {
    let mut case = Case::new(&[LEADER, HELPER], &[LEADER, HELPER]).with_ddl();
    case.reach(&[HEAD_GROUP, 1], Position { seq: 0, ..DDL_AT });
    let mut memory = Memory::default();
    let leader = &mut leader(&mut memory);
    for csn in 12..15 {
        case.reach(&[2], Position { csn, seq: 0 });
        assert!(matches!(case.next(leader, Event::Done), Action::Wait(Waiting { reason: Reason::Gathering(_), .. })));
        assert!(matches!(case.next(leader, Event::Done), Action::Refresh { checkpoints: true, .. }));
        case.now += LONGEST_STANDSTILL;
    }
    assert_eq!(acquired(case.next(leader, Event::Done)), [2]);
}

#[test]
fn no_table_is_let_go_while_a_transaction_is_held() {
    let mut case = Case { is_held: true, ..Case::new(&[LEADER, LEADER], &[LEADER, HELPER]) };
    let mut memory = Memory::default();
    let leader = &mut leader(&mut memory);
    assert!(matches!(case.next(leader, Event::Routed), Action::Follow(_)));
    case.is_held = false;
    assert!(matches!(case.next(leader, Event::Done), Action::Release(ownerships) if ownerships.len() == 1));
}

#[test]
fn a_leader_that_has_lost_the_head_starts_again() {
    let mut case = Case::new(&[LEADER], &[LEADER]);
    case.checkpoints.put(Checkpoint { owner: HELPER.into(), ..case.checkpoints.head().unwrap().clone() });
    assert!(matches!(case.next(&mut leader(&mut Memory::default()), Event::Routed), Action::Restart));
}

#[test]
fn transabort_counts_its_tries_across_connections() {
    let case = Case::new(&[LEADER], &[LEADER]);
    let mut memory = Memory::default();
    let mut fails = |csn| {
        let action = ErrorAction::TransAbort { retries: 2, delay: None };
        let halt = Halt { csn, route: 0, action, error: Error::new(Code::Rejected, "refused") };
        let failure = Failure { halt, table: table(1).name, is_relapse: false, parked: vec![], reloads: None };
        matches!(case.next(&mut leader(&mut memory), Event::Stopped(Stop::Halted(failure.into()))), Action::Fail(_))
    };
    assert_eq!([11, 11, 12, 12, 12].map(&mut fails), [false, false, false, false, true]);
}
