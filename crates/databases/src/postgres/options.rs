//! The options of a PostgreSQL URL, which are libpq's and `pool_mode`.

use crate::CONNECT_TIMEOUT_OPTION;
use crate::tls::{self, Tls};
use strait_runtime::{Code, Error, Login, Result};

/// The option by which a user says that a pooler keeps sessions apart.
pub(super) const POOL_MODE: &str = "pool_mode";
const APPLICATION_NAME: &str = "application_name";
const SETTINGS: &str = "options";

/// These change nothing: Strait finds a silent server by itself, has one host to try, and always speaks UTF-8.
const NEEDLESS: &[&str] = &[
    "client_encoding",
    "fallback_application_name",
    "keepalives",
    "keepalives_count",
    "keepalives_idle",
    "keepalives_interval",
    "load_balance_hosts",
    "sslcompression",
    "tcp_user_timeout",
];

/// Each with the values that Strait lives up to, and the remedy for any other.
const DEMANDS: &[(&str, &[&str], &str)] = &[
    ("channel_binding", &["disable", "prefer"], "write sslmode=verify-full in its place, which proves the server too"),
    ("gssencmode", &["disable", "prefer"], "write sslmode=verify-full in its place"),
    ("sslnegotiation", &["postgres"], "remove it; PostgreSQL takes both ways"),
    ("sslsni", &["1"], "remove it"),
    ("target_session_attrs", &["any", "primary", "read-write"], "remove it, and name the primary"),
];

pub(crate) struct Options<'a> {
    pub(super) tls: Tls<'a>,
    pub(super) application_name: &'a str,
    /// For the startup packet. Those that Strait's results rest on are pinned afterwards, as for a role's defaults.
    pub(super) settings: Vec<(String, String)>,
}

/// `-c name=value` and `--name=value`, between blanks that a backslash may escape.
fn parse_settings(text: &str) -> Option<Vec<(String, String)>> {
    let mut words = vec![String::new()];
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' => words.last_mut()?.push(characters.next()?),
            _ if character.is_ascii_whitespace() => words.push(String::new()),
            _ => words.last_mut()?.push(character),
        }
    }
    let mut words = words.iter().filter(|word| !word.is_empty());
    let mut settings = Vec::new();
    while let Some(word) = words.next() {
        let setting = if word == "-c" { words.next()? } else { word.strip_prefix("-c").or(word.strip_prefix("--"))? };
        let (name, value) = setting.split_once('=')?;
        settings.push((name.to_owned(), value.to_owned()));
    }
    Some(settings)
}

impl<'a> Options<'a> {
    pub(crate) fn of(login: &'a Login) -> Result<Self> {
        let invalid = |what: String, fix: &str| Error::new(Code::Parameters, format!("{login} {what}")).remedy(fix);
        let mut known = tls::option_names();
        known.extend([POOL_MODE, APPLICATION_NAME, CONNECT_TIMEOUT_OPTION, SETTINGS]);
        known.extend(NEEDLESS.iter().copied().chain(DEMANDS.iter().map(|(name, ..)| *name)));
        login.allow_options(&known)?;
        for (name, kept, fix) in DEMANDS {
            if let Some(value) = login.option(&[name]).filter(|value| !kept.contains(value)) {
                return Err(invalid(format!("has {name}={value}, which Strait cannot live up to"), fix));
            }
        }
        if login.option(&[CONNECT_TIMEOUT_OPTION]).is_some_and(|seconds| seconds.parse::<u32>().is_err()) {
            return Err(invalid(format!("has a {CONNECT_TIMEOUT_OPTION} that is no number"), "give whole seconds"));
        }
        let settings = parse_settings(login.option(&[SETTINGS]).unwrap_or_default()).ok_or_else(|| {
            invalid(
                format!("has {SETTINGS} that are no settings"),
                "write each as -c%20NAME%3DVALUE, with %20 between them",
            )
        })?;
        Ok(Self {
            tls: Tls::of(login, std::env::var("PGSSLMODE").ok())?,
            application_name: login.option(&[APPLICATION_NAME]).unwrap_or("strait"),
            settings,
        })
    }

    /// [`Self::settings`] as the startup packet has them.
    pub(super) fn settings_text(login: &Login) -> Option<(&'static str, &str)> {
        login.option(&[SETTINGS]).map(|text| (SETTINGS, text))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_are_read_as_the_server_reads_them() {
        let pairs = parse_settings(r" -c search_path=a,\ b  -cjit=off --work-mem=8MB").unwrap();
        let pairs: Vec<_> = pairs.iter().map(|(name, value)| (&**name, &**value)).collect();
        assert_eq!(pairs, [("search_path", "a, b"), ("jit", "off"), ("work-mem", "8MB")]);
        for wrong in ["-c", "-c jit", "jit=off", "-c jit=off\\"] {
            assert_eq!(parse_settings(wrong), None, "{wrong}");
        }
    }

    #[test]
    fn a_demand_that_would_not_be_met_is_refused() {
        let check = |query| Options::of(&Login::parse(&format!("postgres://db/shop?{query}")).unwrap()).map(drop);
        assert!(
            check("channel_binding=prefer&keepalives=1&connect_timeout=10&target_session_attrs=read-write").is_ok()
        );
        for query in ["channel_binding=require", "gssencmode=require", "connect_timeout=1s", "ssl_mode=require"] {
            assert!(check(query).is_err(), "{query}");
        }
    }
}
