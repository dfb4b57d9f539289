//! A statement as its user typed it, in words and bracketed groups.

use strait_databases::oracle::SYNTAX;
use strait_databases::tokenizer::{Token, Tokenizer};

const DEEPEST: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind<'a> {
    /// A keyword, a name with no quotes, or a number. It is in upper case.
    Word(String),
    Quoted(String),
    Group(Vec<Node<'a>>),
    /// It held bytes that are no text.
    Undecodable,
    /// A string, or a sign.
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node<'a> {
    pub kind: Kind<'a>,
    pub text: &'a str,
}

impl Node<'_> {
    /// Empty unless it is an unquoted word.
    pub fn word(&self) -> &str {
        if let Kind::Word(word) = &self.kind { word } else { "" }
    }
}

/// Nests a statement's tokens by their brackets. None if a bracket, a quote or a comment has no counterpart.
pub fn parse(sql: &str, is_garbled: bool) -> Option<Vec<Node<'_>>> {
    let mut tokenizer = Tokenizer::new(sql, SYNTAX, is_garbled);
    // For each open bracket, where it is in `sql` and the nodes before it.
    let mut open = Vec::new();
    let mut nodes = Vec::new();
    while let Some((token, mut text)) = tokenizer.next() {
        let end = sql.len() - tokenizer.rest().len();
        let kind = match token {
            Token::Symbol(';') => continue,
            Token::Symbol('(') if open.len() + 1 >= DEEPEST => return None,
            Token::Symbol('(') => {
                open.push((end - text.len(), std::mem::take(&mut nodes)));
                continue;
            }
            Token::Symbol(')') => {
                let (start, outer) = open.pop()?;
                text = &sql[start..end];
                Kind::Group(std::mem::replace(&mut nodes, outer))
            }
            Token::Word(word) | Token::Number(word) => Kind::Word(word.to_uppercase()),
            Token::Name(name) => Kind::Quoted(name),
            Token::Undecodable => Kind::Undecodable,
            Token::Text(_) | Token::Bytes(_) | Token::Symbol(_) => Kind::Other,
        };
        nodes.push(Node { kind, text });
    }
    (open.is_empty() && !tokenizer.has_unclosed()).then_some(nodes)
}

#[derive(Clone, Copy)]
pub struct Cursor<'t, 'a>(pub &'t [Node<'a>]);

impl<'t, 'a> Cursor<'t, 'a> {
    pub fn peek(&self) -> &'t str {
        self.0.first().map_or("", Node::word)
    }

    pub fn take(&mut self) -> Option<&'t Node<'a>> {
        self.0.split_off_first()
    }

    /// Passes over these words if they all come next.
    pub fn eat(&mut self, words: &str) -> bool {
        let mut ahead = *self;
        let is_there = words.split(' ').all(|word| ahead.take().is_some_and(|node| node.word() == word));
        *self = if is_there { ahead } else { *self };
        is_there
    }

    pub fn is_at_any(&self, words: &str) -> bool {
        words.split_whitespace().any(|word| word == self.peek())
    }

    pub fn name(&mut self) -> Option<String> {
        match &self.take()?.kind {
            Kind::Word(word) => Some(word.clone()),
            Kind::Quoted(name) => Some(name.clone()),
            _ => None,
        }
    }

    /// With its schema, if it has one.
    pub fn qualified(&mut self) -> Option<(Option<String>, String)> {
        let first = self.name()?;
        if self.0.first().is_none_or(|node| node.text != ".") {
            return Some((None, first));
        }
        self.take();
        Some((Some(first), self.name()?))
    }

    /// The parts of a bracketed list, if one comes next.
    pub fn list(&mut self) -> Option<Vec<Self>> {
        let Kind::Group(nodes) = &self.0.first()?.kind else { return None };
        self.take();
        Some(nodes.split(|node| node.text == ",").map(Cursor).collect())
    }

    /// What comes before the next of these words.
    pub fn until(&mut self, words: &str) -> Self {
        let length = (0..self.0.len()).find(|at| Cursor(&self.0[*at..]).is_at_any(words)).unwrap_or(self.0.len());
        Self(self.0.split_off(..length).unwrap_or_default())
    }

    pub fn has(&self, words: &str) -> bool {
        (0..self.0.len()).any(|at| Cursor(&self.0[at..]).eat(words))
    }

    pub fn has_undecodable(&self) -> bool {
        self.0.iter().any(|node| match &node.kind {
            Kind::Group(inner) => Cursor(inner).has_undecodable(),
            kind => *kind == Kind::Undecodable,
        })
    }

    /// With a blank only between words.
    pub fn text(&self) -> String {
        let mut text = String::new();
        for (at, node) in self.0.iter().enumerate() {
            let is_apart = !node.word().is_empty() && at > 0 && !matches!(self.0[at - 1].kind, Kind::Other);
            text.extend([if is_apart { " " } else { "" }, node.text]);
        }
        text
    }
}
