//! DBLOGIN, the credential store, and the commands that need a database.

use super::Console;
use super::words::{Words, usage};
use crate::terminal::say;
use strait_capture::{Alteration, Inspection, prepare_source};
use strait_params::{Credential, DEFAULT_DOMAIN, table_patterns};
use strait_runtime::{Code, Error, Login, Result};
use strait_schemas::{Engine, TableDef};

/// Those that GoldenGate's Extract needs, and that change nothing here.
const IDLE_OPTIONS: &[&str] =
    &["NOSCHEDULINGCOLS", "PREPARECSN", "WAIT", "LOCK", "NOWAIT", "NONE", "ALLOWNONVALIDATEDKEYS", "KEYCOLSONLY"];

fn describe_logging(def: &TableDef, inspection: &Inspection) -> String {
    let key: Vec<_> = def.key.iter().map(|at| def.columns[*at].name.as_str()).collect();
    let is_lacking = inspection.alterations.iter().any(|alteration| alteration.table == def.name);
    let name = &def.name;
    let columns = if def.logs_whole_rows || key.is_empty() { "ALL".into() } else { key.join(", ") };
    match is_lacking {
        true => format!("Logging of supplemental redo log data is disabled for table {name}."),
        false => format!(
            "Logging of supplemental redo log data is enabled for table {name}.\nColumns supplementally logged for table {name}: {columns}."
        ),
    }
}

impl Console {
    pub(super) async fn log_in(&mut self, words: &mut Words<'_>) -> Result<()> {
        // After a failure, later commands must not reach the database before it.
        self.login = None;
        let login = self.site.home()?.login(words.rest())?;
        strait_databases::connect_to_source(&login).await?;
        say(format_args!("Successfully logged into database {login}."));
        self.login = Some(login);
        Ok(())
    }

    fn database(&self) -> Result<&Login> {
        self.login.as_ref().ok_or_else(|| usage("Not logged into database", "use DBLOGIN first"))
    }

    /// No error repeats a word, since any may be a password.
    fn change_credential(&self, words: &mut Words<'_>) -> Result<()> {
        let wrong = || usage("ALTER CREDENTIALSTORE is malformed", "see HELP ALTER CREDENTIALSTORE");
        let action = words.keyword();
        let home = self.site.home()?;
        if !(["ADD", "REPLACE", "DELETE"].contains(&&*action) && words.eat(&["USER"])) {
            return Err(wrong());
        }
        let login = words.value("the user")?;
        let mut password = None;
        let mut alias = None;
        let mut domain = DEFAULT_DOMAIN;
        loop {
            match &*words.keyword() {
                "" => break,
                "PASSWORD" => password = Some(words.value("the password")?.to_owned()),
                "ALIAS" => alias = Some(words.value("the alias")?),
                "DOMAIN" => domain = words.value("the domain")?,
                _ => return Err(wrong()),
            }
        }
        let needs_alias = || usage("a login with its database or password needs an ALIAS", "add ALIAS name");
        let alias = alias.or(Some(login).filter(|login| !login.contains('/'))).ok_or_else(needs_alias)?;
        let is_there = home.credentials()?.find(alias, domain).is_some();
        match (&*action, is_there) {
            ("ADD", true) => {
                return Err(
                    Error::new(Code::NameTaken, format!("alias {alias} already exists")).remedy("write REPLACE USER")
                );
            }
            ("DELETE", false) => {
                return Err(usage(format!("domain {domain} has no alias {alias}"), "see INFO CREDENTIALSTORE"));
            }
            _ => {}
        }
        let has_password = password.is_some() || Login::parse(login).is_ok_and(|url| url.password.is_some());
        if action != "DELETE" && !has_password && self.input.is_typed() {
            password = crate::credential::read_password(alias)?;
        }
        let credential = Credential { domain: domain.into(), alias: alias.into(), login: login.into(), password };
        home.change_credential(alias, domain, Some(credential).filter(|_| action != "DELETE"))?;
        say("Credential store altered.");
        Ok(())
    }

