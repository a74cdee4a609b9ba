//! What a segment that arrives does to its connection. Anything may arrive.

use lagvisor_sched::Nanos;
use smoltcp::wire::{TcpControl, TcpRepr, TcpSeqNumber};

use super::congestion::NewReno;
use super::{Due, State, Tcp};

/// The segment size of a peer that names none (RFC 9293), and the least that one may name.
const DEFAULT_MSS: u16 = 536;
const MIN_MSS: u16 = 64;
const MAX_SCALE: u8 = 14;
/// How long an acknowledgement waits for a reply to carry it.
const ACK_DELAY: Nanos = Nanos::millis(20);
/// It waits only while fewer bytes are unacknowledged than this: under two segments, and under half of any sender's buffer.
const ACK_BYTES: u64 = 2048;
/// What keeping a segment takes besides its payload.
const EARLY_OVERHEAD: usize = 128;

/// How far `number` is after `reference`, in a sequence space that wraps.
fn distance(number: TcpSeqNumber, reference: TcpSeqNumber) -> i64 {
    number.0.wrapping_sub(reference.0).into()
}

impl Tcp {
    /// Takes what the peer's SYN says.
    pub(super) fn synchronize(&mut self, syn: &TcpRepr<'_>) {
        self.receive.base = syn.seq_number + 1;
        self.config.mss = self.config.mss.min(syn.max_seg_size.unwrap_or(DEFAULT_MSS).max(MIN_MSS).into());
        self.congestion = NewReno::new(&self.config);
        (self.send.window_end, self.send.largest_window) = (syn.window_len.into(), syn.window_len.into());
        match syn.window_scale {
            Some(scale) => self.send.scale = scale.min(MAX_SCALE),
            None => self.receive.scale = None,
        }
    }

    /// Takes a segment, and passes `deliver` the bytes that it adds to the stream, in order.
    ///
    /// True if the answer must not wait for the end of a batch, because the peer counts its duplicates.
    pub fn input(&mut self, segment: &TcpRepr<'_>, now: Nanos, deliver: impl FnMut(&[u8])) -> bool {
        match self.state {
            State::Reset => return false,
            State::SynSent => {
                self.input_while_connecting(segment, now);
                return false;
            }
            State::SynReceived | State::Established => {}
        }
        let (next, window_end) = (self.receive.next as i64, self.receive_window_end() as i64);
        let start =
            next + distance(segment.seq_number, TcpSeqNumber(self.receive.base.0.wrapping_add(next as i32)));
        let expected = next + i64::from(self.has_received_fin());
        if segment.control == TcpControl::Rst {
            // Any other number may be a guess. The answer makes a true sender repeat it with this one (RFC 5961).
            if [expected, next, self.receive.announced_next as i64].contains(&start) {
                (self.state, self.due) = (State::Reset, Due::default());
            } else if (next..window_end).contains(&start) {
                self.answer();
            }
            return false;
        }
        let end = start + segment.segment_len() as i64;
        let is_old = start < expected && end <= expected;
        if segment.control == TcpControl::Syn || is_old || start > window_end + 1 {
            self.answer();
            return false;
        }
        if !self.input_ack(segment, now) {
            return false;
        }
        end > start && self.input_payload(start, segment, now, deliver)
    }

    /// Tells the peer where the connection stands.
    fn answer(&mut self) {
        match self.state {
            State::SynReceived => self.due.syn = true,
            _ => self.due.ack = true,
        }
    }

    fn input_while_connecting(&mut self, segment: &TcpRepr<'_>, now: Nanos) {
        if segment.ack_number != Some(self.sequence(0)) {
            return;
        }
        if segment.control == TcpControl::Rst {
            (self.state, self.due) = (State::Reset, Due::default());
        } else if segment.control == TcpControl::Syn {
            self.synchronize(segment);
            self.establish(now);
            self.due.ack = true;
        }
    }

    fn establish(&mut self, now: Nanos) {
        (self.state, self.due.syn) = (State::Established, false);
        self.timeout.on_ack(0, now);
        (self.timer_start, self.last_progress) = (now, now);
    }

