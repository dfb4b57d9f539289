//! The server's errors in an operator's terms, without the values that it quotes in them.

use crate::driver_error;
use sqlx::postgres::PgDatabaseError;
use strait_runtime::{Code, Error, Login};

/// The classes of SQLSTATE whose DETAIL is about objects or the connection. That of the others may hold a whole row.
const DETAIL_IS_SAFE: [&str; 8] = ["08", "0A", "28", "2B", "42", "53", "55", "58"];
const DATA_EXCEPTION: &str = "22";
/// What the server's translations put round a value.
const QUOTES: [char; 5] = ['"', '«', '»', '„', '“'];

pub struct Refusal<'a> {
    pub state: &'a str,
    pub message: &'a str,
    pub detail: Option<&'a str>,
    /// Where it arose, such as `COPY t, line 1, column c: "value"`.
    pub context: Option<&'a str>,
}

impl Refusal<'_> {
    fn text(&self) -> String {
        let class = self.state.get(..2).unwrap_or_default();
        if class != DATA_EXCEPTION {
            let detail = self.detail.filter(|_| DETAIL_IS_SAFE.contains(&class));
            return format!("{}{}", self.message, detail.map(|detail| format!(" ({detail})")).unwrap_or_default());
        }
        let mut text = match self.message.split_once(QUOTES).zip(self.message.rsplit_once(QUOTES)) {
            Some(((before, _), (_, after))) => format!("{before}…{after}"),
            None => self.message.to_owned(),
        };
        let place = self.context.and_then(|context| context.strip_prefix("COPY ")?.split(": ").next());
        if let Some((_, column)) = place.and_then(|place| place.split_once(", column ")) {
            text += &format!(", in column {column}");
        }
        text
    }
}

/// The one place where a SQLSTATE is given its meaning.
pub fn server_error(login: &Login, refusal: &Refusal<'_>) -> Error {
    let state = refusal.state;
    let message = format!("{login}: {}", refusal.text());
    let error = |code| Error::new(code, &message).native(state);
    match (state, state.get(..2).unwrap_or_default()) {
        ("28P01", _) => error(Code::Denied).remedy("check the user and password in the URL"),
        (_, "28") => {
            error(Code::Denied).remedy("check the user in the URL, and that pg_hba.conf admits it from this host")
        }
        ("42501", _) => {
            error(Code::Denied).remedy("grant the right; docs/reference/security.md lists those that Strait needs")
        }
        ("3D000", _) => error(Code::NoSuchDatabase).remedy("correct the name in the URL"),
        ("23505" | "23P01", _) => error(Code::DuplicateRow),
        ("23502" | "23514", _) | (_, "22") => error(Code::ValueDoesNotFit),
        (_, "23" | "P0") => error(Code::Rejected),
        // The server's table of locks is full. Other causes have the same SQLSTATE, but not these words.
        ("53200", _) if refusal.message.contains("shared memory") => error(Code::Unavailable)
            .remedy("one transaction locks too many tables: raise max_locks_per_transaction, and restart the server"),
        // Also a lock that timed out, a slot that is still in use, and a server that is a standby for now.
        ("55P03" | "55006" | "25006", _) | (_, "08" | "40" | "53" | "57") => error(Code::Unavailable),
        _ => error(Code::Database),
    }
}

pub fn sqlx_error(login: &Login, error: &sqlx::Error) -> Error {
    let Some(error) = error.as_database_error().and_then(|error| error.try_downcast_ref::<PgDatabaseError>()) else {
        return driver_error(login, error);
    };
    server_error(
        login,
        &Refusal { state: error.code(), message: error.message(), detail: error.detail(), context: error.r#where() },
    )
}

#[cfg(test)]
mod tests {
    use super::Refusal;

    #[test]
    fn no_value_is_repeated() {
        let text = |state, message, detail, context| Refusal { state, message, detail, context }.text();
        let copy = Some(r#"COPY t, line 1, column pin: "a, column b: c""#);
        assert_eq!(
            text("22P02", r#"invalid input syntax for type integer: "a "b" c""#, None, copy),
            "invalid input syntax for type integer: …, in column pin"
        );
        assert_eq!(text("22003", "Wert »9« ist zu groß", None, None), "Wert … ist zu groß");
        assert_eq!(text("23514", "violates check", Some("Failing row contains (1, x)."), None), "violates check");
        assert_eq!(
            text("2BP01", "cannot drop", Some("view v depends on it"), None),
            "cannot drop (view v depends on it)"
        );
    }
}
