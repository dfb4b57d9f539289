//! The statements that make and change a table for a source's rows. `docs/reference/oracle.md` has the mapping. No I/O.

use super::bind::{Binder, check};
use super::types::DataType;
use super::{quote_name, quote_table};
use crate::{IndexKind, Reshape, Rows};
use strait_runtime::Result;
use strait_schemas::{Cell, Column, ColumnDefault, Engine, Kind, Misfit, TableDef, TableName, Value, stable_hash};

/// A VARCHAR2 holds 4,000 bytes, and a character may take four.
const MOST_CHARACTERS: u32 = 1000;
/// What an index holds with blocks of 8 kB, in such characters.
const KEY_CHARACTERS: u32 = 1500;

/// `room` is for a column of the key, which cannot be a large object.
pub fn type_sql(engine: Engine, column: &Column, room: Option<u32>) -> String {
    // It is parsed, so no text of the stream is run.
    if let Some(ty) =
        DataType::parse(&column.ty.native).filter(|ty| engine == Engine::Oracle && ty.kind() == column.ty.kind)
    {
        return ty.to_string();
    }
    let text = |length: Option<u32>| match (length.filter(|length| *length <= MOST_CHARACTERS), room) {
        (None, None) => "CLOB".into(),
        (length, room) => format!("VARCHAR2({} CHAR)", length.into_iter().chain(room).min().unwrap_or(1).max(1)),
    };
    match column.ty.kind {
        Kind::Bool => "NUMBER(1)".into(),
        Kind::Int { bits } => format!("NUMBER({})", u32::from(bits) * 3 / 10 + 1 - u32::from(bits == 64)),
        Kind::Float32 => "BINARY_FLOAT".into(),
        Kind::Float64 => "BINARY_DOUBLE".into(),
        Kind::Decimal { precision: precision @ ..=38, scale: 0 } => format!("NUMBER({precision})"),
        Kind::Decimal { precision: precision @ ..=38, scale } => format!("NUMBER({precision},{scale})"),
        Kind::Decimal { precision, .. } => text(Some(precision.saturating_add(3))),
        Kind::Numeric => "NUMBER".into(),
        Kind::Char { length: length @ 1..=500 } if room.is_none_or(|room| length <= room) => {
            format!("CHAR({length} CHAR)")
        }
        Kind::Char { length } => text(Some(length)),
        Kind::Text { max_length } => text(max_length),
        Kind::Bytes => room.map_or("BLOB".into(), |room| format!("RAW({})", (room * 4).min(2000))),
        Kind::Date => "DATE".into(),
        Kind::Time { .. } => text(Some(18)),
        Kind::Timestamp { digits } => format!("TIMESTAMP({digits})"),
        // A key cannot have a zone of its own.
        Kind::Instant { digits } => {
            format!("TIMESTAMP({digits}) WITH {}TIME ZONE", if room.is_some() { "LOCAL " } else { "" })
        }
        Kind::Uuid => text(Some(36)),
        Kind::Enum => text(Some(255)),
        Kind::Json | Kind::Other => text(None),
    }
}

#[derive(PartialEq)]
struct ColumnLine<'a> {
    name: &'a str,
    ty: String,
    nullable: bool,
    default: Option<String>,
}

#[derive(PartialEq)]
struct KeyLine {
    kind: IndexKind,
    columns: Vec<String>,
}

fn is_large(ty: &str) -> bool {
    DataType::parse(ty).is_none_or(DataType::is_large)
}

/// `text` as a value of a column of type `ty`. Fails with the reason why that could not hold it.
fn literal(engine: Engine, column: &Column, ty: &str, text: &str) -> Result<String, Misfit> {
    let ty = DataType::parse(ty).ok_or("its type is unknown")?.column_type();
    let value = Value::parse(column.ty.kind, text.to_owned().into()).ok_or("it is malformed")?;
    check(&value, engine, &column.ty, &ty)?;
    let is_number = matches!(ty.kind, Kind::Int { .. } | Kind::Decimal { .. } | Kind::Numeric);
    match &value {
        _ if text.len() > 2000 => Err(Misfit::TooLong),
        // A conversion would depend on the settings of whoever inserts.
        Value::Int(_) | Value::Decimal(_) if is_number => Ok(value.to_string()),
        _ => Ok(Binder::new(&ty, true).literal(&Cell::Value(value))),
    }
}

