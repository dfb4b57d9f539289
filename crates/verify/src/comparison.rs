//! Compares one table while it is being written to, and repairs it.
//!
//! **Invariant:** the target is read first, with its checkpoint, and the source after it, as of a CSN. A row that the
//! stream changes between the two is in flight. Any other must be the same on both sides. A row in flight is judged by
//! a second reading once the sink has passed it, and is unknown if the sink does not, unless it is the very row that the
//! sink cannot get past. A repair holds the sink back, and passes over each row that the sink has changed or will. So it
//! writes only what the sink would have left there, and a crash rolls it back.

use crate::Repair;
use crate::fingerprinter::Fingerprinter;
use crate::fingerprints::{FingerprintStore, IdentitySum};
use crate::kept::{Kept, MOST_LISTED};
use crate::report::TableReport;
use foldhash::{HashMap, HashSet};
use std::cell::RefCell;
use std::time::{Duration, Instant};
use strait_bus::{Item, State, Stretch};
use strait_databases::Part;
use strait_runtime::{Code, Error, Login, Result};
use strait_schemas::{Change, Csn, IfMissing, Op, Position, Row, TableDef};
use strait_sink::{Checkpoint, Mend, Sink, TableCopy};
use tokio::sync::mpsc;

/// A running capture writes a heartbeat every few seconds.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);
/// How long a sink that is running may stay where it is, before its rows in flight count as unknown.
const LONGEST_STANDSTILL: Duration = Duration::from_secs(15);

/// What a pending change needs the target to have under its identity.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Need {
    Row,
    NoRow,
    /// It moves a row to another key, or does not mind.
    Unclear,
}

impl Need {
    fn of(change: &Change) -> Self {
        let key = &change.table.key;
        let moves = change
            .op
            .before()
            .zip(change.op.after())
            .is_some_and(|(old, new)| key.iter().any(|at| old[*at] != new[*at]));
        match change.op {
            _ if moves || key.is_empty() || change.if_missing != IfMissing::Fail => Self::Unclear,
            Op::Insert { .. } | Op::Read { .. } => Self::NoRow,
            Op::Update { .. } | Op::Delete { .. } => Self::Row,
        }
    }

    /// Whether the sink fails on these rows.
    fn is_unmet(self, mend: &Mend) -> bool {
        self == if mend.found.is_empty() { Self::Row } else { Self::NoRow }
    }
}

fn changed() -> Error {
    Error::new(Code::Unavailable, "it was altered or truncated while it was compared")
}

/// One reading of both sides.
struct Round {
    checkpoint: Checkpoint,
    rows: [u64; 2],
    fingerprints: FingerprintStore,
    kept: Kept,
    csn: Csn,
    /// The stream has said of each change between the two readings which rows it reaches.
    knows_all_changes: bool,
    /// For the kept identities that are in flight, what the first pending change needs.
    needs: HashMap<u64, Need>,
}

pub struct Comparison<'a> {
    sink: &'a Sink,
    source: &'a Login,
    state: &'a State,
    copy: &'a TableCopy,
    fingerprinter: Fingerprinter,
}

impl<'a> Comparison<'a> {
    pub fn new(sink: &'a Sink, source: &'a Login, state: &'a State, copy: &'a TableCopy) -> Self {
        let columns: Vec<_> = (0..copy.steady.len()).map(|at| copy.target_column(at).clone()).collect();
        let fingerprinter =
            Fingerprinter::new(copy.def(), (copy.target_engine(), &columns), copy.identity(), |at| copy.steady[at]);
        Self { sink, source, state, copy, fingerprinter }
    }

