//! Keeps the publication in step with the parameters and the catalog, and notices rows that change with no event.
//!
//! **Invariant:** a table's record in the stream names the publication entry, the partitions and the types that its
//! changes were captured under. If the catalog shows others, rows may have come or gone unlogged, and the table gets a reload marker
//! that makes sinks load it again. Since this compares with what is durable, a crash at any step only delays it.

use super::coverage::{is_selected, uncovered};
use super::survey::{self, Table, has_held_rows};
use super::types;
use crate::source::{RECOVERED, TableChange, log_lost, unreadable_note};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};
use strait_bus::{ReloadMarker, TableRecord, Uncovered};
use strait_databases::postgres::{Lsn, Postgres};
use strait_databases::{Database, Storage, TableInfo};
use strait_params::CaptureConfig;
use strait_runtime::{Error, Result, failpoint};
use strait_schemas::{Csn, TableDef, TableId};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Note {
    membership: Option<i64>,
    /// The publication's stamp.
    #[serde(default)]
    publication: Option<i64>,
    leaves: Vec<TableId>,
    /// For each leaf, a number that changes when it is detached and attached again.
    #[serde(default)]
    links: Vec<i64>,
    /// For each partition, the ids of its file and of its TOAST table.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    files: Vec<(i64, i64)>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    types: types::Parts,
}

impl Note {
    /// Whether a partition may have been unlogged in between. That writes it anew, as VACUUM FULL and TRUNCATE do too,
    /// but those two keep its TOAST table.
    fn may_have_been_unlogged(&self, now: &Self) -> bool {
        let files_now = |leaf: &TableId| now.files.get(now.leaves.iter().position(|other| other == leaf)?);
        self.leaves.iter().zip(&self.files).any(|(leaf, (file, toast))| {
            files_now(leaf).is_some_and(|now| now.0 != *file && (*toast == 0 || now.1 != *toast))
        })
    }
}

/// Stored with the table's record.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Stored {
    #[serde(flatten)]
    note: Note,
    stored: (i64, i64),
    announced: (Csn, i64),
    is_dropped: bool,
    /// Only so that a failover changes the record, which makes sinks look at their loads again.
    #[serde(skip_serializing_if = "Option::is_none")]
    base: Option<Csn>,
}

pub struct Member {
    pub def: Arc<TableDef>,
    pub(super) left: Option<String>,
    note: Note,
    /// The `files` and `columns` of its storage, when its definition was last taken.
    pub(super) stored: (i64, i64),
    /// The commit and the place of the event trigger's last message about it.
    pub(super) announced: (Csn, i64),
    pub(super) is_dropped: bool,
    base: Option<Csn>,
}

pub struct Membership {
    pub(super) config: CaptureConfig,
    publication: String,
    pub(super) members: BTreeMap<TableId, Member>,
    /// The tables that a stream begins with have no past to miss.
    is_beginning: bool,
    /// The log is read from a later place than the members' changes have come to.
    has_gap: bool,
    /// Of each captured table, as of the last look at its definition.
    pub(super) signatures: BTreeMap<TableId, String>,
    /// The look that waits for the log.
    pub look: Option<CatalogChanges>,
    /// Of the tables that are published, and wait for that look to join.
    joining: BTreeMap<TableId, Note>,
    /// The relations whose rows were passed over because they belonged to no member.
    pub passed_over: BTreeSet<TableId>,
    pub warnings: Vec<String>,
    /// What listing the tables takes. It at most doubles from one look to the next, since a stall says nothing of that.
    pub survey_time: Duration,
    uncovered: Vec<Uncovered>,
    /// As they were last announced.
    announced_uncovered: Option<Vec<Uncovered>>,
    /// Whether event triggers have told of partitions that were unlogged since the last look, and whether they will.
    triggers_told: bool,
    triggers_tell: bool,
    /// The tables whose generated columns could not be computed from what they log.
    wanting_whole_rows: BTreeSet<TableId>,
}

