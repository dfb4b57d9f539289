//! The groups of a home folder: its parameter files, and what the console has added.

use std::collections::BTreeMap;
use std::path::PathBuf;
use strait_params::{Group, Home, Kind, Registration, check_name};
use strait_runtime::{Code, Error, Result};

#[derive(Clone)]
pub struct Entry {
    /// In upper case.
    pub name: String,
    pub kind: Kind,
    pub registration: Option<Registration>,
    /// A sink, or a capture for each trail.
    pub groups: Result<Vec<Group>>,
}

impl Entry {
    /// Whether it is a load, which ends by itself.
    pub fn is_task(&self) -> bool {
        let is_load = |group: &Group| matches!(group, Group::Capture(config) if config.task.is_some());
        self.registration.as_ref().is_some_and(|added| added.is_task) || self.groups.iter().flatten().any(is_load)
    }

    pub fn groups(&self) -> Result<&[Group]> {
        self.groups.as_deref().map_err(Clone::clone)
    }

    pub fn registration_or_new(&self) -> Registration {
        self.registration.clone().unwrap_or_else(|| Registration::new(self.kind))
    }
}

impl std::fmt::Display for Entry {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

/// Where a group's parameters are, or would be.
pub fn parameter_file(home: &std::path::Path, name: &str) -> PathBuf {
    let folder = home.join("dirprm");
    let file = format!("{}.prm", name.to_lowercase());
    let mut found = std::fs::read_dir(&folder).into_iter().flatten().flatten();
    found.find(|entry| entry.file_name().eq_ignore_ascii_case(&file)).map_or(folder.join(file), |entry| entry.path())
}

fn entry(home: &Home, name: String, path: Option<PathBuf>) -> Option<Entry> {
    let registration = home.registration(&name).ok().flatten();
    let file = path.as_ref().map(|path| home.read(path));
    let written = file.as_ref().filter(|file| file.instead.is_none()).and_then(|file| file.kind);
    let kind = registration.as_ref().map(|added| added.kind).or(written)?;
    let wrong = |message: String, fix: String| Err(Error::new(Code::Parameters, message).remedy(fix));
    let groups = match file.map(strait_params::GroupFile::into_groups) {
        None => wrong(format!("{kind} {name} has no parameter file"), format!("in the console: EDIT PARAMS {name}")),
        Some(Ok(groups))
            if written != Some(kind) || groups.iter().any(|own| !own.name().eq_ignore_ascii_case(&name)) =>
        {
            let message = format!("{} is not the file of {kind} {name}", path.unwrap_or_default().display());
            wrong(message, format!("begin it with {kind} {name}, or name it after its group"))
        }
        Some(groups) => groups,
    };
    Some(Entry { name, kind, registration, groups })
}

/// Extracts first, and by name. With `with_deleted`, also those that DELETE has taken off the list.
pub fn entries(home: &Home, with_deleted: bool) -> Vec<Entry> {
    let mut paths: BTreeMap<_, _> = home.registered().into_iter().map(|name| (name.to_uppercase(), None)).collect();
    let stem = |path: &PathBuf| path.file_stem().unwrap_or_default().to_string_lossy().to_uppercase();
    paths.extend(home.files().into_iter().map(|path| (stem(&path), Some(path))));
    paths.retain(|name, _| name != MANAGER && check_name("group", name).is_ok());
    let mut entries: Vec<_> = paths.into_iter().filter_map(|(name, path)| entry(home, name, path)).collect();
    entries.retain(|entry| with_deleted || !entry.registration.as_ref().is_some_and(|added| added.is_deleted));
    entries.sort_by_key(|entry| entry.kind);
    entries
}

pub fn no_such_group(name: &str) -> Error {
    Error::new(Code::Usage, format!("there is no group {:.60}", name.to_uppercase()))
        .remedy("the console's INFO ALL lists the groups, and ADD EXTRACT or ADD REPLICAT makes one")
}

pub fn find(home: &Home, name: &str) -> Result<Entry> {
    let found = entries(home, false).into_iter().find(|entry| entry.name.eq_ignore_ascii_case(name));
    found.ok_or_else(|| no_such_group(name))
}

/// The name of its files.
pub const MANAGER: &str = "MGR";
