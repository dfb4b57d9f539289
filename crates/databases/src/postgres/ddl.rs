//! The statements that create a table for a source's rows, and take it from one definition to the next.

use super::{Postgres, quote_name, quote_table, quote_text, text, types};
use crate::{Database, IndexKind, Reshape, Rows};
use strait_runtime::{Code, Error, Result};
use strait_schemas::{Column, ColumnDefault, Engine, EnumType, Kind, Misfit, TableDef, TableName, Value};

/// A B-tree entry holds about 2,700 bytes.
const INDEXED_CHARACTERS: u32 = 600;
const SYSTEM_COLUMNS: [&str; 6] = ["tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"];

#[derive(PartialEq, Eq)]
struct KeyLine {
    kind: IndexKind,
    columns: Vec<String>,
    deferrable: bool,
    /// A value may be too long for its index. The source has checked it, so the key is not made.
    is_too_long: bool,
}

impl KeyLine {
    fn all_of(def: &TableDef) -> Vec<Self> {
        let names = |columns: &[usize]| columns.iter().map(|at| def.columns[*at].name.clone()).collect();
        let length = |at: &usize| match def.columns[*at].ty.kind {
            Kind::Char { length } | Kind::Text { max_length: Some(length) } => length,
            Kind::Text { .. } | Kind::Json => u32::MAX,
            _ => 0,
        };
        let unique = def.unique_keys.iter().map(|key| Self {
            kind: if key.primary { IndexKind::Primary } else { IndexKind::Unique },
            columns: names(&key.columns),
            deferrable: key.deferrable,
            is_too_long: def.engine == Engine::MySql
                && key.columns != def.key
                && key.columns.iter().any(|at| length(at) == u32::MAX),
        });
        let plain = def.indexes.iter().filter(|index| {
            let characters = index.columns.iter().map(length).fold(0, u32::saturating_add);
            def.engine == Engine::Postgres || (index.prefixes.is_empty() && characters <= INDEXED_CHARACTERS)
        });
        let plain = plain.map(|index| Self {
            kind: IndexKind::Plain,
            columns: names(&index.columns),
            deferrable: false,
            is_too_long: false,
        });
        unique.chain(plain).fold(Vec::new(), |mut lines, line| {
            lines.extend((!lines.contains(&line)).then_some(line));
            lines
        })
    }

    fn list(&self) -> String {
        self.columns.iter().map(|name| quote_name(name)).collect::<Vec<_>>().join(", ")
    }

    fn constraint(&self) -> Option<String> {
        let word = if self.kind == IndexKind::Primary { "PRIMARY KEY" } else { "UNIQUE" };
        let timing = if self.deferrable { " DEFERRABLE INITIALLY DEFERRED" } else { "" };
        (self.kind != IndexKind::Plain).then(|| format!("{word} ({}){timing}", self.list()))
    }

    fn statement(&self, table: &str) -> String {
        let index = || format!("CREATE INDEX ON {table} ({})", self.list());
        self.constraint().map_or_else(index, |constraint| format!("ALTER TABLE {table} ADD {constraint}"))
    }
}

fn counts(column: &Column) -> bool {
    column.identity && !column.nullable && matches!(column.ty.kind, Kind::Int { .. })
}

fn literal(engine: Engine, column: &Column, text: &str) -> Result<String, Misfit> {
    let value = Value::parse(column.ty.kind, text.to_owned().into()).ok_or("it is malformed")?;
    let mut ty = column.ty.clone();
    if engine == Engine::MySql && matches!(ty.kind, Kind::Time { .. }) {
        ty.kind = Kind::Other;
        ty.native = "interval".into();
    }
    text::check(&value, engine, &column.ty, &ty).map(|()| quote_text(text))
}

