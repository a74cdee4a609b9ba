//! Which segment a connection sends next.

use core::ops::Range;

use lagvisor_sched::Nanos;
use smoltcp::wire::{TcpControl, TcpRepr, TcpSeqNumber};

use super::{Due, State, Tcp};

/// A segment to be sent.
pub struct Segment {
    /// Its header, without the payload.
    pub header: TcpRepr<'static>,
    /// The bytes of the stream that it carries.
    pub payload: Range<u64>,
    /// If they are more than this, the device must cut it up.
    pub mss: u64,
}

impl Segment {
    fn empty([src_port, dst_port]: [u16; 2], control: TcpControl, seq_number: TcpSeqNumber) -> Self {
        let header = TcpRepr {
            src_port,
            dst_port,
            control,
            seq_number,
            ack_number: None,
            window_len: 0,
            window_scale: None,
            max_seg_size: None,
            sack_permitted: false,
            sack_ranges: [None; 3],
            timestamp: None,
            payload: &[],
        };
        Self { header, payload: 0..0, mss: 0 }
    }
}

/// The answer to a segment that belongs to no connection.
pub fn reset_for(segment: &TcpRepr<'_>) -> Option<Segment> {
    if segment.control == TcpControl::Rst {
        return None;
    }
    let ports = [segment.dst_port, segment.src_port];
    let mut reset = Segment::empty(ports, TcpControl::Rst, segment.ack_number.unwrap_or_default());
    if segment.ack_number.is_none() {
        reset.header.ack_number = Some(segment.seq_number + segment.segment_len());
    }
    Some(reset)
}

impl Tcp {
    /// Whether there is data to send, or a FIN.
    pub fn has_data_to_send(&self) -> bool {
        self.next_data(u64::MAX).is_some()
    }

    /// Whether there is any segment to send.
    pub fn has_output(&self) -> bool {
        self.due != Due::default() || self.should_announce_window() || self.has_data_to_send()
    }

    /// The peer hears of a window that has opened by a quarter of the buffer, and not of every read.
    fn should_announce_window(&self) -> bool {
        let opened = self.offered_window_end().saturating_sub(self.receive.announced_window_end);
        let step = self.config.window.min(self.largest_window()) / 4;
        opened >= step && self.state == State::Established && self.may_receive() && !self.send.is_closed
    }

    /// The largest window that a header can give.
    fn largest_window(&self) -> u64 {
        u64::from(u16::MAX) << self.receive.scale.unwrap_or(0)
    }

    fn offered_window_end(&self) -> u64 {
        self.receive_window_end().min(self.receive.next + self.largest_window())
    }

    /// The payload of the next segment of data, of at most `limit` bytes, and whether a FIN follows it.
    fn next_data(&self, limit: u64) -> Option<(Range<u64>, bool)> {
        let (send, mss) = (&self.send, self.config.mss);
        if self.state != State::Established {
            return None;
        }
        let (start, end) = if self.due.retransmission {
            (send.acknowledged, send.highest.min(send.acknowledged + mss))
        } else {
            (send.next, send.window_end.min(send.acknowledged + self.congestion.window()))
        };
        let remaining = send.written.checked_sub(start)?;
        let mut length = remaining.min(end.saturating_sub(start)).min(limit);
        if length < remaining && length >= mss {
            length -= length % mss;
        }
        // A sliver that a window lets through waits for more, if an acknowledgement will come (RFC 1122, 4.2.3.4).
        let is_sliver = length < remaining.min(mss).min(send.largest_window / 2) && start > send.acknowledged;
        let has_fin = send.is_closed && length == remaining;
        if is_sliver || length == 0 && !has_fin {
            return None;
        }
        Some((start..start + length, has_fin))
    }

    /// The next segment, which the caller must send. It has at most `limit` bytes of payload, or without
    /// `may_offload` one MSS. With a `limit` of 0, data waits.
    pub fn next_segment(&mut self, limit: u64, may_offload: bool, now: Nanos) -> Option<Segment> {
        let ports = [self.config.local_port, self.config.remote_port];
        let limit = if may_offload { limit } else { limit.min(self.config.mss) };
        let mut segment = Segment::empty(ports, TcpControl::None, self.sequence(self.send.highest));
        if core::mem::take(&mut self.due.reset) {
            segment.header.control = TcpControl::Rst;
            return Some(segment);
        } else if self.state == State::Reset {
            self.due = Due::default();
            return None;
        } else if core::mem::take(&mut self.due.syn) {
            return Some(self.syn(segment, now));
        } else if let Some((payload, has_fin)) = self.next_data(limit).filter(|_| limit > 0) {
            segment.header.seq_number = self.sequence(payload.start);
            segment.header.control = match has_fin {
                true => TcpControl::Fin,
                false if payload.end == self.send.written => TcpControl::Psh,
                false => TcpControl::None,
            };
            self.note_sent(payload.start..payload.end + u64::from(has_fin), now);
            (segment.payload, segment.mss) = (payload, self.config.mss);
        } else if self.due.probe {
            // The peer has had this byte, so it answers with its window.
            segment.header.seq_number = self.sequence(self.send.acknowledged) - 1;
        } else if !self.due.ack && !self.should_announce_window() {
            return None;
        }

        let window_end = self.offered_window_end();
        let (has_fin, receive) = (self.has_received_fin(), &mut self.receive);
        let next = receive.next + u64::from(has_fin);
        segment.header.ack_number = Some(TcpSeqNumber(receive.base.0.wrapping_add(next as i32)));
        segment.header.window_len = ((window_end - receive.next) >> receive.scale.unwrap_or(0)) as u16;
        (receive.announced_next, receive.announced_window_end) = (receive.next, window_end);
        (self.due.ack, self.due.probe, self.ack_deadline) = (false, false, Nanos::MAX);
        Some(segment)
    }

    fn syn(&mut self, mut segment: Segment, now: Nanos) -> Segment {
        // The window of a SYN is never scaled.
        self.receive.announced_window_end = self.config.window.min(u16::MAX.into());
        segment.header = TcpRepr {
            control: TcpControl::Syn,
            seq_number: self.config.initial_sequence,
            ack_number: (self.state == State::SynReceived).then_some(self.receive.base),
            window_len: self.receive.announced_window_end as u16,
            window_scale: self.receive.scale,
            max_seg_size: Some(self.config.mss as u16),
            ..segment.header
        };
        self.timeout.on_send(0, now);
        segment
    }

    fn note_sent(&mut self, sent: Range<u64>, now: Nanos) {
        if !self.is_awaiting_ack() {
            self.timer_start = now;
        }
        if sent.start < self.send.highest {
            self.timeout.on_retransmit();
        } else {
            self.timeout.on_send(sent.end, now);
        }
        self.due.retransmission = false;
        self.send.next = self.send.next.max(sent.end);
        self.send.highest = self.send.highest.max(sent.end);
    }
}
