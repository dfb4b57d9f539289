//! The parameter files that `strait replicate` writes, and what becomes of a user's edits to them.
//!
//! A record in `dirchk/` has what the arguments last came to. A file that differs from it is the user's, and is run as it
//! is. Arguments are never passed over for that: one that has changed is refused until the file says the same.

use crate::files::write_private;
use crate::text::{invalid, read_text};
use std::path::{Path, PathBuf};
use strait_runtime::{Result, scrub};

/// The lines that say where the stream is. A file keeps them when a later command lacks their flags or variables.
const BUS_KEYWORDS: [&str; 3] = ["KAFKA", "REGISTRY", "NAMESPACE"];

const PROMISE: &str = "which keeps your edits below this line";

fn signature(name: &str) -> String {
    format!("-- Written by `strait replicate --name {name}`")
}

pub(crate) fn first_line(name: &str) -> String {
    format!("{}, {PROMISE}.", signature(name))
}

fn text_of(path: &Path) -> Option<String> {
    read_text(path, None).ok().map(|(text, _)| text)
}

/// Whether `strait replicate` wrote it under `name`.
pub(crate) fn is_for(path: &Path, name: &str) -> bool {
    text_of(path).is_some_and(|text| text.starts_with(&signature(name)))
}

fn lines(text: &str) -> Vec<&str> {
    text.lines().skip(1).map(str::trim).filter(|line| !line.is_empty()).collect()
}

fn without_secrets(line: &str) -> String {
    match line.split_whitespace().collect::<Vec<_>>()[..] {
        ["KAFKAOPTION", name, ..] => format!("KAFKAOPTION {name} ***"),
        _ => scrub(line).to_string(),
    }
}

/// What the `edited` file lacks of the change from `old` arguments to `new` ones.
fn missing_edits(edited: &str, old: &str, new: &str) -> Vec<String> {
    let [edited, old, new] = [edited, old, new].map(lines);
    let is_of_bus = |line: &str| BUS_KEYWORDS.iter().any(|keyword| line.starts_with(keyword));
    let to_remove = old.iter().filter(|line| !new.contains(line) && edited.contains(line) && !is_of_bus(line));
    let to_add = new.iter().filter(|line| !old.contains(line) && !edited.contains(line));
    let removals = to_remove.map(|line| format!("remove: {}", without_secrets(line)));
    removals.chain(to_add.map(|line| format!("add: {}", without_secrets(line)))).collect()
}

pub(crate) struct File {
    pub path: PathBuf,
    pub record: PathBuf,
}

impl File {
    pub fn new(home: &Path, path: PathBuf) -> Self {
        let record = home.join("dirchk").join(path.file_name().unwrap_or_default()).with_extension("written");
        Self { path, record }
    }

    /// Its text and its record's, if they differ. A file that has come here without its record may have any edits, unless
    /// its first line is that of the first release, which kept none.
    pub fn edited(&self) -> Option<(String, String)> {
        let text = text_of(&self.path)?;
        let keeps_edits = text.lines().next()?.contains(PROMISE);
        let record = text_of(&self.record).or_else(|| keeps_edits.then(String::new))?;
        (lines(&text) != lines(&record)).then_some((text, record))
    }

    /// Whether it is to be run as it is, where the arguments now come to `text`.
    pub fn is_kept(&self, name: &str, text: &str) -> Result<bool> {
        let path = self.path.display();
        if self.path.exists() && !is_for(&self.path, name) {
            return Err(invalid(format!("{path} exists, and `strait replicate` did not write it"))
                .remedy("choose another name with --name"));
        }
        let Some((edited, record)) = self.edited().filter(|(edited, _)| lines(edited) != lines(text)) else {
            return Ok(false);
        };
        let edits = missing_edits(&edited, &record, text);
        if edits.is_empty() {
            return Ok(true);
        }
        Err(invalid(format!("{path} has been edited, and does not say all that the arguments do"))
            .remedy(format!("delete it, to have it written anew. Or edit it further:\n{}", edits.join("\n"))))
    }

    pub fn save(&self, text: &str, is_kept: bool) -> Result<()> {
        if !is_kept {
            write_private(&self.path, text)?;
        }
        write_private(&self.record, text)
    }

    /// Makes a change that is not the user's.
    pub fn amend(&self, change: impl Fn(&str) -> String) -> Result<()> {
        write_private(&self.path, &change(&read_text(&self.path, None)?.0))?;
        text_of(&self.record).map_or(Ok(()), |record| write_private(&self.record, &change(&record)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edited_file_must_follow_changed_arguments() {
        let old = "--\nSOURCEDB postgres://app:one@db/shop\nKAFKA k:9092\nTABLE *.*;\n";
        let edited = old.replace("*.*", "public.*").replace('\n', " \r\n");
        assert_eq!(missing_edits(&edited, old, old), [""; 0]);
        assert_eq!(missing_edits(&edited, old, &old.replace("KAFKA k:9092\n", "")), [""; 0]);
        let new = old.replace("one", "two") + "KAFKAOPTION sasl.password three\n";
        let login = "SOURCEDB postgres://app:***@db/shop";
        let expected =
            [format!("remove: {login}"), format!("add: {login}"), "add: KAFKAOPTION sasl.password ***".into()];
        assert_eq!(missing_edits(&edited, old, &new), expected);
        let followed = edited.replace("one", "two") + "KAFKAOPTION sasl.password three";
        assert_eq!(missing_edits(&followed, old, &new), [""; 0]);
    }
}
