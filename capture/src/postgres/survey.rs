//! What the catalog says of the source's tables and the publication right now. It takes no locks on them.

use strait_databases::Database;
use strait_databases::postgres::{Postgres, USER_TABLES, quote_table};
use strait_runtime::Result;
use strait_schemas::{TableId, TableName};

/// A table as the user sees it. Its rows are in its leaves: its partitions, or else itself.
pub struct Table {
    pub id: TableId,
    pub name: TableName,
    /// The id of its entry in the publication, which is new each time it is added.
    pub membership: Option<i64>,
    pub is_owned: bool,
    pub is_of_extension: bool,
    pub logs_whole_rows: bool,
    /// Changes with anything in the catalog that its definition is made of.
    pub signature: String,
    pub leaves: Vec<TableId>,
    /// For each leaf, the sum of the transaction ids that linked it to the table.
    pub links: Vec<i64>,
    /// For each leaf, the ids of its file and of its TOAST table.
    pub files: Vec<(i64, i64)>,
    /// The leaves whose updates and deletes would fail if they were published.
    pub without_identity: Vec<TableName>,
    /// The leaves that log only the key of an old row.
    pub logging_keys: Vec<TableName>,
    /// The tables that inherit from it and are no partitions. A query on it gives their rows too.
    pub heirs: Vec<TableId>,
    /// Why it cannot be captured whatever its replica identity.
    pub obstacle: Option<Obstacle>,
}

pub struct Obstacle {
    pub reason: &'static str,
    pub remedy: String,
}

/// The condition that the leaf `c` of the table `root` logs what identifies a row. A partition's own key is no use,
/// since it need not be unique in the whole table. Before version 18 the log holds no generated column, so none may be
/// in the key.
pub const IS_IDENTIFIED: &str = "(c.relreplident = 'f' OR EXISTS (
    SELECT FROM pg_index i WHERE i.indrelid = c.oid AND i.indimmediate AND i.indisvalid
      AND (c.relreplident = 'd' AND i.indisprimary OR c.relreplident = 'i' AND i.indisreplident)
      AND (c.oid = root.oid OR i.indisprimary AND EXISTS (SELECT FROM pg_index WHERE indrelid = root.oid AND indisprimary))
      AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attnum = ANY (i.indkey)
             AND attgenerated <> '' AND current_setting('server_version_num')::int < 180000)))";

/// The condition that the leaf `c` has a virtual column. The server refuses to publish the whole rows of such a table.
pub const HAS_VIRTUAL: &str = "EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated = 'v')";

pub fn whole_rows_sql(leaf: &TableName) -> String {
    format!("ALTER TABLE {} REPLICA IDENTITY FULL;", quote_table(leaf))
}

impl Table {
    pub fn identity_fixes(&self) -> impl Iterator<Item = String> {
        self.without_identity.iter().map(whole_rows_sql)
    }

    pub fn is_capturable(&self) -> bool {
        self.obstacle.is_none() && self.without_identity.is_empty()
    }
}

