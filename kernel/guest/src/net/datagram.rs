//! Connections of UDP datagrams or raw frames, which the switch neither loses nor reorders.
//!
//! Nothing is buffered. A sender writes its payload in the transmit buffer, the poller checks it in
//! the receive buffer, and the receiving thread takes only the count. Each side opens with an empty
//! datagram, and closes with an empty one that is marked.
//!
//! A raw frame's header is UDP's, with the mark in place of the checksum. UDP carries the mark in the
//! IP header's identification.

use lagvisor_abi::{Protocol, Verify, wire};
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{IPV4_HEADER_LEN, IpProtocol, Ipv4Packet, Ipv4Repr, UDP_HEADER_LEN, UdpPacket};

use super::ethernet::Key;
use super::outlet::{Outlet, Peer};
use super::payload::{Stream, Tally};

/// On an empty datagram: the connection is closed.
const CLOSE: u16 = 0xffff;
/// The bytes of a turn. It takes a switch of threads, so it is about as much as a ring has room for.
const TURN: usize = 2 << 20;

/// A datagram that has arrived.
pub struct Datagram<'a> {
    mark: u16,
    payload: &'a [u8],
}

impl<'a> Datagram<'a> {
    /// The datagram in a raw frame's payload, or in a sound IP packet.
    pub fn parse(protocol: Protocol, packet: &'a [u8]) -> Option<Self> {
        if protocol == Protocol::Raw {
            let header = UdpPacket::new_checked(packet).ok()?;
            return Some(Self { mark: header.checksum(), payload: header.payload() });
        }
        let ip = Ipv4Packet::new_unchecked(packet);
        Some(Self { mark: ip.ident(), payload: UdpPacket::new_checked(ip.payload()).ok()?.payload() })
    }

    /// Whether it opens a connection.
    pub fn is_greeting(&self) -> bool {
        self.payload.is_empty() && self.mark != CLOSE
    }
}

/// One end of a connection.
#[derive(Default)]
pub struct Datagrams {
    /// Whether the peer's greeting has come.
    pub is_open: bool,
    /// Whether its farewell has.
    pub is_closed: bool,
    /// What has arrived, and the thread has not taken.
    pub arrived: Tally,
    /// What is left of its turn at the outlet, in bytes. Until that is used up, it goes before those in line.
    pub turn: usize,
}

impl Datagrams {
    /// Takes a datagram, and returns how many bytes it compared.
    pub fn input(&mut self, datagram: &Datagram<'_>, stream: &mut Stream, verify: Verify) -> usize {
        self.is_open = true;
        self.is_closed |= datagram.payload.is_empty() && !datagram.is_greeting();
        let tally = stream.check(datagram.payload, verify);
        self.arrived += tally;
        tally.verified as usize
    }

    /// It has come to the head of the line.
    pub fn take_turn(&mut self) {
        if self.turn == 0 {
            self.turn = TURN;
        }
    }

    /// Hands the thread at most `bytes` of what has arrived.
    pub fn take(&mut self, bytes: u64) -> Tally {
        let (all, bytes) = (self.arrived, bytes.min(self.arrived.bytes));
        let verified = all.verified.min(bytes);
        self.arrived = Tally { bytes: all.bytes - bytes, verified: all.verified - verified, corrupt: 0 };
        Tally { bytes, verified, corrupt: all.corrupt }
    }
}

/// What a datagram is to say.
pub enum Message<'a> {
    Greeting,
    /// As many of this many bytes of the stream as the MTU allows.
    Payload(&'a mut Stream, u64, Verify),
    Farewell,
}

/// Sends one datagram, for which there must be room, and returns the length of its payload.
pub fn send(outlet: &mut Outlet, peer: Peer, key: &Key, message: Message<'_>) -> usize {
    let is_raw = key.protocol == Protocol::Raw;
    let (kind, ip_header) = if is_raw { (wire::RAW, 0) } else { (wire::IPV4, IPV4_HEADER_LEN) };
    let most = (outlet.mtu - ip_header - UDP_HEADER_LEN) as u64;
    let (length, mark) = match message {
        Message::Greeting => (0, 0),
        Message::Payload(_, bytes, _) => (bytes.min(most) as usize, 0),
        Message::Farewell => (0, CLOSE),
    };
    let (src_addr, payload_len) = (outlet.me.ip, UDP_HEADER_LEN + length);
    outlet.send(peer, key.mac, kind, ip_header + payload_len, |packet| {
        let mut header = UdpPacket::new_unchecked(&mut packet[ip_header..]);
        header.set_src_port(key.local_port);
        header.set_dst_port(key.remote_port);
        header.set_len(payload_len as u16);
        header.set_checksum(mark);
        if let Message::Payload(stream, _, how_much) = message {
            stream.write(header.payload_mut(), how_much);
        }
        if !is_raw {
            let mut ip = Ipv4Packet::new_unchecked(packet);
            Ipv4Repr { src_addr, dst_addr: key.ip, next_header: IpProtocol::Udp, payload_len, hop_limit: 64 }
                .emit(&mut ip, &ChecksumCapabilities::ignored());
            ip.set_ident(mark);
            ip.fill_checksum();
        }
    });
    length
}
