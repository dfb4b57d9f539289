//! What an ALTER's clauses make of a table. Where the result is not certain, it gives none.

use super::clauses::{Clause, Named};
use super::column::{charset_of, default_of, implicit_value};
use super::keys::{KeyKind, same};
use super::shape::{Element, Shape};
use super::tokens::Dialect;
use super::{DataType, Session};
use strait_schemas::Column;

/// What an ALTER did to the rows.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Effect {
    pub fills: Vec<(u32, String)>,
    /// Why they are no longer what the log says.
    pub rewrite: Option<String>,
}

/// Whether the server may have given a foreign key this name by itself. It changes such a name with the table's.
fn may_be_chosen(name: &str) -> bool {
    name.is_empty() || name.contains("_ibfk_") || name.bytes().all(|byte| byte.is_ascii_digit())
}

impl Shape {
    fn rename_in_keys(&mut self, earlier: &Self) {
        let now = |name: &str| {
            let id = earlier.columns[earlier.position(name)?].id;
            self.columns.iter().find(|column| column.id == id).map(|column| column.name.clone())
        };
        for key in &mut self.keys {
            key.parts = key.parts.iter().filter_map(|(name, prefix)| Some((now(name)?, *prefix))).collect();
        }
        for reference in &mut self.references {
            reference.columns = reference.columns.iter().filter_map(|name| now(name)).collect();
        }
        self.keys.retain(|key| !key.parts.is_empty() || key.kind == KeyKind::Special);
    }

    /// The foreign key of that name, if there is one. None if it may be one whose name the server chose.
    fn reference_named(&self, Named { name, is_optional }: &Named) -> Option<Option<usize>> {
        let all = 0..self.references.len();
        let chosen: Vec<_> = all.clone().filter(|at| may_be_chosen(&self.references[*at].name)).collect();
        match (all.into_iter().find(|at| same(&self.references[*at].name, name)), &chosen[..]) {
            (Some(at), _) => Some(Some(at)),
            (None, [only]) if may_be_chosen(name) && !is_optional => Some(Some(*only)),
            (None, [_, ..]) if may_be_chosen(name) => None,
            (None, _) => is_optional.then_some(None),
        }
    }

    /// The keys and foreign keys that are left of this table's, under their new names. Every clause names them as they
    /// were before the statement, wherever it stands.
    fn keep_constraints(&self, clauses: &[Clause], new: &mut Self) -> Option<()> {
        let mut keys: Vec<_> = self.keys.iter().cloned().map(Some).collect();
        let mut references: Vec<_> = self.references.iter().cloned().map(Some).collect();
        let key_named = |Named { name, is_optional }: &Named| {
            let found = self.keys.iter().position(|key| same(&key.name, name));
            (found.is_some() || *is_optional).then_some(found)
        };
        for clause in clauses {
            match clause {
                Clause::DropKey(name) => key_named(name)?.into_iter().for_each(|at| keys[at] = None),
                Clause::DropReference(name) => {
                    self.reference_named(name)?.into_iter().for_each(|at| references[at] = None)
                }
                Clause::DropConstraint(name) => {
                    let name = Named { name: name.clone(), is_optional: true };
                    let key = key_named(&name)?.filter(|at| self.keys[*at].kind <= KeyKind::Unique);
                    match (key, self.reference_named(&name)?) {
                        (Some(_), Some(_)) => return None,
                        (Some(at), None) => keys[at] = None,
                        (None, Some(at)) => references[at] = None,
                        (None, None) => {}
                    }
                }
                Clause::RenameKey(old, name) => {
                    let Some(at) = key_named(old)? else { continue };
                    let key = keys[at].as_mut()?;
                    key.name = name.clone();
                    key.is_implicit = key.is_implicit.filter(|is_implicit| !is_implicit);
                }
                _ => {}
            }
        }
        new.keys = keys.into_iter().flatten().collect();
        new.references = references.into_iter().flatten().collect();
        Some(())
    }

