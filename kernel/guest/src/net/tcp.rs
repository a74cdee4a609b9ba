//! TCP, by smoltcp.
//!
//! smoltcp looks at every socket of a set for every packet, so each connection is a set of its own, and
//! the caller finds the right one. It sees IP only, and reads and builds packets in the device's buffers.

use alloc::vec::Vec;

use lagvisor_abi::wire::{self, Mac};
use lagvisor_sched::Nanos;
use smoltcp::iface::{Config, Interface, PollResult, SocketHandle, SocketSet};
use smoltcp::phy::{self, Checksum, DeviceCapabilities, Medium};
use smoltcp::socket::tcp::{self, SocketBuffer};
use smoltcp::time::Instant;
use smoltcp::wire::{HardwareAddress, IpCidr, Ipv4Packet, TcpPacket};

use super::ethernet::Key;
use super::outlet::{Outlet, Peer};

/// A connection's turn at the outlet ends after as many bytes as it buffers, within these limits.
const TURN: [usize; 2] = [128 << 10, 512 << 10];

/// One connection's socket.
pub struct Socket {
    set: SocketSet<'static>,
    handle: SocketHandle,
    /// Whether the peer's last segment offered no window.
    pub is_peer_full: bool,
}

impl Socket {
    pub fn new([receive, send]: [usize; 2]) -> Self {
        let buffer = |bytes| SocketBuffer::new(alloc::vec![0; bytes]);
        let mut socket = tcp::Socket::new(buffer(receive), buffer(send));
        socket.set_nagle_enabled(false);
        let mut set = SocketSet::new(Vec::with_capacity(1));
        Self { handle: set.add(socket), set, is_peer_full: false }
    }

    pub fn get(&self) -> &tcp::Socket<'static> {
        self.set.get(self.handle)
    }

    pub fn get_mut(&mut self) -> &mut tcp::Socket<'static> {
        self.set.get_mut(self.handle)
    }
}

/// A queue pair's IP interface.
pub struct Tcp(Interface);

impl Tcp {
    pub fn new(outlet: &mut Outlet, seed: u64) -> Self {
        let mut config = Config::new(HardwareAddress::Ip);
        config.random_seed = seed;
        let me = outlet.me;
        let mut wire = Wire { peer: outlet.peer(me.mac), to: me.mac, outlet, arrived: None, limit: 0 };
        let mut interface = Interface::new(config, &mut wire, Instant::ZERO);
        interface.update_ip_addrs(|addresses| addresses.extend([IpCidr::new(me.ip.into(), wire::PREFIX)]));
        Self(interface)
    }

    /// Has `socket` open the connection `key`.
    pub fn connect(&mut self, socket: &mut Socket, key: &Key) {
        let opened = socket.get_mut().connect(self.0.context(), (key.ip, key.remote_port), key.local_port);
        opened.expect("a new socket connects to a port other than 0");
    }

    /// Takes a packet from `from`. Without a socket, it answers a ping and resets a connection.
    pub fn input(
        &mut self,
        mut socket: Option<&mut Socket>,
        packet: &[u8],
        from: Mac,
        outlet: &mut Outlet,
        now: Nanos,
    ) {
        outlet.work.bytes += packet.len();
        if let Some(socket) = &mut socket {
            let segment = TcpPacket::new_checked(Ipv4Packet::new_unchecked(packet).payload());
            socket.is_peer_full = segment.is_ok_and(|segment| segment.window_len() == 0);
        }
        let mut wire = Wire { peer: outlet.peer(from), to: from, outlet, arrived: Some(packet), limit: 0 };
        let mut none = SocketSet::new(&mut [][..]);
        self.0.poll_ingress_single(
            instant(now),
            &mut wire,
            socket.map_or(&mut none, |socket| &mut socket.set),
        );
    }

    /// Sends what `socket` has to send. False if its room or its turn ran out first.
    pub fn output(
        &mut self,
        socket: &mut Socket,
        peer: Peer,
        to: Mac,
        outlet: &mut Outlet,
        now: Nanos,
    ) -> bool {
        let limit = outlet.work.bytes + socket.get().send_capacity().clamp(TURN[0], TURN[1]);
        let mut wire = Wire { peer, to, limit, outlet, arrived: None };
        while self.0.poll_egress(instant(now), &mut wire, &mut socket.set) == PollResult::SocketStateChanged {
        }
        wire.is_open() || !self.is_due(socket, now)
    }

    /// Whether `socket` has something to send now.
    pub fn is_due(&mut self, socket: &Socket, now: Nanos) -> bool {
        self.0.poll_at(instant(now), &socket.set).is_some_and(|at| at <= instant(now))
    }

    /// Whether `socket` has a timer running.
    pub fn has_timer(&mut self, socket: &Socket, now: Nanos) -> bool {
        self.0.poll_at(instant(now), &socket.set).is_some()
    }
}

/// Whether an IP packet asks for a new connection.
pub fn is_syn(packet: &[u8]) -> bool {
    let packet = Ipv4Packet::new_unchecked(packet);
    TcpPacket::new_checked(packet.payload()).is_ok_and(|segment| segment.syn() && !segment.ack())
}

fn instant(now: Nanos) -> Instant {
    Instant::from_micros((now.0 / 1000) as i64)
}

/// The device as smoltcp sees it for one call: at most one packet in, and the way to one peer.
struct Wire<'a> {
    outlet: &'a mut Outlet,
    peer: Peer,
    to: Mac,
    arrived: Option<&'a [u8]>,
    /// The outlet's count of bytes at which the turn ends.
    limit: usize,
}

impl Wire<'_> {
    fn is_open(&self) -> bool {
        self.outlet.has_room(self.peer) && self.outlet.work.bytes < self.limit
    }
}

struct Arrived<'a>(&'a [u8]);

impl<'w> phy::Device for Wire<'w> {
    type RxToken<'a>
        = Arrived<'a>
    where
        Self: 'a;
    type TxToken<'a>
        = &'a mut Wire<'w>
    where
        Self: 'a;

    fn receive(&mut self, _: Instant) -> Option<(Arrived<'_>, &mut Self)> {
        Some((Arrived(self.arrived.take()?), self))
    }

    fn transmit(&mut self, _: Instant) -> Option<&mut Self> {
        self.is_open().then_some(self)
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.medium = Medium::Ip;
        capabilities.max_transmission_unit = self.outlet.mtu;
        // Whether a TCP checksum is needed is known frame by frame, and not to smoltcp.
        capabilities.checksum.tcp = Checksum::None;
        capabilities
    }
}

impl phy::RxToken for Arrived<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, take: F) -> R {
        take(self.0)
    }
}

impl phy::TxToken for &mut Wire<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, length: usize, fill: F) -> R {
        if !self.outlet.has_room_to_reply(self.peer) {
            // Only a reply gets here: a reset, a repeated acknowledgement or a ping's. The peer asks again.
            return fill(&mut alloc::vec![0; length]);
        }
        let mut result = None;
        self.outlet.send(self.peer, self.to, wire::IPV4, length, |packet| result = Some(fill(packet)));
        result.expect("the outlet calls `fill`")
    }
}
