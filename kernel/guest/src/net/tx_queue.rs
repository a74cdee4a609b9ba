//! The transmit side of a queue pair: building frames, and sharing the ring among the connections that wait for it.
//!
//! It follows the rules of [`BacklogCounters`], so a peer that stops receiving holds up only its own frames.

use alloc::collections::VecDeque;
use core::num::NonZeroU16;

use lagvisor_abi::wire::{self, Mac};
use lagvisor_abi::{BacklogCounters, NetPlan, VmId, Window};
use lagvisor_virtio::net::Sender;
use lagvisor_virtio_wire::Features;
use lagvisor_virtio_wire::net::{Checksum, ETHERNET_HEADER, Header, MAX_FRAME, Segmentation};
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{IPV4_HEADER_LEN, IpProtocol, Ipv4Packet, Ipv4Repr, TCP_HEADER_LEN, TcpPacket, checksum};

use super::ethernet::Host;
use super::tcp::Segment;

/// The longest frame without a payload: a SYN with its options, or a message of ARP.
pub const CONTROL_FRAME: usize = 64;

/// A connection's place in its queue pair.
pub type ConnectionId = usize;

/// A VM, or `None` for all of the outside.
type Peer = Option<VmId>;

/// Work done, which a modelled clock must be told of.
#[derive(Clone, Copy, Default)]
pub struct Work {
    pub frames: usize,
    /// Bytes copied, made or compared.
    pub bytes: usize,
}

/// Where a connection waits among the others of its peer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    /// It has little to send, and comes before all that have much, as in Linux's `fq_codel`.
    Sparse,
    /// Its turn was cut short, and goes on after those.
    Front,
    Back,
}

/// The connections that have more to send to one peer.
struct WaitQueue {
    peer: Peer,
    connections: VecDeque<ConnectionId>,
    /// How many at the front are sparse.
    sparse: usize,
}

pub struct TxQueue {
    pub sender: Sender,
    pub me: Host,
    pub mtu: usize,
    features: Features,
    window: Window,
    pair: u16,
    /// One for each peer that has any. They take turns.
    waiting: VecDeque<WaitQueue>,
    pub work: Work,
}

impl TxQueue {
    pub fn new(sender: Sender, me: Host, plan: &NetPlan, window: Window, pair: u16) -> Self {
        let (mtu, features) = (plan.mtu.into(), plan.driver().features);
        Self { sender, me, mtu, features, window, pair, waiting: VecDeque::new(), work: Work::default() }
    }

    /// Whether the device cuts TCP segments to size.
    pub fn has_segmentation(&self) -> bool {
        self.features.contains(Features::HOST_TSO4)
    }

    /// The longest frame that any connection sends.
    pub fn max_frame(&self) -> usize {
        if self.has_segmentation() { MAX_FRAME } else { ETHERNET_HEADER + self.mtu }
    }

    /// Frees the room of the frames that the device has finished with.
    #[inline]
    pub fn reclaim(&mut self) {
        self.sender.reclaim().unwrap_or_else(|error| panic!("{error}"));
    }

    /// Whether a frame of `length` bytes can be sent to `to` now.
    #[inline]
    pub fn can_send(&self, to: Mac, length: usize) -> bool {
        self.has_room(length) && !self.backlog().is_paused(wire::owner(to))
    }

    #[inline]
    fn has_room(&self, length: usize) -> bool {
        let (frames, bytes) = (self.sender.frames_in_flight(), self.sender.bytes_in_flight());
        let is_allowed =
            frames == 0 || BacklogCounters::cost(frames + 1, bytes + length) <= self.backlog().ring_limit();
        is_allowed && self.sender.has_room(length)
    }

