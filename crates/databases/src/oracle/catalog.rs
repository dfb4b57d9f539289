//! Table definitions from the dictionary's `ALL_` views, which show what this login has some right on.

use super::shape::{Key, Logging, Shape, default_of};
use super::types::DataType;
use super::{Charset, Oracle, SYSTEM_SCHEMAS, quote_text};
use crate::{Database, IndexInfo, IndexKind, Storage, TableInfo, TextRow, Trigger};
use serde::{Deserialize, Serialize};
use strait_runtime::Result;
use strait_schemas::{Column, ForeignKey, Kind, ReferentialAction, TableId, TableName};

/// A table of a source, at one moment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Described {
    /// Its container's number above its object's.
    pub id: TableId,
    pub name: TableName,
    pub shape: Shape,
    /// The log names a partition's rows by the partition's own object.
    pub partitions: Vec<TableId>,
    pub charset: Charset,
}

pub fn table_id(container: u32, object: i64) -> TableId {
    TableId(i64::from(container) << 40 | object)
}

pub fn container_of(table: TableId) -> u32 {
    (table.0 >> 40) as u32
}

/// Tables that hold a user's own rows, and whose changes are logged.
const IS_ORDINARY: &str = "t.temporary = 'N' AND t.nested = 'NO' AND t.secondary = 'N' AND t.dropped = 'NO'
    AND (t.iot_type IS NULL OR t.iot_type = 'IOT') AND SUBSTR(t.table_name, 1, 6) NOT IN ('MLOG$_', 'RUPD$_')";

fn column_of(row: &TextRow) -> Column {
    let name = row.text(1);
    let [precision, scale] = [3, 4].map(|at| row.optional(at));
    let native = match name {
        "NUMBER" => scale.map_or(name.into(), |scale| format!("NUMBER({},{scale})", precision.unwrap_or("*"))),
        "FLOAT" => format!("FLOAT({})", precision.unwrap_or("126")),
        "RAW" => format!("RAW({})", row.text(2)),
        "CHAR" | "NCHAR" | "VARCHAR2" | "NVARCHAR2" => {
            format!("{name}({}{})", row.text(5), if row.text(6) == "C" { " CHAR" } else { "" })
        }
        _ => name.into(),
    };
    let mut column = Column::new(row.text(0), Kind::Other, &native);
    let ty = DataType::parse(&native);
    column.ty = ty.map_or(column.ty, DataType::column_type);
    column.nullable = row.text(7) == "Y";
    column.identity = row.text(10) == "YES";
    column.generated = (row.text(8) == "YES").then(|| row.text(11).into());
    column.default =
        ty.filter(|_| !column.identity && column.generated.is_none()).and_then(|ty| default_of(ty, row.text(11)));
    column
}

fn of_table(alias: &str, name: &TableName) -> String {
    format!("{alias}owner = {} AND {alias}table_name = {}", quote_text(&name.schema), quote_text(&name.table))
}

impl Oracle {
    /// Those of the container that the session is in.
    pub(super) async fn ordinary_tables(&mut self, condition: &str) -> Result<Vec<TableName>> {
        self.tables_in_views("all", condition).await
    }

    /// The ordinary tables that this login has no right on, in the container that the session is in. With a name, only
    /// that one.
    pub async fn hidden_tables(&mut self, name: Option<&TableName>) -> Result<Vec<TableName>> {
        let is_hidden =
            "NOT EXISTS (SELECT 1 FROM all_tables a WHERE a.owner = t.owner AND a.table_name = t.table_name)";
        let is_named = name.map_or("1 = 1".into(), |name| of_table("t.", name));
        self.tables_in_views("dba", &format!("{is_named} AND {is_hidden}")).await
    }

    async fn tables_in_views(&mut self, views: &str, condition: &str) -> Result<Vec<TableName>> {
        let own = SYSTEM_SCHEMAS.iter().map(|schema| quote_text(schema)).collect::<Vec<_>>().join(", ");
        let maintained = "AND t.owner NOT IN (SELECT username FROM all_users WHERE oracle_maintained = 'Y')";
        let sql = format!(
            "SELECT t.owner, t.table_name FROM {views}_tables t WHERE {condition} AND {IS_ORDINARY}
               AND NOT EXISTS (SELECT 1 FROM {views}_external_tables x WHERE x.owner = t.owner AND x.table_name = t.table_name)
               AND t.owner NOT IN ({own}) {} ORDER BY 1, 2",
            if self.version >= 12 { maintained } else { "" }
        );
        Ok(self.query(sql).await?.iter().map(|row| TableName::new(row.text(0), row.text(1))).collect())
    }

