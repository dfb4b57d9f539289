//! `debezium-json` and `debezium-avro`: what Debezium writes through Kafka Connect's JSON converter, and through
//! Confluent's for Avro.

mod avro;
mod field;
mod mysql;
mod options;
mod postgres;
mod types;

pub use options::{AVRO_OPTIONS, OPTIONS, REGISTRY};

use super::avro::{Described, TableSchemas};
use super::style::{BothImages, Conventions, Envelope, Event, Format, Images, Origin, Writer, write_json};
use crate::targets::kafka::record::Action;
use field::Field;
use options::Options;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value as Json, json};
use std::io::Write;
use strait_runtime::process::now_ms;
use strait_runtime::{Login, Result};
use strait_schemas::{Column, Engine, TableDef};

const SNAPSHOT_STATES: &str = "true,first,first_in_data_collection,last_in_data_collection,last,false,incremental";

pub struct Debezium {
    options: Options,
    is_avro: bool,
}

/// A key or a value that comes with its schema.
#[derive(Deserialize)]
struct Framed<'a> {
    #[serde(borrow)]
    schema: &'a RawValue,
    #[serde(borrow)]
    payload: BothImages<'a>,
}

fn member(name: &str, ty: &str, is_optional: bool) -> Json {
    json!({"type": ty, "optional": is_optional, "field": name})
}

/// What comes before a payload.
fn frame(schema: &impl serde::Serialize) -> Vec<u8> {
    let mut start = br#"{"schema":"#.to_vec();
    write_json(&mut start, schema);
    start.extend_from_slice(br#","payload":"#);
    start
}

impl Debezium {
    pub fn new(login: &Login, is_avro: bool) -> Result<Self> {
        Ok(Self { options: Options::new(login)?, is_avro })
    }

    fn has_frames(&self) -> bool {
        self.options.has_schemas && !self.is_avro
    }

    fn field(&self, engine: Engine, column: &Column) -> Option<Field> {
        match engine {
            Engine::Postgres => postgres::field(&column.ty, self.options),
            Engine::MySql => mysql::field(&column.ty, self.options),
            Engine::Oracle => types::field(&column.ty, self.options),
        }
    }

    /// Defaults are left out, since Connect's converter would put them in the place of NULL.
    fn row_schema(&self, def: &TableDef, columns: impl Iterator<Item = usize>, unlogged: &[usize]) -> Json {
        let schema = |at: usize| {
            let column = &def.columns[at];
            Some(self.field(def.engine, column)?.schema(column.nullable || unlogged.contains(&at), Some(&column.name)))
        };
        columns.filter_map(schema).collect()
    }

    fn key_schema(&self, def: &TableDef, origin: &Origin<'_>) -> Json {
        let fields = self.row_schema(def, def.key.iter().copied(), &[]);
        json!({"type": "struct", "fields": fields, "optional": false, "name": format!("{}.Key", origin.topic)})
    }

    fn value_schema(&self, def: &TableDef, origin: &Origin<'_>) -> Json {
        let topic = origin.topic;
        let source = Source::new(def.engine, origin);
        let fields = self.row_schema(def, 0..def.columns.len(), origin.unlogged_old_columns);
        let row = |name| json!({"type": "struct", "fields": fields, "optional": true, "name": format!("{topic}.Value"), "field": name});
        let order = [
            member("id", "string", false),
            member("total_order", "int64", false),
            member("data_collection_order", "int64", false),
        ];
        let fields = [
            row("before"),
            row("after"),
            source.schema(),
            json!({"type": "struct", "fields": order, "optional": true, "name": "event.block", "version": 1, "field": "transaction"}),
            member("op", "string", false),
            member("ts_ms", "int64", true),
            member("ts_us", "int64", true),
            member("ts_ns", "int64", true),
        ];
        json!({"type": "struct", "fields": fields, "optional": false, "name": format!("{topic}.Envelope"), "version": 2})
    }
}

impl Format for Debezium {
    fn name(&self) -> String {
        format!("debezium-{}{}", if self.is_avro { "avro" } else { "json" }, self.options)
    }

    fn conventions(&self) -> Conventions {
        Conventions {
            has_old_rows: true,
            has_tombstones: true,
            names_other_key: true,
            describes_keys: self.options.has_schemas || self.is_avro,
            ..Conventions::default()
        }
    }

    fn writer(&self, engine: Engine, column: &Column) -> Option<Writer> {
        self.field(engine, column).map(|field| field.writer)
    }

    fn envelope(&self, def: &TableDef, origin: &Origin<'_>) -> Result<Box<dyn Envelope>> {
        let frames = || [self.key_schema(def, origin), self.value_schema(def, origin)].map(|schema| frame(&schema));
        Ok(Box::new(ChangeEvent { frames: self.has_frames().then(frames), source: Source::new(def.engine, origin) }))
    }

    fn images<'v>(&self, _: Action, value: &'v [u8]) -> Images<'v> {
        let images = match self.has_frames() {
            true => serde_json::from_slice(value).map(|Framed { payload, .. }| payload),
            false => serde_json::from_slice(value),
        };
        images.unwrap_or_default().into()
    }
}

