//! URLs with passwords in them. Nothing here prints a password, so nothing that holds a login can.

use crate::secret::ends_user;
use crate::{Code, Error, Result};
use percent_encoding::percent_decode_str;
use std::fmt;
use strait_schemas::Engine;

/// `scheme://user:password@host:port/path?option=value`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Login {
    pub scheme: String,
    pub user: Option<String>,
    pub password: Option<Secret>,
    pub host: String,
    pub port: Option<u16>,
    /// The database, or a registry's base path, with no slash at either end.
    pub path: String,
    pub options: Vec<(String, Secret)>,
}

const RECORDING: &str = "oracle-recording";

fn decoded(text: &str) -> Result<String> {
    percent_decode_str(text).decode_utf8().map(Into::into).map_err(|_| {
        Error::new(Code::Parameters, "the URL has a % escape that does not spell UTF-8")
            .remedy("write a % that is meant as itself as %25")
    })
}

impl Login {
    /// The last `@` ends the password, so one that holds `@`, `/`, `#` or `?` needs no escaping.
    pub fn parse(url: &str) -> Result<Self> {
        // The text is not repeated: in a malformed URL there is no telling which part is the password.
        let invalid = |why: &str| {
            Error::new(Code::Parameters, format!("the URL {why}"))
                .remedy("write it as scheme://user:password@host:port/database")
        };
        if let Some(path) = url.strip_prefix(RECORDING).and_then(|rest| rest.strip_prefix(':')) {
            let scheme = RECORDING.into();
            let host = String::new();
            let path = path.into();
            return Ok(Self { scheme, user: None, password: None, host, port: None, path, options: Vec::new() });
        }
        let (scheme, rest) = url.split_once("://").ok_or_else(|| invalid("does not start with a scheme and ://"))?;
        if !scheme.chars().all(|c| c.is_ascii_alphanumeric()) {
            return Err(invalid("has a malformed scheme"));
        }
        let credentials_end = ["?password=", "&password=", "?token=", "&token="].iter().filter_map(|o| rest.find(o));
        let (credentials, place) = match rest[..credentials_end.min().unwrap_or(rest.len())].rfind('@') {
            Some(at) => (&rest[..at], &rest[at + 1..]),
            None => ("", rest),
        };
        let (user, password) =
            credentials.split_once(ends_user(scheme)).map_or((credentials, None), |(u, p)| (u, Some(p)));
        let (place, query) = place.split_once('?').unwrap_or((place, ""));
        let place =
            url::Url::parse(&format!("strait://{place}")).map_err(|e| invalid(&format!("is malformed: {e}")))?;
        let mut login = Self {
            scheme: scheme.to_ascii_lowercase(),
            user: (!user.is_empty()).then(|| decoded(user)).transpose()?,
            password: password.map(decoded).transpose()?.map(Secret),
            host: place.host_str().ok_or_else(|| invalid("names no host"))?.trim_matches(['[', ']']).to_owned(),
            port: place.port(),
            path: decoded(place.path().trim_matches('/'))?,
            options: Vec::new(),
        };
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=').ok_or_else(|| invalid("has an option with no value"))? {
                ("password", value) => login.password = Some(Secret(decoded(value)?)),
                ("user", value) => login.user = Some(decoded(value)?),
                (name, value) => login.options.push((name.to_owned(), Secret(decoded(value)?))),
            }
        }
        Ok(login)
    }

    pub fn engine(&self) -> Option<Engine> {
        match self.scheme.as_str() {
            "postgres" | "postgresql" => Some(Engine::Postgres),
            "mysql" | "mariadb" => Some(Engine::MySql),
            "oracle" | RECORDING => Some(Engine::Oracle),
            _ => None,
        }
    }

    /// Whether it is `kafka://HOST:PORT/PREFIX`, which only a target can be.
    pub fn is_kafka(&self) -> bool {
        self.scheme == "kafka"
    }

    /// Whether `text` is meant as a URL, and not as a name.
    pub fn is_url(text: &str) -> bool {
        text.contains("://") || text.strip_prefix(RECORDING).is_some_and(|rest| rest.starts_with(':'))
    }

    /// The file that `oracle-recording:FILE` names.
    pub fn recording(&self) -> Option<&str> {
        (self.scheme == RECORDING).then_some(&self.path)
    }

    /// The option that goes by any of `names`.
    pub fn option(&self, names: &[&str]) -> Option<&str> {
        self.options.iter().rev().find(|(name, _)| names.contains(&name.as_str())).map(|(_, value)| value.expose())
    }

    /// A misspelt `sslmode` must not pass for a connection that is protected.
    pub fn allow_options(&self, known: &[&str]) -> Result<()> {
        match self.options.iter().find(|(name, _)| !known.contains(&name.as_str())) {
            None => Ok(()),
            Some((name, _)) => Err(Error::new(Code::Parameters, format!("{self} has the unknown option {name}"))
                .remedy(format!("use only {}", known.join(", ")))),
        }
    }

    /// The URL without credentials and options.
    pub fn address(&self) -> String {
        if let Some(path) = self.recording() {
            return format!("{RECORDING}:{path}");
        }
        let host = if self.host.contains(':') { format!("[{}]", self.host) } else { self.host.clone() };
        let port = self.port.map(|port| format!(":{port}")).unwrap_or_default();
        format!("{}://{host}{port}{}{}", self.scheme, if self.path.is_empty() { "" } else { "/" }, self.path)
    }
}

