//! An OIDC provider's token endpoint, for one client. Its tokens are not signed, which a broker can be told to allow.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use serde_json::json;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{SystemTime, UNIX_EPOCH};

/// Gives its URL. The tokens' subject is the client.
pub fn start_token_endpoint(client: &'static str, secret: &'static str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/token", listener.local_addr().unwrap());
    std::thread::spawn(move || listener.incoming().flatten().for_each(|socket| drop(serve(&socket, client, secret))));
    url
}

fn serve(mut socket: &TcpStream, client: &str, secret: &str) -> std::io::Result<()> {
    let mut reader = BufReader::new(socket);
    let head: Vec<_> = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok());
    reader.read_exact(&mut vec![0; length.unwrap_or(0)])?;
    let (status, answer) =
        if head.contains(&format!("Authorization: Basic {}", STANDARD.encode(format!("{client}:{secret}")))) {
            let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
            let parts = [json!({"alg": "none"}), json!({"sub": client, "iat": now, "exp": now + 3600})];
            let [header, claims] = parts.map(|part| URL_SAFE_NO_PAD.encode(part.to_string()));
            (200, json!({"access_token": format!("{header}.{claims}."), "token_type": "Bearer", "expires_in": 3600}))
        } else {
            (401, json!({"error": "invalid_client"}))
        };
    let answer = answer.to_string();
    let head = format!("connection: close\r\ncontent-type: application/json\r\ncontent-length: {}", answer.len());
    write!(socket, "HTTP/1.1 {status} X\r\n{head}\r\n\r\n{answer}")
}