    /// With its virtual columns. It has no columns if there is no such table.
    async fn shape(&mut self, name: &TableName) -> Result<Shape> {
        let (hidden, identity) = match self.version {
            12.. => ("CASE user_generated WHEN 'YES' THEN 'NO' ELSE 'YES' END", "identity_column"),
            _ => ("hidden_column", "'NO'"),
        };
        let sql = format!(
            "SELECT column_name, data_type, data_length, data_precision, data_scale, char_length, char_used, nullable,
                    virtual_column, {hidden}, {identity}, data_default, segment_column_id
             FROM all_tab_cols WHERE {} ORDER BY column_id, internal_column_id",
            of_table("", name)
        );
        let mut shape = Shape::default();
        for (at, row) in self.query(sql).await?.iter().enumerate() {
            let mut column = column_of(row);
            // XML is stored in a hidden column, and shows as a virtual one.
            column.generated.take_if(|_| column.ty.native == "XMLTYPE");
            shape.is_irregular |= row.text(9) == "YES" || row.parse::<usize>(12).ok() != Some(at + 1);
            if row.text(9) == "YES" {
                shape.passed_over.push(column.name);
                continue;
            }
            // A default that was taken away shows as the word NULL.
            let lost_its_default = column.default.is_none() && row.text(11).trim().eq_ignore_ascii_case("NULL");
            shape.add_column(column);
            shape.had_defaults.extend(lost_its_default.then_some(shape.last_column_id));
        }
        // A constraint that is not validated says nothing of the older rows.
        let sql = format!(
            "SELECT c.constraint_name, c.constraint_type, c.deferrable, k.column_name, k.position
             FROM all_constraints c JOIN all_cons_columns k ON k.owner = c.owner AND k.constraint_name = c.constraint_name
             WHERE {} AND c.constraint_type IN ('P', 'U') AND c.status = 'ENABLED' AND c.validated = 'VALIDATED'
             UNION ALL
             SELECT i.index_name, 'I', i.uniqueness, k.column_name, k.column_position
             FROM all_indexes i JOIN all_ind_columns k ON k.index_owner = i.owner AND k.index_name = i.index_name
             WHERE i.table_owner = {} AND i.table_name = {} AND i.index_type IN ('NORMAL', 'NORMAL/REV')
             ORDER BY 2, 1, 5",
            of_table("c.", name),
            quote_text(&name.schema),
            quote_text(&name.table)
        );
        for rows in self.query(sql).await?.chunk_by(|a, b| a.0[..2] == b.0[..2]) {
            let columns = rows.iter().map(|row| shape.column(row.text(3)).map(|column| column.id)).collect();
            let name = rows[0].text(0);
            let kind = rows[0].text(1);
            let trait_ = rows[0].text(2);
            let Some(columns) = columns else { continue };
            let is_constraint = kind != "I";
            let is_deferrable = trait_ == "DEFERRABLE";
            let is_unique = is_constraint || trait_ == "UNIQUE";
            let is_primary = kind == "P";
            // A constraint's own index goes when the constraint does.
            shape.keys.retain(|key| !(is_constraint && key.name == name && key.columns == columns));
            shape.keys.push(Key { name: name.into(), columns, is_unique, is_primary, is_constraint, is_deferrable });
        }
        Ok(shape)
    }

