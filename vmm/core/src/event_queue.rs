//! The modelled clock: which CPU is next, and when. The simulator and the virtual clock share it.
//!
//! One CPU runs at a time, and the clock does not advance while it does. Ties go to the lowest CPU number.

use alloc::vec;
use alloc::vec::Vec;

use lagvisor_sched::{CpuId, Nanos};

/// A key has a time in its high bits and a CPU in these low ones, so that one comparison orders by both.
const CPU_BITS: u32 = u16::BITS;
/// The latest time that a key can hold: three days after the epoch. It stands for every later one too.
const HORIZON: u64 = u64::MAX >> CPU_BITS;

/// When each CPU is due, in a tournament tree. All are due at time 0.
pub struct EventQueue {
    due: Vec<Nanos>,
    /// Node `n` has the least key of each of its children, which are numbered from `4n`. The root is 1, and the CPUs are
    /// the last level.
    tree: Vec<[u64; 4]>,
    least: u64,
    epoch: Nanos,
    now: Nanos,
    kick: Nanos,
    /// The CPU that runs, and when a kick that it has had meanwhile arrives.
    running: Option<(CpuId, Nanos)>,
}

impl EventQueue {
    /// A queue for `cpus` CPUs, on which a kick takes `kick` to arrive.
    pub fn new(cpus: usize, kick: Nanos) -> Self {
        let leaves = 4usize.pow((cpus.max(2) - 1).ilog(4) + 1);
        let (due, tree) = (vec![Nanos::ZERO; cpus], vec![[u64::MAX; 4]; leaves / 2]);
        let mut events =
            Self { due, tree, least: 0, epoch: Nanos::ZERO, now: Nanos::ZERO, kick, running: None };
        events.begin_epoch();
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
            _ if arrives < self.due[cpu.index()] => self.set(cpu, arrives),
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
        if self.least >> CPU_BITS == HORIZON {
            self.begin_epoch();
        }
        let (at, cpu) = (self.epoch + Nanos(self.least >> CPU_BITS), CpuId(self.least as u16));
        if at == Nanos::MAX {
            return None;
        }
        (self.now, self.running) = (at, Some((cpu, Nanos::MAX)));
        Some(cpu)
    }

    #[cold]
    fn begin_epoch(&mut self) {
        self.epoch = self.due.iter().copied().min().unwrap_or(Nanos::MAX);
        (0..self.due.len()).for_each(|cpu| self.set(CpuId::from_index(cpu), self.due[cpu]));
    }

    #[inline]
    fn set(&mut self, cpu: CpuId, at: Nanos) {
        self.due[cpu.index()] = at;
        let mut least = (at - self.epoch).0.min(HORIZON) << CPU_BITS | u64::from(cpu.0);
        let mut child = 2 * self.tree.len() + cpu.index();
        while child > 1 {
            let (keys, own) = (&mut self.tree[child / 4], child % 4);
            keys[own] = least;
            // The siblings do not depend on the level below, so the processor compares them meanwhile.
            let siblings = keys[own ^ 1].min(keys[own ^ 2]).min(keys[own ^ 3]);
            (least, child) = (least.min(siblings), child / 4);
        }
        self.least = least;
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

    #[test]
    fn the_earliest_comes_next_whatever_the_number_of_cpus() {
        for cpus in [1, 2, 4, 5, 16, 17, 64, 65, 300] {
            let (mut events, mut due) = (EventQueue::new(cpus, Nanos(2)), vec![Nanos::ZERO; cpus]);
            for step in 0..2000 {
                let cpu = events.next().unwrap();
                assert_eq!(Some((events.now(), cpu.index())), due.iter().copied().zip(0..).min());
                due[cpu.index()] += Nanos(step * 7919 % 101);
                events.park(cpu, due[cpu.index()]);
            }
        }
    }

    #[test]
    fn times_that_are_years_apart_keep_their_order() {
        let (mut events, year) = (EventQueue::new(3, Nanos(2)), Nanos::secs(365 * 86_400));
        let (mut times, mut order) = ([year * 2, year + Nanos(1), year].into_iter(), Vec::new());
        while let Some(cpu) = events.next() {
            order.push((events.now(), cpu.0));
            events.park(cpu, times.next().unwrap_or(Nanos::MAX));
        }
        assert_eq!(order[3..], [(year, 2), (year + Nanos(1), 1), (year * 2, 0)]);
    }
}
