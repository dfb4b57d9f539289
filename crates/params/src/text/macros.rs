//! A macro's definition and its calls, as text.

use super::{LARGEST, invalid};
use strait_runtime::Result;

pub struct Macro {
    /// In lower case, with no macro character.
    parameters: Vec<String>,
    body: String,
}

fn is_name_char(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

pub fn leading_name(text: &str) -> &str {
    &text[..text.find(|c| !is_name_char(c)).unwrap_or(text.len())]
}

/// The length of the quoted text, comment, word or single character at `at`.
pub fn token_len(text: &str, at: usize) -> usize {
    let rest = &text[at..];
    match rest.chars().next() {
        Some(quote @ ('\'' | '"')) => match rest[1..].find([quote, '\n']) {
            Some(end) if rest[1 + end..].starts_with(quote) => end + 2,
            _ => 1,
        },
        // Inside a URL or a password, two dashes are only two dashes.
        Some('-') if rest.starts_with("--") && !text[..at].ends_with(is_name_char) => {
            rest.find('\n').unwrap_or(rest.len())
        }
        Some(c) => leading_name(rest).len().max(c.len_utf8()),
        None => 0,
    }
}

/// Each token that is no comment, with the offset of its end.
fn tokens(text: &str) -> impl Iterator<Item = (&str, usize)> {
    let mut at = 0;
    let next = move || {
        let start = at;
        at += token_len(text, at);
        (at > start).then(|| (&text[start..at], at))
    };
    std::iter::from_fn(next).filter(|(token, _)| !token.starts_with("--"))
}

pub fn without_comments(text: &str) -> String {
    tokens(text).map(|(token, _)| token).collect()
}

impl Macro {
    /// Reads what follows a macro's name, and gives the length of that.
    pub fn read(text: &str, macro_char: char) -> Result<(Self, usize)> {
        let malformed = |what: &str| invalid(what).remedy("write MACRO #name PARAMS (#a, #b) BEGIN ... END;");
        let mut tokens = tokens(text);
        let mut parameters = Vec::new();
        let mut is_parameter = false;
        let start = loop {
            let (token, end) = tokens.next().ok_or_else(|| malformed("the macro has no BEGIN"))?;
            match token.to_uppercase().as_str() {
                _ if std::mem::replace(&mut is_parameter, token.starts_with(macro_char)) => {
                    parameters.push(token.to_lowercase());
                }
                "BEGIN" => break end,
                "PARAMS" | "(" | ")" | "," | "&" => {}
                other if is_parameter || other.trim().is_empty() => {}
                _ => return Err(malformed("the macro has no BEGIN")),
            }
        };
        let mut body_end = None;
        for (token, end) in tokens.filter(|(token, _)| !token.trim().is_empty()) {
            if let Some(body_end) = body_end.filter(|_| token == ";") {
                let body = without_comments(&text[start..body_end]).trim().to_owned();
                return Ok((Self { parameters, body }, end));
            }
            body_end = token.eq_ignore_ascii_case("END").then(|| end - token.len());
        }
        Err(malformed("the macro has no END;"))
    }

    /// The body for the arguments at the start of `text`, and the length of those.
    pub fn call(&self, text: &str, macro_char: char) -> Result<(String, usize)> {
        let (arguments, length) = arguments(text)?;
        if arguments.len() != self.parameters.len() {
            let wanted = self.parameters.len();
            let given = arguments.len();
            return Err(invalid(format!("the macro takes {wanted} arguments, and is given {given}"))
                .remedy("give every argument, and put a list that is one argument in { }"));
        }
        let mut body = String::new();
        let mut tokens = tokens(&self.body).peekable();
        while let Some((token, _)) = tokens.next().filter(|_| body.len() <= LARGEST) {
            let name = tokens.peek().filter(|_| token.starts_with(macro_char)).map(|(name, _)| name.to_lowercase());
            match name.and_then(|name| self.parameters.iter().position(|parameter| *parameter == name)) {
                Some(index) => body += tokens.next().map_or("", |_| &arguments[index]),
                None => body += token,
            }
        }
        Ok((body, length))
    }
}

fn arguments(text: &str) -> Result<(Vec<String>, usize)> {
    if !text.trim_start_matches([' ', '\t']).starts_with('(') {
        return Ok((Vec::new(), 0));
    }
    let mut arguments = Vec::new();
    let mut current = String::new();
    let mut depth = 0_usize;
    for (token, end) in tokens(text) {
        depth += usize::from(matches!(token, "(" | "{"));
        match (token, depth) {
            ("(", 1) => {}
            ("," | ")", 1) => {
                let whole = std::mem::take(&mut current);
                let list = whole.trim().strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
                if token == "," || !arguments.is_empty() || !whole.trim().is_empty() {
                    arguments.push(list.unwrap_or(whole.trim()).to_owned());
                }
                if token == ")" {
                    return Ok((arguments, end));
                }
            }
            _ => current += token,
        }
        depth = depth.saturating_sub(usize::from(matches!(token, ")" | "}")));
    }
    Err(invalid("the macro's arguments have no closing parenthesis").remedy("add the )"))
}
