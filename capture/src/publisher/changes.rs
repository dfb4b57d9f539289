//! One change's way through the events, its TABLE and the encoder into the batch.

use super::Publisher;
use crate::size::fit_in_record;
use strait_bus::{Address, CAPTURES, EventStop, SealedRow};
use strait_mapping::Verdict;
use strait_params::Interruption;
use strait_runtime::process::now_ms;
use strait_runtime::{Code, Error, Result};
use strait_schemas::{Change, CommitRecord, Csn, Position, Transaction};

impl Publisher {
    pub(super) async fn take_row(&mut self, change: Change) -> Result<()> {
        if !self.transformer.takes(change.table.id, &self.transaction) {
            return self.pass_over(change.table.id, change.position);
        }
        let transformed = match self.is_ignored(&change) {
            Ok(true) => Ok(None),
            Ok(false) => self.transformer.transform(change, &self.transaction, &self.service).await,
            Err(error) => Err(error),
        };
        match transformed {
            Ok(Some(change)) if change.position > self.last => self.add_row(change).await?,
            Ok(Some(_)) => {}
            Ok(None) => self.skipped += 1,
            Err(error) => return self.stop(error).await,
        }
        Ok(())
    }

    /// Also does what the change sets off, unless its transaction is published already.
    fn is_ignored(&mut self, change: &Change) -> Result<bool> {
        let Some(events) = &mut self.events else { return Ok(false) };
        let verdict = events.judge(change, &self.transaction)?;
        let csn = change.position.csn;
        if self.progress.as_ref().is_some_and(|progress| progress.csn >= csn) {
            return Ok(verdict.is_ignored);
        }
        verdict.log(&self.service);
        let Verdict { is_ignored, interruption, .. } = verdict;
        match interruption {
            Some((Interruption::Abort, event)) => {
                // A pump has not heard that the transactions before this are whole.
                self.progress.iter_mut().for_each(|progress| progress.csn = csn - 1);
                let error = Error::new(Code::Event, format!("aborted at {event}"));
                return Err(
                    error.remedy("to go on, remove ABORT until capture is past this. IGNORE leaves the change out")
                );
            }
            Some((how, event)) if self.event_stop.as_ref().is_none_or(|(stop, _)| stop.how < how) => {
                self.event_stop = Some((EventStop::new(csn, how, event), self.transaction.commit_ms));
            }
            _ => {}
        }
        Ok(is_ignored)
    }

    /// Ends the attempt if an event's transaction, which is whole by now, is before `next`.
    pub(super) async fn stop_before(&mut self, next: Csn) -> Result<()> {
        let Some((stop, time_ms)) = self.event_stop.take_if(|(stop, _)| stop.csn < next) else { return Ok(()) };
        // A pump hears of commits only at the end of a span. Its restart point stays, and what it reads again is dropped.
        if let Some(progress) = &mut self.progress {
            progress.csn = progress.csn.max(stop.csn);
            progress.time_ms = progress.time_ms.max(time_ms);
        }
        self.table_topics.stream().set_event_stop(CAPTURES, Some(&stop)).await?;
        self.stop(EventStop::signal()).await
    }

    async fn add_row(&mut self, mut change: Change) -> Result<()> {
        let bytes = match fit_in_record(&mut change, self.transformer.config().full_rows) {
            Ok(bytes) => bytes,
            Err(error) => return self.stop(error).await,
        };
        let (record, encoder) = self.table_topics.get(&change.table).await?;
        let describe = || format!("row {} of {}", change.table.describe_key(change.op.subject()), change.table.name);
        self.buffer.clear();
        // Growing for what follows a large value would copy that.
        self.buffer.reserve(bytes + bytes / 8);
        let encoded = encoder.codec.encode(&mut self.buffer, &change, &self.transaction, now_ms());
        encoded.map_err(|error| Error::new(Code::Unreadable, format!("cannot encode {}: {error}", describe())))?;
        let to =
            Address { topic: &record.topic, key_schema: encoder.key_schema, value_schema: encoder.codec.schema_id() };
        self.writer.add_row(to, &change, &self.buffer)?;
        self.added(change.position).await
    }

    pub(super) async fn pass_on(&mut self, row: SealedRow) -> Result<()> {
        if let Err(error) = self.transformer.check_passes_unread(&row.table, &row.record.key_name) {
            return self.stop(error).await;
        }
        // Its transaction's id is sealed with it. Readers need only know whether that is a load.
        if row.op == b'r' {
            self.transaction = Transaction { id: CommitRecord::LOAD.into(), ..Transaction::default() };
        } else {
            self.transaction.id.clear();
        }
        if row.position <= self.last {
            return Ok(());
        }
        let (record, encoder) = self.table_topics.get(&row.table).await?;
        let to =
            Address { topic: &record.topic, key_schema: encoder.key_schema, value_schema: encoder.codec.schema_id() };
        self.writer.add_sealed(to, &row)?;
        self.added(row.position).await
    }

    async fn added(&mut self, position: Position) -> Result<()> {
        self.reporter.add(1, &self.service);
        self.last = position;
        if self.has_filled(2) {
            self.buffer = Vec::new();
            self.commit().await?;
        }
        Ok(())
    }
}
