use super::*;
use crate::targets::kafka::ledger::Ledger;
use crate::targets::kafka::record::{Action, Record, Stamp};
use strait_schemas::{Cell, Change, Column, Engine, Kind, Op, Position, Row, TableDef, TableId, TableName, Value};

const FORMATS: [&str; 6] =
    ["json", "ogg-json", "ogg-avro", "debezium-avro", "debezium-json", "debezium-json&schemas.enable=false"];
const STAMP: Stamp = Stamp { position: Position { csn: 7, seq: 1 }, commit_ms: 1_709_633_472_345 };

fn choice(query: &str) -> Choice {
    Choice::of_url(&Login::parse(&format!("kafka://host/out?format={query}")).unwrap()).unwrap()
}

fn records(encoder: &Encoder, op: &Op) -> Vec<Record> {
    encoder.records(&Change::new(encoder.def.clone().into(), STAMP.position, op.clone()), STAMP, "9").unwrap()
}

fn format(query: &str) -> Arc<dyn Format> {
    choice(query).format
}

fn encoder_of(format: Arc<dyn Format>, columns: Vec<Column>, key: Vec<usize>) -> Result<Encoder> {
    let def = TableDef {
        id: TableId(1),
        version: 1,
        engine: Engine::Postgres,
        name: TableName::new("public", "t"),
        columns,
        key,
        unique_keys: vec![],
        foreign_keys: vec![],
        indexes: vec![],
        logs_whole_rows: true,
    };
    let origin =
        Origin { prefix: "out", topic: "out.public.t", database: "shop", source: &def.name, unlogged_old_columns: &[] };
    Encoder::new(format, &def, &origin)
}

fn encoder(query: &str, key: Vec<usize>) -> Encoder {
    encoder_of(format(query), ["id", "n"].map(|name| Column::new(name, Kind::Int { bits: 32 }, "integer")).into(), key)
        .unwrap()
}

fn row(id: i64, n: i64) -> Row {
    [id, n].map(|number| Cell::Value(Value::Int(number))).into()
}

#[test]
fn a_key_change_ends_the_old_key_in_each_formats_way() {
    use Action::{Create, Delete};
    let shapes = |query| {
        let records = records(&encoder(query, vec![0]), &Op::Update { before: Some(row(1, 5)), after: row(2, 5) });
        let shape = |record: Record| (record.action, record.value.is_some(), record.other_key.is_some());
        records.into_iter().map(shape).collect::<Vec<_>>()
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
    let ended = records(&encoder("ogg-json", vec![0]), &delete).remove(0).value.unwrap();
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
            for record in records(&encoder, &op) {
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

/// A reload and `verify` compare a row with what they read back, byte for byte.
#[test]
fn avro_is_read_by_avros_own_library_and_comes_back_as_the_same_json() {
    let cells = [
        ("net$sum", Kind::Decimal { precision: 9, scale: 2 }, "numeric(9,2)", "-19.90"),
        ("big", Kind::Decimal { precision: 18, scale: 0 }, "numeric(18,0)", "999999999999999999"),
        ("a", Kind::Numeric, "numeric", "1.50"),
        ("b", Kind::Numeric, "numeric", "0.1"),
        ("real", Kind::Float32, "real", "1.1e14"),
        ("nan", Kind::Float64, "double precision", "NaN"),
        ("tiny", Kind::Float64, "double precision", "2.2250738585072011e-308"),
        ("flag", Kind::Bool, "boolean", "t"),
        ("1st", Kind::Text { max_length: None }, "text", "a\"\\\n\u{1}é😀"),
        ("list", Kind::Other, "integer[]", "{1,NULL}"),
        ("at", Kind::Timestamp { digits: 6 }, "timestamp", "2024-03-05 10:11:12.5"),
    ];
    let columns: Vec<_> = cells.iter().map(|(name, kind, native, _)| Column::new(*name, *kind, *native)).collect();
    let after: Row =
        cells.iter().map(|(_, kind, _, text)| Cell::Value(Value::parse(*kind, (*text).into()).unwrap())).collect();
    let before = after.iter().take(1).cloned().chain(std::iter::repeat_n(Cell::Null, cells.len() - 1)).collect();
    let update = Op::Update { before: Some(before), after };
    for query in ["debezium-avro", "debezium-avro&time.precision.mode=connect&decimal.handling.mode=double", "ogg-avro"]
    {
        let Choice { format, schemas, .. } = choice(query);
        let mut record = records(&encoder_of(format, columns.clone(), vec![0]).unwrap(), &update).remove(0);
        record.number(7);
        let value = record.value.unwrap();
        let (_, schema, json) = schemas.unwrap().open(&value).unwrap();
        let mut bytes = Vec::new();
        schema.encode(json, &mut bytes).unwrap();
        let parsed = apache_avro::Schema::parse_str(&schema.text).unwrap();
        let mut rest = &bytes[..];
        apache_avro::reader::datum::GenericDatumReader::builder(&parsed)
            .build()
            .unwrap()
            .read_value(&mut rest)
            .unwrap();
        assert!(rest.is_empty(), "{query}");
        let mut again = Vec::new();
        schema.decode(&bytes, &mut again).unwrap();
        assert_eq!(str::from_utf8(&again), str::from_utf8(json));
        assert!((0..bytes.len()).all(|length| schema.decode(&bytes[..length], &mut Vec::new()).is_none()));
    }
}

#[test]
fn avro_rounds_no_number_and_merges_no_names() {
    let columns = vec![Column::new("n", Kind::Numeric, "numeric")];
    let after = vec![Cell::Value(Value::parse(Kind::Numeric, "9007199254740993".into()).unwrap())];
    let spell = |query| encoder_of(format(query), columns.clone(), vec![]).unwrap().spell(&mut after.clone());
    assert!(spell("ogg-avro").unwrap_err().to_string().contains("mapLargeNumbersAsStrings"));
    assert_eq!(spell("ogg-avro&mapLargeNumbersAsStrings=true"), Ok(()));
    let twins: Vec<_> = ["a$", "a#"].map(|name| Column::new(name, Kind::Bool, "boolean")).into();
    assert!(encoder_of(format("debezium-avro"), twins, vec![]).err().unwrap().to_string().contains("a_"));
}
