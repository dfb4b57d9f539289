//! Standard output, and questions.

use std::io::{IsTerminal, Write};
use std::time::Duration;
use strait_runtime::{Code, Error, Result, one_line, printable};

/// Returns false once nobody reads any more, as after `| head`.
pub fn say(text: impl std::fmt::Display) -> bool {
    writeln!(std::io::stdout(), "{}", printable(text)).is_ok()
}

/// Anything but a yes is a no. So is silence from a pipe, so that a script never hangs on a question.
pub async fn confirm(question: &str) -> bool {
    let _ = write!(std::io::stderr(), "{} [y/N] ", printable(question));
    let is_terminal = std::io::stdin().is_terminal();
    let reading = tokio::task::spawn_blocking(|| std::io::stdin().lines().next()?.ok());
    let patience = if is_terminal { Duration::MAX } else { Duration::from_secs(1) };
    let answer = tokio::time::timeout(patience, reading).await.ok().and_then(Result::ok).flatten();
    if !is_terminal {
        let _ = writeln!(std::io::stderr());
    }
    answer.is_some_and(|answer| matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

/// Fails unless the user has `agreed` with --yes, or agrees now.
pub async fn require_consent(agreed: bool, question: &str) -> Result<()> {
    if agreed || confirm(question).await {
        return Ok(());
    }
    Err(Error::new(Code::Usage, "nothing was changed").remedy("answer y, or pass --yes"))
}

/// Rows as left-aligned columns.
pub fn table(rows: &[Vec<String>]) -> String {
    let rows: Vec<Vec<_>> = rows.iter().map(|row| row.iter().map(one_line).collect()).collect();
    let width = |column: usize| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max().unwrap_or(0)
    };
    let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let line = |row: &Vec<String>| {
        let cells: String = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        cells.trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}
