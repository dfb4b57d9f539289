//! `strait cutover`: has a sink's target take its source's place.
//!
//! **Invariant:** the user is told to start the application only when the target has all that the source had as the cut-over
//! began, and the source has had no change since. A record in the stream's state ends the sink. Before that record, a crash
//! leaves a replica with more of its schema. After it, the command goes on from there. The record then says that the
//! application may have begun: from there on no row, counter or table's definition is taken from the source.

mod check;
mod report;
mod silence;
mod way_back;

use crate::run::the_sink;
use crate::sources::{source, with_source};
use crate::terminal::{require_consent, say};
use crate::wait::wait;
use std::time::{Duration, Instant};
use strait_bus::Cutover;
use strait_migration::{Migration, Views};
use strait_params::{Home, SinkConfig};
use strait_runtime::{Code, Error, Login, Result, failpoint, shell_word};
use strait_sink::Sink;
use way_back::WayBack;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CutoverPart {
    /// Changes neither database.
    Check,
    /// Does what takes long, while the application still runs on the source.
    Prepare,
    Whole,
}

pub struct CutoverRequest {
    pub name: String,
    pub part: CutoverPart,
    pub reverse: bool,
    /// Whether to go on without the objects that the target refuses.
    pub force: bool,
    pub agreed: bool,
}

struct Run<'a> {
    home: &'a Home,
    request: &'a CutoverRequest,
    config: SinkConfig,
    sink: Sink,
    source: Login,
}

pub async fn cutover(home: &Home, request: &CutoverRequest) -> Result<()> {
    let config = with_source(home, the_sink(home, &request.name)?);
    let run = Run { home, request, sink: Sink::new(config.clone())?, source: source(&config)?.clone(), config };
    Migration::check_engines(&run.source, run.sink.target())?;
    let state = run.sink.stream().state().await?;
    if state.sink(run.sink.name()).is_none() {
        return Err(
            Error::new(Code::Usage, format!("sink {} has not run yet", run.sink.name())).remedy("start it first")
        );
    }
    if request.part == CutoverPart::Check {
        return check::check(&run).await;
    }
    let _alone = run.sink.copies().await?.lock_repairs().await?;
    match request.part {
        CutoverPart::Prepare => run.prepare().await,
        _ => run.cut_over().await,
    }
}

impl Run<'_> {
    async fn migration(&self) -> Result<Migration> {
        Migration::begin(self.home.folder(), &self.source, self.sink.target(), self.sink.mapped_tables().await?).await
    }

    async fn progress(&self) -> Result<Option<Cutover>> {
        Ok(self.sink.stream().state().await?.cutover(self.sink.name()))
    }

    async fn record(&self, cutover: Cutover) -> Result<()> {
        self.sink.stream().set_cutover(self.sink.name(), Some(&cutover)).await?;
        failpoint::reach(failpoint::CUTOVER_STEP);
        Ok(())
    }

    async fn catch_up(&self, limit: Option<Duration>) -> Result<()> {
        wait(self.home, &self.request.name, limit, false).await
    }

    async fn ask(&self, question: &str) -> Result<()> {
        require_consent(self.request.agreed, question).await
    }

    async fn prepare(&self) -> Result<()> {
        self.sink.stream().state().await?.check_not_cut_over(self.sink.name())?;
        // The sink may have stopped for want of the very partition or definition that this is to bring.
        let catch_up = async || match self.catch_up(None).await {
            Err(error) if error.code == Code::Timeout => Ok(Some(error)),
            outcome => outcome.map(|()| None),
        };
        catch_up().await?;
        let mut migration = self.migration().await?;
        report::show_plan(self, &migration.plan().await?)?;
        self.ask("Do now what takes long? The sink waits meanwhile.").await?;
        // A constraint that the source has just gained need not hold for its earlier rows.
        let stoppage = catch_up().await?;
        migration.redefine_tables(self.sink.pause().await?).await?;
        migration.refresh_views(Views::All).await?;
        report::refuse_failures(self, &migration)?;
        if let Some(error) = stoppage {
            return Err(error.remedy("the target has what could be brought so far. Start it, and run this again"));
        }
        say(format_args!("Once the application is stopped, run: strait cutover {}", shell_word(&self.request.name)));
        Ok(())
    }

    async fn cut_over(&self) -> Result<()> {
        let earlier = self.progress().await?;
        let cutover = match earlier {
            Some(earlier) => earlier,
            None => silence::begin(self).await?,
        };
        if !cutover.is_open {
            silence::check(self, &cutover).await?;
        }
        if earlier.is_none() {
            self.catch_up(None).await?;
        }
        let way_back = WayBack::plan(self, earlier).await?;
        let mut migration = self.migration().await?;
        if !cutover.is_open {
            report::show_plan(self, &migration.plan().await?)?;
            check::readiness(self, &migration, way_back.as_ref()).await.take_result()?;
            self.ask(&format!("{} is to take the place of {}. Go ahead?", self.sink.target(), self.source)).await?;
            self.take_over(cutover, &mut migration, way_back.as_ref()).await?;
        }
        report::show_next_steps(self, way_back.as_ref());
        migration.finish().await?;
        report::show_outcome(self, &migration).await
    }

    /// All that needs the application to be stopped.
    async fn take_over(&self, cutover: Cutover, migration: &mut Migration, way_back: Option<&WayBack>) -> Result<()> {
        migration.redefine_tables(self.sink.pause().await?).await?;
        migration.refresh_views(Views::Empty).await?;
        report::refuse_failures(self, migration)?;
        silence::check(self, &cutover).await?;
        self.end_sink(cutover).await?;
        migration.complete().await?;
        self.sink.copy_counters(&self.source).await?;
        migration.raise_sequences().await?;
        migration.copy_large_objects().await?;
        report::refuse_failures(self, migration)?;
        if let Some(way_back) = way_back {
            way_back.begin(self.home).await?;
        }
        silence::check(self, &cutover).await?;
        self.record(Cutover { is_open: true, ..cutover }).await
    }

    async fn end_sink(&self, cutover: Cutover) -> Result<()> {
        self.record(cutover).await?;
        let name = self.sink.name();
        let mut notice_at = Some(Instant::now() + Duration::from_secs(5));
        while self.sink.stream().state().await?.members_of(name).next().is_some() {
            if notice_at.take_if(|at| Instant::now() > *at).is_some() {
                tracing::warn!("still waiting for {name} to end. If it is of an earlier release, stop it yourself");
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    }
}
