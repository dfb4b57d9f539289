//! Splits SQL into tokens, for the parsers that follow a source's DDL. What differs between engines is a [`Syntax`].

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Token {
    /// A keyword, or a name with no quotes.
    Word(String),
    /// A name that was in quotes.
    Name(String),
    Text(String),
    Number(String),
    /// `0x1F`, `X'1F'`, `0b1` or `b'1'`, with the high byte first.
    Bytes(Vec<u8>),
    Symbol(char),
    /// A word, name or string that held bytes which are no text. It has no content, so no parser can take it for a name
    /// or a value.
    Undecodable,
}

/// How an engine, under the settings of one session, spells its tokens.
#[derive(Clone, Copy)]
pub struct Syntax {
    pub is_blank: fn(char) -> bool,
    pub is_in_word: fn(char) -> bool,
    /// The quotes that enclose a name. Otherwise `'` and `"` enclose a string.
    pub name_quotes: &'static [char],
    pub has_backslash_escapes: bool,
    /// `N'..'`, `q'[..]'` and `nq'[..]'` are each one string.
    pub has_string_prefixes: bool,
    /// Those of [`Token::Bytes`].
    pub has_byte_literals: bool,
    /// `#` starts a comment, as `--` does.
    pub has_hash_comments: bool,
    /// `--` starts a comment only before a blank, so that `1--1` is a subtraction.
    pub needs_blank_after_dashes: bool,
    /// What opens a comment whose content the server runs, such as `/*!`. A version number may follow it.
    pub executable_comments: &'static [&'static str],
}

/// Gives each token with the text that it was read from.
pub struct Tokenizer<'a> {
    rest: &'a str,
    syntax: Syntax,
    is_garbled: bool,
    /// Whether `rest` touches a name or its dot. In `shop.2024`, no number starts at the dot or after it.
    follows_name: bool,
    has_unclosed: bool,
}

impl<'a> Tokenizer<'a> {
    /// `is_garbled` says that U+FFFD stands in `sql` for bytes that could not be decoded. A statement may hold those
    /// where they do no harm, as in a comment, so only the tokens that they are in become [`Token::Undecodable`].
    pub fn new(sql: &'a str, syntax: Syntax, is_garbled: bool) -> Self {
        Self { rest: sql, syntax, is_garbled, follows_name: false, has_unclosed: false }
    }

