//! One connection: its state, and what its thread can do with it without waiting.

use lagvisor_abi::NetPlan;
use lagvisor_sched::TaskId;
use smoltcp::socket::tcp::State;

use super::datagram::{self, Datagrams, Message};
use super::ethernet::Key;
use super::outlet::{Outlet, Peer};
use super::payload::{Stream, Tally};
use super::tcp::Socket;

/// The most that a thread writes or reads at once.
const PIECE: usize = 64 << 10;
/// However short a piece is, it is about as much work as this many bytes.
pub const PIECE_OVERHEAD: usize = 1 << 10;

pub enum Carrier {
    Tcp(Socket),
    Datagrams(Datagrams),
}

/// What a thread wants to do next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Want {
    /// Greet the peer, if the protocol leaves that to it.
    Greet,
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
    /// See the peer acknowledge everything.
    Closed,
}

pub struct Connection {
    pub key: Key,
    pub peer: Peer,
    pub carrier: Carrier,
    pub incoming: Stream,
    outgoing: Stream,
    /// Its thread, while that waits.
    pub waiter: Option<(TaskId, Want)>,
    /// What its thread has been woken for, until it comes. A reader will acknowledge what has arrived.
    pub woken_for: Option<Want>,
    /// What its thread has moved since it last waited, and between its last two waits.
    pub runs: [usize; 2],
    /// What its thread has read since the peer was last told.
    pub unannounced: usize,
    /// What it has written, with each piece's overhead, and not yet passed on.
    pub corked: usize,
    /// Whether its thread has closed it.
    pub is_closing: bool,
    /// Whether it is in the line at the outlet, and in its pair's list of timers.
    pub is_in_line: bool,
    pub is_timed: bool,
    /// Whether it has had a chance to send since the last tick.
    pub is_fresh: bool,
}

impl Connection {
    pub fn new(key: Key, peer: Peer, carrier: Carrier) -> Self {
        let [incoming, outgoing] = key.streams();
        Self {
            key,
            peer,
            carrier,
            incoming,
            outgoing,
            waiter: None,
            woken_for: None,
            runs: [0; 2],
            unannounced: 0,
            corked: 0,
            is_closing: false,
            is_in_line: false,
            is_timed: false,
            is_fresh: false,
        }
    }

    /// Whether its thread moves so much at a time that throughput matters more than latency.
    pub fn is_stream(&self) -> bool {
        self.runs.iter().any(|&bytes| bytes >= PIECE)
    }

    /// Whether to wake a thread that waits for this. A writer sleeps until it can fill half its buffer.
    pub fn is_worth_waking(&self, want: Want, outlet: &Outlet) -> bool {
        self.is_ready(if let Want::Send(_) = want { Want::Send(u64::MAX) } else { want }, outlet)
    }

    /// Whether its thread, which has just moved `bytes`, may go on without anything being sent.
    ///
    /// One that `is_corked` does nothing but use the network, so it will soon wait, and all is sent then.
    pub fn holds_back(&mut self, want: Want, bytes: u64, is_corked: bool, plan: &NetPlan) -> bool {
        let half = plan.socket_buffer as usize / 2;
        match (want, &self.carrier) {
            (Want::Send(_), _) => {
                self.corked += bytes as usize + PIECE_OVERHEAD;
                is_corked && self.corked < half
            }
            // One acknowledgement, with the window that it opens, serves for several reads.
            (Want::Receive(_), Carrier::Tcp(socket)) => {
                is_corked || socket.get().can_recv() && self.unannounced < half
            }
            (Want::Receive(_), Carrier::Datagrams(_)) => true,
            _ => false,
        }
    }