fn lay_out(def: &TableDef) -> (Vec<ColumnLine<'_>>, Vec<KeyLine>) {
    let is_text = |at: &&usize| {
        matches!(
            def.columns[**at].ty.kind,
            Kind::Char { .. } | Kind::Text { .. } | Kind::Bytes | Kind::Json | Kind::Other
        )
    };
    let room = (KEY_CHARACTERS / def.key.iter().filter(is_text).count().max(1) as u32).min(MOST_CHARACTERS);
    let mut columns = Vec::new();
    for (at, column) in def.columns.iter().enumerate() {
        // A cascade must find rows by it.
        let refers = def.foreign_keys.iter().any(|key| key.columns.contains(&at));
        let ty = type_sql(def.engine, column, (def.key.contains(&at) || refers).then_some(room));
        // Another engine's empty string is NULL here.
        let may_be_empty = def.engine != Engine::Oracle && ty.contains("CHAR") && !def.key.contains(&at);
        let default = match (&column.default, column.ty.kind) {
            (Some(ColumnDefault::Constant(text)), _) => literal(def.engine, column, &ty, text).ok(),
            (Some(ColumnDefault::Now), Kind::Timestamp { .. }) if ty == "DATE" => Some("SYSDATE".into()),
            (Some(ColumnDefault::Now), Kind::Timestamp { .. } | Kind::Instant { .. }) => Some("SYSTIMESTAMP".into()),
            _ => None,
        };
        columns.push(ColumnLine { name: &column.name, ty, nullable: column.nullable || may_be_empty, default });
    }
    let unique = def.unique_keys.iter().map(|key| (&key.columns, !key.deferrable));
    let mut keys = Vec::<KeyLine>::new();
    for (indexed, is_unique) in unique.chain(def.indexes.iter().map(|index| (&index.columns, false))) {
        let width = |at: &usize| DataType::parse(&columns[*at].ty).filter(|ty| ty.in_characters).and_then(|ty| ty.size);
        let is_required = indexed.iter().all(|at| !columns[*at].nullable);
        // Here two rows collide if they agree in what is not NULL, which other engines allow.
        let is_unique = is_unique && (def.engine == Engine::Oracle || indexed.len() == 1 || is_required);
        let kind = match (is_unique, *indexed == def.key && is_required) {
            (true, true) => IndexKind::Primary,
            (true, false) => IndexKind::Unique,
            (false, _) => IndexKind::Plain,
        };
        let key = KeyLine { kind, columns: indexed.iter().map(|at| def.columns[*at].name.clone()).collect() };
        let fits = indexed.iter().filter_map(width).sum::<u32>() <= KEY_CHARACTERS + 50
            && !indexed.iter().any(|at| is_large(&columns[*at].ty) || columns[*at].ty.ends_with("WITH TIME ZONE"));
        keys.extend((fits && keys.iter().all(|other| other.columns != key.columns)).then_some(key));
    }
    (columns, keys)
}

impl ColumnLine<'_> {
    fn sql(&self, default: Option<&String>) -> String {
        let default = default.map(|sql| format!(" DEFAULT {sql}")).unwrap_or_default();
        format!("{} {}{default}{}", quote_name(self.name), self.ty, if self.nullable { "" } else { " NOT NULL" })
    }
}

impl KeyLine {
    fn list(&self) -> String {
        self.columns.iter().map(|name| quote_name(name)).collect::<Vec<_>>().join(", ")
    }

    fn constraint_sql(&self) -> Option<String> {
        let word = if self.kind == IndexKind::Primary { "PRIMARY KEY" } else { "UNIQUE" };
        (self.kind != IndexKind::Plain).then(|| format!("{word} ({})", self.list()))
    }

    /// An index needs a name that no other in its schema has, also after its table or columns are renamed.
    fn index_sql(&self, table: &TableName) -> String {
        let mark = stable_hash(&format!("{table} {} {}", self.list(), strait_runtime::process::unique_id()));
        let name = TableName::new(&table.schema, format!("STRAIT_{mark:016X}"));
        format!("CREATE INDEX {} ON {} ({})", quote_table(&name), quote_table(table), self.list())
    }
}

pub fn create_table(source: &TableDef, name: &TableName) -> Vec<String> {
    let (columns, keys) = lay_out(source);
    let lines = columns.iter().map(|line| line.sql(line.default.as_ref()));
    let lines: Vec<_> = lines.chain(keys.iter().filter_map(KeyLine::constraint_sql)).collect();
    let indexes = keys.iter().filter(|key| key.kind == IndexKind::Plain).map(|key| key.index_sql(name));
    [format!("CREATE TABLE {} (\n  {}\n)", quote_table(name), lines.join(",\n  "))].into_iter().chain(indexes).collect()
}

