use crate::routing::{Route, Upstream};
use strait_databases::has_ordered_key;
use strait_schemas::TableDef;

/// Where the source's key is in the stream's rows, and in those that the MAP gives.
pub struct KeyPlaces {
    pub stream: Vec<usize>,
    pub target: Vec<usize>,
}

impl KeyPlaces {
    /// None unless the key, unchanged, is what finds the target's rows. Nothing finds those of a log.
    pub fn of(def: &TableDef, upstream: &Upstream, route: &Route) -> Option<Self> {
        let binding =
            route.plain_map().and(route.bindings.first()).filter(|_| has_ordered_key(def) && !route.is_log())?;
        let mut stream = def.key.clone();
        for mapper in &upstream.mappers {
            stream = mapper.unchanged(&stream).filter(|_| mapper.mirrors())?;
        }
        let target = binding.mapper.unchanged(&stream)?;
        let identity = &binding.shape.identity;
        let is_identity = identity.len() == target.len() && identity.iter().all(|at| target.contains(at));
        (is_identity && binding.shape.is_keyed).then_some(Self { stream, target })
    }
}
