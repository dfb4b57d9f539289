use crate::Database;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

/// Stands on loopback before a database, as a network that is slow, that cuts connections, or that counts bytes.
pub struct Proxy {
    /// The database's URL by way of it.
    pub url: String,
    open: Arc<Mutex<Vec<TcpStream>>>,
    round_trip: Arc<Mutex<Duration>>,
    sent: Arc<AtomicUsize>,
}

/// Each piece arrives half a round trip after it was sent, however many are on their way.
fn pass(mut from: TcpStream, mut to: TcpStream, round_trip: Arc<Mutex<Duration>>, bytes: Arc<AtomicUsize>) {
    let (sender, pieces) = mpsc::sync_channel::<(Instant, Vec<u8>)>(64);
    spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(count @ 1..) = from.read(&mut buffer)
            && sender.send((Instant::now() + *round_trip.lock().unwrap() / 2, buffer[..count].to_vec())).is_ok()
        {
            bytes.fetch_add(count, Ordering::Relaxed);
        }
    });
    spawn(move || {
        let _ = to.set_nodelay(true);
        let _ = pieces.iter().try_for_each(|(due, piece)| {
            sleep(due.saturating_duration_since(Instant::now()));
            to.write_all(&piece)
        });
        let _ = to.shutdown(Shutdown::Both);
    });
}

impl Proxy {
    pub fn before(database: &Database, round_trip: Duration) -> Self {
        let [.., host, port] = database.login();
        let server = format!("{host}:{port}");
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = database.url.replace(&server, &listener.local_addr().unwrap().to_string());
        let open = Arc::new(Mutex::new(Vec::new()));
        let round_trip = Arc::new(Mutex::new(round_trip));
        let living = Arc::downgrade(&open);
        let shared = round_trip.clone();
        let sent = Arc::new(AtomicUsize::new(0));
        let counted = sent.clone();
        spawn(move || {
            for client in listener.incoming().flatten() {
                let Some(open) = living.upgrade() else { return };
                let Ok(server) = TcpStream::connect(&server) else { continue };
                let mut open = open.lock().unwrap();
                open.retain(|stream: &TcpStream| stream.peer_addr().is_ok());
                open.push(client.try_clone().unwrap());
                pass(client.try_clone().unwrap(), server.try_clone().unwrap(), shared.clone(), counted.clone());
                pass(server, client, shared.clone(), Arc::default());
            }
        });
        Self { url, open, round_trip, sent }
    }

    /// The bytes that clients have sent to the database.
    pub fn sent(&self) -> usize {
        self.sent.load(Ordering::Relaxed)
    }

    pub fn set_round_trip(&self, round_trip: Duration) {
        *self.round_trip.lock().unwrap() = round_trip;
    }

    pub fn cut(&self) {
        self.open.lock().unwrap().drain(..).for_each(|stream| drop(stream.shutdown(Shutdown::Both)));
    }
}
