//! The rows that a topic's readers hold by now, as its records say. It is kept on disk, since a table may have any size.

use super::format::Format;
use super::record::Record;
use super::spool::temporary_file_error;
use redb::backends::FileBackend;
use redb::{Database, ReadableTable, Table, TableDefinition, WriteTransaction};
use std::sync::Arc;
use strait_runtime::Result;

const CACHE_BYTES: usize = 32 << 20;

/// A key, or with none the hash of a row's image.
type Identity<'a> = (Option<&'a [u8]>, [u8; 32]);
/// By identity, how many such rows there are, and the value of the last record that has one.
const ROWS: TableDefinition<Identity<'static>, (u64, &[u8])> = TableDefinition::new("rows");

/// A row, with the record that it last came in.
pub struct Held {
    pub key: Option<Vec<u8>>,
    pub value: Vec<u8>,
}

pub struct Ledger {
    format: Arc<dyn Format>,
    /// It is never committed, so nothing waits for the disk.
    transaction: WriteTransaction,
    _database: Database,
}

fn keyless(image: &[u8]) -> Identity<'static> {
    (None, openssl::sha::sha256(image))
}

fn keyed(key: &[u8]) -> Identity<'_> {
    (Some(key), [0; 32])
}

impl Ledger {
    pub fn new(format: Arc<dyn Format>) -> Result<Self> {
        let file = tempfile::tempfile().map_err(temporary_file_error)?;
        let database = Database::builder().set_cache_size(CACHE_BYTES).create_with_backend(FileBackend::new(file));
        let database = database.map_err(temporary_file_error)?;
        Ok(Self { format, transaction: database.begin_write().map_err(temporary_file_error)?, _database: database })
    }

    fn with<T>(
        &self,
        work: impl FnOnce(&mut Table<'_, Identity<'static>, (u64, &'static [u8])>) -> redb::Result<T>,
    ) -> Result<T> {
        work(&mut self.transaction.open_table(ROWS).map_err(temporary_file_error)?).map_err(temporary_file_error)
    }

    /// Takes one row out, and gives the value that it last came in.
    fn remove(&self, identity: Identity<'_>) -> Result<Option<Vec<u8>>> {
        self.with(|rows| {
            let Some((count, value)) = rows.remove(identity)?.map(|found| (found.value().0, found.value().1.to_vec()))
            else {
                return Ok(None);
            };
            if count > 1 {
                rows.insert(identity, (count - 1, &*value))?;
            }
            Ok(Some(value))
        })
    }

    /// Takes in the topic's next record.
    pub fn note(&mut self, record: &Record) -> Result<()> {
        if let Some(key) = &record.key {
            return self.with(|rows| match record.row() {
                Some(value) => rows.insert(keyed(key), (1, value)).map(drop),
                None => rows.remove(keyed(key)).map(drop),
            });
        }
        let Some(value) = &record.value else { return Ok(()) };
        let images = self.format.images(record.action, value);
        images.before.map(|before| self.remove(keyless(before))).transpose()?;
        let Some(identity) = images.after.map(keyless) else { return Ok(()) };
        self.with(|rows| {
            let count = rows.get(identity)?.map_or(0, |found| found.value().0);
            rows.insert(identity, (count + 1, &**value)).map(drop)
        })
    }

    /// Takes out the row that has this key, or with none this image. Gives the value that it last came in.
    pub fn take(&mut self, key: Option<&[u8]>, image: &[u8]) -> Result<Option<Vec<u8>>> {
        self.remove(key.map_or_else(|| keyless(image), keyed))
    }

    /// Takes out any one row.
    pub fn pop(&mut self) -> Result<Option<Held>> {
        let first =
            self.with(|rows| Ok(rows.first()?.map(|(found, _)| (found.value().0.map(Vec::from), found.value().1))))?;
        let Some((key, hash)) = first else { return Ok(None) };
        Ok(self.remove((key.as_deref(), hash))?.map(|value| Held { key, value }))
    }
}
