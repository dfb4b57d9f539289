//! COMPARECOLS and RESOLVECONFLICT, for one table's columns.

use strait_params::{ColumnName, Compared, Conflict, ConflictRules, Method};
use strait_runtime::{Code, Error, Result};
use strait_schemas::{Change, Column, Kind, Op};

/// How a conflict in some columns is resolved.
pub enum Way {
    /// The change wins if its value of this column stands in this relation to the target's: `>`, `>=`, `<` or `<=`.
    Contest(usize, &'static str),
    Delta,
    Overwrite,
    Ignore,
    Discard,
}

/// Columns that are resolved together.
pub struct ColumnGroup {
    pub word: String,
    pub way: Way,
    pub columns: Vec<usize>,
}

pub struct Resolver {
    /// The columns that an update and a delete compare, besides the key.
    on_update: Vec<usize>,
    on_delete: Vec<usize>,
    /// KEYANDMOD: an update also compares the columns that it changes, and writes no others.
    pub goes_by_changes: bool,
    groups: Vec<(Conflict, Vec<ColumnGroup>)>,
    /// The columns that are written, and are not the key.
    values: Vec<usize>,
}

fn refuse(name: &ColumnName, why: &str, fix: &str) -> Error {
    name.place.locate(Error::new(Code::Parameters, format!("column {} {why}", name.name)).remedy(fix))
}

impl Resolver {
    /// `columns` are the target's, in the order of the mapped rows, and `values` those that are written and not the key.
    pub fn new(rules: &ConflictRules, columns: &[&Column], values: Vec<usize>) -> Result<Self> {
        let place = |name: &ColumnName| {
            let found = columns.iter().position(|column| name.name.matches(&column.name));
            found.ok_or_else(|| refuse(name, "is not one that this MAP writes", "name a column as the target does"))
        };
        let places = |names: &[ColumnName]| -> Result<Vec<usize>> {
            Ok(names
                .iter()
                .map(place)
                .collect::<Result<Vec<_>>>()?
                .into_iter()
                .filter(|at| values.contains(at))
                .collect())
        };
        let others = |named: &[usize]| values.iter().copied().filter(|at| !named.contains(at)).collect::<Vec<_>>();
        let mut groups = Vec::new();
        for (conflict, resolutions) in &rules.resolutions {
            let mut own = Vec::new();
            let mut named = Vec::new();
            for resolution in resolutions {
                if let Some(name) =
                    resolution.columns.iter().find(|name| place(name).is_ok_and(|at| named.contains(&at)))
                {
                    return Err(refuse(name, "is in two resolutions", "keep it in one"));
                }
                let members = if resolution.columns.is_empty() { others(&named) } else { places(&resolution.columns)? };
                let way = match &resolution.method {
                    Method::Contest(name, relation) => Way::Contest(place(name)?, relation),
                    Method::Delta => Way::Delta,
                    Method::Overwrite => Way::Overwrite,
                    Method::Ignore => Way::Ignore,
                    Method::Discard => Way::Discard,
                };
                let is_number = |at: &&usize| {
                    matches!(
                        columns[**at].ty.kind,
                        Kind::Int { .. } | Kind::Decimal { .. } | Kind::Numeric | Kind::Float32 | Kind::Float64
                    )
                };
                if let Some(at) = members.iter().find(|at| matches!(way, Way::Delta) && !is_number(at)) {
                    let error =
                        Error::new(Code::Parameters, format!("USEDELTA cannot add to column {}", columns[*at].name));
                    return Err(error.remedy("give it only numbers, with COLS"));
                }
                named.extend(&members);
                own.push(ColumnGroup { word: resolution.word.clone(), way, columns: members });
            }
            groups.push((*conflict, own));
        }
        let compared = |compared: &Option<Compared>, conflict| match compared {
            None if rules.resolutions(conflict).is_empty() => Ok(Vec::new()),
            Some(Compared::KeyAndModified) => Ok(Vec::new()),
            None | Some(Compared::All) => Ok(values.clone()),
            Some(Compared::KeyIncluding(names)) => places(names),
            Some(Compared::AllExcluding(names)) => places(names).map(|named| others(&named)),
        };
        let on_update = compared(&rules.on_update, Conflict::UpdateRowExists)?;
        let on_delete = compared(&rules.on_delete, Conflict::DeleteRowExists)?;
        let goes_by_changes = matches!(rules.on_update, Some(Compared::KeyAndModified));
        let mut resolver = Self { on_update, on_delete, goes_by_changes, groups, values };
        // A conflict in these that went unseen would be overwritten, whatever its resolution says.
        let deciding = resolver.groups(Conflict::UpdateRowExists).iter().flat_map(|group| match group.way {
            Way::Contest(at, _) => vec![at],
            Way::Delta if !goes_by_changes => group.columns.clone(),
            _ => Vec::new(),
        });
        let deciding: Vec<_> = deciding.filter(|at| !resolver.on_update.contains(at)).collect();
        resolver.on_update.extend(deciding);
        Ok(resolver)
    }

    pub fn groups(&self, conflict: Conflict) -> &[ColumnGroup] {
        self.groups.iter().find(|(kind, _)| *kind == conflict).map_or(&[], |(_, groups)| groups)
    }

    /// The columns that an update leaves as they were.
    pub fn unchanged<'a>(&'a self, op: &'a Op) -> impl Iterator<Item = usize> {
        let is_same = |at: &usize| {
            op.before().zip(op.after()).is_some_and(|(old, new)| new[*at].is_absent() || old[*at] == new[*at])
        };
        self.values.iter().copied().filter(is_same)
    }

    /// The columns that must be as the change's old row has them. An error if the log has none of them.
    pub fn compared(&self, change: &Change) -> Result<Vec<usize>> {
        let mut wanted = match change.op {
            Op::Insert { .. } | Op::Read { .. } => return Ok(Vec::new()),
            Op::Update { .. } => self.on_update.clone(),
            Op::Delete { .. } => self.on_delete.clone(),
        };
        if self.goes_by_changes && matches!(change.op, Op::Update { .. }) {
            let unchanged: Vec<_> = self.unchanged(&change.op).collect();
            wanted.extend(self.values.iter().filter(|at| !unchanged.contains(at)));
        }
        let is_logged = |at: &usize| change.op.before().is_some_and(|old| !old[*at].is_absent());
        if !wanted.is_empty() && !self.values.iter().any(is_logged) {
            return Err(Error::new(
                Code::Mapping,
                "the log lacks its old row, so there is no telling whether it conflicts",
            ));
        }
        Ok(wanted.into_iter().filter(is_logged).collect())
    }
}
