//! Where reading resumes, and what proves that it may.

use super::row::Xid;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use strait_runtime::{Code, Error, Result};
use strait_schemas::{Csn, RestartPoint};

/// Capture's restart point. It is stored as JSON, so fields are only ever added.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Restart {
    /// The SCN of the last RESETLOGS.
    pub incarnation: Csn,
    /// The stream holds the commits after this.
    pub began: Csn,
    /// No transaction that is still to be published has a row below this.
    pub resume: Csn,
    /// For each thread, where its last published commit is.
    pub commits: BTreeMap<u32, super::row::Address>,
    /// The last SCN at which a row was passed over whose object has no name any more.
    pub nameless_at: Csn,
    /// For each thread, the sequence number and first SCN of the log that publishing has reached.
    #[serde(default)]
    pub logs: BTreeMap<u32, (u64, Csn)>,
    /// The last published commit. Whenever its part of the log is read again, it must be there.
    #[serde(default)]
    pub witness: Option<(Csn, Xid)>,
}

impl Restart {
    pub fn parse(point: &RestartPoint) -> Result<Self> {
        serde_json::from_str(&point.0)
            .map_err(|error| Error::new(Code::Unreadable, format!("the stream's restart point: {error}")))
    }

    pub fn point(&self) -> Result<RestartPoint> {
        serde_json::to_string(self).map(RestartPoint).map_err(Error::internal)
    }
}
