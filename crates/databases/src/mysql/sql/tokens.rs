//! A statement as tokens, and the steps that every part of the grammar takes over them.

use strait_schemas::TableName;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Token {
    /// A keyword, or a name with no quotes.
    Word(String),
    Name(String),
    Text(String),
    Number(String),
    /// `0x1F`, `X'1F'`, `0b1` or `b'1'`, with the high byte first.
    Bytes(Vec<u8>),
    Symbol(char),
}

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
}

fn is_in_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '$' || !c.is_ascii()
}

/// `rest` begins after the opening quote. Gives the content, and what follows the closing one.
fn quoted(rest: &str, quote: char, escapes: bool) -> (String, &str) {
    let (mut text, mut chars) = (String::new(), rest.chars());
    while let Some(c) = chars.next() {
        if c == quote && !chars.as_str().starts_with(quote) {
            break;
        } else if c == quote {
            text.extend(chars.next());
        } else if c == '\\' && escapes {
            match chars.next().unwrap_or_default() {
                kept @ ('%' | '_') => text.extend(['\\', kept]),
                letter => text.push("0bnrtZ".find(letter).map_or(letter, |at| b"\0\x08\n\r\t\x1a"[at].into())),
            }
        } else {
            text.push(c);
        }
    }
    (text, chars.as_str())
}

fn bytes(digits: &str, radix: u32) -> Option<Token> {
    let per_byte = if radix == 2 { 8 } else { 2 };
    let byte = |chunk: &[u8]| u8::from_str_radix(str::from_utf8(chunk).ok()?, radix).ok();
    digits.as_bytes().rchunks(per_byte).rev().map(byte).collect::<Option<_>>().map(Token::Bytes)
}

/// The length of the number that `text` starts with, unless that is the start of a name.
fn number_length(text: &str) -> Option<usize> {
    let digits = |from: usize| from + text[from..].bytes().take_while(u8::is_ascii_digit).count();
    let mut end = digits(0);
    if text[end..].starts_with('.') {
        end = digits(end + 1);
    }
    if text[end..].starts_with(['e', 'E']) {
        let sign = end + 1 + usize::from(text[end + 1..].starts_with(['+', '-']));
        end = if digits(sign) > sign { digits(sign) } else { end };
    }
    (text[..end].contains(|c: char| c.is_ascii_digit()) && !text[end..].starts_with(is_in_word)).then_some(end)
}

/// Stops at `most` tokens. What a versioned comment holds counts: a server that passed over it logs a plain one.
pub fn tokenize(mut rest: &str, dialect: Dialect, most: usize) -> Vec<Token> {
    let (mut tokens, escapes) = (Vec::new(), !dialect.has(Dialect::NO_BACKSLASH_ESCAPES));
    let mut is_adjacent = false;
    while let Some(first) = rest.chars().next().filter(|_| tokens.len() < most) {
        let after = &rest[first.len_utf8()..];
        let versioned = rest.strip_prefix("/*!").or_else(|| rest.strip_prefix("/*M!").filter(|_| dialect.is_mariadb));
        let is_dashes = rest.strip_prefix("--").is_some_and(|more| more.chars().next().is_none_or(|c| c <= ' '));
        // In `shop.2024`, no number starts at the dot or after it.
        let follows_name =
            is_adjacent && matches!(tokens.last(), Some(Token::Word(_) | Token::Name(_) | Token::Symbol('.')));
        is_adjacent = first > ' ';
        rest = if first <= ' ' {
            after
        } else if let Some(inner) = versioned {
            inner.trim_start_matches(|c: char| c.is_ascii_digit())
        } else if let Some(inner) = rest.strip_prefix("/*") {
            inner.split_once("*/").unwrap_or_default().1
        } else if let Some(more) = rest.strip_prefix("*/") {
            more
        } else if first == '#' || is_dashes {
            rest.split_once('\n').unwrap_or_default().1
        } else if matches!(first, '`' | '\'' | '"') {
            let is_name = first == '`' || (first == '"' && dialect.has(Dialect::ANSI_QUOTES));
            let (text, more) = quoted(after, first, escapes && !is_name);
            tokens.push(if is_name { Token::Name(text) } else { Token::Text(text) });
            more
        } else if let Some(length) = number_length(rest).filter(|_| !follows_name) {
            tokens.push(Token::Number(rest[..length].into()));
            &rest[length..]
        } else if is_in_word(first) {
            let (word, mut more) = rest.split_at(rest.find(|c| !is_in_word(c)).unwrap_or(rest.len()));
            let mut literal = word.strip_prefix("0x").and_then(|digits| bytes(digits, 16));
            literal = literal.or_else(|| bytes(word.strip_prefix("0b")?, 2));
            if let ("x" | "X" | "b" | "B", Some(inner)) = (word, more.strip_prefix('\'')) {
                let digits;
                (digits, more) = quoted(inner, '\'', false);
                literal = bytes(&digits, if word.eq_ignore_ascii_case("x") { 16 } else { 2 });
            }
            tokens.push(literal.unwrap_or_else(|| Token::Word(word.into())));
            more
        } else {
            tokens.push(Token::Symbol(first));
            after
        };
    }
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
        let (inner, mut depth) = (self.0.strip_prefix(&[Token::Symbol('(')])?, 1);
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
