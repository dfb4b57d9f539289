//! Statements, one to a line, after a byte that chooses the session's settings. An ALTER is of the latest table.

#![no_main]

use strait_databases::mysql::sql::{Collations, Dialect, Session, Statement, TriggerGrant, is_guarded};
use strait_schemas::{TableId, TableName};

const MODES: [u64; 5] =
    [Dialect::REAL_AS_FLOAT, Dialect::ANSI_QUOTES, Dialect::ORACLE, Dialect::NO_BACKSLASH_ESCAPES, Dialect::STRICT];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [settings, script @ ..] = input else { return };
    let has = |bit: usize| settings >> bit & 1 == 1;
    let known = [(8, "latin1_swedish_ci", true), (45, "utf8mb4_general_ci", true), (63, "binary", true)];
    let session = Session {
        dialect: Dialect { is_mariadb: has(5), sql_mode: (0..5).filter(|bit| has(*bit)).map(|bit| MODES[bit]).sum() },
        database: "shop",
        collations: &Collations(known.map(|(id, name, is_default)| (id, (name.into(), is_default))).into()),
        ignores_name_case: false,
        keeps_inline_references: has(5),
        has_explicit_timestamps: has(6),
        is_catalog: has(7),
    };
    let mut table = None;
    for line in script.split(|byte| *byte == b'\n') {
        match session.parse(line) {
            Some(Statement::Create { body, .. }) => table = body.shape("shop", "latin1_swedish_ci", &session),
            Some(Statement::Alter(_, clauses)) => {
                table = table.and_then(|shape| shape.alter(&clauses, "shop", &session)).map(|(shape, _)| shape);
            }
            _ => drop(str::from_utf8(line).map(|text| (TriggerGrant::read(text), is_guarded(text, "guard")))),
        }
        if let Some(shape) = &table {
            assert!(shape.def(TableId(1), 1, TableName::new("shop", "t"), true).is_consistent());
        }
    }
});
