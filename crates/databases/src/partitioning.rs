//! A table's partitions, and what another copy of that table lacks of them. No I/O.

use strait_schemas::TableName;

/// Its texts are in the engine's own SQL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partition {
    pub name: TableName,
    pub parent: TableName,
    pub bounds: String,
    /// How it is partitioned in turn, if it is.
    pub key: Option<String>,
}

pub struct Partitioning {
    pub key: String,
    /// Each after its parent.
    pub partitions: Vec<Partition>,
}

impl Partitioning {
    fn has(&self, name: &TableName) -> bool {
        self.partitions.iter().any(|own| own.name == *name)
    }

    /// Whether it is a copy of `source`'s, as that is or once was. Any other is its owner's own design.
    pub fn follows(&self, source: &Self) -> bool {
        self.key == source.key
            && (self.partitions.is_empty() || self.partitions.iter().any(|own| source.has(&own.name)))
    }

    /// Those of its partitions that `other` does not have.
    pub fn beyond<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a Partition> {
        self.partitions.iter().filter(|own| !other.has(&own.name))
    }
}
