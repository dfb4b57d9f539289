//! Names for databases, by which a change says where it has been.
//!
//! A name must be the same to a stream's reader and to a sink that writes to that stream's source. And it must differ
//! for a copy of that database, which is how most targets begin. So it is made of what no backup carries along.

use strait_schemas::stable_hash;

/// One part of a server or a database: a slot of PostgreSQL's, a schema of MySQL's, or a container of Oracle's.
pub(crate) fn site(whole: &str, part: &str) -> String {
    format!("{:012x}", stable_hash(&format!("{whole}\n{part}")) >> 16)
}

/// The database that a path begins at.
pub fn first_of(path: &str) -> &str {
    path.split('.').next().unwrap_or_default()
}

pub fn passes_through(path: &str, sites: &[String]) -> bool {
    path.split(['.', '+', ' ']).any(|site| sites.iter().any(|own| own == site))
}
