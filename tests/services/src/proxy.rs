//! A TCP proxy that a test can cut.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;

const UNAUTHORIZED: &str = "HTTP/1.1 401 Unauthorized\r\nContent-Length: 0\r\nConnection: close\r\n\r\n";

pub struct Proxy {
    address: SocketAddr,
    links: Arc<Mutex<Links>>,
}

#[derive(Default)]
struct Links {
    clients: HashMap<usize, TcpStream>,
    cut: bool,
    dropped: bool,
}

impl Proxy {
    /// `upstream` is a host and port.
    pub fn to(upstream: &str) -> Self {
        Self::start(upstream, None)
    }

    /// For HTTP: answers 401 unless a connection's first request has these basic credentials.
    pub(crate) fn demanding_password(upstream: &str, user: &str, password: &str) -> Self {
        Self::start(upstream, Some(format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))))
    }

    fn start(upstream: &str, credentials: Option<String>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { address: listener.local_addr().unwrap(), links: Arc::default() };
        let (links, upstream) = (proxy.links.clone(), upstream.to_owned());
        thread::spawn(move || {
            for (id, client) in listener.incoming().flatten().take_while(|_| !links.lock().dropped).enumerate() {
                let mut state = links.lock();
                if !state.cut {
                    state.clients.insert(id, client.try_clone().unwrap());
                    let (links, upstream, credentials) = (links.clone(), upstream.clone(), credentials.clone());
                    thread::spawn(move || {
                        // A connection that fails is closed, which is all that its client should see.
                        let _ = relay(&client, &upstream, credentials.as_deref());
                        links.lock().clients.remove(&id);
                    });
                }
            }
        });
        proxy
    }

    /// Host and port.
    pub fn address(&self) -> String {
        self.address.to_string()
    }

    pub fn port(&self) -> u16 {
        self.address.port()
    }

    /// Closes every connection, and new ones at once, until mended.
    pub fn cut(&self) {
        let mut links = self.links.lock();
        links.cut = true;
        links.clients.values().for_each(close);
    }

    pub fn mend(&self) {
        self.links.lock().cut = false;
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.cut();
        self.links.lock().dropped = true;
        // Wakes the accepting thread.
        let _ = TcpStream::connect(self.address);
    }
}

fn close(stream: &TcpStream) {
    let _ = stream.shutdown(Shutdown::Both);
}

fn relay(mut client: &TcpStream, upstream: &str, credentials: Option<&str>) -> io::Result<()> {
    let (mut requests, mut head) = (BufReader::new(client), String::new());
    if let Some(credentials) = credentials {
        while requests.read_line(&mut head)? > 2 {}
        if !head.lines().any(|line| line.ends_with(credentials)) {
            client.write_all(UNAUTHORIZED.as_bytes())?;
            // Closing with the body unread would reset the connection before the answer is read.
            return io::copy(&mut requests, &mut io::sink()).map(drop);
        }
    }
    let server = TcpStream::connect(upstream)?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let pump = |from: &mut dyn Read, mut to: &TcpStream| {
        let _ = io::copy(from, &mut to);
        close(to);
    };
    thread::scope(|scope| {
        scope.spawn(|| pump(&mut &server, client));
        pump(&mut head.as_bytes().chain(requests), &server);
    });
    Ok(())
}
