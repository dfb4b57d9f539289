//! Repeats a foreign key's action, table by table. Keys travel as SQL literals, since those of the tables further down
//! are read from the target itself.

use super::dialect::Dialect;
use crate::model::Counters;
use crate::routing::{Cascades, KeyChange, Link};
use strait_mapping::REPLACE_ZERO;
use strait_runtime::{Code, Error, Result};
use strait_schemas::{Cell, Change, Column, Misfit, Position, ReferentialAction};

/// The keys that one statement names.
const KEYS_AT_ONCE: usize = 200;

/// The condition that `column` holds `literal`, as the collation of the source's column compares them. Under that, a
/// child may spell its parent's key otherwise.
fn refers_sql(dialect: &dyn Dialect, source: &Column, column: &Column, literal: &str) -> String {
    let own = source.collation.as_deref().filter(|_| source.ty.enumeration.is_none());
    let collation = own.filter(|_| !dialect.shares_collation(source, column)).unwrap_or("nopad");
    let pads = !collation.contains("nopad") && !collation.contains("_0900_");
    let loose = |sql: &str| match (collation.ends_with("_ci"), pads) {
        (true, true) => format!("lower(rtrim({sql}))"),
        (true, false) => format!("lower({sql})"),
        (false, true) => format!("rtrim({sql})"),
        (false, false) => sql.into(),
    };
    format!("{} = {}", loose(&dialect.database().quote_name(&column.name)), loose(literal))
}

/// Gives what it has done to each route.
pub async fn perform(
    dialect: &mut dyn Dialect,
    cascades: &Cascades,
    number: usize,
    changes: &[&Change],
) -> Result<Vec<(usize, Counters)>> {
    let link = &cascades.links[number];
    let literal = |(cell, at): (Cell, &usize)| {
        let cell = link.binding.mapper.without_zero(*at, cell);
        let [source, column] = [&link.binding.source.columns[*at], link.binding.column(*at)];
        match &cell {
            // It would end the statement's text.
            Cell::Value(value)
                if dialect.value_check()(value, link.binding.input.engine, &source.ty, &column.ty)
                    == Err(Misfit::CharacterZero) =>
            {
                Err(Error::new(Code::ValueDoesNotFit, Misfit::CharacterZero.to_string()).remedy(REPLACE_ZERO))
            }
            cell => Ok(dialect.literal(cell, column)),
        }
    };
    let literals = |cells: Vec<Cell>| cells.into_iter().zip(&link.key.columns).map(literal).collect::<Result<Vec<_>>>();
    let keys = changes.iter().filter_map(|change| link.key_change(change));
    let keys =
        keys.map(|KeyChange { old, new }| Ok(KeyChange { old: literals(old)?, new: new.map(literals).transpose()? }));
    let keys = keys.collect::<Result<Vec<_>>>()?;
    let position = changes.first().map_or(Position::START, |change| change.position);
    let mut cascade = Cascade { dialect, cascades, position, done: Vec::new() };
    cascade.act(link, &keys).await?;
    Ok(cascade.done)
}

struct Cascade<'a> {
    dialect: &'a mut dyn Dialect,
    cascades: &'a Cascades,
    /// Of the change that it follows from.
    position: Position,
    done: Vec<(usize, Counters)>,
}

/// Some rows of a child table, and what becomes of them.
struct Children<'a> {
    link: &'a Link,
    table: String,
    condition: String,
    /// The new values of their foreign key. With none, they are deleted.
    values: Option<Vec<String>>,
}

/// Literals as the server has given them, with None for NULL.
type Page = Vec<Vec<Option<String>>>;

