//! A socket that lets a busy sender's messages gather.
//!
//! The walsender writes each change by itself, and waking the reader for it costs the server more than decoding it did.
//! So while data comes fast the socket is read by the clock. It is then kept out of the runtime's poll set, where each
//! packet would wake a thread whether or not a task waits for it.
//!
//! A server that sends a backlog gets longer naps. Its window then closes, and its kernel joins the messages into large
//! packets, which halves its time in the kernel.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};

const SHORTEST_NAP: Duration = Duration::from_millis(1);
const LONGEST_NAP: Duration = Duration::from_millis(16);
/// Below this many bytes a millisecond, a nap would cost more latency than it saves work.
const BUSY_RATE: u128 = 512;
/// No application writes at this many bytes a millisecond and still minds such a nap.
const BACKLOG_RATE: u128 = 4096;

type Wait = Pin<Box<dyn Future<Output = io::Result<()>> + Send + Sync>>;

pub struct Gathering {
    socket: TcpStream,
    /// The bytes that have come since `counted_from`, and were not asked for.
    gathered: usize,
    counted_from: Instant,
    nap: Duration,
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
        Ok(Self {
            socket: socket.into_std()?,
            gathered: 0,
            counted_from: Instant::now(),
            nap: SHORTEST_NAP,
            reading: None,
            writing: None,
        })
    }

    /// For a socket that has run dry. None if it is to be watched.
    fn next_nap(&mut self) -> Option<Duration> {
        let elapsed = Some(self.counted_from.elapsed()).filter(|elapsed| *elapsed >= SHORTEST_NAP)?;
        self.counted_from = Instant::now();
        let rate = std::mem::take(&mut self.gathered) as u128 / elapsed.as_millis();
        self.nap = if rate > BACKLOG_RATE { LONGEST_NAP.min(self.nap * 2) } else { SHORTEST_NAP };
        (rate > BUSY_RATE).then_some(self.nap)
    }
}

impl AsyncRead for Gathering {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        loop {
            ready!(poll_wait(&mut self.reading, context))?;
            match self.socket.read(out.initialize_unfilled()) {
                Ok(count) => {
                    out.advance(count);
                    self.gathered += count;
                    return Poll::Ready(Ok(()));
                }
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Poll::Ready(Err(error)),
                Err(_) => {
                    self.reading = Some(match self.next_nap() {
                        Some(nap) => Box::pin(async move {
                            tokio::time::sleep(nap).await;
                            Ok(())
                        }),
                        None => until_ready(&self.socket, Interest::READABLE)?,
                    });
                }
            }
        }
    }
}

impl AsyncWrite for Gathering {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        self.gathered = 0;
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
