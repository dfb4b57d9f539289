//! @DATE and @DATEDIFF.

use super::Datum;
use super::datum::wall_clock;
use jiff::tz::TimeZone;
use strait_schemas::Value;
use strait_schemas::calendar::{DAYS, MICROS_PER_DAY, parse_date, parse_time};

const MONTHS: [&str; 12] = ["JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"];
const WEEKDAYS: [&str; 7] = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"];
/// The Julian day that holds noon of 1970-01-01, and the Julian microseconds at its midnight.
const JULIAN_DAY: i64 = 2_440_588;
pub const JULIAN_MICROS: i64 = JULIAN_DAY * MICROS_PER_DAY - MICROS_PER_DAY / 2;
const NO_DATE: Datum = Datum::Invalid("it is not a date of that form");

/// The later minus the earlier. Days count midnights, as the dates alone would give.
pub fn difference(unit: i64, from: &Datum, to: &Datum) -> Datum {
    let count = |datum| wall_clock(datum).map(|micros| micros.div_euclid(unit));
    count(to).zip(count(from)).map_or(NO_DATE, |(to, from)| (to - from).into())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    Century,
    Year,
    YearOfCentury,
    Month,
    MonthName,
    Day,
    DayOfYear,
    /// With the number of Sunday.
    Weekday(i64),
    WeekdayName,
    Hour,
    Minute,
    Second,
    Fraction,
    JulianDay,
    /// With whether it is in local time.
    JulianMicros(bool),
    Literal(char),
}

/// A longer descriptor comes before any that it starts with.
const DESCRIPTORS: &[(&str, Field)] = &[
    ("JTSGMT", Field::JulianMicros(false)),
    ("JTSLCT", Field::JulianMicros(true)),
    ("JTS", Field::JulianMicros(false)),
    ("JUL", Field::JulianDay),
    ("FFFFFF", Field::Fraction),
    ("YYYY", Field::Year),
    ("YY", Field::YearOfCentury),
    ("CC", Field::Century),
    ("MMM", Field::MonthName),
    ("MM", Field::Month),
    ("MI", Field::Minute),
    ("DDD", Field::DayOfYear),
    ("DD", Field::Day),
    ("DOW0", Field::Weekday(0)),
    ("DOW1", Field::Weekday(1)),
    ("DOWA", Field::WeekdayName),
    ("HH24", Field::Hour),
    ("HH", Field::Hour),
    ("SS", Field::Second),
];

/// None for NonStop's TTS and PHAMIS, whose layout is not known.
pub fn parse_format(mut text: &str) -> Option<Vec<Field>> {
    let mut fields = Vec::new();
    while let Some(c) = text.chars().next() {
        let starts = |name: &str| text.get(..name.len()).is_some_and(|start| start.eq_ignore_ascii_case(name));
        if starts("TTS") || starts("PHAMIS") {
            return None;
        }
        let found = DESCRIPTORS.iter().find(|(name, _)| starts(name));
        let (length, field) = found.map_or((c.len_utf8(), Field::Literal(c)), |(name, field)| (name.len(), *field));
        fields.push(field);
        text = &text[length..];
    }
    Some(fields)
}

impl Field {
    fn digits(self) -> Option<usize> {
        Some(match self {
            Self::Weekday(_) => 1,
            Self::DayOfYear => 3,
            Self::Year => 4,
            Self::Fraction => 6,
            Self::JulianDay => 7,
            Self::JulianMicros(_) => 18,
            Self::MonthName | Self::WeekdayName | Self::Literal(_) => return None,
            _ => 2,
        })
    }
}

/// The fields that the inputs give. Of two for one thing, the later counts.
#[derive(Default)]
struct Parts(Vec<(Field, i64)>);

impl Parts {
    fn get(&self, field: Field) -> Option<i64> {
        self.0.iter().rfind(|(other, _)| *other == field).map(|(_, value)| *value)
    }

    fn read(&mut self, format: &[Field], datum: &Datum, zone: &TimeZone) -> Option<()> {
        let text = match datum {
            // A number has lost its leading zeros.
            Datum::Value(Value::Int(_) | Value::Decimal(_)) => {
                format!("{:01$}", datum.integer()?, format.iter().filter_map(|field| field.digits()).sum::<usize>())
            }
            Datum::Value(Value::Text(_)) => datum.text().trim().to_owned(),
            // A real date needs no reading, and gives what the format names.
            _ => write(format, wall_clock(datum)?, zone)?,
        };
        let mut rest = text.as_str();
        for field in format {
            let is_time =
                matches!(field, Field::Hour | Field::Minute | Field::Second | Field::Fraction | Field::Literal(_));
            if rest.is_empty() && is_time && !self.0.is_empty() {
                break;
            }
            let length = match (field, field.digits()) {
                (_, Some(most)) => rest.bytes().take(most).take_while(u8::is_ascii_digit).count(),
                (Field::Literal(_), _) => rest.chars().next().filter(|c| !c.is_ascii_digit())?.len_utf8(),
                _ => 3,
            };
            let (taken, after) = rest.split_at_checked(length)?;
            rest = after;
            match field {
                Field::Literal(_) | Field::WeekdayName => {}
                Field::MonthName => {
                    self.0.push((
                        Field::Month,
                        MONTHS.iter().position(|name| name.eq_ignore_ascii_case(taken))? as i64 + 1,
                    ));
                }
                Field::Fraction => self.0.push((*field, format!("{taken:0<6}").parse().ok()?)),
                _ => self.0.push((*field, taken.parse().ok()?)),
            }
        }
        (!rest.starts_with(|c: char| c.is_ascii_digit())).then_some(())
    }

