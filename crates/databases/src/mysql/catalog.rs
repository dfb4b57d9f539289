use super::MySql;
use super::sql::DataType;
use crate::{Database, IndexInfo, IndexKind, Storage, TableInfo, TextRow, Trigger};
use std::collections::{BTreeSet, HashMap};
use strait_runtime::Result;
use strait_schemas::{Column, Engine, ForeignKey, Kind, ReferentialAction, TableDef, TableId, TableName, UniqueKey};

/// What a column and a trigger add to [`Storage::columns`].
const COLUMN_STAMP: &str = "CRC32(CONCAT_WS(' ', column_name, column_type, collation_name, is_nullable, extra))";
const TRIGGER_STAMP: &str = "CRC32(CONCAT_WS(' ', trigger_name, action_statement))";

pub fn altered_sql(mysql: &MySql, place: usize, table: &TableInfo) -> String {
    let name = mysql.folded(&table.def.name);
    let stamp = table.storage.columns;
    let schema = mysql.quote_text(&name.schema);
    let name = mysql.quote_text(&name.table);
    format!(
        "SELECT {place} FROM DUAL WHERE {stamp} <>
           (SELECT IFNULL(SUM({COLUMN_STAMP}), -1) FROM information_schema.columns WHERE table_schema = {schema} AND table_name = {name})
           + (SELECT IFNULL(SUM({TRIGGER_STAMP}), 0) FROM information_schema.triggers
              WHERE event_object_schema = {schema} AND event_object_table = {name});"
    )
}

fn column_of(row: &TextRow) -> Column {
    let ty = DataType::parse(row.text(4)).map(|ty| ty.column_type());
    let unknown = Column::new(row.text(2), Kind::Other, row.text(4));
    Column {
        nullable: row.text(9) == "YES",
        collation: row.optional(10).map(str::to_owned),
        generated: row.optional(11).filter(|expression| !expression.is_empty()).map(str::to_owned),
        identity: row.text(12).contains("auto_increment"),
        ty: ty.unwrap_or_else(|| unknown.ty.clone()),
        ..unknown
    }
}

/// The rows of `sql` by table. Its first two columns name the table, and `{}` stands for the schema.
async fn by_table(mysql: &mut MySql, names: &[TableName], sql: &str) -> Result<HashMap<TableName, Vec<TextRow>>> {
    let mut tables = HashMap::<_, Vec<_>>::new();
    // One schema at a time, since only then does MariaDB open no other schema's tables.
    for schema in names.iter().map(|name| mysql.folded(name).schema).collect::<BTreeSet<_>>() {
        let column = if sql.contains("event_object_table") { "event_object_table" } else { "table_name" };
        let only = if let [name] = names {
            format!(" AND {column} = {}", mysql.quote_text(&mysql.folded(name).table))
        } else {
            String::new()
        };
        for row in mysql.query(sql.replace("{}", &(mysql.quote_text(&schema) + &only))).await? {
            let name = mysql.folded(&TableName::new(row.text(0), row.text(1)));
            if name.schema == schema {
                tables.entry(name).or_default().push(row);
            }
        }
    }
    Ok(tables)
}

