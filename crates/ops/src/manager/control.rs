//! The console's requests to a running process. They carry the key from its record.

use crate::process::Process;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;
use strait_runtime::{Code, Error, Result};
use strait_schemas::Csn;
use strait_sink::{Skip, Start};

const PATIENCE: Duration = Duration::from_secs(90);

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StartRequest {
    pub group: String,
    pub after: Option<Csn>,
    /// NOCSN.
    pub drops_csn: bool,
    pub skips: bool,
    /// The transaction to skip, if not the first pending one.
    pub skipped: Option<Csn>,
    pub accepted_gap: Option<Csn>,
}

impl StartRequest {
    pub fn start(&self) -> Start {
        Start {
            after: self.after,
            skip: self.skips.then(|| self.skipped.map_or(Skip::FirstPending, Skip::Transaction)),
            accepted_gap: self.accepted_gap,
        }
    }
}

/// Gives the answer's message.
pub async fn request(process: &Process, name: &str, route: &str, body: &impl Serialize) -> Result<String> {
    let silent = |why: &dyn std::fmt::Display| {
        Error::new(Code::Unavailable, format!("{name} does not answer: {why}"))
            .remedy(format!("try again, or see VIEW REPORT {name}"))
    };
    let (mut address, key) = process.record.control.clone().ok_or_else(|| silent(&"it is only just starting"))?;
    if address.ip().is_unspecified() {
        let loopback = if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() };
        address = SocketAddr::new(loopback, address.port());
    }
    let client = reqwest::Client::builder().no_proxy().timeout(PATIENCE).build().map_err(Error::internal)?;
    let sending = client.post(format!("http://{address}/control/{route}")).bearer_auth(key).json(body).send();
    let answer: Json = sending.await.map_err(|error| silent(&error))?.json().await.map_err(|error| silent(&error))?;
    let text = |json: &Json| json.as_str().map(str::to_owned);
    let Some(error) = answer.get("error") else { return Ok(text(&answer["message"]).unwrap_or_default()) };
    let code = Code::ALL.iter().copied().find(|code| error["code"] == code.as_str()).unwrap_or(Code::Internal);
    Err(Error { remedy: text(&error["remedy"]), ..Error::new(code, text(&error["message"]).unwrap_or_default()) })
}
