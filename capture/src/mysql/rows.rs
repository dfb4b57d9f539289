//! A table map, and the rows of the events that follow it. No I/O.

use super::events::{Rows, RowsKind, bit, packed, packed_bytes, take};
use super::json::Json;
use super::values::{Decoder, Storage};
use bytes::{Buf, Bytes};
use std::collections::BTreeSet;
use std::sync::Arc;
use strait_databases::mysql::sql::{DataType, charset_of, implicit_value, same};
use strait_databases::mysql::{Charset, Collations, undecodable};
use strait_runtime::Result;
use strait_schemas::{Cell, Op, Row, TableDef, TableName, Value};

#[derive(Debug)]
pub struct TableMap {
    pub name: TableName,
    /// None if one is of a type that cannot be read.
    pub columns: Option<Vec<Storage>>,
    nullable: Bytes,
    /// These are there under `binlog_row_metadata = FULL`.
    pub names: Vec<String>,
    collations: Vec<u32>,
    /// Of each enum, and of each set.
    labels: [Vec<Vec<Bytes>>; 2],
}

/// One column of one image.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Field {
    Absent,
    Null,
    Stored(Bytes),
    /// Differences from the old JSON value.
    Patch(Bytes),
}

pub type Images = [Option<Vec<Field>>; 2];

fn list<T>(mut data: Bytes, read: impl Fn(&mut Bytes) -> Option<T>) -> Option<Vec<T>> {
    let mut items = Vec::new();
    while !data.is_empty() {
        items.push(read(&mut data)?);
    }
    Some(items)
}

/// A change to a system-versioned table, as a change to its current rows. There a delete is logged as an update that
/// ends the row, and each update also inserts the old row as history. None for a change to history alone.
pub fn of_current_rows([old, new]: Images, row_end: usize) -> Option<Images> {
    // A current row ends at the last moment that a TIMESTAMP can hold: in 2038, or from MariaDB 11.5 in 2106.
    let has_ended = |image: &Vec<Field>| match image.get(row_end) {
        Some(Field::Stored(end)) => !matches!(end[..], [0x7f | 0xff, 0xff, 0xff, 0xff, ..]),
        _ => false,
    };
    if old.as_ref().or(new.as_ref()).is_some_and(has_ended) {
        return None;
    }
    Some([old, new.filter(|new| !has_ended(new))])
}

impl TableMap {
    pub fn read(mut data: Bytes) -> Option<Self> {
        let mut name = || {
            let length = usize::from(data.try_get_u8().ok()?);
            String::from_utf8(take(&mut data, length + 1)?[..length].into()).ok()
        };
        let name = TableName::new(name()?, name()?);
        let codes = packed_bytes(&mut data)?;
        let mut metadata = packed_bytes(&mut data)?;
        let columns = codes.iter().map(|code| Storage::read(*code, &mut metadata)).collect();
        let nullable = take(&mut data, codes.len().div_ceil(8))?;
        let mut map = Self { name, columns, nullable, names: vec![], collations: vec![], labels: Default::default() };
        while let Ok(field) = data.try_get_u8() {
            let value = packed_bytes(&mut data)?;
            let labels = |data: &mut Bytes| (0..packed(data)?).map(|_| packed_bytes(data)).collect();
            match field {
                // The usual collation, then pairs of a column and its own. Or else one for each column.
                2 | 10 => map.collations.extend(list(value, packed)?.iter().step_by(2).map(|id| *id as u32)),
                3 | 11 => map.collations.extend(list(value, packed)?.iter().map(|id| *id as u32)),
                4 => map.names = list(value, |data| String::from_utf8(packed_bytes(data)?.into()).ok())?,
                5 => map.labels[1] = list(value, labels)?,
                6 => map.labels[0] = list(value, labels)?,
                _ => {}
            }
        }
        Some(map)
    }

    /// The place of the hidden column that says until when a row of a system-versioned table was current.
    pub fn row_end(&self) -> Option<usize> {
        self.names.iter().rposition(|name| name == "row_end")
    }