/// A partitioned table's own replica identity means nothing: its partitions log its primary key, or whole rows.
pub fn with_root_key(TableInfo { mut def, partitioned, .. }: TableInfo) -> TableDef {
    if partitioned {
        let primary = def.unique_keys.iter().find(|key| key.primary && !key.deferrable);
        def.key = primary.map(|key| key.columns.clone()).unwrap_or_default();
    }
    def
}

impl Member {
    pub fn is_active(&self) -> bool {
        self.left.is_none()
    }

    pub(super) fn change(&self, reload_marker: Option<ReloadMarker>) -> Result<TableChange> {
        let Self { stored, announced, is_dropped, base, .. } = *self;
        let source_note =
            serde_json::to_string(&Stored { note: self.note.clone(), stored, announced, is_dropped, base })
                .map_err(Error::internal)?;
        Ok(TableChange { def: self.def.clone(), left: self.left.clone(), reload_marker, source_note, shaping: None })
    }

    /// Says that its rows have changed, up to now, in a way that the log does not show.
    pub async fn with_reload_marker(&self, postgres: &mut Postgres, reason: impl Into<String>) -> Result<TableChange> {
        self.change(Some(ReloadMarker { csn: postgres.current_csn().await?, reason: reason.into() }))
    }

    /// Whether truncating `leaves` empties the whole table.
    pub fn is_covered_by(&self, leaves: &[TableId]) -> bool {
        self.note.leaves.iter().all(|leaf| leaves.contains(leaf))
    }
}

impl Membership {
    pub fn new(config: CaptureConfig, publication: String, records: &BTreeMap<TableId, TableRecord>) -> Result<Self> {
        let mut members = BTreeMap::new();
        for (id, record) in records {
            let Stored { note, stored, announced, is_dropped, base } =
                serde_json::from_str(&record.source_note).map_err(|error| unreadable_note(record, &error))?;
            let def = record.source_def().clone();
            let left = record.left.clone();
            members.insert(*id, Member { def, left, note, stored, announced, is_dropped, base });
        }
        let (signatures, joining, passed_over, warnings) = Default::default();
        Ok(Self {
            config,
            publication,
            members,
            is_beginning: false,
            has_gap: false,
            signatures,
            look: None,
            joining,
            passed_over,
            warnings,
            survey_time: Duration::MAX,
            uncovered: Vec::new(),
            announced_uncovered: None,
            triggers_told: false,
            triggers_tell: false,
            wanting_whole_rows: BTreeSet::new(),
        })
    }

    /// Whether this release's event triggers were there before this start, and whether they are now.
    pub fn trust_triggers(&mut self, before: bool, now: bool) {
        self.triggers_told = before;
        self.triggers_tell = now;
    }

    pub fn note_fork(&mut self, base: Csn) -> Result<Vec<TableChange>> {
        let note = |member: &mut Member| {
            member.base = Some(base);
            member.change(None)
        };
        self.members.values_mut().filter(|member| member.is_active()).map(note).collect()
    }

    /// Has the table log whole rows from the next look on, if the user has agreed to that.
    pub fn request_whole_rows(&mut self, table: TableId) {
        self.wanting_whole_rows.insert(table);
    }

    /// The selected tables that are not captured, unless they are those that it gave last.
    pub fn coverage_change(&mut self) -> Option<Vec<Uncovered>> {
        let earlier = self.announced_uncovered.replace(self.uncovered.clone());
        (earlier != self.announced_uncovered).then(|| self.uncovered.clone())
    }

    /// Before a slot is made. `has_gap` says that the stream has had another.
    pub async fn begin(&mut self, postgres: &mut Postgres, has_gap: bool) -> Result<()> {
        self.is_beginning = !has_gap;
        self.has_gap = has_gap;
        if survey::publication(postgres, &self.publication).await?.is_none() {
            let sql = survey::create_publication_sql(postgres, &self.publication).await?;
            postgres.execute(sql).await?;
        }
        self.publish(postgres).await.map(drop)
    }

