//! Keeps a target table's partitions in step with the source's, where it is partitioned as that is.
//!
//! The stream has no partitions, but a table's record changes with them, ahead of their rows. That has the table routed anew,
//! which is when this asks the source. Only what is missing is done, so a crash does no harm.

use super::context::Context;
use crate::destination::{Alteration, Catalog};
use crate::routing::Route;
use strait_runtime::Result;
use strait_schemas::DdlKind;

/// Returns whether it has dropped a table.
pub async fn follow_partitions(context: &Context<'_>, route: &Route, catalog: &mut dyn Catalog) -> Result<bool> {
    let Context { config, input, service, .. } = context;
    let name = &route.record.source_def().name;
    let is_copy = route.plain_map().is_some_and(|map| map.table.info.partitioned) && route.target == *name;
    let is_wanted = is_copy && config.ddl.selects(DdlKind::AlterTable, name);
    let Some(source) = config.source.as_ref().filter(|_| is_wanted) else { return Ok(false) };
    // The rows that are in the stream can be applied while the source is down.
    let wanted = input.partitioning(source, name).await.unwrap_or_else(|error| {
        service.warn(format_args!("cannot look for new partitions of {name}: {}", error.message));
        None
    });
    let both = wanted.zip(catalog.partitioning(name).await?).filter(|(wanted, own)| own.follows(wanted));
    let Some((wanted, own)) = both else { return Ok(false) };
    let mut has_dropped = false;
    // A detached partition is replicated as a table of its own, whose rows must not show in this one. The load passes over
    // the changes that it had while it was attached.
    for partition in own.beyond(&wanted).filter(|_| route.needs_load) {
        if input.has_table(source, &partition.name).await? {
            catalog.alter(&Alteration::Drop(&partition.name)).await?;
            service.info(format_args!("dropped partition {}, which the source has detached", partition.name));
            has_dropped = true;
        }
    }
    for partition in wanted.beyond(&own) {
        match catalog.try_to_alter(&Alteration::AddPartition(partition)).await? {
            true => service.info(format_args!("created partition {}", partition.name)),
            false => service.warn(format_args!(
                "the target refuses partition {} {}. If a row then has no place, make one for it",
                partition.name, partition.bounds
            )),
        }
    }
    Ok(has_dropped)
}
