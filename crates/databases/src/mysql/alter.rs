//! The statements that take a table from one definition to the next. No I/O.

use super::ddl::{ColumnLine, FILLER, Flavour, KeyLine, has_unprintable_label};
use super::quote_name;
use super::sql::DataType;
use crate::{IndexKind, Reshape, Rows};
use strait_runtime::Result;
use strait_schemas::Kind;

/// All goes in one statement, so that the table is rebuilt once and never lacks its key. A second one follows where an
/// added column's default is not what its older rows get.
pub fn statements(flavour: Flavour<'_>, table: &str, reshape: &Reshape<'_>) -> Result<Vec<String>> {
    let (old, old_keys) = flavour.lay_out(reshape.before);
    let (new, new_keys) = flavour.lay_out(reshape.after);
    let mut clauses = Vec::new();
    let mut afterwards = Vec::new();
    let present = &reshape.table.def;
    let find = |key: &KeyLine| reshape.table.index(key.kind, &key.columns);
    let gone: Vec<_> = old_keys.iter().filter(|key| !new_keys.contains(key)).filter_map(find).collect();
    for index in &gone {
        let is_primary = index.kind == IndexKind::Primary;
        let clause =
            if is_primary { "DROP PRIMARY KEY".into() } else { format!("DROP KEY {}", quote_name(&index.name)) };
        clauses.extend((!clauses.contains(&clause)).then_some(clause));
    }
    clauses.extend(reshape.dropped().map(|column| format!("DROP COLUMN {}", quote_name(&column.name))));
    match (present.column_index(FILLER), new.is_empty()) {
        (Some(_), false) => clauses.push(format!("DROP COLUMN {FILLER}")),
        (None, true) if reshape.dropped().count() == present.columns.len() => {
            clauses.push(format!("ADD COLUMN {FILLER} TINYINT"))
        }
        _ => {}
    }

    let kept = |lines: &[ColumnLine], others: &[ColumnLine]| -> Vec<String> {
        lines
            .iter()
            .map(|line| line.name.clone())
            .filter(|name| others.iter().any(|other| other.name == *name))
            .collect()
    };
    let is_reordered = kept(&old, &new) != kept(&new, &old);
    let mut place = "FIRST".to_owned();
    for (line, column) in new.iter().zip(&reshape.after.columns) {
        let was = old.iter().find(|was| was.name == line.name);
        match (was, present.column_index(&line.name).map(|at| &present.columns[at])) {
            (None, None) => {
                let fill =
                    reshape.fill(column).map(|text| line.literal(text).map_err(|why| reshape.misfit(column, why)));
                let fill = fill.transpose()?;
                let default = line.default.clone().filter(|_| reshape.rows != Rows::Current);
                let bare = ColumnLine { default, ..line.clone() };
                clauses.push(format!("ADD COLUMN {} {place}", bare.sql(fill.clone())));
                afterwards
                    .extend((bare.sql(fill) != line.sql(None)).then(|| format!("MODIFY COLUMN {}", line.sql(None))));
            }
            (Some(_), None) => continue,
            (_, Some(own)) if own.generated.is_some() || (was == Some(line) && !is_reordered) => {}
            (_, Some(own)) => {
                let mut line = line.clone();
                // The target may have a type of its own, which stays unless the source's has changed.
                // A number's may differ only because other columns have come before it, and a narrower one would round.
                let is_same = |was: &ColumnLine| {
                    was.ty == line.ty || (was.source == line.source && was.source.kind == Kind::Numeric)
                };
                let stays = was.is_none_or(is_same) && !has_unprintable_label(own);
                if let Some(ty) = DataType::parse(&own.ty.native).filter(|_| stays) {
                    let collation = own.collation.as_ref().map(|name| format!(" COLLATE {name}"));
                    line.ty = ty.sql(false) + &collation.unwrap_or_default();
                }
                clauses.push(format!("MODIFY COLUMN {} {}", line.sql(None), if is_reordered { &place } else { "" }));
            }
        }
        place = format!("AFTER {}", quote_name(&line.name));
    }
    let is_wanted = |key: &&KeyLine| !old_keys.contains(key) && find(key).is_none_or(|index| gone.contains(&index));
    clauses.extend(new_keys.iter().filter(is_wanted).map(|key| format!("ADD {}", key.sql)));
    let statements = [clauses, afterwards].into_iter().filter(|clauses| !clauses.is_empty());
    Ok(statements.map(|clauses| format!("ALTER TABLE {table} {}", clauses.join(", "))).collect())
}
