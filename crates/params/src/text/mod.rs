//! From a file's bytes to its words: character sets, OBEY and macros, and the place that each word came from.

mod charset;
mod expand;
mod macros;
mod place;
mod scanner;
mod variables;

pub use charset::{named as charset_named, read_bytes, read_text};
pub use expand::Text;
pub use macros::without_comments;
pub use place::Place;
pub use scanner::{Scanner, expand_variables};
pub use variables::Variables;

use std::path::Path;
use strait_runtime::{Code, Error};

/// Of a file, and of a file with all that it includes and its macros make.
const LARGEST: usize = 16 << 20;
/// Of includes, macros, and an expression's parts.
pub const DEEPEST: usize = 100;

pub fn invalid(message: impl Into<String>) -> Error {
    Error::new(Code::Parameters, message)
}

pub fn file_error(doing: &str, path: &Path, error: &std::io::Error) -> Error {
    invalid(format!("cannot {doing} {}: {error}", path.display()))
}

/// The candidate that `typed` is most likely a slip for.
pub fn nearest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed: String = typed.to_lowercase().chars().take(100).collect();
    let distances =
        candidates.into_iter().map(|name| (strsim::damerau_levenshtein(&name.to_lowercase(), &typed), name));
    distances.min().filter(|(distance, _)| *distance <= (typed.chars().count() / 3).clamp(1, 3)).map(|(_, name)| name)
}
