//! ADD, ALTER, DELETE and REGISTER of groups and trails.
//!
//! **Invariant:** nothing here moves a stream or a checkpoint that exists, since that would lose changes unseen. An
//! option that asks for it is refused with what does the job.

use super::words::{Words, usage};
use super::{Console, help};
use crate::inventory::{self, Entry, MANAGER, entries};
use crate::process::{Process, is_in_use};
use crate::terminal::say;
use std::time::Duration;
use strait_bus::Stream;
use strait_capture::Capture;
use strait_params::{Group, Home, Input, Kind, Registration, check_name, stream_of_trail, write_private};
use strait_runtime::{Cause, Code, Error, Phase, Result, Shutdown};

const BEGIN_PATIENCE: Duration = Duration::from_secs(120);

/// What ADD or ALTER says.
struct Definition {
    added: Registration,
    /// The stream that it reads, or with an inner None that it reads its database.
    input: Option<Option<String>>,
    begins_now: bool,
}

impl Definition {
    fn read(name: &str, added: Registration, words: &mut Words<'_>) -> Result<Self> {
        let mut own = Self { added, input: None, begins_now: false };
        loop {
            let option = words.keyword();
            match (&*option, own.added.kind) {
                ("", _) => return Ok(own),
                ("TRANLOG" | "VAM", Kind::Extract) => own.input = Some(None),
                ("SOURCEISTABLE", Kind::Extract) => (own.added.is_task, own.input) = (true, Some(None)),
                ("SPECIALRUN", Kind::Replicat) => {
                    (own.added.is_task, own.input) = (true, Some(Some(name.to_lowercase())))
                }
                ("EXTTRAILSOURCE", Kind::Extract) | ("EXTTRAIL", Kind::Replicat) => {
                    own.input = Some(Some(stream_of_trail(words.value("the trail")?)?.into()));
                }
                ("EXTFILE", Kind::Replicat) => {
                    let file = words.value("the file")?.rsplit(['/', '\\']).next().unwrap_or_default();
                    own.added.is_task = true;
                    own.input = Some(Some(stream_of_trail(file.split('.').next().unwrap_or(file))?.into()));
                }
                ("BEGIN", _) if words.eat(&["NOW"]) => (own.begins_now, own.added.begin) = (true, None),
                ("BEGIN", _) if words.peek() == "SCN" => {}
                ("BEGIN", _) => {
                    let fix = "write BEGIN NOW, or SCN n for Oracle. For a Replicat, `strait dump --since` shows a time's CSN for ATCSN";
                    return Err(usage("BEGIN takes no time", fix));
                }
                ("SCN", Kind::Extract) => own.added.begin = Some(words.csn()?),
                ("CHECKPOINTTABLE", Kind::Replicat) => {
                    own.added.checkpoint_schema = words.raw("the table")?.rsplit('.').nth(1).map(str::to_owned);
                }
                // A new group begins there anyway.
                ("EXTSEQNO" | "EXTRBA", _) if words.verb == "ADD" && words.eat(&["0"]) => {}
                ("THREADS" | "MAXTHREADS" | "DESC" | "DESCRIPTION", _) => drop(words.raw("its value")?),
                ("INTEGRATED" | "COORDINATED" | "PARALLEL" | "NODBCHECKPOINT", _) => {}
                ("PARAMS" | "REPORT", _) => {
                    return Err(usage(
                        format!("{option} cannot move a group's file"),
                        "keep it in dirprm/, where it can INCLUDE another",
                    ));
                }
                (other, _) => return Err(help::replaced(other).unwrap_or_else(|| words.unexpected(other))),
            }
        }
    }
}

fn kind_of(words: &mut Words<'_>) -> Result<Kind> {
    match &*words.keyword() {
        "EXTRACT" | "EXT" => Ok(Kind::Extract),
        "REPLICAT" | "REP" => Ok(Kind::Replicat),
        other => Err(help::replaced(other).unwrap_or_else(|| words.unexpected(other))),
    }
}

fn find_any(home: &Home, name: &str) -> Option<Entry> {
    entries(home, true).into_iter().find(|entry| entry.name.eq_ignore_ascii_case(name))
}

