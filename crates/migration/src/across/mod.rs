//! The plan between two engines: what means the same in both is made, and the rest is listed. No I/O.

mod checks;
mod foreign_keys;

use crate::comparison::{Comparison, TARGET_HAS_ANOTHER, TablePair};
use crate::dialect::Dialect;
use crate::features::{Check, Features};
use crate::inventory::{FOREIGN_KEY, Object, TABLE};
use crate::plan::{Leftover, Plan, Stage, Step};
use foreign_keys::ForeignKeys;
use std::collections::{BTreeMap, HashSet};
use strait_databases::{IndexInfo, IndexKind};
use strait_schemas::{TableName, stable_hash};

const OTHER_ENGINE: &str = "it is written for another engine";
/// The bytes of a table's name that go into a check's, so that both engines keep that whole.
const LONGEST_STEM: usize = 48;

/// Whether a server has chosen the name, so that no application knows the index by it.
fn has_automatic_name(table: &TableName, index: &IndexInfo) -> bool {
    let stem = format!("{}_{}_", table.table, index.columns.join("_"));
    index.kind == IndexKind::Primary
        || index.columns.first() == Some(&index.name)
        || matches!(index.name.strip_prefix(&stem), Some("key" | "idx"))
}

struct Planner<'a> {
    comparison: &'a Comparison<'a>,
    from: &'a dyn Dialect,
    to: &'a dyn Dialect,
    target_parts: BTreeMap<&'a TableName, Vec<&'a Object>>,
    /// Of the target's tables and indexes. In PostgreSQL, no two in a schema have the same.
    taken_names: HashSet<(&'a str, &'a str)>,
    plan: Plan,
}

impl<'a> Planner<'a> {
    fn leave(&mut self, label: String, why: &str, sql: String) {
        self.plan.leftovers.push(Leftover { label, why: why.into(), sql });
    }

    fn add_checks(&mut self, pair: &TablePair<'_>, wanted: &[Check], mut present: Vec<Check>) {
        let to = self.to;
        let table = &pair.target.def;
        let translate = |check: &Check| checks::translate(&check.tokens, &table.columns, |name| to.quote_name(name));
        let bare = |sql: &str| sql.replace(['(', ')', ' '], "");
        let prelude = to.check_prelude(&table.name, self.comparison.target);
        for check in wanted {
            let label = format!("{} of {}", check.label(), pair.source.def.name);
            let Some(condition) = translate(check) else {
                present.retain(|own| own.name.is_none() || own.name != check.name);
                self.leave(label, "it may not mean the same to another engine", check.sql.clone());
                continue;
            };
            let stem = &table.name.table[..table.name.table.floor_char_boundary(LONGEST_STEM)];
            let name =
                check.name.clone().unwrap_or_else(|| format!("{stem}_{:08x}_check", stable_hash(&condition) >> 32));
            let sql = format!(
                "{prelude}ALTER TABLE {} ADD CONSTRAINT {} CHECK {condition};\n",
                to.quote_table(&table.name),
                to.quote_name(&name)
            );
            let is_alike = |own: &Check| translate(own).is_some_and(|own| bare(&own) == bare(&condition));
            let has_namesake = present.iter().any(|own| own.name.as_ref() == Some(&name));
            // A server may print a condition in other words than it was given.
            let is_made = present.iter().any(is_alike) || (has_namesake && self.comparison.copies.has_run(&sql));
            present.retain(|own| !is_alike(own) && own.name.as_ref() != Some(&name));
            match (is_made, has_namesake) {
                (true, _) => {}
                (false, true) => self.leave(label, TARGET_HAS_ANOTHER, check.sql.clone()),
                (false, false) => self.plan.steps.push(Step::running(label, Stage::Before, sql)),
            }
        }
        self.plan.extras.extend(present.iter().map(|own| format!("{} of {}", own.label(), table.name)));
    }

    /// For the columns that no step would change, as when the source's have changed since an earlier run.
    fn compare_columns(&mut self, pair: &TablePair<'_>, wanted: &Features, present: &Features) {
        for (column, own) in pair.column_pairs() {
            let [source, target] = [wanted.behaviour(column), present.behaviour(own)];
            let why = match [source.describe(), target.describe()] {
                _ if source == target => continue,
                [kind, other] if kind == other => "the target's enum has other labels, or another order".into(),
                [kind, other] => format!("it is {kind} on the source, and {other} on the target"),
            };
            self.leave(format!("column {} of {}", column.name, pair.source.def.name), &why, String::new());
        }
    }

