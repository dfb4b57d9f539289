//! A schema registry that fails on request, and wants a login, for what a real one cannot be made to do.

use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RegistryMode {
    Working,
    Down,
    /// A proxy answers, and knows no way to it.
    Unrouted,
    ReadOnly,
    /// Hands out ids and stores nothing.
    Forgetful,
    Incompatible,
}

pub struct MockRegistry {
    address: String,
    mode: Arc<Mutex<RegistryMode>>,
}

impl MockRegistry {
    pub const PASSWORD: &str = "registry-s3cret";
    const AUTHORIZATION: &str = "authorization: Basic dXNlcjpyZWdpc3RyeS1zM2NyZXQ=";

    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let registry = Self {
            address: listener.local_addr().unwrap().to_string(),
            mode: Arc::new(Mutex::new(RegistryMode::Working)),
        };
        let mode = registry.mode.clone();
        std::thread::spawn(move || {
            let mut schemas = Vec::new();
            for socket in listener.incoming().flatten() {
                let mode = *mode.lock().unwrap();
                let _ = serve(&socket, mode, &mut schemas);
            }
        });
        registry
    }

    pub fn url(&self, password: &str) -> String {
        format!("http://user:{password}@{}", self.address)
    }

    pub fn set(&self, mode: RegistryMode) {
        *self.mode.lock().unwrap() = mode;
    }
}

fn serve(mut socket: &TcpStream, mode: RegistryMode, schemas: &mut Vec<Value>) -> std::io::Result<()> {
    let mut reader = BufReader::new(socket);
    let head: Vec<_> = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let mut body =
        vec![0; head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).unwrap_or(0)];
    reader.read_exact(&mut body)?;
    let request: Vec<_> =
        head.first().map_or("", String::as_str).split([' ', '/']).filter(|part| !part.is_empty()).collect();
    let refuse = |code: u32, message: &str| (code / 100, json!({"error_code": code, "message": message}));
    let (status, answer) = match (&request[..], mode) {
        (_, RegistryMode::Down) => return Ok(()),
        (_, RegistryMode::Unrouted) => (404, json!("no route")),
        _ if !head.iter().any(|line| line == MockRegistry::AUTHORIZATION) => refuse(40101, "Unauthorized"),
        (["POST", ..], RegistryMode::ReadOnly) => refuse(42205, "Subject is in read-only mode"),
        (["POST", ..], RegistryMode::Incompatible) => refuse(40901, "Schema is incompatible with an earlier schema"),
        (["POST", ..], RegistryMode::Forgetful) => (200, json!({"id": 9999})),
        (["POST", ..], _) => {
            let schema = serde_json::from_slice::<Value>(&body)?["schema"].clone();
            if !schemas.contains(&schema) {
                schemas.push(schema.clone());
            }
            (200, json!({"id": schemas.iter().take_while(|other| **other != schema).count() + 1}))
        }
        (["GET", "schemas", "ids", id, ..], _) => {
            let found = id.split('?').next().and_then(|id| schemas.get(id.parse::<usize>().ok()? - 1));
            found.map_or_else(|| refuse(40403, "Schema not found"), |schema| (200, json!({"schema": schema})))
        }
        (["GET", "subjects", ..], _) => (200, json!([])),
        _ => refuse(40401, "Not found"),
    };
    let answer = answer.to_string();
    write!(socket, "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{answer}", answer.len())
}
