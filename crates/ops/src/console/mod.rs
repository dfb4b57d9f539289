//! `strait console`: GoldenGate's GGSCI. Scripts parse what it prints, so its layouts never change.

mod control;
mod database;
mod define;
mod files;
mod help;
mod info;
mod input;
mod send;
mod words;

use crate::inventory::{Entry, entries, no_such_group};
use crate::journal::{self, ogg};
use crate::site::Site;
use crate::terminal::say;
use input::{Input, harmless};
use std::path::Path;
use strait_params::{Home, Kind, Selection};
use strait_runtime::{Code, Error, Login, Result};
use words::{Words, usage};

const MANAGER_WORDS: &[&str] = &["MGR", "MANAGER"];
/// The commands that only look. Monitors run them every minute, which would bury the events.
const UNLOGGED: &[&str] = &["INFO", "STATUS", "LAG", "STATS", "VIEW", "HELP", "HISTORY", "VERSIONS", "EXIT"];

struct Console {
    site: Site,
    input: Input,
    /// DBLOGIN's.
    login: Option<Login>,
    editor: Option<String>,
    history: Vec<String>,
    first_failure: Option<Code>,
}

/// The groups that a command names.
struct Chosen {
    entries: Vec<Entry>,
    is_wild: bool,
}

impl Console {
    fn home(&self) -> &Path {
        &self.site.folder
    }

    /// Shows an error, and goes on.
    fn complain(&mut self, outcome: Result<()>) {
        if let Err(error) = outcome {
            say(format_args!("ERROR: {error}"));
            self.first_failure.get_or_insert(error.code);
        }
    }

    /// `[EXTRACT | REPLICAT | ER] name`.
    fn choose(&self, words: &mut Words<'_>) -> Result<Chosen> {
        let mut entries = match self.site.home() {
            Ok(home) => entries(&home, false),
            // A mistake in GLOBALS must not keep anyone from stopping a group.
            Err(_) if ["STOP", "KILL"].contains(&&*words.verb) => entries(&Home::bare(self.home().into()), false),
            Err(error) => return Err(error),
        };
        let first = words.raw("the group's name")?.to_uppercase();
        let is_group = entries.iter().any(|entry| entry.name == first);
        let (kind, name) = match &*first {
            "EXTRACT" | "EXT" | "REPLICAT" | "REP" | "ER" if !is_group => {
                let kind =
                    (first != "ER").then_some(if first.starts_with('E') { Kind::Extract } else { Kind::Replicat });
                (kind, words.raw("the group's name")?)
            }
            "ER*" => (None, "*"),
            name => (None, name),
        };
        let selection = Selection::new(kind, name);
        let other = entries.iter().find(|entry| entry.name.eq_ignore_ascii_case(name)).map(Entry::to_string);
        entries.retain(|entry| selection.matches(entry.kind, &entry.name));
        match (entries.is_empty(), selection.name.is_wild(), other) {
            (true, false, Some(other)) => {
                return Err(usage(format!("{name} is of the other kind"), format!("write {other}")));
            }
            (true, false, None) => return Err(help::replaced(&first).unwrap_or_else(|| no_such_group(name))),
            (true, true, _) => drop(say("No groups match.")),
            (false, ..) => {}
        }
        Ok(Chosen { entries, is_wild: selection.name.is_wild() })
    }

