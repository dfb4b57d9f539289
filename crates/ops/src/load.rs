//! `strait load`.

use crate::process::Process;
use crate::republish::republish;
use crate::run::{service, the_sink};
use crate::sources::{source, with_source};
use crate::state::State;
use crate::terminal::say;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use strait_bus::LoadRecord;
use strait_params::{Group, Home, LoadOptions, table_patterns};
use strait_runtime::process::shutdown_on_signal;
use strait_runtime::{Code, Error, Result, Shutdown, shell_word};
use strait_sink::{Checkpoint, LoadRequest, Sink, TableState};

const POLL: Duration = Duration::from_millis(500);
/// A running sink takes a request up well within this.
const PATIENCE: Duration = Duration::from_secs(20);

pub struct LoadCommand {
    pub group: String,
    /// Patterns of source tables. With none, all are loaded.
    pub tables: Vec<String>,
    pub overwrite: bool,
    pub options: LoadOptions,
    /// The folder for files, which are then written in place of the target.
    pub csv: Option<PathBuf>,
}

pub async fn load(home: &Home, command: &LoadCommand) -> Result<()> {
    let name = &command.group;
    if let Some(folder) = &command.csv {
        let mut config = with_source(home, the_sink(home, name)?);
        source(&config)?;
        config.load.rate = command.options.rate.or(config.load.rate);
        let service = service(home, &config.name);
        let shown = shell_word(folder.to_string_lossy());
        let loader = Sink::new(config)?.write_files(folder, &service).await?;
        say(format_args!(
            "Load the files, in {shown}, with: {loader}\nThen run: strait sink {name} --from-files {shown}"
        ));
        return Ok(());
    }
    let mut asked = Vec::new();
    let mut unmatched = command.tables.clone();
    let groups = home.groups(name)?;
    let captures = groups.iter().map(|group| if let Group::Capture(config) = group { Some(config) } else { None });
    if let Some(captures) = captures.collect::<Option<Vec<_>>>() {
        return republish(name, &captures, &command.tables, command.options.rate).await;
    }
    for group in groups {
        let Group::Sink(config) = group else { continue };
        let mut config = with_source(home, config);
        config.handle.is_managed = Process::find(home.folder(), &config.name).is_some();
        let tables = table_patterns(&command.tables, source(&config)?)?;
        let sink = Sink::new(config.clone())?;
        let request = LoadRequest { tables, overwrites: command.overwrite, options: command.options };
        let Some(record) = sink.prepare_load(&request).await? else { continue };
        let state = sink.stream().state().await?;
        let login = source(&config)?;
        let names = || record.tables.iter().filter_map(|(id, _)| state.tables.get(id)).map(|table| &table.def.name);
        unmatched.retain(|list| {
            let patterns = table_patterns(std::slice::from_ref(list), login).unwrap_or_default();
            !patterns.iter().all(|pattern| names().any(|name| pattern.matches(name)))
        });
        asked.push((sink.only_loading(), record));
    }
    if asked.is_empty() || !unmatched.is_empty() {
        let error =
            Error::new(Code::Usage, format!("{name} has no table {} to load", unmatched.join(", ")).replace("  ", " "));
        return Err(error.remedy("name a sink, or what `replicate` was called, and tables by the source's names"));
    }
    let shutdown = shutdown_on_signal()?;
    for (sink, record) in &asked {
        sink.stream().ask_for_load(record).await?;
    }
    for (sink, record) in &asked {
        if shutdown.run_until_cancelled(await_load(home, sink, record, &shutdown)).await.transpose()?.is_none() {
            let error = Error::new(Code::Timeout, "the load has not ended");
            return Err(error.remedy("it goes on whenever the sink runs; see `strait status`"));
        }
    }
    Ok(())
}

/// Loads the tables itself if no process runs the sink.
async fn await_load(home: &Home, sink: &Sink, record: &LoadRecord, shutdown: &Shutdown) -> Result<()> {
    let name = sink.name();
    let started = Instant::now();
    let mut said = None;
    let mut was_running = false;
    let mut has_run = false;
    loop {
        let state = sink.stream().state().await?;
        let rows = sink.checkpoints().await?;
        let status = state.status(name);
        let is_running = State::of(status).is_up();
        let taken: Vec<&Checkpoint> = rows.iter().filter(|row| row.load.request >= record.number).collect();
        let is_left = |(id, _): &&(_, _)| state.tables.get(id).is_some_and(|table| table.left.is_none());
        let is_taken = taken.len() >= record.tables.iter().filter(is_left).count();
        let is_done = |row: &&Checkpoint| !(row.awaits_load() || (is_running && row.state == TableState::Loading));
        if is_taken && taken.iter().all(is_done) {
            let count = taken.len();
            let rows = taken.iter().map(|row| row.counters.loaded_rows).sum::<i64>();
            let start = sink.config().handle.start_sink();
            let next = if is_running { String::new() } else { format!(" To follow the source, run: {start}") };
            say(format_args!(
                "{name}: loaded {rows} rows into {count} table{}.{next}",
                if count == 1 { "" } else { "s" }
            ));
            return Ok(());
        }
        let detail = status.and_then(|status| status.detail.clone());
        if was_running && State::of(status) == State::Failed {
            let error =
                Error::new(Code::Timeout, format!("{name} has stopped on an error: {}", detail.unwrap_or_default()));
            return Err(error.remedy("the load goes on when the sink is started again"));
        }
        if !is_running && !has_run {
            match sink.run(service(home, name), shutdown).await {
                Err(error) if error.code == Code::Replaced => {}
                ran => has_run = ran.map(|()| true)?,
            }
        } else if !is_running {
            return Err(Error::new(Code::Usage, format!("{name} has not loaded all the tables"))
                .remedy("see its warnings above"));
        }
        was_running |= is_running;
        let stale = "the sink has not taken up every table; restart it if its file has been changed since it started";
        let news = detail.filter(|_| is_running).or((!is_taken && started.elapsed() > PATIENCE).then(|| stale.into()));
        if let Some(news) = news.filter(|news| said.as_ref() != Some(news)) {
            tracing::info!("{name}: {}", said.insert(news));
        }
        tokio::time::sleep(POLL).await;
    }
}
