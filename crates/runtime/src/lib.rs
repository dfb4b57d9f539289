//! What every Strait service needs: errors, logins, shutdown, retries, status, counts, traces and failpoints.

pub mod clock;
mod error;
pub mod failpoint;
mod findings;
mod handle;
mod login;
pub mod process;
mod report;
mod secret;
mod service;
mod tally;
mod text;
mod throttle;
pub mod tls;
pub mod trace;

pub use error::{Cause, Class, Code, Error, Result};
pub use findings::Findings;
pub use handle::Handle;
pub use login::{Login, Secret};
pub use report::{Pace, Reporter};
pub use secret::scrub;
pub use service::{LoadProgress, Phase, Service, Status};
pub use tally::{Operations, Periods, Tally};
pub use text::{leave_out, one_line, printable, shell_word};
pub use throttle::Throttle;
pub use tokio_util::sync::CancellationToken as Shutdown;
