//! Which source table goes to which target table, by which columns, and all that stands in the way. No I/O.

mod advisor;
mod affinity;
mod binding;
mod cascades;
mod checks;
mod claim;
mod conflict_rules;
mod history;
mod load_need;
pub mod origins;
mod route;
mod router;
mod table;
mod upstream;

pub use advisor::{Advisor, Fix, Spelling, ValueCheck};
pub use binding::{Binding, TargetTable};
pub use cascades::{Cascades, KeyChange, Link, passes_through};
pub use checks::{missing_table, not_empty};
pub use claim::Claim;
pub use conflict_rules::{ColumnGroup, Resolver, Way};
pub use history::{SchemaHistory, StreamState};
pub use route::Route;
pub use router::{MissingTable, Routed, Router, TargetFacts, join_columns, without_deferred_indexes};
pub use table::{RoutingTable, Scope};
pub use upstream::Upstream;
