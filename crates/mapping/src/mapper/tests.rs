//! A table must end the same whether its rows are mapped as they are, or change by change.

use super::*;
use fastrand::Rng;
use std::collections::BTreeMap;
use strait_params::{Variables, parse_rule};
use strait_schemas::{Column, Position, TableId, TableName, UniqueKey};

fn table(logs_whole_rows: bool) -> Arc<TableDef> {
    Arc::new(TableDef {
        id: TableId(1),
        version: 1,
        engine: Engine::Postgres,
        name: TableName::new("s", "t"),
        columns: ["id", "a", "b"].map(|name| Column::new(name, Kind::Int { bits: 32 }, "integer")).to_vec(),
        key: vec![0],
        unique_keys: vec![UniqueKey { columns: vec![0], primary: true, deferrable: false, prefixes: vec![] }],
        foreign_keys: vec![],
        indexes: vec![],
        logs_whole_rows,
    })
}

fn mapper(options: &str, source: &Arc<TableDef>) -> Result<Mapper> {
    let rule = parse_rule(&format!("TABLE s.t, {options};"))?;
    Mapper::new(&rule, source, None, &Surroundings::new("g", false, &Variables::default()))
}

fn through(mappers: &[Mapper], change: Change) -> Option<Change> {
    mappers.iter().try_fold(change, |change, mapper| {
        let mut mapped = None;
        mapper.apply(&change, &Transaction::default(), None, |change| mapped = Some(change)).unwrap();
        mapped
    })
}

/// As a sink does, failing on a row that must be there, or must not.
fn apply(target: &mut BTreeMap<String, Row>, change: Change) {
    let key = |row: &Row| row[change.table.key[0]].to_string();
    let was_there = !matches!(change.op, Op::Insert { .. }) && target.remove(&key(change.op.subject())).is_some();
    assert!(was_there || change.if_missing != IfMissing::Fail || matches!(change.op, Op::Insert { .. }), "{change:?}");
    if let Some(after) = change.op.after().filter(|_| was_there || change.if_missing != IfMissing::Skip) {
        assert_eq!(target.insert(key(after), after.clone()), None);
    }
}

#[test]
fn a_filtered_table_is_the_same_by_load_and_by_stream() {
    let options = [
        "WHERE (a > 1)",
        "WHERE (id < 4)",
        "WHERE (a = @NULL OR b = 2), COLMAP (USEDEFAULTS, b = a + b)",
        "FILTER (@RANGE(1, 2)), WHERE (b <> 0)",
        "WHERE (a = @PRESENT AND a < 2)",
        "COLMAP (USEDEFAULTS, id = id + 1), FILTER (@IF(b > 0, a, 1))",
    ];
    let mut random = Rng::with_seed(10);
    for round in 0..3000 {
        let source = table(random.bool());
        let first = mapper(options[random.usize(..options.len())], &source).unwrap();
        let second = mapper(options[random.usize(..options.len())], first.output()).unwrap();
        let mappers = [first, second];
        let mut rows = BTreeMap::<i64, Row>::new();
        let mut streamed = BTreeMap::new();
        let change = |op| Change::new(source.clone(), Position::START, op);
        for _ in 0..25 {
            let number = |n| if n == 3 { Cell::Null } else { Cell::Value(Value::Int(n)) };
            let id = random.i64(0..7);
            let moved = random.i64(0..7);
            let new_id = if random.u8(0..4) == 0 && !rows.contains_key(&moved) { moved } else { id };
            let after = vec![Cell::Value(Value::Int(new_id)), number(random.i64(0..4)), number(random.i64(0..4))];
            let logged =
                |row: Row| if source.logs_whole_rows { row } else { vec![row[0].clone(), Cell::Absent, Cell::Absent] };
            let op = match rows.remove(&id).map(logged) {
                None => Op::Insert { after },
                Some(before) if random.u8(0..4) == 0 => Op::Delete { before },
                Some(before) => {
                    Op::Update { before: (source.logs_whole_rows || new_id != id).then_some(before), after }
                }
            };
            rows.extend(op.after().map(|after| (new_id, after.clone())));
            through(&mappers, change(op)).into_iter().for_each(|mapped| apply(&mut streamed, mapped));
        }
        let mut loaded = BTreeMap::new();
        rows.into_values()
            .filter_map(|after| through(&mappers, change(Op::Insert { after })))
            .for_each(|row| apply(&mut loaded, row));
        assert_eq!(streamed, loaded, "round {round}");
    }
}

#[test]
fn a_rule_must_leave_a_way_to_find_a_row() {
    assert!(mapper("COLSEXCEPT (id)", &table(false)).is_err_and(|error| error.to_string().contains("KEYCOLS")));
    assert_eq!(mapper("COLSEXCEPT (id)", &table(true)).unwrap().identity(), [0, 1]);
    assert_eq!(mapper("COLSEXCEPT (id), KEYCOLS (b)", &table(true)).unwrap().identity(), [1]);
    assert!(mapper("KEYCOLS (b)", &table(false)).unwrap().has_unlogged_key());
    assert!(mapper("COLSEXCEPT (id), INSERTALLRECORDS", &table(false)).unwrap().output().unique_keys.is_empty());
}