    /// Gives each identity that the stream changes after a checkpoint, at least up to `csn`. Returns whether those are
    /// all: a cascade, or a change that a filter cannot decide, does not say which rows it reaches.
    async fn follow(
        &self,
        from: &Checkpoint,
        csn: Csn,
        mut touch: impl FnMut(u64, Need) -> Result<()>,
    ) -> Result<bool> {
        let id = self.copy.record.def.id;
        let after = from.applied_up_to();
        let mut is_all = true;
        let stream = self.sink.stream();
        let mut buffer = Vec::new();
        if after >= Position::end_of(csn) {
            return Ok(true);
        }
        let ancestors = self.state.ancestors(&self.copy.record);
        let mut stretch = Stretch::new(stream, &[&ancestors[..], &[id]].concat(), from.cursor, after, csn)?;
        let silent = |_| {
            let message = format!("stream {} stands still, so what is in flight cannot be told", stream.name());
            let capture = self.state.stream.as_ref().map_or(stream.name(), |record| &record.capture);
            Error::new(Code::Timeout, message).remedy(format!("start its capture, {capture}"))
        };
        while let Some(items) = tokio::time::timeout(LONGEST_SILENCE, stretch.next()).await.map_err(silent)?? {
            for item in &items {
                match item {
                    Item::Row(change, _) => {
                        is_all &= !(change.cascades && ancestors.contains(&change.table.id));
                        if change.table.id != id {
                            continue;
                        }
                        if change.table.columns != self.copy.record.def.columns {
                            return Err(changed());
                        }
                        let mapped = self.copy.map(change);
                        is_all &= mapped.is_some();
                        for change in mapped.iter().flatten() {
                            for identity in self.fingerprinter.touched_by(change, &mut buffer) {
                                touch(identity, Need::of(change))?;
                            }
                        }
                    }
                    Item::Truncate(truncation) if truncation.table == id => return Err(changed()),
                    Item::Ddl(ddl) if ddl.table == id => return Err(changed()),
                    _ => {}
                }
            }
        }
        let reload_marker = |state: &State| state.tables.get(&id).map(|record| record.reload_marker.clone());
        if reload_marker(&stream.state().await?) == reload_marker(self.state) { Ok(is_all) } else { Err(changed()) }
    }

    async fn round(&self, kept: Kept) -> Result<Round> {
        let copy = self.copy;
        let def = self.copy.record.source_def();
        let mut copies = self.sink.copies().await?;
        let checkpoint = copies.begin_reading(copy).await?;
        let restart = self.state.restart_point();
        let mut opening =
            std::pin::pin!(strait_databases::open_snapshot(self.source, &restart, self.sink.config().load.lock));
        let mut snapshot = match tokio::time::timeout(LONGEST_SILENCE / 3, &mut opening).await {
            Ok(opened) => opened?,
            Err(_) => {
                tracing::warn!("the snapshot of {} is waiting for the source's open transactions to end", def.name);
                opening.await?
            }
        };
        self.state
            .stream
            .iter()
            .try_for_each(|record| record.check_source(self.source, &snapshot.source_identity()))?;
        let opened = snapshot.open_table(def).await?;
        let typed =
            |def: &TableDef| def.columns.iter().map(|column| (column.name.clone(), column.ty.kind)).collect::<Vec<_>>();
        if typed(&opened.def) != typed(def) {
            return Err(changed());
        }
        if opened.csn < checkpoint.applied_up_to().csn.min(checkpoint.complete_csn) {
            let message = format!("SOURCEDB {} is behind the target", self.source);
            return Err(Error::new(Code::Unavailable, message).remedy("name the primary that the capture reads"));
        }
        // So that the log of an idle source comes as far as the snapshot.
        strait_databases::mark_log(self.source, &restart).await?;

        let round = RefCell::new(Round {
            checkpoint,
            rows: [0; 2],
            fingerprints: FingerprintStore::new(),
            kept,
            csn: opened.csn,
            knows_all_changes: true,
            needs: HashMap::default(),
        });
        let tally = async |mut chunks: mpsc::Receiver<Vec<Row>>, is_on_source: bool| {
            let mut buffer = Vec::new();
            while let Some(rows) = chunks.recv().await {
                let rows = if is_on_source { copy.expected(rows, opened.csn)? } else { rows };
                let mut round = round.borrow_mut();
                round.rows[usize::from(!is_on_source)] += rows.len() as u64;
                for row in &rows {
                    let fingerprint = self.fingerprinter.fingerprint(row, &mut buffer);
                    round.fingerprints.add_row(fingerprint, is_on_source)?;
                    round.kept.offer(fingerprint.identity, row, is_on_source);
                }
            }
            Ok(())
        };
        let (to_source, from_source) = mpsc::channel(1);
        let (to_target, from_target) = mpsc::channel(1);
        tokio::try_join!(
            snapshot.read(def, Part::Whole, to_source),
            copies.read(copy, to_target),
            tally(from_source, true),
            tally(from_target, false)
        )?;
        let mut round = round.into_inner();
        let note = |identity, need| {
            if round.kept.mends.contains_key(&identity) {
                let first = round.needs.entry(identity).or_insert(need);
                *first = if need == Need::Unclear { need } else { *first };
            }
            round.fingerprints.add_change(identity)
        };
        round.knows_all_changes = self.follow(&round.checkpoint, round.csn, note).await?;
        Ok(round)
    }

