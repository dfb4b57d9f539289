//! A connection that asks for the binlog, which sqlx does not offer. It hands over each event's bytes as they came, so
//! that nothing is inflated whole or passed over unseen.

use super::position::{Gtids, Place};
use super::{credentials, server_error, tls_of};
use crate::tls::{self, Mode};
use crate::{Socket, unreachable, within_connect_timeout};
use bytes::{Buf, BufMut, Bytes, BytesMut};
use openssl::rsa::{Padding, Rsa};
use openssl::sha::{sha1, sha256};
use strait_runtime::{Code, Error, Login, Result};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpStream, UnixStream};

/// A packet of this length goes on in the next one.
const FULL_PACKET: usize = 0xff_ffff;
/// Long passwords, protocol 4.1 with its secure login, transactions, and login plugins.
const CAPABILITIES: u32 = 0x1 | 0x200 | 0x2000 | 0x8000 | 0x8_0000;
const TLS_CAPABILITY: u32 = 0x800;
/// The part of the answer to a greeting that comes before the user's name.
const ANSWER_HEADER: usize = 32;

pub struct Binlog {
    login: Login,
    socket: Box<dyn Socket>,
    buffer: BytesMut,
    /// The full packets that a longer message has begun with.
    begun: Vec<u8>,
    sequence: u8,
}

fn xor(bytes: &[u8], mask: &[u8]) -> Vec<u8> {
    bytes.iter().zip(mask.iter().cycle()).map(|(byte, mask)| byte ^ mask).collect()
}

fn until_zero(data: &mut Bytes) -> Bytes {
    let text = data.split_to(data.iter().position(|byte| *byte == 0).unwrap_or(data.len()));
    data.advance(data.len().min(1));
    text
}

/// The server's capabilities, its challenge and its login plugin.
fn read_greeting(mut data: Bytes) -> Option<(u32, Vec<u8>, Bytes)> {
    (data.try_get_u8().ok()? == 10).then(|| until_zero(&mut data))?;
    let fixed = data.get(..31)?;
    let second = data.get(31..43)?;
    let capabilities = u32::from_le_bytes([fixed[13], fixed[14], fixed[18], fixed[19]]);
    let challenge = [&fixed[4..12], second].concat();
    Some((capabilities, challenge, until_zero(&mut data.slice(data.len().min(44)..))))
}

/// The set as COM_BINLOG_DUMP_GTID takes it. Tags need the newer of two layouts.
fn encode_gtids(gtids: &Gtids) -> Vec<u8> {
    let has_tags = gtids.runs.keys().any(|origin| origin.contains(':'));
    let count = gtids.runs.len() as u64;
    let mut out = (if has_tags { 1 << 56 | count << 8 | 1 } else { count }).to_le_bytes().to_vec();
    for (origin, runs) in &gtids.runs {
        let (uuid, tag) = origin.split_once(':').unwrap_or((origin, ""));
        out.extend(hex::decode(uuid.replace('-', "")).unwrap_or_default());
        if has_tags {
            out.push((tag.len() as u8) << 1);
            out.extend(tag.as_bytes());
        }
        out.put_u64_le(runs.len() as u64);
        runs.iter().for_each(|(first, last)| out.extend([*first, last + 1].map(u64::to_le_bytes).concat()));
    }
    out
}

fn foreign_protocol(login: &Login) -> Error {
    unreachable(login, "it does not speak MySQL's protocol")
}

/// Carries the login of a `driver` that speaks no TLS to the server over TLS, and from then on all that they say.
pub(super) async fn relay(login: &Login, driver: UnixStream) -> Result<()> {
    let (server, greeting) = Binlog::dial(login).await?;
    let (offered, ..) = read_greeting(greeting.clone()).ok_or_else(|| foreign_protocol(login))?;
    let mut driver = Binlog::on(login, Box::new(driver));
    driver.send(&greeting).await?;
    let mut answer = driver.next().await?.to_vec();
    answer.resize(answer.len().max(ANSWER_HEADER), 0);
    let (mut server, _) = server.secure(offered, &mut answer).await?;
    server.send(&answer).await?;
    loop {
        let reply = server.next().await?;
        if reply[..] == [1, 4] {
            // The server wants the password itself. The driver would encrypt it, which over TLS the server does not expect.
            server.send(&[credentials(login).1.unwrap_or_default().as_bytes(), &[0]].concat()).await?;
            continue;
        }
        driver.send(&reply).await?;
        match &reply[..] {
            [0, ..] => break,
            [1, 3] => {}
            _ => server.send(&driver.next().await?).await?,
        }
    }
    crate::relay::pass(driver.socket, server.socket);
    Ok(())
}

