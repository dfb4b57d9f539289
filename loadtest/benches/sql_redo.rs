//! How many statements of twelve columns the `SQL_REDO` parser reads in a second, on one core.

use std::hint::black_box;
use std::time::Instant;
use strait_capture::sql_redo::parse;

const STATEMENTS: usize = 600_000;

/// An insert, an update and a delete, each with the whole row.
fn statements(id: usize) -> [String; 3] {
    let columns = [
        ("ORDER_ID", format!("'{id}'")),
        ("CUSTOMER_ID", format!("'{}'", id * 7)),
        ("STATUS", "'OPEN  '".into()),
        ("TOTAL", "'1234.5'".into()),
        ("DISCOUNT", "NULL".into()),
        ("ORDERED_ON", "TO_DATE(' 2031-07-08 09:10:11', 'SYYYY-MM-DD HH24:MI:SS')".into()),
        ("CHANGED_AT", "TO_TIMESTAMP(' 2031-07-08 09:10:11.000120000')".into()),
        ("STREET", "'12 O''Connell Street'".into()),
        ("CITY", r"UNISTR('M\00E5l\00F8y')".into()),
        ("TOKEN", "HEXTORAW('00a1ff7e00a1ff7e00a1ff7e00a1ff7e')".into()),
        ("WEIGHT", "'1.25E-001'".into()),
        ("NOTE", "'leave it with the porter if nobody answers'".into()),
    ];
    let join = |part: fn(&str, &str) -> String, between| {
        columns.each_ref().map(|(name, value)| part(name, value)).join(between)
    };
    let names = join(|name, _| format!("\"{name}\""), ",");
    let values = join(|_, value| value.into(), ",");
    let old = join(|name, value| format!("\"{name}\" = {value}"), " and ").replace("= NULL", "IS NULL");
    [
        format!("insert into \"SHOP\".\"ORDERS\"({names}) values ({values})"),
        format!("update \"SHOP\".\"ORDERS\" set \"STATUS\" = 'SENT  ', \"TOTAL\" = '99' where {old}"),
        format!("delete from \"SHOP\".\"ORDERS\" where {old}"),
    ]
}

fn main() {
    let all: Vec<_> = (0..10_000).flat_map(statements).collect();
    let mut rates = [(); 3].map(|()| {
        let started = Instant::now();
        let mut values = 0;
        for sql in all.iter().cycle().take(STATEMENTS) {
            let statement = black_box(parse(black_box(sql))).unwrap();
            values += statement.set.len() + statement.condition.len();
        }
        assert_eq!(values, STATEMENTS / 3 * 38);
        (STATEMENTS as f64 / started.elapsed().as_secs_f64()) as u64
    });
    rates.sort_unstable();
    println!("SQL_REDO: {} statements a second, the median of {rates:?}", rates[1]);
}
