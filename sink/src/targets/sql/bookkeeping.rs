//! What sinks keep beside their checkpoints, and learn of each other from: the claims of paths, and the list of replays.

use super::checkpoints::CheckpointTable;
use super::dialect::Dialect;
use crate::destination::ReplayId;
use crate::routing::origins::{OtherRoute, PathClaim};
use strait_databases::{Database, TextRow};
use strait_runtime::{Code, Result};
use strait_schemas::{Position, TableId, TableName};

const PATHS: &str = "strait_paths";
const PATHS_DEFINITION: &str = "(
  sink VARCHAR(64) NOT NULL,
  stream VARCHAR(128) NOT NULL,
  target_table VARCHAR(300) NOT NULL,
  origin VARCHAR(32) NOT NULL,
  path TEXT,
  PRIMARY KEY (target_table, origin)
)";

const REPLAYS: &str = "strait_replays";
const REPLAYS_DEFINITION: &str = "(
  sink VARCHAR(64) NOT NULL,
  stream_id VARCHAR(32) NOT NULL,
  target_table VARCHAR(300) NOT NULL,
  source_table BIGINT NOT NULL,
  map INT NOT NULL,
  csn BIGINT NOT NULL,
  seq BIGINT NOT NULL,
  PRIMARY KEY (sink, stream_id, target_table, source_table, map, csn, seq)
)";

impl CheckpointTable {
    fn beside(&self, database: &dyn Database, table: &str) -> TableName {
        self.neighbour(&database.own_name(table))
    }

    /// The table of path claims, quoted.
    pub fn paths_table(&self, database: &dyn Database) -> String {
        database.quote_table(&self.beside(database, PATHS))
    }

    fn replays_table(&self, database: &dyn Database) -> String {
        database.quote_table(&self.beside(database, REPLAYS))
    }

    pub async fn other_routes(&self, server: &mut dyn Database) -> Result<Vec<OtherRoute>> {
        if !server.has_table(&self.name).await? {
            return Ok(Vec::new());
        }
        // As ranges of the key, so that this sink's own rows are not gone through.
        let Self { table, sink, stream, .. } = self;
        let ranges =
            ["<", ">"].map(|sign| [format!("sink {sign} {sink}"), format!("sink = {sink} AND stream {sign} {stream}")]);
        let select =
            |range| format!("SELECT sink, source_name, target_table, origin, mapped FROM {table} WHERE {range}");
        let sql = ranges.as_flattened().iter().map(select).collect::<Vec<_>>().join(" UNION ALL ");
        let route = |row: &TextRow| OtherRoute {
            sink: row.text(0).into(),
            source_name: row.text(1).into(),
            target_table: row.text(2).into(),
            origin: row.optional(3).filter(|_| row.flag(4)).map(str::to_owned),
        };
        Ok(server.query(sql).await?.iter().map(route).collect())
    }

    pub async fn path_claims(&self, server: &mut dyn Database) -> Result<Vec<PathClaim>> {
        if !server.has_table(&self.beside(server, PATHS)).await? {
            return Ok(Vec::new());
        }
        let is_own = format!("CASE WHEN {} THEN 1 ELSE 0 END", self.ours());
        let sql = format!("SELECT sink, {is_own}, target_table, origin, path FROM {}", self.paths_table(server));
        let claim = |row: &TextRow| PathClaim {
            sink: row.text(0).into(),
            is_own: row.flag(1),
            target_table: row.text(2).into(),
            origin: row.text(3).into(),
            path: row.text(4).into(),
        };
        Ok(server.query(sql).await?.iter().map(claim).collect())
    }

    /// The table's key lets only one of two sinks succeed.
    pub async fn claim_path(&self, dialect: &mut dyn Dialect, claim: &PathClaim) -> Result<bool> {
        let name = self.beside(dialect.database(), PATHS);
        let table = self.paths_table(dialect.database());
        if !dialect.database_mut().has_table(&name).await? {
            dialect.create_own_table(&table, PATHS_DEFINITION).await?;
        }
        let values = [&claim.target_table, &claim.origin, &claim.path].map(|text| dialect.database().quote_text(text));
        let sql = format!("INSERT INTO {table} VALUES ({}, {}, {}); COMMIT", self.sink, self.stream, values.join(", "));
        match dialect.database_mut().execute(sql).await {
            Err(error) if error.code == Code::DuplicateRow => Ok(false),
            inserted => inserted.map(|_| true),
        }
    }

    /// Removes the sink's path claims and checkpoints.
    pub async fn forget(&self, server: &mut dyn Database) -> Result<()> {
        for name in [self.beside(server, PATHS), self.name.clone()] {
            if server.has_table(&name).await? {
                server
                    .execute(format!("DELETE FROM {} WHERE {}; COMMIT", server.quote_table(&name), self.ours()))
                    .await?;
            }
        }
        Ok(())
    }

    pub async fn create_replays(&self, dialect: &mut dyn Dialect) -> Result<()> {
        dialect.create_own_table(&self.replays_table(dialect.database()), REPLAYS_DEFINITION).await
    }

    pub async fn replayed(&self, server: &mut dyn Database) -> Result<Vec<ReplayId>> {
        if !server.has_table(&self.beside(server, REPLAYS)).await? {
            return Ok(Vec::new());
        }
        let table = self.replays_table(server);
        let sql = format!(
            "SELECT stream_id, csn, seq, source_table, target_table, map FROM {table} WHERE sink = {}",
            self.sink
        );
        let id = |row: &TextRow| {
            Ok(ReplayId {
                stream_id: row.text(0).into(),
                position: Position { csn: row.parse(1)?, seq: row.parse(2)? },
                source_table: TableId(row.parse(3)?),
                target_table: row.text(4).into(),
                map: row.parse(5)?,
            })
        };
        server.query(sql).await?.iter().map(id).collect()
    }

    pub async fn note_replayed(&self, server: &mut dyn Database, changes: &[ReplayId]) -> Result<()> {
        let table = self.replays_table(server);
        for chunk in changes.chunks(500) {
            let insert = |id: &ReplayId| {
                let ReplayId { position: Position { csn, seq }, source_table: TableId(source), map, .. } = id;
                let [stream, target] = [&id.stream_id, &id.target_table].map(|text| server.quote_text(text));
                format!(
                    "INSERT INTO {table} VALUES ({}, {stream}, {target}, {source}, {map}, {csn}, {seq});",
                    self.sink
                )
            };
            let sql = chunk.iter().map(insert).collect();
            server.execute(sql).await?;
        }
        Ok(())
    }
}