    /// A sink lets the server name an index, and an application's migrations drop one by its name.
    fn name_indexes(&mut self, pair: &TablePair<'a>) {
        let table = &pair.target.def.name;
        let mut stand_ins: Vec<_> = pair.target.indexes.iter().collect();
        stand_ins.retain(|own| pair.source.indexes.iter().all(|index| index.name != own.name));
        for index in &pair.source.indexes {
            let is_like = |own: &&IndexInfo| (own.kind, &own.columns) == (index.kind, &index.columns);
            let label = format!("index {} of {}", index.name, pair.source.def.name);
            if !pair.target.indexes.iter().any(|own| is_like(&own)) {
                self.leave(label, "the target has no index of that kind on those columns", String::new());
            } else if let Some(at) = stand_ins.iter().position(is_like)
                && !has_automatic_name(&pair.source.def.name, index)
                && self.taken_names.insert((&table.schema, &index.name))
            {
                let sql = self.to.rename_index_sql(table, &stand_ins.remove(at).name, &index.name);
                self.plan.steps.push(Step::running(format!("the name of {label}"), Stage::Before, sql));
            }
        }
    }

    /// Fails with the reason why the table stays as a sink has made it.
    fn add_table(&mut self, name: &TableName, parts: &[&Object]) -> Result<(), &'static str> {
        let pair = self.comparison.pair(name)?;
        pair.check_verbatim()?;
        parts.iter().find_map(|part| part.doubt).map_or(Ok(()), Err)?;
        let features = self.from.features(parts, pair.source);
        let present =
            self.to.features(self.target_parts.get(&pair.target.def.name).map_or(&[], Vec::as_slice), pair.target);
        let steps = self.to.imitate(&pair, &features, self.comparison.target);
        // What a check means depends on its columns' types.
        if steps.iter().any(|step| step.stage == Stage::Before) {
            for check in &features.checks {
                let why = "whether it can be made shows once --prepare has given the table its types";
                self.leave(format!("{} of {name}", check.label()), why, check.sql.clone());
            }
        } else {
            self.compare_columns(&pair, &features, &present);
            self.add_checks(&pair, &features.checks, present.checks);
        }
        self.plan.steps.extend(steps);
        self.name_indexes(&pair);
        features
            .others
            .into_iter()
            .for_each(|(label, sql)| self.leave(format!("{label} of {name}"), OTHER_ENGINE, sql));
        Ok(())
    }
}

pub fn plan(comparison: &Comparison<'_>, from: &dyn Dialect, to: &dyn Dialect) -> Plan {
    let names = comparison.target.tables.values().flat_map(|table| {
        let TableName { schema, table: own, .. } = &table.def.name;
        table.indexes.iter().map(|index| &index.name).chain([own]).map(move |name| (&**schema, &**name))
    });
    let target_parts = comparison.target.table_parts();
    let mut planner =
        Planner { comparison, from, to, target_parts, taken_names: names.collect(), plan: Plan::default() };
    let mut texts = String::new();
    for (name, parts) in comparison.source.table_parts() {
        let sql = parts.iter().map(|part| &*part.sql);
        match planner.add_table(name, &parts) {
            Ok(()) => texts.extend(sql),
            Err(why) => planner.leave(format!("{} {name}", TABLE.to_lowercase()), why, sql.collect()),
        }
    }
    let details = "the tables' comments, generated columns, computed defaults, unsigned types and index orders";
    planner.leave(details.into(), "look for any that the application needs", texts);
    let mut plan = planner.plan;
    let foreign_keys = ForeignKeys::new(comparison, from, to);
    for object in &comparison.source.objects {
        match &object.table {
            _ if object.kind == FOREIGN_KEY => match foreign_keys.step(object) {
                Ok(step) => plan.steps.extend(step),
                Err(why) => plan.leave(object, why),
            },
            None => plan.leave(object, OTHER_ENGINE),
            Some(_) => {}
        }
    }
    // Several tables may need one type.
    let mut seen = HashSet::new();
    plan.steps.retain(|step| seen.insert(step.sql.clone()));
    plan
}