impl Binlog {
    /// A second reader with the same `server_id` takes the place of the first.
    pub async fn open(login: &Login, is_mariadb: bool, server_id: u32, from: &Place) -> Result<Self> {
        let mut binlog = within_connect_timeout(login, Self::connect(login)).await?;
        // The server gives up on a reader that is held up for longer than net_write_timeout.
        let mut settings = "SET SESSION net_write_timeout = 86400, @master_binlog_checksum = 'NONE',
            @source_binlog_checksum = 'NONE', @master_heartbeat_period = 500000000, @source_heartbeat_period = 500000000,
            @mariadb_slave_capability = 4"
            .to_owned();
        let mut request = Vec::new();
        match &from.gtids {
            Some(gtids) if !is_mariadb => {
                let set = encode_gtids(gtids);
                request.extend([0x1e, 4, 0]);
                request.extend([server_id, 0, 4, 0, set.len() as u32].map(u32::to_le_bytes).concat());
                request.extend(set);
            }
            gtids => {
                let by_gtid =
                    gtids.clone().map(String::from).filter(|gtids| !gtids.is_empty() || from.location.file.is_empty());
                let (file, offset) =
                    if by_gtid.is_some() { ("", 4) } else { (&*from.location.file, from.location.offset) };
                settings.extend(by_gtid.map(|gtids| format!(", @slave_connect_state = '{gtids}'")));
                request.push(0x12);
                // Past 4 GiB the protocol has no offset, and the reader passes over what it has seen.
                request.put_u32_le(offset.try_into().unwrap_or(4));
                request.put_u16_le(0);
                request.put_u32_le(server_id);
                request.extend(file.as_bytes());
            }
        }
        binlog.sequence = 0;
        binlog.send(&[&[3], settings.as_bytes()].concat()).await?;
        within_connect_timeout(login, binlog.next()).await?;
        binlog.sequence = 0;
        binlog.send(&request).await?;
        Ok(binlog)
    }

    /// Gives the server's greeting too.
    async fn dial(login: &Login) -> Result<(Self, Bytes)> {
        let broken = |error| unreachable(login, error);
        let socket = TcpStream::connect((&*login.host, login.port.unwrap_or(3306))).await.map_err(broken)?;
        socket.set_nodelay(true).map_err(broken)?;
        let mut server = Self::on(login, Box::new(socket));
        let greeting = server.next().await?;
        Ok((server, greeting))
    }

    fn on(login: &Login, socket: Box<dyn Socket>) -> Self {
        Self { login: login.clone(), socket, buffer: BytesMut::new(), begun: Vec::new(), sequence: 0 }
    }

    /// Begins TLS if the URL wants it, and says whether it did. `answer` is the answer to the greeting, or its start.
    async fn secure(mut self, offered: u32, answer: &mut [u8]) -> Result<(Self, bool)> {
        let login = self.login.clone();
        let tls = tls_of(&login)?;
        let is_secure = tls.mode != Mode::Disable && offered & TLS_CAPABILITY != 0;
        if is_secure {
            answer[1] |= TLS_CAPABILITY.to_le_bytes()[1];
            self.send(&answer[..ANSWER_HEADER]).await?;
            let connector = tokio_native_tls::TlsConnector::from(tls.connector()?);
            let secured = connector.connect(&login.host, self.socket).await;
            self.socket = Box::new(secured.map_err(|error| tls::handshake_failure(&login, &error))?);
        } else if tls.mode > Mode::Prefer {
            return Err(tls::failure(&login, "the server does not offer it"));
        }
        Ok((self, is_secure))
    }

    async fn connect(login: &Login) -> Result<Self> {
        let (server, greeting) = Self::dial(login).await?;
        let (offered, challenge, plugin) = read_greeting(greeting).ok_or_else(|| foreign_protocol(login))?;
        let mut answer = CAPABILITIES.to_le_bytes().to_vec();
        answer.put_u32_le(1 << 30);
        answer.push(45);
        answer.resize(ANSWER_HEADER, 0);
        let (mut server, is_secure) = server.secure(offered, &mut answer).await?;
        server.log_in(answer, challenge, &plugin, is_secure).await.map(|()| server)
    }

