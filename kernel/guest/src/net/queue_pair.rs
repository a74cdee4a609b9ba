//! A queue pair's connections, and everything that is done to them under its lock.
//!
//! A thread sends its own frames while there is room. The poller takes frames in, gives turns to the connections that
//! found no room, and runs timers.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use lagvisor_abi::{NetPlan, Protocol, SocketBuffers};
use lagvisor_runtime::Mutex;
use lagvisor_sched::{Nanos, TaskId};
use lagvisor_virtio_wire::net::Checksum;
use smoltcp::wire::{TcpControl, TcpRepr, TcpSeqNumber};

use super::connection::{Connection, OVERHEAD_BYTES, Socket, Want};
use super::datagram::DatagramSocket;
use super::ethernet::{self, Key, Packet};
use super::listeners::{Listeners, Request};
use super::payload::Tally;
use super::tcp::{self, State, Tcp};
use super::tcp_socket::{self, TcpSocket};
use super::tx_queue::{CONTROL_FRAME, ConnectionId, Place, TxQueue};

/// How often the connections' timers are looked at, while any is running.
const TIMER_INTERVAL: Nanos = Nanos::millis(20);
/// How much a connection sends before others that wait have their turn.
const TURN_BYTES: usize = 1 << 20;
/// The most work, in bytes, that is done in each direction while the lock is held.
pub const BATCH_BYTES: usize = 192 << 10;

pub struct QueuePair {
    pub tx: TxQueue,
    plan: NetPlan,
    connections: Vec<Option<Connection>>,
    vacant: Vec<ConnectionId>,
    by_key: BTreeMap<Key, ConnectionId>,
    /// Connections that the current batch has brought frames.
    touched: Vec<ConnectionId>,
    /// When to run the timers.
    pub next_timer: Nanos,
    /// Whether the poller has something new to wait for: a timer, or room to send.
    pub needs_poller: bool,
}

/// What came of a thread's attempt.
pub enum Outcome {
    /// It moved this many bytes.
    Moved(u64),
    /// It will be woken.
    Wait,
    /// The peer has closed or refused the connection.
    Gone,
}

impl QueuePair {
    pub fn new(tx: TxQueue, plan: NetPlan) -> Self {
        let (connections, vacant, by_key, touched) = Default::default();
        Self { tx, plan, connections, vacant, by_key, touched, next_timer: Nanos::MAX, needs_poller: false }
    }

    /// Adds a connection, unless its key is taken. It `is_accepted`, or else makes the request itself.
    pub fn open(
        &mut self,
        request: Request,
        is_accepted: bool,
        sizes: SocketBuffers,
        now: Nanos,
    ) -> Option<ConnectionId> {
        let Request { key, syn } = request;
        if self.by_key.contains_key(&key) {
            return None;
        }
        // What the outside sends may have to be stored until a gap is filled.
        let window =
            if key.is_peer_vm() { sizes.window } else { sizes.window.min(SocketBuffers::MAX_STORED) };
        let sizes = SocketBuffers { window, ..sizes };
        let socket = if key.protocol == Protocol::Tcp {
            // RFC 9293's clock of 4 µs, so that a connection does not take the segments of an earlier one.
            let clock = (now.0 / 4000) as u32;
            let config = tcp::Config {
                local_port: key.local_port,
                remote_port: key.remote_port,
                initial_sequence: TcpSeqNumber(clock.wrapping_add(u32::from(key.local_port) << 16) as i32),
                mss: (self.tx.mtu - tcp_socket::HEADERS) as u64,
                window: sizes.window as u64,
                reassembly: sizes.reassembly,
                is_peer_vm: key.is_peer_vm(),
            };
            let tcp = syn.map_or_else(|| Tcp::connect(config, now), |syn| Tcp::accept(config, &syn, now));
            Socket::Tcp(TcpSocket::new(tcp, &key, sizes))
        } else {
            Socket::Datagram(DatagramSocket::new(&key, sizes.window, is_accepted))
        };
        let id = self.vacant.pop().unwrap_or_else(|| {
            self.connections.push(None);
            self.connections.len() - 1
        });
        self.connections[id] = Some(Connection::new(key, socket));
        self.by_key.insert(key, id);
        Some(id)
    }

    /// Forgets a connection. What still comes for it is answered with a reset.
    pub fn remove(&mut self, id: ConnectionId) {
        let Some(connection) = self.connections[id].take() else { return };
        if self.by_key.get(&connection.key) == Some(&id) {
            self.by_key.remove(&connection.key);
        }
        if !connection.is_queued {
            // Otherwise its id is freed when its turn comes.
            self.vacant.push(id);
        }
    }

