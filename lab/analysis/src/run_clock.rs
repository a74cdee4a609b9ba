//! The time for which a CPU really runs. A vCPU does so only in its turns on the host.
//!
//! A guest's turns are paid from this clock, so its threads never run for longer than its vCPUs, whatever the
//! guest says. A guest's records may arrive later than the host's, so the clock remembers its recent turns.

use std::collections::VecDeque;

use lagvisor_sched::Nanos;

/// More turns than a vCPU has between two reads of its guest's records.
const TURNS_KEPT: usize = 256;

#[derive(Clone, Copy)]
struct Turn {
    from: Nanos,
    /// `Nanos::MAX` while it lasts.
    to: Nanos,
    /// The length of all earlier turns.
    before: Nanos,
}

/// One CPU's clock. It stands still until it is started.
#[derive(Default)]
pub struct RunClock {
    turns: VecDeque<Turn>,
    /// What a hypervisor below the host took of those turns.
    stolen: Nanos,
    /// How much has been handed out.
    taken: Nanos,
}

impl RunClock {
    pub fn start(&mut self, at: Nanos) {
        self.stop(at);
        let before = self.turns.back().map_or(Nanos::ZERO, |last| last.before + (last.to - last.from));
        if self.turns.len() == TURNS_KEPT {
            self.turns.pop_front();
        }
        self.turns.push_back(Turn { from: at, to: Nanos::MAX, before });
    }

    pub fn stop(&mut self, at: Nanos) {
        if let Some(last) = self.turns.back_mut() {
            last.to = last.to.min(at);
        }
    }

    pub fn steal(&mut self, time: Nanos) {
        self.stolen += time;
    }

    /// How long it has run up to `at`, less what has been taken.
    #[inline]
    pub fn untaken(&mut self, at: Nanos) -> Nanos {
        while self.turns.get(1).is_some_and(|next| next.from <= at) {
            self.turns.pop_front();
        }
        let total =
            self.turns.front().map_or(Nanos::ZERO, |turn| turn.before + (at.min(turn.to) - turn.from));
        total - self.stolen - self.taken
    }

    /// Takes that time.
    #[inline]
    pub fn take(&mut self, at: Nanos) -> Nanos {
        let time = self.untaken(at);
        self.taken += time;
        time
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_silent_guest_costs_no_memory_and_loses_no_time() {
        let mut clock = RunClock::default();
        for turn in 0..10_000 {
            clock.start(Nanos(turn * 10));
            clock.stop(Nanos(turn * 10 + 3));
        }
        assert_eq!(clock.turns.len(), TURNS_KEPT);
        assert_eq!([clock.take(Nanos(99_981)), clock.take(Nanos::MAX)], [Nanos(29_995), Nanos(5)]);
    }
}
