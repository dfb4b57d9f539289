//! Values on their way into Oracle. All but bytes go as text, which the statement converts by a fixed mask.

use super::driver::Bind;
use super::types::{Base, DataType};
use super::{DATE_MASK, quote_text};
use std::fmt::Write;
use strait_schemas::{Cell, ColumnType, Engine, Kind, Misfit, Value};

/// The days that Oracle's calendar lacks, where it turns from Julian to Gregorian.
const SKIPPED_DAYS: std::ops::Range<&str> = "1582-10-05".."1582-10-15";

/// A date and time as its parts: up to the seconds, their fraction, and the offset.
fn moment(value: &Value) -> Option<(String, String, String)> {
    let mut text = value.to_string().replacen('T', " ", 1);
    if text.len() == 10 {
        text += " 00:00:00";
    }
    let end = 19 + usize::from(text.starts_with('-'));
    let (whole, rest) = text.split_at_checked(end).filter(|_| super::values::has_full_date(&text))?;
    let (fraction, zone) = rest.split_at(rest.find(['+', '-', 'Z']).unwrap_or(rest.len()));
    let zone = match zone {
        "Z" => "+00:00".into(),
        _ if zone.len() == 3 => format!("{zone}:00"),
        _ => zone.into(),
    };
    let fraction = fraction.trim().trim_start_matches('.').trim_end_matches('0');
    let is_sound = fraction.bytes().all(|byte| byte.is_ascii_digit()) && matches!(zone.len(), 0 | 6);
    is_sound.then(|| (whole.into(), fraction.into(), zone))
}

/// How many digits count, and the power of ten of the last of them.
fn digits_of(text: &str) -> Option<(i32, i32)> {
    let (mantissa, power) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa
        .trim_start_matches(['-', '+'])
        .split_once('.')
        .unwrap_or((mantissa.trim_start_matches(['-', '+']), ""));
    let all = [whole, fraction].concat();
    let kept = all.trim_end_matches('0');
    let last = i32::from(power.parse::<i16>().ok()?) + whole.len() as i32 - kept.len() as i32;
    let count = kept.trim_start_matches('0').len() as i32;
    (!all.is_empty() && all.bytes().all(|byte| byte.is_ascii_digit()))
        .then_some((count, if count == 0 { 0 } else { last }))
}

fn check_number(text: &str, ty: DataType, engine: Engine) -> Result<(), Misfit> {
    let (count, last) = digits_of(text).ok_or("Oracle has no such number")?;
    let most = match (ty.base, ty.size) {
        (Base::Float, Some(bits @ ..126)) => (bits * 30_103).div_ceil(100_000).cast_signed(),
        // It stores twenty pairs of digits, so its own values may have a few more than it promises.
        _ if engine == Engine::Oracle && ty.base == Base::Number => 40,
        _ => 38,
    };
    if count + last > ty.size.zip(ty.scale).map_or(126, |(size, scale)| size.cast_signed() - scale) && count > 0 {
        return Err(Misfit::OutOfRange);
    }
    let is_rounded = count > most || count + last < -129 || ty.scale.is_some_and(|scale| count > 0 && last < -scale);
    if is_rounded { Err(Misfit::Other("its digits would be rounded")) } else { Ok(()) }
}

/// Fails with the reason why Oracle would not keep the value as it is in a column of type `target`.
pub fn check(value: &Value, engine: Engine, source: &ColumnType, target: &ColumnType) -> Result<(), Misfit> {
    if engine == Engine::Oracle && source.native == target.native {
        return Ok(());
    }
    // The usual columns, told without parsing their type.
    match (value, target.kind) {
        (Value::Int(_) | Value::Bool(_), Kind::Int { .. })
        | (Value::Text(_), Kind::Char { .. } | Kind::Text { .. }) => {
            return Ok(());
        }
        (Value::Bytes(_), kind) => {
            return if kind == Kind::Bytes { Ok(()) } else { Err(Misfit::Other("it is bytes, and no text")) };
        }
        _ => {}
    }
    let Some(ty) = DataType::parse(&target.native) else { return Ok(()) };
    match ty.base {
        Base::Number | Base::Float if !matches!(value, Value::Bool(_)) => check_number(&value.to_string(), ty, engine),
        Base::Date | Base::Timestamp | Base::TimestampLocal | Base::TimestampZoned => {
            let is_foreign = matches!(value, Value::Special(_)) && engine != Engine::Oracle;
            let found = moment(value).filter(|(whole, ..)| !is_foreign && !SKIPPED_DAYS.contains(&&**whole));
            let (_, fraction, zone) = found.ok_or("Oracle has no such date or time")?;
            if fraction.len() > ty.size.unwrap_or(0) as usize {
                Err(Misfit::Other("its fraction of a second would be rounded"))
            } else if matches!(ty.base, Base::Date | Base::Timestamp) && !matches!(&*zone, "" | "+00:00") {
                Err(Misfit::Other("its offset would be lost"))
            } else {
                Ok(())
            }
        }
        Base::DayToSecond => {
            let places =
                value.to_string().split_once('.').map_or(0, |(_, rest)| rest.trim_end_matches(['S', '0']).len());
            if Some(places as i32) > ty.scale {
                Err(Misfit::Other("its fraction of a second would be rounded"))
            } else {
                Ok(())
            }
        }
        _ => Ok(()),
    }
}

