//! Checksums and TCP segmentation, for a receiver that cannot take a frame as its sender left it.

use lagvisor_abi::wire;
use lagvisor_virtio_wire::net::{Checksum, ETHERNET_HEADER, Header, Segmentation};
use smoltcp::wire::{Ipv4Packet, TcpPacket, checksum};

use super::device::Delivery;
use super::effects::Effects;
use super::frame::Frame;
use super::headers::{self, IPV6_HEADER, Ip};

/// Where a TCP header has its checksum.
const TCP_CHECKSUM: u16 = 16;
/// The smallest segments that a sender may ask for. It bounds the work that one frame can be.
const MIN_MSS: u16 = 48;

/// Whether what a guest's `frame` asks of the device makes sense. If so, its header's hint is made exact.
#[inline]
pub fn validate(frame: &mut Frame<'_>) -> bool {
    let Checksum::Partial { start, offset } = frame.header.checksum else {
        return frame.header.segmentation.is_none();
    };
    // The checksum may not go over the frame's addresses, or past its end.
    if usize::from(start) < ETHERNET_HEADER || usize::from(start) + usize::from(offset) + 2 > frame.length {
        return false;
    }
    let Some(asked) = frame.header.segmentation else { return true };
    let Some(header_bytes) = tcp_header_end(frame.head, start.into(), asked.is_ipv6) else { return false };
    let has_several = frame.length > header_bytes + usize::from(asked.mss.get());
    frame.header.segmentation =
        has_several.then_some(Segmentation { header_bytes: header_bytes as u16, ..asked });
    offset == TCP_CHECKSUM && asked.mss.get() >= MIN_MSS
}

/// Where the payload starts, if `head` holds all the headers of a TCP frame whose TCP header is at `start`.
fn tcp_header_end(head: &[u8], start: usize, is_ipv6: bool) -> Option<usize> {
    let (ip, tcp) = (Ip::of(head)?, TcpPacket::new_checked(head.get(start..)?).ok()?);
    let is_as_said = ip.is_ipv6 == is_ipv6 && ip.protocol == headers::TCP && ip.end == start;
    is_as_said.then(|| start + usize::from(tcp.header_len()))
}

/// How many frames `frame` is on a wire.
pub fn segment_count(frame: &Frame<'_>) -> usize {
    frame.header.segmentation.map_or(1, |Segmentation { mss, header_bytes, .. }| {
        (frame.length - usize::from(header_bytes)).div_ceil(mss.get().into())
    })
}

/// Passes `send` the frames that `frame` is on a wire: within the MTU, and with complete checksums. Each is built in
/// `scratch`. It stops at one that is not taken, and a later call starts there.
pub fn send_segments(
    frame: &mut Frame<'_>,
    scratch: &mut [u8],
    effects: &mut Effects,
    mut send: impl FnMut(&[u8], &mut Effects) -> Delivery,
) -> Delivery {
    while frame.segments_sent < segment_count(frame) {
        let segment = build_segment(frame, scratch);
        effects.work.frames += usize::from(frame.segments_sent > 0);
        effects.work.bytes += segment.len();
        match send(segment, effects) {
            Delivery::Done => frame.segments_sent += 1,
            failure => return failure,
        }
    }
    Delivery::Done
}

fn build_segment<'a>(frame: &Frame<'_>, scratch: &'a mut [u8]) -> &'a [u8] {
    let Header { checksum, segmentation, .. } = frame.header;
    let (header_bytes, mss) = match segmentation {
        Some(Segmentation { mss, header_bytes, .. }) => (header_bytes.into(), mss.get().into()),
        None => (0, frame.length),
    };
    let skipped = frame.segments_sent * mss;
    let segment = &mut scratch[..(header_bytes + mss).min(frame.length - skipped)];
    let (headers, payload) = segment.split_at_mut(header_bytes);
    frame.read(0, headers);
    frame.read(header_bytes + skipped, payload);
    if segmentation.is_some() {
        let is_last = skipped + segment.len() == frame.length;
        adjust_headers(segment, frame.segments_sent, skipped, is_last);
    }
    if let Checksum::Partial { start, offset } = checksum {
        wire::complete_checksum(&mut segment[start.into()..], offset.into());
    }
    segment
}

/// Turns a large frame's headers into those of its segment number `index`, with a partial checksum.
fn adjust_headers(segment: &mut [u8], index: usize, payload_before: usize, is_last: bool) {
    let ip = Ip::of(segment).expect("the headers were validated, and are the host's own copy");
    let (header, transport) = segment[ip.start..].split_at_mut(ip.end - ip.start);
    let length = (header.len() + transport.len()) as u16;
    let addresses = if ip.is_ipv6 {
        header[4..6].copy_from_slice(&(length - IPV6_HEADER as u16).to_be_bytes());
        &header[8..IPV6_HEADER]
    } else {
        let mut packet = Ipv4Packet::new_unchecked(&mut *header);
        packet.set_total_len(length);
        packet.set_ident(packet.ident().wrapping_add(index as u16));
        packet.fill_checksum();
        &header[12..20]
    };
    let pseudo = checksum::combine(&[checksum::data(addresses), headers::TCP.into(), transport.len() as u16]);

    let mut tcp = TcpPacket::new_unchecked(transport);
    tcp.set_seq_number(tcp.seq_number() + payload_before);
    tcp.set_cwr(tcp.cwr() && index == 0);
    tcp.set_psh(tcp.psh() && is_last);
    tcp.set_fin(tcp.fin() && is_last);
    tcp.set_checksum(pseudo);
}