impl fmt::Display for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.user {
            Some(user) => f.write_str(&self.address().replacen("://", &format!("://{user}@"), 1)),
            None => f.write_str(&self.address()),
        }
    }
}

#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    /// Thirty-two hex digits from the system's source of randomness.
    pub fn random() -> Result<Self> {
        let mut bytes = [0; 16];
        openssl::rand::rand_bytes(&mut bytes).map_err(Error::internal)?;
        Ok(Self(format!("{:032x}", u128::from_le_bytes(bytes))))
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("***")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scrub;

    #[test]
    fn awkward_passwords_parse_and_never_print() {
        for (typed, meant) in [("p@ss/w#r?d:x", "p@ss/w#r?d:x"), ("a%40b", "a@b"), ("100%", "100%")] {
            let url = format!("postgres://app:{typed}@db1:5433/shop?sslmode=require");
            let login = Login::parse(&url).unwrap();
            assert_eq!(login.password.as_ref().unwrap().expose(), meant);
            assert_eq!(login.to_string(), "postgres://app@db1:5433/shop");
            assert_eq!(login.option(&["sslmode"]), Some("require"));
            assert!(!format!("{login:?}").contains(meant));
            assert_eq!(scrub(&format!("no {url} here")), "no postgres://app:***@db1:5433/shop?sslmode=require here");
        }
    }

    #[test]
    fn a_password_given_as_an_option_is_as_safe() {
        let url = "mysql://app@[::1]/shop?password=hun@ter2";
        assert_eq!(Login::parse(url).unwrap().password, Some(Secret::new("hun@ter2")));
        assert_eq!(Login::parse(url).unwrap().to_string(), "mysql://app@[::1]/shop");
        assert_eq!(scrub(url), "mysql://app@[::1]/shop?password=***");
    }

    #[test]
    fn a_login_in_oracles_own_form_is_as_safe() {
        let url = "oracle://c##app/hun:ter2@db/PDB";
        assert_eq!(Login::parse(url).unwrap().password, Some(Secret::new("hun:ter2")));
        assert_eq!(Login::parse(url).unwrap().to_string(), "oracle://c##app@db/PDB");
        assert_eq!(scrub(url), "oracle://c##app/***@db/PDB");
    }

    #[test]
    fn an_escape_that_is_no_text_is_refused() {
        let error = Login::parse("postgres://app:hunter%e9@db/shop").unwrap_err().to_string();
        assert!(error.contains("%25") && !error.contains("hunter"), "{error}");
    }

    #[test]
    fn a_malformed_url_is_not_repeated() {
        for url in ["postgres://app:hunter2", "app:hunter2@db", "postgres://app:hunter2@db:x/shop"] {
            assert!(!Login::parse(url).unwrap_err().to_string().contains("hunter2"), "{url}");
        }
    }
}
