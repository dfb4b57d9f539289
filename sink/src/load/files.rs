//! Loads by way of files, for the target's own loader.
//!
//! **Invariant:** the manifest is written last, and names the CSN and the number of rows of each file. A folder without
//! one is unfinished, and a sink joins the stream only to tables that have those numbers of rows.

use super::csv::{Dialect, Layout};
use super::{Upstream, open_table, snapshot_of};
use crate::Sink;
use crate::apply::Work;
use crate::claim::claim;
use crate::lane::Lane;
use crate::outlook::Outlook;
use crate::recovery::Start;
use crate::target::Target;
use crate::wiring::Wire;
use serde::{Deserialize, Serialize};
use std::fs::{DirBuilder, File};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::Arc;
use strait_bus::State;
use strait_databases::{Opened, Part, Snapshot, parents_first};
use strait_params::SinkConfig;
use strait_runtime::process::now_ms;
use strait_runtime::{Code, Error, Result, Service, Throttle};
use strait_schemas::{Change, Csn, Op, Position, Row, TableId, Transaction};
use tokio::sync::mpsc;

const MANIFEST: &str = "manifest.json";

/// `docs/reference/loads.md` describes it. Fields are only ever added.
#[derive(Serialize, Deserialize)]
pub struct Manifest {
    stream_id: String,
    tables: Vec<TableFile>,
}

#[derive(Serialize, Deserialize)]
pub struct TableFile {
    file: String,
    source: String,
    source_id: TableId,
    target: String,
    pub csn: Csn,
    pub rows: i64,
}

fn file_error(deed: &str, path: &Path, error: impl std::fmt::Display) -> Error {
    Error::new(Code::Usage, format!("cannot {deed} {}: {error}", path.display()))
}

fn write_file(path: &Path, text: &str) -> Result<()> {
    let written =
        File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes()).and_then(|()| file.sync_all()));
    written.map_err(|error| file_error("write", path, error))
}

impl Manifest {
    pub(crate) fn find(&self, table: TableId, target: &str) -> Option<&TableFile> {
        self.tables.iter().find(|file| file.source_id == table && file.target == target)
    }

    /// A loader that has stopped halfway, or has run twice, must not pass for one that has worked.
    pub(crate) async fn check(&self, state: &State, wires: &[Wire], target: &mut dyn Target) -> Result<()> {
        let unfit = |message: String, fix: &str| Err(Error::new(Code::TargetSetup, message).remedy(fix));
        let anew = "empty the tables, and write new files with `strait load --csv`";
        if state.stream.as_ref().is_none_or(|record| record.id != self.stream_id) {
            return unfit("those files were written for another stream".into(), anew);
        }
        for wire in wires.iter().filter(|wire| wire.record.left.is_none()) {
            let name = wire.target_name.to_string();
            let Some(outlet) = wire.outlets.first().filter(|_| self.find(wire.record.def.id, &name).is_some()) else {
                return unfit(format!("{name} has not been filled from those files"), anew);
            };
            let expected: i64 = self.tables.iter().filter(|file| file.target == name).map(|file| file.rows).sum();
            let found = target.count_rows(&outlet.table.info).await?;
            if found != expected {
                let message = format!("{name} has {found} rows, but its files have {expected}");
                return unfit(message, "empty the tables, run the loader once, and look at what it says");
            }
        }
        Ok(())
    }
}

struct Export<'a> {
    config: &'a SinkConfig,
    sink: &'a Sink,
    dialect: Dialect,
    throttle: Throttle,
}

impl Export<'_> {
    /// Gives the number of rows that it has written, and their layout.
    async fn write_table(
        &self,
        (snapshot, opened): (&mut dyn Snapshot, Opened),
        lane: &mut Lane,
        target: &mut dyn Target,
        path: &Path,
    ) -> Result<(i64, Layout)> {
        let (def, name) = (Arc::new(opened.def), lane.table.info.def.name.clone());
        let (upstream, published) = Upstream::new(&lane.record, def.clone(), &self.config.variables)?;
        lane.bind(&published, target, &self.sink.surroundings)?;
        let layout = Layout::new(lane, self.dialect)?;
        let failed = |error| file_error("write", path, error);
        let (mut file, (sender, mut chunks)) = (File::create_new(path).map_err(failed)?, mpsc::channel::<Vec<Row>>(1));
        let transaction = Transaction { commit_ms: now_ms(), ..Transaction::default() };
        let read = |after| Change::new(def.clone(), Position { csn: opened.csn, seq: 1 }, Op::Read { after });
        let writing = async {
            let mut count = 0;
            while let Some(mut rest) = chunks.recv().await {
                while !rest.is_empty() {
                    let rows = self.throttle.take(&mut rest).await;
                    let (mut text, mut tasks) = (Vec::new(), Vec::new());
                    let changes = upstream.apply(rows.into_iter().map(read).collect(), &transaction)?;
                    for change in &changes {
                        lane.add_tasks(&mut tasks, 0, change, &transaction);
                        for task in tasks.drain(..) {
                            let written = match &task.work {
                                Work::Fault(error) => Err((**error).clone()),
                                _ => task
                                    .changes()
                                    .try_for_each(|change| layout.write_row(&mut text, change.op.subject())),
                            };
                            let key = || change.table.describe_key(change.op.subject());
                            written.map_err(|error| error.context(format_args!("row {} for {name}", key())))?;
                            count += task.changes().count() as i64;
                        }
                    }
                    tokio::task::block_in_place(|| file.write_all(&text)).map_err(failed)?;
                }
            }
            file.sync_all().map_err(failed).map(|()| count)
        };
        let ((), count) = tokio::try_join!(snapshot.read(&def, Part::Whole, sender), writing)?;
        snapshot.close_table().await.map(|()| (count, layout))
    }
}

