//! One end of a TCP connection, with its payload.
//!
//! Usually no payload is stored. It is made in the transmit buffer as each segment is sent, and made again if that is
//! lost. It is checked in the receive buffer, and the thread takes the result. Only a thread that echoes needs the
//! bytes themselves, so its connections have buffers.

use alloc::boxed::Box;

use lagvisor_abi::{NetPlan, SocketBuffers, Verify};
use lagvisor_sched::Nanos;
use lagvisor_virtio_wire::net::ETHERNET_HEADER;
use smoltcp::storage::RingBuffer;
use smoltcp::wire::{IPV4_HEADER_LEN, TCP_HEADER_LEN, TcpRepr};

use super::connection::Want;
use super::ethernet::{Host, Key};
use super::payload::{Stream, Tally};
use super::tcp::{State, Tcp};
use super::tx_queue::{CONTROL_FRAME, TxQueue, Work};

/// The headers of a segment of data, after the Ethernet header.
pub const HEADERS: usize = IPV4_HEADER_LEN + TCP_HEADER_LEN;

pub struct TcpSocket {
    pub tcp: Tcp,
    /// The next byte to be checked. It counts the bytes that it is given, and takes nothing from TCP's numbers.
    incoming: Stream,
    /// Without buffers, byte 0. With them, the next byte that the thread writes.
    outgoing: Stream,
    /// Without buffers: what has arrived and been checked, and the thread has not taken.
    arrived: Tally,
    buffers: Option<Box<Buffers>>,
    window: u64,
}

struct Buffers {
    unread: RingBuffer<'static, u8>,
    unacknowledged: RingBuffer<'static, u8>,
}

impl TcpSocket {
    pub fn new(tcp: Tcp, key: &Key, sizes: SocketBuffers) -> Self {
        let [incoming, outgoing] = key.streams();
        let buffer = || RingBuffer::new(alloc::vec![0; sizes.window]);
        let buffers =
            sizes.is_stored.then(|| Box::new(Buffers { unread: buffer(), unacknowledged: buffer() }));
        Self { tcp, incoming, outgoing, arrived: Tally::default(), buffers, window: sizes.window as u64 }
    }

    /// As [`Tcp::input`].
    pub fn input(&mut self, segment: &TcpRepr<'_>, verify: Verify, work: &mut Work, now: Nanos) -> bool {
        let acknowledged = self.tcp.acknowledged();
        let is_urgent = self.tcp.input(segment, now, |bytes| match &mut self.buffers {
            Some(buffers) => work.bytes += buffers.unread.enqueue_slice(bytes),
            None => {
                let tally = self.incoming.check(bytes, verify);
                self.arrived += tally;
                work.bytes += tally.verified as usize;
            }
        });
        if let Some(buffers) = &mut self.buffers {
            buffers.unacknowledged.dequeue_allocated((self.tcp.acknowledged() - acknowledged) as usize);
        }
        is_urgent
    }

    /// Whether `act` would get on, or find that it never can. A thread does not act on a few bytes: it waits for all
    /// that it wants, or for half a buffer. To be woken, a writer needs the half.
    #[inline]
    pub fn is_ready(&self, want: Want, is_asleep: bool) -> bool {
        let (tcp, half) = (&self.tcp, self.window / 2);
        match want {
            Want::Open => matches!(tcp.state(), State::Established | State::Reset),
            Want::Send(bytes) => {
                tcp.writable() >= if is_asleep { half } else { bytes.min(half) } || !tcp.may_send()
            }
            Want::Receive(bytes) => tcp.readable() >= bytes.min(half) || !tcp.may_receive(),
            Want::Echo if tcp.readable() > 0 => tcp.writable() > 0 || !tcp.may_send(),
            Want::Echo => !tcp.may_receive(),
            Want::Close => true,
            Want::Closed => tcp.is_finished(),
        }
    }

    /// As [`super::connection::Connection::act`].
    #[inline]
    pub fn act(
        &mut self,
        want: Want,
        plan: &NetPlan,
        taken: &mut Tally,
        work: &mut Work,
        now: Nanos,
    ) -> Option<u64> {
        let (tcp, buffers) = (&mut self.tcp, self.buffers.as_deref_mut());
        match want {
            Want::Open if tcp.may_send() || tcp.readable() > 0 => Some(0),
            Want::Send(bytes) if tcp.may_send() => {
                let mut bytes = bytes.min(tcp.writable());
                if let Some(buffers) = buffers {
                    let room = buffers.unacknowledged.enqueue_many(bytes as usize);
                    self.outgoing.write(room, plan.written);
                    work.bytes += room.len();
                    bytes = room.len() as u64;
                }
                tcp.write(bytes, now);
                Some(bytes)
            }
            Want::Receive(bytes) if tcp.readable() > 0 => {
                if let Some(buffers) = buffers {
                    let unread = buffers.unread.dequeue_many(bytes.min(tcp.readable()) as usize);
                    self.arrived = self.incoming.check(unread, plan.verify);
                    work.bytes += self.arrived.verified as usize;
                }
                let bytes = self.arrived.move_to(taken, bytes);
                tcp.read(bytes);
                Some(bytes)
            }
            Want::Echo if tcp.readable() > 0 && tcp.may_send() => {
                let buffers = buffers.expect("a thread that echoes has buffers");
                let unread = buffers.unread.dequeue_many(tcp.writable() as usize);
                let bytes = buffers.unacknowledged.enqueue_slice(unread) as u64;
                tcp.read(bytes);
                tcp.write(bytes, now);
                taken.bytes += bytes;
                work.bytes += bytes as usize;
                Some(bytes)
            }
            Want::Close => {
                tcp.close(now);
                Some(0)
            }
            Want::Closed => Some(0),
            Want::Open | Want::Send(_) | Want::Receive(_) | Want::Echo => None,
        }
    }

    /// Sends the next segment, which has data only if `may_send_data`. False if there is none, or no room.
    pub fn send_next(
        &mut self,
        to: Host,
        may_send_data: bool,
        written: Verify,
        tx: &mut TxQueue,
        now: Nanos,
    ) -> bool {
        let limit = if may_send_data && tx.can_send(to.mac, tx.max_frame()) {
            tx.max_frame() - ETHERNET_HEADER - HEADERS
        } else if tx.can_send(to.mac, CONTROL_FRAME) {
            0
        } else {
            return false;
        };
        let Some(segment) = self.tcp.next_segment(limit as u64, tx.has_segmentation(), now) else {
            return false;
        };
        tx.send_tcp(to, &segment, |payload| match &mut self.buffers {
            _ if payload.is_empty() => {}
            Some(buffers) => {
                let offset = (segment.payload.start - self.tcp.acknowledged()) as usize;
                assert_eq!(buffers.unacknowledged.read_allocated(offset, payload), payload.len());
            }
            None => self.outgoing.plus(segment.payload.start).write(payload, written),
        });
        true
    }
}
