//! Keeps changes from going back to a database that they have been through, and claims the paths of the others.
//!
//! **Invariant:** a path is claimed for a table before any change that came by it is applied there.

use super::context::Context;
use crate::destination::Destination;
use crate::routing::Route;
use crate::routing::origins::{Neighbours, PathClaim, source_step, two_paths};
use foldhash::HashMap;
use strait_bus::State;
use strait_databases::site;
use strait_runtime::{Result, failpoint};

#[derive(Default)]
pub struct Paths {
    /// For each path, and each target table that it has come to: whether it has been through that table's database.
    met: HashMap<String, HashMap<String, bool>>,
    /// A claim must commit while the changes that it is for have not.
    side: Option<Box<dyn Destination>>,
}

impl Paths {
    /// Whether a change with this path is on its way back.
    pub async fn returns(&mut self, context: &Context<'_>, path: &str, state: &State, route: &Route) -> Result<bool> {
        if let Some(returns) = self.met.get(path).and_then(|tables| tables.get(&route.key.target)) {
            return Ok(*returns);
        }
        let side = match &mut self.side {
            Some(side) => side,
            none => none.insert(context.connector.connect().await?),
        };
        // The sites are asked for each time, since the target's own capture may have begun later than this sink.
        let returns = site::passes_through(path, &side.sites(&route.target.schema).await?);
        if !returns {
            let wanted = PathClaim {
                sink: context.config.name.clone(),
                is_own: true,
                target_table: route.key.target.clone(),
                origin: site::first_of(path).into(),
                path: format!("{path} {}", source_step(state)),
            };
            claim(&mut **side, &wanted).await?;
        }
        self.met.entry(path.to_owned()).or_default().insert(route.key.target.clone(), returns);
        Ok(returns)
    }
}

async fn claim(destination: &mut dyn Destination, wanted: &PathClaim) -> Result<()> {
    loop {
        let claims = destination.path_claims().await?;
        let neighbours = Neighbours { claims, routes: destination.other_routes().await?, ..Neighbours::default() };
        match neighbours.claim(&wanted.origin, &wanted.target_table) {
            // Several sinks may share one stream's rows between them.
            Some(found) if found.is_own || found.path == wanted.path => return Ok(()),
            Some(found) => return Err(found.refusal(destination)),
            None => {}
        }
        if let Some(other) = neighbours.direct(&wanted.origin, &wanted.target_table).next() {
            return Err(two_paths(&wanted.target_table, &other.sink));
        }
        if destination.claim_path(wanted).await? {
            failpoint::reach(failpoint::SINK_PATH_NOTED);
            return Ok(());
        }
    }
}
