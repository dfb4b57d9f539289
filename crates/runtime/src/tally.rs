//! How many changes a table has had: in all, today and in this hour. They are stored, so fields are only ever added.

use crate::clock::{end_of_day, end_of_hour};
use serde::{Deserialize, Serialize};

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Operations {
    #[serde(skip_serializing_if = "is_default")]
    pub inserts: i64,
    #[serde(skip_serializing_if = "is_default")]
    pub updates: i64,
    #[serde(skip_serializing_if = "is_default")]
    pub deletes: i64,
    #[serde(skip_serializing_if = "is_default")]
    pub truncates: i64,
    #[serde(skip_serializing_if = "is_default")]
    pub discards: i64,
}

impl Operations {
    fn join(self, other: Self, join: fn(i64, i64) -> i64) -> Self {
        Self {
            inserts: join(self.inserts, other.inserts),
            updates: join(self.updates, other.updates),
            deletes: join(self.deletes, other.deletes),
            truncates: join(self.truncates, other.truncates),
            discards: join(self.discards, other.discards),
        }
    }

    #[must_use]
    pub fn plus(self, more: Self) -> Self {
        self.join(more, i64::saturating_add)
    }

    #[must_use]
    pub fn since(self, earlier: Self) -> Self {
        self.join(earlier, |now, then| now.saturating_sub(then).max(0))
    }
}

/// What a table's total was when the hour and the day of its latest change began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Periods {
    /// When its first change was counted.
    pub since_ms: i64,
    hour_ends_ms: i64,
    #[serde(skip_serializing_if = "is_default")]
    before_hour: Operations,
    day_ends_ms: i64,
    #[serde(skip_serializing_if = "is_default")]
    before_day: Operations,
}

impl Periods {
    /// Call it before `total` grows. It changes at most once an hour.
    pub fn roll(&mut self, now_ms: i64, total: Operations) {
        if self.since_ms == 0 {
            self.since_ms = now_ms;
        }
        if now_ms >= self.hour_ends_ms {
            self.hour_ends_ms = end_of_hour(now_ms);
            self.before_hour = total;
        }
        if now_ms >= self.day_ends_ms {
            self.day_ends_ms = end_of_day(now_ms);
            self.before_day = total;
        }
    }

    pub fn hourly(&self, now_ms: i64, total: Operations) -> Operations {
        total.since(if now_ms < self.hour_ends_ms { self.before_hour } else { total })
    }

    pub fn daily(&self, now_ms: i64, total: Operations) -> Operations {
        total.since(if now_ms < self.day_ends_ms { self.before_day } else { total })
    }
}

/// What a capture has published of one table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    pub total: Operations,
    #[serde(skip_serializing_if = "is_default")]
    pub loaded_rows: i64,
    pub periods: Periods,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hours_and_days_begin_at_nothing_whether_or_not_a_change_comes() {
        let midnight = end_of_day(1_800_000_000_000);
        let hour = 3_600_000;
        let mut periods = Periods::default();
        let mut total = Operations::default();
        for (at, inserts) in [(midnight - 1, 1), (midnight, 10), (midnight + hour, 100), (midnight + hour + 5, 1000)] {
            periods.roll(at, total);
            total.inserts += inserts;
        }
        let seen = |at| (periods.daily(at, total).inserts, periods.hourly(at, total).inserts);
        assert_eq!(seen(midnight + 2 * hour - 1), (1110, 1100));
        assert_eq!(seen(midnight + 2 * hour), (1110, 0));
        assert_eq!(seen(midnight + 25 * hour), (0, 0));
        assert_eq!(periods.since_ms, midnight - 1);
    }
}
