//! The credential store: `dircrd/credentials.json`, which only its owner may read. It is not encrypted, since a key
//! that the process can read beside it would protect nothing.

use crate::files::{open_private, write_private};
use crate::text::{file_error, invalid};
use serde::{Deserialize, Serialize};
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use strait_runtime::{Code, Error, Login, Result};

pub const DEFAULT_DOMAIN: &str = "OracleGoldenGate";
const FORMAT: i64 = 1;

#[derive(Clone, Serialize, Deserialize)]
pub struct Credential {
    pub domain: String,
    pub alias: String,
    /// A URL, or whatever USERID takes.
    pub login: String,
    pub password: Option<String>,
}

impl Credential {
    /// The login with no password.
    pub fn shown(&self) -> String {
        match (Login::parse(&self.login), self.login.split_once('/')) {
            (Ok(login), _) => login.to_string(),
            (_, Some((user, _))) if !user.contains('@') => user.to_owned(),
            _ => self.login.clone(),
        }
    }

    fn is(&self, alias: &str, domain: &str) -> bool {
        self.alias.eq_ignore_ascii_case(alias) && self.domain.eq_ignore_ascii_case(domain)
    }
}

#[derive(Serialize, Deserialize)]
struct Contents {
    format: i64,
    credentials: Vec<Credential>,
}

pub struct CredentialStore {
    path: PathBuf,
    pub credentials: Vec<Credential>,
}

impl CredentialStore {
    /// One that does not exist is empty.
    pub(crate) fn open(home: &Path) -> Result<Self> {
        let path = home.join("dircrd/credentials.json");
        let (mode, bytes) =
            match fs::metadata(&path).and_then(|about| Ok((about.permissions().mode(), fs::read(&path)?))) {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Self { path, credentials: Vec::new() }),
                read => read.map_err(|error| file_error("read", &path, &error).remedy("run Strait as its owner"))?,
            };
        let shown = path.display();
        if mode & 0o077 != 0 {
            return Err(invalid(format!("others than its owner can use the credential store {shown}"))
                .remedy(format!("chmod 600 {shown}")));
        }
        // The parser's own message could quote a password.
        let damaged =
            |_| invalid(format!("{shown} is damaged")).remedy("restore it, or remove it and add the aliases anew");
        let json: serde_json::Value = serde_json::from_slice(&bytes).map_err(damaged)?;
        if let Some(found) = json["format"].as_i64().filter(|found| *found > FORMAT) {
            let message = format!("{shown} is in format {found}, and this release reads formats up to {FORMAT}");
            return Err(Error::new(Code::NewerFormat, message).remedy("run the newer Strait that wrote it"));
        }
        let credentials = serde_json::from_value::<Contents>(json).map_err(damaged)?.credentials;
        Ok(Self { path, credentials })
    }

    pub fn find(&self, alias: &str, domain: &str) -> Option<&Credential> {
        self.credentials.iter().find(|credential| credential.is(alias, domain))
    }

    /// Puts `replacement` in the alias's place, or removes it. Returns whether it was there.
    pub(crate) fn change(home: &Path, alias: &str, domain: &str, replacement: Option<Credential>) -> Result<bool> {
        if let Some(url) = replacement.as_ref().map(|new| &new.login).filter(|login| login.contains("://")) {
            database_login(url)?;
        }
        let lock = home.join("dircrd/lock");
        let unwritable = |error| file_error("write", &lock, &error).remedy("set STRAIT_HOME to a folder you can write");
        // Two changes at once would otherwise lose one.
        let _held = open_private(&lock).and_then(|file| file.lock().map(|()| file)).map_err(unwritable)?;
        let Self { path, mut credentials } = Self::open(home)?;
        let was_there = credentials.extract_if(.., |credential| credential.is(alias, domain)).count() > 0;
        credentials.extend(replacement);
        let text = serde_json::to_string_pretty(&Contents { format: FORMAT, credentials }).map_err(Error::internal)?;
        write_private(&path, &text).map(|()| was_there)
    }
}

pub(crate) fn database_login(url: &str) -> Result<Login> {
    let login = Login::parse(url)?;
    if login.engine().is_none() && !login.is_kafka() {
        return Err(invalid(format!("{login} is not a database's URL"))
            .remedy("start it with oracle://, postgres:// or mysql://, or for a target also with kafka://"));
    }
    if login.path.is_empty() {
        let (what, word) =
            if login.is_kafka() { ("prefix for its topics", "PREFIX") } else { ("database", "DATABASE") };
        return Err(invalid(format!("{login} names no {what}")).remedy(format!("write it as {login}/{word}")));
    }
    Ok(login)
}