    /// None if there is no such table, or it is not an ordinary one.
    pub async fn describe_source(&mut self, name: &TableName) -> Result<Option<Described>> {
        self.enter(name.container.as_deref()).await?;
        if self.ordinary_tables(&of_table("t.", name)).await?.is_empty() {
            return Ok(None);
        }
        let mut shape = self.shape(name).await?;
        let virtuals = shape.columns.extract_if(.., |column| column.generated.is_some());
        shape.passed_over.extend(virtuals.map(|column| column.name));
        let sql = format!(
            "SELECT log_group_type FROM all_log_groups WHERE {}
             UNION ALL SELECT 'ALL COLUMN LOGGING' FROM v$database WHERE supplemental_log_data_all = 'YES'
             UNION ALL SELECT 'PRIMARY KEY LOGGING' FROM v$database WHERE supplemental_log_data_pk = 'YES'",
            of_table("", name)
        );
        let logging = |row: &TextRow| match row.text(0) {
            "ALL COLUMN LOGGING" => Logging::All,
            "PRIMARY KEY LOGGING" => Logging::PrimaryKey,
            _ => Logging::Nothing,
        };
        shape.logging = self.query(sql).await?.iter().map(logging).max().unwrap_or_default();
        let sql = format!(
            "SELECT object_id FROM all_objects WHERE owner = {} AND object_name = {}
               AND object_type IN ('TABLE', 'TABLE PARTITION', 'TABLE SUBPARTITION') ORDER BY object_type, object_id",
            quote_text(&name.schema),
            quote_text(&name.table)
        );
        let objects = self.query(sql).await?;
        if objects.len() > 1 {
            let sql = format!("SELECT partitioning_type FROM all_part_tables WHERE {}", of_table("", name));
            shape.is_partitioned_by_reference = self.query(sql).await?.iter().any(|row| row.text(0) == "REFERENCE");
        }
        let id =
            |row: &TextRow| Ok(table_id(self.container.as_ref().map_or(0, |container| container.0), row.parse(0)?));
        let ids = objects.iter().map(id).collect::<Result<Vec<_>>>()?;
        let described = |(id, rest): (&TableId, &[_])| Described {
            id: *id,
            name: name.clone(),
            shape,
            partitions: rest.into(),
            charset: self.charset.clone(),
        };
        Ok(ids.split_first().map(described))
    }

    pub(super) async fn describe_target(&mut self, name: &TableName) -> Result<Option<TableInfo>> {
        let shape = self.shape(name).await?;
        if shape.columns.is_empty() {
            return Ok(None);
        }
        let mut def = shape.def(TableId(0), 1, name.clone());
        let sql = format!(
            "SELECT c.owner, c.table_name, p.owner, p.table_name, c.delete_rule
             FROM all_constraints c JOIN all_constraints p ON p.owner = c.r_owner AND p.constraint_name = c.r_constraint_name
             WHERE c.constraint_type = 'R' AND c.status = 'ENABLED' AND (({}) OR ({}))",
            of_table("c.", name),
            of_table("p.", name)
        );
        let references = self.query(sql).await?;
        for row in references.iter().filter(|row| TableName::new(row.text(0), row.text(1)) == *name) {
            def.foreign_keys.push(ForeignKey {
                columns: Vec::new(),
                parent: TableName::new(row.text(2), row.text(3)),
                parent_columns: Vec::new(),
                on_update: ReferentialAction::NoAction,
                on_delete: match row.text(4) {
                    "CASCADE" => ReferentialAction::Cascade,
                    "SET NULL" => ReferentialAction::SetNull,
                    _ => ReferentialAction::NoAction,
                },
            });
        }
        let sql = format!(
            "SELECT trigger_name, when_clause, trigger_body FROM all_triggers
             WHERE table_owner = {} AND table_name = {} AND status = 'ENABLED'",
            quote_text(&name.schema),
            quote_text(&name.table)
        );
        let trigger = |row: &TextRow| Trigger {
            name: row.text(0).into(),
            unstoppable: true,
            body: [row.text(1), row.text(2)].join("\n"),
        };
        let index = |key: &Key| IndexInfo {
            name: key.name.clone(),
            kind: match (key.is_primary, key.is_unique) {
                (true, _) => IndexKind::Primary,
                (_, true) => IndexKind::Unique,
                _ => IndexKind::Plain,
            },
            columns: key.columns.iter().map(|id| shape.columns[*id as usize - 1].name.clone()).collect(),
            is_constraint: key.is_constraint,
        };
        let is_required = |column: &Column| {
            !column.nullable && !column.identity && column.default.is_none() && column.generated.is_none()
        };
        Ok(Some(TableInfo {
            hides_triggers: false,
            plain_types: def.columns.iter().map(|column| column.ty.native.clone()).collect(),
            insert_only: Vec::new(),
            required: (0..def.columns.len()).filter(|at| is_required(&def.columns[*at])).collect(),
            partitioned: false,
            transactional: true,
            has_foreign_keys: !references.is_empty(),
            triggers: self.query(sql).await?.iter().map(trigger).collect(),
            indexes: shape.keys.iter().rev().map(index).collect(),
            storage: Storage::default(),
            def,
        }))
    }
}
