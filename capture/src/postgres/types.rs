//! The user-defined types that columns are made of. Changing one changes how every stored value of it prints, and the
//! log shows nothing of that. Likewise the functions by which capture computes a generated column that the log lacks.

use std::collections::BTreeMap;
use strait_databases::Database;
use strait_databases::postgres::Postgres;
use strait_runtime::Result;
use strait_schemas::TableId;

/// For each composite type, label of an enum and such function, a text that changes when it prints otherwise.
pub type Parts = BTreeMap<String, String>;

/// A part that only one of the two has is a new label, or belongs to a column that came or went.
pub fn have_changed(earlier: &Parts, now: &Parts) -> bool {
    earlier.iter().any(|(part, was)| now.get(part).is_some_and(|is| is != was))
}

/// Those of the published tables, through domains, arrays, ranges and other composite types.
pub async fn parts(postgres: &mut Postgres, publication: &str) -> Result<BTreeMap<TableId, Parts>> {
    // Built-in objects have ids below 16384. A dropped field and a label's xmin also show a change that was undone.
    let sql = format!(
        "WITH RECURSIVE used(tab, typ) AS (
           SELECT attrelid, atttypid FROM pg_attribute JOIN pg_publication_rel ON prrelid = attrelid
             JOIN pg_publication p ON p.oid = prpubid WHERE pubname = '{publication}' AND atttypid >= 16384
           UNION
           SELECT tab, within.typ FROM used JOIN pg_type t ON t.oid = used.typ, LATERAL (
             VALUES (t.typbasetype), (t.typelem)
             UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid
             UNION ALL SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid)) within(typ)
           WHERE within.typ >= 16384)
         SELECT tab, 'type ' || typ, (SELECT string_agg(atttypid::text, ' ' ORDER BY attnum) FROM pg_attribute
                                      WHERE attrelid = t.typrelid AND attnum > 0)
         FROM used JOIN pg_type t ON t.oid = typ WHERE t.typrelid <> 0
         UNION ALL
         SELECT tab, 'label ' || e.oid, e.xmin::text FROM used JOIN pg_enum e ON enumtypid = typ
         UNION ALL
         SELECT attrelid, 'function ' || f.oid, md5(f.prosrc || coalesce(f.prosqlbody::text, ''))
         FROM pg_attribute JOIN pg_publication_rel ON prrelid = attrelid JOIN pg_publication p ON p.oid = prpubid
           JOIN pg_attrdef a ON (adrelid, adnum) = (attrelid, attnum)
           JOIN pg_depend ON (classid, objid, objsubid)
             IN (('pg_attrdef'::regclass, a.oid, 0), ('pg_class'::regclass, attrelid, attnum::int))
           JOIN pg_proc f ON (refclassid, refobjid) = ('pg_proc'::regclass, f.oid)
         WHERE pubname = '{publication}' AND attgenerated <> ''"
    );
    let mut tables = BTreeMap::<_, Parts>::new();
    for row in postgres.query(sql).await? {
        tables.entry(TableId(row.parse(0)?)).or_default().insert(row.text(1).into(), row.text(2).into());
    }
    Ok(tables)
}
