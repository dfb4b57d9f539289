//! COMPARECOLS and RESOLVECONFLICT.

use super::clauses::{column_names, each_item};
use crate::text::{Scanner, invalid};
use crate::{Compared, Conflict, ConflictRules, Method, Resolution};
use strait_runtime::Result;

const EXAMPLE: &str = "write RESOLVECONFLICT (UPDATEROWEXISTS, (DEFAULT, USEMAX (changed_at)))";

fn word(scanner: &mut Scanner<'_>) -> String {
    scanner.skip_commas();
    scanner.keyword()
}

fn methods_of(conflict: Conflict) -> &'static str {
    match conflict {
        Conflict::InsertRowExists => "USEMAX USEMAXEQ USEMIN USEMINEQ OVERWRITE IGNORE DISCARD",
        Conflict::UpdateRowExists => "USEMAX USEMAXEQ USEMIN USEMINEQ USEDELTA OVERWRITE IGNORE DISCARD",
        Conflict::UpdateRowMissing | Conflict::DeleteRowExists => "OVERWRITE IGNORE DISCARD",
        Conflict::DeleteRowMissing => "IGNORE DISCARD",
    }
}

/// `(name, method [, COLS (columns)])`.
fn resolution(scanner: &mut Scanner<'_>, conflict: Conflict) -> Result<Resolution> {
    scanner.expect("(", EXAMPLE)?;
    let is_default = word(scanner) == "DEFAULT";
    let word = word(scanner);
    if !methods_of(conflict).split(' ').any(|known| known == word) {
        let error = invalid(format!("{word:.40} does not resolve {}", conflict.word()));
        return Err(error.remedy(format!("use one of: {}", methods_of(conflict).replace(' ', ", "))));
    }
    let relations = [("USEMAX", ">"), ("USEMAXEQ", ">="), ("USEMIN", "<"), ("USEMINEQ", "<=")];
    let method = match (&*word, relations.iter().find(|(known, _)| *known == word)) {
        (_, Some((_, relation))) => match <[_; 1]>::try_from(column_names(scanner)?) {
            Ok([column]) => Method::Contest(column, relation),
            Err(_) => return Err(invalid(format!("{word} takes one column")).remedy(EXAMPLE)),
        },
        ("USEDELTA", _) => Method::Delta,
        ("OVERWRITE", _) => Method::Overwrite,
        ("IGNORE", _) => Method::Ignore,
        _ => Method::Discard,
    };
    scanner.skip_commas();
    let columns = if scanner.eat_keyword("COLS") { column_names(scanner)? } else { Vec::new() };
    let may_split = matches!(conflict, Conflict::InsertRowExists | Conflict::UpdateRowExists);
    if is_default != columns.is_empty() || !is_default && (!may_split || matches!(method, Method::Discard)) {
        let fix =
            "give COLS to each but DEFAULT. Only INSERTROWEXISTS and UPDATEROWEXISTS take others, and not with DISCARD";
        return Err(invalid("this resolution's name and its COLS do not go together").remedy(fix));
    }
    scanner.expect(")", EXAMPLE).map(|()| Resolution { word, method, columns })
}

impl ConflictRules {
    pub(super) fn read_compared(&mut self, scanner: &mut Scanner<'_>) -> Result<()> {
        let wrong = || {
            let fix = "write ON UPDATE or ON DELETE, then ALL, KEY, KEYANDMOD, KEYINCLUDING (c) or ALLEXCLUDING (c)";
            invalid("COMPARECOLS does not take this").remedy(fix)
        };
        each_item(scanner, |scanner| {
            let slot = match (&*word(scanner), &*word(scanner)) {
                ("ON", "UPDATE") => &mut self.on_update,
                ("ON", "DELETE") => &mut self.on_delete,
                _ => return Err(wrong()),
            };
            let compared = match &*word(scanner) {
                "ALL" => Compared::All,
                "KEY" => Compared::KeyIncluding(Vec::new()),
                "KEYANDMOD" => Compared::KeyAndModified,
                "KEYINCLUDING" => Compared::KeyIncluding(column_names(scanner)?),
                "ALLEXCLUDING" => Compared::AllExcluding(column_names(scanner)?),
                _ => return Err(wrong()),
            };
            slot.replace(compared).map_or(Ok(()), |_| Err(invalid("COMPARECOLS says this twice").remedy("keep one")))
        })
    }

    pub(super) fn read_resolutions(&mut self, scanner: &mut Scanner<'_>) -> Result<()> {
        scanner.expect("(", EXAMPLE)?;
        let named = word(scanner);
        let conflict = Conflict::ALL.into_iter().find(|conflict| conflict.word() == named).ok_or_else(|| {
            let fix = format!("name one of: {}", Conflict::ALL.map(Conflict::word).join(", "));
            invalid(format!("{named:.40} is no kind of conflict")).remedy(fix)
        })?;
        let mut resolutions = Vec::new();
        loop {
            scanner.skip_commas();
            if scanner.eat(")") {
                break;
            }
            resolutions.push(resolution(scanner, conflict)?);
        }
        resolutions.sort_by_key(|resolution| resolution.columns.is_empty());
        let defaults = resolutions.iter().filter(|resolution| resolution.columns.is_empty()).count();
        if defaults != 1 || !self.resolutions(conflict).is_empty() {
            return Err(invalid(format!("{named} needs one RESOLVECONFLICT, with one DEFAULT")).remedy(EXAMPLE));
        }
        if resolutions.len() > 1 && resolutions.iter().any(|resolution| matches!(resolution.method, Method::Discard)) {
            let error = invalid("DISCARD sets a whole change aside, so no other resolution can stand beside it");
            return Err(error.remedy("use IGNORE"));
        }
        self.resolutions.push((conflict, resolutions));
        Ok(())
    }
}
