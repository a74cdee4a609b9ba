//! Finds the IP and transport headers of a frame, past any VLAN tags and IPv6 options.

use lagvisor_abi::Protocol;
use lagvisor_abi::wire::{Flow, IPV4};

pub const TCP: u8 = 6;
const UDP: u8 = 17;
pub const IPV6_HEADER: usize = 40;
const IPV6: u16 = 0x86dd;
/// The EtherTypes of 802.1Q and 802.1ad.
const VLAN: [u16; 2] = [0x8100, 0x88a8];
/// IPv6's hop-by-hop and destination options, which every segment simply repeats.
const IPV6_OPTIONS: [u8; 2] = [0, 60];

fn word(frame: &[u8], at: usize) -> Option<u16> {
    frame.get(at..)?.first_chunk().copied().map(u16::from_be_bytes)
}

/// The EtherType that follows at most two VLAN tags, and where its packet starts.
#[inline]
pub fn network(frame: &[u8]) -> Option<(u16, usize)> {
    let mut types = [12, 16, 20].into_iter().map_while(|at| Some((word(frame, at)?, at + 2)));
    types.find(|(ether_type, _)| !VLAN.contains(ether_type))
}

/// The IP header of a frame that is not a fragment.
pub struct Ip {
    pub is_ipv6: bool,
    /// Where it starts and ends in the frame, with its options.
    pub start: usize,
    pub end: usize,
    /// What follows it.
    pub protocol: u8,
}

impl Ip {
    /// That of the frame which starts with these bytes, if all of it is among them.
    #[inline]
    pub fn of(frame: &[u8]) -> Option<Self> {
        let (ether_type, start) = network(frame)?;
        let header = frame[start..].first_chunk::<20>()?;
        let (mut end, mut protocol) = match (ether_type, header[0] >> 4, header[0] & 0xf) {
            (IPV4, 4, words @ 5..) if word(header, 6)? & 0x3fff == 0 => {
                (start + 4 * usize::from(words), header[9])
            }
            (IPV6, 6, _) => (start + IPV6_HEADER, header[6]),
            _ => return None,
        };
        let is_ipv6 = ether_type == IPV6;
        while is_ipv6 && IPV6_OPTIONS.contains(&protocol) {
            let [next, length] = word(frame, end)?.to_be_bytes();
            (end, protocol) = (end + 8 + 8 * usize::from(length), next);
        }
        (end <= frame.len()).then_some(Self { is_ipv6, start, end, protocol })
    }
}

/// The flow of any TCP or UDP frame. [`Flow::of`] knows only the frames that lagvisor's own guests send.
pub fn flow(frame: &[u8]) -> Option<Flow> {
    let ip = Ip::of(frame)?;
    let protocol = match ip.protocol {
        TCP => Protocol::Tcp,
        UDP => Protocol::Udp,
        _ => return None,
    };
    Some(Flow { protocol, source: word(frame, ip.end)?, destination: word(frame, ip.end + 2)? })
}
