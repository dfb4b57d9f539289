//! What a handler's keywords give for one table's changes.

use crate::targets::kafka::format::style::{Event, write_json};
use crate::targets::kafka::record::{Action, SERIAL_PLACE};
use base64::Engine as _;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;
use strait_params::handler::{Formatter, Keyword, Template};
use strait_runtime::{Code, Error, Result};
use strait_schemas::{Cell, TableDef, Value, calendar};

const OP_NAMES: [&str; 4] = ["INSERT", "UPDATE", "DELETE", "TRUNCATE"];

pub struct Keywords {
    pub formatter: Arc<Formatter>,
    def: TableDef,
    pub table: String,
    commit_zone: TimeZone,
    clock_zone: TimeZone,
}

fn op_number(action: Action) -> usize {
    match action {
        Action::Create | Action::Read => 0,
        Action::Update => 1,
        Action::Delete => 2,
        Action::Truncate => 3,
    }
}

/// Always with six places.
fn write_moment(out: &mut Vec<u8>, moment: Timestamp, zone: &TimeZone, separator: u8) {
    let seconds = moment.as_microsecond().div_euclid(1_000_000) + i64::from(zone.to_offset(moment).seconds());
    calendar::write_date(out, seconds.div_euclid(86_400));
    out.push(separator);
    calendar::write_time(out, seconds.rem_euclid(86_400) * 1_000_000);
    let _ = write!(out, ".{:06}", moment.as_microsecond().rem_euclid(1_000_000));
}

fn token<'e>(event: &Event<'e>, name: &str) -> Option<&'e str> {
    event.tokens.iter().find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, value)| &**value)
}

/// In name order, and without those that are Strait's own.
fn tokens<'e>(event: &Event<'e>) -> BTreeMap<&'e str, &'e str> {
    event
        .tokens
        .iter()
        .filter(|(name, _)| !name.starts_with("strait."))
        .map(|(name, value)| (&**name, &**value))
        .collect()
}

impl Keywords {
    pub fn new(formatter: Arc<Formatter>, def: &TableDef) -> Self {
        let zone = |is_local| if is_local { TimeZone::system() } else { TimeZone::UTC };
        Self {
            table: def.name.parts().collect::<Vec<_>>().join("."),
            def: def.clone(),
            commit_zone: zone(formatter.has_local_commit_times),
            clock_zone: zone(formatter.has_local_clock),
            formatter,
        }
    }

    fn unresolved(&self, what: impl std::fmt::Display) -> Error {
        Error::new(Code::Mapping, format!("the handler's template {what} {}", self.table))
            .remedy("correct the template, or leave that table out")
    }

    /// A truncate has no row, and so gives nothing.
    fn write_cell(&self, at: usize, event: &Event<'_>, out: &mut Vec<u8>) -> Result<()> {
        // An update's new image lacks a large value that it has left alone.
        let rows = event.op.into_iter().flat_map(|op| op.after().into_iter().chain(op.before()));
        match rows.map(|row| &row[at]).find(|cell| !cell.is_absent()) {
            Some(Cell::Value(Value::Bytes(bytes))) => {
                out.extend(base64::prelude::BASE64_STANDARD.encode(bytes).bytes())
            }
            Some(Cell::Value(value)) => value.write_text(out),
            None if event.op.is_some() => {
                let error =
                    self.unresolved(format_args!("needs column {}, which the log lacks of", self.def.columns[at].name));
                return Err(error.remedy(format!("on the source, run: {}", self.def.whole_rows_sql())));
            }
            _ => {}
        }
        Ok(())
    }

