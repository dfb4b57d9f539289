//! What a cut-over needs of a sink: its tables, and a pause in which their definitions can be changed.

use super::sink::Sink;
use crate::destination::{Opening, Transaction};
use crate::model::TableState;
use crate::routing::{Binding, Route, SchemaHistory, StreamState};
use strait_databases::TypeChoices;
use strait_runtime::{Code, Error, Result};
use strait_schemas::{TableDef, TableName};

pub struct MappedTable {
    pub source: TableName,
    pub target: TableName,
    /// The target table is to hold the source's rows as they are, all of them, and no others.
    pub is_verbatim: bool,
    /// The columns whose types the user has chosen.
    pub chosen: Vec<String>,
}

/// While it is kept, the sink writes no row and alters no table.
pub struct Pause {
    _transaction: Box<dyn Transaction>,
}

impl Sink {
    /// Each table that the sink applies, also if something on the target stands in its way.
    pub async fn mapped_tables(&self) -> Result<Vec<MappedTable>> {
        let state = StreamState::from(self.stream.state().await?);
        let (mut destination, checkpoints) = self.open(&state).await?;
        let config = self.config_for(&state);
        let routed =
            self.route_all(&SchemaHistory::new(&config, &state, &checkpoints, None), &mut *destination).await?;
        let is_verbatim = |route: &Route| match &route.maps[..] {
            [map] if route.record.shaping.is_none() && !map.table.is_shared && !map.table.has_other_sinks => {
                Binding::new(&route.record.def, map, &*destination, &self.surroundings)
                    .is_ok_and(|binding| binding.mapper.is_transparent())
            }
            _ => false,
        };
        let choices = TypeChoices(config.column_types.clone());
        let chosen = |def: &TableDef| {
            let columns = def.columns.iter().filter(|column| choices.of(def, column).is_some());
            columns.map(|column| column.name.clone()).collect()
        };
        let mapped = |route: &Route| MappedTable {
            source: route.record.source_def().name.clone(),
            target: route.target.clone(),
            is_verbatim: is_verbatim(route),
            chosen: chosen(&route.record.def),
        };
        Ok(routed.routes.iter().filter(|route| route.record.left.is_none()).map(mapped).collect())
    }

    /// Waits for the sink's open transaction. A load and a DDL also write outside any that holds a checkpoint, so it fails
    /// during those.
    pub async fn pause(&self) -> Result<Pause> {
        let mut transaction = self.connector.connect().await?.begin(Opening::Repair).await?;
        let rows = transaction.catalog().checkpoints().await?;
        if rows.iter().any(|row| row.is_mapped && (row.state == TableState::Altering || row.awaits_load())) {
            return Err(Error::new(Code::Unavailable, format!("{} is loading or altering a table", self.name()))
                .remedy("run this again once `strait wait` has returned"));
        }
        Ok(Pause { _transaction: transaction })
    }
}
