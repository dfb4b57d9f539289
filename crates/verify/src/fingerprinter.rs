//! Rows as fingerprints. No I/O.

use crate::fingerprints::Fingerprint;
use crate::form::Form;
use foldhash::quality::RandomState;
use std::hash::BuildHasher;
use strait_schemas::{Cell, Change, Row};
use strait_sink::TableCopy;

pub struct Fingerprinter {
    identity: Vec<(usize, Form)>,
    /// The other columns that are compared.
    rest: Vec<(usize, Form)>,
    hasher: RandomState,
}

impl Fingerprinter {
    pub fn new(copy: &TableCopy) -> Self {
        let form = |at: usize| {
            let def = copy.def();
            let target = copy.target_column(at);
            (at, Form::new((def.engine, &def.columns[at].ty), (copy.target_engine(), &target.ty)))
        };
        let rest = (0..copy.steady.len()).filter(|at| copy.steady[*at] && !copy.identity().contains(at));
        let identity = copy.identity().iter().copied().map(form).collect();
        let rest = rest.map(form).collect();
        Self { identity, rest, hasher: RandomState::default() }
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

    pub fn differing_columns(&self, expected: &Row, found: &Row) -> Vec<usize> {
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
