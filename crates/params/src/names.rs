//! The names of groups, streams and namespaces.

use crate::text::invalid;
use strait_runtime::Result;

/// Groups, streams and namespaces become parts of topic, slot and file names.
pub fn check_name(what: &str, name: &str) -> Result<()> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    if (1..=60).contains(&name.len()) && name.chars().all(allowed) {
        return Ok(());
    }
    Err(invalid(format!("{name:.80?} cannot be the name of a {what}")).remedy("use 1 to 60 letters, digits, _ or -"))
}
