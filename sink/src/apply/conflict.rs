//! An error about one change, in an operator's terms.

use super::{Origin, Task};
use crate::binding::Binding;
use strait_databases::Database;
use strait_params::{ErrorRules, SinkConfig, Toggle};
use strait_runtime::{Code, Error, shell_word};
use strait_schemas::{Cell, Change, Csn, IfMissing, Op, Row, TableName, Value};

/// What the sink's set-based statement comes to for this one change. It goes to logs, so it has a ? for every
/// value but the key's.
fn statement(database: &dyn Database, binding: &Binding, change: &Change) -> String {
    let value = |column: &usize, cell: &Cell| match cell {
        _ if !binding.source.key.contains(column) => "?".into(),
        Cell::Value(Value::Int(_) | Value::Bool(_) | Value::Decimal(_)) | Cell::Null | Cell::Absent => cell.to_string(),
        Cell::Value(Value::Bytes(_)) => database.quote_text(&cell.to_string()),
        Cell::Value(value) => {
            let more = if cell.payload_len() > 60 { "…" } else { "" };
            database.quote_text(&format!("{:.60}{more}", value.to_string()).replace(char::is_control, " "))
        }
    };
    let name = |column: &usize| database.quote_name(&binding.column(*column).name);
    let list = |row: &Row, columns: &[usize], separator: &str, item: &dyn Fn(&usize, &Cell) -> String| {
        let held = columns.iter().filter(|column| !row[**column].is_absent());
        held.map(|column| item(column, &row[*column])).collect::<Vec<_>>().join(separator)
    };
    let equal = |column: &usize, cell: &Cell| format!("{} = {}", name(column), value(column, cell));
    let (table, writable) = (database.quote_table(&binding.target.info.def.name), &binding.shape.writable);
    let condition = list(change.op.subject(), &binding.shape.identity, " AND ", &|column, cell| match cell {
        Cell::Null if binding.shape.is_keyed => format!("{} IS NULL", name(column)),
        _ => equal(column, cell),
    });
    match &change.op {
        Op::Insert { after } | Op::Read { after } => format!(
            "INSERT INTO {table} ({}) VALUES ({})",
            list(after, writable, ", ", &|column, _| name(column)),
            list(after, writable, ", ", &value)
        ),
        Op::Update { after, .. } => {
            format!("UPDATE {table} SET {} WHERE {condition}", list(after, writable, ", ", &equal))
        }
        Op::Delete { .. } => format!("DELETE FROM {table} WHERE {condition}"),
    }
}

/// Adds the table, key, position and statement.
pub fn name_change(mut error: Error, task: &Task<'_>, database: &dyn Database) -> Error {
    let (binding, position) = (&task.binding, task.position());
    let entering =
        task.changes().find(|change| error.code == Code::MissingRow && change.if_missing == IfMissing::Insert);
    if let Some(column) = entering.and(task.lacks()) {
        error.message += &format!("; it may have just entered the filter, and the log lacks its column {column}");
        error.remedy = Some(format!("insert the row, and on the source run: {}", binding.input.whole_rows_sql()));
    }
    if let Some(change) = task.changes().last() {
        error.message += &format!("\nstatement: {}", statement(database, binding, change));
    }
    let subject = match task.origin {
        Origin::Row(change) => {
            format!("{} row {} of", change.op.name(), change.table.describe_key(change.op.subject()))
        }
        Origin::Truncate(..) => "truncate".into(),
        Origin::Cascade(change, ..) => format!(
            "cascade the {} of row {} of {} to",
            change.op.name(),
            change.table.describe_key(change.op.subject()),
            change.table.name
        ),
    };
    error.context(format_args!(
        "cannot {subject} {} in {}, at position {position}",
        binding.input.name, binding.target.info.def.name
    ))
}

/// Adds the ways past it. `table` is the source's, and `csn` its transaction, if that is in the stream.
pub fn with_remedies(error: Error, config: &SinkConfig, table: &TableName, csn: Option<Csn>) -> Error {
    let (group, table) = (&config.handle, shell_word(table.pattern()));
    let restore = format!(
        "something else has changed the target: put the row back, or load the table again: strait load {} {table}",
        config.name
    );
    let advice = match error.code {
        Code::MissingRow => &restore,
        Code::DuplicateRow => {
            "something else has changed the target, or its keys are stricter: remove the row in the way"
        }
        Code::ValueDoesNotFit => "alter the target's column so that it holds the value",
        Code::Mapping => "correct the MAP",
        _ => "mend the target",
    };
    let mut ways =
        vec![error.remedy.clone().unwrap_or_else(|| advice.into()), format!("and start again: strait sink {group}")];
    ways.extend(csn.map(|csn| {
        format!("or move its transaction to the discard file: strait sink {group} --skiptransaction={csn}")
    }));
    let number = ErrorRules::number_of(&error).unwrap_or("DEFAULT");
    let is_collision = matches!(error.code, Code::MissingRow | Code::DuplicateRow) && error.remedy.is_none();
    let is_handled = config.maps.iter().all(|rule| rule.has(Toggle::HandleCollisions));
    let rules = [
        (is_collision && !is_handled).then(|| "HANDLECOLLISIONS".into()),
        Some(format!("REPERROR ({number}, DISCARD)")),
        csn.map(|_| format!("REPERROR ({number}, PARK)")),
    ];
    if !matches!(error.code, Code::LoadNeeded | Code::ChoiceNeeded) {
        ways.push(format!(
            "or put one of these above the MAP: {}",
            rules.into_iter().flatten().collect::<Vec<_>>().join(", ")
        ));
    }
    error.remedy(ways.join("\n"))
}
