//! A queue pair's connections, and everything that is done to them under its lock.
//!
//! A thread sends its own frames, while its bytes are in the cache. The poller takes frames in, gives
//! turns to connections that found no room, and runs timers. None of that visits an idle connection.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use lagvisor_abi::{NetPlan, Protocol, wire};
use lagvisor_runtime::Mutex;
use lagvisor_sched::{Nanos, TaskId};
use lagvisor_virtio::net::{Checksum, ETHERNET_HEADER};
use smoltcp::wire::ArpPacket;

use super::connection::{Carrier, Connection, Want};
use super::datagram::{Datagram, Datagrams};
use super::ethernet::{self, ARP, Key};
use super::listeners::Listeners;
use super::outlet::{ConnectionId, Outlet};
use super::payload::Tally;
use super::tcp::{self, Socket, Tcp};

/// How often TCP's timers are looked at. One may be two ticks late.
const TICK: Nanos = Nanos::millis(20);

pub struct Pair {
    pub outlet: Outlet,
    tcp: Tcp,
    plan: NetPlan,
    connections: Vec<Option<Connection>>,
    vacant: Vec<ConnectionId>,
    by_key: BTreeMap<Key, ConnectionId>,
    /// Connections that the current batch has brought frames.
    touched: Vec<ConnectionId>,
    /// Connections that may have a timer running.
    timed: Vec<ConnectionId>,
    /// When to look at them next.
    pub next_tick: Nanos,
    /// Whether the poller has something new to wait for: a tick, or room at the outlet.
    pub needs_poller: bool,
}

/// What came of a thread's attempt.
pub enum Outcome {
    /// It moved this many bytes.
    Moved(u64),
    /// Likewise, and the device need not hear of it yet.
    Held(u64),
    /// It will be woken.
    Wait,
    /// The peer has closed or refused the connection.
    Gone,
}

impl Pair {
    pub fn new(mut outlet: Outlet, plan: NetPlan, seed: u64) -> Self {
        Self {
            tcp: Tcp::new(&mut outlet, seed),
            outlet,
            plan,
            connections: Vec::new(),
            vacant: Vec::new(),
            by_key: BTreeMap::new(),
            touched: Vec::new(),
            timed: Vec::new(),
            next_tick: Nanos::MAX,
            needs_poller: false,
        }
    }

    /// Adds a connection, unless `key` is taken: one that answers `request`, or else one that makes one.
    pub fn open(
        &mut self,
        key: Key,
        socket: Option<Socket>,
        request: Option<&[u8]>,
        now: Nanos,
    ) -> Option<ConnectionId> {
        if self.by_key.contains_key(&key) {
            return None;
        }
        let carrier = match (socket, request) {
            (None, _) => Carrier::Datagrams(Datagrams { is_open: request.is_some(), ..Datagrams::default() }),
            (Some(mut socket), None) => {
                self.tcp.connect(&mut socket, &key);
                Carrier::Tcp(socket)
            }
            (Some(mut socket), Some(syn)) => {
                socket.get_mut().listen(key.local_port).ok()?;
                self.tcp.input(Some(&mut socket), syn, key.mac, &mut self.outlet, now);
                Carrier::Tcp(socket)
            }
        };
        let id = self.vacant.pop().unwrap_or_else(|| {
            self.connections.push(None);
            self.connections.len() - 1
        });
        self.connections[id] = Some(Connection::new(key, self.outlet.peer(key.mac), carrier));
        self.by_key.insert(key, id);
        Some(id)
    }

    /// Forgets a connection. What still comes for it is answered with a reset.
    pub fn remove(&mut self, id: ConnectionId) {
        if let Some(connection) = self.connections[id].take() {
            self.by_key.remove(&connection.key);
            self.timed.retain(|&other| other != id);
            self.vacant.push(id);
        }
    }