    /// Waits for the sink to apply the table up to `csn`, for as long as it is getting on. Returns whether it has.
    async fn await_sink(&self, csn: Csn) -> Result<bool> {
        let mut copies = self.sink.copies().await?;
        let mut reached = 0;
        let mut moved_at = Instant::now();
        let is_running = self.sink.stream().state().await?.members_of(self.sink.name()).next().is_some();
        loop {
            let now = copies.checkpoint(self.copy).await?.applied_up_to().csn;
            if std::mem::replace(&mut reached, now) != now {
                moved_at = Instant::now();
            }
            if reached >= csn || !is_running || moved_at.elapsed() > LONGEST_STANDSTILL {
                return Ok(reached >= csn);
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    /// Rows of a table that others write to as well are not extra.
    fn counts(&self, difference: &IdentitySum) -> bool {
        difference.is_on_source || !self.copy.is_shared
    }

    /// Leaves out the rows that are to stay as they are. Returns whether any others are left.
    fn narrow(&self, mend: &mut Mend) -> bool {
        let is_keyless = self.copy.def().key.is_empty();
        let mut buffer = Vec::new();
        if is_keyless && self.fingerprinter.has_only_identity() {
            let twins = mend.found.len().min(mend.expected.len());
            mend.found.truncate(if self.copy.is_shared { 0 } else { mend.found.len() - twins });
            mend.expected.drain(..twins);
            mend.has_twins = twins > 0;
        } else if self.copy.is_shared && (is_keyless || mend.found.len() > 1) {
            // Which of them are this table's cannot be told, so none goes.
            let found: HashSet<_> =
                mend.found.drain(..).map(|row| self.fingerprinter.fingerprint(&row, &mut buffer).row).collect();
            mend.expected.retain(|row| !found.contains(&self.fingerprinter.fingerprint(row, &mut buffer).row));
            mend.has_twins = !found.is_empty();
        }
        !mend.found.is_empty() || !mend.expected.is_empty()
    }

    pub async fn run(&self, repair: Repair, report: &mut TableReport) -> Result<()> {
        let first = self.round(Kept::default()).await?;
        // Each with its difference, unless it is in flight.
        let mut suspects = HashMap::default();
        let mut flying = 0;
        [report.source_rows, report.target_rows] = first.rows;
        first.fingerprints.for_each_difference(|difference| match self.counts(&difference) {
            true if difference.is_in_flight => {
                flying += 1;
                suspects.extend((flying <= MOST_LISTED as u64 / 2).then_some((difference.identity, None)));
            }
            true if suspects.len() < MOST_LISTED => drop(suspects.insert(difference.identity, Some(difference.sum))),
            counts => report.unlisted += u64::from(counts),
        })?;
        if suspects.is_empty() {
            return Ok(());
        }
        let has_passed = flying == 0 || self.await_sink(first.csn).await?;
        // The second round fetches their rows. It also clears those that an unlogged cascade had yet to reach.
        let mut second = self.round(Kept::of(suspects.keys())).await?;
        if !second.knows_all_changes && second.checkpoint.applied_up_to().csn < first.csn {
            let error = Error::new(
                Code::Unavailable,
                "the sink is behind, with cascades or filtered changes whose rows cannot be told",
            );
            return Err(error.remedy("let it catch up"));
        }
        let mut mends = Vec::new();
        let mut standing = 0;
        let mut unkept = 0;
        let mut pending = 0;
        std::mem::replace(&mut second.fingerprints, FingerprintStore::new()).for_each_difference(|difference| {
            let identity = difference.identity;
            let is_counted = self.counts(&difference);
            let is_stuck = |mend: &Mend| second.needs.get(&identity).is_some_and(|need| need.is_unmet(mend));
            let stands = match suspects.get(&identity) {
                // Where a cascade may have reached the row, the stream does not say what it should be.
                _ if difference.is_in_flight => {
                    second.knows_all_changes && !has_passed && second.kept.mends.get(&identity).is_some_and(is_stuck)
                }
                Some(Some(sum)) => *sum == difference.sum,
                Some(None) => second.knows_all_changes && is_counted,
                None => {
                    unkept += u64::from(second.knows_all_changes && is_counted);
                    false
                }
            };
            pending += u64::from(difference.is_in_flight && is_counted && !stands);
            if stands {
                standing += 1;
                mends.extend(second.kept.mends.remove_entry(&identity));
            }
        })?;
        let unlisted_flying = flying.saturating_sub(MOST_LISTED as u64 / 2);
        report.unlisted = report.unlisted.max(unkept) + (standing - mends.len()) as u64;
        // A row that is in flight again has been found and written by the sink in between, unless a rule set it aside.
        let set_aside = |row: &Checkpoint| row.counters.discards + row.counters.exceptions + row.counters.conflicts;
        let is_vouched = has_passed && set_aside(&first.checkpoint) == set_aside(&second.checkpoint);
        report.unknown = if is_vouched { 0 } else { pending };
        report.in_flight = ((suspects.len() - standing) as u64 + unlisted_flying).max(report.unknown);
        mends.retain_mut(|(_, mend)| self.narrow(mend));
        report.list(mends.iter().flat_map(|(_, mend)| self.fingerprinter.describe(mend)));
        mends.retain(|(_, mend)| repair == Repair::Everything || mend.found.len() <= mend.expected.len());
        if repair != Repair::Nothing && !mends.is_empty() {
            report.repaired = self.repair(mends, &second).await.map_err(|error| error.context("cannot repair it"))?;
        }
        Ok(())
    }

    /// Gives the number of differences that it has mended.
    async fn repair(&self, mut mends: Vec<(u64, Mend)>, round: &Round) -> Result<usize> {
        let mut untouched: HashSet<_> = mends.iter().map(|(identity, _)| *identity).collect();
        let repair = self.sink.copies().await?.begin_repair(self.copy).await?;
        let now = &repair.checkpoint;
        if now.loaded_csn != round.checkpoint.loaded_csn {
            return Err(changed());
        }
        let reached = now.applied_up_to().csn;
        let touch = |identity, _| {
            untouched.remove(&identity);
            Ok(())
        };
        if !self.follow(&round.checkpoint, reached.max(round.csn), touch).await? {
            let error = Error::new(
                Code::Unavailable,
                "a cascade or a filter hides which of its rows have changed since they were compared",
            );
            return Err(error.remedy("run this again when the source is quieter"));
        }
        let is_still_stuck = now.applied_up_to() == round.checkpoint.applied_up_to();
        mends.retain(|(identity, _)| {
            untouched.contains(identity) || (is_still_stuck && round.needs.contains_key(identity))
        });
        let count = mends.iter().map(|(_, mend)| self.fingerprinter.describe(mend).len()).sum();
        // The row that a pending update lacks is given as the source has it now, to which the updates then lead again.
        // The row that is in a pending insert's way only has to go.
        for (_, mend) in mends.iter_mut().filter(|(identity, _)| round.needs.get(identity) == Some(&Need::NoRow)) {
            mend.expected.clear();
        }
        let mends: Vec<_> = mends.into_iter().map(|(_, mend)| mend).collect();
        repair.mend(self.copy, &mends).await.map(|()| count)
    }
}
