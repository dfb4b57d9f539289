//! INFO, STATUS and STATS, in the layouts that monitoring scripts parse.

use super::control::running_manager;
use super::words::Words;
use super::{Chosen, Console};
use crate::inventory::{Entry, entries, parameter_file};
use crate::journal::{event_file, report_file};
use crate::manager::clock_text;
use crate::observer::look_once;
use crate::process::Process;
use crate::report::{Reached, Report};
use crate::state::State;
use crate::stats::{Baseline, Layout, Period, statistics};
use crate::terminal::{say, table};
use futures_util::future::join_all;
use std::fmt::Write;
use strait_params::{Group, Input, Kind, NamePart};
use strait_runtime::Result;
use strait_runtime::clock::local_text;
use strait_runtime::process::now_ms;
use strait_schemas::Engine;

const INDENT: &str = "                     ";

fn status_word(reports: &[Report]) -> &'static str {
    let word = |report: &Report| match (report.state, report.process.as_ref().is_some_and(|process| process.is_running))
    {
        (State::Starting, _) => (1, "STARTING"),
        (state, is_running) if state.is_up() || is_running => (2, "RUNNING"),
        (State::Failed | State::Down, _) => (0, "ABENDED"),
        (State::Unknown, _) if report.kind != "unknown" && report.process.is_none() => (3, "UNKNOWN"),
        _ => (4, "STOPPED"),
    };
    reports.iter().map(word).min().map_or("STOPPED", |(_, word)| word)
}

/// Its lag, and the time since it was heard from. One that has never run has neither.
fn times(reports: &[Report]) -> (String, String) {
    let lag = reports.iter().filter_map(Report::lag_seconds).max_by(f64::total_cmp).map(|seconds| seconds as i64);
    let silence = reports.iter().filter_map(|report| report.heard_ms).min().map(|heard| (now_ms() - heard) / 1000);
    let is_unreached = reports.iter().any(|report| report.unreached.is_some() && report.process.is_some());
    let text = |seconds: Option<i64>| seconds.or((!is_unreached).then_some(0)).map_or("unknown".into(), clock_text);
    (text(lag), text(silence))
}

fn source_time(reached: Option<Reached>) -> String {
    let time_ms = reached.map(|reached| reached.time_ms).filter(|time_ms| *time_ms > 0);
    time_ms.map_or("First Record".into(), |ms| format!("{}.{:03}000", local_text(ms), ms % 1000))
}

/// A stream stands for a trail of one file, and the offset of its commit records for the RBA.
fn trail_file(stream: &str) -> String {
    format!("./dirdat/{stream}000000000")
}

fn rba(reached: Option<Reached>) -> i64 {
    reached.map_or(0, |reached| reached.cursor.offset)
}

fn read_checkpoint(group: &Group, reached: Option<Reached>) -> String {
    let time = source_time(reached);
    let csn = reached.map_or(0, |reached| reached.csn);
    let input = match group {
        Group::Sink(config) => &config.stream,
        Group::Capture(config) => match &config.input {
            Input::Stream(input) => input,
            Input::Database(login) => {
                let log = match login.engine() {
                    Some(Engine::Postgres) => "PostgreSQL Write-Ahead Log",
                    Some(Engine::MySql) => "MySQL Binary Log",
                    _ => "Oracle Integrated Redo Logs",
                };
                return format!("{log}\n{INDENT}{time}\n{INDENT}SCN {}.{} ({csn})", csn >> 32, csn & 0xffff_ffff);
            }
        },
    };
    format!("File {}\n{INDENT}{time}  RBA {}", trail_file(input), rba(reached))
}

fn checkpoints(report: &Report) -> String {
    let reached = report.reached;
    let side = if report.is_sink() { "Read" } else { "Write" };
    let time = source_time(reached);
    let csn = reached.map_or(0, |reached| reached.csn);
    let place = format!(
        "    Sequence #: 0\n    RBA: {}\n    Timestamp: {time}\n    CSN: {csn}\n    Stream: {}",
        rba(reached),
        report.stream
    );
    format!(
        "\n{side} Checkpoint #1\n\n  Startup Checkpoint (where a start would resume):\n{place}\n\n  \
         Current Checkpoint (complete up to here):\n{place}\n"
    )
}

fn table_list(report: &Report) -> String {
    let heading = ["Table", "Target", "State", "Changes", "Worker"].map(String::from).to_vec();
    let rows = report.tables.iter().map(|own| {
        let target = own.target.clone().unwrap_or_else(|| report.stream.clone());
        vec![
            own.source.clone(),
            target,
            own.state.as_str().into(),
            own.counters.changes().to_string(),
            own.owner.clone(),
        ]
    });
    table(&[heading].into_iter().chain(rows).collect::<Vec<_>>())
}

