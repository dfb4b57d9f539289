//! The `${keyword[argument]}` templates by which a handler names topics, keys and meta columns.

use super::properties::Property;
use crate::Variables;
use strait_runtime::Result;

const DEEPEST: usize = 8;

/// What one keyword, or the text between two, stands for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Keyword {
    Text(String),
    QualifiedTable,
    Catalog,
    Schema,
    Table,
    /// With their separator.
    KeyValues(String),
    KeyColumns,
    Token(String),
    Tokens,
    /// Such as `INSERT`.
    OpName,
    /// Such as `I`.
    OpKey,
    Position,
    Csn,
    Seq,
    TransactionId,
    CommitTime,
    CommitMicros,
    Now {
        is_iso: bool,
    },
    NowMicros,
    /// Text, by the table's qualified name.
    ByTable(ByTable),
    /// A column's value. The column's name is by the table's.
    Column(ByTable),
    Lower(Template),
    Upper(Template),
}

/// An entry with no table is for all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ByTable(Vec<(Option<String>, String)>);

impl ByTable {
    fn parse(list: &str) -> Self {
        let entry = |entry: &str| match entry.split_once('=') {
            Some((table, value)) => (Some(table.trim().into()), value.trim().into()),
            None => (None, entry.trim().into()),
        };
        Self(list.split(',').map(entry).collect())
    }

    pub fn get(&self, table: &str) -> Option<&str> {
        let is_for = |own: &Option<String>| own.as_ref().is_none_or(|own| own.eq_ignore_ascii_case(table));
        self.0.iter().find(|(own, _)| is_for(own)).map(|(_, value)| &**value)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Template(pub Vec<Keyword>);

/// A keyword as it is written.
struct Call<'a> {
    name: &'a str,
    argument: Option<&'a str>,
}

/// Takes the keyword that `rest` begins with, after its `${`.
fn take_call<'a>(rest: &mut &'a str, property: &Property) -> Result<Call<'a>> {
    let unclosed = || property.error("has a keyword that is not closed").remedy("write ${name} or ${name[argument]}");
    let (name, after) = rest.split_at(rest.find(['[', '}']).ok_or_else(unclosed)?);
    let mut depth = 0_usize;
    let ends_call = |(_, c): &(usize, char)| {
        depth = (depth + usize::from(*c == '[')).saturating_sub(usize::from(*c == ']'));
        depth == 0 && *c == '}'
    };
    let (end, _) = after.char_indices().find(ends_call).ok_or_else(unclosed)?;
    let argument = after[..end].strip_prefix('[').map(|inner| inner.strip_suffix(']').ok_or_else(unclosed));
    *rest = &after[end + 1..];
    Ok(Call { name: name.trim(), argument: argument.transpose()? })
}

fn unsupported<T>(property: &Property, call: &Call<'_>) -> Result<T> {
    let argument = if call.argument.is_some() { "[…]" } else { "" };
    Err(property
        .error(format_args!("has ${{{:.40}{argument}}}, which is not supported", call.name))
        .remedy("use one of the keywords in docs/reference/kafka-handler.md"))
}

impl Template {
    /// `group` is the Replicat's name.
    pub(super) fn parse(property: &Property, group: &str) -> Result<Self> {
        Self::parse_text(&property.value, property, group, 0)
    }

