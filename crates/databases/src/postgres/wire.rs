//! A replication connection, which sqlx does not offer. The two directions are separate, so that status keeps
//! flowing to the server while nobody reads from it.

use super::errors::{Refusal, server_error};
use super::gathering::Gathering;
use super::options::Options;
use super::{SESSION_SETTINGS, SOURCE_SETTINGS, credentials, identity};
use crate::tls::{self, Mode};
use crate::{Socket, TextRow, text_row, unreachable, within_connect_timeout};
use bytes::{Buf, Bytes, BytesMut};
use fallible_iterator::FallibleIterator;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, SCRAM_SHA_256_PLUS, ScramSha256};
use postgres_protocol::message::backend::{ErrorResponseBody, Message};
use postgres_protocol::message::frontend;
use std::io;
use std::ops::Range;
use strait_runtime::{Code, Error, Login, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::net::TcpStream;

const COPY_BOTH_RESPONSE: u8 = b'W';

pub struct CopyReader {
    login: Login,
    socket: ReadHalf<Box<dyn Socket>>,
    buffer: BytesMut,
}

pub struct CopyWriter {
    login: Login,
    socket: WriteHalf<Box<dyn Socket>>,
}

pub struct Replication {
    reader: CopyReader,
    writer: CopyWriter,
}

impl CopyReader {
    /// The length of the first message, if its header has come.
    fn first_len(&self) -> Option<usize> {
        Some(self.buffer.get(1..5)?.get_u32() as usize + 1)
    }

    /// Waits until the buffer holds a whole message. Cancelling it loses nothing.
    pub async fn fill(&mut self) -> Result<()> {
        while self.first_len().is_none_or(|length| self.buffer.len() < length) {
            let missing = self.first_len().map_or(0, |length| length - self.buffer.len());
            if missing > 1 << 30 {
                return Err(unreachable(&self.login, "it does not speak PostgreSQL's protocol"));
            }
            crate::read_more(&self.login, &mut self.socket, &mut self.buffer, missing).await?;
        }
        Ok(())
    }

    fn buffered(&mut self) -> Result<Option<Message>> {
        while self.first_len().is_some_and(|length| length <= self.buffer.len()) {
            match Message::parse(&mut self.buffer).map_err(|error| unreachable(&self.login, error))? {
                Some(Message::ErrorResponse(body)) => return Err(self.refusal(&body)),
                Some(Message::NoticeResponse(_) | Message::ParameterStatus(_) | Message::CopyOutResponse(_)) => {}
                message => return Ok(message),
            }
        }
        Ok(None)
    }

    async fn next(&mut self) -> Result<Message> {
        loop {
            self.fill().await?;
            if let Some(message) = self.buffered()? {
                return Ok(message);
            }
        }
    }

    /// The next message of the replication stream, or the next row of a COPY, if it has come.
    pub fn buffered_data(&mut self) -> Result<Option<Bytes>> {
        match self.buffered()? {
            Some(Message::CopyData(body)) => Ok(Some(body.into_bytes())),
            Some(_) => Err(unreachable(&self.login, "the server ended replication")),
            None => Ok(None),
        }
    }

    fn refusal(&self, body: &ErrorResponseBody) -> Error {
        let field = |tag| {
            let found = body.fields().find(|field| Ok(field.type_() == tag)).ok().flatten();
            found.map(|field| String::from_utf8_lossy(field.value_bytes()).into_owned())
        };
        let [state, message] = [b'C', b'M'].map(|tag| field(tag).unwrap_or_default());
        server_error(
            &self.login,
            &Refusal { state: &state, message: &message, detail: field(b'D').as_deref(), context: None },
        )
    }
}

impl CopyWriter {
    async fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> Result<()> {
        let mut message = BytesMut::new();
        let sending = async {
            write(&mut message)?;
            self.socket.write_all(&message).await?;
            self.socket.flush().await
        };
        sending.await.map_err(|error| unreachable(&self.login, error))
    }

    pub async fn send_data(&mut self, data: &[u8]) -> Result<()> {
        self.send(|out| frontend::CopyData::new(data).map(|message| message.write(out))).await
    }

    /// The server ends the session once it has taken all that was sent before, and logs no complaint.
    pub async fn terminate(&mut self) -> Result<()> {
        self.send(|out| {
            frontend::terminate(out);
            Ok(())
        })
        .await
    }
}

pub(super) async fn dial(login: &Login) -> Result<TcpStream> {
    let broken = |error| unreachable(login, error);
    let socket = TcpStream::connect((&*login.host, login.port.unwrap_or(5432))).await.map_err(broken)?;
    socket.set_nodelay(true).map_err(broken).map(|()| socket)
}

/// The socket as the URL asks for it, and the hash of the server's certificate if it is encrypted.
pub(super) async fn secure(
    login: &Login,
    mut socket: impl Socket + 'static,
) -> Result<(Box<dyn Socket>, Option<Vec<u8>>)> {
    let tls = Options::of(login)?.tls;
    let broken = |error| unreachable(login, error);
    if tls.mode == Mode::Disable {
        return Ok((Box::new(socket), None));
    }
    let mut request = BytesMut::new();
    frontend::ssl_request(&mut request);
    socket.write_all(&request).await.map_err(broken)?;
    match socket.read_u8().await.map_err(broken)? {
        b'S' => {
            let connector = tokio_native_tls::TlsConnector::from(tls.connector()?);
            let socket =
                connector.connect(&login.host, socket).await.map_err(|error| tls::handshake_failure(login, &error))?;
            let binding = socket.get_ref().tls_server_end_point().ok().flatten();
            Ok((Box::new(socket), binding))
        }
        _ if tls.mode == Mode::Prefer => Ok((Box::new(socket), None)),
        _ => Err(tls::failure(login, "the server does not offer it")),
    }
}

impl Replication {
    pub async fn connect(login: &Login) -> Result<Self> {
        within_connect_timeout(login, async {
            let socket = Gathering::new(dial(login).await?).map_err(|error| unreachable(login, error))?;
            let (socket, binding) = secure(login, socket).await?;
            let (read, write) = tokio::io::split(socket);
            let mut connection = Self {
                reader: CopyReader { login: login.clone(), socket: read, buffer: BytesMut::new() },
                writer: CopyWriter { login: login.clone(), socket: write },
            };
            connection.log_in(login, binding).await?;
            connection.query(&format!("{SESSION_SETTINGS}{SOURCE_SETTINGS}")).await?;
            Ok(connection)
        })
        .await
    }

    async fn log_in(&mut self, login: &Login, mut binding: Option<Vec<u8>>) -> Result<()> {
        let (user, password) = credentials(login);
        let password = password.unwrap_or_default().into_bytes();
        let parameters = [
            ("user", &*user),
            ("database", &*login.path),
            ("replication", "database"),
            ("client_encoding", "UTF8"),
            ("application_name", Options::of(login)?.application_name),
        ];
        let parameters = parameters.into_iter().chain(Options::settings_text(login));
        self.writer.send(|out| frontend::startup_message(parameters, out)).await?;
        let denied = |why: &dyn std::fmt::Display| {
            Error::new(Code::Denied, format!("{login}: {why}")).remedy("use scram-sha-256, md5 or cert in pg_hba.conf")
        };
        let mut scram: Option<ScramSha256> = None;
        loop {
            match (self.reader.next().await?, &mut scram) {
                (Message::ReadyForQuery(_), None) => return Ok(()),
                (Message::AuthenticationOk | Message::BackendKeyData(_), None) => {}
                (Message::AuthenticationCleartextPassword, None) => {
                    self.writer.send(|out| frontend::password_message(&password, out)).await?;
                }
                (Message::AuthenticationMd5Password(body), None) => {
                    let hash = md5_hash(user.as_bytes(), &password, body.salt());
                    self.writer.send(|out| frontend::password_message(hash.as_bytes(), out)).await?;
                }
                (Message::AuthenticationSasl(body), None) => {
                    let can_bind = body.mechanisms().any(|name| Ok(name == SCRAM_SHA_256_PLUS)).unwrap_or(false);
                    let (mechanism, binding) = match binding.take().filter(|_| can_bind) {
                        Some(hash) => (SCRAM_SHA_256_PLUS, ChannelBinding::tls_server_end_point(hash)),
                        None => (SCRAM_SHA_256, ChannelBinding::unsupported()),
                    };
                    let exchange = scram.insert(ScramSha256::new(&password, binding));
                    self.writer.send(|out| frontend::sasl_initial_response(mechanism, exchange.message(), out)).await?;
                }
                (Message::AuthenticationSaslContinue(body), Some(exchange)) => {
                    exchange.update(body.data()).map_err(|error| denied(&error))?;
                    self.writer.send(|out| frontend::sasl_response(exchange.message(), out)).await?;
                }
                (Message::AuthenticationSaslFinal(body), Some(exchange)) => {
                    exchange.finish(body.data()).map_err(|error| denied(&error))?;
                    scram = None;
                }
                _ => return Err(denied(&"the server asks for a kind of login that Strait lacks")),
            }
        }
    }

    /// After an error, drop the connection.
    pub async fn query(&mut self, sql: &str) -> Result<Vec<TextRow>> {
        self.writer.send(|out| frontend::query(sql, out)).await?;
        let mut rows = Vec::new();
        loop {
            match self.reader.next().await? {
                Message::ReadyForQuery(_) => return Ok(rows),
                Message::DataRow(body) => {
                    let bytes = |range: Range<usize>| body.buffer().get(range).unwrap_or_default().to_vec();
                    let cells = body.ranges().map(|range| Ok(range.map(bytes))).collect::<Vec<_>>();
                    rows.push(text_row(cells.map_err(|error| unreachable(&self.reader.login, error))?)?);
                }
                _ => {}
            }
        }
    }

    /// The cluster's and the database's ids, which a physical standby shares, and the current timeline.
    pub async fn identify(&mut self) -> Result<(String, u32)> {
        let system = self.query("IDENTIFY_SYSTEM").await?.pop().unwrap_or(TextRow(vec![]));
        let database = self.query("SELECT oid FROM pg_database WHERE datname = current_database()").await?;
        let database = database.first().map(|row| row.text(0)).unwrap_or_default();
        Ok((identity(system.text(0), database), system.parse(1)?))
    }

    async fn ask_for_changes(&mut self, command: &str) -> Result<()> {
        // Such a server checks no text that it stores. It would check it here, and end the whole log at a bad value
        // without saying whose that is.
        self.query(
            "SELECT set_config('client_encoding', 'SQL_ASCII', false) WHERE current_setting('server_encoding') = 'SQL_ASCII'",
        )
        .await?;
        self.writer.send(|out| frontend::query(command, out)).await
    }

    /// For a `COPY TO` of a slot's changes. It does not wait for an answer.
    pub async fn copy_out(mut self, sql: &str) -> Result<(CopyReader, CopyWriter)> {
        self.ask_for_changes(sql).await.map(|()| (self.reader, self.writer))
    }

    /// For `START_REPLICATION`. It returns once the slot is taken.
    pub async fn start(mut self, command: &str) -> Result<(CopyReader, CopyWriter)> {
        self.ask_for_changes(command).await?;
        loop {
            self.reader.fill().await?;
            let mut message = self.reader.buffer.split_to(self.reader.first_len().unwrap_or_default());
            // The protocol crate does not know this one message.
            if message.first() == Some(&COPY_BOTH_RESPONSE) {
                return Ok((self.reader, self.writer));
            }
            if let Ok(Some(Message::ErrorResponse(body))) = Message::parse(&mut message) {
                return Err(self.reader.refusal(&body));
            }
        }
    }
}
