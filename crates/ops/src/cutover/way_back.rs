//! `--reverse`: a stream from the target back to the source, which begins while the two are equal and so needs no load.

use super::Run;
use crate::replicate::{inspect, prepare};
use crate::run::while_running;
use crate::wait::wait;
use std::collections::BTreeSet;
use strait_bus::Cutover;
use strait_capture::Capture;
use strait_migration::OWN_PREFIX;
use strait_params::{FirstLoad, Home, LoadOptions, ReplicateRequest, Replication, replicated_name, selected_tables};
use strait_runtime::{Code, Error, Result, scrub, shell_word};
use strait_schemas::TableName;
use strait_sink::Sink;

pub struct WayBack(ReplicateRequest);

fn refusal(why: String) -> Error {
    Error::new(Code::Usage, format!("--reverse cannot work: {why}"))
        .remedy("leave it out, and start a capture of the target with files of your own before the application")
}

fn groups(plan: &Replication) -> Result<(Capture, Sink)> {
    let sink = plan.sinks.first().ok_or_else(|| Error::internal("no sink was planned"))?;
    Ok((Capture::new(plan.capture.clone())?, Sink::new(sink.clone())?))
}

impl WayBack {
    /// None unless it is asked for. `earlier` is the cut-over that this run goes on with.
    pub(super) async fn plan(run: &Run<'_>, earlier: Option<Cutover>) -> Result<Option<Self>> {
        if !run.request.reverse {
            return Ok(None);
        }
        let name = format!("{}_back", run.config.stream);
        let exists = !run.home.replicate_files(&name).is_empty();
        // It would bring the source all that the target has had since an earlier cut-over, such as a rehearsal.
        if exists && earlier.is_none() {
            return Err(refusal(format!("there is a stream {name} already")).remedy(format!("strait drop {name}")));
        }
        if !exists && earlier.is_some_and(|earlier| earlier.is_open) {
            let fix = "bring the old database level with `strait replicate --overwrite`, from the new one";
            return Err(refusal("the cut-over has ended, so the target may have been written to".into()).remedy(fix));
        }
        let urls = run.home.replicate_urls(&run.config);
        let [source, target] =
            urls.ok_or_else(|| refusal(format!("`strait replicate` did not write {}", run.sink.name())))?;
        let login = run.sink.target();
        let mut tables = BTreeSet::new();
        for table in run.sink.mapped_tables().await? {
            // A masked or converted value would take the place of the real one.
            if !table.is_verbatim || replicated_name(&table.target, login, &run.source) != table.source {
                return Err(refusal(format!("{} is not replicated whole and under its own name", table.source)));
            }
            tables.insert(table.target);
        }
        let usual = selected_tables(&[], login)?;
        let is_usual =
            |name: &TableName| !name.table.starts_with(OWN_PREFIX) && usual.iter().any(|pattern| pattern.matches(name));
        let present = strait_databases::connect_to_source(login).await?.table_names().await?;
        let is_everything = tables == present.into_iter().filter(is_usual).collect();
        let list = tables.iter().map(TableName::pattern).collect::<Vec<_>>().join(",");
        Ok(Some(Self(ReplicateRequest {
            source: target,
            targets: vec![source],
            name: Some(name),
            tables: if is_everything { Vec::new() } else { vec![list] },
            excluded: Vec::new(),
            excluded_columns: Vec::new(),
            column_types: Vec::new(),
            first_load: FirstLoad::None,
            agreed: false,
            with_ddl: true,
            load: LoadOptions::default(),
        })))
    }

    pub fn command(&self) -> String {
        let request = &self.0;
        let urls = [&request.source].into_iter().chain(&request.targets).map(|url| shell_word(scrub(url.expose())));
        let name = request.name.iter().map(|name| format!("--name {}", shell_word(name)));
        let tables = request.tables.iter().map(|list| format!("--tables {}", shell_word(list)));
        format!("strait replicate {}", urls.chain(name).chain(tables).collect::<Vec<_>>().join(" "))
    }

    pub async fn check(&self, home: &Home) -> Result<()> {
        let (capture, sink) = groups(&self.0.plan(home)?)?;
        let mut findings = inspect(&capture, &[sink]).await?.findings;
        // Those tables are altered when it begins.
        findings.errors.retain(|error| error.code != Code::ReplicaIdentity);
        findings.take_result().map_err(|error| error.context("on the way back"))
    }

    /// Runs the stream until its sink has checkpoints. A later `strait replicate` then resumes, and loads nothing.
    pub async fn begin(&self, home: &Home) -> Result<()> {
        let plan = self.0.plan(home)?;
        let (capture, sink) = groups(&plan)?;
        prepare(&capture, std::slice::from_ref(&sink), true).await?;
        plan.save()?;
        let begun = while_running(home, &[&capture], &[&sink], wait(home, &plan.name, None, false)).await;
        begun.map_err(|error| error.context("on the way back"))
    }
}