impl Described for Debezium {
    fn schemas(&self, def: &TableDef, origin: &Origin<'_>) -> TableSchemas {
        let convert = |schema| avro::Converter::default().convert(&schema).to_string();
        let key = (!def.key.is_empty()).then(|| convert(self.key_schema(def, origin)));
        TableSchemas { key, value: convert(self.value_schema(def, origin)) }
    }
}

/// The value of one member of `source`.
enum Member {
    /// As JSON.
    Fixed(String),
    /// The commit time, in units of which a millisecond has this many.
    Time(i64),
    Snapshot,
    Csn,
    CsnText,
    Seq,
    TransactionNumber,
    TransactionText,
}

/// The `source` block, which differs by connector. Each member has its name, its type and whether it is optional.
struct Source {
    connector: &'static str,
    members: Vec<(&'static str, &'static str, bool, Member)>,
}

impl Source {
    fn new(engine: Engine, origin: &Origin<'_>) -> Self {
        let text = |text: &str| Member::Fixed(json!(text).to_string());
        let null = |name, ty| (name, ty, true, Member::Fixed("null".into()));
        let schema = ("schema", "string", false, text(&origin.source.schema));
        let table = |is_optional| ("table", "string", is_optional, text(&origin.source.table));
        let (connector, database, own) = match engine {
            Engine::Postgres => {
                let places = [("txId", "int64", true, Member::TransactionNumber), ("lsn", "int64", true, Member::Csn)];
                let unknown = [null("xmin", "int64"), null("origin", "string"), null("origin_lsn", "int64")];
                (
                    "postgresql",
                    origin.database,
                    [schema, table(false)].into_iter().chain(places).chain(unknown).collect(),
                )
            }
            Engine::MySql => {
                let server = ("server_id", "int64", false, Member::Fixed("0".into()));
                let places = [
                    ("file", "string", false, text("")),
                    ("pos", "int64", false, Member::Csn),
                    ("row", "int32", false, Member::Seq),
                ];
                let known = [table(true), server, null("gtid", "string")].into_iter().chain(places);
                (
                    "mysql",
                    &*origin.source.schema,
                    known.chain([null("thread", "int64"), null("query", "string")]).collect(),
                )
            }
            Engine::Oracle => {
                let transaction = ("txId", "string", true, Member::TransactionText);
                let places = ["scn", "commit_scn"].map(|name| (name, "string", true, Member::CsnText));
                let database = origin.source.container.as_deref().unwrap_or(origin.database);
                ("oracle", database, [schema, table(false), transaction].into_iter().chain(places).collect::<Vec<_>>())
            }
        };
        let common = [
            ("version", "string", false, text(concat!("strait-", env!("CARGO_PKG_VERSION")))),
            ("connector", "string", false, text(connector)),
            ("name", "string", false, text(origin.prefix)),
            ("ts_ms", "int64", false, Member::Time(1)),
            ("snapshot", "string", true, Member::Snapshot),
            ("db", "string", false, text(database)),
            null("sequence", "string"),
            ("ts_us", "int64", true, Member::Time(1000)),
            ("ts_ns", "int64", true, Member::Time(1_000_000)),
        ];
        Self { connector, members: common.into_iter().chain(own).collect() }
    }

