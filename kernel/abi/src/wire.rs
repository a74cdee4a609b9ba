//! What guests and the switch agree on about frames: each VM's addresses, and each flow's queue pair.

use core::net::Ipv4Addr;

use lagvisor_virtio_wire::net::ETHERNET_HEADER;

use crate::{Protocol, VmId};

/// An Ethernet address.
pub type Mac = [u8; 6];

/// The EtherType of IPv4.
pub const IPV4: u16 = 0x0800;
/// The EtherType of raw frames: IEEE 802's first for local experiments. Their payload starts with a
/// source port and a destination port.
pub const RAW: u16 = 0x88b5;

/// Guests are on 10.0.0.0 with this prefix length. 10.0.0.0/24 is left to the outside.
pub const PREFIX: u8 = 16;

/// Unicast and locally administered; then "LAG".
const VENDOR: [u8; 4] = [0x02, 0x4c, 0x41, 0x47];

/// A VM's Ethernet address.
pub fn mac(vm: VmId) -> Mac {
    let ([a, b, c, d], [e, f]) = (VENDOR, vm.0.to_be_bytes());
    [a, b, c, d, e, f]
}

/// The VM that would have this address.
#[inline]
pub fn owner(mac: Mac) -> Option<VmId> {
    let [vendor @ .., high, low] = mac;
    (vendor == VENDOR).then(|| VmId::from_index(u16::from_be_bytes([high, low]).into()))
}

/// A VM's IP address: 10.0.1.1 for the first, and so on.
pub fn ip(vm: VmId) -> Ipv4Addr {
    Ipv4Addr::from_bits(Ipv4Addr::new(10, 0, 1, 1).to_bits() + u32::from(vm.0))
}

/// Completes the partial checksum at `offset` in a TCP segment or a UDP datagram.
pub fn complete_checksum(segment: &mut [u8], offset: usize) {
    // To UDP a checksum of 0 means none. 0xffff is the same number.
    let sum = match !smoltcp::wire::checksum::data(segment) {
        0 => 0xffff,
        sum => sum,
    };
    segment[offset..][..2].copy_from_slice(&sum.to_be_bytes());
}

/// What tells one flow between two hosts from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flow {
    /// What carries it.
    pub protocol: Protocol,
    /// The sender's port.
    pub source: u16,
    /// The receiver's.
    pub destination: u16,
}

impl Flow {
    /// The flow of the frame that starts with these bytes. ARP, ICMP and fragments have none.
    #[inline]
    pub fn of(frame: &[u8]) -> Option<Self> {
        let (&[.., high, low], payload) = frame.split_first_chunk::<ETHERNET_HEADER>()?;
        let (protocol, ports) = match u16::from_be_bytes([high, low]) {
            RAW => (Protocol::Raw, payload),
            IPV4 => {
                let ip = payload.first_chunk::<20>()?;
                let is_fragment = u16::from_be_bytes([ip[6], ip[7]]) & 0x3fff != 0;
                let protocol = match ip[9] {
                    6 if !is_fragment => Protocol::Tcp,
                    17 if !is_fragment => Protocol::Udp,
                    _ => return None,
                };
                (protocol, payload.get(usize::from(ip[0] & 0xf) * 4..)?)
            }
            _ => return None,
        };
        let &[a, b, c, d] = ports.first_chunk()?;
        Some(Self { protocol, source: u16::from_be_bytes([a, b]), destination: u16::from_be_bytes([c, d]) })
    }

    /// Its queue pair, on a device that uses `pairs`. Both directions get the same one, and connections
    /// from consecutive ports spread evenly. Frames without a flow go to pair 0.
    #[inline]
    pub fn pair(self, pairs: u16) -> u16 {
        self.source.wrapping_add(self.destination) % pairs
    }
}