impl Sink {
    /// Has a new sink join the stream to tables that were filled from the files in `folder`.
    pub fn starting_from_files(self, folder: &Path) -> Result<Self> {
        let path = folder.join(MANIFEST);
        let text = std::fs::read(&path).map_err(|error| file_error("read", &path, error));
        let files = text.and_then(|text| {
            serde_json::from_slice::<Manifest>(&text).map_err(|error| file_error("read", &path, error))
        });
        let files = files.map_err(|error| error.remedy("name a folder that `strait load --csv` has finished"))?;
        let start = Start { after: files.tables.iter().map(|file| file.csn).min(), ..self.start };
        Ok(Self { files: Some(files.into()), start, ..self })
    }

    /// Writes a file for each table of a sink that has not run yet, and gives the command that loads them.
    pub async fn write_files(&self, folder: &Path, service: &Service) -> Result<String> {
        let (state, (mut target, store)) = (self.state_to_load_at().await?, self.connect().await?);
        let (config, rows) =
            (SinkConfig { initial_load: true, ..self.config_for(&state) }, store.read(target.database()).await?);
        self.check_names(&state, &rows)?;
        let (Some(source), Some(engine), true) = (&config.source, config.target.engine(), rows.is_empty()) else {
            let error = Error::new(Code::Usage, format!("files are for a new sink, and {} has run", config.name));
            return Err(error.remedy(format!("leave --csv out, or first run `strait drop {}`", config.name)));
        };
        // The rows are for the owner's eyes only.
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(folder)
            .map_err(|error| file_error("create", folder, error))?;
        if folder.read_dir().map_err(|error| file_error("read", folder, error))?.next().is_some() {
            return Err(file_error("write to", folder, "it is not empty").remedy("name a new folder"));
        }
        let outlook = Outlook::new(&config, &state, &rows, None);
        let mut wires = self.checked_wires(&outlook, &mut *target, &store, service).await?;
        // No checkpoint would remember that they are owed.
        wires.wires.iter_mut().for_each(|wire| wire.defers_indexes = false);
        if wires.create_missing(&mut *target, service).await? {
            wires = self.checked_wires(&outlook, &mut *target, &store, service).await?;
        }
        let rows = claim(self.stream(), &outlook, &wires.wires, (None, None), service).await?;
        let lanes = wires.wires.into_iter().map(|wire| Lane::new(wire, &rows)).collect::<Result<Vec<_>>>()?;
        let export =
            Export { config: &config, sink: self, dialect: Dialect(engine), throttle: Throttle::new(config.load.rate) };
        let (mut snapshot, mut script) = (snapshot_of(source, &state, service).await?, export.dialect.script_start());
        let mut manifest =
            Manifest { stream_id: state.stream.iter().map(|record| &*record.id).collect(), tables: Vec::new() };
        for (at, mut lane) in parents_first(lanes, Lane::refers_to).into_iter().enumerate() {
            let opened = open_table(&mut *snapshot, &lane.record, source, &state).await?;
            let (source, target_name) = (lane.checkpoint.source_name.clone(), lane.checkpoint.target_table.clone());
            if !opened.has_columns_of(lane.record.source_def()) {
                let error = Error::new(
                    Code::Unavailable,
                    format!("{source} has been altered, and the stream does not have that yet"),
                );
                return Err(error.remedy("let the capture catch up, and run this again with a new folder"));
            }
            let is_plain = |letter: &char| letter.is_ascii_alphanumeric() || "._".contains(*letter);
            let stem = format!("{}-{}", at + 1, target_name.chars().filter(is_plain).take(100).collect::<String>());
            let (file, csn) = (format!("{stem}.csv"), opened.csn);
            let (rows, layout) =
                export.write_table((&mut *snapshot, opened), &mut lane, &mut *target, &folder.join(&file)).await?;
            let (line, control) = layout.loader(&stem, target.database());
            script += &line;
            control.iter().try_for_each(|text| write_file(&folder.join(format!("{stem}.ctl")), text))?;
            service.info(format_args!("wrote {rows} rows of {source} to {file}, as of CSN {csn}"));
            manifest.tables.push(TableFile {
                file,
                source,
                source_id: lane.record.def.id,
                target: target_name,
                csn,
                rows,
            });
        }
        let (name, command) = export.dialect.script();
        write_file(&folder.join(name), &script)?;
        write_file(&folder.join(MANIFEST), &serde_json::to_string_pretty(&manifest).map_err(Error::internal)?)?;
        Ok(command.into())
    }
}
