//! When a backlog is read through SQL, and how much of it at once. No I/O.
//!
//! The walsender makes a system call for each record that it reads and each message that it sends, which for short ones is
//! most of its work. A query saves that. But it decodes again from the slot's restart point, describes each table anew, and
//! writes its whole answer to the source's disk before it sends any.

use crate::postgres::pgoutput::Message;
use strait_databases::postgres::Lsn;

/// These are bytes of log. The first step is short, since nothing is published until it has been decoded.
pub const SHORTEST_STEP: i64 = 8 << 20;
const LONGEST_STEP: i64 = 128 << 20;
const GROWTH: i64 = 3;
/// Decoding again what is not sent costs a fifth of a step of that length.
const MOST_DECODED_AGAIN: i64 = 4;

const FEWEST_MESSAGES: i64 = 2000;
/// On average. Longer messages take a query longer to store than the walsender to send.
const LONGEST_MESSAGE: i64 = 400;
const MOST_LOG_FOR_A_MESSAGE: i64 = 2048;
/// It takes about as many to pay for the look at the catalog that a table's description leads to.
const MESSAGES_FOR_A_TABLE: i64 = 2000;

/// What the log has lately held.
#[derive(Clone, Copy, Default)]
pub struct Sample {
    pub from: Lsn,
    pub messages: i64,
    pub bytes: i64,
    /// Of the whole connection.
    pub tables: i64,
}

impl Sample {
    pub fn add(&mut self, message: &Message, bytes: usize) {
        self.messages += 1;
        self.bytes += bytes as i64;
        self.tables += i64::from(matches!(message, Message::Relation(_)));
    }

    pub fn is_telling(&self) -> bool {
        self.messages >= FEWEST_MESSAGES
    }

    fn log_for_a_message(&self, here: Lsn) -> i64 {
        ((here.0 - self.from.0) / self.messages.max(1)).max(1)
    }

    /// Whether a query would read such a log faster.
    pub fn is_dense(&self, here: Lsn) -> bool {
        self.is_telling()
            && self.bytes <= self.messages * LONGEST_MESSAGE
            && self.log_for_a_message(here) <= MOST_LOG_FOR_A_MESSAGE
    }

    /// Where the next step is to end, or None if the walsender does better.
    pub fn step_end(&self, Places { restart, here, log_end }: Places, is_first: bool) -> Option<Lsn> {
        let [again, behind] = [here.0 - restart.0, log_end.0 - here.0];
        let for_tables = self.tables.saturating_mul(MESSAGES_FOR_A_TABLE * self.log_for_a_message(here));
        let least = SHORTEST_STEP.max(again / MOST_DECODED_AGAIN).max(for_tables);
        let length = ((here.0 - self.from.0) * GROWTH).min(LONGEST_STEP).max(least);
        // A walsender that is left must start again from the restart point, and is no faster for sending nothing.
        let pays = self.is_dense(here) && least <= behind.min(LONGEST_STEP) && (!is_first || again <= behind);
        pays.then_some(if behind < length + length / 2 { log_end } else { Lsn(here.0 + length) })
    }
}

#[derive(Clone, Copy)]
pub struct Places {
    /// Where the server begins to decode.
    pub restart: Lsn,
    /// How far it has been read.
    pub here: Lsn,
    pub log_end: Lsn,
}

impl Places {
    /// Where a last, short step is to end, if one is worth it. The restart point moves up only as the server decodes what has
    /// been published, which a query does several times as fast as the walsender.
    pub fn last_step_end(self) -> Option<Lsn> {
        let pays = (SHORTEST_STEP..=LONGEST_STEP * MOST_DECODED_AGAIN).contains(&(self.here.0 - self.restart.0));
        pays.then_some(self.log_end.min(Lsn(self.here.0 + SHORTEST_STEP)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_grow_to_their_limit_and_are_taken_only_where_they_pay() {
        let at = |megabytes: i64| Lsn(megabytes << 20);
        let dense = Sample { from: at(999), messages: 10_000, bytes: 500_000, tables: 4 };
        let step = |sample: Sample, restart, log_end| {
            sample
                .step_end(Places { restart: at(restart), here: at(1000), log_end: at(log_end) }, true)
                .map(|end| end.0 >> 20)
        };
        assert_eq!(step(dense, 999, 9000), Some(1008));
        assert_eq!(step(Sample { from: at(992), ..dense }, 992, 9000), Some(1024));
        assert_eq!(step(Sample { from: at(900), messages: 1 << 20, ..dense }, 900, 9000), Some(1128));
        assert_eq!(step(dense, 999, 1011), Some(1011), "no short step is left over");
        assert_eq!(step(dense, 800, 9000), Some(1050), "a restart point that lags takes a longer step");

        assert_eq!(step(dense, 999, 1007), None, "it is close to the end");
        assert_eq!(step(dense, 980, 1010), None, "the walsender would end sooner than it could come back");
        assert_eq!(step(dense, 400, 9000), None, "a long transaction holds the restart point");
        assert_eq!(step(Sample { bytes: 10 << 20, ..dense }, 999, 9000), None, "the rows are wide");
        assert_eq!(step(Sample { from: at(900), ..dense }, 999, 9000), None, "the log is mostly of other tables");
        assert_eq!(step(Sample { tables: 1000, ..dense }, 999, 9000), None, "the changes are of many tables");
    }
}
