//! How a sink proves, in a PostgreSQL log, that a write is its own.
//!
//! Any role may write a message to the log, and the log names no roles. So a sink's mark holds a secret, which only
//! those who read the log or its stream can know. The hash of that secret is the name of an empty domain, the sink's
//! key, and the owner of that domain shows whose secret it is. A key outlives its sink, since a capture may lag.

use super::{Lsn, Postgres, quote_name, quote_text};
use crate::Database;
use std::collections::BTreeSet;
use strait_runtime::{Code, Result, Secret};

const KEY_PREFIX: &str = "strait_key_";
/// Parts a mark's origin from its secret.
const SEPARATOR: char = '\n';

/// The condition that the role `r` has a right that no ordinary writer has.
const IS_TRUSTED: &str = "r.rolsuper OR r.rolreplication
    OR pg_has_role(r.oid, (SELECT datdba FROM pg_database WHERE datname = current_database()), 'MEMBER')
    OR EXISTS (SELECT FROM pg_publication WHERE pubname = $publication AND pg_has_role(r.oid, pubowner, 'MEMBER'))
    OR (SELECT bool_and(pg_has_role(r.oid, relowner, 'MEMBER')) FROM pg_class c
        JOIN pg_publication_rel ON prrelid = c.oid JOIN pg_publication p ON p.oid = prpubid WHERE pubname = $publication)
    OR EXISTS (SELECT FROM pg_db_role_setting WHERE setrole = r.oid AND 'session_replication_role=replica' = ANY (setconfig))";

fn key_name(secret: &str) -> String {
    format!("{KEY_PREFIX}{}", hex::encode(&openssl::sha::sha256(secret.as_bytes())[..16]))
}

/// The content of a mark.
pub fn sign(origin: &str, secret: &Secret) -> String {
    format!("{origin}{SEPARATOR}{}", secret.expose())
}

/// What a capture may believe of a mark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Credit {
    Proven,
    /// A sink with no trusted key may have written it, and so may anyone else.
    Possible,
    Forged,
}

/// The keys of a database.
#[derive(Default)]
pub struct Keys {
    trusted: BTreeSet<String>,
    /// From here on, every sink that writes to the database has had a trusted key. None while one has not.
    complete_from: Option<Lsn>,
    /// Each key that a commit before this place needs is among them.
    pub read_at: Lsn,
}

impl Keys {
    /// The origin that a mark names, and whether to believe it. `commit` is where its transaction commits.
    pub fn judge<'a>(&self, mark: &'a str, commit: Lsn) -> (&'a str, Credit) {
        let (origin, secret) = mark.split_once(SEPARATOR).unwrap_or((mark, ""));
        let credit = match self.complete_from {
            _ if self.trusted.contains(&key_name(secret)) => Credit::Proven,
            Some(from) if from <= commit => Credit::Forged,
            _ => Credit::Possible,
        };
        (origin, credit)
    }
}

impl Postgres {
    /// Makes the key of `secret` in the schema of the sink's checkpoints, unless it is there. A login that may not
    /// create it writes marks that prove nothing, and a capture that meets those says so.
    pub async fn register_key(&mut self, schema: &str, secret: &Secret) -> Result<()> {
        let name = format!("{}.{}", quote_name(schema), key_name(secret.expose()));
        let sql = format!("SELECT to_regtype({}) IS NULL, pg_current_wal_insert_lsn()", quote_text(&name));
        let found = self.query_one(sql).await?;
        if !found.flag(0) {
            return Ok(());
        }
        let since = quote_text(found.text(1));
        match self.execute(format!("CREATE DOMAIN {name} AS boolean; COMMENT ON DOMAIN {name} IS {since}")).await {
            // Another worker has made it in the same moment.
            Err(error) if matches!(error.native.as_deref(), Some("23505" | "42710")) => Ok(()),
            Err(error) if error.code == Code::Denied => Ok(()),
            made => made.map(drop),
        }
    }

    pub async fn keys(&mut self, publication: &str) -> Result<Keys> {
        let read_at = self.query_one("SELECT pg_current_wal_insert_lsn()".into()).await?.parse(0)?;
        let mut is_trusted = IS_TRUSTED.replace("$publication", &quote_text(publication));
        if self.connection.server_version_num() >= Some(150_000) {
            is_trusted += " OR has_parameter_privilege(r.oid, 'session_replication_role', 'SET')";
        }
        let sql = format!(
            "SELECT t.typname, t.typnamespace, obj_description(t.oid, 'pg_type') FROM pg_type t
             JOIN pg_roles r ON r.oid = t.typowner WHERE starts_with(t.typname, '{KEY_PREFIX}') AND ({is_trusted})"
        );
        let keys = self.query(sql).await?;
        let sql = "SELECT relnamespace FROM pg_class WHERE relname = 'strait_checkpoints' AND relpersistence = 'p'";
        let mut complete_from = Some(Lsn(0));
        for checkpoints in self.query(sql.into()).await? {
            let own = keys.iter().filter(|key| key.text(1) == checkpoints.text(0));
            // A key that came with a dump is as old as this log.
            let since = own.map(|key| key.parse(2).ok().filter(|since| *since <= read_at).unwrap_or(Lsn(0))).max();
            complete_from = complete_from.zip(since).map(|(from, since)| from.max(since));
        }
        Ok(Keys { trusted: keys.iter().map(|key| key.text(0).to_owned()).collect(), complete_from, read_at })
    }
}
