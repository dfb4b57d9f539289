use super::*;
use strait_schemas::TableId;

const PARCEL: &str = r#"( -- it's a comment
    k number(9) constraint pk primary key using index tablespace t, "City" varchar2(20 char) default q'[it's]' not null,
    kg number(5,2) default - 1.5 check (kg is not null), depot references depots (k) on delete set null,
    twice as (kg * 2), sent timestamp(3) with time zone, unique ("City", kg) not deferrable enable
) lob (x) store as securefile"#;

fn nodes(sql: &str) -> Option<Vec<tree::Node<'_>>> {
    tree::parse(sql, false)
}

fn parcel() -> Shape {
    created(Cursor(&nodes(&PARCEL.replace("depot references", "depot int references")).unwrap())).unwrap()
}

/// Each column with `!` for NOT NULL, then each key.
fn summary(shape: &Shape) -> String {
    let def = shape.def(TableId(1), 1, TableName::new("S", "T"));
    let columns =
        def.columns.iter().map(|c| format!("{}#{} {}{}", c.name, c.id, c.ty.native, if c.nullable { "" } else { "!" }));
    columns.chain(def.unique_keys.iter().map(|key| format!("{:?}", key.columns))).collect::<Vec<_>>().join(", ")
}

fn alter(sql: &str) -> Option<Altering> {
    altered(&parcel(), Cursor(&nodes(sql)?))
}

#[test]
fn a_table_is_read_from_its_statement() {
    let wanted = "K#1 NUMBER(9)!, City#2 VARCHAR2(20 CHAR)!, KG#3 NUMBER(5,2), DEPOT#4 NUMBER(*,0), SENT#5 TIMESTAMP(3) WITH TIME ZONE, [0], [1, 2]";
    assert_eq!(summary(&parcel()), wanted);
    assert_eq!(parcel().passed_over, ["TWICE"]);
    assert_eq!(parcel().columns[2].default, Some(strait_schemas::ColumnDefault::Constant("-1.50".into())));
    for unknown in [
        PARCEL,
        "(a int) as select 1 from dual",
        "(a) as (select 1 from dual)",
        "(a sdo_geometry)",
        "(a int invisible)",
        "of t",
    ] {
        assert_eq!(created(Cursor(&nodes(unknown).unwrap())), None, "{unknown}");
    }
}

#[test]
fn an_alter_changes_the_shape_and_says_what_it_did_to_the_rows() {
    for (sql, has, lacks, rewrites) in [
        ("add (a date, b varchar2(3) default 'x' not null)", "A#6 DATE, B#7 VARCHAR2(3)!", "?", false),
        ("add a date default sysdate", "A#6 DATE", "?", true),
        ("modify (kg number(9,2) not null) modify \"City\" null", "VARCHAR2(20 CHAR), KG#3 NUMBER(9,2)!", "?", false),
        ("modify \"City\" char(30)", "CHAR(30)!", "?", true),
        ("drop (kg, twice) cascade constraints", "DEPOT#4", "[1, 2]", false),
        ("set unused column sent", "DEPOT#4", "SENT", false),
        ("rename column kg to \"Weight\"", "Weight#3", "KG", false),
        ("drop constraint pk drop index", "[1, 2]", "[0]", false),
        ("add constraint u unique (depot) enable novalidate", "[0]", "[3]", false),
        ("add constraint u unique (depot) using index", "[3]", "?", false),
        ("add constraint f foreign key (depot) references d (k) on delete set null", "[0]", "[3]", false),
        ("truncate partition p1 drop storage", "[0]", "?", true),
        ("drop partition p1", "[0]", "?", true),
        ("split partition p at (1) into (partition a, partition b)", "[0]", "?", false),
    ] {
        let Altering { shape, effect } = alter(sql).expect(sql);
        assert!(summary(&shape).contains(has) && !summary(&shape).contains(lacks), "{sql}: {}", summary(&shape));
        assert_eq!(effect.rewrite.is_some(), rewrites, "{sql}");
    }
    assert_eq!(alter("add b varchar2(9) default 'it''s'").unwrap().effect.fills, [(6, "it's".into())]);
    assert!(alter("drop constraint sys_c001").unwrap().effect.may_lose_keys);
    for unknown in [
        "move including rows where k > 1",
        "add k int",
        "drop column nothing",
        "modify kg invisible",
        "row archival",
        "add (",
    ] {
        assert!(alter(unknown).is_none(), "{unknown}");
    }
}

#[test]
fn strings_and_comments_hide_their_brackets_and_must_end() {
    let texts = |sql| nodes(sql).map(|nodes| nodes.iter().map(|node| node.text).collect::<Vec<_>>());
    let wanted = ["a$#", "N'a''('", "nq'{')}'", "(1.5, (b))", "\"c(\""];
    assert_eq!(texts("a$# N'a''(' --(\n nq'{')}' /*!(*/ (1.5, (b)) \"c(\";\0").unwrap(), wanted);
    for unclosed in ["'a", "\"a", "q'[a'", "/* a", "(a", "a)"] {
        assert_eq!(texts(unclosed), None, "{unclosed}");
    }
}

#[test]
fn bytes_that_are_no_text_become_neither_a_name_nor_a_value() {
    let is_understood = |sql| altered(&parcel(), Cursor(&tree::parse(sql, true).unwrap())).is_some();
    assert!(is_understood("add a date /* \u{fffd} */"));
    assert!(!is_understood("add \"a\u{fffd}\" date"));
    assert!(!is_understood("add (a varchar2(9) default '\u{fffd}')"));
}

#[test]
fn no_text_makes_the_parser_panic_or_loop() {
    let mut random = fastrand::Rng::with_seed(5);
    let shape = parcel();
    let words: Vec<_> = PARCEL
        .split(' ')
        .chain("add modify drop set unused rename column to ( ) , ' \" q' é /* null".split(' '))
        .collect();
    let mut understood = 0;
    for _ in 0..20_000 {
        let sql = (0..random.usize(1..7)).map(|_| words[random.usize(..words.len())]).collect::<Vec<_>>().join(" ");
        understood += nodes(&sql).and_then(|tokens| altered(&shape, Cursor(&tokens))).iter().count();
    }
    assert!(understood > 0);
}