#[derive(Default)]
struct Options {
    has_detail: bool,
    has_checkpoints: bool,
    /// Whether a wildcard takes loads, and whether it takes the others.
    takes: (bool, bool),
}

impl Options {
    fn read(words: &mut Words<'_>) -> Result<Self> {
        let mut options = Self { takes: (false, true), ..Self::default() };
        loop {
            match &*words.keyword() {
                "" => return Ok(options),
                "DETAIL" => options.has_detail = true,
                "SHOWCH" => options.has_checkpoints = true,
                "TASKS" => options.takes = (true, false),
                "ALLPROCESSES" => options.takes = (true, true),
                count if options.has_checkpoints && count.parse::<u32>().is_ok() => {}
                other => return Err(words.unexpected(other)),
            }
        }
    }

    fn takes(&self, entry: &Entry) -> bool {
        if entry.is_task() { self.takes.0 } else { self.takes.1 }
    }
}

impl Console {
    pub(super) async fn reports(&self, entry: &Entry) -> Vec<Report> {
        match &entry.groups {
            Ok(groups) => look_once(self.home(), groups).await,
            Err(error) => vec![
                Report::broken(entry.name.clone(), error.clone()).with_process(Process::find(self.home(), &entry.name)),
            ],
        }
    }

    async fn all_reports(&self, entries: Vec<Entry>) -> Vec<(Entry, Vec<Report>)> {
        let reports = join_all(entries.iter().map(|entry| self.reports(entry))).await;
        entries.into_iter().zip(reports).collect()
    }

    pub(super) fn info_manager(&self) -> Result<()> {
        say(running_manager(self.home()).map_or("Manager is DOWN!".into(), |Process { record, .. }| {
            let place =
                record.control.map_or("unknown".into(), |(address, _)| format!("{}.{}", address.ip(), address.port()));
            format!("Manager is running (IP port {place}, Process ID {}).", record.pid)
        }));
        Ok(())
    }

    pub(super) async fn info_all(&self, words: &mut Words<'_>) -> Result<()> {
        let options = Options::read(words)?;
        let manager = if running_manager(self.home()).is_ok() { "RUNNING" } else { "STOPPED" };
        say(format_args!(
            "Program     Status      Group       Lag at Chkpt  Time Since Chkpt\n\nMANAGER     {manager}"
        ));
        let entries = entries(&self.site.home()?, false).into_iter().filter(|entry| options.takes(entry)).collect();
        for (Entry { kind, name, .. }, reports) in self.all_reports(entries).await {
            let (lag, silence) = times(&reports);
            say(format_args!("{kind:<11} {:<11} {name:<11} {lag:<13} {silence}", status_word(&reports)));
        }
        Ok(())
    }

    fn describe(&self, entry: &Entry, reports: &[Report], options: &Options) -> Result<String, std::fmt::Error> {
        let Entry { kind, name, .. } = entry;
        let process = Process::find(self.home(), &entry.name);
        let (lag, silence) = times(reports);
        let start = match &process {
            Some(process) => format!("Last Started {:.16}", local_text(process.record.started_ms)),
            None => format!("Initialized  {:.16}", local_text(now_ms())),
        };
        let mut text = format!("{kind:<10} {name:<9} {start}   Status {}\n", status_word(reports));
        writeln!(text, "Checkpoint Lag       {lag} (updated {silence} ago)")?;
        if let Some(process) = process.filter(|process| process.is_running) {
            writeln!(text, "Process ID           {}", process.record.pid)?;
        }
        let place = entry
            .groups
            .iter()
            .flatten()
            .zip(reports)
            .map(|(group, report)| read_checkpoint(group, report.reached))
            .next();
        writeln!(text, "Log Read Checkpoint  {}", place.unwrap_or("Not Available".into()))?;
        if entry.is_task() {
            writeln!(
                text,
                "Task                 {}",
                if *kind == Kind::Extract { "SOURCEISTABLE" } else { "SPECIALRUN" }
            )?;
        }
        for report in reports {
            if options.has_checkpoints && report.kind != "unknown" {
                text += &checkpoints(report);
            }
            if options.has_detail && report.kind != "unknown" {
                writeln!(text, "\nStream               {}\nDatabase             {}", report.stream, report.database)?;
                writeln!(text, "\n{}", table_list(report))?;
            }
            for remark in crate::status::remarks(report).iter().filter(|_| options.has_detail) {
                writeln!(text, "{remark}")?;
            }
        }
        if options.has_detail {
            writeln!(text, "\nReport file          {}", report_file(self.home(), name).display())?;
            writeln!(text, "Parameter file       {}", parameter_file(self.home(), name).display())?;
            writeln!(text, "Error log            {}", event_file(self.home()).display())?;
        }
        Ok(text)
    }