    /// The table that a relation's rows belong to. A table that has left still owns what the log holds from before.
    pub fn owner_of(&self, relation: TableId) -> Option<TableId> {
        if self.members.get(&relation).is_some_and(|own| own.is_active() && own.note.leaves == [relation]) {
            return Some(relation);
        }
        let holders = self.members.values().filter(|member| member.note.leaves.contains(&relation));
        holders.max_by_key(|member| member.is_active()).map(|member| member.def.id)
    }

    pub fn member(&mut self, table: TableId) -> Result<&mut Member> {
        self.members.get_mut(&table).ok_or_else(|| Error::internal("a relation's table is unknown"))
    }

    pub fn is_excluded(&self, table: TableId) -> bool {
        let excluded =
            |member: &Member| !member.is_active() && !strait_mapping::selects(&self.config, &member.def.name);
        self.members.get(&table).is_none_or(excluded)
    }

    /// Unpublishes the tables whose updates fail because they have lost their identity. It needs no stream.
    pub async fn protect_source(&self, postgres: &mut Postgres) -> Result<()> {
        let tables = survey::tables(postgres, &self.publication).await?;
        for table in tables.iter().filter(|table| table.membership.is_some() && !table.is_capturable()) {
            self.alter(postgres, "DROP", table).await?;
        }
        Ok(())
    }

    async fn alter(&self, postgres: &mut Postgres, action: &str, table: &Table) -> Result<()> {
        let sql = survey::alter_publication_sql(&self.publication, action, &table.name);
        let altered = postgres.execute(format!("SET LOCAL lock_timeout = 2000; {sql}")).await;
        altered.map(drop).map_err(|error| error.context(format_args!("until its owner runs {sql} Strait could not")))
    }

    /// Adds and drops tables until the publication lists those that are wanted and safe to publish.
    async fn publish(&mut self, postgres: &mut Postgres) -> Result<Vec<Table>> {
        self.warnings.clear();
        let started = Instant::now();
        let mut tables = survey::tables(postgres, &self.publication).await?;
        self.survey_time = started.elapsed().min(self.survey_time.saturating_mul(2));
        let may_alter =
            |table: &&Table| self.config.adds_trandata && is_selected(&self.config, table) && table.obstacle.is_none();
        let is_wanting = |table: &&Table| self.config.wants_whole_rows || self.wanting_whole_rows.contains(&table.id);
        let wanting = tables.iter().filter(may_alter).filter(is_wanting);
        let wished = wanting.flat_map(|table| &table.logging_keys).map(survey::whole_rows_sql);
        let fixes: Vec<_> = tables.iter().filter(may_alter).flat_map(Table::identity_fixes).chain(wished).collect();
        for sql in &fixes {
            // Writers queue behind it while it waits. If it fails, the table is named as not covered.
            let _ = postgres.execute(format!("SET LOCAL lock_timeout = 100; {sql}")).await;
        }
        if !fixes.is_empty() {
            tables = survey::tables(postgres, &self.publication).await?;
        }
        let mut has_altered = false;
        for table in &tables {
            let is_selected = is_selected(&self.config, table);
            let (action, consequence) = match (is_selected && table.is_capturable(), table.membership) {
                (true, None) => ("ADD", None),
                (false, Some(_)) if table.without_identity.is_empty() => ("DROP", Some("is published to no purpose")),
                (false, Some(_)) => ("DROP", Some("refuses updates and deletes")),
                _ => continue,
            };
            match self.alter(postgres, action, table).await {
                Ok(()) => has_altered = true,
                Err(error) => {
                    self.warnings.extend(consequence.map(|what| format!("{} {what} {}", table.name, error.message)))
                }
            }
        }
        if has_altered { survey::tables(postgres, &self.publication).await } else { Ok(tables) }
    }

