//! The clauses of ALTER TABLE. Only those listed here are known to leave the rows alone. Any other is unknown, and has
//! the table loaded again.

use super::Session;
use super::column::{Definition, Encoding, read_default};
use super::shape::Element;
use super::tokens::{Cursor, Token};
use strait_schemas::TableName;

/// Table options that take a value, and say only how rows are stored, described or locked.
const HARMLESS_OPTIONS: &str = "ALGORITHM LOCK AUTO_INCREMENT COMMENT ROW_FORMAT KEY_BLOCK_SIZE AVG_ROW_LENGTH MAX_ROWS \
    MIN_ROWS CHECKSUM TABLE_CHECKSUM PAGE_CHECKSUM DELAY_KEY_WRITE PACK_KEYS STATS_AUTO_RECALC STATS_PERSISTENT \
    STATS_SAMPLE_PAGES COMPRESSION ENCRYPTION ENCRYPTED ENCRYPTION_KEY_ID PAGE_COMPRESSED PAGE_COMPRESSION_LEVEL \
    TRANSACTIONAL TABLESPACE AUTOEXTEND_SIZE";
/// Engines that keep the rows which they are given.
const HARMLESS_ENGINES: [&str; 3] = ["INNODB", "MYISAM", "ARIA"];
const HARMLESS_PHRASES: [&str; 5] = ["FORCE", "ENABLE KEYS", "DISABLE KEYS", "WITH VALIDATION", "WITHOUT VALIDATION"];

/// The name of a column, a key or a constraint that a clause acts on.
#[derive(Clone, Debug)]
pub struct Named {
    pub name: String,
    /// IF EXISTS. Without it, the server has found what the name stands for.
    pub is_optional: bool,
}

impl Named {
    pub(super) fn read(cursor: &mut Cursor<'_>) -> Option<Self> {
        Some(Self { is_optional: cursor.eat("IF EXISTS"), name: cursor.name()? })
    }
}