impl Cascade<'_> {
    async fn act(&mut self, link: &Link, keys: &[KeyChange<String>]) -> Result<()> {
        if self.position <= link.applied {
            return Ok(());
        }
        for keys in keys.chunk_by(|a, b| a.new.is_none() && b.new.is_none()).flat_map(|run| run.chunks(KEYS_AT_ONCE)) {
            let action = if keys[0].new.is_some() { link.key.on_update } else { link.key.on_delete };
            let values = match action {
                ReferentialAction::Cascade => keys[0].new.clone(),
                ReferentialAction::SetNull => Some(vec!["NULL".to_owned(); link.key.columns.len()]),
                _ => continue,
            };
            let refers_to = |key: &KeyChange<String>| {
                let equal = |(at, value): (&usize, &String)| {
                    refers_sql(self.dialect, &link.binding.source.columns[*at], link.binding.column(*at), value)
                };
                link.key.columns.iter().zip(&key.old).map(equal).collect::<Vec<_>>().join(" AND ")
            };
            let condition = keys.iter().map(refers_to).collect::<Vec<_>>().join(" OR ");
            let table = self.dialect.own_rows_sql(&link.binding.target.info);
            self.change(&Children { link, table, condition, values }).await?;
        }
        Ok(())
    }

    async fn change(&mut self, children: &Children<'_>) -> Result<()> {
        let Children { link, table, condition, values } = children;
        let mut changed = self.go_below(children).await?;
        let database = self.dialect.database();
        let assign = |(at, value): (&usize, &String)| {
            format!("{} = {value}", database.quote_name(&link.binding.column(*at).name))
        };
        let sql = match values {
            Some(values) => {
                let set: Vec<_> = link.key.columns.iter().zip(values).map(assign).collect();
                format!("UPDATE {table} SET {} WHERE {condition}", set.join(", "))
            }
            None => format!("DELETE FROM {table} WHERE {condition}"),
        };
        changed += self.dialect.database_mut().execute(sql).await?;
        let mut counters = Counters::default();
        *if values.is_some() { &mut counters.updates } else { &mut counters.deletes } = changed.cast_signed();
        self.done.push((link.route, counters));
        Ok(())
    }

    /// Goes on to the tables below, a page of rows at a time. Gives the number of children that it has deleted for that.
    async fn go_below(&mut self, children: &Children<'_>) -> Result<u64> {
        let Children { link, table, condition, values } = children;
        let is_reached = |(_, columns): &&(usize, Vec<usize>)| {
            values.is_none() || columns.iter().any(|at| link.key.columns.contains(at))
        };
        let onward: Vec<_> = link.onward.iter().filter(is_reached).collect();
        let read: Vec<_> = onward.iter().flat_map(|(_, columns)| columns).map(|at| link.binding.column(*at)).collect();
        let names: Vec<_> = read.iter().map(|column| self.dialect.database().quote_name(&column.name)).collect();
        let list = read.iter().map(|column| self.dialect.literal_sql(column)).collect::<Vec<_>>().join(", ");
        // Rows that are updated stay in the way until the end, and so need an order.
        let order = if values.is_some() { format!("ORDER BY {}", names.join(", ")) } else { String::new() };
        let mut deleted = 0;
        let mut offset = 0;
        let mut has_more = !read.is_empty();
        while has_more {
            let sql = format!(
                "SELECT {list} FROM {table} WHERE {condition} {order} {}",
                self.dialect.page_sql(KEYS_AT_ONCE, offset)
            );
            let page: Page = self.dialect.database_mut().query(sql).await?.into_iter().map(|row| row.0).collect();
            if values.is_some() {
                offset += page.len();
            } else if !page.is_empty() {
                // They go first, since rows that refer to each other would otherwise be found again and again.
                deleted += self.delete_page(children, &names, &page).await?;
            }
            let mut start = 0;
            for (next, columns) in &onward {
                let new = |old: &[String], values: &Vec<String>| {
                    let assigned =
                        |at: &usize| link.key.columns.iter().position(|own| own == at).map(|place| &values[place]);
                    columns.iter().zip(old).map(|(at, old)| assigned(at).unwrap_or(old).clone()).collect()
                };
                let keys = page
                    .iter()
                    .filter_map(|row| row[start..start + columns.len()].iter().cloned().collect::<Option<Vec<_>>>());
                let keys: Vec<_> =
                    keys.map(|old| KeyChange { new: values.as_ref().map(|values| new(&old, values)), old }).collect();
                Box::pin(self.act(&self.cascades.links[*next], &keys)).await?;
                start += columns.len();
            }
            has_more = page.len() == KEYS_AT_ONCE;
        }
        Ok(deleted)
    }

    async fn delete_page(
        &mut self,
        Children { table, condition, .. }: &Children<'_>,
        names: &[String],
        page: &Page,
    ) -> Result<u64> {
        let equal = |(name, value): (&String, &Option<String>)| {
            value.as_ref().map_or(format!("{name} IS NULL"), |value| format!("{name} = {value}"))
        };
        let these: Vec<_> =
            page.iter().map(|row| names.iter().zip(row).map(equal).collect::<Vec<_>>().join(" AND ")).collect();
        match self
            .dialect
            .database_mut()
            .execute(format!("DELETE FROM {table} WHERE ({condition}) AND ({})", these.join(" OR ")))
            .await?
        {
            0 => Err(Error::new(Code::MissingRow, format!("the rows of {table} cannot be found by their own keys"))),
            deleted => Ok(deleted),
        }
    }
}
