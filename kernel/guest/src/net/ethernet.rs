//! What lies under the connections: taking a frame apart, and answering ARP and ping.
//!
//! A guest answers ARP but never asks. It knows each VM's address, and replies to anyone else at the
//! address that they wrote from. So queue pairs share no neighbour cache.

use core::net::Ipv4Addr;

use lagvisor_abi::Protocol;
use lagvisor_abi::wire::{self, Flow, Mac};
use lagvisor_virtio_wire::net::{Checksum, ETHERNET_HEADER, Header};
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{
    ArpOperation, ArpPacket, ArpRepr, EthernetAddress, IPV4_HEADER_LEN, Icmpv4Packet, Icmpv4Repr, IpProtocol,
    Ipv4Packet, TcpControl, TcpPacket, TcpRepr, UdpPacket, checksum,
};

use super::datagram::Datagram;
use super::payload::Stream;
use super::tx_queue::{CONTROL_FRAME, TxQueue};

/// The EtherType of ARP.
const ARP: u16 = 0x0806;

/// One end of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Host {
    pub mac: Mac,
    /// All zeros for raw frames.
    pub ip: Ipv4Addr,
}

/// What tells a connection from the guest's others. The switch vouches for a VM's Ethernet address, so
/// no VM can write into another's connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub remote_port: u16,
    pub local_port: u16,
    pub protocol: Protocol,
    pub peer: Host,
}

impl Key {
    /// Its queue pair, of `pairs`.
    pub fn pair(&self, pairs: u16) -> u16 {
        Flow { protocol: self.protocol, source: self.local_port, destination: self.remote_port }.pair(pairs)
    }

    pub fn is_peer_vm(&self) -> bool {
        wire::owner(self.peer.mac).is_some()
    }

    /// The payload that comes in, and the payload that goes out. With the outside, both have seed 0.
    pub fn streams(&self) -> [Stream; 2] {
        let seed = |from: u16, to: u16| {
            if self.is_peer_vm() { u64::from(from) << 48 | u64::from(to) << 32 } else { 0 }
        };
        [seed(self.remote_port, self.local_port), seed(self.local_port, self.remote_port)].map(Stream::new)
    }
}

/// What a frame has brought for a connection.
#[derive(Clone, Copy)]
pub enum Packet<'a> {
    Tcp(TcpRepr<'a>),
    Datagram(Datagram<'a>),
}

impl Packet<'_> {
    /// Whether its sender gives up a connection with it, if that has not been accepted.
    pub fn is_abort(&self) -> bool {
        match self {
            Self::Tcp(segment) => segment.control == TcpControl::Rst,
            Self::Datagram(datagram) => datagram.is_close(),
        }
    }
}

/// Takes a frame apart. One that is for no connection is answered if it is ARP or a ping, and otherwise ignored.
#[inline]
pub fn receive<'a>(frame: &'a [u8], checksum: Checksum, tx: &mut TxQueue) -> Option<(Key, Packet<'a>)> {
    let (&[.., a, b, c, d, e, f, high, low], payload) = frame.split_first_chunk::<ETHERNET_HEADER>()?;
    let mut peer = Host { mac: [a, b, c, d, e, f], ip: Ipv4Addr::UNSPECIFIED };
    let (protocol, mark, datagram) = match u16::from_be_bytes([high, low]) {
        wire::RAW => {
            let datagram = UdpPacket::new_checked(payload).ok()?;
            (Protocol::Raw, datagram.checksum(), datagram)
        }
        wire::IPV4 => {
            let ip = Ipv4Packet::new_checked(payload).ok().filter(|ip| is_intact(ip, checksum, tx.me))?;
            peer.ip = ip.src_addr();
            match ip.next_header() {
                IpProtocol::Udp => (Protocol::Udp, ip.ident(), UdpPacket::new_checked(ip.payload()).ok()?),
                IpProtocol::Tcp => {
                    let (segment, unchecked) =
                        (TcpPacket::new_checked(ip.payload()).ok()?, ChecksumCapabilities::ignored());
                    let segment =
                        TcpRepr::parse(&segment, &peer.ip.into(), &tx.me.ip.into(), &unchecked).ok()?;
                    let (remote_port, local_port) = (segment.src_port, segment.dst_port);
                    return Some((
                        Key { remote_port, local_port, protocol: Protocol::Tcp, peer },
                        Packet::Tcp(segment),
                    ));
                }
                IpProtocol::Icmp => {
                    answer_ping(ip.payload(), peer, tx);
                    return None;
                }
                _ => return None,
            }
        }
        ARP => {
            answer_arp(payload, peer.mac, tx);
            return None;
        }
        _ => return None,
    };
    let key = Key { remote_port: datagram.src_port(), local_port: datagram.dst_port(), protocol, peer };
    Some((key, Packet::Datagram(Datagram { mark, payload: datagram.payload() })))
}

/// Whether a packet is for `me`, is no fragment, and has right checksums unless the device vouches for them.
#[inline]
fn is_intact(ip: &Ipv4Packet<&[u8]>, state: Checksum, me: Host) -> bool {
    let has_right_checksums = || {
        let (protocol, payload) = (ip.next_header(), ip.payload());
        let is_summed =
            protocol == IpProtocol::Tcp || protocol == IpProtocol::Udp && payload.get(6..8) != Some(&[0; 2]);
        let pseudo = checksum::pseudo_header_v4(&ip.src_addr(), &me.ip, protocol, payload.len() as u32);
        ip.verify_checksum() && (!is_summed || checksum::combine(&[pseudo, checksum::data(payload)]) == !0)
    };
    let is_whole = ip.version() == 4 && !ip.more_frags() && ip.frag_offset() == 0;
    is_whole && ip.dst_addr() == me.ip && (state != Checksum::Complete || has_right_checksums())
}

fn answer_arp(packet: &[u8], from: Mac, tx: &mut TxQueue) {
    let request = ArpPacket::new_checked(packet).and_then(|packet| ArpRepr::parse(&packet));
    if let Ok(ArpRepr::EthernetIpv4 {
        operation,
        source_hardware_addr,
        source_protocol_addr,
        target_protocol_addr,
        ..
    }) = request
        && operation == ArpOperation::Request
        && target_protocol_addr == tx.me.ip
        && tx.can_send(from, CONTROL_FRAME)
    {
        let reply = ArpRepr::EthernetIpv4 {
            operation: ArpOperation::Reply,
            source_hardware_addr: EthernetAddress(tx.me.mac),
            source_protocol_addr: tx.me.ip,
            target_hardware_addr: source_hardware_addr,
            target_protocol_addr: source_protocol_addr,
        };
        tx.send(from, ARP, reply.buffer_len(), |packet| {
            reply.emit(&mut ArpPacket::new_unchecked(packet));
            Header::default()
        });
    }
}

fn answer_ping(message: &[u8], from: Host, tx: &mut TxQueue) {
    let (checked, packet_bytes) = (ChecksumCapabilities::default(), IPV4_HEADER_LEN + message.len());
    if let Ok(message) = Icmpv4Packet::new_checked(message)
        && let Ok(Icmpv4Repr::EchoRequest { ident, seq_no, data }) = Icmpv4Repr::parse(&message, &checked)
        && packet_bytes <= tx.mtu
        && tx.can_send(from.mac, ETHERNET_HEADER + packet_bytes)
    {
        let reply = Icmpv4Repr::EchoReply { ident, seq_no, data };
        tx.send_ip(from, IpProtocol::Icmp, 0, reply.buffer_len(), |bytes| {
            reply.emit(&mut Icmpv4Packet::new_unchecked(bytes), &checked);
            None
        });
    }
}
