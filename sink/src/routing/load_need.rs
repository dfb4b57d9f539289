//! Whether a route can go on from its checkpoint, or its table must be loaded first.

use super::binding::TargetTable;
use super::history::SchemaHistory;
use super::origins::{Neighbours, choice_needed};
use crate::model::{Checkpoint, Counters, RouteKey};
use std::collections::BTreeMap;
use std::sync::Arc;
use strait_bus::{LoadRecord, ReloadMarker, TableRecord};
use strait_mapping::{MapGroup, Mapper, Surroundings};
use strait_params::Toggle;
use strait_runtime::{Code, Error, Findings, shell_word};
use strait_schemas::{Csn, TableId};

pub struct Verdict {
    /// Whether the route has a checkpoint that still holds.
    pub resumes: bool,
    pub needs_load: bool,
    pub must_be_empty: bool,
    /// Whether a first load may replace the rows that it finds.
    pub overwrites: bool,
    pub request: Option<LoadRecord>,
}

pub struct LoadCheck<'a> {
    pub history: &'a SchemaHistory<'a>,
    pub records: &'a BTreeMap<TableId, TableRecord>,
    pub neighbours: &'a Neighbours,
    pub accepted_gap: Option<Csn>,
    pub record: &'a TableRecord,
    pub maps: &'a MapGroup<'a>,
    pub key: RouteKey,
    /// None if the target lacks it.
    pub table: Option<&'a Arc<TargetTable>>,
    pub surroundings: &'a Surroundings,
}