    /// Whether ADD ... IF NOT EXISTS does nothing. None where the servers differ, or go by a name that is not known.
    fn has_already(&self, element: &Element, clauses: &[Clause]) -> Option<bool> {
        let is_touched = |name: &str| {
            let touches = |clause: &&Clause| match clause {
                Clause::DropColumn(old) | Clause::DropKey(old) => same(&old.name, name),
                Clause::DropConstraint(old) => same(old, name),
                Clause::RenameColumn(old, new) | Clause::RenameKey(old, new) => {
                    same(&old.name, name) || same(new, name)
                }
                Clause::Change(old, new) => same(&old.name, name) || same(&new.name, name),
                Clause::Add(Element::Column(new), _) => same(&new.name, name),
                Clause::Add(Element::Key(new), _) => same(&new.name, name),
                _ => false,
            };
            // One of them is this clause itself.
            clauses.iter().filter(touches).count() > 1
        };
        match element {
            Element::Column(new) if !is_touched(&new.name) && new.key.is_none() => {
                Some(self.position(&new.name).is_some())
            }
            Element::Key(new) if !is_touched(&new.name) && !new.name.is_empty() && new.kind != KeyKind::Primary => {
                Some(self.keys.iter().any(|key| same(&key.name, &new.name)))
            }
            _ => None,
        }
    }

    /// The place of a column that no earlier clause has changed. The server lets one of two such clauses win.
    fn untouched(&self, name: &str, columns: &[Option<Column>]) -> Option<usize> {
        self.position(name).filter(|at| columns[*at].as_ref() == Some(&self.columns[*at]))
    }

    /// With each key that a foreign key may have made for itself taken to be such a one. The catalog does not tell them
    /// from other keys, but the server drops them once another key serves.
    #[must_use]
    pub fn with_implicit_keys(&self) -> Self {
        let mut shape = self.clone();
        for key in shape.keys.iter_mut().filter(|key| key.is_implicit.is_none() && key.kind == KeyKind::Plain) {
            let is_on = |columns: &[String]| key.parts.iter().map(|(name, _)| name).eq(columns);
            key.is_implicit = self.references.iter().any(|reference| is_on(&reference.columns)).then_some(true);
        }
        shape
    }

    fn place(&mut self, column: Column, after: Option<&Option<String>>) -> Option<()> {
        let at = match after {
            None => self.columns.len(),
            Some(None) => 0,
            Some(Some(name)) => self.position(name)? + 1,
        };
        self.columns.insert(at, column);
        Some(())
    }

