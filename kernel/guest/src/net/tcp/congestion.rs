//! How much a sender may have in flight, and how long it waits before it sends that again.

use core::ops::Range;

use lagvisor_sched::Nanos;

use super::Config;

/// The duplicate acknowledgements that show a segment to be lost.
const DUPLICATES_FOR_LOSS: u64 = 3;
/// The first window, in segments (RFC 6928).
const INITIAL_SEGMENTS: u64 = 10;

/// Congestion control by RFC 5681, with NewReno's recovery (RFC 6582) and limited transmit (RFC 3042). The window
/// grows by the bytes acknowledged, since one acknowledgement may cover many segments.
///
/// Each `in_flight` is the range that was sent and not acknowledged, before the event.
pub struct NewReno {
    mss: u64,
    window: u64,
    threshold: u64,
    /// Above the threshold: the bytes acknowledged since the window last grew.
    credit: u64,
    duplicates: u64,
    is_recovering: bool,
    /// The end of what had been sent at the last loss. Further losses before it are part of the same event.
    recovery_end: u64,
}

impl NewReno {
    /// The switch drops nothing for another VM, so there is no capacity to search for, and no slow start.
    pub fn new(config: &Config) -> Self {
        let mss = config.mss;
        let window = if config.is_peer_vm { config.window } else { INITIAL_SEGMENTS * mss };
        Self {
            mss,
            window,
            threshold: u64::MAX,
            credit: 0,
            duplicates: 0,
            is_recovering: false,
            recovery_end: 0,
        }
    }

    /// The most bytes that may be in flight. Each duplicate shows that a segment has left the network.
    pub fn window(&self) -> u64 {
        self.window + self.duplicates * self.mss
    }

    /// All before `ack` has arrived. True if the segment there is lost too.
    pub fn on_ack(&mut self, ack: u64, in_flight: Range<u64>) -> bool {
        let bytes = ack - in_flight.start;
        if self.is_recovering && ack < self.recovery_end {
            // Of the segments that this covers, all but the one that was sent again had been counted as duplicates.
            self.duplicates = (self.duplicates + 1).saturating_sub(bytes.div_ceil(self.mss));
            return true;
        }
        self.duplicates = 0;
        if core::mem::take(&mut self.is_recovering) {
            // If little is in flight, start slowly rather than with a burst.
            self.window = self.threshold.min((in_flight.end - ack).max(self.mss) + self.mss);
        } else if 2 * (in_flight.end - in_flight.start) < self.window {
            // A window that is not used says nothing about the path.
        } else if self.window < self.threshold {
            self.window = self.threshold.min(self.window + bytes);
        } else {
            self.credit += bytes;
            if self.credit >= self.window {
                self.credit -= self.window;
                self.window += self.mss;
            }
        }
        false
    }

    /// An acknowledgement has come again. True if the oldest segment must be sent again.
    pub fn on_duplicate(&mut self, in_flight: Range<u64>) -> bool {
        if !self.is_recovering && in_flight.start < self.recovery_end {
            // After a time-out, these come from segments that were sent twice.
            return false;
        }
        self.duplicates += 1;
        let is_loss = !self.is_recovering && self.duplicates == DUPLICATES_FOR_LOSS;
        if is_loss {
            self.halve(in_flight);
            (self.window, self.is_recovering) = (self.threshold, true);
        }
        is_loss
    }

    pub fn on_timeout(&mut self, in_flight: Range<u64>) {
        self.halve(in_flight);
        (self.window, self.duplicates, self.is_recovering) = (self.mss, 0, false);
    }

    fn halve(&mut self, in_flight: Range<u64>) {
        if in_flight.start >= self.recovery_end {
            self.threshold = ((in_flight.end - in_flight.start).min(self.window) / 2).max(2 * self.mss);
        }
        (self.recovery_end, self.credit) = (in_flight.end, 0);
    }
}

/// The retransmission time-out of RFC 6298.
pub struct RetransmitTimeout {
    /// The smoothed round-trip time, and its variation.
    estimate: Option<(Nanos, Nanos)>,
    /// The end of the segment that is being timed, and when it was sent.
    sample: Option<(u64, Nanos)>,
    minimum: Nanos,
    current: Nanos,
}

impl RetransmitTimeout {
    const INITIAL: Nanos = Nanos::secs(1);
    const MAXIMUM: Nanos = Nanos::secs(60);

    /// The minimum is Linux's. Another VM is only ever slow, so it is given as long as the RFC advises.
    pub fn new(is_peer_vm: bool) -> Self {
        let minimum = if is_peer_vm { Self::INITIAL } else { Nanos::millis(200) };
        Self { estimate: None, sample: None, minimum, current: Self::INITIAL }
    }

    pub fn current(&self) -> Nanos {
        self.current
    }

    /// A segment that ends at `end` has been sent for the first time.
    pub fn on_send(&mut self, end: u64, now: Nanos) {
        self.sample.get_or_insert((end, now));
    }

    /// One has been sent again. Which copy an acknowledgement is for would be unknown (Karn's rule).
    pub fn on_retransmit(&mut self) {
        self.sample = None;
    }

    pub fn on_ack(&mut self, ack: u64, now: Nanos) {
        if let Some((_, sent)) = self.sample.take_if(|&mut (end, _)| ack >= end) {
            let time = now - sent;
            self.estimate = Some(match self.estimate {
                None => (time, time / 2),
                Some((mean, variation)) => {
                    ((mean * 7 + time) / 8, (variation * 3 + Nanos(mean.0.abs_diff(time.0))) / 4)
                }
            });
        }
        if let Some((mean, variation)) = self.estimate {
            self.current = (mean + variation * 4).clamp(self.minimum, Self::MAXIMUM);
        }
    }

    pub fn back_off(&mut self) {
        self.current = (self.current * 2).min(Self::MAXIMUM);
    }
}
