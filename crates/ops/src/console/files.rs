//! CREATE SUBDIRS, EDIT, VIEW and SHELL.

use super::words::{Words, usage};
use super::{Console, MANAGER_WORDS};
use crate::inventory::{MANAGER, parameter_file};
use crate::journal::{event_file, report_file};
use crate::site::file_error;
use crate::terminal::say;
use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use strait_params::check_name;
use strait_runtime::{Result, scrub};

const FOLDERS: [(&str, &str); 4] = [
    ("Parameter files", "dirprm"),
    ("Report files", "dirrpt"),
    ("Checkpoint files", "dirchk"),
    ("Process status files", "dirpcs"),
];

/// A script's output often ends up in a log. So a line is cut where a password may begin.
fn without_secrets(text: &str) -> String {
    let mut hides_next = false;
    let line = |line: &str| {
        let upper = line.to_ascii_uppercase();
        let after_word =
            |at: usize| upper[at..].find([' ', '\t', '=', ',', '"', '\'']).map_or(line.len(), |gap| at + gap);
        let after = |words: &[&str]| words.iter().filter_map(|word| upper.find(word)).min();
        let is_rule = ["TABLE", "MAP"].iter().any(|word| upper.trim_start().starts_with(word));
        let named = after(&["PASSWORD"]).filter(|_| !is_rule);
        let is_setting = after(&["SETENV", "KAFKAOPTION"]).is_some();
        let set = after(&["PWD", "SECRET", "TOKEN", "KEY", "JAAS", "PASS"]).filter(|_| is_setting);
        let slashed = after(&["USERID", "ASMUSER"]).and_then(|at| Some(at + line[at..].find('/')?));
        let slashed = slashed.filter(|at| !(line[..*at].ends_with(':') && line[*at..].starts_with("//")));
        let cut = [named.map(after_word), set.map(after_word), slashed].into_iter().flatten().min();
        let was_hidden = std::mem::take(&mut hides_next);
        hides_next = (was_hidden || cut.is_some()) && line.trim_end().ends_with('&');
        match cut {
            _ if was_hidden => "***".into(),
            Some(at) => scrub(&line[..at]) + " ***",
            None => scrub(line),
        }
    };
    text.lines().map(line).collect::<Vec<_>>().join("\n")
}

fn print(path: &Path) -> Result<()> {
    let bytes = fs::read(path).map_err(|error| match error.kind() {
        std::io::ErrorKind::NotFound => usage(format!("there is no {} yet", path.display()), "START the group first"),
        _ => file_error("read", path, &error),
    })?;
    say(String::from_utf8_lossy(&bytes).trim_end());
    Ok(())
}

impl Console {
    pub(super) fn create_folders(&self) -> Result<()> {
        for (what, folder) in FOLDERS {
            let path = std::path::absolute(self.home().join(folder)).unwrap_or_else(|_| folder.into());
            let word = if path.is_dir() { "already exists" } else { "created" };
            fs::create_dir_all(&path).map_err(|error| file_error("make", &path, &error))?;
            say(format_args!("{what:<30} {}: {word}", path.display()));
        }
        Ok(())
    }

    /// A group's, the manager's, or one that is named by its path.
    fn named_file(&self, words: &mut Words<'_>, of_group: fn(&Path, &str) -> PathBuf) -> Result<PathBuf> {
        let name = if words.eat(MANAGER_WORDS) { MANAGER } else { words.value("the name")? };
        words.end()?;
        match name.trim_start_matches("./") {
            bare if bare.eq_ignore_ascii_case("GLOBALS") => Ok(self.home().join("GLOBALS")),
            _ if name.contains(['/', '.']) => Ok(self.home().join(name)),
            _ => check_name("group", name).map(|()| of_group(self.home(), name)),
        }
    }

    fn run_program(&self, command: &mut Command, what: &str) -> Result<()> {
        // It must not take a script's next lines.
        let input = if self.input.has_terminal() { Stdio::inherit() } else { Stdio::null() };
        match command.stdin(input).status() {
            Ok(status) if status.success() => Ok(()),
            Ok(status) => Err(usage(format!("{what} has ended with {status}"), "see what it has printed")),
            Err(error) => Err(usage(format!("cannot run {what}: {error}"), "install it, or name another")),
        }
    }

    pub(super) fn edit(&self, words: &mut Words<'_>) -> Result<()> {
        if !words.eat(&["PARAMS", "PARAM"]) {
            return Err(words.unexpected(&words.peek()));
        }
        let path = self.named_file(words, parameter_file)?;
        let set = ["VISUAL", "EDITOR"]
            .iter()
            .filter_map(|name| std::env::var(name).ok())
            .find(|value| !value.trim().is_empty());
        let editor = self.editor.clone().or(set).or(self.input.has_terminal().then(|| "vi".into()));
        let editor = editor.ok_or_else(|| {
            usage("a script has no terminal to edit in", format!("write {} beforehand", path.display()))
        })?;
        // It will hold a login, so only its owner may read it.
        let _ = path.parent().map(fs::create_dir_all);
        let is_new = File::options().write(true).create_new(true).mode(0o600).open(&path).is_ok();
        let mut parts = editor.split_whitespace();
        let outcome = self.run_program(
            Command::new(parts.next().unwrap_or_default()).args(parts).arg(Path::new(".").join(&path)),
            &editor,
        );
        if is_new && fs::metadata(&path).is_ok_and(|about| about.len() == 0) {
            let _ = fs::remove_file(&path);
        }
        outcome
    }

    pub(super) fn view(&self, words: &mut Words<'_>) -> Result<()> {
        match &*words.keyword() {
            "PARAMS" | "PARAM" => {
                let (text, _) = strait_params::read_text(&self.named_file(words, parameter_file)?, None)?;
                say(without_secrets(&text));
                Ok(())
            }
            "REPORT" => print(&self.named_file(words, report_file)?),
            "GGSEVT" => print(&event_file(self.home())),
            other => Err(words.unexpected(other)),
        }
    }

    pub(super) fn shell(&self, words: &mut Words<'_>) -> Result<()> {
        words.clone().raw("the command")?;
        self.run_program(Command::new("/bin/sh").args(["-c", words.rest()]), "the command")
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_viewed_file_has_no_password() {
        let secret = "userid u, Password hunter2\nUSERID u/hunter2 -- see http://x\nUSERID u,PASSWORD,hunter2\nSOURCEDB mysql://u:hunter2@h/d\nUSERID u, PASSWORD &\n hunter2\n\
                      SETENV (MYSQL_PWD = \"hunter2\")\nKAFKAOPTION sasl.password hunter2\nTRANLOGOPTIONS ASMUSER a, ASMPASSWORD hunter2";
        let shown = super::without_secrets(secret);
        assert!(!shown.contains("hunter2") && shown.starts_with("userid u, Password ***\nUSERID u ***\n"), "{shown}");
        let plain = "EXTTRAIL ./dirdat/aa\nTABLE app.users, COLSEXCEPT (password), KEYCOLS (id);";
        assert_eq!(super::without_secrets(plain), plain);
    }
}
