//! Making routes anew: asking the target, claiming checkpoints, and creating the tables that are missing.

use super::{Runner, Worker};
use crate::apply::survey::{check_files, create_missing, survey};
use crate::apply::{Connection, Context, follow_partitions};
use crate::coordinator::action::Event;
use crate::destination::Catalog;
use crate::model::Edit;
use crate::routing::origins::Neighbours;
use crate::routing::{Claim, Route, Routed, Router, Scope};
use std::collections::BTreeSet;
use strait_bus::SinkRecord;
use strait_runtime::{Code, Error, Result, failpoint};
use strait_schemas::TableId;

impl Runner<'_> {
    /// Brings the records of `stale` up to date, and gives all the tables that must be routed with them.
    fn scope_of(&mut self, stale: &Scope) -> BTreeSet<TableId> {
        let mut routes = std::mem::take(&mut self.routes);
        let scope = routes.prepare(&self.history(), stale);
        self.routes = routes;
        scope
    }

    async fn survey(&self, catalog: &mut dyn Catalog, scope: &BTreeSet<TableId>) -> Result<Routed> {
        let Worker { context, settings, .. } = self.worker;
        let history = self.history();
        let mut router = Router::new(&history, context.surroundings, &self.routes, scope);
        router.accepted_gap = settings.start.accepted_gap;
        survey(&router, catalog, context.input).await
    }

    async fn survey_as_leader(&self, catalog: &mut dyn Catalog, scope: &BTreeSet<TableId>) -> Result<Routed> {
        let mut routed = self.survey(catalog, scope).await?;
        routed.check(self.checkpoints.is_empty(), self.worker.context.service).map(|()| routed)
    }

    /// For the routes that this worker owns. Returns whether a table was dropped.
    async fn follow_partitions(&self, routes: &[Route], catalog: &mut dyn Catalog) -> Result<bool> {
        let context = &self.worker.context;
        let is_own = |route: &&Route| self.checkpoints.get(&route.key).is_some_and(|row| row.owner == context.worker);
        let mut has_dropped = false;
        for route in routes.iter().filter(is_own) {
            has_dropped |= follow_partitions(context, route, catalog).await?;
        }
        Ok(has_dropped)
    }

    /// For a worker that does not lead, and so changes no checkpoint but by following.
    pub(super) async fn route_own(&mut self, catalog: &mut dyn Catalog, stale: &Scope) -> Result<()> {
        let me = self.worker.context.worker;
        let scope = self.scope_of(stale);
        let is_own = |table: &TableId| self.checkpoints.of_source(*table).any(|row| row.is_mapped && row.owner == me);
        let own = scope.iter().copied().filter(is_own).collect();
        let mut routed = self.survey(catalog, &own).await?;
        routed.findings.take_result()?;
        self.follow_partitions(&routed.routes, catalog).await?;
        self.routes.install(&scope, routed.routes, routed.warnings);
        Ok(())
    }

    pub(super) async fn route_and_claim(
        &mut self,
        mut connection: Connection,
        stale: &Scope,
    ) -> Result<(Connection, Event)> {
        let Worker { context, files, .. } = self.worker;
        let Context { config, input, service, .. } = context;
        self.add_labels(&mut connection).await?;
        let scope = self.scope_of(stale);
        let mut routed = self.survey_as_leader(connection.catalog(), &scope).await?;
        if let Some(files) = files.filter(|_| self.checkpoints.is_empty()) {
            check_files(files, &self.state, &routed.routes, connection.catalog()).await?;
        }
        // Every server has answered, so from here a failure is no mistake in the parameters.
        service.mark_as_run();
        let history = self.history();
        let place = input.place();
        let mut claim = Claim::new(&history, &self.routes, &scope, &routed.routes, context.worker, &place);
        claim.files = files;
        let topics: Vec<_> = claim.topics_to_load().collect();
        claim.topic_ends = topics.iter().cloned().zip(input.end_offsets(topics.clone()).await?).collect();
        if claim.may_skip_gap() {
            claim.first_commit = input.first_offsets(vec![input.commits_topic()]).await?.pop().unwrap_or(0);
        }
        let mut swap = claim.swap();
        let ownerships = claim.contested(&swap);
        if !ownerships.is_empty() {
            return Ok((connection, Event::Contested { tables: scope, ownerships }));
        }
        let is_new = |route: &&Route| self.checkpoints.get(&route.key).is_none_or(|row| !row.is_mapped);
        let new: Vec<_> = routed.routes.iter().filter(is_new).collect();
        if let Some(origin) = claim.origin().filter(|_| !new.is_empty()) {
            let catalog = connection.catalog();
            let neighbours = Neighbours {
                routes: catalog.other_routes().await?,
                claims: catalog.path_claims().await?,
                ..Neighbours::default()
            };
            new.iter().try_for_each(|route| neighbours.check_new_route(route, &origin, &config.variables, catalog))?;
        }
        let may_need_more =
            *stale == Scope::All || !new.is_empty() || swap.edits.iter().any(|edit| matches!(edit, Edit::Insert(_)));
        if !swap.is_empty() {
            let held_for = connection.held_for();
            self.checkpoints.apply(&mut swap);
            connection = self.prepare(connection).await?.record(&swap, held_for).await?;
        }
        if may_need_more {
            self.register().await?;
        }
        failpoint::reach(failpoint::SINK_CLAIMED);
        // Another route may have taken that partition for its table.
        if self.follow_partitions(&routed.routes, connection.catalog()).await? {
            return Err(Error::new(
                Code::Unavailable,
                "a partition has been dropped, so the tables are looked at anew",
            ));
        }
        if !routed.missing.is_empty() {
            create_missing(&routed, connection.catalog(), service).await?;
            routed = self.survey_as_leader(connection.catalog(), &scope).await?;
        }
        routed.routes.iter().try_for_each(|route| route.table().map(drop))?;
        self.routes.install(&scope, routed.routes, routed.warnings);
        service.set_warnings(self.routes.warnings());
        Ok((connection, Event::Routed))
    }

    /// Has retention keep all that the checkpoints need, until the watcher says how little that is.
    async fn register(&self) -> Result<()> {
        let Context { config, input, .. } = self.worker.context;
        let target_address = config.target.address();
        let earliest =
            self.checkpoints.iter().filter(|row| row.is_mapped).map(|row| row.cursor.offset).min().unwrap_or(0);
        let suffices = |known: &SinkRecord| known.target_address == target_address && known.needs_from <= earliest;
        if self.state.sink(&config.name).is_some_and(suffices) {
            return Ok(());
        }
        input.note_sink(&SinkRecord { name: config.name.clone(), target_address, needs_from: 0 }).await
    }
}
