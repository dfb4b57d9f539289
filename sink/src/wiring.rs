//! Which source table goes where, and everything that stands in the way. Wiring changes nothing on the target.

use crate::binding::{Binding, Outlet, TargetTable};
use crate::cascade;
use crate::checkpoint::{Checkpoint, Checkpoints, Counters};
use crate::omissions::{self, Judge};
use crate::table_checks::{check_binding, check_computed, check_empty, check_guesses, check_missing};
use crate::target::Target;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use strait_bus::{Hole, LoadRecord, State, TableRecord};
use strait_mapping::{Mapper, Route, Surroundings, check_column_names, routes, target_name};
use strait_params::{Rule, SinkConfig, Toggle};
use strait_runtime::{Code, Error, Findings, Result, Service, shell_word};
use strait_schemas::{Column, Csn, Engine, TableDef, TableId, TableName};

/// One source table's way to one target table.
pub struct Wire {
    pub record: TableRecord,
    pub target_name: TableName,
    pub has_table: bool,
    /// None until its table is created.
    pub outlets: Vec<Arc<Outlet>>,
    /// None for a table that starts afresh.
    pub checkpoint: Option<Checkpoint>,
    pub needs_load: bool,
    /// What `strait load` has asked of it, and its checkpoint has not taken up.
    pub request: Option<LoadRecord>,
    /// Its table is to be made with only the indexes that a load needs.
    pub defers_indexes: bool,
}

impl Wire {
    pub fn mirrors(&self) -> bool {
        self.outlets.iter().all(|outlet| outlet.rule.mirrors())
    }
}

#[derive(Default)]
pub struct Wires {
    pub wires: Vec<Wire>,
    /// The target tables to create, each with what it must hold.
    missing: BTreeMap<TableName, TableDef>,
}

pub struct Wiring<'a> {
    pub config: &'a SinkConfig,
    pub surroundings: &'a Surroundings,
    pub records: &'a [TableRecord],
    pub checkpoints: &'a [Checkpoint],
    pub is_new: bool,
    pub state: &'a State,
    /// For a new sink, the commit that the target's tables are said to be a copy as of.
    pub copied_at: Option<Csn>,
    /// As the outlook has them.
    pub renamed: &'a BTreeSet<TableId>,
    pub accepted_gap: Option<Csn>,
    pub weighs_types: bool,
    /// For a worker that has only these tables.
    pub only: Option<&'a BTreeSet<TableId>>,
}

type Tables = BTreeMap<TableName, Arc<TargetTable>>;

/// A table that several MAPs fill gets the columns of them all.
pub fn join_columns(whole: &mut TableDef, def: &TableDef) {
    whole.columns.iter_mut().for_each(|column| column.nullable |= def.column_index(&column.name).is_none());
    let more: Vec<_> = def.columns.iter().filter(|column| whole.column_index(&column.name).is_none()).collect();
    whole.columns.extend(more.into_iter().map(|column| Column { nullable: true, identity: false, ..column.clone() }));
}

