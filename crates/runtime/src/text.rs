//! Names and values come from other people's databases. Shown to an operator, they stay text.

use std::fmt::Display;
use strait_schemas::TableName;

/// Whether a terminal or a log viewer would act on a character: control codes, line separators, and the marks that
/// reverse the direction of text.
fn is_active(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escaped(text: &str, kept: &[char]) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if is_active(character) && !kept.contains(&character) {
            // JSON reads this form too, so printed JSON keeps its meaning.
            shown.push_str(&format!("\\u{:04x}", u32::from(character)));
        } else {
            shown.push(character);
        }
    }
    shown
}

/// Text of several lines, with escapes such as `\u001b` for whatever else a terminal would act on.
pub fn printable(text: impl Display) -> String {
    escaped(&text.to_string(), &['\n', '\t'])
}

/// As [`printable`], with line breaks escaped too.
pub fn one_line(text: impl Display) -> String {
    escaped(&text.to_string(), &[])
}

/// One argument of a command that a remedy prints, quoted for a shell. A character that cannot be printed becomes
/// `?`, which in a table's pattern still matches it.
pub fn shell_word(word: impl Display) -> String {
    let word = word.to_string().replace(is_active, "?");
    // Only a character zero cannot be quoted, and none is left.
    shlex::try_quote(&word).unwrap_or_default().into_owned()
}

/// The part of a remedy that says how to exclude a table, in a file and on the command line.
pub fn leave_out(table: &TableName) -> String {
    let pattern = table.pattern();
    format!("leave it out (TABLEEXCLUDE {pattern}, or --exclude {})", shell_word(&pattern))
}

#[cfg(test)]
mod tests {
    use super::{one_line, printable, shell_word};

    #[test]
    fn nothing_drives_a_terminal() {
        assert_eq!(printable("größe\x1b[2J\r\u{9b}\u{202e}\n\tb"), "größe\\u001b[2J\\u000d\\u009b\\u202e\n\tb");
        assert_eq!(one_line("a\nb"), "a\\u000ab");
    }

    #[test]
    fn a_shell_reads_a_word_back_as_it_was() {
        for word in ["public.orders", "public.\"a b\"", "\"$(touch x)\"", "\"it's `id`; *\""] {
            let script = format!("printf %s {}", shell_word(word));
            let output = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
            assert_eq!(String::from_utf8(output.stdout).unwrap(), word);
        }
        assert_eq!(shell_word("a\nb"), "'a?b'");
    }
}
