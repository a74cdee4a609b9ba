//! When a queue pair kicks its device.
//!
//! A kick is an exit, a wake-up and two switches on the host: as much as copying a burst of frames. So while
//! the pair is sure to be worked on again soon, the bursts and acknowledgements of streams share one. Any
//! other frame is kicked at once.

use lagvisor_sched::Nanos;

/// How long a kick, or a turn, is kept for a thread that has been woken.
pub const PATIENCE: Nanos = Nanos::micros(500);

#[derive(Default)]
pub struct Doorbell {
    /// Frames sent since the last kick, and how many of them are of streams.
    pub frames: usize,
    pub bulk_frames: usize,
    /// When a kick for them was first put off.
    since: Option<Nanos>,
    /// Whether the poller has another round to do.
    pub is_polling: bool,
    /// The threads that it has woken, and that have not yet come.
    pub expected: usize,
}

impl Doorbell {
    /// Whether the device must now hear of the frames, which may take at most `most_frames` slots.
    pub fn is_due(&mut self, most_frames: usize, now: Nanos) -> bool {
        let may_wait = (self.is_polling || self.expected > 0) && self.frames == self.bulk_frames;
        if may_wait
            && (1..most_frames).contains(&self.frames)
            && now < *self.since.get_or_insert(now) + PATIENCE
        {
            return false;
        }
        (self.frames, self.bulk_frames, self.since) = (0, 0, None);
        true
    }

    /// When a poller that falls asleep must be back, in case the threads that it expects are slow to come.
    pub fn deadline(&self, now: Nanos) -> Nanos {
        if self.expected > 0 { now + PATIENCE * 2 } else { Nanos::MAX }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_few_frames_of_streams_wait_and_only_for_a_while_on_a_busy_pair() {
        let bell =
            |frames, bulk_frames, expected| Doorbell { frames, bulk_frames, expected, ..Doorbell::default() };
        for mut due in [bell(4, 3, 1), bell(4, 4, 0), bell(8, 8, 1)] {
            assert!(due.is_due(8, Nanos::ZERO));
        }
        let mut patient = bell(4, 4, 1);
        assert_eq!([100, 599, 600].map(|at| patient.is_due(8, Nanos::micros(at))), [false, false, true]);
    }
}
