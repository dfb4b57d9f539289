//! `strait replicate`: a capture and its sinks in one process, with no files to write first.

use crate::http::{Server, USUAL_PORT, metrics_routes, page_routes};
use crate::monitor::{Monitor, Subjects};
use crate::process::mark_in_use;
use crate::run::{Services, until_one_fails};
use crate::site::Site;
use crate::switches::Switches;
use crate::telemetry::{export_metrics, export_traces};
use crate::terminal::confirm;
use std::sync::Arc;
use strait_bus::Stream;
use strait_capture::{Capture, Inspection};
use strait_params::{BusSettings, Group, Home, ReplicateRequest};
use strait_runtime::process::{Task, shutdown_on_signal};
use strait_runtime::{Code, Error, Result};
use strait_sink::Sink;
use tokio::task::JoinSet;

/// The files of an earlier run name its broker, also if that release kept no note of the stream's place.
fn check_saved_broker(home: &Home, stream: &Stream) -> Result<()> {
    let saved = home.replicate_files(stream.name()).into_iter().flat_map(|path| home.load(&path).unwrap_or_default());
    let mut in_kafka = saved.filter_map(|group| group.bus().resolve().ok()).filter(|bus| bus.brokers.is_some());
    in_kafka.next().filter(|_| stream.is_local()).map_or(Ok(()), |bus| Err(stream.elsewhere(&bus.place())))
}

/// Finds every problem on both sides, and changes nothing.
pub async fn inspect(capture: &Capture, sinks: &[Sink]) -> Result<Inspection> {
    let state = capture.stream().state().await?;
    let mut inspection = capture.inspect(&state, None).await?;
    let findings = &mut inspection.findings;
    for sink in sinks {
        let found = sink.inspect(&state, Some(&inspection.tables)).await;
        // A sink that has run reports for itself, but capture must not take the stream over for one that is not its own.
        let counts = |error: &Error| state.sink(sink.name()).is_none() || error.code == Code::NameTaken;
        found
            .map_or_else(|error| vec![error], |found| found.errors)
            .into_iter()
            .filter(counts)
            .for_each(|error| findings.error(error));
    }
    Ok(inspection)
}

/// Checks both sides before anything is made on either, and alters source tables if the user agrees.
pub async fn prepare(capture: &Capture, sinks: &[Sink], agreed: bool) -> Result<()> {
    let mut inspection = inspect(capture, sinks).await?;
    let findings = &mut inspection.findings;
    let (mendable, others) =
        findings.errors.drain(..).partition::<Vec<_>, _>(|error| error.code == Code::ReplicaIdentity);
    findings.errors = others;
    if findings.errors.is_empty() && !inspection.alterations.is_empty() {
        let statements: Vec<_> = inspection.alterations.iter().map(|alteration| alteration.sql.as_str()).collect();
        let question = format!(
            "The log does not say enough of these tables' changes. To replicate them, it must hold their whole old rows:\n  {}\nRun that on the source?",
            statements.join("\n  ")
        );
        if agreed || confirm(&question).await {
            capture.alter(&inspection.alterations).await?;
            statements.iter().for_each(|sql| tracing::info!("ran on the source: {sql}"));
            return Ok(());
        }
    }
    for error in mendable {
        let remedy = format!("pass --yes, or run: {}", error.remedy.as_deref().unwrap_or_default());
        findings.error(error.remedy(remedy));
    }
    findings.take_result()
}

pub async fn replicate(home: &Home, request: &ReplicateRequest, listen: Option<&str>) -> Result<()> {
    let plan = request.plan(home)?;
    let shutdown = shutdown_on_signal()?;
    let capture = Capture::new(plan.capture.clone())?;
    let sinks =
        plan.sinks.iter().cloned().map(|config| Ok(Sink::new(config)?.standing_by())).collect::<Result<Vec<_>>>()?;
    sinks.iter().map(Sink::stream).chain([capture.stream()]).try_for_each(|stream| check_saved_broker(home, stream))?;
    let groups: Vec<_> =
        [Group::Capture(plan.capture.clone())].into_iter().chain(plan.sinks.iter().cloned().map(Group::Sink)).collect();
    let switches = Arc::new(Switches::new(&groups));
    let services = Services::default();
    let server = Server::bind_or_choose(listen, USUAL_PORT).await?.with_api(home.folder())?;
    let monitor = Monitor::new(Subjects::Groups(home.folder().into(), groups));
    export_traces("replicate")?;
    export_metrics("replicate", &monitor)?;
    let address = server.address;
    // Its files hold the flags that it was given.
    let site = Site::new(home.folder().into(), BusSettings::default());
    let page = page_routes(&site, monitor.clone(), switches.clone());
    let link = server.link();
    let _serving = server.serve(services.health_routes(), page.merge(metrics_routes(monitor.clone())));
    let has_run =
        plan.sinks.iter().map(|sink| &sink.name).chain([&plan.capture.name]).all(|name| home.run_marker(name).exists());
    match shutdown.run_until_cancelled(prepare(&capture, &sinks, request.agreed)).await {
        None => return Ok(()),
        // The services wait the outage out, and check again by themselves. What was saved stays, since nothing has
        // shown yet that these arguments mean the same databases.
        Some(Err(error)) if error.is_retryable() && has_run => {}
        Some(Err(error)) => return Err(capture.remember_log_lost(error).await),
        Some(Ok(())) => plan.save()?,
    }

    tracing::info!("stream {} is in {}", plan.name, capture.stream().place());
    plan.edited_files().for_each(|path| tracing::info!("running {} as it has been edited", path.display()));
    tracing::info!("the web page is at http://{address}");
    link.show();
    let _marks: Vec<_> = switches.names().map(|name| mark_in_use(home.folder(), name)).collect();
    let _looking = Task(tokio::spawn(monitor.keep_looking()));
    let mut running = JoinSet::new();
    let shared = || (home.clone(), switches.clone(), services.clone(), shutdown.clone(), plan.name.clone());
    let name = plan.capture.name.clone();
    let own = shared();
    running.spawn(async move {
        let (home, switches, services, shutdown, stream) = &own;
        switches
            .run(&name, shutdown, async |_, stop| capture.run(services.begin(home, &name, stream), &stop).await)
            .await
    });
    for (sink, own) in sinks.into_iter().map(|sink| (sink, shared())) {
        running.spawn(async move {
            let (home, switches, services, shutdown, stream) = &own;
            let name = sink.name();
            let run =
                async |start, stop| sink.clone().starting(start).run(services.begin(home, name, stream), &stop).await;
            switches.run(name, shutdown, run).await
        });
    }
    let outcome = until_one_fails(running, &shutdown).await.and(switches.outcome());
    tracing::info!(
        "The source keeps its log for stream {name} while this is stopped, and that can fill its disk. \
         To resume, run the same command again. To end it for good, run: strait drop {name}",
        name = plan.name
    );
    outcome
}
