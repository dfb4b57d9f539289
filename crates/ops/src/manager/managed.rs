//! A group's process under the manager. It does its own logging and locking, so it does not need the manager to live.

use crate::http::{Server, answer, metrics_routes};
use crate::inventory;
use crate::journal::{self, log_error, ogg};
use crate::monitor::{Monitor, Subjects};
use crate::observer::look_once;
use crate::process;
use crate::process::Claim;
use crate::run::{self, Services};
use crate::site::Site;
use crate::stats::{Baseline, Layout, Period, statistics};
use axum::routing::post;
use axum::{Json, Router};
use std::convert::Infallible;
use std::path::Path;
use std::time::Duration;
use strait_params::{Group, Home, Kind, SinkConfig, check_name};
use strait_runtime::process::shutdown_on_signal;
use strait_runtime::{Code, Error, Phase, Result, Shutdown};
use strait_sink::Start;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};

/// Counts for the report are not worth holding up a stop for.
const LAST_LOOK: Duration = Duration::from_secs(3);

/// SEND HANDLECOLLISIONS or its opposite, and who is told once the sink has stopped for it.
type Toggling = (bool, oneshot::Sender<()>);

async fn write_statistics(home: &Path, name: &str, groups: &[Group]) -> Result<String> {
    let layout = Layout { periods: vec![Period::Total], ..Layout::default() };
    let text = statistics(&look_once(home, groups).await, &layout, &Baseline::default())?;
    journal::append_to_report(home, name, &format!("\n{text}\n"));
    Ok("Request processed.".into())
}

struct Run<'a> {
    site: &'a Site,
    kind: Kind,
    name: String,
    claim: Claim,
    services: Services,
    shutdown: &'a Shutdown,
}

impl<'a> Run<'a> {
    async fn claim(site: &'a Site, kind: Kind, name: &str, start: Start, shutdown: &'a Shutdown) -> Result<Self> {
        let name = name.to_uppercase();
        if process::is_in_use(&site.folder, &name) {
            return Err(process::already_running(format_args!("{kind} {name}")));
        }
        let claim = Claim::take(&site.folder, &name, start.after).await?;
        Ok(Self { site, kind, name, claim, services: Services::default(), shutdown })
    }

    fn finish(&self, outcome: Result<()>) -> Result<()> {
        let Self { kind, name, .. } = self;
        match &outcome {
            Ok(()) => tracing::info!(ogg = ogg::stopped(*kind), "{kind} {name} stopped normally."),
            Err(error) => {
                log_error(error);
                tracing::error!(ogg = ogg::ABENDING, "PROCESS ABENDING.");
            }
        }
        self.claim.finish(&outcome);
        outcome
    }

    /// Keeps the record in step with the services.
    async fn keep_record(&self) -> Infallible {
        let Self { kind, name, .. } = self;
        let mut noted = None;
        let mut has_started = false;
        loop {
            let status =
                self.services.status().filter(|status| !matches!(status.phase, Phase::Stopped | Phase::Failed));
            let now = status.map(|status| (status.phase, status.detail.filter(|_| status.phase == Phase::Retrying)));
            if let Some((phase, detail)) = now.filter(|now| noted.as_ref() != Some(now)) {
                if phase == Phase::Running && !std::mem::replace(&mut has_started, true) {
                    tracing::info!(ogg = ogg::started(*kind), "{kind} {name} started.");
                }
                let written = self.claim.update(|record| {
                    record.phase = phase;
                    record.detail = detail.clone();
                    record.pending_after.take_if(|_| has_started);
                });
                noted = written.ok().map(|()| (phase, detail));
            }
            sleep(if self.services.are_ready() { Duration::from_secs(1) } else { process::POLL }).await;
        }
    }

    fn control_routes(&self, groups: &[Group], toggles: mpsc::Sender<Toggling>) -> Router {
        let home = self.site.folder.clone();
        let name = self.name.clone();
        let groups = groups.to_vec();
        let report = move || async move { answer(write_statistics(&home, &name, &groups).await) };
        let toggle = move |Json(handles): Json<bool>| async move {
            let (done, stopped) = oneshot::channel();
            let is_taken = toggles.send((handles, done)).await.is_ok() && stopped.await.is_ok();
            let ending = || Error::new(Code::NotRunning, "it is ending");
            answer(is_taken.then(|| "Request processed.".into()).ok_or_else(ending))
        };
        Router::new().route("/control/report", post(report)).route("/control/collisions", post(toggle))
    }

