use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use strait_runtime::Error;
use unicode_width::UnicodeWidthStr;

/// The characters of a long line that are shown on each side of the caret.
const SHOWN: usize = 70;

pub struct SourceFile {
    pub path: PathBuf,
    pub text: String,
}

/// A spot in a parameter file. It prints as `file:line`.
#[derive(Clone)]
pub struct Place {
    pub(super) file: Arc<SourceFile>,
    pub(super) offset: usize,
    /// All that a macro makes has the place of its call.
    pub(super) is_macro: bool,
}

/// Whether a login stands on the line. A column that is called `password` or `userid` has no value after it.
fn may_hold_secret(line: &str) -> bool {
    let line = line.to_uppercase();
    let has_value =
        |rest: &str| rest.starts_with([' ', '\t']) && !rest.trim_start().starts_with(['=', ',', ')', '<', '>']);
    let keywords = ["PASSWORD", "USERID", "SETENV", "KAFKAOPTION"];
    line.contains("://")
        || line.contains("SETENV(")
        || keywords.iter().any(|word| line.split(word).skip(1).any(has_value))
}

impl Place {
    /// `error`, with the file, the line and a caret.
    pub fn locate(&self, error: Error) -> Error {
        let after = self.file.text[self.offset..].lines().next().unwrap_or_default();
        let before = self.file.text[..self.offset].rsplit('\n').next().unwrap_or_default();
        if self.is_macro {
            return self
                .locate_secret(error, &format!("{:.60}", after.split(['(', ' ', ';']).next().unwrap_or_default()));
        }
        if may_hold_secret(&format!("{before}{after}")) {
            return self.locate_secret(error, "");
        }
        let after: String = after.chars().take(SHOWN).collect();
        self.annotate(error, after.split("--").next().unwrap_or_default())
    }

    /// As [`Self::locate`], for a line that may hold a password: only `shown` stands for it.
    pub(crate) fn locate_secret(&self, error: Error, shown: &str) -> Error {
        Error { message: format!("{self}: {}\n  {shown} …\n  ^", error.message), ..error }
    }

    pub(crate) fn follows_password(&self) -> bool {
        let above = self.file.text[..self.offset].trim_end().rsplit('\n').next().unwrap_or_default();
        above.to_uppercase().contains("PASSWORD")
    }

    fn annotate(&self, error: Error, after: &str) -> Error {
        let before = self.file.text[..self.offset].rsplit('\n').next().unwrap_or_default().trim_start();
        let start = before.char_indices().rev().nth(SHOWN).map_or(0, |(at, _)| at);
        let printable = |text: &str| text.replace(char::is_control, " ");
        let before = printable(&before[start..]);
        let after = printable(after.trim_end());
        let indent = " ".repeat(before.width());
        Error { message: format!("{self}: {}\n  {before}{after}\n  {indent}^", error.message), ..error }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file.path.display(), self.file.text[..self.offset].matches('\n').count() + 1)
    }
}

/// The file's text may hold passwords.
impl fmt::Debug for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Place")
    }
}
