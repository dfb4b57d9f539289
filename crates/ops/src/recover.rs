//! `strait recover`: has a stream go on after its source's log is lost, and brings its targets level.
//!
//! **Invariant:** the stream passes the gap only in a batch that marks every table for a load, so no target can count as
//! following before it has had one. This command only records the user's consent, and then runs what would do the rest by
//! itself. After a crash, run it again, or start the groups as usual.

use crate::load::{LoadCommand, load};
use crate::run::while_running;
use crate::sources::{captures_of, with_source};
use crate::terminal::{require_consent, say};
use crate::wait::wait;
use std::time::Duration;
use strait_bus::LogLost;
use strait_capture::Capture;
use strait_params::{CaptureConfig, Group, Home, Input, LoadOptions, SinkConfig};
use strait_runtime::{Code, Error, Findings, Result, shell_word};
use strait_sink::Sink;

const POLL: Duration = Duration::from_millis(100);

pub async fn recover(home: &Home, name: &str, agreed: bool) -> Result<()> {
    let mut configs: Vec<_> = home.groups(name)?.iter().flat_map(|group| captures_of(home, group)).collect();
    configs.retain(|config| matches!(config.input, Input::Database(_)));
    configs.sort_by(|one, other| one.stream.cmp(&other.stream));
    configs.dedup_by(|one, other| one.stream == other.stream);
    if configs.is_empty() {
        return Err(Error::new(Code::Usage, format!("this home folder has no capture of {name}'s database"))
            .remedy("run this where that capture's file is"));
    }
    let mut findings = Findings::default();
    for config in configs {
        findings.keep(recover_stream(home, config, agreed).await);
    }
    findings.take_result()
}

async fn recover_stream(home: &Home, config: CaptureConfig, agreed: bool) -> Result<()> {
    let capture = Capture::new(config.clone())?;
    let stream = capture.stream();
    let state = stream.state().await?;
    if !capture.can_recover() || state.complete().is_none() {
        let why = if capture.can_recover() { "it has not begun" } else { "only PostgreSQL's and MySQL's can" };
        return Err(Error::new(Code::Usage, format!("stream {} cannot be recovered: {why}", stream.name()))
            .remedy("run `strait drop` on its groups, and start them again with empty target tables"));
    }
    let is_fed = |group: &Group| captures_of(home, group).iter().any(|capture| capture.stream == config.stream);
    let groups = home.files().into_iter().filter_map(|path| home.load(&path).ok()).flatten().filter(is_fed);
    let sink = |group| if let Group::Sink(sink) = group { Some(with_source(home, sink)) } else { None };
    let sinks: Vec<_> = groups.filter_map(sink).collect();
    let is_lost = state.log_lost.is_some() || is_log_lost(home, &capture).await?;
    match is_lost {
        true => accept_loss(&capture, &sinks, agreed).await?,
        false => drop(say(format_args!("The log of {} continues stream {}.", config.input, stream.name()))),
    }
    let levelling = async {
        await_progress(&capture).await?;
        let mut findings = Findings::default();
        for sink in &sinks {
            if sink.stream != config.stream {
                say(format_args!("{} is behind a pump. Start both, and run: strait wait {0}", sink.name));
            } else if findings
                .keep(bring_level(home, sink, is_lost).await.map_err(|error| error.context(&sink.name)))
                .is_some()
            {
                say(format_args!("{}: {} is level.", sink.name, sink.target));
            }
        }
        findings.take_result()
    };
    while_running(home, &[&capture], &[], levelling).await?;
    say(format_args!("To go on, start {} and its sinks again, or their `strait replicate`.", shell_word(&config.name)));
    Ok(())
}

/// For a stream whose capture has not looked since it stopped.
async fn is_log_lost(home: &Home, capture: &Capture) -> Result<bool> {
    match while_running(home, &[capture], &[], await_progress(capture)).await {
        Err(error) if error.code == Code::LogLost => Ok(true),
        outcome => outcome.map(|()| false),
    }
}

/// Returns once the stream has read something new, if only a heartbeat.
async fn await_progress(capture: &Capture) -> Result<()> {
    let mut first = None;
    loop {
        let state = capture.stream().state().await?;
        let reached = state.complete().map(|complete| (complete.csn, complete.time_ms));
        if *first.get_or_insert(reached) < reached && state.log_lost.is_none() {
            return Ok(());
        }
        tokio::time::sleep(POLL).await;
    }
}

async fn accept_loss(capture: &Capture, sinks: &[SinkConfig], agreed: bool) -> Result<()> {
    let stream = capture.stream();
    let finding = stream.state().await?.log_lost.filter(|finding| !finding.is_accepted);
    let Some(finding) = finding else { return Ok(()) };
    let targets: String = sinks.iter().map(|sink| format!("\n  {}", sink.target)).collect();
    say(format_args!(
        "{}.\nStream {} will go on from the source's present. Every target then gets the source's tables and rows as they \
         are now, and loses any that the source no longer has.{targets}",
        finding.message,
        stream.name()
    ));
    require_consent(agreed, "Go ahead?").await?;
    stream.set_log_lost(Some(&LogLost { is_accepted: true, ..finding })).await
}

/// `may_load` says that the user has agreed to a load of every table.
async fn bring_level(home: &Home, config: &SinkConfig, may_load: bool) -> Result<()> {
    let sink = Sink::new(config.clone())?.standing_by();
    let follow = async || while_running(home, &[], &[&sink], wait(home, &config.name, None, false)).await;
    match follow().await {
        // It loads only when it is asked to.
        Err(error) if error.code == Code::LoadNeeded && may_load && !config.initial_load => {
            let group = config.name.clone();
            let options = LoadOptions::default();
            load(home, &LoadCommand { group, tables: Vec::new(), overwrite: false, options, csv: None }).await?;
            follow().await
        }
        outcome => outcome,
    }
}