    /// Does what `thread` wants of its connection, or has it woken when that can be done.
    pub fn attempt(
        &mut self,
        id: ConnectionId,
        want: Want,
        thread: TaskId,
        is_corked: bool,
        taken: &mut Tally,
        now: Nanos,
    ) -> Outcome {
        self.outlet.reclaim();
        let connection = self.connections[id].as_mut().expect("only its thread removes a connection");
        connection.waiter = None;
        if let Some(woken_for) = connection.woken_for.take() {
            self.outlet.doorbell.expected -= 1;
            if matches!(woken_for, Want::Greet | Want::Send(_) | Want::Close) {
                self.outlet.redeem(connection.peer);
            }
        }
        let outcome = if connection.is_ready(want, &self.outlet) {
            connection.act(want, &self.plan, &mut self.outlet, taken).map_or(Outcome::Gone, Outcome::Moved)
        } else {
            (connection.waiter, connection.runs) = (Some((thread, want)), [0, connection.runs[0]]);
            Outcome::Wait
        };
        if let Outcome::Moved(bytes) = outcome {
            connection.runs[0] += bytes as usize;
            if connection.holds_back(want, bytes, is_corked, &self.plan) {
                self.time(id, now);
                return Outcome::Held(bytes);
            }
        }
        connection.corked = 0;
        match (&connection.carrier, want, &outcome) {
            (Carrier::Tcp(_), ..) => self.output(id, false, now),
            (Carrier::Datagrams(_), Want::Greet | Want::Send(_) | Want::Close, Outcome::Wait) => {
                self.line_up(id)
            }
            (Carrier::Datagrams(_), ..) => {}
        }
        outcome
    }

    /// Takes a frame from the device.
    pub fn input(
        &mut self,
        frame: &[u8],
        checksum: Checksum,
        listeners: &Mutex<Listeners>,
        now: Nanos,
        wake: &mut Vec<TaskId>,
    ) {
        self.outlet.work.frames += 1;
        let Some((&[.., high, low], packet)) = frame.split_first_chunk::<ETHERNET_HEADER>() else { return };
        let from = ethernet::sender(frame);
        match u16::from_be_bytes([high, low]) {
            wire::RAW => {}
            wire::IPV4 if ethernet::is_sound(packet, checksum, self.outlet.me) => {}
            ARP => return self.answer_arp(packet, from),
            _ => return,
        }
        let Some(key) = Key::of(frame) else {
            return self.tcp.input(None, packet, from, &mut self.outlet, now);
        };
        let datagram = || Datagram::parse(key.protocol, packet);
        let Some(id) = self.find(&key) else {
            let is_tcp = key.protocol == Protocol::Tcp;
            let is_request =
                if is_tcp { tcp::is_syn(packet) } else { datagram().is_some_and(|it| it.is_greeting()) };
            if !(is_request && listeners.lock().offer(key, packet, wake)) && is_tcp {
                self.tcp.input(None, packet, from, &mut self.outlet, now);
            }
            return;
        };
        let connection = self.connections[id].as_mut().expect("a key names a connection");
        match &mut connection.carrier {
            Carrier::Tcp(socket) => {
                self.tcp.input(Some(socket), packet, from, &mut self.outlet, now);
                if connection.is_closing && socket.get().can_recv() {
                    socket.get_mut().abort();
                }
            }
            Carrier::Datagrams(datagrams) => {
                let Some(datagram) = datagram() else { return };
                self.outlet.work.bytes +=
                    datagrams.input(&datagram, &mut connection.incoming, self.plan.verify);
            }
        }
        if self.touched.last() != Some(&id) {
            self.touched.push(id);
        }
    }

    /// Frames come in bursts, so the last one's connection is tried first.
    fn find(&self, key: &Key) -> Option<ConnectionId> {
        let has_key = |&&id: &&ConnectionId| self.connections[id].as_ref().is_some_and(|it| it.key == *key);
        self.touched.last().filter(has_key).or_else(|| self.by_key.get(key)).copied()
    }

    fn answer_arp(&mut self, packet: &[u8], from: wire::Mac) {
        let peer = self.outlet.peer(from);
        if let Some(reply) = ethernet::arp_reply(packet, self.outlet.me)
            && self.outlet.has_room_to_reply(peer)
        {
            let fill = |packet: &mut [u8]| reply.emit(&mut ArpPacket::new_unchecked(packet));
            self.outlet.send(peer, from, ARP, reply.buffer_len(), fill);
        }
    }

    /// Ends a batch of input: wakes the threads that can go on, and sends what the others owe.
    ///
    /// If more frames wait, the last connection's burst may go on, as far as its window lets it. So it is
    /// left for the next batch.
    pub fn settle(&mut self, has_more: bool, now: Nanos, wake: &mut Vec<TaskId>) {
        let is_tcp = |&id: &ConnectionId| {
            self.connections[id].as_ref().is_some_and(|it| it.key.protocol == Protocol::Tcp)
        };
        let settled = self.touched.len() - usize::from(has_more && self.touched.last().is_some_and(is_tcp));
        for index in 0..settled {
            let id = self.touched[index];
            self.wake(id, wake);
            if let Some(Connection { carrier: Carrier::Tcp(socket), woken_for, .. }) = &self.connections[id]
                && !(matches!(woken_for, Some(Want::Receive(_))) && socket.get().send_queue() == 0)
            {
                self.output(id, false, now);
            } else {
                self.time(id, now);
            }
        }
        self.touched.drain(..settled);
    }

