//! Ends a run at a source transaction that has failed, and parks or marks for a load the tables that its rule names.

use super::{Failure, Run, Stop};
use crate::apply::connection::Connection;
use crate::apply::explain::mending;
use crate::apply::span::SpanTransaction;
use crate::apply::writer::Halt;
use crate::model::{RouteKey, Swap, TableState};
use std::collections::{BTreeMap, BTreeSet};
use strait_bus::Span;
use strait_params::Action;
use strait_runtime::{Cause, Result};

impl Run<'_, '_> {
    /// The route, and all that are tied to it directly or through others.
    fn tied_to(&self, route: usize) -> BTreeSet<usize> {
        let routes = &self.tables.routes;
        let mut tied = BTreeSet::from([route]);
        let mut unvisited = vec![route];
        while let Some(from) = unvisited.pop() {
            let neighbours = (0..routes.len()).filter(|at| routes[from].is_tied_to(routes[*at]));
            unvisited.extend(neighbours.filter(|at| tied.insert(*at)));
        }
        tied
    }

    /// Whether a load of the route's table needs nobody's word, and would not be needed again at its next update.
    fn may_reload(&self, route: usize) -> bool {
        let route = &self.tables.routes[route];
        let latest = self.tables.state.tables.get(&route.key.source);
        self.pipeline.is_main
            && self.context().config.initial_load
            && route.mirrors()
            && route.maps.iter().all(|map| !map.table.is_shared)
            && latest.is_some_and(|record| record.source_def().logs_whole_rows)
    }

    /// Ends the transaction with what came before the source transaction that has failed.
    pub(super) async fn halt(
        &mut self,
        mut transaction: SpanTransaction,
        halt: Halt,
        span: &Span,
    ) -> Result<(Connection, Option<Stop>)> {
        let parks = halt.action == Action::Park && self.pipeline.is_main;
        let mut parked = if parks { self.tied_to(halt.route) } else { BTreeSet::new() };
        // Only its state says that a table still awaits its load.
        parked.retain(|at| !self.tables.routes[*at].needs_load);
        let table = self.tables.routes[halt.route].record.def.name.clone();
        let remedy = mending(&halt.error, self.context().config, &table) + "\nThe sink tries it again by itself.";
        let is_relapse = transaction.swapped.get(&halt.route).is_some_and(|row| row.state == TableState::Parked);
        let reloads = Some(halt.route).filter(|at| halt.error.cause == Some(Cause::Unlogged) && self.may_reload(*at));
        let mut wanted = BTreeMap::new();
        for at in transaction.swapped.keys().chain(&parked).chain(&reloads) {
            let mut row = transaction.swapped.get(at).map_or_else(|| self.checkpoint(*at), Ok)?.clone();
            row.complete_csn = row.complete_csn.max(halt.csn - 1);
            if reloads == Some(*at) {
                row.mark_for_reload();
            } else if parked.contains(at) {
                row.state = TableState::Parked;
                row.detail = Some(match *at == halt.route {
                    true => format!("{:.2000}", halt.error.clone().remedy(&remedy).to_string()),
                    false => format!("it is tied to {table}"),
                });
            }
            wanted.insert(*at, row);
        }
        transaction.swap(self.tables.checkpoints, wanted, None).await?;
        // The head speaks for all the worker's tables, so it must not be ahead of the failure.
        if let Some(head) = transaction.head.take() {
            let mut back = Swap::of_one(self.tables.checkpoints.of(&RouteKey::HEAD)?, head);
            self.tables.checkpoints.apply(&mut back);
            transaction.writer.transaction.swap(&back).await?;
        }
        // A transaction with DDL that is held goes back whole with the connection, unless the other tables are to go on.
        transaction.held_for.take_if(|csn| *csn < halt.csn || parks);
        let parked = parked.into_iter().map(|at| self.checkpoint(at).cloned()).collect::<Result<_>>()?;
        let failure =
            Failure { halt, table, is_relapse, parked, reloads: reloads.map(|at| self.tables.routes[at].key.source) };
        Ok((self.end(transaction, span).await?, Some(Stop::Halted(failure.into()))))
    }
}
