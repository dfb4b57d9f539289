//! What a table's text says that a stream does not carry. No I/O.

use strait_databases::tokenizer::{Syntax, Token, Tokenizer};
use strait_schemas::{Column, Kind};

pub struct Check {
    /// None for one that is part of a column.
    pub name: Option<String>,
    /// Its condition, with the parentheses round it.
    pub tokens: Vec<Token>,
    pub sql: String,
}

/// Columns go by their names.
#[derive(Default)]
pub struct Features {
    /// Those that the server enforces, but for any that only says that a column holds JSON.
    pub checks: Vec<Check>,
    /// The columns of numbers that stand for booleans.
    pub flags: Vec<String>,
    /// The columns of text that hold JSON.
    pub documents: Vec<String>,
    /// The columns whose comparisons ignore case.
    pub caseless: Vec<String>,
    /// The columns that take the present time when their row changes.
    pub self_updating: Vec<String>,
    /// The label and the text of each special index, and of the partitioning.
    pub others: Vec<(String, String)>,
}

fn is_word(token: &Token, word: &str) -> bool {
    matches!(token, Token::Word(own) if own == word)
}

impl Check {
    /// Both engines print `[CONSTRAINT name] CHECK (condition)`.
    pub fn all_in(sql: &str, syntax: Syntax) -> Vec<Self> {
        let mut tokenizer = Tokenizer::new(sql, syntax, false);
        let mut checks = Vec::new();
        let mut last = [Token::Undecodable, Token::Undecodable];
        while let Some((token, _)) = tokenizer.next() {
            if is_word(&token, "CHECK") {
                let name = match &last {
                    [first, Token::Word(name) | Token::Name(name)] if is_word(first, "CONSTRAINT") => {
                        Some(name.clone())
                    }
                    _ => None,
                };
                let text = tokenizer.rest();
                let tokens = group(&mut tokenizer);
                let sql = format!("CHECK{}\n", &text[..text.len() - tokenizer.rest().len()]);
                let after: Vec<_> = Tokenizer::new(tokenizer.rest(), syntax, false).take(2).collect();
                if !after.iter().any(|(token, _)| is_word(token, "ENFORCED")) {
                    checks.push(Self { name, tokens, sql });
                }
            }
            last.swap(0, 1);
            last[1] = token;
        }
        checks
    }

    pub fn label(&self) -> String {
        self.name
            .as_ref()
            .map_or_else(|| self.sql.trim_end().replacen("CHECK", "check", 1), |name| format!("check {name}"))
    }
}

/// The tokens from an opening parenthesis to the one that closes it.
fn group(tokenizer: &mut Tokenizer<'_>) -> Vec<Token> {
    let mut tokens = Vec::new();
    let mut depth = 0;
    for (token, _) in tokenizer {
        depth += i32::from(token == Token::Symbol('(')) - i32::from(token == Token::Symbol(')'));
        tokens.push(token);
        if depth <= 0 {
            break;
        }
    }
    tokens
}

/// How a column's values behave, beyond what a plain type of their kind does.
#[derive(PartialEq, Eq)]
pub enum Behaviour<'a> {
    Labels(&'a [String]),
    Document,
    Flag,
    Caseless,
    Plain,
}

impl Behaviour<'_> {
    pub fn describe(&self) -> &'static str {
        match self {
            Self::Labels(_) => "an enum",
            Self::Document => "JSON",
            Self::Flag => "a boolean",
            Self::Caseless => "text that ignores case",
            Self::Plain => "a plain type",
        }
    }
}

impl Features {
    pub fn behaviour<'a>(&self, column: &'a Column) -> Behaviour<'a> {
        match column.ty.enumeration.as_ref().filter(|_| column.ty.kind == Kind::Enum) {
            Some(listed) => Behaviour::Labels(&listed.labels),
            None if column.ty.kind == Kind::Json || self.documents.contains(&column.name) => Behaviour::Document,
            None if column.ty.kind == Kind::Bool || self.flags.contains(&column.name) => Behaviour::Flag,
            None if self.caseless.contains(&column.name) => Behaviour::Caseless,
            None => Behaviour::Plain,
        }
    }

    pub fn labels(&self) -> impl Iterator<Item = String> {
        let updating = self.self_updating.iter().map(|column| format!("ON UPDATE of {column}"));
        self.checks.iter().map(Check::label).chain(updating).chain(self.others.iter().map(|(label, _)| label.clone()))
    }
}
