//! What an error tells its reader to do, for tests that do just that.

use crate::{Output, Process, World};
use std::path::Path;
use std::process::Command;

/// The lines after `fix:`.
pub struct Remedy(pub String);

impl Remedy {
    /// That of the last error with this code that has one.
    #[track_caller]
    pub fn of(text: &str, code: &str) -> Self {
        let mut errors =
            text.rmatch_indices(&format!("[{code}]")).map(|(at, _)| &text[at..]).collect::<Vec<_>>().into_iter();
        let error = errors.find_map(|error| error.split_once("fix: "));
        let mut lines = error.unwrap_or_else(|| panic!("no [{code}] with a fix is in:\n{text}")).1.lines();
        let first = lines.next();
        let rest = lines.take_while(|line| line.starts_with("    ")).map(str::trim_start);
        Self(first.into_iter().chain(rest).collect::<Vec<_>>().join("\n"))
    }

    /// From the first `start` up to the next `end`, which is left out.
    #[track_caller]
    pub fn part(&self, start: &str, end: &str) -> &str {
        let rest = &self.0[self.0.find(start).unwrap_or_else(|| panic!("{start:?} is not in:\n{}", self.0))..];
        rest.split_once(end).map_or(rest, |(part, _)| part)
    }

    /// From the first `start` to the end of its line, or of its backquotes.
    #[track_caller]
    pub fn line(&self, start: &str) -> &str {
        self.part(start, "\n").split('`').next().unwrap()
    }

    /// For advice in words, which the test then follows.
    #[track_caller]
    pub fn begins(&self, words: &str) -> &Self {
        assert!(self.0.starts_with(words), "{words:?} is not the first remedy of:\n{}", self.0);
        self
    }
}

impl Output {
    /// Of a command that has failed.
    #[track_caller]
    pub fn remedy(&self, code: &str) -> Remedy {
        assert!(matches!(self.status, Some(1 | 2)), "it has not failed:\n{}", self.all);
        Remedy::of(&self.all, code)
    }
}

impl World {
    /// Pastes a printed command into a shell.
    pub fn paste(&self, line: &str) -> Process {
        let own = self.command(&[]);
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", &format!("exec {line}")]).current_dir(self.home()).env_clear();
        shell.envs(own.get_envs().filter_map(|(name, value)| Some((name, value?))));
        Process::start(shell.env("PATH", Path::new(own.get_program()).parent().unwrap()), None)
    }
}
