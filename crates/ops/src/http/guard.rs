//! Who may ask. A page on another site must not reach a server on loopback through the operator's browser, whether by
//! its own requests or by pointing its own name at 127.0.0.1.

use super::Refusal;
use super::token::{HomeToken, SHORTEST_TOKEN, is_fit};
use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use std::net::IpAddr;
use std::sync::Arc;
use strait_runtime::process::host_name;
use strait_runtime::{Code, Error, Result, Secret};

const PAGE_HEADERS: [(&str, &str); 4] = [
    ("content-security-policy", "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub struct Guard {
    /// STRAIT_TOKEN, which the metrics need too.
    pub token: Option<Secret>,
    /// Stands in for that on the API.
    pub home_token: Option<HomeToken>,
    /// For the console, which finds it in a file that only the home's owner can read.
    pub key: Secret,
    hosts: Hosts,
}

/// The names that a server goes by.
pub struct Hosts {
    names: Vec<String>,
    takes_any_address: bool,
}

impl Hosts {
    /// A server that `is_public` also goes by its host's name, and by any IP address.
    pub fn new(is_public: bool) -> Self {
        let listed = std::env::var("STRAIT_HOSTS").unwrap_or_default();
        let listed = listed.split(',').map(|host| host.trim().to_owned()).filter(|host| !host.is_empty());
        let names = listed.chain(["localhost".into()]).chain(is_public.then(host_name)).collect();
        Self { names, takes_any_address: is_public }
    }

    pub fn admit(&self, headers: &HeaderMap) -> Result<()> {
        let authority = header(headers, HOST).unwrap_or_default();
        let has_port = |(_, port): &(&str, &str)| port.bytes().all(|byte| byte.is_ascii_digit());
        let host = authority.rsplit_once(':').filter(has_port).map_or(authority, |(host, _)| host);
        let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
        if address.is_ok_and(|address| address.is_loopback() || self.takes_any_address)
            || self.names.iter().any(|known| known.eq_ignore_ascii_case(host))
        {
            return Ok(());
        }
        Err(Error::new(Code::Denied, "this server does not go by that name").remedy("add it to STRAIT_HOSTS"))
    }
}

fn header(headers: &HeaderMap, name: impl axum::http::header::AsHeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or("?"))
}

/// In constant time.
fn is_given(secret: &Secret, headers: &HeaderMap) -> bool {
    let given = header(headers, AUTHORIZATION).and_then(|value| value.strip_prefix("Bearer ")).unwrap_or_default();
    let [given, wanted] = [given, secret.expose()].map(|text| openssl::sha::sha256(text.as_bytes()));
    openssl::memcmp::eq(&given, &wanted)
}

impl Guard {
    pub fn new(is_loopback: bool) -> Result<Self> {
        let token = std::env::var("STRAIT_TOKEN").ok().filter(|token| !token.is_empty());
        if !token.as_deref().map_or(is_loopback, is_fit) {
            let why =
                if token.is_some() { "STRAIT_TOKEN is too weak" } else { "any address but loopback needs a token" };
            let fix = format!(
                "set STRAIT_TOKEN to {SHORTEST_TOKEN} or more random letters and digits, as from: openssl rand -hex 16"
            );
            return Err(Error::new(Code::Usage, why).remedy(fix));
        }
        let hosts = Hosts::new(token.is_some());
        Ok(Self { token: token.map(Secret::new), home_token: None, key: Secret::random()?, hosts })
    }

    fn admit(&self, path: &str, headers: &HeaderMap) -> Result<(), Refusal> {
        let refuse =
            |status, message: &str, fix: &str| Err(Refusal(status, Error::new(Code::Denied, message).remedy(fix)));
        let host = header(headers, HOST).unwrap_or_default();
        self.hosts.admit(headers).map_err(|error| Refusal(StatusCode::FORBIDDEN, error))?;
        let is_control = path.starts_with("/control/");
        let is_api = path.starts_with("/api/");
        let is_own = |origin: &str| origin.split_once("://").is_some_and(|(_, from)| from.eq_ignore_ascii_case(host));
        let is_from_elsewhere =
            header(headers, "sec-fetch-site").is_some_and(|site| !["same-origin", "none"].contains(&site));
        // A link from elsewhere may lead to the page itself.
        if !header(headers, ORIGIN).is_none_or(is_own) || (is_from_elsewhere && path != "/") {
            return refuse(
                StatusCode::FORBIDDEN,
                "requests from other sites are refused",
                "open this server's own page",
            );
        }
        if is_control && !is_given(&self.key, headers) {
            return refuse(
                StatusCode::FORBIDDEN,
                "this route is the console's",
                "run `strait console` in the home folder",
            );
        }
        let home_token = self.home_token.as_ref().map(|token| &token.secret).filter(|_| is_api);
        let needed = self.token.as_ref().filter(|_| is_api || path == "/metrics").or(home_token);
        if needed.is_some_and(|token| !is_given(token, headers)) {
            return refuse(
                StatusCode::UNAUTHORIZED,
                "the token is missing or wrong",
                "send STRAIT_TOKEN, or else what dirpcs/token in the home folder holds, as Authorization: Bearer",
            );
        }
        Ok(())
    }
}

pub async fn check(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    match guard.admit(request.uri().path(), request.headers()) {
        Ok(()) => (PAGE_HEADERS, next.run(request).await).into_response(),
        Err(refusal) => (PAGE_HEADERS, [("www-authenticate", "Bearer")], refusal).into_response(),
    }
}
