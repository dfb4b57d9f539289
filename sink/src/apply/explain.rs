//! An error about one change, in an operator's terms.

use crate::destination::Transaction;
use crate::plan::{SourceEvent, Task};
use strait_params::{ErrorRules, SinkConfig, Toggle};
use strait_runtime::{Code, Error, shell_word};
use strait_schemas::{Csn, IfMissing, TableName};

/// Adds the table, key, position and statement.
pub fn name_change(mut error: Error, task: &Task<'_>, target: &dyn Transaction) -> Error {
    let binding = &task.binding;
    let position = task.position();
    let entering =
        task.changes().find(|change| error.code == Code::MissingRow && change.if_missing == IfMissing::Insert);
    if let Some(column) = entering.and(task.lacks()) {
        error.message += &format!("; it may have just entered the filter, and the log lacks its column {column}");
        error.remedy = Some(format!("insert the row, and on the source run: {}", binding.input.whole_rows_sql()));
    }
    if let Some(change) = task.changes().last() {
        error.message += &format!("\nstatement: {}", target.explain(binding, change));
    }
    let subject = match task.event {
        SourceEvent::Row(change) => {
            format!("{} row {} of", change.op.name(), change.table.describe_key(change.op.subject()))
        }
        SourceEvent::Truncate { .. } => "truncate".into(),
        SourceEvent::Cascade { change, .. } => format!(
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

/// What to mend, so that the change can be applied. `table` is the source's.
pub(super) fn mending(error: &Error, config: &SinkConfig, table: &TableName) -> String {
    let table = shell_word(table.pattern());
    let restore = format!(
        "something else has changed the target: put the row back, or load the table again: strait load {} {table}",
        config.name
    );
    let advice = match error.code {
        Code::MissingRow => &restore,
        Code::DuplicateRow => {
            "if the target has a unique key that the source lacks, or that ignores more, drop that key. \
             If something else has written the row that is in the way, remove it"
        }
        // An old row is not checked before it is sent.
        Code::ValueDoesNotFit if error.native.as_deref() == Some("22021") => strait_mapping::REPLACE_ZERO,
        Code::ValueDoesNotFit => "alter the target's column so that it holds the value",
        Code::Mapping => "correct the MAP",
        _ => "mend the target",
    };
    let own = error.remedy.as_ref().map(|fix| fix.replace("strait load SINK", &format!("strait load {}", config.name)));
    own.unwrap_or_else(|| advice.into())
}

/// Adds the ways past an error. `table` is the source's, and `csn` its transaction, if that is in the stream.
pub fn with_remedies(error: Error, config: &SinkConfig, table: &TableName, csn: Option<Csn>) -> Error {
    let group = &config.handle;
    let mut ways = vec![mending(&error, config, table), format!("and start again: {}", group.start_sink())];
    ways.extend(csn.map(|csn| format!("or move its transaction to the discard file: {}", group.skip(csn))));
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
