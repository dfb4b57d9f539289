use super::{Checkpoint, Edit, HandOver, Ownerships, RouteKey, Swap, ownerships_of};
use std::collections::BTreeMap;
use strait_runtime::{Error, Result};
use strait_schemas::TableId;

/// One sink's checkpoints, the head among them. A worker keeps them as its own writes have left them, so that it need
/// not read them back.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Checkpoints {
    by_source: BTreeMap<TableId, Vec<Checkpoint>>,
    /// How many each owner has, if any. A migration asks for that several times a table.
    counts: BTreeMap<String, usize>,
}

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
        self.by_source.values().flatten()
    }

    /// All but the head.
    pub fn tables(&self) -> impl Iterator<Item = &Checkpoint> + Clone {
        self.iter().filter(|row| !row.is_head())
    }

    pub fn of_source(&self, table: TableId) -> impl Iterator<Item = &Checkpoint> + Clone {
        self.by_source.get(&table).into_iter().flatten().filter(|row| !row.is_head())
    }

    pub fn head(&self) -> Option<&Checkpoint> {
        self.get(&RouteKey::HEAD)
    }

    pub fn get(&self, key: &RouteKey) -> Option<&Checkpoint> {
        self.by_source.get(&key.source)?.iter().find(|row| row.target_table == key.target)
    }

    /// For a route that is known to have been claimed.
    pub fn of(&self, key: &RouteKey) -> Result<&Checkpoint> {
        self.get(key).ok_or_else(|| Error::internal(format_args!("{} has no checkpoint", key.target)))
    }

    pub fn put(&mut self, row: Checkpoint) {
        *self.counts.entry(row.owner.clone()).or_default() += 1;
        self.remove(&row);
        let rows = self.by_source.entry(row.source_table).or_default();
        rows.insert(rows.partition_point(|other| other.target_table < row.target_table), row);
    }

    /// Whichever checkpoint has that one's key.
    fn remove(&mut self, row: &Checkpoint) {
        let rows = self.by_source.entry(row.source_table).or_default();
        for old in rows.extract_if(.., |other| other.target_table == row.target_table) {
            self.counts.entry(old.owner).and_modify(|count| *count -= 1);
        }
        self.counts.retain(|_, count| *count > 0);
    }

    pub fn ownerships(&self) -> Ownerships {
        ownerships_of(self.iter())
    }

    pub fn all_belong_to(&self, worker: &str) -> bool {
        self.counts.keys().all(|owner| owner == worker)
    }

    /// Does here what the swap does to a destination, and notes in it how many checkpoints its advance must move.
    pub fn apply(&mut self, swap: &mut Swap) {
        for edit in &swap.edits {
            match edit {
                Edit::Insert(new) | Edit::Update { new, .. } => self.put(new.clone()),
                Edit::Delete(old) => self.remove(old),
            }
        }
        if let Some(advance) = &mut swap.advance {
            let rows = self.by_source.values_mut().flatten();
            advance.expected = rows.filter_map(|row| advance.apply(row).then_some(row.source_table)).collect();
        }
    }

    pub fn hand_over(&mut self, hand_over: &HandOver) {
        let groups = hand_over.by_owner();
        let is_given = |row: &&Checkpoint| groups.get(&*row.owner).is_some_and(|groups| groups.contains(&row.group));
        let given = |row: &Checkpoint| Checkpoint { owner: hand_over.to.clone(), epoch: row.epoch + 1, ..row.clone() };
        Vec::from_iter(self.iter().filter(is_given).map(given)).into_iter().for_each(|row| self.put(row));
    }
}
