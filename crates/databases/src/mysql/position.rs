//! Places in a binlog, and how they become CSNs.
//!
//! A CSN is a file's number and an offset, plus a base. Those mean nothing on another server, so a failover raises the
//! base past all that the old server can have reached, and the stream goes on by GTID.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;
use strait_runtime::{Code, Error, Result};
use strait_schemas::{Csn, RestartPoint};

const OFFSET_BITS: u32 = 36;
/// What a failover adds to the base: a thousand files.
const FAILOVER_GAP: i64 = 1 << (OFFSET_BITS + 10);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Location {
    pub file: String,
    pub offset: u64,
}

impl Location {
    /// Rises along the log. None for a file that is too long, or has too high a number.
    pub fn number(&self) -> Option<i64> {
        let file: u64 = self.file.rsplit('.').next()?.parse().ok()?;
        (file < 1 << 26 && self.offset < 1 << OFFSET_BITS).then(|| (file << OFFSET_BITS | self.offset).cast_signed())
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.offset)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Gtid {
    /// The origin is a server's UUID, and after a colon its tag if it has one.
    MySql {
        origin: String,
        number: u64,
    },
    MariaDb {
        domain: u32,
        server: u32,
        number: u64,
    },
}

impl fmt::Display for Gtid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::MySql { origin, number } => write!(f, "{origin}:{number}"),
            Self::MariaDb { domain, server, number } => write!(f, "{domain}-{server}-{number}"),
        }
    }
}

/// The transactions that a log holds up to some place. It is stored as the server prints it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Gtids {
    /// MySQL's: by origin, the first and last number of each run, in order.
    pub runs: BTreeMap<String, Vec<(u64, u64)>>,
    /// MariaDB's: by domain, the server and the number of the latest.
    pub latest: BTreeMap<u32, (u32, u64)>,
}

impl Gtids {
    pub fn parse(text: &str) -> Option<Self> {
        let mut gtids = Self::default();
        for item in text.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            let Some((uuid, runs)) = item.split_once(':') else {
                let mut parts = item.split('-');
                let domain = parts.next()?.parse().ok()?;
                let server = parts.next()?.parse().ok()?;
                gtids.latest.insert(domain, (server, parts.next()?.parse().ok()?));
                continue;
            };
            let mut origin = uuid.to_owned();
            for run in runs.split(':') {
                let (first, last) = run.split_once('-').unwrap_or((run, run));
                match first.parse().ok().zip(last.parse().ok()) {
                    Some(run) => gtids.runs.entry(origin.clone()).or_default().push(run),
                    None => origin = format!("{uuid}:{run}"),
                }
            }
        }
        Some(gtids)
    }

    pub fn add(&mut self, gtid: &Gtid) {
        match gtid {
            Gtid::MariaDb { domain, server, number } => drop(self.latest.insert(*domain, (*server, *number))),
            Gtid::MySql { origin, number } => {
                let runs = self.runs.entry(origin.clone()).or_default();
                runs.insert(runs.partition_point(|run| run.0 <= *number), (*number, *number));
                runs.dedup_by(|later, run| {
                    let touches = later.0 <= run.1.saturating_add(1);
                    run.1 = if touches { run.1.max(later.1) } else { run.1 };
                    touches
                });
            }
        }
    }

    fn has_run(&self, origin: &str, (first, last): (u64, u64)) -> bool {
        self.runs.get(origin).is_some_and(|runs| runs.iter().any(|run| run.0 <= first && last <= run.1))
    }

    fn has_reached(&self, domain: u32, number: u64) -> bool {
        self.latest.get(&domain).is_some_and(|latest| latest.1 >= number)
    }

    pub fn has(&self, gtid: &Gtid) -> bool {
        match gtid {
            Gtid::MySql { origin, number } => self.has_run(origin, (*number, *number)),
            Gtid::MariaDb { domain, number, .. } => self.has_reached(*domain, *number),
        }
    }

    pub fn covers(&self, other: &Self) -> bool {
        other.runs.iter().all(|(origin, runs)| runs.iter().all(|run| self.has_run(origin, *run)))
            && other.latest.iter().all(|(domain, latest)| self.has_reached(*domain, latest.1))
    }
}

