//! Splices in OBEY and INCLUDE files and expands macros, remembering where each stretch came from.

use super::macros::{Macro, leading_name, token_len};
use super::place::{Place, SourceFile};
use super::{DEEPEST, LARGEST, invalid, read_text};
use encoding_rs::Encoding;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use strait_runtime::Result;

/// What a macro call or an included file counts towards the size, so that even empty ones cannot multiply for long.
const CALL_COST: usize = 16;
const FILE_COST: usize = 1024;

impl Place {
    /// Where the text that starts here has come to after `length`.
    fn at(&self, length: usize) -> Self {
        Self { offset: self.offset + if self.is_macro { 0 } else { length }, ..self.clone() }
    }
}

/// A file with nothing left to splice in or expand.
pub struct Text {
    pub content: String,
    /// The files that were spliced in, by their true paths.
    pub included: Vec<PathBuf>,
    /// Never empty, and the first starts at 0.
    anchors: Vec<(usize, Place)>,
}

fn start_of(path: &Path, text: String) -> Place {
    Place { file: Arc::new(SourceFile { path: path.to_owned(), text }), offset: 0, is_macro: false }
}

impl Text {
    /// Text that is taken as it is.
    pub fn plain(path: &Path, text: &str) -> Self {
        Self { content: text.to_owned(), included: vec![], anchors: vec![(0, start_of(path, text.to_owned()))] }
    }

    /// Relative paths in it start at `home`.
    pub fn read(path: &Path, home: &Path) -> Result<Self> {
        let mut expander = Expander {
            home,
            text: Self::plain(path, ""),
            macros: HashMap::new(),
            macro_char: '#',
            charset: None,
            open: Vec::new(),
            spent: 0,
        };
        expander.include(path, None)?;
        Ok(expander.text)
    }

    pub fn place(&self, offset: usize) -> Place {
        let (start, anchor) = &self.anchors[self.anchors.partition_point(|(start, _)| *start <= offset) - 1];
        anchor.at(offset - start)
    }
}

struct Expander<'a> {
    home: &'a Path,
    text: Text,
    macros: HashMap<String, Rc<Macro>>,
    macro_char: char,
    charset: Option<&'static Encoding>,
    /// The files and macros that are being expanded, outermost first.
    open: Vec<String>,
    spent: usize,
}

/// The one word on the rest of the line, and the length of that rest.
fn sole_word(text: &str) -> Option<(&str, usize)> {
    const LONGEST_LINE: usize = 4096;
    let line = text[..text.floor_char_boundary(LONGEST_LINE)]
        .split('\n')
        .next()
        .filter(|line| line.starts_with([' ', '\t']))?;
    let word = line.split(" --").next()?.split("\t--").next()?.trim().trim_end_matches([';', ',']).trim_end();
    let quoted = ['\'', '"'].iter().find_map(|quote| word.strip_prefix(*quote)?.strip_suffix(*quote));
    let is_plain = !word.is_empty() && !word.contains(|c: char| c.is_whitespace() || "=()<>".contains(c));
    quoted.or(is_plain.then_some(word)).map(|word| (word, line.len()))
}