pub async fn describe(mysql: &mut MySql, names: &[TableName]) -> Result<Vec<TableInfo>> {
    let sql = "SELECT table_schema, table_name,
        engine IN (SELECT engine FROM information_schema.engines WHERE transactions = 'YES')
        FROM information_schema.tables WHERE table_schema = {} AND table_type <> 'VIEW'";
    let tables = by_table(mysql, names, sql).await?;
    let sql = format!(
        "SELECT table_schema, table_name, column_name, data_type, column_type, character_maximum_length,
        numeric_precision, numeric_scale, datetime_precision, is_nullable, collation_name, generation_expression, extra,
        column_default IS NULL, {COLUMN_STAMP}
        FROM information_schema.columns WHERE table_schema = {{}} ORDER BY ordinal_position"
    );
    let columns = by_table(mysql, names, &sql).await?;
    let sql = "SELECT table_schema, table_name, index_name, column_name, non_unique FROM information_schema.statistics
        WHERE table_schema = {} AND index_type IN ('BTREE', 'HASH') ORDER BY BINARY table_name, index_name, seq_in_index";
    let keys = by_table(mysql, names, sql).await?;
    let sql = format!(
        "SELECT event_object_schema, event_object_table, trigger_name, action_statement, {TRIGGER_STAMP}
        FROM information_schema.triggers WHERE event_object_schema = {{}}"
    );
    let triggers = by_table(mysql, names, &sql).await?;
    let sql = "SELECT table_schema, table_name, constraint_name, column_name, referenced_table_schema,
        referenced_table_name, referenced_column_name FROM information_schema.key_column_usage
        WHERE table_schema = {} AND referenced_table_name IS NOT NULL
        ORDER BY BINARY table_name, constraint_name, ordinal_position";
    let references = by_table(mysql, names, sql).await?;

    let hiding = mysql.with_hidden_triggers(names).await?;

    let describe = |name: &TableName| {
        let folded = mysql.folded(name);
        let rows = |of| HashMap::get(of, &folded).map_or(&[][..], Vec::as_slice);
        let transactional = rows(&tables).first()?.flag(2);
        let mut def = TableDef {
            id: TableId(0),
            version: 1,
            engine: Engine::MySql,
            name: name.clone(),
            columns: rows(&columns).iter().map(column_of).collect(),
            key: vec![],
            unique_keys: vec![],
            foreign_keys: vec![],
            indexes: vec![],
            logs_whole_rows: false,
        };
        for parts in rows(&references).chunk_by(|a, b| a.text(2) == b.text(2)) {
            def.foreign_keys.push(ForeignKey {
                columns: parts.iter().filter_map(|part| def.column_index(part.text(3))).collect(),
                parent: TableName::new(parts[0].text(4), parts[0].text(5)),
                parent_columns: parts.iter().map(|part| part.text(6).to_owned()).collect(),
                // Whatever they are for others, in the sink's session they do nothing.
                on_update: ReferentialAction::NoAction,
                on_delete: ReferentialAction::NoAction,
            });
        }
        let must_be_given = |at: &usize| {
            let column = &def.columns[*at];
            !column.nullable && !column.identity && column.generated.is_none() && rows(&columns)[*at].flag(13)
        };
        let required = (0..def.columns.len()).filter(must_be_given).collect();
        let mut indexes = Vec::new();
        for parts in rows(&keys).chunk_by(|a, b| a.text(2) == b.text(2)) {
            let name = parts[0].text(2).to_owned();
            let primary = parts[0].text(2) == "PRIMARY";
            let is_plain = parts[0].flag(4);
            let kind = if primary {
                IndexKind::Primary
            } else if is_plain {
                IndexKind::Plain
            } else {
                IndexKind::Unique
            };
            let columns: Vec<String> = parts.iter().map(|part| part.text(3).into()).collect();
            // One on an expression is no key of the columns.
            if let Some(columns) =
                columns.iter().map(|name| def.column_index(name)).collect::<Option<_>>().filter(|_| !is_plain)
            {
                def.unique_keys.push(UniqueKey { columns, primary, deferrable: false, prefixes: vec![] });
            }
            indexes.push(IndexInfo { name, kind, columns, is_constraint: false });
        }
        def.key = def.unique_keys.iter().find(|key| key.primary).map(|key| key.columns.clone()).unwrap_or_default();
        let trigger = |row: &TextRow| Trigger { name: row.text(2).into(), unstoppable: true, body: row.text(3).into() };
        let stamp = |of, at| rows(of).iter().filter_map(|row| row.parse::<i64>(at).ok()).sum::<i64>();
        Some(TableInfo {
            plain_types: rows(&columns).iter().map(|row| row.text(3).to_owned()).collect(),
            def,
            insert_only: vec![],
            indexes,
            storage: Storage { columns: stamp(&columns, 14) + stamp(&triggers, 4), ..Storage::default() },
            required,
            partitioned: false,
            transactional,
            // Any session may switch them off, so they never matter.
            has_foreign_keys: false,
            hides_triggers: hiding.contains(name),
            triggers: rows(&triggers).iter().map(trigger).collect(),
        })
    };
    Ok(names.iter().filter_map(describe).collect())
}