/// How the values of one column are sent. Its type is None if Strait does not know it, and Oracle then converts.
#[derive(Clone, Copy)]
pub struct Binder {
    pub ty: Option<DataType>,
    /// National text goes as escapes where the database's own character set would be in its way.
    is_escaped: bool,
}

impl Binder {
    pub fn new(column: &ColumnType, is_unicode: bool) -> Self {
        let ty = DataType::parse(&column.native);
        Self { ty, is_escaped: !is_unicode && ty.is_some_and(|ty| matches!(ty.base, Base::NChar | Base::NVarchar)) }
    }

    fn base(self) -> Option<Base> {
        self.ty.map(|ty| ty.base)
    }

    /// The value that `operand` gives as text.
    pub fn sql(self, operand: &str) -> String {
        match self.base() {
            _ if self.is_escaped => format!("UNISTR({operand})"),
            Some(Base::Number | Base::Float) => format!("TO_NUMBER({operand})"),
            Some(Base::BinaryFloat) => format!("TO_BINARY_FLOAT({operand})"),
            Some(Base::BinaryDouble) => format!("TO_BINARY_DOUBLE({operand})"),
            Some(Base::Date) => format!("TO_DATE({operand}, '{DATE_MASK}')"),
            Some(Base::Timestamp) => format!("TO_TIMESTAMP({operand}, '{DATE_MASK}.FF')"),
            Some(Base::TimestampZoned | Base::TimestampLocal) => {
                format!("TO_TIMESTAMP_TZ({operand}, '{DATE_MASK}.FF TZH:TZM')")
            }
            Some(Base::YearToMonth) => format!("TO_YMINTERVAL({operand})"),
            Some(Base::DayToSecond) => format!("TO_DSINTERVAL({operand})"),
            _ => operand.into(),
        }
    }

