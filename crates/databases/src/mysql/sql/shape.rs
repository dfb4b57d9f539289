//! A table as its CREATE TABLE describes it, with the names by which later statements refer to its keys.

use super::Session;
use super::column::{Definition, Encoding};
use super::keys::{Key, KeyKind, Reference, same};
use super::tokens::{Cursor, Token};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use strait_schemas::{Column, Engine, ForeignKey, Index, TableDef, TableId, TableName, UniqueKey};

/// It is stored in the stream's state, so fields are only ever added.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    pub columns: Vec<Column>,
    pub keys: Vec<Key>,
    pub references: Vec<Reference>,
    pub collation: String,
    pub last_column_id: u32,
    /// The server keeps its old rows too, and the log has two hidden columns that say when each was current.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_versioned: bool,
}

/// One item of a CREATE TABLE's list, or of an ADD.
#[derive(Clone, Debug)]
pub enum Element {
    Column(Box<Definition>),
    Key(Key),
    /// With the name for its index.
    Reference(Reference, String),
    Check,
}

impl Element {
    /// Also says whether it is only IF NOT EXISTS.
    pub(super) fn read(cursor: &mut Cursor<'_>, session: &Session<'_>) -> Option<(Self, bool)> {
        let starts_constraint = |c: &Cursor<'_>| ["PRIMARY", "UNIQUE", "FOREIGN", "CHECK"].contains(&&*c.peek());
        let is_constraint = cursor.eat("CONSTRAINT");
        let mut if_missing = cursor.eat("IF NOT EXISTS");
        let symbol = if is_constraint && !starts_constraint(cursor) { cursor.name() } else { None };
        let is_foreign = cursor.eat("FOREIGN KEY");
        let kind = match cursor.peek().as_str() {
            _ if is_foreign => KeyKind::Plain,
            "CHECK" => return Some((Self::Check, false)),
            "PRIMARY" => KeyKind::Primary,
            "UNIQUE" => KeyKind::Unique,
            "FULLTEXT" | "SPATIAL" => KeyKind::Special,
            "KEY" | "INDEX" => KeyKind::Plain,
            _ => return Some((Self::Column(Definition::read(cursor, session)?.into()), if_missing)),
        };
        cursor.eat_any(&["PRIMARY", "UNIQUE", "FULLTEXT", "SPATIAL"]);
        cursor.eat_any(&["KEY", "INDEX"]);
        if_missing |= cursor.eat("IF NOT EXISTS");
        let is_named = cursor.0.first() != Some(&Token::Symbol('(')) && cursor.peek() != "USING";
        let name = if is_named { cursor.name() } else { None };
        cursor.eat("USING").then(|| cursor.take());
        if is_foreign {
            let columns = cursor.names().filter(|_| cursor.eat("REFERENCES"))?;
            let own = symbol.clone().or(name.clone().filter(|_| session.dialect.is_mariadb));
            let reference = Reference::read(cursor, own, columns, session)?;
            return Some((Self::Reference(reference, symbol.or(name).unwrap_or_default()), if_missing));
        }
        let key = Key::named(name.or(symbol).unwrap_or_default(), kind, session);
        Some((Self::Key(key.read_parts(cursor)?), if_missing))
    }
}

/// Reads what follows a new table's columns: its encoding, and whether it is system-versioned. Fails on what gives it
/// rows from the start.
fn read_options(cursor: &mut Cursor<'_>) -> Option<(Encoding, bool)> {
    let mut encoding = Encoding::default();
    let mut is_versioned = false;
    while !cursor.is_done() {
        is_versioned |= cursor.eat("WITH SYSTEM VERSIONING");
        if ["SELECT", "VERSIONING", "TABLE", "VALUES", "AS"].contains(&&*cursor.peek()) {
            return None;
        }
        match cursor.group() {
            Some(inner) if inner.peek() == "SELECT" => return None,
            Some(_) => {}
            None => drop(encoding.read(cursor)? || cursor.take().is_some()),
        }
    }
    Some((encoding, is_versioned))
}