    /// Does what `thread` wants of its connection, or has it woken when that can be done.
    ///
    /// A thread that `is_corked` does nothing but use the connection, so it will soon wait. Its writes and its
    /// acknowledgements are gathered until then.
    #[inline]
    pub fn attempt(
        &mut self,
        id: ConnectionId,
        want: Want,
        thread: TaskId,
        is_corked: bool,
        taken: &mut Tally,
        now: Nanos,
    ) -> Outcome {
        let connection = self.connections[id].as_mut().expect("only its thread removes a connection");
        (connection.waiter, connection.is_reader_awake) = (None, false);
        if !connection.is_ready(want, false) {
            // What it sends now may be all that it was waiting for.
            self.output(id, now);
        }
        let connection = self.connections[id].as_mut().expect("only its thread removes a connection");
        if !connection.is_ready(want, false) {
            connection.waiter = Some((thread, want));
            return Outcome::Wait;
        }
        let moved = connection.act(want, &self.plan, taken, &mut self.tx.work, now);
        match (moved, want) {
            (Some(bytes), Want::Receive(_)) if is_corked => return Outcome::Moved(bytes),
            (Some(bytes), Want::Send(_)) if is_corked => {
                connection.corked_bytes =
                    connection.corked_bytes.saturating_add(bytes as usize).saturating_add(OVERHEAD_BYTES);
                if connection.corked_bytes < BATCH_BYTES.min(self.plan.socket_buffer as usize / 2) {
                    return Outcome::Moved(bytes);
                }
            }
            _ => {}
        }
        self.output(id, now);
        moved.map_or(Outcome::Gone, Outcome::Moved)
    }

    /// Takes a frame from the device.
    #[inline]
    pub fn input(
        &mut self,
        frame: &[u8],
        checksum: Checksum,
        listeners: &Mutex<Listeners>,
        now: Nanos,
        wake: &mut Vec<TaskId>,
    ) {
        self.tx.work.frames += 1;
        let Some((key, packet)) = ethernet::receive(frame, checksum, &mut self.tx) else { return };
        let request = match packet {
            Packet::Tcp(syn) if syn.control == TcpControl::Syn && syn.ack_number.is_none() => {
                Some(Request { key, syn: Some(TcpRepr { payload: &[], ..syn }) })
            }
            Packet::Datagram(datagram) if datagram.is_open_request() => Some(Request { key, syn: None }),
            _ => None,
        };
        // A peer may use its port again as soon as the last connection from there is over.
        if request.is_some() && self.find(&key).is_some_and(|(_, connection)| connection.is_finished()) {
            self.by_key.remove(&key);
            self.finish_batch(false, now, wake);
        }
        let verify = self.plan.verify;
        let Some((id, _)) = self.find(&key) else {
            if packet.is_abort() {
                listeners.lock().withdraw(&key);
            } else if !request.is_some_and(|request| listeners.lock().offer(request, wake)) {
                self.refuse(&key, packet);
            }
            return;
        };
        match (self.connections[id].as_mut().map(|connection| &mut connection.socket), packet) {
            (Some(Socket::Tcp(socket)), _) if socket.tcp.state() == State::Reset => {
                return self.refuse(&key, packet);
            }
            (Some(Socket::Tcp(socket)), Packet::Tcp(segment)) => {
                if socket.input(&segment, verify, &mut self.tx.work, now) {
                    self.output(id, now);
                }
            }
            (Some(Socket::Datagram(socket)), Packet::Datagram(datagram)) => {
                self.tx.work.bytes += socket.input(datagram, verify);
            }
            _ => unreachable!("a key names a connection of its protocol"),
        }
        if self.touched.last() != Some(&id) {
            self.touched.push(id);
        }
    }

    /// Frames come in bursts, so the last one's connection is tried first.
    #[inline]
    fn find(&self, key: &Key) -> Option<(ConnectionId, &Connection)> {
        let entry = |&id: &ConnectionId| Some((id, self.connections[id].as_ref()?));
        let last = self.touched.last().and_then(entry).filter(|(_, connection)| connection.key == *key);
        last.or_else(|| entry(self.by_key.get(key)?))
    }

    /// Resets the sender of a TCP segment that no connection takes. Without room, the peer will ask again.
    fn refuse(&mut self, key: &Key, packet: Packet<'_>) {
        if let Packet::Tcp(segment) = packet
            && let Some(reset) = tcp::reset_for(&segment)
            && self.tx.can_send(key.peer.mac, CONTROL_FRAME)
        {
            self.tx.send_tcp(key.peer, &reset, |_| ());
        }
    }

