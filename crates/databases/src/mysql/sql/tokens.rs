//! MySQL's tokens, and the steps that every part of the grammar takes over them.

pub use crate::tokenizer::Token;
use crate::tokenizer::{Syntax, Tokenizer};
use std::borrow::Cow;
use strait_schemas::TableName;

/// More than the widest table takes, and few enough for a statement that holds rows.
const MOST_TOKENS: usize = 1 << 20;

/// The settings of the session that wrote a statement.
#[derive(Clone, Copy, Debug, Default)]
pub struct Dialect {
    pub is_mariadb: bool,
    pub sql_mode: u64,
}

impl Dialect {
    pub const REAL_AS_FLOAT: u64 = 1;
    pub const ANSI_QUOTES: u64 = 1 << 2;
    pub const ORACLE: u64 = 1 << 9;
    pub const NO_BACKSLASH_ESCAPES: u64 = 1 << 20;
    pub const STRICT: u64 = 3 << 21;
    /// Only in MariaDB.
    pub const EMPTY_STRING_IS_NULL: u64 = 1 << 32;

    pub fn has(self, mode: u64) -> bool {
        self.sql_mode & mode != 0
    }

    pub fn syntax(self) -> Syntax {
        Syntax {
            is_blank: |c| c <= ' ',
            is_in_word: |c| c.is_ascii_alphanumeric() || c == '_' || c == '$' || !c.is_ascii(),
            name_quotes: if self.has(Self::ANSI_QUOTES) { &['`', '"'] } else { &['`'] },
            has_backslash_escapes: !self.has(Self::NO_BACKSLASH_ESCAPES),
            // `N'..'` is a word and a string, as `_utf8mb4'..'` is.
            has_string_prefixes: false,
            has_byte_literals: true,
            has_hash_comments: true,
            needs_blank_after_dashes: true,
            executable_comments: if self.is_mariadb { &["/*!", "/*M!"] } else { &["/*!"] },
        }
    }
}

/// `sql` is UTF-8, except where a client wrote raw bytes into a string or a comment, which the server allows.
pub fn tokenize(sql: impl AsRef<[u8]>, dialect: Dialect) -> Vec<Token> {
    // No replacement character gets further than this: a token that has one loses its content.
    let text = String::from_utf8_lossy(sql.as_ref());
    let is_garbled = matches!(text, Cow::Owned(_));
    let tokenizer = Tokenizer::new(&text, dialect.syntax(), is_garbled);
    let mut tokens: Vec<_> = tokenizer.map(|(token, _)| token).take(MOST_TOKENS).collect();
    tokens.pop_if(|last| *last == Token::Symbol(';'));
    tokens
}

/// A step that gives None has met what it does not understand.
#[derive(Clone, Copy)]
pub struct Cursor<'a>(pub &'a [Token]);

impl<'a> Cursor<'a> {
    pub fn is_done(&self) -> bool {
        self.0.is_empty()
    }

    pub fn take(&mut self) -> Option<&'a Token> {
        self.0.split_off_first()
    }

    /// The next word in upper case, or nothing if the next token is no word.
    pub fn peek(&self) -> String {
        if let Some(Token::Word(word)) = self.0.first() { word.to_ascii_uppercase() } else { String::new() }
    }

    /// Takes `words`, which are separated by blanks, if all of them come next.
    pub fn eat(&mut self, words: &str) -> bool {
        let mut ahead = *self;
        let is_next = |wanted: &str| matches!(ahead.take(), Some(Token::Word(w)) if w.eq_ignore_ascii_case(wanted));
        let found = words.split(' ').all(is_next);
        *self = if found { ahead } else { *self };
        found
    }

    pub fn eat_any(&mut self, choices: &[&str]) -> bool {
        choices.iter().any(|words| self.eat(words))
    }

    pub fn symbol(&mut self, symbol: char) -> bool {
        self.0.first() == Some(&Token::Symbol(symbol)) && self.take().is_some()
    }

    pub fn name(&mut self) -> Option<String> {
        if let Token::Word(name) | Token::Name(name) | Token::Text(name) = self.take()? {
            Some(name.clone())
        } else {
            None
        }
    }

    pub fn number(&mut self) -> Option<u32> {
        if let Token::Number(digits) = self.take()? { digits.parse().ok() } else { None }
    }

    pub fn table(&mut self, database: &str) -> Option<TableName> {
        let first = self.name()?;
        Some(if self.symbol('.') { TableName::new(first, self.name()?) } else { TableName::new(database, first) })
    }

    /// What stands in the parentheses that come next.
    pub fn group(&mut self) -> Option<Self> {
        let inner = self.0.strip_prefix(&[Token::Symbol('(')])?;
        let mut depth = 1;
        let end = inner.iter().position(|token| {
            depth += i32::from(*token == Token::Symbol('(')) - i32::from(*token == Token::Symbol(')'));
            depth == 0
        })?;
        self.0 = &inner[end + 1..];
        Some(Self(&inner[..end]))
    }

    /// The parts between the commas that stand in no parentheses.
    pub fn items(self) -> impl Iterator<Item = Self> {
        let mut depth = 0;
        let parts = self.0.split(move |token| {
            depth += i32::from(*token == Token::Symbol('(')) - i32::from(*token == Token::Symbol(')'));
            depth == 0 && *token == Token::Symbol(',')
        });
        parts.map(Self)
    }

    pub fn names(&mut self) -> Option<Vec<String>> {
        self.group()?.items().map(|mut item| item.name()).collect()
    }
}
