//! The statements of a binlog and of SHOW CREATE TABLE, as far as they bear on tables. No I/O.
//!
//! General SQL parsers refuse much of MySQL's DDL. This one need not know all of it either: what it does not understand
//! it reports as such, and capture then takes the table from the catalog and has it loaded again.

mod alter;
mod clauses;
mod collations;
mod column;
mod keys;
mod shape;
#[cfg(test)]
mod tests;
mod tokens;
mod triggers;
mod types;

pub use alter::Effect;
pub use clauses::Clause;
pub use collations::Collations;
pub use column::{charset_of, implicit_value};
pub use keys::{Reference, same};
pub use shape::Shape;
pub use tokens::Dialect;
pub use triggers::{TriggerGrant, is_guarded};
pub use types::DataType;

use clauses::Named;
use keys::{Key, KeyKind};
use shape::Element;
use strait_schemas::TableName;
use tokens::{Cursor, Token, tokenize};

/// All that a statement's meaning depends on besides its text.
#[derive(Clone, Copy)]
pub struct Session<'a> {
    pub dialect: Dialect,
    pub database: &'a str,
    pub collations: &'a Collations,
    pub ignores_name_case: bool,
    pub keeps_inline_references: bool,
    /// Otherwise the server gives a TIMESTAMP a default and NOT NULL unasked.
    pub has_explicit_timestamps: bool,
    /// The text is SHOW CREATE TABLE's, in UTC.
    pub is_catalog: bool,
}

/// What follows the name in a CREATE TABLE.
#[derive(Debug)]
pub struct Body(Vec<Token>);

#[derive(Debug)]
pub enum Statement {
    Begin,
    Commit,
    Rollback,
    RollbackToSavepoint,
    /// With the transaction's id, in one spelling.
    XaStart(String),
    XaCommit(String),
    XaRollback(String),
    Create {
        name: TableName,
        if_missing: bool,
        body: Body,
    },
    Alter(TableName, Vec<Clause>),
    Rename(Vec<(TableName, TableName)>),
    Drop(Vec<TableName>),
    DropDatabase(String),
    Truncate(TableName),
    /// It changes rows. These are all that could be the names of the tables that it writes to.
    Write(Vec<TableName>),
    Other,
}

impl Body {
    pub fn like(&self, session: &Session<'_>) -> Option<TableName> {
        let mut cursor = Cursor(&self.0);
        let mut cursor = cursor.group().unwrap_or(cursor);
        cursor.eat("LIKE").then(|| session.table(&mut cursor))?
    }

    /// `collation` is the database's. None if it is not understood.
    pub fn shape(&self, schema: &str, collation: &str, session: &Session<'_>) -> Option<Shape> {
        Shape::read(Cursor(&self.0), schema, collation, session)
    }
}

pub fn xid(format: i64, global: &[u8], branch: &[u8]) -> String {
    format!("X'{}',X'{}',{format}", hex::encode(global), hex::encode(branch))
}

fn read_xid(cursor: Cursor<'_>) -> Option<String> {
    match cursor.0 {
        [Token::Bytes(global), _, Token::Bytes(branch), _, Token::Number(format), ..] => {
            Some(xid(format.parse().ok()?, global, branch))
        }
        _ => None,
    }
}