impl Expander<'_> {
    fn enter(&mut self, name: String, cost: usize) -> Result<()> {
        self.spent += cost;
        if let Some(first) = self.open.iter().position(|open| *open == name) {
            let cycle = self.open[first..].join(" -> ");
            return Err(invalid(format!("this is a cycle: {cycle} -> {name}")).remedy("remove one of those steps"));
        }
        if self.open.len() > DEEPEST {
            return Err(invalid("files and macros are nested over 100 deep").remedy("flatten them"));
        }
        if self.spent > LARGEST + FILE_COST {
            return Err(invalid("with its included files and macros, the file comes to over 16 MB")
                .remedy("use wildcards, or look for macros that call each other many times"));
        }
        self.open.push(name);
        Ok(())
    }

    fn include(&mut self, path: &Path, caller: Option<&Place>) -> Result<()> {
        let located = |error| if let Some(place) = caller { place.locate(error) } else { error };
        let (text, charset) = read_text(path, self.charset).map_err(located)?;
        let name = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        self.enter(name.display().to_string(), text.len() + FILE_COST).map_err(located)?;
        self.text.included.extend(caller.map(|_| name));
        let outer = std::mem::replace(&mut self.charset, charset);
        let anchor = start_of(path, text);
        self.expand(&anchor.file.clone().text, &anchor)?;
        self.charset = outer;
        self.open.pop();
        Ok(())
    }

    /// GoldenGate starts at its own folder. A `dirprm` that was copied elsewhere is found too.
    fn find(&self, typed: &str, caller: &Place) -> Result<PathBuf> {
        let typed = PathBuf::from(typed.replace('\\', "/"));
        let beside = caller.file.path.parent();
        let beside = beside.unwrap_or(Path::new(""));
        let moved = typed.parent().filter(|folder| folder.ends_with("dirprm")).and(typed.file_name());
        let candidates = [self.home.join(&typed), beside.join(&typed), beside.join("..").join(&typed)];
        let found = candidates.into_iter().chain(moved.map(|name| beside.join(name))).find(|path| path.is_file());
        found.ok_or_else(|| {
            caller.locate(
                invalid(format!("there is no file {}", typed.display()))
                    .remedy("give its path from the home folder, which is STRAIT_HOME or the current one"),
            )
        })
    }

    fn emit(&mut self, text: &str, anchor: Place) {
        self.text.anchors.push((self.text.content.len(), anchor));
        self.text.content += text;
    }

    fn expand(&mut self, text: &str, anchor: &Place) -> Result<()> {
        let mut at = 0;
        let mut emitted = 0;
        let mut starts_statement = true;
        let mut is_continued = false;
        while at < text.len() {
            let token = &text[at..at + token_len(text, at)];
            let is_call = token.starts_with(self.macro_char)
                && !text[..at].ends_with(self.macro_char)
                && self.macros.contains_key(&leading_name(&text[at + token.len()..]).to_lowercase());
            let is_directive = starts_statement
                && ["OBEY", "INCLUDE", "MACRO", "MACROCHAR"].iter().any(|word| word.eq_ignore_ascii_case(token));
            if is_call || is_directive {
                self.emit(&text[emitted..at], anchor.at(emitted));
                emitted = at;
                let rest = &text[at + token.len()..];
                let place = anchor.at(at);
                let taken = if is_call { self.call(rest, place).map(Some) } else { self.obey(token, rest, &place) };
                if let Some(length) = taken? {
                    at += token.len() + length;
                    emitted = at;
                    continue;
                }
            }
            let is_comment =
                starts_statement && token.eq_ignore_ascii_case("COMMENT") && text[at + token.len()..].starts_with(' ');
            // Inside a COLMAP it is a column.
            if is_comment && !text[at + token.len()..].trim_start().starts_with(['=', ',', ')', '<', '>']) {
                at += text[at..].find('\n').unwrap_or(text.len() - at);
                continue;
            }
            at += token.len();
            match token {
                "\n" => starts_statement = !std::mem::take(&mut is_continued),
                _ if token.trim().is_empty() || token.starts_with("--") => {}
                _ => (starts_statement, is_continued) = (token == ";", token == "&"),
            }
        }
        self.emit(&text[emitted..], anchor.at(emitted));
        Ok(())
    }

    /// Returns how much of `rest` it took.
    fn call(&mut self, rest: &str, place: Place) -> Result<usize> {
        let name = leading_name(rest);
        let Some(definition) = self.macros.get(&name.to_lowercase()).cloned() else { return Ok(0) };
        let shown = format!("{}{}", self.macro_char, name.to_lowercase());
        let located = |error| place.locate_secret(error, &shown);
        let (body, length) = definition.call(&rest[name.len()..], self.macro_char).map_err(located)?;
        // `#m(#m(x))` is no cycle, and it ends because each call has less text than the last.
        let identity = if length > 0 && rest[name.len()..][..length].contains(self.macro_char) {
            format!("{shown} with {length} characters of arguments")
        } else {
            shown.clone()
        };
        self.enter(identity, body.len() + CALL_COST).map_err(located)?;
        self.expand(&body, &Place { is_macro: true, ..place })?;
        self.open.pop();
        Ok(name.len() + length)
    }

    /// Returns how much of `rest` it took. None if the word is no directive here.
    fn obey(&mut self, directive: &str, rest: &str, place: &Place) -> Result<Option<usize>> {
        if directive.eq_ignore_ascii_case("MACRO") {
            let Some(named) = rest.trim_start().strip_prefix(self.macro_char) else { return Ok(None) };
            let name = leading_name(named);
            let read = Macro::read(&named[name.len()..], self.macro_char);
            let (definition, length) = read.map_err(|error| place.locate_secret(error, "MACRO"))?;
            self.macros.extend((!name.is_empty()).then(|| (name.to_lowercase(), Rc::new(definition))));
            return Ok(Some(rest.len() - named.len() + name.len() + length));
        }
        let Some((word, length)) = sole_word(rest) else { return Ok(None) };
        if directive.eq_ignore_ascii_case("MACROCHAR") {
            let Ok(c @ ('!'..='~')) = word.parse::<char>() else { return Ok(None) };
            self.macro_char = c;
        } else {
            self.include(&self.find(word, place)?, Some(place))?;
        }
        Ok(Some(length))
    }
}
