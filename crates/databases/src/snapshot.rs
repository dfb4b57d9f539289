use crate::Part;
use async_trait::async_trait;
use strait_runtime::Result;
use strait_schemas::{Csn, Row, TableDef};
use tokio::sync::mpsc;

pub(crate) const CHUNK_WEIGHT: usize = 4 << 20;

#[derive(Clone)]
pub struct Opened {
    /// It may be newer than the stream's.
    pub def: TableDef,
    /// The rows hold exactly the commits at or below it. A table that is opened later never has a lower one.
    pub csn: Csn,
    pub estimate: Option<u64>,
}

impl Opened {
    /// Whether its rows can stand for those of `table`.
    pub fn has_columns_of(&self, table: &TableDef) -> bool {
        let [own, other] = [&self.def, table].map(|def| def.columns.iter().map(|column| (&column.name, &column.ty)));
        own.eq(other)
    }

    /// Whether its rows may break a key that `table` has.
    pub fn lacks_key_of(&self, table: &TableDef) -> bool {
        table.unique_keys.iter().any(|key| self.def.unique_keys.iter().all(|own| own.columns != key.columns))
    }
}

/// A source's tables, each as of one CSN. It dies with its connection.
#[async_trait]
pub trait Snapshot: Send {
    /// What tells this source from others, as its stream records it.
    fn source_identity(&self) -> String;

    /// Holds the table against DDL until it is closed. One that was rewritten since the snapshot gives an error to retry.
    async fn open_table(&mut self, table: &TableDef) -> Result<Opened>;

    /// Sends rows of the open table in chunks of bounded size. If nobody receives them it ends early, and the snapshot
    /// is then of no further use.
    async fn read(&mut self, table: &TableDef, part: Part<'_>, chunks: mpsc::Sender<Vec<Row>>) -> Result<()>;

    /// Lets DDL reach the open table again.
    async fn close_table(&mut self) -> Result<()>;

    /// Another connection, to read other tables meanwhile. No table may be open.
    async fn twin(&mut self) -> Result<Box<dyn Snapshot>>;
}

/// Reorders tables as little as it takes for each to follow those that it refers to. A circle is entered anywhere.
pub fn parents_first<T>(mut tables: Vec<T>, refers: impl Fn(&T, &T) -> bool) -> Vec<T> {
    let mut ordered = Vec::with_capacity(tables.len());
    let mut waiting = Vec::new();
    while !(tables.is_empty() && waiting.is_empty()) {
        match waiting.last().map_or(Some(0), |child| tables.iter().position(|parent| refers(child, parent))) {
            Some(at) => waiting.push(tables.remove(at)),
            None => ordered.extend(waiting.pop()),
        }
    }
    ordered
}
