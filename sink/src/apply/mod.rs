//! Writes changes inside an open target transaction, and does what REPERROR says about one that cannot be written.
//!
//! **Invariant:** at a [`Halt`], the open transaction holds every source transaction before the one that failed and
//! nothing of that one or after it, and so do the tally and the pending discards.
//!
//! A run that fails is rolled back to a savepoint and halved, in the source's order: first between transactions, then
//! inside one. That gets past a fold that this target cannot take, or finds the earliest change at fault, in far fewer
//! statements than going row by row.

mod batch;
mod conflict;
mod task;

pub use batch::{write_changes, write_planned};
pub use conflict::{name_change, with_remedies};
pub use task::{Origin, Task, Work};

use crate::binding::Binding;
use crate::checkpoint::Counters;
use crate::discards::Discards;
use crate::recovery::pause;
use crate::resolve::Resolved;
use crate::target::Target;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use strait_bus::State;
use strait_databases::TableInfo;
use strait_params::{Action, Conflict};
use strait_runtime::{Code, Error, Phase, Result, Service};
use strait_schemas::{Csn, Transaction};

/// What has been done since the last commit, by lane.
pub type Tally = BTreeMap<usize, Counters>;

/// A source transaction that failed as a whole.
#[derive(Clone)]
pub struct Halt {
    pub csn: Csn,
    pub lane: usize,
    pub action: Action,
    pub error: Error,
}

