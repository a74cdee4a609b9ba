//! Listens on the published ports, and relays each connection to QEMU's own TCP stack, libslirp.
//!
//! libslirp could listen there itself, but not survive every client. If one resets its connection while libslirp's
//! buffer towards the guest is full, libslirp either never tells the guest, or fails an assertion in `soread` and ends
//! QEMU. So the relay resets a connection only when that buffer cannot be full.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use lagvisor_abi::Published;
use lagvisor_base::error::{Error, Result};

/// A client that has sent less than this has not filled libslirp's buffer.
const HARMLESS_BYTES: usize = 8 << 10;
/// How long a guest may go on sending to a client that is gone, while it takes what that one has sent.
const DRAIN_TIME: Duration = Duration::from_secs(10);
/// Longer than a guest waits before it resets a connection on which neither end reads.
const GUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// At the end of a run, how long clients have to take what the guests have sent.
const FLUSH_TIME: Duration = Duration::from_secs(1);

pub struct Relay {
    listeners: Vec<TcpListener>,
    /// For each of them, the port at which QEMU is to listen.
    pub forwards: Vec<Published>,
    /// Nothing is sent on this channel. A connection holds a sender for as long as it may have bytes for its client.
    unflushed: (Sender<()>, Receiver<()>),
}

impl Relay {
    pub fn listen(published: &[Published]) -> Result<Self> {
        let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
        let listen = |it: &Published| {
            let open = || {
                let listener = bind(it.outside)?;
                listener.set_nonblocking(true)?;
                Ok(listener)
            };
            open().map_err(|error: io::Error| {
                Error::failed(format!("cannot listen on 127.0.0.1:{}: {error}", it.outside))
            })
        };
        let listeners = published.iter().map(listen).collect::<Result<_>>()?;
        // These stay bound until all are chosen, so that they differ.
        let mut reserved = Vec::new();
        let forward = |it: &Published| {
            Ok(Published { outside: reserved.push_mut(bind(0)?).local_addr()?.port(), ..*it })
        };
        let forwards = published.iter().map(forward).collect::<io::Result<_>>();
        let forwards =
            forwards.map_err(|error| Error::failed(format!("cannot find a port for QEMU: {error}")))?;
        Ok(Self { listeners, forwards, unflushed: mpsc::channel() })
    }

    /// Takes the clients that are waiting. QEMU must be running. One that cannot be served is disconnected.
    pub fn accept(&self) {
        for (listener, forward) in self.listeners.iter().zip(&self.forwards) {
            while let Ok((client, _)) = listener.accept() {
                let (port, unflushed) = (forward.outside, self.unflushed.0.clone());
                _ = thread::Builder::new().spawn(move || relay(&client, port, unflushed));
            }
        }
    }

    /// Once QEMU has ended, waits for what it wrote last to reach the clients.
    pub fn finish(self) {
        let (sender, receiver) = self.unflushed;
        drop(sender);
        _ = receiver.recv_timeout(FLUSH_TIME);
    }
}

/// libslirp listens with a backlog of one. Linux answers handshakes that overlap there with SYN cookies, and resets
/// some of them later. So they are made one at a time.
fn connect(port: u16) -> io::Result<TcpStream> {
    static HANDSHAKE: Mutex<()> = Mutex::new(());
    let _turn = HANDSHAKE.lock();
    TcpStream::connect((Ipv4Addr::LOCALHOST, port))
}

/// Copies both ways until both sides have closed.
fn relay(client: &TcpStream, port: u16, unflushed: Sender<()>) -> io::Result<()> {
    let (qemu, uploaded) = (&connect(port)?, AtomicUsize::new(0));
    // On macOS, an accepted socket is non-blocking if its listener is.
    client.set_nonblocking(false)?;
    client.set_nodelay(true)?;
    qemu.set_nodelay(true)?;
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, || {
            _ = copy(client, qemu, &uploaded);
            qemu.shutdown(Shutdown::Write)
        })?;
        let downloaded = copy(qemu, client, &AtomicUsize::new(0));
        drop(unflushed);
        if downloaded.is_ok() {
            return client.shutdown(Shutdown::Write);
        }
        _ = client.shutdown(Shutdown::Both);
        if uploaded.load(Relaxed) >= HARMLESS_BYTES && !drain(qemu) {
            thread::sleep(GUEST_TIMEOUT);
        }
        qemu.shutdown(Shutdown::Both)
    })
}

/// Copies until `from` ends, and adds each piece to `count` before it is written.
fn copy(mut from: &TcpStream, mut to: &TcpStream, count: &AtomicUsize) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        match from.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Ok(length) => {
                count.fetch_add(length, Relaxed);
                to.write_all(&buffer[..length])?;
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}

/// Discards what the guest sends. True if the connection ended within [`DRAIN_TIME`].
fn drain(mut qemu: &TcpStream) -> bool {
    let (start, mut buffer) = (Instant::now(), vec![0; 64 << 10]);
    while start.elapsed() < DRAIN_TIME {
        match qemu.read(&mut buffer) {
            Ok(1..) => {}
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Ok(0) | Err(_) => return true,
        }
    }
    false
}
