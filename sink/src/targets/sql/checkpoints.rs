//! The checkpoint table: one row for each sink, stream, source table and target table.

use super::dialect::Dialect;
use crate::destination::{Lock, overtaken};
use crate::model::{
    Advance, Checkpoint, Counters, Edit, Group, Groups, HandOver, LoadState, Ownership, Ownerships, Stand, Swap,
    TableState, Version,
};
use std::collections::BTreeSet;
use strait_bus::Cursor;
use strait_databases::{Database, TextRow};
use strait_runtime::{Code, Error, Periods, Result};
use strait_schemas::{Position, TableId, TableName};

const TABLE: &str = "strait_checkpoints";
const FORMAT: i64 = 1;
/// Every engine takes this many values in a list.
const LONGEST_LIST: usize = 900;
const FEW_ROWS: usize = 16;

const DEFINITION: &str = "(
  sink VARCHAR(64) NOT NULL,
  stream VARCHAR(128) NOT NULL,
  source_table BIGINT NOT NULL,
  target_table VARCHAR(300) NOT NULL,
  format INT NOT NULL,
  stream_id VARCHAR(32) NOT NULL,
  source_name VARCHAR(400) NOT NULL,
  mapped SMALLINT NOT NULL,
  state VARCHAR(16) NOT NULL,
  epoch BIGINT NOT NULL,
  owner VARCHAR(300) NOT NULL,
  commit_offset BIGINT NOT NULL,
  table_offset BIGINT NOT NULL,
  csn BIGINT NOT NULL,
  seq BIGINT NOT NULL,
  complete_csn BIGINT NOT NULL,
  complete_ms BIGINT NOT NULL,
  loaded_csn BIGINT,
  loaded_rows BIGINT NOT NULL,
  inserts BIGINT NOT NULL,
  updates BIGINT NOT NULL,
  deletes BIGINT NOT NULL,
  truncates BIGINT NOT NULL,
  origin VARCHAR(1000),
  skipped BIGINT NOT NULL,
  collisions BIGINT NOT NULL,
  discards BIGINT NOT NULL,
  exceptions BIGINT NOT NULL,
  detail TEXT,
  reached_csn BIGINT NOT NULL,
  reached_seq BIGINT NOT NULL,
  ddl_step INT NOT NULL,
  load_state TEXT,
  conflicts BIGINT NOT NULL,
  tie BIGINT NOT NULL,
  periods TEXT,
  PRIMARY KEY (sink, stream, source_table, target_table)
)";

/// The columns that a [`Checkpoint`] holds, in the order of [`parse`] and [`values`]. `tie` is the affinity group.
const COLUMNS: &str = "source_table, target_table, stream_id, source_name, mapped, state, epoch, owner, commit_offset, \
    table_offset, csn, seq, complete_csn, complete_ms, loaded_csn, loaded_rows, inserts, updates, deletes, truncates, \
    skipped, collisions, discards, exceptions, detail, reached_csn, reached_seq, ddl_step, load_state, \
    conflicts, tie, origin, periods";

fn state(text: &str) -> Result<TableState> {
    let known = TableState::ALL.into_iter().find(|state| state.as_str() == text);
    known.ok_or_else(|| Error::new(Code::Unreadable, format!("{TABLE} holds the unknown state {text:?}")))
}