impl Session<'_> {
    pub fn folded(&self, name: TableName) -> TableName {
        if self.ignores_name_case {
            TableName::new(name.schema.to_lowercase(), name.table.to_lowercase())
        } else {
            name
        }
    }

    fn table(&self, cursor: &mut Cursor<'_>) -> Option<TableName> {
        cursor.eat("IF EXISTS");
        let name = cursor.table(self.database)?;
        let _ = cursor.eat("NOWAIT") || (cursor.eat("WAIT") && cursor.take().is_some());
        Some(self.folded(name))
    }

    /// None for a statement about tables whose names it cannot make out.
    pub fn parse(&self, text: impl AsRef<[u8]>) -> Option<Statement> {
        let tokens = tokenize(text, self.dialect);
        let mut cursor = Cursor(&tokens);
        if cursor.eat("SET STATEMENT") {
            while !cursor.eat("FOR") && cursor.take().is_some() {}
        }
        let verb = cursor.peek();
        cursor.take();
        Some(match verb.as_str() {
            "BEGIN" => Statement::Begin,
            "COMMIT" => Statement::Commit,
            "ROLLBACK" if cursor.is_done() => Statement::Rollback,
            "ROLLBACK" => Statement::RollbackToSavepoint,
            "XA" if cursor.eat("START") => Statement::XaStart(read_xid(cursor)?),
            "XA" if cursor.eat("COMMIT") => Statement::XaCommit(read_xid(cursor)?),
            "XA" if cursor.eat("ROLLBACK") => Statement::XaRollback(read_xid(cursor)?),
            "CREATE" => self.create(cursor)?,
            "ALTER" => {
                cursor.eat("ONLINE");
                let drops_rows = cursor.eat("IGNORE").then_some(Clause::Rewrite("ALTER IGNORE may have removed rows"));
                if !cursor.eat("TABLE") {
                    return Some(Statement::Other);
                }
                let name = self.table(&mut cursor)?;
                Statement::Alter(name, clauses::read_clauses(cursor, self).into_iter().chain(drops_rows).collect())
            }
            "RENAME" if cursor.eat_any(&["TABLE", "TABLES"]) => {
                let pair = |mut item| Some((self.table(&mut item).filter(|_| item.eat("TO"))?, self.table(&mut item)?));
                Statement::Rename(cursor.items().map(pair).collect::<Option<_>>()?)
            }
            "DROP" if cursor.eat_any(&["TABLE", "TABLES"]) => {
                Statement::Drop(cursor.items().map(|mut item| self.table(&mut item)).collect::<Option<_>>()?)
            }
            "DROP" if cursor.eat_any(&["DATABASE", "SCHEMA"]) => self.dropped_database(cursor, "IF EXISTS")?,
            "DROP" if cursor.eat("INDEX") => {
                let index = Named::read(&mut cursor).filter(|_| cursor.eat("ON"))?;
                Statement::Alter(self.table(&mut cursor)?, vec![Clause::DropKey(index)])
            }
            "TRUNCATE" => {
                cursor.eat("TABLE");
                Statement::Truncate(self.table(&mut cursor)?)
            }
            "INSERT" | "REPLACE" => {
                while cursor.eat_any(&["LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "IGNORE", "INTO"]) {}
                Statement::Write(vec![self.table(&mut cursor)?])
            }
            // It takes only rows that are no longer current.
            "DELETE" if cursor.eat("HISTORY FROM") => Statement::Other,
            "UPDATE" | "DELETE" | "LOAD" | "WITH" | "SELECT" | "DO" | "CALL" => {
                let starts = (0..cursor.0.len()).filter(|at| matches!(cursor.0[*at], Token::Word(_) | Token::Name(_)));
                Statement::Write(starts.filter_map(|at| self.table(&mut Cursor(&cursor.0[at..]))).collect())
            }
            _ => Statement::Other,
        })
    }

    fn dropped_database(&self, mut cursor: Cursor<'_>, condition: &str) -> Option<Statement> {
        cursor.eat(condition);
        Some(Statement::DropDatabase(self.folded(TableName::new(cursor.name()?, "")).schema))
    }

    fn create(&self, mut cursor: Cursor<'_>) -> Option<Statement> {
        if cursor.eat("OR REPLACE") && cursor.eat_any(&["DATABASE", "SCHEMA"]) {
            return self.dropped_database(cursor, "IF NOT EXISTS");
        }
        if cursor.eat("TABLE") {
            let if_missing = cursor.eat("IF NOT EXISTS");
            let name = self.table(&mut cursor)?;
            return Some(Statement::Create { name, if_missing, body: Body(cursor.0.to_vec()) });
        }
        let kinds = [("UNIQUE INDEX", KeyKind::Unique), ("INDEX", KeyKind::Plain)];
        let special = ["FULLTEXT INDEX", "SPATIAL INDEX", "VECTOR INDEX"].map(|words| (words, KeyKind::Special));
        let Some((_, kind)) = kinds.into_iter().chain(special).find(|(words, _)| cursor.eat(words)) else {
            return Some(Statement::Other);
        };
        let if_missing = cursor.eat("IF NOT EXISTS");
        let name = cursor.name()?;
        while !cursor.eat("ON") && cursor.take().is_some() {}
        let table = self.table(&mut cursor)?;
        let key = Key::named(name, kind, self).read_parts(&mut cursor);
        Some(Statement::Alter(
            table,
            vec![key.map_or(Clause::Unknown(None), |k| Clause::Add(Element::Key(k), if_missing))],
        ))
    }
}
