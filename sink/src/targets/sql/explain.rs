use crate::routing::Binding;
use strait_databases::Database;
use strait_schemas::{Cell, Change, Op, Row, Value};

/// What the sink's set-based statement comes to for this one change. It goes to logs, so it has a ? for every
/// value but the key's.
pub fn statement(database: &dyn Database, binding: &Binding, change: &Change) -> String {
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
    let table = database.quote_table(&binding.target.info.def.name);
    let writable = &binding.shape.writable;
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
