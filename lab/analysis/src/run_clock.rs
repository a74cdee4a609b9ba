//! The time that the host took from one vCPU, kept until its guest's records catch up with it.
//!
//! It comes from the host's records, so it is right even where a guest does not account for steal.

use std::collections::VecDeque;

use lagvisor_sched::Nanos;

/// The waits of one vCPU that no turn in its guest has claimed yet: when each ended, and its length.
#[derive(Clone, Default)]
pub struct Steal(VecDeque<(Nanos, Nanos)>);

impl Steal {
    /// More than a vCPU is preempted between two reads of its guest's records.
    const KEPT: usize = 256;

    /// The vCPU waited for `length`, until `end`.
    pub fn add(&mut self, end: Nanos, length: Nanos) {
        if self.0.len() == Self::KEPT
            && let Some((_, oldest)) = self.0.pop_front()
        {
            self.0[0].1 += oldest;
        }
        self.0.push_back((end, length));
    }

    /// The waits that were over by `at`.
    pub fn take(&mut self, at: Nanos) -> Nanos {
        let mut sum = Nanos::ZERO;
        while let Some((_, length)) = self.0.pop_front_if(|(end, _)| *end <= at) {
            sum += length;
        }
        sum
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_silent_guest_costs_no_memory_and_loses_no_time() {
        let mut steal = Steal::default();
        (1..=10_000).for_each(|end| steal.add(Nanos(end * 10), Nanos(3)));
        assert_eq!(steal.0.len(), Steal::KEPT);
        assert_eq!([steal.take(Nanos(99_985)), steal.take(Nanos::MAX)], [Nanos(29_994), Nanos(6)]);
    }
}
