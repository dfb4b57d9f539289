//! What a cut-over tells its user, and the file that lists what is left to do by hand.

use super::Run;
use super::way_back::WayBack;
use crate::terminal::say;
use std::path::PathBuf;
use strait_migration::{Leftover, Migration, Plan, Stage, Step};
use strait_params::write_private;
use strait_runtime::{Code, Error, Result, one_line, shell_word};

/// A longer list ends in a count.
const MOST_SHOWN: usize = 20;

fn show_list(title: &str, lines: impl Iterator<Item = String>) {
    let lines: Vec<_> = lines.map(|line| format!("\n  {}", one_line(line))).collect();
    let more = lines.len().checked_sub(MOST_SHOWN + 1).map(|more| format!("\n  and {} more", more + 1));
    if !lines.is_empty() {
        say(format_args!("{title}:{}{}", lines[..lines.len().min(MOST_SHOWN)].concat(), more.unwrap_or_default()));
    }
}

fn file(run: &Run<'_>) -> PathBuf {
    run.home.folder().join("dirrpt").join(format!("{}.by-hand.sql", run.sink.name().to_lowercase()))
}

/// Lists them, and writes their texts to the file.
fn show_leftovers(run: &Run<'_>, leftovers: &[&Leftover]) -> Result<()> {
    let line = |left: &&Leftover| format!("{}: {}", left.label, left.why);
    let entry = |left: &&Leftover| format!("\n-- {}\n{}", one_line(line(left)), left.sql);
    let entries: String = leftovers.iter().map(entry).collect();
    let path = file(run);
    write_private(
        &path,
        &format!("-- What {} has, and Strait does not carry over.\n{entries}", one_line(&run.source)),
    )?;
    show_list(&format!("Left to you, with the source's text in {}", path.display()), leftovers.iter().map(line));
    Ok(())
}

pub(super) fn show_plan(run: &Run<'_>, plan: &Plan) -> Result<()> {
    for (stage, title) in [
        (Stage::Removal, "To drop, since the source has changed or dropped what Strait made them from"),
        (Stage::Before, "To make or redefine, which may take long and which --prepare does ahead"),
        (Stage::During, "To make at the cut-over"),
        (Stage::After, "To do once the application is back"),
    ] {
        let (details, steps): (Vec<_>, Vec<_>) =
            plan.steps.iter().filter(|step| step.stage == stage).partition(|step| step.is_detail());
        let details =
            (!details.is_empty()).then(|| format!("owners, grants, comments and settings: {}", details.len()));
        show_list(title, steps.iter().map(|step| step.label.clone()).chain(details));
    }
    show_leftovers(run, &plan.leftovers.iter().collect::<Vec<_>>())
}

pub(super) fn show_next_steps(run: &Run<'_>, way_back: Option<&WayBack>) {
    say(format_args!("\n{} has taken over. Start the application on it.", run.sink.target()));
    if let Some(way_back) = way_back {
        say(format_args!(
            "To keep the old database up to date, run this, with its passwords:\n  {}",
            way_back.command()
        ));
    }
    say(format_args!(
        "Then stop the capture, and free the old database's log: strait drop {}\n",
        shell_word(&run.request.name)
    ));
}

fn refuse<'a>(run: &Run<'_>, failures: impl Iterator<Item = &'a Leftover>) -> Result<()> {
    let lines: Vec<_> = failures.map(|left| one_line(format_args!("{}: {}", left.label, left.why))).collect();
    if lines.is_empty() || run.request.force {
        return Ok(());
    }
    Err(Error::new(Code::TargetSetup, format!("the target has refused these:\n{}", lines.join("\n")))
        .remedy("mend the cause, and run this again. To go on without them, and have them listed, pass --force"))
}

/// Fails if the target has refused any step, unless the user has said to go on.
pub(super) fn refuse_failures(run: &Run<'_>, migration: &Migration) -> Result<()> {
    refuse(run, migration.failures())
}

pub(super) async fn show_outcome(run: &Run<'_>, migration: &Migration) -> Result<()> {
    let Plan { steps, leftovers, extras } = migration.plan().await?;
    let is_unexplained = |step: &Step| migration.failures().all(|failure| failure.label != step.label);
    let undone =
        |step: Step| Leftover { label: step.label, why: "the target does not have it so".into(), sql: step.sql };
    let undone: Vec<_> = steps.into_iter().filter(is_unexplained).map(undone).collect();
    let all: Vec<_> = migration.failures().chain(&undone).chain(&leftovers).collect();
    show_leftovers(run, &all)?;
    show_list("Only the target has these", extras.into_iter());
    if all.is_empty() {
        say("The target has the source's whole schema.");
    }
    refuse(run, migration.failures().chain(&undone))
}