    async fn dispatch(&mut self, words: &mut Words<'_>) -> Result<()> {
        let verb = words.verb.clone();
        let object = words.peek();
        match (&*verb, &*object) {
            ("ADD" | "ALTER" | "INFO" | "DELETE", "CREDENTIALSTORE") => self.credential_store(words),
            ("ADD" | "INFO" | "DELETE", "TRANDATA" | "SCHEMATRANDATA") => self.trandata(words).await,
            ("ADD" | "INFO" | "DELETE", "CHECKPOINTTABLE") => self.checkpoint_table(words).await,
            ("INFO", "EXTTRAIL" | "RMTTRAIL") => self.info_trails(words).await,
            ("ADD" | "ALTER" | "DELETE", "EXTTRAIL" | "RMTTRAIL") => self.define_trail(words),
            ("ADD", _) => self.add(words).await,
            ("ALTER", _) => self.alter(words).await,
            ("DELETE", _) => self.delete(words).await,
            ("REGISTER" | "UNREGISTER", _) => self.register(words).await,
            ("START" | "STOP" | "REFRESH", _) if words.eat(MANAGER_WORDS) => self.control_manager(words).await,
            ("INFO" | "STATUS", _) if words.eat(MANAGER_WORDS) => self.info_manager(),
            ("START", _) => self.start(words).await,
            ("STOP" | "KILL", _) => self.stop(words).await,
            ("INFO" | "STATUS", _) if words.eat(&["ALL"]) => self.info_all(words).await,
            ("INFO" | "STATUS", _) => self.info(words).await,
            ("STATS", _) => self.stats(words).await,
            ("LAG" | "SEND", _) => self.send(words).await,
            ("DBLOGIN", _) => self.log_in(words).await,
            ("CREATE", "SUBDIRS") => self.create_folders(),
            ("EDIT", _) => self.edit(words),
            ("VIEW", _) => self.view(words),
            ("SHELL" | "SH", _) => self.shell(words),
            ("SET", _) if words.eat(&["EDITOR"]) => {
                words.clone().raw("the editor").map(|_| self.editor = Some(words.rest().into()))
            }
            ("OBEY", _) => self.input.obey(&self.site.folder.join(words.value("the file")?)),
            ("HELP" | "?", _) => help::help(words),
            ("HISTORY", _) => {
                for (number, line) in (1..).zip(&self.history) {
                    say(format_args!("{number:>4}: {line}"));
                }
                Ok(())
            }
            ("VERSIONS", _) => {
                say(format_args!("Strait {}", env!("CARGO_PKG_VERSION")));
                Ok(())
            }
            ("CREATE" | "SET" | "REFRESH", _) => {
                Err(help::replaced(&object).unwrap_or_else(|| words.unexpected(&object)))
            }
            _ => Err(help::unknown(&verb)),
        }
    }

    async fn run(&mut self) {
        let user = std::env::var("USER").unwrap_or_else(|_| rustix::process::getuid().as_raw().to_string());
        while let Some(command) = self.input.command() {
            let (line, is_from_file) = match command {
                Ok(command) => command,
                Err(error) => {
                    self.complain(Err(error));
                    continue;
                }
            };
            let mut words = Words::new(&line);
            match &*words.verb {
                "" | "COMMENT" => continue,
                "EXIT" | "QUIT" => return,
                verb if verb.starts_with('#') => continue,
                _ => {}
            }
            if let Some(shown) = harmless(&line) {
                if is_from_file {
                    say(format_args!("GGSCI> {shown}"));
                }
                if !UNLOGGED.contains(&&*words.verb) {
                    tracing::info!(ogg = ogg::COMMAND, "GGSCI command ({user}): {shown}.");
                }
                self.history.push(shown);
            }
            let has_terminal = self.input.has_terminal();
            let outcome = tokio::select! {
                biased;
                Ok(()) = tokio::signal::ctrl_c(), if has_terminal => {
                    self.input.abandon_files();
                    Err(usage("interrupted", "INFO ALL shows how far it came"))
                }
                outcome = self.dispatch(&mut words) => outcome,
            };
            self.complain(outcome);
            say("");
        }
    }
}

/// With `is_ggsci` a failed command leaves the exit status at 0, as scripts for GoldenGate expect.
pub async fn console(site: Site, is_ggsci: bool) -> Result<()> {
    journal::log_events_only(&site.folder, "GGSCI");
    say(format_args!("\nStrait Command Interpreter\nVersion {}\n", env!("CARGO_PKG_VERSION")));
    let input = Input::new(&site);
    let mut console = Console { site, input, login: None, editor: None, history: Vec::new(), first_failure: None };
    console.run().await;
    let failure = console.first_failure.filter(|_| !is_ggsci && !console.input.has_terminal());
    failure.map_or(Ok(()), |code| Err(Error::new(code, "a command has failed; see its ERROR above")))
}
