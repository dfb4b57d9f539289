use std::sync::Arc;
use strait_bus::TableRecord;
use strait_mapping::{Mapper, Surroundings};
use strait_params::{Variables, parse_rule};
use strait_runtime::Result;
use strait_schemas::{Change, TableDef, Transaction};

/// The TABLE statements of the capture and its pumps, which make the source's rows what the stream has.
pub struct Upstream {
    pub mappers: Vec<Mapper>,
    /// The definition that rows come out under.
    pub output: Arc<TableDef>,
}

impl Upstream {
    /// For rows that are read from the source under `def`.
    pub fn new(record: &TableRecord, mut def: Arc<TableDef>, variables: &Variables) -> Result<Self> {
        let mut mappers = Vec::new();
        for (group, text) in record.shaping.iter().flat_map(|shaping| &shaping.rules) {
            let surroundings = Surroundings::new(group, false, variables);
            let mapper = Mapper::new(&parse_rule(text)?, &def, None, &surroundings)?;
            def = mapper.output().clone();
            mappers.push(mapper);
        }
        Ok(Self { mappers, output: def })
    }

    pub fn apply(&self, mut changes: Vec<Change>, transaction: &Transaction) -> Result<Vec<Change>> {
        for mapper in &self.mappers {
            for change in std::mem::take(&mut changes) {
                let Err(failure) = mapper.apply(&change, transaction, None, |mapped| changes.push(mapped)) else {
                    continue;
                };
                // The error goes to the stream's state, which must not have what a capture excludes.
                let is_published = |at: &usize| mapper.carrier(*at).is_some();
                let key: Vec<_> = change.table.key.iter().copied().filter(is_published).collect();
                let table = &change.table.name;
                let key = change.table.describe_columns(change.op.subject(), &key);
                return Err(
                    failure.context(format_args!("cannot load row {key} of {table} through the capture's TABLE"))
                );
            }
        }
        Ok(changes)
    }
}
