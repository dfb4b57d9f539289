//! Reads both sides, and runs a plan's steps.
//!
//! **Invariant:** a step takes effect whole or not at all, and changes no value in a row. The steps that redefine a table run
//! only while the sink is paused, and are planned inside that pause, so the table is still as the plan saw it.

use crate::across;
use crate::comparison::{Comparison, columns};
use crate::copies::Copies;
use crate::dialect::Dialect;
use crate::engines::dialect;
use crate::inventory::{Difference, FOREIGN_KEY, Inventory, OWN_PREFIX, Object};
use crate::plan::{Leftover, Plan, Stage, Step};
use crate::spellings::{Likeness, Spellings};
use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::path::Path;
use std::time::Duration;
use strait_databases::{TableInfo, connect_to_source};
use strait_params::{replicated_name, selected_tables};
use strait_runtime::{Code, Error, Login, Result, failpoint};
use strait_schemas::TableName;
use strait_sink::{MappedTable, Pause};

async fn describe(login: &Login, schemas: &BTreeSet<String>) -> Result<BTreeMap<TableName, TableInfo>> {
    let own = selected_tables(&[], login)?;
    let counts = |name: &TableName| {
        !name.table.starts_with(OWN_PREFIX)
            && (schemas.contains(&name.schema) || own.iter().any(|pattern| pattern.matches(name)))
    };
    let mut database = connect_to_source(login).await?;
    let names: Vec<_> = database.table_names().await?.into_iter().filter(counts).collect();
    Ok(database.describe(&names).await?.into_iter().map(|table| (table.def.name.clone(), table)).collect())
}

async fn inventory(login: &Login, schemas: &BTreeSet<String>) -> Result<Inventory> {
    let mut inventory = dialect(login)?.objects(login, schemas).await?;
    inventory.tables = describe(login, schemas).await?;
    Ok(inventory)
}

/// The schemas of the tables that keep theirs on the target.
fn shared_schemas(source: &Login, target: &Login, tables: &[MappedTable]) -> BTreeSet<String> {
    let keeps_schema = |name: &&TableName| replicated_name(name, source, target).schema == name.schema;
    tables.iter().map(|table| &table.source).filter(keeps_schema).map(|name| name.schema.clone()).collect()
}

/// The objects that two databases of one engine do not have alike, and how many the source has.
pub async fn compare_schemas(
    home: &Path,
    source: &Login,
    target: &Login,
    tables: &[MappedTable],
) -> Result<(Vec<Difference>, usize)> {
    if source.engine() != target.engine() {
        return Err(Error::new(Code::Usage, format!("{source} and {target} have no definitions in common to compare"))
            .remedy("between two engines, `strait cutover --check` lists what the target lacks"));
    }
    let dialect = dialect(source)?;
    let schemas = shared_schemas(source, target, tables);
    let on_source = dialect.objects(source, &schemas).await?;
    let on_target = dialect.objects(target, &schemas).await?;
    let spellings = Spellings::load(home);
    let differences =
        on_source.differences(&on_target, |own, other| spellings.likeness(own, Some(other)) == Likeness::Same);
    Ok((differences, on_source.objects.len()))
}

/// The labels of all that a source has besides the columns, keys and plain indexes of `tables`.
pub async fn uncarried(source: &Login, tables: &[&TableName]) -> Result<Vec<String>> {
    let from = dialect(source)?;
    let inventory = inventory(source, &tables.iter().map(|name| name.schema.clone()).collect()).await?;
    let mut labels = Vec::new();
    for (name, parts) in inventory.table_parts() {
        match inventory.tables.get(name).filter(|_| tables.contains(&name)) {
            Some(table) => {
                labels.extend(from.features(&parts, table).labels().map(|label| format!("{label} of {name}")))
            }
            None => labels.push(format!("table {name}")),
        }
    }
    let is_apart =
        |object: &&Object| !object.drop_sql.is_empty() && (object.table.is_none() || object.kind == FOREIGN_KEY);
    labels.extend(inventory.objects.iter().filter(is_apart).map(Object::label));
    Ok(labels)
}

