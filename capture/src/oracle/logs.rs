//! Chooses the logs and the range of SCNs for one reading. LogMiner passes over a missing log without a word, so every
//! gap must be found here. No I/O.

use super::row::ReadPosition;
use std::collections::BTreeMap;
use strait_schemas::Csn;

#[derive(Clone, Debug, Default)]
pub struct Thread {
    pub number: u32,
    pub is_open: bool,
    /// The SCN of the last redo that it has written. More at that SCN may follow.
    pub written: Csn,
    pub enabled_at: Csn,
}

/// One copy of a log.
#[derive(Clone, Debug, Default)]
pub struct LogFile {
    pub thread: u32,
    pub sequence: u64,
    pub first: Csn,
    /// None while it is being written.
    pub next: Option<Csn>,
    /// None if it has been deleted.
    pub path: Option<String>,
    pub is_archived: bool,
}

/// The server's logs. They are listed after the threads are, so they reach at least as far.
#[derive(Clone, Debug, Default)]
pub struct LogInventory {
    pub scn: Csn,
    pub time_ms: i64,
    /// The SCN of the last RESETLOGS.
    pub incarnation: Csn,
    /// For each pluggable database, the SCN of its last RESETLOGS or of its making.
    pub origins: BTreeMap<u32, Csn>,
    pub threads: Vec<Thread>,
    /// Those that reach past the floor that was asked for, and each thread's last before them.
    pub logs: Vec<LogFile>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    pub paths: Vec<String>,
    pub start: Csn,
    pub end: Csn,
    /// Once it is read, no row below this is still to come.
    pub floor: Csn,
    /// Nothing beyond it can be read yet.
    pub is_at_end: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gap {
    pub thread: u32,
    pub sequence: u64,
}

/// The copies of one log, the archived first: an online one may be overwritten while it is read.
struct Copies<'a>(Vec<&'a LogFile>);

impl Copies<'_> {
    fn first(&self) -> Csn {
        self.0.iter().map(|log| log.first).max().unwrap_or(0)
    }

    fn next(&self) -> Csn {
        self.0.iter().find_map(|log| log.next).unwrap_or(Csn::MAX)
    }

    fn paths(&self) -> Vec<&String> {
        self.0.iter().filter_map(|log| log.path.as_ref()).collect()
    }
}

impl LogInventory {
    fn logs_of(&self, thread: u32) -> BTreeMap<u64, Copies<'_>> {
        let mut logs = BTreeMap::new();
        for is_archived in [true, false] {
            for log in self.logs.iter().filter(|log| log.thread == thread && log.is_archived == is_archived) {
                logs.entry(log.sequence).or_insert_with(|| Copies(Vec::new())).0.push(log);
            }
        }
        logs
    }

    /// Rows that reach a log late have SCNs as low as its first, so a reading goes back to the start of the logs that
    /// hold `scn`.
    pub fn floor_at(&self, scn: Csn) -> Csn {
        let first_of = |thread: &Thread| {
            let logs = self.logs_of(thread.number);
            logs.values().find(|log| (log.first()..log.next()).contains(&scn)).map(Copies::first)
        };
        let may_write = |thread: &&Thread| thread.is_open || thread.written > scn;
        self.threads.iter().filter(may_write).filter_map(first_of).min().unwrap_or(scn + 1)
    }

    /// For each thread, the sequence number and first SCN of the log that holds `scn`.
    pub fn logs_at(&self, scn: Csn) -> BTreeMap<u32, (u64, Csn)> {
        let holding = self.logs.iter().filter(|log| (log.first..log.next.unwrap_or(Csn::MAX)).contains(&scn));
        holding.map(|log| (log.thread, (log.sequence, log.first))).collect()
    }

    /// The lowest SCN from which no thread has a gap.
    pub fn oldest_unbroken(&self) -> Csn {
        let start_of = |thread: &Thread| {
            let logs = self.logs_of(thread.number);
            let mut start = 0;
            for (sequence, log) in &logs {
                if log.paths().is_empty() {
                    start = log.next();
                } else if !logs.contains_key(&sequence.wrapping_sub(1)) && log.first() > thread.enabled_at {
                    start = log.first();
                }
            }
            start
        };
        let first = self.logs.iter().filter(|log| log.path.is_some()).map(|log| log.first).min();
        self.threads.iter().map(start_of).chain(first).max().unwrap_or(0)
    }

    /// The thread's logs from `floor` on, as far as they follow each other, and what ends them if it is a gap.
    fn run_of(&self, thread: &Thread, floor: Csn) -> (Vec<Copies<'_>>, Option<(Csn, Gap)>) {
        let mut run = Vec::new();
        let mut last = None::<(u64, Csn)>;
        let gap = |from: Csn, sequence| Some((from, Gap { thread: thread.number, sequence }));
        for (sequence, log) in self.logs_of(thread.number) {
            if log.next() > floor {
                // Between two that follow each other, a jump in SCNs only means that the instance was down.
                let follows = last.is_some_and(|(before, _)| before + 1 == sequence);
                if !follows && (!run.is_empty() || log.first() > floor.max(thread.enabled_at)) {
                    let (before, from) = last.unwrap_or((sequence.saturating_sub(2), floor));
                    return (run, gap(from, before + 1));
                }
                if log.paths().is_empty() {
                    return (run, gap(log.first(), sequence));
                }
            }
            last = Some((sequence, log.next()));
            run.extend((log.next() > floor).then_some(log));
        }
        let (before, end) = last.unwrap_or((0, floor));
        let has_more = end < Csn::MAX && (thread.is_open || thread.written > end.max(floor));
        (run, gap(end, before + 1).filter(|_| has_more))
    }

    /// A reading takes in one new log at most, which bounds its size. Each further try takes other copies.
    pub fn plan(&self, seen: &ReadPosition, tries: usize) -> Result<Plan, Gap> {
        let open = self.threads.iter().filter(|thread| thread.is_open);
        let written = open.map(|thread| thread.written - 1).fold(self.scn, Csn::min);
        let mut logs = Vec::new();
        let mut end = written;
        for thread in &self.threads {
            let (run, gap) = self.run_of(thread, seen.floor);
            match gap {
                Some((from, gap)) if from - 1 <= seen.scn => return Err(gap),
                Some((from, _)) => end = end.min(from - 1),
                None => {}
            }
            end = run.iter().map(Copies::next).filter(|next| *next > seen.scn).fold(end, Csn::min);
            logs.extend(run);
        }
        if end <= seen.scn {
            return Ok(Plan { end: seen.scn, floor: seen.floor, is_at_end: true, ..Plan::default() });
        }
        logs.retain(|log| log.first() <= end);
        Ok(Plan {
            paths: logs.iter().map(|log| log.paths()[tries % log.paths().len()].clone()).collect(),
            start: logs.iter().map(Copies::first).min().unwrap_or(0).max(seen.floor),
            end,
            floor: self.floor_at(end).max(seen.floor),
            is_at_end: end == written,
        })
    }
}
