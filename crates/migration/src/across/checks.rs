//! A check's condition in another engine's SQL, where each of its words means the same in both. No I/O.

use strait_databases::tokenizer::Token;
use strait_schemas::{Column, Kind};

const KEYWORDS: [&str; 7] = ["AND", "OR", "NOT", "IN", "IS", "NULL", "BETWEEN"];
const LENGTH: &str = "CHAR_LENGTH";

/// What a condition has, which decides whether it means the same.
#[derive(Default)]
struct Uses {
    /// Engines sort text differently.
    text: bool,
    order: bool,
    /// To MySQL, a date in a sum is a number.
    dates: bool,
    arithmetic: bool,
    /// The places of the words that are columns of integers. Engines differ in when a sum of those overflows.
    integers: Vec<usize>,
}

fn is_operator(word: &str) -> bool {
    KEYWORDS.contains(&word) || word.starts_with(['(', ',', '=', '<', '>'])
}

/// `columns` are the target's. None if it does not translate.
pub fn translate(mut tokens: &[Token], columns: &[Column], quote: impl Fn(&str) -> String) -> Option<String> {
    let column = |name: &str| columns.iter().find(|column| column.name == name);
    let mut words: Vec<String> = Vec::new();
    let mut uses = Uses::default();
    while let [token, rest @ ..] = tokens {
        tokens = rest;
        words.push(match (token, rest) {
            // PostgreSQL prints the casts that it has added, and MySQL the character set of a string.
            (Token::Symbol(':'), [Token::Symbol(':'), Token::Word(ty), rest @ ..]) => {
                let is_of_literal = words.last().is_some_and(|word| word.starts_with('\''));
                let is_sized = rest.first() == Some(&Token::Symbol('('));
                ((["numeric", "text"].contains(&&**ty) || is_of_literal) && !is_sized).then_some(())?;
                tokens = rest;
                continue;
            }
            (Token::Word(charset), [Token::Text(_), ..]) if charset.starts_with('_') => continue,
            (Token::Word(word), _)
                if KEYWORDS.contains(&&*word.to_uppercase()) || word.eq_ignore_ascii_case(LENGTH) =>
            {
                uses.order |= word.eq_ignore_ascii_case("BETWEEN");
                word.to_uppercase()
            }
            (Token::Word(name) | Token::Name(name), _) => {
                let is_measured = words.iter().rfind(|word| *word != "(").is_some_and(|word| word == LENGTH);
                let ty = &column(name)?.ty;
                match ty.kind {
                    Kind::Int { .. } => uses.integers.push(words.len()),
                    Kind::Decimal { .. } | Kind::Numeric | Kind::Float64 => {}
                    Kind::Date | Kind::Timestamp { .. } => uses.dates = true,
                    Kind::Text { .. } | Kind::Char { .. } | Kind::Enum => uses.text |= !is_measured,
                    Kind::Other if ty.native.ends_with("citext") => uses.text |= !is_measured,
                    _ => return None,
                }
                quote(name)
            }
            (Token::Number(digits), _) => digits.clone(),
            (Token::Text(text), _) if !text.contains(['\\', '?']) => format!("'{}'", text.replace('\'', "''")),
            (Token::Symbol(first @ ('<' | '>')), [Token::Symbol(second @ ('=' | '>')), rest @ ..]) => {
                uses.order |= *second == '=';
                // MySQL's `<=>` is no order.
                tokens = Some(rest).filter(|rest| rest.first() != Some(&Token::Symbol('>')))?;
                format!("{first}{second}")
            }
            (Token::Symbol(symbol @ ('(' | ')' | ',' | '=' | '<' | '>' | '+' | '-' | '*')), _) => {
                uses.order |= matches!(symbol, '<' | '>');
                let is_sign = *symbol == '-'
                    && matches!(rest, [Token::Number(_), ..])
                    && words.last().is_some_and(|word| is_operator(word));
                uses.arithmetic |= matches!(symbol, '+' | '-' | '*') && !is_sign;
                symbol.to_string()
            }
            _ => return None,
        });
    }
    for at in uses.integers.into_iter().filter(|_| uses.arithmetic) {
        words[at] = format!("CAST({} AS DECIMAL(65))", words[at]);
    }
    let differs = (uses.text && uses.order) || (uses.arithmetic && (uses.text || uses.dates));
    // To MySQL, a function's name with a blank after it may be another.
    (!differs).then(|| words.join(" ").replace(&format!("{LENGTH} ("), &format!("{LENGTH}(")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dialect::Dialect;
    use crate::features::Check;
    use crate::mysql::MySqlDialect;
    use crate::postgres::PostgresDialect;

    #[test]
    fn only_what_means_the_same_is_translated() {
        let kinds = [
            ("n", Kind::Int { bits: 32 }),
            ("s", Kind::Text { max_length: None }),
            ("d", Kind::Date),
            ("b", Kind::Bool),
        ];
        let columns = kinds.map(|(name, kind)| Column::new(name, kind, ""));
        let translated = |dialect: &dyn Dialect, condition: &str| {
            let check = Check::all_in(&format!("CHECK ({condition})"), dialect.syntax()).remove(0);
            translate(&check.tokens, &columns, str::to_owned).map(|sql| sql.replace(' ', ""))
        };
        assert_eq!(
            translated(&MySqlDialect, "`n` >= -1 and char_length(`s`) > 2").unwrap(),
            "(n>=-1ANDCHAR_LENGTH(s)>2)"
        );
        assert_eq!(translated(&MySqlDialect, "`s` in (_utf8mb4'it''s','b')").unwrap(), "(sIN('it''s','b'))");
        assert_eq!(translated(&PostgresDialect, "(s)::text <> ''::text").unwrap(), "((s)<>'')");
        assert_eq!(translated(&MySqlDialect, "`n` - 1 < 9").unwrap(), "(CAST(nASDECIMAL(65))-1<9)");
        for condition in ["`s` > 'a'", "`d` + 1 > `d`", "`n` / 2 = 1", "`n` <=> 1", "`b` in (0,1)", "`s` like 'a'"] {
            assert_eq!(translated(&MySqlDialect, condition), None, "{condition}");
        }
        assert_eq!(translated(&PostgresDialect, "(n)::boolean"), None);
    }
}