fn check_stopped(home: &Home, entry: &Entry) -> Result<()> {
    if Process::running(home.folder(), &entry.name).is_some() || is_in_use(home.folder(), &entry.name) {
        return Err(Error::new(Code::AlreadyRunning, format!("{entry} is running")).remedy(format!("STOP {entry}")));
    }
    Ok(())
}

/// Runs each capture until its stream exists. From then on the source keeps its log.
async fn begin_streams(home: &Home, entry: &Entry) -> Result<()> {
    for group in entry.groups()? {
        // A load covers whatever comes before it.
        let Group::Capture(
            config @ strait_params::CaptureConfig { input: Input::Database(_), initial_load: false, .. },
        ) = group
        else {
            continue;
        };
        let capture = Capture::new(config.clone())?;
        let service = crate::run::service(home, &config.name);
        let stop = Shutdown::new();
        if capture.stream().state().await?.progress.is_some() {
            say(format_args!("Stream {} exists, and goes on where it stands.", config.stream));
            continue;
        }
        let mut status = service.watch();
        let mut has_begun = false;
        let watching = async {
            let running = async { status.wait_for(|status| status.phase == Phase::Running).await.is_ok() };
            has_begun = tokio::time::timeout(BEGIN_PATIENCE, running).await == Ok(true);
            stop.cancel();
            std::future::pending().await
        };
        tokio::select! { outcome = capture.run(service, &stop) => outcome?, never = watching => never }
        if !has_begun {
            return Err(Error::new(Code::Timeout, "the stream has not begun in time")
                .remedy("end the source's long transactions"));
        }
        say(format_args!(
            "Stream {} has begun. The source keeps its log for it until UNREGISTER {entry}.",
            config.stream
        ));
    }
    Ok(())
}

/// The file is often written later, so its not being ready is no error.
async fn begin_if_ready(home: &Home, name: &str) {
    let begun = async { begin_streams(home, &inventory::find(home, name)?).await };
    if let Err(error) = begun.await {
        let why = error.message.lines().next().unwrap_or_default();
        say(format_args!(
            "Capture begins at its first START, and not now: {}.\nStart it before you copy the tables.",
            strait_runtime::scrub(why)
        ));
    }
}

/// Where the stream of a Replicat that is to BEGIN NOW ends.
async fn present_end(home: &Home, name: &str, input: Option<&String>) -> Result<Option<i64>> {
    let path = inventory::parameter_file(home.folder(), name);
    let file = path.exists().then(|| home.read(&path));
    let own = file.iter().flat_map(|file| &file.groups).map(|group| group.stream().to_owned()).next();
    let stream = input.cloned().or(own).ok_or_else(|| usage("BEGIN NOW needs to know the trail", "add EXTTRAIL"))?;
    let bus = file.map_or_else(|| home.bus(), |file| file.bus.or(&home.bus()));
    Ok(Stream::new(&bus, &stream)?.state().await?.complete().map(|complete| complete.csn))
}

async fn store(home: &Home, name: &str, Definition { mut added, input, begins_now }: Definition) -> Result<()> {
    if let Some(Some(stream)) = input.as_ref().filter(|_| !added.is_task) {
        // A file that names another stream says so.
        let path = inventory::parameter_file(home.folder(), name);
        let errors = if path.exists() { home.reading(stream).read(&path).errors } else { Vec::new() };
        if errors.iter().any(|error| error.cause == Some(Cause::OtherStream)) {
            return Err(usage(
                format!("{} names another trail", path.display()),
                "remove its EXTTRAIL, or name that one",
            ));
        }
    }
    if begins_now && added.kind == Kind::Replicat {
        added.after = present_end(home, name, input.as_ref().and_then(Option::as_ref)).await?;
        if let Some(csn) = added.after {
            say(format_args!("Unless it has INITIALLOAD, it will pass over the commits up to CSN {csn}."));
        }
    }
    if begins_now && added.kind == Kind::Extract && matches!(input, Some(Some(_))) {
        say(
            "A pump begins at the start of its input, and not now. To pass over that, ADD its Replicats with BEGIN NOW.",
        );
    }
    match input {
        Some(Some(stream)) => write_private(&home.input_file(name), &format!("{stream}\n"))?,
        Some(None) => drop(std::fs::remove_file(home.input_file(name))),
        None => {}
    }
    home.register(name, &added)
}