#[derive(Clone, Debug)]
pub enum Clause {
    /// With whether it is only IF NOT EXISTS.
    Add(Element, bool),
    /// A column, by its old name.
    Change(Named, Box<Definition>),
    RenameColumn(Named, String),
    SetDefault(Named, Option<Vec<Token>>),
    DropColumn(Named),
    DropKey(Named),
    DropReference(Named),
    /// A key, a foreign key or a check.
    DropConstraint(String),
    RenameKey(Named, String),
    Options(Encoding),
    RenameTable(TableName),
    /// Rows come or go with no event, for this reason.
    Rewrite(&'static str),
    /// Only the catalog can say what it did, to this table and to another that it may name.
    Unknown(Option<TableName>),
}

fn read_options(cursor: &mut Cursor<'_>) -> Option<Encoding> {
    let mut encoding = Encoding::default();
    while !cursor.is_done() {
        cursor.eat("DEFAULT");
        if encoding.read(cursor)? || cursor.eat_any(&HARMLESS_PHRASES) {
            continue;
        }
        let option = cursor.name()?.to_uppercase();
        cursor.symbol('=');
        if option == "ENGINE" {
            HARMLESS_ENGINES.contains(&&*cursor.name()?.to_uppercase()).then_some(())?;
        } else {
            cursor.take().filter(|_| HARMLESS_OPTIONS.split(' ').any(|known| known == option))?;
        }
    }
    Some(encoding)
}

fn read_clause(cursor: &mut Cursor<'_>, session: &Session<'_>, clauses: &mut Vec<Clause>) -> Option<()> {
    let clause = if cursor.eat_any(&["ADD SYSTEM VERSIONING", "DROP SYSTEM VERSIONING", "ADD PERIOD FOR", "CONVERT"]) {
        return None;
    } else if cursor.eat_any(&["ADD COLUMN", "ADD"]) {
        let if_missing = cursor.eat("IF NOT EXISTS");
        for mut item in cursor.group().unwrap_or(*cursor).items() {
            let (element, is_optional) = Element::read(&mut item, session)?;
            clauses.push(Clause::Add(element, if_missing || is_optional));
        }
        return Some(());
    } else if cursor.eat_any(&["CHANGE COLUMN", "CHANGE"]) {
        Clause::Change(Named::read(cursor)?, Definition::read(cursor, session)?.into())
    } else if cursor.eat_any(&["MODIFY COLUMN", "MODIFY"]) {
        let is_optional = cursor.eat("IF EXISTS");
        let definition = Definition::read(cursor, session)?;
        Clause::Change(Named { name: definition.name.clone(), is_optional }, definition.into())
    } else if cursor.eat("DROP PRIMARY KEY") {
        Clause::DropKey(Named { name: "PRIMARY".into(), is_optional: false })
    } else if cursor.eat("DROP FOREIGN KEY") {
        Clause::DropReference(Named::read(cursor)?)
    } else if cursor.eat_any(&["DROP KEY", "DROP INDEX"]) {
        Clause::DropKey(Named::read(cursor)?)
    } else if cursor.eat("DROP CHECK") {
        return Some(());
    } else if cursor.eat("DROP CONSTRAINT") {
        Clause::DropConstraint(Named::read(cursor)?.name)
    } else if cursor.eat_any(&["DROP COLUMN", "DROP"]) {
        let column = Named::read(cursor)?;
        cursor.eat_any(&["RESTRICT", "CASCADE"]);
        Clause::DropColumn(column)
    } else if cursor.eat("RENAME COLUMN") {
        Clause::RenameColumn(Named::read(cursor).filter(|_| cursor.eat("TO"))?, cursor.name()?)
    } else if cursor.eat_any(&["RENAME INDEX", "RENAME KEY"]) {
        Clause::RenameKey(Named::read(cursor).filter(|_| cursor.eat("TO"))?, cursor.name()?)
    } else if cursor.eat_any(&["RENAME TO", "RENAME AS", "RENAME"]) {
        cursor.symbol('=');
        Clause::RenameTable(session.table(cursor)?)
    } else if cursor.eat_any(&["ALTER INDEX", "ALTER KEY", "ALTER CHECK", "ALTER CONSTRAINT"]) {
        return Some(());
    } else if cursor.eat_any(&["ALTER COLUMN", "ALTER"]) {
        let column = Named::read(cursor)?;
        if cursor.eat_any(&["SET VISIBLE", "SET INVISIBLE"]) {
            return Some(());
        }
        let default = if cursor.eat("SET DEFAULT") { Some(read_default(cursor)?) } else { None };
        cursor.eat("DROP DEFAULT");
        Clause::SetDefault(column, default)
    } else {
        Clause::Options(read_options(cursor)?)
    };
    clauses.push(clause);
    cursor.is_done().then_some(())
}

/// What a clause on partitions does, if anything. `rest` is the statement from that clause on.
fn read_partition_clause(verb: &str, mut rest: Cursor<'_>, session: &Session<'_>) -> Option<Clause> {
    let has = |words: &str| (0..rest.0.len()).any(|at| Cursor(&rest.0[at..]).eat(words));
    match verb {
        "ADD" | "COALESCE" | "ANALYZE" | "CHECK" | "OPTIMIZE" | "REBUILD" => None,
        // Ranges must still cover all that they did. Lists need not, and rows that no list takes are dropped.
        "REORGANIZE" if has("VALUES LESS THAN") => None,
        "REORGANIZE" => Some(Clause::Rewrite("its partitions were reorganized, which may drop rows")),
        "DROP" | "TRUNCATE" => Some(Clause::Rewrite("a partition was emptied")),
        _ => {
            while !rest.eat("TABLE") && rest.take().is_some() {}
            Some(Clause::Unknown(session.table(&mut rest)))
        }
    }
}

pub(super) fn read_clauses(cursor: Cursor<'_>, session: &Session<'_>) -> Vec<Clause> {
    // A new partitioning comes last, with no comma before it, and the server refuses one that has no place for a row.
    let repartitions = |at: &usize| Cursor(&cursor.0[*at..]).eat_any(&["PARTITION BY", "REMOVE PARTITIONING"]);
    let mut rest = &cursor.0[..(0..cursor.0.len()).find(repartitions).unwrap_or(cursor.0.len())];
    let mut clauses = Vec::new();
    for mut item in Cursor(rest).items() {
        let second = Cursor(item.0.get(1..).unwrap_or_default()).peek();
        let length = item.0.len();
        // The commas in these part no clauses.
        match (item.peek().as_str(), second.as_str()) {
            (verb, "PARTITION") | (verb @ "CONVERT", "TABLE") => {
                clauses.extend(read_partition_clause(verb, Cursor(rest), session));
                break;
            }
            ("ORDER", "BY") => break,
            _ => {}
        }
        if read_clause(&mut item, session, &mut clauses).is_none() {
            clauses.push(Clause::Unknown(None));
        }
        rest = rest.get(length + 1..).unwrap_or_default();
    }
    clauses
}
