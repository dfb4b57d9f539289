//! What capture keeps for each table that it publishes: its topic, its schemas and its record in the state.

use crate::source::TableChange;
use foldhash::HashMap;
use std::collections::BTreeMap;
use std::sync::Arc;
use strait_bus::{Purpose, Stream, TableRecord, Writer};
use strait_runtime::{Error, Result};
use strait_schemas::codec::{KEY_SCHEMA, RowCodec, value_schema};
use strait_schemas::{Position, ReloadStage, TableDef, TableId};

pub struct TableEncoder {
    pub codec: RowCodec,
    pub key_schema: u32,
}

pub struct TableTopics {
    stream: Stream,
    records: BTreeMap<TableId, TableRecord>,
    encoders: HashMap<TableId, TableEncoder>,
    /// A table has got a reload marker since this was last cleared.
    pub has_new_marker: bool,
}

impl TableTopics {
    pub fn new(stream: Stream, records: BTreeMap<TableId, TableRecord>) -> Self {
        Self { stream, records, encoders: HashMap::default(), has_new_marker: false }
    }

    /// A topic for each table that collides with none of `taken`, nor with another.
    pub fn name_topics(stream: &Stream, mut taken: Vec<String>, tables: &[&TableDef]) -> Vec<String> {
        let known = taken.len();
        for table in tables {
            taken.push(stream.bus().names().table(stream.name(), &table.name, taken.iter().map(String::as_str)));
        }
        taken.split_off(known)
    }

    /// A table keeps the topic that it has, whatever it is renamed to.
    pub async fn topics_for(
        stream: &Stream,
        records: &BTreeMap<TableId, TableRecord>,
        tables: &[&TableDef],
    ) -> Result<Vec<String>> {
        let new: Vec<_> = tables.iter().copied().filter(|table| !records.contains_key(&table.id)).collect();
        let taken = if new.is_empty() { Vec::new() } else { stream.store().topics().await? };
        let mut named = Self::name_topics(stream, taken, &new).into_iter();
        let mut topic_of = |table: &&TableDef| match records.get(&table.id) {
            Some(record) => Some(record.topic.clone()),
            // A table that takes the name of an earlier one must not share its topic: each has its own order.
            None => named.next().map(|topic| match records.values().any(|record| record.topic == topic) {
                true => format!("{}--{}", &topic[..topic.len().min(220)], table.id.0),
                false => topic,
            }),
        };
        Ok(tables.iter().filter_map(&mut topic_of).collect())
    }

    pub fn record(&self, table: TableId) -> Option<&TableRecord> {
        self.records.get(&table)
    }

    pub fn records(&self) -> impl Iterator<Item = &TableRecord> {
        self.records.values()
    }

    /// `edit` says whether it has changed a record.
    pub fn edit(&mut self, edit: impl Fn(&mut TableRecord) -> bool, writer: &mut Writer) -> Result<()> {
        self.records.values_mut().try_for_each(|record| if edit(record) { writer.put_table(record) } else { Ok(()) })
    }

