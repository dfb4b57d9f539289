//! What `dirprm/mgr.prm` says.

use crate::text::{Scanner, invalid};
use crate::{Kind, NamePart};
use std::path::{Path, PathBuf};
use std::time::Duration;
use strait_runtime::Result;

/// In any letter case.
pub(crate) fn file(home: &Path) -> Option<PathBuf> {
    let files = std::fs::read_dir(home.join("dirprm")).ok()?.flatten();
    files.filter(|file| file.file_name().eq_ignore_ascii_case("mgr.prm")).map(|file| file.path()).min()
}

/// `ER *`, `EXTRACT e*` and the like.
#[derive(Clone, Debug)]
pub struct Selection {
    /// None for both.
    pub kind: Option<Kind>,
    pub name: NamePart,
}

impl Selection {
    pub fn new(kind: Option<Kind>, name: &str) -> Self {
        Self { kind, name: NamePart { text: name.into(), quoted: false } }
    }

    pub fn matches(&self, kind: Kind, name: &str) -> bool {
        self.kind.is_none_or(|wanted| wanted == kind) && self.name.matches(name)
    }
}

/// AUTORESTART.
#[derive(Clone, Debug)]
pub struct Restart {
    pub groups: Selection,
    pub retries: usize,
    pub wait: Duration,
    /// Retries are counted for this long after the first.
    pub reset: Duration,
}

#[derive(Clone, Debug, Default)]
pub struct ManagerConfig {
    pub port: Option<u16>,
    pub autostart: Vec<Selection>,
    restarts: Vec<Restart>,
    pub boot_delay: Duration,
    pub lag_info: Option<Duration>,
    pub lag_critical: Option<Duration>,
    pub lag_report: Option<Duration>,
}

/// The number that follows a word which ends in its unit.
fn duration(word: &str, scanner: &mut Scanner<'_>) -> Result<Duration> {
    let unit =
        [("HOURS", 3600), ("MINUTES", 60)].iter().find(|(unit, _)| word.ends_with(unit)).map_or(1, |unit| unit.1);
    Ok(Duration::from_secs(scanner.number(word)?.min(1 << 20) * unit))
}

/// None for GoldenGate's monitoring agents.
fn selection(keyword: &str, scanner: &mut Scanner<'_>) -> Result<Option<Selection>> {
    let kind = match &*scanner.keyword() {
        "EXTRACT" | "EXT" => Some(Kind::Extract),
        "REPLICAT" | "REP" => Some(Kind::Replicat),
        "ER" => None,
        "JAGENT" | "PMSRVR" => return Ok(None),
        _ => {
            let error = invalid(format!("{keyword} takes EXTRACT, REPLICAT or ER, and a name"));
            return Err(error.remedy(format!("write {keyword} ER *")));
        }
    };
    Ok(Some(Selection::new(kind, &scanner.word("the group's name, or *,")?)))
}

fn restart(scanner: &mut Scanner<'_>) -> Result<Option<Restart>> {
    let groups = selection("AUTORESTART", scanner)?;
    let mut retries = 2;
    let mut wait = Duration::from_secs(120);
    let mut reset = Duration::from_secs(7200);
    while !scanner.at_line_end() {
        match &*scanner.keyword() {
            "RETRIES" => retries = scanner.number("RETRIES")?.min(1 << 20) as usize,
            word @ ("WAITMINUTES" | "WAITSECONDS") => wait = duration(word, scanner)?,
            word @ ("RESETMINUTES" | "RESETSECONDS") => reset = duration(word, scanner)?,
            _ => {
                let error = invalid("this is not an option of AUTORESTART");
                return Err(error.remedy("write AUTORESTART ER *, RETRIES 3, WAITMINUTES 1, RESETMINUTES 60"));
            }
        }
    }
    Ok(groups.map(|groups| Restart { groups, retries, wait, reset }))
}

impl ManagerConfig {
    pub(crate) fn read(&mut self, keyword: &str, scanner: &mut Scanner<'_>) -> Result<()> {
        match keyword {
            "PORT" => {
                let wrong = |_| invalid("PORT takes a number up to 65535").remedy("write PORT 7809");
                self.port = Some(scanner.number(keyword)?.try_into().map_err(wrong)?);
            }
            "AUTOSTART" => self.autostart.extend(selection(keyword, scanner)?),
            "AUTORESTART" => self.restarts.extend(restart(scanner)?),
            "BOOTDELAYMINUTES" => self.boot_delay = duration(keyword, scanner)?,
            _ if keyword.starts_with("LAGINFO") => self.lag_info = Some(duration(keyword, scanner)?),
            _ if keyword.starts_with("LAGCRITICAL") => self.lag_critical = Some(duration(keyword, scanner)?),
            _ => self.lag_report = Some(duration(keyword, scanner)?),
        }
        Ok(())
    }

    /// The last rule that names a group counts.
    pub fn restart_of(&self, kind: Kind, name: &str) -> Option<&Restart> {
        self.restarts.iter().rfind(|restart| restart.groups.matches(kind, name))
    }
}
