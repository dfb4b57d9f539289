//! What a table does that another engine's must be made to, and the other way round. No I/O.

use super::table::Definition;
use crate::comparison::TablePair;
use crate::features::{Check, Features};
use crate::inventory::{Inventory, Object, TABLE};
use crate::plan::{Stage, Step};
use strait_databases::TableInfo;
use strait_databases::mysql::quote_name;
use strait_databases::mysql::sql::DataType;
use strait_databases::tokenizer::{Syntax, Token};
use strait_schemas::{Column, Kind};

/// MariaDB's JSON is text with this check.
fn document_column(check: &Check) -> Option<String> {
    match &check.tokens[..] {
        [_, Token::Word(function), _, Token::Name(column), _, _] if function == "json_valid" => Some(column.clone()),
        _ => None,
    }
}

pub fn features(parts: &[&Object], table: &TableInfo, syntax: Syntax) -> Features {
    let sql = parts.first().map_or("", |part| &part.sql);
    let Some(definition) = Definition::parse(sql) else { return Features::default() };
    let names =
        |is_wanted: fn(&&Column) -> bool| table.def.columns.iter().filter(is_wanted).map(|column| column.name.clone());
    let (of_documents, checks): (Vec<_>, _) =
        Check::all_in(sql, syntax).into_iter().partition(|check| document_column(check).is_some());
    Features {
        checks,
        flags: names(|column| column.ty.native == "tinyint(1)" && !column.identity).collect(),
        documents: of_documents.iter().filter_map(document_column).collect(),
        caseless: names(|column| column.collation.as_ref().is_some_and(|name| name.ends_with("_ci"))).collect(),
        self_updating: definition.self_updating_columns(),
        others: definition.special_parts(|name| table.indexes.iter().any(|index| index.name == name)),
    }
}

/// Gives a table the source's enums. MySQL takes the blanks from a label's end, and cannot print one with a character
/// such as an emoji, so an enum with such a label stays text.
pub fn step(pair: &TablePair<'_>, target: &Inventory) -> Option<Step> {
    let table = &pair.target.def.name;
    let definition = Definition::parse(&target.of_kind(TABLE).find(|own| own.table.as_ref() == Some(table))?.sql)?;
    let clause = |(column, own): (&Column, &Column)| {
        let mut labels = column.ty.enumeration.as_ref().filter(|_| column.ty.kind == Kind::Enum)?.labels.clone();
        // Rows may have those that the source has renamed.
        let former: Vec<_> = own
            .ty
            .enumeration
            .iter()
            .flat_map(|own| &own.labels)
            .filter(|label| !labels.contains(label))
            .cloned()
            .collect();
        labels.extend(former);
        let is_plain = |label: &String| !label.ends_with(' ') && label.chars().all(|c| c.len_utf8() < 4);
        let is_keepable = !labels.is_empty() && labels.iter().all(is_plain);
        let ty = DataType { name: "enum", sizes: Vec::new(), labels, is_unsigned: false };
        let name = quote_name(&own.name);
        let rest = definition.column(&own.name)?.0.strip_prefix(&format!("{name} {}", own.ty.native))?;
        is_keepable.then(|| format!("MODIFY {name} {}{rest}", ty.sql(true)))
    };
    let lacks_label = |(column, own): &(&Column, &Column)| {
        let both = column.ty.enumeration.as_ref().zip(own.ty.enumeration.as_ref());
        both.is_some_and(|(wanted, present)| wanted.labels.iter().any(|label| !present.labels.contains(label)))
    };
    let clauses: Vec<_> =
        pair.plain_columns().chain(pair.column_pairs().filter(lacks_label)).filter_map(clause).collect();
    let sql = format!(
        "ALTER TABLE {}.{}\n  {};\n",
        quote_name(&table.schema),
        quote_name(&table.table),
        clauses.join(",\n  ")
    );
    (!clauses.is_empty()).then(|| Step::running(format!("the types of {}", pair.source.def.name), Stage::Before, sql))
}