impl LoadCheck<'_> {
    fn stored(&self) -> Option<&Checkpoint> {
        self.history.checkpoints.get(&self.key)
    }

    /// The checkpoints of all the source tables that have gone to this target table.
    fn rows_of_target(&self) -> impl Iterator<Item = &Checkpoint> {
        self.history.checkpoints.tables().filter(|row| row.target_table == self.key.target)
    }

    /// For a new sink, the commit that the target's tables are said to be a copy as of.
    fn copied_at(&self) -> Option<Csn> {
        self.history.after.filter(|_| self.history.is_new())
    }

    fn request(&self, checkpoint: Option<&Checkpoint>) -> Option<&LoadRecord> {
        let SchemaHistory { config, state, .. } = self.history;
        let latest = state.load_asked(&config.name, self.key.source, &self.key.target)?;
        let is_new = latest.number > checkpoint.map_or(0, |row| row.load.request);
        (is_new && self.record.left.is_none() && config.source.is_some()).then_some(latest)
    }

    /// Reports another sink's writes that the capture goes on leaving out, and that the target needs. Gives a marker for
    /// those that it has left out in the past.
    fn omitted(&self, findings: &mut Findings) -> Option<ReloadMarker> {
        let applied = self.stored().map(|row| row.applied_up_to().csn).or(self.copied_at());
        let mut latest = None;
        for omission in self.history.state.omissions.get(&self.key.source).into_iter().flatten() {
            let is_past = self.record.left.is_some() || omission.until.is_some_and(|until| applied > Some(until));
            if !is_past && self.neighbours.lacks(&self.maps.target, omission) {
                latest = latest.max(omission.until);
                if omission.until.is_none() {
                    findings.error(choice_needed(omission, &self.record.def.name, &self.maps.target));
                }
            }
        }
        latest.map(|csn| ReloadMarker { csn, reason: "the capture left out what a sink wrote to it".into() })
    }

    /// Whether the MAP now gives other rows than a log has been getting, with no DDL to say what became of the old ones.
    fn is_reshaped_log(&self) -> bool {
        let Some(table) = self.table.filter(|table| table.is_log && !table.is_shared) else { return false };
        let [(rule, _)] = self.maps.rules[..] else { return false };
        let is_other = |mapper: Mapper| !mapper.output().has_rows_like(&table.info.def);
        rule.mirrors() && Mapper::new(rule, &self.record.def, None, self.surroundings).is_ok_and(is_other)
    }

    /// Why the rows that the target has are out of date, if they are.
    fn why_stale<'m>(&self, checkpoint: Option<&Checkpoint>, marker: Option<&'m ReloadMarker>) -> Option<&'m str> {
        let loaded_csn = checkpoint.and_then(|row| row.loaded_csn);
        let copied_at = loaded_csn.or(self.copied_at().filter(|_| self.table.is_some()));
        if let Some(marker) = marker.filter(|marker| copied_at < Some(marker.csn)) {
            Some(&marker.reason)
        } else if loaded_csn.is_some_and(|csn| strait_databases::is_abandoned(&self.history.state.restart_point(), csn))
        {
            Some("it was loaded from the source before a failover")
        } else if checkpoint.is_some() && self.is_reshaped_log() {
            Some("its columns or its key are not those that its records have")
        } else if checkpoint.is_some_and(Checkpoint::awaits_reload) {
            Some("its load has not ended")
        } else {
            self.request(checkpoint).map(|_| "`strait load` has asked for it")
        }
    }

    /// Reports changes that a table lacks and that no load can bring, unless the user has accepted that.
    fn check_gap(&self, why: &str, marker: Option<&ReloadMarker>, findings: &mut Findings) {
        let source = &self.record.def.name;
        let target = &self.maps.target;
        let lack = format!("{target} lacks changes of {source} ({why}), and is not loaded again: it is no plain copy");
        let applied = self.stored().map(|row| row.applied_up_to().csn);
        let has_tables = self.history.config.handler.is_none();
        let other_way = match (has_tables, self.maps.mirrors()) {
            (false, _) => "",
            (true, false) => "\nor rename that table, and have the sink make and load a new one",
            (true, true) => "\nthen `strait verify --repair` brings the rows that it lacks",
        };
        match marker.map(|marker| marker.csn).filter(|csn| applied.max(self.accepted_gap) < Some(*csn)) {
            Some(csn) => findings.error(Error::new(Code::ChoiceNeeded, lack).remedy(format!(
                "to go on without them, run: {}{other_way}",
                self.history.config.handle.accept_gap(csn)
            ))),
            None => findings.warn(lack),
        }
    }

    fn cannot_load(&self, reason: &str) -> Error {
        let source = &self.record.def.name;
        let sink = &self.history.config.name;
        let pattern = shell_word(source.pattern());
        Error::new(Code::LoadNeeded, format!("{source} must be loaded into {}: {reason}", self.maps.target)).remedy(
            format!(
                "run `strait load {sink} {pattern}`, or add SOURCEDB and INITIALLOAD to the sink; then start it again"
            ),
        )
    }

    /// Whether the stream itself begins with the table's rows, and nothing on the target could take them twice.
    fn comes_whole(&self) -> bool {
        self.history.state.stream.as_ref().is_some_and(|stream| stream.begins_with_load)
            && self.copied_at().is_none()
            && self.rows_of_target().next().is_none()
            && !self.maps.rules.iter().all(|(rule, _)| rule.has(Toggle::HandleCollisions))
    }

    /// None if there is nothing to apply.
    pub fn judge(&self, findings: &mut Findings) -> Option<Verdict> {
        let config = self.history.config;
        let source = &self.record.def.name;
        let omitted = self.omitted(findings);
        let marker = omitted.iter().chain(&self.record.reload_marker).max_by_key(|marker| marker.csn);
        // A target table that is gone has taken its rows along, so what its checkpoint says no longer holds.
        let checkpoint = self.stored().filter(|_| self.table.is_some());
        let has_lost_rows =
            self.table.is_none() && self.stored().is_some_and(|row| row.counters != Counters::default());
        let is_copied = self.copied_at().is_some() && self.table.is_some();
        let stale = self.why_stale(checkpoint, marker);
        let request = self.request(checkpoint);
        let may_load = config.initial_load || request.is_some() || checkpoint.is_some_and(|row| row.load.is_asked);
        let is_renamed = checkpoint.is_none() && !is_copied && self.history.was_renamed(self.key.source);
        let is_first_load = checkpoint.map_or(is_renamed || may_load && !is_copied, Checkpoint::awaits_first_load);
        if let Some(why) = &self.record.left {
            findings.warn(format!("{source} is no longer captured: {why}"));
            let is_superseded = self.records.values().any(|other| other.left.is_none() && other.def.name == *source);
            if is_first_load || is_superseded || stale.is_some() || self.table.is_none() {
                return None;
            }
        }
        let is_successor = self.table.is_some()
            && checkpoint.is_none()
            && self.rows_of_target().any(|row| row.source_name == source.to_string());
        let mut reason = stale.or(is_successor.then_some("it takes the place of an earlier table of that name"));
        // A load would take away rows that the source does not have: a history, or what others have written.
        let is_asked = request.is_some() || checkpoint.is_some_and(Checkpoint::awaits_reload);
        let has_other_writers = self.table.is_some_and(|table| table.has_other_sinks) || self.maps.has_conflict_rules();
        let keeps_history =
            checkpoint.is_some() && !is_first_load && (!self.maps.mirrors() || (has_other_writers && !is_asked));
        if let Some(why) = reason.take_if(|_| keeps_history) {
            self.check_gap(why, marker, findings);
        }
        let is_reload = reason.is_some() && stale.is_some() && !is_first_load;
        let reason = reason
            .or(has_lost_rows.then_some("its target table is gone"))
            .or((is_renamed && !may_load).then_some("it had another name before"))
            .or(is_first_load.then_some("its first load has not ended"));
        if let Some(reason) = reason.filter(|_| !may_load || config.source.is_none()) {
            findings.error(self.cannot_load(reason));
        }
        let is_shared = self.table.is_some_and(|table| table.is_shared);
        if is_shared && is_reload {
            let message =
                format!("{source} must be loaded again, but {} also holds other tables' rows", self.maps.target);
            findings.error(Error::new(Code::LoadNeeded, message).remedy("drop that target table, and start again"));
        }
        let is_its_own = self.table.is_some_and(|table| !table.has_other_sinks);
        let is_allowed = request.map_or(config.overwrites && is_first_load && is_its_own, |request| request.overwrites);
        let overwrites = is_allowed && self.table.is_some() && self.maps.mirrors() && !is_shared;
        let was_created = self.history.state.ddl_of(self.key.source).first().is_some_and(|ddl| ddl.before.is_none());
        let has_filled_it = |row: &Checkpoint| row.loaded_csn.is_some() || (was_created && !row.awaits_load());
        let holds_other_copies = is_shared && self.rows_of_target().any(has_filled_it);
        Some(Verdict {
            resumes: checkpoint.is_some(),
            needs_load: reason.is_some(),
            must_be_empty: (is_first_load || self.comes_whole()) && !overwrites && !holds_other_copies,
            overwrites,
            request: request.cloned(),
        })
    }
}
