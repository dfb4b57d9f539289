//! A URL's TLS options, under PostgreSQL's names or MySQL's.

use native_tls::{Certificate, Identity, TlsConnector};
use std::sync::OnceLock;
use strait_runtime::{Code, Error, Login, Result};

const MODE: &[&str] = &["sslmode", "ssl-mode"];
const CA: &[&str] = &["sslrootcert", "ssl-ca"];
const CERTIFICATE: &[&str] = &["sslcert", "ssl-cert"];
/// As the CA file, it means the system's authorities, as it does to libpq.
const SYSTEM: &str = "system";
const KEY: &[&str] = &["sslkey", "ssl-key"];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

pub struct Tls<'a> {
    pub mode: Mode,
    pub ca: Option<&'a str>,
    /// A certificate and its key.
    pub identity: Option<(&'a str, &'a str)>,
}

pub fn option_names() -> Vec<&'static str> {
    [MODE, CA, CERTIFICATE, KEY].concat()
}

pub fn failure(login: &Login, cause: impl std::fmt::Display) -> Error {
    Error::new(Code::Tls, format!("{login}: TLS failed: {cause}"))
        .remedy("name the server's CA with ?sslrootcert=FILE, and its host as its certificate does; or check sslmode")
}

/// A server that goes down in the middle of a handshake is an outage like any other.
pub fn handshake_failure(login: &Login, error: &native_tls::Error) -> Error {
    // OpenSSL reports that as the socket's error, as a reason of its own, or, before version 3, with no cause at all.
    let is_outage = std::error::Error::source(error)
        .is_none_or(|cause| cause.is::<std::io::Error>() || strait_runtime::tls::is_cut_short(cause));
    if is_outage { crate::unreachable(login, error) } else { failure(login, error) }
}

impl<'a> Tls<'a> {
    /// `default_mode` holds if the URL names none.
    pub fn of(login: &'a Login, default_mode: Option<String>) -> Result<Self> {
        let invalid = |what: &str| Error::new(Code::Parameters, format!("{login} {what}"));
        let mode = login.option(MODE).map(str::to_owned).or(default_mode).map(|mode| mode.to_lowercase());
        let named = login.option(CA);
        let ca = named.filter(|path| *path != SYSTEM);
        let mode = match mode.map(|mode| mode.replace('_', "-")).as_deref() {
            Some("disable" | "disabled") => Mode::Disable,
            // Whoever names a CA means it to be checked.
            None | Some("allow" | "prefer" | "preferred" | "require" | "required") if named.is_some() => Mode::VerifyCa,
            None | Some("allow" | "prefer" | "preferred") => Mode::Prefer,
            Some("require" | "required") => Mode::Require,
            Some("verify-ca") => Mode::VerifyCa,
            Some("verify-full" | "verify-identity") => Mode::VerifyFull,
            Some(_) => {
                return Err(
                    invalid("has an unknown sslmode").remedy("use disable, prefer, require, verify-ca or verify-full")
                );
            }
        };
        // Anyone can get a certificate from one of the system's authorities, so only the host's name proves something.
        let mode = if mode == Mode::VerifyCa && ca.is_none() { Mode::VerifyFull } else { mode };
        let identity = match (login.option(CERTIFICATE), login.option(KEY)) {
            (None, None) => None,
            (Some(certificate), Some(key)) => Some((certificate, key)),
            _ => return Err(invalid("has only one of sslcert and sslkey").remedy("give both")),
        };
        Ok(Self { mode, ca, identity })
    }

    fn authorities(&self) -> Result<Vec<Certificate>> {
        let Some(path) = self.ca else { return Ok(vec![]) };
        let certificates = Certificate::stack_from_pem(&read(path)?).map_err(|error| unusable(path, error))?;
        if certificates.is_empty() { Err(unusable(path, "it holds no certificate")) } else { Ok(certificates) }
    }

    /// Whether the driver's connection must go through [`crate::relay`].
    pub fn needs_relay(&self) -> bool {
        self.ca.is_some() && self.mode != Mode::Disable
    }

    /// Names a missing or damaged file, which the driver would report as a broken connection.
    pub fn check_files(&self) -> Result<()> {
        if self.identity.is_some() { self.connector().map(drop) } else { Ok(()) }
    }

    /// Whether it reads no file and verifies nothing. Making a connector takes a tenth of a second, since that loads the
    /// system's authorities whatever the mode, so one for this case is kept. Others are made anew, to see new files.
    pub fn is_plain(&self) -> bool {
        self.mode < Mode::VerifyCa && self.ca.is_none() && self.identity.is_none()
    }

    pub fn connector(&self) -> Result<TlsConnector> {
        static PLAIN: OnceLock<Result<TlsConnector>> = OnceLock::new();
        if self.is_plain() { PLAIN.get_or_init(|| self.new_connector()).clone() } else { self.new_connector() }
    }

