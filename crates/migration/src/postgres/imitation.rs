//! Has a table behave as MySQL's does: booleans, enums, documents, comparisons that ignore case, and `ON UPDATE`. No I/O.

use crate::comparison::TablePair;
use crate::features::{Behaviour, Features};
use crate::inventory::Inventory;
use crate::plan::{Stage, Step};
use strait_databases::postgres::{quote_name, quote_table, quote_text};
use strait_schemas::{Column, ColumnDefault, Kind, TableName, stable_hash};

const TRIGGER: &str = "on_update";
const LONGEST_NAME: usize = 63;

struct Imitation<'a> {
    table: &'a TableName,
    target: &'a Inventory,
    steps: Vec<Step>,
}

/// A statement that fails if `query` finds a row, which the column's new type could not hold.
fn guard(query: &str, table: &TableName, column: &str, why: &str) -> String {
    let message =
        format!("column {column} {why}. To keep its type, run `replicate` with --type {}.{column}=TYPE", table.table);
    let body = format!("BEGIN IF EXISTS ({query}) THEN RAISE USING MESSAGE = {}; END IF; END", quote_text(&message));
    format!("DO {};\n", quote_text(&body))
}

fn repeated_keys_query(table: &str, column: &str) -> String {
    format!(
        "WITH RECURSIVE part(value) AS (SELECT {column}::json FROM {table} UNION ALL SELECT inside FROM part, LATERAL (
           SELECT e.value FROM json_each(CASE json_typeof(part.value) WHEN 'object' THEN part.value END) e UNION ALL
           SELECT e.value FROM json_array_elements(CASE json_typeof(part.value) WHEN 'array' THEN part.value END) e) i(inside))
         SELECT FROM part WHERE (SELECT count(*) > count(DISTINCT key)
           FROM json_object_keys(CASE json_typeof(value) WHEN 'object' THEN value END) key)"
    )
}

/// Where the target has that extension, or is to get it for this table, as SQL.
pub fn citext_schema(table: &TableName, target: &Inventory) -> String {
    let extension = target.of_kind("EXTENSION").find(|extension| extension.name == "citext");
    match extension.and_then(|extension| extension.sql.trim_end().strip_suffix(';')?.split_once(" WITH SCHEMA ")) {
        Some((_, schema)) if schema.starts_with('"') => schema.into(),
        Some((_, schema)) => quote_name(schema),
        None => quote_name(&table.schema),
    }
}

