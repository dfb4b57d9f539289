//! Runs PostgreSQL's own client programs, with the login and the protection that Strait's connections have.

use super::credentials;
use super::options::Options;
use crate::tls::Mode;
use std::process::Command;
use strait_runtime::{Login, Result};

/// The login goes in the environment, since every user of the host can read a process's arguments.
pub fn client_command(program: &str, login: &Login) -> Result<Command> {
    let Options { tls, application_name, .. } = Options::of(login)?;
    let (user, password) = credentials(login);
    let mut command = Command::new(program);
    // A variable such as PGSERVICE or PGHOSTADDR would lead it to another server than the URL names.
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"PG")) {
        command.env_remove(name);
    }
    let mode = match tls.mode {
        Mode::Disable => "disable",
        Mode::Prefer => "prefer",
        Mode::Require => "require",
        Mode::VerifyCa => "verify-ca",
        Mode::VerifyFull => "verify-full",
    };
    command
        .arg("--no-password")
        .env("PGHOST", &login.host)
        .env("PGPORT", login.port.unwrap_or(5432).to_string())
        .env("PGDATABASE", &login.path)
        .env("PGUSER", user)
        .env("PGAPPNAME", application_name)
        .env("PGSSLMODE", mode)
        .envs(password.map(|password| ("PGPASSWORD", password)))
        .envs(Options::settings_text(login).map(|(_, text)| ("PGOPTIONS", text)))
        .envs(tls.ca.or((tls.mode == Mode::VerifyFull).then_some("system")).map(|ca| ("PGSSLROOTCERT", ca)));
    if let Some((certificate, key)) = tls.identity {
        command.env("PGSSLCERT", certificate).env("PGSSLKEY", key);
    }
    Ok(command)
}
