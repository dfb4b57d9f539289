//! `strait replicate`'s arguments as parameter files. It runs what it saves, so the two cannot differ.

use crate::credentials::database_login;
use crate::files::write_private;
use crate::home::{environment, replicate_header, starts_with};
use crate::text::{Scanner, Text, expand_variables, invalid};
use crate::{CaptureConfig, Group, Home, NamePart, SinkConfig, TablePattern, Variables, check_name};
use std::fmt::Write as _;
use std::path::PathBuf;
use strait_runtime::{Error, Login, Result, Secret};
use strait_schemas::Engine;

pub struct ReplicateRequest {
    pub source: Secret,
    pub targets: Vec<Secret>,
    pub name: Option<String>,
    /// Comma-separated patterns. A pattern with one part is in the default schema.
    pub tables: Vec<String>,
    pub excluded: Vec<String>,
    /// Whether Strait may alter source tables that have no key, now and later.
    pub agreed: bool,
    pub with_ddl: bool,
    pub load: crate::LoadOptions,
}

pub struct Replication {
    pub name: String,
    pub capture: CaptureConfig,
    pub sinks: Vec<SinkConfig>,
    files: Vec<(PathBuf, String)>,
}

fn quoted(value: &str) -> Result<String> {
    if value.contains(['\n', '\r']) {
        return Err(invalid("an argument holds a line break"));
    }
    let is_plain = !value.is_empty() && !value.starts_with(['-', '&']) && !value.contains(['\'', '"', ',', ';']);
    let is_plain = is_plain && !value.contains(char::is_whitespace);
    Ok(if is_plain { value.to_owned() } else { format!("'{}'", value.replace('\'', "''")) })
}

fn default_schema(login: &Login) -> NamePart {
    match login.engine() {
        Some(Engine::Postgres) => NamePart { text: "public".into(), quoted: false },
        Some(Engine::Oracle) => {
            NamePart { text: login.user.as_deref().unwrap_or("*").to_ascii_uppercase(), quoted: true }
        }
        _ => NamePart { text: login.path.clone(), quoted: true },
    }
}

/// Where its tables are. One Oracle database has a schema for each user.
fn place(login: &Login) -> String {
    if login.engine() == Some(Engine::Oracle) { login.to_string() } else { login.address() }
}

/// A database's URL as a command line has it.
pub fn url_login(url: &str) -> Result<Login> {
    database_login(&expand_variables(url, &Variables::default())?)
}

/// Lists of patterns as flags take them. One with a single part is in the source's default schema.
pub fn table_patterns(lists: &[String], source: &Login) -> Result<Vec<TablePattern>> {
    let mut patterns = Vec::new();
    for list in lists {
        let text = Text::plain("".as_ref(), list);
        let scanner = &mut Scanner::new(&text, Variables::default());
        loop {
            let mut parts = scanner.name_parts().map_err(|error| error.context(format_args!("{list:?}")))?;
            let (Some(table), schema, container, None) = (parts.pop(), parts.pop(), parts.pop(), parts.pop()) else {
                return Err(invalid(format!("{list:?} has a name of over three parts")).remedy("write schema.table"));
            };
            if container.is_some() && source.engine() != Some(Engine::Oracle) {
                return Err(invalid(format!("{list:?} has a name of over two parts")).remedy("write schema.table"));
            }
            patterns.push(TablePattern { container, schema: schema.unwrap_or_else(|| default_schema(source)), table });
            if !scanner.next_statement() {
                break;
            }
        }
    }
    Ok(patterns)
}

impl Home {
    /// Puts this command's broker in the files that `strait replicate` wrote under `name`, which had none.
    pub fn save_bus_settings(&self, name: &str) -> Result<()> {
        for path in self.replicate_files(name) {
            let (text, _) = crate::text::read_text(&path, None)?;
            let (header, rest) = text.split_once('\n').unwrap_or((&text, ""));
            let is_setting = |line: &&str| line.starts_with("KAFKA");
            let rest: String = rest.split_inclusive('\n').filter(|line| !is_setting(line)).collect();
            let settings = bus_lines(self)?;
            let new: String = settings.split_inclusive('\n').filter(|line| !rest.contains(line)).collect();
            let (group, rest) = rest.split_once('\n').unwrap_or((&rest, ""));
            crate::write_private(&path, &format!("{header}\n{group}\n{new}{rest}"))?;
        }
        Ok(())
    }
}

/// Flags and the environment are saved, so that other commands find the same Kafka. GLOBALS stays where it is.
fn bus_lines(home: &Home) -> Result<String> {
    let flags = &home.overrides;
    let mut lines = String::new();
    let registry = flags.registry.as_ref().map(|url| url.expose().to_owned());
    for (keyword, value) in [
        ("KAFKA", flags.kafka.clone().or_else(|| environment("STRAIT_KAFKA"))),
        ("REGISTRY", registry.or_else(|| environment("STRAIT_REGISTRY"))),
        ("NAMESPACE", flags.namespace.clone()),
    ] {
        if let Some(value) = value.filter(|value| !value.is_empty()) {
            let _ = writeln!(lines, "{keyword} {}", quoted(&value)?);
        }
    }
    for (name, value) in &flags.kafka_options {
        let _ = writeln!(lines, "KAFKAOPTION {} {}", quoted(name)?, quoted(&value.expose().replace("${", "$${"))?);
    }
    Ok(lines)
}