impl Console {
    async fn check_unmoved(&self, entry: &Entry, definition: &Definition, has_new_start: bool) -> Result<()> {
        let reports = self.reports(entry).await;
        let Some(report) = reports.iter().find(|report| report.kind != "unknown") else { return Ok(()) };
        let input = if report.is_sink() { Some(&report.stream) } else { report.input_stream.as_ref() };
        let has_new_input = definition.input.as_ref().is_some_and(|new| new.as_ref() != input);
        let has_new_table = definition.added.checkpoint_schema != entry.registration_or_new().checkpoint_schema;
        if !(has_new_start || has_new_input || has_new_table) {
            return Ok(());
        }
        if reports.iter().all(|report| report.reached.is_none()) {
            return report.unreached.clone().map_or(Ok(()), Err);
        }
        let anew = if entry.kind == Kind::Extract { "UNREGISTER" } else { "DELETE" };
        let fix =
            format!("START REPLICAT with AFTERCSN passes over changes. To begin anew, {anew} {entry}, and load again");
        Err(usage(format!("{entry} has begun, and its position cannot be moved like that"), fix))
    }

    pub(super) async fn add(&mut self, words: &mut Words<'_>) -> Result<()> {
        let kind = kind_of(words)?;
        let name = words.raw("the group's name")?.to_uppercase();
        let home = self.site.home()?;
        check_name("group", &name)?;
        if [MANAGER, "MANAGER", "ALL", "GGSCI", "GLOBALS"].contains(&&*name) {
            return Err(usage(format!("{name} has a meaning of its own"), "choose another name"));
        }
        let definition = Definition::read(&name, Registration::new(kind), words)?;
        if let Ok(entry) = inventory::find(&home, &name) {
            if entry.registration.is_some() || entry.kind != kind {
                return Err(Error::new(Code::NameTaken, format!("{entry} already exists"))
                    .remedy("ALTER it, or DELETE it first"));
            }
            check_stopped(&home, &entry)?;
            // An Extract's stream goes on where it stands, and says so.
            self.check_unmoved(&entry, &definition, kind == Kind::Replicat && definition.begins_now).await?;
        }
        let begins = kind == Kind::Extract && definition.begins_now && !matches!(definition.input, Some(Some(_)));
        store(&home, &name, definition).await?;
        say(format_args!("{kind} added."));
        if begins {
            begin_if_ready(&home, &name).await;
        }
        Ok(())
    }

    pub(super) async fn alter(&mut self, words: &mut Words<'_>) -> Result<()> {
        let chosen = self.choose(words)?;
        let home = self.site.home()?;
        for entry in &chosen.entries {
            let old = entry.registration_or_new();
            let name = &entry.name;
            let definition = Definition::read(name, old.clone(), &mut words.clone())?;
            check_stopped(&home, entry)?;
            self.check_unmoved(entry, &definition, definition.begins_now || definition.added.begin != old.begin)
                .await?;
            let begins = entry.kind == Kind::Extract && definition.begins_now;
            store(&home, name, definition).await?;
            say(format_args!("{} altered.", entry.kind));
            if begins {
                begin_if_ready(&home, name).await;
            }
        }
        Ok(())
    }

    async fn delete_group(&self, home: &Home, entry: &Entry) -> Result<()> {
        check_stopped(home, entry)?;
        let name = &entry.name;
        let has_run =
            home.run_marker(name).exists() || self.reports(entry).await.iter().any(|own| own.reached.is_some());
        if entry.kind == Kind::Replicat && has_run {
            entry.groups().map_err(|error| error.context("its checkpoints cannot be removed without its login"))?;
            crate::drop_group(home, name, true, false).await?;
        }
        let mut added = entry.registration_or_new();
        added.is_deleted = true;
        home.register(name, &added)?;
        Process::forget(home.folder(), name);
        say(format_args!("Deleted {entry}."));
        if entry.kind == Kind::Extract && has_run {
            say(format_args!("Its stream stays, and the source may keep its log for it, until UNREGISTER {entry}."));
        }
        Ok(())
    }

