//! Foreign keys between two engines. No I/O.

use crate::comparison::Comparison;
use crate::dialect::Dialect;
use crate::inventory::{FOREIGN_KEY, Object};
use crate::plan::{Stage, Step};
use std::collections::{BTreeSet, HashMap};
use strait_databases::tokenizer::{Syntax, Token, Tokenizer};
use strait_databases::{IndexInfo, IndexKind};
use strait_schemas::TableName;

const ACTIONS: [&str; 4] = ["CASCADE", "RESTRICT", "NO ACTION", "SET NULL"];

#[derive(Debug, PartialEq, Eq)]
struct ForeignKey {
    name: String,
    columns: Vec<String>,
    parent: TableName,
    parent_columns: Vec<String>,
    /// The words after the parent's columns. None if there is more than words.
    options: Option<String>,
}

fn name(token: &Token) -> Option<String> {
    if let Token::Word(name) | Token::Name(name) = token { Some(name.clone()) } else { None }
}

/// The names before the next `symbol`, and the tokens after it.
fn names_until(tokens: &[Token], symbol: char) -> Option<(Vec<String>, &[Token])> {
    let end = tokens.iter().position(|token| *token == Token::Symbol(symbol))?;
    Some((tokens[..end].iter().filter_map(name).collect(), &tokens[end + 1..]))
}

impl ForeignKey {
    /// Both engines print `… name FOREIGN KEY (columns) REFERENCES parent (columns) options;`.
    fn read(object: &Object, syntax: Syntax) -> Option<Self> {
        let tokens: Vec<_> = Tokenizer::new(&object.sql, syntax, false).map(|(token, _)| token).collect();
        let (head, rest) = names_until(&tokens, '(')?;
        let (columns, rest) = names_until(rest, ')')?;
        let (reference, rest) = names_until(rest, '(')?;
        let (parent_columns, rest) = names_until(rest, ')')?;
        let parent = match &reference[..] {
            [_, table] => TableName::new(&object.table.as_ref()?.schema, table),
            [_, schema, table] => TableName::new(schema, table),
            _ => return None,
        };
        let options: Option<Vec<_>> = rest.iter().take_while(|token| **token != Token::Symbol(';')).map(name).collect();
        let name = head.iter().nth_back(2)?.clone();
        Some(Self { name, columns, parent, parent_columns, options: options.map(|words| words.join(" ")) })
    }

    /// Its options, unless one of them is known to only one engine.
    fn portable_options(&self) -> Option<&str> {
        let options = self.options.as_deref()?;
        let is_action =
            |clause: &str| clause.split_once(' ').is_some_and(|(_, action)| ACTIONS.contains(&action.trim()));
        let text = format!(" {options}");
        let mut clauses = text.split(" ON ");
        (clauses.next()?.trim().is_empty() && clauses.all(is_action)).then_some(options)
    }
}

pub struct ForeignKeys<'a> {
    comparison: &'a Comparison<'a>,
    from: &'a dyn Dialect,
    to: &'a dyn Dialect,
    /// The target's, by table and columns.
    present: HashMap<(&'a TableName, Vec<String>), (TableName, &'a Object)>,
}

impl<'a> ForeignKeys<'a> {
    pub fn new(comparison: &'a Comparison<'a>, from: &'a dyn Dialect, to: &'a dyn Dialect) -> Self {
        let present = comparison.target.of_kind(FOREIGN_KEY).filter_map(|object| {
            let key = ForeignKey::read(object, to.syntax())?;
            Some(((object.table.as_ref()?, key.columns), (key.parent, object)))
        });
        Self { comparison, from, to, present: present.collect() }
    }

    /// None if there is nothing to do. It fails with the reason why the key is not carried over.
    pub fn step(&self, object: &Object) -> Result<Option<Step>, &'static str> {
        let read = ForeignKey::read(object, self.from.syntax()).zip(object.table.as_ref());
        let (key, child) = read.ok_or("Strait does not understand it")?;
        let child_table = self.comparison.pair(child)?.target;
        let parent_table = self.comparison.pair(&key.parent).map_err(|_| "its parent is not on the target")?.target;
        let [child, parent] = [child_table, parent_table].map(|table| &table.def.name);
        if let Some((_, present)) = self.present.get(&(child, key.columns.clone())).filter(|(own, _)| own == parent) {
            return Ok(self.to.validation(present));
        }
        let is_key = |index: &IndexInfo| {
            index.kind != IndexKind::Plain
                && BTreeSet::from_iter(&index.columns) == BTreeSet::from_iter(&key.parent_columns)
        };
        if !parent_table.indexes.iter().any(is_key) {
            return Err("its parent has no unique key on those columns on the target");
        }
        if child_table
            .def
            .columns
            .iter()
            .any(|column| key.columns.contains(&column.name) && !self.to.can_refer_by(column))
        {
            return Err("a column's type on the target is too long for a key; --type gives it a shorter one");
        }
        let options = key.portable_options().ok_or("it has an option that the target's engine lacks")?;
        let quote = |name: &String| self.to.quote_name(name);
        let list = |names: &[String]| names.iter().map(quote).collect::<Vec<_>>().join(", ");
        let sql = format!(
            "ALTER TABLE {} ADD CONSTRAINT {} FOREIGN KEY ({}) REFERENCES {} ({}) {options}{};\n",
            self.to.quote_table(child),
            quote(&key.name),
            list(&key.columns),
            self.to.quote_table(parent),
            list(&key.parent_columns),
            self.to.unchecked_clause()
        );
        Ok(Some(Step::running(object.label(), Stage::During, sql)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mysql::MySqlDialect;
    use crate::postgres::PostgresDialect;

    fn read(sql: &str, dialect: &dyn Dialect) -> ForeignKey {
        let object = Object { sql: sql.into(), table: Some(TableName::new("shop", "c")), ..Object::default() };
        ForeignKey::read(&object, dialect.syntax()).unwrap()
    }

    #[test]
    fn a_foreign_key_reads_alike_from_both_engines() {
        let mysql = "ALTER TABLE `c` ADD CONSTRAINT `k (1)` FOREIGN KEY (`a`, `B`) REFERENCES `p` (`x`, `y`) ON DELETE SET NULL;";
        let postgres = r#"ALTER TABLE ONLY shop.c
            ADD CONSTRAINT "k (1)" FOREIGN KEY (a, "B") REFERENCES shop.p(x, y) ON DELETE SET NULL;"#;
        let key = read(mysql, &MySqlDialect);
        assert_eq!(key, read(postgres, &PostgresDialect));
        assert_eq!((&*key.name, key.portable_options()), ("k (1)", Some("ON DELETE SET NULL")));
    }

    #[test]
    fn an_option_of_one_engine_is_not_dropped() {
        let with = |options: &str| {
            let sql = format!("ALTER TABLE c ADD CONSTRAINT k FOREIGN KEY (a) REFERENCES p(x) {options};");
            read(&sql, &PostgresDialect).portable_options().is_some()
        };
        assert!(with("") && with("ON UPDATE CASCADE ON DELETE RESTRICT"));
        for options in [
            "MATCH FULL",
            "DEFERRABLE",
            "ON DELETE CASCADE DEFERRABLE",
            "ON DELETE SET NULL (a)",
            "ON DELETE SET DEFAULT",
        ] {
            assert!(!with(options), "{options}");
        }
    }
}
