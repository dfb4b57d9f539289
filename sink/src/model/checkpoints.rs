use super::{Checkpoint, Edit, HandOver, Ownerships, RouteKey, Swap, ownerships_of};
use std::collections::BTreeMap;
use strait_runtime::{Error, Result};
use strait_schemas::TableId;

/// One sink's checkpoints, the head among them. A worker keeps them as its own writes have left them, so that it need
/// not read them back.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Checkpoints(BTreeMap<TableId, Vec<Checkpoint>>);

impl FromIterator<Checkpoint> for Checkpoints {
    fn from_iter<I: IntoIterator<Item = Checkpoint>>(rows: I) -> Self {
        let mut all = Self::default();
        rows.into_iter().for_each(|row| all.put(row));
        all
    }
}

impl Checkpoints {
    /// Whether the sink has never run.
    pub fn is_empty(&self) -> bool {
        self.iter().next().is_none()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Checkpoint> + Clone {
        self.0.values().flatten()
    }

    /// All but the head.
    pub fn tables(&self) -> impl Iterator<Item = &Checkpoint> + Clone {
        self.iter().filter(|row| !row.is_head())
    }

    pub fn of_source(&self, table: TableId) -> impl Iterator<Item = &Checkpoint> + Clone {
        self.0.get(&table).into_iter().flatten().filter(|row| !row.is_head())
    }

    pub fn head(&self) -> Option<&Checkpoint> {
        self.get(&RouteKey::HEAD)
    }

    pub fn get(&self, key: &RouteKey) -> Option<&Checkpoint> {
        self.0.get(&key.source)?.iter().find(|row| row.target_table == key.target)
    }

    /// For a route that is known to have been claimed.
    pub fn of(&self, key: &RouteKey) -> Result<&Checkpoint> {
        self.get(key).ok_or_else(|| Error::internal(format_args!("{} has no checkpoint", key.target)))
    }

    pub fn put(&mut self, row: Checkpoint) {
        let rows = self.0.entry(row.source_table).or_default();
        match rows.binary_search_by(|other| other.target_table.cmp(&row.target_table)) {
            Ok(at) => rows[at] = row,
            Err(at) => rows.insert(at, row),
        }
    }

    pub fn ownerships(&self) -> Ownerships {
        ownerships_of(self.iter())
    }

    pub fn all_belong_to(&self, worker: &str) -> bool {
        self.iter().all(|row| row.owner == worker)
    }

    /// Does here what the swap does to a destination, and notes in it how many checkpoints its advance must move.
    pub fn apply(&mut self, swap: &mut Swap) {
        for edit in &swap.edits {
            match edit {
                Edit::Insert(new) | Edit::Update { new, .. } => self.put(new.clone()),
                Edit::Delete(old) => {
                    self.0.entry(old.source_table).or_default().retain(|row| row.target_table != old.target_table);
                }
            }
        }
        if let Some(advance) = &mut swap.advance {
            let rows = self.0.values_mut().flatten();
            advance.expected = rows.filter_map(|row| advance.apply(row).then_some(row.source_table)).collect();
        }
    }

    pub fn hand_over(&mut self, hand_over: &HandOver) {
        let groups = hand_over.by_owner();
        for row in self.0.values_mut().flatten() {
            if groups.get(&*row.owner).is_some_and(|groups| groups.contains(&row.group)) {
                row.owner.clone_from(&hand_over.to);
                row.epoch += 1;
            }
        }
    }
}