impl Home {
    /// A capture of these tables that is never run, for looking at their source.
    pub fn probe(&self, source: &Login, tables: &[TablePattern]) -> Result<CaptureConfig> {
        let rules: String = tables.iter().map(|pattern| format!("TABLE {pattern};\n")).collect();
        let text = format!("EXTRACT _probe\nSOURCEDB postgres://unset/unset\nEXTTRAIL _probe\nGETREPLICATES\n{rules}");
        match self.parse_text("TRANDATA".as_ref(), &text)?.pop() {
            Some(Group::Capture(config)) => {
                Ok(CaptureConfig { input: crate::Input::Database(source.clone()), ..config })
            }
            _ => Err(Error::internal("no capture was planned")),
        }
    }
}

impl ReplicateRequest {
    pub fn plan(&self, home: &Home) -> Result<Replication> {
        let login = |url: &Secret| url_login(url.expose());
        let source = login(&self.source).map_err(|error| error.context("SOURCE"))?;
        if source.is_kafka() {
            return Err(
                invalid(format!("{source} cannot be a source")).remedy("give the database first, and then the targets")
            );
        }
        let from_database = || source.path.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
        let name = self.name.clone().unwrap_or_else(from_database);
        check_name("stream", &name)?;
        check_name("group", &format!("{name}_in99")).map_err(|error| error.remedy("choose a shorter --name"))?;
        let header = replicate_header(&name);
        let common =
            format!("SOURCEDB {}\nEXTTRAIL {name}\n{}GETTRUNCATES\n", quoted(self.source.expose())?, bus_lines(home)?);
        let path = |group: &str| home.parameter_folder().join(format!("{group}.prm"));

        let mut text = format!("{header}\nEXTRACT {name}_out\n{common}GETREPLICATES\n");
        text += if self.with_ddl { "DDL\n" } else { "" };
        let wants_whole_rows = self.targets.iter().any(|url| login(url).is_ok_and(|target| target.is_kafka()));
        if self.with_ddl && self.agreed {
            text += if wants_whole_rows { "DDLOPTIONS ADDTRANDATA ALLCOLS\n" } else { "DDLOPTIONS ADDTRANDATA\n" };
        }
        let mut map_excludes = String::new();
        for pattern in table_patterns(&self.excluded, &source)? {
            let _ = writeln!(text, "TABLEEXCLUDE {pattern};");
            let _ = writeln!(map_excludes, "MAPEXCLUDE {pattern};");
        }
        // In MySQL and Oracle the other schemas are other applications', and may be this one's target.
        let everything = [if source.engine() == Some(Engine::Postgres) { "*.*" } else { "*" }.to_owned()];
        for pattern in table_patterns(if self.tables.is_empty() { &everything } else { &self.tables }, &source)? {
            let _ = writeln!(text, "TABLE {pattern};");
        }
        let mut files = vec![(path(&format!("{name}_out")), text)];

        // A target keeps its sink's name however the arguments are ordered.
        let saved = home.replicate_files(&name).into_iter().filter_map(|path| match home.load(&path).ok()?.pop()? {
            Group::Sink(sink) => Some((place(&sink.target), sink.name)),
            Group::Capture(_) => None,
        });
        let mut names: Vec<_> = saved.collect();
        let mut load_lines = String::new();
        load_lines.extend(self.load.rate.map(|rate| format!("LOADOPTIONS RATE {rate}\n")));
        load_lines.extend(self.load.parallelism.map(|count| format!("LOADOPTIONS PARALLELISM {count}\n")));
        for url in &self.targets {
            let target = login(url).map_err(|error| error.context("TARGET"))?;
            let known = names.iter().find(|(address, _)| *address == place(&target)).map(|(_, name)| name.clone());
            let mut candidates = (1..).map(|n| if n == 1 { format!("{name}_in") } else { format!("{name}_in{n}") });
            let group = known.or_else(|| candidates.find(|free| names.iter().all(|(_, name)| name != free)));
            let group = group.unwrap_or_default();
            if place(&target) == place(&source) || files.iter().any(|(file, _)| *file == path(&group)) {
                return Err(invalid(format!("{target} is given twice")).remedy("name each database once"));
            }
            // A topic is named after its source table's schema.
            let own_schema = match target.is_kafka() {
                true => String::new(),
                false => format!("MAP {}.*, TARGET {}.*;\n", default_schema(&source), default_schema(&target)),
            };
            let text = format!(
                "{header}\nREPLICAT {group}\nTARGETDB {}\n{common}CREATETABLES\nINITIALLOAD\n{load_lines}{map_excludes}\
                 {own_schema}MAP *.*, TARGET *.*;\n",
                quoted(url.expose())?,
            );
            files.push((path(&group), text));
            names.push((place(&target), group));
        }

        let mut capture = None;
        let mut sinks = Vec::new();
        for (path, text) in &files {
            if path.exists() && !starts_with(path, &header) {
                return Err(invalid(format!("{} exists, and `strait replicate` did not write it", path.display()))
                    .remedy("choose another name with --name"));
            }
            for group in home.parse_text(path, text)? {
                match group {
                    Group::Capture(config) => capture = Some(CaptureConfig { wants_whole_rows, ..config }),
                    Group::Sink(config) => sinks.push(config),
                }
            }
        }
        Ok(Replication {
            name,
            capture: capture.ok_or_else(|| Error::internal("no capture was planned"))?,
            sinks,
            files,
        })
    }
}

impl Replication {
    pub fn save(&self) -> Result<()> {
        self.files.iter().try_for_each(|(path, text)| write_private(path, text))
    }
}
