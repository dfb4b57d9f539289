use crate::text::{Scanner, invalid, nearest};
use crate::{Action, ErrorRules};
use std::time::Duration;
use strait_runtime::Result;

const ACTIONS: [&str; 9] =
    ["ABEND", "DISCARD", "IGNORE", "EXCEPTION", "RETRYOP", "TRANSABORT", "TRANSDISCARD", "TRANSEXCEPTION", "PARK"];
const DEFAULT_RETRIES: u64 = 10;

/// `ORA-00001`, `-1` and `0001` are all `1`. A SQLSTATE stays as it is.
fn error_number(typed: &str) -> Option<String> {
    let digits = typed.strip_prefix("ORA").unwrap_or(typed).trim_start_matches('-');
    let is_state = || {
        typed.len() == 5 && typed.chars().all(|c| c.is_ascii_alphanumeric()) && typed.contains(|c: char| c.is_numeric())
    };
    digits.parse::<u32>().ok().map(|number| number.to_string()).or_else(|| is_state().then(|| typed.to_owned()))
}

fn action(scanner: &mut Scanner<'_>) -> Result<Action> {
    let word = scanner.keyword();
    let mut retries = DEFAULT_RETRIES;
    let mut delay = None;
    while matches!(word.as_str(), "RETRYOP" | "TRANSABORT") {
        if scanner.eat_keyword("MAXRETRIES") {
            retries = scanner.number("MAXRETRIES")?;
        } else if word == "TRANSABORT" && scanner.eat_keyword("DELAYSECS") {
            delay = Some(Duration::from_secs(scanner.number("DELAYSECS")?.min(86_400)));
        } else if word == "TRANSABORT" && scanner.eat_keyword("DELAYCSECS") {
            delay = Some(Duration::from_millis(scanner.number("DELAYCSECS")?.min(8_640_000) * 10));
        } else {
            break;
        }
    }
    Ok(match word.as_str() {
        "ABEND" => Action::Abend,
        "DISCARD" => Action::Discard,
        "IGNORE" => Action::Ignore,
        "EXCEPTION" => Action::Exception,
        "RETRYOP" => Action::RetryOp { retries },
        "TRANSABORT" => Action::TransAbort { retries, delay },
        "TRANSDISCARD" => Action::TransDiscard,
        "TRANSEXCEPTION" => Action::TransException,
        "PARK" => Action::Park,
        _ => {
            let guess = nearest(&word, ACTIONS).map(|action| format!("did you mean {action}?"));
            return Err(invalid("an action of REPERROR is expected here")
                .remedy(guess.unwrap_or_else(|| format!("use one of {}", ACTIONS.join(", ")))));
        }
    })
}

impl ErrorRules {
    /// Reads what follows the word REPERROR.
    pub(super) fn read(&mut self, scanner: &mut Scanner<'_>) -> Result<()> {
        let is_enclosed = scanner.eat("(");
        scanner.skip_commas();
        let error = scanner.take_until(|rest| !rest.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '-'));
        match error.to_uppercase().as_str() {
            "RESET" => *self = Self::default(),
            "DEFAULT" => self.default = Some(action(scanner)?),
            // It is for procedural replication, of which there is none.
            "PROCEDURE" => drop(action(scanner)?),
            "DEFAULT2" => {
                let action = action(scanner)?;
                if !matches!(action, Action::Abend | Action::Discard | Action::Ignore | Action::Park) {
                    return Err(
                        invalid("DEFAULT2 cannot take this action").remedy("use ABEND, DISCARD, IGNORE or PARK")
                    );
                }
                self.second_default = Some(action);
            }
            typed => {
                let number = error_number(typed).ok_or_else(|| {
                    invalid("REPERROR takes an error's number, DEFAULT, DEFAULT2 or RESET")
                        .remedy("1 is a duplicate row, and 1403 a missing one")
                })?;
                let action = action(scanner)?;
                let numbered = std::sync::Arc::make_mut(&mut self.numbered);
                numbered.retain(|(other, _)| *other != number);
                numbered.push((number, action));
            }
        }
        if self.numbered.len() > 200 {
            return Err(invalid("REPERROR names over 200 errors").remedy("use DEFAULT"));
        }
        if is_enclosed { scanner.expect(")", "write REPERROR (error, action)") } else { Ok(()) }
    }
}