impl Shape {
    /// From the parenthesis after the table's name. `collation` is the database's.
    pub(super) fn read(mut cursor: Cursor<'_>, schema: &str, collation: &str, session: &Session<'_>) -> Option<Self> {
        let items = cursor.group()?.items();
        let (encoding, is_versioned) = read_options(&mut cursor)?;
        let mut shape = Self { collation: encoding.resolve(collation, session)?, is_versioned, ..Self::default() };
        let mut elements = Vec::new();
        for mut item in items {
            let (element, _) = Element::read(&mut item, session)?;
            if let Element::Column(definition) = &element {
                shape.last_column_id += 1;
                shape.columns.push(definition.column(shape.last_column_id, &shape.collation, session)?);
            }
            elements.push(element);
        }
        shape.add_constraints(&elements, schema)?;
        Some(shape)
    }

    pub fn position(&self, column: &str) -> Option<usize> {
        self.columns.iter().position(|other| same(&other.name, column))
    }

    /// Adds a key that may have no name yet, unless another does its work. It replaces one whose work it does.
    fn add_key(&mut self, mut key: Key) -> Option<()> {
        for (column, _) in &mut key.parts {
            let at = self.position(column)?;
            self.columns[at].nullable &= key.kind != KeyKind::Primary;
            column.clone_from(&self.columns[at].name);
        }
        match self.keys.iter().position(|other| other.yields_to(&key) || key.yields_to(other)) {
            Some(at) if !self.keys[at].yields_to(&key) => return Some(()),
            Some(at) => drop(self.keys.remove(at)),
            None => {}
        }
        self.keys.push(key);
        Some(())
    }

    /// The keys and foreign keys among `elements`, whose columns must be there. As the server does, it names the keys
    /// only once it knows which of them stay.
    pub(super) fn add_constraints(&mut self, elements: &[Element], schema: &str) -> Option<()> {
        for element in elements {
            let (key, reference) = match element {
                Element::Key(key) => (Some(key), None),
                Element::Reference(reference, index) => (None, Some((reference, &**index))),
                Element::Column(column) => (column.key.as_ref(), column.reference.as_ref().map(|own| (own, ""))),
                Element::Check => (None, None),
            };
            key.into_iter().try_for_each(|key| self.add_key(key.clone()))?;
            let Some((reference, index)) = reference else { continue };
            let mut reference = reference.clone();
            if reference.parent.schema.is_empty() {
                reference.parent.schema = schema.into();
            }
            let parts = reference.columns.iter().map(|column| (column.clone(), 0)).collect();
            self.add_key(Key { name: index.into(), kind: KeyKind::Plain, parts, is_implicit: Some(true) })?;
            self.references.push(reference);
        }
        for at in 0..self.keys.len() {
            let earlier = &self.keys[..at];
            let key = &self.keys[at];
            let is_free = |name: &String| earlier.iter().all(|other| !same(&other.name, name));
            let first = key.parts.first().map_or("functional_index", |(column, _)| column);
            let mut names = (1..).map(|n| if n == 1 { first.to_owned() } else { format!("{first}_{n}") });
            self.keys[at].name = match key.kind {
                KeyKind::Primary => Some("PRIMARY".into()).filter(is_free)?,
                _ if key.name.is_empty() => names.find(|name| is_free(name) && !same(name, "PRIMARY"))?,
                _ => Some(key.name.clone()).filter(is_free)?,
            };
        }
        Some(())
    }

