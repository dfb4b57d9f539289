//! The plan between two PostgreSQL databases. No I/O.

use super::dump::{DATABASE, DATABASE_SETTINGS, MATERIALIZED_VIEW, OWNER, SECRET_KINDS, owner_sql};
use super::outdated;
use super::table::{Parts, TablePlanner, parts};
use crate::comparison::{Comparison, STILL_DIFFERENT, TARGET_HAS_ANOTHER};
use crate::inventory::{FOREIGN_KEY, Object, SEQUENCE, closure};
use crate::plan::{Leftover, Plan, Stage, Step};
use crate::spellings::Likeness;
use std::collections::{BTreeMap, BTreeSet, HashMap};

pub const UNCHECKED: &str = " NOT VALID";

/// They act outside the database, or concern it as a whole.
const BY_HAND: [&str; 3] = [DATABASE, DATABASE_SETTINGS, "PUBLICATION"];
/// Running the source's text again brings the target's closer, and takes nothing away.
const REPEATABLE: [&str; 4] = [OWNER, "ACL", "DEFAULT ACL", "COMMENT"];

/// A function's body may name these, and the server notes no dependence on them.
const NAMED_IN_BODIES: [&str; 6] = [FUNCTION, "AGGREGATE", "DOMAIN", SEQUENCE, "TYPE", "VIEW"];
const FUNCTION: &str = "FUNCTION";

fn statement(object: &Object) -> &str {
    object.sql.trim_end().trim_end_matches(';')
}

pub fn validation(key: &Object) -> Option<Step> {
    let sql = key.drop_sql.replacen(" DROP CONSTRAINT ", " VALIDATE CONSTRAINT ", 1);
    statement(key)
        .ends_with(UNCHECKED)
        .then(|| Step::running(format!("the rows under {}", key.label()), Stage::After, sql))
}

struct Planner<'a> {
    comparison: &'a Comparison<'a>,
    objects: &'a [Object],
    parts: Parts<'a>,
    tables: TablePlanner<'a>,
    early: BTreeSet<usize>,
    /// The places of the target's objects that are to be dropped first.
    outdated: BTreeSet<usize>,
    visited: BTreeSet<usize>,
    /// The places of the objects that the target lacks, and is not to get.
    absent: BTreeSet<usize>,
    /// By a role that the login cannot give objects to, the statements that would.
    ownerships: BTreeMap<&'a str, String>,
    plan: Plan,
}

impl<'a> Planner<'a> {
    /// Plans an object after all that it needs. A table's parts go together.
    fn visit(&mut self, place: usize) {
        if self.visited.contains(&place) {
            return;
        }
        let objects = self.objects;
        let table = objects[place].table.as_ref().filter(|_| objects[place].kind != FOREIGN_KEY);
        let group = table.and_then(|table| self.parts.get(table)).cloned().unwrap_or_else(|| vec![place]);
        self.visited.extend(&group);
        let needs: Vec<_> = group.iter().flat_map(|place| &objects[*place].needs).copied().collect();
        needs.iter().for_each(|need| self.visit(*need));
        let outcome = match (table, needs.iter().find(|need| self.absent.contains(need))) {
            (Some(table), _) => self.comparison.pair(table).map_err(Into::into).map(|pair| {
                let wanted: Vec<_> = group.iter().map(|place| &objects[*place]).collect();
                self.tables.plan(&pair, &wanted, &mut self.plan);
            }),
            (None, Some(need)) => Err(format!("it needs {}", objects[*need].label())),
            (None, None) => self.add(place).map_err(Into::into),
        };
        let Err(why): Result<(), String> = outcome else { return };
        for place in group {
            let likeness = self.comparison.likeness(&objects[place]);
            self.absent.extend((likeness == Likeness::Missing).then_some(place));
            if likeness != Likeness::Same && (objects[place].kind != OWNER || likeness != Likeness::Missing) {
                self.plan.leave(&objects[place], &why);
            }
        }
    }

    fn stage(&self, place: usize) -> Stage {
        let object = &self.objects[place];
        // It would fire on the statements that follow it.
        let mut with_needs = object.needs.iter().chain([&place]);
        if with_needs.any(|place| self.objects[*place].kind == "EVENT TRIGGER") {
            return Stage::After;
        }
        let follows_need = object.kind == OWNER || object.kind == "INDEX";
        let is_early =
            self.early.contains(&place) || (follows_need && object.needs.iter().any(|need| self.early.contains(need)));
        if is_early { Stage::Before } else { Stage::During }
    }