    /// What has changed since the last time, or since the stream's state was written.
    pub async fn refresh(&mut self, postgres: &mut Postgres) -> Result<Vec<TableChange>> {
        let Some(publication) = survey::publication(postgres, &self.publication).await?.filter(|own| own.is_usable)
        else {
            return Err(log_lost(format!("publication {} has been dropped or altered", self.publication)));
        };
        let tables = self.publish(postgres).await?;
        self.uncovered = uncovered(&self.config, &self.publication, &tables, |table| table.membership.is_some());
        let types = types::parts(postgres, &self.publication).await?;
        let are_told = std::mem::replace(&mut self.triggers_told, self.triggers_tell);
        let is_captured =
            |table: &Table| table.membership.is_some() && table.obstacle.is_none() && is_selected(&self.config, table);
        let by_id: BTreeMap<_, _> = tables.iter().map(|table| (table.id, table)).collect();
        // A table that a restore has brought back joins anew, since a sink may have dropped its copy, and with a load,
        // since another may have kept one.
        for (id, _) in self.members.extract_if(.., |id, member| member.is_dropped && by_id.contains_key(id)) {
            self.passed_over.extend(&by_id[&id].leaves);
        }
        let missing = self.members.values().filter(|member| !member.is_dropped && !by_id.contains_key(&member.def.id));
        let mut gone = Vec::from_iter(missing.map(|member| member.def.id));
        let mut changes = Vec::new();
        if !gone.is_empty() {
            let partitions = postgres.describe_ids(&gone).await?;
            gone.retain(|id| partitions.iter().all(|info| info.def.id != *id));
        }
        for member in self.members.values_mut().filter(|member| member.is_active()) {
            member.left = match by_id.get(&member.def.id) {
                Some(table) if is_captured(table) => continue,
                Some(table) if !is_selected(&self.config, table) => Some("the capture no longer selects it".into()),
                Some(table) if table.is_capturable() => Some("it is not in the publication".into()),
                Some(table) => Some(
                    table.obstacle.as_ref().map_or("it lost its replica identity", |obstacle| obstacle.reason).into(),
                ),
                // The look below has it dropped where the log comes to that.
                None if gone.contains(&member.def.id) => continue,
                None => Some("it became a partition".into()),
            };
            changes.push(member.change(None)?);
        }

        let note_of = |table: &Table| Note {
            membership: table.membership,
            publication: Some(publication.stamp),
            leaves: table.leaves.clone(),
            links: table.links.clone(),
            // The server refuses to make a table unlogged that is published by itself.
            files: if table.leaves == [table.id] { Vec::new() } else { table.files.clone() },
            types: types.get(&table.id).cloned().unwrap_or_default(),
        };
        let captured: Vec<_> = tables.iter().filter(|table| is_captured(table)).collect();
        for table in &captured {
            let note = note_of(table);
            let is_news =
                |m: &&mut Member| !m.is_active() || m.note != note || m.def.logs_whole_rows != table.logs_whole_rows;
            let Some(member) = self.members.get_mut(&table.id).filter(is_news) else { continue };
            let reason = unlogged_change(postgres, member, &note, are_told).await?;
            member.def = Arc::new(TableDef { logs_whole_rows: table.logs_whole_rows, ..(*member.def).clone() });
            member.left = None;
            member.note = note;
            changes.push(match reason {
                Some(reason) => member.with_reload_marker(postgres, reason).await?,
                None => member.change(None)?,
            });
        }
        if std::mem::take(&mut self.has_gap) {
            let marker = ReloadMarker { csn: postgres.current_csn().await?, reason: RECOVERED.into() };
            for member in self.members.values().filter(|member| member.is_active()) {
                changes.push(member.change(Some(marker.clone()))?);
            }
        }
        self.joining = captured
            .iter()
            .filter(|table| !self.members.contains_key(&table.id))
            .map(|table| (table.id, note_of(table)))
            .collect();
        if self.look.is_some() {
            return Ok(changes);
        }
        let is_changed = |table: &&&Table| {
            self.signatures.get(&table.id) != Some(&table.signature) || self.joining.contains_key(&table.id)
        };
        let changed: Vec<_> = captured.iter().filter(is_changed).map(|table| table.id).collect();
        self.signatures = captured.iter().map(|table| (table.id, table.signature.clone())).collect();
        let tables = if changed.is_empty() { Vec::new() } else { postgres.describe_ids(&changed).await? };
        if self.is_beginning {
            for info in tables {
                let storage = info.storage.clone();
                changes.extend(self.join(with_root_key(info), &storage, postgres).await?);
            }
        } else if !tables.is_empty() || !gone.is_empty() {
            let csn = postgres.current_csn().await?;
            self.look = Some(CatalogChanges { end: postgres.base.lsn_of(csn + 2), tables, gone });
            failpoint::reach(failpoint::CAPTURE_LOOKED);
        }
        self.is_beginning = false;
        Ok(changes)
    }