    fn parse_text(mut rest: &str, property: &Property, group: &str, depth: usize) -> Result<Self> {
        let mut keywords = Vec::new();
        while let Some((text, after)) = rest.split_once("${") {
            keywords.extend((!text.is_empty()).then(|| Keyword::Text(text.into())));
            rest = after;
            let call = take_call(&mut rest, property)?;
            let inner = |text| Self::parse_text(text, property, group, depth + 1);
            keywords.push(match (&*call.name.to_lowercase(), call.argument) {
                ("fullyqualifiedtablename", None) => Keyword::QualifiedTable,
                ("catalogname", None) => Keyword::Catalog,
                ("schemaname", None) => Keyword::Schema,
                ("tablename", None) => Keyword::Table,
                ("primarykeys", separator) => Keyword::KeyValues(separator.unwrap_or("_").into()),
                ("optype", None) => Keyword::OpName,
                ("position", None) => Keyword::Position,
                ("optimestamp", None) => Keyword::CommitTime,
                ("currenttimestamp", None) => Keyword::Now { is_iso: false },
                ("emptystring", None) => Keyword::Text(String::new()),
                ("null", None) => continue,
                ("groupname", None) => Keyword::Text(group.to_uppercase()),
                ("xid", None) => Keyword::TransactionId,
                ("token", Some(name)) => Keyword::Token(name.into()),
                ("staticmap", Some(list)) => Keyword::ByTable(ByTable::parse(list)),
                ("columnvalue", Some(list)) => Keyword::Column(ByTable::parse(list)),
                ("tolowercase", Some(text)) if depth < DEEPEST => Keyword::Lower(inner(text)?),
                ("touppercase", Some(text)) if depth < DEEPEST => Keyword::Upper(inner(text)?),
                _ => return unsupported(property, &call),
            });
        }
        keywords.extend((!rest.is_empty()).then(|| Keyword::Text(rest.into())));
        Ok(Self(keywords))
    }

    /// Whether all the changes of a transaction give the same.
    pub(super) fn is_for_transactions(&self) -> bool {
        self.0.iter().all(|keyword| match keyword {
            Keyword::Lower(inner) | Keyword::Upper(inner) => inner.is_for_transactions(),
            other => matches!(other, Keyword::Text(_) | Keyword::TransactionId | Keyword::CommitTime),
        })
    }
}

/// Those of a `metaColumnsTemplate`, each with its field's name.
pub(super) fn meta_columns(property: &Property, variables: &Variables) -> Result<Vec<(String, Keyword)>> {
    let mut columns = Vec::<(String, Keyword)>::new();
    let mut rest = property.value.as_str();
    while let Some(after) = rest.trim_start_matches([',', ' ', '\t']).strip_prefix("${") {
        rest = after;
        let call = take_call(&mut rest, property)?;
        let (kind, detail) = call.name.split_once('.').map_or((call.name, None), |(kind, rest)| (kind, Some(rest)));
        let keyword = match (&*kind.to_lowercase(), detail) {
            ("objectname" | "table", None) => Keyword::QualifiedTable,
            ("catalog", None) => Keyword::Catalog,
            ("schema", None) => Keyword::Schema,
            ("tablename", None) => Keyword::Table,
            ("optype", None) => Keyword::OpKey,
            ("timestamp", None) => Keyword::CommitTime,
            ("timestampmicro", None) => Keyword::CommitMicros,
            ("currenttimestamp", None) => Keyword::Now { is_iso: false },
            ("currenttimestampiso8601", None) => Keyword::Now { is_iso: true },
            ("currenttimestampmicro", None) => Keyword::NowMicros,
            ("position", None) => Keyword::Position,
            ("csn", None) => Keyword::Csn,
            ("xid", None) => Keyword::TransactionId,
            ("opseqno", None) => Keyword::Seq,
            ("primarykeycolumns", None) => Keyword::KeyColumns,
            ("alltokens", None) => Keyword::Tokens,
            ("token", Some(name)) => Keyword::Token(name.into()),
            ("static", Some(text)) => Keyword::Text(text.into()),
            ("env", Some(name)) => {
                let unset = || property.error(format_args!("names the variable {name:.40}, which is not set"));
                Keyword::Text(variables.get(name).ok_or_else(|| unset().remedy("set it, with SETENV if you like"))?)
            }
            _ => return unsupported(property, &call),
        };
        let name = call.argument.or(detail).unwrap_or(kind);
        if columns.iter().any(|(other, _)| other == name) {
            return Err(property
                .error(format_args!("has two fields {name:.40}"))
                .remedy("name one as ${keyword[name]}"));
        }
        columns.push((name.into(), keyword));
    }
    if rest.trim_matches([',', ' ', '\t']).is_empty() {
        return Ok(columns);
    }
    Err(property.error("has text that is no keyword").remedy("list only ${keyword[name]}, with commas between"))
}