/// What an outdated row has in a column that takes no NULL, until its load. None for a type with no obvious value.
fn placeholder(column: &Column) -> Option<String> {
    let sql = match column.ty.kind {
        Kind::Bool | Kind::Int { .. } | Kind::Float32 | Kind::Float64 | Kind::Decimal { .. } | Kind::Numeric => "'0'",
        Kind::Char { .. } | Kind::Text { .. } | Kind::Bytes => "''",
        Kind::Date | Kind::Timestamp { .. } | Kind::Instant { .. } => "'epoch'",
        Kind::Time { .. } => "'00:00'",
        Kind::Uuid => "gen_random_uuid()",
        Kind::Json => "'null'",
        Kind::Enum => return column.ty.enumeration.as_ref()?.labels.first().map(|label| quote_text(label)),
        Kind::Other => return None,
    };
    Some(sql.into())
}

/// Statements in the order that they run. What one needs, such as a schema or a type, is added before it.
pub(super) struct Script<'a> {
    postgres: &'a mut Postgres,
    known_types: Vec<String>,
    pub statements: Vec<String>,
}

impl<'a> Script<'a> {
    pub fn new(postgres: &'a mut Postgres) -> Self {
        Self { postgres, known_types: Vec::new(), statements: Vec::new() }
    }

    fn add(&mut self, statement: String) {
        self.statements.extend((!self.statements.contains(&statement)).then_some(statement));
    }

    async fn holds(&mut self, test: String) -> Result<bool> {
        Ok(self.postgres.query_one(format!("SELECT {test}")).await?.flag(0))
    }

    async fn add_schema(&mut self, schema: &str) -> Result<()> {
        // Even IF NOT EXISTS needs the right to create one.
        if !self.holds(format!("EXISTS (SELECT FROM pg_namespace WHERE nspname = {})", quote_text(schema))).await? {
            self.add(format!("CREATE SCHEMA {}", quote_name(schema)));
        }
        Ok(())
    }

    pub async fn add_sequence(&mut self, name: &TableName) -> Result<()> {
        if !self.holds(format!("to_regclass({}) IS NOT NULL", quote_text(&quote_table(name)))).await? {
            self.add_schema(&name.schema).await?;
            self.add(format!("CREATE SEQUENCE {}", quote_table(name)));
        }
        Ok(())
    }

    /// Creates it, or gives it the labels that it lacks.
    pub async fn add_enum(&mut self, EnumType { schema, name, labels, .. }: &EnumType) -> Result<()> {
        let name = quote_table(&TableName::new(schema, name));
        let sql = format!(
            "SELECT typtype = 'e', (SELECT json_agg(enumlabel) FROM pg_enum WHERE enumtypid = t.oid)
             FROM pg_type t WHERE oid = to_regtype({})",
            quote_text(&name)
        );
        let Some(found) = self.postgres.query(sql).await?.pop() else {
            self.add_schema(schema).await?;
            let labels: Vec<_> = labels.iter().map(|label| quote_text(label)).collect();
            self.add(format!("CREATE TYPE {name} AS ENUM ({})", labels.join(", ")));
            return Ok(());
        };
        let present: Vec<String> = found.json(1)?;
        for (at, label) in labels.iter().enumerate().filter(|(_, label)| found.flag(0) && !present.contains(label)) {
            let next = labels[at..].iter().find(|label| present.contains(label));
            let place = next.map(|next| format!(" BEFORE {}", quote_text(next))).unwrap_or_default();
            self.add(format!("ALTER TYPE {name} ADD VALUE IF NOT EXISTS {}{place}", quote_text(label)));
        }
        Ok(())
    }

    /// With its collation.
    async fn type_sql(&mut self, def: &TableDef, column: &Column) -> Result<String> {
        let ty = self.postgres.column_type_sql(def, column);
        let is_native = def.engine == Engine::Postgres && ty == column.ty.native;
        // The server's own parser decides that this text is a type's name and nothing more.
        let malformed = |error: Error| match error.is_retryable() {
            true => error,
            false => error.context(format_args!("{ty:?} is no type")).remedy("correct COLUMNTYPE or --type"),
        };
        if !self.known_types.contains(&ty)
            && !self.holds(format!("to_regtype({}) IS NOT NULL", quote_text(&ty))).await.map_err(malformed)?
        {
            let target = &self.postgres.login;
            let name = &column.name;
            let table = &def.name;
            let message = format!("{target} has no type {ty}, which column {name} of {table} needs");
            let missing =
                Error::new(Code::TargetSetup, message).remedy("create that type, or its extension, on the target");
            self.add_enum(column.ty.enumeration.as_ref().filter(|_| is_native).ok_or(missing)?).await?;
        }
        self.known_types.push(ty.clone());
        if let Some(collation) = column.collation.as_deref().filter(|_| is_native).map(quote_name)
            && self.holds(format!("to_regcollation({}) IS NOT NULL", quote_text(&collation))).await?
        {
            return Ok(format!("{ty} COLLATE {collation}"));
        }
        Ok(ty)
    }