    fn image(&self, rows: &mut Rows, which: usize) -> Option<Vec<Field>> {
        let columns = self.columns.as_ref().filter(|columns| columns.len() == rows.width)?;
        let data = &mut rows.data;
        let present = &rows.present[which];
        let is_json = |s: &&Storage| matches!(s, Storage::Json(_));
        let is_partial = rows.kind == RowsKind::PartialUpdate && which == 1 && packed(data)? & 1 == 1;
        let patched = take(data, if is_partial { columns.iter().filter(is_json).count().div_ceil(8) } else { 0 })?;
        let nulls = take(data, (0..columns.len()).filter(|at| bit(present, *at)).count().div_ceil(8))?;
        let mut fields = Vec::with_capacity(columns.len());
        let mut held = 0;
        let mut documents = 0;
        for (at, storage) in columns.iter().enumerate() {
            let is_patch = is_json(&storage) && bit(&patched, documents);
            fields.push(match bit(present, at).then(|| bit(&nulls, held)) {
                None => Field::Absent,
                Some(true) => Field::Null,
                Some(false) if is_patch => Field::Patch(storage.cut(data)?),
                Some(false) => Field::Stored(storage.cut(data)?),
            });
            held += usize::from(bit(present, at));
            documents += usize::from(is_json(&storage));
        }
        Some(fields)
    }

    /// Takes the old and the new image of the event's next row. None if they are malformed.
    pub fn next_row(&self, rows: &mut Rows) -> Option<Images> {
        let left = rows.data.len();
        let before = if rows.kind == RowsKind::Insert { None } else { Some(self.image(rows, 0)?) };
        let after = if rows.kind == RowsKind::Delete { None } else { Some(self.image(rows, 1)?) };
        // An insert of nothing but defaults has no bytes under a minimal image.
        (rows.data.len() < left || left == 0).then_some([before, after])
    }
}

/// A table map that agrees with a definition.
pub struct Layout {
    pub def: Arc<TableDef>,
    decoders: Vec<Decoder>,
}

impl Layout {
    /// `charsets` has one for each column. None if the log shows another table than `def` describes.
    pub fn new(
        map: &TableMap,
        def: Arc<TableDef>,
        is_versioned: bool,
        charsets: Vec<Charset>,
        collations: &Collations,
    ) -> Option<Self> {
        let storages = map.columns.as_ref()?;
        let count = def.columns.len();
        // MariaDB keeps a hash for each unique key on long text, in columns of its own at the end.
        let is_hidden = |at: usize| map.names.get(at).is_none_or(|name| name.starts_with("DB_ROW_HASH_"));
        let visible = count;
        let count = count + if is_versioned { 2 } else { 0 };
        if is_versioned && map.row_end().is_some_and(|at| at != visible + 1) {
            return None;
        }
        let logged: BTreeSet<_> = map.collations.iter().filter_map(|id| collations.name(*id)).map(charset_of).collect();
        let known: BTreeSet<_> =
            def.columns.iter().filter_map(|column| column.collation.as_deref()).map(charset_of).collect();
        // MariaDB's own types may be given any character set.
        let has_own_types = def.columns.iter().any(|c| ["uuid", "inet4", "inet6"].contains(&&*c.ty.native));
        let is_foreign = |charset: &&str| *charset != "binary" && !known.contains(charset) && !has_own_types;
        if storages.len() < count || !(count..storages.len()).all(is_hidden) || logged.iter().any(is_foreign) {
            return None;
        }
        let mut decoders = Vec::new();
        let mut labels = map.labels.each_ref().map(|lists| lists.iter());
        for (at, ((column, storage), charset)) in def.columns.iter().zip(storages).zip(charsets).enumerate() {
            let mut ty = DataType::parse(&column.ty.native).filter(|ty| storage.suits(ty))?;
            let is_named_so = map.names.get(at).is_none_or(|name| same(name, &column.name));
            (is_named_so && bit(&map.nullable, at) == column.nullable).then_some(())?;
            // The catalog prints a ? for what its own character set lacks, and the log has the truth.
            if let Some(logged) = ty.has_labels().then(|| labels[usize::from(ty.name == "set")].next()).flatten() {
                let text = |label: &Bytes| String::from_utf8(charset.decode(label.clone())?.into()).ok();
                let logged = logged.iter().map(text).collect::<Option<Vec<_>>>()?;
                (logged == ty.labels || column.ty.native.contains('?')).then_some(())?;
                ty.labels = logged;
            }
            decoders.push(Decoder { storage: *storage, kind: column.ty.kind, ty, charset });
        }
        Some(Self { def, decoders })
    }

