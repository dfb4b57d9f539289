//! Copies sequences and auto-increment counters, which no log holds, so that the first insert after a cut-over succeeds.

use super::sink::Sink;
use crate::apply::ddl::describe_one;
use crate::destination::Catalog;
use crate::model::Checkpoints;
use std::collections::BTreeMap;
use strait_bus::TableRecord;
use strait_databases::{Database, Sequence};
use strait_mapping::{Mapper, map_groups, pair_columns};
use strait_params::SinkConfig;
use strait_runtime::{Login, Result};
use strait_schemas::{Column, ColumnDefault, TableName};

/// By target table and column name, that column and the number that its counter is to give next.
type Wanted = BTreeMap<(TableName, String), (Column, i128)>;

fn has_counter(column: &&Column) -> bool {
    column.identity || matches!(column.default, Some(ColumnDefault::Sequence(_)))
}

impl Sink {
    /// Several tables may go into one, which then needs the highest of their counters.
    async fn add_wanted(
        &self,
        wanted: &mut Wanted,
        config: &SinkConfig,
        record: &TableRecord,
        source: &mut dyn Database,
        target: &mut dyn Catalog,
    ) -> Result<()> {
        let own = record.source_def();
        for (at, column) in record.def.columns.iter().enumerate() {
            let Some(column) = own.counterpart(column).filter(has_counter) else { continue };
            let Some(next) = source.counter(&own.name, &column.name).await? else { continue };
            for maps in map_groups(config, &record.def.name) {
                let Some(table) = describe_one(target, &maps.target).await? else { continue };
                let mapper = Mapper::new(maps.rules[0].0, &record.def, Some(&table.def), &self.surroundings)?;
                if let Some(place) = mapper.carrier(at).and_then(|at| pair_columns(mapper.output(), &table.def)[at]) {
                    let column = &table.def.columns[place];
                    let (_, highest) =
                        wanted.entry((maps.target, column.name.clone())).or_insert((column.clone(), next));
                    *highest = next.max(*highest);
                }
            }
        }
        Ok(())
    }

    /// Those of columns, and the sequences that no column owns.
    async fn read_counters(&self, source: &Login, target: &mut dyn Catalog) -> Result<(Wanted, Vec<Sequence>)> {
        let state = self.stream.state().await?;
        let config = self.config_for(&state);
        let checkpoints: Checkpoints = target.checkpoints().await?.into_iter().collect();
        let mut source = strait_databases::connect_to_source(source).await?;
        let is_applied = |record: &&TableRecord| {
            record.left.is_none() && checkpoints.of_source(record.def.id).any(|row| row.is_mapped)
        };
        let records: Vec<_> = state.tables.values().filter(is_applied).collect();
        let schemas: Vec<_> = records.iter().map(|record| record.source_def().name.schema.as_str()).collect();
        let sequences = source.free_sequences(&schemas).await?;
        let mut wanted = Wanted::new();
        for record in records {
            self.add_wanted(&mut wanted, &config, record, &mut *source, target).await?;
        }
        Ok((wanted, sequences))
    }

    /// Fails unless the source's counters can be read.
    pub async fn check_counters(&self, source: &Login) -> Result<()> {
        self.read_counters(source, &mut *self.connector.connect().await?).await.map(drop)
    }

    /// Says what it did, a line for each counter.
    pub async fn copy_counters(&self, source: &Login) -> Result<Vec<String>> {
        let mut target = self.connector.connect().await?;
        let (wanted, sequences) = self.read_counters(source, &mut *target).await?;
        let mut lines = Vec::new();
        for ((table, name), (column, next)) in wanted {
            let is_set = target.set_counter(&table, &column, next).await;
            lines.push(
                match is_set.map_err(|error| error.context(format_args!("cannot set the counter of {table}")))? {
                    true => format!("{table}: {name} goes on at {next}"),
                    false => format!("{table}: {name} has no counter on the target; the source's next value is {next}"),
                },
            );
        }
        for sequence @ Sequence { name, next, .. } in &sequences {
            lines.push(match target.set_sequence(sequence).await? {
                true => format!("sequence {name} goes on at {next}"),
                false => format!("sequence {name} has no counterpart on the target; its next value is {next}"),
            });
        }
        Ok(lines)
    }
}
