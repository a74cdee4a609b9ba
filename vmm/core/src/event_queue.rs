//! The modelled clock: which CPU is next, and when. The simulator and the virtual clock share it.
//!
//! One CPU runs at a time, and the clock does not advance while it does. Ties go to the lowest CPU number.

use alloc::vec;
use alloc::vec::Vec;

use lagvisor_sched::{CpuId, Nanos};

/// A time in the high bits and a CPU in the low bits, so that one comparison orders by both.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Due(u128);

impl Due {
    #[inline]
    fn new(at: Nanos, cpu: CpuId) -> Self {
        Self(u128::from(at.0) << 64 | u128::from(cpu.0))
    }

    #[inline]
    fn parts(self) -> (Nanos, CpuId) {
        (Nanos((self.0 >> 64) as u64), CpuId(self.0 as u16))
    }
}

/// When each CPU is due, in a tournament tree. All are due at time 0.
pub struct EventQueue {
    /// Node `n` holds the earlier of `2n` and `2n + 1`; the second half is the CPUs.
    tree: Vec<Due>,
    now: Nanos,
    kick: Nanos,
    /// The CPU that runs, and when a kick that it has had meanwhile arrives.
    running: Option<(CpuId, Nanos)>,
}

impl EventQueue {
    /// A queue for `cpus` CPUs, on which a kick takes `kick` to arrive.
    pub fn new(cpus: usize, kick: Nanos) -> Self {
        let tree = vec![Due::new(Nanos::MAX, CpuId(0)); 2 * cpus.next_power_of_two()];
        let mut events = Self { tree, now: Nanos::ZERO, kick, running: None };
        (0..cpus).for_each(|cpu| events.set(CpuId::from_index(cpu), Nanos::ZERO));
        events
    }

    /// The current time.
    #[inline]
    pub fn now(&self) -> Nanos {
        self.now
    }

    /// Makes `cpu` wait until `until`, or a kick.
    #[inline]
    pub fn park(&mut self, cpu: CpuId, until: Nanos) {
        let kicked =
            self.running.take_if(|(running, _)| *running == cpu).map_or(Nanos::MAX, |(_, kicked)| kicked);
        self.set(cpu, until.min(kicked).max(self.now));
    }

    /// Makes `cpu` due once a kick has had time to arrive.
    #[inline]
    pub fn kick(&mut self, cpu: CpuId) {
        let arrives = self.now + self.kick;
        match &mut self.running {
            Some((running, kicked)) if *running == cpu => *kicked = arrives,
            _ if arrives < self.tree[self.tree.len() / 2 + cpu.index()].parts().0 => self.set(cpu, arrives),
            _ => {}
        }
    }

    /// Advances to the next CPU that is due, if any ever is. The last one, if it did not park, has stopped.
    #[inline]
    #[expect(clippy::should_implement_trait, reason = "what comes next depends on calls in between")]
    pub fn next(&mut self) -> Option<CpuId> {
        if let Some((stopped, _)) = self.running.take() {
            self.set(stopped, Nanos::MAX);
        }
        let (at, cpu) = self.tree[1].parts();
        if at == Nanos::MAX {
            return None;
        }
        (self.now, self.running) = (at, Some((cpu, Nanos::MAX)));
        Some(cpu)
    }

    #[inline]
    fn set(&mut self, cpu: CpuId, at: Nanos) {
        let (mut node, mut first) = (self.tree.len() / 2 + cpu.index(), Due::new(at, cpu));
        while node > 1 {
            self.tree[node] = first;
            (first, node) = (first.min(self.tree[node ^ 1]), node / 2);
        }
        self.tree[1] = first;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpus_come_by_time_then_number_and_a_kick_brings_one_forward() {
        let (mut events, mut order) = (EventQueue::new(3, Nanos(2)), Vec::new());
        while let Some(cpu) = events.next() {
            order.push((events.now().0, cpu.0));
            match (events.now().0, cpu.0) {
                (0, 0) => events.park(cpu, Nanos(50)),
                (0, _) => events.park(cpu, Nanos(10)),
                (10, 2) => events.kick(CpuId(0)),
                _ => {}
            }
        }
        assert_eq!(order, [(0, 0), (0, 1), (0, 2), (10, 1), (10, 2), (12, 0)]);
    }
}
