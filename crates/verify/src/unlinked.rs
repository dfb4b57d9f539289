//! Compares two databases with no stream between them.
//!
//! Nothing says which rows are on their way. So a table that differs is read again, and a row counts as different only if
//! it differs in the same way both times. Of any other that differed, nothing is known.

use crate::fingerprinter::Fingerprinter;
use crate::fingerprints::FingerprintStore;
use crate::kept::{Kept, MOST_LISTED};
use crate::report::TableReport;
use foldhash::HashMap;
use std::cell::RefCell;
use std::collections::BTreeSet;
use strait_databases::{TableInfo, connect_to_source, while_alive};
use strait_params::{TablePattern, replicated_name, selected_tables};
use strait_runtime::{Code, Error, Login, Result};
use strait_schemas::{Column, Kind, Row, TableDef, TableName};
use tokio::sync::mpsc;

/// One table, with its columns in the source's order.
struct Side<'a> {
    login: &'a Login,
    table: TableInfo,
}

#[derive(Default)]
struct Round {
    rows: [u64; 2],
    /// By identity, how the two sides differ.
    sums: HashMap<u64, u64>,
    /// The identities that differ beyond those.
    unlisted: u64,
    kept: Kept,
}

impl<'a> Side<'a> {
    async fn describe(login: &'a Login, name: &TableName) -> Result<Self> {
        let mut database = connect_to_source(login).await?;
        let table = database.describe(std::slice::from_ref(name)).await?.pop().ok_or_else(|| lacks(login, name))?;
        // A catalog may leave out the columns that this login cannot read. This fails if there are any.
        database.query(format!("SELECT * FROM {} WHERE 1 = 0", database.quote_table(name))).await?;
        Ok(Self { login, table })
    }

    async fn read(&self, chunks: mpsc::Sender<Vec<Row>>) -> Result<()> {
        let mut database = connect_to_source(self.login).await?;
        database.begin_reading().await?;
        while_alive(self.login, None, database.read_rows(&self.table.def, self.table.partitioned, chunks)).await
    }
}

fn lacks(login: &Login, what: impl std::fmt::Display) -> Error {
    Error::new(Code::Differences, format!("{login} has no {what}"))
}

/// The target's columns, in the places of the source's. A name in another letter case will do if there is only one.
fn paired_columns(source: &TableDef, target: &Side<'_>) -> Result<Vec<Column>> {
    let def = &target.table.def;
    let counterpart = |column: &Column| {
        let is_alike = |other: &&Column| other.name.to_lowercase() == column.name.to_lowercase();
        let alike: Vec<_> = def.columns.iter().filter(is_alike).collect();
        let found = alike.iter().find(|other| alike.len() == 1 || other.name == column.name);
        found
            .map(|found| (*found).clone())
            .ok_or_else(|| lacks(target.login, format_args!("column {} in {}", column.name, def.name)))
    };
    source.columns.iter().map(counterpart).collect()
}

/// The target's column as it is compared. No sink has refused the values that a short float would round.
fn unrounded((source, target): (&Column, &Column)) -> Column {
    let mut column = target.clone();
    if target.ty.kind == Kind::Float32 && source.ty.kind != Kind::Float32 {
        column.ty.kind = Kind::Float64;
    }
    column
}

