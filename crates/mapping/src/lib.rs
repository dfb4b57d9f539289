//! Which tables a group takes, where they go, and what becomes of their rows. No I/O.

mod columns;
mod expression;
mod fit;
mod mapper;
mod tables;

pub use columns::pair_columns;
pub use expression::{FUNCTIONS, REFUSED_FUNCTIONS, Surroundings, check_expressions};
pub use fit::REPLACE_ZERO;
pub use fit::{check_fit, does_not_fit, may_not_fit};
pub use mapper::{Mapper, check_column_names};
pub use tables::{MapGroup, excludes, map_groups, selects, table_rules, target_name};
