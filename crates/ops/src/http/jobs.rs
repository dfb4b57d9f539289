//! The commands that an operator starts from the page. Each runs as a process of its own, just as it would from a terminal,
//! so it may take hours, and its rows stay out of the server's log.

use crate::locked;
use crate::report::error_json;
use crate::site::Site;
use serde_json::{Value as Json, json};
use std::collections::BTreeMap;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use strait_params::SinkConfig;
use strait_runtime::process::now_ms;
use strait_runtime::{Code, Error, Result};

/// Of a command's output.
const KEPT_LINES: usize = 30;

pub enum Job {
    Replay,
    /// A source table's pattern.
    Load(String),
    Verify,
}

impl Job {
    fn name(&self) -> &'static str {
        match self {
            Self::Replay => "replay",
            Self::Load(_) => "load",
            Self::Verify => "verify",
        }
    }

    fn command(&self, site: &Site, sink: &SinkConfig) -> Command {
        let mut command = site.command(&[if matches!(self, Self::Replay) { "sink" } else { self.name() }]);
        let group = &sink.handle.name;
        match self {
            Self::Replay => command.arg("--replay").arg(&sink.discards.path).args(["--", group]).stdout(Stdio::piped()),
            Self::Load(table) => command.args(["--", group, table]).stdout(Stdio::piped()),
            // It prints rows. The page has its kept result instead.
            Self::Verify => command.args(["--", group]),
        };
        command.stderr(Stdio::piped());
        command
    }
}

struct Latest {
    name: &'static str,
    started_ms: i64,
    /// None while it runs.
    outcome: Option<Result<String>>,
}

/// Blocks.
fn run(mut command: Command) -> Result<String> {
    let output =
        command.output().map_err(|error| Error::new(Code::NotRunning, format!("cannot run strait: {error}")))?;
    let [said, log] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap_or_default());
    let lines: Vec<_> = said.lines().collect();
    let said = lines[lines.len().saturating_sub(KEPT_LINES)..].join("\n");
    if output.status.success() {
        return Ok(said);
    }
    let last_error =
        log.rfind("error: [").and_then(|at| Error::parse(log[at..].trim_start_matches("error: ").trim_end()));
    let error =
        last_error.unwrap_or_else(|| Error::new(Code::NotRunning, format!("it has ended with {}", output.status)));
    Err(Error { message: format!("{said}\n{}", error.message).trim_start().into(), ..error })
}

/// Each sink's latest, by its name.
#[derive(Clone, Default)]
pub struct Jobs(Arc<Mutex<BTreeMap<String, Latest>>>);

impl Jobs {
    pub fn start(&self, job: &Job, site: &Site, sink: &SinkConfig) -> Result<String> {
        let name = job.name();
        let group = sink.name.clone();
        let mut all = locked(&self.0);
        if let Some(running) = all.get(&group).filter(|latest| latest.outcome.is_none()) {
            let error = Error::new(Code::AlreadyRunning, format!("the {} of {group} is still running", running.name));
            return Err(error.remedy("wait until that has ended"));
        }
        let command = job.command(site, sink);
        let jobs = self.clone();
        let work = move || {
            let outcome = run(command);
            locked(&jobs.0).entry(group).and_modify(|latest| latest.outcome = Some(outcome));
        };
        std::thread::Builder::new().name("job".into()).spawn(work).map_err(Error::internal)?;
        all.insert(sink.name.clone(), Latest { name, started_ms: now_ms(), outcome: None });
        Ok(format!("{name} has begun"))
    }

    pub fn json(&self, group: &str) -> Json {
        locked(&self.0).get(group).map_or(Json::Null, |Latest { name, started_ms, outcome }| {
            let message = outcome.as_ref().and_then(|outcome| outcome.as_ref().ok());
            let error = outcome.as_ref().and_then(|outcome| outcome.as_ref().err()).map(error_json);
            json!({"name": name, "started_ms": started_ms, "is_running": outcome.is_none(), "message": message, "error": error})
        })
    }
}