    async fn log_in(
        &mut self,
        mut answer: Vec<u8>,
        mut challenge: Vec<u8>,
        plugin: &[u8],
        is_secure: bool,
    ) -> Result<()> {
        let login = self.login.clone();
        let (user, password) = credentials(&self.login);
        let password = password.unwrap_or_default().into_bytes();
        let denied = |why: &dyn std::fmt::Display| {
            Error::new(Code::Denied, format!("{login}: {why}"))
                .remedy("use an account with caching_sha2_password or mysql_native_password")
        };
        let proof = |plugin: &[u8], challenge: &[u8]| match plugin {
            _ if password.is_empty() => Ok(Vec::new()),
            b"mysql_native_password" => {
                Ok(xor(&sha1(&password), &sha1(&[challenge, &sha1(&sha1(&password))].concat())))
            }
            b"caching_sha2_password" => {
                Ok(xor(&sha256(&password), &sha256(&[&sha256(&sha256(&password)), challenge].concat())))
            }
            other => Err(denied(&format_args!("Strait lacks the login plugin {}", other.escape_ascii()))),
        };
        let plugin: &[u8] = if plugin == b"caching_sha2_password" { plugin } else { b"mysql_native_password" };
        let first = proof(plugin, &challenge)?;
        answer.extend([user.as_bytes(), &[0, first.len() as u8], &first, plugin, &[0]].concat());
        self.send(&answer).await?;
        let terminated = [&password[..], &[0]].concat();
        loop {
            let mut reply = self.next().await?;
            match &reply[..] {
                [0, ..] => return Ok(()),
                [1, 3] => {}
                [1, 4] if is_secure => self.send(&terminated).await?,
                [1, 4] => self.send(&[2]).await?,
                [1, pem @ ..] => {
                    let key = Rsa::public_key_from_pem(pem).map_err(|error| denied(&error))?;
                    let mut sealed = vec![0; key.size() as usize];
                    key.public_encrypt(&xor(&terminated, &challenge), &mut sealed, Padding::PKCS1_OAEP)
                        .map_err(|error| denied(&error))?;
                    self.send(&sealed).await?;
                }
                [0xfe, ..] => {
                    reply.advance(1);
                    let plugin = until_zero(&mut reply);
                    challenge = reply.iter().take(20).copied().collect();
                    self.send(&proof(&plugin, &challenge)?).await?;
                }
                _ => return Err(denied(&"the server's answer to the login is not understood")),
            }
        }
    }

    async fn send(&mut self, payload: &[u8]) -> Result<()> {
        let mut packet = (payload.len() as u32).to_le_bytes().to_vec();
        (packet[3], self.sequence) = (self.sequence, self.sequence.wrapping_add(1));
        packet.extend_from_slice(payload);
        let sent = async { self.socket.write_all(&packet).await.and(self.socket.flush().await) };
        sent.await.map_err(|error| unreachable(&self.login, error))
    }

    /// The length of the first packet, with its header, if that has come.
    fn first_len(&self) -> Option<usize> {
        Some(self.buffer.get(..4)?.get_uint_le(3) as usize + 4)
    }

    /// Waits until the buffer holds a whole packet. Cancelling it loses nothing.
    pub async fn fill(&mut self) -> Result<()> {
        while self.first_len().is_none_or(|length| self.buffer.len() < length) {
            let missing = self.first_len().map_or(0, |length| length - self.buffer.len());
            crate::read_more(&self.login, &mut self.socket, &mut self.buffer, missing).await?;
        }
        Ok(())
    }

    fn buffered(&mut self) -> Result<Option<Bytes>> {
        while let Some(length) = self.first_len().filter(|length| *length <= self.buffer.len()) {
            let mut packet = self.buffer.split_to(length).freeze();
            self.sequence = packet[3].wrapping_add(1);
            packet.advance(4);
            if packet.len() == FULL_PACKET || !self.begun.is_empty() {
                self.begun.extend_from_slice(&packet);
                if packet.len() == FULL_PACKET {
                    continue;
                }
                packet = std::mem::take(&mut self.begun).into();
            }
            if let [0xff, low, high, text @ ..] = &packet[..] {
                let text = text.strip_prefix(b"#").and_then(|state| state.get(5..)).unwrap_or(text);
                return Err(server_error(
                    &self.login,
                    u16::from_le_bytes([*low, *high]),
                    &String::from_utf8_lossy(text),
                ));
            }
            return Ok(Some(packet));
        }
        Ok(None)
    }

    async fn next(&mut self) -> Result<Bytes> {
        loop {
            self.fill().await?;
            if let Some(packet) = self.buffered()? {
                return Ok(packet);
            }
        }
    }

    /// The next event, if it has come.
    pub fn buffered_event(&mut self) -> Result<Option<Bytes>> {
        match self.buffered()? {
            Some(packet) if packet.first() == Some(&0) => Ok(Some(packet.slice(1..))),
            Some(_) => Err(unreachable(&self.login, "the server ended replication")),
            None => Ok(None),
        }
    }
}
