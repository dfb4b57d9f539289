//! The plan between two MySQL or MariaDB databases. No I/O.

use super::catalog::DATABASE;
use super::table::Definition;
use crate::comparison::{Comparison, STILL_DIFFERENT, TARGET_HAS_ANOTHER};
use crate::inventory::{Object, SEQUENCE, TABLE};
use crate::plan::{Leftover, Plan, Stage, Step};
use crate::spellings::Likeness;
use strait_databases::tokenizer::{Syntax, Token, Tokenizer};

/// On the target, such a text would fail, or on the same server would work on the source's tables.
fn names_source_database(comparison: &Comparison<'_>, object: &Object, syntax: Syntax) -> bool {
    let database = &comparison.source_login.path;
    let tokens: Vec<_> = Tokenizer::new(&object.sql, syntax, false).map(|(token, _)| token).collect();
    let qualifies = |pair: &[Token]| matches!(pair, [Token::Word(name) | Token::Name(name), Token::Symbol('.')] if name.eq_ignore_ascii_case(database));
    *database != comparison.target_login.path && tokens.windows(2).any(qualifies)
}

/// The server does not say what an object depends on, and makes a routine or a foreign key that cannot work.
fn names_absent_table(comparison: &Comparison<'_>, object: &Object, syntax: Syntax) -> bool {
    let is_absent = |table: &&Object| comparison.target.find(table).is_none();
    let absent: Vec<_> = comparison.source.of_kind(TABLE).filter(is_absent).map(|table| &table.name).collect();
    let mut tokens = Tokenizer::new(&object.sql, syntax, false);
    tokens.any(|(token, _)| matches!(&token, Token::Word(name) | Token::Name(name) if absent.contains(&name)))
}

/// Fails with the reason why the object is not carried over.
fn step(comparison: &Comparison<'_>, object: &Object, syntax: Syntax) -> Result<Step, &'static str> {
    let pair = object.table.as_ref().map(|table| comparison.pair(table)).transpose()?;
    object.doubt.map_or(Ok(()), Err)?;
    match (comparison.likeness(object), &*object.kind) {
        (Likeness::StillDifferent, _) => Err(STILL_DIFFERENT),
        _ if names_source_database(comparison, object, syntax) => {
            Err("it names the source's database, and the target's has another name")
        }
        (_, DATABASE) => Ok(Step::altering(object, Stage::During, object.sql.clone())),
        (_, TABLE) => {
            let present = comparison.target.find(object).and_then(|present| Definition::parse(&present.sql));
            let parsed = Definition::parse(&object.sql).zip(present).zip(pair);
            let ((wanted, present), pair) = parsed.ok_or("it is not on the target yet")?;
            pair.check_redefinable()?;
            Ok(Step::altering(object, Stage::Before, wanted.alteration(&present, |name| pair.is_stand_in(name))?))
        }
        // A table's default may need it.
        (Likeness::Missing, SEQUENCE) => Ok(Step::creating(object, Stage::Before)),
        (Likeness::Missing, _) if names_absent_table(comparison, object, syntax) => {
            Err("it names a table that is not replicated")
        }
        // It begins to write at once, which must be after the way back has begun.
        (Likeness::Missing, "EVENT") => Ok(Step::creating(object, Stage::After)),
        (Likeness::Missing, _) => Ok(Step::creating(object, Stage::During)),
        _ => Err(TARGET_HAS_ANOTHER),
    }
}

pub fn plan(comparison: &Comparison<'_>, syntax: Syntax) -> Plan {
    let mut plan = Plan::default();
    for object in comparison.source.objects.iter().filter(|object| comparison.likeness(object) != Likeness::Same) {
        match step(comparison, object, syntax) {
            Ok(step) => plan.steps.push(step),
            Err(why) => plan.leave(object, why),
        }
    }
    let keeps_history = |table: &&Object| Definition::parse(&table.sql).is_some_and(|table| table.keeps_history());
    plan.leftovers.extend(comparison.source.of_kind(TABLE).filter(keeps_history).map(|table| Leftover {
        label: format!("the history of {}", table.label()),
        why: "only its current rows are replicated".into(),
        sql: String::new(),
    }));
    plan
}
