//! Plans against a model table: they must end as row-by-row does, and fail when that fails.

use super::*;
use fastrand::Rng;
use std::sync::Arc;
use strait_schemas::{Cell, Engine, Position, TableDef, TableId, TableName, Value};

type Table = Vec<Row>;

fn change(op: Op) -> Change {
    let id = TableId(1);
    let name = TableName::new("s", "t");
    let def = TableDef {
        id,
        version: 1,
        engine: Engine::Postgres,
        name,
        columns: vec![],
        key: vec![],
        unique_keys: vec![],
        foreign_keys: vec![],
        indexes: vec![],
        logs_whole_rows: false,
    };
    Change::new(Arc::new(def), Position::START, op)
}

fn random_row(random: &mut Rng) -> Row {
    [6, 2, 2].map(|range| Cell::Value(Value::Int(random.i64(0..range)))).to_vec()
}

fn find(shape: &Shape, table: &Table, row: &Row) -> Option<usize> {
    table.iter().position(|other| shape.identity.iter().all(|index| other[*index] == row[*index]))
}

fn insert(shape: &Shape, table: &mut Table, row: Row) -> Option<()> {
    (!shape.is_keyed || find(shape, table, &row).is_none()).then(|| table.push(row))
}

fn apply_one(shape: &Shape, table: &mut Table, op: &Op) -> Option<()> {
    match op {
        Op::Insert { after } | Op::Read { after } => insert(shape, table, after.clone()),
        Op::Delete { before } => find(shape, table, before).map(|at| drop(table.remove(at))),
        Op::Update { after, .. } => {
            let old = table.remove(find(shape, table, op.subject())?);
            let new = after.iter().zip(old).map(|(new, old)| if new.is_absent() { old } else { new.clone() });
            insert(shape, table, new.collect())
        }
    }
}

fn apply_step(shape: &Shape, table: &mut Table, step: &Step<'_>) -> Option<()> {
    let only = |columns: &[usize], row: &Row| {
        (0..3).map(|at| if columns.contains(&at) { row[at].clone() } else { Cell::Absent }).collect()
    };
    match step {
        Step::Delete(rows) => rows.iter().try_for_each(|(row, count)| match count {
            0 => find(shape, table, row).is_none().then_some(()),
            _ => (0..*count).try_for_each(|_| apply_one(shape, table, &Op::Delete { before: (*row).clone() })),
        }),
        Step::Update { columns, rows } => rows.iter().try_for_each(|(before, after)| {
            apply_one(shape, table, &Op::Update { before: Some((*before).clone()), after: only(columns, after) })
        }),
        Step::Insert { columns, rows } => rows.iter().try_for_each(|row| insert(shape, table, only(columns, row))),
    }
}

fn random_op(random: &mut Rng, shape: &Shape, source: &Table) -> Op {
    let mut after = random_row(random);
    let Some(before) = random.choice(source).cloned().filter(|_| random.u8(0..4) > 0) else {
        return Op::Insert { after };
    };
    if random.u8(0..3) == 0 {
        return Op::Delete { before };
    }
    for cell in &mut after[1..] {
        if random.u8(0..4) == 0 {
            *cell = Cell::Absent;
        }
    }
    if shape.is_keyed && random.bool() {
        after[0] = before[0].clone();
        return Op::Update { before: None, after };
    }
    Op::Update { before: Some(before), after }
}

fn sorted(mut table: Table) -> Table {
    table.sort_by_key(|row| format!("{row:?}"));
    table
}

#[test]
fn a_plan_ends_as_row_by_row_does_and_notices_the_same_drift() {
    let mut random = Rng::with_seed(6);
    let mut noticed = 0;
    for round in 0..6000 {
        let is_keyed = random.bool();
        let identity = if is_keyed { vec![0] } else { vec![0, 1, 2] };
        let shape = Shape {
            identity,
            is_keyed,
            writable: vec![0, 1, 2],
            may_replace: random.bool(),
            has_deferred_key: random.bool(),
        };
        let mut source = Table::new();
        for _ in 0..4 {
            insert(&shape, &mut source, random_row(&mut random));
        }
        let mut target = source.clone();
        match random.u8(0..4) {
            0 => drop(target.pop()),
            1 => drop(insert(&shape, &mut target, random_row(&mut random))),
            _ => {}
        }
        let mut changes = Vec::new();
        for _ in 0..random.usize(1..15) {
            let op = random_op(&mut random, &shape, &source);
            let mut next = source.clone();
            if apply_one(&shape, &mut next, &op).is_some() {
                source = next;
                changes.push(change(op));
            }
        }
        let mut singly = target.clone();
        let mut folded = target;
        let singly =
            changes.iter().try_for_each(|change| apply_one(&shape, &mut singly, &change.op)).map(|()| sorted(singly));
        let changes: Vec<_> = changes.iter().collect();
        let folded = fold(&shape, &changes)
            .iter()
            .try_for_each(|step| apply_step(&shape, &mut folded, step))
            .map(|()| sorted(folded));
        assert_eq!(folded, singly, "round {round}");
        noticed += usize::from(singly.is_none());
    }
    assert!(noticed > 500, "only {noticed} rounds had drift");
}

#[test]
fn many_updates_of_one_row_become_one() {
    let shape =
        Shape { identity: vec![0], is_keyed: true, writable: vec![0, 1], may_replace: true, has_deferred_key: false };
    let row = |value| vec![Cell::Value(Value::Int(1)), Cell::Value(Value::Int(value))];
    let changes: Vec<_> = (0..100).map(|value| change(Op::Update { before: None, after: row(value) })).collect();
    let steps = fold(&shape, &changes.iter().collect::<Vec<_>>());
    let [Step::Update { columns, rows }] = &steps[..] else { panic!("{steps:?}") };
    assert_eq!((&columns[..], rows.len(), &*rows[0].1), (&[1][..], 1, &row(99)));
}
