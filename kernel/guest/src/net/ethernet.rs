//! What lies under the connections: who a frame is from, ARP, and checksums.
//!
//! A guest answers ARP but never asks. It knows each VM's address, and replies to anyone else at the
//! address that they wrote from. So queue pairs share no neighbour cache.

use core::net::Ipv4Addr;

use lagvisor_abi::Protocol;
use lagvisor_abi::wire::{self, Flow, Mac};
use lagvisor_virtio::net::{Checksum, ETHERNET_HEADER};
use smoltcp::wire::{
    ArpOperation, ArpPacket, ArpRepr, EthernetAddress, IPV4_HEADER_LEN, IpProtocol, Ipv4Packet, checksum,
};

use super::payload::Stream;

/// The EtherType of ARP.
pub const ARP: u16 = 0x0806;

/// One end of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Host {
    pub mac: Mac,
    pub ip: Ipv4Addr,
}

/// What tells a connection from the guest's others. The switch vouches for a VM's Ethernet address, so
/// no VM can write into another's connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub remote_port: u16,
    pub local_port: u16,
    pub protocol: Protocol,
    /// All zeros for raw frames.
    pub ip: Ipv4Addr,
    pub mac: Mac,
}

impl Key {
    /// The key of a frame that has arrived.
    pub fn of(frame: &[u8]) -> Option<Self> {
        let Flow { protocol, source, destination } = Flow::of(frame)?;
        let ip = match protocol {
            Protocol::Raw => Ipv4Addr::UNSPECIFIED,
            Protocol::Tcp | Protocol::Udp => Ipv4Packet::new_unchecked(&frame[ETHERNET_HEADER..]).src_addr(),
        };
        Some(Self { remote_port: source, local_port: destination, protocol, ip, mac: sender(frame) })
    }

    /// Its queue pair, of `pairs`.
    pub fn pair(&self, pairs: u16) -> u16 {
        Flow { protocol: self.protocol, source: self.local_port, destination: self.remote_port }.pair(pairs)
    }

    /// The payload that comes in, and the payload that goes out. With the outside, both have seed 0.
    pub fn streams(&self) -> [Stream; 2] {
        let seed = |from: u16, to: u16| {
            wire::owner(self.mac).map_or(0, |_| u64::from(from) << 48 | u64::from(to) << 32)
        };
        [seed(self.remote_port, self.local_port), seed(self.local_port, self.remote_port)].map(Stream::new)
    }
}

/// A frame's source address.
pub fn sender(frame: &[u8]) -> Mac {
    core::array::from_fn(|index| frame[6 + index])
}

/// The answer to `packet`, if it is an ARP request for `me`.
pub fn arp_reply(packet: &[u8], me: Host) -> Option<ArpRepr> {
    match ArpRepr::parse(&ArpPacket::new_checked(packet).ok()?).ok()? {
        ArpRepr::EthernetIpv4 {
            operation: ArpOperation::Request,
            source_hardware_addr,
            source_protocol_addr,
            target_protocol_addr,
            ..
        } if target_protocol_addr == me.ip => Some(ArpRepr::EthernetIpv4 {
            operation: ArpOperation::Reply,
            source_hardware_addr: EthernetAddress(me.mac),
            source_protocol_addr: me.ip,
            target_hardware_addr: source_hardware_addr,
            target_protocol_addr: source_protocol_addr,
        }),
        _ => None,
    }
}

/// For TCP and UDP: the sum of the pseudo-header, and where in the segment the checksum goes.
fn pseudo_header(packet: &Ipv4Packet<&[u8]>) -> Option<(u16, u16)> {
    let offset = match packet.next_header() {
        IpProtocol::Tcp => 16,
        IpProtocol::Udp => 6,
        _ => return None,
    };
    let length = packet.payload().len() as u32;
    Some((
        checksum::pseudo_header_v4(&packet.src_addr(), &packet.dst_addr(), packet.next_header(), length),
        offset,
    ))
}

/// Gives a TCP or UDP packet of ours its checksum, or with `offload` the part that the device starts from.
pub fn seal(packet: &mut [u8], offload: bool) -> Checksum {
    let Some((pseudo, offset)) = pseudo_header(&Ipv4Packet::new_unchecked(packet)) else {
        return Checksum::Complete;
    };
    let (segment, field) = (&mut packet[IPV4_HEADER_LEN..], usize::from(offset)..usize::from(offset) + 2);
    segment[field.clone()].copy_from_slice(&pseudo.to_be_bytes());
    if offload {
        return Checksum::Partial { start: (ETHERNET_HEADER + IPV4_HEADER_LEN) as u16, offset };
    }
    // To UDP a checksum of 0 means none; 0xffff is the same number.
    let sum = Some(!checksum::data(segment)).filter(|&sum| sum != 0).unwrap_or(0xffff);
    segment[field].copy_from_slice(&sum.to_be_bytes());
    Checksum::Complete
}

/// Whether `packet` is whole, is for `me`, and has a right TCP or UDP checksum if it needs one.
pub fn is_sound(packet: &[u8], state: Checksum, me: Host) -> bool {
    let Ok(packet) = Ipv4Packet::new_checked(packet) else { return false };
    let is_summed = || {
        pseudo_header(&packet).is_none_or(|(pseudo, _)| {
            let has_none =
                packet.next_header() == IpProtocol::Udp && packet.payload().get(6..8) == Some(&[0; 2]);
            has_none || checksum::combine(&[pseudo, checksum::data(packet.payload())]) == !0
        })
    };
    packet.dst_addr() == me.ip && (state != Checksum::Complete || is_summed())
}
