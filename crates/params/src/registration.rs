//! What the console's ADD and ALTER have said of a group, in `dirchk/NAME.group`. Fields are only ever added.

use crate::files::write_private;
use crate::text::{file_error, invalid};
use serde::{Deserialize, Serialize};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use strait_runtime::{Code, Error, Result};
use strait_schemas::Csn;

const FORMAT: i64 = 1;

/// A group's kind, in GoldenGate's words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Extract,
    Replicat,
}

impl std::fmt::Display for Kind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Extract => "EXTRACT",
            Self::Replicat => "REPLICAT",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registration {
    format: i64,
    pub kind: Kind,
    /// SOURCEISTABLE or SPECIALRUN.
    pub is_task: bool,
    /// Its parameter file may still be there.
    pub is_deleted: bool,
    /// Of ADD EXTTRAIL and RMTTRAIL, as typed.
    pub trails: Vec<String>,
    /// An Extract's SCN.
    pub begin: Option<Csn>,
    /// A Replicat's BEGIN NOW, until it has run: it passes over the commits up to this one.
    pub after: Option<Csn>,
    /// CHECKPOINTTABLE's schema.
    pub checkpoint_schema: Option<String>,
}

impl Registration {
    pub fn new(kind: Kind) -> Self {
        let trails = Vec::new();
        let checkpoint_schema = None;
        Self {
            format: FORMAT,
            kind,
            is_task: false,
            is_deleted: false,
            trails,
            begin: None,
            after: None,
            checkpoint_schema,
        }
    }

    fn path(home: &Path, group: &str) -> PathBuf {
        home.join("dirchk").join(format!("{}.group", group.to_lowercase()))
    }

    pub(crate) fn read(home: &Path, group: &str) -> Result<Option<Self>> {
        let path = Self::path(home, group);
        let bytes = match std::fs::read(&path) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return Ok(None),
            read => read.map_err(|error| file_error("read", &path, &error).remedy("run Strait as its owner"))?,
        };
        let shown = path.display();
        let damaged =
            |error| invalid(format!("{shown} is damaged: {error}")).remedy("remove it, and ADD the group again");
        let json: serde_json::Value = serde_json::from_slice(&bytes).map_err(damaged)?;
        if let Some(found) = json["format"].as_i64().filter(|found| *found > FORMAT) {
            let message = format!("{shown} is in format {found}, and this release reads formats up to {FORMAT}");
            return Err(Error::new(Code::NewerFormat, message).remedy("run the newer Strait that wrote it"));
        }
        serde_json::from_value(json).map(Some).map_err(damaged)
    }

    pub(crate) fn write(&self, home: &Path, group: &str) -> Result<()> {
        write_private(&Self::path(home, group), &serde_json::to_string_pretty(self).map_err(Error::internal)?)
    }
}

/// The stream that a trail's path stands for.
pub fn stream_of_trail(path: &str) -> Result<&str> {
    let stream = path.rsplit(['/', '\\']).next().unwrap_or_default();
    crate::check_name("stream", stream).map(|()| stream)
}
