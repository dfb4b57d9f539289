//! What a capture has left out because a sink wrote it, where its file says neither GETREPLICATES nor IGNOREREPLICATES.
//!
//! That is right for a two-way pair, and loses rows in a chain. Only each sink of this stream can tell which it is, so
//! the stream's state says what was left out, in the very batch that first lacks it.

use std::collections::BTreeMap;
use strait_bus::{Omission, Writer};
use strait_runtime::Result;
use strait_schemas::{Csn, TableId};

pub struct Omissions {
    capture: String,
    /// As the stream's state has them.
    by_table: BTreeMap<TableId, Vec<Omission>>,
}

impl Omissions {
    pub fn new(capture: &str, by_table: BTreeMap<TableId, Vec<Omission>>) -> Self {
        Self { capture: capture.into(), by_table }
    }

    pub fn note(&mut self, table: TableId, path: &str, csn: Csn, writer: &mut Writer) -> Result<()> {
        let known = self.by_table.entry(table).or_default();
        if known.iter().any(|omission| omission.path == path && omission.until.is_none()) {
            return Ok(());
        }
        known.push(Omission { capture: self.capture.clone(), path: path.into(), csn, until: None });
        writer.put_omissions(table, known)
    }

    /// Takes in a table's rule, which holds after `csn`. With IGNOREREPLICATES nothing was missed, and with
    /// GETREPLICATES nothing more will be.
    pub fn settle(&mut self, table: TableId, takes_replicates: bool, csn: Csn, writer: &mut Writer) -> Result<()> {
        let mut omissions = self.by_table.get(&table).filter(|_| takes_replicates).cloned().unwrap_or_default();
        omissions.iter_mut().for_each(|omission| omission.until = omission.until.or(Some(csn)));
        self.replace(table, omissions, writer)
    }

    pub fn replace(&mut self, table: TableId, omissions: Vec<Omission>, writer: &mut Writer) -> Result<()> {
        if self.by_table.get(&table).map_or(&[][..], Vec::as_slice) != omissions {
            writer.put_omissions(table, &omissions)?;
            self.by_table.insert(table, omissions);
        }
        Ok(())
    }
}
