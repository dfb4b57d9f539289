//! The DDL parameter: which changes to definitions a group takes.

use crate::TablePattern;
use crate::text::{Scanner, invalid};
use strait_runtime::Result;
use strait_schemas::{DdlKind, TableName};

/// One INCLUDE or EXCLUDE. All of its conditions must hold.
#[derive(Clone, Debug, Default)]
struct Clause {
    excludes: bool,
    /// UNMAPPED or OTHER, which are objects that Strait does not replicate.
    is_for_other_objects: bool,
    operation: Option<String>,
    object: Option<String>,
    name: Option<TablePattern>,
}

#[derive(Clone, Debug, Default)]
pub struct DdlRules {
    clauses: Vec<Clause>,
    /// A sink with no DDL parameter has rules too, which take everything.
    is_written: bool,
}

impl Clause {
    fn matches(&self, kind: DdlKind, table: &TableName) -> bool {
        let (operations, object): (&[&str], _) = match kind {
            DdlKind::CreateTable => (&["CREATE"], "TABLE"),
            DdlKind::DropTable => (&["DROP"], "TABLE"),
            DdlKind::RenameTable => (&["RENAME", "ALTER"], "TABLE"),
            DdlKind::AlterTable => (&["ALTER"], "TABLE"),
            DdlKind::TruncateTable => (&["TRUNCATE"], "TABLE"),
            DdlKind::CreateIndex => (&["CREATE"], "INDEX"),
            DdlKind::DropIndex => (&["DROP"], "INDEX"),
        };
        !self.is_for_other_objects
            && self.operation.as_deref().is_none_or(|operation| operations.contains(&operation))
            && self.object.as_deref().is_none_or(|wanted| wanted == object)
            && self.name.as_ref().is_none_or(|pattern| pattern.matches(table))
    }
}

impl DdlRules {
    /// A matching EXCLUDE beats any INCLUDE. With no INCLUDE, all else is included.
    pub fn selects(&self, kind: DdlKind, table: &TableName) -> bool {
        let (excludes, includes): (Vec<_>, Vec<_>) = self.clauses.iter().partition(|clause| clause.excludes);
        let matches = |clause: &&Clause| clause.matches(kind, table);
        (includes.is_empty() || includes.iter().any(matches)) && !excludes.iter().any(matches)
    }

    /// Whether the parameter takes a table's truncates. None if it is not written, or does not speak of them.
    pub fn truncates(&self, table: &TableName) -> Option<bool> {
        let names_them = |clause: &Clause| clause.operation.is_some() && clause.matches(DdlKind::TruncateTable, table);
        let takes = self.selects(DdlKind::TruncateTable, table);
        (self.is_written && (takes || self.clauses.iter().any(names_them))).then_some(takes)
    }

    /// Whether it is `DDL EXCLUDE ALL`, or comes to the same.
    pub fn selects_nothing(&self) -> bool {
        let is_total = |c: &Clause| !c.is_for_other_objects && c.operation.is_none() && c.object.is_none();
        self.clauses.iter().any(|clause| clause.excludes && is_total(clause) && clause.name.is_none())
    }

    /// Reads up to the line's end, or the next parameter on it.
    pub(crate) fn read(scanner: &mut Scanner<'_>) -> Result<Self> {
        let mut clauses = Vec::<Clause>::new();
        while !scanner.at_line_end() {
            let word = scanner.peek_keyword();
            let value = |scanner: &mut Scanner<'_>| {
                scanner.keyword();
                scanner.word(&format!("{word}'s value")).map(|value| value.to_uppercase())
            };
            match (word.as_str(), clauses.last_mut()) {
                ("INCLUDE" | "EXCLUDE", _) => {
                    clauses.push(Clause { excludes: scanner.keyword() == "EXCLUDE", ..Clause::default() });
                }
                ("ALL" | "MAPPED", Some(_)) => drop(scanner.keyword()),
                ("UNMAPPED" | "OTHER", Some(clause)) => clause.is_for_other_objects = !scanner.keyword().is_empty(),
                ("OPTYPE", Some(clause)) => {
                    let known =
                        ["CREATE", "ALTER", "DROP", "RENAME", "TRUNCATE", "GRANT", "REVOKE", "COMMENT", "ANALYZE"];
                    let operation = value(scanner)?;
                    if !known.contains(&&*operation) {
                        return Err(invalid(format!("{operation:.40} is no OPTYPE"))
                            .remedy("write CREATE, ALTER, DROP, RENAME or TRUNCATE"));
                    }
                    clause.operation = Some(operation);
                }
                ("OBJTYPE", Some(clause)) => clause.object = Some(value(scanner)?),
                ("OBJNAME", Some(clause)) => {
                    scanner.keyword();
                    clause.name = Some(object_name(scanner)?);
                }
                ("INSTR" | "INSTRWORDS" | "INSTRCOMMENTS" | "INSTRCOMMENTSWORDS", _) => {
                    let instead = "a stream holds what a statement did, not its text; use OPTYPE, OBJTYPE or OBJNAME";
                    return Err(crate::vocabulary::refused(&word, instead));
                }
                _ => break,
            }
        }
        Ok(Self { clauses, is_written: true })
    }
}

/// Old releases put the whole name in one pair of quotes.
fn object_name(scanner: &mut Scanner<'_>) -> Result<TablePattern> {
    let part = |text: &str| crate::NamePart { text: text.into(), quoted: false };
    let mut parts = scanner.name_parts()?;
    if let [whole] = &parts[..] {
        parts = whole.text.split('.').map(part).collect();
    }
    let table = parts.pop().unwrap_or_else(|| part("*"));
    Ok(TablePattern { schema: parts.pop().unwrap_or_else(|| part("*")), container: parts.pop(), table })
}
