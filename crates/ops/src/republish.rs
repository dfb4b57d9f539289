//! `strait load` on a capture, which then publishes tables' rows again.

use crate::state::State;
use crate::terminal::say;
use std::time::Duration;
use strait_bus::{LoadRecord, Stream, TableRecord};
use strait_params::{CaptureConfig, Input, table_patterns};
use strait_runtime::process::now_ms;
use strait_runtime::{Code, Error, Result};

const POLL: Duration = Duration::from_millis(200);

/// The request for one of a capture's streams. None if that has no such tables.
async fn prepare(
    capture: &CaptureConfig,
    stream: &Stream,
    tables: &[String],
    rate: Option<u64>,
) -> Result<Option<LoadRecord>> {
    let name = &capture.name;
    let Input::Database(source) = &capture.input else {
        let error = Error::new(Code::Usage, format!("{name} is a pump, which cannot read the source's tables"));
        return Err(error.remedy("name a sink, or the capture that reads the database"));
    };
    let state = stream.state().await?;
    if state.complete().is_none() || state.final_csn().is_some() {
        let error = Error::new(Code::Usage, format!("stream {} does not follow its source", stream.name()));
        return Err(error.remedy(format!("start {name} first, as a capture of changes")));
    }
    let patterns = table_patterns(tables, source)?;
    let is_named = |record: &&TableRecord| {
        record.left.is_none()
            && (patterns.is_empty() || patterns.iter().any(|one| one.matches(&record.source_def().name)))
    };
    let tables: Vec<_> = state.tables.values().filter(is_named).map(|record| (record.def.id, String::new())).collect();
    let latest = state.loads_of(name).map(|load| load.number).max().unwrap_or(0);
    Ok((!tables.is_empty()).then(|| LoadRecord {
        sink: name.clone(),
        number: now_ms().max(latest + 1),
        tables,
        overwrites: false,
        rate,
        parallelism: None,
    }))
}

async fn await_rows(stream: &Stream, request: &LoadRecord) -> Result<()> {
    let name = &request.sink;
    loop {
        let state = stream.state().await?;
        let records = request.tables.iter().filter_map(|(table, _)| state.tables.get(table));
        let answer = |record: &TableRecord| record.republished.clone().filter(|done| done.request >= request.number);
        let answers: Option<Vec<_>> = records.filter(|record| record.left.is_none()).map(answer).collect();
        if let Some(answers) = answers {
            if let Some(why) = answers.iter().find_map(|answer| answer.failure.as_ref()) {
                return Err(Error::new(Code::SourceSetup, format!("{name} could not read every table: {why}")));
            }
            let plural = if answers.len() == 1 { "" } else { "s" };
            say(format_args!(
                "{name}: published the rows of {} table{plural} in stream {}",
                answers.len(),
                stream.name()
            ));
            return Ok(());
        }
        let own = State::of(state.status(name));
        if let Some(leader) = state.stream.as_ref().map(|record| &record.capture).filter(|_| own == State::Standby) {
            let error = Error::new(Code::Usage, format!("{name} only stands by, and publishes the rows once it leads"));
            return Err(error.remedy(format!("name the capture that runs, such as {leader}")));
        }
        if !own.is_up() {
            let error = Error::new(Code::Timeout, format!("{name} is not running"));
            return Err(error.remedy("it publishes the rows once it is started"));
        }
        tokio::time::sleep(POLL).await;
    }
}

/// `captures` are the trails of one Extract.
pub async fn republish(group: &str, captures: &[&CaptureConfig], tables: &[String], rate: Option<u64>) -> Result<()> {
    let mut asked = Vec::new();
    let mut unmatched = tables.to_vec();
    for capture in captures {
        let stream = Stream::new(&capture.bus, &capture.stream)?;
        for list in std::mem::take(&mut unmatched) {
            let is_known = prepare(capture, &stream, std::slice::from_ref(&list), rate).await?.is_some();
            unmatched.extend((!is_known).then_some(list));
        }
        asked.extend(prepare(capture, &stream, tables, rate).await?.map(|request| (stream, request)));
    }
    if asked.is_empty() || !unmatched.is_empty() {
        let error = Error::new(Code::Usage, format!("{group} captures no table {}", unmatched.join(", ")));
        return Err(error.remedy("name tables by the source's names"));
    }
    for (stream, request) in &asked {
        stream.ask_for_load(request).await?;
    }
    for (stream, request) in &asked {
        await_rows(stream, request).await?;
    }
    Ok(())
}
