//! The step that gives one table the source's definition and indexes. No I/O.
//!
//! No ALTER partitions a table, and working out ALTERs for all else would take a grammar of `CREATE TABLE`. So a table that
//! differs is made anew from the source's text, and its rows are copied within the target, all in one transaction.

use super::dump::{BODY_KINDS, INDEX_KINDS, MATERIALIZED_VIEW};
use crate::comparison::{Comparison, TablePair};
use crate::inventory::{FOREIGN_KEY, Inventory, Object, TABLE, closure, dependents};
use crate::plan::{Plan, Stage, Step};
use crate::spellings::Likeness;
use std::collections::{BTreeSet, HashMap};
use strait_databases::postgres::{quote_name, quote_table};
use strait_schemas::TableName;

/// The old table waits here, with its indexes and sequences, so that their names are free.
const ASIDE: &str = "strait_replaced";

/// By table, the places of its parts.
pub type Parts<'a> = HashMap<&'a TableName, Vec<usize>>;

pub fn parts(inventory: &Inventory) -> Parts<'_> {
    let mut parts = Parts::new();
    for (place, object) in inventory.objects.iter().enumerate().filter(|(_, object)| object.kind != FOREIGN_KEY) {
        object.table.iter().for_each(|table| parts.entry(table).or_default().push(place));
    }
    parts
}

fn is_body(object: &Object) -> bool {
    BODY_KINDS.contains(&&*object.kind)
}

fn is_index(object: &Object) -> bool {
    INDEX_KINDS.contains(&&*object.kind)
}

pub struct TablePlanner<'a> {
    comparison: &'a Comparison<'a>,
    target_parts: Parts<'a>,
    target_dependents: Vec<Vec<usize>>,
}

impl<'a> TablePlanner<'a> {
    pub fn new(comparison: &'a Comparison<'a>) -> Self {
        let target = comparison.target;
        Self { comparison, target_parts: parts(target), target_dependents: dependents(&target.objects) }
    }

    /// The target's parts, each with its place.
    fn present(&self, pair: &TablePair<'_>) -> impl DoubleEndedIterator<Item = (usize, &'a Object)> {
        let places = self.target_parts.get(&pair.target.def.name).into_iter().flatten();
        places.map(|place| (*place, &self.comparison.target.objects[*place]))
    }

    /// Whether an index of the target's is to give way to the source's. Any other is the user's, and stays.
    fn is_superseded(&self, pair: &TablePair<'_>, index: &Object) -> bool {
        let name = index.name.strip_prefix(&format!("{} ", pair.target.def.name.table)).unwrap_or(&index.name);
        match self.comparison.source.find(index) {
            Some(own) => self.comparison.likeness(own) != Likeness::Same,
            None => pair.is_stand_in(name),
        }
    }

    fn reindex(&self, pair: &TablePair<'_>, wanted: &[&Object]) -> Option<Step> {
        let is_lacking = |object: &&&Object| is_index(object) && self.comparison.likeness(object) != Likeness::Same;
        let makes: Vec<_> = wanted.iter().filter(is_lacking).map(|object| (*object).clone()).collect();
        let superseded = self.present(pair).rev().filter(|(_, part)| is_index(part) && self.is_superseded(pair, part));
        let sql = superseded.map(|(_, part)| &*part.drop_sql).chain(makes.iter().map(|object| &*object.sql)).collect();
        let step = Step::running(format!("the indexes of {}", pair.source.def.name), Stage::Before, sql);
        (!makes.is_empty()).then_some(Step { makes, is_exact: true, ..step })
    }

    /// What the target has on the table besides its parts, such as views and grants. It is dropped and made again.
    fn attached(&self, pair: &TablePair<'_>) -> Vec<&'a Object> {
        let Comparison { source, target, .. } = self.comparison;
        let is_replaced =
            |part: &Object| is_body(part) || source.find(part).is_some() || self.is_superseded(pair, part);
        let replaced: BTreeSet<_> =
            self.present(pair).filter(|(_, part)| is_replaced(part)).map(|(place, _)| place).collect();
        let above = |place: usize| self.target_dependents[place].clone();
        // What depends on a part that the source lacks, such as a dropped partition, cannot be made again. A grant or a comment
        // goes with that part. A view or a foreign key makes the DROP fail, and so stays.
        let gone =
            closure(replaced.iter().copied().filter(|place| source.find(&target.objects[*place]).is_none()), above);
        let all = closure(replaced.iter().copied(), above);
        let stays = |place: &&usize| !replaced.contains(place) && !gone.contains(place);
        all.iter().filter(stays).map(|place| &target.objects[*place]).collect()
    }

    /// Fails with the reason why the table is to stay as it is.
    fn rebuild(&self, pair: &TablePair<'_>, wanted: &[&Object]) -> Result<Step, &'static str> {
        pair.check_redefinable()?;
        if self.comparison.target.is_captured {
            return Err("the target has a logical slot, whose reader would take the copied rows for new ones");
        }
        let attached = self.attached(pair);
        let holds_rows = |object: &&Object| {
            object.kind == TABLE || (object.kind == MATERIALIZED_VIEW && self.comparison.source.find(object).is_none())
        };
        if attached.iter().any(holds_rows) {
            return Err("a table or a materialized view of the target's depends on it, so its definition stays");
        }
        let name = &pair.source.def.name;
        let table = quote_table(name);
        let old = quote_table(&TableName::new(ASIDE, &name.table));
        let stored = pair.source.def.columns.iter().filter(|column| column.generated.is_none());
        let columns = stored.map(|column| quote_name(&column.name)).collect::<Vec<_>>().join(", ");
        let list = if columns.is_empty() { String::new() } else { format!("({columns}) ") };
        let set_aside = |(_, part): (_, &Object)| {
            format!("ALTER TABLE {} SET SCHEMA {ASIDE};\n", quote_table(&TableName::new(&part.schema, &part.name)))
        };

        let mut sql: String = attached.iter().rev().map(|object| &*object.drop_sql).collect();
        sql += &format!("CREATE SCHEMA {ASIDE};\n");
        sql.extend(self.present(pair).filter(|(_, part)| part.kind == TABLE).map(set_aside));
        sql.extend(wanted.iter().filter(|object| is_body(object)).map(|object| &*object.sql));
        sql += &format!("INSERT INTO {table} {list}OVERRIDING SYSTEM VALUE SELECT {columns} FROM {old};\n");
        sql += &format!("DROP TABLE {old};\nDROP SCHEMA {ASIDE};\n");
        sql.extend(wanted.iter().filter(|object| is_index(object)).chain(&attached).map(|object| &*object.sql));
        sql += &format!("ANALYZE {table};\n");
        let makes = wanted.iter().map(|object| (*object).clone()).collect();
        Ok(Step { makes, is_exact: true, ..Step::running(format!("table {name}"), Stage::Before, sql) })
    }

    /// `wanted` are the source's parts of the table.
    pub fn plan(&self, pair: &TablePair<'_>, wanted: &[&Object], plan: &mut Plan) {
        let is_lacking = |object: &&&Object| is_body(object) && self.comparison.likeness(object) != Likeness::Same;
        let lacking: Vec<_> = wanted.iter().filter(is_lacking).collect();
        let has_more = self.present(pair).any(|(_, part)| is_body(part) && self.comparison.source.find(part).is_none());
        if !lacking.is_empty() || has_more {
            match self.rebuild(pair, wanted) {
                Ok(step) => return plan.steps.push(step),
                Err(why) => lacking.iter().for_each(|object| plan.leave(object, why)),
            }
        }
        plan.steps.extend(self.reindex(pair, wanted));
    }
}