    #[inline]
    fn backlog(&self) -> BacklogCounters<'_> {
        self.window.backlog(self.pair)
    }

    /// Sends a frame whose payload `fill` writes. `can_send` must have allowed it.
    #[inline]
    pub fn send(&mut self, to: Mac, ether_type: u16, length: usize, fill: impl FnOnce(&mut [u8]) -> Header) {
        self.sender.send(ETHERNET_HEADER + length, |frame| {
            let (header, payload) = frame.split_at_mut(ETHERNET_HEADER);
            header[..6].copy_from_slice(&to);
            header[6..12].copy_from_slice(&self.me.mac);
            header[12..].copy_from_slice(&ether_type.to_be_bytes());
            fill(payload)
        });
        self.work.frames += 1;
        self.work.bytes += length;
    }

    /// Likewise an IP packet, with `ident` as its identification. For TCP and UDP it sees to the checksum.
    #[inline]
    pub fn send_ip(
        &mut self,
        to: Host,
        protocol: IpProtocol,
        ident: u16,
        length: usize,
        fill: impl FnOnce(&mut [u8]) -> Option<Segmentation>,
    ) {
        let (src_addr, dst_addr, may_offload) = (self.me.ip, to.ip, self.features.contains(Features::CSUM));
        self.send(to.mac, wire::IPV4, IPV4_HEADER_LEN + length, |packet| {
            let (header, payload) = packet.split_at_mut(IPV4_HEADER_LEN);
            let mut ip = Ipv4Packet::new_unchecked(header);
            Ipv4Repr { src_addr, dst_addr, next_header: protocol, payload_len: length, hop_limit: 64 }
                .emit(&mut ip, &ChecksumCapabilities::ignored());
            ip.set_ident(ident);
            ip.fill_checksum();

            let segmentation = fill(payload);
            let offset = match protocol {
                IpProtocol::Tcp => 16,
                IpProtocol::Udp => 6,
                _ => return Header::default(),
            };
            let pseudo = checksum::pseudo_header_v4(&src_addr, &dst_addr, protocol, length as u32);
            payload[offset..][..2].copy_from_slice(&pseudo.to_be_bytes());
            if !may_offload {
                wire::complete_checksum(payload, offset);
                return Header::default();
            }
            let checksum = Checksum::Partial {
                start: (ETHERNET_HEADER + IPV4_HEADER_LEN) as u16,
                offset: offset as u16,
            };
            Header { checksum, segmentation, buffers: 0 }
        });
    }

    /// Likewise a TCP segment, whose payload `fill` writes.
    pub fn send_tcp(&mut self, to: Host, segment: &Segment, fill: impl FnOnce(&mut [u8])) {
        let (header_bytes, payload_bytes) =
            (segment.header.header_len(), segment.payload.end - segment.payload.start);
        let (from, length) = (self.me.ip.into(), header_bytes + payload_bytes as usize);
        self.send_ip(to, IpProtocol::Tcp, 0, length, |bytes| {
            let (header, payload) = bytes.split_at_mut(header_bytes);
            let mut header = TcpPacket::new_unchecked(header);
            segment.header.emit(&mut header, &from, &to.ip.into(), &ChecksumCapabilities::ignored());
            fill(payload);
            let mss = NonZeroU16::new(segment.mss as u16).filter(|_| payload_bytes > segment.mss)?;
            Some(Segmentation {
                mss,
                header_bytes: (ETHERNET_HEADER + IPV4_HEADER_LEN + TCP_HEADER_LEN) as u16,
                is_ipv6: false,
            })
        });
    }

    /// Whether connections are waiting for their turn to send to `to`.
    #[inline]
    pub fn has_waiting(&self, to: Mac) -> bool {
        self.waiting.iter().any(|queue| queue.peer == wire::owner(to))
    }

    /// Has a connection wait for its turn.
    pub fn enqueue(&mut self, to: Mac, id: ConnectionId, place: Place) {
        let peer = wire::owner(to);
        let queue = match self.waiting.iter().position(|queue| queue.peer == peer) {
            Some(index) => &mut self.waiting[index],
            None => self.waiting.push_back_mut(WaitQueue { peer, connections: VecDeque::new(), sparse: 0 }),
        };
        queue
            .connections
            .insert(if place == Place::Back { queue.connections.len() } else { queue.sparse }, id);
        queue.sparse += usize::from(place == Place::Sparse);
    }

    fn first_unpaused(&self) -> Option<usize> {
        self.waiting.iter().position(|queue| !self.backlog().is_paused(queue.peer))
    }

    /// The connection whose turn it is, if there is room for it to send.
    pub fn dequeue(&mut self) -> Option<ConnectionId> {
        let index = self.first_unpaused().filter(|_| self.has_room(self.max_frame()))?;
        let mut queue = self.waiting.remove(index)?;
        let id = queue.connections.pop_front();
        queue.sparse = queue.sparse.saturating_sub(1);
        if !queue.connections.is_empty() {
            self.waiting.push_back(queue);
        }
        id
    }

    /// Asks for an interrupt if a connection waits for a pause to end, or for room in the ring. False if one may be
    /// able to send already.
    pub fn enable_interrupts(&mut self) -> bool {
        if !self.waiting.is_empty() {
            self.backlog().enable_interrupt();
        }
        self.first_unpaused().is_none() || !self.has_room(self.max_frame()) && self.sender.enable_interrupts()
    }
}
