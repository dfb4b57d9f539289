use super::{Postgres, quote_table, quote_text};
use crate::{Database, IndexInfo, IndexKind, Storage, TableInfo, TextRow, Trigger};
use serde::Deserialize;
use strait_runtime::Result;
use strait_schemas::{
    Column, ColumnDefault, ColumnType, Engine, ForeignKey, Kind, ReferentialAction, TableDef, TableId, TableName,
    UniqueKey, Value,
};

/// The end of a query on users' tables `c` in schemas `n`. A partitioned table counts, and its partitions do not.
pub const USER_TABLES: &str = "FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p') AND NOT c.relispartition AND c.relpersistence <> 't'
      AND n.nspname NOT IN ('pg_catalog', 'information_schema')";

/// One statement, so that it sees one state of the catalog. From version 18, a column that is NOT NULL may hold NULL until
/// that has been validated.
const DESCRIBE: &str = "
SELECT c.oid, n.nspname, c.relname, c.relkind = 'p', c.relreplident,
  (SELECT json_agg(json_build_object(
      'number', a.attnum, 'name', a.attname, 'oid', a.atttypid::int8, 'modifier', a.atttypmod,
      'identity', a.attidentity,
      'required', a.attnotnull AND NOT EXISTS (SELECT FROM pg_constraint
                    WHERE conrelid = c.oid AND contype = 'n' AND NOT convalidated AND conkey[1] = a.attnum),
      'defaulted', a.atthasdef OR (SELECT typdefault IS NOT NULL FROM pg_type WHERE oid = a.atttypid),
      'collation', (SELECT collname FROM pg_collation WHERE oid = a.attcollation AND collname <> 'default'),
      'generated', (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef
                    WHERE adrelid = c.oid AND adnum = a.attnum AND a.attgenerated <> ''),
      'default', (SELECT json_build_array(pg_get_expr(d.adbin, 0),
                    NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_attrdef'::regclass AND objid = d.oid
                                  AND (refclassid, refobjid) <> ('pg_class'::regclass, c.oid)),
                    (SELECT json_build_array(sn.nspname, s.relname, EXISTS (
                              SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = s.oid
                                AND deptype = 'a'))
                     FROM pg_depend JOIN pg_class s ON s.oid = refobjid JOIN pg_namespace sn ON sn.oid = s.relnamespace
                     WHERE classid = 'pg_attrdef'::regclass AND objid = d.oid AND s.relkind = 'S' LIMIT 1))
                  FROM pg_attrdef d WHERE adrelid = c.oid AND adnum = a.attnum AND a.attgenerated = ''),
      'stamp', a.xmin::text::int8,
      'missing', (SELECT array_to_string(m.attmissingval, '') FROM pg_attribute m
                  WHERE m.attrelid = ANY (tree.oids) AND m.attname = a.attname AND m.atthasmissing LIMIT 1))
      ORDER BY a.attnum)
   FROM pg_attribute a WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped),
  (SELECT json_agg(json_build_object(
      'numbers', (i.indkey::int2[])[0:i.indnkeyatts - 1], 'primary', i.indisprimary,
      'immediate', i.indimmediate, 'identity', i.indisreplident, 'unique', i.indisunique, 'name', x.relname,
      'constraint', EXISTS (SELECT FROM pg_constraint WHERE conindid = x.oid AND conrelid = c.oid AND contype <> 'f'))
      ORDER BY i.indisprimary DESC, i.indkey::text)
   FROM pg_index i JOIN pg_class x ON x.oid = i.indexrelid
   WHERE i.indrelid = c.oid AND i.indisvalid AND i.indpred IS NULL AND i.indexprs IS NULL
     AND (i.indisunique OR x.relam = 403 AND NOT EXISTS (
            SELECT FROM pg_opclass WHERE oid = ANY (i.indclass) AND NOT opcdefault))),
  (SELECT json_agg(json_build_object(
      'numbers', k.conkey, 'schema', pn.nspname, 'table', p.relname,
      'on_update', k.confupdtype, 'on_delete', k.confdeltype,
      'parent_columns', (SELECT json_agg(attname ORDER BY array_position(k.confkey, attnum)) FROM pg_attribute
                         WHERE attrelid = p.oid AND attnum = ANY (k.confkey))) ORDER BY k.conname)
   FROM pg_constraint k JOIN pg_class p ON p.oid = k.confrelid JOIN pg_namespace pn ON pn.oid = p.relnamespace
   WHERE k.conrelid = c.oid AND k.contype = 'f' AND k.conparentid = 0),
  (SELECT json_agg(DISTINCT jsonb_build_array(t.tgname, t.tgenabled <> 'O', t.tgisinternal))
   FROM pg_trigger t
   WHERE t.tgrelid = ANY (tree.oids)
     AND t.tgenabled <> 'D' AND (NOT t.tgisinternal OR t.tgconstrrelid <> 0)),
  coalesce((SELECT bool_and(k.relreplident = 'f') FROM pg_partition_tree(c.oid) JOIN pg_class k ON k.oid = relid
            WHERE isleaf AND c.relkind = 'p'), c.relreplident = 'f'),
  (SELECT sum(relfilenode::int8) FROM pg_class WHERE oid = ANY (tree.oids))
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace,
  LATERAL (SELECT c.oid || ARRAY(SELECT relid::oid FROM pg_partition_tree(c.oid) WHERE c.relkind = 'p')) tree(oids)