/// Each statement commits by itself, so each is there only while the catalog shows that it is needed.
pub fn alter_table(reshape: &Reshape<'_>) -> Result<Vec<String>> {
    let (old, old_keys) = lay_out(reshape.before);
    let (new, new_keys) = lay_out(reshape.after);
    let present = &reshape.table.def;
    let mut statements = Vec::new();
    let table = quote_table(&present.name);
    let alter = |clause: String| format!("ALTER TABLE {table} {clause}");
    let find = |key: &KeyLine| reshape.table.index(key.kind, &key.columns);
    for index in old_keys.iter().filter(|key| !new_keys.contains(key)).filter_map(find) {
        statements.push(match index.is_constraint {
            true => alter(format!("DROP CONSTRAINT {} DROP INDEX", quote_name(&index.name))),
            false => format!("DROP INDEX {}", quote_table(&TableName::new(&present.name.schema, &index.name))),
        });
    }
    for (line, column) in new.iter().zip(&reshape.after.columns) {
        let name = quote_name(line.name);
        let aside = format!("STRAIT_NEW_{}", column.id);
        let was = old.iter().find(|was| was.name == line.name);
        let own = present.column_index(line.name).map(|at| &present.columns[at]);
        let put_in_place = alter(format!("RENAME COLUMN {aside} TO {name}"));
        let mut is_nullable = own.is_none_or(|own| own.nullable);
        // No ALTER makes a column a large object, or the reverse, so it is made anew.
        let is_new = was.is_none_or(|was| was.ty != line.ty && (is_large(&was.ty) || is_large(&line.ty)));
        let needs_type = |own: &Column| was.is_some_and(|was| was.ty != line.ty) && own.ty.native != line.ty;
        match own {
            None if present.column_index(&aside).is_some() => statements.push(put_in_place),
            None if was.is_some() => continue,
            None => {
                let fill = |text| {
                    literal(reshape.after.engine, column, &line.ty, text).map_err(|why| reshape.misfit(column, why))
                };
                let fill = reshape.fill(column).map(fill).transpose()?;
                statements.push(alter(format!("ADD ({})", line.sql(fill.as_ref()))));
                is_nullable = line.nullable;
            }
            Some(own) if needs_type(own) && (is_large(&own.ty.native) || is_large(&line.ty)) => {
                statements.extend(
                    present.column_index(&aside).is_none().then(|| alter(format!("ADD ({aside} {})", line.ty))),
                );
                // An empty string was NULL, and need no longer be.
                let value = if line.ty == "CLOB" && !line.nullable {
                    format!("NVL(TO_CLOB({name}), EMPTY_CLOB())")
                } else {
                    name.clone()
                };
                statements
                    .extend((reshape.rows != Rows::None).then(|| format!("UPDATE {table} SET {aside} = {value}")));
                statements.extend([alter(format!("DROP COLUMN {name}")), put_in_place]);
                is_nullable = true;
            }
            Some(own) if needs_type(own) => statements.push(alter(format!("MODIFY ({name} {})", line.ty))),
            Some(_) => {}
        }
        let may_have_fill = is_new && reshape.fill(column).is_some();
        if own.is_some_and(|own| own.generated.is_some()) {
            continue;
        }
        if may_have_fill
            || was.filter(|_| !is_new && own.is_some()).and_then(|was| was.default.as_ref()) != line.default.as_ref()
        {
            statements.push(alter(format!("MODIFY ({name} DEFAULT {})", line.default.as_deref().unwrap_or("NULL"))));
        }
        if is_nullable != line.nullable
            && (is_new || own.is_none() || was.is_some_and(|was| was.nullable != line.nullable))
        {
            statements.push(alter(format!("MODIFY ({name} {}NULL)", if line.nullable { "" } else { "NOT " })));
        }
    }
    // After the additions, since a table cannot be without columns.
    statements.extend(reshape.dropped().map(|column| alter(format!("DROP COLUMN {}", quote_name(&column.name)))));
    for key in new_keys.iter().filter(|key| !old_keys.contains(key) && find(key).is_none()) {
        statements
            .push(key.constraint_sql().map_or_else(|| key.index_sql(&present.name), |sql| alter(format!("ADD {sql}"))));
    }
    Ok(statements)
}