    /// Fails with the reason why the object is not carried over.
    fn add(&mut self, place: usize) -> Result<(), &'static str> {
        let object = &self.objects[place];
        let stage = self.stage(place);
        let target = self.comparison.target;
        let present = target.find(object);
        let is_outdated = target.place_of(object).is_some_and(|place| self.outdated.contains(&place));
        let likeness = if is_outdated { Likeness::Missing } else { self.comparison.likeness(object) };
        let step = match (likeness, &*object.kind) {
            (Likeness::Same, _) => return Ok(()),
            (Likeness::StillDifferent, _) => return Err(STILL_DIFFERENT),
            (_, kind) if BY_HAND.contains(&kind) || SECRET_KINDS.contains(&kind) => {
                return Err("Strait leaves this kind to you");
            }
            (Likeness::Different, OWNER) if present.is_some_and(|present| present.owner != target.user) => {
                return Err("the target's belongs to another role, which keeps it");
            }
            (_, OWNER) if !target.roles.contains(&object.owner) => {
                *self.ownerships.entry(&object.owner).or_default() += &object.sql;
                return Ok(());
            }
            (_, kind) if REPEATABLE.contains(&kind) => Step::altering(object, stage, object.sql.clone()),
            (Likeness::Missing, FOREIGN_KEY) => self.foreign_key(object),
            (Likeness::Missing, _) => self.creation(object, stage)?,
            (_, FOREIGN_KEY) => {
                let is_own = |key: &&Object| statement(key).strip_suffix(UNCHECKED) == Some(statement(object));
                present.filter(is_own).and_then(validation).ok_or(TARGET_HAS_ANOTHER)?
            }
            // It could not be dropped, since a table's default or check needs it.
            (_, FUNCTION) if present.is_some_and(|present| self.comparison.copies.has(present)) => {
                let step = self.creation(object, stage)?;
                Step { sql: step.sql.replacen("CREATE ", "CREATE OR REPLACE ", 1), ..step }
            }
            // A sink makes a sequence that a default needs, with no options.
            (_, SEQUENCE) => Step::altering(object, stage, object.sql.replacen("CREATE SEQUENCE", "ALTER SEQUENCE", 1)),
            _ => return Err(TARGET_HAS_ANOTHER),
        };
        self.plan.steps.push(step);
        Ok(())
    }

    /// The rows are checked once the application is back. A partitioned table takes no such key before version 18.
    fn foreign_key(&self, key: &Object) -> Step {
        let table = key.table.as_ref().and_then(|table| self.comparison.target.tables.get(table));
        if table.is_some_and(|table| table.partitioned) || statement(key).ends_with(UNCHECKED) {
            return Step::creating(key, Stage::During);
        }
        Step::running(key.label(), Stage::During, format!("{}{UNCHECKED};\n", statement(key)))
    }

    fn creation(&self, object: &Object, stage: Stage) -> Result<Step, &'static str> {
        let Comparison { source, target, .. } = self.comparison;
        let mut step = Step::creating(object, stage);
        // Not for a moment may it run with the rights of Strait's login, unless it was that login's on the source too.
        if object.sql.contains(" SECURITY DEFINER") && object.owner != source.user {
            let why = "it runs with its owner's rights, and the target's login cannot give it to that role";
            step.sql += &owner_sql(object).filter(|_| target.roles.contains(&object.owner)).ok_or(why)?;
        }
        Ok(step)
    }
}

/// The places of the tables' parts, the materialized views and the extensions, with all that those need.
fn early(comparison: &Comparison<'_>, parts: &Parts<'_>) -> BTreeSet<usize> {
    let objects = &comparison.source.objects;
    let of_kinds =
        |kinds: &'static [&str]| (0..objects.len()).filter(move |place| kinds.contains(&&*objects[*place].kind));
    let words = |text: &str| -> Vec<_> {
        text.split(|c: char| !c.is_alphanumeric() && c != '_').map(str::to_lowercase).collect()
    };
    let mut by_name: HashMap<_, Vec<_>> = HashMap::new();
    for place in of_kinds(&NAMED_IN_BODIES) {
        by_name.entry(words(&objects[place].name).swap_remove(0)).or_default().push(place);
    }
    by_name.remove("");
    let needs = |place: usize| -> Vec<_> {
        let Object { kind, sql, needs, .. } = &objects[place];
        let body = if kind == FUNCTION { words(sql) } else { Vec::new() };
        body.iter().filter_map(|word| by_name.get(word)).flatten().chain(needs).copied().collect()
    };
    let replicated = parts.iter().filter(|(table, _)| comparison.pair(table).is_ok()).flat_map(|(_, places)| places);
    // The archive does not say which extension an index has its operator class from.
    closure(replicated.copied().chain(of_kinds(&[MATERIALIZED_VIEW, "EXTENSION"])), needs)
}

pub fn plan(comparison: &Comparison<'_>) -> Plan {
    let objects = &comparison.source.objects;
    let parts = parts(comparison.source);
    let outdated = outdated::places(comparison);
    let steps = outdated::removals(&comparison.target.objects, &outdated);
    let mut planner = Planner {
        comparison,
        objects,
        early: early(comparison, &parts),
        outdated,
        parts,
        tables: TablePlanner::new(comparison),
        visited: BTreeSet::new(),
        absent: BTreeSet::new(),
        ownerships: BTreeMap::new(),
        plan: Plan { steps, ..Plan::default() },
    };
    (0..objects.len()).for_each(|place| planner.visit(place));
    let Planner { mut plan, ownerships, .. } = planner;
    plan.leftovers.extend(ownerships.into_iter().map(|(role, sql)| Leftover {
        label: format!("the ownerships of role {role}"),
        why: "the target has no such role, or its login is no member of it".into(),
        sql,
    }));
    plan
}