WHERE c.relkind IN ('r', 'p') AND ";

/// A query for the tables that meet `condition`, as the JSON that [`Postgres::describe_json`] reads.
pub fn describe_as_json_sql(condition: &str) -> String {
    let names: Vec<_> = (0..11).map(|number| format!("f{number}")).collect();
    let texts = names.join("::text, ");
    let names = names.join(", ");
    format!("SELECT json_agg(ARRAY[{texts}::text]) FROM ({DESCRIBE}{condition}) described({names})")
}

pub(super) fn altered_sql(tables: &[&TableInfo]) -> String {
    let described = |(place, table): (usize, &&TableInfo)| {
        let trigger = |trigger: &Trigger| format!("{} {}", trigger.unstoppable, trigger.name);
        serde_json::json!({
            "place": place,
            "name": quote_table(&table.def.name),
            "stamp": table.storage.columns,
            "triggers": Vec::from_iter(table.triggers.iter().map(trigger)),
            "has_keys": table.has_foreign_keys,
            "partitioned": table.partitioned,
        })
    };
    let tables = serde_json::Value::from_iter(tables.iter().enumerate().map(described));
    format!("SET LOCAL strait.tables = {}; EXECUTE strait_altered;", quote_text(&tables.to_string()))
}

/// What a session must run before [`Database::altered_sql`]. Planning that query takes several times as long as running it, so
/// the tables come in a setting: a statement with no parameters keeps its plan.
pub const PREPARE_ALTERED: &str = "PREPARE strait_altered AS
    SELECT place FROM json_to_recordset(current_setting('strait.tables', true)::json)
        v(place int, name text, stamp int8, triggers text[], has_keys bool, partitioned bool), to_regclass(name) tab
    WHERE tab IS NULL
      OR stamp <> (SELECT sum(xmin::text::int8) FROM pg_attribute WHERE attrelid = tab AND attnum > 0 AND NOT attisdropped)
      OR EXISTS (SELECT FROM pg_trigger
        WHERE tgrelid = ANY (tab::oid || ARRAY(SELECT relid::oid FROM pg_partition_tree(tab) WHERE partitioned))
          AND tgenabled <> 'D' AND CASE WHEN tgisinternal THEN tgconstrrelid <> 0 AND NOT has_keys
            ELSE (tgenabled <> 'O')::text || ' ' || tgname <> ALL (triggers) END);";

#[derive(Deserialize)]
struct Attribute {
    number: i16,
    name: String,
    oid: u32,
    modifier: i32,
    required: bool,
    defaulted: bool,
    identity: String,
    collation: Option<String>,
    generated: Option<String>,
    default: Option<Expression>,
    stamp: i64,
    missing: Option<String>,
}

/// A default's text, whether it uses only what is built in, and a sequence that it uses, with whether a column owns it.
#[derive(Deserialize)]
struct Expression(String, bool, Option<(String, String, bool)>);