    /// The driver's options for this mode. Clones share their connector.
    pub fn driver_options<T: Clone>(&self, kept: &[OnceLock<T>; 3], make: impl Fn() -> T) -> T {
        kept.get(self.mode as usize)
            .filter(|_| self.is_plain())
            .map_or_else(&make, |kept| kept.get_or_init(&make).clone())
    }

    fn new_connector(&self) -> Result<TlsConnector> {
        let mut builder = TlsConnector::builder();
        builder.danger_accept_invalid_certs(self.mode < Mode::VerifyCa);
        builder.danger_accept_invalid_hostnames(self.mode < Mode::VerifyFull);
        builder.disable_built_in_roots(self.mode < Mode::VerifyCa || self.ca.is_some());
        for authority in self.authorities()? {
            builder.add_root_certificate(authority);
        }
        if let Some((certificate, key)) = self.identity {
            builder.identity(
                Identity::from_pkcs8(&read(certificate)?, &read(key)?).map_err(|error| unusable(key, error))?,
            );
        }
        builder.build().map_err(Error::internal)
    }
}

fn unusable(path: &str, why: impl std::fmt::Display) -> Error {
    Error::new(Code::Parameters, format!("cannot use {path}: {why}")).remedy("give a PEM file, with a key in PKCS #8")
}

fn read(path: &str) -> Result<Vec<u8>> {
    std::fs::read(path).map_err(|error| unusable(path, error))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::driver_error;
    use native_tls::HandshakeError;
    use openssl::asn1::Asn1Time;
    use openssl::ec::{EcGroup, EcKey};
    use openssl::hash::MessageDigest;
    use openssl::nid::Nid;
    use openssl::pkey::PKey;
    use openssl::ssl::{SslAcceptor, SslMethod, SslVerifyMode};
    use openssl::x509::X509;
    use std::io::{Read, Write};
    use std::os::unix::net::UnixStream;

    /// Makes a handshake with a certificate that nobody has signed.
    fn serve_tls(socket: &UnixStream, verify: SslVerifyMode) {
        let group = EcGroup::from_curve_name(Nid::X9_62_PRIME256V1).unwrap();
        let key = PKey::from_ec_key(EcKey::generate(&group).unwrap()).unwrap();
        let mut certificate = X509::builder().unwrap();
        certificate.set_pubkey(&key).unwrap();
        certificate.set_not_before(&Asn1Time::days_from_now(0).unwrap()).unwrap();
        certificate.set_not_after(&Asn1Time::days_from_now(1).unwrap()).unwrap();
        certificate.sign(&key, MessageDigest::sha256()).unwrap();
        let mut acceptor = SslAcceptor::mozilla_modern_v5(SslMethod::tls()).unwrap();
        acceptor.set_private_key(&key).unwrap();
        acceptor.set_certificate(&certificate.build()).unwrap();
        acceptor.set_verify(verify);
        drop(acceptor.build().accept(socket));
    }

    /// Connects to `server` and reads from it, and gives the failure as `sqlx` would.
    fn failure_with(mode: Mode, server: impl FnOnce(&UnixStream) + Send) -> sqlx::Error {
        let (near, far) = UnixStream::pair().unwrap();
        let connector = Tls { mode, ca: None, identity: None }.connector().unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                server(&far);
                far.shutdown(std::net::Shutdown::Write).unwrap();
            });
            match connector.connect("db", near) {
                Ok(mut stream) => sqlx::Error::Io(stream.read(&mut [0]).unwrap_err()),
                Err(HandshakeError::Failure(error)) => sqlx::Error::Tls(error.into()),
                Err(HandshakeError::WouldBlock(_)) => unreachable!("the socket blocks"),
            }
        })
    }

    #[test]
    fn a_refusal_stops_and_an_outage_is_retried() {
        let login = Login::parse("postgres://db/shop").unwrap();
        let code = |error| driver_error(&login, &error).code;
        let untrusted = failure_with(Mode::VerifyFull, |socket| serve_tls(socket, SslVerifyMode::NONE));
        assert!(strait_runtime::tls::is_certificate_refused(&untrusted));
        assert_eq!(code(untrusted), Code::Tls);
        let demands_certificate = SslVerifyMode::PEER | SslVerifyMode::FAIL_IF_NO_PEER_CERT;
        assert_eq!(code(failure_with(Mode::Require, |socket| serve_tls(socket, demands_certificate))), Code::Tls);
        assert_eq!(
            code(failure_with(Mode::Require, |mut socket| socket.write_all(b"no TLS here").unwrap())),
            Code::Tls
        );
        assert_eq!(code(failure_with(Mode::Require, |_| {})), Code::Unavailable);
        assert_eq!(code(sqlx::Error::Io(std::io::Error::other("no route to certificate-db"))), Code::Unavailable);
    }
}