    /// What follows the last token that it gave.
    pub fn rest(&self) -> &'a str {
        self.rest
    }

    /// Whether the text ended inside a quote or a comment.
    pub fn has_unclosed(&self) -> bool {
        self.has_unclosed
    }

    /// Takes the text up to `end`, and passes over that too.
    fn take_until(&mut self, end: &str) -> &'a str {
        let parts = self.rest.split_once(end);
        self.has_unclosed |= parts.is_none();
        let (inner, after) = parts.unwrap_or((self.rest, ""));
        self.rest = after;
        inner
    }

    fn take_char(&mut self) -> Option<char> {
        let first = self.rest.chars().next()?;
        self.rest = &self.rest[first.len_utf8()..];
        Some(first)
    }

    fn eat(&mut self, prefix: &str) -> bool {
        let after = self.rest.strip_prefix(prefix);
        self.rest = after.unwrap_or(self.rest);
        after.is_some()
    }

    fn is_at_line_comment(&self) -> bool {
        match self.rest.strip_prefix("--") {
            Some(after) if self.syntax.needs_blank_after_dashes => {
                after.chars().next().is_none_or(self.syntax.is_blank)
            }
            Some(_) => true,
            None => self.syntax.has_hash_comments && self.rest.starts_with('#'),
        }
    }

    fn skip_blanks_and_comments(&mut self) {
        let executable = self.syntax.executable_comments;
        loop {
            if self.rest.starts_with(self.syntax.is_blank) {
                self.take_char();
            } else if executable.iter().any(|opening| self.eat(opening)) {
                // The content counts whatever the version: a server that passed over it logs a plain comment.
                self.rest = self.rest.trim_start_matches(|c: char| c.is_ascii_digit());
            } else if self.eat("/*") {
                self.take_until("*/");
            } else if self.is_at_line_comment() {
                self.rest = self.rest.split_once('\n').unwrap_or_default().1;
            } else if executable.is_empty() || !self.eat("*/") {
                return;
            }
            self.follows_name = false;
        }
    }

    /// Takes what follows an opening quote, up to the closing one. A quote that is doubled stands for itself.
    fn quoted(&mut self, quote: char, has_escapes: bool) -> String {
        let mut text = String::new();
        while let Some(c) = self.take_char() {
            if c == quote && !self.rest.starts_with(quote) {
                return text;
            } else if c == quote {
                text.extend(self.take_char());
            } else if c == '\\' && has_escapes {
                match self.take_char().unwrap_or_default() {
                    kept @ ('%' | '_') => text.extend(['\\', kept]),
                    letter => text.push("0bnrtZ".find(letter).map_or(letter, |at| b"\0\x08\n\r\t\x1a"[at].into())),
                }
            } else {
                text.push(c);
            }
        }
        self.has_unclosed = true;
        text
    }

    /// Takes what follows `q'`: a delimiter of the writer's choice, the text, and the delimiter's counterpart.
    fn delimited(&mut self) -> String {
        let open = self.take_char().unwrap_or_default();
        let close = "[{(<".find(open).map_or(open, |at| b"]})>"[at].into());
        self.take_until(&format!("{close}'")).into()
    }

    /// Takes a word, or the literal that it is the prefix of.
    fn word(&mut self) -> Token {
        let Syntax { is_in_word, has_string_prefixes, has_byte_literals, .. } = self.syntax;
        let (word, after) = self.rest.split_at(self.rest.find(|c| !is_in_word(c)).unwrap_or(self.rest.len()));
        self.rest = after;
        let is = |prefix: &str| word.eq_ignore_ascii_case(prefix);
        let literal = if has_string_prefixes && is("n") && self.eat("'") {
            Some(Token::Text(self.quoted('\'', false)))
        } else if has_string_prefixes && (is("q") || is("nq")) && self.eat("'") {
            Some(Token::Text(self.delimited()))
        } else if !has_byte_literals {
            None
        } else if (is("x") || is("b")) && self.eat("'") {
            bytes(&self.quoted('\'', false), if is("x") { 16 } else { 2 })
        } else {
            let hex = word.strip_prefix("0x").and_then(|digits| bytes(digits, 16));
            hex.or_else(|| bytes(word.strip_prefix("0b")?, 2))
        };
        literal.unwrap_or_else(|| Token::Word(word.into()))
    }

    /// Takes the number that comes next, unless that is the start of a name such as `2nd`.
    fn number(&mut self) -> Option<Token> {
        let text = self.rest;
        let end_of_digits = |from: usize| from + text[from..].bytes().take_while(u8::is_ascii_digit).count();
        let mut end = end_of_digits(0);
        if text[end..].starts_with('.') {
            end = end_of_digits(end + 1);
        }
        if self.follows_name || matches!(&text[..end], "" | ".") {
            return None;
        }
        if text[end..].starts_with(['e', 'E']) {
            let exponent = end + 1 + usize::from(text[end + 1..].starts_with(['+', '-']));
            if end_of_digits(exponent) > exponent {
                end = end_of_digits(exponent);
            }
        }
        if text[end..].starts_with(self.syntax.is_in_word) {
            return None;
        }
        self.rest = &text[end..];
        Some(Token::Number(text[..end].into()))
    }

    fn token(&mut self) -> Option<Token> {
        if let Some(number) = self.number() {
            return Some(number);
        }
        if self.rest.starts_with(self.syntax.is_in_word) {
            return Some(self.word());
        }
        Some(match self.take_char()? {
            quote if self.syntax.name_quotes.contains(&quote) => Token::Name(self.quoted(quote, false)),
            quote @ ('\'' | '"') => Token::Text(self.quoted(quote, self.syntax.has_backslash_escapes)),
            symbol => Token::Symbol(symbol),
        })
    }
}

impl<'a> Iterator for Tokenizer<'a> {
    type Item = (Token, &'a str);

    fn next(&mut self) -> Option<Self::Item> {
        self.skip_blanks_and_comments();
        let start = self.rest;
        let token = self.token()?;
        let text = &start[..start.len() - self.rest.len()];
        self.follows_name = matches!(token, Token::Word(_) | Token::Name(_) | Token::Symbol('.'));
        let is_undecodable = self.is_garbled && text.contains(char::REPLACEMENT_CHARACTER);
        Some((if is_undecodable { Token::Undecodable } else { token }, text))
    }
}

fn bytes(digits: &str, radix: u32) -> Option<Token> {
    let per_byte = if radix == 2 { 8 } else { 2 };
    let byte = |chunk: &[u8]| u8::from_str_radix(str::from_utf8(chunk).ok()?, radix).ok();
    digits.as_bytes().rchunks(per_byte).rev().map(byte).collect::<Option<_>>().map(Token::Bytes)
}
