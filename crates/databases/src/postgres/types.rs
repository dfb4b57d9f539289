//! PostgreSQL's types to and from the neutral ones.

use super::Postgres;
use crate::Database;
use std::collections::{BTreeSet, HashMap};
use strait_runtime::Result;
use strait_schemas::{ColumnType, Engine, EnumType, Kind};

fn kind_of(oid: u32, modifier: i32) -> Kind {
    // Lengths and precisions are stored with the four bytes of a value's header added.
    let size = u32::try_from(modifier.saturating_sub(4)).ok();
    let digits = u8::try_from(modifier).unwrap_or(6);
    match (oid, size) {
        (16, _) => Kind::Bool,
        (17, _) => Kind::Bytes,
        (20, _) => Kind::Int { bits: 64 },
        (21, _) => Kind::Int { bits: 16 },
        (23, _) => Kind::Int { bits: 32 },
        (19 | 25, _) | (1042, None) => Kind::Text { max_length: None },
        (114 | 3802, _) => Kind::Json,
        (700, _) => Kind::Float32,
        (701, _) => Kind::Float64,
        (1042, Some(length)) => Kind::Char { length },
        (1043, max_length) => Kind::Text { max_length },
        (1082, _) => Kind::Date,
        (1083, _) => Kind::Time { digits },
        (1114, _) => Kind::Timestamp { digits },
        (1184, _) => Kind::Instant { digits },
        // Avro has no decimal whose scale is negative, which reads as large here, or exceeds its precision.
        (1700, Some(size)) if size & 0xffff <= size >> 16 => {
            Kind::Decimal { precision: size >> 16, scale: size & 0xffff }
        }
        (1700, _) => Kind::Numeric,
        (2950, _) => Kind::Uuid,
        _ => Kind::Other,
    }
}

pub(super) fn type_sql(from: Engine, ty: &ColumnType) -> String {
    match ty.kind {
        _ if from == Engine::Postgres => ty.native.clone(),
        Kind::Bool => "boolean".into(),
        Kind::Int { bits: ..=16 } => "smallint".into(),
        Kind::Int { bits: ..=32 } => "integer".into(),
        Kind::Int { .. } => "bigint".into(),
        Kind::Float32 => "real".into(),
        Kind::Float64 => "double precision".into(),
        Kind::Decimal { precision, scale } => format!("numeric({precision},{scale})"),
        Kind::Numeric => "numeric".into(),
        Kind::Char { length } => format!("character({})", length.max(1)),
        Kind::Text { max_length: Some(length) } => format!("character varying({})", length.max(1)),
        Kind::Text { max_length: None } | Kind::Enum | Kind::Other => "text".into(),
        // PostgreSQL's times end at microseconds.
        Kind::Timestamp { digits: 7.. } | Kind::Instant { digits: 7.. } => "text".into(),
        Kind::Bytes => "bytea".into(),
        Kind::Date => "date".into(),
        // MySQL's is a duration, of up to 838 hours either way.
        Kind::Time { .. } if from == Engine::MySql => "interval".into(),
        Kind::Time { digits } => format!("time({digits})"),
        Kind::Timestamp { digits } => format!("timestamp({digits})"),
        Kind::Instant { digits } => format!("timestamptz({digits})"),
        Kind::Uuid => "uuid".into(),
        Kind::Json => "json".into(),
    }
}

const FIRST_OID_OF_INITDB: u32 = 10_000;

impl Postgres {
    /// For each type and modifier: the column type, seen through domains, and its name with no modifier.
    /// A type that has been dropped since reads as text.
    pub async fn resolve_types(&mut self, types: &[(u32, i32)]) -> Result<Vec<(ColumnType, String)>> {
        if let Some(known) = types.iter().map(|asked| self.built_in_types.get(asked).cloned()).collect() {
            return Ok(known);
        }
        let distinct: BTreeSet<_> = types.iter().collect();
        let values: String = distinct.iter().map(|(oid, modifier)| format!(", ({oid}::oid, {modifier})")).collect();
        let sql = format!(
            "WITH RECURSIVE step(asked, asked_mod, oid, mod, arrayed, depth) AS (
               SELECT oid, mod, oid, mod, false, 0 FROM (VALUES (0::oid, 0){values}) v(oid, mod)
               UNION ALL
               SELECT asked, asked_mod, CASE t.typtype WHEN 'd' THEN t.typbasetype ELSE t.typelem END,
                      CASE t.typtype WHEN 'd' THEN t.typtypmod ELSE s.mod END, arrayed OR t.typtype <> 'd', depth + 1
               FROM step s JOIN pg_type t ON t.oid = s.oid
               WHERE t.typtype = 'd'
                  OR NOT arrayed AND EXISTS (SELECT FROM pg_type e WHERE e.oid = t.typelem AND e.typarray = t.oid))
             SELECT DISTINCT ON (asked, asked_mod) asked, asked_mod, s.oid, s.mod, arrayed,
                    format_type(s.oid, s.mod), format_type(s.oid, -1), t.typtype = 'e', n.nspname, t.typname,
                    (SELECT json_agg(enumlabel ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = s.oid),
                    (SELECT json_agg(oid::int8 ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = s.oid)
             FROM step s JOIN pg_type t ON t.oid = s.oid JOIN pg_namespace n ON n.oid = t.typnamespace
             ORDER BY asked, asked_mod, depth DESC"
        );
        let mut found = HashMap::new();
        for row in self.query(sql).await? {
            let is_array = row.flag(4);
            let is_enum = row.flag(7);
            let kind = match (is_array, is_enum) {
                (true, _) => Kind::Other,
                (false, true) => Kind::Enum,
                (false, false) => kind_of(row.parse(2)?, row.parse(3)?),
            };
            let name = |index| format!("{}{}", row.text(index), if is_array { "[]" } else { "" });
            let labels = row.json(10)?;
            let ids = row.json(11)?;
            let enumeration =
                is_enum.then(|| EnumType { schema: row.text(8).into(), name: row.text(9).into(), labels, ids });
            found.insert((row.parse(0)?, row.parse(1)?), (ColumnType { kind, native: name(5), enumeration }, name(6)));
        }
        let built_in = found.iter().filter(|((oid, _), _)| *oid < FIRST_OID_OF_INITDB);
        self.built_in_types.extend(built_in.map(|(asked, ty)| (*asked, ty.clone())));
        let dropped = || (ColumnType { kind: Kind::Other, native: "text".into(), enumeration: None }, "text".into());
        Ok(types.iter().map(|asked| found.get(asked).cloned().unwrap_or_else(dropped)).collect())
    }
}