    fn schema(&self) -> Json {
        let schema = |(name, ty, is_optional, value): &(&str, &str, bool, Member)| match value {
            Member::Snapshot => json!({
                "type": ty, "optional": true, "name": "io.debezium.data.Enum", "version": 1,
                "parameters": {"allowed": SNAPSHOT_STATES}, "default": "false", "field": name,
            }),
            _ => member(name, ty, *is_optional),
        };
        let fields: Vec<_> = self.members.iter().map(schema).collect();
        let name = format!("io.debezium.connector.{}.Source", self.connector);
        json!({"type": "struct", "fields": fields, "optional": false, "name": name, "version": 1, "field": "source"})
    }

    fn write(&self, out: &mut Vec<u8>, Event { action, stamp, transaction, .. }: &Event<'_>) {
        for (at, (name, .., value)) in self.members.iter().enumerate() {
            for part in [if at == 0 { "{\"" } else { ",\"" }, name, "\":"] {
                out.extend_from_slice(part.as_bytes());
            }
            match value {
                Member::Fixed(json) => out.extend_from_slice(json.as_bytes()),
                Member::Time(units) => write_json(out, &stamp.commit_ms.saturating_mul(*units)),
                Member::Snapshot => write_json(out, if *action == Action::Read { "true" } else { "false" }),
                Member::Csn => write_json(out, &stamp.position.csn),
                Member::CsnText => write_json(out, &stamp.position.csn.to_string()),
                Member::Seq => write_json(out, &i32::try_from(stamp.position.seq).unwrap_or(i32::MAX)),
                Member::TransactionNumber => write_json(out, &transaction.parse::<i64>().ok()),
                Member::TransactionText => write_json(out, &Some(transaction).filter(|id| !id.is_empty())),
            }
        }
        out.push(b'}');
    }
}

struct ChangeEvent {
    /// What comes before the payload of a key, and of a value, if they have their schemas with them.
    frames: Option<[Vec<u8>; 2]>,
    source: Source,
}

impl ChangeEvent {
    fn value_in(&self, frame: Option<&[u8]>, event: &Event<'_>) -> Vec<u8> {
        let [before, after] = [event.images.before, event.images.after].map(|image| image.unwrap_or(b"null"));
        let parts = [frame.unwrap_or_default(), br#"{"before":"#, before, br#","after":"#, after, br#","source":"#];
        let mut out = Vec::with_capacity(parts.iter().map(|part| part.len()).sum::<usize>() + 600);
        parts.into_iter().for_each(|part| out.extend_from_slice(part));
        self.source.write(&mut out, event);
        let op = char::from(event.action as u8);
        let now = now_ms();
        let _ = write!(out, r#","transaction":null,"op":"{op}","ts_ms":{now},"ts_us":{now}000,"ts_ns":{now}000000}}"#);
        out.extend(frame.map(|_| b'}'));
        out
    }
}

impl Envelope for ChangeEvent {
    fn key(&self, image: Vec<u8>) -> Vec<u8> {
        if let Some([frame, _]) = &self.frames { [frame, &image, &b"}"[..]].concat() } else { image }
    }

    fn value(&self, event: &Event<'_>) -> Vec<u8> {
        self.value_in(self.frames.as_ref().map(|[_, frame]| &**frame), event)
    }

    fn value_like(&self, last: &[u8], event: &Event<'_>) -> Option<Vec<u8>> {
        self.frames.as_ref().filter(|[_, frame]| !last.starts_with(frame))?;
        let Framed { schema, .. } = serde_json::from_slice(last).ok()?;
        Some(self.value_in(Some(&frame(&schema)), event))
    }
}