impl Wiring<'_> {
    pub async fn wire(&self, target: &mut dyn Target, store: &Checkpoints, findings: &mut Findings) -> Result<Wires> {
        let mut routed = Vec::new();
        for record in self.records.iter().filter(|record| self.only.is_none_or(|only| only.contains(&record.def.id))) {
            routed.extend(routes(self.config, &record.def.name).into_iter().map(|route| (record, route)));
        }
        self.check_rules(routed.is_empty(), findings);
        self.check_namesakes(&routed, findings);
        let others = store.targets_of_others(target.database()).await?;
        let (tables, mut judge) = (self.describe(&routed, &others, target, findings).await?, Judge::default());
        let (mut wires, mut bindings) = (Wires::default(), Vec::new());
        for (record, route) in &routed {
            let omitted = self.omitted(record, route, &mut judge, target, store, findings).await?;
            let hole = omitted.iter().chain(&record.hole).max_by_key(|hole| hole.csn);
            let Some((checkpoint, needs_load)) = self.standing(record, route, hole, &tables, target, findings).await?
            else {
                continue;
            };
            route.overruled.iter().for_each(|rule| {
                findings.warn(format!(
                    "{rule} does not apply, since {} does; ALLOWDUPTARGETMAP applies both",
                    route.rules[0].0
                ));
            });
            let mut outlets = Vec::new();
            for (rule, for_exceptions) in &route.rules {
                let mut exceptions = Vec::new();
                for rule in for_exceptions {
                    let table = self.table(record, rule, &tables, &mut wires, target, findings).await;
                    exceptions.extend(table.map(|table| {
                        Arc::new(Outlet { rule: (*rule).clone(), table, exceptions: vec![], has_siblings: false })
                    }));
                }
                let (table, has_siblings) =
                    (self.table(record, rule, &tables, &mut wires, target, findings).await, route.rules.len() > 1);
                outlets.extend(
                    table.map(|table| Arc::new(Outlet { rule: (*rule).clone(), table, exceptions, has_siblings })),
                );
            }
            for outlet in &outlets {
                if let Some(binding) = findings.keep(Binding::new(&record.def, outlet, target, self.surroundings)) {
                    check_guesses(&binding, record, findings);
                    check_computed(&binding, record, findings);
                    check_binding(&binding, target.database(), self.weighs_types, findings);
                    bindings.push(binding);
                }
            }
            let (record, target_name, has_table) =
                ((*record).clone(), route.target.clone(), tables.contains_key(&route.target));
            let is_alone = routed.iter().filter(|(_, other)| !has_table && other.target == target_name).count() == 1;
            let defers_indexes = needs_load && is_alone && matches!(route.rules[..], [(rule, _)] if rule.mirrors());
            let request = self.request(&record, route, checkpoint.as_ref()).cloned();
            wires.wires.push(Wire {
                record,
                target_name,
                has_table,
                outlets,
                checkpoint,
                needs_load,
                request,
                defers_indexes,
            });
        }
        bindings.iter().for_each(|binding| cascade::check(binding, self.records, &wires.wires, findings));
        if self.config.initial_load || wires.wires.iter().any(|wire| wire.needs_load) {
            cascade::align_loads(&mut wires.wires);
        }
        let to_load: Vec<_> =
            wires.wires.iter().filter(|wire| wire.needs_load).map(|wire| &**wire.record.source_def()).collect();
        if let Some(source) = self.config.source.as_ref().filter(|_| !to_load.is_empty()) {
            strait_databases::check_readable(source, &to_load, findings).await?;
        }
        Ok(wires)
    }

    fn check_rules(&self, is_idle: bool, findings: &mut Findings) {
        for rule in &self.config.maps {
            let matched = self.records.iter().filter(|record| rule.source.matches(&record.def.name));
            let versions: Vec<_> = matched.flat_map(|record| [&*record.def, record.source_def()]).collect();
            match check_column_names(rule, &versions) {
                // The source may have dropped the column since.
                Err(error) if !self.is_new => findings.warn(error.message),
                checked => drop(findings.keep(checked)),
            }
            if !versions.is_empty() {
                continue;
            }
            let message = format!("{rule} matches no table of stream {}", self.config.stream);
            if self.is_new && (is_idle || !rule.source.is_wild()) {
                let known: Vec<_> = self.records.iter().take(8).map(|record| record.def.name.to_string()).collect();
                findings.error(
                    Error::new(Code::Parameters, message).remedy(format!("its tables include {}", known.join(", "))),
                );
            } else if is_idle || !rule.source.is_wild() {
                findings.warn(message);
            }
        }
    }

    /// To or from Oracle, a wildcard may send two tables to one: their names differ in case, or only their containers do.
    fn check_namesakes(&self, routed: &[(&TableRecord, Route<'_>)], findings: &mut Findings) {
        let mut first_of = BTreeMap::new();
        let has_oracle = self.config.engines().contains(&Some(Engine::Oracle));
        for (record, route) in routed.iter().filter(|(record, _)| has_oracle && record.left.is_none()) {
            let (name, rule) = (&record.def.name, route.rules[0].0);
            let lower = [&name.schema, &name.table].map(|part| part.to_lowercase());
            let first = *first_of.entry((&route.target, std::ptr::from_ref(rule).addr(), lower)).or_insert(name);
            if first != name && (first.container == name.container || rule.source.container.is_none()) {
                let message = format!("{rule} would put both {first} and {name} in {}", route.target);
                let fix = "exclude one, or name each in a MAP of its own, with quotes or its container";
                findings.error(Error::new(Code::Parameters, message).remedy(fix));
            }
        }
    }

    fn name_for(&self, rule: &Rule, record: &TableRecord) -> TableName {
        target_name(rule, &record.def.name, self.config.engines())
    }

    async fn describe(
        &self,
        routed: &[(&TableRecord, Route<'_>)],
        others: &[String],
        target: &mut dyn Target,
        findings: &mut Findings,
    ) -> Result<Tables> {
        // A table that is no longer captured or mapped still has its rows in the target.
        let mut sources_of = BTreeMap::<_, Vec<_>>::new();
        let mut names = BTreeSet::new();
        for row in self.checkpoints {
            sources_of.entry(row.target_table.clone()).or_default().push((row.source_table, row.source_name.clone()));
        }
        for (record, route) in routed {
            let source = record.left.is_none().then(|| (record.def.id, record.def.name.to_string()));
            sources_of.entry(route.target.to_string()).or_default().extend(source);
            let exceptions = route.rules.iter().flat_map(|(_, exceptions)| exceptions);
            names.extend(exceptions.map(|rule| self.name_for(rule, record)).chain([route.target.clone()]));
        }
        let is_shared = |target: &TableName| {
            let sources = sources_of.get(&target.to_string()).map_or(&[][..], Vec::as_slice);
            sources.iter().any(|a| sources.iter().any(|b| a.0 != b.0 && a.1 != b.1))
        };
        let (names, mut tables) = (Vec::from_iter(names), Tables::new());
        for info in target.database().describe(&names).await? {
            let (name, is_live) = (info.def.name.clone(), target.check_side_effects(&info, &names, findings));
            let has_other_sinks = others.contains(&name.to_string());
            tables.insert(
                name.clone(),
                Arc::new(TargetTable { is_shared: is_shared(&name), has_other_sinks, is_live, info }),
            );
        }
        Ok(tables)
    }

    /// None if it is missing, which is then reported or listed for creation.
    async fn table(
        &self,
        record: &TableRecord,
        rule: &Rule,
        tables: &Tables,
        wires: &mut Wires,
        target: &mut dyn Target,
        findings: &mut Findings,
    ) -> Option<Arc<TargetTable>> {
        let name = self.name_for(rule, record);
        if let Some(table) = tables.get(&name) {
            return Some(table.clone());
        }
        let def = findings.keep(Mapper::new(rule, &record.def, None, self.surroundings))?.output().clone();
        let def = def.spelt_for(self.config.target.engine()?);
        findings.keep(check_missing(target.database(), &def, (&name, rule), self.config.create_tables).await);
        join_columns(wires.missing.entry(name).or_insert_with(|| def.clone()), &def);
        None
    }

    fn request(&self, record: &TableRecord, route: &Route<'_>, checkpoint: Option<&Checkpoint>) -> Option<&LoadRecord> {
        let latest = self.state.load_asked(&self.config.name, record.def.id, &route.target.to_string())?;
        let is_new = latest.number > checkpoint.map_or(0, |row| row.load.request);
        (is_new && record.left.is_none() && self.config.source.is_some()).then_some(latest)
    }

    fn checkpoint(&self, record: &TableRecord, route: &Route<'_>) -> Option<&Checkpoint> {
        let key = route.target.to_string();
        self.checkpoints.iter().find(|row| row.source_table == record.def.id && row.target_table == key)
    }

    /// Reports a sink's writes that the capture goes on leaving out and the target needs. Gives those that it has left
    /// out in the past.
    async fn omitted(
        &self,
        record: &TableRecord,
        route: &Route<'_>,
        judge: &mut Judge,
        target: &mut dyn Target,
        store: &Checkpoints,
        findings: &mut Findings,
    ) -> Result<Option<Hole>> {
        let mut latest = None;
        for omission in self.state.omissions.get(&record.def.id).into_iter().flatten() {
            let applied = self.checkpoint(record, route).map(|row| row.applied_up_to().csn).or(self.copied_at);
            let is_past = record.left.is_some() || omission.until.is_some_and(|until| applied > Some(until));
            if !is_past && judge.lacks(target.database(), store, &route.target, omission).await? {
                latest = latest.max(omission.until);
                if omission.until.is_none() {
                    findings.error(omissions::choice_needed(omission, &record.def.name, &route.target));
                }
            }
        }
        Ok(latest.map(|csn| Hole { csn, reason: "the capture left out what a sink wrote to it".into() }))
    }

    /// Reports changes that a table lacks and that no load can bring, unless the user has accepted that.
    fn check_gap(
        &self,
        record: &TableRecord,
        route: &Route<'_>,
        why: &str,
        hole: Option<&Hole>,
        findings: &mut Findings,
    ) {
        let (source, target) = (&record.def.name, &route.target);
        let lack = format!("{target} lacks changes of {source} ({why}), and is not loaded again: it is no plain copy");
        let applied = self.checkpoint(record, route).map(|row| row.applied_up_to().csn);
        match hole.map(|hole| hole.csn).filter(|csn| applied.max(self.accepted_gap) < Some(*csn)) {
            Some(csn) => findings.error(Error::new(Code::ChoiceNeeded, lack).remedy(format!(
                "to go on without them, run: strait sink {} --accept-gap={csn}\n\
                 or rename that table, and have the sink make and load a new one",
                self.config.handle
            ))),
            None => findings.warn(lack),
        }
    }

    /// The checkpoint that still holds for a route, and whether it needs a load. None if there is nothing to apply.
    async fn standing(
        &self,
        record: &TableRecord,
        route: &Route<'_>,
        latest_hole: Option<&Hole>,
        tables: &Tables,
        target: &mut dyn Target,
        findings: &mut Findings,
    ) -> Result<Option<(Option<Checkpoint>, bool)>> {
        let (source, key, table, rows) =
            (&record.def, route.target.to_string(), tables.get(&route.target), self.checkpoints);
        let checkpoint = self.checkpoint(record, route);
        // A target table that is gone has taken its rows along, so what its checkpoint says no longer holds.
        let has_lost_rows = table.is_none() && checkpoint.is_some_and(|row| row.counters != Counters::default());
        let (checkpoint, copied_at) =
            (checkpoint.filter(|_| table.is_some()), self.copied_at.filter(|_| table.is_some()));
        let hole = latest_hole.filter(|hole| checkpoint.and_then(|row| row.loaded_csn).or(copied_at) < Some(hole.csn));
        let is_abandoned = checkpoint
            .and_then(|row| row.loaded_csn)
            .is_some_and(|csn| strait_databases::is_abandoned(&self.state.restart_point(), csn));
        let hole = hole
            .map(|hole| hole.reason.as_str())
            .or(is_abandoned.then_some("it was loaded from the source before a failover"));
        let hole = hole.or(checkpoint.is_some_and(Checkpoint::awaits_reload).then_some("its load has not ended"));
        let request = self.request(record, route, checkpoint);
        let hole = hole.or(request.map(|_| "`strait load` has asked for it"));
        let may_load = self.config.initial_load || request.is_some() || checkpoint.is_some_and(|row| row.load.is_asked);
        let is_renamed = checkpoint.is_none() && copied_at.is_none() && self.renamed.contains(&source.id);
        let is_first_load =
            checkpoint.map_or(is_renamed || may_load && copied_at.is_none(), Checkpoint::awaits_first_load);
        if let Some(why) = &record.left {
            findings.warn(format!("{} is no longer captured: {why}", source.name));
            let is_superseded = self.records.iter().any(|other| other.left.is_none() && other.def.name == source.name);
            if is_first_load || is_superseded || hole.is_some() || table.is_none() {
                return Ok(None);
            }
        }
        let mut reason = hole;
        let is_namesake = |row: &Checkpoint| row.target_table == key && row.source_name == source.name.to_string();
        let is_successor = table.is_some() && checkpoint.is_none() && rows.iter().any(is_namesake);
        reason = reason.or(is_successor.then_some("it takes the place of an earlier table of that name"));
        // A load would replace rows that the source no longer has, and that this table is there to keep.
        let mirrors = route.rules.iter().all(|(rule, _)| rule.mirrors());
        let keeps_history = checkpoint.is_some() && !is_first_load && !mirrors;
        if let Some(why) = reason.take_if(|_| keeps_history) {
            self.check_gap(record, route, why, latest_hole, findings);
        }
        let is_reload = reason.is_some() && hole.is_some() && !is_first_load;
        reason = reason.or(has_lost_rows.then_some("its target table is gone"));
        reason = reason.or((is_renamed && !may_load).then_some("it had another name before"));
        reason = reason.or(is_first_load.then_some("its first load has not ended"));
        if let Some(reason) = reason.filter(|_| !may_load || self.config.source.is_none()) {
            let message = format!("{} must be loaded into {}: {reason}", source.name, route.target);
            let (sink, name) = (&self.config.name, shell_word(source.name.pattern()));
            let fix = format!(
                "run `strait load {sink} {name}`, or add SOURCEDB and INITIALLOAD to the sink; then start it again"
            );
            findings.error(Error::new(Code::LoadNeeded, message).remedy(fix));
        }
        if let Some(table) = table {
            let has_copy = rows.iter().any(|row| row.target_table == key && row.loaded_csn.is_some());
            let overwrites = request.is_some_and(|request| request.overwrites) && mirrors && !table.is_shared;
            let comes_whole = self.state.stream.as_ref().is_some_and(|stream| stream.begins_with_load)
                && copied_at.is_none()
                && rows.iter().all(|row| row.target_table != key)
                && !route.rules.iter().all(|(rule, _)| rule.has(Toggle::HandleCollisions));
            if (is_first_load || comes_whole) && !overwrites && !(table.is_shared && has_copy) {
                check_empty(target, source, table, &self.config.name, findings).await?;
            }
            if table.is_shared && is_reload {
                let message =
                    format!("{} must be loaded again, but {} also holds other tables' rows", source.name, route.target);
                findings.error(Error::new(Code::LoadNeeded, message).remedy("drop that target table, and start again"));
            }
        }
        Ok(Some((checkpoint.cloned(), reason.is_some())))
    }
}

impl Wires {
    /// Returns whether there were any to create.
    pub async fn create_missing(&self, target: &mut dyn Target, service: &Service) -> Result<bool> {
        for (name, def) in &self.missing {
            let defers = self.wires.iter().any(|wire| wire.defers_indexes && wire.target_name == *name);
            let def = &if defers { crate::load::without_deferred_indexes(def) } else { def.clone() };
            for sql in target.database().create_table_sql(def, name).await? {
                let failed = |error: Error| match error.code {
                    Code::Unavailable => error,
                    _ => error.remedy(format!("create it yourself, changing what the target refuses in:\n{sql};")),
                };
                let done = target.database().execute(sql.clone()).await;
                done.map_err(|error| failed(error.context(format_args!("cannot create {name}"))))?;
            }
            service.info(format_args!("created table {name}"));
        }
        Ok(!self.missing.is_empty())
    }
}
