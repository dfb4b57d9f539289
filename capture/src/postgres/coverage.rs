//! Which tables the rules select, and which of those the stream does not carry. No I/O.

use super::survey::{Obstacle, Table, alter_publication_sql};
use std::collections::BTreeMap;
use strait_bus::Uncovered;
use strait_params::CaptureConfig;
use strait_schemas::TableId;

/// A wildcard passes over the tables that belong to an extension, which makes them on the target too.
pub fn is_selected(config: &CaptureConfig, table: &Table) -> bool {
    let is_named = || config.tables.iter().any(|rule| !rule.source.table.is_wild() && rule.source.matches(&table.name));
    strait_mapping::selects(config, &table.name) && (!table.is_of_extension || is_named())
}

/// `tables` are all that the database has. `is_published` says whether one is in the publication, or can be added.
pub fn uncovered(
    config: &CaptureConfig,
    publication: &str,
    tables: &[Table],
    is_published: impl Fn(&Table) -> bool,
) -> Vec<Uncovered> {
    let by_id: BTreeMap<_, _> = tables.iter().map(|table| (table.id, table)).collect();
    // An heir that the user has excluded by name is left out on purpose.
    let is_missed = |heir: &&TableId| {
        by_id.get(heir).is_none_or(|heir| !is_selected(config, heir) && !strait_mapping::excludes(config, &heir.name))
    };
    let fault = |table: &Table| {
        let (reason, remedy) = if let Some(Obstacle { reason, remedy }) = &table.obstacle {
            ((*reason).into(), remedy.clone())
        } else if !table.without_identity.is_empty() {
            let fixes = table.identity_fixes().collect::<Vec<_>>().join(" ");
            ("it has no replica identity".into(), format!("give it a primary key, or run: {fixes}"))
        } else if !is_published(table) {
            let sql = alter_publication_sql(publication, "ADD", &table.name);
            ("this login could not add it to the publication".into(), format!("as its owner, run: {sql}"))
        } else {
            let heir = by_id.get(table.heirs.iter().find(is_missed)?).map(|heir| heir.name.pattern());
            let heir = heir.unwrap_or_else(|| "a foreign table".into());
            (
                format!("some of its rows are in tables that inherit from it and are not selected, such as {heir}"),
                "select those too, and MAP them to the table that is to hold their rows; or exclude them".into(),
            )
        };
        Some(Uncovered { table: table.name.clone(), reason, remedy })
    };
    tables.iter().filter(|table| is_selected(config, table)).filter_map(fault).collect()
}