pub async fn tables(postgres: &mut Postgres, publication: &str) -> Result<Vec<Table>> {
    let sql = format!(
        "WITH RECURSIVE root AS (SELECT c.oid, n.nspname, c.relname, c.relowner {USER_TABLES}),
         part(root, oid, link) AS (
           SELECT oid, oid, 0::int8 FROM root
           UNION ALL
           SELECT root, k.oid, link + i.xmin::text::int8
           FROM part JOIN pg_inherits i ON inhparent = part.oid JOIN pg_class k ON k.oid = inhrelid
           WHERE k.relispartition)
         SELECT root.oid, root.nspname, root.relname, r.oid, pg_has_role(root.relowner, 'USAGE'),
           EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = root.oid AND deptype = 'e'),
           c.oid, n.nspname, c.relname, c.relkind, c.relpersistence,
           {IS_IDENTIFIED}, {HAS_VIRTUAL},
           r.oid IS NOT NULL AND coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL, part.link,
           c.relreplident = 'f',
           CASE WHEN c.oid = root.oid THEN concat_ws(' ', root.nspname, c.xmin,
             (SELECT sum(xmin::text::int8) FROM pg_attribute WHERE attrelid = c.oid),
             (SELECT sum(xmin::text::int8) FROM pg_index WHERE indrelid = c.oid),
             (SELECT sum(xmin::text::int8) FROM pg_attrdef WHERE adrelid = c.oid),
             (SELECT sum(xmin::text::int8) FROM pg_constraint WHERE conrelid = c.oid),
             (SELECT sum(t.xmin::text::int8) FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
              WHERE attrelid = c.oid AND atttypid >= 16384),
             (SELECT sum(xmin::text::int8) FROM pg_enum)) END,
           c.relfilenode, c.reltoastrelid,
           CASE WHEN c.relhassubclass AND c.relkind = 'r' THEN
             (SELECT json_agg(inhrelid::int8) FROM pg_inherits JOIN pg_class h ON h.oid = inhrelid
              WHERE inhparent = c.oid AND h.relpersistence <> 't') END
         FROM root JOIN part ON part.root = root.oid
           JOIN pg_class c ON c.oid = part.oid JOIN pg_namespace n ON n.oid = c.relnamespace
           LEFT JOIN pg_publication_rel r
             ON r.prrelid = root.oid AND r.prpubid = (SELECT oid FROM pg_publication WHERE pubname = '{publication}')
         ORDER BY root.nspname, root.relname, c.oid"
    );
    let mut tables = Vec::new();
    for members in postgres.query(sql).await?.chunk_by(|a, b| a.text(0) == b.text(0)) {
        let root = &members[0];
        let mut table = Table {
            id: TableId(root.parse(0)?),
            name: TableName::new(root.text(1), root.text(2)),
            membership: root.parse(3).ok(),
            is_owned: root.flag(4),
            is_of_extension: root.flag(5),
            logs_whole_rows: members
                .iter()
                .filter(|member| member.text(9) != "p")
                .map(|leaf| leaf.flag(15))
                .min()
                .unwrap_or(root.flag(15)),
            signature: members.iter().map(|member| member.text(16)).collect(),
            leaves: Vec::new(),
            links: Vec::new(),
            files: Vec::new(),
            without_identity: Vec::new(),
            logging_keys: Vec::new(),
            heirs: root.json(19)?,
            obstacle: None,
        };
        if root.flag(13) {
            let remedy =
                ["DROP", "ADD"].map(|action| alter_publication_sql(publication, action, &table.name)).join(" ");
            table.obstacle =
                Some(Obstacle { reason: "the publication lists only some of its rows or columns", remedy });
        }
        for leaf in members.iter().filter(|member| member.text(9) != "p") {
            table.leaves.push(TableId(leaf.parse(6)?));
            table.links.push(leaf.parse(14)?);
            table.files.push((leaf.parse(17)?, leaf.parse(18)?));
            let name = TableName::new(leaf.text(7), leaf.text(8));
            let quoted = quote_table(&name);
            let is_identified = leaf.flag(11);
            let has_virtual = leaf.flag(12);
            let logs_whole_rows = leaf.flag(15);
            let obstacle = |reason, remedy| Some(Obstacle { reason, remedy });
            if leaf.text(9) != "r" {
                let remedy = format!("ALTER TABLE {} DETACH PARTITION {quoted};", quote_table(&table.name));
                table.obstacle = obstacle("it has a partition that is a foreign table", remedy);
            } else if leaf.text(10) != "p" {
                let remedy = format!("ALTER TABLE {quoted} SET LOGGED;");
                table.obstacle = obstacle("it is unlogged, or has a partition that is", remedy);
            } else if has_virtual && (logs_whole_rows || !is_identified) {
                let remedy = format!("give it a primary key, and run: ALTER TABLE {quoted} REPLICA IDENTITY DEFAULT;");
                table.obstacle = obstacle("the server cannot publish whole rows that have a virtual column", remedy);
            } else if !is_identified {
                table.without_identity.push(name);
            } else if !logs_whole_rows && !has_virtual {
                table.logging_keys.push(name);
            }
        }
        tables.push(table);
    }
    Ok(tables)
}

fn oids(tables: &[TableId]) -> String {
    format!("ARRAY[{}]::oid[]", tables.iter().map(|table| table.0.to_string()).collect::<Vec<_>>().join(", "))
}