    /// Gives the next connection in line its turn. False if none has room.
    pub fn serve(&mut self, now: Nanos, wake: &mut Vec<TaskId>) -> bool {
        let Some(id) = self.outlet.next_in_line(now) else { return false };
        if let Some(connection) = &mut self.connections[id] {
            connection.is_in_line = false;
            // Datagrams are sent by their thread, which may want all the room that there is. If it sends
            // nothing after all, no slot comes back to start the next round, so a tick must.
            if let Connection { carrier: Carrier::Datagrams(datagrams), waiter: Some(_), peer, .. } =
                connection
            {
                datagrams.take_turn();
                self.outlet.promise(*peer, now);
                self.next_tick = self.next_tick.min(now + TICK);
            }
            self.output(id, true, now);
            self.wake(id, wake);
        }
        true
    }

    /// Runs the timers of the connections that nothing else has looked at for a tick, if one is due.
    pub fn tick(&mut self, now: Nanos) {
        if now < self.next_tick {
            return;
        }
        for index in (0..self.timed.len()).rev() {
            let id = self.timed[index];
            let Some(Connection { carrier: Carrier::Tcp(socket), key, is_fresh, is_timed, .. }) =
                &mut self.connections[id]
            else {
                continue;
            };
            if core::mem::take(is_fresh) {
                continue;
            }
            // Between VMs no window update is lost, so a closed window needs no probes. Without their timer,
            // two ends that each wait for the other to read come to rest, and the host sees the deadlock.
            let awaits_window = socket.is_peer_full && wire::owner(key.mac).is_some();
            if self.tcp.is_due(socket, now) {
                self.line_up(id);
            } else if awaits_window || !self.tcp.has_timer(socket, now) {
                *is_timed = false;
                self.timed.swap_remove(index);
            }
        }
        self.next_tick = if self.timed.is_empty() { Nanos::MAX } else { now + TICK };
    }

    fn wake(&mut self, id: ConnectionId, wake: &mut Vec<TaskId>) {
        if let Some(connection) = &mut self.connections[id]
            && let Some((thread, want)) = connection.waiter
            && connection.is_worth_waking(want, &self.outlet)
        {
            (connection.waiter, connection.woken_for) = (None, Some(want));
            self.outlet.doorbell.expected += 1;
            wake.push(thread);
        }
    }

    /// Sends what a TCP connection has to send. Out of its turn, it goes behind those that wait.
    fn output(&mut self, id: ConnectionId, is_its_turn: bool, now: Nanos) {
        let Some(connection) = &mut self.connections[id] else { return };
        let (is_stream, before) = (connection.is_stream(), self.outlet.doorbell.frames);
        let Connection { carrier: Carrier::Tcp(socket), peer, key, unannounced, is_fresh, .. } = connection
        else {
            return;
        };
        (*unannounced, *is_fresh) = (0, true);
        let is_done = if is_its_turn || !self.outlet.has_line(*peer) {
            self.tcp.output(socket, *peer, key.mac, &mut self.outlet, now)
        } else {
            !self.tcp.is_due(socket, now)
        };
        if is_stream {
            self.outlet.doorbell.bulk_frames += self.outlet.doorbell.frames - before;
        }
        if !is_done {
            self.line_up(id);
        }
        self.time(id, now);
    }

    fn line_up(&mut self, id: ConnectionId) {
        if let Some(connection) = &mut self.connections[id]
            && !core::mem::replace(&mut connection.is_in_line, true)
        {
            self.needs_poller |= !self.outlet.has_line(connection.peer);
            let has_turn = matches!(connection.carrier, Carrier::Datagrams(Datagrams { turn: 1.., .. }));
            self.outlet.line_up(connection.peer, id, has_turn);
        }
    }

    fn time(&mut self, id: ConnectionId, now: Nanos) {
        if let Some(Connection { carrier: Carrier::Tcp(_), is_timed, .. }) = &mut self.connections[id]
            && !core::mem::replace(is_timed, true)
        {
            self.timed.push(id);
            self.needs_poller |= self.next_tick == Nanos::MAX;
            self.next_tick = self.next_tick.min(now + TICK);
        }
    }
}