    /// As the server does it: clauses name the columns as they were, and places and new keys name them as they will be.
    /// None if only the catalog can tell.
    pub fn alter(&self, clauses: &[Clause], schema: &str, session: &Session<'_>) -> Option<(Self, Effect)> {
        let mut new = self.clone();
        let mut added = Vec::new();
        let mut moves = Vec::new();
        for clause in clauses {
            if let Clause::Options(encoding) = clause {
                new.collation = encoding.resolve(&new.collation, session)?;
            }
        }
        let mut columns = Vec::from_iter(self.columns.iter().cloned().map(Some));
        let mut effect = Effect::default();
        self.keep_constraints(clauses, &mut new)?;
        let is_missing = |old: &Named| old.is_optional && self.position(&old.name).is_none();
        for clause in clauses {
            match clause {
                Clause::Unknown(_) => return None,
                Clause::Add(element, true) if self.has_already(element, clauses)? => {}
                Clause::Add(element, _) => {
                    if let Element::Column(definition) = element {
                        new.last_column_id += 1;
                        moves
                            .push((definition.column(new.last_column_id, &new.collation, session)?, &definition.after));
                    }
                    added.push(element.clone());
                }
                Clause::Change(old, _)
                | Clause::RenameColumn(old, _)
                | Clause::SetDefault(old, _)
                | Clause::DropColumn(old)
                    if is_missing(old) => {}
                Clause::Change(old, definition) => {
                    let at = self.untouched(&old.name, &columns)?;
                    let column = definition.column(self.columns[at].id, &new.collation, session)?;
                    moves.extend(definition.after.is_some().then(|| (column.clone(), &definition.after)));
                    columns[at] = Some(column);
                    added.push(Element::Column(definition.clone()));
                }
                Clause::RenameColumn(old, name) => {
                    let at = self.untouched(&old.name, &columns)?;
                    columns[at].as_mut()?.name = name.clone();
                }
                Clause::SetDefault(old, tokens) => {
                    let column = columns[self.position(&old.name)?].as_mut()?;
                    let ty = DataType::parse(&column.ty.native)?;
                    column.default = tokens.as_ref().and_then(|tokens| default_of(tokens, &ty, session));
                }
                Clause::DropColumn(old) => {
                    let at = self.untouched(&old.name, &columns)?;
                    columns[at] = None;
                }
                Clause::Rewrite(why) => effect.rewrite = Some((*why).into()),
                Clause::DropKey(_) | Clause::DropReference(_) | Clause::DropConstraint(_) | Clause::RenameKey(..) => {}
                Clause::Options(_) | Clause::RenameTable(_) => {}
            }
        }
        // The server keeps a key on a column that is dropped and added again.
        let is_keyed = |name: &str| self.keys.iter().flat_map(|key| &key.parts).any(|(column, _)| same(column, name));
        let is_dropped = |name: &str| self.position(name).is_some_and(|at| columns[at].is_none());
        let mut names =
            columns.iter().flatten().chain(moves.iter().map(|(column, _)| column)).map(|column| &column.name);
        if names.any(|name| is_dropped(name) && is_keyed(name)) {
            return None;
        }
        new.columns = columns.into_iter().flatten().collect();
        for (column, after) in moves {
            new.columns.retain(|other| other.id != column.id);
            new.place(column, after.as_ref())?;
        }
        new.rename_in_keys(self);
        new.add_constraints(&added, schema)?;
        let primary = new.keys.iter().filter(|key| key.kind == KeyKind::Primary).flat_map(|key| &key.parts);
        for at in primary.map(|(name, _)| new.position(name)).collect::<Option<Vec<_>>>()? {
            new.columns[at].nullable = false;
        }
        new.columns.iter().for_each(|column| effect.note(self, column, clauses, session.dialect));
        let is_converted = |column: &Column| {
            self.columns
                .iter()
                .any(|was| was.id == column.id && (&was.ty, &was.collation) != (&column.ty, &column.collation))
        };
        if new.columns.iter().any(|column| column.generated.is_some()) && new.columns.iter().any(is_converted) {
            effect.rewrite.get_or_insert_with(|| "the server computed its generated columns anew".into());
        }
        Some((new, effect))
    }
}

impl Effect {
    fn note(&mut self, earlier: &Shape, column: &Column, clauses: &[Clause], dialect: Dialect) {
        let name = &column.name;
        let Some(was) = earlier.columns.iter().find(|was| was.id == column.id) else {
            match implicit_value(column) {
                Some(text) => self.fills.extend(text.map(|text| (column.id, text))),
                None => self.rewrite = Some(format!("column {name} was added with values that the server computed")),
            }
            return;
        };
        let [old, new] = [was, column].map(|column| column.collation.as_deref().map(charset_of));
        let is_redefined =
            clauses.iter().any(|clause| matches!(clause, Clause::Change(old, _) if same(&old.name, &was.name)));
        let is_timestamp = column.ty.native.starts_with("timestamp");
        let is_rewritten = (old != new && new != Some("utf8mb4"))
            || (column.identity && !was.identity)
            || (column.generated.is_some() && is_redefined)
            // NULLs become zeros, or the time.
            || (was.nullable && !column.nullable && (is_timestamp || !dialect.has(Dialect::STRICT)));
        if is_rewritten {
            self.rewrite = Some(format!("the server rewrote column {name}"));
        }
    }
}