    /// Whether it is an empty large object, which no bind can say: an empty one is NULL.
    pub fn empty_lob_sql(self, cell: &Cell) -> Option<&'static str> {
        match (cell, self.base()?) {
            (Cell::Value(Value::Text(text)), Base::Clob | Base::NClob) if text.is_empty() => Some("EMPTY_CLOB()"),
            (Cell::Value(Value::Bytes(bytes)), Base::Blob) if bytes.is_empty() => Some("EMPTY_BLOB()"),
            _ => None,
        }
    }

    /// What [`Self::sql`] converts.
    pub fn text(self, value: &Value) -> String {
        match (value, self.base(), value.to_string()) {
            (Value::Bool(flag), Some(Base::Number | Base::Float), _) => u8::from(*flag).to_string(),
            (_, Some(Base::BinaryFloat | Base::BinaryDouble), text) => text.replace("Infinity", "INF"),
            (_, Some(base @ (Base::Date | Base::Timestamp | Base::TimestampZoned | Base::TimestampLocal)), text) => {
                moment(value).map_or(text, |(whole, fraction, zone)| match base {
                    Base::Date => whole,
                    Base::Timestamp => format!("{whole}.{fraction:0<1}"),
                    _ => format!("{whole}.{fraction:0<1} {}", if zone.is_empty() { "+00:00" } else { &zone }),
                })
            }
            // Its padding is for the source's column, which may count in another unit. All blanks are not NULL.
            (_, Some(Base::Char | Base::NChar), text) => {
                self.escaped(text[..text.trim_end_matches(' ').len().max(usize::from(!text.is_empty()))].into())
            }
            (.., text) => self.escaped(text),
        }
    }

    fn escaped(self, text: String) -> String {
        if !self.is_escaped {
            return text;
        }
        text.encode_utf16().fold(String::new(), |mut escaped, unit| {
            let _ = match u8::try_from(unit) {
                Ok(byte @ 1..128) if byte != b'\\' => escaped.write_char(byte.into()),
                _ => write!(escaped, "\\{unit:04X}"),
            };
            escaped
        })
    }

    /// An empty string is NULL here.
    pub fn bind(self, cell: &Cell) -> Bind {
        let value = if let Cell::Value(value) = cell { Some(value) } else { None };
        let bytes = |value: &Value| match value {
            Value::Bytes(bytes) => bytes.to_vec(),
            other => other.to_string().into_bytes(),
        };
        match self.base() {
            Some(Base::Raw | Base::Blob) => Bind::Bytes(value.map(bytes).filter(|bytes| !bytes.is_empty())),
            _ => Bind::Text(value.map(|value| self.text(value)).filter(|text| !text.is_empty())),
        }
    }

    pub fn literal(self, cell: &Cell) -> String {
        match (self.empty_lob_sql(cell), self.bind(cell)) {
            (Some(empty), _) => empty.into(),
            (_, Bind::Text(Some(text))) => self.sql(&quote_text(&text)),
            (_, Bind::Bytes(Some(bytes))) => format!("HEXTORAW('{}')", hex::encode(bytes)),
            _ => "NULL".into(),
        }
    }

    /// The condition that a column holds a value.
    pub fn equal_sql(self, column: &str, value: &str) -> String {
        match self.base() {
            Some(Base::Xml) => format!("XMLSERIALIZE(CONTENT {column} AS VARCHAR2(4000)) = {value}"),
            Some(Base::Clob | Base::NClob | Base::Blob) => format!("DBMS_LOB.COMPARE({column}, {value}) = 0"),
            // Padding is ignored only between two CHARs. A cast cuts without a word, so it is to the longest.
            Some(Base::Char) => format!("{column} = CAST({value} AS CHAR(2000))"),
            Some(Base::NChar) => format!("{column} = CAST({value} AS NCHAR(1000))"),
            _ => format!("{column} = {value}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use strait_schemas::Column;

    #[test]
    fn what_oracle_would_alter_is_refused() {
        let other = Column::new("c", Kind::Other, "text").ty;
        let text = |text: &'static str| Value::Text(text.into());
        for (ty, fits, does_not) in [
            (
                "NUMBER",
                text("1.2345678901234567890123456789012345678"),
                text("1.23456789012345678901234567890123456789"),
            ),
            ("NUMBER", Value::Float64(1e125), Value::Float64(1e126)),
            ("NUMBER", Value::Float64(1e-130), Value::Float64(1e-131)),
            ("NUMBER", Value::Bool(true), Value::Special("NaN".into())),
            ("NUMBER(5,-2)", Value::Int(1200), Value::Int(1250)),
            ("FLOAT(10)", text("1.234"), text("1.2345")),
            ("DATE", Value::Date(0), Value::Timestamp(500_000)),
            ("DATE", text("1582-10-15"), text("1582-10-14")),
            ("TIMESTAMP(6)", Value::Instant(1), text("2020-01-01 00:00:00+02")),
            ("TIMESTAMP(3) WITH TIME ZONE", text("2020-01-01 00:00:00.123+02"), Value::Special("infinity".into())),
            ("INTERVAL DAY(2) TO SECOND(1)", text("P1DT0H0M1.5S"), text("P1DT0H0M1.25S")),
        ] {
            let target = DataType::parse(ty).unwrap().column_type();
            assert_eq!(check(&fits, Engine::Postgres, &other, &target), Ok(()), "{fits} in {ty}");
            assert!(check(&does_not, Engine::Postgres, &other, &target).is_err(), "{does_not} in {ty}");
        }
    }

    #[test]
    fn literals_keep_text_as_text() {
        let literal = |ty, is_unicode, text: &'static str| {
            Binder::new(&DataType::parse(ty).unwrap().column_type(), is_unicode)
                .literal(&Cell::Value(Value::Text(text.into())))
        };
        assert_eq!(literal("VARCHAR2(9)", true, "it's"), "'it''s'");
        assert_eq!(literal("VARCHAR2(9)", true, ""), "NULL");
        assert_eq!(literal("CLOB", true, ""), "EMPTY_CLOB()");
        assert_eq!(literal("CHAR(3)", true, "   "), "' '");
        assert_eq!(literal("NVARCHAR2(9)", false, "é\\📦"), r"UNISTR('\00E9\005C\D83D\DCE6')");
    }
}