/// A source transaction that has a savepoint before it, and what to go back to with that.
struct Open {
    csn: Csn,
    tally: Tally,
    discards: u64,
    /// By lane, the tables that it has written to and that leave checks to the commit.
    deferring: BTreeMap<usize, (Arc<Binding>, &'static str)>,
}

pub struct Writer {
    pub target: Box<dyn Target>,
    pub discards: Discards,
    pub tally: Tally,
    /// The transactions that go to the discard file or the exception mappings in place of their tables.
    pub diverted: BTreeMap<Csn, Halt>,
    /// A source transaction with DDL, for whose end every commit waits.
    pub held: Option<Csn>,
    /// The stream's source, as a step of a path.
    pub hop: String,
    open: Option<Open>,
    is_strict: bool,
    retry_delay: Option<Duration>,
    service: Service,
}

fn csn_of(task: &Task<'_>) -> Csn {
    task.position().csn
}

fn written_tables<'t>(tasks: &'t [Task<'_>]) -> Vec<&'t TableInfo> {
    let mut seen = foldhash::HashSet::default();
    let writing = tasks.iter().filter(|task| matches!(task.work, Work::Rows(..) | Work::Cascade));
    let tables = writing.map(|task| &task.binding.target).filter(|table| seen.insert(Arc::as_ptr(table).addr()));
    tables.map(|table| &table.info).collect()
}

impl Writer {
    pub fn new(
        target: Box<dyn Target>,
        state: &State,
        discards: Discards,
        retry_delay: Option<Duration>,
        service: Service,
    ) -> Self {
        Self {
            target,
            discards,
            tally: Tally::new(),
            diverted: BTreeMap::new(),
            held: None,
            hop: crate::paths::hop_of(state),
            open: None,
            is_strict: false,
            retry_delay,
            service,
        }
    }

    async fn execute(&mut self, sql: &str) -> Result<()> {
        self.target.database().execute(sql.into()).await.map(drop)
    }

    fn count(&mut self, task: &Task<'_>) -> &mut Counters {
        self.tally.entry(task.lane).or_default()
    }

    /// Unless `ends_transaction`, the last source transaction goes on in the next call.
    pub async fn write(&mut self, mut tasks: &[Task<'_>], ends_transaction: bool) -> Result<Option<Halt>> {
        if let Some(csn) = self.open.as_ref().map(|open| open.csn) {
            let (head, rest) = tasks.split_at(tasks.partition_point(|task| csn_of(task) == csn));
            if let Some(halt) = self.write_part(head, ends_transaction || !rest.is_empty()).await? {
                return Ok(Some(halt));
            }
            tasks = rest;
        }
        let unfinished = tasks.last().filter(|_| !ends_transaction).map(csn_of);
        let (whole, tail) = tasks.split_at(tasks.partition_point(|task| Some(csn_of(task)) != unfinished));
        let mut runs = vec![whole];
        while let Some(run) = runs.pop() {
            let Some((first, last)) = run.first().map(csn_of).zip(run.last().map(csn_of)) else { continue };
            if self.diverted.range(first..=last).next().is_none() && self.attempt(run, true).await?.is_ok() {
                continue;
            }
            if first == last {
                match self.write_part(run, true).await? {
                    Some(halt) if matches!(halt.action, Action::TransDiscard | Action::TransException) => {
                        self.diverted.insert(halt.csn, halt);
                        runs.push(run);
                    }
                    Some(halt) => return Ok(Some(halt)),
                    None => {}
                }
            } else {
                let middle = csn_of(&run[run.len() / 2]).min(last - 1);
                let (earlier, later) = run.split_at(run.partition_point(|task| csn_of(task) <= middle));
                runs.extend([later, earlier]);
            }
        }
        if tail.is_empty() { Ok(None) } else { self.write_part(tail, false).await }
    }

    /// Writes all of `tasks` or none. The outer error is one that no rule can deal with.
    pub async fn attempt(&mut self, tasks: &[Task<'_>], ends_transaction: bool) -> Result<Result<()>> {
        if let Some(Work::Fault(error)) =
            tasks.iter().map(|task| &task.work).find(|work| matches!(work, Work::Fault(_)))
        {
            return Ok(Err((**error).clone()));
        }
        if tasks.iter().any(|task| matches!(task.work, Work::Rows(..) | Work::Truncate | Work::Cascade)) {
            let mut written = batch::Written::default();
            let outcome = self.write_marked(tasks, &mut written).await;
            let checks = self.deferring(tasks).next().map(|(_, checks)| checks).filter(|_| ends_transaction);
            if let Err(error) = self.settle(outcome, checks, &written_tables(tasks)).await? {
                return Ok(Err(error));
            }
            written.0.into_iter().for_each(|(lane, more)| *self.tally.entry(lane).or_default() += more);
            written.1.iter().try_for_each(|resolved| self.report(resolved))?;
        }
        tasks.iter().filter(|task| matches!(task.work, Work::Skip)).for_each(|task| self.count(task).skipped += 1);
        Ok(Ok(()))
    }

    /// Says that the next writes come from the stream's source, which may have got them by `path`.
    pub fn mark_sql(&self, path: Option<&str>) -> String {
        let path = path.filter(|path| !path.is_empty()).map(|path| format!("{path} ")).unwrap_or_default();
        self.target.mark_sql(&format!("{}{path}{}", Transaction::REPLICATED, self.hop))
    }

    /// Sets the savepoint too. Rolling back to that takes the marks along, so each attempt has its own.
    async fn write_marked<'t, 'a>(
        &mut self,
        tasks: &'t [Task<'a>],
        written: &mut batch::Written<'t, 'a>,
    ) -> Result<()> {
        let (mut start, is_marked) = ("SAVEPOINT strait;", !self.mark_sql(None).is_empty());
        for run in tasks.chunk_by(|a, b| !is_marked || a.transaction.origin == b.transaction.origin) {
            let sql = std::mem::take(&mut start).to_owned() + &self.mark_sql(run[0].transaction.path());
            self.execute(&sql).await?;
            batch::write(&mut *self.target, run, self.is_strict, written).await?;
        }
        Ok(())
    }

    fn report(&mut self, Resolved { task, conflict, how, is_discarded }: &Resolved<'_, '_>) -> Result<()> {
        let key = task.changes().map(|change| change.table.describe_key(change.op.subject())).collect::<String>();
        let (word, table, position) = (conflict.word(), &task.binding.target.info.def.name, task.position());
        let message = format!("{word} in row {key} of {table}, at position {position}, was resolved by {how}");
        self.service.info(&message);
        let code = if *conflict == Conflict::InsertRowExists { Code::DuplicateRow } else { Code::MissingRow };
        if *is_discarded { self.discard(task, &Error::new(code, message), false) } else { Ok(()) }
    }

    /// Tasks whose tables leave checks to the commit, with the SQL that runs those. A load's rows come in any order,
    /// so theirs stay there.
    fn deferring<'t, 'a>(&self, tasks: &'t [Task<'a>]) -> impl Iterator<Item = (&'t Task<'a>, &'static str)> {
        let firsts = tasks.chunk_by(|a, b| a.lane == b.lane).map(|run| &run[0]).filter(|task| !task.is_loaded());
        firsts.filter_map(|task| Some((task, self.target.deferred_checks_sql(&task.binding.target)?)))
    }

    /// Runs the checks that the open source transaction has left to the commit.
    async fn check_deferred(&mut self) -> Result<Option<Halt>> {
        let Some(Open { csn, deferring, .. }) = &self.open else { return Ok(None) };
        let (csn, tables) = (*csn, deferring.clone());
        let Some(first @ (_, (_, checks))) = tables.first_key_value() else { return Ok(None) };
        self.execute("SAVEPOINT strait").await?;
        let Err(error) = self.settle(Ok(()), Some(checks), &[]).await? else { return Ok(None) };
        let is_named = |binding: &Binding| error.message.contains(&format!("\"{}", binding.target.info.def.name.table));
        let (lane, (binding, _)) = tables.iter().find(|(_, (binding, _))| is_named(binding)).unwrap_or(first);
        let action = match binding.outlet.rule.errors.action(&error) {
            // No one row is at fault.
            Action::Discard | Action::Ignore | Action::Exception | Action::RetryOp { .. } => Action::Abend,
            Action::TransDiscard | Action::TransException if self.diverted.contains_key(&csn) => Action::Abend,
            action => action,
        };
        let error = error.context(format_args!("cannot commit the transaction at CSN {csn}"));
        Ok(Some(Halt { csn, lane: *lane, action, error }))
    }

    /// Keeps what was written since the savepoint, or rolls it back.
    ///
    /// Values were checked against `tables` as they were described. One that has been narrowed or given a trigger since
    /// would change them with no error. The writes' locks keep any later ALTER out, so this is the moment to ask.
    async fn settle(&mut self, written: Result<()>, checks: Option<&str>, tables: &[&TableInfo]) -> Result<Result<()>> {
        let (database, release) =
            (self.target.database(), format!("{}RELEASE SAVEPOINT strait", checks.unwrap_or_default()));
        let outcome = match (written, database.altered_sql(tables).filter(|_| !tables.is_empty())) {
            (Err(error), _) => Err(error),
            (Ok(()), None) => database.execute(release).await.map(drop),
            (Ok(()), Some(question)) => database.query(question + &release).await.and_then(|altered| {
                let Some(row) = altered.first() else { return Ok(()) };
                let name = tables.get(row.parse::<usize>(0)?).map(|table| table.def.name.to_string());
                Err(Error::new(
                    Code::Unavailable,
                    format!("{} has been altered on the target", name.unwrap_or_default()),
                ))
            }),
        };
        match outcome {
            Err(error) if error.is_retryable() => return Err(error),
            Err(_) => self.execute("ROLLBACK TO SAVEPOINT strait; RELEASE SAVEPOINT strait").await?,
            Ok(_) => {}
        }
        Ok(outcome)
    }

    /// Writes one source transaction, or a part of one.
    async fn write_part(&mut self, tasks: &[Task<'_>], ends: bool) -> Result<Option<Halt>> {
        if let Some(first) = tasks.first().filter(|_| self.open.is_none()) {
            self.execute("SAVEPOINT strait_source").await?;
            self.open = Some(Open {
                csn: csn_of(first),
                tally: self.tally.clone(),
                discards: self.discards.pending(),
                deferring: BTreeMap::new(),
            });
        }
        let diversion = tasks.first().and_then(|first| self.diverted.get(&csn_of(first))).cloned();
        let mut halt = match diversion {
            Some(cause) => self.divert(tasks, &cause).await?,
            None => self.write_by_halves(tasks).await?,
        };
        let deferring: Vec<_> =
            self.deferring(tasks).map(|(task, checks)| (task.lane, (task.binding.clone(), checks))).collect();
        self.open.iter_mut().zip([deferring]).for_each(|(open, more)| open.deferring.extend(more));
        if halt.is_none() && ends {
            halt = self.check_deferred().await?;
        }
        if let Some(open) = self.open.take_if(|_| ends || halt.is_some()) {
            if halt.is_some() {
                self.execute("ROLLBACK TO SAVEPOINT strait_source").await?;
                self.discards.rewind(open.discards);
                self.tally = open.tally;
            }
            self.execute("RELEASE SAVEPOINT strait_source").await?;
        }
        Ok(halt)
    }

    async fn write_by_halves(&mut self, tasks: &[Task<'_>]) -> Result<Option<Halt>> {
        let mut runs = vec![tasks];
        while let Some(run) = runs.pop() {
            match (self.attempt(run, false).await?, run) {
                (Ok(()), _) => {}
                (Err(error), [task]) => {
                    if let Some(halt) = self.handle(task, error).await? {
                        return Ok(Some(halt));
                    }
                }
                (Err(_), _) => {
                    let (earlier, later) = run.split_at(run.len() / 2);
                    runs.extend([later, earlier]);
                }
            }
        }
        Ok(None)
    }

    async fn handle(&mut self, task: &Task<'_>, error: Error) -> Result<Option<Halt>> {
        let rules = &task.binding.outlet.rule.errors;
        let (is_load, is_collision) = (
            task.is_loaded(),
            error.code == Code::MissingRow
                && task.binding.leniency.handles_collisions
                && task.binding.resolver.is_none()
                && !matches!(task.work, Work::Cascade),
        );
        // The application may have inserted the row just after it was looked for.
        let may_be_a_race = task.binding.resolver.is_some() && error.code == Code::DuplicateRow;
        if may_be_a_race && self.attempt(std::slice::from_ref(task), false).await?.is_ok() {
            return Ok(None);
        }
        if is_collision {
            // Where a collation takes an old and a new key for one, the row only seemed to collide with itself.
            self.is_strict = true;
            let plainly = self.attempt(std::slice::from_ref(task), false).await;
            self.is_strict = false;
            if plainly?.is_ok() {
                return Ok(None);
            }
        }
        let action = match rules.action(&error) {
            // There is no one row to set aside.
            action
                if (matches!(task.work, Work::Cascade) || error.code == Code::ChoiceNeeded)
                    && action != Action::Park =>
            {
                Action::Abend
            }
            // HANDLECOLLISIONS leaves only an update whose row is missing, and that cannot be inserted.
            _ if is_collision => {
                rules.named_action(&error).filter(|action| *action != Action::Abend).unwrap_or(Action::Discard)
            }
            Action::TransDiscard if is_load => Action::Discard,
            Action::TransException if is_load => Action::Exception,
            action => action,
        };
        let error = name_change(error, task, self.target.database());
        if let Action::RetryOp { retries } = action {
            for tries in 0..retries {
                self.service.warn(format_args!("will try again ({} of {retries}): {error}", tries + 1));
                self.service.enter(Phase::Retrying, Some(error.to_string()));
                tokio::time::sleep(pause(self.retry_delay, tries)).await;
                if self.attempt(std::slice::from_ref(task), false).await?.is_ok() {
                    self.service.enter(if is_load { Phase::Loading } else { Phase::Running }, None);
                    return Ok(None);
                }
            }
        }
        self.carry_out(action, task, error, false).await
    }

    /// `is_whole` says that the rest of its transaction goes the same way.
    async fn carry_out(
        &mut self,
        mut action: Action,
        task: &Task<'_>,
        mut error: Error,
        is_whole: bool,
    ) -> Result<Option<Halt>> {
        if action == Action::Exception {
            let bindings = task.binding.exceptions.iter().filter(|_| matches!(task.origin, Origin::Row(_)));
            let to_exception =
                |binding| Task::new((task.lane, task.map), binding, task.origin, task.transaction, Some(&error));
            let tasks: Vec<_> = bindings.map(to_exception).filter(|task| !matches!(task.work, Work::Skip)).collect();
            let (before, rules) = (*self.count(task), &task.binding.outlet.rule.errors);
            let written = match tasks.is_empty() {
                true => Err(Error::new(Code::Mapping, "no exception mapping takes it")),
                false => self.attempt(&tasks, false).await?,
            };
            let Err(second) = written else {
                *self.count(task) = Counters { exceptions: before.exceptions + 1, ..before };
                return Ok(None);
            };
            // The other tables of a transaction need no exception mapping of their own, and are kept all the same.
            action = if is_whole && tasks.is_empty() { Action::Discard } else { rules.second_action(&second) };
            error.message += &format!("\nand then, as an exception: {}", second.message);
        }
        match action {
            Action::Ignore => self.count(task).skipped += 1,
            Action::Discard => self.discard(task, &error, is_whole)?,
            Action::RetryOp { .. } => {
                return Ok(Some(Halt { csn: csn_of(task), lane: task.lane, action: Action::Abend, error }));
            }
            _ => return Ok(Some(Halt { csn: csn_of(task), lane: task.lane, action, error })),
        }
        Ok(None)
    }

    async fn divert(&mut self, tasks: &[Task<'_>], cause: &Halt) -> Result<Option<Halt>> {
        let action = if cause.action == Action::TransException { Action::Exception } else { Action::Discard };
        for task in tasks {
            if matches!(task.work, Work::Skip | Work::Cascade) {
                self.count(task).skipped += 1;
            } else if let Some(halt) = self.carry_out(action, task, cause.error.clone(), true).await? {
                return Ok(Some(halt));
            }
        }
        Ok(None)
    }

    fn discard(&mut self, task: &Task<'_>, error: &Error, is_whole: bool) -> Result<()> {
        self.count(task).discards += 1;
        self.discards.add(task, error, is_whole)
    }

    /// Commits with `sql` as the last statements. The discards are durable first, so no checkpoint passes one that
    /// is not.
    pub async fn commit(&mut self, sql: String) -> Result<()> {
        self.discards.flush(&self.service)?;
        self.target.database().execute(sql + if self.held.is_some() { "" } else { "COMMIT" }).await?;
        self.tally.clear();
        Ok(())
    }

    pub async fn roll_back(&mut self) -> Result<()> {
        (self.open, self.tally) = (None, Tally::new());
        self.discards.rewind(0);
        self.execute("ROLLBACK").await
    }

    /// Keeps the target's transaction open until the source's at `csn` has ended, where DDL allows that.
    pub async fn hold_for(&mut self, csn: Csn) -> Result<()> {
        if self.held != Some(csn) {
            self.release().await?;
        }
        if self.target.has_transactional_ddl() {
            // An ALTER refuses a table with checks pending.
            self.execute("BEGIN; SET CONSTRAINTS ALL IMMEDIATE").await?;
            self.held = Some(csn);
        }
        Ok(())
    }

    pub async fn release(&mut self) -> Result<()> {
        if self.held.take().is_some() { self.execute("COMMIT").await } else { Ok(()) }
    }
}
