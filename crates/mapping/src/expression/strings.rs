//! The functions on text. Positions and lengths count characters. Each is given only data that are present.

use super::Datum;
use super::datum::NO_NUMBER;

/// The longest text that a function may build, as for a row.
const LONGEST: usize = 64 << 20;
const TOO_LONG: Datum = Datum::Invalid("the result is over 64 MiB");

fn count(datum: &Datum) -> Option<usize> {
    datum.integer().map(|number| usize::try_from(number).unwrap_or(0))
}

fn start(text: &Datum, length: &Datum) -> Option<String> {
    Some(text.text().chars().take(count(length)?).collect())
}

pub fn join(data: &[Datum]) -> Datum {
    data.iter().map(Datum::text).collect::<String>().into()
}

pub fn join_starts(data: &[Datum]) -> Datum {
    let starts = data.as_chunks().0.iter().map(|[text, length]| start(text, length));
    starts.collect::<Option<String>>().map_or(NO_NUMBER, Datum::from)
}

pub fn extract(data: &[Datum]) -> Datum {
    let Some((from, to)) = count(&data[1]).zip(count(&data[2])) else { return NO_NUMBER };
    data[0].text().chars().take(to).skip(from.saturating_sub(1)).collect::<String>().into()
}

pub fn find(data: &[Datum]) -> Datum {
    let Some(from) = data.get(2).map_or(Some(1), count) else { return NO_NUMBER };
    let text = data[0].text();
    let skipped = text.char_indices().nth(from.saturating_sub(1)).map(|(at, _)| at);
    let found = skipped.and_then(|skipped| Some(skipped + text[skipped..].find(&*data[1].text())?));
    found.map_or(0, |at| text[..at].chars().count() as i64 + 1).into()
}

/// In one pass, so that no pair sees what another has put in. Where several match, the first counts.
pub fn substitute(data: &[Datum]) -> Datum {
    let pairs: Vec<_> = data[1..].as_chunks().0.iter().map(|[old, new]| (old.text(), new.text())).collect();
    let text = data[0].text();
    let mut result = String::new();
    let mut rest = &*text;
    while let Some(c) = rest.chars().next() {
        let found = pairs.iter().find(|(old, _)| !old.is_empty() && rest.starts_with(&**old));
        let (length, put) = found.map_or((c.len_utf8(), &rest[..c.len_utf8()]), |(old, new)| (old.len(), new));
        result += put;
        rest = &rest[length..];
        if result.len() > LONGEST {
            return TOO_LONG;
        }
    }
    result.into()
}

pub fn order(data: &[Datum]) -> Datum {
    (data[0].text().cmp(&data[1].text()) as i64).into()
}

pub fn order_of_starts(data: &[Datum]) -> Datum {
    let starts = start(&data[0], &data[2]).zip(start(&data[1], &data[2]));
    starts.map_or(NO_NUMBER, |(a, b)| (a.cmp(&b) as i64).into())
}

/// As [`order`], but two NULLs are equal, and one comes before all text.
pub fn order_with_nulls(data: &[Datum]) -> Datum {
    match data.iter().max_by_key(|datum| datum.rank()) {
        Some(Datum::Null) => (i64::from(data[0].is_present()) - i64::from(data[1].is_present())).into(),
        Some(spread) if !spread.is_present() => spread.clone(),
        _ => order(data),
    }
}

#[derive(Clone, Copy)]
pub enum Padding {
    None,
    SpacesAfter,
    SpacesBefore,
    Zeros,
}

/// The point counts towards the length, and a minus sign does not.
pub fn from_number(padding: Padding, data: &[Datum]) -> Datum {
    let Some((number, length)) = data[0].number().zip(data.get(1).map_or(Some(0), count)) else { return NO_NUMBER };
    let text = number.to_plain_string();
    let (sign, digits) = text.split_at(usize::from(text.starts_with('-')));
    let fill = |with: &str| with.repeat(length.saturating_sub(digits.len()));
    match padding {
        _ if length > LONGEST => return TOO_LONG,
        Padding::None => format!("{sign}{digits}"),
        Padding::SpacesAfter => format!("{sign}{digits}{}", fill(" ")),
        Padding::SpacesBefore => format!("{}{sign}{digits}", fill(" ")),
        Padding::Zeros => format!("{sign}{}{digits}", fill("0")),
    }
    .into()
}