/// Also true of rows that are deleted, or not yet committed.
pub async fn has_held_rows(postgres: &mut Postgres, leaves: &[TableId]) -> Result<bool> {
    let sql = format!("SELECT bool_or(pg_relation_size(leaf) > 0) FROM unnest({}) leaf", oids(leaves));
    Ok(postgres.query_one(sql).await?.flag(0))
}

/// The partitions that may once have stood apart from their table, where their rows were not published.
///
/// ATTACH rewrites every column's catalog row, and nothing rewrites that of `ctid`. So a column written by the same
/// command as `ctid` proves CREATE ... PARTITION OF. A link further up need only be older than the partition.
pub async fn attached_partitions(postgres: &mut Postgres, leaves: &[TableId]) -> Result<Vec<TableId>> {
    let sql = format!(
        "SELECT DISTINCT leaf FROM unnest({}) leaf, pg_partition_ancestors(leaf) up, pg_inherits link, pg_attribute born
         WHERE link.inhrelid = up.relid AND born.attrelid = leaf AND born.attname = 'ctid'
           AND age(link.xmin) <= age(born.xmin) AND NOT EXISTS (
             SELECT FROM pg_attribute a JOIN pg_attribute c ON c.attrelid = a.attrelid AND c.attname = 'ctid'
             WHERE a.attrelid = up.relid AND a.attinhcount > 0 AND a.xmin = c.xmin AND a.cmin = c.cmin)",
        oids(leaves)
    );
    postgres.query(sql).await?.iter().map(|row| row.parse(0).map(TableId)).collect()
}

pub struct Publication {
    pub is_owned: bool,
    /// Whether it lists its tables, and publishes all their changes under each partition's own name.
    pub is_usable: bool,
    /// Changes with each ALTER PUBLICATION, but for those that add and drop tables.
    pub stamp: i64,
}

pub async fn publication(postgres: &mut Postgres, name: &str) -> Result<Option<Publication>> {
    let sql = format!(
        "SELECT pg_has_role(pubowner, 'USAGE'),
           pubinsert AND pubupdate AND pubdelete AND pubtruncate AND NOT puballtables AND NOT pubviaroot
           AND coalesce(to_jsonb(p) ->> 'pubgencols', 's') = 's', xmin
         FROM pg_publication p WHERE pubname = '{name}'"
    );
    let Some(row) = postgres.query(sql).await?.pop() else { return Ok(None) };
    Ok(Some(Publication { is_owned: row.flag(0), is_usable: row.flag(1), stamp: row.parse(2)? }))
}

/// Not FOR ALL TABLES, which would make updates fail on any new table that has no key.
pub async fn create_publication_sql(postgres: &mut Postgres, name: &str) -> Result<String> {
    // From version 18, updates fail under REPLICA IDENTITY FULL unless generated columns are published.
    let is_18 = postgres.query_one("SELECT current_setting('server_version_num')::int >= 180000".into()).await?.flag(0);
    Ok(format!("CREATE PUBLICATION {name}{};", if is_18 { " WITH (publish_generated_columns = stored)" } else { "" }))
}

/// The publication's comment is this, and then the place of its stream.
const PLACE_COMMENT: &str = "Strait keeps this stream in ";

pub async fn stream_place(postgres: &mut Postgres, name: &str) -> Result<Option<String>> {
    let sql = format!("SELECT obj_description(oid, 'pg_publication') FROM pg_publication WHERE pubname = '{name}'");
    Ok(postgres.query(sql).await?.first().and_then(|row| row.text(0).strip_prefix(PLACE_COMMENT)).map(Into::into))
}

/// Only the publication's owner may.
pub async fn note_stream_place(postgres: &mut Postgres, name: &str, place: &str) -> Result<()> {
    let is_owned = publication(postgres, name).await?.is_some_and(|publication| publication.is_owned);
    if is_owned && stream_place(postgres, name).await?.as_deref() != Some(place) {
        let comment = postgres.quote_text(&format!("{PLACE_COMMENT}{place}"));
        postgres.execute(format!("COMMENT ON PUBLICATION {name} IS {comment}")).await?;
    }
    Ok(())
}

/// `action` is ADD or DROP.
pub fn alter_publication_sql(name: &str, action: &str, table: &TableName) -> String {
    format!("ALTER PUBLICATION {name} {action} TABLE ONLY {};", quote_table(table))
}