/// The text of `'text'::type`, or of a number or a boolean.
fn literal(sql: &str) -> Option<String> {
    let Some(rest) = sql.strip_prefix('\'') else {
        return (Value::is_decimal(sql.as_bytes()) || ["true", "false"].contains(&sql)).then(|| sql.into());
    };
    let (text, ty) = rest.rsplit_once("'::")?;
    (!text.replace("''", "").contains('\'') && !ty.contains("::")).then(|| text.replace("''", "'"))
}

impl Attribute {
    fn is_serial(&self, kind: Kind) -> bool {
        let is_own = |Expression(sql, _, sequence): &Expression| {
            sql.starts_with("nextval(") && sequence.as_ref().is_some_and(|sequence| sequence.2)
        };
        self.required && matches!(kind, Kind::Int { .. }) && self.default.as_ref().is_some_and(is_own)
    }

    /// None also for one that no target could run.
    fn default(&self, kind: Kind) -> Option<ColumnDefault> {
        let Expression(sql, is_built_in, sequence) = self.default.as_ref().filter(|_| !self.is_serial(kind))?;
        let is_plain =
            |text: &String| !matches!(Value::parse(kind, text.clone().into()), None | Some(Value::Special(_)));
        let is_now =
            ["now()", "CURRENT_TIMESTAMP", "LOCALTIMESTAMP", "transaction_timestamp()"].contains(&sql.as_str());
        match (literal(sql).filter(is_plain), sequence) {
            (Some(text), _) => Some(ColumnDefault::Constant(text)),
            _ if is_now && matches!(kind, Kind::Timestamp { .. } | Kind::Instant { .. }) => Some(ColumnDefault::Now),
            (_, Some((schema, name, _))) if sql.starts_with("nextval(") => {
                Some(ColumnDefault::Sequence(TableName::new(schema, name)))
            }
            _ => (*is_built_in && !sql.starts_with("NULL::")).then(|| ColumnDefault::Expression(sql.clone())),
        }
    }

    fn missing(&self) -> Option<(u32, String)> {
        Some((self.number.unsigned_abs().into(), self.missing.clone()?))
    }

    fn must_be_given(&self) -> bool {
        self.required && !self.defaulted && self.identity.is_empty()
    }
}

#[derive(Deserialize)]
struct Index {
    numbers: Vec<i16>,
    primary: bool,
    immediate: bool,
    identity: bool,
    unique: bool,
    name: String,
    constraint: bool,
}

#[derive(Deserialize)]
struct Reference {
    numbers: Vec<i16>,
    schema: String,
    table: String,
    parent_columns: Vec<String>,
    on_update: char,
    on_delete: char,
}

fn action(code: char) -> ReferentialAction {
    match code {
        'r' => ReferentialAction::Restrict,
        'c' => ReferentialAction::Cascade,
        'n' => ReferentialAction::SetNull,
        'd' => ReferentialAction::SetDefault,
        _ => ReferentialAction::NoAction,
    }
}

impl Postgres {
    pub async fn describe_ids(&mut self, ids: &[TableId]) -> Result<Vec<TableInfo>> {
        let list: String = ids.iter().map(|id| format!(", {}", id.0)).collect();
        self.describe_where(&format!("c.oid = ANY (ARRAY[0{list}]::oid[])")).await
    }

    pub(super) async fn describe_where(&mut self, condition: &str) -> Result<Vec<TableInfo>> {
        let rows = self.query(format!("{DESCRIBE}{condition} ORDER BY 2, 3")).await?;
        self.describe_rows(rows).await
    }

    /// The tables as they were when [`describe_as_json_sql`] ran. Their types are looked up now.
    pub async fn describe_json(&mut self, rows: Vec<Vec<Option<String>>>) -> Result<Vec<TableInfo>> {
        self.describe_rows(rows.into_iter().map(TextRow).collect()).await
    }

