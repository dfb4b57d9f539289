//! Where commands come from: a terminal with history and completion, a pipe, and OBEY files on top of either.

use super::help::{followers, verbs};
use super::words::{Words, usage};
use crate::inventory::entries;
use crate::site::Site;
use rustyline::completion::Completer;
use rustyline::error::ReadlineError;
use rustyline::history::DefaultHistory;
use rustyline::{CompletionType, Config, Context, Editor, Helper};
use std::collections::{BTreeSet, VecDeque};
use std::io::{BufRead, IsTerminal};
use std::path::{Path, PathBuf};
use strait_runtime::process::host_name;
use strait_runtime::{Result, scrub};

struct Completion(Site);

fn candidates(before: &str, typed: &str, groups: impl FnOnce() -> Vec<String>) -> Vec<String> {
    let (keywords, takes_names) = match &*Words::new(before).verb {
        "" | "HELP" => (verbs().collect(), false),
        verb => followers(verb),
    };
    let all = keywords.into_iter().map(str::to_owned).chain(takes_names.then(groups).unwrap_or_default());
    let fitting: BTreeSet<_> = all.filter(|word| word.starts_with(&typed.to_uppercase())).collect();
    let is_lower = !typed.contains(char::is_uppercase);
    fitting.into_iter().map(|word| if is_lower { word.to_lowercase() + " " } else { word + " " }).collect()
}

impl Completer for Completion {
    type Candidate = String;

    fn complete(&self, line: &str, at: usize, _: &Context<'_>) -> rustyline::Result<(usize, Vec<String>)> {
        let start = line[..at].rfind([' ', ',']).map_or(0, |gap| gap + 1);
        let groups = || self.0.home().iter().flat_map(|home| entries(home, false)).map(|entry| entry.name).collect();
        Ok((start, candidates(&line[..start], &line[start..at], groups)))
    }
}

impl rustyline::hint::Hinter for Completion {
    type Hint = String;
}
impl rustyline::highlight::Highlighter for Completion {}
impl rustyline::validate::Validator for Completion {}
impl Helper for Completion {}

/// A command as a log may hold it. None if it is not known to be one.
pub fn harmless(line: &str) -> Option<String> {
    let Words { verb, .. } = Words::new(line);
    let is_sign = |word: &str| ["PASSWORD", "USERID", "://"].iter().any(|sign| word.contains(sign)) || word == "USER";
    let is_secret =
        ["DBLOGIN", "SHELL", "SH"].contains(&&*verb) || line.to_uppercase().split([' ', '\t', ',']).any(is_sign);
    let is_known = verb == "SH" || verbs().any(|known| known == verb);
    is_known.then(|| if is_secret { format!("{verb} …") } else { scrub(line.trim()) })
}

pub struct Input {
    editor: Option<Editor<Completion, DefaultHistory>>,
    history_file: PathBuf,
    /// Each open file with the lines that are left of it, the innermost last.
    files: Vec<(PathBuf, VecDeque<String>)>,
    /// A piped line that was taken for an answer, and was none.
    unread: Option<Result<String>>,
    count: usize,
}

/// A line of a script. Only a whole line of comment may have bytes that are not UTF-8, since a command's could be part
/// of a name.
fn text_of(line: &[u8]) -> Result<String> {
    let start = line.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    let is_comment =
        Words::new(start).verb == "COMMENT" || ["--", "#"].iter().any(|sign| start.trim_start().starts_with(sign));
    if start.len() == line.len() || is_comment {
        return Ok(start.into());
    }
    Err(usage("a line of the script is not UTF-8 text", "save the script as UTF-8"))
}

impl Input {
    pub fn new(site: &Site) -> Self {
        let config = Config::builder().completion_type(CompletionType::List).build();
        let history_file = site.folder.join("dirpcs/history");
        let mut editor = std::io::stdin().is_terminal().then(|| Editor::with_config(config).ok()).flatten();
        if let Some(editor) = &mut editor {
            editor.set_helper(Some(Completion(site.clone())));
            let _ = editor.load_history(&history_file);
        }
        Self { editor, history_file, files: Vec::new(), unread: None, count: 0 }
    }

    pub fn has_terminal(&self) -> bool {
        self.editor.is_some()
    }

