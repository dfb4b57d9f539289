//! What steps and alterations do to tables in memory.

use super::Write;
use crate::destination::Alteration;
use crate::model::Checkpoints;
use crate::plan::Step;
use crate::routing::Binding;
use crate::simulation::source::Table;
use std::collections::BTreeMap;
use std::sync::Arc;
use strait_databases::TableInfo;
use strait_runtime::{Code, Error, Result};
use strait_schemas::{Cell, Row, TableDef, TableName};

#[derive(Clone, Default)]
pub struct Data {
    pub tables: BTreeMap<TableName, Arc<Table>>,
    pub checkpoints: Arc<Checkpoints>,
}

/// Some of a row's cells, each with its column's name.
type Cells = Vec<(String, Cell)>;

fn cells(binding: &Binding, row: &Row, columns: &[usize]) -> Cells {
    columns.iter().map(|at| (binding.column(*at).name.clone(), row[*at].clone())).collect()
}

impl Data {
    pub fn table(&mut self, name: &TableName) -> Result<&mut Table> {
        self.tables
            .get_mut(name)
            .map(Arc::make_mut)
            .ok_or_else(|| Error::new(Code::Database, format!("there is no {name}")))
    }

    pub fn describe(&self, name: &TableName) -> Option<TableInfo> {
        Some(TableInfo::plain(TableDef::clone(&self.tables.get(name)?.def)))
    }
}

impl Table {
    fn place(&self, column: &str) -> Result<usize> {
        self.def
            .column_index(column)
            .ok_or_else(|| Error::new(Code::Database, format!("{} has no {column}", self.def.name)))
    }

    fn find(&self, identity: &Cells) -> Result<Option<usize>> {
        let places = identity.iter().map(|(column, _)| self.place(column)).collect::<Result<Vec<_>>>()?;
        Ok(self.rows.iter().position(|row| places.iter().zip(identity).all(|(at, (_, cell))| row[*at] == *cell)))
    }

    pub fn has(&self, binding: &Binding, row: &Row) -> Result<bool> {
        Ok(self.find(&cells(binding, row, &binding.shape.identity))?.is_some())
    }

    /// Adds `row` with these cells set.
    fn put(&mut self, mut row: Row, cells: &Cells) -> Result<()> {
        for (column, cell) in cells {
            row[self.place(column)?] = cell.clone();
        }
        if !self.def.key.is_empty()
            && self.rows.iter().any(|other| self.def.key.iter().all(|at| other[*at] == row[*at]))
        {
            return Err(Error::new(Code::DuplicateRow, "that key is taken"));
        }
        self.rows.push(row);
        Ok(())
    }
}

pub fn step(binding: &Binding, step: &Step<'_>) -> Write {
    let name = binding.target.info.def.name.clone();
    let identity = |row| cells(binding, row, &binding.shape.identity);
    // For each row, what finds it unless it is new, and what it gets unless it goes.
    let edits: Vec<_> = match step {
        Step::Insert { columns, rows } => rows.iter().map(|row| (None, Some(cells(binding, row, columns)))).collect(),
        Step::Update { columns, rows } => {
            rows.iter().map(|(old, new)| (Some(identity(old)), Some(cells(binding, new, columns)))).collect()
        }
        Step::Delete(rows) => {
            rows.iter().flat_map(|(row, count)| vec![(Some(identity(row)), None); (*count).max(1) as usize]).collect()
        }
    };
    Box::new(move |data| {
        let table = data.table(&name)?;
        let mut matched = 0;
        for (identity, new) in &edits {
            let old = match identity {
                None => Some(vec![Cell::Null; table.def.columns.len()]),
                Some(identity) => table.find(identity)?.map(|at| table.rows.remove(at)),
            };
            matched += u64::from(old.is_some());
            old.zip(new.as_ref()).into_iter().try_for_each(|(row, new)| table.put(row, new))?;
        }
        Ok(matched)
    })
}

/// A write that changes one table, and matches no rows.
fn edit(name: &TableName, change: impl Fn(&mut Table) + Send + Sync + 'static) -> Write {
    let name = name.clone();
    Box::new(move |data| data.table(&name).map(&change).map(|()| 0))
}

pub fn delete_all(name: &TableName) -> Write {
    edit(name, |table| table.rows.clear())
}

/// Puts a table under a name, which it takes from wherever `take` says.
fn place(name: &TableName, take: impl Fn(&mut Data) -> Option<Table> + Send + Sync + 'static) -> Write {
    let name = name.clone();
    Box::new(move |data| {
        let refusal = || Error::new(Code::Database, format!("{name} cannot be made"));
        let mut table = (!data.tables.contains_key(&name)).then(|| take(data)).flatten().ok_or_else(refusal)?;
        Arc::make_mut(&mut table.def).name = name.clone();
        data.tables.insert(name.clone(), table.into());
        Ok(0)
    })
}

/// One write for each statement that a database would need.
pub fn alteration(alteration: &Alteration<'_>) -> Vec<Write> {
    match alteration {
        Alteration::Create { name, def } => {
            let def = Arc::new(TableDef { foreign_keys: vec![], ..(*def).clone() });
            vec![place(name, move |_| Some(Table { def: def.clone(), rows: vec![] }))]
        }
        Alteration::Drop(name) => {
            let name = (*name).clone();
            vec![Box::new(move |data| Ok(data.tables.remove(&name).map_or(0, |_| 0)))]
        }
        Alteration::Rename { from, to } => {
            let from = (*from).clone();
            vec![place(to, move |data| data.tables.remove(&from).map(Arc::unwrap_or_clone))]
        }
        Alteration::RenameColumns { table, pairs } => {
            let rename = |(old, new): &(&str, &str)| {
                let at = table.def.column_index(old).unwrap();
                let new = new.to_string();
                edit(&table.def.name, move |table| Arc::make_mut(&mut table.def).columns[at].name.clone_from(&new))
            };
            pairs.iter().map(rename).collect()
        }
        Alteration::Reshape { reshape, empties_as } => {
            let name = &reshape.table.def.name;
            let before = reshape.before.clone();
            let after = reshape.after.clone();
            let reshaping = edit(name, move |table| {
                let stays = |name: &str| before.column_index(name).is_none() && after.column_index(name).is_none();
                let own = table.def.columns.iter().filter(|column| stays(&column.name));
                let columns: Vec<_> = after.columns.iter().chain(own).cloned().collect();
                let places: Vec<_> = columns.iter().map(|column| table.def.column_index(&column.name)).collect();
                for row in &mut table.rows {
                    *row = places.iter().map(|at| at.map_or(Cell::Null, |at| row[at].clone())).collect();
                }
                let name = table.def.name.clone();
                table.def = Arc::new(TableDef { name, columns, foreign_keys: vec![], ..after.clone() });
            });
            empties_as.map(|_| delete_all(name)).into_iter().chain([reshaping]).collect()
        }
        Alteration::AddLabels(_) | Alteration::AddPartition(_) => vec![],
    }
}