    async fn describe_rows(&mut self, rows: Vec<TextRow>) -> Result<Vec<TableInfo>> {
        let attributes = rows.iter().map(|row| row.json(5)).collect::<Result<Vec<Vec<Attribute>>>>()?;
        let asked: Vec<_> = attributes.iter().flatten().map(|attribute| (attribute.oid, attribute.modifier)).collect();
        let mut types = self.resolve_types(&asked).await?.into_iter();
        let mut tables = Vec::new();
        for (row, attributes) in rows.iter().zip(attributes) {
            let indexes_of = |numbers: &[i16]| -> Vec<usize> {
                numbers.iter().filter_map(|number| attributes.iter().position(|a| a.number == *number)).collect()
            };
            let (column_types, plain_types): (Vec<_>, _) = types.by_ref().take(attributes.len()).unzip();
            let column = |(attribute, ty): (&Attribute, ColumnType)| Column {
                id: attribute.number.unsigned_abs().into(),
                name: attribute.name.clone(),
                nullable: !attribute.required,
                collation: attribute.collation.clone(),
                generated: attribute.generated.clone(),
                identity: !attribute.identity.is_empty() || attribute.is_serial(ty.kind),
                default: attribute.default(ty.kind),
                ty,
            };
            let all: Vec<Index> = row.json(6)?;
            let named = |index: &Index| IndexInfo {
                name: index.name.clone(),
                kind: if index.primary {
                    IndexKind::Primary
                } else if index.unique {
                    IndexKind::Unique
                } else {
                    IndexKind::Plain
                },
                columns: indexes_of(&index.numbers).into_iter().map(|at| attributes[at].name.clone()).collect(),
                is_constraint: index.constraint,
            };
            let named = all.iter().map(named).collect();
            let (indexes, plain): (Vec<_>, Vec<_>) = all.into_iter().partition(|index| index.unique);
            let plain = plain
                .iter()
                .map(|index| strait_schemas::Index { columns: indexes_of(&index.numbers), prefixes: vec![] });
            let identifies = |index: &&Index| match row.text(4) {
                "i" => index.identity,
                // The whole old row is logged, so any key that never holds NULL will do.
                "f" => index.immediate && indexes_of(&index.numbers).iter().all(|at| attributes[*at].required),
                _ => index.immediate && index.primary,
            };
            let mut unique_keys: Vec<_> = indexes
                .iter()
                .map(|index| UniqueKey {
                    columns: indexes_of(&index.numbers),
                    primary: index.primary,
                    deferrable: !index.immediate,
                    prefixes: vec![],
                })
                .collect();
            unique_keys.dedup();
            let foreign_key = |reference: Reference| ForeignKey {
                columns: indexes_of(&reference.numbers),
                parent: TableName::new(reference.schema, reference.table),
                parent_columns: reference.parent_columns,
                on_update: action(reference.on_update),
                on_delete: action(reference.on_delete),
            };
            let def = TableDef {
                id: TableId(row.parse(0)?),
                version: 1,
                engine: Engine::Postgres,
                name: TableName::new(row.text(1), row.text(2)),
                columns: attributes.iter().zip(column_types).map(column).collect(),
                key: indexes.iter().find(identifies).map(|index| indexes_of(&index.numbers)).unwrap_or_default(),
                unique_keys,
                foreign_keys: row.json::<Vec<Reference>>(7)?.into_iter().map(foreign_key).collect(),
                indexes: plain.collect(),
                logs_whole_rows: row.flag(9),
            };
            let triggers: Vec<(String, bool, bool)> = row.json(8)?;
            tables.push(TableInfo {
                def,
                plain_types,
                insert_only: (0..attributes.len()).filter(|at| attributes[*at].identity == "a").collect(),
                required: (0..attributes.len()).filter(|at| attributes[*at].must_be_given()).collect(),
                partitioned: row.flag(3),
                transactional: true,
                hides_triggers: false,
                indexes: named,
                storage: Storage {
                    files: row.parse(10)?,
                    columns: attributes.iter().map(|attribute| attribute.stamp).sum(),
                    missing: attributes.iter().filter_map(Attribute::missing).collect(),
                },
                has_foreign_keys: triggers.iter().any(|(.., internal)| *internal),
                triggers: triggers
                    .into_iter()
                    .filter(|(.., internal)| !internal)
                    .map(|(name, unstoppable, _)| Trigger { name, unstoppable, body: String::new() })
                    .collect(),
            });
        }
        Ok(tables)
    }
}
