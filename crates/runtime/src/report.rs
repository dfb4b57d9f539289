//! Progress lines in the log, as REPORTCOUNT asks for them.

use crate::Service;
use std::time::{Duration, Instant};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    Changes(u64),
    Time(Duration),
}

pub struct Reporter {
    pace: Option<Pace>,
    total: u64,
    /// The total at the last line, and its time.
    reported: (u64, Instant),
}

impl Reporter {
    pub fn new(pace: Option<Pace>) -> Self {
        Self { pace, total: 0, reported: (0, Instant::now()) }
    }

    pub fn add(&mut self, changes: u64, service: &Service) {
        let Some(pace) = self.pace else { return };
        self.total += changes;
        let fresh = self.total - self.reported.0;
        let elapsed = self.reported.1.elapsed();
        let is_due = match pace {
            Pace::Changes(count) => fresh >= count,
            Pace::Time(interval) => elapsed >= interval,
        };
        if is_due {
            let rate = fresh as f64 / elapsed.as_secs_f64().max(0.001);
            service.info(format_args!("{} records processed, lately {rate:.0} a second", self.total));
            self.reported = (self.total, Instant::now());
        }
    }
}