fn parse(row: &TextRow) -> Result<Checkpoint> {
    Ok(Checkpoint {
        source_table: TableId(row.parse(0)?),
        target_table: row.text(1).trim_start().into(),
        stream_id: row.text(2).into(),
        source_name: row.text(3).into(),
        is_mapped: row.flag(4),
        state: state(row.text(5))?,
        epoch: row.parse(6)?,
        owner: row.text(7).into(),
        cursor: Cursor { offset: row.parse(8)?, position: Position { csn: row.parse(10)?, seq: row.parse(11)? } },
        table_offset: row.parse(9)?,
        complete_csn: row.parse(12)?,
        complete_ms: row.parse(13)?,
        loaded_csn: row.parse(14).ok(),
        counters: Counters {
            loaded_rows: row.parse(15)?,
            inserts: row.parse(16)?,
            updates: row.parse(17)?,
            deletes: row.parse(18)?,
            truncates: row.parse(19)?,
            skipped: row.parse(20)?,
            collisions: row.parse(21)?,
            discards: row.parse(22)?,
            exceptions: row.parse(23)?,
            conflicts: row.parse(29)?,
        },
        detail: row.optional(24).map(str::to_owned),
        reached: Position { csn: row.parse(25)?, seq: row.parse(26)? },
        ddl_step: row.parse(27)?,
        load: row.json::<LoadState>(28)?,
        group: row.parse(30)?,
        origin: row.optional(31).map(str::to_owned),
        periods: row.json(32)?,
    })
}

fn values(row: &Checkpoint, dialect: &dyn Dialect) -> [String; 33] {
    let text = |text: &str| dialect.database().quote_text(text);
    let number = |number: i64| number.to_string();
    let counters = row.counters;
    let Cursor { offset, position } = row.cursor;
    let detail = row.detail.as_deref().map(|all| &all[..all.floor_char_boundary(dialect.longest_text())]);
    let periods = (row.periods != Periods::default()).then(|| serde_json::to_string(&row.periods).ok()).flatten();
    [
        number(row.source_table.0),
        text(dialect.key_text(&row.target_table)),
        text(&row.stream_id),
        text(&row.source_name),
        number(row.is_mapped.into()),
        text(row.state.as_str()),
        number(row.epoch),
        text(&row.owner),
        number(offset),
        number(row.table_offset),
        number(position.csn),
        number(position.seq),
        number(row.complete_csn),
        number(row.complete_ms),
        row.loaded_csn.map_or("NULL".into(), number),
        number(counters.loaded_rows),
        number(counters.inserts),
        number(counters.updates),
        number(counters.deletes),
        number(counters.truncates),
        number(counters.skipped),
        number(counters.collisions),
        number(counters.discards),
        number(counters.exceptions),
        detail.map_or("NULL".into(), text),
        number(row.reached.csn),
        number(row.reached.seq),
        row.ddl_step.to_string(),
        row.load.to_json().map_or("NULL".into(), |json| text(&json)),
        number(counters.conflicts),
        number(row.group),
        row.origin.as_deref().map_or("NULL".into(), text),
        periods.map_or("NULL".into(), |json| text(&json)),
    ]
}

/// The condition that a row is in one of `groups`.
fn among(groups: &BTreeSet<Group>) -> String {
    let groups: Vec<_> = groups.iter().map(Group::to_string).collect();
    let lists: Vec<_> = groups.chunks(LONGEST_LIST).map(|list| format!("tie IN ({})", list.join(", "))).collect();
    if lists.is_empty() { "(1 = 0)".into() } else { format!("({})", lists.join(" OR ")) }
}

/// One sink's rows of the checkpoint table.
pub struct CheckpointTable {
    pub name: TableName,
    /// Quoted.
    pub table: String,
    /// The sink's name, quoted.
    pub sink: String,
    /// The stream's name, quoted.
    pub stream: String,
}

impl CheckpointTable {
    pub async fn locate(server: &mut dyn Database, schema: Option<&str>, sink: &str, stream: &str) -> Result<Self> {
        let name = match schema {
            Some(schema) => TableName::new(schema, server.own_name(TABLE)),
            None => server.own_table(TABLE).await?,
        };
        let sink = server.quote_text(&sink.to_lowercase());
        Ok(Self { table: server.quote_table(&name), name, sink, stream: server.quote_text(stream) })
    }

    /// Another table of Strait's own, in the same schema.
    pub fn neighbour(&self, table: &str) -> TableName {
        TableName::new(&self.name.schema, table)
    }

    /// The condition for this sink's rows, here or in a neighbour.
    pub fn ours(&self) -> String {
        format!("sink = {} AND stream = {}", self.sink, self.stream)
    }