    /// A toggle takes effect as an edit and a restart would, between two transactions.
    async fn sink(
        &self,
        home: &Home,
        mut config: SinkConfig,
        mut start: Start,
        toggles: &mut mpsc::Receiver<Toggling>,
    ) -> Result<()> {
        loop {
            let stop = self.shutdown.child_token();
            let mut asked = None;
            let mut has_moved = false;
            let listening = async {
                asked = toggles.recv().await;
                has_moved = self.services.are_ready();
                stop.cancel();
                std::future::pending().await
            };
            let running = run::sink(home, config.clone(), (start, None), &self.services, &stop);
            tokio::select! { outcome = running => outcome?, never = listening => never }
            let Some((handles, done)) = asked.filter(|_| !self.shutdown.is_cancelled()) else { return Ok(()) };
            let word = if handles { "HANDLECOLLISIONS" } else { "NOHANDLECOLLISIONS" };
            tracing::info!("{word} now holds for every table, until the next start");
            for rule in &mut config.maps {
                rule.toggles.set(word);
            }
            config.discards.starts_afresh = false;
            start = Start { after: start.after.filter(|_| !has_moved), ..Start::default() };
            let _ = done.send(());
        }
    }

    /// Gives RMTTASK's sink, if that is to run now.
    async fn work(&self, home: &Home, groups: &[Group], start: Start) -> Result<Option<SinkConfig>> {
        let server = Server::bind("127.0.0.1:0").await?;
        let (toggle, mut toggles) = mpsc::channel(1);
        self.claim.update(|record| record.control = Some((server.address, server.key().expose().into())))?;
        let metrics = metrics_routes(Monitor::new(Subjects::Groups(self.site.folder.clone(), groups.into())));
        tracing::info!("health and metrics are at http://{}", server.address);
        let _serving = server.serve(self.services.health_routes(), metrics.merge(self.control_routes(groups, toggle)));
        let working = async {
            match groups {
                [Group::Sink(config)] => self.sink(home, config.clone(), start, &mut toggles).await.map(|()| None),
                _ => run::capture(home, groups, None, &self.services, self.shutdown).await,
            }
        };
        let outcome = tokio::select! { outcome = working => outcome, never = self.keep_record() => match never {} };
        let _ = timeout(LAST_LOOK, write_statistics(&self.site.folder, &self.name, groups)).await;
        outcome
    }

    async fn run(&self, start: Start) -> Result<()> {
        let Self { site, kind, name, .. } = self;
        journal::begin_report(&site.folder, name, false)?;
        tracing::info!(ogg = ogg::starting(*kind), "{kind} {name} starting.");
        crate::telemetry::export_traces(if *kind == Kind::Extract { "capture" } else { "sink" })?;
        let home = site.home()?;
        let groups = inventory::find(&home, name)?.groups;
        home.read(&inventory::parameter_file(&site.folder, name))
            .differences
            .iter()
            .for_each(|note| tracing::info!("note: {note}"));
        let groups: Vec<_> = groups?.into_iter().map(Group::managed).collect();
        let Some(config) = self.work(&home, &groups, start).await? else { return Ok(()) };
        tracing::info!("the rows are read; REPLICAT {} applies them", config.name.to_uppercase());
        let next = Run::claim(site, Kind::Replicat, &config.name, Start::default(), self.shutdown).await?;
        let own = journal::begin_report(&site.folder, &next.name, false)?;
        let home = home.reading(&config.stream);
        let outcome = next.finish(next.work(&home, &[Group::Sink(config).managed()], Start::default()).await.map(drop));
        journal::return_to(own);
        outcome
    }
}

pub async fn run_managed(site: &Site, kind: Kind, name: &str, start: Start) -> Result<()> {
    check_name("group", name)?;
    // Neither a terminal's hang-up nor its Ctrl-C is meant for it.
    let _ = rustix::process::setsid();
    let shutdown = shutdown_on_signal()?;
    let run = Run::claim(site, kind, name, start, &shutdown).await?;
    run.finish(run.run(start).await)
}