    /// Takes a segment's acknowledgement and window. False if they show that it is not of this connection.
    fn input_ack(&mut self, segment: &TcpRepr<'_>, now: Nanos) -> bool {
        let Some(number) = segment.ack_number else { return false };
        let in_flight = self.send.acknowledged..self.send.highest;
        let Some(ack) = in_flight.start.checked_add_signed(distance(number, self.sequence(in_flight.start)))
        else {
            return false;
        };
        if ack > in_flight.end {
            self.answer();
            return false;
        }
        if self.state == State::SynReceived {
            self.establish(now);
        }
        // If a peer takes back some of its window, what is sent there is lost and sent again.
        let window = u64::from(segment.window_len) << self.send.scale;
        let has_opened = ack + window > self.send.window_end;
        self.send.window_end = self.send.window_end.max(ack + window);
        self.send.largest_window = self.send.largest_window.max(window);

        if ack > in_flight.start {
            self.send.acknowledged = ack;
            self.send.next = self.send.next.max(ack);
            self.timeout.on_ack(ack, now);
            self.due.retransmission = self.congestion.on_ack(ack, in_flight);
            (self.timer_start, self.last_progress) = (now, now);
        } else if in_flight.is_empty() {
            self.start_timer_if_idle(now);
            // A peer may keep its window closed for as long as it answers probes (RFC 9293, 3.8.6.1). But if ours is
            // closed too, each end waits for the other to read.
            if self.readable() <= self.config.window / 2 {
                self.last_progress = now;
            }
        } else if ack == in_flight.start && segment.segment_len() == 0 && window > 0 && !has_opened {
            self.due.retransmission |= !self.config.is_peer_vm && self.congestion.on_duplicate(in_flight);
        }
        true
    }

    /// Takes the payload, and the FIN, of a segment that starts at `start` and is not wholly old.
    fn input_payload(
        &mut self,
        start: i64,
        segment: &TcpRepr<'_>,
        now: Nanos,
        mut deliver: impl FnMut(&[u8]),
    ) -> bool {
        let end = (start + segment.payload.len() as i64) as u64;
        let limit = self.receive.end.unwrap_or(self.receive_window_end());
        if segment.control == TcpControl::Fin && end <= limit {
            self.receive.end = Some(end);
        }
        let kept = (start.max(0) as u64).max(self.receive.next)..end.min(limit);
        self.due.ack |= kept.end - kept.start.min(kept.end) < segment.segment_len() as u64;
        if kept.is_empty() {
            return false;
        }
        if self.send.is_closed {
            // Nobody will read it.
            self.abort();
            return false;
        }
        let payload =
            &segment.payload[(kept.start as i64 - start) as usize..(kept.end as i64 - start) as usize];
        let receive = &mut self.receive;
        if kept.start > receive.next {
            let cost = payload.len() + EARLY_OVERHEAD;
            if receive.early_bytes + cost <= self.config.reassembly
                && !receive.early.contains_key(&kept.start)
            {
                receive.early.insert(kept.start, payload.to_vec());
                receive.early_bytes += cost;
            }
            self.due.ack = true;
            return true;
        }

        deliver(payload);
        receive.next = kept.end;
        let fills_gap = !receive.early.is_empty();
        while let Some(entry) = receive.early.first_entry().filter(|entry| *entry.key() <= receive.next) {
            let (start, bytes) = entry.remove_entry();
            receive.early_bytes -= bytes.len() + EARLY_OVERHEAD;
            let end = (start + bytes.len() as u64).min(receive.end.unwrap_or(u64::MAX));
            if end > receive.next {
                deliver(&bytes[(receive.next - start) as usize..(end - start) as usize]);
                receive.next = end;
            }
        }
        self.due.ack |=
            fills_gap || receive.next - receive.announced_next >= ACK_BYTES.min(2 * self.config.mss);
        self.ack_deadline = self.ack_deadline.min(now + ACK_DELAY);
        fills_gap
    }
}
