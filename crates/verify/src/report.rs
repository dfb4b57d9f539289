//! What a comparison found, as text, JSON or a page. Scripts read the JSON, so its fields are only ever added.

use serde::Serialize;
use std::fmt::{self, Write};

/// Text shows this many differences of a table, unless it is to show what a repair would do.
const SHOWN: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Missing,
    Extra,
    Different,
}

#[derive(Debug, Serialize)]
pub struct ColumnDifference {
    pub name: String,
    pub source: String,
    pub target: String,
}

#[derive(Debug, Serialize)]
pub struct Difference {
    pub kind: Kind,
    pub key: String,
    pub columns: Vec<ColumnDifference>,
}

#[derive(Debug, Default, Serialize)]
pub struct TableReport {
    /// Empty for databases with no stream between them.
    pub sink: String,
    pub source: String,
    pub target: String,
    pub source_rows: u64,
    pub target_rows: u64,
    pub in_flight: u64,
    /// Those of the rows in flight that the sink has not applied, so that nothing is known of them.
    pub unknown: u64,
    /// With none, a difference's `key` is made of the row's first columns.
    #[serde(skip)]
    pub has_key: bool,
    pub differences: Vec<Difference>,
    /// Further identities whose rows differ.
    pub unlisted: u64,
    pub repaired: usize,
    /// Why it is no copy that can be compared.
    pub skipped: Option<&'static str>,
    pub error: Option<String>,
    pub notes: Vec<String>,
}

impl Difference {
    fn word(&self, is_plan: bool) -> &'static str {
        let words = match self.kind {
            Kind::Missing => ["missing", "would insert"],
            Kind::Extra => ["extra", "with --delete-extra, would delete"],
            Kind::Different => ["different", "would update"],
        };
        words[usize::from(is_plan)]
    }
}

impl fmt::Display for ColumnDifference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is {} on the source and {} on the target", self.name, self.source, self.target)
    }
}

impl TableReport {
    pub(crate) fn list(&mut self, differences: impl Iterator<Item = Difference>) {
        self.differences = differences.collect();
        self.differences.sort_by(|a, b| (a.key.len(), &a.key).cmp(&(b.key.len(), &b.key)));
    }

    fn title(&self, arrow: &str) -> String {
        let colon = if self.sink.is_empty() { "" } else { ": " };
        format!("{}{colon}{} {arrow} {}: {}", self.sink, self.source, self.target, self.summary())
    }

    /// Whether it is known to be the same on both sides now, or is not meant to be.
    pub fn is_sound(&self) -> bool {
        self.error.is_none() && self.unknown == 0 && !self.differs()
    }

    /// Whether it is known to differ still.
    pub fn differs(&self) -> bool {
        self.unlisted > 0 || self.repaired < self.differences.len()
    }

    fn summary(&self) -> String {
        if let Some(why) = self.skipped {
            return format!("skipped: {why}");
        }
        let count = |kind| self.differences.iter().filter(|difference| difference.kind == kind).count() as u64;
        let counts = [
            (count(Kind::Missing), "missing"),
            (count(Kind::Extra), "extra"),
            (count(Kind::Different), "different"),
            (self.unlisted, "more that are not listed"),
            (self.repaired as u64, "repaired"),
            (self.in_flight - self.unknown, "in flight"),
            (
                self.unknown,
                if self.sink.is_empty() { "that changed meanwhile" } else { "that the sink has yet to apply" },
            ),
        ];
        let counts = counts.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!(", {count} {what}"));
        let verdict = match (&self.error, self.differences.is_empty() && self.unlisted == 0) {
            (Some(_), true) => return "not compared".into(),
            (None, true) if self.unknown > 0 => "not known",
            (None, true) => "equal",
            (_, false) => "differs",
        };
        format!("{verdict}, {} rows{}", self.source_rows, counts.collect::<String>())
    }

    /// With `is_plan`, it lists all that a repair would do.
    pub fn text(&self, is_plan: bool) -> String {
        let mut text = self.title("->");
        let shown = if is_plan { usize::MAX } else { SHOWN };
        for difference in self.differences.iter().take(shown) {
            let columns: Vec<_> = difference.columns.iter().map(ToString::to_string).collect();
            let colon = if columns.is_empty() { "" } else { ": " };
            let _ = write!(text, "\n  {} {}{colon}{}", difference.word(is_plan), difference.key, columns.join("; "));
        }
        let more =
            (self.differences.len() > shown).then(|| format!("--format json lists all {}", self.differences.len()));
        for line in self.notes.iter().chain(&more).chain(&self.error) {
            let _ = write!(text, "\n  {line}");
        }
        text
    }
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// It loads nothing, and runs nothing.
pub fn page(tables: &[TableReport]) -> String {
    let mut page = String::from(
        "<!DOCTYPE html>\n<html lang=\"en\"><meta charset=\"utf-8\"><title>Strait: comparison</title>\n<style>\
         body{font:15px system-ui,sans-serif;margin:2em}table{border-collapse:collapse}h2{font-size:1.1em}\
         td,th{border:1px solid #bbb;padding:.3em .6em;text-align:left;white-space:pre-wrap}.unsound{color:#b00020}</style>\n",
    );
    let sound = tables.iter().filter(|table| table.is_sound() && table.skipped.is_none()).count();
    let _ = writeln!(page, "<h1>{sound} of {} tables are equal</h1>", tables.len());
    for table in tables.iter().filter(|table| !table.is_sound()).chain(tables.iter().filter(|table| table.is_sound())) {
        let class = if table.is_sound() { "sound" } else { "unsound" };
        let _ = writeln!(page, "<h2 class=\"{class}\">{}</h2>", escaped(&table.title("→")));
        page.extend(table.notes.iter().chain(&table.error).map(|line| format!("<p>{}</p>\n", escaped(line))));
        if table.differences.is_empty() {
            continue;
        }
        page += "<table><tr><th>Row</th><th>Key</th><th>Column</th><th>Source</th><th>Target</th></tr>\n";
        for difference in &table.differences {
            let columns = difference.columns.iter().map(|column| [&*column.name, &column.source, &column.target]);
            for cells in columns.chain(difference.columns.is_empty().then_some([""; 3])) {
                let cells = [difference.word(false), &difference.key].into_iter().chain(cells);
                let _ = writeln!(
                    page,
                    "<tr>{}</tr>",
                    cells.map(|cell| format!("<td>{}</td>", escaped(cell))).collect::<String>()
                );
            }
        }
        page += "</table>\n";
    }
    page + "</html>"
}