    pub(super) async fn info(&self, words: &mut Words<'_>) -> Result<()> {
        let Chosen { mut entries, is_wild } = self.choose(words)?;
        let options = Options::read(words)?;
        entries.retain(|entry| !is_wild || options.takes(entry));
        for (entry, reports) in self.all_reports(entries).await {
            match &*words.verb {
                "STATUS" => say(format_args!("{entry}: {}", status_word(&reports))),
                _ => say(self.describe(&entry, &reports, &options).map_err(strait_runtime::Error::internal)?),
            };
        }
        Ok(())
    }

    pub(super) async fn info_trails(&self, words: &mut Words<'_>) -> Result<()> {
        words.next();
        let pattern = NamePart {
            text: words.next().unwrap_or("*").rsplit(['/', '\\']).next().unwrap_or("*").into(),
            quoted: true,
        };
        words.end()?;
        let extracts = entries(&self.site.home()?, false)
            .into_iter()
            .filter(|entry| entry.kind == Kind::Extract && !entry.is_task());
        let mut count = 0;
        for (entry, reports) in self.all_reports(extracts.collect()).await {
            let added = entry.registration_or_new().trails;
            let added =
                added.iter().filter_map(|path| Some((strait_params::stream_of_trail(path).ok()?, path.clone())));
            let written = reports
                .iter()
                .filter(|report| report.kind != "unknown")
                .map(|report| (&*report.stream, format!("./dirdat/{}", report.stream)));
            for (stream, path) in written.chain(added).collect::<std::collections::BTreeMap<_, _>>() {
                let rba = rba(reports.iter().find(|report| report.stream == stream).and_then(|report| report.reached));
                if pattern.matches(stream) {
                    count += 1;
                    say(format_args!(
                        "       Extract Trail: {path}\n              Stream: {stream}\n             Extract: {}\n               \
                         Seqno: 0\n                 RBA: {rba}\n",
                        entry.name
                    ));
                }
            }
        }
        if count == 0 {
            say("No trails match.");
        }
        Ok(())
    }

    pub(super) async fn stats(&mut self, words: &mut Words<'_>) -> Result<()> {
        let chosen = self.choose(words)?;
        self.stats_of(&chosen, words).await
    }

    pub(super) async fn stats_of(&mut self, chosen: &Chosen, words: &mut Words<'_>) -> Result<()> {
        let mut layout = Layout::default();
        let mut resets = false;
        loop {
            match &*words.keyword() {
                "" => break,
                "TOTAL" => layout.periods.push(Period::Total),
                "DAILY" => layout.periods.push(Period::Daily),
                "HOURLY" => layout.periods.push(Period::Hourly),
                "LATEST" => layout.periods.push(Period::Latest),
                "RESET" => resets = true,
                option @ ("TABLE" | "TOTALSONLY") => {
                    layout.is_summed |= option == "TOTALSONLY";
                    layout.tables = Some(NamePart { text: words.raw("the table")?.replace('"', ""), quoted: false });
                }
                "REPORTRATE" => {
                    layout.rate = Some(match &*words.keyword() {
                        "HR" => ("hour", 3600.0),
                        "MIN" => ("minute", 60.0),
                        "SEC" => ("second", 1.0),
                        other => return Err(words.unexpected(other)),
                    });
                }
                "REPORTDETAIL" | "NOREPORTDETAIL" | "REPORTCDR" => {}
                other => return Err(words.unexpected(other)),
            }
        }
        let entries = chosen.entries.iter().filter(|entry| !(chosen.is_wild && entry.is_task())).cloned().collect();
        for (entry, reports) in self.all_reports(entries).await {
            say(format_args!("Sending STATS request to {entry} ...\n"));
            let shown =
                statistics(&reports, &layout, &Baseline::read(self.home(), &entry.name)).and_then(
                    |text| match resets {
                        true => statistics(&reports, &layout, &Baseline::reset(self.home(), &entry.name, &reports)?),
                        false => Ok(text),
                    },
                );
            self.complain(shown.map(say).map(drop));
        }
        Ok(())
    }
}