    /// Whether `act` would get on, or find that it never can. A thread does not act on a few bytes: it
    /// waits for all that it wants, or for half a buffer.
    pub fn is_ready(&self, want: Want, outlet: &Outlet) -> bool {
        match &self.carrier {
            Carrier::Tcp(socket) => {
                let socket = socket.get();
                let room = socket.send_capacity() - socket.send_queue();
                let is_over = socket.state() != State::Established;
                let enough = |bytes: u64, capacity: usize| bytes.min(capacity as u64 / 2) as usize;
                match want {
                    Want::Greet | Want::Close => true,
                    Want::Open => !matches!(socket.state(), State::SynSent | State::SynReceived),
                    Want::Send(bytes) => room >= enough(bytes, socket.send_capacity()) || !socket.may_send(),
                    Want::Receive(bytes) => {
                        socket.recv_queue() >= enough(bytes, socket.recv_capacity()) || is_over
                    }
                    Want::Echo if socket.can_recv() => room > 0 || !socket.may_send(),
                    Want::Echo => is_over,
                    Want::Closed => {
                        !matches!(socket.state(), State::FinWait1 | State::Closing | State::LastAck)
                    }
                }
            }
            Carrier::Datagrams(datagrams) => {
                datagrams.is_closed
                    || match want {
                        Want::Send(_) if datagrams.turn == 0 && outlet.has_line(self.peer) => false,
                        Want::Greet | Want::Send(_) | Want::Close => outlet.has_room(self.peer),
                        Want::Open => datagrams.is_open,
                        Want::Receive(bytes) => datagrams.arrived.bytes >= bytes.min(16 * PIECE as u64),
                        Want::Echo | Want::Closed => true,
                    }
            }
        }
    }

    /// Does some of what it is ready for, and returns how many bytes that was. `None` if the peer is gone.
    pub fn act(&mut self, want: Want, plan: &NetPlan, outlet: &mut Outlet, taken: &mut Tally) -> Option<u64> {
        let piece = |bytes: u64, available: usize| bytes.min(available.min(PIECE) as u64) as usize;
        self.is_closing |= want == Want::Close;
        match &mut self.carrier {
            Carrier::Tcp(socket) => {
                let socket = socket.get_mut();
                let bytes = match want {
                    Want::Greet | Want::Closed => 0,
                    Want::Open => (socket.may_send() || socket.can_recv()).then_some(0)?,
                    Want::Send(bytes) => {
                        let write = |room: &mut [u8]| {
                            let length = piece(bytes, room.len());
                            self.outgoing.write(&mut room[..length], plan.written);
                            (length, length)
                        };
                        socket.send(write).ok().inspect(|length| outlet.work.bytes += length)?
                    }
                    Want::Receive(bytes) => {
                        let read = |arrived: &mut [u8]| {
                            let length = piece(bytes, arrived.len());
                            (length, self.incoming.check(&arrived[..length], plan.verify))
                        };
                        let tally = socket.recv(read).ok()?;
                        *taken += tally;
                        outlet.work.bytes += tally.verified as usize;
                        self.unannounced += tally.bytes as usize;
                        tally.bytes as usize
                    }
                    Want::Echo => {
                        let mut buffer = [0; 4096];
                        let room = buffer.len().min(socket.send_capacity() - socket.send_queue());
                        let length = socket.recv_slice(&mut buffer[..room]).ok()?;
                        taken.bytes += length as u64;
                        outlet.work.bytes += 2 * length;
                        socket.send_slice(&buffer[..length]).ok()?
                    }
                    Want::Close => {
                        // As in Linux, to close on unread bytes is to reset: their sender must not go on.
                        if socket.can_recv() {
                            socket.abort()
                        } else {
                            socket.close()
                        }
                        0
                    }
                };
                Some(bytes as u64)
            }
            Carrier::Datagrams(datagrams) => {
                let message = match want {
                    Want::Receive(bytes) if datagrams.arrived.bytes > 0 => {
                        let tally = datagrams.take(bytes);
                        *taken += tally;
                        return Some(tally.bytes);
                    }
                    Want::Open | Want::Closed => return Some(0),
                    Want::Receive(_) | Want::Echo => return None,
                    _ if datagrams.is_closed => return None,
                    Want::Greet => Message::Greeting,
                    Want::Send(bytes) => Message::Payload(&mut self.outgoing, bytes, plan.written),
                    Want::Close => Message::Farewell,
                };
                let bytes = datagram::send(outlet, self.peer, &self.key, message);
                datagrams.turn = datagrams.turn.saturating_sub(bytes + PIECE_OVERHEAD);
                Some(bytes as u64)
            }
        }
    }
}