    pub(super) async fn delete(&mut self, words: &mut Words<'_>) -> Result<()> {
        let chosen = self.choose(words)?;
        let home = self.site.home()?;
        words.end()?;
        if chosen.is_wild
            && !chosen.entries.is_empty()
            && !words.is_forced
            && !self.input.confirm("Are you sure you want to delete all those groups")
        {
            return Err(usage("nothing was deleted", "answer y, or end the command in !"));
        }
        for entry in &chosen.entries {
            let outcome = self.delete_group(&home, entry).await;
            self.complain(outcome);
        }
        Ok(())
    }

    /// What follows the name says how Oracle's own capture is to be set up, which means nothing here.
    pub(super) async fn register(&mut self, words: &mut Words<'_>) -> Result<()> {
        let kind = kind_of(words)?;
        let name = words.raw("the group's name")?.to_uppercase();
        let home = self.site.home()?;
        let entry = find_any(&home, &name).filter(|entry| entry.kind == kind);
        entry.iter().try_for_each(|entry| check_stopped(&home, entry))?;
        match (&*words.verb, kind, entry) {
            (_, Kind::Replicat, _) => drop(say("A Replicat needs no registration.")),
            ("UNREGISTER", _, None) => return Err(inventory::no_such_group(&name)),
            ("UNREGISTER", _, Some(entry)) => {
                let question = "That removes its stream too, with the changes that it holds. Are you sure";
                if !(words.is_forced || (self.input.is_typed() && self.input.confirm(question))) {
                    return Err(usage("nothing was removed", "answer y, or end the command in !"));
                }
                crate::drop_group(&home, &name, true, false).await?;
                say(format_args!("Successfully unregistered {entry}."));
            }
            // Which it is to be, a capture or a pump, and from where on, only ADD says.
            (_, _, entry)
                if entry
                    .as_ref()
                    .is_none_or(|entry| entry.registration.as_ref().is_none_or(|added| added.is_deleted)) =>
            {
                say(format_args!(
                    "EXTRACT {name} registered. Its stream begins with ADD EXTRACT, or with its first START."
                ));
            }
            _ => {
                say(format_args!("EXTRACT {name} registered."));
                begin_if_ready(&home, &name).await;
            }
        }
        Ok(())
    }

    pub(super) fn define_trail(&self, words: &mut Words<'_>) -> Result<()> {
        let word = words.keyword();
        let path = words.value("the trail")?;
        let home = self.site.home()?;
        let mut owner = None;
        loop {
            match &*words.keyword() {
                "" => break,
                "EXTRACT" => owner = Some(inventory::find(&home, words.raw("the group's name")?)?),
                "MEGABYTES" | "SEQLEN" => drop(words.raw("its value")?),
                other => return Err(help::replaced(other).unwrap_or_else(|| words.unexpected(other))),
            }
        }
        let stream = stream_of_trail(path)?;
        let is_it = |other: &String| stream_of_trail(other) == Ok(stream);
        let has_it = |entry: &Entry| entry.registration_or_new().trails.iter().any(is_it);
        let Some(entry) = owner
            .or_else(|| entries(&home, false).into_iter().find(has_it))
            .filter(|entry| entry.kind == Kind::Extract)
        else {
            return Err(usage(format!("no Extract is known to write {path}"), "add EXTRACT name to the command"));
        };
        let mut added = entry.registration_or_new();
        added.trails.retain(|other| !is_it(other));
        added.trails.extend((words.verb != "DELETE").then(|| path.to_owned()));
        home.register(&entry.name, &added)?;
        say(match &*words.verb {
            "ADD" => format!("{word} added. It is stream {stream}."),
            "ALTER" => format!("{word} altered. A stream has no files, so their size has no effect."),
            _ => format!("{word} deleted. Stream {stream} stays until UNREGISTER {entry}."),
        });
        Ok(())
    }
}
