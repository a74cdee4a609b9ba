//! Connections of UDP datagrams or raw frames, which the switch neither loses nor reorders.
//!
//! Each side opens with an empty datagram, and closes with an empty one that is marked. A raw frame's header is
//! UDP's, with the mark in place of the checksum. UDP carries the mark in the IP header's identification.

use lagvisor_abi::{Protocol, Verify, wire};
use lagvisor_virtio_wire::net::{ETHERNET_HEADER, Header};
use smoltcp::wire::{IPV4_HEADER_LEN, IpProtocol, UDP_HEADER_LEN, UdpPacket};

use super::connection::Want;
use super::ethernet::Key;
use super::payload::{Stream, Tally};
use super::tx_queue::TxQueue;

/// The mark of the empty datagram that closes a connection.
const CLOSE: u16 = 0xffff;
/// However short a message is, it takes this much of the send buffer.
const MIN_MESSAGE_BYTES: u64 = 256;
/// A reader that wants more than this is woken for this much.
const READ_BYTES: u64 = 1 << 20;

/// A datagram that has arrived.
#[derive(Clone, Copy)]
pub struct Datagram<'a> {
    pub mark: u16,
    pub payload: &'a [u8],
}

impl Datagram<'_> {
    /// Whether it opens a connection.
    pub fn is_open_request(&self) -> bool {
        self.payload.is_empty() && self.mark != CLOSE
    }

    /// Whether it closes one.
    pub fn is_close(&self) -> bool {
        self.payload.is_empty() && self.mark == CLOSE
    }
}

/// One end of a connection.
pub struct DatagramSocket {
    has_peer_opened: bool,
    has_peer_closed: bool,
    is_closed: bool,
    must_send_open: bool,
    must_send_close: bool,
    /// The bytes that wait to be sent, all in messages of one size. No datagram spans two messages.
    unsent: u64,
    message_bytes: u64,
    send_buffer: u64,
    incoming: Stream,
    outgoing: Stream,
    /// What has arrived and been checked, and the thread has not taken.
    arrived: Tally,
}

impl DatagramSocket {
    pub fn new(key: &Key, send_buffer: usize, has_peer_opened: bool) -> Self {
        let [incoming, outgoing] = key.streams();
        Self {
            has_peer_opened,
            has_peer_closed: false,
            is_closed: false,
            must_send_open: true,
            must_send_close: false,
            unsent: 0,
            message_bytes: 0,
            send_buffer: send_buffer as u64,
            incoming,
            outgoing,
            arrived: Tally::default(),
        }
    }

    /// Takes a datagram, and returns how many bytes it compared.
    #[inline]
    pub fn input(&mut self, datagram: Datagram<'_>, verify: Verify) -> usize {
        self.has_peer_opened = true;
        if datagram.is_close() {
            (self.has_peer_closed, self.unsent, self.must_send_close) = (true, 0, false);
        }
        let tally = self.incoming.check(datagram.payload, verify);
        self.arrived += tally;
        tally.verified as usize
    }

    pub fn unsent(&self) -> u64 {
        self.unsent
    }

    pub fn is_finished(&self) -> bool {
        self.is_closed && !self.has_output()
    }

    /// Whether `act` would get on, or find that it never can. To be woken, a writer needs half its buffer.
    #[inline]
    pub fn is_ready(&self, want: Want, is_asleep: bool) -> bool {
        self.has_peer_closed
            || match want {
                Want::Open => self.has_peer_opened,
                Want::Send(_) if self.unsent == 0 => true,
                Want::Send(bytes) => {
                    let room = self.send_buffer / MIN_MESSAGE_BYTES * bytes.min(MIN_MESSAGE_BYTES);
                    bytes == self.message_bytes && self.unsent < room >> u8::from(is_asleep)
                }
                Want::Receive(bytes) => self.arrived.bytes >= bytes.min(READ_BYTES),
                Want::Echo | Want::Close => true,
                Want::Closed => self.is_finished(),
            }
    }

    /// As [`super::connection::Connection::act`].
    #[inline]
    pub fn act(&mut self, want: Want, taken: &mut Tally) -> Option<u64> {
        match want {
            Want::Open | Want::Closed => Some(0),
            Want::Send(bytes) if !self.has_peer_closed && !self.is_closed => {
                (self.unsent, self.message_bytes) = (self.unsent + bytes, bytes);
                Some(bytes)
            }
            Want::Receive(bytes) if self.arrived.bytes > 0 => Some(self.arrived.move_to(taken, bytes)),
            Want::Send(_) | Want::Receive(_) | Want::Echo => None,
            Want::Close => {
                self.must_send_close |= !self.is_closed && !self.has_peer_closed;
                self.is_closed = true;
                Some(0)
            }
        }
    }

    #[inline]
    pub fn has_output(&self) -> bool {
        self.must_send_open || self.unsent > 0 || self.must_send_close
    }

    /// Sends the next datagram. False if there is none, or no room.
    #[inline]
    pub fn send_next(&mut self, key: &Key, written: Verify, tx: &mut TxQueue) -> bool {
        let is_raw = key.protocol == Protocol::Raw;
        let headers = UDP_HEADER_LEN + if is_raw { 0 } else { IPV4_HEADER_LEN };
        let (length, mark) = match self.unsent {
            _ if self.must_send_open => (0, 0),
            0 if self.must_send_close => (0, CLOSE),
            0 => return false,
            unsent => (((unsent - 1) % self.message_bytes + 1).min((tx.mtu - headers) as u64) as usize, 0),
        };
        if !tx.can_send(key.peer.mac, ETHERNET_HEADER + headers + length) {
            return false;
        }
        self.must_send_open = false;
        self.must_send_close &= mark != CLOSE;
        self.unsent -= length as u64;

        let mut fill = |bytes: &mut [u8]| {
            let mut datagram = UdpPacket::new_unchecked(bytes);
            datagram.set_src_port(key.local_port);
            datagram.set_dst_port(key.remote_port);
            datagram.set_len((UDP_HEADER_LEN + length) as u16);
            datagram.set_checksum(mark);
            self.outgoing.write(datagram.payload_mut(), written);
        };
        if is_raw {
            tx.send(key.peer.mac, wire::RAW, UDP_HEADER_LEN + length, |bytes| {
                fill(bytes);
                Header::default()
            });
        } else {
            tx.send_ip(key.peer, IpProtocol::Udp, mark, UDP_HEADER_LEN + length, |bytes| {
                fill(bytes);
                None
            });
        }
        true
    }
}
