//! One connection, of any protocol, as its queue pair sees it.

use lagvisor_abi::NetPlan;
use lagvisor_sched::{Nanos, TaskId};

use super::datagram::DatagramSocket;
use super::ethernet::Key;
use super::payload::Tally;
use super::tcp_socket::TcpSocket;
use super::tx_queue::{TxQueue, Work};

/// However short a frame or a write is, it is about as much work as this many bytes.
pub const OVERHEAD_BYTES: usize = 1 << 10;

/// A connection with no more than this on its way is sparse.
const SPARSE_BYTES: u64 = 8 << 10;

#[allow(clippy::large_enum_variant, reason = "most connections are of the large kind")]
pub enum Socket {
    Tcp(TcpSocket),
    Datagram(DatagramSocket),
}

/// What a thread wants to do next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Want {
    /// See the connection open.
    Open,
    /// Send this many bytes more.
    Send(u64),
    /// Receive this many bytes more.
    Receive(u64),
    /// Send back what has arrived.
    Echo,
    /// Start to close.
    Close,
    /// See everything sent, and by TCP acknowledged.
    Closed,
}

pub struct Connection {
    pub key: Key,
    pub socket: Socket,
    /// Its thread, while that waits.
    pub waiter: Option<(TaskId, Want)>,
    /// Whether its thread has been woken to read, and has not yet run. That will acknowledge what has arrived.
    pub is_reader_awake: bool,
    /// What its thread has written, with each write's overhead, and not yet passed on.
    pub corked_bytes: usize,
    /// Whether it is waiting for its turn to send, and how many bytes of a turn it has used.
    pub is_queued: bool,
    pub turn_bytes: usize,
}

impl Connection {
    pub fn new(key: Key, socket: Socket) -> Self {
        Self {
            key,
            socket,
            waiter: None,
            is_reader_awake: false,
            corked_bytes: 0,
            is_queued: false,
            turn_bytes: 0,
        }
    }

    /// Whether `act` would get on, or find that it never can. A thread that `is_asleep` is woken only for more.
    #[inline]
    pub fn is_ready(&self, want: Want, is_asleep: bool) -> bool {
        match &self.socket {
            Socket::Tcp(socket) => socket.is_ready(want, is_asleep),
            Socket::Datagram(socket) => socket.is_ready(want, is_asleep),
        }
    }

    /// Does some of what it is ready for, and returns how many bytes that was. `None` if the peer is gone. It sends
    /// no frame, and adds what it receives to `taken`.
    #[inline]
    pub fn act(
        &mut self,
        want: Want,
        plan: &NetPlan,
        taken: &mut Tally,
        work: &mut Work,
        now: Nanos,
    ) -> Option<u64> {
        match &mut self.socket {
            Socket::Tcp(socket) => socket.act(want, plan, taken, work, now),
            Socket::Datagram(socket) => socket.act(want, taken),
        }
    }

    /// Whether it is over on this side, so that a new connection may take its key.
    pub fn is_finished(&self) -> bool {
        match &self.socket {
            Socket::Tcp(socket) => socket.tcp.is_finished(),
            Socket::Datagram(socket) => socket.is_finished(),
        }
    }

    #[inline]
    pub fn has_output(&self) -> bool {
        match &self.socket {
            Socket::Tcp(socket) => socket.tcp.has_output(),
            Socket::Datagram(socket) => socket.has_output(),
        }
    }

    /// Whether it has so little to send that it need not wait behind streams.
    #[inline]
    pub fn is_sparse(&self) -> bool {
        match &self.socket {
            Socket::Tcp(socket) => socket.tcp.unacknowledged() <= SPARSE_BYTES,
            Socket::Datagram(socket) => socket.unsent() <= SPARSE_BYTES,
        }
    }

    /// Sends its next frame. Unless it `has_turn`, that may only be one of TCP's that has no data. False if there is
    /// none, or no room.
    #[inline]
    pub fn send_next(&mut self, has_turn: bool, plan: &NetPlan, tx: &mut TxQueue, now: Nanos) -> bool {
        match &mut self.socket {
            Socket::Tcp(socket) => socket.send_next(self.key.peer, has_turn, plan.written, tx, now),
            Socket::Datagram(socket) => has_turn && socket.send_next(&self.key, plan.written, tx),
        }
    }

    /// When its next timer runs out.
    #[inline]
    pub fn deadline(&self) -> Nanos {
        match &self.socket {
            Socket::Tcp(socket) => socket.tcp.deadline(),
            Socket::Datagram(_) => Nanos::MAX,
        }
    }
}
