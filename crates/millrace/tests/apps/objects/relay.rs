//! A way to a server on which answers can get lost.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

pub struct Relay {
    pub endpoint: String,
    /// How many of the next reads from the server end their connection instead of being passed on.
    pub to_lose: Arc<AtomicUsize>,
}

impl Relay {
    pub fn to(endpoint: &str) -> Self {
        let (target, listener) =
            (endpoint.replace("http://", ""), TcpListener::bind("127.0.0.1:0").unwrap());
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let relay = Self { endpoint, to_lose: Arc::default() };
        let to_lose = Arc::clone(&relay.to_lose);
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect(&target) else { continue };
                let (mut from, mut to) = (client.try_clone().unwrap(), server.try_clone().unwrap());
                thread::spawn(move || (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both)));
                let to_lose = Arc::clone(&to_lose);
                thread::spawn(move || {
                    (answer(&server, &client, &to_lose), client.shutdown(Shutdown::Both))
                });
            }
        });
        relay
    }
}

fn answer(mut server: &TcpStream, mut client: &TcpStream, to_lose: &AtomicUsize) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let count = server.read(&mut buffer)?;
        if count == 0 || to_lose.try_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_ok() {
            return Ok(());
        }
        client.write_all(&buffer[..count])?;
    }
}
