//! The objects of one database. No I/O.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use strait_databases::TableInfo;
use strait_schemas::TableName;

/// What the names of Strait's own objects begin with. No inventory has them.
pub const OWN_PREFIX: &str = "strait_";

/// Kinds that both engines have, as `pg_dump` calls them.
pub const TABLE: &str = "TABLE";
pub const FOREIGN_KEY: &str = "FK CONSTRAINT";
pub const SEQUENCE: &str = "SEQUENCE";

#[derive(Clone, Debug, Default)]
pub struct Object {
    pub kind: String,
    /// Empty where the object has none, and for a MySQL URL's own database, whose name differs between the sides.
    pub schema: String,
    pub name: String,
    /// The statements that make it.
    pub sql: String,
    /// Empty for what only says something of another object, as a comment does.
    pub drop_sql: String,
    /// The places in the inventory of the objects that it depends on.
    pub needs: Vec<usize>,
    /// The table that it is, is a part of, or is a foreign key of. A partition is a part of its root.
    pub table: Option<TableName>,
    pub owner: String,
    /// Its text has options that may be secrets, so it goes only to a file.
    pub is_private: bool,
    /// Why its text may not be what the server has. Nothing is made from such a text, and it is like no other.
    pub doubt: Option<&'static str>,
}

impl Object {
    /// Overloaded operators have one name, and differ in how they are dropped.
    fn key(&self) -> [String; 4] {
        [&self.kind, &self.schema, &self.name, &self.drop_sql].map(String::clone)
    }

    pub fn label(&self) -> String {
        let dot = if self.schema.is_empty() { "" } else { "." };
        format!("{} {}{dot}{}", self.kind.to_lowercase(), self.schema, self.name).trim_end().into()
    }
}

#[derive(Default)]
pub struct Inventory {
    pub objects: Vec<Object>,
    places: HashMap<[String; 4], usize>,
    pub tables: BTreeMap<TableName, TableInfo>,
    /// The login's own role.
    pub user: String,
    /// The roles that the login may give objects to.
    pub roles: BTreeSet<String>,
    /// Something reads its log for changes to rows.
    pub is_captured: bool,
}

/// An object that two databases do not have alike.
pub struct Difference {
    pub label: String,
    /// Its statements on each side that has it.
    pub source: Option<String>,
    pub target: Option<String>,
    /// Those are not to be shown.
    pub is_private: bool,
    /// Why the source's text cannot be relied on.
    pub doubt: Option<&'static str>,
}

impl Inventory {
    /// Gives the object's place.
    pub fn add(&mut self, object: Object) -> usize {
        self.places.insert(object.key(), self.objects.len());
        self.objects.push(object);
        self.objects.len() - 1
    }

    /// The counterpart of another database's object.
    pub fn find(&self, other: &Object) -> Option<&Object> {
        self.place_of(other).map(|place| &self.objects[place])
    }

    pub fn place_of(&self, other: &Object) -> Option<usize> {
        self.places.get(&other.key()).copied()
    }

    pub fn of_kind<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Object> {
        self.objects.iter().filter(move |object| object.kind == kind)
    }

    /// The objects that make up each table, without its foreign keys.
    pub fn table_parts(&self) -> BTreeMap<&TableName, Vec<&Object>> {
        let mut parts = BTreeMap::<_, Vec<_>>::new();
        for object in self.objects.iter().filter(|object| object.kind != FOREIGN_KEY) {
            object.table.iter().for_each(|table| parts.entry(table).or_default().push(object));
        }
        parts
    }

    /// `is_same` judges two objects of one name.
    pub fn differences(&self, target: &Self, is_same: impl Fn(&Object, &Object) -> bool) -> Vec<Difference> {
        let pairs = self.objects.iter().map(|object| (Some(object), target.find(object)));
        let extra = target.objects.iter().filter(|object| self.find(object).is_none());
        let difference = |(source, target): (Option<&Object>, Option<&Object>)| {
            let differs = source.zip(target).is_none_or(|(source, target)| !is_same(source, target));
            let [source_sql, target_sql] = [source, target].map(|object| object.map(|object| object.sql.clone()));
            let Object { is_private, doubt, .. } = *source.or(target)?;
            let label = source.or(target)?.label();
            differs.then_some(Difference { label, source: source_sql, target: target_sql, is_private, doubt })
        };
        pairs.chain(extra.map(|object| (None, Some(object)))).filter_map(difference).collect()
    }
}

/// `start`, and all that `next` leads to from there.
pub fn closure<I: IntoIterator<Item = usize>>(
    start: impl IntoIterator<Item = usize>,
    next: impl Fn(usize) -> I,
) -> BTreeSet<usize> {
    let mut found = BTreeSet::new();
    let mut unvisited: Vec<_> = start.into_iter().collect();
    while let Some(place) = unvisited.pop() {
        if found.insert(place) {
            unvisited.extend(next(place));
        }
    }
    found
}

/// For each object, the places of those that depend on it.
pub fn dependents(objects: &[Object]) -> Vec<Vec<usize>> {
    let mut dependents = vec![Vec::new(); objects.len()];
    for (place, object) in objects.iter().enumerate() {
        object.needs.iter().for_each(|need| dependents[*need].push(place));
    }
    dependents
}