    /// Makes the topics and registers the schemas first, so that the state never names what does not exist.
    /// `taken` is the position of a change that has one.
    pub async fn change_tables(
        &mut self,
        mut changes: Vec<TableChange>,
        taken: Option<Position>,
        writer: &mut Writer,
    ) -> Result<()> {
        // Each change makes every sink start over, so one that changes nothing is dropped.
        changes.retain(|change| {
            self.records.get(&change.def.id).is_none_or(|old| {
                (&old.def, &old.left, &old.source_note, &old.shaping)
                    != (&change.def, &change.left, &change.source_note, &change.shaping)
                    || taken.is_some()
                    || change.reload_marker.as_ref().map(|reload_marker| reload_marker.csn)
                        > old.reload_marker.as_ref().map(|reload_marker| reload_marker.csn)
            })
        });
        if changes.is_empty() {
            return Ok(());
        }
        let defs: Vec<_> = changes.iter().map(|change| &*change.def).collect();
        let topics = Self::topics_for(&self.stream, &self.records, &defs).await?;
        let is_new = |topic: &&String| self.records.values().all(|record| record.topic != **topic);
        let wanted: Vec<_> = topics.iter().filter(is_new).map(|topic| (topic.clone(), Purpose::Rows)).collect();
        if !wanted.is_empty() {
            let names: Vec<_> = wanted.iter().map(|(topic, _)| topic.clone()).collect();
            self.stream.bus().refuse_foreign(&names).await?;
            self.stream.store().create(&wanted).await?;
        }
        let mut active = Vec::new();
        for (TableChange { def, left, reload_marker, source_note, shaping }, topic) in changes.into_iter().zip(topics) {
            let earlier = self.records.remove(&def.id);
            let since = earlier.as_ref().map_or(writer.cursor(), |earlier| earlier.since);
            let mut ddl_positions = earlier.as_ref().map(|earlier| earlier.ddl_positions.clone()).unwrap_or_default();
            ddl_positions.retain(|position| taken.is_none_or(|taken| taken.csn == position.csn));
            ddl_positions.extend(taken);
            let source = shaping.as_ref().map_or(&def, |shaping| &shaping.source);
            let names = earlier.iter().flat_map(|earlier| {
                earlier.source_def().columns.iter().map(|column| &column.name).chain(&earlier.former_columns)
            });
            let former_columns = names.filter(|name| source.column_index(name).is_none()).cloned().collect();
            let republished = earlier.as_ref().and_then(|earlier| earlier.republished.clone());
            let marked = earlier.as_ref().and_then(|earlier| earlier.reload_marker.as_ref()).map(|marker| marker.csn);
            let needed = reload_marker.as_ref().map(|marker| marker.csn).filter(|csn| Some(*csn) > marked);
            let reload_marker = reload_marker
                .into_iter()
                .chain(earlier.and_then(|earlier| earlier.reload_marker))
                .max_by_key(|reload_marker| reload_marker.csn);
            active.extend(left.is_none().then(|| def.clone()));
            let record = TableRecord {
                def,
                topic,
                since,
                left,
                reload_marker,
                source_note,
                former_columns,
                ddl_positions,
                shaping,
                republished,
            };
            if let Some(csn) = needed {
                writer.add_reload(&record, csn, ReloadStage::Needed);
                self.has_new_marker = true;
            }
            writer.put_table(&record)?;
            self.records.insert(record.def.id, record);
        }
        self.open(&active).await
    }

    async fn open(&mut self, defs: &[Arc<TableDef>]) -> Result<()> {
        let mut subjects = Vec::new();
        for def in defs {
            let topic = &self.records.get(&def.id).ok_or_else(|| unannounced(def))?.topic;
            subjects
                .extend([(format!("{topic}-key"), KEY_SCHEMA.into()), (format!("{topic}-value"), value_schema(def))]);
        }
        let ids = self.stream.register(&subjects).await?;
        for (def, [key_schema, value_schema]) in defs.iter().zip(ids.as_chunks().0) {
            self.encoders.insert(
                def.id,
                TableEncoder { codec: RowCodec::new(def.clone(), *value_schema), key_schema: *key_schema },
            );
        }
        Ok(())
    }

    pub async fn get(&mut self, def: &Arc<TableDef>) -> Result<(&TableRecord, &TableEncoder)> {
        match self.encoders.get_mut(&def.id) {
            Some(encoder) if Arc::ptr_eq(encoder.codec.table(), def) => {}
            Some(encoder) if encoder.codec.table() == def => {
                encoder.codec = RowCodec::new(def.clone(), encoder.codec.schema_id())
            }
            _ => self.open(std::slice::from_ref(def)).await?,
        }
        self.records.get(&def.id).zip(self.encoders.get(&def.id)).ok_or_else(|| unannounced(def))
    }
}

fn unannounced(def: &TableDef) -> Error {
    Error::internal(format_args!("the source gave rows of {} before announcing it", def.name))
}