async fn read_both([source, target]: &[Side<'_>; 2], fingerprinter: &Fingerprinter, kept: Kept) -> Result<Round> {
    let state = RefCell::new((Round { kept, ..Round::default() }, FingerprintStore::new()));
    let tally = async |mut chunks: mpsc::Receiver<Vec<Row>>, is_on_source: bool| {
        let mut buffer = Vec::new();
        while let Some(rows) = chunks.recv().await {
            let (round, fingerprints) = &mut *state.borrow_mut();
            round.rows[usize::from(!is_on_source)] += rows.len() as u64;
            for row in &rows {
                let fingerprint = fingerprinter.fingerprint(row, &mut buffer);
                fingerprints.add_row(fingerprint, is_on_source)?;
                round.kept.offer(fingerprint.identity, row, is_on_source);
            }
        }
        Ok(())
    };
    let (to_source, from_source) = mpsc::channel(1);
    let (to_target, from_target) = mpsc::channel(1);
    tokio::try_join!(
        source.read(to_source),
        target.read(to_target),
        tally(from_source, true),
        tally(from_target, false)
    )?;
    let (mut round, fingerprints) = state.into_inner();
    fingerprints.for_each_difference(|difference| {
        if round.sums.len() < MOST_LISTED {
            round.sums.insert(difference.identity, difference.sum);
        } else {
            round.unlisted += 1;
        }
    })?;
    Ok(round)
}

async fn compare(logins: [&Login; 2], names: [&TableName; 2], report: &mut TableReport) -> Result<()> {
    let source = Side::describe(logins[0], names[0]).await?;
    let mut target = Side::describe(logins[1], names[1]).await?;
    let def = &source.table.def;
    let columns = paired_columns(def, &target)?;
    let own = target.table.def.columns.iter().filter(|column| !columns.contains(column)).map(|column| &*column.name);
    let own = own.collect::<Vec<_>>().join(", ");
    report.notes.extend((!own.is_empty()).then(|| format!("not compared, since only the target has them: {own}")));
    report.has_key = !def.key.is_empty();
    let identity = if report.has_key { def.key.clone() } else { (0..columns.len()).collect() };
    let compared: Vec<_> = def.columns.iter().zip(&columns).map(unrounded).collect();
    let fingerprinter = Fingerprinter::new(def, (target.table.def.engine, &compared), &identity, |_| true);
    target.table.def = TableDef { columns, key: def.key.clone(), ..target.table.def };
    let sides = [source, target];

    let first = read_both(&sides, &fingerprinter, Kept::default()).await?;
    [report.source_rows, report.target_rows] = first.rows;
    if first.sums.is_empty() {
        return Ok(());
    }
    let second = read_both(&sides, &fingerprinter, Kept::of(first.sums.keys())).await?;
    [report.source_rows, report.target_rows] = second.rows;
    let is_standing = |(identity, sum): &(&u64, &u64)| first.sums.get(identity) == Some(sum);
    let standing: Vec<_> = second.sums.iter().filter(is_standing).map(|(identity, _)| identity).collect();
    let mends: Vec<_> = standing.iter().filter_map(|identity| second.kept.mends.get(identity)).collect();
    report.unlisted = second.unlisted + (standing.len() - mends.len()) as u64;
    report.unknown = (second.sums.len() - standing.len()) as u64;
    report.in_flight = report.unknown;
    report.list(mends.into_iter().flat_map(|mend| fingerprinter.describe(mend)));
    Ok(())
}

/// Gives a report for each table that `patterns` take on either side, as soon as that is done. Tables pair up as
/// `strait replicate` would have made them.
pub async fn verify_unlinked(
    source: &Login,
    target: &Login,
    patterns: &[TablePattern],
    mut take: impl FnMut(TableReport),
) -> Result<()> {
    let is_wanted = |name: &TableName| patterns.iter().any(|pattern| pattern.matches(name));
    let on_source = connect_to_source(source).await?.table_names().await?.into_iter().filter(is_wanted);
    let mut pairs: BTreeSet<_> = on_source.map(|name| (name.clone(), replicated_name(&name, source, target))).collect();
    let paired: BTreeSet<_> = pairs.iter().map(|(_, to)| to.clone()).collect();
    let own = selected_tables(&[], target)?;
    let is_stray = |name: &TableName| !paired.contains(name) && own.iter().any(|pattern| pattern.matches(name));
    let on_target = connect_to_source(target).await?.table_names().await?.into_iter().filter(is_stray);
    let strays = on_target.map(|name| (replicated_name(&name, target, source), name));
    pairs.extend(strays.filter(|(from, to)| is_wanted(from) && replicated_name(from, source, target) == *to));
    if let Some(pattern) = patterns.iter().find(|pattern| !pairs.iter().any(|(from, _)| pattern.matches(from))) {
        let error = Error::new(Code::Usage, format!("{source} has no such tables as {pattern}"));
        return Err(error.remedy("check the database, and --tables, which takes the source's names"));
    }
    for (from, to) in pairs {
        let mut report = TableReport { source: from.to_string(), target: to.to_string(), ..TableReport::default() };
        match compare([source, target], [&from, &to], &mut report).await {
            // It would be the same for every table.
            Err(error) if error.is_retryable() => return Err(error),
            outcome => take(TableReport { error: outcome.err().map(|error| error.to_string()), ..report }),
        }
    }
    Ok(())
}