    /// Tells the lock from all others on the server. Workers of different releases must agree on it.
    pub fn lock_name(&self, lock: Lock<'_>) -> String {
        let sink = format!("{} {}", self.table, self.ours());
        match lock {
            Lock::Sink => sink,
            Lock::Worker(worker) => format!("{sink} worker {worker}"),
            Lock::Load(number) => format!("{sink} load {number}"),
            Lock::Repair => format!("{sink} repair"),
        }
    }

    /// Returns whether the table was missing.
    pub async fn create(&self, dialect: &mut dyn Dialect) -> Result<bool> {
        if dialect.database_mut().has_table(&self.name).await? {
            return Ok(false);
        }
        dialect.create_own_table(&self.table, DEFINITION).await.map(|()| true).map_err(|mut error| {
            error
                .remedy
                .get_or_insert_with(|| format!("create the schema {}, or change CHECKPOINTTABLE", self.name.schema));
            error
        })
    }

    pub async fn read(&self, server: &mut dyn Database) -> Result<Vec<Checkpoint>> {
        let Self { name, table, .. } = self;
        if !server.has_table(name).await? {
            return Ok(Vec::new());
        }
        // The format is read by itself first, since a later one may have other columns.
        let newest = server.query_one(format!("SELECT max(format) FROM {table} WHERE {}", self.ours())).await?;
        if let Some(found) = newest.parse::<i64>(0).ok().filter(|found| *found > FORMAT) {
            let version = env!("CARGO_PKG_VERSION");
            let message = format!(
                "{name} is in format {found}, but this is Strait {version}, which reads formats up to {FORMAT}"
            );
            return Err(
                Error::new(Code::NewerFormat, message).remedy("run the newer Strait that last wrote to this target")
            );
        }
        let sql = format!("SELECT {COLUMNS} FROM {table} WHERE {} ORDER BY source_name, target_table", self.ours());
        server.query(sql).await?.iter().map(parse).collect()
    }

    pub async fn ownerships(&self, server: &mut dyn Database) -> Result<Ownerships> {
        let changes = "sum(inserts + updates + deletes)";
        let sql = format!(
            "SELECT tie, owner, state, {changes} FROM {} WHERE {} GROUP BY tie, owner, state",
            self.table,
            self.ours()
        );
        let mut all = Ownerships::new();
        for row in server.query(sql).await? {
            let is_following = state(row.text(2))? == TableState::Following;
            let ownership = Ownership { group: row.parse(0)?, owner: row.text(1).into(), is_following };
            *all.entry(ownership).or_default() += row.parse::<i64>(3)?;
        }
        Ok(all)
    }

    /// Locks all the sink's rows. `first` goes before that, in the same text.
    pub async fn lock_rows(&self, server: &mut dyn Database, mut first: String) -> Result<()> {
        let sql = format!("SELECT 1 FROM {} WHERE {} FOR UPDATE", self.table, self.ours());
        // A query finds nothing if it has waited for a transaction that replaced the rows.
        while server.query(std::mem::take(&mut first) + &sql).await?.is_empty() {
            if self.read(server).await?.is_empty() {
                break;
            }
        }
        Ok(())
    }

    pub fn hand_over_sql(&self, database: &dyn Database, hand_over: &HandOver) -> String {
        let to = database.quote_text(&hand_over.to);
        let statement = |(owner, groups): (&str, BTreeSet<Group>)| {
            let condition =
                format!("{} AND owner = {} AND {}", self.ours(), database.quote_text(owner), among(&groups));
            format!("UPDATE {} SET owner = {to}, epoch = epoch + 1 WHERE {condition};", self.table)
        };
        hand_over.by_owner().into_iter().map(statement).collect()
    }

    /// The condition that matches a checkpoint's row, if that still has the same version.
    fn unmoved(&self, dialect: &dyn Dialect, row: &Checkpoint) -> String {
        let text = |text| dialect.database().quote_text(text);
        let Version { owner, epoch, cursor: Cursor { offset, position: Position { csn, seq } } } = row.version();
        format!(
            "{} AND source_table = {} AND target_table = {} AND epoch = {epoch} AND owner = {} \
             AND commit_offset = {offset} AND csn = {csn} AND seq = {seq}",
            self.ours(),
            row.source_table.0,
            text(dialect.key_text(&row.target_table)),
            text(owner),
        )
    }

