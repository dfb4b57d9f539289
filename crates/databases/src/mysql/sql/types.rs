//! Column types as they are typed or printed, in one spelling. `docs/reference/types.md` has the mapping.

use super::tokens::{Cursor, Dialect, Token, tokenize};
use strait_schemas::{ColumnType, EnumType, Kind};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DataType {
    pub name: &'static str,
    pub sizes: Vec<u32>,
    pub labels: Vec<String>,
    pub is_unsigned: bool,
}

/// Each type with its other names. One that starts another comes after it.
const NAMES: &[(&str, &[&str])] = &[
    ("tinyint", &["INT1"]),
    ("smallint", &["INT2"]),
    ("mediumint", &["INT3", "MIDDLEINT"]),
    ("int", &["INTEGER", "INT4"]),
    ("bigint", &["INT8"]),
    ("decimal", &["DEC", "NUMERIC", "FIXED"]),
    ("float", &["FLOAT4"]),
    ("double", &["DOUBLE PRECISION", "FLOAT8"]),
    ("varchar", &["CHARACTER VARYING", "CHAR VARYING"]),
    ("char", &["CHARACTER"]),
    ("mediumblob", &["LONG VARBINARY"]),
    ("mediumtext", &["LONG VARCHAR", "LONG"]),
    ("geometrycollection", &["GEOMCOLLECTION"]),
];
const PLAIN_NAMES: &str = "bit year date time datetime timestamp binary varbinary tinytext text longtext tinyblob blob \
    longblob enum set json geometry point linestring polygon multipoint multilinestring multipolygon vector uuid inet4 inet6";

impl DataType {
    pub(super) fn read(cursor: &mut Cursor<'_>, dialect: Dialect) -> Option<Self> {
        if cursor.eat_any(&["BOOLEAN", "BOOL"]) {
            return Some(Self { name: "tinyint", sizes: vec![1], labels: vec![], is_unsigned: false });
        }
        let real = if dialect.has(Dialect::REAL_AS_FLOAT) { "float" } else { "double" };
        let mut name = cursor.eat("REAL").then_some(real);
        name = name.or_else(|| NAMES.iter().find(|(name, more)| cursor.eat_any(more) || cursor.eat(name)).map(|n| n.0));
        let name = name.or_else(|| PLAIN_NAMES.split(' ').find(|name| cursor.eat(name)))?;
        let mut ty = Self { name, sizes: vec![], labels: vec![], is_unsigned: false };
        for mut item in cursor.group().into_iter().flat_map(Cursor::items) {
            match item.0 {
                [Token::Text(label)] if ty.has_labels() => ty.labels.push(label.trim_end_matches(' ').into()),
                [_] if !ty.has_labels() => ty.sizes.push(item.number()?),
                _ => return None,
            }
        }
        while let word @ ("UNSIGNED" | "ZEROFILL" | "SIGNED") = cursor.peek().as_str() {
            ty.is_unsigned |= word != "SIGNED";
            cursor.take();
        }
        match (ty.name, &ty.sizes[..]) {
            ("tinyint", [1]) if !ty.is_unsigned => {}
            ("tinyint" | "smallint" | "mediumint" | "int" | "bigint" | "year", _) => ty.sizes.clear(),
            ("time" | "datetime" | "timestamp", [0]) => ty.sizes.clear(),
            ("float", [bits]) => (ty.name, ty.sizes) = (if *bits > 24 { "double" } else { "float" }, vec![]),
            ("decimal", [] | [0] | [0, 0]) => ty.sizes = vec![10, 0],
            ("decimal", [_]) => ty.sizes.push(0),
            ("char" | "binary" | "bit", []) => ty.sizes.push(1),
            // The server picks a type by the bytes that this many characters take.
            ("text" | "blob", [_]) => return None,
            _ => {}
        }
        Some(ty)
    }

    /// From a column's [`ColumnType::native`], or the catalog's `column_type`.
    pub fn parse(native: &str) -> Option<Self> {
        Self::read(&mut Cursor(&tokenize(native, Dialect::default())), Dialect::default())
    }

    pub fn size(&self) -> u32 {
        self.sizes.first().copied().unwrap_or(0)
    }

    pub fn has_labels(&self) -> bool {
        matches!(self.name, "enum" | "set")
    }

    pub fn has_charset(&self) -> bool {
        self.has_labels() || self.name.ends_with("char") || self.name.ends_with("text")
    }

    /// Whether it is stored apart from its row, so that an index needs a prefix, and a default parentheses.
    pub fn is_large(&self) -> bool {
        let is_spatial = self.kind() == Kind::Bytes && !self.name.ends_with("binary");
        is_spatial || self.name.ends_with("text") || self.name == "json"
    }

    /// What a text type becomes under the character set `binary`.
    pub(super) fn as_binary(&self) -> Option<Self> {
        let texts = ["char", "varchar", "tinytext", "text", "mediumtext", "longtext"];
        let bytes = ["binary", "varbinary", "tinyblob", "blob", "mediumblob", "longblob"];
        Some(Self { name: bytes[texts.iter().position(|name| *name == self.name)?], ..self.clone() })
    }

    /// An integer's kind is the smallest signed one that holds it.
    pub fn kind(&self) -> Kind {
        let size = self.size();
        let digits = self.size().min(6) as u8;
        match (self.name, self.is_unsigned) {
            ("tinyint" | "year", _) | ("smallint", false) => Kind::Int { bits: 16 },
            ("smallint" | "mediumint", _) | ("int", false) => Kind::Int { bits: 32 },
            ("int", _) | ("bigint", false) => Kind::Int { bits: 64 },
            ("bit", _) if size < 64 => Kind::Int { bits: (size + 1).next_power_of_two().max(16) as u8 },
            ("bigint" | "bit", _) => Kind::Decimal { precision: 20, scale: 0 },
            ("decimal", _) => Kind::Decimal { precision: size, scale: self.sizes.get(1).copied().unwrap_or(0) },
            ("float", _) => Kind::Float32,
            ("double", _) => Kind::Float64,
            ("char", _) => Kind::Char { length: size },
            ("varchar", _) => Kind::Text { max_length: Some(size) },
            ("tinytext" | "text" | "mediumtext" | "longtext", _) => Kind::Text { max_length: None },
            ("date", _) => Kind::Date,
            ("time", _) => Kind::Time { digits },
            ("datetime", _) => Kind::Timestamp { digits },
            ("timestamp", _) => Kind::Instant { digits },
            ("uuid", _) => Kind::Uuid,
            ("json", _) => Kind::Json,
            ("enum", _) => Kind::Enum,
            ("set" | "inet4" | "inet6", _) => Kind::Other,
            _ => Kind::Bytes,
        }
    }

    /// With `escapes`, as the catalog prints it. Without, for a session with `NO_BACKSLASH_ESCAPES`.
    pub fn sql(&self, escapes: bool) -> String {
        let label = |label: &String| {
            let label = label.replace('\'', "''");
            format!("'{}'", if escapes { label.replace('\\', "\\\\") } else { label })
        };
        let items: Vec<_> = self.sizes.iter().map(u32::to_string).chain(self.labels.iter().map(label)).collect();
        let items = if items.is_empty() { String::new() } else { format!("({})", items.join(",")) };
        format!("{}{items}{}", self.name, if self.is_unsigned { " unsigned" } else { "" })
    }

    pub fn column_type(&self) -> ColumnType {
        let labels =
            || EnumType { schema: String::new(), name: String::new(), labels: self.labels.clone(), ids: vec![] };
        ColumnType { kind: self.kind(), native: self.sql(true), enumeration: self.has_labels().then(labels) }
    }
}
