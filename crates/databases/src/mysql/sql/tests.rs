use super::*;
use strait_schemas::{ColumnDefault, TableId};

fn with_session<T>(test: impl FnOnce(&Session<'_>) -> T) -> T {
    let known = [(8, "latin1_swedish_ci", true), (45, "utf8mb4_general_ci", true), (46, "utf8mb4_bin", false)];
    let collations = &Collations(known.map(|(id, name, is_default)| (id, (name.into(), is_default))).into());
    let dialect = Dialect { is_mariadb: true, sql_mode: Dialect::STRICT };
    let database = "shop";
    test(&Session {
        dialect,
        database,
        collations,
        ignores_name_case: false,
        keeps_inline_references: true,
        has_explicit_timestamps: false,
        is_catalog: false,
    })
}

fn created(sql: &str) -> Option<Shape> {
    with_session(|session| match session.parse(sql)? {
        Statement::Create { body, .. } => body.shape("shop", "latin1_swedish_ci", session),
        _ => None,
    })
}

fn altered(shape: &Shape, sql: &str) -> Option<(Shape, Effect)> {
    with_session(|session| match session.parse(sql)? {
        Statement::Alter(_, clauses) => shape.alter(&clauses, "shop", session),
        _ => None,
    })
}

fn columns(shape: &Shape) -> String {
    shape.columns.iter().map(|c| format!("{}:{} {}", c.id, c.name, c.ty.native)).collect::<Vec<_>>().join(", ")
}

const BOXES: &str = "create /* a; */ table `shop`.boxes (id INTEGER(11) primary key, a INT UNSIGNED DEFAULT '7', -- (\n
    `b``` ENUM('x,''y', 'z\\\\') COLLATE utf8mb4_bin NOT NULL, lid int, UNIQUE (a), FOREIGN KEY (lid) REFERENCES lids (id)
    ON DELETE CASCADE) /*!50100 ENGINE=InnoDB */";

#[test]
fn a_table_is_read_with_its_keys_and_defaults() {
    let shape = created(BOXES).unwrap();
    assert_eq!(columns(&shape), "1:id int, 2:a int unsigned, 3:b` enum('x,''y','z\\\\'), 4:lid int");
    assert_eq!(shape.columns[1].default, Some(ColumnDefault::Constant("7".into())));
    let def = shape.def(TableId(1), 1, TableName::new("shop", "boxes"), true);
    assert_eq!((&def.key[..], def.unique_keys.len(), &def.indexes[0].columns[..]), (&[0][..], 2, &[3][..]));
    assert_eq!((def.foreign_keys[0].parent.to_string(), def.foreign_keys[0].acts()), ("shop.lids".into(), true));
}

#[test]
fn clauses_name_old_columns_and_places_name_new_ones() {
    let sql = "ALTER TABLE boxes ADD c decimal(5,2) DEFAULT 1.5 AFTER lid, CHANGE a lid bigint, RENAME COLUMN lid TO a,
        DROP `b```, ADD (d char NOT NULL), ALGORITHM=COPY";
    let (shape, effect) = altered(&created(BOXES).unwrap(), sql).unwrap();
    assert_eq!(columns(&shape), "1:id int, 2:lid bigint, 5:c decimal(5,2), 4:a int, 6:d char(1)");
    assert_eq!(effect, Effect { fills: vec![(5, "1.50".into()), (6, String::new())], rewrite: None });
    assert_eq!((&*shape.keys[1].parts[0].0, &*shape.references[0].columns[0]), ("lid", "a"));
}

#[test]
fn what_the_log_cannot_show_is_a_rewrite_and_what_is_not_understood_is_no_guess() {
    let shape = created(BOXES).unwrap();
    for clause in ["ADD t datetime DEFAULT NOW()", "ADD n decimal(2,1) DEFAULT 1.55", "DROP PARTITION p1, p2"] {
        assert!(altered(&shape, &format!("ALTER TABLE boxes {clause}")).unwrap().1.rewrite.is_some(), "{clause}");
    }
    for clause in [
        "ADD n int DEFAULT 1 + 2",
        "CONVERT TO CHARSET latin1",
        "ADD t text(300)",
        "ADD t timestamp",
        "DROP a, ADD a int",
        "ADD SYSTEM VERSIONING",
    ] {
        assert!(altered(&shape, &format!("ALTER TABLE boxes {clause}")).is_none(), "{clause}");
    }
    let truncated = with_session(|session| session.parse("TRUNCATE shop.2024"));
    assert!(matches!(truncated, Some(Statement::Truncate(name)) if name.table == "2024"));
    assert!(created("CREATE TABLE t (a int) SELECT 1 AS b").is_none());
}

#[test]
fn a_name_that_looks_like_an_exponent_is_a_name() {
    let shape = created("CREATE TABLE e1 (e2 double DEFAULT 1e2, 2nd int)").unwrap();
    assert_eq!(columns(&shape), "1:e2 double, 2:2nd int");
    assert_eq!(shape.columns[0].default, Some(ColumnDefault::Constant("1e2".into())));
}

#[test]
fn bytes_that_are_no_text_become_neither_a_name_nor_a_value() {
    let read = |sql: &[u8]| {
        with_session(|session| match session.parse(sql)? {
            Statement::Create { body, .. } => body.shape("shop", "latin1_swedish_ci", session),
            _ => None,
        })
    };
    let shape = read(b"CREATE TABLE t /* \xff */ (a varbinary(1) DEFAULT _binary'\xff' COMMENT '\xff')").unwrap();
    assert_eq!(shape.columns[0].default, Some(ColumnDefault::Expression("?".into())));
    assert!(read(b"CREATE TABLE t\xff (a int)").is_none());
    assert!(read(b"CREATE TABLE t (`a\xff` int)").is_none());
    assert!(read(b"CREATE TABLE t (a enum('\xff'))").is_none());
    assert!(read("CREATE TABLE t (a enum('\u{fffd}'))".as_bytes()).is_some());
}

#[test]
fn noise_never_panics() {
    let mut random = fastrand::Rng::with_seed(4);
    let shape = created(BOXES).unwrap();
    let words = "ADD DROP CHANGE a id KEY PRIMARY ( ) , ' ` \\ é 1e . 0x b' decimal enum DEFAULT AFTER FOREIGN /*! */ -- 99999999999";
    let words: Vec<_> = words.split(' ').collect();
    for _ in 0..20_000 {
        let text: String = (0..random.usize(..12)).flat_map(|_| [words[random.usize(..words.len())], " "]).collect();
        altered(&shape, &format!("ALTER TABLE t {text}"));
        created(&format!("CREATE TABLE t ({})", text.replace(' ', if random.bool() { "" } else { " " })));
    }
}