    fn row(&self, fields: &[Field], old: Option<&Vec<Field>>) -> Result<Row> {
        let mut row = Vec::with_capacity(self.decoders.len());
        for (at, (field, decoder)) in fields.iter().zip(&self.decoders).enumerate() {
            let cell = match (field, old.map(|old| &old[at])) {
                (Field::Null, _) => Some(Cell::Null),
                (Field::Stored(bytes), _) => decoder.value(bytes.clone()).map(Cell::Value),
                (Field::Patch(differences), Some(Field::Stored(old))) => Json::read(old).and_then(|mut json| {
                    json.patch(differences.clone()).map(|()| Cell::Value(Value::Text(json.to_string().into())))
                }),
                (Field::Absent | Field::Patch(_), _) => Some(Cell::Absent),
            };
            row.push(cell.ok_or_else(|| undecodable(&self.def, &self.def.columns[at], &row))?);
        }
        Ok(row)
    }

    /// Also says why, if the log lacks a value that the row now has.
    pub fn op(&self, [old, new]: &Images) -> Result<(Op, Option<&'static str>)> {
        let before = old.as_ref().map(|fields| self.row(fields, None)).transpose()?;
        let Some(fields) = new else { return Ok((Op::Delete { before: before.unwrap_or_default() }, None)) };
        let mut after = self.row(fields, old.as_ref())?;
        let mut lack = None;
        for (at, cell) in after.iter_mut().enumerate().filter(|(_, cell)| cell.is_absent()) {
            let column = &self.def.columns[at];
            let default = || match implicit_value(column)? {
                Some(text) => Value::parse(column.ty.kind, text.into()).map(Cell::Value),
                None => Some(Cell::Null),
            };
            match &before {
                _ if matches!(fields[at], Field::Patch(_)) => {
                    lack = Some("the log has a JSON change, but not the old value")
                }
                Some(before) => *cell = before[at].clone(),
                None => match default() {
                    Some(default) => *cell = default,
                    None => lack = Some("a minimal row image left out a value that the server computed"),
                },
            }
        }
        Ok((if before.is_some() { Op::Update { before, after } } else { Op::Insert { after } }, lack))
    }
}

#[cfg(test)]
mod tests {
    use super::super::events::{self, Event, Header};
    use super::*;

    #[test]
    fn the_values_that_decoders_get_wrong_are_right() {
        for (native, storage, bytes, text) in [
            ("mediumint", Storage::Int(3), &b"\xfb\xff\xff"[..], "-5"),
            ("year", Storage::Year, b"\0", "0"),
            ("time(2)", Storage::Time(2), b"\x7f\xff\xfe\xce", "-00:00:01.50"),
            ("decimal(14,4)", Storage::Decimal(14, 4), b"\x7e\xf2\x04\xc7\x2d\xfb\x2d", "-1234567890.1234"),
            ("binary(3)", Storage::Char(1), b"a", "\\x610000"),
        ] {
            let ty = DataType::parse(native).unwrap();
            let decoder = Decoder { storage, kind: ty.kind(), ty, charset: Charset::Utf8 };
            assert_eq!(decoder.value(bytes.into()).unwrap().to_string(), text);
        }
    }

    #[test]
    fn an_unknown_event_is_refused_and_noise_never_panics() {
        let mut random = fastrand::Rng::with_seed(6);
        let mut values = 0;
        let header = |kind| Header { seconds: 0, kind, server: 1, size: 0, end: 0, flags: 0 };
        assert!(events::parse(&header(99), &vec![0; 40].into()).is_none());
        let ignorable = Header { flags: events::IGNORABLE, ..header(99) };
        assert!(matches!(events::parse(&ignorable, &vec![0; 40].into()), Some(Event::Aside)));
        let ty = DataType::parse("set('a')").unwrap();
        for _ in 0..100_000 {
            let mut byte = || if random.bool() { random.u8(..4) } else { random.u8(..) };
            let kind = byte();
            let mut noise = Bytes::from_iter((0..60).map(|_| byte()));
            if let Some(Event::TableMap(_, map)) = events::parse(&header(kind), &noise) {
                TableMap::read(map);
            }
            Json::read(&noise).map(|mut json| json.patch(noise.clone()));
            let Some(storage) = Storage::read(kind, &mut noise) else { continue };
            let decoder = Decoder { storage, kind: ty.kind(), ty: ty.clone(), charset: Charset::Utf32 };
            values += storage.cut(&mut noise).and_then(|bytes| decoder.value(bytes)).iter().count();
        }
        assert!(values > 1000);
    }
}