/// The user of an open transaction that has changed rows in this database, if there is one.
pub async fn uncommitted_writer(source: &Login) -> Result<Option<String>> {
    dialect(source)?.uncommitted_writer(source).await
}

async fn keep_telling(label: &str) -> Infallible {
    let mut pause = Duration::from_secs(3);
    loop {
        tokio::time::sleep(pause).await;
        tracing::info!("still working on {label}, or waiting for another session's lock on the target");
        pause = (pause * 2).min(Duration::from_secs(60));
    }
}

/// Which materialized views to compute.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Views {
    /// Those that could not be read otherwise.
    Empty,
    All,
}

/// One source's schema, on its way to one target.
pub struct Migration {
    source: Login,
    target: Login,
    from: &'static dyn Dialect,
    to: &'static dyn Dialect,
    tables: BTreeMap<TableName, MappedTable>,
    schemas: BTreeSet<String>,
    /// The source's, as it was when this began.
    inventory: Inventory,
    spellings: Spellings,
    copies: Copies,
    /// By label, why the latest try of a step has failed.
    failures: BTreeMap<String, Leftover>,
}

impl Migration {
    /// Fails unless Strait can list the schemas of both.
    pub fn check_engines(source: &Login, target: &Login) -> Result<()> {
        dialect(source).and(dialect(target)).map(drop)
    }

    pub async fn begin(home: &Path, source: &Login, target: &Login, tables: Vec<MappedTable>) -> Result<Self> {
        let from = dialect(source)?;
        let to = dialect(target)?;
        let schemas = shared_schemas(source, target, &tables);
        // The tables' columns decide whether their texts may be used, so both must be of one moment.
        let earlier = describe(source, &schemas).await?;
        let inventory = inventory(source, &schemas).await?;
        if !earlier.values().map(columns).eq(inventory.tables.values().map(columns)) {
            return Err(Error::new(
                Code::Unavailable,
                format!("a table of {source} was altered while its schema was read"),
            )
            .remedy("run this again"));
        }
        Ok(Self {
            source: source.clone(),
            target: target.clone(),
            from,
            to,
            tables: tables.into_iter().map(|table| (table.source.clone(), table)).collect(),
            schemas,
            inventory,
            spellings: Spellings::load(home),
            copies: Copies::load(home, target),
            failures: BTreeMap::new(),
        })
    }

    pub fn is_within_engine(&self) -> bool {
        self.source.engine() == self.target.engine()
    }

    fn plan_for(&self, target: &Inventory) -> Plan {
        let comparison = Comparison {
            source: &self.inventory,
            target,
            source_login: &self.source,
            target_login: &self.target,
            tables: &self.tables,
            spellings: &self.spellings,
            copies: &self.copies,
        };
        if self.is_within_engine() { self.to.plan(&comparison) } else { across::plan(&comparison, self.from, self.to) }
    }

    /// What the target lacks now. It changes nothing.
    pub async fn plan(&self) -> Result<Plan> {
        let target = inventory(&self.target, &self.schemas).await?;
        let is_extra = |object: &&Object| {
            self.is_within_engine() && !object.drop_sql.is_empty() && self.inventory.find(object).is_none()
        };
        let mut plan = self.plan_for(&target);
        plan.extras.extend(target.objects.iter().filter(is_extra).map(Object::label));
        Ok(plan)
    }

    /// Gives those that have worked. One that the target refuses is noted, and the others go on.
    async fn run(&mut self, steps: Vec<Step>) -> Result<Vec<Step>> {
        let mut done = Vec::new();
        if steps.is_empty() {
            return Ok(done);
        }
        let mut database = self.to.connect(&self.target).await?;
        for step in steps {
            let outcome = tokio::select! {
                outcome = self.to.run(&mut *database, &step) => outcome,
                never = keep_telling(&step.label) => match never {},
            };
            match outcome {
                Err(error) if error.is_retryable() => return Err(error.context(&step.label)),
                Err(error) => {
                    let Step { label, sql, .. } = step;
                    self.failures.insert(label.clone(), Leftover { label, why: error.message, sql });
                }
                Ok(()) => {
                    self.failures.remove(&step.label);
                    done.push(step);
                    failpoint::reach(failpoint::CUTOVER_STEP);
                }
            }
        }
        Ok(done)
    }