    /// Whether `other` has the same rows, and refuses and cascades the same changes. Names of keys do not count, nor
    /// do plain indexes and defaults.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let is_same = |(own, other): (&Column, &Column)| {
            // The catalog prints a ? for what its own character set lacks.
            (own.ty == other.ty || own.ty.native.contains('?') || other.ty.native.contains('?'))
                && (&own.name, own.nullable, &own.collation) == (&other.name, other.nullable, &other.collation)
                && own.generated.is_some() == other.generated.is_some()
        };
        let unique = |shape: &Self| {
            let keys = shape.keys.iter().filter(|key| key.kind <= KeyKind::Unique);
            keys.map(|key| (key.kind, key.parts.clone())).collect::<BTreeSet<_>>()
        };
        let has_references_of =
            |a: &Self, b: &Self| b.references.iter().all(|wanted| a.references.iter().any(|own| own.is_like(wanted)));
        self.columns.len() == other.columns.len()
            && self.columns.iter().zip(&other.columns).all(is_same)
            && self.is_versioned == other.is_versioned
            && unique(self) == unique(other)
            && has_references_of(self, other)
            && has_references_of(other, self)
    }

    /// Whether `other` has the same keys, under the same names.
    pub fn has_keys_of(&self, other: &Self) -> bool {
        let keys = |shape: &Self| {
            shape.keys.iter().map(|key| (key.name.clone(), key.kind, key.parts.clone())).collect::<BTreeSet<_>>()
        };
        keys(self) == keys(other)
    }

    /// Takes from the `catalog`, which it agrees with, the names and the collation that later statements go by.
    pub fn take_names_of(&mut self, catalog: Self) {
        if !self.has_keys_of(&catalog) {
            self.keys = catalog.keys;
        }
        let mut named = catalog.references;
        for reference in &mut self.references {
            let found = named.iter().position(|other| other.is_like(reference) && other.name == reference.name);
            let found = found.or_else(|| named.iter().position(|other| other.is_like(reference)));
            reference.name = found.map_or(String::new(), |at| named.remove(at).name);
        }
        self.collation = catalog.collation;
    }

    /// Gives each column the id that one of its name has in `earlier`, or else one that was never used.
    pub fn take_ids_of(&mut self, earlier: &Self) {
        self.last_column_id = earlier.last_column_id;
        for column in &mut self.columns {
            column.id = earlier.position(&column.name).map(|at| earlier.columns[at].id).unwrap_or_else(|| {
                self.last_column_id += 1;
                self.last_column_id
            });
        }
    }

    pub fn def(&self, id: TableId, version: u32, name: TableName, logs_whole_rows: bool) -> TableDef {
        let indexed = |key: &Key| {
            let prefixes: Vec<_> = key.parts.iter().map(|(_, prefix)| *prefix).collect();
            let columns = key.parts.iter().filter_map(|(column, _)| self.position(column)).collect();
            Index { columns, prefixes: if prefixes.iter().all(|prefix| *prefix == 0) { vec![] } else { prefixes } }
        };
        let of_kind = |kind| self.keys.iter().filter(move |key| key.kind == kind);
        let unique = |key: &Key| {
            let Index { columns, prefixes } = indexed(key);
            UniqueKey { columns, primary: key.kind == KeyKind::Primary, deferrable: false, prefixes }
        };
        let unique_keys: Vec<_> = of_kind(KeyKind::Primary).chain(of_kind(KeyKind::Unique)).map(unique).collect();
        // As the server chooses the key that a minimal row image holds.
        let identifies = |key: &&UniqueKey| {
            key.primary || (key.prefixes.is_empty() && key.columns.iter().all(|at| !self.columns[*at].nullable))
        };
        let foreign = |reference: &Reference| ForeignKey {
            columns: reference.columns.iter().filter_map(|column| self.position(column)).collect(),
            parent: reference.parent.clone(),
            parent_columns: reference.parent_columns.clone(),
            on_update: reference.on_update,
            on_delete: reference.on_delete,
        };
        TableDef {
            id,
            version,
            engine: Engine::MySql,
            name,
            columns: self.columns.clone(),
            key: unique_keys.iter().find(identifies).map(|key| key.columns.clone()).unwrap_or_default(),
            unique_keys,
            foreign_keys: self.references.iter().map(foreign).collect(),
            indexes: of_kind(KeyKind::Plain).map(indexed).collect(),
            logs_whole_rows,
        }
    }
}