    fn edit_sql(&self, dialect: &dyn Dialect, edit: &Edit) -> String {
        let Self { table, sink, stream, .. } = self;
        match edit {
            Edit::Insert(row) => {
                let values = values(row, dialect).join(", ");
                format!(
                    "INSERT INTO {table} (sink, stream, format, {COLUMNS}) VALUES ({sink}, {stream}, {FORMAT}, {values});"
                )
            }
            Edit::Update { old, new } => {
                let columns = COLUMNS.split(", ").zip(values(old, dialect)).zip(values(new, dialect));
                // The epoch is always set, so that there is a statement even if nothing changes.
                let changed = columns.filter(|((name, old), new)| old != new || *name == "epoch");
                let set: Vec<_> = changed.map(|((name, _), new)| format!("{name} = {new}")).collect();
                format!("UPDATE {table} SET {} WHERE {};", set.join(", "), self.unmoved(dialect, old))
            }
            Edit::Delete(row) => format!("DELETE FROM {table} WHERE {};", self.unmoved(dialect, row)),
        }
    }

    /// Does what [`Advance::apply`] does.
    fn advance_sql(&self, database: &dyn Database, Advance { selection, to, expected }: &Advance) -> String {
        let owner = database.quote_text(&selection.owner);
        let states: Vec<_> = selection.states.iter().map(|state| database.quote_text(state.as_str())).collect();
        let mut condition =
            format!("{} AND owner = {owner} AND mapped = 1 AND state IN ({})", self.ours(), states.join(", "));
        match &selection.groups {
            Groups::Only(groups) => condition += &format!(" AND {}", among(groups)),
            Groups::AllBut(groups) => condition += &format!(" AND NOT {}", among(groups)),
        }
        // A few rows are found by the key, where the server would otherwise go through all the sink's.
        if (1..=FEW_ROWS).contains(&expected.len()) {
            let tables: Vec<_> = expected.iter().map(|table| table.0.to_string()).collect();
            condition += &format!(" AND source_table IN ({})", tables.join(", "));
        }
        let table = &self.table;
        match to {
            Stand::After { end: Cursor { offset, position: Position { csn, seq } }, complete } => format!(
                "UPDATE {table} SET commit_offset = {offset}, csn = {csn}, seq = {seq}, \
                 complete_csn = GREATEST(complete_csn, {}), complete_ms = {} \
                 WHERE {condition} AND commit_offset < {offset} AND (csn < {csn} OR csn = {csn} AND seq <= {seq});",
                complete.csn, complete.time_ms,
            ),
            Stand::At(Position { csn, seq }) => format!(
                "UPDATE {table} SET reached_csn = {csn}, reached_seq = {seq}, complete_csn = GREATEST(complete_csn, {}) \
                 WHERE {condition} AND (reached_csn < {csn} OR reached_csn = {csn} AND reached_seq < {seq});",
                csn - 1,
            ),
        }
    }

    pub fn swap_sql(&self, dialect: &dyn Dialect, swap: &Swap) -> String {
        let advance = swap.advance.iter().map(|advance| self.advance_sql(dialect.database(), advance));
        swap.edits.iter().map(|edit| self.edit_sql(dialect, edit)).chain(advance).collect()
    }

    /// `first` goes before the swap in the same text, and must match no rows.
    pub async fn swap(&self, dialect: &mut dyn Dialect, first: &str, swap: &Swap) -> Result<()> {
        let sql = first.to_owned() + &self.swap_sql(dialect, swap);
        if sql.is_empty() || dialect.database_mut().execute(sql).await? == swap.expected_rows() {
            return Ok(());
        }
        Err(overtaken(format_args!("{TABLE} on {}", dialect.database().login())))
    }
}