    fn micros(&self, zone: &TimeZone) -> Option<i64> {
        if let Some(local) = self.get(Field::JulianMicros(true)) {
            return Some(local - JULIAN_MICROS);
        }
        if let Some(utc) = self.get(Field::JulianMicros(false)) {
            return wall_clock(&Datum::moment(utc - JULIAN_MICROS, zone));
        }
        // With no century, a year is taken from 1950 to 2049.
        let short = self.get(Field::YearOfCentury);
        let short = short.map(|year| self.get(Field::Century).unwrap_or(if year < 50 { 20 } else { 19 }) * 100 + year);
        let year = self.get(Field::Year).or(short).unwrap_or(2000);
        let date =
            |month: i64, day: i64| parse_date(format!("{year:04}-{month:02}-{day:02}").as_bytes()).map(i64::from);
        let days = match (self.get(Field::JulianDay), self.get(Field::DayOfYear)) {
            (Some(day), _) => day - JULIAN_DAY,
            (_, Some(day)) => Some(date(1, 1)? + day - 1).filter(|days| day > 0 && Some(*days) <= date(12, 31))?,
            _ => date(self.get(Field::Month).unwrap_or(1), self.get(Field::Day).unwrap_or(1))?,
        };
        let [hour, minute, second, fraction] =
            [Field::Hour, Field::Minute, Field::Second, Field::Fraction].map(|field| self.get(field).unwrap_or(0));
        Some(days * MICROS_PER_DAY + parse_time(format!("{hour:02}:{minute:02}:{second:02}.{fraction:06}").as_bytes())?)
    }
}

fn write(format: &[Field], micros: i64, zone: &TimeZone) -> Option<String> {
    let days = Some(micros.div_euclid(MICROS_PER_DAY)).filter(|days| DAYS.contains(days))?;
    let text = Value::Timestamp(micros).to_string();
    let month = text[5..7].parse::<usize>().ok()?;
    let weekday = (days + 4).rem_euclid(7);
    let part = |field: &Field| {
        Some(match field {
            Field::Century => text[..2].into(),
            Field::Year => text[..4].into(),
            Field::YearOfCentury => text[2..4].into(),
            Field::Month => text[5..7].into(),
            Field::MonthName => MONTHS[month - 1].into(),
            Field::Day => text[8..10].into(),
            Field::DayOfYear => {
                format!("{:03}", days - i64::from(parse_date(format!("{}-01-01", &text[..4]).as_bytes())?) + 1)
            }
            Field::Weekday(sunday) => (weekday + sunday).to_string(),
            Field::WeekdayName => WEEKDAYS[weekday as usize].into(),
            Field::Hour => text[11..13].into(),
            Field::Minute => text[14..16].into(),
            Field::Second => text[17..19].into(),
            Field::Fraction => format!("{:06}", micros.rem_euclid(1_000_000)),
            Field::JulianDay => (days + JULIAN_DAY).to_string(),
            Field::JulianMicros(true) => (micros + JULIAN_MICROS).to_string(),
            Field::JulianMicros(false) => {
                let civil = TimeZone::UTC.to_datetime(jiff::Timestamp::from_microsecond(micros).ok()?);
                (zone.to_timestamp(civil).ok()?.as_microsecond() + JULIAN_MICROS).to_string()
            }
            Field::Literal(c) => c.to_string(),
        })
    };
    format.iter().map(part).collect()
}

/// Builds one date from the inputs, and writes it.
pub fn reformat(output: &[Field], inputs: &[Vec<Field>], data: &[Datum], zone: &TimeZone) -> Datum {
    let mut parts = Parts::default();
    let read = inputs.iter().zip(data).try_for_each(|(format, datum)| parts.read(format, datum, zone));
    let text = read.and_then(|()| write(output, parts.micros(zone)?, zone));
    let is_number = matches!(output, [Field::JulianDay | Field::JulianMicros(_)]);
    text.map_or(NO_DATE, |text| text.parse::<i64>().ok().filter(|_| is_number).map_or_else(|| text.into(), Datum::from))
}
