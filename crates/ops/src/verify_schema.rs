//! `strait verify --schema`.

use crate::run::the_sink;
use crate::sources::{source, with_source};
use crate::terminal::say;
use std::collections::HashSet;
use strait_migration::{Difference, compare_schemas};
use strait_params::{Home, is_same_place, url_login};
use strait_runtime::{Code, Error, Result, one_line, scrub};
use strait_sink::Sink;

/// The lines of `own` that `other` lacks.
fn own_lines(own: &str, other: &str, side: &str) -> String {
    let bare = |line: &str| line.trim().trim_end_matches(',').to_owned();
    let others: HashSet<_> = other.lines().map(bare).collect();
    own.lines()
        .map(bare)
        .filter(|line| !others.contains(line))
        .map(|line| format!("\n  {side}: {}", scrub(&line)))
        .collect()
}

fn text(Difference { label, source, target, is_private, doubt }: &Difference) -> String {
    let label = one_line(label);
    if let (Some(doubt), Some(_), Some(_)) = (doubt, source, target) {
        return format!("cannot be compared: {label}: {doubt}");
    }
    match (source, target) {
        (Some(_), Some(_)) if *is_private => format!("different: {label}"),
        (Some(source), Some(target)) => {
            let lines = own_lines(source, target, "source") + &own_lines(target, source, "target");
            format!(
                "different: {label}{}",
                if lines.is_empty() { "\n  the same lines, in another order" } else { &lines }
            )
        }
        (Some(_), None) => format!("missing: {label}"),
        (None, _) => format!("extra: {label}"),
    }
}

/// `name` is a sink, or with a `target` the URL of a source.
pub async fn verify_schema(home: &Home, name: &str, target: Option<&str>) -> Result<()> {
    let (source, target, tables) = match target {
        Some(target) => (url_login(name)?, url_login(target)?, Vec::new()),
        None => {
            let config = with_source(home, the_sink(home, name)?);
            let tables = Sink::new(config.clone())?.mapped_tables().await?;
            (source(&config)?.clone(), config.target, tables)
        }
    };
    if is_same_place(&source, &target) {
        return Err(Error::new(Code::Usage, format!("{target} is given twice")).remedy("name two databases"));
    }
    let (differences, count) = compare_schemas(home.folder(), &source, &target, &tables).await?;
    if differences.is_empty() {
        say(format_args!("{source} -> {target}: equal, {count} objects"));
        return Ok(());
    }
    say(differences.iter().map(text).collect::<Vec<_>>().join("\n"));
    Err(Error::new(Code::Differences, format!("{} objects differ", differences.len()))
        .remedy("a replica has only tables, keys and plain indexes; `strait cutover` makes the rest"))
}
