//! A socket that lets a busy sender's messages gather.
//!
//! The walsender writes each change by itself, and waking the reader for it costs the server more than decoding it did.
//! So while data keeps coming the socket is read by the clock. It is then kept out of the runtime's poll set, where each
//! packet would wake a thread whether or not a task waits for it.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};

const NAP: Duration = Duration::from_millis(1);

type Wait = Pin<Box<dyn Future<Output = io::Result<()>> + Send + Sync>>;

pub struct Gathering {
    socket: TcpStream,
    /// Data has come since the last nap, and it was not asked for.
    is_busy: bool,
    reading: Option<Wait>,
    writing: Option<Wait>,
}

/// Each direction waits on a descriptor of its own, since a poll set takes each only once.
fn until_ready(socket: &TcpStream, interest: Interest) -> io::Result<Wait> {
    let watched = tokio::net::TcpStream::from_std(socket.try_clone()?)?;
    Ok(Box::pin(async move { watched.ready(interest).await.map(drop) }))
}

fn poll_wait(wait: &mut Option<Wait>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
    let outcome = ready!(wait.as_mut().map_or(Poll::Ready(Ok(())), |wait| wait.as_mut().poll(context)));
    *wait = None;
    Poll::Ready(outcome)
}

impl Gathering {
    pub fn new(socket: tokio::net::TcpStream) -> io::Result<Self> {
        Ok(Self { socket: socket.into_std()?, is_busy: false, reading: None, writing: None })
    }
}

impl AsyncRead for Gathering {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        loop {
            ready!(poll_wait(&mut self.reading, context))?;
            // The buffer is zeroed first, which must not cost the whole of a large row for each read.
            let room = out.remaining().min(64 << 10);
            match self.socket.read(out.initialize_unfilled_to(room)) {
                Ok(count) => {
                    out.advance(count);
                    self.is_busy = true;
                    return Poll::Ready(Ok(()));
                }
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Poll::Ready(Err(error)),
                Err(_) if std::mem::take(&mut self.is_busy) => {
                    self.reading = Some(Box::pin(async {
                        tokio::time::sleep(NAP).await;
                        Ok(())
                    }));
                }
                Err(_) => self.reading = Some(until_ready(&self.socket, Interest::READABLE)?),
            }
        }
    }
}

impl AsyncWrite for Gathering {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        self.is_busy = false;
        loop {
            ready!(poll_wait(&mut self.writing, context))?;
            match self.socket.write(data) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.writing = Some(until_ready(&self.socket, Interest::WRITABLE)?);
                }
                outcome => return Poll::Ready(outcome),
            }
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.socket.shutdown(Shutdown::Write))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    #[tokio::test]
    async fn both_directions_carry_more_than_the_buffers_hold_at_once() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let near = tokio::net::TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let (mut far, _) = listener.accept().await.unwrap();
        let (mut reader, mut writer) = tokio::io::split(Gathering::new(near).unwrap());
        let sent = (0..16_000_000).map(|at| (at % 251) as u8).collect::<Vec<_>>();
        let mut echoed = Vec::new();
        let echo = async {
            let (mut from, mut to) = far.split();
            tokio::io::copy(&mut from, &mut to).await?;
            to.shutdown().await
        };
        let send = async {
            writer.write_all(&sent).await?;
            writer.shutdown().await
        };
        tokio::try_join!(echo, send, reader.read_to_end(&mut echoed)).unwrap();
        assert!(echoed == sent);
    }
}
