//! Large objects, DDL, and tables that come and go.

use super::bench::{Bench, PLACEHOLDER, change, insert, table, undo};
use crate::oracle::row::RedoRow;
use strait_databases::oracle::shape::Logging;
use strait_runtime::Code;
use strait_schemas::{Cell, TableId, Value};

const SELECT: &str = r#"select "BODY" into loc_c from "S"."T" where "K" = '1' and "V" = 'a' for update;"#;
const RELOAD: [&str; 2] = ["S.T [K, V, BODY]", "reload S.T"];

fn block(edit: &str) -> RedoRow {
    change(&format!("DECLARE loc_c CLOB; BEGIN {SELECT} {edit} END;"), PLACEHOLDER)
}

fn write(text: &str, offset: u32) -> String {
    format!(" buf_c := '{text}'; dbms_lob.write(loc_c, {}, {offset}, buf_c);", text.chars().count())
}

#[test]
fn a_large_object_arrives_whole_or_is_read_again() {
    let empty = || change(r#"insert into "S"."T"("K","V","BODY") values ('1','a',EMPTY_CLOB())"#, PLACEHOLDER);
    let inline = |value: &str| change(&format!(r#"update "S"."T" set "BODY" = {value} where "K" = '1'"#), "row1");
    let locator = || RedoRow { code: 9, ..change(&format!("DECLARE BEGIN {SELECT}"), PLACEHOLDER) };
    let trim = || block("dbms_lob.trim(loc_c, 3);");
    let bare = RedoRow { code: 9, ..change("", PLACEHOLDER) };
    let undone = || undo(r#"update "S"."T" set "BODY" = NULL"#, "row1");
    let other = || change(r#"update "S"."T" set "V" = 'a' where "K" = '1'"#, "row1");
    for (rows, wanted) in [
        (vec![empty()], "c 1|a|"),
        (vec![empty(), inline("'small'")], "c 1|a|small"),
        (vec![empty(), inline("NULL")], "c 1|a|NULL"),
        (vec![empty(), bare, block(&write("📦é", 1)), block(&write("z", 3))], "c 1|a|📦éz"),
        (
            vec![empty(), locator(), change(&write("xy", 1), PLACEHOLDER), change(&write("z", 3), PLACEHOLDER)],
            "c 1|a|xyz",
        ),
        (vec![block(&write("xyz", 1)), empty()], "c 1|a|xyz"),
        (vec![block(&write("xyz", 1)), locator(), trim()], "u 1|a|xyz"),
        (vec![block(&write("xyz", 1))], "u 1|a|read again"),
        (vec![block(&write("z", 3)), trim()], "u 1|a|read again"),
        (vec![block("e_len := 2; dbms_lob.erase(loc_c, e_len, 1);")], "u 1|a|read again"),
        (vec![insert(2, "b"), empty(), inline("'small'"), undo(r#"delete from "S"."T""#, "row1")], "c 2|b|NULL"),
    ] {
        let mut bench = Bench::begun(1);
        bench.model().reread = Some(Cell::Value(Value::Text("read again".into())));
        assert_eq!(bench.run(rows.clone()).unwrap(), [wanted], "{rows:#?}");
    }
    assert_eq!(Bench::begun(1).run([block(&write("z", 3))]).unwrap()[1..], RELOAD);
    // Whether the update was undone with the pieces cannot be told, so it is not published.
    assert_eq!(Bench::begun(1).run([other(), block(&write("xyz", 1)), trim(), undone()]).unwrap(), RELOAD);
}

#[test]
fn a_table_that_is_loaded_again_costs_no_other_table_a_row() {
    let mut bench = Bench::new(1);
    bench.model().catalog.push(table(200, "OTHER", &[("K", "NUMBER")]));
    bench.begin(None).unwrap();
    let other = RedoRow {
        table: "OTHER".into(),
        object: 200,
        ..change(r#"insert into "S"."OTHER"("K") values ('5')"#, "row5")
    };
    assert_eq!(bench.run([block(&write("z", 3)), other]).unwrap()[1..], ["c 5", RELOAD[0], RELOAD[1]]);
}

#[test]
fn a_table_that_is_swapped_in_with_no_ddl_or_comes_back_from_the_bin_is_loaded() {
    let mut bench = Bench::begun(1);
    bench.model().catalog[0].id = TableId(300);
    let on_new = |row| RedoRow { object: 300, ..row };
    assert_eq!(bench.run([on_new(insert(1, "a"))]).unwrap(), ["reload S.T"]);
    assert_eq!(bench.run([on_new(change("drop table t", ""))]).unwrap(), ["S.T drop"]);
    assert_eq!(bench.run([on_new(change("flashback table t to before drop", ""))]).unwrap(), ["reload S.T"]);
    assert_eq!(bench.run([on_new(insert(2, "b"))]).unwrap(), ["c 2|b|NULL"]);
}

#[test]
fn merging_partitions_needs_a_load_only_if_rows_with_no_name_were_passed_over() {
    let mut bench = Bench::begun(1);
    let merge = || change("alter table t merge partitions a, b into partition c", "");
    assert_eq!(bench.run([merge()]).unwrap().len(), 0);
    bench.run([RedoRow { owner: "UNKNOWN".into(), table: "OBJ# 555".into(), object: 555, ..insert(1, "a") }]).unwrap();
    bench.model().switch(0);
    bench.run([]).unwrap();
    bench.crash();
    assert_eq!(bench.run([merge()]).unwrap(), RELOAD);
}

#[test]
fn ddl_is_published_once_wherever_a_crash_comes_even_if_the_table_is_gone_by_then() {
    let on_new = |sql: &str| RedoRow { table: "NEW".into(), object: 200, ..change(sql, "row1") };
    let nameless = on_new(r#"insert into "UNKNOWN"."OBJ# 200"("COL 1") values (HEXTORAW('c108'))"#);
    let statements = [
        on_new("create table new (k int primary key)"),
        RedoRow { owner: "UNKNOWN".into(), table: "OBJ# 200".into(), status: 2, ..nameless },
        on_new("alter table s.new add v date"),
        on_new("truncate table new"),
        on_new("grant select on new to public"),
        on_new("rename new to newer"),
        on_new(r#"drop table newer AS "BIN$Qk3v==$0""#),
    ];
    for (reads, most) in (0..4).flat_map(|reads| (0..25).map(move |most| (reads, most))) {
        let mut bench = Bench::begun(1);
        statements.iter().for_each(|row| bench.model().commit(0, 1, [row.clone()]));
        bench.model().settle();
        for read in 0..=reads {
            bench.read(if read == reads { most } else { usize::MAX }).unwrap();
        }
        assert_eq!(
            bench.drain().unwrap(),
            ["S.NEW [K]", "c 7", "S.NEW [K, V]", "truncate", "S.NEWER [K, V]", "S.NEWER drop"]
        );
    }
}

#[test]
fn what_the_log_cannot_say_is_mended_by_a_load() {
    for row in [
        change("alter table t modify v invisible", ""),
        change("flashback table t to scn 5", ""),
        RedoRow { table: "PARENT".into(), object: 7, ..change("truncate table parent cascade", "") },
        change(r#"insert into "S"."T"("K","RENAMED") values ('1','a')"#, "row1"),
        change(r#"delete from "S"."T""#, "row1"),
        undo(r#"delete from "S"."T""#, "row9"),
    ] {
        let mut bench = Bench::begun(1);
        bench.model().commit(0, 2, [insert(1, "a"), row.clone()]);
        let published = bench.run([insert(2, "in the load")]).unwrap();
        assert_eq!(published[usize::from(!row.is_undo)..], RELOAD, "{}", row.sql);
        assert_eq!(bench.run([insert(3, "c")]).unwrap(), ["c 3|c|NULL"]);
    }
    let mut bench = Bench::begun(1);
    bench.model().catalog[0].shape.logging = Logging::Nothing;
    let error = bench.run([change(r#"delete from "S"."T""#, "row1")]).unwrap_err();
    assert!(error.code == Code::ReplicaIdentity && error.remedy.unwrap().contains("ADD SUPPLEMENTAL LOG DATA"));
}

#[test]
fn a_new_partition_belongs_to_its_table_and_another_container_is_apart() {
    let mut bench = Bench::begun(1);
    bench.model().catalog[0].partitions.push(TableId(101));
    assert_eq!(bench.run([RedoRow { object: 101, ..insert(1, "a") }]).unwrap(), ["c 1|a|NULL"]);
    let elsewhere = crate::oracle::row::Xid { container: 4, ..super::bench::xid(1) };
    bench.model().make(0, super::bench::xid(1), insert(2, "b"), false);
    bench.model().make(0, elsewhere, super::bench::mark(36), false);
    assert_eq!(bench.run([]).unwrap(), ["c 2|b|NULL"]);
}

#[test]
fn excluding_a_table_gets_past_its_unreadable_change_and_moves_no_position() {
    let mut bench = Bench::new(1);
    bench.model().catalog.push(table(200, "BAD", &[("K", "NUMBER")]));
    bench.begin(None).unwrap();
    let bad = |code, sql| RedoRow { code, table: "BAD".into(), object: 200, ..change(sql, "row9") };
    let rows =
        [bad(1, r#"insert into "S"."BAD"("K") values ('5')"#), insert(1, "a"), bad(3, "Unsupported"), insert(2, "b")];
    assert!(bench.run(rows).unwrap_err().remedy.unwrap().contains("TABLEEXCLUDE S.BAD"));
    bench.rules = "TABLE s.t;";
    bench.crash();
    assert_eq!(bench.drain().unwrap(), ["c 5", "c 1|a|NULL", "c 2|b|NULL"]);
    bench.rules = "TABLE s.*;";
    bench.crash();
    assert_eq!(bench.drain().unwrap(), ["reload S.BAD"]);
}

#[test]
fn a_change_that_logminer_cannot_decode_is_mended_by_a_load() {
    assert_eq!(Bench::begun(1).run([RedoRow { code: 255, ..change("Unsupported", "row1") }]).unwrap(), RELOAD);
}

#[test]
fn a_null_that_may_stand_for_a_default_is_not_published_as_one() {
    let update = || change(r#"update "S"."T" set "V" = 'b' where "K" = '1' and "V" IS NULL and "C" IS NULL"#, "row1");
    for (statements, value) in [
        (&["alter table t add c number"][..], "NULL"),
        (&["alter table t add c number default 0 not null"], "(absent)"),
        (&["alter table t add c number default 5"], "(absent)"),
        (&["alter table t add c number default 5", "alter table t modify c default null"], "(absent)"),
    ] {
        let mut bench = Bench::begun(1);
        statements.iter().for_each(|sql| drop(bench.run([change(sql, "")]).unwrap()));
        assert_eq!(bench.run([update()]).unwrap(), [format!("u 1|b|(absent)|{value}")], "{statements:?}");
    }
}

#[test]
fn with_no_key_a_change_that_may_be_of_another_row_is_mended_by_a_load() {
    let delete = || change(r#"delete from "S"."T" where "K" = '1' and "V" IS NULL"#, "row1");
    let with_lob = Bench::new(1).model().catalog[0].clone();
    let mut with_default = table(100, "T", &[("K", "NUMBER(9)"), ("V", "VARCHAR2(99)")]);
    with_default.shape.columns[1].nullable = false;
    for mut described in [with_lob, with_default] {
        let mut bench = Bench::new(1);
        described.shape.keys.clear();
        bench.model().catalog = vec![described];
        bench.begin(None).unwrap();
        assert_eq!(bench.run([delete()]).unwrap()[1..], ["reload S.T"]);
    }
}

#[test]
fn a_table_that_is_partitioned_by_reference_is_loaded_when_a_partition_goes() {
    let mut bench = Bench::new(1);
    bench.model().catalog[0].shape.is_partitioned_by_reference = true;
    bench.begin(None).unwrap();
    let drop = RedoRow { table: "PARENT".into(), object: 7, ..change("alter table parent drop partition p1", "") };
    assert_eq!(bench.run([drop]).unwrap(), RELOAD);
}

#[test]
fn a_table_that_the_login_has_no_right_on_is_named_until_it_has_one() {
    let mut bench = Bench::begun(1);
    bench.model().hidden.push(table(200, "SECRET", &[("K", "NUMBER")]));
    let row = change(r#"insert into "S"."SECRET"("K") values ('5')"#, "row5");
    assert_eq!(bench.run([RedoRow { table: "SECRET".into(), object: 200, ..row }]).unwrap().len(), 0);
    assert_eq!(bench.uncovered, ["S.SECRET"]);
    let granted = bench.model().hidden.remove(0);
    bench.model().catalog.push(granted);
    assert_eq!(bench.run([]).unwrap(), ["reload S.SECRET"]);
    assert_eq!(bench.uncovered.len(), 0);
}