    /// Ends a batch of input: wakes the threads that can go on, and sends what the other connections owe.
    ///
    /// If more frames wait, the last TCP connection's burst may go on, as far as its window lets it. So it is
    /// left for the next batch.
    pub fn finish_batch(&mut self, has_more: bool, now: Nanos, wake: &mut Vec<TaskId>) {
        let is_tcp = |&id: &ConnectionId| {
            matches!(self.connections[id], Some(Connection { socket: Socket::Tcp(_), .. }))
        };
        let count = self.touched.len() - usize::from(has_more && self.touched.last().is_some_and(is_tcp));
        for index in 0..count {
            let id = self.touched[index];
            self.wake(id, wake);
            match &self.connections[id] {
                Some(Connection { is_reader_awake: true, socket: Socket::Tcp(socket), .. })
                    if !socket.tcp.has_data_to_send() =>
                {
                    self.note_deadline(socket.tcp.deadline(), now);
                }
                _ => self.output(id, now),
            }
        }
        self.touched.drain(..count);
    }

    /// Gives the next connection that waits its turn to send. False if none can have one.
    pub fn serve(&mut self, now: Nanos, wake: &mut Vec<TaskId>) -> bool {
        let Some(id) = self.tx.dequeue() else { return false };
        match &mut self.connections[id] {
            Some(connection) => {
                connection.is_queued = false;
                self.transmit(id, true, now);
                self.wake(id, wake);
            }
            None => self.vacant.push(id),
        }
        true
    }

    /// Runs the timers, if any may have run out.
    pub fn run_timers(&mut self, now: Nanos, wake: &mut Vec<TaskId>) {
        if now < self.next_timer {
            return;
        }
        self.next_timer = Nanos::MAX;
        for id in 0..self.connections.len() {
            let Some(Connection { socket: Socket::Tcp(socket), .. }) = &mut self.connections[id] else {
                continue;
            };
            let deadline = socket.tcp.deadline();
            if deadline <= now {
                socket.tcp.on_timer(now);
                self.output(id, now);
                self.wake(id, wake);
            } else {
                self.note_deadline(deadline, now);
            }
        }
    }

    #[inline]
    fn note_deadline(&mut self, deadline: Nanos, now: Nanos) {
        if deadline != Nanos::MAX && self.next_timer == Nanos::MAX {
            (self.next_timer, self.needs_poller) = (now + TIMER_INTERVAL, true);
        }
    }

    fn wake(&mut self, id: ConnectionId, wake: &mut Vec<TaskId>) {
        if let Some(connection) = &mut self.connections[id]
            && let Some((thread, want)) = connection.waiter
            && connection.is_ready(want, true)
        {
            (connection.waiter, connection.is_reader_awake) = (None, matches!(want, Want::Receive(_)));
            wake.push(thread);
        }
    }

    /// Sends what a connection has to send. Unless that is little, it goes behind any connections that are waiting.
    fn output(&mut self, id: ConnectionId, now: Nanos) {
        if let Some(connection) = &self.connections[id] {
            self.transmit(id, connection.is_sparse() || !self.tx.has_waiting(connection.key.peer.mac), now);
        }
    }

    /// Sends up to a batch, and has the connection wait if it has more.
    fn transmit(&mut self, id: ConnectionId, has_turn: bool, now: Nanos) {
        let Some(connection) = &mut self.connections[id] else { return };
        connection.corked_bytes = 0;
        if connection.has_output() {
            self.tx.reclaim();
            let cost = |tx: &TxQueue| tx.work.bytes + tx.work.frames * OVERHEAD_BYTES;
            let before = cost(&self.tx);
            while cost(&self.tx) - before < BATCH_BYTES
                && connection.send_next(has_turn, &self.plan, &mut self.tx, now)
            {}
            connection.turn_bytes += cost(&self.tx) - before;
        }
        if !connection.is_queued {
            connection.is_queued = connection.has_output();
            let keeps_turn = connection.is_queued && has_turn && connection.turn_bytes < TURN_BYTES;
            if !keeps_turn {
                connection.turn_bytes = 0;
            }
            if connection.is_queued {
                let place = match connection.is_sparse() {
                    true => Place::Sparse,
                    false if keeps_turn => Place::Front,
                    false => Place::Back,
                };
                self.needs_poller |= !self.tx.has_waiting(connection.key.peer.mac);
                self.tx.enqueue(connection.key.peer.mac, id, place);
            }
        }
        let deadline = connection.deadline();
        self.note_deadline(deadline, now);
    }
}
