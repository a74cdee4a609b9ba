//! TCP (RFC 9293), with window scaling, NewReno, delayed acknowledgements and time-outs.
//!
//! A [`Tcp`] holds no payload in the usual case, and does no I/O. It counts the bytes of each direction from 0, names
//! the range that a segment is to carry, and hands over what arrives where it lies. So its user can make and check a
//! payload in the device's own buffers, where a stack with socket buffers would copy it twice more.

mod congestion;
mod input;
mod output;
#[cfg(test)]
mod tests;

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use lagvisor_sched::Nanos;
pub use output::{Segment, reset_for};
use smoltcp::wire::{TcpRepr, TcpSeqNumber};

use self::congestion::{NewReno, RetransmitTimeout};

/// How long a peer outside may take to complete a handshake, during which it holds a thread in `accept`.
const HANDSHAKE_TIMEOUT: Nanos = Nanos::secs(3);
/// How long it may go without answering, or both ends without reading while their buffers are full.
const STALL_TIMEOUT: Nanos = Nanos::secs(20);
/// How long it may be silent before it is asked whether it is still there.
const KEEPALIVE: Nanos = Nanos::secs(5);

#[derive(Clone, Copy)]
pub struct Config {
    pub local_port: u16,
    pub remote_port: u16,
    pub initial_sequence: TcpSeqNumber,
    /// The largest segment that fits the MTU.
    pub mss: u64,
    /// How much each direction buffers.
    pub window: u64,
    /// How much it keeps of segments that arrive out of order.
    pub reassembly: usize,
    /// Whether the peer is another VM. The switch loses nothing, so such a peer is never probed or given up. Two ends
    /// that wait for each other then have no timer running, and the host sees the deadlock.
    pub is_peer_vm: bool,
}

/// The states of RFC 9293 after `Established` are told apart by which side has closed, and what has been acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    SynSent,
    SynReceived,
    Established,
    /// It was refused, reset or given up.
    Reset,
}

/// The sending direction. A FIN counts as one more byte after `written`.
#[derive(Default)]
struct Sending {
    /// All before this has been acknowledged.
    acknowledged: u64,
    /// The next to send. It goes back after a time-out.
    next: u64,
    /// The end of all that has ever been sent.
    highest: u64,
    /// The end of what the user has written.
    written: u64,
    is_closed: bool,
    /// Where the peer's window ends, the largest that it has been, and its scale.
    window_end: u64,
    largest_window: u64,
    scale: u8,
}

#[derive(Default)]
struct Receiving {
    /// The sequence number of byte 0.
    base: TcpSeqNumber,
    /// The next that is expected.
    next: u64,
    /// The end of what the user has read.
    read: u64,
    /// Where the stream ends, once a FIN has said so.
    end: Option<u64>,
    /// `next`, and where the window ended, when the peer was last told.
    announced_next: u64,
    announced_window_end: u64,
    /// The scale of our window, if the peer takes one.
    scale: Option<u8>,
    /// Segments that came out of order, by their start, and the memory that they take.
    early: BTreeMap<u64, Vec<u8>>,
    early_bytes: usize,
}

/// The segments that are to be sent, other than new data.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Due {
    syn: bool,
    ack: bool,
    /// The oldest segment, again.
    retransmission: bool,
    /// One that the peer must answer.
    probe: bool,
    reset: bool,
}

pub struct Tcp {
    config: Config,
    state: State,
    send: Sending,
    receive: Receiving,
    due: Due,
    congestion: NewReno,
    timeout: RetransmitTimeout,
    /// When the timer for retransmissions and probes was started.
    timer_start: Nanos,
    /// When the peer last took some bytes, or answered a probe.
    last_progress: Nanos,
    /// When a delayed acknowledgement is due.
    ack_deadline: Nanos,
}

impl Tcp {
    /// A connection that we open.
    pub fn connect(config: Config, now: Nanos) -> Self {
        // The smallest scale at which the whole window fits in 16 bits.
        let scale = (u64::BITS - config.window.leading_zeros()).saturating_sub(16) as u8;
        Self {
            config,
            state: State::SynSent,
            send: Sending::default(),
            receive: Receiving { scale: Some(scale), ..Receiving::default() },
            due: Due { syn: true, ..Due::default() },
            congestion: NewReno::new(&config),
            timeout: RetransmitTimeout::new(config.is_peer_vm),
            timer_start: now,
            last_progress: now,
            ack_deadline: Nanos::MAX,
        }
    }

    /// A connection that the peer has asked for with `syn`.
    pub fn accept(config: Config, syn: &TcpRepr<'_>, now: Nanos) -> Self {
        let mut tcp = Self { state: State::SynReceived, ..Self::connect(config, now) };
        tcp.synchronize(syn);
        tcp
    }

    pub fn state(&self) -> State {
        self.state
    }

