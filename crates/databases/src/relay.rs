//! Hands `sqlx` a connection that Strait has secured by itself.
//!
//! `sqlx` trusts the system's authorities beside any that it is given, and takes no connection that is already open.
//! So where a URL names its authorities, Strait does the TLS, and passes the bytes through a socket in a folder that
//! only this user can enter.

use crate::Socket;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use strait_runtime::{Code, Error, Result};
use tempfile::TempDir;
use tokio::io::{copy, split};
use tokio::net::{UnixListener, UnixStream};

pub struct Relay {
    folder: TempDir,
    listener: UnixListener,
}

fn failed(error: std::io::Error) -> Error {
    Error::new(Code::Unavailable, format!("cannot make the local socket that sslrootcert needs: {error}"))
        .remedy("set TMPDIR to a folder with a short path, in which Strait may write")
}

impl Relay {
    /// Listens on a socket with the name `file`.
    pub fn new(file: &str) -> Result<Self> {
        let private = PermissionsExt::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix("strait").permissions(private).tempdir().map_err(failed)?;
        Ok(Self { listener: UnixListener::bind(folder.path().join(file)).map_err(failed)?, folder })
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub async fn accept(&self) -> Result<UnixStream> {
        self.listener.accept().await.map(|(driver, _)| driver).map_err(failed)
    }
}

/// Passes bytes both ways from here on. When either side ends, both are closed, and the driver reports that.
pub fn pass(driver: Box<dyn Socket>, server: Box<dyn Socket>) {
    let (mut from_driver, mut to_driver) = split(driver);
    let (mut from_server, mut to_server) = split(server);
    tokio::spawn(async move {
        tokio::select! {
            biased;
            _ = copy(&mut from_server, &mut to_driver) => {}
            _ = copy(&mut from_driver, &mut to_server) => {}
        }
    });
}