    /// None if the table is no longer to join.
    pub(super) async fn join(
        &mut self,
        def: TableDef,
        storage: &Storage,
        postgres: &mut Postgres,
    ) -> Result<Option<TableChange>> {
        let Some(note) = self.joining.remove(&def.id) else { return Ok(None) };
        let has_missed = note.leaves.iter().any(|leaf| self.passed_over.contains(leaf));
        let has_rows = !self.is_beginning && (has_missed || has_held_rows(postgres, &note.leaves).await?);
        let stored = (storage.files, storage.columns);
        let announced = (0, 0);
        let member = Member { def: def.into(), left: None, note, stored, announced, is_dropped: false, base: None };
        let member = self.members.entry(member.def.id).or_insert(member);
        if has_rows {
            member.with_reload_marker(postgres, "it had rows before it joined the stream").await
        } else {
            member.change(None)
        }
        .map(Some)
    }
}

/// `are_told` says that event triggers have told of every partition that was unlogged.
async fn unlogged_change(
    postgres: &mut Postgres,
    earlier: &Member,
    now: &Note,
    are_told: bool,
) -> Result<Option<&'static str>> {
    if !earlier.is_active() || earlier.note.membership != now.membership {
        return Ok(Some("it was not captured for a while"));
    }
    if earlier.note.publication.is_some_and(|stamp| Some(stamp) != now.publication) {
        return Ok(Some("the publication was altered, and may have left changes out meanwhile"));
    }
    let link_now = |leaf: &TableId| now.links.get(now.leaves.iter().position(|other| other == leaf)?);
    let was_relinked =
        earlier.note.leaves.iter().zip(&earlier.note.links).any(|(leaf, link)| link_now(leaf) != Some(link));
    if was_relinked || !earlier.is_covered_by(&now.leaves) {
        return Ok(Some("a partition was detached or dropped"));
    }
    if !are_told && earlier.note.may_have_been_unlogged(now) {
        return Ok(Some("a partition was written anew, and may have been unlogged meanwhile"));
    }
    if types::have_changed(&earlier.note.types, &now.types) {
        return Ok(Some("a type or a function that one of its columns is made of has changed"));
    }
    let added: Vec<_> = now.leaves.iter().copied().filter(|leaf| !earlier.note.leaves.contains(leaf)).collect();
    let attached = survey::attached_partitions(postgres, &added).await?;
    Ok(has_held_rows(postgres, &attached).await?.then_some("a partition was attached with rows in it"))
}

/// What the catalog showed of the tables that had changed.
pub struct CatalogChanges {
    /// The log had not come this far then.
    pub end: Lsn,
    pub tables: Vec<TableInfo>,
    pub gone: Vec<TableId>,
}