    async fn default_sql(&mut self, def: &TableDef, column: &Column) -> Result<Option<String>> {
        let is_native = def.engine == Engine::Postgres;
        let kind = column.ty.kind;
        Ok(match column.default.as_ref().filter(|_| !column.identity) {
            Some(ColumnDefault::Constant(text)) => literal(def.engine, column, text).ok(),
            Some(ColumnDefault::Now) if matches!(kind, Kind::Timestamp { .. } | Kind::Instant { .. }) => {
                Some("now()".into())
            }
            Some(ColumnDefault::Expression(sql)) if is_native => Some(format!("({sql})")),
            Some(ColumnDefault::Sequence(name)) => {
                self.add_sequence(name).await?;
                Some(format!("nextval({})", quote_text(&quote_table(name))))
            }
            _ => None,
        })
    }

    /// The expression of a generated column, if the target has the functions that it calls. Otherwise the column is a plain
    /// one, and gets the source's values.
    async fn computation<'c>(&mut self, def: &TableDef, column: &'c Column) -> Result<Option<&'c String>> {
        let Some(expression) = column.generated.as_ref().filter(|_| def.engine == Engine::Postgres) else {
            return Ok(None);
        };
        // The source prints the schema of each function that is not built in.
        let test = format!(
            r#"NOT EXISTS (SELECT FROM regexp_matches({}, '((?:"[^"]*")+|\w+)\.((?:"[^"]*")+|\w+)\(', 'g') call WHERE NOT EXISTS (
                 SELECT FROM pg_proc WHERE pronamespace::regnamespace::text = call[1] AND quote_ident(proname) = call[2]))"#,
            quote_text(expression)
        );
        Ok(self.holds(test).await?.then_some(expression))
    }

    /// A table's name is a type's too. An enum that the source has dropped stays on the target until it is in the way, and
    /// the server refuses to drop one that is in use.
    async fn free_name(&mut self, table: &TableName) -> Result<()> {
        let name = quote_table(table);
        if self
            .holds(format!(
                "EXISTS (SELECT FROM pg_type WHERE oid = to_regtype({}) AND typtype = 'e')",
                quote_text(&name)
            ))
            .await?
        {
            self.add(format!("DROP TYPE {name}"));
        }
        Ok(())
    }

    async fn column_sql(&mut self, def: &TableDef, column: &Column, default: Option<String>) -> Result<String> {
        if SYSTEM_COLUMNS.contains(&&*column.name) {
            let message = format!("column {} of {} has a name that PostgreSQL keeps for itself", column.name, def.name);
            let fix = format!(
                "give it another, with these in its MAP: COLSEXCEPT ({0}), COLMAP (USEDEFAULTS, {0}_ = {0})",
                column.name
            );
            return Err(Error::new(Code::TargetSetup, message).remedy(fix));
        }
        let source = match (self.computation(def, column).await?, default) {
            (Some(expression), _) => format!(" GENERATED ALWAYS AS ({expression}) STORED"),
            _ if counts(column) => " GENERATED BY DEFAULT AS IDENTITY".into(),
            (None, default) => default.map(|sql| format!(" DEFAULT {sql}")).unwrap_or_default(),
        };
        let name = quote_name(&column.name);
        let ty = self.type_sql(def, column).await?;
        Ok(format!("{name} {ty}{source}{}", if column.nullable { "" } else { " NOT NULL" }))
    }

    /// Foreign keys are left out: the source has checked them.
    pub async fn create_table(&mut self, source: &TableDef, name: &TableName) -> Result<()> {
        self.add_schema(&name.schema).await?;
        self.free_name(name).await?;
        let table = quote_table(name);
        let mut keys = KeyLine::all_of(source);
        keys.retain(|key| !key.is_too_long);
        let mut lines = Vec::new();
        for column in &source.columns {
            let default = self.default_sql(source, column).await?;
            lines.push(self.column_sql(source, column, default).await?);
        }
        lines.extend(keys.iter().filter_map(KeyLine::constraint));
        self.add(format!("CREATE TABLE {table} (\n  {}\n)", lines.join(",\n  ")));
        keys.iter().filter(|key| key.kind == IndexKind::Plain).for_each(|key| self.add(key.statement(&table)));
        Ok(())
    }

    pub async fn rename_table(&mut self, from: &TableName, to: &TableName) -> Result<()> {
        self.free_name(to).await?;
        let moved = TableName::new(&to.schema, &from.table);
        if from.schema != to.schema {
            self.add_schema(&to.schema).await?;
            self.add(format!("ALTER TABLE {} SET SCHEMA {}", quote_table(from), quote_name(&to.schema)));
        }
        if from.table != to.table {
            self.add(format!("ALTER TABLE {} RENAME TO {}", quote_table(&moved), quote_name(&to.table)));
        }
        Ok(())
    }

    /// PostgreSQL cannot move a column, so their order stays.
    pub async fn alter_table(&mut self, reshape: &Reshape<'_>) -> Result<()> {
        let Reshape { table: info, before, after, .. } = reshape;
        let table = quote_table(&info.def.name);
        let old_keys = KeyLine::all_of(before);
        let new_keys = KeyLine::all_of(after);
        let find = |key: &KeyLine| info.index(key.kind, &key.columns);
        let gone: Vec<_> = old_keys.iter().filter(|key| !new_keys.contains(key)).filter_map(find).collect();
        for index in &gone {
            self.add(match index.is_constraint {
                true => format!("ALTER TABLE {table} DROP CONSTRAINT {}", quote_name(&index.name)),
                false => format!("DROP INDEX {}", quote_table(&TableName::new(&info.def.name.schema, &index.name))),
            });
        }
        // A generated column stands in the way of changes to its inputs, so it goes first, and comes back last.
        let is_recomputed = |own: &&Column| {
            let expression = |def: &TableDef| def.columns[def.column_index(&own.name)?].generated.clone();
            reshape.rows != Rows::Current
                && after.engine == Engine::Postgres
                && expression(after).is_some_and(|new| Some(new) != expression(before))
        };
        let mut dropped: Vec<_> = reshape.dropped().chain(info.def.columns.iter().filter(is_recomputed)).collect();
        dropped.sort_by_key(|column| column.generated.is_none());
        dropped
            .iter()
            .for_each(|column| self.add(format!("ALTER TABLE {table} DROP COLUMN {}", quote_name(&column.name))));
        let (plain, generated): (Vec<_>, Vec<_>) = after.columns.iter().partition(|column| column.generated.is_none());
        for column in plain.into_iter().chain(generated) {
            let [was, own] = [*before, &info.def].map(|def| def.column_index(&column.name).map(|at| &def.columns[at]));
            let is_dropped = own.is_some_and(|own| dropped.contains(&own));
            for clause in match (was, own) {
                (Some(was), Some(own)) if !is_dropped => self.change_column(reshape, was, column, own).await?,
                (None, Some(_)) | (Some(_), None) if !is_dropped => continue,
                _ => self.add_column(reshape, column).await?,
            } {
                self.statements.push(format!("ALTER TABLE {table} {clause}"));
            }
        }
        let is_wanted = |key: &&KeyLine| !old_keys.contains(key) && find(key).is_none_or(|index| gone.contains(&index));
        new_keys
            .iter()
            .filter(|key| !key.is_too_long)
            .filter(is_wanted)
            .for_each(|key| self.add(key.statement(&table)));
        Ok(())
    }

    /// The server would round or cut a default to fit a type of the user's choice.
    async fn check_chosen_type(&mut self, reshape: &Reshape<'_>, column: &Column, fill: &str) -> Result<()> {
        let usual = types::type_sql(reshape.after.engine, &column.ty);
        let chosen = self.postgres.column_type_sql(reshape.after, column);
        // A boolean takes nothing that it does not keep.
        if chosen == usual || chosen == "boolean" {
            return Ok(());
        }
        self.type_sql(reshape.after, column).await?;
        let is_kept = self.holds(format!("{fill}::{chosen}::text::{usual}::text = {fill}::{usual}::text")).await?;
        if is_kept { Ok(()) } else { Err(reshape.misfit(column, Misfit::Other("the chosen type would change it"))) }
    }

    async fn add_column(&mut self, reshape: &Reshape<'_>, column: &Column) -> Result<Vec<String>> {
        let def = reshape.after;
        let fill = reshape
            .fill(column)
            .map(|text| literal(def.engine, column, text).map_err(|why| reshape.misfit(column, why)));
        let fill = fill.transpose()?;
        if let Some(fill) = &fill {
            self.check_chosen_type(reshape, column, fill).await?;
        }
        let default = self.default_sql(def, column).await?;
        let needs_value = matches!(reshape.rows, Rows::Outdated | Rows::Blanked) && !column.nullable;
        let fill = fill.or(default.clone().or_else(|| placeholder(column)).filter(|_| needs_value));
        let mut clauses = vec![format!("ADD COLUMN {}", self.column_sql(def, column, fill.clone()).await?)];
        if default != fill {
            let action = default.map_or("DROP DEFAULT".into(), |sql| format!("SET DEFAULT {sql}"));
            clauses.push(format!("ALTER COLUMN {} {action}", quote_name(&column.name)));
        }
        Ok(clauses)
    }

    async fn change_column(
        &mut self,
        reshape: &Reshape<'_>,
        was: &Column,
        new: &Column,
        own: &Column,
    ) -> Result<Vec<String>> {
        let def = reshape.after;
        let name = quote_name(&new.name);
        let mut actions = Vec::new();
        let plain = self.postgres.column_type_sql(def, new);
        // Numbers stay numbers when their type comes to be one for which booleans are chosen.
        let stays = plain == "boolean" && matches!([own.ty.kind, new.ty.kind], [Kind::Int { .. }, Kind::Int { .. }]);
        let is_retyped = (self.postgres.column_type_sql(reshape.before, was) != plain && !stays)
            || (def.engine == Engine::Postgres && was.collation != new.collation);
        let is_computed = own.generated.is_some() && new.generated.is_some();
        let resets_default = (is_retyped || (&was.default, counts(was)) != (&new.default, counts(new))) && !is_computed;
        let keeps_counter = own.identity && counts(new);
        if own.generated.is_some() && was.generated.is_some() && new.generated.is_none() {
            actions.push("DROP EXPRESSION".into());
        } else if own.generated.is_some() && !is_computed {
            return Ok(Vec::new());
        }
        if resets_default && !keeps_counter {
            actions.extend(["DROP IDENTITY IF EXISTS".into(), "DROP DEFAULT".into()]);
        }
        if is_retyped {
            let ty = self.type_sql(def, new).await?;
            let values = match reshape.rows {
                _ if is_computed => None,
                // PostgreSQL has no assignment from a boolean to a number.
                Rows::Current => {
                    (own.ty.kind == Kind::Bool && def.engine == Engine::MySql).then(|| format!("{name}::int"))
                }
                Rows::Outdated => Some(format!("{name}::{plain}")),
                Rows::Blanked if !own.nullable || !new.nullable => placeholder(new).or(Some("NULL".into())),
                Rows::Blanked | Rows::None => Some("NULL".into()),
            };
            actions.push(format!("TYPE {ty}{}", values.map(|sql| format!(" USING {sql}")).unwrap_or_default()));
        }
        if was.nullable != new.nullable {
            actions.push(if new.nullable { "DROP NOT NULL" } else { "SET NOT NULL" }.into());
        }
        if resets_default && !keeps_counter {
            actions.extend(counts(new).then(|| "ADD GENERATED BY DEFAULT AS IDENTITY".into()));
            actions.extend(self.default_sql(def, new).await?.map(|sql| format!("SET DEFAULT {sql}")));
        }
        Ok(actions.into_iter().map(|action| format!("ALTER COLUMN {name} {action}")).collect())
    }
}