    /// Whether someone is there to type the next command.
    pub fn is_typed(&self) -> bool {
        self.has_terminal() && self.files.is_empty()
    }

    pub fn abandon_files(&mut self) {
        self.files.clear();
    }

    pub fn obey(&mut self, path: &Path) -> Result<()> {
        let real = path.canonicalize().unwrap_or_else(|_| path.into());
        if self.files.iter().any(|(open, _)| *open == real) {
            return Err(usage(format!("{} obeys itself", path.display()), "take that OBEY out"));
        }
        self.files.push((real, strait_params::read_text(path, None)?.0.lines().map(str::to_owned).collect()));
        Ok(())
    }

    fn read(&mut self, prompt: &str) -> Option<Result<String>> {
        let Some(editor) = &mut self.editor else {
            return self.unread.take().or_else(|| {
                let mut bytes = Vec::new();
                let count = std::io::stdin().lock().read_until(b'\n', &mut bytes).ok()?;
                (count > 0).then(|| text_of(&bytes))
            });
        };
        match editor.readline(prompt) {
            Err(ReadlineError::Interrupted) => Some(Ok(String::new())),
            line => line.ok().map(Ok),
        }
    }

    /// With whether it is from a file. None at the end.
    pub fn command(&mut self) -> Option<Result<(String, bool)>> {
        while let Some((_, file)) = self.files.last_mut() {
            match file.pop_front() {
                Some(line) => return Some(Ok((line, true))),
                None => drop(self.files.pop()),
            }
        }
        self.count += 1;
        let line = match self.read(&format!("GGSCI ({}) {}> ", host_name(), self.count))? {
            Ok(line) => line,
            Err(error) => return Some(Err(error)),
        };
        if let Some(editor) = self.editor.as_mut().filter(|_| harmless(&line).is_some_and(|shown| shown == line.trim()))
        {
            let _ = editor.add_history_entry(&line);
            let _ = self.history_file.parent().map(std::fs::create_dir_all);
            let _ = editor.append_history(&self.history_file);
        }
        Some(Ok((line, false)))
    }

    /// A script answers on its next line. If that is no answer, it stays a command, and the answer is no.
    pub fn confirm(&mut self, question: &str) -> bool {
        let meaning = |line: &str| match &*line.trim().to_lowercase() {
            "y" | "yes" => Some(true),
            "n" | "no" => Some(false),
            _ => None,
        };
        let question = format!("{question} (y/n)? ");
        let in_file = self.files.last_mut();
        let scripted = in_file.and_then(|(_, file)| file.pop_front_if(|line| meaning(line).is_some()));
        if scripted.is_none() && self.has_terminal() {
            return self.read(&question).and_then(Result::ok).is_some_and(|line| meaning(&line) == Some(true));
        }
        let line = scripted.map(Ok).or_else(|| self.read(&question));
        let answer = line.as_ref().and_then(|line| meaning(line.as_ref().ok()?));
        if answer.is_none() {
            self.unread = line;
        }
        crate::terminal::say(format_args!("{question}{}", if answer == Some(true) { "y" } else { "n" }));
        answer == Some(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_comment_may_be_in_another_character_set() {
        assert_eq!(text_of(b"-- caf\xe9\n").unwrap(), "-- caf");
        assert!(text_of(b"COMMENT caf\xe9\n").is_ok());
        assert!(text_of(b"ADD TRANDATA shop.caf\xe9\n").is_err());
    }

    #[test]
    fn completion_offers_verbs_their_keywords_and_groups() {
        let complete = |before, typed| candidates(before, typed, || vec!["RORA".into()]);
        assert_eq!(complete("", "sta"), ["start ", "stats ", "status "]);
        assert_eq!(complete("start ", "R"), ["RECHECKLOG ", "REPLICAT ", "RORA "]);
        assert_eq!(complete("send rora, ", "no"), ["nohandlecollisions "]);
    }

    #[test]
    fn no_password_is_kept() {
        for line in
            ["dblogin userid a/hunter2", "alter credentialstore add user a/hunter2", "hunter2", "sh x -phunter2"]
        {
            assert!(!harmless(line).unwrap_or_default().contains("hunter2"), "{line}");
        }
        assert_eq!(harmless(" info all\n").unwrap(), "info all");
    }
}
