//! Rows as fingerprints, and what tells two apart. No I/O.

use crate::fingerprints::Fingerprint;
use crate::form::Form;
use crate::report::{ColumnDifference, Difference, Kind};
use foldhash::quality::RandomState;
use std::hash::BuildHasher;
use strait_schemas::{Cell, Change, Column, Engine, Row, TableDef};
use strait_sink::Mend;

pub struct Fingerprinter {
    def: TableDef,
    target_names: Vec<String>,
    identity: Vec<(usize, Form)>,
    /// The other columns that are compared.
    rest: Vec<(usize, Form)>,
    hasher: RandomState,
}

impl Fingerprinter {
    /// The target's `columns` stand in the places of their counterparts in `def`.
    pub fn new(
        def: &TableDef,
        (engine, columns): (Engine, &[Column]),
        identity: &[usize],
        is_compared: impl Fn(usize) -> bool,
    ) -> Self {
        let form = |at: usize| (at, Form::new((def.engine, &def.columns[at].ty), (engine, &columns[at].ty)));
        let rest = (0..columns.len()).filter(|at| is_compared(*at) && !identity.contains(at));
        Self {
            def: def.clone(),
            target_names: columns.iter().map(|column| column.name.clone()).collect(),
            identity: identity.iter().copied().map(form).collect(),
            rest: rest.map(form).collect(),
            hasher: RandomState::default(),
        }
    }

    fn identity_of<'a>(&self, cell: impl Fn(usize) -> &'a Cell, buffer: &mut Vec<u8>) -> u64 {
        buffer.clear();
        self.identity.iter().for_each(|(at, form)| form.write(cell(*at), buffer));
        self.hasher.hash_one(&buffer)
    }

    pub fn fingerprint(&self, row: &Row, buffer: &mut Vec<u8>) -> Fingerprint {
        let identity = self.identity_of(|at| &row[at], buffer);
        self.rest.iter().for_each(|(at, form)| form.write(&row[*at], buffer));
        Fingerprint { identity, row: self.hasher.hash_one(&buffer) }
    }

    /// The identities that a change takes a row from and to.
    pub fn touched_by(&self, change: &Change, buffer: &mut Vec<u8>) -> [u64; 2] {
        let old = change.op.subject();
        let new = change.op.after().unwrap_or(change.op.subject());
        let kept_or_new = |at: usize| if new[at].is_absent() { &old[at] } else { &new[at] };
        [self.identity_of(|at| &old[at], buffer), self.identity_of(kept_or_new, buffer)]
    }

    /// Whether two rows with one identity are the same in all that is compared.
    pub fn has_only_identity(&self) -> bool {
        self.rest.is_empty()
    }

    pub fn describe(&self, Mend { found, expected, .. }: &Mend) -> Vec<Difference> {
        let mut found = found.iter().collect::<Vec<_>>();
        let mut missing = Vec::new();
        let mut buffer = Vec::new();
        for row in expected {
            let fingerprint = self.fingerprint(row, &mut buffer).row;
            match found.iter().rposition(|other| self.fingerprint(other, &mut buffer).row == fingerprint) {
                Some(at) => drop(found.swap_remove(at)),
                None => missing.push(row),
            }
        }
        let difference = |at: usize| {
            let expected = missing.get(at).copied();
            let found = found.get(at).copied();
            let def = &self.def;
            let shown = if def.key.is_empty() { (0..def.columns.len().min(6)).collect() } else { def.key.clone() };
            let key = def.describe_columns(expected.or(found)?, &shown);
            let Some((expected, found)) = expected.zip(found) else {
                return Some(Difference {
                    kind: if found.is_none() { Kind::Missing } else { Kind::Extra },
                    key,
                    columns: Vec::new(),
                });
            };
            let column = |at: usize| ColumnDifference {
                name: self.target_names[at].clone(),
                source: expected[at].to_string(),
                target: found[at].to_string(),
            };
            let columns = self.differing_columns(expected, found).into_iter().map(column).collect();
            Some(Difference { kind: Kind::Different, key, columns })
        };
        (0..).map_while(difference).collect()
    }

    fn differing_columns(&self, expected: &Row, found: &Row) -> Vec<usize> {
        let differs = |(at, form): &&(usize, Form)| {
            let mut one = Vec::new();
            let mut other = Vec::new();
            form.write(&expected[*at], &mut one);
            form.write(&found[*at], &mut other);
            one != other
        };
        self.rest.iter().filter(differs).map(|(at, _)| *at).collect()
    }
}
