//! `strait verify`.

use crate::run::the_sink;
use crate::sources::{source, source_of, with_source};
use crate::terminal::say;
use crate::verdict::keep_result;
use serde_json::json;
use std::cell::RefCell;
use strait_params::{Group, Home, TablePattern, is_same_place, selected_tables, table_patterns, url_login};
use strait_runtime::{Code, Error, Login, Result, shell_word};
use strait_sink::Sink;
use strait_verify::{Kind, Repair, TableReport};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Text,
    Json,
    Html,
}

pub struct VerifyRequest {
    /// Or with a target, the URL of a source.
    pub group: String,
    pub target: Option<String>,
    /// Patterns of source tables. With none, all are compared.
    pub tables: Vec<String>,
    pub repair: bool,
    pub delete_extra: bool,
    pub dry_run: bool,
    pub format: Format,
}

/// The name of the sink that keeps `target` in step with `source`. Only a stream can say which rows are in flight.
fn sink_between(home: &Home, source: &Login, target: &Login) -> Result<Option<String>> {
    let groups = home.files().into_iter().flat_map(|path| home.load(&path).unwrap_or_default());
    let joins_them = |group: &Group| {
        matches!(group, Group::Sink(config) if config.target.address() == target.address())
            && source_of(home, group).is_some_and(|own| own.address() == source.address())
    };
    let mut names: Vec<_> = groups.filter(joins_them).map(|group| group.name().to_owned()).collect();
    match names.len() {
        0 | 1 => Ok(names.pop()),
        _ => Err(Error::new(Code::Usage, format!("several sinks go from {source} to {target}"))
            .remedy(format!("name one: {}", names.join(", ")))),
    }
}

pub async fn verify(home: &Home, request: &VerifyRequest) -> Result<()> {
    let Some(target) = &request.target else { return verify_sinks(home, &request.group, request).await };
    let source = url_login(&request.group)?;
    let target = url_login(target)?;
    // One that has been dropped may have left its file.
    if let Some(sink) = sink_between(home, &source, &target)?
        && !Sink::new(the_sink(home, &sink)?)?.checkpoints().await?.is_empty()
    {
        return verify_sinks(home, &sink, request).await;
    }
    if request.repair || target.is_kafka() {
        let message = format!("no sink in {} goes from {source} to {target}", home.parameter_folder().display());
        return Err(Error::new(Code::Usage, message).remedy(
            "run it where `strait replicate` ran, or set STRAIT_HOME; a repair, and a topic, need their sink",
        ));
    }
    verify_databases(&source, &target, request).await
}

/// Prints what has not been printed yet. Gives the error that there is if any table is unsound.
fn conclude(reports: &[TableReport], format: Format) -> Option<Error> {
    let unsound = reports.iter().filter(|report| !report.is_sound()).count();
    match format {
        Format::Text => {}
        Format::Json => drop(say(json!({ "equal": unsound == 0, "tables": reports }))),
        Format::Html => drop(say(strait_verify::page(reports))),
    }
    let message = format!("{unsound} of {} tables differ, or could not be compared", reports.len());
    (unsound > 0).then(|| Error::new(Code::Differences, message))
}

async fn verify_databases(source: &Login, target: &Login, request: &VerifyRequest) -> Result<()> {
    if is_same_place(source, target) {
        return Err(Error::new(Code::Usage, format!("{target} is given twice")).remedy("name two databases"));
    }
    let mut reports = Vec::new();
    let take = |report: TableReport| {
        let _ = request.format == Format::Text && say(report.text(false));
        reports.push(report);
    };
    strait_verify::verify_unlinked(source, target, &selected_tables(&request.tables, source)?, take).await?;
    let fix = "if either is being written to, stop that and run this again. `strait replicate --overwrite` copies the source anew";
    conclude(&reports, request.format).map_or(Ok(()), |error| Err(error.remedy(fix)))
}

async fn verify_sinks(home: &Home, name: &str, request: &VerifyRequest) -> Result<()> {
    let mut reports = Vec::new();
    let mut ways = Vec::new();
    // The numbers of the reports whose rows can be repaired.
    let mut in_databases = Vec::new();
    let unmatched = RefCell::new(None::<Vec<TablePattern>>);
    for group in home.groups(name)? {
        let Group::Sink(config) = &group else { continue };
        // So that a run which fails, or is ended, does not leave an earlier one's verdict standing.
        keep_result(home, &config.name, &[], false);
        let source = source(&with_source(home, config.clone()))?.clone();
        let patterns = table_patterns(&request.tables, &source)?;
        unmatched.borrow_mut().get_or_insert_with(|| patterns.clone());
        let is_wanted = |table: &_| {
            unmatched.borrow_mut().iter_mut().for_each(|left| left.retain(|pattern| !pattern.matches(table)));
            patterns.is_empty() || patterns.iter().any(|pattern| pattern.matches(table))
        };
        let earlier = reports.len();
        let take = |report: TableReport| {
            let _ = request.format == Format::Text && say(report.text(request.dry_run));
            reports.push(report);
        };
        let repair = match (request.repair && !request.dry_run, request.delete_extra) {
            (false, _) => Repair::Nothing,
            (true, false) => Repair::KeepingExtra,
            (true, true) => Repair::Everything,
        };
        let sink = Sink::new(config.clone())?;
        if request.repair {
            sink.stream().state().await?.check_not_cut_over(sink.name())?;
        }
        let outcome = strait_verify::verify(&sink, &source, is_wanted, repair, take).await;
        keep_result(home, &config.name, &reports, outcome.is_ok() && patterns.is_empty());
        outcome?;
        if config.target.is_kafka() && reports[earlier..].iter().any(TableReport::differs) {
            ways.push(format!("publish what differs: strait load {} TABLE", shell_word(&config.name)));
        } else {
            in_databases.extend(earlier..reports.len());
        }
    }
    let unmatched: String =
        unmatched.into_inner().iter().flatten().map(|pattern| format!(": {pattern}")).take(1).collect();
    // A table that is not covered has no route either, and its own report says more.
    if reports.is_empty() || (!unmatched.is_empty() && reports.iter().all(TableReport::is_sound)) {
        let error = Error::new(Code::Usage, format!("{name} has no such tables to compare{unmatched}"));
        return Err(error.remedy("name a sink, or what `replicate` was called; --tables takes the source's names"));
    }
    let Some(error) = conclude(&reports, request.format) else { return Ok(()) };
    let command = format!("strait verify {} --repair", shell_word(name));
    let repairable = || in_databases.iter().map(|number| &reports[*number]);
    let has =
        |kind: Kind| repairable().flat_map(|report| &report.differences).any(|difference| difference.kind == kind);
    if has(Kind::Extra) && !request.delete_extra {
        ways.push(format!(
            "if nothing else writes to the tables with extra rows, delete those too: {command} --delete-extra"
        ));
    } else if repairable().any(TableReport::differs) {
        ways.push(command);
    }
    if reports.iter().any(|report| report.unknown > 0) {
        ways.push("start the sink, or see to what holds it up, and run this again".into());
    }
    Err(error.remedy(if ways.is_empty() { "see to the errors above".into() } else { ways.join("\n") }))
}