    fn write_text(&self, keyword: &Keyword, event: &Event<'_>, out: &mut Vec<u8>) -> Result<()> {
        let Event { action, stamp, .. } = event;
        let name = &self.def.name;
        let commit = || Timestamp::from_millisecond(stamp.commit_ms).unwrap_or_default();
        let mut text = |text: &str| out.extend_from_slice(text.as_bytes());
        match keyword {
            Keyword::Text(own) => text(own),
            Keyword::QualifiedTable => text(&self.table),
            Keyword::Catalog => text(name.container.as_deref().unwrap_or_default()),
            Keyword::Schema => text(&name.schema),
            Keyword::Table => text(&name.table),
            Keyword::Token(name) => text(token(event, name).unwrap_or_default()),
            Keyword::OpName => text(OP_NAMES[op_number(*action)]),
            Keyword::OpKey => text(&self.formatter.op_keys[op_number(*action)]),
            Keyword::TransactionId => text(event.transaction),
            Keyword::ByTable(texts) => text(texts.get(&self.table).ok_or_else(|| self.unresolved("has no entry for"))?),
            Keyword::Position => out.extend_from_slice(&SERIAL_PLACE),
            Keyword::Csn => write_json(out, &stamp.position.csn),
            Keyword::Seq => write_json(out, &stamp.position.seq),
            Keyword::CommitMicros => write_json(out, &commit().as_microsecond()),
            Keyword::NowMicros => write_json(out, &Timestamp::now().as_microsecond()),
            Keyword::CommitTime => write_moment(out, commit(), &self.commit_zone, b' '),
            Keyword::Now { is_iso } => {
                write_moment(out, Timestamp::now(), &self.clock_zone, if *is_iso { b'T' } else { b' ' });
            }
            Keyword::KeyColumns => write_json(out, &Vec::from_iter(self.key().map(|at| &self.def.columns[at].name))),
            Keyword::Tokens => write_json(out, &tokens(event)),
            Keyword::KeyValues(separator) => {
                for (number, at) in self.key().enumerate().filter(|_| event.op.is_some()) {
                    out.extend_from_slice(if number == 0 { b"" } else { separator.as_bytes() });
                    self.write_cell(at, event, out)?;
                }
            }
            Keyword::Column(names) => {
                let find =
                    |name: &str| self.def.columns.iter().position(|column| column.name.eq_ignore_ascii_case(name));
                let at = names.get(&self.table).and_then(find).ok_or_else(|| self.unresolved("names no column of"))?;
                self.write_cell(at, event, out)?;
            }
            Keyword::Lower(inner) | Keyword::Upper(inner) => {
                let change = if matches!(keyword, Keyword::Lower(_)) { str::to_lowercase } else { str::to_uppercase };
                for chunk in self.render(inner, event)?.utf8_chunks() {
                    out.extend(change(chunk.valid()).bytes().chain(chunk.invalid().iter().copied()));
                }
            }
        }
        Ok(())
    }

    /// With none of its own, GoldenGate takes all columns for a table's key.
    fn key(&self) -> impl Iterator<Item = usize> {
        self.def.key.iter().copied().chain((0..self.def.columns.len()).filter(|_| self.def.key.is_empty()))
    }

    pub fn render(&self, template: &Template, event: &Event<'_>) -> Result<Vec<u8>> {
        let mut out = Vec::new();
        template.0.iter().try_for_each(|keyword| self.write_text(keyword, event, &mut out)).map(|()| out)
    }

    /// A meta column's value, as JSON. None of those can fail.
    pub fn write_meta(&self, keyword: &Keyword, event: &Event<'_>, out: &mut Vec<u8>) {
        let start = out.len();
        let _ = self.write_text(keyword, event, out);
        match keyword {
            Keyword::KeyColumns | Keyword::Tokens | Keyword::Seq | Keyword::CommitMicros | Keyword::NowMicros => {}
            Keyword::Token(name) if token(event, name).is_none() => out.extend_from_slice(b"null"),
            Keyword::Position | Keyword::Csn | Keyword::CommitTime | Keyword::Now { .. } => {
                out.insert(start, b'"');
                out.push(b'"');
            }
            _ => {
                let text = out.split_off(start);
                write_json(out, &String::from_utf8_lossy(&text));
            }
        }
    }
}
