//! A command's words. Commas and blanks part them, except in quotes or parentheses.

use strait_runtime::{Code, Error, Result};

pub fn usage(message: impl Into<String>, remedy: impl Into<String>) -> Error {
    Error::new(Code::Usage, message).remedy(remedy)
}

fn is_gap(c: char) -> bool {
    c.is_whitespace() || matches!(c, ',' | '\u{feff}')
}

#[derive(Clone)]
pub struct Words<'a> {
    rest: &'a str,
    /// The command's first word, in upper case.
    pub verb: String,
    /// It ends in `!`, and so asks no question.
    pub is_forced: bool,
}

impl<'a> Words<'a> {
    pub fn new(line: &'a str) -> Self {
        let mut words = Self { rest: line.trim().trim_end_matches(';'), verb: String::new(), is_forced: false };
        words.verb = words.keyword();
        // Elsewhere it may end a password.
        if matches!(&*words.verb, "STOP" | "DELETE" | "UNREGISTER") {
            let comment = [" --", "\t--"].iter().filter_map(|start| words.rest.find(start)).min();
            let command = words.rest[..comment.unwrap_or(words.rest.len())].trim_end().trim_end_matches(';');
            words.is_forced = command.ends_with('!');
            words.rest = command.trim_end_matches('!');
        }
        words
    }

    /// As typed, with its quotes.
    pub fn next(&mut self) -> Option<&'a str> {
        let text = self.rest.trim_start_matches(is_gap);
        let mut quote = None;
        let mut depth = 0;
        let ends = |c: char| {
            match (quote, c) {
                (Some(open), _) => quote = quote.filter(|_| c != open),
                (None, '"' | '\'') => quote = Some(c),
                (None, '(') => depth += 1,
                (None, ')') => depth -= 1,
                _ => return depth <= 0 && is_gap(c),
            }
            false
        };
        let (word, rest) =
            text.split_at(if text.starts_with("--") { 0 } else { text.find(ends).unwrap_or(text.len()) });
        self.rest = if word.is_empty() { "" } else { rest };
        Some(word).filter(|word| !word.is_empty())
    }

    /// Empty at the end.
    pub fn keyword(&mut self) -> String {
        self.next().unwrap_or_default().to_uppercase()
    }

    pub fn peek(&self) -> String {
        self.clone().keyword()
    }

    pub fn eat(&mut self, keywords: &[&str]) -> bool {
        keywords.contains(&&*self.peek()) && self.next().is_some()
    }

    pub fn rest(&self) -> &'a str {
        self.rest.trim_start_matches(is_gap)
    }

    fn help(&self) -> String {
        format!("see HELP {}", self.verb)
    }

    pub fn raw(&mut self, what: &str) -> Result<&'a str> {
        self.next().ok_or_else(|| usage(format!("{what} is missing"), self.help()))
    }

    /// Without its quotes.
    pub fn value(&mut self, what: &str) -> Result<&'a str> {
        let word = self.raw(what)?;
        Ok(['"', '\''].iter().find_map(|quote| word.strip_prefix(*quote)?.strip_suffix(*quote)).unwrap_or(word))
    }

    pub fn csn(&mut self) -> Result<i64> {
        crate::parse_csn(self.value("the CSN")?).map_err(|fix| usage("that is no CSN", fix))
    }

    pub fn unexpected(&self, word: &str) -> Error {
        match word {
            "" => usage(format!("{} needs more words", self.verb), self.help()),
            _ => usage(format!("{} does not take {word:.40} there", self.verb), self.help()),
        }
    }

    pub fn end(&mut self) -> Result<()> {
        self.next().map_or(Ok(()), |word| Err(self.unexpected(word)))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn words_are_parted_as_people_type_them() {
        let mut words = super::Words::new("\u{feff} delete trandata\t\"A b\".c,,COLS (x, y) 'it'!  -- a note;\r");
        assert!(!super::Words::new("DELETE ER * -- do not!").is_forced);
        assert_eq!((&*words.verb, words.is_forced), ("DELETE", true));
        assert_eq!(
            std::iter::from_fn(|| words.next()).collect::<Vec<_>>(),
            ["trandata", "\"A b\".c", "COLS", "(x, y)", "'it'"]
        );
    }
}