    /// Whether the user may write.
    pub fn may_send(&self) -> bool {
        self.state == State::Established && !self.send.is_closed
    }

    /// Whether more may arrive.
    pub fn may_receive(&self) -> bool {
        self.state != State::Reset && !self.has_received_fin()
    }

    /// Whether it has been closed and the peer has all that was sent, or else has been reset.
    pub fn is_finished(&self) -> bool {
        self.state == State::Reset || self.send.acknowledged > self.send.written
    }

    /// How many bytes the peer has acknowledged.
    pub fn acknowledged(&self) -> u64 {
        self.send.acknowledged.min(self.send.written)
    }

    /// How many the user has written after those.
    pub fn unacknowledged(&self) -> u64 {
        self.send.written - self.acknowledged()
    }

    /// How many more it can write.
    pub fn writable(&self) -> u64 {
        self.config.window - self.unacknowledged()
    }

    /// How many have arrived, and not been read.
    pub fn readable(&self) -> u64 {
        self.receive.next - self.receive.read
    }

    /// Adds `bytes` to the stream, at most as many as are writable.
    pub fn write(&mut self, bytes: u64, now: Nanos) {
        self.start_timer_if_idle(now);
        self.send.written += bytes;
    }

    /// The user has read `bytes`, which opens the window.
    pub fn read(&mut self, bytes: u64) {
        self.receive.read += bytes;
    }

    /// The user will neither write nor read any more.
    pub fn close(&mut self, now: Nanos) {
        // As in Linux, to close on unread bytes is to reset: their sender must not go on.
        if self.readable() > 0 || self.state != State::Established {
            return self.abort();
        }
        self.start_timer_if_idle(now);
        self.send.is_closed = true;
    }

    fn abort(&mut self) {
        if self.state != State::Reset {
            self.state = State::Reset;
            self.due = Due { reset: true, ..Due::default() };
        }
    }

    fn has_received_fin(&self) -> bool {
        self.receive.end == Some(self.receive.next)
    }

    /// The sequence number of byte `offset` of what we send.
    fn sequence(&self, offset: u64) -> TcpSeqNumber {
        TcpSeqNumber(self.config.initial_sequence.0.wrapping_add(1).wrapping_add(offset as i32))
    }

    /// Where the window that we can offer ends. It never moves back.
    fn receive_window_end(&self) -> u64 {
        self.receive.read + self.config.window
    }

    /// Whether the peer has acknowledged all that there is to send.
    fn is_idle(&self) -> bool {
        self.send.acknowledged == self.send.written + u64::from(self.send.is_closed)
    }

    /// Whether something has been sent, and not acknowledged.
    fn is_awaiting_ack(&self) -> bool {
        self.state != State::Established || self.send.acknowledged < self.send.highest
    }

    fn start_timer_if_idle(&mut self, now: Nanos) {
        if self.is_idle() {
            (self.timer_start, self.last_progress) = (now, now);
        }
    }

    /// When to send again or to probe, and when to give the peer up.
    fn timers(&self) -> [Nanos; 2] {
        let retry = self.timer_start + self.timeout.current();
        match self.state {
            _ if self.is_finished() => [Nanos::MAX; 2],
            _ if self.config.is_peer_vm => {
                [if self.is_awaiting_ack() { retry } else { Nanos::MAX }, Nanos::MAX]
            }
            State::SynSent | State::SynReceived => [retry, self.last_progress + HANDSHAKE_TIMEOUT],
            _ if self.is_idle() => [self.timer_start + KEEPALIVE, self.last_progress + STALL_TIMEOUT],
            _ if !self.is_awaiting_ack() => {
                [retry.min(self.timer_start + KEEPALIVE), self.last_progress + STALL_TIMEOUT]
            }
            _ => [retry, self.last_progress + STALL_TIMEOUT],
        }
    }

    /// When `on_timer` must be called.
    pub fn deadline(&self) -> Nanos {
        let [retry, give_up] = self.timers();
        retry.min(give_up).min(self.ack_deadline)
    }

    /// Acts on the timers that have run out.
    pub fn on_timer(&mut self, now: Nanos) {
        if now >= self.ack_deadline {
            (self.due.ack, self.ack_deadline) = (true, Nanos::MAX);
        }
        let [retry, give_up] = self.timers();
        if now >= give_up {
            return self.abort();
        }
        if now < retry {
            return;
        }
        self.timer_start = now;
        if self.state != State::Established {
            self.due.syn = true;
        } else if self.is_awaiting_ack() {
            self.congestion.on_timeout(self.send.acknowledged..self.send.highest);
            self.send.next = self.send.acknowledged;
        } else {
            self.due.probe = true;
        }
        if self.is_awaiting_ack() || !self.is_idle() {
            self.timeout.back_off();
        }
    }
}