impl From<Gtids> for String {
    fn from(gtids: Gtids) -> Self {
        let runs = gtids.runs.iter().map(|(origin, runs)| {
            runs.iter().fold(origin.clone(), |text, (first, last)| format!("{text}:{first}-{last}"))
        });
        let latest = gtids.latest.iter().map(|(domain, (server, number))| format!("{domain}-{server}-{number}"));
        runs.chain(latest).collect::<Vec<_>>().join(",")
    }
}

impl TryFrom<String> for Gtids {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::parse(&text).ok_or("these are no GTIDs")
    }
}

/// A place between two transactions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    #[serde(flatten)]
    pub location: Location,
    /// None where GTIDs are off.
    pub gtids: Option<Gtids>,
}

/// Tells servers apart.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Server {
    /// MySQL's `server_uuid`, or MariaDB's `server_id`.
    pub id: String,
    /// A hash of its host, port and folder, since unrelated MariaDB servers often share an id.
    pub home: u64,
}

/// A stream's restart point. Fields are only ever added.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Restart {
    pub server: Server,
    pub base: i64,
    /// Every transaction before this is published, or is an XA transaction that is only prepared.
    pub seen: Place,
    /// Where the oldest of those begins.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prepared: Option<Place>,
    /// For each failover, the CSN that the stream had reached.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failovers: Vec<Csn>,
    /// What the file of `seen` held. None until the stream has read from it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub witness: Option<Witness>,
    /// What a MariaDB that does not log what it applies had applied as a replica. If that moves, changes are missing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unlogged: Option<String>,
}

/// Tells a binlog file from one of the same name in another history, as after a restore or a RESET MASTER.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Witness {
    /// The second in which the file was begun.
    pub begun: u32,
    /// The offset and the checksum of the event that ends the last transaction read from it.
    pub last: Option<(u64, u32)>,
}

impl Restart {
    pub fn parse(point: &RestartPoint) -> Result<Self> {
        let unreadable = |_| Error::new(Code::NameTaken, "the stream does not come from a MySQL or MariaDB source");
        serde_json::from_str(&point.of_database().0).map_err(unreadable)
    }

    pub fn point(&self) -> RestartPoint {
        // Serializing these types cannot fail.
        RestartPoint(serde_json::to_string(self).unwrap_or_default())
    }

    /// The CSN that every transaction which begins before `location` is at or below.
    pub fn csn_at(&self, location: &Location) -> Result<Csn> {
        location.number().and_then(|number| number.checked_add(self.base)).ok_or_else(|| {
            Error::new(Code::Unreadable, format!("{location} is beyond 64 GiB in a file, or the 67 millionth file"))
        })
    }

    pub fn fail_over(&mut self, server: Server, reached: Csn) {
        self.server = server;
        self.base = reached.saturating_add(FAILOVER_GAP);
        self.failovers.push(reached);
        self.witness = None;
        self.unlogged = None;
        for place in self.prepared.iter_mut().chain([&mut self.seen]) {
            place.location = Location::default();
        }
    }

    /// Whether `csn` is a place in an earlier server's log that the stream never came to.
    pub fn has_abandoned(&self, csn: Csn) -> bool {
        self.failovers.iter().any(|reached| (reached + 1..reached.saturating_add(FAILOVER_GAP)).contains(&csn))
    }
}

impl Server {
    /// The whole that its schemas are the sites of.
    pub(crate) fn site_name(&self) -> String {
        format!("{} {}", self.id, self.home)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gtids_join_into_runs_and_survive_their_text() {
        let mut gtids = Gtids::parse("a-b:1-3:5:tag:7,\n0-1-9").unwrap();
        let earlier = gtids.clone();
        let fourth = Gtid::MySql { origin: "a-b".into(), number: 4 };
        assert!(!gtids.has(&fourth));
        gtids.add(&fourth);
        assert_eq!(String::from(gtids.clone()), "a-b:1-5,a-b:tag:7-7,0-1-9");
        assert_eq!(Gtids::parse(&String::from(gtids.clone())).as_ref(), Some(&gtids));
        assert!(gtids.covers(&earlier) && !earlier.covers(&gtids));
    }

    #[test]
    fn a_file_over_4_gib_still_comes_before_the_next() {
        let number = |file: &str, offset| Location { file: file.into(), offset }.number().unwrap();
        assert!(number("log.000009", 4) < number("log.000009", 5 << 30));
        assert!(number("log.000009", 5 << 30) < number("log.000010", 4));
    }
}
