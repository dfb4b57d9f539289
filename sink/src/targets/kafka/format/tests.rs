use super::*;
use crate::targets::kafka::ledger::Ledger;
use crate::targets::kafka::record::{Action, Stamp};
use strait_schemas::{Cell, Column, Engine, Kind, Op, Position, Row, TableDef, TableId, TableName, Value};

const FORMATS: [&str; 4] = ["json", "ogg-json", "debezium-json", "debezium-json&schemas.enable=false"];
const STAMP: Stamp = Stamp { position: Position { csn: 7, seq: 1 }, commit_ms: 1_709_633_472_345 };

fn format(query: &str) -> Arc<dyn Format> {
    named_by(&Login::parse(&format!("kafka://host/out?format={query}")).unwrap()).unwrap().0
}

fn encoder(query: &str, key: Vec<usize>) -> Encoder {
    let def = TableDef {
        id: TableId(1),
        version: 1,
        engine: Engine::Postgres,
        name: TableName::new("public", "t"),
        columns: ["id", "n"].map(|name| Column::new(name, Kind::Int { bits: 32 }, "integer")).into(),
        key,
        unique_keys: vec![],
        foreign_keys: vec![],
        indexes: vec![],
        logs_whole_rows: true,
    };
    Encoder::new(
        format(query),
        &def,
        &Origin { prefix: "out", topic: "out.public.t", database: "shop", source: &def.name },
    )
    .unwrap()
}

fn row(id: i64, n: i64) -> Row {
    [id, n].map(|number| Cell::Value(Value::Int(number))).into()
}

#[test]
fn a_key_change_ends_the_old_key_in_each_formats_way() {
    use Action::{Create, Delete};
    let shapes = |query| {
        let records =
            encoder(query, vec![0]).records(&Op::Update { before: Some(row(1, 5)), after: row(2, 5) }, STAMP, "9");
        let shape = |record: crate::targets::kafka::record::Record| {
            (record.action, record.value.is_some(), record.other_key.is_some())
        };
        records.unwrap().into_iter().map(shape).collect::<Vec<_>>()
    };
    assert_eq!(shapes("json"), [(Delete, false, false), (Create, true, false)]);
    assert_eq!(shapes("ogg-json"), [(Delete, true, false), (Create, true, false)]);
    assert_eq!(shapes("debezium-json"), [(Delete, true, true), (Delete, false, true), (Create, true, true)]);
}

#[test]
fn what_the_log_lacks_is_named_and_never_sent_as_null() {
    let partial = vec![Cell::Value(Value::Int(1)), Cell::Absent];
    let delete = Op::Delete { before: partial.clone() };
    assert!(
        encoder("json", vec![0]).lack_in(&Op::Update { before: None, after: partial }, &[1]).unwrap().ends_with(" n")
    );
    assert_eq!(encoder("json", vec![0]).lack_in(&delete, &[]), None);
    assert!(encoder("ogg-json", vec![0]).lack_in(&delete, &[]).is_some());
    assert!(encoder("ogg-json", vec![0]).lack_in(&Op::Update { before: None, after: row(1, 2) }, &[]).is_some());
    assert!(encoder("json", vec![]).lack_in(&delete, &[1]).is_some());
    assert_eq!(encoder("ogg-json", vec![0]).lack_in(&delete, &[1]), None);
    let ended = encoder("ogg-json", vec![0]).records(&delete, STAMP, "").unwrap().remove(0).value.unwrap();
    assert!(ended.ends_with(br#""before":{"id":1}}"#));
}

#[test]
fn a_ledger_of_the_records_holds_just_the_tables_rows_and_none_once_those_are_ended() {
    let mut random = fastrand::Rng::with_seed(3);
    for (query, key) in FORMATS.into_iter().flat_map(|query| [(query, vec![]), (query, vec![0])]) {
        let is_keyed = !key.is_empty();
        let encoder = encoder(query, key);
        let mut ledgers = [(); 2].map(|()| Ledger::new(format(query)).unwrap());
        let mut rows: Vec<Row> = Vec::new();
        for _ in 0..400 {
            let before = (!rows.is_empty() && random.bool()).then(|| rows.swap_remove(random.usize(..rows.len())));
            let after = row(random.i64(0..12), random.i64(0..3));
            let is_free = !is_keyed || rows.iter().all(|other| other[0] != after[0]);
            let op = match before {
                Some(before) if !is_free || random.u8(..3) == 0 => Op::Delete { before },
                Some(before) => Op::Update { before: Some(before), after },
                None if is_free => Op::Insert { after },
                None => continue,
            };
            rows.extend(op.after().cloned());
            for record in encoder.records(&op, STAMP, "").unwrap() {
                ledgers.iter_mut().for_each(|ledger| ledger.note(&record).unwrap());
            }
        }
        let [first, second] = &mut ledgers;
        rows.iter_mut().for_each(|row| encoder.spell(row).unwrap());
        assert!(!rows.is_empty());
        while let Some(held) = first.pop().unwrap() {
            let row = Encoder::spelt_row(&encoder.def, format(query).images(Action::Read, &held.value).after.unwrap());
            rows.swap_remove(rows.iter().position(|other| *other == row).expect(query));
            encoder.ending(held.key, &held.value, STAMP).iter().for_each(|record| second.note(record).unwrap());
        }
        assert!(rows.is_empty() && second.pop().unwrap().is_none(), "{query}");
    }
}
