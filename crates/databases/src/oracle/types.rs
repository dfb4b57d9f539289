//! Oracle's column types, and their neutral kinds.

use std::fmt;
use strait_schemas::{ColumnType, Kind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Base {
    Number,
    Float,
    BinaryFloat,
    BinaryDouble,
    Char,
    NChar,
    Varchar,
    NVarchar,
    Raw,
    Date,
    Timestamp,
    TimestampZoned,
    TimestampLocal,
    YearToMonth,
    DayToSecond,
    Clob,
    NClob,
    Blob,
    Xml,
    RowId,
}

/// Each type's words. `()` is where its size goes, and `[]` its second number.
const SPELLINGS: [(Base, &str); 20] = [
    (Base::Number, "NUMBER()"),
    (Base::Float, "FLOAT()"),
    (Base::BinaryFloat, "BINARY_FLOAT"),
    (Base::BinaryDouble, "BINARY_DOUBLE"),
    (Base::Char, "CHAR()"),
    (Base::NChar, "NCHAR()"),
    (Base::Varchar, "VARCHAR2()"),
    (Base::NVarchar, "NVARCHAR2()"),
    (Base::Raw, "RAW()"),
    (Base::Date, "DATE"),
    (Base::Timestamp, "TIMESTAMP()"),
    (Base::TimestampZoned, "TIMESTAMP() WITH TIME ZONE"),
    (Base::TimestampLocal, "TIMESTAMP() WITH LOCAL TIME ZONE"),
    (Base::YearToMonth, "INTERVAL YEAR() TO MONTH"),
    (Base::DayToSecond, "INTERVAL DAY() TO SECOND[]"),
    (Base::Clob, "CLOB"),
    (Base::NClob, "NCLOB"),
    (Base::Blob, "BLOB"),
    (Base::Xml, "XMLTYPE"),
    (Base::RowId, "ROWID"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DataType {
    pub base: Base,
    /// A length, a precision, or the digits of a second's fraction.
    pub size: Option<u32>,
    pub scale: Option<i32>,
    /// Its length counts characters, and not bytes.
    pub in_characters: bool,
}

impl DataType {
    /// As a statement or the catalog spells it. None for a type that Strait does not carry.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.to_ascii_uppercase();
        let mut words = Vec::new();
        let mut groups = Vec::new();
        for (at, part) in text.split(['(', ')']).enumerate() {
            if at % 2 == 0 { words.extend(part.split_whitespace()) } else { groups.push((words.len(), part)) }
        }
        let name = words.join(" ");
        let (base, size, scale) = match name.trim_start_matches("SYS.") {
            "INTEGER" | "INT" | "SMALLINT" | "DECIMAL" | "DEC" | "NUMERIC" => (Base::Number, None, Some(0)),
            "REAL" => (Base::Float, Some(63), None),
            "FLOAT" | "DOUBLE PRECISION" => (Base::Float, Some(126), None),
            "CHAR" | "CHARACTER" => (Base::Char, Some(1), None),
            "NCHAR" => (Base::NChar, Some(1), None),
            "VARCHAR" | "CHARACTER VARYING" | "CHAR VARYING" => (Base::Varchar, None, None),
            name => match SPELLINGS.iter().find(|(_, spelt)| spelt.replace(['(', ')', '[', ']'], "") == name)?.0 {
                base @ (Base::Timestamp | Base::TimestampZoned | Base::TimestampLocal) => (base, Some(6), None),
                Base::YearToMonth => (Base::YearToMonth, Some(2), None),
                Base::DayToSecond => (Base::DayToSecond, Some(2), Some(6)),
                base => (base, None, None),
            },
        };
        let mut ty = Self { base, size, scale, in_characters: false };
        for (after, group) in groups {
            let (first, second) = group.split_once(',').map_or((group, None), |(first, second)| (first, Some(second)));
            let (number, unit) = first.trim().split_once(' ').unwrap_or((first.trim(), ""));
            if base == Base::DayToSecond && after == 4 {
                ty.scale = Some(number.parse().ok()?);
                continue;
            }
            ty.size = if number == "*" { None } else { Some(number.parse().ok()?) };
            ty.in_characters = unit.trim() == "CHAR" && matches!(base, Base::Char | Base::Varchar);
            if base == Base::Number {
                ty.scale = second.map_or(Some(0), |scale| scale.replace(' ', "").parse().ok());
                ty.scale = ty.scale.filter(|_| ty.size.is_some() || second.is_some());
            }
        }
        let needs_size = matches!(base, Base::Varchar | Base::NVarchar | Base::Raw);
        (ty.size.map_or(!needs_size, |size| size <= 32_767) && ty.scale.is_none_or(|scale| scale.unsigned_abs() < 128))
            .then_some(ty)
    }

    pub fn kind(self) -> Kind {
        let length = self.size.unwrap_or(1);
        let digits = self.size.unwrap_or(6).min(9) as u8;
        match (self.base, self.size, self.scale) {
            (Base::Number, Some(..=4), Some(0)) => Kind::Int { bits: 16 },
            (Base::Number, Some(..=9), Some(0)) => Kind::Int { bits: 32 },
            (Base::Number, Some(..=18), Some(0)) => Kind::Int { bits: 64 },
            (Base::Number, size, Some(scale @ 0..)) if scale.cast_unsigned() <= size.unwrap_or(38) => {
                Kind::Decimal { precision: size.unwrap_or(38), scale: scale.cast_unsigned() }
            }
            (Base::Number | Base::Float, ..) => Kind::Numeric,
            (Base::BinaryFloat, ..) => Kind::Float32,
            (Base::BinaryDouble, ..) => Kind::Float64,
            (Base::Char | Base::NChar, ..) => Kind::Char { length },
            (Base::Varchar | Base::NVarchar, ..) => Kind::Text { max_length: Some(length) },
            (Base::RowId, ..) => Kind::Text { max_length: Some(18) },
            (Base::Clob | Base::NClob | Base::Xml, ..) => Kind::Text { max_length: None },
            (Base::Raw | Base::Blob, ..) => Kind::Bytes,
            (Base::Date, ..) => Kind::Timestamp { digits: 0 },
            (Base::Timestamp, ..) => Kind::Timestamp { digits },
            (Base::TimestampLocal, ..) => Kind::Instant { digits },
            // An instant would lose the offset.
            (Base::TimestampZoned | Base::YearToMonth | Base::DayToSecond, ..) => Kind::Other,
        }
    }

    pub fn column_type(self) -> ColumnType {
        ColumnType { kind: self.kind(), native: self.to_string(), enumeration: None }
    }

    /// The log holds no old value of it, and SQL cannot compare it with `=`.
    pub fn is_large(self) -> bool {
        matches!(self.base, Base::Clob | Base::NClob | Base::Blob | Base::Xml)
    }

    /// One of the 32K types, which are logged in a form of their own.
    pub fn is_extended(self) -> bool {
        self.size > Some(if matches!(self.base, Base::Raw | Base::NVarchar) { 2000 } else { 4000 })
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = match (self.size, self.scale.filter(|_| self.base == Base::Number)) {
            (None, None) => String::new(),
            (None, Some(scale)) => format!("(*,{scale})"),
            (Some(size), None | Some(0)) => format!("({size}{})", if self.in_characters { " CHAR" } else { "" }),
            (Some(size), Some(scale)) => format!("({size},{scale})"),
        };
        let spelt = SPELLINGS.iter().find(|(base, _)| *base == self.base).map_or("", |(_, spelt)| spelt);
        f.write_str(&spelt.replace("()", &size).replace("[]", &format!("({})", self.scale.unwrap_or(6))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_type_gives_the_catalogs() {
        for (typed, native, kind) in [
            ("number", "NUMBER", Kind::Numeric),
            ("number(*)", "NUMBER", Kind::Numeric),
            ("NUMBER ( 9 , 0 )", "NUMBER(9)", Kind::Int { bits: 32 }),
            ("integer", "NUMBER(*,0)", Kind::Decimal { precision: 38, scale: 0 }),
            ("decimal(10,2)", "NUMBER(10,2)", Kind::Decimal { precision: 10, scale: 2 }),
            ("number(5, - 2)", "NUMBER(5,-2)", Kind::Numeric),
            ("number(2,7)", "NUMBER(2,7)", Kind::Numeric),
            ("double precision", "FLOAT(126)", Kind::Numeric),
            ("varchar(10 byte)", "VARCHAR2(10)", Kind::Text { max_length: Some(10) }),
            ("char(3 char)", "CHAR(3 CHAR)", Kind::Char { length: 3 }),
            ("date", "DATE", Kind::Timestamp { digits: 0 }),
            ("timestamp with local time zone", "TIMESTAMP(6) WITH LOCAL TIME ZONE", Kind::Instant { digits: 6 }),
            ("interval day to second(0)", "INTERVAL DAY(2) TO SECOND(0)", Kind::Other),
        ] {
            let ty = DataType::parse(typed).unwrap();
            assert_eq!((ty.to_string().as_str(), ty.kind()), (native, kind));
            assert_eq!(DataType::parse(native), Some(ty));
        }
        for text in ["BFILE", "LONG", "VARCHAR2", "NUMBER(1); DROP TABLE t", "SDO_GEOMETRY", ""] {
            assert_eq!(DataType::parse(text), None, "{text}");
        }
    }
}