    pub(super) fn credential_store(&self, words: &mut Words<'_>) -> Result<()> {
        words.next();
        let home = self.site.home()?;
        match &*words.verb {
            "ALTER" => return self.change_credential(words),
            "ADD" | "DELETE" if !words.peek().is_empty() => {
                return Err(usage(
                    "that command is for the whole store",
                    "for one login, see HELP ALTER CREDENTIALSTORE",
                ));
            }
            "ADD" => drop(home.change_credential("", "", None).map(|_| say("Credential store created."))?),
            "DELETE" => {
                for Credential { alias, domain, .. } in home.credentials()?.credentials {
                    home.change_credential(&alias, &domain, None)?;
                }
                say("Credential store deleted.");
            }
            _ => {
                let wanted = words.eat(&["DOMAIN"]).then(|| words.value("the domain")).transpose()?;
                say("Reading from credential store:");
                let credentials = home.credentials()?.credentials.into_iter();
                for own in
                    credentials.filter(|own| wanted.is_none_or(|wanted| wanted.eq_ignore_ascii_case(&own.domain)))
                {
                    say(format_args!("\n  Domain: {}\n  Alias: {}\n  Userid: {}", own.domain, own.alias, own.shown()));
                }
            }
        }
        Ok(())
    }

    pub(super) async fn trandata(&self, words: &mut Words<'_>) -> Result<()> {
        let is_schema = words.keyword() == "SCHEMATRANDATA";
        let name = words.raw("the table or schema")?;
        if words.verb == "DELETE" {
            return Err(usage(
                "Strait takes no logging away, since other readers may need it",
                "ALTER the table yourself",
            ));
        }
        let mut wants_all = false;
        loop {
            match &*words.keyword() {
                "" => break,
                "ALLCOLS" | "NOKEY" => wants_all = true,
                "COLS" => wants_all = words.raw("the columns").map(|_| true)?,
                option if option.starts_with("COLS(") => wants_all = true,
                option if IDLE_OPTIONS.contains(&option) => {}
                other => return Err(words.unexpected(other)),
            }
        }
        let login = self.database()?;
        let pattern = if is_schema { format!("{name}.*") } else { name.into() };
        let probe = self.site.home()?.probe(login, &table_patterns(&[pattern], login)?)?;
        let mut found = prepare_source(&probe, &[]).await?;
        if found.tables.is_empty() {
            found.findings.take_result()?;
            return Err(usage(format!("{name} matches no table of {login}"), "check the name, and DBLOGIN"));
        }
        if words.verb == "ADD" {
            let is_due = |def: &&TableDef| {
                wants_all && !def.logs_whole_rows && found.alterations.iter().all(|due| due.table != def.name)
            };
            let wider: Vec<_> = found.tables.iter().map(|table| &*table.def).filter(is_due).collect();
            if let Some(def) = wider.iter().find(|def| def.engine == Engine::MySql) {
                return Err(Error::new(Code::SourceSetup, "MySQL logs whole rows for all tables or for none")
                    .remedy(def.whole_rows_sql()));
            }
            let wider = wider.iter().map(|def| Alteration { table: def.name.clone(), sql: def.whole_rows_sql() });
            let alterations: Vec<_> = wider.chain(found.alterations).collect();
            found = prepare_source(&probe, &alterations).await?;
            for alteration in &alterations {
                say(format_args!("Ran on the source: {}", alteration.sql));
            }
        }
        for table in &found.tables {
            say(describe_logging(&table.def, &found));
        }
        for error in found.findings.errors.iter().filter(|error| error.code != Code::ReplicaIdentity) {
            say(format_args!("WARNING: before a capture can start: {error}"));
        }
        Ok(())
    }

    pub(super) async fn checkpoint_table(&self, words: &mut Words<'_>) -> Result<()> {
        words.next();
        if words.verb == "DELETE" {
            return Err(usage(
                "the checkpoint table may be other Replicats' too",
                "DELETE REPLICAT removes a group's rows from it",
            ));
        }
        let login = self.database()?;
        let home = self.site.home()?;
        let name = words.next();
        words.end()?;
        let named =
            name.filter(|name| name.contains('.')).map(|name| table_patterns(&[name.into()], login)).transpose()?;
        let schema = named
            .and_then(|mut patterns| patterns.pop())
            .map(|pattern| pattern.schema)
            .or(home.checkpoint_schema().cloned());
        let schema = schema.map(|schema| schema.as_stored(login.engine()));
        let (table, was_there) =
            strait_sink::find_checkpoint_table(login, schema.as_deref(), words.verb == "ADD").await?;
        say(match (was_there, &*words.verb) {
            (true, _) => format!("Checkpoint table {table} exists."),
            (false, "ADD") => format!("Successfully created checkpoint table {table}."),
            (false, _) => format!("Checkpoint table {table} does not exist. A Replicat creates it at its first start."),
        });
        Ok(())
    }
}