impl Imitation<'_> {
    /// For an object beside the table. The server would cut a long name, and two might then be one.
    fn name(&self, own: String) -> TableName {
        let cut = || format!("{}_{:08x}", &own[..own.floor_char_boundary(LONGEST_NAME - 9)], stable_hash(&own) >> 32);
        TableName::new(&self.table.schema, if own.len() > LONGEST_NAME { cut() } else { own.clone() })
    }

    /// Makes the type unless the target has it, and gives its name as SQL.
    fn provide(&mut self, kind: &str, name: &TableName, definition: &str) -> String {
        if !self.target.of_kind(kind).any(|own| own.schema == name.schema && own.name == name.table) {
            let sql = format!("CREATE {kind} {} AS {definition};\n", quote_table(name));
            self.steps.push(Step::running(format!("{} {name}", kind.to_lowercase()), Stage::Before, sql));
        }
        quote_table(name)
    }

    /// A collation that ignores case takes no LIKE before version 18. The length is a domain's, and not a check of the
    /// table's, so that it goes when the application alters the column's type.
    fn caseless_type(&mut self, column: &Column) -> String {
        let schema = citext_schema(self.table, self.target);
        if self.target.of_kind("EXTENSION").all(|extension| extension.name != "citext") {
            let sql = format!("CREATE EXTENSION IF NOT EXISTS citext WITH SCHEMA {schema};\n");
            self.steps.push(Step::running("extension citext".into(), Stage::Before, sql));
        }
        let (Kind::Char { length } | Kind::Text { max_length: Some(length) }) = column.ty.kind else {
            return format!("{schema}.citext");
        };
        let definition = format!("{schema}.citext CHECK (char_length(VALUE::text) <= {length})");
        self.provide("DOMAIN", &self.name(format!("citext_{length}")), &definition)
    }

    fn retype(&mut self, pair: &TablePair<'_>, features: &Features) {
        let table = quote_table(self.table);
        let mut guards = String::new();
        let mut clauses = Vec::new();
        for (column, own) in pair.plain_columns() {
            let name = quote_name(&column.name);
            let ty = match features.behaviour(column) {
                Behaviour::Labels(labels) => {
                    let labels: Vec<_> = labels.iter().map(|label| quote_text(label)).collect();
                    let name = self.name(format!("{}_{}_enum", self.table.table, column.name));
                    self.provide("TYPE", &name, &format!("ENUM ({})", labels.join(", ")))
                }
                Behaviour::Document => {
                    let why = "has a key twice in a document, and jsonb would drop one";
                    guards += &guard(&repeated_keys_query(&table, &name), self.table, &column.name, why);
                    "jsonb".into()
                }
                Behaviour::Flag => {
                    let others = format!("SELECT FROM {table} WHERE {name} NOT IN (0, 1)");
                    guards += &guard(&others, self.table, &column.name, "has other numbers than a boolean's 0 and 1");
                    "boolean".into()
                }
                Behaviour::Caseless => self.caseless_type(column),
                Behaviour::Plain => continue,
            };
            clauses.push(format!("ALTER {name} DROP DEFAULT, ALTER {name} TYPE {ty} USING {name}::text::{ty}"));
            match &own.default {
                Some(ColumnDefault::Constant(text)) => {
                    clauses.push(format!("ALTER {name} SET DEFAULT {}", quote_text(text)))
                }
                Some(ColumnDefault::Expression(sql)) => {
                    clauses.push(format!("ALTER {name} SET DEFAULT ({sql})::text::{ty}"))
                }
                _ => {}
            }
        }
        if !clauses.is_empty() {
            let sql = format!("{guards}ALTER TABLE {table}\n  {};\nANALYZE {table};\n", clauses.join(",\n  "));
            self.steps.push(Step::running(format!("the types of {}", pair.source.def.name), Stage::Before, sql));
        }
    }

    /// For enums that an earlier run has made.
    fn add_labels(&mut self, pair: &TablePair<'_>) {
        for (column, own) in pair.column_pairs().filter(|(_, own)| own.ty.kind == Kind::Enum) {
            let Some((wanted, present)) = column.ty.enumeration.as_ref().zip(own.ty.enumeration.as_ref()) else {
                continue;
            };
            let name = TableName::new(&present.schema, &present.name);
            let add = |(at, label): (usize, &String)| {
                let next = wanted.labels[at..].iter().find(|label| present.labels.contains(label));
                let place = next.map(|next| format!(" BEFORE {}", quote_text(next))).unwrap_or_default();
                format!("ALTER TYPE {} ADD VALUE {}{place};\n", quote_table(&name), quote_text(label))
            };
            let new = wanted.labels.iter().enumerate().filter(|(_, label)| !present.labels.contains(label));
            let sql: String = new.map(add).collect();
            self.steps
                .extend((!sql.is_empty()).then(|| Step::running(format!("the labels of {name}"), Stage::Before, sql)));
        }
    }

    /// As in MySQL, a column stays as it is unless the row changes, and a statement that sets it has its way.
    fn add_trigger(&mut self, pair: &TablePair<'_>, columns: &[String]) {
        if columns.is_empty() || pair.target.triggers.iter().any(|trigger| trigger.name == TRIGGER) {
            return;
        }
        let stamp = |column: &String| {
            format!(
                "IF NEW.{0} IS NOT DISTINCT FROM OLD.{0} THEN NEW.{0} := statement_timestamp(); END IF; ",
                quote_name(column)
            )
        };
        let body = format!(
            "BEGIN IF NEW *<> OLD THEN {}END IF; RETURN NEW; END",
            columns.iter().map(stamp).collect::<String>()
        );
        let function = quote_table(&self.name(format!("{}_{TRIGGER}", self.table.table)));
        let sql = format!(
            "CREATE FUNCTION {function}() RETURNS trigger LANGUAGE plpgsql AS {};\n\
             CREATE TRIGGER {TRIGGER} BEFORE UPDATE ON {} FOR EACH ROW EXECUTE FUNCTION {function}();\n",
            quote_text(&body),
            quote_table(self.table)
        );
        self.steps.push(Step::running(format!("ON UPDATE of {}", pair.source.def.name), Stage::During, sql));
    }
}

pub fn steps(pair: &TablePair<'_>, features: &Features, target: &Inventory) -> Vec<Step> {
    let mut imitation = Imitation { table: &pair.target.def.name, target, steps: Vec::new() };
    imitation.retype(pair, features);
    imitation.add_labels(pair);
    imitation.add_trigger(pair, &features.self_updating);
    imitation.steps
}
