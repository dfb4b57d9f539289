//! The token that a home folder's servers share, so that no other user of the host can see or stop its groups.

use std::io::{IsTerminal, Write};
use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use strait_params::write_private;
use strait_runtime::{Result, Secret};

#[derive(Clone)]
pub struct HomeToken {
    pub secret: Secret,
    /// None in a home that cannot be written, where the token lasts only as long as this process.
    file: Option<PathBuf>,
}

impl HomeToken {
    /// A token that anyone else could have read or chosen is replaced.
    pub fn open(home: &Path) -> Result<Self> {
        let file = home.join("dirpcs").join("token");
        let is_private =
            |meta: std::fs::Metadata| meta.mode() & 0o077 == 0 && meta.uid() == rustix::process::geteuid().as_raw();
        let kept = std::fs::read_to_string(&file).ok().filter(|_| std::fs::metadata(&file).is_ok_and(is_private));
        if let Some(token) = kept.as_deref().map(str::trim).filter(|token| is_fit(token)) {
            return Ok(Self { secret: Secret::new(token), file: Some(file) });
        }
        let secret = Secret::random()?;
        Ok(Self { file: write_private(&file, secret.expose()).ok().map(|()| file), secret })
    }
}

/// The way into a server's page.
pub struct Link {
    pub(super) address: SocketAddr,
    /// None where the user has set STRAIT_TOKEN.
    pub(super) token: Option<HomeToken>,
}

impl Link {
    /// Only a terminal gets the token itself. A log is read by others.
    pub fn show(&self) {
        let Some(HomeToken { secret, file }) = &self.token else { return };
        match file {
            Some(file) => tracing::info!("the page and its API take the token in {}", file.display()),
            None => tracing::warn!("the page's token cannot be kept in the home folder; set STRAIT_TOKEN to know it"),
        }
        if std::io::stderr().is_terminal() {
            let _ = writeln!(std::io::stderr(), "Open the page: http://{}/#token={}", self.address, secret.expose());
        }
    }
}

pub const SHORTEST_TOKEN: usize = 16;

pub fn is_fit(token: &str) -> bool {
    token.len() >= SHORTEST_TOKEN && token.bytes().all(|byte| byte.is_ascii_graphic())
}