    /// A step may fail for want of a later one, so it plans again for as long as any works.
    async fn carry_out(&mut self, stage: Stage) -> Result<()> {
        let mut has_worked = BTreeSet::new();
        let mut done: Vec<Step> = Vec::new();
        let mut tried: Vec<String> = Vec::new();
        loop {
            let target = inventory(&self.target, &self.schemas).await?;
            for step in &done {
                self.copies.note_statement(&step.sql);
                for (own, made) in step.makes.iter().filter_map(|own| Some((own, target.find(own)?))) {
                    self.spellings.note(own, made, step.is_exact);
                    if step.is_exact {
                        self.copies.note(made);
                    }
                }
            }
            self.spellings.save()?;
            self.copies.save()?;
            let mut steps = self.plan_for(&target).steps;
            steps.retain(|step| step.stage == stage && !has_worked.contains(&step.sql));
            // A step that has failed may no longer be wanted, now that others have run.
            tried.iter().for_each(|label| drop(self.failures.remove(label)));
            tried = steps.iter().map(|step| step.label.clone()).collect();
            done = self.run(steps).await?;
            if done.is_empty() {
                return Ok(());
            }
            has_worked.extend(done.iter().map(|step| step.sql.clone()));
        }
    }

    /// Gives the target's tables the source's definitions and indexes.
    pub async fn redefine_tables(&mut self, _while: Pause) -> Result<()> {
        self.carry_out(Stage::Removal).await?;
        self.carry_out(Stage::Before).await
    }

    /// Makes all else. The sink must have ended.
    pub async fn complete(&mut self) -> Result<()> {
        self.carry_out(Stage::During).await
    }

    /// Does what the application need not wait for.
    pub async fn finish(&mut self) -> Result<()> {
        self.refresh_views(Views::All).await?;
        self.carry_out(Stage::After).await
    }

    pub async fn refresh_views(&mut self, views: Views) -> Result<()> {
        if !self.is_within_engine() {
            return Ok(());
        }
        let unless_in = Some(&self.target).filter(|_| views == Views::Empty);
        let mut steps = self.to.refreshes(&self.inventory, &self.source, unless_in).await?;
        if !steps.is_empty() {
            // One that the target lacks, or has its own way, is on the list of what is left.
            let target = self.to.objects(&self.target, &self.schemas).await?;
            let is_same = |view: &Object| self.spellings.likeness(view, target.find(view)) == Likeness::Same;
            steps.retain(|step| step.makes.iter().all(is_same));
        }
        self.run(steps).await.map(drop)
    }

    /// Fails unless the source's sequences can be read.
    pub async fn check_sequences(&self) -> Result<()> {
        self.from.raise_sequences(&self.inventory, &self.source, None).await
    }

    pub async fn raise_sequences(&self) -> Result<()> {
        let target = Some(&self.target).filter(|_| self.is_within_engine());
        self.from.raise_sequences(&self.inventory, &self.source, target).await
    }

    /// How many the source has, and their bytes.
    pub async fn measure_large_objects(&self) -> Result<(u64, u64)> {
        self.from.measure_large_objects(&self.source).await
    }

    pub async fn copy_large_objects(&mut self) -> Result<()> {
        let failures = match self.is_within_engine() {
            true => self.from.copy_large_objects(&self.source, &self.target).await?,
            false => Vec::new(),
        };
        self.failures.extend(failures.into_iter().map(|failure| (failure.label.clone(), failure)));
        Ok(())
    }

    /// The steps that the target has refused.
    pub fn failures(&self) -> impl Iterator<Item = &Leftover> {
        self.failures.values()
    }
}
